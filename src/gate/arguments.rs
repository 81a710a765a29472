//! A call's arguments: their one form, their limits, their digest, and what the log keeps of them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::fault::Fault;
use super::redact::MASK;
use crate::effect::text::{cut, one_line, shorten, size, suggestion};
use crate::state::agent::{CONTENT, long_content};
use crate::store::{sha256, sha256_of_json};

/// Hosts add these to every tool, and have obeyed them before the call arrives.
const ADDED_BY_HOSTS: [&str; 1] = ["wait_for_previous"];

/// All arguments but `why`. Two spellings of one call give equal arguments, and so one digest.
#[derive(Clone)]
pub struct Arguments(Map<String, Value>);

fn limit(argument: &str) -> usize {
    if [CONTENT, "old", "new"].contains(&argument) {
        16_000_000
    } else {
        2_000_000
    }
}

fn length(value: &Value) -> usize {
    value.as_str().map_or(0, str::len)
}

/// The JSON type that a schema gives one argument.
pub fn type_of(field: &Value) -> Option<&str> {
    field.pointer("/type/0").or(field.get("type"))?.as_str()
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema
        .get("required")
        .and_then(Value::as_array)
        .is_some_and(|names| names.contains(&name.into()))
}

/// Models send numbers, switches and lists as JSON text. What does not fit the type stays, and is refused later.
fn as_type(value: Value, wanted: &str) -> Value {
    let parsed = match (&value, wanted) {
        (_, "string") => return value,
        (Value::String(text), "boolean") => serde_json::from_str(&text.to_ascii_lowercase()),
        (Value::String(text), _) => serde_json::from_str(text),
        (other, _) => Ok(other.clone()),
    };
    match (parsed, wanted) {
        (Ok(Value::Number(number)), "integer") if number.is_f64() => match number.as_f64() {
            Some(float) if float.fract() == 0.0 && float.abs() < 1e15 => (float as i64).into(),
            _ => value,
        },
        (Ok(fitting @ Value::Null), _)
        | (Ok(fitting @ Value::Number(_)), "integer")
        | (Ok(fitting @ Value::Bool(_)), "boolean")
        | (Ok(fitting @ Value::Array(_)), "array") => fitting,
        _ => value,
    }
}

/// What models put in an optional argument that they do not use. No optional argument may give these a meaning.
fn is_placeholder(value: &Value, wanted: &str) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Number(number) => wanted == "integer" && number.as_u64() == Some(0),
        Value::Bool(is_on) => wanted == "boolean" && !is_on,
        Value::Array(items) => wanted == "array" && items.is_empty(),
        Value::Object(_) => false,
    }
}

impl Arguments {
    /// Brings what a host sent into the one form. `schema` is the tool's, and null for a tool that does not exist.
    pub fn tidy(sent: Map<String, Value>, schema: &Value) -> Self {
        let mut values = Map::new();
        for (name, value) in sent {
            if value.is_null() || ADDED_BY_HOSTS.contains(&name.as_str()) {
                continue;
            }
            // An unknown argument is kept, so that the call is refused: it might be a `dry_run`.
            let Some(wanted) = schema
                .get("properties")
                .and_then(|all| type_of(all.get(&name)?))
            else {
                values.insert(name, value);
                continue;
            };
            let value = if length(&value) <= limit(&name) {
                as_type(value, wanted)
            } else {
                value
            };
            if is_required(schema, &name) || !is_placeholder(&value, wanted) {
                values.insert(name, value);
            }
        }
        values.sort_keys();
        Self(values)
    }

    pub(super) fn values(&self) -> &Map<String, Value> {
        &self.0
    }

    fn oversized(&self) -> Option<&String> {
        self.0
            .iter()
            .find(|(name, value)| length(value) > limit(name))
            .map(|(name, _)| name)
    }

    /// Names this exact call. Stored approvals and holds carry it, so its recipe is part of their format.
    pub(super) fn digest(&self, tool: &str) -> String {
        if let Some(name) = self.oversized() {
            // Such a call never runs, so it is not worth hashing.
            return sha256_of_json(&(tool, (name, limit(name))));
        }
        let Some(content) = long_content(&self.0) else {
            return sha256_of_json(&(tool, &self.0));
        };
        let mut rest = Map::new();
        for (name, value) in &self.0 {
            rest.insert(
                name.clone(),
                if name == CONTENT {
                    "".into()
                } else {
                    value.clone()
                },
            );
        }
        sha256_of_json(&(tool, rest, sha256(content.as_bytes())))
    }

    pub(super) fn check_limits(&self) -> Result<(), Fault> {
        let Some(name) = self.oversized() else {
            return Ok(());
        };
        let most = size(limit(name) as u64);
        Err(Fault::Invalid(format!(
            "`{name}` is longer than {most}; split the work into smaller calls"
        )))
    }

    pub(super) fn contain_mask(&self) -> bool {
        self.0.values().any(contains_mask)
    }

    /// Contents may be anything, secrets included, so the log keeps only their length and hash.
    pub(super) fn for_log(&self) -> String {
        let hashed = |text: &str| {
            format!(
                "{}, sha256 {}",
                size(text.len() as u64),
                cut(&sha256(text.as_bytes()), 12)
            )
        };
        let mut logged = Map::new();
        for (name, value) in self.0.iter().take(50) {
            let is_content = [CONTENT, "old", "new", "stdin", "params"].contains(&name.as_str());
            let brief = match value {
                Value::String(text) if text.len() > limit(name) => size(text.len() as u64).into(),
                Value::String(text) if is_content => hashed(text).into(),
                Value::String(text) => cut(text, 8000).into(),
                other if is_content => hashed(&other.to_string()).into(),
                other => other.clone(),
            };
            logged.insert(one_line(cut(name, 100)), brief);
        }
        Value::Object(logged).to_string()
    }
}

impl std::fmt::Display for Arguments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(&self.0).map_err(|_| std::fmt::Error)?)
    }
}

fn contains_mask(value: &Value) -> bool {
    match value {
        Value::String(text) => memchr::memmem::find(text.as_bytes(), MASK.as_bytes()).is_some(),
        Value::Array(items) => items.iter().any(contains_mask),
        Value::Object(fields) => fields.values().any(contains_mask),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A tool's arguments as its own type. The error lists the right ones, so that a model can correct itself.
pub fn typed<T: DeserializeOwned + schemars::JsonSchema>(
    arguments: &Arguments,
) -> Result<T, Fault> {
    let error = match T::deserialize(&arguments.0) {
        Ok(parsed) => return Ok(parsed),
        Err(error) => error,
    };
    let schema = schemars::schema_for!(T).to_value();
    let known = schema
        .get("properties")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    let cause = match arguments.0.keys().find(|name| !known.contains_key(*name)) {
        Some(name) => format!(
            "unknown argument `{name}`{}",
            suggestion(name, known.keys())
        ),
        None => shorten(&error.to_string(), 200).replace("field", "argument"),
    };
    let mut listed = String::new();
    for (name, field) in &known {
        let mark = if is_required(&schema, name) { "" } else { "?" };
        listed += &format!("{name}{mark} ({}), ", type_of(field).unwrap_or("value"));
    }
    Err(Fault::Invalid(format!(
        "{cause}\nThe arguments are: {listed}why? (string)"
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tidied(sent: Value) -> Value {
        let schema = json!({"required": ["text", "paths"], "properties": {
            "text": {"type": "string"}, "paths": {"type": "array"}, "glob": {"type": ["string", "null"]},
            "limit": {"type": ["integer", "null"]}, "all": {"type": ["boolean", "null"]},
            "params": {"type": ["array", "null"]},
        }});
        Arguments::tidy(sent.as_object().unwrap().clone(), &schema)
            .0
            .into()
    }

    #[test]
    fn json_text_is_taken_where_the_type_leaves_one_reading() {
        assert_eq!(
            tidied(
                json!({"all": "True", "limit": " 5", "paths": "[\"a\"]", "text": "[1]", "glob": "null"})
            ),
            json!({"all": true, "limit": 5, "paths": ["a"], "text": "[1]", "glob": "null"})
        );
        assert_eq!(tidied(json!({"limit": 5.0})), json!({"limit": 5}));
    }

    #[test]
    fn what_has_no_single_reading_stays_as_it_was_sent() {
        let sent = json!({"all": "yes", "limit": "2.5", "paths": "a, b", "text": 7, "glob": 0, "dry_run": false});
        assert_eq!(tidied(sent.clone()), sent);
    }

    #[test]
    fn a_placeholder_is_dropped_only_from_an_optional_argument() {
        let sent = json!({"text": "", "paths": [], "glob": "", "limit": "0", "all": "null", "params": "[]"});
        assert_eq!(tidied(sent), json!({"text": "", "paths": []}));
        assert_eq!(
            tidied(json!({"limit": "", "all": false, "wait_for_previous": true})),
            json!({})
        );
    }
}
