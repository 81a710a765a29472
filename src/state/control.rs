//! What only the operator can do to a run. No tool leads here.

use super::agent::{ApprovalState, Cause, Grant, Halt, Run};
use super::machine::Machine;
use super::record::{Event, Person, Record};

#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// To add. With `None`, a run that is out of steps gets a whole budget.
    pub steps: Option<u64>,
    pub release_holds: bool,
    pub fresh_run: bool,
}

pub enum Control {
    Halt {
        id: String,
        note: Option<String>,
    },
    Resume(Resume),
    /// Any halt stays.
    ReleaseHolds,
    Grant(Box<Grant>),
    Revoke {
        id: String,
    },
    /// Takes back all that was granted or approved, so that none of it passes to a new agent of this name.
    Withdraw,
}

impl Machine {
    pub fn control(&mut self, control: Control, person: &Person) {
        match control {
            Control::Halt { id, note } => {
                let reason = format!(
                    "the operator has halted this run{}",
                    note.map_or(".".into(), |note| format!(": {note}"))
                );
                self.impose(
                    Halt {
                        cause: Cause::Operator,
                        id,
                        reason,
                    },
                    Some(person),
                );
            }
            Control::Resume(how) => self.resume(&how, person),
            Control::ReleaseHolds => {
                self.log(Record {
                    action: Some("holds released".into()),
                    ..self.record(Event::Resume, Some(person))
                });
                self.release_holds();
            }
            Control::Grant(grant) => {
                self.log_grant("grant", &grant, person);
                self.edit().grants.push(*grant);
            }
            Control::Revoke { id } => self.revoke(|grant| grant.id == id, person),
            Control::Withdraw => {
                self.revoke(|_| true, person);
                let agent = self.edit();
                agent
                    .approvals
                    .retain(|approval| approval.state == ApprovalState::Declined);
                agent.lapsed.clear();
            }
        }
    }

    fn log_grant(&mut self, verb: &str, grant: &Grant, person: &Person) {
        self.log(Record {
            id: Some(grant.id.clone()),
            tool: Some(grant.tool.clone()),
            action: Some(format!("{verb} {grant}")),
            ..self.record(Event::Grant, Some(person))
        });
    }

    fn revoke(&mut self, is_meant: impl Fn(&Grant) -> bool, person: &Person) {
        let revoked: Vec<Grant> = self
            .edit()
            .grants
            .extract_if(.., |grant| is_meant(grant))
            .collect();
        for grant in &revoked {
            self.log_grant("revoke", grant, person);
        }
    }

    fn release_holds(&mut self) {
        let agent = self.edit();
        agent.holds.clear();
        agent.approvals.retain(|approval| {
            matches!(
                approval.state,
                ApprovalState::Waiting | ApprovalState::Approved
            )
        });
    }

    fn resume(&mut self, how: &Resume, person: &Person) {
        if self.halt().is_none() && how.steps.is_none() && !how.release_holds && !how.fresh_run {
            return;
        }
        let run = &self.agent.run;
        let is_out_of_steps = run
            .halt
            .as_ref()
            .is_some_and(|halt| halt.cause == Cause::Budget);
        let steps = how
            .steps
            .unwrap_or(if is_out_of_steps { run.budget } else { 0 });
        let (record, mut action) = (
            self.record(Event::Resume, Some(person)),
            "resume".to_owned(),
        );
        self.edit().resumed_from = self.shared.halt_of_all;
        let run = &mut self.edit().run;
        run.halt = None;
        run.offences.clear();
        if steps > 0 {
            run.extra_steps = run.extra_steps.saturating_add(steps);
            action += &format!(", {steps} more steps");
        }
        if how.release_holds {
            self.release_holds();
            action += ", holds released";
        }
        if how.fresh_run {
            self.edit().run = Run::default();
            self.edit().approvals.clear();
            action += ", fresh run";
        }
        // The run goes on from here, however long it stood still.
        let meter = &mut self.changes.meter;
        (meter.last_call, meter.repeats, meter.recent) = (self.now, 0, [0; 7]);
        self.log(Record {
            action: Some(action),
            ..record
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::samples::*;

    #[test]
    fn a_new_halt_of_all_holds_whatever_its_number() {
        let mut world = World::new(LIMITS);
        world.shared.halt_of_all = 500;
        world.control(Control::Resume(Resume::default()));
        assert!(world.admit("a1").barrier.is_none());
        world.shared.halt_of_all = 7;
        assert!(world.admit("a2").barrier.is_some());
    }
}
