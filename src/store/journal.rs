//! What changes replaced, kept so that they can be undone.
//!
//! An entry is one file: the saved bytes, then a JSON description, then that description's length in eight bytes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::clock::now;
use super::file::{check_format_up_to, read_range};
use super::spool::{Blob, Spool, parse_part};
use crate::platform::disk::{private_file, sync_folder};

const FORMAT: u32 = 3;
const VALUES_IN_A_PART: usize = 1000;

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
    /// The first workspace folder of the server that made the change.
    #[serde(default)]
    pub project: Option<PathBuf>,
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
    /// Where it lies while its change is under way.
    unfinished: PathBuf,
    file: BufWriter<tempfile::NamedTempFile>,
    length: u64,
}

/// An entry on disk.
#[derive(Clone, Debug)]
pub struct Saved {
    pub entry: Entry,
    pub blobs: Blobs,
    /// Its change may be half made.
    pub is_unfinished: bool,
}

/// The entry of a change that is under way. Its process keeps a file locked, so an entry whose file anyone can lock
/// belongs to a process that died.
pub struct Unfinished {
    pub saved: Saved,
    finished: PathBuf,
    _lock: File,
}

/// An entry's file, without its description.
#[derive(Clone, Debug)]
pub struct Blobs(PathBuf);

pub trait Journal {
    fn draft(&self, entry: Entry) -> io::Result<Draft>;

    /// The runs that have a journal, each with the steps that are not undone yet, in order.
    fn journaled(&self) -> io::Result<Vec<(String, Vec<u64>)>>;

    /// A run's entries that are not undone yet, oldest first. Steps are approved out of order, so their time counts.
    fn run_journal(&self, run: &str) -> io::Result<Vec<Saved>>;

    /// Takes over the entries of changes whose process died half way.
    fn interrupted(&self) -> io::Result<Vec<Unfinished>>;

    /// When a run's latest entry was written.
    fn journal_time(&self, run: &str) -> Option<std::time::SystemTime>;

    fn saved(&self, run: &str, step: u64) -> io::Result<Saved>;
}

impl Draft {
    pub(super) fn new(
        entry: Entry,
        file: tempfile::NamedTempFile,
        path: PathBuf,
        unfinished: PathBuf,
    ) -> Self {
        Self {
            entry,
            path,
            unfinished,
            file: BufWriter::new(file),
            length: 0,
        }
    }

    pub fn keep(&mut self, mut bytes: impl Read) -> io::Result<Blob> {
        let blob = Blob {
            offset: self.length,
            length: io::copy(&mut bytes, &mut self.file)?,
        };
        self.length += blob.length;
        Ok(blob)
    }

    pub fn keep_list<T: Serialize + DeserializeOwned>(
        &mut self,
        list: &Spool<T>,
    ) -> io::Result<List<T>> {
        Ok(List::Parts {
            parts: list
                .texts()?
                .map(|text| self.keep(&*text?))
                .collect::<io::Result<_>>()?,
        })
    }

    pub fn keep_values<T: Serialize>(&mut self, values: &[T]) -> io::Result<List<T>> {
        let (mut parts, mut text) = (Vec::new(), Vec::new());
        for part in values.chunks(VALUES_IN_A_PART) {
            text.clear();
            for value in part {
                serde_json::to_writer(&mut text, value)?;
                text.push(b'\n');
            }
            parts.push(self.keep(text.as_slice())?);
        }
        Ok(List::Parts { parts })
    }

    /// Makes the entry durable. The change may start once this returns.
    pub fn finish(self, backend: &str, images: &impl Serialize) -> io::Result<Blobs> {
        let path = self.path.clone();
        self.write(backend, images, &path).map(|()| Blobs(path))
    }

    /// Like [`Self::finish`], for a change of several parts. Unless the entry is completed, it is rolled back.
    pub fn begin(self, backend: &str, images: &impl Serialize) -> io::Result<Unfinished> {
        let (path, finished) = (self.unfinished.clone(), self.path.clone());
        let lock = Unfinished::lock(&path)?
            .ok_or_else(|| io::Error::other("another process is at work on this step"))?;
        self.write(backend, images, &path)?;
        Unfinished::open(path, finished, lock)
    }

    fn write(mut self, backend: &str, images: &impl Serialize, path: &Path) -> io::Result<()> {
        let Entry {
            agent,
            run,
            step,
            action,
            policy,
            target,
            project,
            ..
        } = self.entry;
        let entry = Entry {
            v: FORMAT,
            time: now(),
            agent,
            run,
            step,
            action,
            policy,
            target,
            project,
            backend: backend.into(),
            images,
        };
        serde_json::to_writer(&mut self.file, &entry)?;
        let length = self.file.stream_position()? - self.length;
        self.file.write_all(&length.to_le_bytes())?;
        let file = self.file.into_inner()?;
        // Before it has its name, or a power cut could leave a torn entry to roll back from.
        file.as_file().sync_all()?;
        file.persist(path)?;
        path.parent().map_or(Ok(()), sync_folder)
    }
}

impl Unfinished {
    /// `None` if a living process has it.
    pub(super) fn lock(path: &Path) -> io::Result<Option<File>> {
        let file = private_file().open(path.with_added_extension("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn open(path: PathBuf, finished: PathBuf, lock: File) -> io::Result<Self> {
        Ok(Self {
            saved: Saved {
                is_unfinished: true,
                ..Saved::open(path)?
            },
            finished,
            _lock: lock,
        })
    }

    /// The change is whole.
    pub fn complete(self) -> io::Result<()> {
        fs::rename(&self.saved.blobs.0, &self.finished)?;
        self.finished.parent().map_or(Ok(()), sync_folder)
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if !self.saved.blobs.0.exists() {
            let _ = fs::remove_file(self.saved.blobs.0.with_added_extension("lock"));
        }
    }
}

impl Saved {
    pub(super) fn open(path: PathBuf) -> io::Result<Self> {
        let file = File::open(&path)?;
        let damaged =
            || io::Error::other(format!("the journal entry {} is damaged", path.display()));
        let end = file.metadata()?.len().checked_sub(8).ok_or_else(damaged)?;
        let length = read_range(&file, end, end + 8)?
            .try_into()
            .map_err(|_| damaged())?;
        let start = end
            .checked_sub(u64::from_le_bytes(length))
            .ok_or_else(damaged)?;
        let entry: Entry =
            serde_json::from_slice(&read_range(&file, start, end)?).map_err(|_| damaged())?;
        check_format_up_to(entry.v, FORMAT)?;
        Ok(Saved {
            entry,
            blobs: Blobs(path),
            is_unfinished: false,
        })
    }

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
        read_range(
            &File::open(&self.0)?,
            blob.offset,
            blob.offset + blob.length,
        )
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
        whole
            .chunks(VALUES_IN_A_PART)
            .map(|values| Ok(values.to_vec()))
            .chain(parts.iter().map(read))
    }

    /// Removes the entry of a change that was undone or never happened.
    pub fn discard(self) -> io::Result<()> {
        fs::remove_file(self.0)
    }
}
