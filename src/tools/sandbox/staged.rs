//! A finished command's changes, waiting to be judged and applied.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::change::Staged;
use super::ledger::Ledger;
use crate::effect::text::count;
use crate::effect::{Class, Effect, Verb};
use crate::gate::{Context, EffectSet, Fault, LOGGED_EFFECTS, Permit};
use crate::platform::Status;
use crate::tools::files::change::{self, Edit, Source};
use crate::tools::files::node::{self, Node};
use crate::tools::files::workspace::{Place, Workspace, lock};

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
}

/// Writes down the changes as they are found.
pub struct Listing {
    scratch: PathBuf,
    file: Option<BufWriter<File>>,
    count: usize,
    files: HashMap<Verb, usize>,
    deletions: usize,
}

impl Listing {
    pub fn new(scratch: &Path) -> Self {
        Self {
            scratch: scratch.into(),
            file: None,
            count: 0,
            files: HashMap::new(),
            deletions: 0,
        }
    }

    pub fn add(&mut self, staged: &Staged) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(File::create_new(self.scratch.join(LIST))?)),
        };
        serde_json::to_writer(&mut *file, staged)?;
        self.count += 1;
        self.deletions += usize::from(staged.verb == Verb::Delete);
        let is_folder = if staged.after == Node::Absent {
            staged.was_folder()
        } else {
            staged.after.is_folder()
        };
        *self.files.entry(staged.verb).or_default() += usize::from(!staged.is_output && !is_folder);
        file.write_all(b"\n")
    }

    pub fn finish(self, workspace: &Workspace, output: String) -> io::Result<Changes> {
        self.file.map_or(Ok(()), |mut file| file.flush())?;
        let part = |verb| {
            Some(format!(
                "{verb}s {}",
                count(*self.files.get(&verb).filter(|files| **files > 0)?, "file")
            ))
        };
        let parts: Vec<String> = [Verb::Delete, Verb::Change, Verb::Create]
            .into_iter()
            .filter_map(part)
            .collect();
        let tally = match self.deletions {
            _ if !parts.is_empty() => parts.join(", "),
            0 => "changes only folders or ignored build output".into(),
            folders => format!("deletes {}", count(folders, "empty folder")),
        };
        let roots = workspace
            .roots
            .iter()
            .map(|root| root.path.clone())
            .collect();
        Ok(Changes {
            scratch: self.scratch,
            roots,
            count: self.count,
            tally,
            output,
        })
    }
}

fn effect_of(staged: &Staged, place: &Place) -> Effect {
    let effect = place.effect(staged.verb);
    // Such a link could stand in for a whole folder of files that other programs obey.
    let is_disguise = matches!(staged.after, Node::Link { .. })
        && !staged.is_output
        && staged
            .path
            .iter()
            .any(|name| name.as_encoded_bytes().starts_with(b"."));
    if is_disguise {
        Effect {
            class: Class::WorldAffecting,
            ..effect
        }
        .noting("a link among configuration files")
    } else {
        effect
    }
}

impl Changes {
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

    pub fn check_unchanged(&self, workspace: &Workspace) -> Result<(), Fault> {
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
            if has_grown || node::status(&place)?.as_ref().map(Status::stamp) != staged.before {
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
        self.check_unchanged(workspace)?;
        let edit = |(staged, place): (Staged, Place)| {
            let is_file = matches!(staged.after, Node::File { .. });
            let source = if is_file {
                Source::File(self.source(&staged))
            } else {
                Source::None
            };
            Edit {
                place,
                after: staged.after,
                source,
                journaled: !staged.is_output,
            }
        };
        change::apply_each(
            || Ok(self.each(workspace)?.map(|change| change.map(edit))),
            None,
            permit,
        )?;
        for (index, root) in workspace.roots.iter().enumerate() {
            // Without it, the next run only asks more.
            let _ = self.each(workspace).and_then(|changes| {
                let made = changes
                    .flatten()
                    .filter(|(staged, _)| staged.root == index && staged.is_output);
                let stamped = made.map(|(staged, place)| {
                    Ok((
                        staged.path,
                        node::status(&place)?.as_ref().map(Status::stamp),
                    ))
                });
                Ledger::of(&permit.context.guard.state_dir, root).update(stamped)
            });
        }
        Ok(())
    }
}
