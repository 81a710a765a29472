//! Finding the repository that a folder belongs to.

use std::path::{Path, PathBuf};

use crate::effect::text::read_text;
use crate::platform::account::is_home_or_system;
use crate::platform::path::real;

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// The top of its working tree.
    pub top: PathBuf,
    /// The git folder with this working tree's `HEAD` and index.
    pub own: PathBuf,
    /// The git folder with the objects and branches. It differs from `own` in a linked worktree.
    pub common: PathBuf,
}

/// Where the path in a file such as `commondir` leads.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = file.is_file().then(|| read_text(file))?.ok()?;
    real(&file.parent()?.join(text.strip_prefix(prefix)?.trim())).ok()
}

/// The working tree that a submodule's git folder names.
fn configured_top(own: &Path) -> Option<PathBuf> {
    let config = read_text(&own.join("config")).ok()?;
    let path = config
        .lines()
        .find_map(|line| line.trim().strip_prefix("worktree = "))?;
    real(&own.join(path)).ok()
}

impl Repository {
    /// The repository whose working tree starts at `top`.
    pub fn at(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        if dot_git.symlink_metadata().ok()?.is_dir() {
            return Some(Self {
                top: top.into(),
                own: dot_git.clone(),
                common: dot_git,
            });
        }
        let own = follow(&dot_git, "gitdir:")?;
        // The git folder must point back, or a `.git` file could open any repository on the machine.
        let points_back = follow(&own.join("gitdir"), "") == Some(dot_git)
            || configured_top(&own).as_deref() == Some(top);
        (points_back || own.starts_with(top)).then(|| Self::of_git_folder(&own, top))
    }

    pub fn of_git_folder(own: &Path, top: &Path) -> Self {
        let common = follow(&own.join("commondir"), "").unwrap_or_else(|| own.into());
        Self {
            top: top.into(),
            own: own.into(),
            common,
        }
    }

    /// The repository that owns the git folder `own`. A bare one has that folder for its top.
    pub fn owning(own: &Path) -> Self {
        let dot_git = if own.ends_with(".git") {
            Some(own.into())
        } else {
            follow(&own.join("gitdir"), "")
        };
        let top = dot_git
            .and_then(|path| Some(path.parent()?.to_owned()))
            .or_else(|| configured_top(own));
        Self::of_git_folder(own, top.as_deref().unwrap_or(own))
    }

    /// The innermost one at or above `folder`. One that holds a whole home folder is no project's.
    pub fn around(folder: &Path) -> Option<Self> {
        let top = folder
            .ancestors()
            .find(|top| top.join(".git").symlink_metadata().is_ok())?;
        let holds_home = || {
            let home = std::env::home_dir().and_then(|home| real(&home).ok());
            is_home_or_system(top) || home.is_some_and(|home| home.starts_with(top))
        };
        if top != folder && holds_home() {
            None
        } else {
            Self::at(top)
        }
    }

    pub fn index(&self) -> PathBuf {
        self.own.join("index")
    }
}
