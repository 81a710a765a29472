//! A finished command's changes, waiting to be judged and applied.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::change::Staged;
use crate::effect::text::count;
use crate::effect::{Effect, Verb};
use crate::gate::{Context, EffectSet, Fault, LOGGED_EFFECTS, Permit};
use crate::tools::files::change::Change;
use crate::tools::files::edit::{Edit, Expected, Source};
use crate::tools::files::node::{self, Node};
use crate::tools::files::workspace::{Place, Workspace, lock};
use crate::tools::files::{index, output_names, seen};
use crate::tools::git::Part;

/// In the scratch folder: each change as a line of JSON, in the order in which they apply.
const LIST: &str = "changes.jsonl";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub scratch: PathBuf,
    roots: Vec<PathBuf>,
    pub count: usize,
    /// As in "deletes 2 files, changes 1 file".
    pub tally: String,
    /// What the command printed.
    pub output: String,
    pub exit_status: Option<i32>,
    /// The files that are left as the only home of a person's work.
    pub carriers: Vec<String>,
    /// Those whose index the command wrote.
    pub git_folders: Vec<String>,
}

/// Such a link could stand in for a whole folder of files that other programs obey, such as `.github`.
fn is_disguise(staged: &Staged, place: &Place) -> bool {
    let is_installed = |name: &Path| {
        output_names::is_tool_folder(name) || name.to_string_lossy().starts_with(".venv")
    };
    let mut names = staged
        .path
        .iter()
        .map(Path::new)
        .take_while(|name| !is_installed(name));
    matches!(staged.after, Node::Link { .. })
        && !staged.is_output
        && (place.root.is_git_folder || names.any(|name| name.to_string_lossy().starts_with('.')))
}

pub fn effect_of(staged: &Staged, place: &Place) -> Effect {
    if staged.facts.is_branch_setting {
        // Under the file's own name, the rule for files that name programs would ask.
        return place
            .root
            .at(place.path.with_file_name("config#branch"))
            .effect(Verb::Change);
    }
    match staged
        .facts
        .risk
        .as_deref()
        .or(is_disguise(staged, place).then_some("a link among configuration files"))
    {
        Some(risk) => place.change(staged.verb, true).noting(risk),
        None => place.change(staged.verb, staged.loses_work()),
    }
}

/// What must be at a change's place for it to apply.
fn expected(staged: &Staged, place: &Place) -> Expected {
    let is_new_object = !staged.is_removal() && matches!(place.git_part(), Some((_, Part::Object)));
    match (staged.before.clone(), staged.facts.meanings.clone()) {
        // Others may make the same meanwhile, and nothing is lost.
        (None, _) if is_new_object || staged.after.is_folder() => Expected::Anything,
        _ if staged.is_output => Expected::Anything,
        (Some(stamp), Some((meaning, _))) => Expected::Index { stamp, meaning },
        (stamp, _) => Expected::Stamp(stamp),
    }
}

impl Changes {
    /// Writes the changes down in the scratch folder, where they wait.
    pub fn write<'a>(
        all: impl Iterator<Item = &'a Staged>,
        workspace: &Workspace,
        scratch: &Path,
    ) -> io::Result<Self> {
        let roots = workspace
            .roots
            .iter()
            .map(|root| root.path.clone())
            .collect();
        let mut changes = Self {
            scratch: scratch.into(),
            roots,
            ..Self::default()
        };
        let mut file = BufWriter::new(File::create_new(scratch.join(LIST))?);
        let (mut files, mut folders, mut has_git) = (HashMap::<Verb, usize>::new(), 0, false);
        for staged in all {
            serde_json::to_writer(&mut file, staged)?;
            file.write_all(b"\n")?;
            changes.count += 1;
            let starts_in_git = workspace
                .roots
                .get(staged.root)
                .is_some_and(|root| root.is_git_folder);
            let is_gits = Part::of(&staged.path, starts_in_git)
                .is_some_and(|(_, part)| part != Part::Other)
                && !staged.loses_work();
            let is_folder = if staged.is_removal() {
                staged.was_folder()
            } else {
                staged.after.is_folder()
            };
            has_git |= is_gits;
            folders += usize::from(is_folder && !is_gits && staged.verb == Verb::Delete);
            *files.entry(staged.verb).or_default() +=
                usize::from(!staged.is_output && !is_folder && !is_gits);
        }
        file.flush()?;
        let mut parts = Vec::new();
        for verb in [Verb::Delete, Verb::Change, Verb::Create] {
            parts.extend(
                files
                    .get(&verb)
                    .filter(|files| **files > 0)
                    .map(|files| format!("{verb}s {}", count(*files, "file"))),
            );
        }
        if parts.is_empty() && folders > 0 {
            parts.push(format!("deletes {}", count(folders, "empty folder")));
        }
        parts.extend(has_git.then(|| "updates git's own files".to_owned()));
        changes.tally = if parts.is_empty() {
            "changes only folders or build output".into()
        } else {
            parts.join(", ")
        };
        Ok(changes)
    }

    pub fn each<'a>(
        &'a self,
        workspace: &'a Workspace,
    ) -> io::Result<impl Iterator<Item = io::Result<(Staged, Place)>> + use<'a>> {
        let file = (self.count > 0)
            .then(|| File::open(self.scratch.join(LIST)))
            .transpose()?;
        Ok(file
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines())
            .map(|line| {
                let staged: Staged = serde_json::from_str(&line?)?;
                let place = self
                    .roots
                    .get(staged.root)
                    .and_then(|root| workspace.place(&root.join(&staged.path)));
                Ok((staged, place.ok_or(io::ErrorKind::InvalidData)?))
            }))
    }

    pub fn source(&self, staged: &Staged) -> PathBuf {
        self.scratch
            .join(format!("upper{}", staged.root))
            .join(&staged.path)
    }

    /// However many the changes are, the effects are few.
    pub fn effects(&self, workspace: &Workspace, context: &Context) -> io::Result<Vec<Effect>> {
        let (found_effects, mut effects) = (EffectSet::new(context), Vec::new());
        let judged =
            |inner: bool| {
                let is_skipped = move |staged: &Staged| {
                    staged.is_buried || inner != (staged.tree.is_some() && !staged.is_top)
                };
                io::Result::Ok(self.each(workspace)?.filter(move |change| {
                    !change.as_ref().is_ok_and(|(staged, _)| is_skipped(staged))
                }))
            };
        for change in judged(false)? {
            let (staged, place) = change?;
            found_effects.add_one_of_many(
                staged.tree.filter(|_| staged.was_folder()),
                effect_of(&staged, &place),
            );
        }
        for change in judged(true)? {
            let (staged, place) = change?;
            match staged.tree.filter(|_| effects.len() >= LOGGED_EFFECTS) {
                Some(tree) => found_effects.add_inner(tree, effect_of(&staged, &place)),
                None => effects.push(effect_of(&staged, &place)),
            }
        }
        effects.extend(found_effects.finish());
        effects.sort_by(|a, b| (a.resource.file(), a.verb).cmp(&(b.resource.file(), b.verb)));
        effects.dedup();
        Ok(effects)
    }

    pub fn check_unchanged(&self, workspace: &Workspace, state_dir: &Path) -> Result<(), Fault> {
        let gone = || Fault::Stale("the command's saved changes are gone".into());
        if !self.scratch.join(LIST).exists()
            || !workspace
                .roots
                .iter()
                .map(|root| &root.path)
                .eq(&self.roots)
        {
            return Err(gone());
        }
        let (mut removed_from, mut seen) = (HashMap::<PathBuf, usize>::new(), 0);
        for change in self.each(workspace)? {
            let (staged, place) = change.map_err(|_| gone())?;
            // A folder comes after all that it held.
            let has_grown = staged.after == Node::Absent && {
                let path = place.absolute();
                if let Some(parent) = path.parent().filter(|_| !staged.is_top) {
                    *removed_from.entry(parent.to_owned()).or_default() += 1;
                }
                staged.was_folder()
                    && std::fs::read_dir(&path)
                        .into_iter()
                        .flatten()
                        .flatten()
                        .count()
                        != removed_from.remove(&path).unwrap_or(0)
            };
            let is_as_judged =
                expected(&staged, &place).admits(&place, node::status(&place)?.as_ref(), state_dir);
            if (has_grown && !staged.is_output) || !is_as_judged {
                return Err(Fault::Stale(format!(
                    "`{place}` has changed since the command ran"
                )));
            }
            seen += 1;
        }
        if seen == self.count {
            Ok(())
        } else {
            Err(gone())
        }
    }

    pub fn apply(&self, workspace: &Workspace, permit: &Permit) -> Result<(), Fault> {
        let _locks = lock(
            &workspace
                .roots
                .iter()
                .map(|root| root.at(""))
                .collect::<Vec<_>>(),
        )?;
        let (context, state_dir) = (&permit.context, &permit.context.guard.state_dir);
        self.check_unchanged(workspace, state_dir)?;
        let (mut edits, mut seen_after) = (Vec::new(), Vec::new());
        for change in self.each(workspace)? {
            let (staged, place) = change?;
            let source = staged
                .after
                .sha256()
                .map_or(Source::None, |_| Source::File(self.source(&staged)));
            seen_after.push(
                !staged.is_output
                    && place.git_part().is_none()
                    && !seen::has_missed_a_change(&place, None, context),
            );
            edits.push(Edit {
                expected: expected(&staged, &place),
                is_journaled: !staged.is_output,
                is_ignored: staged.facts.is_ignored,
                is_new: staged.before.is_none(),
                carries_work: staged.facts.carries_work,
                meaning: staged.facts.meanings.map(|(_, after)| after),
                ..Edit::new(place, staged.after, source)
            });
        }
        let carried: Vec<Place> = self
            .carriers
            .iter()
            .filter_map(|path| workspace.place(path.as_ref()))
            .collect();
        Change {
            edits: &edits,
            carried: &carried,
            ..Change::default()
        }
        .apply(permit)?;

        for (edit, _) in edits.iter().zip(seen_after).filter(|(_, is_seen)| *is_seen) {
            seen::note_write(&edit.place, edit.after.sha256(), context);
        }
        index::refresh(
            &edits,
            self.git_folders.iter().map(Into::into).collect(),
            state_dir,
        );
        Ok(())
    }
}
