//! A record as one sealed line of the audit log.

use serde::{Deserialize, Serialize};

use crate::state::record::Record;

/// Everything is nested under one key, so that no field collides with a log collector's own.
#[derive(Serialize, Deserialize)]
pub struct Line<T> {
    pub halfhalt: T,
}

pub const HASH_KEY: &[u8] = br#","hash":""#;
const HASH_SUFFIX: usize = HASH_KEY.len() + 64 + 3;

impl Record {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Line<Self>>(line)
            .ok()
            .map(|line| line.halfhalt)
    }
}

/// The hash that a line states, if it is the hash of all before it on the line.
pub fn sealed_hash(line: &[u8]) -> Option<String> {
    let (body, suffix) = line.split_at_checked(line.len().checked_sub(HASH_SUFFIX)?)?;
    let hash = super::hash::sha256(body);
    (suffix.strip_prefix(HASH_KEY)?.strip_suffix(b"\"}}")? == hash.as_bytes()).then_some(hash)
}
