//! From an overlay's upper folder to the changes that a command made.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use super::change::Staged;
use super::ledger::Ledger;
use super::moves;
use super::view::View;
use crate::effect::Verb;
use crate::gate::{Context, Fault};
use crate::platform::Status;
use crate::store::spool::{Spool, values};
use crate::tools::files::node::{self, Hashing, Node};
use crate::tools::files::survey::each_item;
use crate::tools::files::walk::Ignores;
use crate::tools::files::workspace::{Place, Root};

const MOST_CHANGES: usize = 200_000;
const DEEPEST: usize = 100;

pub struct Harvest<'a> {
    pub started: jiff::Timestamp,
    pub view: &'a View,
    pub context: &'a Context,
    /// The copies of hidden files.
    pub left_out: Vec<String>,
    pub trees: usize,
}

/// The harvest of one workspace folder.
struct Picking<'a, 'b> {
    harvest: &'b mut Harvest<'a>,
    index: usize,
    upper: &'b Path,
    ledger: Ledger,
    found: Spool<Staged>,
    count: usize,
    /// The deleted files, links and empty folders that might have been moved.
    deleted: Vec<Place>,
}

/// Where in the tree a folder is.
#[derive(Clone)]
struct Level {
    ignores: Ignores,
    is_ignored: bool,
    /// How many ignored folders that commands made lie above.
    output_depth: usize,
    /// The command removed it and made it anew, so nothing shows through from below.
    is_opaque: bool,
    /// It takes the place of something that is journaled, so undo must be able to remove all of it.
    is_replacement: bool,
    /// Set in a folder that the command made.
    tree: Option<usize>,
}

impl Harvest<'_> {
    /// Gives `take` the changes to one workspace folder, in the order in which they apply.
    pub fn pick(
        &mut self,
        index: usize,
        root: &Arc<Root>,
        upper: &Path,
        take: impl FnMut(Staged) -> io::Result<()>,
    ) -> Result<(), Fault> {
        if fs::read_dir(upper)?.next().is_none() {
            return Ok(());
        }
        let state_dir = &self.context.guard.state_dir;
        let (ledger, found) = (Ledger::of(state_dir, root), Spool::new(state_dir));
        let mut picking = Picking {
            harvest: self,
            index,
            upper,
            ledger,
            found,
            count: 0,
            deleted: Vec::new(),
        };
        let ignores = Ignores::above(&root.at(""));
        picking.folder(
            &root.at(""),
            Level {
                ignores,
                is_ignored: false,
                output_depth: 0,
                is_opaque: false,
                is_replacement: false,
                tree: None,
            },
        )?;
        Ok(moves::recognise(&picking.found, &picking.deleted, take)?)
    }

    fn new_tree(&mut self) -> usize {
        self.trees += 1;
        self.trees
    }
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    [
        "user.overlay.opaque",
        "trusted.overlay.opaque",
        "user.fuseoverlayfs.opaque",
    ]
    .iter()
    .any(|name| rustix::fs::lgetxattr(folder, *name, &mut value[..]).is_ok() && value == *b"y")
}

fn too_much() -> Fault {
    Fault::Failed("Nothing was changed: the command changed more than 200,000 files, or nested folders more than 100 deep. Write such output to /tmp.".into())
}

impl Picking<'_, '_> {
    fn note(&mut self, staged: &Staged) -> Result<(), Fault> {
        self.found.push(staged);
        self.count += 1;
        if self.count > MOST_CHANGES {
            Err(too_much())
        } else {
            Ok(())
        }
    }

    fn folder(&mut self, place: &Place, level: Level) -> Result<(), Fault> {
        self.harvest.context.check_stop()?;
        if place.path.iter().count() > DEEPEST {
            return Err(too_much());
        }
        let upper = self.upper.join(&place.path);
        // The rules from before the command, so that it cannot hide a file by ignoring it first. A new folder has its own.
        let rules = place.join(".gitignore").open().or_else(|error| {
            if !place.exists() && upper.join(".gitignore").symlink_metadata()?.is_file() {
                File::open(upper.join(".gitignore"))
            } else {
                Err(error)
            }
        });
        let level = Level {
            ignores: level.ignores.with(&place.path, rules),
            ..level
        };
        let mut names: Vec<_> = fs::read_dir(&upper)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<_>>()?;
        names.sort();
        if level.is_opaque && node::status(place)?.is_some_and(|status| status.kind.is_dir()) {
            for old in fs::read_dir(place.absolute())?
                .flatten()
                .filter(|old| names.binary_search(&old.file_name()).is_err())
            {
                self.delete(&place.join(old.file_name()), &level)?;
            }
        }
        names
            .iter()
            .try_for_each(|name| self.entry(&place.join(name), &upper.join(name), &level))
    }

    fn entry(&mut self, place: &Place, upper: &Path, level: &Level) -> Result<(), Fault> {
        let (new, mut old) = (upper.symlink_metadata()?, node::status(place)?);
        let (kind, mode) = (new.file_type(), new.mode() & 0o777);
        if kind.is_file() && self.harvest.view.is_stand_in(upper, new.len()) {
            self.harvest.left_out.push(place.to_string());
            return Ok(());
        }
        let is_gone = kind.is_char_device() || kind.is_fifo() || kind.is_socket();
        let mut is_replacement = level.is_replacement;
        if old
            .take_if(|old| is_gone || old.kind.is_dir() != kind.is_dir())
            .is_some()
        {
            is_replacement |= self.delete(place, level)?;
        }
        if is_gone {
            return Ok(());
        }
        if !kind.is_symlink() && mode & 0o500 != 0o500 && (kind.is_dir() || mode & 0o400 == 0) {
            fs::set_permissions(upper, fs::Permissions::from_mode(mode | 0o700))?;
        }
        let before = old.as_ref().map(Status::stamp);
        let is_ignored = level.is_ignored || level.ignores.hides(&place.path, kind.is_dir());
        let is_output = is_ignored
            && !is_replacement
            && before.is_none_or(|stamp| self.ledger.has(&place.path, &stamp));
        let tree = level
            .tree
            .or_else(|| (kind.is_dir() && old.is_none()).then(|| self.harvest.new_tree()));
        let after = match () {
            // A folder that its owner cannot write could not be filled.
            () if kind.is_dir() => Node::Folder {
                mode: if old.is_some_and(|old| old.mode & 0o777 == mode) {
                    old.as_ref().map_or(mode, |old| old.mode)
                } else {
                    mode | 0o700
                },
            },
            () if kind.is_symlink() => Node::Link {
                target: upper.read_link()?,
            },
            () => Node::File {
                mode,
                sha256: if is_output {
                    String::new()
                } else {
                    Hashing::new(File::open(upper)?).finish()?
                },
            },
        };
        let may_be_same =
            old.is_some_and(|old| !kind.is_file() || (!is_output && old.size == new.len()));
        if !may_be_same || Node::at(place, old.as_ref(), |_| Ok(()))? != after {
            old.filter(|_| !kind.is_dir())
                .map_or(Ok(()), |old| self.check_untouched(place, &old))?;
            let verb = if old.is_some() {
                Verb::Change
            } else {
                Verb::Create
            };
            self.note(&Staged {
                root: self.index,
                path: place.path.clone(),
                after,
                before: node::status(place)?.as_ref().map(Status::stamp),
                verb,
                is_output,
                is_buried: is_output && level.output_depth > 1,
                tree,
                is_top: level.tree.is_none(),
            })?;
        }
        if kind.is_dir() {
            let output_depth = if is_output { level.output_depth + 1 } else { 0 };
            self.folder(
                place,
                Level {
                    ignores: level.ignores.clone(),
                    is_ignored,
                    output_depth,
                    is_opaque: level.is_opaque || is_opaque(upper),
                    is_replacement,
                    tree,
                },
            )?;
        }
        Ok(())
    }

    fn check_untouched(&self, place: &Place, old: &Status) -> Result<(), Fault> {
        match jiff::Timestamp::new(old.changed.0, old.changed.1 as i32).is_ok_and(|changed| {
            changed > self.harvest.started && changed <= jiff::Timestamp::now()
        }) {
            true => Err(Fault::Failed(format!(
                "Nothing was changed: someone else changed `{place}` while the command ran. Run it again."
            ))),
            false => Ok(()),
        }
    }

    /// Returns whether any of it is journaled.
    fn delete(&mut self, top: &Place, level: &Level) -> Result<bool, Fault> {
        let (context, tree, mut is_journaled) =
            (self.harvest.context, self.harvest.new_tree(), false);
        let found = parking_lot::Mutex::new(Spool::<OsString>::new(&context.guard.state_dir));
        each_item(top, context, |item| {
            found.lock().push(&item.place.path.into_os_string())
        })?;
        for path in values(found.into_inner().parts()?).rev() {
            let place = top.root.at(path?);
            let Some(old) = node::status(&place)? else {
                continue;
            };
            if !old.kind.is_dir() {
                self.check_untouched(&place, &old)?;
            }
            let is_output = self.ledger.has(&place.path, &old.stamp());
            is_journaled |= !is_output;
            // git removes its own markers, such as MERGE_HEAD, as part of a commit.
            let is_marker = old.kind.is_file()
                && place
                    .path
                    .parent()
                    .is_some_and(|parent| parent.ends_with(".git"))
                && place.path.file_name().is_some_and(|name| {
                    [
                        "MERGE_",
                        "AUTO_MERGE",
                        "SQUASH_MSG",
                        "CHERRY_PICK_HEAD",
                        "REVERT_HEAD",
                    ]
                    .iter()
                    .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
                });
            let is_compared = !is_output
                && self.deleted.len() < moves::MOST_COMPARED
                && (!old.kind.is_dir() || fs::read_dir(place.absolute())?.next().is_none());
            self.deleted.extend(is_compared.then(|| place.clone()));
            let is_buried = is_output
                && level.output_depth + place.path.iter().count() - top.path.iter().count() > 1;
            self.note(&Staged {
                root: self.index,
                is_top: place.path == top.path,
                path: place.path,
                after: Node::Absent,
                before: Some(old.stamp()),
                verb: if is_output || is_marker {
                    Verb::Change
                } else {
                    Verb::Delete
                },
                is_output,
                is_buried,
                tree: Some(tree),
            })?;
        }
        Ok(is_journaled)
    }
}
