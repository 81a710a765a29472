//! One version of a file, as the lines that a diff is comparing.

use std::io::{self, Write};

use super::stretch::{STRETCH_BYTES, Stretches, without_crlf};
use crate::gate::Redactor;
use crate::store::Hasher;
use crate::store::content::Content;

pub struct Side<'a> {
    pub stretches: Stretches<'a>,
    /// Whole lines, masked before they are cut into hunks.
    pub window: String,
    pub lines_before: usize,
    /// The start of the line after the window.
    open: String,
    /// What passes this in a line is never shown, so its hash stands for it.
    longest_line: usize,
    overflow: Option<Hasher>,
}

impl<'a> Side<'a> {
    /// No more than `shown` bytes of a line are shown.
    pub fn new(content: &Content, shown: usize, redactor: &'a Redactor) -> io::Result<Self> {
        Ok(Self {
            stretches: Stretches::new(content, "", redactor)?,
            window: String::new(),
            lines_before: 0,
            open: String::new(),
            longest_line: shown.saturating_add(2 * STRETCH_BYTES),
            overflow: None,
        })
    }

    pub fn fill(&mut self, redactor: &Redactor) -> io::Result<()> {
        while self.window.len() < STRETCH_BYTES
            && let Some(stretch) = self.stretches.take()?
        {
            let masked = redactor.mask(&stretch);
            let text = without_crlf(&masked);
            // `similar` ends a line at a lone carriage return too.
            self.append(&if text.contains('\r') { text.replace('\r', "\r\n").into() } else { text })?;
        }
        if self.stretches.left() == 0 {
            self.end_line("");
        }
        Ok(())
    }

    fn append(&mut self, mut text: &str) -> io::Result<()> {
        while let Some((line, rest)) = text.split_once('\n') {
            self.lengthen_line(line)?;
            self.end_line("\n");
            let last_end = memchr::memrchr(b'\n', rest.as_bytes().split_at(rest.len().min(self.longest_line)).0);
            let short_lines;
            (short_lines, text) = rest.split_at(last_end.map_or(0, |end| end + 1));
            self.window += short_lines;
        }
        self.lengthen_line(text)
    }

    fn lengthen_line(&mut self, text: &str) -> io::Result<()> {
        let room = if self.overflow.is_some() { 0 } else { self.longest_line - self.open.len() };
        let (kept, rest) = text.split_at(text.floor_char_boundary(room));
        self.open += kept;
        if rest.is_empty() { Ok(()) } else { self.overflow.get_or_insert_default().write_all(rest.as_bytes()) }
    }

    fn end_line(&mut self, end: &str) {
        self.window.extend([
            self.open.drain(..).as_str(),
            &self.overflow.take().map(Hasher::finish).unwrap_or_default(),
            end,
        ]);
    }

    pub fn pass(&mut self, (lines, bytes): (usize, usize)) {
        self.lines_before += lines;
        self.window.drain(..bytes);
    }

    /// About how many bytes are still to be compared.
    pub fn left(&self) -> usize {
        self.window.len() + self.open.len() + self.stretches.left()
    }
}
