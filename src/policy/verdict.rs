//! What a policy decides about a call.

use crate::effect::{Class, Effect};

crate::words! {
    /// Ordered by strictness, so that the strictest is the `max`.
    Decision { Allow = "allow", Ask = "ask", Deny = "deny" }
}

#[must_use]
#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    pub class: Class,
    pub rule: String,
    pub reason: String,
    /// The host's dialog is not proof enough.
    pub operator: bool,
    pub max_rows: Option<u64>,
    /// The effects that were not allowed. A refusal holds these.
    pub contested: Vec<Effect>,
}

impl Verdict {
    pub fn allowing(class: Class) -> Self {
        Self {
            decision: Decision::Allow,
            class,
            rule: String::new(),
            reason: String::new(),
            operator: false,
            max_rows: None,
            contested: Vec::new(),
        }
    }

    /// Takes a decision on `effect` into account. It can only make the verdict stricter.
    pub fn raise(
        &mut self,
        decision: Decision,
        rule: &str,
        effect: &Effect,
        reason: impl FnOnce() -> String,
    ) {
        if decision > self.decision || self.rule.is_empty() {
            (self.decision, self.rule, self.reason) = (decision, rule.to_owned(), reason());
        }
        if decision > Decision::Allow && self.contested.last() != Some(effect) {
            self.contested.push(effect.clone());
        }
    }
}
