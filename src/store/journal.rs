//! What changes replaced, kept so that they can be undone.
//!
//! An entry is one file: the saved bytes, then a JSON description, then that description's length in eight bytes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::spool::{Blob, Spool, parse_part};
use super::{Store, check_format_up_to, create_private_dir, now, private_file, read_range, sorted_entries};
use crate::platform::disk::sync_folder;

const FORMAT: u32 = 2;
const DRAFT: &str = ".draft";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry<Images = Box<RawValue>> {
    pub v: u32,
    pub time: u64,
    pub agent: String,
    pub run: String,
    pub step: u64,
    pub action: String,
    /// The policy file that defines `target`.
    pub policy: Option<PathBuf>,
    pub target: Option<String>,
    /// The back end that can read `images`.
    pub backend: String,
    pub images: Images,
}

/// A list in an entry's description.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum List<T> {
    /// As format 1 has it.
    Whole(Vec<T>),
    /// Lines of JSON among the saved bytes.
    Parts { parts: Vec<Blob> },
}

/// An entry being written. Dropped before [`Self::finish`], it leaves nothing.
pub struct Draft {
    entry: Entry,
    path: PathBuf,
    file: BufWriter<tempfile::NamedTempFile>,
    length: u64,
}

/// An entry on disk.
#[derive(Clone, Debug)]
pub struct Saved {
    pub entry: Entry,
    pub blobs: Blobs,
}

/// An entry's file, without its description.
#[derive(Clone, Debug)]
pub struct Blobs(PathBuf);

fn entry_name(step: u64) -> String {
    format!("{step:08}")
}

impl Store {
    pub fn draft(&self, entry: Entry) -> io::Result<Draft> {
        let journal = self.root.join("journal");
        let folder = journal.join(&entry.run);
        if !folder.exists() {
            create_private_dir(&folder)?;
            sync_folder(&journal)?;
        }
        let name = entry_name(entry.step);
        let file = tempfile::Builder::new().prefix(&name).rand_bytes(0).suffix(DRAFT).tempfile_in(&folder)?;
        Ok(Draft { path: folder.join(name), file: BufWriter::new(file), entry, length: 0 })
    }

    /// Removes what a process that died had begun to write.
    pub(super) fn discard_draft(&self, run: &str, step: u64) {
        let _ = fs::remove_file(self.root.join("journal").join(run).join(entry_name(step) + DRAFT));
    }

    /// The runs that have a journal, each with the steps that are not undone yet, in order.
    pub fn journaled(&self) -> io::Result<Vec<(String, Vec<u64>)>> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let steps = |run: &Path| {
            io::Result::Ok(sorted_entries(run)?.iter().filter_map(|path| name(path).parse().ok()).collect())
        };
        sorted_entries(&self.root.join("journal"))?.iter().map(|run| Ok((name(run), steps(run)?))).collect()
    }

    /// When a run's latest entry was written.
    pub fn journal_time(&self, run: &str) -> Option<std::time::SystemTime> {
        sorted_entries(&self.root.join("journal").join(run))
            .ok()?
            .iter()
            .filter_map(|path| path.metadata().ok()?.modified().ok())
            .max()
    }

    pub fn saved(&self, run: &str, step: u64) -> io::Result<Saved> {
        let path = self.root.join("journal").join(run).join(entry_name(step));
        let file = File::open(&path)?;
        let damaged = || io::Error::other(format!("the journal entry {} is damaged", path.display()));
        let end = file.metadata()?.len().checked_sub(8).ok_or_else(damaged)?;
        let length = read_range(&file, end, end + 8)?.try_into().map_err(|_| damaged())?;
        let start = end.checked_sub(u64::from_le_bytes(length)).ok_or_else(damaged)?;
        let entry: Entry = serde_json::from_slice(&read_range(&file, start, end)?).map_err(|_| damaged())?;
        check_format_up_to(entry.v, FORMAT)?;
        Ok(Saved { entry, blobs: Blobs(path) })
    }
}

impl Draft {
    pub fn keep(&mut self, mut bytes: impl Read) -> io::Result<Blob> {
        let blob = Blob { offset: self.length, length: io::copy(&mut bytes, &mut self.file)? };
        self.length += blob.length;
        Ok(blob)
    }

    pub fn keep_list<T: Serialize + DeserializeOwned>(&mut self, list: &Spool<T>) -> io::Result<List<T>> {
        Ok(List::Parts { parts: list.texts()?.map(|text| self.keep(&*text?)).collect::<io::Result<_>>()? })
    }

    /// Makes the entry durable. The change may start once this returns.
    pub fn finish(mut self, backend: &str, images: &impl Serialize) -> io::Result<Blobs> {
        let Entry { agent, run, step, action, policy, target, .. } = self.entry;
        let entry =
            Entry { v: FORMAT, time: now(), agent, run, step, action, policy, target, backend: backend.into(), images };
        serde_json::to_writer(&mut self.file, &entry)?;
        let length = self.file.stream_position()? - self.length;
        self.file.write_all(&length.to_le_bytes())?;
        let file = self.file.into_inner()?.persist(&self.path)?;
        file.sync_all()?;
        self.path.parent().map_or(Ok(()), sync_folder)?;
        Ok(Blobs(self.path))
    }
}

impl Saved {
    pub fn images<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.entry.images.get())
    }
}

impl Blobs {
    pub fn read(&self, blob: Blob) -> io::Result<io::Take<File>> {
        let mut file = private_file().create(false).open(&self.0)?;
        file.seek(SeekFrom::Start(blob.offset))?;
        Ok(file.take(blob.length))
    }

    pub fn bytes(&self, blob: Blob) -> io::Result<Vec<u8>> {
        read_range(&File::open(&self.0)?, blob.offset, blob.offset + blob.length)
    }

    pub fn parts<T: Clone + DeserializeOwned>(
        &self,
        list: &List<T>,
    ) -> impl DoubleEndedIterator<Item = io::Result<Vec<T>>> {
        let (whole, parts) = match list {
            List::Whole(values) => (values.as_slice(), &[][..]),
            List::Parts { parts } => (&[][..], parts.as_slice()),
        };
        let read = |blob: &Blob| parse_part(&self.bytes(*blob)?);
        whole.chunks(1000).map(|values| Ok(values.to_vec())).chain(parts.iter().map(read))
    }

    /// Removes the entry of a change that was undone or never happened.
    pub fn discard(self) -> io::Result<()> {
        fs::remove_file(self.0)
    }
}
