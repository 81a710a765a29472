//! The tool list. Schemas are flat, with one type a field, as some hosts take no others.

use rmcp::model::{MetaObject, Tool, ToolAnnotations};
use serde_json::{Map, Value, json};

use crate::effect::Class;
use crate::gate::{Offered, Setup, type_of};

pub(super) fn tools(setup: &Setup) -> Vec<Tool> {
    setup
        .tools
        .iter()
        .map(|offered| tool(offered, setup.policy.require_why))
        .collect()
}

/// Each tool's name and definition.
pub fn definitions(setup: &Setup) -> Vec<(String, Value)> {
    tools(setup)
        .into_iter()
        .map(|tool| (tool.name.to_string(), json!(tool)))
        .collect()
}

fn tool(offered: &Offered, require_why: bool) -> Tool {
    let (spec, schema) = (&offered.spec, offered.schema());
    let names: Vec<&String> = spec.targets.iter().flatten().collect();
    let mut required = schema
        .get("required")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    let mut properties = Map::new();
    for (name, field) in schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
    {
        let mut flat = Map::from_iter([("type".into(), type_of(field).into())]);
        flat.extend(
            ["items", "description"]
                .into_iter()
                .filter_map(|key| Some((key.into(), field.get(key)?.clone()))),
        );
        if name == "target" {
            if names.is_empty() {
                continue;
            }
            flat.insert("enum".into(), json!(names));
            required.extend(
                (names.len() > 1 && !spec.targets.contains(&None)).then(|| "target".into()),
            );
        }
        properties.insert(name.clone(), flat.into());
    }
    properties.insert(
        "why".into(),
        json!({"type": "string", "description": "Your reason, in one line"}),
    );
    required.extend((require_why && spec.name != "status").then(|| "why".into()));
    let mut input = Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
    ]);
    input.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    let only_reads = offered.classes == [Class::ReadOnly];
    let mut annotations = ToolAnnotations::new()
        .read_only(only_reads)
        .open_world(!names.is_empty() || spec.name == "run_approved");
    annotations.destructive_hint = (!only_reads).then_some(spec.name != "move_file");
    let mut tool = Tool::new(spec.name, spec.description, input).with_annotations(annotations);
    tool.meta = Some(MetaObject(
        [("halfhalt/classes".to_owned(), json!(offered.classes))]
            .into_iter()
            .collect(),
    ));
    tool
}
