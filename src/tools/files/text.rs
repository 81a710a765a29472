//! New content for a file, in that file's own encoding and line ends.

use std::borrow::Cow;
use std::io::{BufWriter, Write};
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::replace::{Replacement, with_line_ends};
use super::stretch::{STRETCH_BYTES, Stretches, line_ends, without_crlf};
use crate::effect::text::{count, size};
use crate::gate::{Fault, Redactor};
use crate::store::content::{Content, Filling};

pub enum Rewrite {
    Whole(String),
    Part { old: String, new: String, all: bool },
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
                if text.is_malformed && content.contains('\u{fffd}') {
                    return Err(foreign());
                }
                let content = if marked.is_some() { content.trim_start_matches('\u{feff}') } else { content };
                let crlf = !text.is_binary && with_crlf * 2 > lines;
                content.split_inclusive('\n').try_for_each(|line| put(&with_line_ends(line, crlf)))?;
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
        let said = match places {
            Some(places) => format!("Edited {name} in {}.", count(places, "place")),
            None => format!("{} {name} ({}).", if before.is_some() { "Wrote" } else { "Created" }, size(after.size())),
        };
        Ok((after, said))
    }
}
