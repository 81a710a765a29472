//! Going over whole trees, and summing them up.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::node;
use super::walk::Walk;
use super::workspace::Place;
use crate::effect::text::{count, grouped, one_line, size};
use crate::gate::{Context, Fault};
use crate::platform::{Kind, Status};
use crate::store::sha256;

const MOST_ENTRIES: usize = 200_000;
const LISTED: usize = 50;

/// Nobody can choose names whose hashes add up to those of others.
static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// One thing in a tree.
#[derive(Clone)]
pub struct Item {
    pub place: Place,
    pub kind: Kind,
    pub bytes: u64,
    pub stamp: String,
}

#[derive(Default)]
pub struct Survey {
    files: usize,
    folders: usize,
    pub bytes: u64,
    pub has_special: bool,
    /// The first few in order of path.
    pub first: BTreeMap<PathBuf, Item>,
    /// Changes with any name.
    names: u64,
    /// Changes with any name or content.
    pub fingerprint: String,
}

/// Visits `top` and all below it, from several threads, a folder before what it holds.
pub fn each_item(top: &Place, context: &Context, visit: impl Fn(Item) + Sync) -> Result<(), Fault> {
    let item = |place: Place, status: &Status| Item {
        place,
        kind: status.kind,
        bytes: if status.kind.is_file() {
            status.size
        } else {
            0
        },
        stamp: status.stamp(),
    };
    let status = node::status(top)
        .map_err(|error| top.explain(&error))?
        .ok_or_else(|| top.explain(&std::io::ErrorKind::NotFound.into()))?;
    visit(item(top.clone(), &status));
    if !status.kind.is_dir() {
        return Ok(());
    }
    let (walk, seen) = (Walk::whole(&context.stop), AtomicUsize::new(0));
    walk.run(
        top,
        || (),
        |(), entry| {
            let has_room = seen.fetch_add(1, Relaxed) < MOST_ENTRIES;
            if let Some(Ok(status)) = has_room.then(|| entry.folder.status(entry.name)) {
                visit(item(top.root.at(entry.path), &status));
            }
            has_room
        },
    )?;
    context.check_stop()?;
    if seen.into_inner() > MOST_ENTRIES {
        return Err(Fault::Invalid(format!(
            "`{top}` holds more than {} files; take its subfolders one at a time",
            grouped(MOST_ENTRIES as u64)
        )));
    }
    if walk.unreadable.into_inner() > 0 {
        return Err(Fault::Invalid(format!(
            "a folder in `{top}` cannot be read, so what the call would touch is unknown; the user must mend its permissions"
        )));
    }
    Ok(())
}

impl Survey {
    /// `visit` gets each item as [`each_item`] gives it, with the index of its top.
    pub fn of(
        tops: &[Place],
        context: &Context,
        visit: impl Fn(usize, &Item) + Sync,
    ) -> Result<Self, Fault> {
        let shared = Mutex::new((Self::default(), Vec::<[u8; 16]>::new()));
        for (index, top) in tops.iter().enumerate() {
            each_item(top, context, |item| {
                visit(index, &item);
                let path = item.place.absolute();
                let hash = digest(
                    &SHA256,
                    &[path.as_os_str().as_encoded_bytes(), item.stamp.as_bytes()].join(&0),
                );
                let (survey, hashes) = &mut *shared.lock();
                hashes.extend(hash.as_ref().first_chunk());
                survey.add(path, item);
            })?;
        }
        let (survey, mut hashes) = shared.into_inner();
        hashes.sort_unstable();
        Ok(Self {
            fingerprint: sha256(hashes.as_flattened()),
            ..survey
        })
    }

    fn add(&mut self, path: PathBuf, item: Item) {
        *if item.kind.is_dir() {
            &mut self.folders
        } else {
            &mut self.files
        } += 1;
        self.bytes += item.bytes;
        self.has_special |= matches!(item.kind, Kind::Channel | Kind::Device);
        self.names = self.names.wrapping_add(SECRET.hash_one(path.as_os_str()));
        if self.first.len() < LISTED
            || self
                .first
                .last_key_value()
                .is_some_and(|(last, _)| path < *last)
        {
            self.first.insert(path, item);
        }
        if self.first.len() > LISTED {
            self.first.pop_last();
        }
    }

    /// "3 files (12 KB) and 1 folder".
    pub fn tally(&self) -> String {
        let files = format!("{} ({})", count(self.files, "file"), size(self.bytes));
        if self.folders == 0 {
            files
        } else {
            format!("{files} and {}", count(self.folders, "folder"))
        }
    }

    /// "3 files and 1 folder".
    pub fn entries(&self) -> String {
        match (self.files, self.folders) {
            (files, 0) => count(files, "file"),
            (0, folders) => count(folders, "folder"),
            (files, folders) => {
                format!("{} and {}", count(files, "file"), count(folders, "folder"))
            }
        }
    }

    pub fn listing(&self) -> String {
        let line = |item: &Item| {
            format!(
                "- {}{}\n",
                one_line(&item.place.to_string()),
                if item.kind.is_dir() {
                    "/".into()
                } else {
                    format!(" ({})", size(item.bytes))
                }
            )
        };
        let more = Some(self.files + self.folders - self.first.len()).filter(|more| *more > 0);
        self.first
            .values()
            .map(line)
            .chain(more.map(|more| format!("and {} more\n", grouped(more as u64))))
            .collect()
    }

    /// A change that was previewed must find the same content, and any other at least the same names.
    pub fn check_unchanged(&self, now: Result<Self, Fault>, previewed: bool) -> Result<(), Fault> {
        match now {
            Ok(now)
                if now.names == self.names
                    && (!previewed || now.fingerprint == self.fingerprint) =>
            {
                Ok(())
            }
            Err(fault @ Fault::Stopped(_)) => Err(fault),
            _ => Err(Fault::Stale(
                "the files have changed since they were looked at".into(),
            )),
        }
    }
}
