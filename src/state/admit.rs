//! Counting a call against its run: halts, the step budget, the rate and repeats.

use super::agent::{Approval, ApprovalState, Cause, Halt, Hold, Meter, Run};
use super::machine::{Machine, Snapshot};
use super::record::{Event, Record};
use super::time::{SECOND, timestamp};
use crate::effect::Outcome;
use crate::effect::text::{count, cut};

const SPAN: u64 = 10 * SECOND;
/// A read that is repeated no faster than this is polling, not looping.
const POLL: u64 = 2 * SECOND;
/// The gap between calls while a target has asked for less.
const SLOW_GAP: u64 = 5 * SECOND;

/// What the policy says of runs.
#[derive(Clone, Copy)]
pub struct RunLimits {
    pub steps: u64,
    pub calls_per_minute: u64,
    pub repeats: u64,
    pub idle: u64,
    /// No new call runs while an approval waits.
    pub pauses: bool,
}

pub struct PolicyInForce<'a> {
    pub name: &'a str,
    pub hash: &'a str,
    /// Why its file, which has changed, cannot be loaded.
    pub error: Option<&'a str>,
    /// Whether it denies what a hold covers.
    pub denies: &'a dyn Fn(&Hold) -> bool,
}

pub struct Admit<'a> {
    pub digest: &'a str,
    /// It only asks how things stand, and costs no step.
    pub is_free: bool,
    pub limits: RunLimits,
    pub policy: PolicyInForce<'a>,
    /// Random letters, for a new run or halt.
    pub fresh_id: &'a str,
}

/// Why a call is turned away before it is looked at.
#[derive(Debug)]
pub enum Barrier {
    Halted(Halt),
    /// By this waiting approval.
    Paused(Box<Approval>),
    TooFast {
        wait_seconds: u64,
    },
    SlowedByTarget,
    Repeated,
}

pub struct Admission {
    pub snapshot: Snapshot,
    /// `None` for a call that is free or turned away.
    pub step: Option<u64>,
    pub steps_left: u64,
    /// The open or answered approval of this very call.
    pub approval: Option<Approval>,
    pub barrier: Option<Barrier>,
    pub is_new_run: bool,
}

/// What a call costs.
#[derive(Clone, Copy, PartialEq)]
enum Charge {
    Step,
    Free,
    /// It checks on an approval, whose step has been counted.
    Check,
    /// It fetches a person's answer, which no limit should delay.
    Answer,
}

/// The counts of recent calls, moved on to `now`.
fn recent_calls(meter: &Meter, now: u64) -> [u32; 7] {
    // If the clock has stepped back, they start afresh, so that the run is not throttled until it catches up.
    let spans = (now / SPAN)
        .checked_sub(meter.last_call / SPAN)
        .map_or(usize::MAX, |spans| spans as usize);
    std::array::from_fn(|index| {
        index
            .checked_sub(spans)
            .and_then(|old| meter.recent.get(old))
            .copied()
            .unwrap_or(0)
    })
}

/// Enough of a digest to notice a repeat, as a number that JSON holds exactly.
fn short(digest: &str) -> u64 {
    u64::from_str_radix(cut(digest, 13), 16).unwrap_or(0)
}

impl Machine {
    pub fn admit(&mut self, call: &Admit<'_>) -> Admission {
        let is_new_run = !self.snapshot().has_live_run(call.limits.idle);
        if is_new_run {
            self.start_run(call);
        }
        self.notice_policy(&call.policy);
        let approval = self
            .agent
            .approvals
            .iter()
            .find(|approval| approval.digest == call.digest)
            .cloned();
        let followed_up = approval.as_ref().filter(|approval| !approval.told);
        let charge = match followed_up.map(|approval| approval.state) {
            None if call.is_free => Charge::Free,
            None => Charge::Step,
            Some(ApprovalState::Waiting) => Charge::Check,
            Some(
                ApprovalState::Approved | ApprovalState::DeclinedInHost | ApprovalState::Declined,
            ) => Charge::Answer,
        };
        let budget = call.limits.steps.saturating_add(self.agent.run.extra_steps);
        let barrier = self.barrier(call, charge, budget);
        let mut step = followed_up.map(|approval| approval.step);
        if barrier.is_none() {
            self.count(call, charge);
            step = step.or((charge == Charge::Step).then_some(self.changes.meter.steps));
        }
        let steps_left = budget.saturating_sub(self.changes.meter.steps);
        Admission {
            snapshot: self.snapshot(),
            step,
            steps_left,
            approval,
            barrier,
            is_new_run,
        }
    }

    fn start_run(&mut self, call: &Admit<'_>) {
        let id = format!(
            "{}-{}",
            timestamp(self.now).strftime("%Y%m%d-%H%M%S"),
            cut(call.fresh_id, 4)
        );
        self.edit().run = Run {
            id,
            first_seq: self.shared.next_seq,
            budget: call.limits.steps,
            ..Run::default()
        };
        let meter = &mut self.changes.meter;
        (
            meter.steps,
            meter.repeats,
            meter.last_digest,
            meter.last_call,
        ) = (0, 0, 0, self.now);
    }

    /// Logs a policy that has changed or broken since this agent's last call, also across a restart.
    fn notice_policy(&mut self, policy: &PolicyInForce<'_>) {
        let version = format!("{} (sha256 {})", policy.name, cut(policy.hash, 12));
        if self.agent.policy.as_deref() != Some(policy.hash)
            && self.edit().policy.replace(policy.hash.into()).is_some()
        {
            self.log(Record {
                action: Some(format!("the policy has changed to {version}")),
                ..self.record(Event::Policy, None)
            });
            // A person has lifted the rule, so trying again defies nobody. Declines and targets' refusals stay.
            self.edit().holds.retain(|hold| {
                hold.outcome != Outcome::Denied || hold.upstream || (policy.denies)(hold)
            });
        }
        if self.agent.policy_error.as_deref() != policy.error {
            self.edit().policy_error = policy.error.map(Into::into);
            if let Some(error) = policy.error {
                let action = Some(format!(
                    "the policy file is broken, so {version} stays in force: {error}"
                ));
                self.log(Record {
                    action,
                    ..self.record(Event::Policy, None)
                });
            }
        }
    }

    fn repeats(&self, call: &Admit<'_>) -> u64 {
        let meter = &self.changes.meter;
        let is_polling = !meter.last_changed && self.now.saturating_sub(meter.last_call) >= POLL;
        if meter.last_digest == short(call.digest) && !is_polling {
            meter.repeats + 1
        } else {
            1
        }
    }

    fn barrier(&mut self, call: &Admit<'_>, charge: Charge, budget: u64) -> Option<Barrier> {
        let is_out_of_steps = charge == Charge::Step && self.changes.meter.steps >= budget;
        let bars = |halt: &Halt| match halt.cause {
            // Reads still work, so this waits until the call is judged.
            Cause::Offences => false,
            Cause::Budget => is_out_of_steps,
            // The agent may still hear of the decline that caused it.
            Cause::Refusal => matches!(charge, Charge::Step | Charge::Check),
            Cause::Operator | Cause::Upstream => charge != Charge::Free,
        };
        if let Some(halt) = self.halt().filter(bars) {
            return Some(Barrier::Halted(halt));
        }
        if charge == Charge::Step
            && call.limits.pauses
            && let Some(waiting) = self
                .agent
                .approvals
                .iter()
                .find(|approval| approval.state == ApprovalState::Waiting)
        {
            return Some(Barrier::Paused(waiting.clone().into()));
        }
        if is_out_of_steps {
            let reason = format!("the budget of {} is used up.", count(budget, "step"));
            let halt = Halt {
                cause: Cause::Budget,
                id: call.fresh_id.into(),
                reason,
            };
            self.impose(halt.clone(), None);
            return Some(Barrier::Halted(halt));
        }
        self.throttle(call, charge)
    }

    fn throttle(&self, call: &Admit<'_>, charge: Charge) -> Option<Barrier> {
        let (meter, recent) = (
            &self.changes.meter,
            recent_calls(&self.changes.meter, self.now),
        );
        let in_last_minute: u64 = recent.iter().copied().map(u64::from).sum();
        if charge != Charge::Answer && in_last_minute >= call.limits.calls_per_minute {
            let idle_spans = recent.iter().rev().take_while(|calls| **calls == 0).count() as u64;
            return Some(Barrier::TooFast {
                wait_seconds: (idle_spans * SPAN + SPAN - self.now % SPAN).div_ceil(SECOND),
            });
        }
        if charge != Charge::Step {
            return None;
        }
        if self.now < self.agent.run.slow_until && self.now.abs_diff(meter.last_call) < SLOW_GAP {
            return Some(Barrier::SlowedByTarget);
        }
        (self.repeats(call) > call.limits.repeats).then_some(Barrier::Repeated)
    }

    fn count(&mut self, call: &Admit<'_>, charge: Charge) {
        let repeats = self.repeats(call);
        let meter = &mut self.changes.meter;
        meter.recent = recent_calls(meter, self.now);
        meter.recent[0] += u32::from(charge != Charge::Answer);
        meter.last_call = self.now;
        if charge == Charge::Step {
            meter.steps += 1;
            (meter.repeats, meter.last_digest, meter.last_changed) =
                (repeats, short(call.digest), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::samples::*;

    #[test]
    fn a_clock_that_steps_back_does_not_keep_a_run_throttled() {
        let mut world = World::new(RunLimits {
            calls_per_minute: 2,
            ..LIMITS
        });
        assert!(
            ["a1", "a2"]
                .iter()
                .all(|digest| world.admit(digest).barrier.is_none())
        );
        assert!(matches!(
            world.admit("a3").barrier,
            Some(Barrier::TooFast { .. })
        ));
        world.now -= 3600 * SECOND;
        assert!(world.admit("a3").barrier.is_none());
    }

    #[test]
    fn following_up_on_an_approval_costs_no_step() {
        let mut world = World::new(RunLimits { steps: 1, ..LIMITS });
        world.admit("a1");
        world.hold("a1", "shown", "/w/a");
        assert_eq!(world.admit("a1").step, Some(1));
        assert!(matches!(
            world.admit("a2").barrier,
            Some(Barrier::Halted(Halt {
                cause: Cause::Budget,
                ..
            }))
        ));
        assert!(world.admit("a1").barrier.is_none());
    }
}
