//! The operator's `undo`: choosing journal entries, and handing each to its back end.

use std::collections::HashMap;
use std::sync::Arc;

use crate::effect::Verb;
use crate::gate::{Backend, Fault, Gate, Setup, operator};
use crate::policy::Policy;
use crate::state::record::Person;
use crate::store::Store;
use crate::store::journal::Saved;
use crate::store::review::Row;

pub struct Undoable {
    pub saved: Saved,
    /// What undoing it does.
    pub description: String,
    backend: Arc<dyn Backend>,
    setup: Arc<Setup>,
}

/// One step, a whole run, or with neither the latest change. Newest first.
pub fn choose(
    store: &dyn Store,
    run: Option<&str>,
    step: Option<u64>,
    policy: Option<&str>,
) -> Result<Vec<Undoable>, Fault> {
    let mut runs = store.journaled()?;
    runs.retain(|(name, steps)| run.is_none_or(|wanted| wanted == name) && !steps.is_empty());
    // Steps are approved out of order, so it is their time that counts.
    let latest_run = runs
        .iter()
        .filter_map(|(name, _)| Some((store.journal_time(name)?, name)))
        .max()
        .map(|(_, name)| name.clone());
    let steps = runs
        .iter()
        .filter(|(name, _)| Some(name) == latest_run.as_ref())
        .flat_map(|(name, steps)| steps.iter().map(move |step| (name, *step)));
    let mut timed: Vec<_> = steps
        .filter(|(_, found)| step.is_none_or(|wanted| wanted == *found))
        .map(|(name, step)| Ok((store.saved(name, step)?.entry.time, name, step)))
        .collect::<Result<_, Fault>>()?;
    timed.sort_by(|a, b| b.cmp(a));
    timed.truncate(if run.is_some() { usize::MAX } else { 1 });
    if timed.is_empty() {
        let which = [
            step.map(|step| format!(" for step {step}")),
            run.or(latest_run.as_deref())
                .map(|run| format!(" in run {run}")),
        ]
        .into_iter()
        .flatten()
        .collect::<String>();
        return Err(Fault::Invalid(format!(
            "there is nothing to undo{which}: it changed nothing, cannot be undone, or is undone already. `halfhalt review` lists the changes"
        )));
    }
    let (mut setups, mut chosen) = (HashMap::<String, Arc<Setup>>::new(), Vec::new());
    for (_, run, step) in timed {
        let saved = store.saved(run, step)?;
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
            description: backend.describe_undo(&saved)?,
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
    // What a sandboxed command leaves unjournaled is build output.
    let stays = |change: &Row| {
        change.tool != "run_command"
            && change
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
