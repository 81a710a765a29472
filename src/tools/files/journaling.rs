//! Saving what edits will replace.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use super::edit::{Edit, Expected, Found, Looks};
use super::images::{Image, Spot};
use super::node::{self, Node};
use super::workspace::Place;
use crate::effect::text::read_text;
use crate::gate::{Context, Fault};
use crate::platform::Status;
use crate::store::journal::Draft;
use crate::store::spool::Blob;
use crate::tools::git::{Part, Repository};

/// File times tick more slowly than saves can come.
const FRESH_MILLISECONDS: i64 = 100;

fn changed(place: &Place) -> Fault {
    Fault::Stale(format!("`{place}` has changed since it was looked at"))
}

fn is_fresh(status: &Status) -> bool {
    jiff::Timestamp::now().as_millisecond()
        - (status.changed.0 * 1000 + status.changed.1 / 1_000_000)
        < FRESH_MILLISECONDS
}

fn image(place: &Place, before: Node, after: Node) -> Image {
    let (bytes, looks) = (Blob::default(), Looks::default());
    Image {
        spot: Spot::of(place),
        before,
        after,
        bytes,
        looks,
        twin: None,
        meaning: None,
        is_ignored: false,
    }
}

/// What is at an edit's place, with its image if there is a `draft`. Fails if that is not what was judged.
pub fn look(
    edit: &Edit,
    draft: Option<&mut Draft>,
    state_dir: &Path,
) -> Result<(Found, Option<Image>), Fault> {
    let (place, status) = (&edit.place, node::status(&edit.place)?);
    if !edit.expected.admits(place, status.as_ref(), state_dir) {
        return Err(changed(place));
    }
    let Some(draft) = draft.filter(|_| edit.is_journaled) else {
        return Ok((
            Found {
                status,
                ..Found::default()
            },
            None,
        ));
    };
    let mut bytes = Blob::default();
    let before = Node::at(place, status.as_ref(), |content| {
        draft.keep(content).map(|blob| bytes = blob)
    })
    .map_err(|error| {
        Fault::Failed(format!(
            "Nothing was changed: cannot save `{place}` to the journal: {error}"
        ))
    })?;
    if matches!(&edit.expected, Expected::Content(node) if *node != before) {
        return Err(changed(place));
    }
    let attributes = match before {
        Node::File { .. } | Node::Folder { .. } => Some(
            place
                .open_parent()
                .map(|(folder, name)| folder.attributes(name))?,
        ),
        Node::Absent | Node::Link { .. } | Node::Special => None,
    };
    let image = Image {
        bytes,
        looks: Looks {
            owner: status.and_then(|status| status.owner),
            modified: status.map(|status| status.modified),
            attributes: attributes.clone().unwrap_or_default(),
        },
        twin: status
            .filter(|status| status.kind.is_file() && status.names > 1)
            .map(|status| status.identity),
        meaning: edit.meaning.clone(),
        is_ignored: edit.is_ignored,
        ..image(place, before, edit.after.clone())
    };
    let sha256 = image
        .before
        .sha256()
        .filter(|_| status.as_ref().is_some_and(is_fresh))
        .cloned();
    Ok((
        Found {
            status,
            sha256,
            attributes,
        },
        Some(image),
    ))
}

/// What each edit finds, and the images of the journaled ones, in order.
pub fn look_at_all(
    edits: &[Edit],
    mut draft: Option<&mut Draft>,
    context: &Context,
) -> Result<(Vec<Found>, Vec<Image>), Fault> {
    let (mut found, mut images) = (Vec::with_capacity(edits.len()), Vec::new());
    let mut earlier = HashMap::<(&PathBuf, &PathBuf), &Node>::new();
    for edit in edits {
        // A rollback has no draft, and must finish.
        if draft.is_some() {
            context.check_stop()?;
        }
        match earlier.insert((&edit.place.root.path, &edit.place.path), &edit.after) {
            // An earlier edit has removed it, or made it as a folder.
            Some(left) => {
                found.push(Found::default());
                images.extend(
                    edit.is_journaled
                        .then(|| image(&edit.place, left.clone(), edit.after.clone())),
                );
            }
            None => {
                let (one, image) = look(edit, draft.as_deref_mut(), &context.guard.state_dir)?;
                found.push(one);
                images.extend(image);
            }
        }
    }
    Ok((found, images))
}

/// An index only makes sense with its commit. These images let an undo notice that `HEAD` or its branch has moved.
pub fn witnesses(edits: &[Edit]) -> Result<Vec<Image>, Fault> {
    let mut images = Vec::new();
    let mut seen = HashSet::new();
    for changed in edits.iter().filter(|edit| edit.is_journaled) {
        let Some((git_folder, part @ (Part::Index | Part::Ref))) = changed.place.git_part() else {
            continue;
        };
        if !seen.insert((git_folder.clone(), part == Part::Index)) {
            continue;
        }
        let (repository, root) = (Repository::owning(&git_folder), &changed.place.root);
        let mut paths = Vec::new();
        // The branches of a linked worktree lie in the common folder, and its `HEAD` does not.
        let linked = std::fs::read_dir(git_folder.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        for folder in linked
            .map(|entry| entry.path())
            .filter(|_| part == Part::Ref)
            .chain([git_folder])
        {
            let head = read_text(&folder.join("HEAD")).unwrap_or_default();
            let branch = head
                .trim()
                .strip_prefix("ref: ")
                .map(|name| repository.common.join(name));
            if part == Part::Index
                || edits
                    .iter()
                    .any(|edit| Some(edit.place.absolute()) == branch)
            {
                paths.extend(branch.into_iter().chain([folder.join("HEAD")]));
            }
        }
        for path in paths
            .into_iter()
            .filter(|path| !path.components().any(|name| name == Component::ParentDir))
        {
            let Ok(place) = path.strip_prefix(&root.path).map(|path| root.at(path)) else {
                continue;
            };
            if place.git_part().is_some() && !edits.iter().any(|edit| edit.place.path == place.path)
            {
                let node = Node::at(&place, node::status(&place)?.as_ref(), |_| Ok(()))?;
                images.push(image(&place, node.clone(), node));
            }
        }
    }
    Ok(images)
}
