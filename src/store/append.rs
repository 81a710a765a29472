//! Adding to the audit log, and picking up after a writer that died.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::record::{Event, HASH_KEY, Line, Record, sealed_hash};
use super::{FORMAT, Locked, SECOND, Store, now, private_file, read_range, sha256, timestamp, write_slot};
use crate::platform::disk;

const SEGMENT_BYTES: u64 = 8_000_000;
const DAY: u64 = 86_400 * SECOND;

/// Changes when the machine restarts, which is the only way to lose what was written but not synced.
static BOOT: LazyLock<String> = LazyLock::new(disk::boot_id);

/// Where the log ends. Being kept outside the log, it shows a cut-off tail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub v: u32,
    pub seq: u64,
    pub hash: String,
    /// The number of the current file's first record, which is also its name.
    pub segment: u64,
    pub length: u64,
    day: u64,
    /// The last record that was forced to disk.
    pub synced: u64,
    boot: String,
    /// When all agents were halted, or 0.
    pub halted: u64,
}

impl Head {
    /// For a new folder, or one whose head was lost: the next append catches up with the last file.
    pub(super) fn rebuild(store: &Store) -> io::Result<Self> {
        let mut head = Self { v: FORMAT, segment: 1, day: now() / DAY, boot: BOOT.clone(), ..Self::default() };
        if let Some((first, path)) = store.segments()?.pop() {
            let bytes = std::fs::read(path)?;
            let opening = bytes.split(|&byte| byte == b'\n').next().and_then(Record::parse);
            (head.segment, head.seq, head.hash) =
                (first, first.saturating_sub(1), opening.map(|record| record.prev).unwrap_or_default());
        }
        Ok(head)
    }

    /// Whether a restart of the machine can explain that the log ends at `seq`.
    pub(super) fn may_have_lost_all_after(&self, seq: u64) -> bool {
        self.boot != *BOOT && seq >= self.synced
    }
}

/// Forces a record to disk. That is slow, so it happens after the lock is released.
#[must_use]
pub struct Unsynced(Arc<File>);

impl Unsynced {
    pub fn sync(self) -> io::Result<()> {
        self.0.sync_data()
    }
}

impl Store {
    fn segment_path(&self, first: u64) -> PathBuf {
        self.root.join(format!("audit/{first:012}.jsonl"))
    }
}

impl Locked<'_> {
    pub fn append(&mut self, record: Record) -> io::Result<()> {
        let mut file = self.catch_up()?;
        let today = now() / DAY;
        if self.head.length >= SEGMENT_BYTES || (self.head.day != today && self.head.length > 0) {
            file.sync_data()?;
            (self.head.segment, self.head.length) = (self.head.seq + 1, 0);
            write_slot(&self.open.head, &self.head)?;
            file = self.segment()?;
        }
        self.head.day = today;
        self.write(&file, record)
    }

    pub fn append_durable(&mut self, record: Record) -> io::Result<Unsynced> {
        self.append(record)?;
        self.head.synced = self.head.seq;
        write_slot(&self.open.head, &self.head)?;
        self.segment().map(Unsynced)
    }

    pub fn next_seq(&self) -> u64 {
        self.head.seq + 1
    }

    /// When all agents were halted, or 0.
    pub fn halted_since(&self) -> u64 {
        self.head.halted
    }

    pub fn set_halted_since(&mut self, time: u64) -> io::Result<()> {
        self.head.halted = time;
        write_slot(&self.open.head, &self.head)?;
        self.open.head.sync_data()
    }

    fn write(&mut self, mut file: &File, mut record: Record) -> io::Result<()> {
        (record.v, record.seq, record.time, record.prev) =
            (FORMAT, self.head.seq + 1, timestamp(now()), self.head.hash.clone());
        let mut line = Vec::with_capacity(768);
        serde_json::to_writer(&mut line, &Line { halfhalt: &record })?;
        line.truncate(line.len() - b"}}".len());
        let hash = sha256(&line);
        line.extend([HASH_KEY, hash.as_bytes(), b"\"}}\n"].into_iter().flatten());
        if let Err(error) = file.write_all(&line) {
            // A full disk takes part of a line. If this fails too, the next append finds the rest.
            let _ = file.set_len(self.head.length);
            return Err(error);
        }
        (self.head.seq, self.head.hash) = (record.seq, hash);
        self.head.length += line.len() as u64;
        self.head.boot.clone_from(&BOOT);
        write_slot(&self.open.head, &self.head)
    }

    fn segment(&mut self) -> io::Result<Arc<File>> {
        if let Some((_, file)) = self.open.segment.as_ref().filter(|(first, _)| *first == self.head.segment) {
            return Ok(file.clone());
        }
        let file = Arc::new(private_file().append(true).open(self.store.segment_path(self.head.segment))?);
        if self.head.length == 0 {
            disk::hand_over(&file, &self.store.root)?;
            disk::sync_folder(&self.store.root.join("audit"))?;
        }
        self.open.segment = Some((self.head.segment, file.clone()));
        Ok(file)
    }

    /// Brings the head in line with the file, where a crash came between the two writes.
    fn catch_up(&mut self) -> io::Result<Arc<File>> {
        let mut file = self.segment()?;
        let length = match disk::length_if_linked(&file)? {
            Some(length) => length,
            None => {
                self.open.segment = None;
                file = self.segment()?;
                file.metadata()?.len()
            }
        };
        if length == self.head.length {
            return Ok(file);
        }
        let tail = read_range(&*file, if length > self.head.length { self.head.length } else { 0 }, length)?;
        let mut lines = tail.split(|&byte| byte == b'\n');
        let unfinished = lines.next_back().unwrap_or_default();
        let whole = sealed_hash(unfinished).is_some();
        let mut last = None;
        for record in lines
            .chain(whole.then_some(unfinished))
            .filter(|line| sealed_hash(line).is_some())
            .filter_map(Record::parse)
        {
            if record.prev == self.head.hash && record.seq == self.head.seq + 1 {
                (self.head.seq, self.head.hash) = (record.seq, record.hash.clone());
            }
            last = Some(record);
        }
        self.head.length = length;
        if !unfinished.is_empty() {
            (&*file).write_all(b"\n")?;
            self.head.length += 1;
        }
        let mut recovery = Record { event: Event::Recovery, ..Record::default() };
        recovery.through_hash = (!unfinished.is_empty() && !whole).then(|| sha256(unfinished));
        // Any other gap stays in the chain, for `verify` to name.
        if let Some(last) = last.filter(|last| last.seq < self.head.seq && self.head.may_have_lost_all_after(last.seq))
        {
            recovery.through = Some(self.head.seq);
            (self.head.seq, self.head.hash) = (last.seq, last.hash);
        }
        if recovery.through.is_some() || recovery.through_hash.is_some() {
            self.write(&file, recovery)?;
        }
        Ok(file)
    }
}
