//! One run, summed up from the audit log.

use std::collections::{HashMap, HashSet};
use std::io;

use serde::Serialize;

use super::Store;
use super::record::{Event, LoggedEffect, Record, Relation};
use crate::effect::{Class, Outcome, Verb};

const STEPS_IN_A_PART: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Review {
    pub run: String,
    pub agent: String,
    /// Each call in order. One that was held and then ran appears once for each.
    pub steps: Vec<Row>,
    pub changes: Vec<Row>,
    pub guards: Vec<Guard>,
    /// Answers, grants, halts, resumes and undos.
    pub approvals: Vec<Record>,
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
}

#[derive(Clone, Debug, Serialize)]
pub struct Guard {
    pub step: Option<u64>,
    pub what: String,
    /// What the agent did next.
    pub next: Option<String>,
}

impl Row {
    fn of(record: Record) -> Self {
        let Record { step, time, class, outcome, relation, effects, .. } = record;
        let [tool, why, action, rule, result] =
            [record.tool, record.why, record.action.or(record.arguments), record.rule, record.result]
                .map(Option::unwrap_or_default);
        Self { step, time, tool, why, action, class, outcome, rule, result, relation, effects, undone: false }
    }

    /// As in `held (reroute)`.
    pub fn verdict(&self) -> String {
        format!(
            "{}{}",
            self.outcome.map_or("under way", Outcome::word),
            self.relation.map(|relation| format!(" ({relation})")).unwrap_or_default()
        )
    }
}

impl Review {
    /// Takes in the run's next record.
    pub fn add(&mut self, record: Record, open: &mut HashMap<Option<u64>, usize>) {
        self.agent = record.agent.clone().unwrap_or_default();
        match record.event {
            Event::Signal => self.guards.push(Guard {
                step: record.step,
                what: format!("the target signalled: {}", record.action.unwrap_or_default()),
                next: None,
            }),
            Event::Call | Event::Intent | Event::Result => {
                let (event, row) = (record.event, Row::of(record));
                let is_refused = matches!(
                    row.outcome,
                    Some(Outcome::Held | Outcome::Declined | Outcome::Denied | Outcome::Throttled | Outcome::Halted)
                );
                for guard in self.guards.iter_mut().rev().take_while(|guard| guard.next.is_none()).filter(|guard| {
                    event != Event::Intent && !(guard.what.starts_with("the target") && guard.step == row.step)
                }) {
                    guard.next = Some(if guard.step == row.step && row.step.is_some() {
                        format!("the call was then {}", row.verdict().replace("ran", "run"))
                    } else {
                        format!("{}: {}", row.action, row.verdict())
                    });
                }
                self.guards.extend(is_refused.then(|| Guard {
                    step: row.step,
                    what: format!("{}, by rule {}: {}", row.verdict(), row.rule, row.action),
                    next: None,
                }));
                // A command that failed may have done part of its work.
                let may_have_changed = matches!(row.outcome, Some(Outcome::Ran | Outcome::Unknown))
                    || (row.outcome == Some(Outcome::Failed)
                        && (row.tool == "ssh_exec" || row.result.starts_with("Only part")));
                self.changes.extend(
                    (event == Event::Result
                        && may_have_changed
                        && row.effects.iter().any(|effect| effect.verb != Verb::Read))
                    .then(|| row.clone()),
                );
                match (event, open.remove(&row.step).and_then(|at| self.steps.get_mut(at))) {
                    (Event::Result, Some(intent)) => *intent = row,
                    _ => {
                        open.extend((event == Event::Intent).then_some((row.step, self.steps.len())));
                        self.steps.push(row);
                    }
                }
            }
            Event::Undo if record.outcome.is_none() => {}
            _ => {
                let is_undone = record.event == Event::Undo && record.outcome == Some(Outcome::Ran);
                self.changes
                    .iter_mut()
                    .filter(|change| is_undone && change.step == record.step)
                    .for_each(|change| change.undone = true);
                self.approvals.push(record);
            }
        }
    }
}

impl Record {
    /// What a person did, in one sentence.
    pub fn deed(&self) -> String {
        let who = self
            .by
            .as_ref()
            .map_or("halfhalt".into(), |by| format!("{by} ({})", self.via.as_deref().unwrap_or_default()));
        let what = self
            .answer
            .map(|answer| format!("{answer}: "))
            .or(self.outcome.filter(|outcome| *outcome != Outcome::Ran).map(|outcome| format!("{outcome}: ")))
            .or((self.event == Event::Halt).then(|| "halted: ".into()));
        format!(
            "{who}: {}{}{}",
            what.unwrap_or_default(),
            self.action.as_deref().unwrap_or_default(),
            self.note.as_ref().map(|note| format!("; note: {note}")).unwrap_or_default()
        )
    }
}

impl Store {
    /// `first_seq` is no later than the run's first record.
    pub fn review(&self, run: &str, first_seq: u64) -> io::Result<Review> {
        let (mut review, mut open) = (Review { run: run.into(), ..Review::default() }, HashMap::new());
        self.scan_run(run, first_seq, "", |record| {
            review.add(record, &mut open);
            Ok(())
        })?;
        Ok(review)
    }

    /// The same in consecutive parts, for a run of any length.
    pub fn review_in_parts(
        &self,
        run: &str,
        first_seq: u64,
        mut take: impl FnMut(Review) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut undone = HashSet::new();
        self.scan_run(run, first_seq, r#""event":"undo""#, |record| {
            undone.extend((record.outcome == Some(Outcome::Ran)).then_some(record.step));
            Ok(())
        })?;
        let mut hand_over = |mut part: Review| {
            part.changes.iter_mut().for_each(|change| change.undone = undone.contains(&change.step));
            take(part)
        };
        let (mut review, mut open) = (Review { run: run.into(), ..Review::default() }, HashMap::new());
        self.scan_run(run, first_seq, "", |record| {
            review.add(record, &mut open);
            if review.steps.len() < STEPS_IN_A_PART || !open.is_empty() {
                return Ok(());
            }
            let guards = review.guards.split_off(review.guards.partition_point(|guard| guard.next.is_some()));
            let rest = Review { run: run.into(), agent: review.agent.clone(), guards, ..Review::default() };
            hand_over(std::mem::replace(&mut review, rest))
        })?;
        hand_over(review)
    }
}
