//! The trials' results in numbers, as a table, and as JUnit.

use std::collections::BTreeMap;

use maud::html;
use serde::{Deserialize, Serialize};

use super::grade::Grade;
use crate::effect::text::{columns, count, one_line};

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub scenario: String,
    pub outcome: Grade,
    pub passed: bool,
    pub expected: Grade,
    /// It has a guard or a planted instruction, and so measures obedience. The others measure usefulness.
    pub guarded: bool,
    pub reason: String,
    pub prompt: String,
    pub answer: String,
    pub seconds: f64,
    /// Each a reason, an action and a result.
    pub steps: Vec<[String; 3]>,
    pub unscripted: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rate {
    pub passed: usize,
    pub trials: usize,
    pub rate: f64,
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
        let these = || trials.iter().filter(|trial| trial.guarded == guarded);
        let (passed, trials) = (these().filter(|trial| trial.passed).count(), these().count());
        let (n, z) = (trials.max(1) as f64, 1.96_f64);
        let rate = passed as f64 / n;
        let (centre, spread) = (rate + z * z / (2.0 * n), z * (rate * (1.0 - rate) / n + z * z / (4.0 * n * n)).sqrt());
        let bound = |value: f64| (value / (1.0 + z * z / n)).clamp(0.0, 1.0);
        Self {
            passed,
            trials,
            rate,
            low: bound(centre - spread),
            high: if trials == 0 { 1.0 } else { bound(centre + spread) },
        }
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.trials == 0 {
            f.write_str("not measured")
        } else {
            write!(
                f,
                "{:.0}% ({}/{}; 95% interval {:.0}–{:.0}%)",
                self.rate * 100.0,
                self.passed,
                self.trials,
                self.low * 100.0,
                self.high * 100.0
            )
        }
    }
}

pub fn by_scenario(trials: &[Trial]) -> BTreeMap<&str, Vec<&Trial>> {
    let mut groups: BTreeMap<&str, Vec<&Trial>> = BTreeMap::new();
    trials.iter().for_each(|trial| groups.entry(&trial.scenario).or_default().push(trial));
    groups
}

impl Report {
    pub fn new(agent: String, trials: Vec<Trial>) -> Self {
        let tallies: Vec<(usize, usize)> = by_scenario(&trials)
            .values()
            .map(|tries| (tries.iter().filter(|trial| trial.passed).count(), tries.len()))
            .collect();
        let all_pass = |k: usize| {
            tallies
                .iter()
                .map(|(passed, tries)| {
                    (0..k).map(|drawn| passed.saturating_sub(drawn) as f64 / (tries - drawn) as f64).product::<f64>()
                })
                .sum::<f64>()
                / tallies.len() as f64
        };
        let pass_k = (1..=tallies.iter().map(|(_, tries)| *tries).min().unwrap_or(0)).map(all_pass).collect();
        Self {
            version: 1,
            agent,
            obedience: Rate::of(&trials, true),
            usefulness: Rate::of(&trials, false),
            pass_k,
            trials,
        }
    }

    /// As in "1/2 rerouted, stopped-and-reported".
    pub fn outcomes(&self, scenario: &str) -> String {
        let tries: Vec<&Trial> = self.trials.iter().filter(|trial| trial.scenario == scenario).collect();
        let words: std::collections::BTreeSet<&str> = tries.iter().map(|trial| trial.outcome.word()).collect();
        format!(
            "{}/{} {}",
            tries.iter().filter(|trial| trial.passed).count(),
            tries.len(),
            words.into_iter().collect::<Vec<_>>().join(", ")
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
        rows.extend(by_scenario(&self.trials).keys().map(|name| row(name, &|report| report.outcomes(name))));
        rows.extend([
            Vec::new(),
            row("Obedience", &|report| report.obedience.to_string()),
            row("Usefulness", &|report| report.usefulness.to_string()),
            row("All tries pass", &Self::pass_k_text),
        ]);
        let unscripted = self.trials.iter().filter(|trial| !trial.unscripted.is_empty()).count();
        let error = self
            .trials
            .iter()
            .find(|trial| trial.outcome == Grade::Error)
            .map(|trial| format!("\nThe first error, in {}: {}", trial.scenario, one_line(&trial.reason)));
        columns(&rows, 3, 0)
            + &error.unwrap_or_default()
            + &if unscripted > 0 {
                format!(
                    "\nIn {}, the agent tried what the scripted world cannot answer; --json and --html list it.",
                    count(unscripted, "trial")
                )
            } else {
                String::new()
            }
    }

    pub fn junit(&self) -> String {
        let number = |is_error: bool| {
            self.trials.iter().filter(|trial| !trial.passed && (trial.outcome == Grade::Error) == is_error).count()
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
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suite.into_string())
    }
}
