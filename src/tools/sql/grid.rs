//! Results as text: one row a line, tabs between values, each value as the server prints it.

use std::pin::pin;

use futures_util::StreamExt;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow, SimpleQueryStream};

use crate::effect::text::count;
use crate::gate::Context;

#[derive(Default)]
pub struct Grid {
    text: String,
    shown: u64,
    seen: u64,
    /// The count in the server's completion tag.
    pub affected: u64,
    /// A lone value needs no quotes, however many lines it has.
    lone: Option<String>,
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

impl Grid {
    /// Reads the first answer that has rows, or else the last. `take` gets each row, whose last `hidden` columns are not shown.
    pub async fn read(
        stream: SimpleQueryStream,
        most_rows: u64,
        hidden: usize,
        context: &Context,
        mut take: impl FnMut(&SimpleQueryRow),
    ) -> Result<Self, tokio_postgres::Error> {
        let (mut grid, mut stream, mut width, mut is_done) =
            (Self::default(), pin!(stream), 0, false);
        while let Some(message) = stream.next().await.transpose()? {
            match message {
                _ if is_done => {}
                SimpleQueryMessage::RowDescription(columns) => {
                    width = columns.len().saturating_sub(hidden);
                    if width > 0 || hidden == 0 {
                        grid.text = columns
                            .iter()
                            .take(width)
                            .map(|column| column.name())
                            .collect::<Vec<_>>()
                            .join("\t")
                            + "\n";
                    }
                }
                SimpleQueryMessage::Row(row) => {
                    take(&row);
                    grid.seen += 1;
                    if grid.shown + 1 == grid.seen
                        && grid.shown < most_rows
                        && !grid.text.is_empty()
                    {
                        grid.push(&row, width, context);
                    }
                }
                SimpleQueryMessage::CommandComplete(affected) => {
                    (grid.affected, is_done) = (affected, grid.has_rows())
                }
                _ => {}
            }
        }
        Ok(grid)
    }

    fn push(&mut self, row: &SimpleQueryRow, width: usize, context: &Context) {
        let start = self.text.len();
        for index in 0..width {
            push_value(&mut self.text, row.try_get(index).ok().flatten());
            self.text.push(if index + 1 == width { '\n' } else { '\t' });
        }
        if self.shown == 0 && width == 1 {
            self.lone = row
                .try_get(0)
                .ok()
                .flatten()
                .filter(|value| value.contains('\n'))
                .map(|value| format!("{}{value}\n", self.text.split_at(start).0));
        }
        // One row that is too long by itself is left for the gate to mask and cut.
        if self.text.len() > context.room() && self.shown > 0 {
            self.text.truncate(start)
        } else {
            self.shown += 1
        }
    }

    pub fn has_rows(&self) -> bool {
        !self.text.is_empty()
    }

    pub fn finish(self) -> String {
        let ending = if self.seen > self.shown {
            format!(
                "[the first {} of more; narrow the query, or page with ORDER BY and OFFSET]",
                count(self.shown, "row")
            )
        } else {
            format!("({})", count(self.shown, "row"))
        };
        self.lone.filter(|_| self.seen == 1).unwrap_or(self.text) + &ending
    }
}
