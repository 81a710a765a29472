//! Replacing a text in a file, without touching or exposing a secret.

use std::collections::HashSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use memchr::memmem::{self, Finder};

use super::line_ends::{line_ends, with_crlf, without_crlf};
use crate::effect::text::{count, cut, size};
use crate::gate::Redactor;

/// The largest file that can be edited or shown as a diff.
pub const EDIT_BYTES: u64 = 64_000_000;
const LISTED_PLACES: usize = 10;
/// All secrets are sought at once by this much of their start, which keeps the search small.
const SOUGHT_BYTES: usize = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReplaceError {
    #[error("`old` was not found.{} Read the file and copy the text exactly", near_hint(*near))]
    NotFound { near: Option<usize> },
    #[error("`old` occurs {} (lines {lines}); add the text around it, or set `all`", count(*places, "time"))]
    Ambiguous { places: usize, lines: String },
    #[error("the result would be larger than {}", size(EDIT_BYTES))]
    TooLarge,
    #[error("the edit would expose a masked secret; leave the text around it as it is")]
    ExposesSecret,
}

fn near_hint(line: Option<usize>) -> String {
    line.map_or(String::new(), |line| {
        format!(" Its first line is at line {line}, so check the spaces and the lines after it.")
    })
}

fn line_at(text: &str, offset: usize) -> usize {
    line_ends(text.split_at(offset).0) + 1
}

/// The new text, and the number of places. It matches whatever the line ends are, and leaves all else byte for byte.
pub fn replace(
    text: &str,
    old: &str,
    new: &str,
    all: bool,
    redactor: &Redactor,
) -> Result<(String, usize), ReplaceError> {
    let (plain, old) = (without_crlf(text), without_crlf(old));
    let secrets = redactor.spans(plain.as_bytes());
    let places = find_places(&plain, &old, all, &secrets);
    if places.is_empty() {
        let first_line = old
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
            .unwrap_or(&old);
        let masked = redactor.mask(&plain);
        return Err(ReplaceError::NotFound {
            near: masked.find(first_line).map(|at| line_at(&masked, at)),
        });
    }
    if places.len() > 1 && !all {
        let lines: Vec<String> = places
            .iter()
            .take(LISTED_PLACES)
            .map(|at| line_at(&plain, *at).to_string())
            .collect();
        return Err(ReplaceError::Ambiguous {
            places: places.len(),
            lines: lines.join(", "),
        });
    }
    if places.len().saturating_mul(new.len()) > EDIT_BYTES as usize {
        return Err(ReplaceError::TooLarge);
    }
    let after = splice(text, &plain, &places, old.len(), new);
    if exposes_secret(&plain, &secrets, &after, redactor) {
        return Err(ReplaceError::ExposesSecret);
    }
    Ok((after, places.len()))
}

fn find_places(text: &str, old: &str, all: bool, secrets: &[Range<usize>]) -> Vec<usize> {
    // A match inside a secret would let the agent guess it letter by letter.
    let is_open = |at: &usize| {
        let next = secrets.get(secrets.partition_point(|secret| secret.end <= *at));
        next.is_none_or(|secret| secret.start >= at + old.len())
    };
    let finder = Finder::new(old);
    let mut places: Vec<usize> = finder.find_iter(text.as_bytes()).filter(is_open).collect();
    // `aa` in `aaa` is ambiguous too.
    if let (false, [only]) = (all, places.as_slice()) {
        let overlapping = finder.find(text.as_bytes().split_at(only + 1).1);
        places.extend(
            overlapping
                .map(|overlapping| only + 1 + overlapping)
                .filter(is_open),
        );
    }
    places
}

/// `places` are offsets in `plain`, which is `text` with plain line ends.
fn splice(text: &str, plain: &str, places: &[usize], length: usize, new: &str) -> String {
    // Where in `plain` a carriage return was dropped.
    let dropped: Vec<usize> = memmem::find_iter(text.as_bytes(), "\r\n")
        .enumerate()
        .map(|(index, at)| at - index)
        .collect();
    let original = |at: usize| at + dropped.partition_point(|dropped| *dropped < at);
    let new_with_crlf = (!dropped.is_empty() && new.contains('\n')).then(|| with_crlf(new));
    let (mut after, mut done, mut line_end) =
        (String::with_capacity(text.len() + new.len()), 0, Some(0));
    for &at in places {
        after += text.get(done..original(at)).unwrap_or_default();
        done = original(at + length);
        let Some(new_with_crlf) = &new_with_crlf else {
            after += new;
            continue;
        };
        // The line end of the place itself counts, for a file that mixes them.
        if line_end.is_some_and(|end| end <= at) {
            line_end = plain.split_at(at).1.find('\n').map(|next| at + next);
        }
        after += if line_end.is_none_or(|end| dropped.binary_search(&end).is_ok()) {
            new_with_crlf
        } else {
            new
        };
    }
    after + text.split_at(done).1
}

/// Whether a secret shows in the masked text after the edit that did not before, as when its label was changed.
fn exposes_secret(before: &str, spans: &[Range<usize>], after: &str, redactor: &Redactor) -> bool {
    let secrets: HashSet<&str> = spans
        .iter()
        .filter_map(|span| before.get(span.clone()))
        .map(str::trim)
        .collect();
    if secrets.is_empty() {
        return false;
    }
    let Ok(finder) = AhoCorasick::new(secrets.iter().map(|secret| cut(secret, SOUGHT_BYTES)))
    else {
        return true;
    };
    let showing = |text: &str| -> HashSet<_> {
        finder
            .find_overlapping_iter(text)
            .map(|found| found.pattern())
            .collect()
    };
    let after = without_crlf(&redactor.mask(after)).into_owned();
    let shown_after = showing(&after);
    if shown_after.is_empty() {
        return false;
    }
    let before = redactor.mask(before);
    let is_newly_whole = |secret: &&str| {
        secret.len() > SOUGHT_BYTES && after.contains(secret) && !before.contains(secret)
    };
    !shown_after.is_subset(&showing(&before)) || secrets.iter().any(is_newly_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, old: &str, new: &str, all: bool) -> Result<String, ReplaceError> {
        replace(text, old, new, all, &Redactor::default()).map(|(after, _)| after)
    }

    #[test]
    fn each_place_keeps_the_line_end_of_its_own_line() {
        assert_eq!(
            edited("x\r\nx\nx x\r\n", "x", "a\nb", true).unwrap(),
            "a\r\nb\r\na\nb\na\r\nb a\r\nb\r\n"
        );
    }

    #[test]
    fn overlapping_places_are_ambiguous() {
        assert_eq!(
            edited("aaa", "aa", "b", false),
            Err(ReplaceError::Ambiguous {
                places: 2,
                lines: "1, 1".into()
            })
        );
    }
}
