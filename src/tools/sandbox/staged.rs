//! A finished command's changes, waiting to be judged, shown and applied.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::harvest::{Ledger, Staged};
use crate::effect::text::{count, one_line};
use crate::effect::{Class, Effect, Verb};
use crate::gate::{Context, Fault, Permit, Preview};
use crate::platform::Status;
use crate::store::content::Content;
use crate::tools::files::change::{self, Edit, Source};
use crate::tools::files::diff::Diff;
use crate::tools::files::node::{self, Node};
use crate::tools::files::workspace::{Place, Workspace, lock};

const DIFFED: usize = 20;
const DIFF_BYTES: u64 = 1_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes {
    pub scratch: PathBuf,
    pub roots: Vec<PathBuf>,
    pub staged: Vec<Staged>,
    /// What the command printed.
    pub output: String,
}

impl Changes {
    fn each<'a>(&'a self, workspace: &'a Workspace) -> impl Iterator<Item = (&'a Staged, Place)> {
        self.staged
            .iter()
            .filter_map(|staged| Some((staged, workspace.place(&self.roots.get(staged.root)?.join(&staged.path))?)))
    }

    fn source(&self, staged: &Staged) -> PathBuf {
        self.scratch.join(format!("upper{}", staged.root)).join(&staged.path)
    }

    pub fn effects<'a>(&'a self, workspace: &'a Workspace) -> impl Iterator<Item = Effect> {
        let effect = |(staged, place): (&Staged, Place)| {
            let effect = place.effect(staged.verb);
            // Such a link could stand in for a whole folder of files that other programs obey.
            let is_disguise = matches!(staged.after, Node::Link { .. })
                && !staged.is_output
                && staged.path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            if is_disguise {
                Effect { class: Class::WorldAffecting, ..effect }.noting("a link among configuration files")
            } else {
                effect
            }
        };
        self.each(workspace).filter(|(staged, _)| !staged.is_buried).map(effect)
    }

    pub fn check_unchanged(&self, workspace: &Workspace) -> Result<(), Fault> {
        if !self.scratch.exists() || !workspace.roots.iter().map(|root| &root.path).eq(&self.roots) {
            return Err(Fault::Stale("the command's saved changes are gone".into()));
        }
        let mut removed_from: HashMap<(usize, Option<&Path>), usize> = HashMap::new();
        for staged in self.staged.iter().filter(|staged| staged.after == Node::Absent) {
            *removed_from.entry((staged.root, staged.path.parent())).or_default() += 1;
        }
        for (staged, place) in self.each(workspace) {
            let is_emptied = staged.after == Node::Absent && staged.before.as_deref() == Some("folder");
            let has_grown = || {
                std::fs::read_dir(place.absolute()).into_iter().flatten().flatten().count()
                    != removed_from.get(&(staged.root, Some(&staged.path))).copied().unwrap_or(0)
            };
            if node::status(&place)?.as_ref().map(Status::stamp) != staged.before || (is_emptied && has_grown()) {
                return Err(Fault::Stale(format!("`{place}` has changed since the command ran")));
            }
        }
        Ok(())
    }

    /// As in "deletes 2 files, changes 1 file".
    pub fn tally(&self) -> String {
        let is_file = |staged: &&Staged| {
            !staged.is_output
                && !matches!(staged.after, Node::Folder { .. })
                && staged.before.as_deref() != Some("folder")
        };
        let parts = [Verb::Delete, Verb::Change, Verb::Create]
            .map(|verb| (verb, self.staged.iter().filter(is_file).filter(|staged| staged.verb == verb).count()));
        let parts: Vec<String> = parts
            .iter()
            .filter(|(_, files)| *files > 0)
            .map(|(verb, files)| format!("{verb}s {}", count(*files, "file")))
            .collect();
        match self.staged.iter().filter(|staged| staged.verb == Verb::Delete).count() {
            _ if !parts.is_empty() => parts.join(", "),
            0 => "changes only folders or ignored build output".into(),
            folders => format!("deletes {}", count(folders, "empty folder")),
        }
    }

    pub fn preview(&self, workspace: &Workspace, context: &Context) -> Result<Preview, Fault> {
        let judge = context.setup.judge_many();
        let asks = |staged: &Staged, place: &Place| {
            judge.verdict("run_command", None, &[place.effect(staged.verb)]).decision != crate::policy::Decision::Allow
        };
        let mut shown: Vec<_> = self
            .each(workspace)
            .filter(|(staged, _)| !staged.is_buried)
            .map(|(staged, place)| (!asks(staged, &place), staged, place))
            .filter(|(allowed, staged, _)| !allowed || !staged.is_output)
            .collect();
        shown.sort_by_cached_key(|&(allowed, staged, _)| (allowed, staged.path.starts_with(".git"), &staged.path));
        let mut details: String = shown
            .iter()
            .take(60)
            .map(|(allowed, staged, place)| {
                format!(
                    "- {} {}{}\n",
                    staged.verb,
                    one_line(&place.to_string()),
                    if *allowed { "" } else { "  <- asks" }
                )
            })
            .collect();
        details.extend(shown.len().checked_sub(61).map(|more| format!("and {} more\n", more + 1)));
        let load = |file: std::io::Result<std::fs::File>| {
            let mut bytes = Vec::new();
            file.and_then(|file| file.take(DIFF_BYTES).read_to_end(&mut bytes)).map(|_| bytes).unwrap_or_default()
        };
        for (_, staged, place) in shown.iter().filter(|(_, _, place)| context.may_read(&place.read())).take(DIFFED) {
            let after = if matches!(staged.after, Node::File { .. }) {
                load(std::fs::File::open(self.source(staged)))
            } else {
                Vec::new()
            };
            details += &Diff::of(
                &place.to_string(),
                &Content::of(&load(place.open())),
                &Content::of(&after),
                usize::MAX,
                context.setup.redactor(),
            )?
            .text;
        }
        let names: Vec<Place> = shown.iter().take(6).map(|(.., place)| place.clone()).collect();
        let headline =
            format!("{}: {}", self.tally(), crate::tools::files::tree::names(&names).replace("and 1 more", "…"));
        let permanent =
            shown.iter().all(|(_, staged, _)| staged.is_output).then(|| "ignored build output is not journaled".into());
        Ok(Preview {
            rows: 0,
            more_lines: 0,
            headline,
            details,
            permanent,
            fingerprint: self.scratch.to_string_lossy().into_owned(),
            saved: Some(serde_json::value::to_raw_value(self).map_err(|_| {
                Fault::Invalid("the command touches a name that is not UTF-8, so its changes cannot wait for approval; the user must rename that file first".into())
            })?),
        })
    }

    pub fn apply(&self, workspace: &Workspace, permit: &Permit) -> Result<(), Fault> {
        let _locks = lock(&workspace.roots.iter().map(|root| root.at("")).collect::<Vec<_>>())?;
        self.check_unchanged(workspace)?;
        let edit = |(staged, place): (&Staged, Place)| {
            let source = if matches!(staged.after, Node::File { .. }) {
                Source::File(self.source(staged))
            } else {
                Source::None
            };
            Edit { place, after: staged.after.clone(), source, journaled: !staged.is_output }
        };
        change::apply_each(|| Ok(self.each(workspace).map(edit).map(Ok)), None, permit)?;
        for (index, root) in workspace
            .roots
            .iter()
            .enumerate()
            .filter(|(index, _)| self.staged.iter().any(|staged| staged.root == *index && staged.is_output))
        {
            let mut ledger = Ledger::load(&permit.context.setup.state_dir, root);
            for staged in self.staged.iter().filter(|staged| staged.root == index && staged.is_output) {
                match node::status(&root.at(&staged.path))? {
                    Some(status) => ledger.stamps.insert(staged.path.clone(), status.stamp()),
                    None => ledger.stamps.remove(&staged.path),
                };
            }
            // Without it, the next run only asks more.
            let _ = ledger.save(&permit.context.setup.state_dir, root);
        }
        Ok(())
    }
}
