//! An open folder. Each operation takes one name in it, and follows no link.
//!
//! The operations go by path. That is sound because Windows lets nobody rename or remove a folder that is held open
//! without sharing that right, nor any folder above it.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::windows::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use windows_sys::Win32::Storage::FileSystem::{
    FILE_ATTRIBUTE_ENCRYPTED, FILE_ATTRIBUTE_HIDDEN, FILE_ATTRIBUTE_READONLY,
    FILE_ATTRIBUTE_REPARSE_POINT, FILE_ATTRIBUTE_SYSTEM, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_READ, FILE_SHARE_WRITE,
};

use super::disk::{patiently, replace};
use super::win32;
use crate::platform::{Attribute, Kind, Manner, Status, became_link};

const FOLLOWING: u32 = FILE_FLAG_BACKUP_SEMANTICS;
const ITSELF: u32 = FOLLOWING | FILE_FLAG_OPEN_REPARSE_POINT;
const KEPT_ATTRIBUTES: u32 =
    FILE_ATTRIBUTE_ENCRYPTED | FILE_ATTRIBUTE_HIDDEN | FILE_ATTRIBUTE_SYSTEM;
/// The stream that marks a file as downloaded.
const ORIGIN: &str = ":Zone.Identifier";
const TICKS_A_SECOND: i64 = 10_000_000;
const SECONDS_FROM_1601_TO_1970: i64 = 11_644_473_600;

#[derive(Debug)]
pub struct Folder {
    /// In the `\\?\` form, in which Windows takes each name as it is.
    path: PathBuf,
    handle: File,
}

pub type Lock = win32::Held;

fn kind(kind: fs::FileType) -> Kind {
    match () {
        // A junction counts as one.
        () if kind.is_symlink() => Kind::Link,
        () if kind.is_dir() => Kind::Folder,
        () => Kind::File,
    }
}

fn status(path: &Path, flags: u32) -> io::Result<Status> {
    let file = OpenOptions::new()
        .access_mode(0)
        .custom_flags(flags)
        .open(path)?;
    status_of_file(&file)
}

pub fn status_of_file(file: &File) -> io::Result<Status> {
    let (found, information) = (file.metadata()?, winapi_util::file::information(file)?);
    let (kind, ticks) = (kind(found.file_type()), found.last_write_time() as i64);
    let modified = (
        ticks / TICKS_A_SECOND - SECONDS_FROM_1601_TO_1970,
        ticks % TICKS_A_SECOND * 100,
    );
    Ok(Status {
        kind,
        mode: match kind {
            Kind::Folder => 0o777,
            _ if found.file_attributes() & FILE_ATTRIBUTE_READONLY != 0 => 0o444,
            _ => 0o666,
        },
        size: found.len(),
        owner: None,
        identity: information.file_index(),
        changed: modified,
        modified,
        names: information.number_of_links(),
    })
}

/// Follows links.
pub fn status_of(path: &Path) -> io::Result<Status> {
    status(path, FOLLOWING)
}

/// The mode that a new file or folder gets from `full`.
pub fn masked_mode(full: u32) -> u32 {
    full
}

fn pin(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE)
        .custom_flags(ITSELF)
        .open(path)
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::at(path.canonicalize()?)
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        let handle = pin(&path)?;
        if handle.metadata()?.is_dir() {
            Ok(Self { path, handle })
        } else {
            Err(io::ErrorKind::NotADirectory.into())
        }
    }

    /// `join` would read a name such as `C:x` as a path of its own.
    fn child(&self, name: impl AsRef<OsStr>) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        if name.as_ref() != "." {
            path.push(if path.as_encoded_bytes().ends_with(b"\\") {
                ""
            } else {
                "\\"
            });
            path.push(name);
        }
        path.into()
    }

    pub fn folder(&self, name: &OsStr) -> io::Result<Self> {
        Self::at(self.child(name))
    }

    /// Opens anything for reading, and never waits.
    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        let path = self.child(name);
        let open = |flags| {
            OpenOptions::new()
                .read(true)
                .custom_flags(flags)
                .open(&path)
        };
        let file = open(ITSELF)?;
        if file.metadata()?.file_attributes() & FILE_ATTRIBUTE_REPARSE_POINT == 0 {
            return Ok(file);
        }
        // A file that is kept in a cloud has this attribute too, and gets its bytes only when it is followed.
        let pinned = pin(&path)?;
        if pinned.metadata()?.is_symlink() {
            Err(became_link())
        } else {
            open(FOLLOWING)
        }
    }

    pub fn status(&self, name: &OsStr) -> io::Result<Status> {
        status(&self.child(name), ITSELF)
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        self.child(name).read_link()
    }

    /// Whether it surely has few entries.
    pub fn is_small(&self) -> bool {
        false
    }

    pub fn each_entry(&self, mut visit: impl FnMut(&OsStr, Kind)) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            visit(&entry.file_name(), kind(entry.file_type()?));
        }
        Ok(())
    }

    /// Waits until no other thread or process has it locked.
    pub fn lock(&self) -> io::Result<Lock> {
        let found = winapi_util::file::information(&self.handle)?;
        Lock::wait_for(&format!(
            r"Global\halfhalt-{}-{}",
            found.volume_serial_number(),
            found.file_index()
        ))
    }

    pub fn remove(&self, name: &OsStr, kind: Kind) -> io::Result<()> {
        let path = self.child(name);
        let is_folder = kind.is_dir() || path.symlink_metadata()?.file_type().is_symlink_dir();
        patiently(|| {
            if is_folder {
                fs::remove_dir(&path)
            } else {
                fs::remove_file(&path)
            }
        })
    }

    /// Fails if the new name is taken.
    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        patiently(|| win32::rename_without_replacing(&self.child(name), &to.child(new_name)))
    }

    pub fn replace(&self, name: &OsStr, with: &str) -> io::Result<()> {
        replace(&self.child(with), &self.child(name))
    }

    /// Windows cannot give two entries each other's names.
    pub fn exchange(&self, _name: &OsStr, _other: &str) -> io::Result<bool> {
        Ok(false)
    }

    pub fn hard_link(&self, name: &OsStr, to: &Self, new_name: &str) -> io::Result<()> {
        fs::hard_link(self.child(name), to.child(new_name))
    }

    /// A new file takes them from the one that it replaces.
    pub fn attributes(&self, _name: &OsStr) -> Vec<Attribute> {
        Vec::new()
    }

    /// Makes the folder if it is missing.
    pub fn put_folder(&self, name: &OsStr, _mode: u32, _: Manner<'_>) -> io::Result<()> {
        self.folder(name)
            .map(drop)
            .or_else(|_| fs::create_dir(self.child(name)))
    }

    pub fn make_link(&self, name: &str, target: &Path) -> io::Result<()> {
        match self.path.join(target).is_dir() {
            true => std::os::windows::fs::symlink_dir(target, self.child(name)),
            false => std::os::windows::fs::symlink_file(target, self.child(name)),
        }
    }

    /// It gets the access list, attributes and mark of origin of the file that it will replace.
    pub fn make_file(
        &self,
        name: &str,
        replacing: &OsStr,
        bytes: &mut dyn Read,
        mode: u32,
        manner: Manner<'_>,
    ) -> io::Result<()> {
        let (path, old_path) = (self.child(name), self.child(replacing));
        let old = old_path
            .symlink_metadata()
            .ok()
            .filter(fs::Metadata::is_file);
        let attributes = old
            .as_ref()
            .map_or(0, |old| old.file_attributes() & KEPT_ATTRIBUTES)
            | if mode & 0o200 == 0 {
                FILE_ATTRIBUTE_READONLY
            } else {
                0
            };
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .share_mode(0)
            .attributes(attributes)
            .open(&path)?;
        if old.is_some() {
            win32::copy_access_list(&old_path, &path)?;
            if let Ok(origin) = fs::read(format!("{}{ORIGIN}", old_path.display())) {
                fs::write(format!("{}{ORIGIN}", path.display()), origin)?;
            }
        }
        io::copy(bytes, &mut file)?;
        manner
            .modified
            .map(|time| file.set_modified(time))
            .transpose()?;
        // There is no later sync of the whole file system.
        file.sync_data()
    }

    pub fn sync_all_files(&self) {}
}
