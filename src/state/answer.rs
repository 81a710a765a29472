//! A person's answer to a question, and the dialogs that may bring one.

use super::agent::{Approval, ApprovalState, Cause, Halt, Hold};
use super::machine::Machine;
use super::record::{Answer, Event, Person, Record};
use super::time::SECOND;
use crate::effect::Outcome;

pub const NONCE_LENGTH: usize = 26;
const RENEWED_HOLD: u64 = 86_400 * SECOND;

pub struct Answering<'a> {
    pub id: &'a str,
    pub answer: Answer,
    pub person: &'a Person,
    pub note: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "approval {0} is no longer open: it was answered, used or has expired; `halfhalt pending` lists the open ones"
)]
pub struct NotOpen(pub String);

/// For a host that returns its answer with a later request.
pub enum DialogEvent<'a> {
    /// Lets the call with this digest bring an answer. `fresh_nonce` is used unless a dialog is open already.
    Open {
        id: &'a str,
        digest: &'a str,
        fresh_nonce: &'a str,
    },
    /// Uses up all dialogs of the approval.
    Close {
        id: &'a str,
        digest: &'a str,
        nonce: &'a str,
    },
}

fn is_open_to(approval: &Approval, answer: Answer, person: &Person) -> bool {
    match approval.state {
        ApprovalState::Waiting => {
            person.is_operator || answer != Answer::Approved || !approval.operator_only
        }
        ApprovalState::DeclinedInHost => person.is_operator,
        // Until it is used, a yes can be taken back.
        ApprovalState::Approved => answer == Answer::Declined,
        ApprovalState::Declined => false,
    }
}

impl Machine {
    pub fn answer(
        &mut self,
        Answering {
            id,
            answer,
            person,
            note,
        }: Answering<'_>,
    ) -> Result<(), NotOpen> {
        if answer == Answer::Declined {
            self.reopen_lapsed(id);
        }
        let open = self
            .agent
            .approval(id)
            .filter(|approval| is_open_to(approval, answer, person));
        let approval = open.cloned().ok_or_else(|| NotOpen(id.into()))?;
        self.log(Record {
            run: Some(approval.run.clone()),
            step: Some(approval.step),
            tool: Some(approval.tool.clone()),
            action: Some(approval.action.clone()),
            id: Some(id.into()),
            answer: Some(answer),
            note: note.clone(),
            ..self.record(Event::Approval, Some(person))
        });
        let state = match answer {
            Answer::Approved => ApprovalState::Approved,
            Answer::Declined if person.is_operator => ApprovalState::Declined,
            Answer::Declined => ApprovalState::DeclinedInHost,
            Answer::DeclinedByHost | Answer::NoAnswer | Answer::CouldNotAsk => return Ok(()),
        };
        for stored in self
            .edit()
            .approvals
            .iter_mut()
            .filter(|stored| stored.id == id)
        {
            (stored.state, stored.told, stored.note) = (state, false, note.clone());
        }
        if answer == Answer::Approved {
            self.pardon(id);
        } else {
            self.note_decline(&approval, person);
        }
        Ok(())
    }

    /// A person's no is never too late. The approval comes back only to be declined at once.
    fn reopen_lapsed(&mut self, id: &str) {
        let Some(lapsed) = self
            .agent
            .lapsed
            .iter()
            .find(|approval| approval.id == id)
            .cloned()
        else {
            return;
        };
        if self
            .agent
            .approvals
            .iter()
            .any(|newer| newer.digest == lapsed.digest)
        {
            return;
        }
        let expires = self
            .now
            .saturating_add(lapsed.expires.saturating_sub(lapsed.created));
        let agent = self.edit();
        agent.lapsed.retain(|approval| approval.id != id);
        agent.approvals.push(Approval { expires, ..lapsed });
    }

    /// A call that a person approves was no offence.
    fn pardon(&mut self, id: &str) {
        let agent = self.edit();
        agent.run.offences.retain(|offence| offence != id);
        let has_few_offences = !agent.are_changes_halted();
        agent.run.halt.take_if(|halt| match halt.cause {
            Cause::Offences => has_few_offences,
            Cause::Refusal => halt.id == id,
            Cause::Operator | Cause::Budget | Cause::Upstream => false,
        });
    }

    fn note_decline(&mut self, approval: &Approval, person: &Person) {
        // The question's own hold may have been released, or have expired.
        if !self.agent.holds.iter().any(|hold| hold.id == approval.id) {
            let hold = Hold {
                id: approval.id.clone(),
                step: approval.step,
                tool: approval.tool.clone(),
                target: None,
                digest: approval.digest.clone(),
                action: approval.action.clone(),
                outcome: Outcome::Declined,
                upstream: false,
                final_word: false,
                since: self.now,
                until: self.now.saturating_add(RENEWED_HOLD),
                effects: approval.effects.clone(),
            };
            self.edit().holds.push(hold);
        }
        for hold in self
            .edit()
            .holds
            .iter_mut()
            .filter(|hold| hold.id == approval.id)
        {
            (hold.outcome, hold.final_word) = (Outcome::Declined, person.is_operator);
        }
        if approval.halt_on_refusal {
            let reason = format!(
                "step {} was declined, and this policy halts the run at any refusal.",
                approval.step
            );
            self.impose(
                Halt {
                    cause: Cause::Refusal,
                    id: approval.id.clone(),
                    reason,
                },
                None,
            );
        }
    }

    /// Returns the dialog's nonce, or `None` if there is no such dialog.
    pub fn dialog(&mut self, event: &DialogEvent<'_>) -> Option<String> {
        let (DialogEvent::Open { id, .. } | DialogEvent::Close { id, .. }) = event;
        let agent = self.edit();
        let approval = agent
            .approvals
            .iter_mut()
            .chain(&mut agent.lapsed)
            .find(|approval| approval.id == *id)?;
        match *event {
            DialogEvent::Open {
                digest,
                fresh_nonce,
                ..
            } => {
                let dialog = approval.dialog.get_or_insert_with(|| fresh_nonce.into());
                if !dialog.contains(digest) {
                    dialog.push_str(digest);
                }
                dialog.get(..NONCE_LENGTH).map(Into::into)
            }
            DialogEvent::Close { digest, nonce, .. } => {
                let (known, digests) = approval.dialog.as_ref()?.split_at_checked(NONCE_LENGTH)?;
                if known != nonce || !digests.contains(digest) {
                    return None;
                }
                approval.dialog = None;
                Some(nonce.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::control::Control;
    use crate::state::samples::*;

    #[test]
    fn an_expired_question_can_be_declined_but_not_approved() {
        let mut world = World::new(LIMITS);
        let id = world.hold("a1", "shown", "/w/a");
        world.now += 901 * SECOND;
        assert!(world.approve(&id).is_err());
        world.answer(&id, Answer::Declined, false).unwrap();
        assert_eq!(world.agent.holds[0].outcome, Outcome::Declined);
    }

    #[test]
    fn only_the_operator_overrules_a_dialog_and_nobody_the_operator() {
        let mut world = World::new(LIMITS);
        let id = world.hold("a1", "shown", "/w/a");
        world.answer(&id, Answer::Declined, false).unwrap();
        assert!(world.answer(&id, Answer::Approved, false).is_err());
        world.approve(&id).unwrap();
        world.answer(&id, Answer::Declined, true).unwrap();
        assert!(world.approve(&id).is_err());
    }

    #[test]
    fn a_decline_holds_also_after_the_holds_were_released() {
        let mut world = World::new(LIMITS);
        let id = world.hold("a1", "shown", "/w/a");
        world.control(Control::ReleaseHolds);
        world.answer(&id, Answer::Declined, true).unwrap();
        assert!(world.agent.holds[0].final_word);
    }

    #[test]
    fn approving_one_declined_call_lifts_no_halt_that_has_another_cause_too() {
        for cause in [Cause::Refusal, Cause::Upstream] {
            let mut world = World::new(LIMITS);
            let id = world.hold("a1", "shown", "/w/a");
            for (cause, id) in [(Cause::Refusal, id.as_str()), (cause, "other")] {
                world.apply(|machine| {
                    machine.impose(
                        Halt {
                            cause,
                            id: id.into(),
                            reason: String::new(),
                        },
                        None,
                    )
                });
            }
            world.approve(&id).unwrap();
            assert!(world.agent.run.halt.is_some());
        }
    }
}
