//! What the journal keeps of changed files, and putting them back.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::node::{self, Node};
use super::workspace::{Place, Root, lock};
use crate::gate::{Fault, Permit};
use crate::platform::Manner;
use crate::store::any_path;
use crate::store::journal::{Blobs, List};
use crate::store::spool::{Blob, values};

/// Beyond this many files, one sync of the file system replaces a sync of each.
pub const SYNCED_SINGLY: usize = 8;
const DESCRIBED: usize = 40;

#[derive(Serialize, Deserialize)]
pub struct Images {
    pub entries: List<Image>,
    /// A rename that followed the entries.
    pub moved: Option<(Spot, Spot)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Spot {
    #[serde(with = "any_path")]
    root: PathBuf,
    #[serde(with = "any_path")]
    path: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub spot: Spot,
    pub before: Node,
    pub after: Node,
    pub bytes: Blob,
    pub owner: Option<(u32, u32)>,
}

#[derive(Default)]
struct Roots(HashMap<PathBuf, Arc<Root>>);

impl Spot {
    pub fn of(place: &Place) -> Self {
        Self {
            root: place.root.path.clone(),
            path: place.path.clone(),
        }
    }

    fn absolute(&self) -> PathBuf {
        self.root.join(&self.path)
    }

    fn show(&self) -> String {
        crate::effect::text::one_line(&self.absolute().to_string_lossy())
    }

    fn changed(&self) -> Fault {
        Fault::Stale(format!("{} has changed since", self.show()))
    }
}

impl Roots {
    fn place(&mut self, spot: &Spot) -> Result<Place, Fault> {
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
}

fn make_parents(place: &Place, permit: &Permit) -> Result<(), Fault> {
    for folder in node::missing_parents(place)? {
        Node::new_folder().put(&folder, &mut io::empty(), Manner::default(), permit)?;
    }
    Ok(())
}

impl Images {
    fn latest_first(&self, blobs: &Blobs) -> impl Iterator<Item = io::Result<Image>> {
        values(blobs.parts(&self.entries)).rev()
    }

    pub fn describe(&self, blobs: &Blobs) -> Result<String, Fault> {
        let mut images = self.latest_first(blobs);
        let mut shown = images
            .by_ref()
            .take(DESCRIBED)
            .collect::<io::Result<Vec<_>>>()?;
        shown.sort_by_cached_key(|image| image.spot.absolute());
        let moved = self
            .moved
            .iter()
            .map(|(from, to)| format!("move {} back to {}", to.show(), from.show()));
        let entries = shown.iter().map(|image| {
            format!(
                "{} {}",
                if image.before == Node::Absent {
                    "remove"
                } else {
                    "restore"
                },
                image.spot.show()
            )
        });
        let more = Some(images.count())
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more"));
        Ok(moved
            .chain(entries)
            .chain(more)
            .collect::<Vec<_>>()
            .join("\n"))
    }

    /// For each entry, the latest first, whether it must be put back. Fails if any is neither as before nor as after.
    fn due(&self, blobs: &Blobs, roots: &mut Roots) -> Result<Vec<bool>, Fault> {
        let (mut due, mut ours, mut later) = (Vec::new(), HashSet::new(), None);
        for image in self.latest_first(blobs) {
            let Image {
                spot,
                before,
                after,
                ..
            } = image?;
            // Where a folder and a file change places, the entry after the removal puts back the same.
            if later.replace(spot.absolute()) == later {
                due.push(false);
                continue;
            }
            let place = roots.place(&spot)?;
            let now = Node::at(&place, node::status(&place)?.as_ref(), |_| Ok(()))?;
            // A folder that has come back by another way can be filled again.
            let is_back = now == before
                || (now == Node::Absent && before == Node::Special)
                || (now.is_folder() && before.is_folder() && !after.is_folder());
            due.push(!is_back);
            if is_back {
                continue;
            }
            if now != after && !(now.is_folder() && after.is_folder()) {
                return Err(spot.changed());
            }
            if now.is_folder() && before != Node::Absent && !before.is_folder() {
                if ours.is_empty() {
                    ours = self
                        .latest_first(blobs)
                        .map(|image| Ok(image?.spot.absolute()))
                        .collect::<io::Result<_>>()?;
                }
                if std::fs::read_dir(place.absolute())?
                    .flatten()
                    .any(|entry| !ours.contains(&entry.path()))
                {
                    return Err(spot.changed());
                }
            }
        }
        Ok(due)
    }

    pub fn restore(&self, blobs: &Blobs, take_lock: bool, permit: &Permit) -> Result<(), Fault> {
        let mut roots = Roots::default();
        let moved = self
            .moved
            .iter()
            .flat_map(|(from, to)| [Ok(from.clone()), Ok(to.clone())]);
        for spot in self
            .latest_first(blobs)
            .map(|image| image.map(|image| image.spot))
            .chain(moved)
        {
            roots.place(&spot?)?;
        }
        let tops: Vec<Place> = roots
            .0
            .values()
            .filter(|_| take_lock)
            .map(|root| root.at(""))
            .collect();
        let _locks = lock(&tops)?;
        let due = self.due(blobs, &mut roots)?;
        if let Some((from, to)) = &self.moved {
            match (roots.place(from)?, roots.place(to)?) {
                (from, to) if to.exists() && !from.exists() => {
                    make_parents(&from, permit)?;
                    node::rename(&to, &from, permit)?;
                }
                (from, to) if from.exists() && !to.exists() => {}
                (origin, _) => return Err(if origin.exists() { from } else { to }.changed()),
            }
        }
        let (durable, mut closed) = (
            due.iter().filter(|is_due| **is_due).count() <= SYNCED_SINGLY,
            Vec::new(),
        );
        for (image, _) in self
            .latest_first(blobs)
            .zip(due)
            .filter(|(image, is_due)| *is_due || image.is_err())
        {
            let image = image?;
            let (place, manner) = (
                roots.place(&image.spot)?,
                Manner {
                    owner: image.owner,
                    modified: None,
                    durable,
                },
            );
            if image.before != Node::Absent {
                make_parents(&place, permit)?;
            }
            // A folder stays writable until all is back in it.
            let open = if let Node::Folder { mode } = image.before {
                Node::Folder { mode: mode | 0o700 }
            } else {
                image.before.clone()
            };
            match open.put(&place, &mut blobs.read(image.bytes)?, manner, permit) {
                // A folder that we made, and that others have put things in, stays.
                Err(error)
                    if error.kind() == io::ErrorKind::DirectoryNotEmpty
                        && image.before == Node::Absent => {}
                other => other.map_err(|error| {
                    Fault::Failed(format!("cannot restore {}: {error}", image.spot.show()))
                })?,
            }
            closed.extend((open != image.before).then_some((place, image.before, manner)));
        }
        for (place, folder, manner) in closed.iter().rev() {
            folder.put(place, &mut io::empty(), *manner, permit)?;
        }
        Ok(())
    }
}
