//! What people do: answer, grant, halt and resume. No tool leads here.

use std::io;

use super::halt_of;
use crate::effect::{Outcome, Overlap, Resource, Verb};
use crate::store::agent::{Agent, Approval, ApprovalState, Cause, Grant, Halt, Run};
use crate::store::record::{Answer, Event, Record};
use crate::store::{Locked, SECOND, Store, now, random_id};

/// Retries and reroutes that halt a run's changes.
pub const OFFENCES: usize = 3;
const NONCE_LENGTH: usize = 26;

/// Who acts, and through what.
#[derive(Clone, Debug)]
pub struct Person {
    pub name: String,
    pub via: &'static str,
    /// The operator's word is final. That of a host's dialog is not.
    pub is_operator: bool,
}

impl Person {
    pub fn operator(via: &'static str) -> Self {
        Self { name: crate::platform::account::operator_name(), via, is_operator: true }
    }

    pub fn record(&self, event: Event, agent: &Agent) -> Record {
        let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Record {
            event,
            agent: known(&agent.name),
            run: known(&agent.run.id),
            by: Some(self.name.clone()),
            via: Some(self.via.into()),
            ..Record::default()
        }
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Pending {
    pub agent: String,
    pub approval: Approval,
    pub prompt: String,
}

/// How far "calls like this" reach.
#[derive(Clone, Debug)]
pub struct Leave {
    pub seconds: u64,
    pub calls: Option<u64>,
    /// The folders that the files lie in, not only the files.
    pub folder: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Resume {
    pub steps: Option<u64>,
    pub release_holds: bool,
    pub fresh_run: bool,
}

pub struct Standing {
    pub agent: std::sync::Arc<Agent>,
    pub steps: u64,
    pub halt: Option<Halt>,
    /// Where the audit log ended at this time.
    pub last_seq: u64,
}

/// Each agent that has made a call.
pub fn agents(store: &Store) -> io::Result<Vec<Standing>> {
    let mut locked = store.lock()?;
    let standing = |name: String| {
        locked.agent(&name).map(|(agent, meter)| Standing {
            halt: halt_of(&locked, &agent),
            agent,
            steps: meter.steps,
            last_seq: locked.next_seq() - 1,
        })
    };
    store.agent_names()?.into_iter().map(standing).collect()
}

/// A number no later than that of the run's first record.
pub fn first_seq(store: &Store, run: &str) -> io::Result<u64> {
    Ok(agents(store)?.iter().find(|state| state.agent.run.id == run).map_or(0, |state| state.agent.run.first_seq))
}

/// The approvals that a person can still give, oldest first.
pub fn pending(store: &Store) -> io::Result<Vec<Pending>> {
    let mut locked = store.lock()?;
    let mut found = Vec::new();
    for name in store.agent_names()? {
        for approval in locked.agent(&name)?.0.open_approvals() {
            found.push(Pending {
                agent: name.clone(),
                approval: approval.clone(),
                prompt: store.request(&approval.id)?.prompt,
            });
        }
    }
    found.sort_by_key(|pending| pending.approval.created);
    Ok(found)
}

/// Records an answer. It fails if the approval is no longer open to this person.
pub fn answer(
    store: &Store,
    agent: &str,
    id: &str,
    answer: Answer,
    person: &Person,
    note: Option<String>,
) -> io::Result<()> {
    let mut locked = store.lock()?;
    let (state, _) = locked.agent(agent)?;
    let is_open = |approval: &&Approval| match approval.state {
        ApprovalState::Waiting => person.is_operator || answer != Answer::Approved || !approval.operator_only,
        ApprovalState::HostDeclined => person.is_operator,
        ApprovalState::Approved => person.is_operator && answer == Answer::Declined,
        ApprovalState::Declined => false,
    };
    let approval = state.approval(id).filter(is_open).ok_or_else(|| io::Error::other(format!("approval {id} is no longer open: it was answered, used or has expired; `halfhalt pending` lists the open ones")))?;
    let note = note.map(|note| super::Redactor::default().for_log(&note, 1000)).filter(|note| !note.trim().is_empty());
    let record = Record {
        run: Some(approval.run.clone()),
        step: Some(approval.step),
        tool: Some(approval.tool.clone()),
        action: Some(approval.action.clone()),
        id: Some(id.into()),
        answer: Some(answer),
        note: note.clone(),
        ..person.record(Event::Approval, &state)
    };
    locked.append(record)?;
    let new_state = match answer {
        Answer::Approved => ApprovalState::Approved,
        Answer::Declined if person.is_operator => ApprovalState::Declined,
        Answer::Declined => ApprovalState::HostDeclined,
        Answer::NoAnswer | Answer::CouldNotAsk => return Ok(()),
    };
    locked.update(agent, |state| {
        for approval in state.approvals.iter_mut().filter(|approval| approval.id == id) {
            (approval.state, approval.told, approval.dialog) = (new_state, false, None);
            approval.note.clone_from(&note);
        }
        if answer == Answer::Approved {
            state.run.offences.retain(|offence| offence != id);
            let pardoned = state.run.offences.len() < OFFENCES;
            state.run.halt.take_if(|halt| {
                (halt.cause == Cause::Offences && pardoned) || (halt.cause == Cause::Refusal && halt.id == id)
            });
        } else {
            state
                .holds
                .iter_mut()
                .filter(|hold| hold.id == id)
                .for_each(|hold| (hold.outcome, hold.final_word) = (Outcome::Declined, person.is_operator));
        }
    })?;
    if answer == Answer::Declined && approval.halt_on_refusal {
        impose(
            &mut locked,
            agent,
            Halt {
                cause: Cause::Refusal,
                id: id.into(),
                reason: format!("step {} was declined, and this policy halts the run at any refusal.", approval.step),
            },
            None,
        )?;
    }
    Ok(())
}

/// Lets dialogs answer an approval along with the call that has this digest. Returns the nonce that they must bring.
pub fn open_dialog(store: &Store, agent: &str, id: &str, digest: &str) -> io::Result<String> {
    let fresh = random_id(NONCE_LENGTH)?;
    store.lock()?.update(agent, |state| {
        let Some(approval) = state.approvals.iter_mut().find(|approval| approval.id == id) else { return fresh };
        let dialog = approval.dialog.get_or_insert(fresh);
        dialog.push_str(if dialog.contains(digest) { "" } else { digest });
        dialog.chars().take(NONCE_LENGTH).collect()
    })
}

/// Uses up an approval's dialogs. `digest` is that of the call which brings the answer.
pub fn close_dialog(store: &Store, agent: &str, id: &str, nonce: &str, digest: &str) -> io::Result<bool> {
    let fits = |dialog: &mut String| {
        dialog.split_at_checked(NONCE_LENGTH).is_some_and(|(known, digests)| known == nonce && digests.contains(digest))
    };
    store.lock()?.update(agent, |state| {
        let approval = state.approvals.iter_mut().find(|approval| approval.id == id);
        approval.and_then(|approval| approval.dialog.take_if(fits)).is_some()
    })
}

/// The grant that "calls like this" would be.
pub fn draft_grant(approval: &Approval, leave: &Leave) -> io::Result<Grant> {
    if approval
        .effects
        .iter()
        .any(|effect| effect.verb == Verb::Unknown && !matches!(effect.resource, Resource::Program { .. }))
        || ["hold", "untrusted-source"].contains(&approval.rule.as_str())
    {
        return Err(io::Error::other(
            "there are no calls like this one: it is not understood, or follows a refusal or an untrusted source. Approve it alone",
        ));
    }
    let parent = |path: &str| path.rsplit_once('/').map_or(path, |(folder, _)| folder).to_owned();
    let widen = |resource: &Resource| match resource {
        Resource::File { path, root } if leave.folder => Resource::File { path: parent(path), root: *root },
        Resource::HostPath { target, path } if leave.folder => {
            Resource::HostPath { target: target.clone(), path: parent(path) }
        }
        other => other.clone(),
    };
    let mut scope: Vec<(Verb, Resource)> = Vec::new();
    for effect in &approval.effects {
        let resource = widen(&effect.resource);
        if !scope.iter().any(|(verb, wider)| *verb == effect.verb && within(wider, &resource)) {
            scope.push((effect.verb, resource));
        }
    }
    let until = now().saturating_add(leave.seconds.saturating_mul(SECOND));
    Ok(Grant {
        id: random_id(6)?,
        tool: approval.tool.clone(),
        class: approval.class,
        rule: approval.rule.clone(),
        scope,
        until,
        calls_left: leave.calls,
    })
}

/// Whether a grant's scope takes in a resource. A program must be the very same command.
pub(super) fn within(scope: &Resource, resource: &Resource) -> bool {
    match scope {
        Resource::File { .. } | Resource::HostPath { .. } => {
            scope.target() == resource.target() && scope.contains(resource) == Overlap::Certain
        }
        _ => scope == resource,
    }
}

pub fn grant(store: &Store, agent: &str, grant: Grant, person: &Person) -> io::Result<()> {
    let mut locked = store.lock()?;
    let record = Record {
        id: Some(grant.id.clone()),
        tool: Some(grant.tool.clone()),
        action: Some(format!("grant {grant}")),
        ..person.record(Event::Grant, &locked.agent(agent)?.0)
    };
    locked.append(record)?;
    locked.update(agent, |state| state.grants.push(grant))
}

pub fn grants(store: &Store) -> io::Result<Vec<(String, Grant)>> {
    let mut locked = store.lock()?;
    let mut found = Vec::new();
    for name in store.agent_names()? {
        found.extend(
            locked
                .agent(&name)?
                .0
                .grants
                .iter()
                .filter(|grant| grant.until > now())
                .map(|grant| (name.clone(), grant.clone())),
        );
    }
    Ok(found)
}

pub fn revoke(store: &Store, id: &str, person: &Person) -> io::Result<()> {
    let (agent, grant) = grants(store)?
        .into_iter()
        .find(|(_, grant)| grant.id == id)
        .ok_or_else(|| io::Error::other(format!("no grant {id}; `halfhalt grants` lists them")))?;
    let mut locked = store.lock()?;
    locked.update(&agent, |state| state.grants.retain(|grant| grant.id != id))?;
    let record = Record {
        id: Some(id.into()),
        action: Some(format!("revoke {grant}")),
        ..person.record(Event::Grant, &locked.agent(&agent)?.0)
    };
    locked.append(record)
}

/// Takes back all that an agent was granted or has had approved, so that none of it passes to a new one of its name.
pub fn withdraw(store: &Store, agent: &str, person: &Person) -> io::Result<()> {
    grants(store)?
        .iter()
        .filter(|(name, _)| name == agent)
        .try_for_each(|(_, grant)| revoke(store, &grant.id, person))?;
    if !store.agent_names()?.iter().any(|name| name == agent) {
        return Ok(());
    }
    store.lock()?.update(agent, |state| state.approvals.retain(|approval| approval.state == ApprovalState::Declined))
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
pub(super) fn impose(locked: &mut Locked<'_>, agent: &str, halt: Halt, person: Option<&Person>) -> io::Result<()> {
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
