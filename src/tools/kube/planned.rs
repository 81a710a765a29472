//! One change to one object, as planned before it is sent.

use super::kind::Scope;
use super::object::{essence, items, number, text};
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
    pub fn new(scope: Scope, before: Option<Value>, edit: Edit, word: &'static str) -> Self {
        Self {
            scope,
            before,
            after: None,
            edit,
            word,
        }
    }
    pub fn verb(&self) -> Verb {
        match self.edit {
            Edit::Delete(_) | Edit::Evict(_) => Verb::Delete,
            Edit::Create(_)
            | Edit::Apply(_)
            | Edit::Replace(_)
            | Edit::Patch(..)
            | Edit::Nothing => {
                if self.before.is_none() {
                    Verb::Create
                } else {
                    Verb::Change
                }
            }
        }
    }

    /// Whether the dry run has shown that it changes nothing. For a Secret, that would tell the agent its value.
    pub fn is_same(&self) -> bool {
        let sides = self.before.as_ref().zip(self.after.as_ref());
        !self.scope.kind.is("secrets")
            && sides.is_some_and(|(before, after)| essence(before) == essence(after))
    }

    /// The volume claims that a StatefulSet deletes as it scales down.
    pub fn lost_claims(&self) -> Vec<String> {
        let Some(before) = self
            .before
            .as_ref()
            .filter(|_| self.scope.kind.is("statefulsets"))
        else {
            return Vec::new();
        };
        let mut after = before.clone();
        match &self.edit {
            Edit::Patch(_, steps @ Value::Array(_), _) => drop(
                serde_json::from_value(steps.clone())
                    .map(|steps: json_patch::Patch| json_patch::patch(&mut after, &steps)),
            ),
            Edit::Patch(_, body, _) | Edit::Apply(body) => json_patch::merge(&mut after, body),
            Edit::Replace(body) => after.clone_from(body),
            Edit::Create(_) | Edit::Delete(_) | Edit::Evict(_) | Edit::Nothing => {}
        }
        let ordinals = |set: &Value| {
            let start = number(set, "/spec/ordinals/start");
            start
                ..start
                    + set
                        .pointer("/spec/replicas")
                        .and_then(Value::as_i64)
                        .unwrap_or(1)
        };
        let mut claims = Vec::new();
        for ordinal in ordinals(before)
            .filter(|ordinal| deletes_when_scaled(&after) && !ordinals(&after).contains(ordinal))
        {
            let name = |template: &Value| {
                format!(
                    "{}-{}-{ordinal}",
                    text(template, "/metadata/name"),
                    text(before, "/metadata/name")
                )
            };
            claims.extend(items(before, "/spec/volumeClaimTemplates").iter().map(name));
        }
        claims
    }

    pub fn line(&self) -> String {
        let is_same = self.is_same();
        match (&self.edit, self.scope.name.as_deref().unwrap_or_default()) {
            (Edit::Delete(_), name) => format!("{} \"{name}\" deleted", self.scope.kind.label()),
            _ if is_same && self.word == "configured" => {
                format!("{} unchanged", self.scope.label())
            }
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
    /// On the server.
    Apply(Value),
    Replace(Value),
    /// The object is as its manifest says.
    Nothing,
    /// A media type, the patch, and the subresource's path.
    Patch(&'static str, Value, &'static str),
    Delete(Value),
    Evict(Value),
}

pub fn deletes_when_scaled(set: &Value) -> bool {
    text(set, "/spec/persistentVolumeClaimRetentionPolicy/whenScaled") == "Delete"
}
