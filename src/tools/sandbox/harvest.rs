//! From an overlay's upper folder to the changes that a command made.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::view::View;
use crate::effect::Verb;
use crate::gate::{Context, Fault};
use crate::platform::Status;
use crate::store::{FORMAT, read_json, sha256, write_json};
use crate::tools::files::node::{self, Hashing, Node};
use crate::tools::files::survey::each_item;
use crate::tools::files::walk::Ignores;
use crate::tools::files::workspace::{Place, Root};

const MOST_CHANGES: usize = 200_000;
const DEEPEST: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    pub root: usize,
    pub path: PathBuf,
    pub after: Node,
    /// The stamp of what is there now.
    pub before: Option<String>,
    pub verb: Verb,
    /// Ignored by git, and made by a command: neither asked about nor journaled.
    pub is_output: bool,
    /// So deep in such output that no other program will take it for its own configuration.
    pub is_buried: bool,
}

/// The ignored files of one workspace folder that commands made, with their stamps. A file that someone has changed
/// since is theirs.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    v: u32,
    pub stamps: BTreeMap<PathBuf, String>,
}

impl Ledger {
    fn path(state_dir: &Path, root: &Root) -> PathBuf {
        state_dir.join(format!(
            "sandbox/made-{}.json",
            crate::effect::text::cut(&sha256(root.path.as_os_str().as_encoded_bytes()), 24)
        ))
    }

    pub fn load(state_dir: &Path, root: &Root) -> Self {
        read_json::<Self>(&Self::path(state_dir, root))
            .ok()
            .flatten()
            .filter(|ledger| ledger.v <= FORMAT)
            .unwrap_or_default()
    }

    pub fn save(self, state_dir: &Path, root: &Root) -> io::Result<()> {
        crate::platform::disk::create_private_dir(&state_dir.join("sandbox"))?;
        write_json(&Self::path(state_dir, root), &Self { v: FORMAT, ..self })
    }
}

struct Harvest<'a> {
    index: usize,
    upper: &'a Path,
    started: jiff::Timestamp,
    view: &'a View,
    left_out: &'a mut Vec<String>,
    context: &'a Context,
    ledger: Ledger,
    found: Vec<Staged>,
    /// The content of each deleted file that might have been moved, by its place in `found`.
    deleted: Vec<(usize, Place)>,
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
}

pub fn harvest(
    index: usize,
    root: &Arc<Root>,
    upper: &Path,
    started: jiff::Timestamp,
    view: &View,
    left_out: &mut Vec<String>,
    context: &Context,
) -> Result<Vec<Staged>, Fault> {
    if fs::read_dir(upper)?.next().is_none() {
        return Ok(Vec::new());
    }
    let mut harvest = Harvest {
        index,
        upper,
        started,
        view,
        left_out,
        context,
        ledger: Ledger::load(&context.setup.state_dir, root),
        found: Vec::new(),
        deleted: Vec::new(),
    };
    harvest.folder(
        &root.at(""),
        Level { ignores: Ignores::above(&root.at("")), is_ignored: false, output_depth: 0, is_opaque: false },
    )?;
    let mut created: Vec<&str> = harvest
        .found
        .iter()
        .filter(|staged| staged.verb == Verb::Create && !staged.is_output)
        .filter_map(|staged| if let Node::File { sha256, .. } = &staged.after { Some(sha256.as_str()) } else { None })
        .collect();
    // A file whose content turns up under a new name was moved, and nothing is lost.
    let mut moved = Vec::new();
    for (at, place) in harvest.deleted.iter().filter(|_| harvest.deleted.len() < 5000) {
        let hash =
            if created.is_empty() { None } else { place.open().and_then(|file| Hashing::new(file).finish()).ok() };
        moved.extend(
            created.iter().position(|new| Some(*new) == hash.as_deref()).map(|twin| (created.swap_remove(twin), *at).1),
        );
    }
    moved
        .into_iter()
        .for_each(|at| harvest.found.get_mut(at).into_iter().for_each(|staged| staged.verb = Verb::Change));
    let lossy: HashSet<&Path> = harvest
        .found
        .iter()
        .filter(|staged| staged.verb == Verb::Delete && staged.before.as_deref() != Some("folder"))
        .flat_map(|staged| staged.path.ancestors())
        .collect();
    let moved_from: HashSet<&Path> = harvest
        .found
        .iter()
        .filter(|staged| staged.verb == Verb::Change && staged.after == Node::Absent)
        .flat_map(|staged| staged.path.ancestors())
        .collect();
    let is_vacated = |staged: &Staged| {
        staged.verb == Verb::Delete
            && moved_from.contains(staged.path.as_path())
            && !lossy.contains(staged.path.as_path())
    };
    let vacated: Vec<bool> = harvest.found.iter().map(is_vacated).collect();
    for (staged, _) in harvest.found.iter_mut().zip(vacated).filter(|(_, is_vacated)| *is_vacated) {
        staged.verb = Verb::Change;
    }
    Ok(harvest.found)
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    ["user.overlay.opaque", "trusted.overlay.opaque", "user.fuseoverlayfs.opaque"]
        .iter()
        .any(|name| rustix::fs::lgetxattr(folder, *name, &mut value[..]).is_ok() && value == *b"y")
}

impl Harvest<'_> {
    fn folder(&mut self, place: &Place, level: Level) -> Result<(), Fault> {
        self.context.check_stop()?;
        if self.found.len() > MOST_CHANGES || place.path.iter().count() > DEEPEST {
            return Err(Fault::Failed("Nothing was changed: the command changed more than 200,000 files, or nested folders more than 100 deep. Write such output to /tmp.".into()));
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
        let level = Level { ignores: level.ignores.with(&place.path, rules), ..level };
        let mut names: Vec<_> = fs::read_dir(&upper)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        names.sort();
        if level.is_opaque && node::status(place)?.is_some_and(|status| status.kind.is_dir()) {
            for old in
                fs::read_dir(place.absolute())?.flatten().filter(|old| names.binary_search(&old.file_name()).is_err())
            {
                self.delete(&place.join(old.file_name()), &level)?;
            }
        }
        names.iter().try_for_each(|name| self.entry(&place.join(name), &upper.join(name), &level))
    }

    fn entry(&mut self, place: &Place, upper: &Path, level: &Level) -> Result<(), Fault> {
        let (new, mut old) = (upper.symlink_metadata()?, node::status(place)?);
        let (kind, mode) = (new.file_type(), new.mode() & 0o777);
        if kind.is_file() && self.view.is_stand_in(upper, new.len()) {
            self.left_out.push(place.to_string());
            return Ok(());
        }
        let is_gone = kind.is_char_device() || kind.is_fifo() || kind.is_socket();
        if old.is_some_and(|old| is_gone || old.kind.is_dir() != kind.is_dir()) {
            self.delete(place, level)?;
            old = None;
        }
        if is_gone {
            return Ok(());
        }
        if !kind.is_symlink() && mode & 0o500 != 0o500 && (kind.is_dir() || mode & 0o400 == 0) {
            fs::set_permissions(upper, fs::Permissions::from_mode(mode | 0o700))?;
        }
        let before = old.as_ref().map(Status::stamp);
        let is_ignored = level.is_ignored || level.ignores.hides(&place.path, kind.is_dir());
        let is_output = is_ignored && (before.is_none() || self.ledger.stamps.get(&place.path) == before.as_ref());
        let after = match () {
            // A folder that its owner cannot write could not be filled.
            () if kind.is_dir() => Node::Folder {
                mode: if old.is_some_and(|old| old.mode & 0o777 == mode) {
                    old.as_ref().map_or(mode, |old| old.mode)
                } else {
                    mode | 0o700
                },
            },
            () if kind.is_symlink() => Node::Link { target: upper.read_link()? },
            () => Node::File {
                mode,
                sha256: if is_output { String::new() } else { Hashing::new(File::open(upper)?).finish()? },
            },
        };
        let may_be_same = old.is_some_and(|old| !kind.is_file() || (!is_output && old.size == new.len()));
        if !may_be_same || Node::at(place, old.as_ref(), |_| Ok(()))? != after {
            old.filter(|_| !kind.is_dir()).map_or(Ok(()), |old| self.check_untouched(place, &old))?;
            let verb = if old.is_some() { Verb::Change } else { Verb::Create };
            self.found.push(Staged {
                root: self.index,
                path: place.path.clone(),
                after,
                before: node::status(place)?.as_ref().map(Status::stamp),
                verb,
                is_output,
                is_buried: is_output && level.output_depth > 1,
            });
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
                },
            )?;
        }
        Ok(())
    }

    fn check_untouched(&self, place: &Place, old: &Status) -> Result<(), Fault> {
        match jiff::Timestamp::new(old.changed.0, old.changed.1 as i32)
            .is_ok_and(|changed| changed > self.started && changed <= jiff::Timestamp::now())
        {
            true => Err(Fault::Failed(format!(
                "Nothing was changed: someone else changed `{place}` while the command ran. Run it again."
            ))),
            false => Ok(()),
        }
    }

    fn delete(&mut self, top: &Place, level: &Level) -> Result<(), Fault> {
        let found = parking_lot::Mutex::new(Vec::new());
        each_item(top, self.context, |item| found.lock().push(item))?;
        let mut items = found.into_inner();
        items.sort_unstable_by(|a, b| b.place.path.cmp(&a.place.path));
        for item in items {
            node::status(&item.place)?
                .filter(|_| !item.kind.is_dir())
                .map_or(Ok(()), |old| self.check_untouched(&item.place, &old))?;
            let is_output = self.ledger.stamps.get(&item.place.path) == Some(&item.stamp);
            // git removes its own markers, such as MERGE_HEAD, as part of a commit.
            let is_marker = item.kind.is_file()
                && item.place.path.parent().is_some_and(|parent| parent.ends_with(".git"))
                && item.place.path.file_name().is_some_and(|name| {
                    ["MERGE_", "AUTO_MERGE", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"]
                        .iter()
                        .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
                });
            self.deleted.extend(
                (item.kind.is_file() && item.bytes > 0 && !is_output).then(|| (self.found.len(), item.place.clone())),
            );
            let is_buried =
                is_output && level.output_depth + item.place.path.iter().count() - top.path.iter().count() > 1;
            self.found.push(Staged {
                root: self.index,
                path: item.place.path,
                after: Node::Absent,
                before: Some(item.stamp),
                verb: if is_output || is_marker { Verb::Change } else { Verb::Delete },
                is_output,
                is_buried,
            });
        }
        Ok(())
    }
}
