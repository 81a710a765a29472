//! From an overlay's upper folder to the changes that a command made.

use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::change::{Facts, Staged};
use super::view::View;
use crate::effect::Verb;
use crate::gate::{Context, Fault};
use crate::platform::{Kind, Status};
use crate::tools::files::edit::index_meaning;
use crate::tools::files::node::{self, Hashing, Node};
use crate::tools::files::output::Outputs;
use crate::tools::files::spare::Folders;
use crate::tools::files::survey::each_item;
use crate::tools::files::workspace::{Place, Root};
use crate::tools::git::Part;

const MOST_CHANGES: usize = 200_000;
const DEEPEST: usize = 100;

pub struct Harvest<'a> {
    started: jiff::Timestamp,
    view: &'a View,
    context: &'a Context,
    trees: usize,
    /// In the order in which they apply.
    pub found: Vec<Staged>,
    /// The copies of hidden files.
    pub left_out: Vec<String>,
    /// The files that get a new content while their other names keep the old.
    pub split: Vec<String>,
    /// The git folders whose index the command wrote, even if it stages the same as before.
    pub indexes_written: Vec<PathBuf>,
}

/// The harvest of one workspace folder.
struct Picking<'a, 'b> {
    harvest: &'b mut Harvest<'a>,
    index: usize,
    upper: &'b Path,
    outputs: Outputs,
}

/// Where in the tree a folder is.
#[derive(Clone, Copy, Default)]
struct Level {
    /// The command removed it and made it anew, so nothing shows through from below.
    is_opaque: bool,
    /// It takes the place of something that is journaled, so undo must be able to remove all of it.
    is_replacement: bool,
    /// Set in a folder that the command made.
    tree: Option<usize>,
}

impl<'a> Harvest<'a> {
    pub fn new(started: jiff::Timestamp, view: &'a View, context: &'a Context) -> Self {
        Self {
            started,
            view,
            context,
            trees: 0,
            found: Vec::new(),
            left_out: Vec::new(),
            split: Vec::new(),
            indexes_written: Vec::new(),
        }
    }

    /// Adds the changes to one workspace folder.
    pub fn pick(&mut self, index: usize, root: &Arc<Root>, upper: &Path) -> Result<(), Fault> {
        if fs::read_dir(upper)?.next().is_none() {
            return Ok(());
        }
        let outputs = Outputs::of(root, Some(upper), &self.context.guard.state_dir)?;
        Picking {
            harvest: self,
            index,
            upper,
            outputs,
        }
        .folder(&root.at(""), Level::default())
    }

    fn new_tree(&mut self) -> usize {
        self.trees += 1;
        self.trees
    }

    fn note(&mut self, staged: Staged) -> Result<(), Fault> {
        self.found.push(staged);
        if self.found.len() > MOST_CHANGES {
            Err(too_much())
        } else {
            Ok(())
        }
    }

    fn check_untouched(&self, place: &Place, old: &Status) -> Result<(), Fault> {
        let changed = jiff::Timestamp::new(old.changed.0, old.changed.1 as i32);
        match changed
            .is_ok_and(|changed| changed > self.started && changed <= jiff::Timestamp::now())
        {
            true => Err(touched(place)),
            false => Ok(()),
        }
    }

    /// What an index staged when the command began, and what it stages in `upper`. `None` if git cannot tell.
    fn meanings(
        &self,
        place: &Place,
        old: &Status,
        upper: &Path,
    ) -> Result<Option<(String, String)>, Fault> {
        let state_dir = &self.context.guard.state_dir;
        let meaning = |file: &Path| index_meaning(place, file, state_dir);
        let (Some((first, stamp)), Some(now), Some(after)) = (
            self.view.indexes.get(&place.absolute()),
            meaning(&place.absolute()),
            meaning(upper),
        ) else {
            return Ok(None);
        };
        if *stamp == old.stamp() {
            return Ok(Some((now, after)));
        }
        let (mut first, mut copy) = (first, tempfile::NamedTempFile::new_in(state_dir)?);
        first.rewind()?;
        io::copy(&mut first, &mut copy)?;
        match meaning(copy.path()) {
            Some(before) if before == now || before == after => Ok(Some((before, after))),
            Some(_) | None => Err(touched(place)),
        }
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

fn touched(place: &Place) -> Fault {
    Fault::Failed(format!(
        "Nothing was changed: someone else changed `{place}` while the command ran. Run it again."
    ))
}

/// `None` for the overlay's mark of a removal, and for a pipe or socket, which is not kept.
fn kind_of(new: &Metadata) -> Option<Kind> {
    let kind = new.file_type();
    match () {
        () if kind.is_char_device() || kind.is_fifo() || kind.is_socket() => None,
        () if kind.is_dir() => Some(Kind::Folder),
        () if kind.is_symlink() => Some(Kind::Link),
        () => Some(Kind::File),
    }
}

/// Build output is not hashed.
fn node_of(
    upper: &Path,
    new: &Metadata,
    old: Option<&Status>,
    is_output: bool,
) -> io::Result<Node> {
    let mode = new.mode() & 0o777;
    if !new.is_symlink() && mode & 0o500 != 0o500 && (new.is_dir() || mode & 0o400 == 0) {
        fs::set_permissions(upper, fs::Permissions::from_mode(mode | 0o700))?;
    }
    Ok(match old {
        Some(old) if new.is_dir() && old.mode & 0o777 == mode => Node::Folder { mode: old.mode },
        // A folder that its owner cannot write could not be filled.
        _ if new.is_dir() => Node::Folder { mode: mode | 0o700 },
        _ if new.is_symlink() => Node::Link {
            target: upper.read_link()?,
        },
        _ if is_output => Node::File {
            mode,
            sha256: String::new(),
        },
        _ => Node::File {
            mode,
            sha256: Hashing::new(File::open(upper)?).finish()?,
        },
    })
}

impl Picking<'_, '_> {
    fn folder(&mut self, place: &Place, level: Level) -> Result<(), Fault> {
        self.harvest.context.check_stop()?;
        if place.path.iter().count() > DEEPEST {
            return Err(too_much());
        }
        let upper = self.upper.join(&place.path);
        let mut names: Vec<_> = fs::read_dir(&upper)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<_>>()?;
        names.sort();
        if level.is_opaque && node::status(place)?.is_some_and(|status| status.kind.is_dir()) {
            for old in fs::read_dir(place.absolute())?
                .flatten()
                .filter(|old| names.binary_search(&old.file_name()).is_err())
            {
                self.delete(&place.join(old.file_name()))?;
            }
        }
        for name in names {
            self.entry(&place.join(&name), &upper.join(&name), level)?;
        }
        Ok(())
    }

    /// Whether a file has the content of a stand-in. In the place of its own hidden file, it is no change.
    fn is_hollow(&mut self, place: &Place, upper: &Path, size: u64) -> bool {
        let view = self.harvest.view;
        if view.hidden_at(place).is_some_and(|own| {
            fs::read(upper).is_ok_and(|found| found == own.stand_in.content.as_bytes())
        }) {
            return true;
        }
        let is_copy = view.is_stand_in(upper, size);
        self.harvest
            .left_out
            .extend(is_copy.then(|| place.to_string()));
        is_copy
    }

    fn entry(&mut self, place: &Place, upper: &Path, level: Level) -> Result<(), Fault> {
        let (new, found) = (upper.symlink_metadata()?, node::status(place)?);
        let (kind, mut old, mut is_replacement) = (kind_of(&new), found, level.is_replacement);
        if kind == Some(Kind::File) && self.is_hollow(place, upper, new.len()) {
            return Ok(());
        }
        if old
            .take_if(|old| kind.is_none_or(|kind| kind.is_dir() != old.kind.is_dir()))
            .is_some()
        {
            is_replacement |= self.delete(place)?;
        }
        let Some(kind) = kind else {
            return Ok(());
        };
        let is_output = !is_replacement
            && self.outputs.gets(&place.path, kind)
            && old.is_none_or(|old| self.outputs.has(&place.path, old.kind));
        let tree = level
            .tree
            .or_else(|| (kind.is_dir() && old.is_none()).then(|| self.harvest.new_tree()));
        let after = node_of(upper, &new, old.as_ref(), is_output)?;

        let mut facts = Facts {
            is_ignored: self.outputs.is_ignored(&place.path, kind),
            ..Facts::default()
        };
        let may_be_same =
            old.is_some_and(|old| !kind.is_file() || (!is_output && old.size == new.len()));
        let mut is_same = may_be_same && Node::at(place, old.as_ref(), |_| Ok(()))? == after;
        let (git_folder, part) = place.git_part().filter(|_| !is_output).unzip();
        if let Some(old) = old.filter(|_| part == Some(Part::Index) && kind.is_file()) {
            self.harvest.indexes_written.extend(git_folder);
            facts.meanings = self.harvest.meanings(place, &old, upper)?;
            is_same |= facts
                .meanings
                .as_ref()
                .is_some_and(|(before, after)| before == after);
        }
        if !is_same {
            if let Some(old) =
                old.filter(|_| !kind.is_dir() && !is_output && facts.meanings.is_none())
            {
                self.harvest.check_untouched(place, &old)?;
                self.harvest
                    .split
                    .extend((old.names > 1 && part.is_none()).then(|| place.to_string()));
            }
            let staged = Staged {
                root: self.index,
                path: place.path.clone(),
                after,
                before: found.as_ref().map(Status::stamp),
                verb: if old.is_some() {
                    Verb::Change
                } else {
                    Verb::Create
                },
                is_output,
                is_buried: is_output && self.outputs.buries(&place.path),
                tree,
                is_top: level.tree.is_none(),
                facts,
            };
            self.harvest.note(staged)?;
        }
        if kind.is_dir() {
            self.folder(
                place,
                Level {
                    is_opaque: level.is_opaque || is_opaque(upper),
                    is_replacement,
                    tree,
                },
            )?;
        }
        Ok(())
    }

    /// Returns whether any of it is journaled.
    fn delete(&mut self, top: &Place) -> Result<bool, Fault> {
        let (tree, places, mut folders) = (
            self.harvest.new_tree(),
            Mutex::new(Vec::new()),
            Folders::default(),
        );
        each_item(top, self.harvest.context, |item| {
            places.lock().push(item.place)
        })?;
        let mut is_journaled = false;
        for place in places.into_inner().into_iter().rev() {
            let Some(old) = node::status(&place)? else {
                continue;
            };
            let is_output = folders.held_only_spare(&place.path).unwrap_or(true)
                && self.outputs.has(&place.path, old.kind);
            folders.note(&place.path, is_output);
            is_journaled |= !is_output;
            if !old.kind.is_dir() && !is_output {
                self.harvest.check_untouched(&place, &old)?;
            }
            let staged = Staged {
                root: self.index,
                is_top: place.path == top.path,
                after: Node::Absent,
                before: Some(old.stamp()),
                verb: if is_output {
                    Verb::Change
                } else {
                    Verb::Delete
                },
                is_output,
                is_buried: is_output && self.outputs.buries(&place.path),
                tree: Some(tree),
                facts: Facts {
                    is_spare: is_output,
                    ..Facts::default()
                },
                path: place.path,
            };
            self.harvest.note(staged)?;
        }
        Ok(is_journaled)
    }
}
