//! What the state folder needs of a file system. What lies in a user's profile is private by inheritance.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::windows::fs::FileExt;
use std::path::Path;

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION,
};

pub use super::win32::free_bytes;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true);
    options
}

pub fn hand_over(_: &File, _folder: &Path) -> io::Result<()> {
    Ok(())
}

/// What to do, if other accounts may be able to read it.
pub fn mend_readable(path: &Path) -> Option<&'static str> {
    let profile = std::env::home_dir().and_then(|home| super::path::real(&home).ok());
    (!profile.is_some_and(|profile| path.starts_with(profile)))
        .then_some("keep it in your user profile, or limit it to your account with icacls")
}

/// What to do, if any account may be able to write to it.
pub fn mend_writable(path: &Path) -> Option<&'static str> {
    mend_readable(path)
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub fn write_start(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.rewind()?;
    file.write_all(bytes)
}

/// A virus scanner, an indexer or another reader may hold a file for a moment.
pub(super) fn patiently(change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let is_busy = |error: &io::Error| {
        matches!(
            error.raw_os_error().map(i32::cast_unsigned),
            Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION)
        )
    };
    for pause in 0..9 {
        match change() {
            Err(error) if is_busy(&error) => {
                std::thread::sleep(std::time::Duration::from_millis(1 << pause))
            }
            done => return done,
        }
    }
    change()
}

pub fn replace(from: &Path, to: &Path) -> io::Result<()> {
    patiently(|| std::fs::rename(from, to))
}

/// The library unlocks twice, and under Wine takes the second answer for a failure.
pub fn unlock(file: &File) -> io::Result<()> {
    let violation = ERROR_LOCK_VIOLATION.cast_signed();
    file.unlock().or_else(|error| {
        if error.raw_os_error() == Some(violation) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// `None` if it was removed after it was opened.
pub fn length_if_linked(file: &File) -> io::Result<Option<u64>> {
    winapi_util::file::information(file)
        .map(|found| (found.number_of_links() > 0).then_some(found.file_size()))
}

/// NTFS journals the names in a folder by itself.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Changes when the machine restarts.
pub fn boot_id() -> String {
    let key =
        r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters";
    format!("{:x}", super::win32::machine_setting(key, "BootId"))
}

/// Gives a file a second name. A link to a folder takes a right that few accounts have, so a folder is left out.
pub fn link(original: &Path, name: &Path) -> io::Result<()> {
    if original.is_dir() {
        Ok(())
    } else {
        std::fs::hard_link(original, name)
    }
}

/// A file takes its access list from its folder.
pub fn give(_path: &Path, _mode: u32, _owner: Option<(u32, u32)>) -> io::Result<()> {
    Ok(())
}

pub fn symlink_file(target: &Path, name: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_file(target, name)
}
