//! How paths are spelled. Windows gives a file many names, and rules must see only one.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

pub fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().map(|path| plain(&path).into_owned())
}

/// Without a prefix that only says how the system should read it.
pub fn plain(path: &Path) -> Cow<'_, Path> {
    match path
        .to_str()
        .and_then(|whole| whole.strip_prefix(r"\\?\UNC\"))
    {
        Some(share) => PathBuf::from(format!(r"\\{share}")).into(),
        None => dunce::simplified(path).into(),
    }
}

/// The same absolute pattern on the share or folder that its drive letter stands for.
pub fn behind_drive(pattern: &str) -> Option<String> {
    let (drive, rest) = pattern
        .split_at_checked(3)
        .filter(|(drive, _)| drive.ends_with(":/"))?;
    Some(format!(
        "{}/{rest}",
        text(&real(drive.as_ref()).ok()?).trim_end_matches('/')
    ))
    .filter(|other| other != pattern)
}

/// With `/` between its names.
pub fn text(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy().replace('\\', "/").into()
}

/// A path as another program prints it.
pub fn from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// The form of an absolute path that may be longer than 260 characters.
fn verbatim(path: &Path) -> PathBuf {
    let whole = path.to_string_lossy();
    match whole.strip_prefix(r"\\") {
        Some(rest) if rest.starts_with('?') => path.into(),
        Some(share) => format!(r"\\?\UNC\{share}").into(),
        None => format!(r"\\?\{whole}").into(),
    }
}

/// Makes its last name the one that the file system has on record, and not a short name or one in another case.
pub fn spell_as_stored(path: &mut PathBuf) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        path.set_file_name(super::win32::stored_name(&verbatim(path))?);
    }
    Ok(())
}

/// Why a name cannot stand for a plain file.
pub fn flaw(name: &str) -> Option<&'static str> {
    let stem = name
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end()
        .to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    if name.contains(|c: char| c < ' ' || "<>:\"|?*/".contains(c)) {
        Some("on Windows a name holds none of < > : \" | ? * and no control character")
    } else if name.ends_with(['.', ' ']) {
        Some("on Windows a name ends in neither a dot nor a space")
    } else if ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
        || port.is_some_and(|number| number.parse::<char>().is_ok_and(char::is_numeric))
    {
        Some("on Windows this name stands for a device")
    } else {
        None
    }
}
