//! An open folder. Each operation takes one name in it, and follows no link.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RawMode, RenameFlags, Uid};
use rustix::io::Errno;

use crate::platform::{Kind, Manner, Status, became_link};

const ANY: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);
const FOLDER: OFlags = ANY.union(OFlags::DIRECTORY);
/// A folder's own size grows with its entries.
const SMALL_FOLDER: u64 = 100_000;

#[derive(Debug)]
pub struct Folder(File);

pub type Lock = File;

fn kind(kind: FileType) -> Kind {
    match kind {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Link,
        FileType::Fifo | FileType::Socket => Kind::Channel,
        _ => Kind::Device,
    }
}

#[allow(
    clippy::unnecessary_cast,
    reason = "these types differ between systems"
)]
fn status(stat: fs::Stat) -> Status {
    Status {
        kind: kind(FileType::from_raw_mode(stat.st_mode)),
        mode: Mode::from_raw_mode(stat.st_mode).bits() as u32,
        size: stat.st_size as u64,
        owner: Some((stat.st_uid, stat.st_gid)),
        identity: stat.st_ino as u64,
        changed: (stat.st_ctime as i64, stat.st_ctime_nsec as i64),
    }
}

/// Follows links.
pub fn status_of(path: &Path) -> io::Result<Status> {
    Ok(status(fs::stat(path)?))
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

fn dress(file: &File, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
    // Only root may give a file away, and for anyone else it is theirs already or cannot be helped.
    let _ = owner.map(|(user, group)| {
        fs::fchown(file, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
            .or_else(|_| fs::fchown(file, None, Some(Gid::from_raw(group))))
    });
    Ok(fs::fchmod(file, Mode::from_raw_mode(mode as RawMode))?)
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, FOLDER, Mode::empty())?.into()))
    }

    pub fn folder(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(
            fs::openat(&self.0, name, FOLDER, Mode::empty())?.into(),
        ))
    }

    /// Opens anything for reading, and never waits.
    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        fs::openat(&self.0, name, ANY, Mode::empty())
            .map(File::from)
            .map_err(|error| match error {
                Errno::LOOP => became_link(),
                Errno::NXIO => io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "it is a socket or device, not a file",
                ),
                other => other.into(),
            })
    }

    pub fn status(&self, name: &OsStr) -> io::Result<Status> {
        Ok(status(fs::statat(
            &self.0,
            name,
            AtFlags::SYMLINK_NOFOLLOW,
        )?))
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(&self.0, name, Vec::new())?.into_bytes()).into())
    }

    /// Whether it surely has few entries.
    pub fn is_small(&self) -> bool {
        self.0
            .metadata()
            .is_ok_and(|status| status.len() < SMALL_FOLDER)
    }

    /// Works once on each `Folder`.
    pub fn each_entry(&self, mut visit: impl FnMut(&OsStr, Kind)) -> io::Result<()> {
        let mut each =
            |name: &CStr, listed: FileType| match (OsStr::from_bytes(name.to_bytes()), listed) {
                (name, _) if name == "." || name == ".." => {}
                (name, FileType::Unknown) => visit(
                    name,
                    self.status(name).map_or(Kind::Device, |status| status.kind),
                ),
                (name, known) => visit(name, kind(known)),
            };
        #[cfg(target_os = "linux")]
        {
            let mut buffer = [std::mem::MaybeUninit::uninit(); 32_768];
            let mut entries = fs::RawDir::new(&self.0, &mut buffer);
            while let Some(entry) = entries.next().transpose()? {
                each(entry.file_name(), entry.file_type());
            }
        }
        #[cfg(not(target_os = "linux"))]
        for entry in fs::Dir::read_from(&self.0)? {
            let entry = entry?;
            each(entry.file_name(), entry.file_type());
        }
        Ok(())
    }

    /// Waits until no other thread or process has it locked.
    pub fn lock(&self) -> io::Result<Lock> {
        let Self(handle) = self.folder(".".as_ref())?;
        match fs::flock(&handle, fs::FlockOperation::LockExclusive) {
            // Some network file systems cannot lock a folder.
            Ok(()) | Err(Errno::BADF | Errno::NOLCK | Errno::OPNOTSUPP) => Ok(handle),
            Err(error) => Err(error.into()),
        }
    }

    pub fn remove(&self, name: &OsStr, kind: Kind) -> io::Result<()> {
        Ok(fs::unlinkat(
            &self.0,
            name,
            if kind.is_dir() {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            },
        )?)
    }

    /// Fails if the new name is taken.
    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        match fs::renameat_with(&self.0, name, &to.0, new_name, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL) if to.status(new_name).is_err() => {
                Ok(fs::renameat(&self.0, name, &to.0, new_name)?)
            }
            other => Ok(other?),
        }
    }

    pub fn replace(&self, name: &OsStr, with: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, with, &self.0, name)?)
    }

    /// Makes the folder if it is missing.
    pub fn put_folder(&self, name: &OsStr, mode: u32, manner: Manner) -> io::Result<()> {
        match fs::mkdirat(&self.0, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => dress(&self.folder(name)?.0, mode, manner.owner),
            Err(error) => Err(error.into()),
        }
    }

    pub fn make_link(&self, name: &str, target: &Path) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.0, name)?)
    }

    /// Where the system allows, the file gets its name only once it is filled, so a crash leaves no half of it.
    pub fn make_file(
        &self,
        name: &str,
        _replacing: &OsStr,
        bytes: &mut dyn Read,
        mode: u32,
        manner: Manner,
    ) -> io::Result<()> {
        let mut fill = |mut file: &File| {
            io::copy(bytes, &mut file)?;
            dress(file, mode, manner.owner)?;
            manner
                .modified
                .map(|time| file.set_modified(time))
                .transpose()?;
            if manner.durable {
                file.sync_data()
            } else {
                Ok(())
            }
        };
        let (flags, private) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        #[cfg(target_os = "linux")]
        if let Ok(nameless) =
            fs::openat(&self.0, ".", flags | OFlags::TMPFILE, private).map(File::from)
        {
            fill(&nameless)?;
            let path = format!(
                "/proc/self/fd/{}",
                std::os::fd::AsRawFd::as_raw_fd(&nameless)
            );
            return Ok(fs::linkat(
                fs::CWD,
                path,
                &self.0,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?);
        }
        fill(
            &fs::openat(
                &self.0,
                name,
                flags | OFlags::CREATE | OFlags::EXCL,
                private,
            )?
            .into(),
        )
    }

    /// Forces its whole file system to disk, where the system can.
    pub fn sync_all_files(&self) {
        #[cfg(target_os = "linux")]
        let _ = fs::syncfs(&self.0);
    }
}
