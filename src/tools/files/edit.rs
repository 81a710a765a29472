//! Changing one entry of a folder in one step, and never over what someone else has just saved.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::node::{self, Hashing, Node};
use super::workspace::Place;
use crate::gate::{Fault, Permit};
use crate::platform::folder::Folder;
use crate::platform::{Attribute, Kind, Manner, Status};
use crate::store::journal::Blobs;
use crate::store::spool::Blob;
use crate::tools::git::{Git, Part, Repository};

/// How often, 10 ms apart, it tries to take one of git's locks.
const LOCK_ATTEMPTS: usize = 300;

pub struct Edit {
    pub place: Place,
    pub after: Node,
    pub source: Source,
    pub expected: Expected,
    /// With `None`, it keeps the owner and attributes of what it replaces.
    pub looks: Option<Looks>,
    /// False for build output.
    pub is_journaled: bool,
    /// A command made it, and git ignores it.
    pub is_ignored: bool,
    /// A command made it where nothing was.
    pub is_new: bool,
    /// It gets a person's content that has no other home.
    pub carries_work: bool,
    /// For git's index: what it will stage.
    pub meaning: Option<String>,
}

pub enum Source {
    None,
    Bytes(Vec<u8>),
    File(PathBuf),
    Saved(Blobs, Blob),
    /// It becomes another name of the file that an earlier edit has put there.
    NameOf(Place),
}

/// What the edit was judged against.
#[derive(Clone, PartialEq)]
pub enum Expected {
    Anything,
    /// `None` stands for no entry.
    Stamp(Option<String>),
    Content(Node),
    /// An index with this stamp, or another that stages the same.
    Index {
        stamp: String,
        meaning: String,
    },
}

/// What an entry has besides its content and mode.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Looks {
    pub owner: Option<(u32, u32)>,
    /// Seconds and nanoseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<(i64, i64)>,
    /// Extended attributes, and with them the access list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
}

/// What was at an edit's place when it was journaled.
#[derive(Default)]
pub struct Found {
    pub status: Option<Status>,
    /// Set for a file so new that a further save might not change its times.
    pub sha256: Option<String>,
    pub attributes: Option<Vec<Attribute>>,
}

/// What the edits of one step share.
pub struct Work<'a> {
    pub permit: &'a Permit,
    /// The name that a file has just before it is put in place, and just after it is taken out.
    pub temporary: &'a str,
    pub is_synced_singly: bool,
}

fn time_of((seconds, nanoseconds): (i64, i64)) -> Option<SystemTime> {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time = if seconds < 0 {
        UNIX_EPOCH.checked_sub(whole)
    } else {
        UNIX_EPOCH.checked_add(whole)
    };
    time?.checked_add(Duration::from_nanos(nanoseconds.unsigned_abs()))
}

fn saved_meanwhile() -> io::Error {
    io::Error::other("someone else changed it meanwhile; look at it, and repeat the call")
}

/// What the index file at `file` stages, for the repository whose index is `index`.
pub fn index_meaning(index: &Place, file: &Path, state_dir: &Path) -> Option<String> {
    let repository = Repository::owning(index.absolute().parent()?);
    Git::open(&repository, state_dir)
        .and_then(|git| git.meaning(file))
        .ok()
}

impl Expected {
    /// All but the content, which takes a read.
    pub fn admits(&self, place: &Place, status: Option<&Status>, state_dir: &Path) -> bool {
        match self {
            Self::Anything | Self::Content(_) => true,
            Self::Stamp(stamp) => *stamp == status.map(Status::stamp),
            Self::Index { stamp, meaning } => status.is_some_and(|status| {
                *stamp == status.stamp()
                    || index_meaning(place, &place.absolute(), state_dir).as_ref() == Some(meaning)
            }),
        }
    }
}

impl Found {
    /// A rename changes the time of the last change, so that one is not compared.
    fn is_at(&self, folder: &Folder, name: &OsStr) -> bool {
        let facts = |status: Status| (status.identity, status.size, status.modified, status.mode);
        folder.status(name).ok().map(facts) == self.status.map(facts)
    }

    fn has_content_at(&self, folder: &Folder, name: &OsStr) -> bool {
        let hash = || Hashing::new(folder.file(name)?).finish();
        self.is_at(folder, name)
            && self
                .sha256
                .as_ref()
                .is_none_or(|sha256| hash().is_ok_and(|now| now == *sha256))
    }
}

impl Edit {
    pub fn new(place: Place, after: Node, source: Source) -> Self {
        Self {
            place,
            after,
            source,
            expected: Expected::Anything,
            looks: None,
            is_journaled: true,
            is_ignored: false,
            is_new: false,
            carries_work: false,
            meaning: None,
        }
    }

    pub fn missing_parents(place: &Place) -> Result<Vec<Self>, Fault> {
        let make = |folder| Self::new(folder, Node::new_folder(), Source::None);
        Ok(node::missing_parents(place)?
            .into_iter()
            .map(make)
            .collect())
    }

    /// Makes the place hold `after`, wholly or not at all. It fails if the place is no longer as it was found.
    pub fn make(&self, found: &Found, work: &Work<'_>) -> io::Result<()> {
        work.permit.demand_change()?;
        let (folder, name) = match self.place.open_parent() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.after == Node::Absent => {
                return Ok(());
            }
            other => other?,
        };
        let looks = self.looks.as_ref();
        let manner = Manner {
            owner: looks.map_or(found.status.and_then(|status| status.owner), |looks| {
                looks.owner
            }),
            modified: looks.and_then(|looks| time_of(looks.modified?)),
            attributes: looks
                .filter(|looks| looks.modified.is_some())
                .map(|looks| &*looks.attributes)
                .or(found.attributes.as_deref()),
            durable: work.is_synced_singly && self.is_journaled,
        };
        let made = match &self.after {
            Node::Absent | Node::Special => return self.remove(&folder, name, found, work),
            Node::Folder { mode } => return folder.put_folder(name, *mode, manner),
            Node::Link { target } => folder.make_link(work.temporary, target),
            Node::File { mode, .. } => self.make_file(&folder, name, *mode, manner, work),
        };
        made.and_then(|()| self.put_in_place(&folder, name, found, work))
            .inspect_err(|_| drop(folder.remove(work.temporary.as_ref(), Kind::File)))
    }

    fn make_file(
        &self,
        folder: &Folder,
        name: &OsStr,
        mode: u32,
        manner: Manner<'_>,
        work: &Work<'_>,
    ) -> io::Result<()> {
        let fill = |bytes: &mut dyn Read, manner| {
            folder.make_file(work.temporary, name, bytes, mode, manner)
        };
        match &self.source {
            Source::None => fill(&mut io::empty(), manner),
            Source::Bytes(bytes) => fill(&mut bytes.as_slice(), manner),
            Source::Saved(blobs, blob) => fill(
                &mut io::BufReader::with_capacity(1 << 16, blobs.read(*blob)?),
                manner,
            ),
            Source::File(path) => {
                let file = File::open(path)?;
                // Build tools compare these times.
                let modified = file.metadata()?.modified().ok();
                fill(
                    &mut io::BufReader::with_capacity(1 << 18, file),
                    Manner { modified, ..manner },
                )
            }
            Source::NameOf(first) => {
                let (first_folder, first_name) = first.open_parent()?;
                first_folder.hard_link(first_name, folder, work.temporary)
            }
        }
    }

    fn put_in_place(
        &self,
        folder: &Folder,
        name: &OsStr,
        found: &Found,
        work: &Work<'_>,
    ) -> io::Result<()> {
        let temporary = OsStr::new(work.temporary);
        if !self.is_journaled {
            return folder.replace(name, work.temporary);
        }
        if matches!(self.place.git_part(), Some((_, Part::Index | Part::Ref))) {
            return self.put_under_lock(folder, name, found, work);
        }
        if !found.is_at(folder, name) {
            return Err(saved_meanwhile());
        }
        if found.status.is_none() {
            return folder.rename(temporary, folder, name);
        }
        // After the exchange, nobody can open the old file any more, so this look at it is the last word.
        if !folder.exchange(name, work.temporary)? {
            return folder.replace(name, work.temporary);
        }
        if !found.has_content_at(folder, temporary) {
            folder.exchange(name, work.temporary)?;
            return Err(saved_meanwhile());
        }
        folder.remove(temporary, Kind::File)
    }

    /// As git does it, so that a git that runs at the same time neither loses its change nor undoes this one.
    fn put_under_lock(
        &self,
        folder: &Folder,
        name: &OsStr,
        found: &Found,
        work: &Work<'_>,
    ) -> io::Result<()> {
        let lock = format!("{}.lock", name.to_string_lossy());
        let mut attempts = 0;
        while let Err(error) = folder.rename(work.temporary.as_ref(), folder, lock.as_ref()) {
            attempts += 1;
            if error.kind() != io::ErrorKind::AlreadyExists {
                return Err(error);
            } else if attempts == LOCK_ATTEMPTS {
                return Err(io::Error::other(format!(
                    "another git holds {lock}; repeat the call when it has ended"
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let is_same_index = || {
            matches!(self.expected, Expected::Index { .. })
                && self.expected.admits(
                    &self.place,
                    folder.status(name).ok().as_ref(),
                    &work.permit.context.guard.state_dir,
                )
        };
        let put = match found.is_at(folder, name) || is_same_index() {
            true => folder.replace(name, &lock),
            false => Err(saved_meanwhile()),
        };
        put.inspect_err(|_| drop(folder.remove(lock.as_ref(), Kind::File)))
    }

    fn remove(
        &self,
        folder: &Folder,
        name: &OsStr,
        found: &Found,
        work: &Work<'_>,
    ) -> io::Result<()> {
        let Ok(Status { kind, .. }) = folder.status(name) else {
            return Ok(());
        };
        if kind.is_dir() || !self.is_journaled {
            return match folder.remove(name, kind) {
                // A build that runs beside the call has put something there.
                Err(error)
                    if error.kind() == io::ErrorKind::DirectoryNotEmpty && !self.is_journaled =>
                {
                    Ok(())
                }
                other => other,
            };
        }
        if !found.is_at(folder, name) {
            return Err(saved_meanwhile());
        }
        let temporary = OsStr::new(work.temporary);
        match folder.rename(name, folder, temporary) {
            // A new name can take room, and a removal is how room is made.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => folder.remove(name, kind),
            Err(error) => Err(error),
            Ok(()) if found.has_content_at(folder, temporary) => folder.remove(temporary, kind),
            Ok(()) => folder
                .rename(temporary, folder, name)
                .and(Err(saved_meanwhile())),
        }
    }
}
