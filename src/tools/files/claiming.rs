//! Keeping an agent from turning a person's files into build output, by moving, ignoring or tagging them.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::claims::Claims;
use super::edit::{Edit, Source};
use super::node;
use super::output::Outputs;
use super::output_names::TAGS;
use super::workspace::{Place, Root};

/// Compares the output before a step with the output after it, in one workspace folder.
pub struct Watch {
    root: Arc<Root>,
    /// Where the step could make output of what is there.
    scopes: Vec<PathBuf>,
    /// What was output before, under the name that it has afterwards.
    known: HashSet<PathBuf>,
    /// What the step makes anew.
    made: HashSet<PathBuf>,
    /// Where it puts content that was no output.
    arrivals: Vec<PathBuf>,
}

/// The folder in which a change to this file could mark things as output.
fn reach(path: &Path) -> Option<&Path> {
    let name = path.file_name()?.to_str()?;
    if name == ".gitignore" || name == ".git" || TAGS.contains(&name) {
        path.parent()
    } else {
        path.ends_with(".git/info/exclude")
            .then(|| path.ancestors().nth(3))?
    }
}

fn tops(root: &Arc<Root>, scopes: &[PathBuf], state_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    if scopes.is_empty() {
        return Ok(found);
    }
    let mut outputs = Outputs::of(root, None, state_dir)?;
    for scope in scopes {
        let place = root.at(scope);
        let kind = if place.is_root() {
            Some(crate::platform::Kind::Folder)
        } else {
            node::status(&place)?.map(|status| status.kind)
        };
        if let Some(kind) = kind {
            outputs.tops(scope, kind, &mut found);
        }
    }
    Ok(found)
}

impl Watch {
    /// One for each workspace folder that the step changes.
    pub fn before(
        edits: &[Edit],
        moving: Option<(&Place, &Place)>,
        state_dir: &Path,
    ) -> io::Result<Vec<Self>> {
        let mut watches = BTreeMap::new();
        for root in edits
            .iter()
            .map(|edit| &edit.place.root)
            .chain(moving.map(|(_, to)| &to.root))
        {
            if !watches.contains_key(&root.path) {
                watches.insert(&root.path, Self::of_root(root, edits, moving, state_dir)?);
            }
        }
        Ok(watches.into_values().collect())
    }

    fn of_root(
        root: &Arc<Root>,
        edits: &[Edit],
        moving: Option<(&Place, &Place)>,
        state_dir: &Path,
    ) -> io::Result<Self> {
        let (mut scopes, mut made, mut arrivals) =
            (Vec::<PathBuf>::new(), HashSet::new(), Vec::new());
        let moving = moving.filter(|(_, to)| to.root.path == root.path);
        let edits = || {
            edits
                .iter()
                .filter(|edit| edit.place.root.path == root.path)
        };
        let moved = moving.into_iter().flat_map(|(from, to)| [from, to]);
        for place in edits()
            .filter(|edit| edit.is_journaled)
            .map(|edit| &edit.place)
            .chain(moved)
        {
            scopes.extend(reach(&place.path).map(Into::into));
        }
        for edit in edits() {
            if edit.carries_work || matches!(edit.source, Source::Saved(..)) {
                arrivals.push(edit.place.path.clone());
            } else if !scopes.is_empty() && edit.is_new {
                made.insert(edit.place.path.clone());
            }
        }
        scopes.sort();
        scopes.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut known: HashSet<PathBuf> = tops(root, &scopes, state_dir)?.into_iter().collect();
        if let Some((from, to)) = moving {
            // Output stays output where its own name stays.
            for top in tops(&from.root, std::slice::from_ref(&from.path), state_dir)? {
                let inner = top.strip_prefix(&from.path).unwrap_or(&top);
                known.extend((top != from.path).then(|| to.path.join(inner)));
            }
            arrivals.push(to.path.clone());
            scopes.push(to.path.clone());
        }
        Ok(Self {
            root: root.clone(),
            scopes,
            known,
            made,
            arrivals,
        })
    }

    /// Whether the step can make nothing into output.
    pub fn is_idle(&self) -> bool {
        self.scopes.is_empty() && self.arrivals.is_empty()
    }

    pub fn after(self, state_dir: &Path) -> io::Result<()> {
        let mut claimed = tops(&self.root, &self.scopes, state_dir)?;
        claimed.retain(|top| {
            !self.made.contains(top) && !top.ancestors().any(|path| self.known.contains(path))
        });
        let arrivals: HashSet<&PathBuf> = self.arrivals.iter().collect();
        claimed.extend(
            tops(&self.root, &self.arrivals, state_dir)?
                .into_iter()
                .filter(|top| arrivals.contains(top)),
        );
        Claims::of(state_dir, &self.root)?.update(&self.root, claimed)
    }
}
