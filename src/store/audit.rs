//! Reading the audit log. Only transactions write to it.

use std::io;
use std::time::Duration;

use serde::Serialize;

use super::review::Review;
use crate::state::record::Record;

/// A position in the log, from which a follower goes on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub(super) segment: u64,
    pub(super) offset: u64,
}

/// What checking the hash chain has found.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub records: u64,
    pub last_seq: u64,
    pub last_hash: String,
    /// Traces of crashes. They break nothing.
    pub crashes: Vec<String>,
    /// The first sign of tampering.
    pub broken: Option<String>,
}

pub struct Retention {
    pub age: Duration,
    pub audit_bytes: u64,
    pub journal_bytes: u64,
    /// A run is live for so long after its last call.
    pub idle: u64,
}

pub trait AuditLog {
    /// A position no later than record `seq`.
    fn cursor_before(&self, seq: u64) -> io::Result<Cursor>;

    /// Hands each whole line after `cursor` to `visit`, and moves the cursor past them.
    fn scan(
        &self,
        cursor: &mut Cursor,
        visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()>;

    /// The newest record that holds `text` and that `wanted` accepts.
    fn find_last(&self, text: &str, wanted: &dyn Fn(&Record) -> bool)
    -> io::Result<Option<Record>>;

    /// `anchor` is a hash that was noted elsewhere earlier, and must still be in the chain.
    fn verify(&self, anchor: Option<&str>) -> io::Result<Report>;

    /// `first_seq` is no later than the run's first record.
    fn review(&self, run: &str, first_seq: u64) -> io::Result<Review> {
        let key = format!("\"run\":{}", serde_json::to_string(run)?);
        let (finder, mut review) = (memchr::memmem::Finder::new(&key), Review::of(run));
        self.scan(&mut self.cursor_before(first_seq)?, &mut |line| {
            if let Some(record) = finder.find(line).and_then(|_| Record::parse(line)) {
                review.add(record);
            }
            Ok(())
        })?;
        Ok(review)
    }
}
