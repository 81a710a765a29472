//! Telling an edit from a change that throws a person's uncommitted work away, as `git checkout -- .` does.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::item::{Item, lines};
use crate::effect::Verb;
use crate::gate::Context;
use crate::tools::files::seen;
use crate::tools::files::spare::{Spare, ids_of};
use crate::tools::git::Opened;

/// Whether nothing of what `old` has changed in `committed` is left in `new`.
fn drops_all_changes(committed: &[u8], old: &[u8], new: &[u8]) -> bool {
    let (committed, old, new) = (lines(committed), lines(old), lines(new));
    committed != old
        && old.difference(&committed).all(|added| !new.contains(added))
        && committed
            .difference(&old)
            .all(|removed| new.contains(removed))
}

/// For each file, whether it gets a content that git had before the command.
pub fn come_from_git(opened: &Opened, items: &[&mut Item]) -> io::Result<Vec<bool>> {
    let mut ids = Vec::new();
    for item in items {
        ids.push(match item.staged.after.sha256() {
            Some(_) => File::open(&item.source)
                .and_then(|file| ids_of(&opened.git, file.metadata()?.len(), file))?,
            None => Vec::new(),
        });
    }
    let found = opened.git.look_up(&ids.concat())?;
    Ok(ids
        .iter()
        .map(|ids| {
            ids.iter()
                .any(|id| found.contains_key(id) && !opened.is_new_object(id))
        })
        .collect())
}

/// For each file, whether git has put a version of its own there. A further edit in the same command hides that, and
/// then it shows in that all the uncommitted lines are gone.
fn are_reset(opened: &Opened, items: &[&mut Item], has_run_git: bool) -> io::Result<Vec<bool>> {
    let mut are_reset = come_from_git(opened, items)?;
    let Some(head) = opened.before().head.as_ref().filter(|_| has_run_git) else {
        return Ok(are_reset);
    };
    let name = |item: &Item| format!("{head}:{}", opened.name(&item.place.absolute()));
    let doubtful = items
        .iter()
        .zip(&are_reset)
        .filter(|(_, is_reset)| !**is_reset);
    let mut found = opened
        .git
        .look_up(&doubtful.map(|(item, _)| name(item)).collect::<Vec<_>>())?;
    found.retain(|_, (_, size)| *size < 1_000_000);
    let contents = opened
        .git
        .contents(&found.values().map(|(id, _)| id.clone()).collect::<Vec<_>>())?;
    for (item, is_reset) in items.iter().zip(&mut are_reset) {
        let committed = found.get(&name(item)).and_then(|(id, _)| contents.get(id));
        if let Some((committed, (old, new))) = committed
            .and_then(|committed| Some((committed, item.old_content().zip(item.new_content())?)))
        {
            *is_reset |= drops_all_changes(committed, &old, &new);
        }
    }
    Ok(are_reset)
}

/// Whether the command writes the file anew from what the run knew of it, over lines that a person has added since.
fn overwrites_unseen(item: &Item, overwritten: &[String], context: &Context) -> bool {
    overwritten
        .iter()
        .any(|name| item.place.path.ends_with(name) || item.place.absolute() == *name)
        && seen::has_missed_a_change(&item.place, None, context)
        && item
            .old_content()
            .zip(item.new_content())
            .is_none_or(|(old, new)| !lines(&old).is_subset(&lines(&new)))
}

/// `overwritten` are the files that the command's text writes to without reading them.
pub fn mark(
    items: &mut [Item],
    indexes_written: &[PathBuf],
    overwritten: &[String],
    spare: &mut Spare<'_>,
    context: &Context,
) {
    let mut by_repository = BTreeMap::<PathBuf, (Rc<Opened>, Vec<&mut Item>)>::new();
    let mut suspects = Vec::new();
    for item in items.iter_mut().filter(|item| {
        item.is_work() && item.staged.verb == Verb::Change && !item.staged.is_removal()
    }) {
        if overwrites_unseen(item, overwritten, context) {
            suspects.push(item);
        } else if let Some(opened) = spare.repositories.holding(&item.place.absolute()) {
            by_repository
                .entry(opened.git.repository.top.clone())
                .or_insert_with(|| (opened, Vec::new()))
                .1
                .push(item);
        }
    }
    for (opened, items) in by_repository.into_values() {
        let has_run_git = indexes_written.contains(&opened.git.repository.own);
        let are_reset = are_reset(&opened, &items, has_run_git)
            .unwrap_or_else(|_| vec![has_run_git; items.len()]);
        suspects.extend(
            items
                .into_iter()
                .zip(are_reset)
                .filter(|(_, is_reset)| *is_reset)
                .map(|(item, _)| item),
        );
    }
    // A change of the mode alone discards nothing.
    suspects.retain(|item| {
        item.old_content()
            .is_none_or(|old| Some(old) != item.new_content())
    });
    let answers = spare.sift(&suspects.iter().map(|item| &item.place).collect::<Vec<_>>());
    for (item, is_spare) in suspects.into_iter().zip(answers) {
        if !is_spare {
            item.staged.facts.risk = Some("it discards a person's uncommitted work".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_leaves_none_of_the_uncommitted_lines() {
        assert!(drops_all_changes(b"a\n", b"a\nmine\n", b"a\nthe agent's\n"));
        assert!(!drops_all_changes(
            b"a\n",
            b"a\nmine\ntwo\n",
            b"a\n  mine\r\n"
        ));
        assert!(!drops_all_changes(b"a\nb\n", b"a\n", b"c\n"));
        assert!(drops_all_changes(b"a\nb\n", b"a\n", b"a\nb\nc\n"));
    }
}
