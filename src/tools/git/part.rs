//! What a file in a git folder is for.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The store of objects. Any branch or stash may need any of them.
    Object,
    Index,
    /// `HEAD`, a branch, a tag, or the list of stashes.
    Ref,
    /// What git notes on the side, such as a reflog. Nothing breaks if it is out of date.
    Note,
    /// The state of a merge, rebase or the like, which git removes when that is over.
    Operation,
    /// Configuration, hooks, and all that is unknown.
    Other,
}

const NOTES: &[&str] = &[
    "logs",
    "rr-cache",
    "ORIG_HEAD",
    "FETCH_HEAD",
    "COMMIT_EDITMSG",
    "TAG_EDITMSG",
    "gc.log",
    "gc.pid",
];
const OPERATIONS: &[&str] = &[
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "MERGE_",
    "AUTO_MERGE",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "BISECT_",
];
/// The folders in a git folder. One of them ends the name of a submodule, which may have slashes.
const FOLDERS: &[&str] = &[
    "objects",
    "refs",
    "logs",
    "hooks",
    "info",
    "lfs",
    "modules",
    "worktrees",
    "branches",
    "reftable",
    "rr-cache",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

impl Part {
    /// For a path in a git folder: that folder, and the part. `starts_in_git` says that the path is relative to one.
    pub fn of(path: &Path, starts_in_git: bool) -> Option<(PathBuf, Self)> {
        let mut start = if starts_in_git {
            0
        } else {
            path.iter().position(|name| name == ".git")? + 1
        };
        let names: Vec<&str> = path
            .iter()
            .map(|name| name.to_str().unwrap_or_default())
            .collect();
        loop {
            match names.get(start..)? {
                ["worktrees", _, _, ..] => start += 2,
                ["modules", _, rest @ ..] if !rest.is_empty() => {
                    start += 2 + rest
                        .iter()
                        .position(|name| FOLDERS.contains(name))
                        .unwrap_or(rest.len() - 1);
                }
                rest => return Some((path.iter().take(start).collect(), Self::within(rest))),
            }
        }
    }

    fn within(names: &[&str]) -> Self {
        match names {
            ["objects", "info", "alternates" | "http-alternates"] => Self::Other,
            ["objects", "info", _, ..]
            | ["objects", "pack", "multi-pack-index"]
            | ["info", "refs"] => Self::Note,
            ["objects", ..] | ["lfs", "objects", ..] => Self::Object,
            [name] if name.starts_with("sharedindex.") => Self::Object,
            ["index"] => Self::Index,
            ["HEAD" | "packed-refs"] | ["refs", ..] | ["logs", "refs", "stash"] => Self::Ref,
            [first, ..] if NOTES.contains(first) => Self::Note,
            [first, ..] if OPERATIONS.iter().any(|start| first.starts_with(start)) => {
                Self::Operation
            }
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_at_its_git_folder() {
        for (path, folder, part) in [
            (".git", ".git", Part::Other),
            (".git/objects/ab/cd", ".git", Part::Object),
            (".git/objects/info/alternates", ".git", Part::Other),
            ("lib/.git/logs/HEAD", "lib/.git", Part::Note),
            (".git/logs/refs/stash", ".git", Part::Ref),
            (
                ".git/worktrees/fix/index",
                ".git/worktrees/fix",
                Part::Index,
            ),
            (
                ".git/modules/deps/zlib/refs/heads/main",
                ".git/modules/deps/zlib",
                Part::Ref,
            ),
            (
                ".git/modules/a/modules/b/MERGE_HEAD",
                ".git/modules/a/modules/b",
                Part::Operation,
            ),
            (".git/hooks/index", ".git", Part::Other),
        ] {
            assert_eq!(
                Part::of(path.as_ref(), false),
                Some((folder.into(), part)),
                "{path}"
            );
        }
        assert_eq!(Part::of("notes.git/logs/a".as_ref(), false), None);
        assert_eq!(
            Part::of("index".as_ref(), true),
            Some((PathBuf::new(), Part::Index))
        );
    }
}
