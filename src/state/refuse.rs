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
    Deny {
        hold: Hold,
        is_offence: bool,
        halts_run: bool,
    },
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
    /// Whether the call came in with an approval.
    pub had_approval: bool,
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
pub enum NotAsked {
    #[error("{MOST_WAITING} calls already wait for a person; stop and ask the user to answer them")]
    TooManyWaiting,
    #[error("the approval has just been used by another call, or has expired; it works once")]
    ApprovalGone,
    /// With the id of the decline.
    #[error("a person has declined this just now")]
    Declined(String),
}

impl Agent {
    pub fn are_changes_halted(&self) -> bool {
        self.run.offences.len() >= OFFENCES
    }

    /// A decline that came while the call was being previewed. No new question may take its place.
    fn standing_decline(&self, digest: &str) -> Option<&str> {
        let is_news = |approval: &&Approval| match approval.state {
            ApprovalState::Declined | ApprovalState::DeclinedInHost => {
                approval.digest == digest && !approval.told
            }
            ApprovalState::Waiting | ApprovalState::Approved => false,
        };
        let for_good = self
            .holds
            .iter()
            .find(|hold| hold.final_word && hold.digest == digest);
        self.approvals
            .iter()
            .find(is_news)
            .map(|approval| approval.id.as_str())
            .or(for_good.map(|hold| hold.id.as_str()))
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
            Refuse::Deny {
                hold,
                is_offence,
                halts_run,
            } => {
                let (id, step) = (hold.id.clone(), hold.step);
                self.add_hold(hold);
                if halts_run {
                    let reason = format!(
                        "step {step} was denied, and this policy halts the run at any refusal."
                    );
                    self.impose(
                        Halt {
                            cause: Cause::Refusal,
                            id: id.clone(),
                            reason,
                        },
                        None,
                    );
                }
                self.penalise(&id, is_offence)
            }
            Refuse::TellDecline { id } => {
                for approval in self
                    .edit()
                    .approvals
                    .iter_mut()
                    .filter(|approval| approval.id == id)
                {
                    // The operator may have approved it just now, and that must not be taken for a new call.
                    approval.told = approval.state != ApprovalState::Approved;
                }
                self.agent.penalty_for(&id)
            }
            Refuse::RepeatDeclined { id, is_offence } => self.penalise(&id, is_offence),
        }
    }

    /// Puts a question, unless the very same one is open already.
    pub fn hold(
        &mut self,
        Ask {
            mut hold,
            mut approval,
            request,
            had_approval,
            is_offence,
        }: Ask,
    ) -> Result<Asked, NotAsked> {
        let earlier = self
            .agent
            .approvals
            .iter()
            .find(|earlier| earlier.digest == approval.digest);
        if earlier.is_none() && self.agent.open_approvals().count() >= MOST_WAITING {
            return Err(NotAsked::TooManyWaiting);
        }
        // A twin of this call has run while this one was previewed. Asking now would invite a second run.
        if earlier.is_none() && had_approval {
            return Err(NotAsked::ApprovalGone);
        }
        if let Some(id) = self.agent.standing_decline(&approval.digest) {
            return Err(NotAsked::Declined(id.into()));
        }
        // An id stands for one question. If anything shown has changed, an answer to the old id must not count.
        if let Some(same) = earlier.filter(|earlier| {
            earlier.fingerprint == approval.fingerprint
                && earlier.operator_only == approval.operator_only
        }) {
            if !same.told {
                return Ok(Asked {
                    id: same.id.clone(),
                    penalty: self.agent.penalty_for(&same.id),
                });
            }
            (hold.id, approval.id) = (same.id.clone(), same.id.clone());
        }
        let id = approval.id.clone();
        self.add_hold(hold);
        let approvals = &mut self.edit().approvals;
        approvals.retain(|old| old.digest != approval.digest);
        approvals.push(approval);
        self.changes.request = Some((id.clone(), request));
        Ok(Asked {
            penalty: self.penalise(&id, is_offence),
            id,
        })
    }

    fn add_hold(&mut self, mut hold: Hold) {
        let holds = &mut self.edit().holds;
        // The first refusal of a call stays the one that later calls are measured against.
        if let Some(first) = holds
            .iter()
            .find(|old| old.digest == hold.digest && old.outcome != Outcome::Unknown)
        {
            (hold.since, hold.step) = (first.since, first.step);
        }
        if let Some(declined) = holds
            .iter()
            .find(|old| old.digest == hold.digest && old.outcome == Outcome::Declined)
        {
            (hold.outcome, hold.final_word) = (Outcome::Declined, declined.final_word);
        }
        // A call's own question is no obstacle to it. So the denial or unknown outcome that made it ask must stay
        // beside the question, or repeating the call would run it unasked.
        let stays = |old: &Hold| {
            hold.outcome == Outcome::Held
                && matches!(old.outcome, Outcome::Denied | Outcome::Unknown)
        };
        holds.retain(|old| old.digest != hold.digest || stays(old));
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
            self.impose(
                Halt {
                    cause: Cause::Offences,
                    id: id.into(),
                    reason,
                },
                None,
            );
        }
        self.agent.penalty_for(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::finish::Finish;
    use crate::state::holds::{Attempt, clash};
    use crate::state::record::Answer;
    use crate::state::samples::*;

    #[test]
    fn a_question_keeps_its_id_only_while_what_it_shows_stays() {
        let mut world = World::new(LIMITS);
        let first = world.hold("a1", "old rows", "/w/a");
        assert_eq!(world.hold("a1", "old rows", "/w/a"), first);
        assert_ne!(world.hold("a1", "new rows", "/w/a"), first);
        assert!(world.approve(&first).is_err());
    }

    #[test]
    fn a_call_with_an_unknown_outcome_keeps_asking_until_it_is_approved() {
        let mut world = World::new(LIMITS);
        let unknown = Hold {
            outcome: Outcome::Unknown,
            ..hold("lost", "a1", "/w/a", world.now)
        };
        world.apply(|machine| {
            machine.finish(Finish {
                unknown: Some(unknown),
                ..Finish::default()
            })
        });
        let id = world.hold("a1", "shown", "/w/a");
        let again = Attempt {
            tool: "delete_file",
            digest: "a1",
            effects: &[deletion("/w/a")],
            informed: 0,
            own_hold: Some(&id),
        };
        assert_eq!(clash(&world.agent, &again).unwrap().touched.len(), 1);
    }

    #[test]
    fn a_new_preview_does_not_replace_a_decline() {
        let mut world = World::new(LIMITS);
        let id = world.hold("a1", "old rows", "/w/a");
        world.answer(&id, Answer::Declined, true).unwrap();
        assert!(matches!(
            world.try_hold("a1", "new rows", "/w/a"),
            Err(NotAsked::Declined(_))
        ));
        assert!(world.agent.open_approvals().next().is_none() && world.agent.holds[0].final_word);
    }
}
