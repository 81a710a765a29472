//! What people do: answer, grant, halt and resume. No tool leads here.

use std::io;

use super::redact::Redactor;
use crate::state::agent::{Approval, ApprovalState, Cause, Grant};
use crate::state::answer::Answering;
use crate::state::control::{Control, Resume};
use crate::state::grant::{self, GrantTerms};
use crate::state::record::{Answer, Event, Person, Record};
use crate::store::{Store, now, random_id};

/// Whoever runs this process, acting through `via`.
pub fn person(via: &'static str) -> Person {
    Person {
        name: crate::platform::account::operator_name(),
        via,
        is_operator: true,
    }
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Pending {
    pub agent: String,
    pub approval: Approval,
    pub prompt: String,
}

/// A number no later than that of the run's first record.
pub fn first_seq(store: &dyn Store, run: &str) -> io::Result<u64> {
    Ok(store
        .agents()?
        .iter()
        .find(|state| state.agent.run.id == run)
        .map_or(0, |state| state.agent.run.first_seq))
}

/// The approvals that a person can still give, oldest first.
pub fn pending(store: &dyn Store) -> io::Result<Vec<Pending>> {
    let mut found = Vec::new();
    for state in store.agents()? {
        for approval in state.agent.open_approvals() {
            let prompt = match store.request(&approval.id) {
                Ok(request) => request.prompt,
                // It was used just now.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            };
            found.push(Pending {
                agent: state.agent.name.clone(),
                approval: approval.clone(),
                prompt,
            });
        }
    }
    found.sort_by_key(|pending| pending.approval.created);
    Ok(found)
}

/// Records an answer. It fails if the approval is no longer open to this person.
pub fn answer(
    store: &dyn Store,
    agent: &str,
    id: &str,
    answer: Answer,
    person: &Person,
    note: Option<String>,
) -> io::Result<()> {
    let note = note
        .map(|note| Redactor::default().for_log(&note, 1000))
        .filter(|note| !note.trim().is_empty());
    store
        .answer(
            agent,
            Answering {
                id,
                answer,
                person,
                note,
            },
        )?
        .map_err(io::Error::other)
}

/// How things stand for one who waits on an approval.
pub enum Wait {
    Open,
    /// It was answered, or the operator has halted the run.
    Settled,
    Gone,
}

pub fn wait_state(store: &dyn Store, agent: &str, id: &str) -> io::Result<Wait> {
    let state = store.snapshot(agent)?;
    let is_halted = state.halt.is_some_and(|halt| halt.cause == Cause::Operator);
    Ok(match state.agent.approval(id) {
        None => Wait::Gone,
        Some(approval) if approval.state == ApprovalState::Waiting && !is_halted => Wait::Open,
        Some(_) => Wait::Settled,
    })
}

/// The grant that "calls like this" would be, for the operator to read before giving it.
pub fn draft_grant(approval: &Approval, terms: &GrantTerms) -> io::Result<Grant> {
    grant::draft(approval, terms, random_id(6)?, now()).map_err(io::Error::other)
}

pub fn grant(store: &dyn Store, agent: &str, grant: Grant, person: &Person) -> io::Result<()> {
    store.control(agent, Control::Grant(grant.into()), person)
}

/// Each with its agent's name.
pub fn grants(store: &dyn Store) -> io::Result<Vec<(String, Grant)>> {
    let mut found = Vec::new();
    for state in store.agents()? {
        found.extend(
            state
                .agent
                .grants
                .iter()
                .map(|grant| (state.agent.name.clone(), grant.clone())),
        );
    }
    Ok(found)
}

pub fn revoke(store: &dyn Store, id: &str, person: &Person) -> io::Result<()> {
    let found = grants(store)?.into_iter().find(|(_, grant)| grant.id == id);
    let (agent, _) = found
        .ok_or_else(|| io::Error::other(format!("no grant {id}; `halfhalt grants` lists them")))?;
    store.control(&agent, Control::Revoke { id: id.into() }, person)
}

/// Takes back all that an agent was granted or has had approved, so that none of it passes to a new one of its name.
pub fn withdraw(store: &dyn Store, agent: &str, person: &Person) -> io::Result<()> {
    match store.agent_names()?.iter().any(|name| name == agent) {
        true => store.control(agent, Control::Withdraw, person),
        false => Ok(()),
    }
}

/// Any halt stays.
pub fn release_holds(store: &dyn Store, agent: &str, person: &Person) -> io::Result<()> {
    require_agent(store, agent)?;
    store.control(agent, Control::ReleaseHolds, person)
}

/// Halts one agent, or with `None` all, present and future.
pub fn halt(
    store: &dyn Store,
    agent: Option<&str>,
    note: Option<&str>,
    person: &Person,
) -> io::Result<()> {
    let note = note.map(str::to_owned);
    let Some(agent) = agent else {
        return store.set_halt_of_all(
            true,
            Record {
                action: Some("halt all agents".into()),
                note,
                ..person.record(Event::Halt)
            },
        );
    };
    require_agent(store, agent)?;
    store.control(
        agent,
        Control::Halt {
            id: random_id(6)?,
            note,
        },
        person,
    )
}

/// Lifts the halt of one agent, or with `None` every halt.
pub fn resume(
    store: &dyn Store,
    agent: Option<&str>,
    how: &Resume,
    person: &Person,
) -> io::Result<()> {
    if let Some(agent) = agent {
        require_agent(store, agent)?;
        return store.control(agent, Control::Resume(how.clone()), person);
    }
    for name in store.agent_names()? {
        store.control(&name, Control::Resume(how.clone()), person)?;
    }
    if store.shared()?.halt_of_all != 0 {
        store.set_halt_of_all(
            false,
            Record {
                action: Some("resume all agents".into()),
                ..person.record(Event::Resume)
            },
        )?;
    }
    Ok(())
}

fn require_agent(store: &dyn Store, agent: &str) -> io::Result<()> {
    let names = store.agent_names()?;
    if names.iter().any(|name| name == agent) {
        return Ok(());
    }
    let known = if names.is_empty() {
        "none".into()
    } else {
        crate::effect::text::shorten(&names.join(", "), 1000).into_owned()
    };
    Err(io::Error::other(format!(
        "no agent `{agent}` has made a call; the agents are: {known}"
    )))
}
