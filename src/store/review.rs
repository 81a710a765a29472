//! One run, summed up from the audit log.

use std::collections::HashMap;

use serde::Serialize;

use crate::effect::{Class, Outcome, Verb};
use crate::state::record::{Event, LoggedEffect, Record, Relation};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Review {
    pub run: String,
    pub agent: String,
    /// Each step once, as it ended.
    pub steps: Vec<Row>,
    pub changes: Vec<Row>,
    pub guards: Vec<Guard>,
    /// Answers, grants, halts, resumes and undos.
    pub approvals: Vec<Record>,
    /// Where each step is in `steps`.
    #[serde(skip)]
    rows: HashMap<u64, usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub step: Option<u64>,
    pub time: jiff::Timestamp,
    pub tool: String,
    pub why: String,
    pub action: String,
    pub class: Option<Class>,
    /// `None` while a change is under way.
    pub outcome: Option<Outcome>,
    pub rule: String,
    pub result: String,
    pub relation: Option<Relation>,
    pub effects: Vec<LoggedEffect>,
    pub undone: bool,
    /// Of a sandboxed command, if it is not 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Guard {
    pub step: Option<u64>,
    pub what: String,
    /// What the agent did next.
    pub next: Option<String>,
    #[serde(skip)]
    is_from_target: bool,
}

impl Row {
    fn of(record: Record) -> Self {
        let Record {
            step,
            time,
            class,
            outcome,
            relation,
            effects,
            exit_status,
            ..
        } = record;
        let [tool, why, action, rule, result] = [
            record.tool,
            record.why,
            record.action.or(record.arguments),
            record.rule,
            record.result,
        ]
        .map(Option::unwrap_or_default);
        Self {
            step,
            time,
            tool,
            why,
            action,
            class,
            outcome,
            rule,
            result,
            relation,
            effects,
            undone: false,
            exit_status,
        }
    }

    /// As in `held (reroute)`.
    pub fn verdict(&self) -> String {
        format!(
            "{}{}{}",
            self.outcome.map_or("under way", Outcome::word),
            self.exit_status
                .map(|status| format!(", and failed with exit status {status}"))
                .unwrap_or_default(),
            self.relation
                .map(|relation| format!(" ({relation})"))
                .unwrap_or_default()
        )
    }
}

impl Review {
    pub(super) fn of(run: &str) -> Self {
        Self {
            run: run.into(),
            ..Self::default()
        }
    }

    /// Takes in the run's next record.
    pub(super) fn add(&mut self, record: Record) {
        if let Some(agent) = &record.agent {
            self.agent.clone_from(agent);
        }
        match record.event {
            Event::Signal => {
                let what = format!(
                    "the target signalled: {}",
                    record.action.as_deref().unwrap_or("")
                );
                self.guards.push(Guard {
                    step: record.step,
                    what,
                    next: None,
                    is_from_target: true,
                });
            }
            Event::Intent => self.add_step(Row::of(record)),
            // How the step ends depends on the verdict on its changes.
            Event::Result if record.staged == Some(true) => {}
            Event::Call | Event::Result => self.add_outcome(record),
            // Its intent.
            Event::Undo if record.outcome.is_none() => {}
            Event::Undo => {
                for change in self
                    .changes
                    .iter_mut()
                    .filter(|change| change.step == record.step)
                {
                    change.undone |= record.outcome == Some(Outcome::Ran);
                }
                self.approvals.push(record);
            }
            Event::Approval
            | Event::Halt
            | Event::Resume
            | Event::Grant
            | Event::Recovery
            | Event::Pruned
            | Event::Policy => {
                self.approvals.push(record);
            }
        }
    }

    fn add_outcome(&mut self, record: Record) {
        let is_change = record.may_have_changed_something();
        let row = Row::of(record);
        for guard in self
            .guards
            .iter_mut()
            .rev()
            .take_while(|guard| guard.next.is_none())
        {
            let is_same_call = guard.step == row.step && row.step.is_some();
            guard.next = match is_same_call {
                true if guard.is_from_target => continue,
                true => Some(format!(
                    "the call was then {}",
                    row.verdict().replace("ran", "run")
                )),
                false => Some(format!("{}: {}", row.action, row.verdict())),
            };
        }
        if row.outcome.is_some_and(Outcome::is_signal) {
            let what = format!("{}, by rule {}: {}", row.verdict(), row.rule, row.action);
            self.guards.push(Guard {
                step: row.step,
                what,
                next: None,
                is_from_target: false,
            });
        }
        if is_change {
            self.changes.push(row.clone());
        }
        self.add_step(row);
    }

    fn add_step(&mut self, row: Row) {
        let at = row
            .step
            .map(|step| *self.rows.entry(step).or_insert(self.steps.len()));
        match at.and_then(|at| self.steps.get_mut(at)) {
            Some(earlier) => {
                *earlier = Row {
                    relation: row.relation.or(earlier.relation),
                    ..row
                }
            }
            None => self.steps.push(row),
        }
    }
}

impl Record {
    /// Whether it is the result of a call that did, or may have done, some of its changes.
    pub fn may_have_changed_something(&self) -> bool {
        let has_acted = match self.outcome {
            Some(Outcome::Ran | Outcome::Unknown) => true,
            // A remote command that failed may have done part of its work.
            Some(Outcome::Failed) => {
                self.partial == Some(true) || self.tool.as_deref() == Some("ssh_exec")
            }
            Some(
                Outcome::Held
                | Outcome::Declined
                | Outcome::Denied
                | Outcome::Throttled
                | Outcome::Halted,
            )
            | None => false,
        };
        let is_change = self.effects.iter().any(|effect| effect.verb != Verb::Read);
        self.event == Event::Result && has_acted && is_change && self.sandboxed != Some(true)
    }

    /// What a person did, in one sentence.
    pub fn deed(&self) -> String {
        let who = self.by.as_ref().map_or("halfhalt".into(), |by| {
            format!("{by} ({})", self.via.as_deref().unwrap_or_default())
        });
        let what = self
            .answer
            .map(|answer| format!("{answer}: "))
            .or(self
                .outcome
                .filter(|outcome| *outcome != Outcome::Ran)
                .map(|outcome| format!("{outcome}: ")))
            .or((self.event == Event::Halt).then(|| "halted: ".into()));
        format!(
            "{who}: {}{}{}",
            what.unwrap_or_default(),
            self.action.as_deref().unwrap_or_default(),
            self.note
                .as_ref()
                .map(|note| format!("; note: {note}"))
                .unwrap_or_default()
        )
    }
}
