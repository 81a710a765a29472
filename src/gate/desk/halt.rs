//! Halting a run, and letting it go on.

use std::io;

use super::Person;
use crate::gate::halt_of;
use crate::store::agent::{Agent, ApprovalState, Cause, Halt, Run};
use crate::store::record::{Event, Record};
use crate::store::{Locked, Store, now, random_id};

#[derive(Clone, Debug, Default)]
pub struct Resume {
    pub steps: Option<u64>,
    pub release_holds: bool,
    pub fresh_run: bool,
}

fn drop_holds(state: &mut Agent) {
    state.holds.clear();
    state.approvals.retain(|approval| matches!(approval.state, ApprovalState::Waiting | ApprovalState::Approved));
}

/// Any halt stays.
pub fn release_holds(store: &Store, agent: &str, person: &Person) -> io::Result<()> {
    let mut locked = store.lock()?;
    require_agent(store, agent)?;
    let record = person.record(Event::Resume, &locked.agent(agent)?.0);
    locked.append(Record { action: Some("holds released".into()), ..record })?;
    locked.update(agent, drop_holds)
}

/// Halts one agent, or with `None` all, present and future.
pub fn halt(store: &Store, agent: Option<&str>, note: Option<&str>, person: &Person) -> io::Result<()> {
    let mut locked = store.lock()?;
    let Some(agent) = agent else {
        locked.set_halted_since(now())?;
        return locked.append(Record {
            action: Some("halt all agents".into()),
            note: note.map(Into::into),
            ..person.record(Event::Halt, &Agent::default())
        });
    };
    require_agent(store, agent)?;
    let reason = format!("the operator has halted this run{}", note.map_or(".".into(), |note| format!(": {note}")));
    impose(&mut locked, agent, Halt { cause: Cause::Operator, id: random_id(6)?, reason }, Some(person))
}

/// Halts a run, unless a weightier halt is in force.
pub(in crate::gate) fn impose(
    locked: &mut Locked<'_>,
    agent: &str,
    halt: Halt,
    person: Option<&Person>,
) -> io::Result<()> {
    let (state, _) = locked.agent(agent)?;
    let weight = |halt: &Halt| matches!(halt.cause, Cause::Operator | Cause::Upstream | Cause::Refusal);
    if state.run.halt.as_ref().is_some_and(|old| weight(old) && halt.cause != Cause::Operator) {
        return Ok(());
    }
    let base = person.map_or_else(
        || Record {
            event: Event::Halt,
            agent: Some(agent.into()),
            run: Some(state.run.id.clone()),
            ..Record::default()
        },
        |person| person.record(Event::Halt, &state),
    );
    let record = Record {
        id: Some(halt.id.clone()),
        rule: Some(halt.cause.to_string()),
        action: Some(halt.reason.clone()),
        ..base
    };
    locked.update(agent, |state| state.run.halt = Some(halt))?;
    locked.append(record)
}

/// Lifts the halt of one agent, or with `None` every halt. Returns the agents that it changed.
pub fn resume(store: &Store, agent: Option<&str>, how: &Resume, person: &Person) -> io::Result<Vec<String>> {
    let mut locked = store.lock()?;
    agent.map(|agent| require_agent(store, agent)).transpose()?;
    let (all_halted, mut resumed) = (locked.halted_since(), Vec::new());
    for name in store.agent_names()?.into_iter().filter(|name| agent.is_none_or(|agent| agent == name)) {
        let (state, _) = locked.agent(&name)?;
        if halt_of(&locked, &state).is_none() && how.steps.is_none() && !how.release_holds && !how.fresh_run {
            continue;
        }
        let out_of_steps = state.run.halt.as_ref().is_some_and(|halt| halt.cause == Cause::Budget);
        let steps = how.steps.unwrap_or(if out_of_steps { state.run.budget } else { 0 });
        let extras = [
            (steps > 0, format!(", {steps} more steps")),
            (how.release_holds, ", holds released".into()),
            (how.fresh_run, ", fresh run".into()),
        ];
        let extras: String = extras.into_iter().filter(|(wanted, _)| *wanted).map(|(_, text)| text).collect();
        locked.append(Record { action: Some(format!("resume{extras}")), ..person.record(Event::Resume, &state) })?;
        locked.update(&name, |state| {
            (state.run.halt, state.resumed_from, state.run.extra_steps) =
                (None, all_halted, state.run.extra_steps.saturating_add(steps));
            state.run.offences.clear();
            if how.release_holds {
                drop_holds(state);
            }
            if how.fresh_run {
                state.run = Run::default();
                state.approvals.clear();
            }
        })?;
        // The run goes on from here, however long it stood still.
        let (_, mut meter) = locked.agent(&name)?;
        (meter.last_call, meter.repeats, meter.recent) = (now(), 0, [0; 7]);
        locked.save_meter(&name, &meter)?;
        resumed.push(name);
    }
    if agent.is_none() && all_halted > 0 {
        locked.set_halted_since(0)?;
        locked.append(Record {
            action: Some("resume all agents".into()),
            ..person.record(Event::Resume, &Agent::default())
        })?;
    }
    Ok(resumed)
}

fn require_agent(store: &Store, agent: &str) -> io::Result<()> {
    let names = store.agent_names()?;
    match names.iter().any(|name| name == agent) {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "no agent `{agent}` has made a call; the agents are: {}",
            if names.is_empty() { "none".into() } else { names.join(", ") }
        ))),
    }
}
