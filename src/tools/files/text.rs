//! New content for a file, in that file's own encoding and line ends.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub use super::line_ends::{line_ends, with_crlf, without_crlf};
use super::replace::replace;
use crate::effect::text::{count, size};
use crate::gate::{Fault, Redactor, settings};
use crate::store::sha256;

const SNIFFED_BYTES: usize = 8192;

pub enum Rewrite {
    Whole(String),
    Part { old: String, new: String, all: bool },
}

/// How a file was saved.
#[derive(Clone, Copy, Default)]
pub struct Style {
    /// The encoding, if a byte-order mark names it.
    marked: Option<&'static Encoding>,
    /// Most of its lines end in CRLF.
    crlf: bool,
}

pub fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none()
        && memchr::memchr(0, bytes.get(..SNIFFED_BYTES).unwrap_or(bytes)).is_some()
}

/// Tells the versions of a file apart, and any from none.
pub fn version(bytes: Option<&[u8]>) -> String {
    bytes.map_or("absent".into(), sha256)
}

impl Style {
    pub fn of(bytes: &[u8]) -> Self {
        let text = UTF_8.decode(bytes).0;
        let crlf = !is_binary(bytes)
            && memchr::memmem::find_iter(text.as_bytes(), "\r\n").count() * 2 > line_ends(&text);
        Self {
            marked: Encoding::for_bom(bytes).map(|(encoding, _)| encoding),
            crlf,
        }
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let text = if self.marked.is_some() {
            text.trim_start_matches('\u{feff}')
        } else {
            text
        };
        if self.crlf {
            encode(&with_crlf(text), self.marked)
        } else {
            encode(text, self.marked)
        }
    }
}

/// encoding_rs cannot write UTF-16.
fn encode(text: &str, marked: Option<&Encoding>) -> Vec<u8> {
    let units = || [0xfeff].into_iter().chain(text.encode_utf16());
    match marked {
        None => text.into(),
        Some(encoding) if encoding == UTF_16LE => units().flat_map(u16::to_le_bytes).collect(),
        Some(encoding) if encoding == UTF_16BE => units().flat_map(u16::to_be_bytes).collect(),
        Some(_) => ["\u{feff}", text].concat().into(),
    }
}

impl Rewrite {
    /// The new bytes, and a sentence for the agent.
    pub fn apply(
        &self,
        name: &str,
        before: Option<&[u8]>,
        redactor: &Redactor,
    ) -> Result<(Vec<u8>, String), Fault> {
        let bytes = before.unwrap_or_default();
        let (text, _, is_malformed) = UTF_8.decode(bytes);
        let foreign = || {
            Fault::Invalid(format!(
                "`{name}` is not UTF-8 or UTF-16 text, and this change would damage it; convert it first, as with iconv"
            ))
        };
        match self {
            // Such content was copied from a read, which could not show those bytes.
            Self::Whole(content) if is_malformed && content.contains('\u{fffd}') => Err(foreign()),
            Self::Whole(content) => {
                let mut style = Style::of(bytes);
                // A read shows no line ends, so a file keeps its own. But a text that differs in nothing else can
                // only be meant to convert them.
                let converts =
                    style.crlf && without_crlf(&text) == content.trim_start_matches('\u{feff}');
                style.crlf &= !converts;
                let after = style.encode(content);
                let verb = if before.is_some() { "Wrote" } else { "Created" };
                let mut said = format!("{verb} {name} ({}).", size(after.len() as u64));
                if converts {
                    said.push_str(" Its line ends were CRLF, and are LF now.");
                } else if style.crlf && content.contains('\n') && !content.contains('\r') {
                    said.push_str(
                        " It keeps its CRLF line ends; to make them LF, write the same text again.",
                    );
                }
                Ok((after, said))
            }
            Self::Part { .. } if before.is_none() => Err(Fault::Invalid(format!(
                "no file `{name}`; write_file creates one"
            ))),
            Self::Part { .. } if is_malformed || is_binary(bytes) => Err(foreign()),
            Self::Part { old, new, all } => {
                let unchanged =
                    |cause: &str| Fault::Invalid(format!("`{name}` is unchanged: {cause}"));
                let own = redactor.for_file(name, bytes);
                let (after, places) = replace(&text, old, new, *all, &own)
                    .map_err(|cause| unchanged(&cause.to_string()))?;
                // Such a secret is known by the name before it, which an edit could change.
                let afterwards = redactor.for_file(name, after.as_bytes());
                let shown = settings::is_mixed(name).then(|| afterwards.mask(&after));
                if shown.is_some_and(|shown| own.mask(&shown) != shown) {
                    return Err(unchanged("the edit would bring a masked secret into view"));
                }
                let marked = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
                Ok((
                    encode(&after, marked),
                    format!("Edited {name} in {}.", count(places, "place")),
                ))
            }
        }
    }
}
