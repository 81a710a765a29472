//! Reading the audit log, in constant memory and without its lock.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use super::record::Record;
use super::{Store, sorted_entries};

/// A position in the log, from which a follower goes on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    segment: u64,
    offset: u64,
}

impl Store {
    /// The log's files in order, each with the number of its first record.
    pub(super) fn segments(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".jsonl")?.parse().ok();
        Ok(sorted_entries(&self.root.join("audit"))?
            .into_iter()
            .filter_map(|path| Some((number(&path)?, path)))
            .collect())
    }

    /// The start of the file that holds record `seq`.
    pub fn cursor_before(&self, seq: u64) -> io::Result<Cursor> {
        let segment = self.segments()?.into_iter().map(|(first, _)| first).rfind(|first| *first <= seq);
        Ok(Cursor { segment: segment.unwrap_or(0), offset: 0 })
    }

    /// Hands each whole line after `cursor` to `visit`, and moves the cursor past them.
    pub fn scan(&self, cursor: &mut Cursor, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut line = Vec::new();
        for (first, path) in self.segments()? {
            if first < cursor.segment {
                continue;
            }
            if first > cursor.segment {
                *cursor = Cursor { segment: first, offset: 0 };
            }
            let mut reader = BufReader::with_capacity(1 << 17, File::open(path)?);
            reader.seek(SeekFrom::Start(cursor.offset))?;
            while reader.read_until(b'\n', &mut line)? > 0 {
                if let Some(whole) = line.strip_suffix(b"\n") {
                    cursor.offset += line.len() as u64;
                    visit(whole)?;
                }
                line.clear();
            }
        }
        Ok(())
    }

    /// Hands over each record that holds `text`, of a run that began no earlier than record `first_seq`.
    pub fn scan_run(
        &self,
        run: &str,
        first_seq: u64,
        text: &str,
        mut visit: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<()> {
        let key = format!("\"run\":{}", serde_json::to_string(run)?);
        let finders = [text, &key].map(memchr::memmem::Finder::new);
        self.scan(&mut self.cursor_before(first_seq)?, |line| {
            let is_wanted = finders.iter().all(|finder| finder.find(line).is_some());
            is_wanted.then(|| Record::parse(line)).flatten().map_or(Ok(()), &mut visit)
        })
    }

    /// The newest record that holds `text` and that `wanted` accepts.
    pub fn find_last(&self, text: &str, wanted: impl Fn(&Record) -> bool) -> io::Result<Option<Record>> {
        for (_, path) in self.segments()?.into_iter().rev() {
            let found = std::fs::read(path)?
                .rsplit(|&byte| byte == b'\n')
                .filter(|line| memchr::memmem::find(line, text.as_bytes()).is_some())
                .filter_map(Record::parse)
                .find(&wanted);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
