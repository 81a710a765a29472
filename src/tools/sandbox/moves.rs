//! Telling a move from a loss: a file whose content turns up under a new name is not deleted.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::item::{Item, lines};
use crate::effect::Verb;
use crate::store::sha256;
use crate::tools::files::node::{self, Node};

/// With more deleted files than this, none is compared.
const MOST_COMPARED: usize = 5000;
/// The same for the search for files that were moved and edited, on either side.
const MOST_COMPARED_BY_LINES: usize = 50;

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

fn note_move(from: &mut Item, to: &mut Item) {
    to.staged.facts.carries_work |= !from.staged.facts.is_spare;
    (from.staged.verb, from.staged.facts.is_spare) = (Verb::Change, true);
}

/// Marks moved files as changes. Where a file was a person's only copy, the new one is that from now on.
pub fn recognise(items: &mut [Item]) {
    let (mut deleted, mut created) = (Vec::new(), Vec::new());
    for item in items.iter_mut().filter(|item| !item.staged.is_output) {
        let is_empty = || {
            std::fs::read_dir(item.place.absolute())
                .is_ok_and(|mut entries| entries.next().is_none())
        };

        match item.staged.verb {
            Verb::Delete if !item.staged.was_folder() || is_empty() => deleted.push(item),
            Verb::Create => created.push(item),
            _ => {}
        }
    }
    if created.is_empty() || deleted.len() >= MOST_COMPARED {
        return;
    }
    // A person's files come last, and so are matched first.
    deleted.sort_by_key(|item| !item.staged.facts.is_spare);
    let mut by_likeness: HashMap<Likeness, Vec<&mut Item>> = HashMap::new();
    for item in deleted {
        let node = node::status(&item.place)
            .and_then(|status| Node::at(&item.place, status.as_ref(), |_| Ok(())));
        if let Some(likeness) = node
            .ok()
            .and_then(|node| Likeness::of(node, &item.place.path))
        {
            by_likeness.entry(likeness).or_default().push(item);
        }
    }
    let mut unmatched = Vec::new();
    for to in created {
        let origins = Likeness::of(to.staged.after.clone(), &to.staged.path)
            .and_then(|likeness| by_likeness.get_mut(&likeness));
        // A repository may move as a whole. Within its folder, what is lost does not go by content.
        let is_same_side = |from: &mut &mut Item| match (&from.git, &to.git) {
            (Some((old, old_part)), Some((new, new_part))) => old != new && old_part == new_part,
            (old, new) => old.is_none() && new.is_none(),
        };
        match origins.and_then(|origins| origins.pop_if(is_same_side)) {
            Some(from) => note_move(from, to),
            None => unmatched.extend(to.is_work().then_some(to)),
        }
    }
    let lost = by_likeness
        .into_values()
        .flatten()
        .filter(|item| item.is_work() && !item.staged.facts.is_spare);
    recognise_edited(lost.collect(), unmatched);
}

/// A file of which most lines turn up in a new one is moved and edited. An edit in place would not ask either.
fn recognise_edited(lost: Vec<&mut Item>, created: Vec<&mut Item>) {
    if lost.is_empty() || lost.len().max(created.len()) > MOST_COMPARED_BY_LINES {
        return;
    }
    let mut created: Vec<(Vec<u8>, &mut Item)> = created
        .into_iter()
        .filter_map(|item| Some((item.new_content()?, item)))
        .collect();
    for from in lost {
        let content = from.old_content().unwrap_or_default();
        let old = lines(&content);
        let kept = |new: &[u8]| {
            // An edit puts something in the place of what it takes out. A file that only lacks lines is another file.
            let new = lines(new);
            let is_edit = new.difference(&old).count() >= old.difference(&new).count();
            if is_edit {
                new.intersection(&old).map(|line| line.len()).sum()
            } else {
                0
            }
        };
        let whole: usize = old.iter().map(|line| line.len()).sum();
        let best = created
            .iter()
            .enumerate()
            .map(|(at, (new, _))| (kept(new), at))
            .max();
        if let Some((_, at)) = best.filter(|(kept, _)| kept * 2 > whole) {
            note_move(from, created.swap_remove(at).1);
        }
    }
}
