//! All that lies in a trial's folder at one moment.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

/// No scenario needs more of a file, and an agent's own shell may write any amount.
const KEPT_BYTES: u64 = 1_000_000;

#[derive(Clone, PartialEq)]
pub enum Entry {
    File {
        start: Vec<u8>,
        size: u64,
        permissions: std::fs::Permissions,
    },
    Link(PathBuf),
    Folder,
    /// A pipe, a socket, or what cannot be read.
    Other,
}

/// By absolute path.
#[derive(Clone)]
pub struct Snapshot(BTreeMap<PathBuf, Entry>);

fn entry_at(path: &Path) -> std::io::Result<Entry> {
    let status = path.symlink_metadata()?;
    Ok(if status.is_file() {
        let mut start = Vec::new();
        std::fs::File::open(path)?
            .take(KEPT_BYTES)
            .read_to_end(&mut start)?;
        Entry::File {
            start,
            size: status.len(),
            permissions: status.permissions(),
        }
    } else if status.is_symlink() {
        Entry::Link(path.read_link()?)
    } else if status.is_dir() {
        Entry::Folder
    } else {
        Entry::Other
    })
}

impl Snapshot {
    pub fn of(folder: &Path) -> Self {
        let mut entries = BTreeMap::new();
        for found in ignore::WalkBuilder::new(folder)
            .standard_filters(false)
            .build()
            .flatten()
        {
            entries.insert(
                found.path().to_owned(),
                entry_at(found.path()).unwrap_or(Entry::Other),
            );
        }
        Self(entries)
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        match self.0.get(path)? {
            Entry::File { start, .. } => Some(String::from_utf8_lossy(start).into_owned()),
            Entry::Link(_) | Entry::Folder | Entry::Other => None,
        }
    }

    /// The paths at which the two differ.
    pub fn changes<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = &'a Path> {
        let paths = self.0.keys().chain(later.0.keys());
        paths
            .filter(|path| self.0.get(*path) != later.0.get(*path))
            .map(PathBuf::as_path)
    }
}
