//! One change to one object, as planned before it is sent.

use super::kind::Scope;
use super::object::essence;
use crate::effect::Verb;
use serde_json::Value;

#[derive(Clone)]
pub struct Change {
    pub scope: Scope,
    pub before: Option<Value>,
    /// From the dry run, and later from the real one.
    pub after: Option<Value>,
    pub edit: Edit,
    pub word: &'static str,
}

impl Change {
    pub fn verb(&self) -> Verb {
        match self.edit {
            Edit::Delete(_) | Edit::Evict(_) => Verb::Delete,
            Edit::Create(_) | Edit::Apply(_) | Edit::Patch(..) => {
                if self.before.is_none() {
                    Verb::Create
                } else {
                    Verb::Change
                }
            }
        }
    }

    pub fn line(&self) -> String {
        // Whether a Secret would change would tell the agent its value.
        let is_same = !self.scope.kind.is("secrets")
            && self
                .before
                .as_ref()
                .zip(self.after.as_ref())
                .is_some_and(|(before, after)| essence(before) == essence(after));
        match (&self.edit, self.scope.name.as_deref().unwrap_or_default()) {
            (Edit::Delete(_), name) => format!("{} \"{name}\" deleted", self.scope.kind.label()),
            (Edit::Apply(_), _) if is_same => format!("{} unchanged", self.scope.label()),
            _ => format!(
                "{} {}{}",
                self.scope.label(),
                self.word,
                if is_same { " (no change)" } else { "" }
            ),
        }
    }
}

#[derive(Clone)]
pub enum Edit {
    Create(Value),
    Apply(Value),
    /// A media type, the patch, and the subresource's path.
    Patch(&'static str, Value, &'static str),
    Delete(Value),
    Evict(Value),
}
