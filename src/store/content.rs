//! A file's bytes on their way through a call, which need not fit in memory.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tempfile::SpooledTempFile;

/// So much is held in memory, or copied in one step.
const HELD_BYTES: usize = 256_000;

/// Takes the bytes of a [`Content`].
pub struct Filling(SpooledTempFile);

/// Each clone reads on its own.
#[derive(Clone)]
pub struct Content {
    file: Arc<Mutex<SpooledTempFile>>,
    start: u64,
    end: u64,
    position: u64,
    sha256: Arc<OnceLock<String>>,
}

impl Filling {
    /// What memory does not hold goes to a nameless file in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self(tempfile::spooled_tempfile_in(HELD_BYTES, folder))
    }

    pub fn finish(mut self) -> io::Result<Content> {
        Ok(Content::new(self.0.stream_position()?, self.0))
    }
}

impl Write for Filling {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| io::Error::other(format!("cannot write to the state folder: {error}")))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Content {
    fn new(end: u64, file: SpooledTempFile) -> Self {
        Self { file: Arc::new(file.into()), start: 0, end, position: 0, sha256: Arc::default() }
    }

    pub fn copy_of(reader: impl Read, folder: &Path) -> io::Result<Self> {
        let mut filling = Filling::new(folder);
        io::copy(&mut BufReader::with_capacity(HELD_BYTES, reader), &mut filling)?;
        filling.finish()
    }

    /// For bytes that are in memory anyway.
    pub fn of(bytes: &[u8]) -> Self {
        let mut file = SpooledTempFile::new(usize::MAX);
        // Writing to memory does not fail.
        let _ = file.write_all(bytes);
        Self::new(bytes.len() as u64, file)
    }

    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    pub fn without_first(self, bytes: u64) -> Self {
        Self { start: self.end.min(self.start + bytes), sha256: Arc::default(), ..self }
    }

    /// Reads from the start, in large steps.
    pub fn reader(&self) -> BufReader<Self> {
        BufReader::with_capacity(HELD_BYTES.min(self.size() as usize), Self { position: 0, ..self.clone() })
    }

    pub fn sha256(&self) -> io::Result<String> {
        if let Some(known) = self.sha256.get() {
            return Ok(known.clone());
        }
        let mut hasher = super::Hasher::default();
        io::copy(&mut self.reader(), &mut hasher).map(|_| self.sha256.get_or_init(|| hasher.finish()).clone())
    }

    pub fn contains(&self, text: &str) -> io::Result<bool> {
        let (mut reader, mut window) = (self.reader(), Vec::new());
        while (&mut reader).take(HELD_BYTES as u64).read_to_end(&mut window)? > 0 {
            if memchr::memmem::find(&window, text.as_bytes()).is_some() {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(text.len()));
        }
        Ok(false)
    }

    /// Tells the versions of a file apart, and any from none.
    pub fn version(content: Option<&Self>) -> io::Result<String> {
        content.map_or(Ok("absent".into()), Self::sha256)
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.start + self.position))?;
        file.read(buffer).inspect(|length| self.position += *length as u64)
    }
}

impl Seek for Content {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
