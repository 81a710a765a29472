//! A staged change while it is weighed, with the files on both of its sides.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use super::change::Staged;
use crate::tools::files::workspace::Place;
use crate::tools::git::Part;

/// Larger files are not compared by their lines.
const COMPARED_BYTES: u64 = 4_000_000;

pub struct Item {
    pub staged: Staged,
    pub place: Place,
    /// Where the new content lies.
    pub source: PathBuf,
    /// For something in a git folder, build output aside.
    pub git: Option<(PathBuf, Part)>,
}

/// The content of a regular file that is small enough to compare.
pub fn small_file(path: &std::path::Path) -> Option<Vec<u8>> {
    let status = path.symlink_metadata().ok()?;
    (status.is_file() && status.len() <= COMPARED_BYTES).then(|| fs::read(path).ok())?
}

/// The lines that say something, without the space around them.
pub fn lines(bytes: &[u8]) -> HashSet<&[u8]> {
    bytes
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
        .collect()
}

impl Item {
    /// A file or link of the working tree that is journaled.
    pub fn is_work(&self) -> bool {
        let is_folder = if self.staged.is_removal() {
            self.staged.was_folder()
        } else {
            self.staged.after.is_folder()
        };
        !self.staged.is_output && self.git.is_none() && !is_folder
    }

    pub fn old_content(&self) -> Option<Vec<u8>> {
        small_file(&self.place.absolute())
    }

    pub fn new_content(&self) -> Option<Vec<u8>> {
        self.staged
            .after
            .sha256()
            .and_then(|_| small_file(&self.source))
    }

    pub fn part(&self) -> Option<Part> {
        self.git.as_ref().map(|(_, part)| *part)
    }
}
