//! What `-o` asks for, and printing whole objects so.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::jsonpath::{Path, Template, go_json, show};
use super::object::{quantity, remove, table, text};
use crate::classify::kubectl::Command;
use crate::gate::Fault;

#[derive(Clone)]
pub enum Format {
    Table { wide: bool },
    Name,
    Json,
    Yaml,
    Template(Template),
    Columns(Vec<(String, Path)>),
}

impl Format {
    pub fn of(command: &Command) -> Result<Self, Fault> {
        let given = command.value("output").unwrap_or_default();
        if given.len() > 10_000 {
            return Err(Fault::Invalid("`-o` takes at most 10,000 bytes".into()));
        }
        let column = |entry: &str| {
            entry
                .split_once(':')
                .ok_or_else(|| format!("the column `{entry}` is not TITLE:path"))
                .and_then(|(title, path)| Ok((title.to_owned(), Path::loose(path)?)))
        };
        let format = match given.split_once('=').unwrap_or((given, "")) {
            ("" | "wide", "") => Ok(Self::Table {
                wide: given == "wide",
            }),
            ("name", "") => Ok(Self::Name),
            ("json", "") => Ok(Self::Json),
            ("yaml", "") => Ok(Self::Yaml),
            ("jsonpath", template) if !template.is_empty() => {
                Template::parse(template).map(Self::Template)
            }
            ("custom-columns", columns) => columns
                .split(',')
                .map(column)
                .collect::<Result<_, _>>()
                .map(Self::Columns),
            (other, _) => Err(format!(
                "`-o {other}` is not supported; use wide, name, json, yaml, jsonpath=… or custom-columns=…"
            )),
        };
        format.map_err(Fault::Invalid)
    }

    pub fn tidy(&self, object: &mut Value, command: &Command) {
        if matches!(self, Self::Json | Self::Yaml) && !command.is_on("show-managed-fields") {
            remove(object, "/metadata", &["managedFields"]);
        }
    }

    /// Prints masked objects. `is_one` says that the command named exactly one.
    pub fn print(
        &self,
        mut objects: Vec<Value>,
        is_one: bool,
        command: &Command,
        room: usize,
    ) -> Result<String, Fault> {
        for object in objects.iter_mut() {
            self.tidy(object, command);
        }
        let whole = |mut objects: Vec<Value>| {
            objects
                .pop_if(|_| is_one)
                .unwrap_or_else(|| list_of(objects))
        };
        Ok(match self {
            Self::Json => go_json(&whole(objects), true),
            Self::Yaml => super::yaml::write(&whole(objects)),
            Self::Template(template) => template.render(&whole(objects), room)?,
            Self::Columns(columns) => {
                let titles = columns
                    .iter()
                    .map(|(title, _)| title.as_str())
                    .collect::<Vec<_>>()
                    .join(",");
                table(
                    (!command.is_on("no-headers")).then_some(&titles),
                    objects.iter().map(|object| cells(columns, object)),
                )
            }
            Self::Name | Self::Table { .. } => objects
                .iter()
                .map(|object| format!("{}\n", name_of(object)))
                .collect(),
        })
    }
}

pub fn list_of(objects: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "items": objects, "kind": "List", "metadata": {"resourceVersion": ""}})
}

pub fn name_of(object: &Value) -> String {
    let group = text(object, "/apiVersion")
        .split_once('/')
        .map(|(group, _)| format!(".{group}"))
        .unwrap_or_default();
    format!(
        "{}{group}/{}",
        text(object, "/kind").to_lowercase(),
        text(object, "/metadata/name")
    )
}

pub fn cells(columns: &[(String, Path)], object: &Value) -> Vec<String> {
    let cell = |path: &Path| {
        Some(path.find(object))
            .filter(|found| !found.is_empty())
            .map_or("<none>".into(), |found| {
                found
                    .into_iter()
                    .map(go_value)
                    .collect::<Vec<_>>()
                    .join(",")
            })
    };
    columns.iter().map(|(_, path)| cell(path)).collect()
}

/// A value as Go's `%v` prints it.
pub fn go_value(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::Array(list) => format!(
            "[{}]",
            list.iter().map(go_value).collect::<Vec<_>>().join(" ")
        ),
        Value::Object(fields) => {
            let sorted: std::collections::BTreeMap<_, _> = fields.iter().collect();
            format!(
                "map[{}]",
                sorted
                    .into_iter()
                    .map(|(key, inner)| format!("{key}:{}", go_value(inner)))
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        }
        other => show(other),
    }
}

/// What --sort-by compares: a number or quantity by its size, and else the text.
#[derive(Clone, Default, PartialEq)]
pub struct SortKey(Option<f64>, String);

impl SortKey {
    pub fn of(path: &Path, object: &Value) -> Self {
        let Some(value) = path.find(object).into_iter().next() else {
            return Self::default();
        };
        if let Some(size) = value.as_f64().or_else(|| quantity(value.as_str()?)) {
            return Self(Some(size), String::new());
        }
        Self(Some(f64::INFINITY), show(value))
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.0
            .partial_cmp(&other.0)
            .unwrap_or(Ordering::Equal)
            .then_with(|| self.1.cmp(&other.1))
    }
}
