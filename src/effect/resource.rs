//! The things that effects touch, and the one comparison between them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::pattern::PathPattern;

/// As a name: every table or object in its schema or namespace.
pub const ALL: &str = "*";
/// A host path that could be anywhere.
pub const UNKNOWN_PATH: &str = "/**";

/// `None` in any part means that the part is unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Resource {
    /// An absolute path in a workspace folder, links resolved. `root` is the length of the folder's own path.
    File { path: String, root: usize },
    /// A path that leaves the workspace.
    Outside { path: String },
    /// A [`PathPattern`] on a host, starting with `/` or `~`.
    HostPath { target: String, path: String },
    /// The target is empty for the sandbox.
    Program { target: String, words: Vec<String> },
    Table {
        target: Option<String>,
        schema: Option<String>,
        name: Option<String>,
    },
    /// `kind` is the plural resource name. A cluster-wide object has an empty namespace.
    Object {
        target: Option<String>,
        group: Option<String>,
        kind: Option<String>,
        namespace: Option<String>,
        name: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Overlap {
    None,
    /// Only because something is unknown.
    Possible,
    Certain,
}

impl Overlap {
    pub fn certain_if(condition: bool) -> Self {
        if condition { Self::Certain } else { Self::None }
    }

    pub fn possible_if(condition: bool) -> Self {
        if condition {
            Self::Possible
        } else {
            Self::None
        }
    }
}

impl Resource {
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::File { .. } | Self::Outside { .. } => None,
            Self::HostPath { target, .. } | Self::Program { target, .. } => {
                Some(target.as_str()).filter(|name| !name.is_empty())
            }
            Self::Table { target, .. } | Self::Object { target, .. } => target.as_deref(),
        }
    }

    pub fn path(&self) -> Option<PathPattern> {
        match self {
            Self::File { path, .. } => Some(PathPattern::literal(path)),
            Self::HostPath { path, .. } => Some(PathPattern::parse(path)),
            _ => None,
        }
    }

    /// The absolute path, if it is in a workspace folder.
    pub fn file(&self) -> Option<&str> {
        if let Self::File { path, .. } = self {
            Some(path)
        } else {
            None
        }
    }

    /// The length of its workspace folder's path, or 0 if it is no file.
    pub fn root_length(&self) -> usize {
        if let Self::File { root, .. } = self {
            *root
        } else {
            0
        }
    }

    /// The path below its workspace folder.
    pub fn relative(&self) -> Option<&str> {
        match self {
            Self::File { path, root } => path.get(*root..).map(|rest| rest.trim_start_matches('/')),
            _ => None,
        }
    }

    /// Whether two that are equal are surely the same thing. A program's words leave out its input and environment.
    pub fn is_named_exactly(&self) -> bool {
        match self {
            Self::File { .. } | Self::Outside { .. } => true,
            Self::HostPath { path, .. } => !path.contains("**"),
            Self::Program { .. } => false,
            Self::Table { name, .. } => name.is_some(),
            Self::Object { kind, name, .. } => kind.is_some() && name.is_some(),
        }
    }

    /// A parent overlaps its children, and an unknown part overlaps any.
    pub fn overlaps(&self, other: &Self) -> Overlap {
        self.contains(other).max(other.contains(self))
    }

    /// Whether `other` is this resource or lies within it.
    pub fn contains(&self, other: &Self) -> Overlap {
        if differ(self.target(), other.target()) {
            return Overlap::None;
        }
        match (self, other) {
            (Self::File { path, .. }, Self::File { path: inner, .. }) => {
                Overlap::certain_if(std::path::Path::new(inner).starts_with(path))
            }
            (Self::Outside { path }, Self::Outside { path: other }) => {
                Overlap::certain_if(path == other)
            }
            (Self::Program { words, .. }, Self::Program { words: others, .. }) => {
                // The last word is most often what the program acts on, as in `systemctl stop nginx`.
                Overlap::certain_if(
                    words.first() == others.first() && words.last() == others.last(),
                )
            }
            (
                Self::Table { schema, name, .. },
                Self::Table {
                    schema: other_schema,
                    name: other_name,
                    ..
                },
            ) => {
                if differ(schema.as_deref(), other_schema.as_deref()) {
                    return Overlap::None;
                }
                names(name, other_name)
            }
            (
                Self::Object {
                    group,
                    kind,
                    namespace,
                    name,
                    ..
                },
                Self::Object {
                    group: other_group,
                    kind: other_kind,
                    namespace: other_namespace,
                    name: other_name,
                    ..
                },
            ) => {
                if kind.as_deref() == Some("namespaces")
                    && other_namespace.as_deref() != Some("")
                    && other_kind != kind
                {
                    return names(name, other_namespace);
                }
                if differ(group.as_deref(), other_group.as_deref())
                    || differ(namespace.as_deref(), other_namespace.as_deref())
                {
                    return Overlap::None;
                }
                names(kind, other_kind).min(names(name, other_name))
            }
            _ => self.contains_path(other),
        }
    }

    fn contains_path(&self, other: &Self) -> Overlap {
        let (Some(ours), Some(theirs)) = (self.path(), other.path()) else {
            return Overlap::None;
        };
        let within = ours.with_children();
        let vague = matches!(self, Self::HostPath { path, .. } if path.contains("**"));
        // A host may be this very machine, but only the very same path says so.
        let same_side = self.target().is_some() == other.target().is_some();
        if !vague && within.covers(&theirs, false) && (same_side || ours == theirs) {
            return Overlap::Certain;
        }
        let in_home = |resource: &Self| match resource {
            Self::HostPath { path, .. } => path.strip_prefix('~').map(|rest| {
                ["/root", "/home/*"].map(|home| PathPattern::parse(&format!("{home}{rest}")))
            }),
            _ => None,
        };
        let aliased = match (in_home(self), in_home(other)) {
            (Some(homes), None) => homes
                .iter()
                .any(|home| home.with_children().intersects(&theirs)),
            (None, Some(homes)) => homes.iter().any(|home| within.intersects(home)),
            _ => false,
        };
        Overlap::possible_if(
            same_side && (aliased || (vague && other.is_in_home()) || within.intersects(&theirs)),
        )
    }

    fn is_in_home(&self) -> bool {
        matches!(self, Self::HostPath { path, .. } if path.starts_with('~'))
    }
}

/// Whether two qualifiers are known to differ.
fn differ(ours: Option<&str>, theirs: Option<&str>) -> bool {
    ours.zip(theirs)
        .is_some_and(|(ours, theirs)| ours != theirs && ours != ALL && theirs != ALL)
}

fn names(ours: &Option<String>, theirs: &Option<String>) -> Overlap {
    match (ours.as_deref(), theirs.as_deref()) {
        (Some(ours), Some(theirs)) => Overlap::certain_if(ours == theirs || ours == ALL),
        _ => Overlap::Possible,
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(target) = self.target() {
            write!(f, "{target}:")?;
        }
        let known = |part: &Option<String>| part.clone().unwrap_or_else(|| "?".into());
        match self {
            Self::File { path, .. } | Self::Outside { path } | Self::HostPath { path, .. } => {
                f.write_str(path)
            }
            Self::Program { words, .. } => f.write_str(&words.join(" ")),
            Self::Table {
                schema: Some(schema),
                name,
                ..
            } => write!(f, "{schema}.{}", known(name)),
            Self::Table { name, .. } => f.write_str(&known(name)),
            Self::Object {
                kind,
                namespace,
                name,
                ..
            } => match namespace.as_deref() {
                None | Some("") => write!(f, "{}/{}", known(kind), known(name)),
                Some(namespace) => write!(f, "{namespace}/{}/{}", known(kind), known(name)),
            },
        }
    }
}
