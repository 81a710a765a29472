//! Working out the edits that put a step back. Nothing is changed here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::edit::{Edit, Expected, Source, index_meaning};
use super::images::{Image, Roots};
use super::node::{self, Hashing, Node};
use super::workspace::Place;
use crate::effect::text::read_text;
use crate::gate::Fault;
use crate::platform::Status;
use crate::store::journal::Blobs;
use crate::tools::git::{Git, Part, Repository};

#[derive(Default)]
pub struct Reversal {
    pub edits: Vec<Edit>,
    /// What someone has changed since. It is not among the edits.
    pub conflicts: Vec<Place>,
    /// The same for files that a command made and git ignores. They do not stand in the way.
    pub left: Vec<Place>,
}

/// An entry that is still as the step left it.
struct Due {
    place: Place,
    image: Image,
    /// Where it came in the step.
    order: usize,
    status: Option<Status>,
}

/// Whether `git gc` has moved a ref into `packed-refs`.
fn is_packed(path: &Path, git_folder: &Path) -> bool {
    let packed = read_text(&git_folder.join("packed-refs")).unwrap_or_default();
    packed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .any(|(_, name)| git_folder.join(name) == path)
}

/// The `HEAD` files of the worktrees that have this branch checked out.
fn heads_on(branch: &Path, git_folder: &Path) -> Vec<PathBuf> {
    let linked = std::fs::read_dir(git_folder.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten();
    let heads = linked
        .map(|entry| entry.path())
        .chain([git_folder.into()])
        .map(|folder| folder.join("HEAD"));
    let names =
        |head: &PathBuf| Some(git_folder.join(read_text(head).ok()?.trim().strip_prefix("ref: ")?));
    heads
        .filter(|head| names(head).as_deref() == Some(branch))
        .collect()
}

impl Reversal {
    pub fn of(
        images: Vec<Image>,
        blobs: &Blobs,
        roots: &mut Roots,
        state_dir: &Path,
    ) -> Result<Self, Fault> {
        // Where a file and a folder change places, a path has two images.
        let mut merged = BTreeMap::<PathBuf, (usize, Image)>::new();
        for (order, image) in images.into_iter().enumerate() {
            match merged.get_mut(&image.spot.absolute()) {
                Some((_, first)) => first.after = image.after,
                None => drop(merged.insert(image.spot.absolute(), (order, image))),
            }
        }
        let is_made = |path: PathBuf| {
            merged
                .get(&path)
                .is_some_and(|(_, image)| image.before == Node::Absent)
        };
        let (mut reversal, mut due, mut removed) = (Self::default(), Vec::new(), HashSet::new());
        // In this order, a folder comes after all that it holds.
        for (path, (order, image)) in merged.iter().rev() {
            let place = roots.place(&image.spot)?;
            let (git_folder, part) = place.git_part().unzip();
            let git_folder = git_folder.unwrap_or_default();
            let is_new_repository = part.is_some()
                && is_made(git_folder.join("HEAD"))
                && is_made(git_folder.join("objects"));
            // A branch or a stash may have come to need an object, and a spare one does no harm.
            if part == Some(Part::Object) && image.before == Node::Absent && !is_new_repository {
                continue;
            }
            let status = node::status(&place)?;
            let now = Node::at(&place, status.as_ref(), |_| Ok(()))?;
            let Image { before, after, .. } = image;
            // An entry from before format 3 has no times, and no note of `HEAD`.
            let knows_head = image.looks.modified.is_some() || *before == Node::Absent;
            let is_taken_over = || match now {
                Node::Absent => is_packed(path, &git_folder),
                _ => {
                    knows_head
                        && now != *before
                        && heads_on(path, &git_folder)
                            .iter()
                            .any(|head| !merged.contains_key(head))
                }
            };
            if part == Some(Part::Ref)
                && after.sha256().is_some()
                && before != after
                && is_taken_over()
            {
                reversal.conflicts.push(place);
                continue;
            }
            // A folder that has come back by another way can be filled again.
            if now == *before
                || (now == Node::Absent && *before == Node::Special)
                || (now.is_folder() && before.is_folder() && !after.is_folder())
            {
                continue;
            }
            let is_as_left = now == *after
                || (now.is_folder() && after.is_folder())
                || (image.meaning.is_some()
                    && index_meaning(&place, path, state_dir) == image.meaning);
            let is_filled = now.is_folder()
                && !before.is_folder()
                && std::fs::read_dir(path)?
                    .flatten()
                    .any(|entry| !removed.contains(&entry.path()));
            if is_as_left && !is_filled {
                removed.extend((*before == Node::Absent).then(|| path.clone()));
                due.push(Due {
                    place,
                    image: image.clone(),
                    order: *order,
                    status,
                });
            } else if is_as_left && *before == Node::Absent {
                // A folder that others have put things in stays. But their branches need the rest of a repository.
                reversal
                    .conflicts
                    .extend((is_new_repository && part == Some(Part::Ref)).then_some(place));
            } else if image.is_ignored && !is_filled {
                reversal.left.push(place);
            } else if !matches!(part, Some(Part::Note | Part::Object)) {
                reversal.conflicts.push(place);
            }
        }
        for due in &due {
            due.check_saved_bytes(blobs)?;
        }
        // Objects that the step removed come back with it.
        if !due
            .iter()
            .any(|due| matches!(due.place.git_part(), Some((_, Part::Object))))
        {
            for due in &due {
                reversal.conflicts.extend(
                    due.needs_pruned_objects(blobs, state_dir)?
                        .then(|| due.place.clone()),
                );
            }
        }
        reversal.arrange(due, blobs)?;
        Ok(reversal)
    }

    /// Removals first, which make room; then folders; then files, the latest first; then the folders' modes and times.
    fn arrange(&mut self, mut due: Vec<Due>, blobs: &Blobs) -> Result<(), Fault> {
        for due in &mut due {
            let changes_kind = due
                .status
                .is_some_and(|status| status.kind.is_dir() != due.image.before.is_folder());
            if due.image.before == Node::Absent || changes_kind {
                self.edits.push(due.edit(Node::Absent, Source::None));
                due.status = None;
            }
        }
        due.retain(|due| due.image.before != Node::Absent);
        let mut present: HashSet<PathBuf> = HashSet::new();
        for due in due.iter().rev() {
            let parent = due
                .place
                .parent()
                .map(|parent| parent.absolute())
                .unwrap_or_default();
            if !present.contains(&parent) {
                let missing = Edit::missing_parents(&due.place)?;
                self.edits.extend(
                    missing
                        .into_iter()
                        .filter(|edit| present.insert(edit.place.absolute())),
                );
                present.insert(parent);
            }
            if let Node::Folder { mode } = due.image.before {
                // It stays writable until all is back in it.
                self.edits
                    .push(due.edit(Node::Folder { mode: mode | 0o700 }, Source::None));
                present.insert(due.place.absolute());
            }
        }
        let (folders, mut files): (Vec<Due>, Vec<Due>) = due
            .into_iter()
            .partition(|due| due.image.before.is_folder());
        files.sort_by_key(|due| std::cmp::Reverse(due.order));
        let mut first_names = HashMap::<u64, Place>::new();
        for due in files {
            let source = match due.image.twin.and_then(|twin| first_names.get(&twin)) {
                Some(first) => Source::NameOf(first.clone()),
                None => Source::Saved(blobs.clone(), due.image.bytes),
            };
            first_names.extend(due.image.twin.map(|twin| (twin, due.place.clone())));
            self.edits.push(due.edit(due.image.before.clone(), source));
        }
        for due in folders {
            self.edits.push(Edit {
                expected: Expected::Anything,
                ..due.edit(due.image.before.clone(), Source::None)
            });
        }
        Ok(())
    }
}

impl Due {
    fn edit(&self, after: Node, source: Source) -> Edit {
        let expected = match (
            self.status.as_ref().map(Status::stamp),
            self.image.meaning.clone(),
        ) {
            (Some(stamp), Some(meaning)) => Expected::Index { stamp, meaning },
            (stamp, _) => Expected::Stamp(stamp),
        };
        Edit {
            expected,
            looks: Some(self.image.looks.clone()),
            ..Edit::new(self.place.clone(), after, source)
        }
    }

    fn check_saved_bytes(&self, blobs: &Blobs) -> Result<(), Fault> {
        match self.image.before.sha256() {
            Some(sha256) if Hashing::new(blobs.read(self.image.bytes)?).finish()? != *sha256 => {
                Err(Fault::Failed(format!(
                    "the journal's copy of {} is damaged; restore the state folder from a backup",
                    self.place
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether it is a ref or an index that names objects which `git gc` has removed since.
    fn needs_pruned_objects(&self, blobs: &Blobs, state_dir: &Path) -> io::Result<bool> {
        let Some((git_folder, part @ (Part::Ref | Part::Index))) = self.place.git_part() else {
            return Ok(false);
        };
        let (Some(_), Ok(git)) = (
            self.image.before.sha256(),
            Git::open(&Repository::owning(&git_folder), state_dir),
        ) else {
            return Ok(false);
        };
        let (bytes, mut ids) = (blobs.bytes(self.image.bytes)?, Vec::new());
        if part == Part::Index {
            let copy = tempfile::NamedTempFile::new_in(state_dir)?;
            std::fs::write(&copy, bytes)?;
            let entries = git.entries(copy.path()).unwrap_or_default();
            ids.extend(
                entries
                    .into_iter()
                    .filter(|entry| !entry.is_submodule)
                    .map(|entry| entry.id),
            );
        } else {
            // A line of the stash list starts with the stash before it.
            let column = usize::from(self.place.path.ends_with("logs/refs/stash"));
            let text = String::from_utf8_lossy(&bytes);
            let words = text.lines().filter_map(|line| line.split(' ').nth(column));
            ids.extend(
                words
                    .filter(|word| {
                        word.len() >= 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
                    })
                    .map(Into::into),
            );
        }
        let found = git.look_up(&ids).unwrap_or_default();
        Ok(ids.iter().any(|id| !found.contains_key(id)))
    }
}
