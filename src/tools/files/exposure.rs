//! Noticing an edit after which a secret is no longer masked.

use std::collections::HashSet;

use aho_corasick::AhoCorasick;

use super::stretch::{MARGIN, without_crlf};
use crate::effect::text::cut;
use crate::gate::Redactor;

/// All secrets are sought at once by this much of their start, which keeps the search small.
const SOUGHT_BYTES: usize = 1000;

/// The latest stretches. An edit in one can expose a secret in its neighbour.
#[derive(Default)]
pub struct Watch {
    secrets: Vec<String>,
    /// As they are after the edit.
    text: String,
    is_edited: bool,
    pub has_exposed: bool,
}

impl Watch {
    /// Takes the next stretch: its secrets, its text, and its new text if it has one.
    pub fn pass<'a>(
        &mut self,
        secrets: impl Iterator<Item = &'a str>,
        before: &str,
        after: Option<&str>,
        redactor: &Redactor,
    ) {
        let (earlier_secrets, earlier_text) = (self.secrets.len(), self.text.len());
        self.secrets.extend(secrets.map(|secret| secret.trim().to_owned()));
        self.text += after.unwrap_or(before);
        self.is_edited |= after.is_some();
        if self.is_edited && !self.secrets.is_empty() && !self.has_exposed {
            // The earlier text has been checked already.
            self.has_exposed = self.shows_more([self.text.split_at(earlier_text).0, before], redactor);
        }
        // A stretch that has shrunk to little no longer keeps its neighbours apart.
        if self.text.len() - earlier_text >= MARGIN {
            self.secrets.drain(..earlier_secrets);
            self.text.drain(..earlier_text);
            self.is_edited = after.is_some();
        }
    }

    /// Whether any of the secrets shows after masking that did in neither of the texts `before`.
    fn shows_more(&self, before: [&str; 2], redactor: &Redactor) -> bool {
        let secrets: HashSet<&str> = self.secrets.iter().map(String::as_str).collect();
        let Ok(finder) = AhoCorasick::new(secrets.iter().map(|secret| cut(secret, SOUGHT_BYTES))) else { return true };
        let showing =
            |text: &str| -> HashSet<_> { finder.find_overlapping_iter(text).map(|found| found.pattern()).collect() };
        let masked = |text: &str| without_crlf(&redactor.mask(text)).into_owned();
        let after = masked(&self.text);
        let now = showing(&after);
        !now.is_empty() && {
            let before = before.map(masked).join("\n");
            let is_newly_whole =
                |secret: &&str| secret.len() > SOUGHT_BYTES && after.contains(secret) && !before.contains(secret);
            !now.is_subset(&showing(&before)) || secrets.iter().any(is_newly_whole)
        }
    }
}
