//! A text in stretches, each of which can be searched and masked on its own.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{Decoder, Encoding, UTF_8};

use crate::gate::Redactor;
use crate::store::content::Content;

pub const STRETCH_BYTES: usize = 256_000;
/// Read past a cut, so that a secret across it is recognised.
pub const MARGIN: usize = 16_384;
const CUTS_TRIED: usize = 20;
const SNIFFED_BYTES: usize = 8192;

pub struct Stretches<'a> {
    source: Content,
    /// The bytes not yet decoded.
    unread: usize,
    decoder: Decoder,
    text: String,
    redactor: &'a Redactor,
    /// No cut goes through this text.
    sought: &'a str,
    /// The encoding, if a byte-order mark names it.
    pub marked: Option<&'static Encoding>,
    pub is_binary: bool,
    /// As far as it has been read.
    pub is_malformed: bool,
}

pub fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && memchr::memchr(0, bytes.get(..SNIFFED_BYTES).unwrap_or(bytes)).is_some()
}

pub fn without_crlf(text: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\r', text.as_bytes()).is_some() { text.replace("\r\n", "\n").into() } else { text.into() }
}

pub fn line_ends(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

impl<'a> Stretches<'a> {
    pub fn new(content: &Content, sought: &'a str, redactor: &'a Redactor) -> io::Result<Self> {
        let mut start = Vec::new();
        content.clone().take(SNIFFED_BYTES as u64).read_to_end(&mut start)?;
        Ok(Self {
            source: content.clone(),
            unread: content.size() as usize,
            decoder: UTF_8.new_decoder(),
            text: String::new(),
            redactor,
            sought,
            marked: Encoding::for_bom(&start).map(|(encoding, _)| encoding),
            is_binary: is_binary(&start),
            is_malformed: false,
        })
    }

    /// About how many bytes are still to come.
    pub fn left(&self) -> usize {
        self.unread + self.text.len()
    }

    pub fn take(&mut self) -> io::Result<Option<String>> {
        while self.unread > 0 {
            // Where no cut is found, the text doubles, so that it is not searched again too often.
            let mut bytes = vec![0; self.unread.min(STRETCH_BYTES.max(self.text.len()))];
            self.source.read_exact(&mut bytes)?;
            self.unread -= bytes.len();
            self.text.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
            self.is_malformed |= self.decoder.decode_to_string(&bytes, &mut self.text, self.unread == 0).2;
            if let Some(at) = (self.unread > 0).then(|| self.cut()).flatten() {
                let rest = self.text.split_off(at);
                return Ok(Some(std::mem::replace(&mut self.text, rest)));
            }
        }
        Ok(Some(std::mem::take(&mut self.text)).filter(|text| !text.is_empty()))
    }

    /// A late line end if there is one, and otherwise any place, that parts no secret and no match.
    fn cut(&self) -> Option<usize> {
        let text = self.text.as_str();
        let latest = text.len().checked_sub(MARGIN.max(2 * self.sought.len()))?;
        let secrets = self.redactor.spans(text.as_bytes());
        let is_outside = |at: &usize| {
            secrets.get(secrets.partition_point(|secret| secret.end < *at)).is_none_or(|secret| secret.start >= *at)
        };
        let keeps_secrets = |at: usize| {
            let (before, after) = text.as_bytes().split_at(at);
            let later = self.redactor.spans(after).into_iter().map(|secret| at + secret.start..at + secret.end);
            self.redactor.spans(before).into_iter().chain(later).eq(secrets.iter().cloned())
        };
        let at_lines = memchr::memrchr_iter(b'\n', text.as_bytes().split_at(latest).0).map(|end| end + 1);
        let anywhere =
            (1..latest).rev().filter(|at| text.is_char_boundary(*at) && text.get(at - 1..at + 1) != Some("\r\n"));
        let at_lines = at_lines.take_while(|at| *at > latest / 2).filter(is_outside).take(CUTS_TRIED);
        at_lines
            .chain(anywhere.filter(is_outside).take(CUTS_TRIED))
            .find(|at| !self.parts_match(*at) && keeps_secrets(*at))
    }

    fn parts_match(&self, at: usize) -> bool {
        let Some(reach) = self.sought.len().checked_sub(1) else { return false };
        let (before, after) = self.text.split_at(at);
        // Each line end may take two bytes.
        let before = without_crlf(before.split_at(before.floor_char_boundary(at.saturating_sub(2 * reach))).1);
        let after = without_crlf(after.split_at(after.ceil_char_boundary(2 * reach)).0);
        let around = [
            before.as_bytes().split_at(before.len().saturating_sub(reach)).1,
            after.as_bytes().split_at(after.len().min(reach)).0,
        ];
        memchr::memmem::find(&around.concat(), self.sought.as_bytes()).is_some()
    }
}
