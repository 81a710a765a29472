//! A quick first test for walks over many files.

use std::collections::BTreeSet;

use super::pattern::PathPattern;

/// A path can match one of the patterns only if one of its names passes.
#[derive(Debug, Default)]
pub struct NameFilter {
    names: BTreeSet<String>,
    /// Bit `n` is set if a name of `n` bytes, modulo 64, is listed.
    lengths: u64,
    affixes: BTreeSet<(String, String)>,
}

impl NameFilter {
    pub fn add(&mut self, pattern: &PathPattern) {
        match pattern.last_name() {
            (start, Some(end)) => self.affixes.insert((start, end)),
            (name, None) => {
                self.lengths |= 1 << (name.len() % 64);
                self.names.insert(name)
            }
        };
    }

    pub fn pass_all(&mut self) {
        self.affixes.insert(Default::default());
    }

    pub fn passes(&self, name: &[u8]) -> bool {
        let starts = |start: &str| {
            name.get(..start.len())
                .is_some_and(|part| part.eq_ignore_ascii_case(start.as_bytes()))
        };
        let ends = |end: &str| {
            name.get(name.len().saturating_sub(end.len())..)
                .is_some_and(|part| part.eq_ignore_ascii_case(end.as_bytes()))
        };
        self.affixes
            .iter()
            .any(|(start, end)| ends(end) && starts(start))
            || (self.lengths & (1 << (name.len() % 64)) != 0
                && self
                    .names
                    .contains(&*String::from_utf8_lossy(&name.to_ascii_lowercase())))
    }

    pub fn passes_path(&self, path: &std::path::Path) -> bool {
        self.names.contains("") || path.iter().any(|name| self.passes(name.as_encoded_bytes()))
    }
}
