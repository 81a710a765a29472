//! A run's limits: halts, the step budget, the rate and repeats.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::signal::Directive;
use super::step::Refusal;
use super::{Call, Gate};
use crate::effect::Outcome;
use crate::effect::text::{count, one_line, shorten};
use crate::store::agent::{Agent, Approval, ApprovalState, Cause, Halt, Meter, Run};
use crate::store::record::{Event, Record};
use crate::store::{Locked, SECOND, now, random_id, timestamp};

const SPAN: u64 = 10 * SECOND;
/// A read that is repeated no faster than this is polling, not looping.
const POLL: u64 = 2 * SECOND;
/// The gap between calls while a target has asked for less.
const SLOW_GAP: u64 = 5 * SECOND;

pub(super) struct Admission {
    pub agent: Arc<Agent>,
    pub step: Option<u64>,
    pub steps_left: u64,
    /// The open or answered approval of this very call.
    pub approval: Option<Approval>,
    pub refusal: Option<Refusal>,
}

impl Gate {
    /// Counts a call against its run, in one locked operation. A `free` call costs no step.
    pub(super) fn admit(&self, call: &Call, free: bool) -> io::Result<Admission> {
        let policy = &self.setup.policy;
        let mut locked = self.store.lock()?;
        let (agent, mut meter) = self.live_run(&mut locked)?;
        let time = now();
        let approval =
            agent.approvals.iter().find(|approval| approval.digest == call.digest && approval.expires > time).cloned();
        // It follows up on a step that has been counted already.
        let paid = approval.as_ref().filter(|approval| !approval.told);
        let answered = paid.is_some_and(|approval| approval.state != ApprovalState::Waiting);
        let budget = policy.limits.steps.saturating_add(agent.run.extra_steps);
        let waiting = || agent.open_approvals().find(|approval| approval.state == ApprovalState::Waiting);
        let repeats = match meter.last_digest == call.short_digest() {
            true if meter.last_changed || time.saturating_sub(meter.last_call) < POLL => meter.repeats + 1,
            _ => 1,
        };
        let recent = shifted(&meter, time);
        let costs = !free && paid.is_none();

        let halt = halt_of(&locked, &agent).filter(|halt| match halt.cause {
            Cause::Offences => false,
            Cause::Budget => costs && meter.steps >= budget,
            Cause::Refusal => !free && !answered,
            Cause::Operator | Cause::Upstream => !free,
        });
        let refusal = if let Some(halt) = halt {
            Some(self.halted(&halt))
        } else if let Some(approval) = waiting().filter(|_| costs && policy.approval.pause_run) {
            Some(self.paused(approval))
        } else if costs && meter.steps >= budget {
            let halt = Halt { cause: Cause::Budget, id: random_id(6)?, reason: self.sum_up(&agent.run, budget)? };
            super::desk::impose(&mut locked, &self.agent, halt.clone(), None)?;
            Some(self.halted(&halt))
        } else if !answered
            && recent.iter().map(|calls| u64::from(*calls)).sum::<u64>() >= policy.limits.calls_per_minute
        {
            let idle_spans = recent.iter().rev().take_while(|calls| **calls == 0).count() as u64;
            let wait = (idle_spans * SPAN + SPAN - time % SPAN).div_ceil(SECOND);
            Some(throttled(
                "rate",
                format!(
                    "this run may make {} a minute.\nWait {wait} seconds, then go on more slowly.",
                    count(policy.limits.calls_per_minute, "call")
                ),
            )?)
        } else if costs && time < agent.run.slow_until && time.saturating_sub(meter.last_call) < SLOW_GAP {
            Some(throttled(
                "upstream-throttle",
                "a target has asked for fewer calls.\nWait 5 seconds between calls for the next minute.".into(),
            )?)
        } else if costs && repeats > policy.limits.repeats {
            Some(throttled(
                "repeats",
                format!(
                    "this same call was just made {} in a row.\nUse the result that you have, do something else, or tell the user that you are stuck.",
                    count(policy.limits.repeats, "time")
                ),
            )?)
        } else {
            None
        };
        if refusal.is_none() {
            (meter.recent, meter.last_call) = (recent, time);
            meter.recent[0] += u32::from(!answered);
            if costs {
                (meter.steps, meter.repeats, meter.last_digest, meter.last_changed) =
                    (meter.steps + 1, repeats, call.short_digest(), false);
            }
            locked.save_meter(&self.agent, &meter)?;
        }
        let step = paid.map(|approval| approval.step).or((costs && refusal.is_none()).then_some(meter.steps));
        Ok(Admission { agent, step, steps_left: budget.saturating_sub(meter.steps), approval, refusal })
    }

    fn live_run(&self, locked: &mut Locked<'_>) -> io::Result<(Arc<Agent>, Meter)> {
        let (agent, meter) = locked.agent(&self.agent)?;
        let limits = &self.setup.policy.limits;
        if agent.is_live(&meter, limits.idle_seconds.saturating_mul(SECOND)) {
            return Ok((agent, meter));
        }
        let id = format!("{}-{}", timestamp(now()).strftime("%Y%m%d-%H%M%S"), random_id(4)?);
        let run = Run { id, first_seq: locked.next_seq(), budget: limits.steps, ..Run::default() };
        locked.update(&self.agent, |agent| agent.run = run)?;
        let (agent, mut meter) = locked.agent(&self.agent)?;
        (meter.steps, meter.repeats, meter.last_digest, meter.last_call) = (0, 0, 0, now());
        locked.save_meter(&self.agent, &meter)?;
        self.prune_later();
        Ok((agent, meter))
    }

    /// What a run did with its budget.
    fn sum_up(&self, run: &Run, budget: u64) -> io::Result<String> {
        let (mut last, mut changes) = (BTreeMap::new(), Vec::new());
        self.store.scan_run(&run.id, run.first_seq, "", |record: Record| {
            if let (Event::Call | Event::Result, Some(step), Some(outcome)) =
                (record.event, record.step, record.outcome)
            {
                last.insert(step, outcome);
                changes.extend(record.action.filter(|_| record.event == Event::Result && outcome == Outcome::Ran));
            }
            Ok(())
        })?;
        let tally =
            Outcome::ALL.iter().map(|outcome| (last.values().filter(|found| *found == outcome).count(), outcome));
        let tally: Vec<String> =
            tally.filter(|(number, _)| *number > 0).map(|(number, outcome)| format!("{number} {outcome}")).collect();
        let latest: Vec<String> = changes
            .iter()
            .skip(changes.len().saturating_sub(10))
            .map(|action| format!("\n- {}", one_line(&shorten(action, 100))))
            .collect();
        Ok(format!(
            "the budget of {} is used up ({}). It made {}{}{}",
            count(budget, "step"),
            tally.join(", "),
            count(changes.len(), "change"),
            if changes.len() > 10 {
                ", the latest being:"
            } else if latest.is_empty() {
                "."
            } else {
                ":"
            },
            latest.concat()
        ))
    }

    pub(super) fn halted(&self, halt: &Halt) -> Refusal {
        let (reason, flag, rule) = match halt.cause {
            Cause::Budget => ("budget-exceeded", " --steps 100", "steps"),
            Cause::Operator => ("operator-request", "", "halt"),
            Cause::Offences | Cause::Refusal => ("anomaly", "", "halt"),
            Cause::Upstream => ("other", "", "upstream-halt"),
        };
        let resume = self.command(&format!("resume --agent {}{flag}", crate::effect::text::typed_word(&self.agent)));
        let text = format!(
            "{}\nStop. Tell the user what is done and what is left. They can let the run go on with `{resume}`.",
            halt.reason
        );
        Refusal {
            outcome: Outcome::Halted,
            directive: Directive::Halt,
            reason: reason.into(),
            id: halt.id.clone(),
            rule: rule.into(),
            text,
        }
    }

    fn paused(&self, approval: &Approval) -> Refusal {
        let text = format!(
            "the run is paused while step {} ({}) waits for a person.\n{}",
            approval.step,
            one_line(&shorten(&approval.action, 200)),
            self.how_to_approve(&approval.id)
        );
        Refusal::deny(Outcome::Held, &approval.id, "paused", text)
    }
}

/// The halt that is in force for an agent.
pub fn halt_of(locked: &Locked<'_>, agent: &Agent) -> Option<Halt> {
    match locked.halted_since() > agent.resumed_from {
        true => Some(Halt {
            cause: Cause::Operator,
            id: format!("all{}", locked.halted_since() % 1000),
            reason: "the operator has halted all agents.".into(),
        }),
        false => agent.run.halt.clone(),
    }
}

fn throttled(rule: &str, text: String) -> io::Result<Refusal> {
    Ok(Refusal { directive: Directive::Throttle, ..Refusal::deny(Outcome::Throttled, &random_id(6)?, rule, text) })
}

/// The counts of recent calls, moved on to `time`.
fn shifted(meter: &Meter, time: u64) -> [u32; 7] {
    let spans = (time / SPAN).saturating_sub(meter.last_call / SPAN) as usize;
    std::array::from_fn(|index| index.checked_sub(spans).and_then(|old| meter.recent.get(old)).copied().unwrap_or(0))
}
