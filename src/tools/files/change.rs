//! Applying a set of changes wholly or not at all.
//!
//! The journal entry is on disk before the first change, and counts as unfinished until the last. So a failure is rolled
//! back at once, and a kill at the next start.

use std::collections::HashSet;
use std::io;

use super::claiming::Watch;
use super::edit::{Edit, Found, Source, Work};
use super::images::{BACKEND, Image, Images, Roots, Spot};
use super::journaling::{look_at_all, witnesses};
use super::node::{self, Node};
use super::reversal::Reversal;
use super::workspace::Place;
use crate::gate::{Busy, Fault, Permit};
use crate::store::journal::Blobs;
use crate::store::random_id;

/// Beyond this many files, one sync of the file system replaces a sync of each.
const SYNCED_SINGLY: usize = 8;

#[derive(Default)]
pub struct Change<'a> {
    pub edits: &'a [Edit],
    /// A rename that follows the edits.
    pub moving: Option<(&'a Place, &'a Place)>,
    /// Files that hold a person's only copy from now on, though no edit touches them.
    pub carried: &'a [Place],
    /// An undo is journaled only while it runs.
    pub is_undo: bool,
    /// A person has approved that it is not journaled. It is not rolled back either.
    pub is_permanent: bool,
}

/// The default policy guards such names, as for an instant one can hold a guarded file.
fn temporary_name() -> io::Result<String> {
    Ok(format!(".halfhalt-{}.tmp", random_id(10)?))
}

fn sync_all(edits: &[Edit]) {
    let mut seen = HashSet::new();
    for edit in edits
        .iter()
        .filter(|edit| seen.insert(&edit.place.root.path))
    {
        if let Ok(folder) = edit.place.root.handle() {
            folder.sync_all_files();
        }
    }
}

impl Change<'_> {
    /// The caller has locked the folders.
    pub fn apply(&self, permit: &Permit) -> Result<(), Fault> {
        let (_busy, state_dir) = (Busy::until_done(), &permit.context.guard.state_dir);
        if self.is_permanent {
            return self.apply_for_good(permit);
        }
        let watches = Watch::before(self.edits, self.moving, state_dir)?;
        let mut draft = permit.journal()?;
        let (found, mut images) = look_at_all(self.edits, Some(&mut draft), &permit.context)?;
        let is_synced_singly = images.len() <= SYNCED_SINGLY;
        images.extend(witnesses(self.edits)?);
        let carrying = self
            .edits
            .iter()
            .filter(|edit| edit.carries_work)
            .map(|edit| &edit.place);
        let description = Images {
            entries: draft.keep_values(&images)?,
            moved: self.moving.map(|(from, to)| (Spot::of(from), Spot::of(to))),
            outputs: Some(draft.keep_values(&outputs(self.edits))?),
            carried: carrying.chain(self.carried).map(Spot::of).collect(),
            temporary: temporary_name()?,
        };
        // One edit is made in one step, and so is never half done.
        let is_single = self.edits.len() == 1
            && !self.is_undo
            && self.moving.is_none()
            && watches.iter().all(Watch::is_idle);
        let (blobs, unfinished) = match is_single {
            true => (draft.finish(BACKEND, &description)?, None),
            false => draft
                .begin(BACKEND, &description)
                .map(|entry| (entry.saved.blobs.clone(), Some(entry)))?,
        };

        let work = Work {
            permit,
            temporary: &description.temporary,
            is_synced_singly,
        };
        let mut made = 0;
        let Err(cause) = self.make(&found, watches, &work, &mut made) else {
            return match unfinished {
                Some(entry) if self.is_undo => Ok(entry.saved.blobs.clone().discard()?),
                Some(entry) => entry.complete().map_err(|error| {
                    Fault::Unknown(format!("the changes are made, but the journal could not note that ({error}); the next start puts them back"))
                }),
                None => Ok(()),
            };
        };

        let done = self.edits.split_at(made).0;
        images.truncate(done.iter().filter(|edit| edit.is_journaled).count());
        let (outputs, moved) = (outputs(done), description.moved.as_ref());
        match roll_back(images, moved, &outputs, &blobs, &work).and_then(|()| Ok(blobs.discard()?))
        {
            Ok(()) if outputs.is_empty() => {
                Err(Fault::Failed(format!("Nothing was changed: {cause}")))
            }
            Ok(()) => Err(Fault::Failed(format!(
                "Nothing was changed, but for build output that must be built again: {cause}"
            ))),
            Err(fault) => Err(Fault::Unknown(format!(
                "{cause}. Putting back the rest failed too ({fault}); the next start of halfhalt tries again"
            ))),
        }
    }

    fn apply_for_good(&self, permit: &Permit) -> Result<(), Fault> {
        permit.context.check_stop()?;
        let (found, _) = look_at_all(self.edits, None, &permit.context)?;
        let work = Work {
            permit,
            temporary: &temporary_name()?,
            is_synced_singly: true,
        };
        self.make(&found, Vec::new(), &work, &mut 0)
            .map_err(|cause| Fault::Partial(format!("only a part was done: {cause}")))
    }

    fn make(
        &self,
        found: &[Found],
        watches: Vec<Watch>,
        work: &Work<'_>,
        made: &mut usize,
    ) -> Result<(), String> {
        for (edit, found) in self.edits.iter().zip(found) {
            edit.make(found, work)
                .map_err(|error| format!("cannot change `{}`: {error}", edit.place))?;
            *made += 1;
        }
        if let Some((from, to)) = self.moving {
            node::rename(from, to, work.permit)
                .map_err(|error| format!("cannot move `{from}` to `{to}`: {error}"))?;
        }
        for watch in watches {
            let noted = watch.after(&work.permit.context.guard.state_dir);
            noted.map_err(|error| format!("cannot write to the state folder: {error}"))?;
        }
        if !work.is_synced_singly {
            sync_all(self.edits);
        }
        Ok(())
    }
}

fn outputs(edits: &[Edit]) -> Vec<Spot> {
    edits
        .iter()
        .filter(|edit| !edit.is_journaled)
        .map(|edit| Spot::of(&edit.place))
        .collect()
}

/// Puts back all that is as the step left it. What a person has saved since stays. Build output cannot come back, and
/// half of it would mislead a build, so all that the step touched is removed.
pub fn roll_back(
    images: Vec<Image>,
    moved: Option<&(Spot, Spot)>,
    outputs: &[Spot],
    blobs: &Blobs,
    work: &Work<'_>,
) -> Result<(), Fault> {
    let (context, mut roots) = (&work.permit.context, Roots::default());
    if let Some((from, to)) = moved {
        let (from, to) = (roots.place(from)?, roots.place(to)?);
        if to.exists() && !from.exists() {
            node::rename(&to, &from, work.permit)?;
        }
    }
    let mut outputs: Vec<&Spot> = outputs.iter().collect();
    outputs.sort_by(|a, b| b.path.cmp(&a.path));
    for spot in outputs {
        let removal = Edit {
            is_journaled: false,
            ..Edit::new(roots.place(spot)?, Node::Absent, Source::None)
        };
        match removal.make(&Found::default(), work) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
            other => other?,
        }
    }
    let edits = Reversal::of(images, blobs, &mut roots, &context.guard.state_dir)?.edits;
    let (found, _) = look_at_all(&edits, None, context)?;
    for (edit, found) in edits.iter().zip(&found) {
        edit.make(found, work)
            .map_err(|error| Fault::Failed(format!("cannot restore {}: {error}", edit.place)))?;
    }
    if !work.is_synced_singly {
        sync_all(&edits);
    }
    Ok(())
}
