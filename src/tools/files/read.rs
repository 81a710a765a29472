//! `read_file`: a window of lines, in constant memory.

use crate::platform::folder::status_of_file;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;

use super::text::is_binary;
use super::workspace::Place;
use crate::effect::text::{count, cut, size};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview, blocking};

const INLINE_BYTES: u64 = 500_000;
const IMAGE_BYTES: u64 = 5_000_000;
const UTF16_BYTES: u64 = 64_000_000;
const CHUNK: u64 = 262_144;
/// Read on both sides of a window, so that a secret across its edge is still recognised.
const MARGIN: u64 = 16_384;

#[derive(Clone, Copy)]
pub struct Window {
    /// The first line, from 1. A negative one counts from the end.
    pub offset: i64,
    pub limit: Option<usize>,
}

pub struct ReadFile {
    pub place: Place,
    pub window: Window,
}

#[async_trait]
impl Action for ReadFile {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview::of_read())
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let file = self
            .place
            .open()
            .map_err(|error| self.place.explain(&error))?;
        let status = status_of_file(&file)?;
        if !status.kind.is_file() {
            let kind = if status.kind.is_dir() {
                "a folder; use list_files"
            } else {
                "a pipe or device, not a regular file"
            };
            return Err(Fault::Invalid(format!("`{}` is {kind}", self.place)));
        }
        let length = status.size;
        super::seen::note_read(&self.place, &file, &status, &permit.context)?;
        let show = move || self.window.show(&self.place, file, length, &permit.context);
        Ok(Committed::Done(if length <= INLINE_BYTES {
            show()?
        } else {
            blocking(show).await?
        }))
    }
}

fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => Some("image/webp"),
        _ => None,
    }
}

/// `read_to_end` would take several small reads where one does.
fn read_more(file: &mut impl Read, length: u64, bytes: &mut Vec<u8>) -> std::io::Result<()> {
    let start = bytes.len();
    bytes.resize(start + length as usize, 0);
    let first = file.read(bytes.split_at_mut(start).1)?;
    bytes.truncate(start + first);
    file.take(length - first as u64)
        .read_to_end(bytes)
        .map(drop)
}

impl Window {
    pub fn show(
        self,
        name: &dyn std::fmt::Display,
        mut file: impl Read + Seek,
        length: u64,
        context: &Context,
    ) -> Result<Output, Fault> {
        let mut start = Vec::new();
        read_more(
            &mut file,
            length.min(context.room() as u64 + MARGIN),
            &mut start,
        )?;
        let too_large = |what: &str, limit| {
            Fault::Invalid(format!(
                "`{name}` is {what} of {}, and the limit is {}; make a smaller copy first",
                size(length),
                size(limit)
            ))
        };
        if let Some(kind) = image_type(&start) {
            if length > IMAGE_BYTES {
                return Err(too_large("an image", IMAGE_BYTES));
            }
            read_more(&mut file, length, &mut start)?;
            return Ok(Output {
                image: Some((
                    kind,
                    base64::engine::general_purpose::STANDARD.encode(start),
                )),
                ..Output::default()
            });
        }
        if start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff") {
            if length > UTF16_BYTES {
                return Err(too_large("UTF-16 text", UTF16_BYTES));
            }
            read_more(&mut file, length, &mut start)?;
            let text = encoding_rs::UTF_8.decode(&start).0;
            return self.show(
                name,
                Cursor::new(text.as_bytes()),
                text.len() as u64,
                context,
            );
        }
        if is_binary(&start) {
            return Err(Fault::Invalid(format!(
                "`{name}` is a binary file of {}, not text or an image; a program run with run_command could read it",
                size(length)
            )));
        }
        if length == 0 {
            return Ok("[the file is empty]".to_owned().into());
        }
        let (from, position) = self.find(&mut file, length, context)?;
        let lead = position.min(MARGIN);
        if position > 0 {
            start.clear();
            file.seek(SeekFrom::Start(position - lead))?;
            read_more(
                &mut file,
                (length - position).min(context.room() as u64 + MARGIN) + lead,
                &mut start,
            )?;
        }
        let reaches_end = position - lead + start.len() as u64 >= length;
        let lines_before =
            memchr::memchr_iter(b'\n', start.get(..lead as usize).unwrap_or_default()).count();
        let decoded = encoding_rs::UTF_8.decode_with_bom_removal(&start).0;
        let redactor = context
            .guard
            .redactor()
            .for_file(&name.to_string(), decoded.as_bytes());
        let masked = redactor.mask(&decoded);
        let rest = masked.split_at(after_lines(&masked, lines_before)).1;
        let asked = rest
            .split_at(
                self.limit
                    .map_or(rest.len(), |limit| after_lines(rest, limit)),
            )
            .0;
        let fitting = cut(asked, context.room());
        let is_whole = fitting.len() == asked.len() && (reaches_end || asked.ends_with('\n'));
        let shown = if is_whole {
            fitting
        } else {
            fitting
                .rfind('\n')
                .map_or(fitting, |end| fitting.split_at(end + 1).0)
        };
        let mut text = if memchr::memchr(b'\r', shown.as_bytes()).is_some() {
            shown.replace("\r\n", "\n")
        } else {
            shown.to_owned()
        };
        if shown.len() < rest.len() || !reaches_end {
            let lines = memchr::memchr_iter(b'\n', shown.as_bytes()).count() as i64;
            text += &match lines {
                0 => format!(
                    "\n[line {from} is cut, as it is too long; search_files shows the text around a pattern. The next line is offset={}]",
                    from + 1
                ),
                _ => format!(
                    "[{} shown of a file of {}; go on with offset={}]",
                    count(lines, "line"),
                    size(length),
                    from + lines
                ),
            };
        }
        if matches!(decoded, std::borrow::Cow::Owned(_)) && shown.contains('\u{fffd}') {
            text.push_str(
                "\n[the file is not UTF-8: \u{fffd} stands for bytes that could not be read]",
            );
        }
        Ok(Output {
            text,
            masked: true,
            ..Output::default()
        })
    }

    /// The number by which the first line is known, and where it starts.
    fn find(
        self,
        file: &mut (impl Read + Seek),
        length: u64,
        context: &Context,
    ) -> Result<(i64, u64), Fault> {
        if (0..=1).contains(&self.offset) {
            return Ok((1, 0));
        }
        let backwards = self.offset < 0;
        let wanted = if backwards {
            self.offset.unsigned_abs()
        } else {
            self.offset.unsigned_abs() - 1
        } as usize;
        // A line end that closes the file starts no line.
        let (end, mut seen, mut chunk) = (length - 1, 0, Vec::new());
        for index in 0..end.div_ceil(CHUNK) {
            context.check_stop()?;
            let (near, far) = (index * CHUNK, end.min((index + 1) * CHUNK));
            let from = if backwards { end - far } else { near };
            chunk.clear();
            file.seek(SeekFrom::Start(from))?;
            read_more(file, far - near, &mut chunk)?;
            let mut ends = memchr::memchr_iter(b'\n', &chunk);
            let here = ends.clone().count();
            if seen + here >= wanted {
                let found = if backwards {
                    ends.nth_back(wanted - seen - 1)
                } else {
                    ends.nth(wanted - seen - 1)
                };
                return Ok((self.offset, from + found.unwrap_or(0) as u64 + 1));
            }
            seen += here;
        }
        if backwards {
            Ok((1, 0))
        } else {
            Err(Fault::Invalid(format!(
                "the file has only {}; use a smaller `offset`",
                count(seen + 1, "line")
            )))
        }
    }
}

fn after_lines(text: &str, lines: usize) -> usize {
    lines.checked_sub(1).map_or(0, |last| {
        memchr::memchr_iter(b'\n', text.as_bytes())
            .nth(last)
            .map_or(text.len(), |end| end + 1)
    })
}
