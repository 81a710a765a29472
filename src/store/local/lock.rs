//! The state folder's open files, and the one lock that all processes share.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::head::Head;
use super::slot;
use crate::platform::disk::{self, create_private_dir, private_file};
use crate::platform::folder::status_of;
use crate::state::agent::Agent;
use crate::store::file::check_format;

/// A transaction takes milliseconds. If none ends for this long, the process that holds the lock is stuck.
const PATIENCE: Duration = Duration::from_secs(5);
/// Once the lock was found stuck, so that waiting calls fail together and not one after another.
const PATIENCE_WHILE_STUCK: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
const HEAD_REMEDY: &str = "Remove that file, and halfhalt rebuilds it from the audit log. If all agents were halted, run `halfhalt halt` again";

pub struct LocalStore {
    pub root: PathBuf,
    head_path: PathBuf,
    open: Mutex<OpenFiles>,
}

pub(super) struct OpenFiles {
    pub head: File,
    head_identity: u64,
    /// The log's current file, by the number of its first record.
    pub segment: Option<(u64, Arc<File>)>,
    pub agents: HashMap<String, OpenAgent>,
    is_stuck: bool,
}

pub(super) struct OpenAgent {
    pub meter: File,
    pub meter_path: PathBuf,
    /// As it was at this generation of the meter.
    pub state: Option<(u64, Arc<Agent>)>,
}

/// The store while this process holds its lock.
pub(super) struct Locked<'a> {
    pub root: &'a Path,
    pub open: MutexGuard<'a, OpenFiles>,
    pub head: Head,
    pub is_head_rebuilt: bool,
}

impl OpenFiles {
    fn open(root: &Path) -> io::Result<Self> {
        for folder in [
            "audit",
            "agents",
            "requests",
            "flight",
            "journal",
            "unfinished",
        ] {
            create_private_dir(&root.join(folder))?;
        }
        let head = private_file().open(root.join("head"))?;
        let head_identity = status_of(&root.join("head"))?.identity;
        Ok(Self {
            head,
            head_identity,
            segment: None,
            agents: HashMap::new(),
            is_stuck: false,
        })
    }

    /// Waits for as long as other processes get on with their transactions.
    fn take_lock(&mut self, path: &Path) -> io::Result<()> {
        let (mut pause, mut last_progress) = (Duration::from_micros(20), None);
        loop {
            match self.head.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
            let head = slot::read_bytes(&self.head).ok();
            let (seen, since) = last_progress.get_or_insert_with(|| (head.clone(), Instant::now()));
            if *seen != head {
                (*seen, *since, self.is_stuck) = (head, Instant::now(), false);
            }
            if since.elapsed()
                > if self.is_stuck {
                    PATIENCE_WHILE_STUCK
                } else {
                    PATIENCE
                }
            {
                self.is_stuck = true;
                let (path, seconds) = (path.display(), PATIENCE.as_secs());
                let text = format!(
                    "another process has held the lock on {path} for over {seconds} seconds. End or continue the one that is stuck; `fuser -v {path}` lists those that use it"
                );
                return Err(io::Error::new(io::ErrorKind::TimedOut, text));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        self.is_stuck = false;
        Ok(())
    }
}

impl LocalStore {
    pub fn open(root: &Path) -> io::Result<Self> {
        let open = OpenFiles::open(root).map_err(|error| {
            let text = format!(
                "cannot use the state folder {}: {error}. Name another with --state-dir",
                root.display()
            );
            io::Error::new(error.kind(), text)
        })?;
        let root = crate::platform::path::real(root)?;
        Ok(Self {
            head_path: root.join("head"),
            root,
            open: Mutex::new(open),
        })
    }

    pub(super) fn lock(&self) -> io::Result<Locked<'_>> {
        let mut open = self.open.lock();
        // After a restore from a copy, the open files are no longer those that the operator's commands write to.
        if !status_of(&self.head_path).is_ok_and(|status| status.identity == open.head_identity) {
            *open = OpenFiles::open(&self.root)?;
        }
        open.take_lock(&self.head_path)?;
        let mut locked = Locked {
            root: &self.root,
            open,
            head: Head::default(),
            is_head_rebuilt: false,
        };
        let stored = slot::read(&locked.open.head, &self.head_path, HEAD_REMEDY)?;
        locked.is_head_rebuilt = stored.is_none();
        locked.head = match stored {
            Some(head) => head,
            None => Head::rebuild(&self.root)?,
        };
        check_format(locked.head.v)?;
        Ok(locked)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if let Err(error) = disk::unlock(&self.open.head) {
            tracing::error!(%error, "cannot unlock the state folder");
        }
    }
}
