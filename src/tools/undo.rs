//! The operator's `undo`: choosing journal entries, and handing each to its back end.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::images::Images;
use crate::effect::Verb;
use crate::gate::{Backend, Fault, Gate, Setup, operator};
use crate::policy::Policy;
use crate::state::record::{Person, Record};
use crate::store::Store;
use crate::store::journal::Saved;
use crate::store::review::Row;

const NOTHING: &str = "it changed nothing, cannot be undone, or is undone already. `halfhalt review` lists the changes";

#[derive(Clone, Copy)]
pub enum Steps {
    Latest,
    One(u64),
    All,
}

pub struct Undoable {
    pub saved: Saved,
    /// What undoing it does.
    pub description: String,
    backend: Arc<dyn Backend>,
    setup: Arc<Setup>,
}

/// The project of a run's entry. One from an older release tells it only by its files.
fn project(saved: &Saved) -> Option<PathBuf> {
    saved.entry.project.clone().or_else(|| {
        let images = Images::of(saved).ok()??;
        let first = images
            .entries(&saved.blobs)
            .ok()?
            .into_iter()
            .next()
            .map(|image| image.spot);
        Some(first.or(images.moved.map(|(from, _)| from))?.root)
    })
}

/// The run that has last changed something in the project of `folder`. A run without a workspace belongs to any.
pub fn latest_run(store: &dyn Store, folder: &Path) -> Result<String, Fault> {
    let mut runs = Vec::new();
    for (run, steps) in store.journaled()? {
        if let Some(step) = steps.last() {
            runs.push((
                store.journal_time(&run),
                project(&store.saved(&run, *step)?),
                run,
            ));
        }
    }
    runs.sort();
    let projects = || runs.iter().filter_map(|(_, project, _)| project.as_ref());
    let below: BTreeSet<&PathBuf> = projects()
        .filter(|project| project.starts_with(folder))
        .collect();
    // The innermost one around the folder, or else the only one in it.
    let own = projects()
        .filter(|project| folder.starts_with(project))
        .max()
        .or(below.first().copied().filter(|_| below.len() == 1));
    let latest = runs
        .iter()
        .rev()
        .find(|(_, project, _)| project.is_none() || project.as_ref() == own);
    latest.map(|(.., run)| run.clone()).ok_or_else(|| {
        Fault::Invalid(match runs.last() {
            Some((_, Some(project), run)) => format!(
                "there is nothing to undo in {}. The latest change was in {}: run `undo` there, or name its run with --run {run}",
                folder.display(),
                project.display()
            ),
            _ => format!("there is nothing to undo: {NOTHING}"),
        })
    })
}

/// One step of a run, or all of them, newest first.
pub fn choose(
    store: &dyn Store,
    run: &str,
    steps: Steps,
    policy: Option<&str>,
) -> Result<Vec<Undoable>, Fault> {
    let is_known = store.journaled()?.iter().any(|(name, _)| name == run);
    let mut entries = if is_known {
        store.run_journal(run)?
    } else {
        Vec::new()
    };
    entries.reverse();
    // A step that changed only build output is an undo's turn, so that no older step is undone in its place.
    if entries.iter().all(|saved| {
        Images::of(saved).is_ok_and(|images| images.is_some_and(|images| images.is_empty()))
    }) {
        entries.clear();
    }
    match steps {
        Steps::All => {}
        Steps::Latest => entries.truncate(1),
        Steps::One(step) => entries.retain(|saved| saved.entry.step == step),
    }
    if entries.is_empty() {
        let step = if let Steps::One(step) = steps {
            format!(" for step {step}")
        } else {
            String::new()
        };
        return Err(Fault::Invalid(format!(
            "there is nothing to undo{step} in run {run}: {NOTHING}"
        )));
    }
    prepare(store, entries, policy)
}

/// Rolls back the changes that a kill or a power cut has left half made.
pub async fn recover(store: &Arc<dyn Store>) -> Result<(), Fault> {
    for unfinished in store.interrupted()? {
        for step in prepare(&**store, vec![unfinished.saved.clone()], None)? {
            step.undo(
                store,
                &Person {
                    name: "halfhalt".into(),
                    via: "recovery",
                    is_operator: true,
                },
            )
            .await?;
        }
    }
    Ok(())
}

fn prepare(
    store: &dyn Store,
    entries: Vec<Saved>,
    policy: Option<&str>,
) -> Result<Vec<Undoable>, Fault> {
    let (mut setups, mut chosen) = (HashMap::<String, Arc<Setup>>::new(), Vec::new());
    for saved in entries {
        let step = saved.entry.step;
        let recorded = saved
            .entry
            .policy
            .as_ref()
            .map(|path| path.to_string_lossy().into_owned());
        // A step in the workspace needs no policy, so it can be undone after its policy is gone.
        let name = saved
            .entry
            .target
            .as_ref()
            .and(policy.map(Into::into).or(recorded))
            .unwrap_or_else(|| "default".into());
        let setup = match setups.get(&name) {
            Some(setup) => setup.clone(),
            None => super::setup(
                Policy::load(&name, &super::VOCABULARY).map_err(Fault::Invalid)?,
                Arc::default(),
                store.root(),
            ),
        };
        setups.insert(name, setup.clone());
        let backend = setup
            .backends
            .iter()
            .find(|backend| backend.name() == saved.entry.backend)
            .cloned();
        let backend = backend.ok_or_else(|| {
            Fault::Failed(format!(
                "step {step} was journaled by a newer halfhalt; upgrade"
            ))
        })?;
        chosen.push(Undoable {
            description: backend.describe_undo(&saved, store.root())?,
            saved,
            backend,
            setup,
        });
    }
    Ok(chosen)
}

/// The changes of a run since `first` that have no journal entry, and so will stay.
pub fn lasting(store: &dyn Store, first: &Undoable) -> Result<Vec<Row>, Fault> {
    let (entry, journaled) = (&first.saved.entry, store.journaled()?);
    let steps = journaled
        .iter()
        .find(|(run, _)| *run == entry.run)
        .map(|(_, steps)| steps.clone())
        .unwrap_or_default();
    let stays = |change: &Row| {
        change
            .effects
            .iter()
            .any(|effect| !matches!(effect.verb, Verb::Read | Verb::Execute))
            && change
                .step
                .is_some_and(|step| steps.binary_search(&step).is_err())
    };
    let changes = store
        .review(&entry.run, operator::first_seq(store, &entry.run)?)?
        .changes;
    let since = changes
        .into_iter()
        .skip_while(|change| change.step != Some(entry.step));
    Ok(since
        .filter(|change| !change.undone && stays(change))
        .collect())
}

/// The latest change of the same agent, if a later run made it and it has no journal entry.
pub fn lasting_in_later_run(store: &dyn Store, step: &Undoable) -> Result<Option<Record>, Fault> {
    let entry = &step.saved.entry;
    let is_change = |record: &Record| {
        record.agent.as_ref() == Some(&entry.agent) && record.may_have_changed_something()
    };
    let Some(latest) = store.find_last(&entry.agent, &is_change)? else {
        return Ok(None);
    };
    let Some(run) = latest.run.as_ref().filter(|run| **run != entry.run) else {
        return Ok(None);
    };

    let is_undone = store
        .review(run, operator::first_seq(store, run)?)?
        .changes
        .last()
        .is_some_and(|change| change.undone);
    let has_entry = latest
        .step
        .is_some_and(|step| store.saved(run, step).is_ok());
    Ok((!is_undone && !has_entry).then_some(latest))
}

pub fn warning(lasting: &Row) -> String {
    format!(
        "Step {} cannot be undone: {}",
        lasting.step.unwrap_or_default(),
        crate::effect::text::one_line(&lasting.action)
    )
}

impl Undoable {
    pub async fn undo(self, store: &Arc<dyn Store>, person: &Person) -> Result<(), Fault> {
        let gate = Gate {
            setup: self.setup,
            store: store.clone(),
            agent: self.saved.entry.agent.clone(),
        };
        gate.undo(self.backend, self.saved, person).await
    }
}
