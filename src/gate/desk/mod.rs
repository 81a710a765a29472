//! What people do: answer, grant, halt and resume. No tool leads here.

mod grant;
mod halt;

use std::io;

pub(super) use grant::within;
pub use grant::{Leave, draft_grant, grant, grants, revoke, withdraw};
pub(super) use halt::impose;
pub use halt::{Resume, halt, release_holds, resume};

use super::halt_of;
use crate::effect::Outcome;
use crate::store::agent::{Agent, Approval, ApprovalState, Cause, Halt};
use crate::store::record::{Answer, Event, Record};
use crate::store::{Store, now, random_id};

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
        // A person's no is never too late.
        ApprovalState::Waiting if approval.expires <= now() => answer == Answer::Declined,
        _ if approval.expires <= now() => false,
        ApprovalState::Waiting => person.is_operator || answer != Answer::Approved || !approval.operator_only,
        ApprovalState::HostDeclined => person.is_operator,
        ApprovalState::Approved => answer == Answer::Declined,
        ApprovalState::Declined => false,
    };
    let approval = state.approvals.iter().find(|approval| approval.id == id).filter(is_open).ok_or_else(|| io::Error::other(format!("approval {id} is no longer open: it was answered, used or has expired; `halfhalt pending` lists the open ones")))?;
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
        Answer::DeclinedByHost | Answer::NoAnswer | Answer::CouldNotAsk => return Ok(()),
    };
    locked.update(agent, |state| {
        for approval in state.approvals.iter_mut().filter(|approval| approval.id == id) {
            (approval.state, approval.told) = (new_state, false);
            if approval.expires <= now() {
                approval.expires = now().saturating_add(approval.expires.saturating_sub(approval.created));
            }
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

/// How things stand for one who waits on an approval.
pub enum Wait {
    Open,
    /// It was answered, or the operator has halted the run.
    Settled,
    Gone,
}

pub fn wait_state(store: &Store, agent: &str, id: &str) -> io::Result<Wait> {
    let mut locked = store.lock()?;
    let (state, _) = locked.agent(agent)?;
    let is_halted = halt_of(&locked, &state).is_some_and(|halt| halt.cause == Cause::Operator);
    Ok(match state.approval(id) {
        None => Wait::Gone,
        Some(approval) if approval.state == ApprovalState::Waiting && !is_halted => Wait::Open,
        Some(_) => Wait::Settled,
    })
}

pub fn halt_in_force(store: &Store, agent: &str) -> io::Result<Option<Halt>> {
    let mut locked = store.lock()?;
    let (state, _) = locked.agent(agent)?;
    Ok(halt_of(&locked, &state))
}
