//! Telling a move from a loss: a file whose content turns up under a new name is not deleted.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::change::Staged;
use crate::effect::Verb;
use crate::store::sha256;
use crate::store::spool::{Spool, values};
use crate::tools::files::node::{self, Node};
use crate::tools::files::workspace::Place;

/// With more deleted files than this, none is compared.
pub const MOST_COMPARED: usize = 5000;

/// What has become of the files in a folder so far.
#[derive(Clone, Copy, Default)]
struct Fates {
    some_moved: bool,
    some_lost: bool,
}

/// What a move keeps of an entry. One without content is known by its name.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Content(String),
    Link(PathBuf),
    Empty { name: OsString, is_folder: bool },
}

impl Likeness {
    fn of(node: Node, path: &Path) -> Option<Self> {
        let empty = |is_folder| {
            Some(Self::Empty {
                name: path.file_name()?.into(),
                is_folder,
            })
        };
        match node {
            Node::File {
                sha256: content, ..
            } if content == sha256(b"") => empty(false),
            Node::File { sha256, .. } => Some(Self::Content(sha256)),
            Node::Link { target } => Some(Self::Link(target)),
            Node::Folder { .. } => empty(true),
            Node::Absent | Node::Special => None,
        }
    }
}

/// Those of the `deleted` whose like was created anew.
fn moved(found: &Spool<Staged>, deleted: &[Place]) -> io::Result<HashSet<PathBuf>> {
    let (mut moved, mut by_likeness) = (HashSet::new(), None);
    for staged in values(found.parts()?).take_while(|_| (1..MOST_COMPARED).contains(&deleted.len()))
    {
        let Staged {
            verb: Verb::Create,
            is_output: false,
            after,
            path,
            ..
        } = staged?
        else {
            continue;
        };
        let by_likeness = by_likeness.get_or_insert_with(|| {
            let mut by_likeness: HashMap<Likeness, Vec<&Place>> = HashMap::new();
            for place in deleted {
                let node = node::status(place)
                    .and_then(|status| Node::at(place, status.as_ref(), |_| Ok(())));
                if let Some(likeness) = node.ok().and_then(|node| Likeness::of(node, &place.path)) {
                    by_likeness.entry(likeness).or_default().push(place);
                }
            }
            by_likeness
        });
        let origin =
            Likeness::of(after, &path).and_then(|likeness| by_likeness.get_mut(&likeness)?.pop());
        moved.extend(origin.map(|place| place.path.clone()));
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
                fates.some_lost |=
                    inside.some_lost || (staged.verb == Verb::Delete && !staged.was_folder());
            }
        }
        take(staged)?;
    }
    Ok(())
}
