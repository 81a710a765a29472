//! Adding to the audit log, and picking up after a writer that died.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use super::head::{BOOT, DAY};
use super::lock::Locked;
use super::slot;
use crate::platform::disk::{self, private_file};
use crate::state::record::{Event, Record};
use crate::state::timestamp;
use crate::store::clock::now;
use crate::store::file::{FORMAT, read_range};
use crate::store::hash::sha256;
use crate::store::line::{HASH_KEY, Line, sealed_hash};

const SEGMENT_BYTES: u64 = 8_000_000;

impl Locked<'_> {
    pub fn append(&mut self, record: Record) -> io::Result<()> {
        let mut file = self.catch_up()?;
        let today = now() / DAY;
        if self.head.length >= SEGMENT_BYTES || (self.head.day != today && self.head.length > 0) {
            file.sync_data()?;
            (self.head.segment, self.head.length) = (self.head.seq + 1, 0);
            slot::write(&self.open.head, &self.head)?;
            file = self.segment()?;
        }
        self.head.day = today;
        self.write(&file, record)
    }

    /// Notes that all so far is about to be forced to disk, and returns the file to sync.
    pub fn prepare_sync(&mut self) -> io::Result<Arc<File>> {
        self.head.synced = self.head.seq;
        slot::write(&self.open.head, &self.head)?;
        self.segment()
    }

    fn write(&mut self, mut file: &File, mut record: Record) -> io::Result<()> {
        (record.v, record.seq, record.time, record.prev) = (
            FORMAT,
            self.head.seq + 1,
            timestamp(now()),
            self.head.hash.clone(),
        );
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
        slot::write(&self.open.head, &self.head)
    }

    fn segment(&mut self) -> io::Result<Arc<File>> {
        if let Some((_, file)) = self
            .open
            .segment
            .as_ref()
            .filter(|(first, _)| *first == self.head.segment)
        {
            return Ok(file.clone());
        }
        let path = self
            .root
            .join(format!("audit/{:012}.jsonl", self.head.segment));
        let file = Arc::new(private_file().append(true).open(path)?);
        if self.head.length == 0 {
            disk::hand_over(&file, self.root)?;
            disk::sync_folder(&self.root.join("audit"))?;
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
        let tail = read_range(
            &*file,
            if length > self.head.length {
                self.head.length
            } else {
                0
            },
            length,
        )?;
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
        let mut recovery = Record {
            event: Event::Recovery,
            ..Record::default()
        };
        recovery.through_hash = (!unfinished.is_empty() && !whole).then(|| sha256(unfinished));
        // Any other gap stays in the chain, for `verify` to name.
        if let Some(last) = last
            .filter(|last| last.seq < self.head.seq && self.head.may_have_lost_all_after(last.seq))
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
