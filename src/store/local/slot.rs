//! Small records that are rewritten in place, because they change with every call.

use std::fs::File;
use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::platform::disk;

/// One write within a page is never torn by a kill.
const SLOT_BYTES: usize = 384;

pub type Slot = Vec<u8>;

pub fn read_bytes(file: &File) -> io::Result<Slot> {
    let mut slot = vec![0; SLOT_BYTES];
    let length = disk::read_at(file, &mut slot, 0)?;
    slot.truncate(length);
    Ok(slot)
}

/// `None` for an empty file. `remedy` tells a person what to do about a damaged one.
pub fn read<T: DeserializeOwned>(file: &File, path: &Path, remedy: &str) -> io::Result<Option<T>> {
    match read_bytes(file)?.trim_ascii_end() {
        [] => Ok(None),
        text => serde_json::from_slice(text).map(Some).map_err(|error| {
            io::Error::other(format!("{} is damaged ({error}). {remedy}", path.display()))
        }),
    }
}

pub fn write(file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut slot = [b' '; SLOT_BYTES];
    serde_json::to_writer(&mut slot[..], value)?;
    disk::write_start(file, &slot)
}
