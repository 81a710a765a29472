//! Telling a move from a loss: a file whose content turns up under a new name is not deleted.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use super::harvest::Staged;
use crate::effect::Verb;
use crate::store::spool::{Spool, values};
use crate::tools::files::node::{Hashing, Node};
use crate::tools::files::workspace::Place;

/// With more deleted files than this, none is compared.
pub const MOST_COMPARED: usize = 5000;

/// What has become of the files in a folder so far.
#[derive(Clone, Copy, Default)]
struct Fates {
    some_moved: bool,
    some_lost: bool,
}

/// The `deleted` files whose content was created anew.
fn moved(found: &Spool<Staged>, deleted: &[Place]) -> io::Result<HashSet<PathBuf>> {
    let (mut moved, mut by_content) = (HashSet::new(), None);
    for staged in values(found.parts()?).take_while(|_| (1..MOST_COMPARED).contains(&deleted.len())) {
        let Staged { verb: Verb::Create, is_output: false, after: Node::File { sha256, .. }, .. } = staged? else {
            continue;
        };
        let by_content = by_content.get_or_insert_with(|| {
            let mut by_content: HashMap<String, Vec<&Place>> = HashMap::new();
            for place in deleted {
                if let Ok(hash) = place.open().and_then(|file| Hashing::new(file).finish()) {
                    by_content.entry(hash).or_default().push(place);
                }
            }
            by_content
        });
        moved.extend(by_content.get_mut(&sha256).and_then(Vec::pop).map(|place| place.path.clone()));
    }
    Ok(moved)
}

/// Passes on what was found, with moved files and the folders that they vacate as changes.
pub fn recognise(
    found: &Spool<Staged>,
    deleted: &[Place],
    mut take: impl FnMut(Staged) -> io::Result<()>,
) -> io::Result<()> {
    let (moved, mut folders) = (moved(found, deleted)?, HashMap::<PathBuf, Fates>::new());
    for staged in values(found.parts()?) {
        let mut staged = staged?;
        if staged.after == Node::Absent {
            // A folder comes after all that it held.
            let inside = folders.remove(&staged.path).unwrap_or_default();
            if moved.contains(&staged.path) || (inside.some_moved && !inside.some_lost) {
                staged.verb = Verb::Change;
            }
            if let Some(parent) = staged.path.parent().filter(|_| !staged.is_top) {
                let fates = folders.entry(parent.to_owned()).or_default();
                fates.some_moved |= inside.some_moved || staged.verb == Verb::Change;
                fates.some_lost |= inside.some_lost || (staged.verb == Verb::Delete && !staged.was_folder());
            }
        }
        take(staged)?;
    }
    Ok(())
}
