//! The folder that holds one command's writes, until they are applied or dropped.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::platform::disk::create_private_dir;
use crate::store::random_id;

pub struct Scratch {
    pub path: PathBuf,
    /// An approval waits on it, so it outlives the call.
    pub kept: bool,
}

impl Scratch {
    pub fn new(base: &Path, roots: usize) -> io::Result<Self> {
        create_private_dir(base)?;
        let status = base.symlink_metadata()?;
        if !status.is_dir() || status.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!(
                "{} belongs to someone else",
                base.display()
            )));
        }
        let scratch = Self {
            path: base.canonicalize()?.join(format!("run-{}", random_id(12)?)),
            kept: false,
        };
        let layers = (0..roots).flat_map(|index| [scratch.upper(index), scratch.work(index)]);
        [
            scratch.path.clone(),
            scratch.path.join("tmp"),
            scratch.path.join("shm"),
        ]
        .into_iter()
        .chain(layers)
        .try_for_each(fs::create_dir)?;
        Ok(scratch)
    }

    pub fn upper(&self, root: usize) -> PathBuf {
        self.path.join(format!("upper{root}"))
    }

    pub fn work(&self, root: usize) -> PathBuf {
        self.path.join(format!("work{root}"))
    }

    /// Removes what crashed servers and expired approvals left.
    pub fn sweep(base: &Path, age: Duration) {
        let entries = fs::read_dir(base)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"run-"));
        for entry in entries.filter(|entry| {
            entry
                .metadata()
                .and_then(|status| status.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
        }) {
            wipe(&entry.path());
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.kept {
            wipe(&self.path);
        }
    }
}

/// The bytes that a tree takes on disk.
pub fn usage(path: &Path) -> u64 {
    let (mut total, mut folders) = (0, vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        for (entry, status) in fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
        {
            // A sparse file would be copied at its full length.
            total += (status.blocks() * 512).max(status.len()).max(512)
                / if status.is_file() {
                    status.nlink().max(1)
                } else {
                    1
                };
            folders.extend(status.is_dir().then_some(entry));
        }
    }
    total
}

pub fn wipe(path: &Path) {
    let mut folders = vec![path.to_owned()];
    // A command, and the overlay itself, leave folders that even their owner may not enter.
    if fs::remove_dir_all(path).is_err() {
        while let Some(folder) = folders.pop() {
            let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
            folders.extend(
                fs::read_dir(folder)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(path);
    }
}
