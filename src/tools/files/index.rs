//! Bringing git's index up to date with files that halfhalt has put in place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::edit::Edit;
use super::node::Node;
use crate::platform::folder::status_of;
use crate::tools::git::{Git, Part, Repository};

/// An index notes the identity and times of each file, and those of a staged or restored copy differ. Some commands,
/// such as `git merge --abort`, then refuse to work. If this fails, the next `git status` does the same.
pub fn refresh(edits: &[Edit], mut git_folders: BTreeSet<PathBuf>, state_dir: &Path) {
    for edit in edits
        .iter()
        .filter(|edit| edit.is_journaled && edit.after != Node::Absent)
    {
        if let Some((git_folder, Part::Index)) = edit.place.git_part() {
            git_folders.insert(git_folder);
        }
    }
    for repository in git_folders.iter().map(|folder| Repository::owning(folder)) {
        if let Ok(before) = status_of(&repository.index())
            && Git::open(&repository, state_dir)
                .and_then(|git| git.refresh())
                .is_ok()
        {
            let _ = crate::platform::disk::give(&repository.index(), before.mode, before.owner);
        }
    }
}
