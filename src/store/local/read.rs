//! Reading the audit log, without the lock.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};

use super::head::segments;
use super::lock::LocalStore;
use crate::state::record::Record;
use crate::store::audit::{AuditLog, Cursor, Report};

impl AuditLog for LocalStore {
    fn cursor_before(&self, seq: u64) -> io::Result<Cursor> {
        let segment = segments(&self.root)?
            .into_iter()
            .map(|(first, _)| first)
            .rfind(|first| *first <= seq);
        Ok(Cursor {
            segment: segment.unwrap_or(0),
            offset: 0,
        })
    }

    fn scan(
        &self,
        cursor: &mut Cursor,
        visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut line = Vec::new();
        for (first, path) in segments(&self.root)? {
            if first < cursor.segment {
                continue;
            }
            if first > cursor.segment {
                *cursor = Cursor {
                    segment: first,
                    offset: 0,
                };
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

    fn find_last(
        &self,
        text: &str,
        wanted: &dyn Fn(&Record) -> bool,
    ) -> io::Result<Option<Record>> {
        for (_, path) in segments(&self.root)?.into_iter().rev() {
            let found = std::fs::read(path)?
                .rsplit(|&byte| byte == b'\n')
                .filter(|line| memchr::memmem::find(line, text.as_bytes()).is_some())
                .filter_map(Record::parse)
                .find(wanted);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn verify(&self, anchor: Option<&str>) -> io::Result<Report> {
        self.check_chain(anchor)
    }
}
