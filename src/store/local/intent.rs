//! A marker file for each change that has begun. The process that makes the change keeps it locked, so a marker that
//! anyone can lock belongs to a process that died.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::platform::disk::private_file;
use crate::state::record::Orphan;
use crate::store::transactions::OpenIntent;

pub const FOLDER: &str = "flight";

pub struct Marker {
    path: PathBuf,
    _lock: File,
}

impl Marker {
    pub fn create(root: &Path, orphan: &Orphan) -> io::Result<Self> {
        let path = root.join(FOLDER).join(&orphan.hold.id);
        let mut file = private_file().truncate(true).open(&path)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(orphan)?)?;
        Ok(Self { path, _lock: file })
    }

    /// Takes over the marker at `path`, if its process has died.
    pub fn adopt(path: PathBuf) -> Option<(Self, Option<Orphan>)> {
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        // Its process may have removed it just before it let go of the lock.
        path.try_exists().ok().filter(|exists| *exists)?;
        // A marker is complete before its intent is written, so a torn one stands for no change.
        let orphan = serde_json::from_reader(io::BufReader::new(&file)).ok();
        Some((Self { path, _lock: file }, orphan))
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}

pub struct LocalIntent {
    pub marker: Marker,
    pub log: Arc<File>,
}

impl OpenIntent for LocalIntent {
    fn sync(&self) -> io::Result<()> {
        self.log.sync_data()
    }

    fn close(&self) -> io::Result<()> {
        self.marker.remove()
    }
}
