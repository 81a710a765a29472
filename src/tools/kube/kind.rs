//! A kind of object, and the objects of it that a command means.

use super::object::text;
use crate::effect::{ALL, Resource};
use serde_json::Value;

const BUILT_IN_GROUPS: &str = "admissionregistration apiextensions apiregistration authentication authorization certificates coordination discovery events flowcontrol.apiserver internal.apiserver metrics networking node rbac.authorization resource scheduling storage storagemigration";
const UNSAFE: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS
    .add(b' ')
    .add(b'?')
    .add(b'#')
    .add(b'/')
    .add(b'%');

#[derive(Clone, Debug, Default)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub name: String,
    pub plural: String,
    pub short_names: Vec<String>,
    pub verbs: Vec<String>,
    pub namespaced: bool,
    /// It is the version that its group prefers.
    pub preferred: bool,
    pub(super) singular: String,
    pub(super) categories: Vec<String>,
}

/// Some objects of one kind.
#[derive(Clone, Debug)]
pub struct Scope {
    pub kind: Kind,
    /// Empty for a kind without namespaces, or [`ALL`].
    pub namespace: String,
    pub name: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Kind {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    pub fn is(&self, plural: &str) -> bool {
        self.plural == plural && !self.is_custom()
    }

    pub fn is_custom(&self) -> bool {
        // Add-ons have groups under k8s.io too, such as `gateway.networking.k8s.io`.
        let is_built_in = self
            .group
            .strip_suffix(".k8s.io")
            .is_some_and(|name| BUILT_IN_GROUPS.split(' ').any(|known| known == name));
        self.group.contains('.') && !is_built_in
    }

    /// As in `deployment.apps`.
    pub fn label(&self) -> String {
        format!("{}.{}", self.name.to_lowercase(), self.group)
            .trim_end_matches('.')
            .to_owned()
    }

    pub fn scope(&self, namespace: &str, name: Option<&str>) -> Scope {
        Scope {
            kind: self.clone(),
            namespace: if self.namespaced {
                namespace.into()
            } else {
                String::new()
            },
            name: name.map(Into::into),
            labels: None,
            fields: None,
        }
    }

    pub fn scope_of(&self, object: &Value) -> Scope {
        self.scope(
            text(object, "/metadata/namespace"),
            Some(text(object, "/metadata/name")),
        )
    }

    pub(super) fn answers_to(&self, typed: &str) -> bool {
        let (word, qualifier) = typed.split_once('.').unwrap_or((typed, ""));
        let is_named = word == self.plural
            || word == self.singular
            || word.eq_ignore_ascii_case(&self.name)
            || self.short_names.iter().any(|short| short == word);
        is_named
            && (qualifier == format!("{}.{}", self.version, self.group)
                || (self.preferred && self.group.starts_with(qualifier)))
    }
}

impl Scope {
    pub fn collection(&self) -> String {
        let within = if self.namespace.is_empty() || self.namespace == ALL {
            String::new()
        } else {
            format!("/namespaces/{}", self.namespace)
        };
        format!(
            "/{}/{}{within}/{}",
            if self.kind.group.is_empty() {
                "api"
            } else {
                "apis"
            },
            self.kind.api_version(),
            self.kind.plural
        )
    }

    pub fn path(&self) -> String {
        self.name.as_ref().map_or_else(
            || self.collection(),
            |name| {
                format!(
                    "{}/{}",
                    self.collection(),
                    percent_encoding::utf8_percent_encode(name, UNSAFE)
                )
            },
        )
    }

    pub fn resource(&self, target: &str) -> Resource {
        Resource::Object {
            target: Some(target.into()),
            group: Some(self.kind.group.clone()),
            kind: Some(self.kind.plural.clone()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone().unwrap_or_else(|| ALL.into())),
        }
    }

    /// As in `deployment.apps/api`.
    pub fn label(&self) -> String {
        format!(
            "{}/{}",
            self.kind.label(),
            self.name.as_deref().unwrap_or(ALL)
        )
    }
}
