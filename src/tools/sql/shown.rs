//! What a preview says of one statement.

use super::script::Promise;
use super::trip::Row;
use crate::classify::sql::Statement;
use crate::effect::text::{count, one_line, shorten, size};
use crate::gate::Redactor;

#[derive(Default)]
pub struct Shown {
    /// Empty for a statement that changes nothing.
    pub headline: String,
    pub details: String,
    pub permanent: Option<String>,
    /// Beside the values of the promise's bindings.
    pub fingerprint: String,
    /// The rows that it is certain to touch.
    pub certain_rows: u64,
    pub amount: Amount,
    pub promise: Promise,
}

/// How much is touched.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// With those that cascades reach.
    pub rows: Option<u64>,
    /// The size of the tables whose definition changes.
    pub table_bytes: Option<u64>,
    pub sessions: Option<u64>,
    pub has_unknown: bool,
}

impl Amount {
    pub fn add(&mut self, more: Self) {
        for (own, more) in [
            (&mut self.rows, more.rows),
            (&mut self.table_bytes, more.table_bytes),
            (&mut self.sessions, more.sessions),
        ] {
            *own = more.map(|more| more + own.unwrap_or(0)).or(*own);
        }
        self.has_unknown |= more.has_unknown;
    }

    pub fn in_words(self) -> Option<String> {
        let is_alone = self.table_bytes.is_none() && self.sessions.is_none() && !self.has_unknown;
        // Next to an unknown, a zero would read as the answer.
        let rows = self
            .rows
            .filter(|rows| *rows > 0 || !self.has_unknown)
            .map(|rows| count(rows, "row") + if is_alone { " in all" } else { "" });
        let tables = self
            .table_bytes
            .map(|bytes| format!("{} of tables", size(bytes)));
        let mut parts: Vec<String> = [
            rows,
            tables,
            self.sessions.map(|sessions| count(sessions, "session")),
        ]
        .into_iter()
        .flatten()
        .collect();
        parts.extend(
            (self.has_unknown && !parts.is_empty())
                .then(|| "more that is not known beforehand".into()),
        );
        (!parts.is_empty()).then(|| parts.join(", and "))
    }
}

impl Shown {
    /// For a statement of which only the words are known.
    pub fn unmeasured(statement: &Statement, details: String) -> Self {
        Self {
            headline: format!("runs {}", shorten(&statement.text, 200)),
            details,
            permanent: Some(
                "only the rows of a plain INSERT, UPDATE, DELETE or MERGE are journaled".into(),
            ),
            amount: Amount {
                has_unknown: true,
                ..Amount::default()
            },
            ..Self::default()
        }
    }
}

/// A line of a table in a prompt.
pub fn table_line<'a>(cells: impl IntoIterator<Item = Option<&'a str>>, longest: usize) -> String {
    // Masked before it is cut, or half a secret would show.
    let cell = |value: Option<&str>| {
        one_line(&shorten(
            &Redactor::default().mask(&super::masks::mask_passwords(value.unwrap_or("NULL"))),
            longest,
        ))
        .replace('|', "\\|")
    };
    format!(
        "| {} |\n",
        cells.into_iter().map(cell).collect::<Vec<_>>().join(" | ")
    )
}

pub fn table(titles: &[impl AsRef<str>], rows: &[Row], longest: usize) -> String {
    let lines: String = rows
        .iter()
        .map(|row| table_line(row.cells().take(titles.len()), longest))
        .collect();
    if rows.is_empty() {
        lines
    } else {
        table_line(titles.iter().map(|title| Some(title.as_ref())), longest) + &lines
    }
}
