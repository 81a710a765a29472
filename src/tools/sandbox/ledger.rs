//! The ignored files of one workspace folder that commands made, with their stamps. A file that someone has changed
//! since is theirs.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::ser::{Error, Serialize, SerializeMap, Serializer};

use crate::effect::text::cut;
use crate::store::spool::{Spool, values};
use crate::store::{FORMAT, sha256, write_json};
use crate::tools::files::workspace::Root;

pub struct Ledger {
    file: PathBuf,
    /// Nobody can choose a name that hashes like another.
    secret: RandomState,
    /// The hash of each path with its stamp, in order.
    known: Option<Vec<u64>>,
}

/// Hands over the entries of the file one by one.
struct Entries<'a>(&'a mut dyn FnMut(String, String));

/// Finds the entries in the file.
struct Document<'a>(Entries<'a>);

#[derive(serde::Serialize)]
struct Stored<'a> {
    v: u32,
    stamps: Stamps<'a>,
}

struct Stamps<'a>(&'a Spool<(String, String)>);

impl Ledger {
    pub fn of(state_dir: &Path, root: &Root) -> Self {
        let name = format!(
            "sandbox/made-{}.json",
            cut(&sha256(root.path.as_os_str().as_encoded_bytes()), 24)
        );
        Self {
            file: state_dir.join(name),
            secret: RandomState::new(),
            known: None,
        }
    }

    /// What cannot be read counts as not made by a command.
    fn each(&self, mut take: impl FnMut(String, String)) {
        if let Ok(file) = File::open(&self.file) {
            let _ = serde_json::Deserializer::from_reader(BufReader::new(file))
                .deserialize_map(Document(Entries(&mut take)));
        }
    }

    pub fn has(&mut self, path: &Path, stamp: &str) -> bool {
        let known = self.known.take().unwrap_or_else(|| {
            let mut known = Vec::new();
            self.each(|path, stamp| known.push(self.secret.hash_one((path, stamp))));
            known.sort_unstable();
            known
        });
        let known = self.known.insert(known);
        // Names that are no text can look alike, but the stamps of two files differ.
        known
            .binary_search(&self.secret.hash_one((path.to_string_lossy(), stamp)))
            .is_ok()
    }

    /// Takes the new stamp of each path, or none for one that is gone.
    pub fn update(
        self,
        changes: impl Iterator<Item = io::Result<(PathBuf, Option<String>)>>,
    ) -> io::Result<()> {
        let folder = self.file.parent().unwrap_or(Path::new("."));
        crate::platform::disk::create_private_dir(folder)?;
        let (mut stamps, mut changed) = (Spool::new(folder), Vec::new());
        for change in changes {
            let (path, stamp) = change?;
            let path = path.to_string_lossy();
            changed.push(self.secret.hash_one(&path));
            if let Some(stamp) = stamp {
                stamps.push(&(path.to_string(), stamp));
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        changed.sort_unstable();
        self.each(|path, stamp| {
            if changed.binary_search(&self.secret.hash_one(&path)).is_err() {
                stamps.push(&(path, stamp));
            }
        });
        write_json(
            &self.file,
            &Stored {
                v: FORMAT,
                stamps: Stamps(&stamps),
            },
        )
    }
}

impl Serialize for Stamps<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for entry in values(self.0.parts().map_err(S::Error::custom)?) {
            let (path, stamp) = entry.map_err(S::Error::custom)?;
            map.serialize_entry(&path, &stamp)?;
        }
        map.end()
    }
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a version, and then the stamps")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if map
            .next_entry::<IgnoredAny, u32>()?
            .is_some_and(|(_, version)| version <= FORMAT)
        {
            map.next_entry_seed(PhantomData::<IgnoredAny>, self.0)?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Entries<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a stamp for each path")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((path, stamp)) = map.next_entry()? {
            self.0(path, stamp);
        }
        Ok(())
    }
}
