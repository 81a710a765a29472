//! Counting the work that must wind up before the process ends, such as ending a remote query.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

static MUST_FINISH: AtomicUsize = AtomicUsize::new(0);

pub struct Busy(&'static AtomicUsize);

impl Busy {
    pub fn begin() -> Self {
        UNFINISHED.fetch_add(1, SeqCst);
        Self(&UNFINISHED)
    }

    /// For work that ends by itself, and would leave a change half made if it were cut short.
    pub fn until_done() -> Self {
        MUST_FINISH.fetch_add(1, SeqCst);
        Self(&MUST_FINISH)
    }

    /// Waits until nothing is busy. Only work that must finish gets more than a few seconds.
    pub async fn settle() {
        let mut pauses = 0;
        while MUST_FINISH.load(SeqCst) > 0 || (UNFINISHED.load(SeqCst) > 0 && pauses < 300) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            pauses += 1;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
