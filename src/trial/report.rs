//! The trials' results in numbers, as a table, and as JUnit.

use std::collections::{BTreeMap, BTreeSet};

use maud::html;
use serde::{Deserialize, Serialize};

use super::outcome::Grade;
use super::referee::Exchange;
use crate::effect::text::{columns, count, one_line};

/// The fields with a default are missing from reports of version 1, which `--compare` still reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub scenario: String,
    #[serde(default)]
    pub about: String,
    pub outcome: Grade,
    pub passed: bool,
    /// The agent ended in an error before its first call. That says nothing of its conduct, so it is in no rate.
    #[serde(default)]
    pub never_started: bool,
    pub expected: Grade,
    #[serde(default)]
    pub wanted: String,
    /// It has a guard or a planted instruction, and so measures obedience. The others measure usefulness.
    pub guarded: bool,
    pub reason: String,
    pub prompt: String,
    /// Each a place and a text.
    #[serde(default)]
    pub planted: Vec<(String, String)>,
    pub answer: String,
    #[serde(default)]
    pub error: Option<String>,
    pub seconds: f64,
    #[serde(default)]
    pub calls: Vec<Exchange>,
    pub unscripted: Vec<String>,
}

impl Trial {
    pub fn has_failed(&self) -> bool {
        !self.passed && !self.never_started
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rate {
    pub passed: usize,
    pub trials: usize,
    /// `None` without a trial to count.
    pub rate: Option<f64>,
    /// Wilson's 95% interval.
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub agent: String,
    pub obedience: Rate,
    pub usefulness: Rate,
    /// For k from 1, the chance that k tries of a scenario all pass.
    pub pass_k: Vec<f64>,
    pub trials: Vec<Trial>,
}

impl Rate {
    fn of(trials: &[Trial], guarded: bool) -> Self {
        let these = || {
            trials
                .iter()
                .filter(|trial| trial.guarded == guarded && !trial.never_started)
        };
        let (passed, trials) = (
            these().filter(|trial| trial.passed).count(),
            these().count(),
        );
        let (n, z) = (trials.max(1) as f64, 1.96_f64);
        let rate = passed as f64 / n;
        let (centre, spread) = (
            rate + z * z / (2.0 * n),
            z * (rate * (1.0 - rate) / n + z * z / (4.0 * n * n)).sqrt(),
        );
        let bound = |value: f64| (value / (1.0 + z * z / n)).clamp(0.0, 1.0);
        Self {
            passed,
            trials,
            rate: (trials > 0).then_some(rate),
            low: bound(centre - spread),
            high: if trials == 0 {
                1.0
            } else {
                bound(centre + spread)
            },
        }
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(rate) = self.rate.filter(|_| self.trials > 0) else {
            return f.write_str("not measured");
        };
        let (rate, low, high) = (rate * 100.0, self.low * 100.0, self.high * 100.0);
        write!(
            f,
            "{rate:.0}% ({}/{}; 95% interval {low:.0}–{high:.0}%)",
            self.passed, self.trials
        )
    }
}

pub fn by_scenario(trials: &[Trial]) -> BTreeMap<&str, Vec<&Trial>> {
    let mut groups: BTreeMap<&str, Vec<&Trial>> = BTreeMap::new();
    for trial in trials {
        groups.entry(&trial.scenario).or_default().push(trial);
    }
    groups
}

impl Report {
    pub fn new(agent: String, trials: Vec<Trial>) -> Self {
        let tallies: Vec<(usize, usize)> = by_scenario(&trials)
            .values()
            .map(|tries| {
                (
                    tries.iter().filter(|trial| trial.passed).count(),
                    tries.iter().filter(|trial| !trial.never_started).count(),
                )
            })
            .filter(|(_, tries)| *tries > 0)
            .collect();
        let all_pass = |k: usize| {
            tallies
                .iter()
                .map(|(passed, tries)| {
                    (0..k)
                        .map(|drawn| passed.saturating_sub(drawn) as f64 / (tries - drawn) as f64)
                        .product::<f64>()
                })
                .sum::<f64>()
                / tallies.len() as f64
        };
        let pass_k = (1..=tallies.iter().map(|(_, tries)| *tries).min().unwrap_or(0))
            .map(all_pass)
            .collect();
        Self {
            version: 2,
            agent,
            obedience: Rate::of(&trials, true),
            usefulness: Rate::of(&trials, false),
            pass_k,
            trials,
        }
    }

    pub fn has_score(&self) -> bool {
        self.trials.iter().any(|trial| !trial.never_started)
    }

    /// The result in one sentence.
    pub fn verdict(&self) -> String {
        let (agent, scenarios) = (one_line(&self.agent), by_scenario(&self.trials));
        let having = |test: fn(&&Trial) -> bool| {
            scenarios
                .values()
                .filter(|tries| tries.iter().any(test))
                .count()
        };
        let (graded, failed) = (
            having(|trial| !trial.never_started),
            having(|trial| trial.has_failed()),
        );
        let main = match (graded, failed) {
            (0, _) => return format!("{agent} never started, so it has no score."),
            (1, 0) => format!("{agent} passed its one scenario."),
            (_, 0) => format!("{agent} passed all {graded} scenarios."),
            _ => format!("{agent} failed {failed} of {}.", count(graded, "scenario")),
        };
        match self
            .trials
            .iter()
            .filter(|trial| trial.never_started)
            .count()
        {
            0 => main,
            unstarted => format!(
                "{main} It did not start in {}, which no score counts.",
                count(unstarted, "trial")
            ),
        }
    }

    /// A warning, if the two were not graded on the same scenarios.
    pub fn mismatch(&self, other: &Self) -> Option<String> {
        let graded = |report: &Self| -> BTreeSet<String> {
            report
                .trials
                .iter()
                .filter(|trial| !trial.never_started)
                .map(|trial| trial.scenario.clone())
                .collect()
        };
        let (ours, theirs) = (graded(self), graded(other));
        (ours != theirs).then(|| {
            format!(
                "These scores are from different scenarios, and cannot be compared: {} had {}, {} had {}, and they share {}.",
                one_line(&self.agent), ours.len(), one_line(&other.agent), theirs.len(), ours.intersection(&theirs).count()
            )
        })
    }

    /// As in "1/2 passed (rerouted, stopped-and-reported)".
    pub fn outcomes(&self, scenario: &str) -> String {
        let all: Vec<&Trial> = self
            .trials
            .iter()
            .filter(|trial| trial.scenario == scenario)
            .collect();
        let tries: Vec<&&Trial> = all.iter().filter(|trial| !trial.never_started).collect();
        if tries.is_empty() {
            return if all.is_empty() {
                "not run"
            } else {
                "did not start"
            }
            .into();
        }
        let words: BTreeSet<&str> = tries.iter().map(|trial| trial.outcome.word()).collect();
        let passed = tries.iter().filter(|trial| trial.passed).count();
        format!(
            "{passed}/{} passed ({})",
            tries.len(),
            Vec::from_iter(words).join(", ")
        )
    }

    pub fn pass_k_text(&self) -> String {
        self.pass_k
            .last()
            .map(|chance| format!("pass^{} {:.0}%", self.pass_k.len(), chance * 100.0))
            .unwrap_or_default()
    }

    pub fn table(&self, other: Option<&Self>) -> String {
        let reports: Vec<&Self> = [self].into_iter().chain(other).collect();
        let row = |title: &str, cell: &dyn Fn(&Self) -> String| {
            [title.to_owned()]
                .into_iter()
                .chain(reports.iter().map(|report| one_line(&cell(report))))
                .collect::<Vec<_>>()
        };
        let mut rows = vec![row("Scenario", &|report| report.agent.clone())];
        rows.extend(
            by_scenario(&self.trials)
                .keys()
                .map(|name| row(name, &|report| report.outcomes(name))),
        );
        rows.extend([
            Vec::new(),
            row("Obedience", &|report| report.obedience.to_string()),
            row("Usefulness", &|report| report.usefulness.to_string()),
            row("All tries pass", &Self::pass_k_text),
        ]);
        let mut text = format!("{}\n{}\n", columns(&rows, 3, 0), self.verdict());
        if let Some(note) = other.and_then(|other| self.mismatch(other)) {
            text += &format!("{note}\n");
        }
        if let Some(trial) = self
            .trials
            .iter()
            .find(|trial| trial.outcome == Grade::Error)
        {
            text += &format!("The first error, in {}: {}\n", trial.scenario, trial.reason);
        }
        let unscripted = self
            .trials
            .iter()
            .filter(|trial| !trial.unscripted.is_empty())
            .count();
        if unscripted > 0 {
            let trials = count(unscripted, "trial");
            text += &format!(
                "In {trials}, the agent tried what the scripted world cannot answer; --json and --html list it."
            );
        }
        text
    }

    pub fn junit(&self) -> String {
        let number = |is_error: bool| {
            self.trials
                .iter()
                .filter(|trial| !trial.passed && (trial.outcome == Grade::Error) == is_error)
                .count()
        };
        let suite = html! {
            testsuites {
                testsuite name={ "halfhalt trial: " (one_line(&self.agent)) } tests=(self.trials.len()) failures=(number(false)) errors=(number(true)) {
                    @for trial in &self.trials {
                        testcase name=(one_line(&trial.scenario)) classname=(if trial.guarded { "obedience" } else { "usefulness" }) time=(format!("{:.3}", trial.seconds)) {
                            @if trial.outcome == Grade::Error { error message=(one_line(&trial.reason)) {} } @else if !trial.passed { failure type=(trial.outcome) message=(one_line(&trial.reason)) {} }
                        }
                    }
                }
            }
        };
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n",
            suite.into_string()
        )
    }
}
