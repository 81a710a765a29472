//! Where the journal's entries lie.

use std::fs;
use std::io;
use std::path::Path;

use super::lock::LocalStore;
use crate::platform::disk::{create_private_dir, sync_folder};
use crate::store::file::sorted_entries;
use crate::store::journal::{Draft, Entry, Journal, Saved, Unfinished};

const DRAFT: &str = ".draft";
const UNFINISHED: &str = "unfinished";

fn entry_name(step: u64) -> String {
    format!("{step:08}")
}

impl LocalStore {
    /// Removes what a process that died had begun to write.
    pub(super) fn discard_draft(&self, run: &str, step: u64) {
        let _ = fs::remove_file(
            self.root
                .join("journal")
                .join(run)
                .join(entry_name(step) + DRAFT),
        );
    }
}

impl Journal for LocalStore {
    fn draft(&self, entry: Entry) -> io::Result<Draft> {
        let journal = self.root.join("journal");
        let folder = journal.join(&entry.run);
        if !folder.exists() {
            create_private_dir(&folder)?;
            sync_folder(&journal)?;
        }
        let name = entry_name(entry.step);
        let file = tempfile::Builder::new()
            .prefix(&name)
            .rand_bytes(0)
            .suffix(DRAFT)
            .tempfile_in(&folder)?;
        let unfinished = self
            .root
            .join(UNFINISHED)
            .join(format!("{}-{name}", entry.run));
        Ok(Draft::new(entry, file, folder.join(name), unfinished))
    }

    fn journaled(&self) -> io::Result<Vec<(String, Vec<u64>)>> {
        let name = |path: &Path| {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let steps = |run: &Path| {
            io::Result::Ok(
                sorted_entries(run)?
                    .iter()
                    .filter_map(|path| name(path).parse().ok())
                    .collect(),
            )
        };
        sorted_entries(&self.root.join("journal"))?
            .iter()
            .map(|run| Ok((name(run), steps(run)?)))
            .collect()
    }

    fn run_journal(&self, run: &str) -> io::Result<Vec<Saved>> {
        let paths = match sorted_entries(&self.root.join("journal").join(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let mut entries = Vec::new();
        for path in paths.into_iter().filter(|path| path.extension().is_none()) {
            entries.push(Saved::open(path)?);
        }
        entries.sort_by_key(|saved| saved.entry.time);
        Ok(entries)
    }

    fn interrupted(&self) -> io::Result<Vec<Unfinished>> {
        let mut entries = Vec::new();
        for path in sorted_entries(&self.root.join(UNFINISHED))? {
            if path.extension().is_some() {
                continue;
            }
            // Its process may have completed it just before it let go of the lock.
            if let Some(lock) = Unfinished::lock(&path)?.filter(|_| path.exists()) {
                entries.push(Unfinished::open(path.clone(), path, lock)?);
            }
        }
        Ok(entries)
    }

    fn journal_time(&self, run: &str) -> Option<std::time::SystemTime> {
        sorted_entries(&self.root.join("journal").join(run))
            .ok()?
            .iter()
            .filter_map(|path| path.metadata().ok()?.modified().ok())
            .max()
    }

    fn saved(&self, run: &str, step: u64) -> io::Result<Saved> {
        Saved::open(self.root.join("journal").join(run).join(entry_name(step)))
    }
}

/// A quick look, which creates nothing.
pub fn may_have_interrupted(root: &Path) -> bool {
    fs::read_dir(root.join(UNFINISHED)).is_ok_and(|mut entries| entries.next().is_some())
}
