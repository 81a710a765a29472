//! Reading and replacing the files that halfhalt keeps.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::platform::disk;

/// The version of every stored format but the journal's and the agents'.
pub const FORMAT: u32 = 1;

pub(super) fn check_format(version: u32) -> io::Result<()> {
    check_format_up_to(version, FORMAT)
}

pub(super) fn check_format_up_to(version: u32, latest: u32) -> io::Result<()> {
    if version > latest {
        return Err(io::Error::other(format!(
            "the state folder has format {version}, from a newer halfhalt; upgrade, or name another with --state-dir"
        )));
    }
    Ok(())
}

pub(super) fn read_range(mut file: impl Read + Seek, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.seek(io::SeekFrom::Start(start))?;
    file.read_exact(&mut bytes).map(|()| bytes)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write_file(path, |file| {
        let mut writer = io::BufWriter::with_capacity(65_536, file);
        serde_json::to_writer(&mut writer, value)?;
        io::Write::flush(&mut writer)
    })
}

/// Replaces a file durably and in one step.
pub(super) fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    fill(file.as_file_mut())?;
    disk::hand_over(file.as_file(), folder)?;
    file.as_file().sync_data()?;
    let temporary = file.into_temp_path().keep()?;
    disk::replace(&temporary, path).inspect_err(|_| drop(fs::remove_file(&temporary)))?;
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

pub(super) fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
