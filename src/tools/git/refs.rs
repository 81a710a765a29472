//! A repository's refs, as they are or as staged changes would leave them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::repository::Repository;

/// The new text of each file that would change, or `None` for one that would go.
pub type Pending = BTreeMap<PathBuf, Option<String>>;

#[derive(Default)]
pub struct Refs {
    /// Each name with its object. Every stash counts, and the `HEAD` of every worktree.
    pub named: BTreeMap<String, String>,
    /// The commit that is checked out.
    pub head: Option<String>,
}

fn object_id(text: &str) -> Option<String> {
    let is_id = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && text.bytes().any(|byte| byte != b'0')).then(|| text.into())
}

fn files_under(folder: &Path, found: &mut BTreeSet<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files_under(&entry.path(), found),
            Ok(kind) if kind.is_file() => drop(found.insert(entry.path())),
            Ok(_) | Err(_) => {}
        }
    }
}

fn text_of(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

impl Refs {
    pub fn of(repository: &Repository, pending: &Pending) -> Self {
        let read = |path: &Path| {
            pending
                .get(path)
                .cloned()
                .unwrap_or_else(|| text_of(path))
                .unwrap_or_default()
        };
        let (common, mut named) = (&repository.common, BTreeMap::new());
        for line in read(&common.join("packed-refs")).lines() {
            let (id, name) = line.split_once(' ').unwrap_or_default();
            named.extend(object_id(id).map(|id| (name.to_owned(), id)));
        }

        let refs = common.join("refs");
        let mut files: BTreeSet<PathBuf> = pending
            .keys()
            .filter(|path| path.starts_with(&refs))
            .cloned()
            .collect();
        files_under(&refs, &mut files);
        let linked = fs::read_dir(common.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        for folder in linked.map(|entry| entry.path()).chain([common.clone()]) {
            let holders = [
                "HEAD",
                "MERGE_AUTOSTASH",
                "rebase-merge/autostash",
                "rebase-apply/autostash",
            ];
            files.extend(holders.map(|name| folder.join(name)));
        }
        for file in files {
            let name = crate::platform::path::text(file.strip_prefix(common).unwrap_or(&file))
                .into_owned();
            named.extend(object_id(read(&file).trim()).map(|id| (name, id)));
        }
        for line in read(&common.join("logs/refs/stash")).lines() {
            named.extend(
                line.split(' ')
                    .nth(1)
                    .and_then(object_id)
                    .map(|id| (format!("stash {id}"), id)),
            );
        }

        let head = read(&repository.own.join("HEAD"));
        let branch = head.trim().strip_prefix("ref: ").map(str::to_owned);
        let head = branch.as_ref().map_or_else(
            || object_id(head.trim()),
            |branch| named.get(branch).cloned(),
        );
        Self { named, head }
    }

    pub fn tips(&self) -> BTreeSet<String> {
        self.named.values().cloned().collect()
    }

    /// Every object that a ref has ever pointed at, as far as the reflogs tell.
    pub fn logged(repository: &Repository) -> BTreeSet<String> {
        let mut files = BTreeSet::from([repository.own.join("logs/HEAD")]);
        files_under(&repository.common.join("logs"), &mut files);
        let mut ids = BTreeSet::new();
        for text in files.iter().filter_map(|path| text_of(path)) {
            ids.extend(
                text.lines()
                    .flat_map(|line| line.split(' ').take(2))
                    .filter_map(object_id),
            );
        }
        ids
    }
}
