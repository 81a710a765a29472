//! A host's settings file: read as a value, and changed to equal another value with its comments and layout kept.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value, json};
use toml_edit::{DocumentMut, Item, TableLike};

use crate::tools::files::text::Style;

/// The name of our entry among a host's servers.
pub const ENTRY: &str = "halfhalt";

#[derive(Clone, Copy)]
pub enum Format {
    /// With comments.
    Json,
    Toml,
    Yaml,
}

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Syntax(String),
    #[error("`{0}` in it is not of the kind that the host documents")]
    Shape(String),
    #[error("its layout is not understood")]
    Layout,
}

fn syntax(error: impl std::fmt::Display) -> DocumentError {
    DocumentError::Syntax(error.to_string())
}

pub struct Document {
    pub path: PathBuf,
    pub exists: bool,
    /// What it should say. [`Self::render`] gives the text for that.
    pub value: Map<String, Value>,
    format: Format,
    /// As it was read, with plain line ends.
    text: String,
    style: Style,
}

impl Format {
    fn parse(self, text: &str) -> Result<Map<String, Value>, DocumentError> {
        let value: Value = match self {
            Self::Json => {
                let root = CstRootNode::parse(text, &ParseOptions::default()).map_err(syntax)?;
                root.value()
                    .and_then(|value| value.to_serde_value())
                    .unwrap_or(Value::Null)
            }
            Self::Toml => toml::from_str(text).map_err(|error| syntax(error.message()))?,
            Self::Yaml => serde_saphyr::from_str(text).map_err(syntax)?,
        };
        match value {
            Value::Object(fields) => Ok(fields),
            Value::Null => Ok(Map::new()),
            _ => Err(DocumentError::Layout),
        }
    }
}

impl Document {
    pub fn empty(path: &Path, format: Format) -> Self {
        let (value, text, style) = Default::default();
        Self {
            path: path.into(),
            exists: false,
            value,
            format,
            text,
            style,
        }
    }

    pub fn read(path: &Path, format: Format) -> Result<Self, DocumentError> {
        // A link, as dotfile managers make, stays a link.
        let path = crate::platform::path::real(path).unwrap_or_else(|_| path.to_owned());
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self::empty(&path, format));
            }
            other => other?,
        };
        let (decoded, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(syntax("it is not UTF-8 text"));
        }
        let text = decoded.replace("\r\n", "\n");
        Ok(Self {
            path,
            exists: true,
            value: format.parse(&text)?,
            format,
            style: Style::of(&bytes),
            text,
        })
    }

    /// The new text, or `None` if the file says this already. `servers` is the key of the host's servers.
    pub fn render(&self, servers: &str) -> Result<Option<String>, DocumentError> {
        let old = self.format.parse(&self.text)?;
        if old == self.value {
            return Ok(None);
        }
        let text = match self.format {
            Format::Json if self.text.trim().is_empty() => format!("{:#}\n", json!(self.value)),
            Format::Json => {
                let root =
                    CstRootNode::parse(&self.text, &ParseOptions::default()).map_err(syntax)?;
                patch_json(
                    &root.object_value_or_create().ok_or(DocumentError::Layout)?,
                    &old,
                    &self.value,
                );
                root.to_string()
            }
            Format::Toml => {
                let mut document: DocumentMut = self.text.parse().map_err(syntax)?;
                patch_toml(document.as_table_mut(), &old, &self.value);
                document.to_string()
            }
            Format::Yaml => patch_yaml(&self.text, servers, self.value.get(servers)),
        };
        // Reading it back shows that nothing else has changed.
        if self.format.parse(&text)? == self.value {
            Ok(Some(text))
        } else {
            Err(DocumentError::Layout)
        }
    }

    /// Replaces the file in one step. Returns where the old one was kept.
    pub fn save(&self, text: &str) -> io::Result<Option<PathBuf>> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&self.style.encode(text))?;
        let mut backup = None;
        if self.exists {
            file.as_file()
                .set_permissions(self.path.metadata()?.permissions())?;
            let (mut path, mut number) = (self.path.with_added_extension("bak"), 1);
            while path.exists() {
                number += 1;
                path = self.path.with_added_extension(format!("bak{number}"));
            }
            std::fs::copy(&self.path, &path)?;
            backup = Some(path);
        }
        file.persist(&self.path)?;
        Ok(backup)
    }
}

/// The items to append, if removing some and appending these turns `old` into `new`.
fn appended<'a>(old: &[Value], new: &'a [Value]) -> Option<&'a [Value]> {
    let kept: Vec<Value> = old
        .iter()
        .filter(|item| new.contains(item))
        .cloned()
        .collect();
    new.strip_prefix(kept.as_slice())
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields
                .iter()
                .map(|(key, inner)| (key.clone(), json_input(inner)))
                .collect(),
        ),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::Null => CstInputValue::Null,
    }
}

fn patch_json(object: &CstObject, old: &Map<String, Value>, new: &Map<String, Value>) {
    for gone in old
        .keys()
        .filter(|key| !new.contains_key(*key))
        .filter_map(|key| object.get(key))
    {
        gone.remove();
    }
    for (key, value) in new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
    {
        let Some(property) = object.get(key) else {
            object.append(key, json_input(value));
            continue;
        };
        match (old.get(key), value) {
            (Some(Value::Object(old)), Value::Object(new))
                if let Some(inner) = property.object_value() =>
            {
                patch_json(&inner, old, new);
            }
            (Some(Value::Array(old)), Value::Array(new))
                if let Some((list, more)) = property.array_value().zip(appended(old, new)) =>
            {
                for (element, _) in list
                    .elements()
                    .into_iter()
                    .zip(old)
                    .filter(|(_, item)| !new.contains(item))
                {
                    element.remove();
                }
                for item in more {
                    list.append(json_input(item));
                }
            }
            _ => property.set_value(json_input(value)),
        }
    }
}

fn toml_item(value: &Value) -> Item {
    match value {
        Value::Object(fields) => {
            let mut table: toml_edit::Table = fields
                .iter()
                .map(|(key, inner)| (key, toml_item(inner)))
                .collect();
            table.set_implicit(!fields.is_empty());
            Item::Table(table)
        }
        Value::Array(items) => {
            let values = items
                .iter()
                .filter_map(|item| toml_item(item).into_value().ok());
            toml_edit::value(values.collect::<toml_edit::Array>())
        }
        Value::String(text) => toml_edit::value(text),
        Value::Bool(flag) => toml_edit::value(*flag),
        Value::Number(number) => number.as_i64().map_or(Item::None, toml_edit::value),
        Value::Null => Item::None,
    }
}

fn patch_toml(table: &mut dyn TableLike, old: &Map<String, Value>, new: &Map<String, Value>) {
    for gone in old.keys().filter(|key| !new.contains_key(*key)) {
        table.remove(gone);
    }
    for (key, value) in new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
    {
        let Some(item) = table.get_mut(key) else {
            table.insert(key, toml_item(value));
            continue;
        };
        if let (Some(inner), Some(Value::Object(old)), Value::Object(new)) =
            (item.as_table_like_mut(), old.get(key), value)
        {
            patch_toml(inner, old, new);
            continue;
        }
        let mut fresh = toml_item(value);
        if let Some((before, after)) = item.as_value().zip(fresh.as_value_mut()) {
            // The comment at the end of its line.
            *after.decor_mut() = before.decor().clone();
        }
        *item = fresh;
    }
}

/// No library edits YAML and keeps its comments, so our entry goes in as one line. Nothing else can be changed.
fn patch_yaml(text: &str, key: &str, servers: Option<&Value>) -> String {
    let indent_of = |line: &str| line.len() - line.trim_start().len();
    let is_comment = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let is_heading = |line: &&str| {
        let code = line.split('#').next().unwrap_or(line).trim_end();
        code.strip_prefix(key)
            .is_some_and(|rest| rest == ":" || rest == ": {}")
    };
    let lines: Vec<&str> = text.lines().collect();
    let (above, rest) = lines.split_at(lines.iter().position(is_heading).unwrap_or(lines.len()));
    let (heading, below) = match rest.split_first() {
        Some((heading, below)) => (heading.replace(" {}", ""), below),
        None => (format!("{key}:"), rest),
    };
    let mut below = below.to_vec();
    let members = below
        .iter()
        .take_while(|line| is_comment(line) || indent_of(line) > 0)
        .count();
    let indent = below
        .iter()
        .take(members)
        .find(|line| !is_comment(line))
        .map_or(2, |line| indent_of(line));
    let opening = format!("{}{ENTRY}:", " ".repeat(indent));
    if let Some(start) = below
        .iter()
        .take(members)
        .position(|line| line.starts_with(&opening))
    {
        let inner = below
            .iter()
            .skip(start + 1)
            .take_while(|line| is_comment(line) || indent_of(line) > indent);
        let length = inner
            .enumerate()
            .filter(|(_, line)| !is_comment(line))
            .last()
            .map_or(0, |(at, _)| at + 1);
        below.drain(start..=start + length);
    }
    let ours = match servers {
        None => Vec::new(),
        Some(all) if let Some(entry) = all.get(ENTRY) => {
            vec![heading, format!("{opening} {entry}")]
        }
        Some(all) if *all == json!({}) => vec![heading.replacen(':', ": {}", 1)],
        Some(_) => vec![heading],
    };
    let all = above
        .iter()
        .copied()
        .chain(ours.iter().map(String::as_str))
        .chain(below);
    all.map(|line| format!("{line}\n")).collect()
}
