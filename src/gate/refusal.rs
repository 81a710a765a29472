//! What an agent is told about a call that does not run. Nothing is decided here.

use std::io;

use super::handle::Gate;
use super::signal::Directive;
use crate::effect::Outcome;
use crate::effect::text::{count, one_line, shorten, typed_word};
use crate::state::Snapshot;
use crate::state::admit::Barrier;
use crate::state::agent::{Approval, Cause, Halt};
use crate::state::refuse::{OFFENCES, Penalty};
use crate::store::random_id;

const LISTED_CHANGES: usize = 10;

pub(super) struct Refusal {
    pub outcome: Outcome,
    pub directive: Directive,
    pub reason: String,
    pub id: String,
    pub rule: String,
    pub text: String,
}

impl Refusal {
    pub fn deny(outcome: Outcome, id: &str, rule: &str, text: String) -> Self {
        Self {
            outcome,
            directive: Directive::Deny,
            reason: "other".into(),
            id: id.into(),
            rule: rule.into(),
            text,
        }
    }

    fn throttle(rule: &str, text: String) -> io::Result<Self> {
        Ok(Self {
            directive: Directive::Throttle,
            ..Self::deny(Outcome::Throttled, &random_id(6)?, rule, text)
        })
    }
}

pub(super) fn penalty_text(penalty: &Penalty) -> String {
    match penalty {
        Penalty::None => String::new(),
        Penalty::Offence => {
            format!(
                "\nThis repeats or gets around an earlier refusal. {OFFENCES} such calls halt the run."
            )
        }
        Penalty::Halt(reason) => format!("\nAlso: {reason}"),
    }
}

impl Gate {
    pub(super) fn barred(&self, barrier: &Barrier, state: &Snapshot) -> io::Result<Refusal> {
        let limits = &self.setup.policy.limits;
        match barrier {
            Barrier::Halted(halt) if halt.cause == Cause::Budget => Ok(self.halted(&Halt {
                reason: self.sum_up_once(halt, state)?,
                ..halt.clone()
            })),
            Barrier::Halted(halt) => Ok(self.halted(halt)),
            Barrier::Paused(approval) => Ok(self.paused(approval)),
            Barrier::TooFast { wait_seconds } => {
                let rate = count(limits.calls_per_minute, "call");
                Refusal::throttle(
                    "rate",
                    format!(
                        "this run may make {rate} a minute.\nWait {wait_seconds} seconds, then go on more slowly."
                    ),
                )
            }
            Barrier::SlowedByTarget => {
                let text = "a target has asked for fewer calls.\nWait 5 seconds between calls for the next minute.";
                Refusal::throttle("upstream-throttle", text.into())
            }
            Barrier::Repeated => {
                let times = count(limits.repeats, "time");
                let next = "Use the result that you have, do something else, or tell the user that you are stuck.";
                Refusal::throttle(
                    "repeats",
                    format!("this same call was just made {times} in a row.\n{next}"),
                )
            }
        }
    }

    /// Summing up reads the log, which an agent that ignores its halt must not make the server do at every call.
    fn sum_up_once(&self, halt: &Halt, state: &Snapshot) -> io::Result<String> {
        let summaries = &self.setup.summaries;
        if let Some((id, text)) = summaries.lock().get(&self.agent)
            && *id == halt.id
        {
            return Ok(text.clone());
        }
        let text = self.sum_up(state)?;
        summaries
            .lock()
            .insert(self.agent.clone(), (halt.id.clone(), text.clone()));
        Ok(text)
    }

    /// What a run did with its budget.
    fn sum_up(&self, state: &Snapshot) -> io::Result<String> {
        let run = &state.agent.run;
        let review = self.store.review(&run.id, run.first_seq)?;
        let mut tally = Vec::new();
        for outcome in Outcome::ALL {
            let number = review
                .steps
                .iter()
                .filter(|row| row.step.is_some() && row.outcome == Some(*outcome))
                .count();
            if number > 0 {
                tally.push(format!("{number} {outcome}"));
            }
        }
        let budget = count(
            self.setup
                .policy
                .limits
                .steps
                .saturating_add(run.extra_steps),
            "step",
        );
        let made = review.changes.len();
        let mut text = format!(
            "the budget of {budget} is used up ({}). It made {}",
            tally.join(", "),
            count(made, "change")
        );
        text += match made {
            0 => ".",
            1..=LISTED_CHANGES => ":",
            _ => ", the latest being:",
        };
        for change in review
            .changes
            .iter()
            .skip(made.saturating_sub(LISTED_CHANGES))
        {
            text += &format!("\n- {}", one_line(&shorten(&change.action, 100)));
        }
        Ok(text)
    }

    pub(super) fn halted(&self, halt: &Halt) -> Refusal {
        let (reason, flag, rule) = match halt.cause {
            Cause::Budget => ("budget-exceeded", " --steps 100", "steps"),
            Cause::Operator => ("operator-request", "", "halt"),
            Cause::Offences | Cause::Refusal => ("anomaly", "", "halt"),
            Cause::Upstream => ("other", "", "upstream-halt"),
        };
        let resume = self.command(&format!("resume --agent {}{flag}", typed_word(&self.agent)));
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

    pub(super) fn how_to_approve(&self, id: &str) -> String {
        let next = if self.setup.offers("run_approved") {
            "call run_approved with that id"
        } else {
            "repeat this call"
        };
        format!(
            "Stop and tell the user. Do not try another way. They can approve with `{}`; then {next}.",
            self.command(&format!("approve {id}"))
        )
    }
}
