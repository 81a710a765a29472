//! The diff that a preview shows, made a window at a time.

use std::fmt::Write;
use std::io;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffOp, DiffTag, TextDiff};

use super::side::Side;
use super::stretch::line_ends;
use crate::effect::text::{count, cut, grouped, one_line, size};
use crate::gate::Redactor;
use crate::store::content::Content;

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
    room: usize,
}

impl Diff {
    /// The text ends with the line that fills `room`.
    pub fn of(name: &str, before: &Content, after: &Content, room: usize, redactor: &Redactor) -> io::Result<Self> {
        let side = |content| Side::new(content, room, redactor);
        let (mut old, mut new, mut diff) = (side(before)?, side(after)?, Self { room, ..Self::default() });
        if old.stretches.is_binary || new.stretches.is_binary {
            return Ok(Self { tally: format!("binary, {} to {}", size(before.size()), size(after.size())), ..diff });
        }
        let (deadline, mut added, mut removed) = (Instant::now() + SEARCH_TIME, 0, 0);
        while old.left() + new.left() > 0 {
            old.fill(redactor)?;
            new.fill(redactor)?;
            let is_last = old.stretches.left() + new.stretches.left() == 0;
            let same = if is_last { "" } else { same_start(&old.window, &new.window) };
            let mut passed = [(line_ends(same), same.len()); 2];
            if same.is_empty() {
                // Once time is up, each pair of windows is compared only once.
                let is_late = Instant::now() > deadline;
                // Lines that occur once align windows whose ends are unrelated.
                let algorithm = if is_last || is_late { Algorithm::Myers } else { Algorithm::Patience };
                let lines = TextDiff::configure()
                    .algorithm(algorithm)
                    .deadline(deadline)
                    .diff_lines(&*old.window, &*new.window);
                let (ops, ends) = settled(&lines, is_last || is_late, old.left() > new.left());
                for op in ops.iter().filter(|op| op.tag() != DiffTag::Equal) {
                    (added, removed) = (added + op.new_range().len(), removed + op.old_range().len());
                }
                for hunk in similar::group_diff_ops(ops, CONTEXT_LINES) {
                    diff.add_hunk(name, &hunk, &lines, (old.lines_before, new.lines_before));
                }
                passed = [
                    (ends.0, lines.iter_old_slices().take(ends.0).map(str::len).sum()),
                    (ends.1, lines.iter_new_slices().take(ends.1).map(str::len).sum()),
                ];
            }
            old.pass(passed[0]);
            new.pass(passed[1]);
        }
        Ok(Self { tally: format!("{} added, {} removed", count(added, "line"), grouped(removed as u64)), ..diff })
    }

    fn add_hunk(&mut self, name: &str, ops: &[DiffOp], lines: &TextDiff<'_, '_, str>, above: (usize, usize)) {
        let Some((first, last)) = ops.first().zip(ops.last()) else { return };
        if self.text.is_empty() {
            self.text = format!("--- {0}\n+++ {0}\n", one_line(name));
        }
        let (old, new) = (first.old_range().start, first.new_range().start);
        let whole = DiffOp::Replace {
            old_index: above.0 + old,
            old_len: last.old_range().end - old,
            new_index: above.1 + new,
            new_len: last.new_range().end - new,
        };
        self.add_line(UnifiedHunkHeader::new(&[whole]), "\n");
        for change in ops.iter().flat_map(|op| lines.iter_changes(op)) {
            self.add_line(change.tag(), change.value());
            if change.missing_newline() {
                self.add_line("\n", "\\ No newline at end of file\n");
            }
        }
    }

    fn add_line(&mut self, lead: impl std::fmt::Display, line: &str) {
        match self.text.len() <= self.room {
            true => write!(self.text, "{lead}{}", cut(line, self.room)).unwrap_or_default(),
            false => self.more_lines += 1,
        }
    }
}

/// The lines that both start with, but for those that a hunk after them would show.
fn same_start<'a>(old: &'a str, new: &str) -> &'a str {
    let same = old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
    let last = memchr::memrchr_iter(b'\n', old.as_bytes().split_at(same).0).nth(CONTEXT_LINES);
    old.split_at(last.map_or(0, |end| end + 1)).0
}

/// What later windows will not change of a diff, and how many old and new lines that uses up.
fn settled(lines: &TextDiff<'_, '_, str>, is_final: bool, old_is_longer: bool) -> (Vec<DiffOp>, (usize, usize)) {
    let (ops, old_len, new_len) = (lines.ops(), lines.old_len(), lines.new_len());
    if is_final {
        return (ops.to_vec(), (old_len, new_len));
    }
    let is_equal = |op: &DiffOp| op.tag() == DiffTag::Equal;
    let equal_lines: usize = ops.iter().filter(|op| is_equal(op)).map(|op| op.old_range().len()).sum();
    // The windows end at unrelated lines, which may agree by chance.
    let is_early = |op: &DiffOp| 4 * op.old_range().start < 3 * old_len || 4 * op.new_range().start < 3 * new_len;
    match ops
        .iter()
        .enumerate()
        .rfind(|(_, op)| is_equal(op) && is_early(op))
        .filter(|_| 5 * equal_lines >= old_len.min(new_len))
    {
        Some((index, op)) => {
            let again = CONTEXT_LINES.min(op.old_range().len() / 2);
            (ops.split_at(index + 1).0.to_vec(), (op.old_range().end - again, op.new_range().end - again))
        }
        // Little agrees, so the side with more to come moves on alone, until the two meet again.
        None => {
            let lead = ops.first().copied().filter(is_equal);
            let same = lead.map_or(0, |op| op.old_range().len());
            let half = |lines: usize| (lines - same).div_ceil(2);
            let (old_len, new_len) = if old_is_longer { (half(old_len), 0) } else { (0, half(new_len)) };
            let alone = DiffOp::Replace { old_index: same, old_len, new_index: same, new_len };
            (lead.into_iter().chain([alone]).collect(), (same + old_len, same + new_len))
        }
    }
}
