//! The file `head`, which says where the audit log ends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::platform::disk;
use crate::state::SECOND;
use crate::state::record::Record;
use crate::store::clock::now;
use crate::store::file::{FORMAT, sorted_entries};

pub const DAY: u64 = 86_400 * SECOND;

/// Changes when the machine restarts, which is the only way to lose what was written but not synced.
pub static BOOT: LazyLock<String> = LazyLock::new(disk::boot_id);

/// Where the log ends. Being kept outside the log, it shows a cut-off tail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub v: u32,
    pub seq: u64,
    pub hash: String,
    /// The number of the current file's first record, which is also its name.
    pub segment: u64,
    pub length: u64,
    pub day: u64,
    /// The last record that was forced to disk.
    pub synced: u64,
    pub boot: String,
    /// Names the halt of all agents, or is 0.
    pub halted: u64,
}

impl Head {
    /// For a new folder, or one whose head was lost: the next append catches up with the last file.
    pub fn rebuild(root: &Path) -> io::Result<Self> {
        let mut head = Self {
            v: FORMAT,
            segment: 1,
            day: now() / DAY,
            boot: BOOT.clone(),
            ..Self::default()
        };
        if let Some((first, path)) = segments(root)?.pop() {
            let bytes = std::fs::read(path)?;
            let opening = bytes
                .split(|&byte| byte == b'\n')
                .next()
                .and_then(Record::parse);
            (head.segment, head.seq, head.hash) = (
                first,
                first.saturating_sub(1),
                opening.map(|record| record.prev).unwrap_or_default(),
            );
        }
        Ok(head)
    }

    /// Whether a restart of the machine can explain that the log ends at `seq`.
    pub fn may_have_lost_all_after(&self, seq: u64) -> bool {
        self.boot != *BOOT && seq >= self.synced
    }
}

/// The log's files in order, each with the number of its first record.
pub fn segments(root: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let number = |path: &PathBuf| {
        path.file_name()?
            .to_str()?
            .strip_suffix(".jsonl")?
            .parse()
            .ok()
    };
    Ok(sorted_entries(&root.join("audit"))?
        .into_iter()
        .filter_map(|path| Some((number(&path)?, path)))
        .collect())
}
