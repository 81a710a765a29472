//! What the run itself has made, as its journal tells.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::images::{Image, Images};
use super::node::Node;
use crate::store::journal::{Blobs, Saved};
use crate::store::spool::Blob;

/// What the run found at a path before it changed it.
#[derive(Clone)]
pub enum Base {
    Nothing,
    File(Blobs, Blob),
    /// Something of a person's that git cannot be asked about.
    Other,
}

/// The run's changes to one path.
pub struct Trace {
    /// What it left there.
    pub now: Node,
    /// What its latest unbroken row of changes began with. A person's save in between breaks a row.
    pub base: Base,
    /// What the earlier rows began with.
    pub earlier: Vec<Base>,
}

#[derive(Default)]
pub struct Own(BTreeMap<PathBuf, Trace>);

impl Own {
    /// `journal` is in the order in which the changes were made.
    pub fn of(journal: &[Saved]) -> io::Result<Self> {
        let mut own = Self::default();
        for saved in journal {
            let Some(images) = Images::of(saved)? else {
                continue;
            };
            for image in images.entries(&saved.blobs)? {
                own.add(image, &saved.blobs);
            }
            if let Some((from, to)) = &images.moved {
                own.rename(&from.absolute(), &to.absolute());
            }
            for spot in &images.carried {
                if let Some(trace) = own.0.get_mut(&spot.absolute()) {
                    trace.base = Base::Other;
                }
            }
        }
        Ok(own)
    }

    fn add(
        &mut self,
        Image {
            spot,
            before,
            after,
            bytes,
            ..
        }: Image,
        blobs: &Blobs,
    ) {
        if before == after {
            return;
        }
        let base = match before {
            Node::Absent => Base::Nothing,
            Node::File { .. } => Base::File(blobs.clone(), bytes),
            Node::Link { .. } | Node::Folder { .. } | Node::Special => Base::Other,
        };
        match self.0.get_mut(&spot.absolute()) {
            Some(trace) => {
                if before == Node::Absent || !trace.now.has_content_of(&before) {
                    trace.earlier.push(std::mem::replace(&mut trace.base, base));
                }
                trace.now = after;
            }
            None => drop(self.0.insert(
                spot.absolute(),
                Trace {
                    now: after,
                    base,
                    earlier: Vec::new(),
                },
            )),
        }
    }

    fn under(&self, folder: &Path) -> Vec<PathBuf> {
        let paths = self.0.range(folder.to_owned()..).map(|(path, _)| path);
        paths
            .take_while(|path| path.starts_with(folder))
            .cloned()
            .collect()
    }

    fn rename(&mut self, from: &Path, to: &Path) {
        for path in self.under(to) {
            self.0.remove(&path);
        }
        for path in self.under(from) {
            let moved: PathBuf = to
                .iter()
                .chain(path.iter().skip(from.iter().count()))
                .collect();
            if let Some(trace) = self.0.remove(&path) {
                self.0.insert(moved, trace);
            }
        }
    }

    pub fn trace(&self, path: &Path) -> Option<&Trace> {
        self.0.get(path)
    }

    /// Whether nothing was at this path before the run put something there.
    pub fn has_made(&self, path: &Path) -> bool {
        self.0
            .get(path)
            .is_some_and(|trace| matches!(trace.base, Base::Nothing))
    }

    pub fn has_worked_in(&self, folder: &Path) -> bool {
        self.under(folder).iter().any(|path| path != folder)
    }
}
