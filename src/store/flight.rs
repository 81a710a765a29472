//! Changes that have started. The process that makes one keeps its marker locked, so a marker that anyone can lock
//! belongs to a process that died.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::agent::Hold;
use super::record::Record;
use super::{Locked, private_file, sorted_entries};

/// What to record and hold if the change is never heard of again.
#[derive(Serialize, Deserialize)]
pub struct Orphan {
    pub record: Record,
    pub hold: Hold,
}

pub struct Flight {
    path: PathBuf,
    _lock: File,
}

impl Flight {
    /// Call this once the result is in the log.
    pub fn land(self) -> io::Result<()> {
        fs::remove_file(self.path)
    }
}

impl Locked<'_> {
    pub fn take_off(&mut self, orphan: &Orphan) -> io::Result<Flight> {
        let path = self.store.root.join("flight").join(&orphan.hold.id);
        let mut file = private_file().truncate(true).open(&path)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(orphan)?)?;
        Ok(Flight { path, _lock: file })
    }

    /// Records each abandoned change as unknown, and holds its resources.
    pub fn settle_orphans(&mut self) -> io::Result<()> {
        for path in sorted_entries(&self.store.root.join("flight"))? {
            let Ok(file) = File::open(&path) else { continue };
            if file.try_lock().is_err() {
                continue;
            }
            // A marker is complete before its intent is written, so a torn one stands for no change.
            if let Ok(Orphan { record, hold }) = serde_json::from_reader(io::BufReader::new(&file)) {
                self.store.discard_draft(record.run.as_deref().unwrap_or_default(), hold.step);
                self.update(record.agent.as_deref().unwrap_or_default(), |agent| agent.holds.push(hold))?;
                self.append(record)?;
            }
            fs::remove_file(path)?;
        }
        Ok(())
    }
}
