//! Values that wait in a nameless file, so that a long list takes little memory.

use std::io::{self, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::Path;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

/// So much is held in memory at a time.
const PART_BYTES: usize = 128_000;

/// A stretch of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub offset: u64,
    pub length: u64,
}

/// Bytes to be read back in any order. A few never reach the disk.
struct Shelf(Mutex<SpooledTempFile>);

/// A list that is read back a part at a time. A failure to write shows when it is read.
pub struct Spool<T> {
    shelf: Shelf,
    parts: io::Result<Vec<Blob>>,
    open: Vec<u8>,
    of: PhantomData<T>,
}

impl Shelf {
    fn new(folder: &Path) -> Self {
        Self(tempfile::spooled_tempfile_in(PART_BYTES, folder).into())
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<Blob> {
        let file = self.0.get_mut();
        let blob = Blob {
            offset: file.seek(SeekFrom::End(0))?,
            length: bytes.len() as u64,
        };
        file.write_all(bytes).map(|()| blob)
    }

    fn read(&self, blob: Blob) -> io::Result<Vec<u8>> {
        super::file::read_range(&mut *self.0.lock(), blob.offset, blob.offset + blob.length)
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new(folder: &Path) -> Self {
        Self {
            shelf: Shelf::new(folder),
            parts: Ok(Vec::new()),
            open: Vec::new(),
            of: PhantomData,
        }
    }

    pub fn push(&mut self, value: &T) {
        let Ok(parts) = &mut self.parts else { return };
        let written = serde_json::to_writer(&mut self.open, value)
            .map_err(io::Error::from)
            .and_then(|()| {
                self.open.push(b'\n');
                if self.open.len() >= PART_BYTES {
                    parts.push(self.shelf.keep(&self.open)?);
                    self.open.clear();
                }
                Ok(())
            });
        if let Err(error) = written {
            self.parts = Err(error);
        }
    }

    /// Each part as lines of JSON.
    pub(super) fn texts(&self) -> io::Result<impl DoubleEndedIterator<Item = io::Result<Vec<u8>>>> {
        let failed = |error| io::Error::other(format!("cannot write to the state folder: {error}"));
        let closed = self
            .parts
            .as_ref()
            .map_err(failed)?
            .iter()
            .map(|blob| self.shelf.read(*blob));
        Ok(closed.chain((!self.open.is_empty()).then(|| Ok(self.open.clone()))))
    }

    pub fn parts(&self) -> io::Result<impl DoubleEndedIterator<Item = io::Result<Vec<T>>>> {
        Ok(self.texts()?.map(|text| parse_part(&text?)))
    }
}

pub(super) fn parse_part<T: DeserializeOwned>(text: &[u8]) -> io::Result<Vec<T>> {
    Ok(serde_json::Deserializer::from_slice(text)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

/// The values in a list's parts.
pub fn values<T>(
    parts: impl DoubleEndedIterator<Item = io::Result<Vec<T>>>,
) -> impl DoubleEndedIterator<Item = io::Result<T>> {
    parts.flat_map(|part| {
        let (values, failure) = part.map_or_else(
            |error| (Vec::new(), Some(Err(error))),
            |values| (values, None),
        );
        values.into_iter().map(Ok).chain(failure)
    })
}
