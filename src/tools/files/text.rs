//! New content for a file, in that file's own encoding and line ends, and the diff that shows it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::effect::text::{count, cut, size};
use crate::gate::{Fault, Redactor};

/// The largest file that can be edited or shown as a diff.
pub const EDIT_BYTES: u64 = 64_000_000;
/// All secrets are sought at once by this much of their start, which keeps the search small.
const SOUGHT_BYTES: usize = 1000;

pub enum Rewrite {
    Whole(String),
    Part { old: String, new: String, all: bool },
}

pub fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && memchr::memchr(0, bytes.get(..8192).unwrap_or(bytes)).is_some()
}

fn encode<'a>(text: Cow<'a, str>, like: &[u8]) -> Cow<'a, [u8]> {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(bytes).collect()
    };
    match (Encoding::for_bom(like), text) {
        (Some((encoding, _)), text) if encoding == UTF_16LE => utf16(&text, u16::to_le_bytes),
        (Some((encoding, _)), text) if encoding == UTF_16BE => utf16(&text, u16::to_be_bytes),
        (Some(_), text) => ["\u{feff}", &text].concat().into_bytes().into(),
        (None, Cow::Borrowed(text)) => text.as_bytes().into(),
        (None, Cow::Owned(text)) => text.into_bytes().into(),
    }
}

fn without_crlf(text: &str) -> Cow<'_, str> {
    if text.contains("\r\n") { text.replace("\r\n", "\n").into() } else { text.into() }
}

fn with_line_ends(text: &str, crlf: bool) -> Cow<'_, str> {
    if crlf { without_crlf(text).replace('\n', "\r\n").into() } else { text.into() }
}

impl Rewrite {
    /// The new bytes, and a sentence for the agent.
    pub fn apply(
        &self,
        name: &str,
        before: Option<&[u8]>,
        redactor: &Redactor,
    ) -> Result<(Cow<'_, [u8]>, String), Fault> {
        let bytes = before.unwrap_or_default();
        let (text, _, malformed) = UTF_8.decode(bytes);
        let foreign = || {
            Fault::Invalid(format!(
                "`{name}` is not UTF-8 or UTF-16 text, and this change would damage it; convert it first, as with iconv"
            ))
        };
        match self {
            Self::Whole(content) if malformed && content.contains('\u{fffd}') => Err(foreign()),
            Self::Whole(content) => {
                let content =
                    if Encoding::for_bom(bytes).is_some() { content.trim_start_matches('\u{feff}') } else { content };
                let crlf = !is_binary(bytes) && text.matches("\r\n").count() * 2 > text.matches('\n').count();
                let after = encode(with_line_ends(content, crlf), bytes);
                let said = format!(
                    "{} {name} ({}).",
                    if before.is_some() { "Wrote" } else { "Created" },
                    size(after.len() as u64)
                );
                Ok((after, said))
            }
            Self::Part { .. } if before.is_none() => {
                Err(Fault::Invalid(format!("no file `{name}`; write_file creates one")))
            }
            Self::Part { .. } if malformed || is_binary(bytes) => Err(foreign()),
            Self::Part { old, new, all } => {
                let (after, places) = replace(&text, old, new, *all, redactor)
                    .map_err(|cause| Fault::Invalid(format!("`{name}` is unchanged: {cause}")))?;
                Ok((encode(after.into(), bytes), format!("Edited {name} in {}.", count(places, "place"))))
            }
        }
    }
}

/// Matches whatever the line ends are, and leaves all else byte for byte.
fn replace(text: &str, old: &str, new: &str, all: bool, redactor: &Redactor) -> Result<(String, usize), String> {
    let (plain, old) = (without_crlf(text), old.replace("\r\n", "\n"));
    // Where in `plain` a carriage return was dropped.
    let dropped: Vec<usize> = text.match_indices("\r\n").enumerate().map(|(index, (at, _))| at - index).collect();
    let original = |at: usize| at + dropped.partition_point(|dropped| *dropped < at);
    // A match inside a secret would let the agent guess it letter by letter.
    let secrets = redactor.spans(plain.as_bytes());
    let is_open = |at: &usize| {
        secrets
            .get(secrets.partition_point(|secret| secret.end <= *at))
            .is_none_or(|secret| secret.start >= at + old.len())
    };
    let finder = memchr::memmem::Finder::new(&old);
    let mut places: Vec<usize> = finder.find_iter(plain.as_bytes()).filter(is_open).collect();
    if let (false, [only]) = (all, places.as_slice()) {
        places.extend(
            finder
                .find(plain.as_bytes().split_at(only + 1).1)
                .map(|overlapping| only + 1 + overlapping)
                .filter(is_open),
        );
    }
    let line_of = |at: &usize| (plain.split_at(*at).0.matches('\n').count() + 1).to_string();
    if places.is_empty() {
        let first = old.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or(&old);
        let near = redactor.mask(&plain).lines().position(|line| line.contains(first));
        let hint = near.map(|index| {
            format!(" Its first line is at line {}, so check the spaces and the lines after it.", index + 1)
        });
        return Err(format!(
            "`old` was not found.{} Read the file and copy the text exactly",
            hint.unwrap_or_default()
        ));
    }
    if places.len() > 1 && !all {
        let lines: Vec<String> = places.iter().take(10).map(line_of).collect();
        return Err(format!(
            "`old` occurs {} (lines {}); add the text around it, or set `all`",
            count(places.len(), "time"),
            lines.join(", ")
        ));
    }
    if places.len().saturating_mul(new.len()) > EDIT_BYTES as usize {
        return Err(format!("the result would be larger than {}", size(EDIT_BYTES)));
    }
    let (mut after, mut done, with_crlf) =
        (String::with_capacity(text.len() + new.len()), 0, with_line_ends(new, true));
    for at in &places {
        let (start, end) = (original(*at), original(at + old.len()));
        // The line ends of the place itself, for a file that mixes them.
        let crlf = !dropped.is_empty()
            && new.contains('\n')
            && plain.split_at(*at).1.find('\n').is_none_or(|next| dropped.binary_search(&(at + next)).is_ok());
        after.extend([text.get(done..start).unwrap_or_default(), if crlf { &with_crlf } else { new }]);
        done = end;
    }
    after.push_str(text.split_at(done).1);
    if !secrets.is_empty()
        && exposes(secrets.iter().filter_map(|secret| plain.get(secret.clone())), &plain, &after, redactor)
    {
        return Err("the edit would expose a masked secret; leave the text around it as it is".into());
    }
    Ok((after, places.len()))
}

/// Whether any of the secrets shows after masking that did not before.
fn exposes<'a>(secrets: impl Iterator<Item = &'a str>, before: &str, after: &str, redactor: &Redactor) -> bool {
    let secrets: HashSet<&str> = secrets.map(str::trim).collect();
    let Ok(finder) = AhoCorasick::new(secrets.iter().map(|secret| cut(secret, SOUGHT_BYTES))) else { return true };
    let showing =
        |text: &str| -> HashSet<_> { finder.find_overlapping_iter(text).map(|found| found.pattern()).collect() };
    let masked = |text: &str| without_crlf(&redactor.mask(text)).into_owned();
    let after = masked(after);
    let now = showing(&after);
    !now.is_empty() && {
        let before = masked(before);
        let is_newly_whole =
            |secret: &&str| secret.len() > SOUGHT_BYTES && after.contains(secret) && !before.contains(secret);
        !now.is_subset(&showing(&before)) || secrets.iter().any(is_newly_whole)
    }
}

/// The lines added and removed, and a unified diff. Each side is masked whole, before it is cut into hunks.
pub fn diff(name: &str, before: &[u8], after: &[u8], redactor: &Redactor) -> (String, String) {
    if is_binary(before) || is_binary(after) {
        return (format!("binary, {} to {}", size(before.len() as u64), size(after.len() as u64)), String::new());
    }
    let decoded = [before, after].map(|bytes| UTF_8.decode(bytes).0);
    let masked = decoded.each_ref().map(|text| redactor.mask(text));
    let [before, after] = masked.each_ref().map(|text| without_crlf(text));
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&*before, &*after);
    let changed = diff.ops().iter().filter(|op| op.tag() != similar::DiffTag::Equal);
    let (added, removed) =
        changed.fold((0, 0), |(added, removed), op| (added + op.new_range().len(), removed + op.old_range().len()));
    let name = crate::effect::text::one_line(name);
    (format!("{} added, {removed} removed", count(added, "line")), diff.unified_diff().header(&name, &name).to_string())
}
