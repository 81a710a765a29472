//! Hashes and random names.

use std::io;

use ring::digest::{SHA256, digest};
use ring::rand::SecureRandom;
use serde::Serialize;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Hashes what is written to it.
pub struct Hasher(ring::digest::Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(ring::digest::Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The hash of a value's JSON, which is never held whole.
pub fn sha256_of_json(value: &impl Serialize) -> String {
    let mut hasher = Hasher::default();
    let mut writer = io::BufWriter::with_capacity(1024, &mut hasher);
    // Neither hashing nor a value with only text as keys can fail.
    let _ = serde_json::to_writer(&mut writer, value);
    drop(writer);
    hasher.finish()
}

/// A random name without look-alike characters.
pub fn random_id(length: usize) -> io::Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghjkmnpqrstuvwxyz234567899";
    let mut bytes = vec![0; length];
    fill_randomly(&mut bytes)?;
    Ok(bytes
        .iter()
        .filter_map(|byte| ALPHABET.get(usize::from(byte % 32)))
        .map(|&byte| char::from(byte))
        .collect())
}

/// One that JSON holds exactly.
pub fn random_number() -> io::Result<u64> {
    let mut bytes = [0; 8];
    fill_randomly(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes) >> 12)
}

fn fill_randomly(bytes: &mut [u8]) -> io::Result<()> {
    ring::rand::SystemRandom::new()
        .fill(bytes)
        .map_err(|_| io::Error::other("the system gave no random bytes"))
}
