//! The last check before a change. Here, and only here, an approval or a call of a grant is used up, in the same
//! transaction that records the intent.

use super::agent::{Agent, Approval, ApprovalState, Cause, Halt};
use super::grant::{self, Candidate};
use super::holds;
use super::machine::Machine;
use super::record::{Orphan, Record};
use crate::effect::{Class, Outcome};

/// On whose word a call runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Authority {
    Policy,
    /// By its id.
    Grant(String),
    /// With the fingerprint of a preview that was made just now.
    Approval {
        id: String,
        fingerprint: String,
    },
    /// The operator's own undo, which works on a halted run too.
    Operator,
}

pub struct Begin<'a> {
    pub authority: &'a Authority,
    pub call: Candidate<'a>,
    /// The state that the call was judged against.
    pub judged_against: &'a Agent,
    /// The approval that the call came in with, be it needed or not.
    pub own_approval: Option<&'a str>,
    /// It runs in the sandbox, and its changes are judged afterwards.
    pub is_sandboxed: bool,
    /// It can change nothing outside the sandbox.
    pub is_contained: bool,
    pub intent: Record,
    pub orphan: Orphan,
}

#[derive(Debug)]
pub enum NotBegun {
    Halted(Halt),
    /// Another call has used the approval, or it has expired.
    ApprovalGone,
    /// The state has moved on, so the call must be judged again.
    Outdated,
}

impl Approval {
    /// Whether it lets the call with this digest run, given what a preview shows now.
    pub fn permits(&self, digest: &str, fingerprint: &str, needs_operator: bool) -> bool {
        self.state == ApprovalState::Approved
            && self.digest == digest
            && self.fingerprint == fingerprint
            && (self.operator_only || !needs_operator)
    }
}

impl Machine {
    pub fn begin(&mut self, begin: Begin<'_>) -> Result<(), NotBegun> {
        if *begin.authority != Authority::Operator {
            self.check_run(&begin)?;
        }
        self.use_up(&begin)?;
        self.changes.meter.last_changed |=
            begin.call.class != Class::ReadOnly && !begin.is_contained;
        self.log(begin.intent);
        self.changes.orphan = Some(begin.orphan);
        Ok(())
    }

    /// Nothing begins after a halt, or past a refusal that came while the call was being previewed.
    fn check_run(&self, begin: &Begin<'_>) -> Result<(), NotBegun> {
        let is_approved = matches!(begin.authority, Authority::Approval { .. });
        let bars = |halt: &Halt| match halt.cause {
            Cause::Operator | Cause::Refusal | Cause::Upstream => true,
            // This call's step was counted before the budget ran out.
            Cause::Budget => false,
            Cause::Offences => !is_approved && !begin.is_contained,
        };
        if let Some(halt) = self.halt().filter(bars) {
            return Err(NotBegun::Halted(halt));
        }
        if begin
            .own_approval
            .is_some_and(|id| self.agent.approval(id).is_none())
        {
            return Err(NotBegun::ApprovalGone);
        }
        let seen = begin.judged_against;
        let has_new_hold = (self.agent.holds.iter()).any(|hold| {
            !seen
                .holds
                .iter()
                .any(|old| old.id == hold.id && old.outcome == hold.outcome)
        });
        if has_new_hold || self.agent.run.untrusted_source != seen.run.untrusted_source {
            return Err(NotBegun::Outdated);
        }
        Ok(())
    }

    fn use_up(&mut self, begin: &Begin<'_>) -> Result<(), NotBegun> {
        match begin.authority {
            Authority::Approval { id, fingerprint } => {
                let approval = self
                    .agent
                    .approval(id)
                    .cloned()
                    .ok_or(NotBegun::ApprovalGone)?;
                if !approval.permits(begin.call.digest, fingerprint, begin.call.needs_operator) {
                    return Err(NotBegun::Outdated);
                }
                let agent = self.edit();
                agent.approvals.retain(|other| other.id != *id);
                holds::release(agent, &approval);
            }
            Authority::Grant(id) => {
                let grant = self
                    .agent
                    .grants
                    .iter()
                    .find(|grant| grant.id == *id && grant::covers(grant, &begin.call));
                if let Some(left) = grant.ok_or(NotBegun::Outdated)?.calls_left {
                    let grants = &mut self.edit().grants;
                    for grant in grants.iter_mut().filter(|grant| grant.id == *id) {
                        grant.calls_left = Some(left.saturating_sub(1));
                    }
                    grants.retain(|grant| grant.calls_left != Some(0));
                }
            }
            // An approval that the call no longer needs goes too, as it has paid for this step.
            Authority::Policy => {
                if let Some(id) = begin.own_approval {
                    let agent = self.edit();
                    agent.approvals.retain(|other| other.id != id);
                    // A command's hold stays, as its changes have yet to be judged.
                    agent.holds.retain(|hold| {
                        hold.id != id || hold.outcome != Outcome::Held || begin.is_sandboxed
                    });
                }
            }
            Authority::Operator => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::samples::*;

    #[test]
    fn an_approval_fits_one_call_and_one_preview_once() {
        let mut world = World::new(LIMITS);
        let id = world.hold("a1", "shown", "/w/a");
        let by = |fingerprint: &str| Authority::Approval {
            id: id.clone(),
            fingerprint: fingerprint.into(),
        };
        assert!(world.begin(&by("shown"), "a1", "/w/a").is_err());
        world.approve(&id).unwrap();
        assert!(world.begin(&by("shown"), "a2", "/w/a").is_err());
        assert!(world.begin(&by("changed"), "a1", "/w/a").is_err());
        world.begin(&by("shown"), "a1", "/w/a").unwrap();
        assert!(matches!(
            world.begin(&by("shown"), "a1", "/w/a"),
            Err(NotBegun::ApprovalGone)
        ));
        assert!(world.agent.holds.is_empty());
    }

    #[test]
    fn a_call_is_judged_again_if_a_hold_came_meanwhile() {
        let mut world = World::new(LIMITS);
        let before = world.agent.clone();
        world.hold("a1", "shown", "/w/a");
        assert!(matches!(
            world.begin_as_judged(&before, &Authority::Policy, "a2", "/w/a"),
            Err(NotBegun::Outdated)
        ));
    }
}
