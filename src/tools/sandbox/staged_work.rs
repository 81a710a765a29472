//! Whether a command drops a person's work that is only in git's index.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::commits::Inquiry;
use super::item::lines;
use crate::tools::git::Version;

impl Inquiry<'_> {
    /// The first path whose staged lines would be in no commit, index or file once `index` is the index.
    pub fn unstaged_loss(&self, index: &Path) -> io::Result<Option<PathBuf>> {
        let (opened, git) = (self.opened, &self.opened.git);
        let kept: HashSet<String> = git
            .entries(index)?
            .into_iter()
            .map(|entry| entry.id)
            .collect();
        let mut dropped = git.entries(&git.repository.index())?;
        dropped
            .retain(|entry| !kept.contains(&entry.id) && !entry.is_unmerged && !entry.is_submodule);
        let versions = dropped.into_iter().map(|entry| Version {
            path: git.repository.top.join(entry.path),
            ids: vec![entry.id],
        });
        let mut versions: Vec<Version> = versions.collect();
        let mut are_committed = opened.can_give_back(&versions)?.into_iter();
        versions.retain(|version| {
            are_committed.next() != Some(true) && !version.ids.iter().any(|id| self.is_own(id))
        });

        let head = opened.before().head.as_deref().unwrap_or("none");
        for Version { path, ids } in versions {
            let committed = git
                .look_up(&[format!("{head}:{}", opened.name(&path))])?
                .into_values()
                .next()
                .map(|(id, _)| id);
            let contents = git.contents(&[ids.as_slice(), committed.as_slice()].concat())?;
            let content = |id: Option<&String>| {
                id.and_then(|id| contents.get(id))
                    .map_or(&[][..], Vec::as_slice)
            };
            // What the working tree has of it now is weighed there.
            let files = [
                super::item::small_file(&path),
                (self.content_afterwards)(&path),
            ]
            .map(Option::unwrap_or_default)
            .join(&b'\n');
            let (committed, in_files) = (lines(content(committed.as_ref())), lines(&files));
            let mut added = lines(content(ids.first()))
                .into_iter()
                .filter(|line| !committed.contains(line))
                .peekable();
            if added.peek().is_some() && added.all(|line| !in_files.contains(line)) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}
