//! Results as text: one row a line, tabs between values, each value as the server prints it.

use std::borrow::Cow;

use super::masks::mask_passwords;
use super::trip::{Answer, Row};
use crate::effect::text::count;
use crate::gate::MASK;

/// How the columns of an answer are shown.
#[derive(Default)]
pub struct View {
    /// For each column, whether it is masked. Those beyond are masked too. `None` if none is.
    pub masked: Option<Vec<bool>>,
    pub has_passwords: bool,
    /// So many columns at the end are our own.
    pub appended: usize,
}

/// Most values are too short for memchr to pay, and have no control character at all.
fn has_break(value: &str) -> bool {
    value.bytes().fold(u8::MAX, u8::min) <= b'\r' && value.contains(['\t', '\n', '\r'])
}

fn push_value(text: &mut String, value: Option<&str>) {
    match value {
        None => text.push_str("NULL"),
        Some(value) if value.is_empty() || value == "NULL" || has_break(value) => {
            text.extend(["\"", &value.replace('"', "\"\""), "\""])
        }
        Some(value) => text.push_str(value),
    }
}

impl View {
    pub fn cell<'a>(&self, row: &'a Row, index: usize) -> Option<Cow<'a, str>> {
        let value = row.optional(index)?;
        Some(match &self.masked {
            Some(masked) if masked.get(index) != Some(&false) => MASK.into(),
            _ if self.has_passwords => mask_passwords(value),
            _ => value.into(),
        })
    }

    /// At most `most_rows` rows in about `room` bytes. `None` if the statement returns none.
    pub fn grid(&self, answer: &Answer, most_rows: u64, room: usize) -> Option<String> {
        let columns = answer
            .columns
            .as_ref()
            .filter(|columns| self.appended == 0 || columns.len() > self.appended)?;
        let columns = columns
            .split_at(columns.len().saturating_sub(self.appended))
            .0;
        let (mut text, mut shown) = (columns.join("\t") + "\n", 0);
        // A lone value needs no quotes, however many lines it has.
        if let ([_], [row], 1) = (columns, answer.rows.as_slice(), answer.seen)
            && let Some(value) = self.cell(row, 0).filter(|value| value.contains('\n'))
        {
            return Some(format!("{text}{value}\n(1 row)"));
        }
        for row in answer.rows.iter().take(most_rows as usize) {
            let start = text.len();
            for index in 0..columns.len() {
                push_value(&mut text, self.cell(row, index).as_deref());
                text.push(if index + 1 == columns.len() {
                    '\n'
                } else {
                    '\t'
                });
            }
            // One row that is too long by itself is left for the gate to mask and cut.
            if text.len() > room && shown > 0 {
                text.truncate(start);
                break;
            }
            shown += 1;
        }
        Some(match answer.seen > shown {
            true => format!(
                "{text}[the first {} of more; narrow the query, page with ORDER BY and OFFSET, or use save_as]",
                count(shown, "row")
            ),
            false => format!("{text}({})", count(shown, "row")),
        })
    }
}
