//! From a finished command to its changes, each marked with what it would lose.

use std::collections::HashSet;
use std::path::PathBuf;

use super::harvest::Harvest;
use super::item::Item;
use super::masks::Masks;
use super::scratch::Scratch;
use super::staged::Changes;
use super::view::View;
use super::{discards, git_folder, moves, secrecy};
use crate::effect::Verb;
use crate::gate::{Context, Fault};
use crate::tools::files::spare::{Folders, Spare};
use crate::tools::files::workspace::Workspace;
use crate::tools::git::Part;

const MOST_NOTES: usize = 20;

/// What is known of a command that has ended.
pub struct Ran<'a> {
    pub started: jiff::Timestamp,
    pub workspace: &'a Workspace,
    pub scratch: &'a Scratch,
    pub view: &'a View,
    pub masks: &'a Masks,
    pub has_opened_hidden: bool,
    /// The files that its text writes to without reading them.
    pub overwritten: &'a [String],
}

impl Ran<'_> {
    /// Their `output` holds only the notes on them.
    pub fn changes(&self, context: &Context) -> Result<Changes, Fault> {
        self.view.clear_away(self.workspace, self.scratch)?;
        let (mut harvest, mut items) = (Harvest::new(self.started, self.view, context), Vec::new());
        for (index, root) in self.workspace.roots.iter().enumerate() {
            let upper = self.scratch.upper(index);
            harvest.pick(index, root, &upper)?;
            for staged in harvest.found.drain(..) {
                let (place, source) = (root.at(&staged.path), upper.join(&staged.path));
                items.push(Item {
                    git: place.git_part().filter(|_| !staged.is_output),
                    staged,
                    place,
                    source,
                });
            }
        }

        let mut spare = Spare::new(context);
        spare.repositories.stage(git_folder::stagings(&items));
        secrecy::check(
            &mut items,
            &mut harvest,
            (self.view, self.masks),
            self.has_opened_hidden,
            &mut spare,
            context,
        )?;
        let carriers = git_folder::weigh(
            &mut items,
            self.workspace,
            &mut spare,
            &context.guard.state_dir,
        );
        mark_spare_files(&mut items, &mut spare);
        moves::recognise(&mut items);
        mark_spare_folders(&mut items, &spare);
        discards::mark(
            &mut items,
            &harvest.indexes_written,
            self.overwritten,
            &mut spare,
            context,
        );
        put_git_last(&mut items);

        let mut changes = Changes::write(
            items.iter().map(|item| &item.staged),
            self.workspace,
            &self.scratch.path,
        )?;
        changes.carriers = carriers
            .iter()
            .map(|path| path.to_string_lossy().into_owned())
            .collect();
        changes.git_folders = harvest
            .indexes_written
            .iter()
            .map(|path| path.to_string_lossy().into_owned())
            .collect();
        for name in harvest.left_out.iter().take(MOST_NOTES) {
            changes.output += &format!(
                "\n[{name} is left out: it would be a copy of a hidden file, which stays where it is]"
            );
        }
        for name in harvest.split.iter().take(MOST_NOTES) {
            changes.output += &format!(
                "\n[{name} was a hard link, and is split from its other names, which keep the old content]"
            );
        }
        Ok(changes)
    }
}

fn mark_spare_files(items: &mut [Item], spare: &mut Spare<'_>) {
    let is_open = |item: &&mut Item| {
        item.staged.loses_work() && item.staged.facts.risk.is_none() && !item.staged.was_folder()
    };
    let removed: Vec<&mut Item> = items.iter_mut().filter(is_open).collect();
    let answers = spare.sift(&removed.iter().map(|item| &item.place).collect::<Vec<_>>());
    for (item, is_spare) in removed.into_iter().zip(answers) {
        // A later commit may need an object, though the run made it.
        let is_in_use = item.git.as_ref().is_some_and(|(folder, part)| {
            *part == Part::Object && !spare.own().has_made(&folder.join("HEAD"))
        });
        item.staged.facts.is_spare = is_spare && !is_in_use;
    }
}

/// A folder goes the way of what it held. Each comes after all that it held.
fn mark_spare_folders(items: &mut [Item], spare: &Spare<'_>) {
    let (mut folders, mut vacated) = (Folders::default(), HashSet::<PathBuf>::new());
    for Item {
        staged, place, git, ..
    } in items.iter_mut().filter(|item| item.staged.is_removal())
    {
        let path = place.absolute();
        if staged.was_folder() && staged.verb == Verb::Delete {
            let held = folders.held_only_spare(&path);
            let is_gits = git.is_some() && staged.facts.is_spare;
            let is_vital = git.is_some() && !is_gits && !spare.own().has_made(&path);
            staged.facts.is_spare =
                !is_vital && held.unwrap_or_else(|| is_gits || spare.is_spare_when_empty(&path));
            if vacated.contains(&path) && held == Some(true) {
                (staged.verb, staged.facts.is_spare) = (Verb::Change, true);
            }
        }
        folders.note(&path, !staged.loses_work());
        if staged.verb == Verb::Change && !staged.is_output {
            vacated.extend(path.parent().map(Into::into));
        }
    }
}

/// At no moment may the index or a ref name an object that is not there, as a person's git could look just then.
fn put_git_last(items: &mut [Item]) {
    // If the whole store goes, so may the folders above it, and those must be empty by then.
    let is_tidying = !items.iter().any(|item| {
        item.staged.is_removal() && item.git.is_some() && item.place.path.ends_with("objects")
    });
    items.sort_by_cached_key(|item| match (&item.git, item.staged.is_removal()) {
        (Some((_, Part::Index)), false) => 1,
        (Some((folder, Part::Ref)), false) if item.place.absolute() == folder.join("HEAD") => 1,
        (Some((_, Part::Object)), true) if is_tidying => 2,
        _ => 0,
    });
}
