//! Taking a call's long `content` out of its message while that arrives, so that the message stays small.
//!
//! All JSON is still read by `serde_json`. A stand-in marks where the text was, and what came last follows it.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::gate::{Arguments, CONTENT, Inflow, MASK};
use crate::store::random_id;

/// Content is taken out if it is still arriving at this point of the message.
const SKIM_FROM: usize = 256_000;
const STEP_BYTES: usize = 64_000;
/// An escaped pair of surrogates.
const LONGEST_CHARACTER: usize = 12;

/// Watches one message.
#[derive(Default)]
pub struct Skimmer {
    has_looked: bool,
    taken: Option<Taken>,
}

struct Taken {
    stand_in: String,
    text: Inflow,
    /// As it was sent.
    length: usize,
    /// Where the rest of the text starts, until it ends or is malformed.
    rest: Option<usize>,
}

/// What was taken from a message. It can ride on rmcp's request.
#[derive(Clone)]
pub struct Skimmed(Arc<Mutex<Option<Taken>>>);

/// Some clients start a stream with a byte-order mark.
pub fn unmarked(message: &[u8]) -> &[u8] {
    let message = message.trim_ascii_start();
    message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message)
}

/// Where the last text starts, if the message ends within one.
fn after_last_quote(message: &[u8]) -> Option<usize> {
    let backslashes = |at: usize| message.split_at(at).0.iter().rev().take_while(|byte| **byte == b'\\').count();
    memchr::memrchr_iter(b'"', message).find(|at| backslashes(*at) % 2 == 0).map(|quote| quote + 1)
}

/// Whether a text that starts after `head` is the call's content.
fn opens_content(head: &[u8], stand_in: &str) -> bool {
    serde_json::from_slice::<Value>(&[unmarked(head), stand_in.as_bytes(), br#""}}}"#].concat()).is_ok_and(|message| {
        message.pointer("/params/arguments").and_then(|all| all.get(CONTENT)).is_some_and(|found| found == stand_in)
    })
}

/// Decodes all but the last few bytes of a part of a JSON text. A cut within a character never decodes.
fn decode_most(escaped: &[u8]) -> Option<(String, usize)> {
    let mut cuts = Vec::from_iter(escaped.len().checked_sub(LONGEST_CHARACTER)?..escaped.len());
    // The likely starts of a character first.
    cuts.sort_by_key(|at| escaped.get(*at).map(|byte| (*byte != b'\\', (0x80..0xc0).contains(byte))));
    cuts.into_iter()
        .find_map(|at| Some((serde_json::from_slice(&[b"\"", escaped.split_at(at).0, b"\""].concat()).ok()?, at)))
}

impl Taken {
    fn start(message: &mut Vec<u8>, folder: &Path) -> Option<Self> {
        // The gate lets no change with the mask in it run, so a stand-in can never end up in a file.
        let (start, stand_in) = (after_last_quote(message)?, format!("{MASK}{}", random_id(26).ok()?));
        opens_content(message.split_at(start).0, &stand_in).then(|| {
            message.splice(start..start, stand_in.bytes());
            Self { rest: Some(start + stand_in.len()), stand_in, text: Inflow::new(folder), length: 0 }
        })
    }

    fn take_more(&mut self, message: &mut Vec<u8>) {
        let Some(rest) = self.rest.filter(|rest| message.len() >= rest + STEP_BYTES) else { return };
        self.rest = decode_most(message.split_at(rest).1).map(|(text, length)| {
            self.text.push(&text);
            self.length += length;
            message.drain(rest..rest + length);
            rest
        });
    }
}

impl Skimmer {
    /// `message` is what has arrived, less what was taken before. The text goes to `folder`.
    pub fn skim(&mut self, message: &mut Vec<u8>, folder: &Path) {
        if !self.has_looked && message.len() >= SKIM_FROM {
            (self.has_looked, self.taken) = (true, Taken::start(message, folder));
        }
        self.taken.iter_mut().for_each(|taken| taken.take_more(message));
    }

    /// The length as it was sent, for a message that now has `length`.
    pub fn sent(&self, length: usize) -> usize {
        self.taken.as_ref().map_or(length, |taken| length + taken.length - taken.stand_in.len())
    }

    /// Fails where a later parser would name a wrong column.
    pub fn finish(self, message: &[u8]) -> Result<Option<Skimmed>, String> {
        let Some(taken) = self.taken else { return Ok(None) };
        serde_json::from_slice::<Value>(message).map(|_| Some(Skimmed(Arc::new(Some(taken).into())))).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit_once(" at line ").map_or(&*error, |(cause, _)| cause);
            format!("the message is not valid JSON ({cause}, in or after `{CONTENT}`); encode it with a JSON library")
        })
    }
}

/// The arguments as they were sent.
pub fn restore(values: Map<String, Value>, skimmed: Option<&Skimmed>) -> Arguments {
    let whole = skimmed.and_then(|skimmed| skimmed.0.lock().take()).and_then(|mut taken| {
        // If the message names the argument twice, the later one counts.
        taken.text.push(values.get(CONTENT)?.as_str()?.strip_prefix(&taken.stand_in)?);
        Some(taken.text)
    });
    match whole {
        Some(text) => text.join(values),
        None => values.into(),
    }
}
