//! Applying a set of changes wholly or not at all, and putting them back from the journal.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::node::{self, Node};
use super::workspace::{Place, Root};
use crate::gate::{Fault, Permit};
use crate::platform::Manner;
use crate::platform::folder::{Lock, masked_mode};
use crate::store::journal::{Blob, Blobs, Saved};

pub const BACKEND: &str = "files";
/// Beyond this many files, one sync of the file system replaces a sync of each.
const SYNCED_SINGLY: usize = 8;

pub struct Edit {
    pub place: Place,
    pub after: Node,
    pub source: Source,
    pub journaled: bool,
}

pub enum Source {
    None,
    Bytes(Vec<u8>),
    File(PathBuf),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Images {
    entries: Vec<Image>,
    /// A rename that followed the entries.
    moved: Option<(Spot, Spot)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Spot {
    root: PathBuf,
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Image {
    spot: Spot,
    before: Node,
    after: Node,
    bytes: Blob,
    owner: Option<(u32, u32)>,
}

impl Edit {
    pub fn new(place: Place, after: Node, source: Source) -> Self {
        Self { place, after, source, journaled: true }
    }

    /// The folders that must be made before `place` can be, outermost first.
    pub fn missing_parents(place: &Place) -> Result<Vec<Self>, Fault> {
        let mut missing = Vec::new();
        for parent in std::iter::successors(place.parent(), Place::parent).filter(|parent| !parent.is_root()) {
            match node::status(&parent)? {
                None => missing.insert(0, Self::new(parent, Node::Folder { mode: masked_mode(0o777) }, Source::None)),
                Some(status) if status.kind.is_dir() => break,
                Some(_) => {
                    return Err(Fault::Invalid(format!("`{parent}` is not a folder, so `{place}` cannot be made")));
                }
            }
        }
        Ok(missing)
    }
}

impl Spot {
    fn of(place: &Place) -> Result<Self, Fault> {
        place.path.to_str().ok_or_else(|| {
            Fault::Invalid(format!(
                "the name `{place}` is not UTF-8, so a change to it cannot be journaled; the user must rename it first"
            ))
        })?;
        Ok(Self { root: place.root.path.clone(), path: place.path.clone() })
    }

    fn show(&self) -> String {
        crate::effect::text::one_line(&self.root.join(&self.path).to_string_lossy())
    }
}

/// Locks the folders of these places, in an order that cannot deadlock.
pub fn lock<'a>(places: impl IntoIterator<Item = &'a Place>) -> io::Result<Vec<Lock>> {
    let roots: std::collections::BTreeMap<_, _> =
        places.into_iter().map(|place| (&place.root.path, &place.root)).collect();
    roots.values().map(|root| root.lock()).collect()
}

fn rename(from: &Place, to: &Place) -> io::Result<()> {
    let ((from_folder, from_name), (to_folder, to_name)) = (from.open_parent()?, to.open_parent()?);
    from_folder.rename(from_name, &to_folder, to_name)
}

/// Journals what the edits replace, then makes them in order, then the move. The caller holds the [`lock`].
pub fn apply(edits: &[Edit], moving: Option<(&Place, &Place)>, permit: &Permit) -> Result<(), Fault> {
    let (mut draft, mut images, mut owners) = (permit.journal()?, Images::default(), Vec::new());
    for edit in edits {
        permit.context.check_stop()?;
        let status = node::status(&edit.place)?;
        let owner = status.as_ref().and_then(|status| status.owner);
        owners.push(owner);
        if edit.journaled {
            let mut bytes = Blob::default();
            let before = Node::at(&edit.place, status.as_ref(), |content| draft.keep(content).map(|blob| bytes = blob));
            let before = before.map_err(|error| {
                Fault::Failed(format!("Nothing was changed: cannot save `{}` to the journal: {error}", edit.place))
            })?;
            images.entries.push(Image {
                spot: Spot::of(&edit.place)?,
                before,
                after: edit.after.clone(),
                bytes,
                owner,
            });
        }
    }
    images.moved = moving.map(|(from, to)| Ok::<_, Fault>((Spot::of(from)?, Spot::of(to)?))).transpose()?;
    let saved = (!images.entries.is_empty() || moving.is_some()).then(|| draft.finish(BACKEND, &images)).transpose()?;
    let singly = images.entries.len() <= SYNCED_SINGLY;
    let made = edits.iter().zip(owners).try_for_each(|(edit, owner)| {
        let put = |bytes: &mut dyn Read, modified| {
            edit.after.put(&edit.place, bytes, Manner { owner, modified, durable: singly && edit.journaled })
        };
        match &edit.source {
            Source::None => put(&mut io::empty(), None),
            Source::Bytes(bytes) => put(&mut bytes.as_slice(), None),
            // Build tools compare these times.
            Source::File(path) => File::open(path).and_then(|file| {
                put(&mut io::BufReader::with_capacity(1 << 18, &file), file.metadata()?.modified().ok())
            }),
        }
        .map_err(|error| format!("cannot change `{}`: {error}", edit.place))
    });
    let made = made.and_then(|()| {
        moving.map_or(Ok(()), |(from, to)| {
            rename(from, to).map_err(|error| format!("cannot move `{from}` to `{to}`: {error}"))
        })
    });
    let Err(cause) = made else {
        if let Some(edit) = edits.first().filter(|_| !singly) {
            let _ = edit.place.root.at("").open_folder().map(|folder| folder.sync_all_files());
        }
        return Ok(());
    };
    images.moved = None;
    match saved.map(|saved| restore(&images, &saved, false).and_then(|()| Ok(saved.discard()?))) {
        Some(Err(fault)) => Err(Fault::Unknown(format!(
            "{cause}. Putting back the rest failed too ({fault}); `halfhalt undo` can try again"
        ))),
        _ => Err(Fault::Failed(format!("Nothing was changed: {cause}"))),
    }
}

pub fn describe(saved: &Saved) -> Result<String, Fault> {
    let images = saved.images::<Images>()?;
    let moved = images.moved.iter().map(|(from, to)| format!("move {} back to {}", to.show(), from.show()));
    let entries = images.entries.iter().rev().map(|image| {
        format!("{} {}", if image.before == Node::Absent { "remove" } else { "restore" }, image.spot.show())
    });
    let mut lines: Vec<String> = moved.chain(entries).take(40).collect();
    lines.extend(images.entries.len().checked_sub(41).map(|more| format!("and {} more", more + 1)));
    Ok(lines.join("\n"))
}

pub fn undo(saved: &Saved) -> Result<(), Fault> {
    restore(&saved.images::<Images>()?, &saved.blobs, true)
}

fn restore(images: &Images, blobs: &Blobs, take_lock: bool) -> Result<(), Fault> {
    let mut roots: HashMap<&PathBuf, Arc<Root>> = HashMap::new();
    for spot in
        images.entries.iter().map(|image| &image.spot).chain(images.moved.iter().flat_map(|(from, to)| [from, to]))
    {
        if !roots.contains_key(&spot.root) {
            roots.insert(
                &spot.root,
                Root::open(&spot.root, false, false)
                    .map_err(|error| Fault::Failed(format!("cannot open {}: {error}", spot.root.display())))?,
            );
        }
    }
    let place = |spot: &Spot| {
        roots
            .get(&spot.root)
            .map(|root| root.at(&spot.path))
            .ok_or_else(|| Fault::Failed("the journal entry is damaged".into()))
    };
    let _locks =
        if take_lock { lock(&roots.values().map(|root| root.at("")).collect::<Vec<_>>())? } else { Vec::new() };
    let changed = |spot: &Spot| Fault::Stale(format!("{} has changed since", spot.show()));
    let ours: HashSet<PathBuf> = images.entries.iter().map(|image| image.spot.root.join(&image.spot.path)).collect();
    let mut due = Vec::new();
    for image in images.entries.iter().rev() {
        let place = place(&image.spot)?;
        let now = Node::at(&place, node::status(&place)?.as_ref(), |_| Ok(()))?;
        let is_folder = |node: &Node| matches!(node, Node::Folder { .. });
        if now == image.before || (now == Node::Absent && image.before == Node::Special) {
            continue;
        }
        // A folder that has come back by another way can be filled again.
        if is_folder(&now) && is_folder(&image.before) && !is_folder(&image.after) {
            continue;
        }
        let in_the_way = is_folder(&now)
            && image.before != Node::Absent
            && !is_folder(&image.before)
            && std::fs::read_dir(place.absolute())?.flatten().any(|entry| !ours.contains(&entry.path()));
        if in_the_way || (now != image.after && !(is_folder(&now) && is_folder(&image.after))) {
            return Err(changed(&image.spot));
        }
        due.push((place, image));
    }
    let make_parents = |place: &Place| {
        Edit::missing_parents(place)?
            .iter()
            .try_for_each(|edit| Ok::<_, Fault>(edit.after.put(&edit.place, &mut io::empty(), Manner::default())?))
    };
    if let Some((from, to)) = &images.moved {
        match (place(from)?, place(to)?) {
            (from, to) if to.exists() && !from.exists() => {
                make_parents(&from).and_then(|()| Ok(rename(&to, &from)?))?
            }
            (from, to) if from.exists() && !to.exists() => {}
            (origin, _) => return Err(changed(if origin.exists() { from } else { to })),
        }
    }
    for (place, image) in &due {
        if image.before != Node::Absent {
            make_parents(place)?;
        }
        // A folder stays writable until all is back in it.
        let before = if let Node::Folder { mode } = image.before {
            Node::Folder { mode: mode | 0o700 }
        } else {
            image.before.clone()
        };
        match before.put(
            place,
            &mut blobs.read(image.bytes)?,
            Manner { owner: image.owner, modified: None, durable: due.len() <= SYNCED_SINGLY },
        ) {
            // A folder that we made, and that others have put things in, stays.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && image.before == Node::Absent => {}
            other => other.map_err(|error| Fault::Failed(format!("cannot restore {}: {error}", image.spot.show())))?,
        }
    }
    for (place, image) in
        due.iter().rev().filter(|(_, image)| matches!(image.before, Node::Folder { mode } if mode & 0o700 != 0o700))
    {
        image.before.put(place, &mut io::empty(), Manner { owner: image.owner, ..Manner::default() })?;
    }
    Ok(())
}
