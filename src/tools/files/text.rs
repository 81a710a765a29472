//! New content for a file, in that file's own encoding and line ends.

use std::borrow::Cow;
use std::io::{BufRead, BufWriter, Write};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::replace::{Replacement, with_line_ends};
use super::stretch::{STRETCH_BYTES, Stretches, line_ends, without_crlf};
use crate::effect::text::{count, size};
use crate::gate::{Fault, Redactor};
use crate::store::content::{Content, Filling};

pub enum Rewrite {
    /// In UTF-8.
    Whole(Content),
    Part {
        old: String,
        new: String,
        all: bool,
    },
}

fn encode<'a>(text: &'a str, encoding: Option<&Encoding>) -> Cow<'a, [u8]> {
    match encoding {
        Some(encoding) if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        Some(encoding) if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.as_bytes().into(),
    }
}

fn first_line_has_crlf(content: &Content, redactor: &Redactor) -> std::io::Result<bool> {
    let mut text = Stretches::new(content, "", redactor)?;
    while let Some(stretch) = text.take()? {
        if let Some((line, _)) = stretch.split_once('\n') {
            return Ok(line.ends_with('\r'));
        }
    }
    Ok(false)
}

/// Gives `take` the text in pieces that part no character and no line end.
fn each_piece(content: &Content, mut take: impl FnMut(&str) -> std::io::Result<()>) -> std::io::Result<()> {
    let (mut reader, mut decoder, mut text) =
        (content.reader(), UTF_8.new_decoder_without_bom_handling(), String::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        text.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let (_, read, _) = decoder.decode_to_string(bytes, &mut text, false);
        reader.consume(read);
        take(text.drain(..text.len() - usize::from(text.ends_with('\r'))).as_str())?;
    }
    take(&text)
}

fn written(name: &str, before: Option<&Content>, after: Content) -> (Content, String) {
    let said = format!("{} {name} ({}).", if before.is_some() { "Wrote" } else { "Created" }, size(after.size()));
    (after, said)
}

impl Rewrite {
    /// The new bytes, which may wait in `folder`, and a sentence for the agent.
    pub fn apply(
        &self,
        name: &str,
        before: Option<&Content>,
        redactor: &Redactor,
        folder: &Path,
    ) -> Result<(Content, String), Fault> {
        let sought = if let Self::Part { old, .. } = self { without_crlf(old) } else { "".into() };
        let mut text = Stretches::new(before.unwrap_or(&Content::of(b"")), &sought, redactor)?;
        let (mut after, marked) = (BufWriter::with_capacity(STRETCH_BYTES / 4, Filling::new(folder)), text.marked);
        let mut put = |text: &str| after.write_all(&encode(text, marked));
        put(if marked.is_some() { "\u{feff}" } else { "" })?;
        let foreign = || {
            Fault::Invalid(format!(
                "`{name}` is not UTF-8 or UTF-16 text, and this change would damage it; convert it first, as with iconv"
            ))
        };
        let places = match self {
            Self::Whole(content) => {
                let (mut lines, mut with_crlf) = (0, 0);
                while let Some(stretch) = text.take()? {
                    lines += line_ends(&stretch);
                    with_crlf += memchr::memmem::find_iter(stretch.as_bytes(), "\r\n").count();
                }
                if text.is_malformed && content.contains("\u{fffd}")? {
                    return Err(foreign());
                }
                let crlf = !text.is_binary && with_crlf * 2 > lines;
                if marked.is_none() && !crlf {
                    return Ok(written(name, before, content.clone()));
                }
                let mut may_be_marked = marked.is_some();
                each_piece(content, |piece| {
                    let piece = if may_be_marked { piece.trim_start_matches('\u{feff}') } else { piece };
                    may_be_marked &= piece.is_empty();
                    put(&with_line_ends(piece, crlf))
                })?;
                None
            }
            Self::Part { new, all, .. } => {
                let before =
                    before.ok_or_else(|| Fault::Invalid(format!("no file `{name}`; write_file creates one")))?;
                let has_crlf = new.contains('\n') && first_line_has_crlf(before, redactor)?;
                let mut replacement = Replacement::new(&sought, new, *all, has_crlf, redactor);
                while let Some(stretch) = text.take()? {
                    if text.is_malformed || text.is_binary {
                        return Err(foreign());
                    }
                    put(&replacement.apply(&stretch))?;
                }
                Some(replacement.finish().map_err(|cause| Fault::Invalid(format!("`{name}` is unchanged: {cause}")))?)
            }
        };
        let after = after.into_inner().map_err(|error| error.into_error())?.finish()?;
        Ok(match places {
            Some(places) => (after, format!("Edited {name} in {}.", count(places, "place"))),
            None => written(name, before, after),
        })
    }
}
