//! Replacing a text, stretch by stretch, without touching or exposing a secret.

use std::borrow::Cow;

use memchr::memmem::Finder;

use super::exposure::Watch;
use super::stretch::{line_ends, without_crlf};
use crate::effect::text::{count, size};
use crate::gate::Redactor;

/// The largest file that can be edited or shown as a diff.
pub const EDIT_BYTES: u64 = 64_000_000;
const LISTED_PLACES: usize = 10;

/// Matches whatever the line ends are, and leaves all else byte for byte.
pub struct Replacement<'a> {
    /// With plain line ends.
    old: &'a str,
    new: &'a str,
    all: bool,
    redactor: &'a Redactor,
    lines_before: usize,
    has_crlf: bool,
    places: usize,
    /// The lines of the first places.
    lines: Vec<String>,
    /// The first line that holds the first line of `old`.
    near: Option<usize>,
    watch: Watch,
}

pub fn with_line_ends(text: &str, crlf: bool) -> Cow<'_, str> {
    if crlf { without_crlf(text).replace('\n', "\r\n").into() } else { text.into() }
}

impl<'a> Replacement<'a> {
    /// `has_crlf` tells of the first line, whose end may lie beyond the first stretch.
    pub fn new(old: &'a str, new: &'a str, all: bool, has_crlf: bool, redactor: &'a Redactor) -> Self {
        let (lines, near, watch) = (Vec::new(), None, Watch::default());
        Self { old, new, all, redactor, lines_before: 0, has_crlf, places: 0, lines, near, watch }
    }

    /// What the next stretch becomes. It counts only if [`Self::finish`] agrees.
    pub fn apply<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let (plain, finder) = (without_crlf(text), Finder::new(self.old));
        // A match inside a secret would let the agent guess it letter by letter.
        let secrets = self.redactor.spans(plain.as_bytes());
        let is_open = |at: &usize| {
            secrets
                .get(secrets.partition_point(|secret| secret.end <= *at))
                .is_none_or(|secret| secret.start >= at + self.old.len())
        };
        let mut places: Vec<usize> = finder.find_iter(plain.as_bytes()).filter(is_open).collect();
        if let (false, [only]) = (self.all, places.as_slice()) {
            let overlapping = finder.find(plain.as_bytes().split_at(only + 1).1);
            places.extend(overlapping.map(|overlapping| only + 1 + overlapping).filter(is_open));
        }
        self.note(&plain, &places);
        self.has_crlf |= plain.len() < text.len();
        let after = (!places.is_empty() && self.excess().is_none()).then(|| self.splice(text, &plain, &places));
        let secrets = secrets.iter().filter_map(|secret| plain.get(secret.clone()));
        self.watch.pass(secrets, &plain, after.as_deref(), self.redactor);
        after.map_or(text.into(), Cow::Owned)
    }

    /// Keeps what a complaint would name.
    fn note(&mut self, plain: &str, places: &[usize]) {
        let line_of = |text: &str, at: usize| self.lines_before + line_ends(text.split_at(at).0) + 1;
        let listed = places.iter().take(LISTED_PLACES - self.lines.len());
        self.lines.extend(listed.map(|at| line_of(plain, *at).to_string()));
        self.places += places.len();
        if self.places == 0 && self.near.is_none() {
            let first = self.old.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or(self.old);
            let masked = self.redactor.mask(plain);
            self.near = memchr::memmem::find(masked.as_bytes(), first.as_bytes()).map(|at| line_of(&masked, at));
        }
        self.lines_before += line_ends(plain);
    }

    fn splice(&self, text: &str, plain: &str, places: &[usize]) -> String {
        // Where in `plain` a carriage return was dropped.
        let dropped: Vec<usize> =
            memchr::memmem::find_iter(text.as_bytes(), "\r\n").enumerate().map(|(index, at)| at - index).collect();
        let original = |at: usize| at + dropped.partition_point(|dropped| *dropped < at);
        let with_crlf = (self.has_crlf && self.new.contains('\n')).then(|| with_line_ends(self.new, true));
        let (mut after, mut done) = (String::with_capacity(text.len() + self.new.len()), 0);
        for at in places {
            // The line ends of the place itself, for a file that mixes them.
            let with_crlf = with_crlf.as_deref().filter(|_| {
                plain.split_at(*at).1.find('\n').is_none_or(|next| dropped.binary_search(&(at + next)).is_ok())
            });
            after.extend([text.get(done..original(*at)).unwrap_or_default(), with_crlf.unwrap_or(self.new)]);
            done = original(at + self.old.len());
        }
        after + text.split_at(done).1
    }

    fn excess(&self) -> Option<String> {
        if self.places > 1 && !self.all {
            return Some(format!(
                "`old` occurs {} (lines {}); add the text around it, or set `all`",
                count(self.places, "time"),
                self.lines.join(", ")
            ));
        }
        (self.places.saturating_mul(self.new.len()) > EDIT_BYTES as usize)
            .then(|| format!("the result would be larger than {}", size(EDIT_BYTES)))
    }

    /// The number of places, or why the edit must not be made.
    pub fn finish(self) -> Result<usize, String> {
        if self.places == 0 {
            let hint = |line| format!(" Its first line is at line {line}, so check the spaces and the lines after it.");
            let hint = self.near.map(hint).unwrap_or_default();
            return Err(format!("`old` was not found.{hint} Read the file and copy the text exactly"));
        }
        let exposure = || "the edit would expose a masked secret; leave the text around it as it is".into();
        self.excess().or(self.watch.has_exposed.then(exposure)).map_or(Ok(self.places), Err)
    }
}
