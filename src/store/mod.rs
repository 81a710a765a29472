//! All state that outlives a process. It is synchronous, and shared between processes through one file lock.
//!
//! ```text
//! head                 the lock; where the audit log ends; the halt of all agents
//! audit/*.jsonl        the log
//! agents/KEY.meter     an agent's counters, rewritten in place on every call
//! agents/KEY.json      its run, holds, approvals and grants, replaced when they change
//! requests/ID.json     the full call behind an approval; ID.content holds a long `content`
//! flight/ID            a change that has started, locked by the process that makes it
//! journal/RUN/STEP     what a change replaced
//! tokens.json          the hashes of the agents' bearer tokens
//! console.key          the operator's credential for the console
//! sandbox/             the staged changes of commands, and which files commands made
//! ```

pub mod agent;
pub mod any_path;
mod append;
pub mod flight;
pub mod journal;
mod prune;
pub mod read;
pub mod record;
pub mod review;
pub mod spool;
pub mod token;
pub mod verify;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::{Mutex, MutexGuard};
use ring::digest::{SHA256, digest};
use ring::rand::SecureRandom;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::platform::disk::{self, create_private_dir, private_file};
use append::Head;

/// The version of every stored format but the journal's and the agents'.
pub const FORMAT: u32 = 1;
pub const SECOND: u64 = 1_000_000;
/// Records that are rewritten in place have this size. One write within a page is never torn by a kill.
const SLOT: usize = 384;

pub struct Store {
    root: PathBuf,
    open: Mutex<OpenFiles>,
}

struct OpenFiles {
    head: File,
    segment: Option<(u64, Arc<File>)>,
    agents: HashMap<String, agent::Cached>,
}

/// The store while this process holds its lock.
pub struct Locked<'a> {
    store: &'a Store,
    open: MutexGuard<'a, OpenFiles>,
    head: Head,
}

impl Store {
    pub fn open(root: &Path) -> io::Result<Self> {
        let explain = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot use the state folder {}: {error}. Name another with --state-dir", root.display()),
            )
        };
        for folder in ["audit", "agents", "requests", "flight", "journal"] {
            create_private_dir(&root.join(folder)).map_err(explain)?;
        }
        let head = private_file().open(root.join("head")).map_err(explain)?;
        Ok(Self {
            root: crate::platform::path::real(root)?,
            open: Mutex::new(OpenFiles { head, segment: None, agents: HashMap::new() }),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn lock(&self) -> io::Result<Locked<'_>> {
        let open = self.open.lock();
        open.head.lock()?;
        let mut locked = Locked { store: self, open, head: Head::default() };
        locked.head = match read_slot(&locked.open.head)? {
            Some(head) => head,
            None => Head::rebuild(self)?,
        };
        check_format(locked.head.v)?;
        Ok(locked)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if let Err(error) = disk::unlock(&self.open.head) {
            tracing::error!(%error, "cannot unlock the state folder");
        }
    }
}

/// Where state is kept unless `--state-dir` says otherwise.
pub fn default_state_dir() -> PathBuf {
    let base = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    base.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state")).join("halfhalt")
}

/// Microseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
}

pub fn timestamp(micros: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(micros as i64).unwrap_or_default()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Hashes what is written to it.
pub struct Hasher(ring::digest::Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(ring::digest::Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The hash of a value's JSON, which is never held whole.
pub fn sha256_of_json(value: &impl Serialize) -> String {
    let mut hasher = Hasher::default();
    let mut writer = io::BufWriter::with_capacity(1024, &mut hasher);
    // Neither hashing nor a value with only text as keys can fail.
    let _ = serde_json::to_writer(&mut writer, value);
    drop(writer);
    hasher.finish()
}

/// A random name without look-alike characters.
pub fn random_id(length: usize) -> io::Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghjkmnpqrstuvwxyz234567899";
    let mut bytes = vec![0; length];
    ring::rand::SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| io::Error::other("the system gave no random bytes"))?;
    Ok(bytes.iter().filter_map(|byte| ALPHABET.get(usize::from(byte % 32))).map(|&byte| char::from(byte)).collect())
}

fn check_format(version: u32) -> io::Result<()> {
    check_format_up_to(version, FORMAT)
}

fn check_format_up_to(version: u32, latest: u32) -> io::Result<()> {
    if version > latest {
        return Err(io::Error::other(format!(
            "the state folder has format {version}, from a newer halfhalt; upgrade, or name another with --state-dir"
        )));
    }
    Ok(())
}

fn read_slot<T: DeserializeOwned>(file: &File) -> io::Result<Option<T>> {
    let mut slot = [0; SLOT];
    let length = disk::read_at(file, &mut slot, 0)?;
    match slot.split_at(length).0.trim_ascii_end() {
        [] => Ok(None),
        text => Ok(Some(serde_json::from_slice(text)?)),
    }
}

fn read_range(mut file: impl Read + Seek, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.seek(io::SeekFrom::Start(start))?;
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn write_slot(file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut slot = [b' '; SLOT];
    serde_json::to_writer(&mut slot[..], value)?;
    disk::write_start(file, &slot)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write_file(path, |file| {
        let mut writer = io::BufWriter::with_capacity(65_536, file);
        serde_json::to_writer(&mut writer, value)?;
        io::Write::flush(&mut writer)
    })
}

/// Replaces a file durably and in one step.
fn write_file(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    fill(file.as_file_mut())?;
    disk::hand_over(file.as_file(), folder)?;
    file.as_file().sync_data()?;
    let temporary = file.into_temp_path().keep()?;
    disk::replace(&temporary, path).inspect_err(|_| fs::remove_file(&temporary).unwrap_or_default())?;
    disk::sync_folder(folder)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map(Some)
            .map_err(|error| io::Error::other(format!("{} is damaged: {error}", path.display()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
