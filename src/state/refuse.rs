//! A call that does not run: its hold, its question, and what it costs the run.

use super::agent::{Agent, Approval, ApprovalState, Cause, Halt, Hold, Request};
use super::machine::Machine;
use crate::effect::Outcome;
use crate::effect::text::count;

/// So many retries and reroutes halt a run's changes.
pub const OFFENCES: usize = 3;
const MOST_WAITING: usize = 50;

pub enum Refuse {
    /// The policy or the target denies the call.
    Deny { hold: Hold, is_offence: bool, halts_run: bool },
    /// The agent hears for the first time that this approval was declined.
    TellDecline { id: String },
    /// The agent repeats the call of this hold, which the operator has declined for good.
    RepeatDeclined { id: String, is_offence: bool },
}

/// A call that needs a person. The hold and the approval have the same fresh id.
pub struct Ask {
    pub hold: Hold,
    pub approval: Approval,
    pub request: Request,
    pub is_offence: bool,
}

/// What a refusal has cost the run.
#[derive(Debug, PartialEq)]
pub enum Penalty {
    None,
    Offence,
    /// With the reason.
    Halt(String),
}

pub struct Asked {
    /// Of the approval that now waits, which may be an earlier one.
    pub id: String,
    pub penalty: Penalty,
}

#[derive(Debug, thiserror::Error)]
#[error("{MOST_WAITING} calls already wait for a person; stop and ask the user to answer them")]
pub struct TooManyWaiting;

impl Agent {
    pub fn are_changes_halted(&self) -> bool {
        self.run.offences.len() >= OFFENCES
    }

    /// It is read off the state, so that the agent hears of it also where a dialog came in between.
    fn penalty_for(&self, id: &str) -> Penalty {
        match &self.run.halt {
            Some(halt) if halt.id == id => Penalty::Halt(halt.reason.clone()),
            _ if self.run.offences.iter().any(|offence| offence == id) => Penalty::Offence,
            _ => Penalty::None,
        }
    }
}

impl Machine {
    pub fn refuse(&mut self, refusal: Refuse) -> Penalty {
        match refusal {
            Refuse::Deny { hold, is_offence, halts_run } => {
                let (id, step) = (hold.id.clone(), hold.step);
                self.add_hold(hold);
                if halts_run {
                    let reason = format!("step {step} was denied, and this policy halts the run at any refusal.");
                    self.impose(Halt { cause: Cause::Refusal, id: id.clone(), reason }, None);
                }
                self.penalise(&id, is_offence)
            }
            Refuse::TellDecline { id } => {
                for approval in self.edit().approvals.iter_mut().filter(|approval| approval.id == id) {
                    // The operator may have approved it just now, and that must not be taken for a new call.
                    approval.told = approval.state != ApprovalState::Approved;
                }
                self.agent.penalty_for(&id)
            }
            Refuse::RepeatDeclined { id, is_offence } => self.penalise(&id, is_offence),
        }
    }

    /// Puts a question, unless the very same one is open already.
    pub fn hold(&mut self, Ask { mut hold, mut approval, request, is_offence }: Ask) -> Result<Asked, TooManyWaiting> {
        let earlier = self.agent.approvals.iter().find(|earlier| earlier.digest == approval.digest);
        if earlier.is_none() && self.agent.open_approvals().count() >= MOST_WAITING {
            return Err(TooManyWaiting);
        }
        // An id stands for one question. If anything shown has changed, an answer to the old id must not count.
        if let Some(same) = earlier.filter(|earlier| {
            earlier.fingerprint == approval.fingerprint && earlier.operator_only == approval.operator_only
        }) {
            if !same.told {
                return Ok(Asked { id: same.id.clone(), penalty: self.agent.penalty_for(&same.id) });
            }
            (hold.id, approval.id) = (same.id.clone(), same.id.clone());
        }
        let id = approval.id.clone();
        self.add_hold(hold);
        let approvals = &mut self.edit().approvals;
        approvals.retain(|old| old.digest != approval.digest);
        approvals.push(approval);
        self.changes.request = Some((id.clone(), request));
        Ok(Asked { penalty: self.penalise(&id, is_offence), id })
    }

    fn add_hold(&mut self, mut hold: Hold) {
        let holds = &mut self.edit().holds;
        // The first refusal of a call stays the one that later calls are measured against.
        if let Some(first) = holds.iter().find(|old| old.digest == hold.digest && old.outcome != Outcome::Unknown) {
            (hold.since, hold.step) = (first.since, first.step);
            if first.outcome == Outcome::Declined {
                hold.outcome = Outcome::Declined;
            }
        }
        holds.retain(|old| old.digest != hold.digest);
        holds.push(hold);
    }

    fn penalise(&mut self, id: &str, is_offence: bool) -> Penalty {
        if is_offence {
            self.edit().run.offences.push(id.into());
        }
        if is_offence && self.agent.are_changes_halted() {
            let times = count(self.agent.run.offences.len(), "time");
            let reason = format!(
                "this run's changes are halted, as it tried {times} to repeat or get around a refusal. Reads still work."
            );
            self.impose(Halt { cause: Cause::Offences, id: id.into(), reason }, None);
        }
        self.agent.penalty_for(id)
    }
}

#[cfg(test)]
mod tests {
    use crate::state::samples::*;

    #[test]
    fn a_question_keeps_its_id_only_while_what_it_shows_stays() {
        let mut world = World::new(LIMITS);
        let first = world.hold("a1", "old rows", "/w/a");
        assert_eq!(world.hold("a1", "old rows", "/w/a"), first);
        assert_ne!(world.hold("a1", "new rows", "/w/a"), first);
        assert!(world.approve(&first).is_err());
    }
}
