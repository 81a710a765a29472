//! Undoing a step in the workspace, and rolling back one that a kill has interrupted.

use std::collections::HashSet;
use std::path::Path;

use super::change::{Change, roll_back};
use super::edit::{Edit, Expected, Found, Source, Work};
use super::images::{Image, Images, Roots, Spot};
use super::node::{self, Node};
use super::reversal::Reversal;
use super::workspace::{Place, lock};
use crate::effect::text::one_line;
use crate::gate::{Fault, Permit};
use crate::store::journal::Saved;
use crate::tools::git::Part;

const DESCRIBED: usize = 40;

fn show(spot: &Spot) -> String {
    one_line(&spot.absolute().to_string_lossy())
}

fn changed(place: &Place) -> Fault {
    Fault::Stale(format!("{} has changed since", show(&Spot::of(place))))
}

pub fn describe(saved: &Saved, state_dir: &Path) -> Result<String, Fault> {
    let (images, mut roots) = (saved.images::<Images>()?, Roots::default());
    let mut entries = images.entries(&saved.blobs)?;
    entries.retain(|image| {
        image.before != image.after
            && !matches!(
                Part::of(&image.spot.path, false),
                Some((_, Part::Object | Part::Note))
            )
    });
    entries.sort_by_cached_key(|image| image.spot.absolute());
    let ignored: Vec<Image> = entries
        .iter()
        .filter(|image| image.is_ignored)
        .cloned()
        .collect();
    let left = Reversal::of(ignored, &saved.blobs, &mut roots, state_dir)?.left;
    let left: HashSet<_> = left.iter().map(Place::absolute).collect();
    entries.sort_by_key(|image| !left.contains(&image.spot.absolute()));

    let mut lines = Vec::new();
    lines.extend(
        images
            .moved
            .iter()
            .map(|(from, to)| format!("move {} back to {}", show(to), show(from))),
    );
    for Image { spot, before, .. } in entries.iter().take(DESCRIBED) {
        lines.push(match before {
            _ if left.contains(&spot.absolute()) => format!(
                "leave {}, which git ignores and which has changed since",
                show(spot)
            ),
            Node::Absent => format!("remove {}", show(spot)),
            _ => format!("restore {}", show(spot)),
        });
    }
    if entries.len() > DESCRIBED {
        lines.push(format!("and {} more", entries.len() - DESCRIBED));
    }
    if lines.is_empty() {
        lines.push(
            "nothing to put back: it changed only build output or git's objects, which stay".into(),
        );
    }
    Ok(lines.join("\n"))
}

/// Opens and locks the workspace folders of an entry.
fn lock_all(
    images: &Images,
    entries: &[Image],
    roots: &mut Roots,
) -> Result<Vec<crate::platform::folder::Lock>, Fault> {
    let moved = images.moved.iter().flat_map(|(from, to)| [from, to]);
    for spot in entries.iter().map(|image| &image.spot).chain(moved) {
        roots.place(spot)?;
    }
    Ok(lock(&roots.tops())?)
}

pub fn undo(saved: &Saved, permit: &Permit) -> Result<(), Fault> {
    let (images, mut roots) = (saved.images::<Images>()?, Roots::default());
    let entries = images.entries(&saved.blobs)?;
    let _locks = lock_all(&images, &entries, &mut roots)?;
    if saved.is_unfinished {
        return recover(&images, entries, saved, &mut roots, permit);
    }
    // The entries of a move are the folders that were made for it, and those are only removed if they are empty.
    if let Some((from, to)) = &images.moved {
        match (roots.place(from)?, roots.place(to)?) {
            (from, to) if to.exists() && !from.exists() => {
                let edits = Edit::missing_parents(&from)?;
                Change {
                    edits: &edits,
                    moving: Some((&to, &from)),
                    is_undo: true,
                    ..Change::default()
                }
                .apply(permit)?;
            }
            (from, to) if from.exists() && !to.exists() => {}
            (from, to) => return Err(changed(if from.exists() { &from } else { &to })),
        }
    }
    let reversal = Reversal::of(
        entries,
        &saved.blobs,
        &mut roots,
        &permit.context.guard.state_dir,
    )?;
    match reversal.conflicts.first() {
        Some(place) if place.git_part().is_some() => {
            return Err(Fault::Stale(format!(
                "{} has changed since, is checked out, or would name what git has pruned",
                show(&Spot::of(place))
            )));
        }
        Some(place) => return Err(changed(place)),
        None => {}
    }
    if !reversal.edits.is_empty() {
        Change {
            edits: &reversal.edits,
            is_undo: true,
            ..Change::default()
        }
        .apply(permit)?;
    }
    super::index::refresh(
        &reversal.edits,
        Default::default(),
        &permit.context.guard.state_dir,
    );
    Ok(())
}

fn recover(
    images: &Images,
    entries: Vec<Image>,
    saved: &Saved,
    roots: &mut Roots,
    permit: &Permit,
) -> Result<(), Fault> {
    let (outputs, mut folders) = (images.outputs(&saved.blobs)?, HashSet::new());
    let mut leftovers = Vec::new();
    for spot in entries.iter().map(|image| &image.spot).chain(&outputs) {
        let folder = roots
            .place(spot)?
            .parent()
            .filter(|folder| folders.insert(folder.absolute()));
        leftovers.extend(folder.map(|folder| folder.join(&images.temporary)));
    }
    for image in entries
        .iter()
        .filter(|image| image.after.sha256().is_some() && image.before != image.after)
    {
        let place = roots.place(&image.spot)?;
        let lock = place.root.at(place.path.with_added_extension("lock"));
        // A lock of git's that holds the step's own content is the step's.
        if place.git_part().is_some()
            && Node::at(&lock, node::status(&lock)?.as_ref(), |_| Ok(()))? == image.after
        {
            leftovers.push(lock);
        }
    }
    let work = Work {
        permit,
        temporary: &images.temporary,
        is_synced_singly: false,
    };
    for place in leftovers.into_iter().filter(Place::exists) {
        let removal = Edit {
            is_journaled: false,
            expected: Expected::Anything,
            ..Edit::new(place, Node::Absent, Source::None)
        };
        removal.make(&Found::default(), &work)?;
    }
    roll_back(
        entries,
        images.moved.as_ref(),
        &outputs,
        &saved.blobs,
        &work,
    )
}
