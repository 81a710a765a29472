//! The operator's `undo`: choosing journal entries, and handing each to its back end.

use std::sync::Arc;

use crate::effect::{Outcome, Verb};
use crate::gate::desk::Person;
use crate::gate::{Backend, Context, Fault};
use crate::policy::Policy;
use crate::store::Store;
use crate::store::agent::Agent;
use crate::store::journal::Saved;
use crate::store::record::{Event, Record};
use crate::store::review::Row;

pub struct Undoable {
    pub saved: Saved,
    /// What undoing it does.
    pub description: String,
    backend: Arc<dyn Backend>,
    context: Arc<Context>,
}

/// One step, a whole run, or with neither the latest change. Newest first.
pub fn choose(
    store: &Store,
    run: Option<&str>,
    step: Option<u64>,
    policy: Option<&str>,
) -> Result<Vec<Undoable>, Fault> {
    let mut runs = store.journaled()?;
    runs.retain(|(name, steps)| run.is_none_or(|wanted| wanted == name) && !steps.is_empty());
    // Steps are approved out of order, so it is their time that counts.
    let latest_run =
        runs.iter().filter_map(|(name, _)| Some((store.journal_time(name)?, name))).max().map(|(_, name)| name.clone());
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
            run.or(latest_run.as_deref()).map(|run| format!(" in run {run}")),
        ]
        .into_iter()
        .flatten()
        .collect::<String>();
        return Err(Fault::Invalid(format!(
            "there is nothing to undo{which}: it changed nothing, cannot be undone, or is undone already. `halfhalt review` lists the changes"
        )));
    }
    let mut setups: Vec<(String, Arc<Context>)> = Vec::new();
    let prepare = |(_, run, step): (u64, &String, u64)| {
        let saved = store.saved(run, step)?;
        let recorded = saved.entry.policy.as_ref().map(|path| path.to_string_lossy().into_owned());
        let name =
            saved.entry.target.as_ref().and(policy.map(Into::into).or(recorded)).unwrap_or_else(|| "default".into());
        let context = match setups.iter().find(|(known, _)| *known == name) {
            Some((_, context)) => context.clone(),
            None => Context::for_operator(super::setup(
                Policy::load(&name, &super::VOCABULARY).map_err(Fault::Invalid)?,
                Arc::default(),
                store.root(),
            )),
        };
        setups.push((name, context.clone()));
        let backend = context.setup.backends.iter().find(|backend| backend.name() == saved.entry.backend).cloned();
        let backend =
            backend.ok_or_else(|| Fault::Failed(format!("step {step} was journaled by a newer halfhalt; upgrade")))?;
        Ok(Undoable { description: backend.describe_undo(&saved)?, saved, backend, context })
    };
    timed.into_iter().map(prepare).collect()
}

/// The changes of a run since `first` that have no journal entry, and so will stay.
pub fn lasting(store: &Store, first: &Undoable) -> Result<Vec<Row>, Fault> {
    let (entry, journaled) = (&first.saved.entry, store.journaled()?);
    let steps = journaled.iter().find(|(run, _)| *run == entry.run).map(|(_, steps)| steps.clone()).unwrap_or_default();
    // What a sandboxed command leaves unjournaled is build output.
    let stays = |change: &Row| {
        change.tool != "run_command"
            && change.effects.iter().any(|effect| !matches!(effect.verb, Verb::Read | Verb::Execute))
            && change.step.is_some_and(|step| steps.binary_search(&step).is_err())
    };
    let (mut found, mut is_since) = (Vec::new(), false);
    store.review_in_parts(&entry.run, crate::gate::desk::first_seq(store, &entry.run)?, |part| {
        for change in part.changes {
            is_since |= change.step == Some(entry.step);
            found.extend((is_since && !change.undone && stays(&change)).then_some(change));
        }
        Ok(())
    })?;
    Ok(found)
}

pub fn warning(lasting: &Row) -> String {
    format!(
        "Step {} cannot be undone: {}",
        lasting.step.unwrap_or_default(),
        crate::effect::text::one_line(&lasting.action)
    )
}

impl Undoable {
    pub async fn undo(self, store: &Store, person: &Person) -> Result<(), Fault> {
        let entry = &self.saved.entry;
        let base = Record {
            agent: Some(entry.agent.clone()),
            run: Some(entry.run.clone()),
            step: Some(entry.step),
            target: entry.target.clone(),
            action: Some(format!("undo {}", entry.action)),
            ..person.record(Event::Undo, &Agent::default())
        };
        let unsynced = store.lock()?.append_durable(base.clone())?;
        unsynced.sync()?;
        let undone = self.backend.undo(&self.saved, &self.context).await;
        let (outcome, result) = undone.as_ref().map_or_else(
            |fault| (Outcome::Failed, fault.to_string()),
            |()| (Outcome::Ran, self.description.replace('\n', "; ")),
        );
        store.lock()?.append(Record {
            outcome: Some(outcome),
            result: Some(self.context.setup.redactor().for_log(&result, 1000)),
            ..base
        })?;
        match undone {
            Ok(()) => Ok(self.saved.blobs.discard()?),
            Err(Fault::Stale(cause)) => Err(Fault::Failed(format!(
                "step {} was not undone, because {cause}. Undo later steps first, or mend it by hand",
                entry.step
            ))),
            Err(fault) => Err(Fault::Failed(format!("step {} was not undone: {fault}", entry.step))),
        }
    }
}
