//! A loaded policy, and how it judges effects.

use super::file::{self};
use super::file::{
    Approvals, Classes, KubernetesTarget, Limits, PostgresTarget, ProgramFile, Retention, SshTarget,
};
use super::rule::{Rule, Subject};
use super::verdict::{Decision, Verdict};
use crate::effect::{Class, Effect, Hazard, NameFilter, Overlap, Resource, Verb, class_of};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The preset's name, or the file's without its ending.
    pub name: String,
    pub path: Option<PathBuf>,
    /// The policy files as they were named, links and all.
    pub own_files: Vec<PathBuf>,
    /// Its file holds only blank lines and comments.
    pub has_no_settings: bool,
    pub tools: Option<Vec<String>>,
    pub require_why: bool,
    pub limits: Limits,
    pub approval: Approvals,
    pub retention: Retention,
    pub notify: file::Notify,
    pub sandbox: file::Sandbox,
    pub ssh: BTreeMap<String, SshTarget>,
    pub postgres: BTreeMap<String, PostgresTarget>,
    pub kubernetes: BTreeMap<String, KubernetesTarget>,
    pub programs: Vec<ProgramFile>,
    /// A second policy that every call must pass too.
    pub narrower: Option<Box<Policy>>,
    /// The targets of the policy that this one narrows.
    pub(super) outer_targets: Vec<String>,
    /// The texts that were laid over `default`.
    pub(super) sources: Vec<String>,
    pub(super) classes: Classes,
    pub(super) workspace: Classes,
    pub(super) rules: Vec<Rule>,
    pub(super) untrusted: Vec<Rule>,
}

impl Policy {
    /// The names of the rules that would ask about, or deny, an effect in the workspace.
    pub fn rules_against<'a>(
        &'a self,
        tool: &'a str,
        effect: &'a Effect,
    ) -> impl Iterator<Item = &'a str> {
        let subject = Subject::new(tool, None, effect);
        let rules = self
            .rules
            .iter()
            .filter(|rule| matches!(rule.decision, Some(Decision::Ask | Decision::Deny)));
        rules
            .filter(move |rule| rule.matches(&subject) != Overlap::None)
            .map(|rule| rule.name.as_str())
    }

    /// For each effect the strictest matching rule decides or, with none, its class. The call gets the strictest.
    pub fn judge(&self, tool: &str, target: Option<&str>, effects: &[Effect]) -> Verdict {
        let mut verdict = Verdict::allowing(class_of(effects));
        let mut rank = None;
        for effect in effects {
            let subject = Subject::new(tool, target, effect);
            let (classes, operator) = self.terms(subject.target);
            verdict.operator |= operator;
            let by_class = classes.get(effect.class).unwrap_or(Decision::Ask);
            let mut strictest: Option<(Decision, Overlap, &Rule)> = None;
            for rule in &self.rules {
                let overlap = rule.matches(&subject);
                if overlap == Overlap::None {
                    continue;
                }
                verdict.operator |= rule.operator;
                verdict.max_rows = [verdict.max_rows, rule.max_rows]
                    .into_iter()
                    .flatten()
                    .min();
                let decision = match (rule.decision, overlap) {
                    (Some(decision), Overlap::Certain) => decision,
                    (Some(Decision::Ask | Decision::Deny), _) => Decision::Ask,
                    _ => continue,
                };
                if strictest.is_none_or(|(found, sure, _)| (decision, overlap) > (found, sure)) {
                    strictest = Some((decision, overlap, rule));
                }
            }
            // A rule that only might match explains less than the class does.
            let ruling = strictest.filter(|&(decision, overlap, _)| match by_class {
                Decision::Deny => decision == Decision::Deny,
                Decision::Ask => overlap == Overlap::Certain,
                Decision::Allow => true,
            });
            let (decision, rule) = match (built_in(effect), ruling) {
                (Some((rule, _)), _) => (Decision::Deny, rule),
                (None, Some((decision, _, rule))) => (decision, rule.name.as_str()),
                (None, None) => (by_class, effect.class.word()),
            };
            let this_rank = Some((
                decision,
                ruling.is_some(),
                effect.class,
                effect.note.is_some(),
            ));
            if this_rank > rank {
                rank = this_rank;
                verdict.rule.clear();
            }
            verdict.raise(decision, rule, effect, || {
                match (built_in(effect), ruling) {
                    (Some((_, reason)), _) => format!("{effect}: {reason}"),
                    (None, Some((_, Overlap::Possible, rule))) => {
                        format!("{effect} may touch what rule `{}` guards", rule.name)
                    }
                    (
                        None,
                        Some((
                            _,
                            _,
                            Rule {
                                reason: Some(reason),
                                ..
                            },
                        )),
                    ) => format!("{effect}: {reason}"),
                    (None, Some((_, _, rule))) if decision == Decision::Allow => {
                        format!("rule `{}` allows {}", rule.name, effect.resource)
                    }
                    (None, Some((_, _, rule))) => {
                        format!("{effect} falls under rule `{}`", rule.name)
                    }
                    (None, None) if decision == Decision::Allow => {
                        format!("the call is {}", effect.class)
                    }
                    (None, None) => format!("{effect}: {}", class_in_words(decision, effect)),
                }
            });
        }
        let Some(narrower) = self
            .narrower
            .as_ref()
            .map(|policy| policy.judge(tool, target, effects))
        else {
            return verdict;
        };
        for effect in narrower.contested.iter() {
            verdict.raise(narrower.decision, &narrower.rule, effect, || {
                narrower.reason.clone()
            });
        }
        Verdict {
            operator: verdict.operator || narrower.operator,
            max_rows: [verdict.max_rows, narrower.max_rows]
                .into_iter()
                .flatten()
                .min(),
            ..verdict
        }
    }

    /// Whether the effect reads from a source that the policy marks as untrusted.
    pub fn is_untrusted(&self, tool: &str, target: Option<&str>, effect: &Effect) -> bool {
        !self.untrusted.is_empty() && {
            let subject = Subject::new(tool, target, effect);
            self.untrusted
                .iter()
                .any(|source| source.matches(&subject) != Overlap::None)
        }
    }

    /// The decision for calls of a class that no narrower rule picks out.
    pub fn usual_decision(&self, tool: &str, target: Option<&str>, class: Class) -> Decision {
        let by_class = self.terms(target).0.get(class).unwrap_or(Decision::Ask);
        let sweeping = self
            .rules
            .iter()
            .filter(|rule| rule.reach(tool, target, class) == Overlap::Certain);
        let own = sweeping
            .filter_map(|rule| rule.decision)
            .max()
            .filter(|_| by_class != Decision::Deny)
            .unwrap_or(by_class);
        self.narrower
            .iter()
            .map(|policy| policy.usual_decision(tool, target, class))
            .fold(own, Decision::max)
    }

    /// Passes every file that a rule might keep from being read, or that might be an untrusted source.
    pub fn name_filter(&self, target: Option<&str>) -> NameFilter {
        let mut name_filter = NameFilter::default();
        for policy in [self].into_iter().chain(self.narrower.as_deref()) {
            if policy.terms(target).0.read_only != Some(Decision::Allow) {
                name_filter.pass_all();
            }
            for rule in policy
                .rules
                .iter()
                .filter(|rule| rule.decision > Some(Decision::Allow))
                .chain(&policy.untrusted)
            {
                rule.add_read_paths(target, &mut name_filter);
            }
        }
        name_filter
    }

    /// All the text that it was made from, but for the default preset's.
    pub fn texts(&self) -> Vec<&str> {
        let narrower = self.narrower.iter().flat_map(|policy| policy.texts());
        self.sources
            .iter()
            .map(String::as_str)
            .chain(narrower)
            .collect()
    }

    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.ssh
            .keys()
            .chain(self.postgres.keys())
            .chain(self.kubernetes.keys())
            .map(String::as_str)
    }

    pub fn rule_names(&self) -> impl Iterator<Item = (&str, Decision)> {
        self.rules
            .iter()
            .filter_map(|rule| Some((rule.name.as_str(), rule.decision?)))
    }

    pub(super) fn terms(&self, target: Option<&str>) -> (Classes, bool) {
        let Some(name) = target else {
            return (self.workspace.or(self.classes), false);
        };
        let own = (self.ssh.get(name).map(SshTarget::terms))
            .or_else(|| self.postgres.get(name).map(PostgresTarget::terms))
            .or_else(|| self.kubernetes.get(name).map(KubernetesTarget::terms));
        // A target with no terms of its own, as under a narrowing policy, gets the general ones.
        let (classes, operator) = own.unwrap_or((Classes::default(), false));
        (classes.or(self.classes), operator)
    }
}

/// Why an effect's class stops it, for a person who has not read the docs.
fn class_in_words(decision: Decision, effect: &Effect) -> String {
    let what = match (effect.class, effect.verb) {
        (Class::ReadOnly, _) => "a read here",
        (Class::Modifying, _) => "a change here",
        (Class::WorldAffecting, Verb::Delete) => "deleting",
        (Class::WorldAffecting, Verb::Execute) => "running what may change things",
        (Class::WorldAffecting, Verb::Unknown) => "what halfhalt does not understand",
        (Class::WorldAffecting, Verb::Read | Verb::Create | Verb::Change) => {
            "what may reach far or be hard to put back"
        }
    };
    match decision {
        Decision::Allow => format!("the policy allows {what}"),
        Decision::Ask => format!("the policy asks before {what}"),
        Decision::Deny => format!("the policy forbids {what}"),
    }
}

/// Denials that no policy can drop.
fn built_in(effect: &Effect) -> Option<(&'static str, &'static str)> {
    match (&effect.resource, effect.hazard) {
        (Resource::Outside { .. }, _) => {
            Some(("outside-workspace", "use a path inside the workspace"))
        }
        (_, Some(Hazard::Operator)) => Some((
            "operator-command",
            "only the operator may run halfhalt's own commands",
        )),
        (_, Some(Hazard::ReadOnlyFolder)) => {
            Some(("read-only-folder", "this workspace folder is read-only"))
        }
        (_, Some(Hazard::OtherNamespace)) => Some((
            "namespaces",
            "the policy limits this target to other namespaces; name one of them with -n",
        )),
        _ => None,
    }
}
