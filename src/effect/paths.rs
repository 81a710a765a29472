//! A set of very many paths, shared between the effects, holds and grants that name them.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::nearby::folders_above;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Paths(Arc<BTreeSet<String>>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    /// The folder that they share is written once.
    Listed { folder: String, names: Vec<String> },
    /// As format 2 of an agent's state has it: the base64 of a set in the format of the `fst` crate.
    Packed(String),
}

impl From<Paths> for Stored {
    fn from(paths: Paths) -> Self {
        let folder = paths.common_folder().to_owned();
        Self::Listed {
            names: paths
                .iter()
                .map(|path| path.split_at(folder.len()).1.into())
                .collect(),
            folder,
        }
    }
}

impl TryFrom<Stored> for Paths {
    type Error = Box<dyn std::error::Error>;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let paths: BTreeSet<String> = match stored {
            Stored::Listed { folder, names } => {
                names.iter().map(|name| format!("{folder}{name}")).collect()
            }
            Stored::Packed(text) => {
                let set = fst::Set::new(BASE64_STANDARD.decode(text)?)?;
                set.as_fst().verify()?;
                set.stream().into_strs()?.into_iter().collect()
            }
        };
        Ok(paths.into())
    }
}

impl From<BTreeSet<String>> for Paths {
    fn from(paths: BTreeSet<String>) -> Self {
        Self(paths.into())
    }
}

impl Paths {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn at_or_above<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        [path]
            .into_iter()
            .chain(folders_above(path))
            .filter(|path| self.0.contains(*path))
    }

    pub fn common_folder(&self) -> &str {
        let Some((first, last)) = self.0.first().zip(self.0.last()) else {
            return "";
        };
        let same = first
            .bytes()
            .zip(last.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        super::text::cut(first, same)
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder)
    }

    pub fn first_below(&self, path: &str) -> Option<&str> {
        let folder = format!("{}/", path.trim_end_matches('/'));
        let next = self
            .0
            .range::<str, _>((Bound::Included(folder.as_str()), Bound::Unbounded))
            .next()?;
        next.starts_with(&folder).then_some(next)
    }
}
