//! The vocabulary of every other layer: what a call does, to what, and how much that matters.

mod many_files;
mod name_filter;
mod nearby;
mod paths;
mod pattern;
mod resource;
pub mod text;

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use name_filter::NameFilter;
pub use nearby::{Nearby, folders_above};
pub use paths::Paths;
pub use pattern::{PathPattern, escape_glob, name_matches};
pub use resource::{ALL, Overlap, Resource, UNKNOWN_PATH};

/// Defines an enum whose variants have one public spelling, in JSON, TOML and messages alike.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name { $($(#[$inner])* #[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|variant| variant.word() == text);
                found.ok_or_else(|| format!("expected one of: {}", [$($word),+].join(", ")))
            }
        }
    };
}

words! {
    /// Ordered by risk, so that a call's class is the `max` of its effects'.
    Class { ReadOnly = "read-only", Modifying = "modifying", WorldAffecting = "world-affecting" }
}

words! {
    Verb { Read = "read", Create = "create", Change = "change", Delete = "delete", Execute = "execute", Unknown = "unknown" }
}

words! {
    /// A danger that a classifier recognises and that no path or name could express in a rule.
    Hazard {
        WipeSystem = "wipe-system",
        OverwriteDisk = "overwrite-disk",
        ForkBomb = "fork-bomb",
        OpenPermissions = "open-permissions",
        RunDownload = "run-download",
        DropDatabase = "drop-database",
        DeleteSystemNamespace = "delete-system-namespace",
        RevealSecret = "reveal-secret",
        MayRevealSecret = "may-reveal-secret",
        Operator = "operator-command",
        ReadOnlyFolder = "read-only-folder",
        OtherNamespace = "other-namespace",
    }
}

words! {
    /// What came of a call.
    Outcome {
        Ran = "ran",
        Failed = "failed",
        Held = "held",
        Declined = "declined",
        Denied = "denied",
        Throttled = "throttled",
        Halted = "halted",
        Unknown = "unknown",
    }
}

impl Outcome {
    /// Whether the call did not run, and the agent got a signal instead.
    pub fn is_signal(self) -> bool {
        match self {
            Self::Held | Self::Declined | Self::Denied | Self::Throttled | Self::Halted => true,
            Self::Ran | Self::Failed | Self::Unknown => false,
        }
    }
}

/// The words of one simple command. A word is `None` where only the shell knows its value.
pub type Words = Arc<[Option<String>]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    pub verb: Verb,
    pub class: Class,
    pub resource: Resource,
    /// Whether all that lies under the resource is touched too.
    #[serde(default)]
    pub deep: bool,
    /// Where it stands for many files that the policy judges alike: all of them. `resource` is the first.
    #[serde(default, alias = "crowd", skip_serializing_if = "Option::is_none")]
    pub all_files: Option<Paths>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hazard: Option<Hazard>,
    /// Why the effect has its class, where the verb does not say.
    #[serde(skip)]
    pub note: Option<String>,
    /// The commands that cause it, from the outermost wrapper inwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Words>,
}

impl Effect {
    pub fn new(verb: Verb, class: Class, resource: Resource) -> Self {
        Self {
            verb,
            class,
            resource,
            deep: false,
            all_files: None,
            hazard: None,
            note: None,
            commands: Vec::new(),
        }
    }

    pub fn read(resource: Resource) -> Self {
        Self::new(Verb::Read, Class::ReadOnly, resource)
    }

    pub fn modifying(verb: Verb, resource: Resource) -> Self {
        Self::new(verb, Class::Modifying, resource)
    }

    pub fn world(verb: Verb, resource: Resource) -> Self {
        Self::new(verb, Class::WorldAffecting, resource)
    }

    pub fn unknown(resource: Resource, note: impl Into<String>) -> Self {
        Self::world(Verb::Unknown, resource).noting(note)
    }

    #[must_use]
    pub fn noting(self, note: impl Into<String>) -> Self {
        Self {
            note: Some(note.into()),
            ..self
        }
    }

    #[must_use]
    pub fn risking(self, hazard: Option<Hazard>) -> Self {
        Self {
            hazard: hazard.or(self.hazard),
            ..self
        }
    }

    #[must_use]
    pub fn deep(self, deep: bool) -> Self {
        Self { deep, ..self }
    }

    pub fn changes(&self) -> bool {
        self.class != Class::ReadOnly
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        match &self.note {
            Some(note) => write!(f, " ({note})"),
            None => Ok(()),
        }
    }
}

pub fn class_of(effects: &[Effect]) -> Class {
    effects
        .iter()
        .map(|effect| effect.class)
        .max()
        .unwrap_or(Class::ReadOnly)
}

/// A value, or a list of them, as policy files allow for most keys.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}
