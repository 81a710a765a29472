//! How paths are spelled.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

pub fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// With `/` between its names.
pub fn text(path: &Path) -> Cow<'_, str> {
    path.to_str()
        .map_or_else(|| path.to_string_lossy(), Into::into)
}

/// Without a prefix that only says how the system should read it.
pub fn plain(path: &Path) -> Cow<'_, Path> {
    path.into()
}

/// There are no drive letters.
pub fn behind_drive(_pattern: &str) -> Option<String> {
    None
}

/// Makes its last name the one that the file system has on record, as macOS accepts any case.
pub fn spell_as_stored(path: &mut PathBuf) -> io::Result<()> {
    if cfg!(target_os = "macos")
        && path
            .symlink_metadata()
            .is_ok_and(|status| !status.is_symlink())
    {
        *path = path.canonicalize()?;
    }
    Ok(())
}

/// Why a name cannot stand for a plain file.
pub fn flaw(_name: &str) -> Option<&'static str> {
    None
}

/// A path as another program prints it.
pub fn from_bytes(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}
