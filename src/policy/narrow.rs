//! Laying a token's policy over the server's. It can only take away.

use std::collections::BTreeMap;

use super::file::{KubernetesTarget, PostgresTarget};
use super::{Policy, Vocabulary};
use crate::effect::name_matches;

/// No namespace has this name, and an empty list would allow all.
const NO_NAMESPACE: &str = "(none)";

/// The entries of either list that the other covers.
fn common(ours: &[String], theirs: &[String]) -> Vec<String> {
    let covered = |entries: &[String], patterns: &[String]| -> Vec<String> {
        entries
            .iter()
            .filter(|entry| patterns.iter().any(|pattern| name_matches(pattern, entry)))
            .cloned()
            .collect()
    };
    let mut all = [covered(ours, theirs), covered(theirs, ours)].concat();
    all.sort();
    all.dedup();
    all
}

fn pairs<'a, T>(
    ours: &'a mut BTreeMap<String, T>,
    theirs: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a str, &'a mut T, &'a T)> {
    ours.iter_mut()
        .filter_map(|(name, own)| Some((name.as_str(), own, theirs.get(name)?)))
}

impl Policy {
    /// Loads a policy whose rules may name this one's targets.
    pub fn load_narrower(&self, name: &str, vocabulary: &Vocabulary) -> Result<Self, String> {
        Self::load_within(
            name,
            vocabulary,
            &self.targets().map(Into::into).collect::<Vec<_>>(),
        )
    }

    /// Each setting that the narrower policy states takes the stricter of the two values.
    #[must_use]
    pub fn narrowed_by(mut self, mut narrower: Self) -> Self {
        // What it merely inherits from `default` is no wish of its author's.
        let files: Vec<toml::Value> = narrower
            .sources
            .iter()
            .filter_map(|text| toml::from_str(text).ok())
            .collect();
        let states = |keys: &[&str]| {
            files.iter().any(|file| {
                keys.iter()
                    .try_fold(file, |table, key| table.get(key))
                    .is_some()
            })
        };
        macro_rules! stricter {
            ($pick:ident: $($table:ident.$key:ident),+) => {$(
                if states(&[stringify!($table), stringify!($key)]) {
                    self.$table.$key = self.$table.$key.$pick(narrower.$table.$key);
                }
            )+};
        }
        stricter!(min: limits.steps, limits.calls_per_minute, limits.repeats, limits.output_bytes);
        stricter!(max: limits.idle_seconds, limits.hold_seconds, approval.pause_run, approval.halt_on_refusal);
        stricter!(min: approval.expires_seconds, approval.dialog_seconds, approval.trust_http_dialog);
        stricter!(min: sandbox.seconds, sandbox.memory_megabytes, sandbox.processes);
        stricter!(min: sandbox.disk_megabytes, sandbox.output_megabytes);
        if states(&["sandbox", "network"]) {
            self.sandbox.network =
                super::network::common(&self.sandbox.network, &narrower.sandbox.network);
        }
        if states(&["sandbox", "read_only"]) {
            self.sandbox
                .read_only
                .retain(|folder| narrower.sandbox.read_only.contains(folder));
        }
        for (name, own, other) in pairs(&mut self.ssh, &narrower.ssh) {
            own.judge_sudo &= other.judge_sudo || !states(&["ssh", name, "judge_sudo"]);
        }
        for (name, own, other) in pairs(&mut self.postgres, &narrower.postgres) {
            own.narrow(other, states(&["postgres", name, "read_functions"]));
        }
        for (name, own, other) in pairs(&mut self.kubernetes, &narrower.kubernetes) {
            own.narrow(other, states(&["kubernetes", name, "judge_exec"]));
        }
        self.require_why |= narrower.require_why;
        if let Some(mut listed) = narrower.tools.take() {
            listed.retain(|tool| self.tools.as_ref().is_none_or(|own| own.contains(tool)));
            self.tools = Some(listed);
        }
        self.untrusted.append(&mut narrower.untrusted);
        self.own_files.append(&mut narrower.own_files);
        Self {
            narrower: Some(Box::new(narrower)),
            ..self
        }
    }
}

impl PostgresTarget {
    fn narrow(&mut self, other: &Self, states_functions: bool) {
        self.rows = other
            .rows
            .map(|rows| rows.min(self.most_rows()))
            .or(self.rows);
        self.statement_seconds = other
            .statement_seconds
            .map(|limit| limit.min(self.statement_limit()))
            .or(self.statement_seconds);
        self.lock_seconds = other
            .lock_seconds
            .map(|limit| limit.min(self.lock_limit()))
            .or(self.lock_seconds);
        self.mask.extend(other.mask.iter().cloned());
        if states_functions {
            self.read_functions = common(&self.read_functions, &other.read_functions);
        }
    }
}

impl KubernetesTarget {
    fn narrow(&mut self, other: &Self, states_exec: bool) {
        self.judge_exec &= other.judge_exec || !states_exec;
        self.request_seconds = other
            .request_seconds
            .map(|limit| limit.min(self.request_limit()))
            .or(self.request_seconds);
        if !other.namespaces.is_empty() {
            let ours = std::mem::replace(&mut self.namespaces, other.namespaces.clone());
            self.namespaces
                .retain(|namespace| ours.is_empty() || ours.contains(namespace));
            self.namespaces
                .extend(self.namespaces.is_empty().then(|| NO_NAMESPACE.into()));
        }
    }
}
