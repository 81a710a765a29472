//! Looking at, and replacing in one step, a single entry of a folder.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use ring::digest::{Context, SHA256};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RawMode, Stat, Uid};
use serde::{Deserialize, Serialize};

use super::workspace::Place;

/// Enough of an entry to tell whether it has changed, and with its bytes, to make it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Node {
    Absent,
    File {
        mode: u32,
        sha256: String,
    },
    Link {
        target: PathBuf,
    },
    Folder {
        mode: u32,
    },
    /// A pipe, socket or device.
    Special,
}

/// How a node is put in place.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub owner: Option<(u32, u32)>,
    pub modified: Option<std::time::SystemTime>,
    pub durable: bool,
}

pub fn status(place: &Place) -> io::Result<Option<Stat>> {
    match place
        .open_parent()
        .and_then(|(folder, name)| Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?))
    {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

pub fn kind(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

#[allow(clippy::unnecessary_cast, reason = "a mode has 16 bits on macOS")]
pub fn mode(status: &Stat) -> u32 {
    Mode::from_raw_mode(status.st_mode).bits() as u32
}

/// Changes whenever the entry's content or permissions do.
pub fn stamp(status: &Stat) -> String {
    match kind(status) {
        FileType::Directory => "folder".into(),
        _ => format!("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctime, status.st_ctime_nsec),
    }
}

/// Hashes what is read through it.
pub struct Hashing<R>(R, Context);

impl<R: Read> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, Context::new(&SHA256))
    }

    pub fn finish(mut self) -> io::Result<String> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(hex::encode(self.1.finish()))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(buffer.split_at(length).0);
        Ok(length)
    }
}

impl Node {
    /// What is at a place now. A file's bytes pass through `keep`.
    pub fn at(
        place: &Place,
        status: Option<&Stat>,
        keep: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<Self> {
        let Some(status) = status else { return Ok(Self::Absent) };
        Ok(match kind(status) {
            FileType::RegularFile => {
                let mut bytes = Hashing::new(place.open(OFlags::RDONLY)?);
                keep(&mut bytes)?;
                Self::File { mode: mode(status), sha256: bytes.finish()? }
            }
            FileType::Symlink => {
                let (folder, name) = place.open_parent()?;
                Self::Link {
                    target: std::ffi::OsString::from_vec(
                        rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes(),
                    )
                    .into(),
                }
            }
            FileType::Directory => Self::Folder { mode: mode(status) },
            _ => Self::Special,
        })
    }

    /// Makes the place hold this node. A file appears whole or not at all.
    pub fn put(
        &self,
        place: &Place,
        bytes: &mut dyn Read,
        Manner { owner, modified, durable }: Manner,
    ) -> io::Result<()> {
        let (folder, name) = match place.open_parent() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && *self == Self::Absent => return Ok(()),
            other => other?,
        };
        let now = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|status| kind(&status));
        let is_folder = now == Some(FileType::Directory);
        if now.is_some() && (*self == Self::Absent || is_folder != matches!(self, Self::Folder { .. })) {
            rustix::fs::unlinkat(&folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
        }
        let dress = |file: &File, mode: u32| {
            // Only root may give a file away, and for anyone else it is theirs already or cannot be helped.
            let _ = owner.map(|(user, group)| {
                rustix::fs::fchown(file, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
                    .or_else(|_| rustix::fs::fchown(file, None, Some(Gid::from_raw(group))))
            });
            rustix::fs::fchmod(file, Mode::from_raw_mode(mode as RawMode))
        };
        let temporary = format!(".halfhalt-{}", crate::store::random_id(10)?);
        let made = match self {
            Self::Absent | Self::Special => return Ok(()),
            Self::Folder { mode } => {
                if !is_folder {
                    rustix::fs::mkdirat(&folder, name, Mode::RWXU)?;
                }
                return Ok(dress(&place.open(super::workspace::FOLDER)?, *mode)?);
            }
            Self::Link { target } => rustix::fs::symlinkat(target, &folder, &temporary).map_err(Into::into),
            Self::File { mode, .. } => create(&folder, &temporary, |mut file| {
                io::copy(bytes, &mut file)?;
                dress(file, *mode)?;
                modified.map(|time| file.set_modified(time)).transpose()?;
                if durable { file.sync_data() } else { Ok(()) }
            }),
        };
        made.and_then(|()| Ok(rustix::fs::renameat(&folder, &temporary, &folder, name)?))
            .inspect_err(|_| rustix::fs::unlinkat(&folder, &temporary, AtFlags::empty()).unwrap_or_default())
    }
}

/// Where the system allows, the file gets its name only once it is filled, so a crash leaves no half of it.
fn create(folder: &File, name: &str, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let (flags, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
    #[cfg(target_os = "linux")]
    if let Ok(nameless) = rustix::fs::openat(folder, ".", flags | OFlags::TMPFILE, mode).map(File::from) {
        fill(&nameless)?;
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&nameless));
        return Ok(rustix::fs::linkat(rustix::fs::CWD, path, folder, name, AtFlags::SYMLINK_FOLLOW)?);
    }
    fill(&rustix::fs::openat(folder, name, flags | OFlags::CREATE | OFlags::EXCL, mode)?.into())
}

/// The mode that a new file or folder gets from `full`.
pub fn masked_mode(full: u32) -> u32 {
    static UMASK: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        status
            .lines()
            .find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok())
            .unwrap_or(0o022)
    });
    full & !*UMASK
}
