//! A call's arguments. A long `content` waits in a file.

use std::io::{self, Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::redact::MASK;
use super::tool::Fault;
use crate::effect::text::{cut, one_line, shorten, size, suggestion};
use crate::store::content::{Content, Filling};
use crate::store::{sha256, sha256_of_json};

pub const CONTENT: &str = "content";
/// Content longer than this is kept apart however it arrived, so that one call has one digest.
const LONG_BYTES: u64 = 256_000;

#[derive(Clone)]
pub struct Arguments {
    /// An empty text stands in for long content.
    values: Map<String, Value>,
    long: Option<Long>,
}

#[derive(Clone)]
struct Long {
    size: u64,
    /// The text and its hash, or why they are missing.
    kept: Result<(Content, String), String>,
}

/// Content that is still arriving.
pub struct Inflow {
    size: u64,
    filling: io::Result<Filling>,
}

fn limit(argument: &str) -> u64 {
    if [CONTENT, "old", "new"].contains(&argument) { 16_000_000 } else { 2_000_000 }
}

impl Inflow {
    pub fn new(folder: &Path) -> Self {
        Self { size: 0, filling: Ok(Filling::new(folder)) }
    }

    /// A failure to write shows when the call is parsed.
    pub fn push(&mut self, text: &str) {
        self.size += text.len() as u64;
        if let Ok(filling) = &mut self.filling
            && self.size <= limit(CONTENT)
            && let Err(error) = filling.write_all(text.as_bytes())
        {
            self.filling = Err(error);
        }
    }

    /// The arguments, with this as their content.
    pub fn join(self, values: Map<String, Value>) -> Arguments {
        Arguments::with_content(values, self.size, self.filling.and_then(Filling::finish))
    }
}

impl From<Map<String, Value>> for Arguments {
    fn from(values: Map<String, Value>) -> Self {
        let long = values.get(CONTENT).and_then(Value::as_str).filter(|text| text.len() as u64 > LONG_BYTES);
        match long.map(|text| Content::of(text.as_bytes())) {
            Some(content) => Self::with_content(values, content.size(), Ok(content)),
            None => Self { values, long: None },
        }
    }
}

impl Arguments {
    pub(super) fn with_content(mut values: Map<String, Value>, size: u64, content: io::Result<Content>) -> Self {
        let mut short = String::new();
        let kept = content.and_then(|content| match size {
            ..=LONG_BYTES => content.reader().read_to_string(&mut short).map(|_| None),
            // A call past a limit never runs, so it is not worth hashing.
            _ if size > limit(CONTENT) => Err(io::ErrorKind::FileTooLarge.into()),
            _ => content.sha256().map(|sha256| Some((content, sha256))),
        });
        values.insert(CONTENT.into(), short.into());
        Self { values, long: kept.map_err(|error| error.to_string()).transpose().map(|kept| Long { size, kept }) }
    }

    /// Takes out `why`, and brings the rest into one form.
    pub(super) fn tidy(&mut self) -> Option<Value> {
        let why = self.values.shift_remove("why");
        // Some hosts send null for what the model left out.
        self.values.retain(|_, value| !value.is_null());
        self.values.sort_keys();
        why
    }

    pub(super) fn values(&self) -> &Map<String, Value> {
        &self.values
    }

    /// Where there is one, it takes the place of the `content` that [`typed`] gives.
    pub fn long_content(&self) -> Option<&Content> {
        Some(&self.long.as_ref()?.kept.as_ref().ok()?.0)
    }

    fn long_as(&self, name: &str) -> Option<&Long> {
        self.long.as_ref().filter(|_| name == CONTENT)
    }

    fn length(&self, name: &str, value: &Value) -> u64 {
        self.long_as(name).map_or(value.as_str().map_or(0, str::len) as u64, |long| long.size)
    }

    fn oversized(&self) -> Option<(&String, u64)> {
        let (name, _) = self.values.iter().find(|(name, value)| self.length(name, value) > limit(name))?;
        Some((name, limit(name)))
    }

    pub(super) fn digest(&self, tool: &str) -> String {
        match (self.oversized(), &self.long) {
            (Some(cause), _) => sha256_of_json(&(tool, cause)),
            (None, None) => sha256_of_json(&(tool, &self.values)),
            (None, Some(long)) => sha256_of_json(&(tool, &self.values, long.kept.as_ref().ok().map(|kept| &kept.1))),
        }
    }

    /// Fails unless all of them are here, within their limits.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let cause = match (self.oversized(), &self.long) {
            (Some((name, limit)), _) => {
                format!("`{name}` is longer than {}; split the work into smaller calls", size(limit))
            }
            (None, Some(Long { kept: Err(cause), .. })) => {
                format!("`{CONTENT}` could not be taken in: {cause}. Tell the user; it works once there is room")
            }
            _ => return Ok(()),
        };
        Err(Fault::Invalid(cause))
    }

    pub(super) fn holds_mask(&self) -> io::Result<bool> {
        Ok(self.values.values().any(holds_mask) || self.long_content().map_or(Ok(false), |long| long.contains(MASK))?)
    }

    /// Contents may be anything, secrets included, so the log keeps only their length and hash.
    pub(super) fn for_log(&self) -> String {
        let hashed = |length: u64, sha256: &str| format!("{}, sha256 {}", size(length), cut(sha256, 12)).into();
        let brief = |(name, value): (&String, &Value)| {
            let (length, long) = (self.length(name, value), self.long_as(name));
            let logged = match (name.as_str(), value, long) {
                (_, _, Some(Long { kept: Ok((_, sha256)), .. })) => hashed(length, sha256),
                _ if long.is_some() || length > limit(name) => size(length).into(),
                (CONTENT | "old" | "new" | "stdin" | "params", ..) => {
                    let text: std::borrow::Cow<'_, str> =
                        value.as_str().map_or_else(|| value.to_string().into(), Into::into);
                    hashed(text.len() as u64, &sha256(text.as_bytes()))
                }
                (_, Value::String(text), _) => cut(text, 8000).into(),
                _ => value.clone(),
            };
            (one_line(cut(name, 100)), logged)
        };
        Value::Object(self.values.iter().take(50).map(brief).collect()).to_string()
    }
}

fn holds_mask(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(MASK),
        Value::Array(items) => items.iter().any(holds_mask),
        Value::Object(fields) => fields.values().any(holds_mask),
        _ => false,
    }
}

/// A tool's arguments as its own type.
pub fn typed<T: DeserializeOwned + schemars::JsonSchema>(arguments: &Arguments) -> Result<T, Fault> {
    T::deserialize(&arguments.values).map_err(|error| {
        let schema = schemars::schema_for!(T);
        let known = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        let required = |name: &str| {
            schema.get("required").and_then(Value::as_array).is_some_and(|names| names.contains(&name.into()))
        };
        let shape = |(name, field): (&String, &Value)| {
            let kind = field.pointer("/type/0").or(field.get("type")).and_then(Value::as_str).unwrap_or("value");
            format!("{name}{} ({kind})", if required(name) { "" } else { "?" })
        };
        let cause = match arguments.values.keys().find(|name| !known.contains_key(*name)) {
            Some(name) => format!("unknown argument `{name}`{}", suggestion(name, known.keys())),
            None => shorten(&error.to_string(), 200).replace("field", "argument"),
        };
        let list: Vec<String> = known.iter().map(shape).chain(["why? (string)".into()]).collect();
        Fault::Invalid(format!("{cause}\nThe arguments are: {}", list.join(", ")))
    })
}
