//! The version of each file that a run last read or wrote, so that it does not write over a newer one unseen.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::node::{self, Hashing};
use super::workspace::Place;
use crate::gate::Context;
use crate::platform::Status;

/// Past this many files, those of other runs are forgotten.
const MOST_FILES: usize = 250_000;
/// A read of a larger file notes only its stamp.
const HASHED_BYTES: u64 = 1_000_000;

#[derive(Clone, PartialEq)]
struct Version {
    stamp: Option<String>,
    sha256: Option<String>,
}

static SEEN: LazyLock<Mutex<HashMap<(String, PathBuf), Version>>> = LazyLock::new(Mutex::default);

fn key(place: &Place, context: &Context) -> (String, PathBuf) {
    (context.run_id().into(), place.absolute())
}

fn remember(key: (String, PathBuf), version: Version) {
    let mut seen = SEEN.lock();
    if seen.len() % MOST_FILES == MOST_FILES - 1 {
        seen.retain(|(run, _), _| *run == key.0);
    }
    seen.insert(key, version);
}

/// Call it before the read, with the open file. A save in between then counts as not seen.
pub fn note_read(
    place: &Place,
    mut file: &std::fs::File,
    status: &Status,
    context: &Context,
) -> std::io::Result<()> {
    let (key, stamp) = (key(place, context), Some(status.stamp()));
    if SEEN
        .lock()
        .get(&key)
        .is_some_and(|known| known.stamp == stamp)
    {
        return Ok(());
    }
    let sha256 = (status.size <= HASHED_BYTES)
        .then(|| Hashing::new(file).finish())
        .transpose()?;
    remember(key, Version { stamp, sha256 });
    std::io::Seek::rewind(&mut file)
}

/// The run has put this content there, and had not missed a change to what it replaced.
pub fn note_write(place: &Place, sha256: Option<&String>, context: &Context) {
    match sha256 {
        Some(sha256) => remember(
            key(place, context),
            Version {
                stamp: None,
                sha256: Some(sha256.clone()),
            },
        ),
        None => drop(SEEN.lock().remove(&key(place, context))),
    }
}

/// Whether someone has changed the file since the run last read or wrote it. `sha256` is its present hash, if known.
pub fn has_missed_a_change(place: &Place, sha256: Option<&str>, context: &Context) -> bool {
    let Some(known) = SEEN.lock().get(&key(place, context)).cloned() else {
        return false;
    };
    let Ok(Some(status)) = node::status(place) else {
        return false;
    };
    match (known.sha256, sha256) {
        (Some(known), Some(now)) => known != now,
        (Some(known), None) => !place
            .open()
            .and_then(|file| Hashing::new(file).finish())
            .is_ok_and(|now| now == known),
        (None, _) => known.stamp != Some(status.stamp()),
    }
}

/// What the run knows of a file goes with it to its new name.
pub fn note_move(from: &Place, to: &Place, context: &Context) {
    let (from, to, run) = (from.absolute(), to.absolute(), context.run_id());
    let mut seen = SEEN.lock();
    seen.retain(|(of, path), _| of != run || !path.starts_with(&to));
    let moved: Vec<_> = seen
        .extract_if(|(of, path), _| of == run && path.starts_with(&from))
        .collect();
    for ((run, path), version) in moved {
        seen.insert(
            (
                run,
                to.iter()
                    .chain(path.iter().skip(from.iter().count()))
                    .collect(),
            ),
            version,
        );
    }
}
