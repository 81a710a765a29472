//! Telling build output from all else. It is what git ignores, and a name, a kind or a tag marks as made by a tool.
//!
//! Changing or removing it neither asks nor goes to the journal, so whatever is in doubt is not output.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::claims::Claims;
use super::ignores::Ignores;
use super::output_names as names;
use super::workspace::{Place, Root};
use crate::platform::Kind;
use crate::tools::git::Repositories;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mark {
    None,
    Build,
    Tool,
}

/// What holds for the things in a folder.
struct Standing {
    ignores: Ignores,
    is_ignored: bool,
    mark: Mark,
    /// How many marked folders lie above its entries.
    depth: usize,
    is_claimed: bool,
}

/// For one workspace folder, by the rules and tags that are on disk now. So a command cannot mark a folder that exists.
pub struct Outputs {
    root: Arc<Root>,
    /// Where a command has staged its files. A folder that it made has its rules and tags there.
    staged: Option<PathBuf>,
    claims: Claims,
    repositories: Repositories,
    folders: HashMap<PathBuf, Rc<Standing>>,
}

impl Outputs {
    pub fn of(root: &Arc<Root>, staged: Option<&Path>, state_dir: &Path) -> io::Result<Self> {
        Ok(Self {
            root: root.clone(),
            staged: staged.map(Into::into),
            claims: Claims::of(state_dir, root)?,
            repositories: Repositories::new(state_dir),
            folders: HashMap::new(),
        })
    }

    fn open_staged(&self, path: &Path) -> io::Result<File> {
        match self.staged.as_ref().map(|staged| staged.join(path)) {
            Some(file) if file.symlink_metadata()?.is_file() => File::open(file),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn standing(&mut self, folder: &Path) -> Rc<Standing> {
        if let Some(known) = self.folders.get(folder) {
            return known.clone();
        }
        let standing = Rc::new(match folder.parent() {
            Some(parent) => {
                let outer = self.standing(parent);
                self.standing_within(&outer, &self.root.at(folder))
            }
            None => Standing {
                ignores: Ignores::above(&self.root.at(""))
                    .with(folder, self.root.at(".gitignore").open()),
                is_ignored: false,
                mark: Mark::None,
                depth: 0,
                is_claimed: false,
            },
        });
        self.folders.insert(folder.into(), standing.clone());
        standing
    }

    fn standing_within(&self, outer: &Standing, folder: &Place) -> Standing {
        let path = &folder.path;
        let is_claimed = outer.is_claimed || self.claims.has(path);
        if outer.mark != Mark::None && outer.is_ignored {
            let mark = if names::is_tool_folder(path) {
                Mark::Tool
            } else {
                outer.mark
            };
            return Standing {
                ignores: Ignores::default(),
                is_ignored: true,
                mark,
                depth: outer.depth + 1,
                is_claimed,
            };
        }
        let handle = folder.open_folder();
        let open = |name: &str| match &handle {
            Ok(handle) => handle.file(name.as_ref()),
            Err(_) => self.open_staged(&path.join(name)),
        };
        // A repository within another has rules of its own.
        if path.ends_with(".git") || open(".git").is_ok() {
            let ignores = Ignores::default().with(path, open(".gitignore"));
            return Standing {
                ignores,
                is_ignored: false,
                mark: Mark::None,
                depth: 0,
                is_claimed,
            };
        }
        let ignores = outer.ignores.clone().with(path, open(".gitignore"));
        // A tool may put a `.gitignore` with `*` in its folder, and a person may ignore `build/*`.
        let is_ignored = outer.is_ignored
            || outer.ignores.hides(path, true)
            || ignores.hides(&path.join("any name"), false);
        let is_built = is_ignored
            && ((names::is_build_folder(path) && !outer.is_ignored)
                || names::is_dotnet_folder(path)
                || names::TAGS.iter().any(|tag| open(tag).is_ok()));
        let mark = match () {
            () if names::is_tool_folder(path) && is_ignored => Mark::Tool,
            () if is_built => Mark::Build,
            () => Mark::None,
        };
        Standing {
            ignores,
            is_ignored,
            mark,
            depth: usize::from(mark != Mark::None),
            is_claimed,
        }
    }

    pub fn is_ignored(&mut self, path: &Path, kind: Kind) -> bool {
        let folder = self.standing(path.parent().unwrap_or(path));
        folder.is_ignored || folder.ignores.hides(path, kind.is_dir())
    }

    fn looks_like_output(
        &mut self,
        path: &Path,
        kind: Kind,
        open: impl FnOnce(&Self) -> io::Result<File>,
    ) -> bool {
        if kind.is_dir() {
            let own = self.standing(path);
            return own.mark != Mark::None && !own.is_claimed;
        }
        let folder = self.standing(path.parent().unwrap_or(path));
        if folder.is_claimed
            || self.claims.has(path)
            || self
                .root
                .at(path)
                .git_part()
                .is_some_and(|_| folder.mark == Mark::None)
        {
            return false;
        }
        match folder.mark {
            Mark::Tool => true,
            Mark::Build => !names::is_data(path),
            Mark::None if !self.is_ignored(path, kind) => false,
            Mark::None => {
                let mut start = [0; 8];
                names::is_built_file(path)
                    || (kind.is_file()
                        && open(self)
                            .and_then(|mut file| file.read_exact(&mut start))
                            .is_ok()
                        && names::is_program(&start))
            }
        }
    }

    /// git does not ignore a file that it tracks.
    fn may_be_tracked(&mut self, path: &Path) -> bool {
        // A repository inside output, such as a fetched dependency, is output as a whole.
        let depth = self.standing(path.parent().unwrap_or(path)).depth;
        let top = self
            .root
            .path
            .join(path.ancestors().nth(depth).unwrap_or(path));
        let path = self.root.path.join(path);
        self.repositories
            .holding(&top)
            .is_some_and(|opened| opened.tracks(&path) != Some(false))
    }

    /// Whether what is at `path` now is output.
    pub fn has(&mut self, path: &Path, kind: Kind) -> bool {
        self.looks_like_output(path, kind, |outputs| outputs.root.at(path).open())
            && (kind.is_dir() || !self.may_be_tracked(path))
    }

    /// Whether what the command has staged for `path` is output.
    pub fn gets(&mut self, path: &Path, kind: Kind) -> bool {
        self.looks_like_output(path, kind, |outputs| outputs.open_staged(path))
    }

    /// Whether it lies so deep in output that no other program will take it for its own configuration.
    pub fn buries(&mut self, path: &Path) -> bool {
        self.standing(path.parent().unwrap_or(path)).depth > 1
    }

    /// The outermost pieces of output at or below `path`.
    pub fn tops(&mut self, path: &Path, kind: Kind, found: &mut Vec<PathBuf>) {
        if self.looks_like_output(path, kind, |outputs| outputs.root.at(path).open()) {
            return found.push(path.into());
        }
        if !kind.is_dir() || path.ends_with(".git") {
            return;
        }
        let mut entries = Vec::new();
        if let Ok(folder) = self.root.at(path).open_folder() {
            let _ = folder.each_entry(|name, kind| entries.push((path.join(name), kind)));
        }
        for (path, kind) in entries {
            self.tops(&path, kind, found);
        }
    }
}
