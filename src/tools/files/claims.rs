//! The paths in a workspace folder that look like build output only because an agent moved, ignored or tagged them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::workspace::Root;
use crate::effect::text::cut;
use crate::platform::disk::create_private_dir;
use crate::store::{FORMAT, read_json, sha256, write_json};

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    paths: BTreeSet<String>,
}

pub struct Claims {
    file: PathBuf,
    paths: BTreeSet<String>,
}

impl Claims {
    pub fn of(state_dir: &Path, root: &Root) -> io::Result<Self> {
        let name = sha256(root.path.as_os_str().as_encoded_bytes());
        let file = state_dir.join(format!("workspaces/{}.json", cut(&name, 24)));
        let paths = match read_json::<Stored>(&file)? {
            Some(stored) if stored.v > FORMAT => {
                return Err(io::Error::other(format!(
                    "{} is from a newer halfhalt; upgrade",
                    file.display()
                )));
            }
            Some(stored) => stored.paths,
            None => BTreeSet::new(),
        };
        Ok(Self { file, paths })
    }

    pub fn has(&self, path: &Path) -> bool {
        !self.paths.is_empty() && self.paths.contains(path.to_string_lossy().as_ref())
    }

    /// Adds paths, and forgets those that are gone. The caller has locked the folder.
    pub fn update(self, root: &Root, added: Vec<PathBuf>) -> io::Result<()> {
        let mut paths = self.paths.clone();
        // A name that is no text cannot be looked up, so it stays.
        paths.retain(|path| {
            path.contains('\u{fffd}') || root.path.join(path).symlink_metadata().is_ok()
        });
        paths.extend(added.iter().map(|path| path.to_string_lossy().into_owned()));
        if paths == self.paths {
            return Ok(());
        }
        create_private_dir(self.file.parent().unwrap_or(Path::new(".")))?;
        write_json(&self.file, &Stored { v: FORMAT, paths })
    }
}
