//! An open folder. Each operation takes one name in it, and follows no link.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RawMode, RenameFlags, Uid};
use rustix::io::Errno;

use crate::platform::{Attribute, Kind, Manner, Status, became_link};

const ANY: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);
const FOLDER: OFlags = ANY.union(OFlags::DIRECTORY);
/// A folder's own size grows with its entries.
const SMALL_FOLDER: u64 = 100_000;
/// Linux's limit for a value, and for the list of names.
const ATTRIBUTE_BYTES: usize = 65_536;
/// Attributes that vouch for a content, and must not pass to another.
const BOUND_TO_CONTENT: &[&str] = &["security.capability", "security.ima", "security.evm"];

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
        modified: (stat.st_mtime as i64, stat.st_mtime_nsec as i64),
        names: stat.st_nlink as u64,
    }
}

/// Follows links.
pub fn status_of(path: &Path) -> io::Result<Status> {
    Ok(status(fs::stat(path)?))
}

pub fn status_of_file(file: &File) -> io::Result<Status> {
    Ok(status(fs::fstat(file)?))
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

fn attribute_names(file: &File) -> Vec<String> {
    let mut list = [0; ATTRIBUTE_BYTES];
    let length = fs::flistxattr(file, &mut list[..]).unwrap_or(0);
    let list = list.get(..length).unwrap_or_default();
    let names = list
        .split(|byte| *byte == 0)
        .filter_map(|name| std::str::from_utf8(name).ok());
    names
        .filter(|name| !name.is_empty() && !BOUND_TO_CONTENT.contains(name))
        .map(Into::into)
        .collect()
}

fn set_attributes(file: &File, attributes: &[Attribute]) -> io::Result<()> {
    // A folder's default access list must not open a file that had none.
    for name in attribute_names(file)
        .iter()
        .filter(|name| name.starts_with("system.posix_acl"))
    {
        fs::fremovexattr(file, name)?;
    }
    for (name, value) in attributes {
        let set = fs::fsetxattr(file, name, value, fs::XattrFlags::empty());
        // The system may keep its own labels to itself.
        if name.starts_with("user.") || name.starts_with("system.") {
            set?;
        }
    }
    Ok(())
}

fn dress(file: &File, mode: u32, manner: Manner<'_>) -> io::Result<()> {
    // Only root may give a file away, and for anyone else it is theirs already or cannot be helped.
    let _ = manner.owner.map(|(user, group)| {
        fs::fchown(file, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
            .or_else(|_| fs::fchown(file, None, Some(Gid::from_raw(group))))
    });
    if let Some(attributes) = manner.attributes {
        set_attributes(file, attributes)?;
    }
    fs::fchmod(file, Mode::from_raw_mode(mode as RawMode))?;
    manner
        .modified
        .map_or(Ok(()), |time| file.set_modified(time))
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

    /// Gives each of two entries the other's name. False where the file system cannot.
    pub fn exchange(&self, name: &OsStr, other: &str) -> io::Result<bool> {
        match fs::renameat_with(&self.0, other, &self.0, name, RenameFlags::EXCHANGE) {
            Ok(()) => Ok(true),
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn hard_link(&self, name: &OsStr, to: &Self, new_name: &str) -> io::Result<()> {
        Ok(fs::linkat(
            &self.0,
            name,
            &to.0,
            new_name,
            AtFlags::empty(),
        )?)
    }

    /// Those of a file or folder that can be read.
    pub fn attributes(&self, name: &OsStr) -> Vec<Attribute> {
        let Ok(file) = self.file(name) else {
            return Vec::new();
        };
        let with_value = |name: String| {
            let mut value = vec![0; ATTRIBUTE_BYTES];
            let length = fs::fgetxattr(&file, &name, &mut value[..]).ok()?;
            let value = value.get(..length)?.to_vec();
            Some((name, value))
        };
        attribute_names(&file)
            .into_iter()
            .filter_map(with_value)
            .collect()
    }

    /// Makes the folder if it is missing.
    pub fn put_folder(&self, name: &OsStr, mode: u32, manner: Manner<'_>) -> io::Result<()> {
        match fs::mkdirat(&self.0, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => dress(&self.folder(name)?.0, mode, manner),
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
        manner: Manner<'_>,
    ) -> io::Result<()> {
        let mut fill = |mut file: &File| {
            io::copy(bytes, &mut file)?;
            dress(file, mode, manner)?;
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
