//! Whether a command leaves a person's commits, stashes or tags with no ref that leads to them.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::item::lines;
use crate::effect::text::shorten;
use crate::tools::files::own::Base;
use crate::tools::files::spare::{Spare, ids_of};
use crate::tools::git::{Change, Commit, Opened};

pub enum Fate {
    /// What is lost, in words.
    Lost(String),
    /// These files of the working tree are the only home of what the commits held.
    Kept(Vec<PathBuf>),
}

pub struct Inquiry<'a> {
    pub opened: &'a Opened,
    pub spare: &'a Spare<'a>,
    /// The content of a file of the working tree once the command's changes are applied.
    pub content_afterwards: &'a dyn Fn(&Path) -> Option<Vec<u8>>,
}

/// Whether `now` has what the step from `old` to `new` did.
fn has_change(old: &[u8], new: &[u8], now: &[u8]) -> bool {
    let (old, new, now) = (lines(old), lines(new), lines(now));
    match new.difference(&old).next() {
        Some(_) => new.difference(&old).all(|line| now.contains(line)),
        None => old.difference(&new).all(|line| !now.contains(line)),
    }
}

fn is_stash_name(name: &str) -> bool {
    name.starts_with("stash ") || name == "refs/stash" || name.to_lowercase().ends_with("autostash")
}

impl Inquiry<'_> {
    pub fn fate(&self) -> io::Result<Fate> {
        let (git, before, after) = (&self.opened.git, self.opened.before(), self.opened.after());
        let (mut dropped, tips) = (BTreeSet::new(), after.tips());
        for (name, id) in before
            .named
            .iter()
            .filter(|(name, id)| after.named.get(*name) != Some(id))
        {
            if name.starts_with("refs/tags/")
                && !self.spare.own().has_made(&git.repository.common.join(name))
            {
                return Ok(Fate::Lost(format!(
                    "it removes or moves the tag {}",
                    name.trim_start_matches("refs/tags/")
                )));
            }
            // A fetch gives those back.
            dropped.extend(
                (!name.starts_with("refs/remotes/") && !tips.contains(id)).then(|| id.clone()),
            );
        }
        let lost = git.commits(&dropped, &tips, 0)?;
        let Some(oldest) = lost.iter().map(|commit| commit.written).min() else {
            return Ok(Fate::Kept(Vec::new()));
        };
        // An amend, a rebase and a cherry-pick keep the author and the time.
        let others = git.commits(&tips, &dropped, oldest)?;
        let is_rewritten = |commit: &Commit| {
            others.iter().any(|other| {
                let is_amended =
                    self.opened.is_new_object(&other.id) && other.parents == commit.parents;
                other.author == commit.author && (other.subject == commit.subject || is_amended)
            })
        };
        let by_id: HashMap<&str, &Commit> = lost
            .iter()
            .map(|commit| (commit.id.as_str(), commit))
            .collect();
        let mut carriers = Vec::new();
        // A stash keeps untracked files in a commit of their own, which has no parent.
        let is_side = |commit: &Commit| {
            commit.parents.is_empty()
                && lost
                    .iter()
                    .any(|other| other.parents.get(2) == Some(&commit.id))
        };
        for tip in lost
            .iter()
            .filter(|commit| dropped.contains(&commit.id) || is_side(commit))
        {
            let row: Vec<&Commit> = std::iter::successors(Some(tip), |commit| {
                by_id.get(commit.parents.first()?.as_str()).copied()
            })
            .collect();
            let is_stash = is_side(tip)
                || before
                    .named
                    .iter()
                    .any(|(name, id)| *id == tip.id && is_stash_name(name));
            // A rebase leaves merges out.
            let is_rebased = !is_stash && row.iter().any(|commit| is_rewritten(commit));
            let is_accounted_for =
                |commit: &Commit| is_rebased && (is_rewritten(commit) || commit.parents.len() > 1);
            let Some(first_lost) = row.iter().find(|commit| !is_accounted_for(commit)) else {
                let amended = others
                    .iter()
                    .find(|other| other.author == tip.author && other.parents == tip.parents);
                match amended
                    .map(|amended| self.left_out(tip, amended))
                    .transpose()?
                    .flatten()
                {
                    Some(path) => {
                        return Ok(Fate::Lost(format!(
                            "it takes {} out of a commit, and no other has it",
                            path.display()
                        )));
                    }
                    None => continue,
                }
            };
            let base = row.last().and_then(|commit| commit.parents.first());
            let mut changes = git.difference(base.map(String::as_str), &tip.id)?;
            let is_own = row.iter().all(|commit| self.is_own(&commit.id));
            if is_own {
                changes = self.without_own(changes)?;
            }
            // A commit that changes no file still has a message.
            let is_only_words = changes.is_empty() && !is_own && !is_stash;
            if is_only_words || !self.is_in_working_tree(&changes)? {
                let what = if is_stash { "stash" } else { "commit" };
                return Ok(Fate::Lost(format!(
                    "it drops the {what} \"{}\", whose work is nowhere else",
                    shorten(&first_lost.subject, 80)
                )));
            }
            carriers.extend(
                changes
                    .into_iter()
                    .map(|change| git.repository.top.join(change.path)),
            );
        }
        Ok(Fate::Kept(carriers))
    }

    /// A person's file that `old` brought in, and that neither its amended form nor the working tree has.
    fn left_out(&self, old: &Commit, amended: &Commit) -> io::Result<Option<PathBuf>> {
        let git = &self.opened.git;
        let changes = git.difference(Some(&old.id), &amended.id)?;
        // With a new file beside it, it may have moved.
        if changes.iter().all(|change| change.new.is_some())
            || changes.iter().any(|change| change.old.is_none())
        {
            return Ok(None);
        }
        let mut brought = git.difference(old.parents.first().map(String::as_str), &old.id)?;
        brought.retain(|one| {
            changes
                .iter()
                .any(|change| change.new.is_none() && change.path == one.path)
        });
        brought
            .retain(|one| (self.content_afterwards)(&git.repository.top.join(&one.path)).is_none());
        let theirs = if self.is_own(&old.id) {
            self.without_own(brought)?
        } else {
            brought
        };
        Ok(theirs.into_iter().next().map(|change| change.path))
    }

    /// Whether the run made this object.
    pub fn is_own(&self, id: &str) -> bool {
        let (folder, name) = id.split_at_checked(2).unwrap_or_default();
        self.spare.own().has_made(
            &self
                .opened
                .git
                .repository
                .common
                .join("objects")
                .join(folder)
                .join(name),
        )
    }

    /// A commit of the run may hold a person's uncommitted work, as after `git add -A`. A path is free of that if all
    /// that the run ever found there is nothing, or in a commit that stays.
    fn without_own(&self, mut changes: Vec<Change>) -> io::Result<Vec<Change>> {
        let (opened, top) = (self.opened, &self.opened.git.repository.top);
        let names: Vec<String> = changes
            .iter()
            .map(|change| opened.name(&top.join(&change.path)))
            .collect();
        let kept = opened.versions_afterwards(&names)?;
        changes.retain(|change| {
            let path = top.join(&change.path);
            let is_kept = |base: &Base| match base {
                Base::Nothing => true,
                Base::File(blobs, blob) => {
                    let ids = blobs
                        .read(*blob)
                        .and_then(|content| ids_of(&opened.git, blob.length, content));
                    ids.into_iter()
                        .flatten()
                        .any(|id| kept.contains(&(path.clone(), id)))
                }
                Base::Other => false,
            };
            !self
                .spare
                .own()
                .trace(&path)
                .is_some_and(|trace| trace.earlier.iter().chain([&trace.base]).all(is_kept))
        });
        Ok(changes)
    }

    fn is_in_working_tree(&self, changes: &[Change]) -> io::Result<bool> {
        let git = &self.opened.git;
        for some in changes.chunks(50) {
            let ids: Vec<String> = some
                .iter()
                .flat_map(|change| [change.old.clone(), change.new.clone()])
                .flatten()
                .collect();
            let contents = git.contents(&ids)?;
            let content = |id: &Option<String>| {
                id.as_ref()
                    .and_then(|id| contents.get(id))
                    .map(Vec::as_slice)
            };
            for change in some {
                let is_there = match (
                    content(&change.new),
                    (self.content_afterwards)(&git.repository.top.join(&change.path)),
                ) {
                    (None, now) => change.new.is_none() && now.is_none(),
                    (Some(new), Some(now)) => {
                        has_change(content(&change.old).unwrap_or_default(), new, &now)
                    }
                    (Some(_), None) => false,
                };
                if !is_there {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_found_in_a_file_that_has_others_too() {
        assert!(has_change(b"a\n", b"a\nmine\n", b"upstream\na\nmine\n"));
        assert!(!has_change(b"a\n", b"a\nmine\n", b"a\n"));
        assert!(has_change(b"a\nb\n", b"a\n", b"a\nc\n"));
        assert!(!has_change(b"a\nb\n", b"a\n", b"a\nb\n"));
    }
}
