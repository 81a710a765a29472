//! What the journal keeps of changed files.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edit::Looks;
use super::node::Node;
use super::workspace::{Place, Root};
use crate::gate::Fault;
use crate::store::any_path;
use crate::store::journal::{Blobs, List, Saved};
use crate::store::spool::{Blob, values};

pub const BACKEND: &str = "files";

#[derive(Serialize, Deserialize)]
pub struct Images {
    pub entries: List<Image>,
    /// A rename that followed the entries.
    pub moved: Option<(Spot, Spot)>,
    /// The build output that the step touches, of which nothing is saved.
    #[serde(default)]
    pub outputs: Option<List<Spot>>,
    /// The files that from now on hold a person's content which has no other home.
    #[serde(default)]
    pub carried: Vec<Spot>,
    /// The name of its temporary files.
    #[serde(default)]
    pub temporary: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Spot {
    #[serde(with = "any_path")]
    pub root: PathBuf,
    #[serde(with = "any_path")]
    pub path: PathBuf,
}

/// One with the same `before` and `after` only notes what an undo relies on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub spot: Spot,
    pub before: Node,
    pub after: Node,
    pub bytes: Blob,
    #[serde(flatten)]
    pub looks: Looks,
    /// For a file that had several names: a number that they share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub twin: Option<u64>,
    /// For git's index: what it stages afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ignored: bool,
}

/// The workspace folders of a journal entry, each opened once.
#[derive(Default)]
pub struct Roots(HashMap<PathBuf, Arc<Root>>);

impl Images {
    /// `None` for a step that changed no local file.
    pub fn of(saved: &Saved) -> io::Result<Option<Self>> {
        let is_local = saved.entry.backend == BACKEND && saved.entry.target.is_none();
        Ok(is_local.then(|| saved.images()).transpose()?)
    }

    pub fn is_empty(&self) -> bool {
        self.moved.is_none() && matches!(&self.entries, List::Parts { parts } if parts.is_empty())
    }

    pub fn entries(&self, blobs: &Blobs) -> io::Result<Vec<Image>> {
        values(blobs.parts(&self.entries)).collect()
    }

    pub fn outputs(&self, blobs: &Blobs) -> io::Result<Vec<Spot>> {
        self.outputs
            .iter()
            .flat_map(|list| values(blobs.parts(list)))
            .collect()
    }
}

impl Spot {
    pub fn of(place: &Place) -> Self {
        Self {
            root: place.root.path.clone(),
            path: place.path.clone(),
        }
    }

    pub fn absolute(&self) -> PathBuf {
        self.root.join(&self.path)
    }
}

impl Roots {
    pub fn place(&mut self, spot: &Spot) -> Result<Place, Fault> {
        if let Some(root) = self.0.get(&spot.root) {
            return Ok(root.at(&spot.path));
        }
        let root = Root::open(&spot.root, false, false).map_err(|error| {
            Fault::Failed(format!("cannot open {}: {error}", spot.root.display()))
        })?;
        Ok(self
            .0
            .entry(spot.root.clone())
            .or_insert(root)
            .at(&spot.path))
    }

    pub fn tops(&self) -> Vec<Place> {
        self.0.values().map(|root| root.at("")).collect()
    }
}
