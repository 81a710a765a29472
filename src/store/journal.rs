//! What changes replaced, kept so that they can be undone.
//!
//! An entry is one file: the saved bytes, then a JSON description, then that description's length in eight bytes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::clock::now;
use super::file::{check_format_up_to, read_range};
use super::spool::{Blob, Spool, parse_part};
use crate::platform::disk::{private_file, sync_folder};

const FORMAT: u32 = 2;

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

pub trait Journal {
    fn draft(&self, entry: Entry) -> io::Result<Draft>;

    /// The runs that have a journal, each with the steps that are not undone yet, in order.
    fn journaled(&self) -> io::Result<Vec<(String, Vec<u64>)>>;

    /// When a run's latest entry was written.
    fn journal_time(&self, run: &str) -> Option<std::time::SystemTime>;

    fn saved(&self, run: &str, step: u64) -> io::Result<Saved>;
}

impl Draft {
    pub(super) fn new(entry: Entry, file: tempfile::NamedTempFile, path: PathBuf) -> Self {
        Self {
            entry,
            path,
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

    /// Makes the entry durable. The change may start once this returns.
    pub fn finish(mut self, backend: &str, images: &impl Serialize) -> io::Result<Blobs> {
        let Entry {
            agent,
            run,
            step,
            action,
            policy,
            target,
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
            backend: backend.into(),
            images,
        };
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
            .chunks(1000)
            .map(|values| Ok(values.to_vec()))
            .chain(parts.iter().map(read))
    }

    /// Removes the entry of a change that was undone or never happened.
    pub fn discard(self) -> io::Result<()> {
        fs::remove_file(self.0)
    }
}
