//! Very many paths, in a few bytes each.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fst::{IntoStreamer, Set, SetBuilder, Streamer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::folders_above;

/// So many are sorted at a time.
const BATCH: usize = 4096;

/// Stored as the base64 of a set in the format of the `fst` crate.
#[derive(Clone)]
pub struct Paths(Arc<Set<Vec<u8>>>);

/// Takes paths in any order.
#[derive(Default)]
pub struct Gathering {
    recent: Vec<String>,
    earlier: Vec<Set<Vec<u8>>>,
}

impl Gathering {
    pub fn add(&mut self, path: String) {
        self.recent.push(path);
        if self.recent.len() == BATCH {
            self.pack();
        }
    }

    fn pack(&mut self) {
        self.recent.sort_unstable();
        let mut builder = SetBuilder::memory();
        // Sorted paths always go into memory.
        let _ = builder.extend_iter(self.recent.drain(..));
        self.earlier.push(builder.into_set());
    }

    pub fn finish(mut self) -> Paths {
        self.pack();
        if self.earlier.len() == 1
            && let Some(only) = self.earlier.pop()
        {
            return Paths(only.into());
        }
        let mut builder = SetBuilder::memory();
        let _ = builder.extend_stream(self.earlier.iter().collect::<fst::set::OpBuilder<'_>>().union());
        Paths(builder.into_set().into())
    }
}

impl Paths {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// In order, from the first that is not less than `start`.
    fn starting_at(&self, start: &str) -> impl Iterator<Item = String> + use<'_> {
        let mut stream = self.0.range().ge(start).into_stream();
        std::iter::from_fn(move || stream.next().map(|path| String::from_utf8_lossy(path).into_owned()))
    }

    pub fn iter(&self) -> impl Iterator<Item = String> {
        self.starting_at("")
    }

    pub fn at_or_above<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        [path].into_iter().chain(folders_above(path)).filter(|path| self.0.contains(path))
    }

    pub fn common_folder(&self) -> String {
        let (automaton, mut start) = (self.0.as_fst(), Vec::new());
        let mut node = automaton.root();
        while node.len() == 1 && !node.is_final() {
            start.push(node.transition(0).inp);
            node = automaton.node(node.transition_addr(0));
        }
        String::from_utf8_lossy(&start).rsplit_once('/').map_or("", |(folder, _)| folder).into()
    }

    pub fn first_below(&self, path: &str) -> Option<String> {
        let folder = format!("{}/", path.trim_end_matches('/'));
        self.starting_at(&folder).next().filter(|next| next.starts_with(&folder))
    }
}

impl PartialEq for Paths {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_fst().as_bytes() == other.0.as_fst().as_bytes()
    }
}

impl fmt::Debug for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} paths", self.count())
    }
}

impl Serialize for Paths {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&base64::display::Base64Display::new(self.0.as_fst().as_bytes(), &BASE64_STANDARD))
    }
}

impl<'de> Deserialize<'de> for Paths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        let set = Set::new(bytes).and_then(|set| set.as_fst().verify().map(|()| set));
        set.map(|set| Self(set.into())).map_err(D::Error::custom)
    }
}
