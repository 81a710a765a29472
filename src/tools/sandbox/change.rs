//! One change that a command has staged.

use crate::effect::Verb;
use crate::tools::files::node::Node;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    pub root: usize,
    #[serde(with = "crate::store::any_path")]
    pub path: PathBuf,
    pub after: Node,
    /// The stamp of what is there now.
    pub before: Option<String>,
    pub verb: Verb,
    /// Ignored by git, and made by a command: neither asked about nor journaled.
    pub is_output: bool,
    /// So deep in such output that no other program will take it for its own configuration.
    pub is_buried: bool,
    /// The number of the folder that is made or removed as a whole, with this in it.
    pub tree: Option<usize>,
    /// The folder that holds it stays.
    pub is_top: bool,
}

impl Staged {
    pub fn was_folder(&self) -> bool {
        self.before.as_deref() == Some("folder")
    }
}
