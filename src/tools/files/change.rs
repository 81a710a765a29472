//! Applying a set of changes wholly or not at all.

use std::borrow::Borrow;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use super::images::{Image, Images, SYNCED_SINGLY, Spot};
use super::node::{self, Node};
use super::workspace::Place;
use crate::gate::{Fault, Permit};
use crate::platform::Manner;
use crate::store::spool::{Blob, Spool};

pub const BACKEND: &str = "files";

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

impl Edit {
    pub fn new(place: Place, after: Node, source: Source) -> Self {
        Self {
            place,
            after,
            source,
            journaled: true,
        }
    }

    pub fn missing_parents(place: &Place) -> Result<Vec<Self>, Fault> {
        let make = |folder| Self::new(folder, Node::new_folder(), Source::None);
        Ok(node::missing_parents(place)?
            .into_iter()
            .map(make)
            .collect())
    }

    fn make(&self, manner: Manner, permit: &Permit) -> io::Result<()> {
        let put = |bytes: &mut dyn Read, modified| {
            self.after
                .put(&self.place, bytes, Manner { modified, ..manner }, permit)
        };
        match &self.source {
            Source::None => put(&mut io::empty(), None),
            Source::Bytes(bytes) => put(&mut bytes.as_slice(), None),
            // Build tools compare these times.
            Source::File(path) => File::open(path).and_then(|file| {
                put(
                    &mut io::BufReader::with_capacity(1 << 18, &file),
                    file.metadata()?.modified().ok(),
                )
            }),
        }
    }
}

/// Journals what the edits replace, then makes them in order, then the move. The caller has locked the folders.
pub fn apply(
    edits: &[Edit],
    moving: Option<(&Place, &Place)>,
    permit: &Permit,
) -> Result<(), Fault> {
    apply_each(|| Ok(edits.iter().map(Ok)), moving, permit)
}

/// Like [`apply`], for more edits than should be held at once. `edits` gives the same ones each time.
pub fn apply_each<Edits: Iterator<Item = io::Result<impl Borrow<Edit>>>>(
    edits: impl Fn() -> io::Result<Edits>,
    moving: Option<(&Place, &Place)>,
    permit: &Permit,
) -> Result<(), Fault> {
    let (mut draft, mut entries) = (
        permit.journal()?,
        Spool::new(&permit.context.guard.state_dir),
    );
    let (mut journaled, mut owners, mut first_root) = (0, Vec::new(), None);
    for edit in edits()? {
        permit.context.check_stop()?;
        let edit = edit?;
        let edit: &Edit = edit.borrow();
        let status = node::status(&edit.place)?;
        let owner = status.as_ref().and_then(|status| status.owner);
        owners.extend((edit.after != Node::Absent).then_some(owner));
        first_root.get_or_insert_with(|| edit.place.root.clone());
        if edit.journaled {
            let mut bytes = Blob::default();
            let before = Node::at(&edit.place, status.as_ref(), |content| {
                draft.keep(content).map(|blob| bytes = blob)
            });
            let before = before.map_err(|error| {
                Fault::Failed(format!(
                    "Nothing was changed: cannot save `{}` to the journal: {error}",
                    edit.place
                ))
            })?;
            entries.push(&Image {
                spot: Spot::of(&edit.place),
                before,
                after: edit.after.clone(),
                bytes,
                owner,
            });
            journaled += 1;
        }
    }
    let moved = moving.map(|(from, to)| (Spot::of(from), Spot::of(to)));
    let mut images = Images {
        entries: draft.keep_list(&entries)?,
        moved,
    };
    let (mut again, mut owners, singly) =
        (edits()?, owners.into_iter(), journaled <= SYNCED_SINGLY);
    let saved = (journaled > 0 || moving.is_some())
        .then(|| draft.finish(BACKEND, &images))
        .transpose()?;
    let made = again.try_for_each(|edit| {
        let edit = edit.map_err(|error| error.to_string())?;
        let edit: &Edit = edit.borrow();
        let owner = (edit.after != Node::Absent)
            .then(|| owners.next().flatten())
            .flatten();
        edit.make(
            Manner {
                owner,
                modified: None,
                durable: singly && edit.journaled,
            },
            permit,
        )
        .map_err(|error| format!("cannot change `{}`: {error}", edit.place))
    });
    let made = made.and_then(|()| {
        moving.map_or(Ok(()), |(from, to)| {
            node::rename(from, to, permit)
                .map_err(|error| format!("cannot move `{from}` to `{to}`: {error}"))
        })
    });
    let Err(cause) = made else {
        if let Some(root) = first_root.filter(|_| !singly) {
            let _ = root
                .at("")
                .open_folder()
                .map(|folder| folder.sync_all_files());
        }
        return Ok(());
    };
    images.moved = None;
    match saved.map(|saved| {
        images
            .restore(&saved, false, permit)
            .and_then(|()| Ok(saved.discard()?))
    }) {
        Some(Err(fault)) => Err(Fault::Unknown(format!(
            "{cause}. Putting back the rest failed too ({fault}); `halfhalt undo` can try again"
        ))),
        _ => Err(Fault::Failed(format!("Nothing was changed: {cause}"))),
    }
}
