//! Counting the work that must wind up before the process ends, such as ending a remote query.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

pub struct Busy(());

impl Busy {
    pub fn begin() -> Self {
        UNFINISHED.fetch_add(1, SeqCst);
        Self(())
    }

    /// Waits, for a few seconds at most, until nothing is busy.
    pub async fn settle() {
        for _ in (0..300).take_while(|_| UNFINISHED.load(SeqCst) > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        UNFINISHED.fetch_sub(1, SeqCst);
    }
}
