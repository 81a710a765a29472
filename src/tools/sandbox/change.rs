//! One change that a command has staged.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::effect::Verb;
use crate::tools::files::node::Node;

#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    pub root: usize,
    #[serde(with = "crate::store::any_path")]
    pub path: PathBuf,
    pub after: Node,
    /// The stamp of what is there now.
    pub before: Option<String>,
    pub verb: Verb,
    /// Build output: neither asked about nor journaled.
    pub is_output: bool,
    /// So deep in such output that no other program will take it for its own configuration.
    pub is_buried: bool,
    /// The number of the folder that is made or removed as a whole, with this in it.
    pub tree: Option<usize>,
    /// The folder that holds it stays.
    pub is_top: bool,
    #[serde(default)]
    pub facts: Facts,
}

/// What is found out about a change. With none, a removal asks and anything else is an edit.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// It removes only what the run made, what has moved, or what git or a build gives back.
    pub is_spare: bool,
    /// Why it asks, where its verb does not say.
    pub risk: Option<String>,
    pub is_ignored: bool,
    /// It gets a person's content that has no other home.
    pub carries_work: bool,
    /// For git's index: what it stages before and after.
    pub meanings: Option<(String, String)>,
    /// For git's configuration: it changes nothing but which branch follows which.
    pub is_branch_setting: bool,
}

impl Staged {
    pub fn was_folder(&self) -> bool {
        self.before.as_deref() == Some("folder")
    }

    pub fn is_removal(&self) -> bool {
        self.after == Node::Absent
    }

    pub fn loses_work(&self) -> bool {
        self.facts.risk.is_some() || (self.verb == Verb::Delete && !self.facts.is_spare)
    }
}
