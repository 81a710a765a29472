//! The diff that a preview shows.

use std::time::Duration;

use similar::udiff::UnifiedHunkHeader;
use similar::{DiffTag, TextDiff};

use super::text::{is_binary, without_crlf};
use crate::effect::text::{count, cut, grouped, one_line, size};
use crate::gate::Redactor;

const CONTEXT_LINES: usize = 3;
/// After this, the rest of the diff is still true, but may be longer than need be.
pub const SEARCH_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Diff {
    /// As in "2 lines added, 1 removed".
    pub tally: String,
    /// The start of a unified diff.
    pub text: String,
    /// How many lines it has after those.
    pub more_lines: usize,
}

/// Secrets are masked before the text is cut into hunks, which would part them from the words that give them away.
fn masked_lines(bytes: &[u8], redactor: &Redactor) -> String {
    let decoded = encoding_rs::UTF_8.decode(bytes).0;
    // `similar` ends a line at a lone carriage return too, and the diff must show it as one.
    without_crlf(&redactor.mask(&decoded)).replace('\r', "\r\n")
}

impl Diff {
    /// The text ends with the line that fills `room`.
    pub fn of(name: &str, before: &[u8], after: &[u8], room: usize, redactor: &Redactor) -> Self {
        let redactor = &*redactor.for_file(name, before);
        if is_binary(before) || is_binary(after) {
            let tally = format!(
                "binary, {} to {}",
                size(before.len() as u64),
                size(after.len() as u64)
            );
            return Self {
                tally,
                ..Self::default()
            };
        }
        let (old, new) = (
            masked_lines(before, redactor),
            masked_lines(after, redactor),
        );
        let lines = TextDiff::configure()
            .timeout(SEARCH_TIME)
            .diff_lines(&old, &new);
        let (mut added, mut removed) = (0, 0);
        for change in lines.ops().iter().filter(|op| op.tag() != DiffTag::Equal) {
            added += change.new_range().len();
            removed += change.old_range().len();
        }
        let tally = format!(
            "{} added, {} removed",
            count(added, "line"),
            grouped(removed as u64)
        );
        let mut diff = Self {
            tally,
            ..Self::default()
        };
        for hunk in lines.grouped_ops(CONTEXT_LINES) {
            if diff.text.is_empty() {
                diff.text = format!("--- {0}\n+++ {0}\n", one_line(name));
            }
            diff.add_line(UnifiedHunkHeader::new(&hunk), "\n", room);
            for change in hunk.iter().flat_map(|op| lines.iter_changes(op)) {
                diff.add_line(change.tag(), change.value(), room);
                if change.missing_newline() {
                    diff.add_line("\n", "\\ No newline at end of file\n", room);
                }
            }
        }
        diff
    }

    fn add_line(&mut self, lead: impl std::fmt::Display, line: &str, room: usize) {
        if self.text.len() <= room {
            self.text += &format!("{lead}{}", cut(line, room));
        } else {
            self.more_lines += 1;
        }
    }
}
