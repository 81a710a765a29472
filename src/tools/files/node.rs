//! Looking at a single entry of a folder.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::workspace::Place;
use crate::gate::{Fault, Permit};
use crate::platform::folder::masked_mode;
use crate::platform::{Kind, Status};
use crate::store::Hasher;

/// Enough of an entry to tell whether it has changed, and with its bytes, to make it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Node {
    Absent,
    File {
        mode: u32,
        sha256: String,
    },
    Link {
        #[serde(with = "crate::store::any_path")]
        target: PathBuf,
    },
    Folder {
        mode: u32,
    },
    /// A pipe, socket or device.
    Special,
}

pub fn status(place: &Place) -> io::Result<Option<Status>> {
    match place
        .open_parent()
        .and_then(|(folder, name)| folder.status(name))
    {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The folders that must be made before `place` can be, outermost first.
pub fn missing_parents(place: &Place) -> Result<Vec<Place>, Fault> {
    let mut missing = Vec::new();
    for parent in
        std::iter::successors(place.parent(), Place::parent).filter(|parent| !parent.is_root())
    {
        match status(&parent)? {
            None => missing.insert(0, parent),
            Some(status) if status.kind.is_dir() => break,
            Some(_) => {
                return Err(Fault::Invalid(format!(
                    "`{parent}` is not a folder, so `{place}` cannot be made"
                )));
            }
        }
    }
    Ok(missing)
}

pub fn rename(from: &Place, to: &Place, permit: &Permit) -> io::Result<()> {
    permit.demand_change()?;
    let ((from_folder, from_name), (to_folder, to_name)) = (from.open_parent()?, to.open_parent()?);
    from_folder.rename(from_name, &to_folder, to_name)
}

/// Hashes what is read through it.
pub struct Hashing<R>(R, Hasher);

impl<R: Read> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, Hasher::default())
    }

    pub fn finish(mut self) -> io::Result<String> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(self.1.finish())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.write(buffer.split_at(length).0)
    }
}

impl Node {
    pub fn new_folder() -> Self {
        Self::Folder {
            mode: masked_mode(0o777),
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// What is at a place now. A file's bytes pass through `keep`.
    pub fn at(
        place: &Place,
        status: Option<&Status>,
        keep: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<Self> {
        let Some(status) = status else {
            return Ok(Self::Absent);
        };
        Ok(match status.kind {
            Kind::File => {
                let mut bytes = Hashing::new(place.open()?);
                keep(&mut bytes)?;
                Self::File {
                    mode: status.mode,
                    sha256: bytes.finish()?,
                }
            }
            Kind::Link => Self::Link {
                target: place
                    .open_parent()
                    .and_then(|(folder, name)| folder.read_link(name))?,
            },
            Kind::Folder => Self::Folder { mode: status.mode },
            Kind::Channel | Kind::Device => Self::Special,
        })
    }

    pub fn sha256(&self) -> Option<&String> {
        match self {
            Self::File { sha256, .. } => Some(sha256),
            Self::Absent | Self::Link { .. } | Self::Folder { .. } | Self::Special => None,
        }
    }

    /// Whether the two differ in nothing but their modes.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self == other
            || (self.is_folder() && other.is_folder())
            || (self.sha256().is_some() && self.sha256() == other.sha256())
    }
}
