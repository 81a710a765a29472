//! The patch that `kubectl apply` sends. It sets what the manifest has and the object lacks, and removes what the last
//! apply had and the manifest lacks. All else stays as others have set it.

use serde_json::{Map, Value, json};

use super::jsonpath::go_json;
use super::kind::Kind;
use super::object::{remove, text};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const NOTHING: &Value = &Value::Null;

/// How the items of a list in a built-in kind are told apart. Any other list is replaced as a whole.
pub fn merge_key(kind: &str, parent: &str, field: &str) -> Option<&'static str> {
    Some(match (parent, field) {
        ("metadata", "finalizers") | ("spec", "podCIDRs") => "",
        ("metadata", "ownerReferences") => "uid",
        ("containers" | "initContainers" | "ephemeralContainers", _) => match field {
            "ports" => "containerPort",
            "env" => "name",
            "volumeMounts" => "mountPath",
            "volumeDevices" => "devicePath",
            _ => return None,
        },
        ("spec", "ports") if kind == "Service" => "port",
        ("spec", "hostAliases") => "ip",
        ("spec", "topologySpreadConstraints") => "topologyKey",
        (
            "spec",
            "containers"
            | "initContainers"
            | "ephemeralContainers"
            | "volumes"
            | "imagePullSecrets"
            | "schedulingGates"
            | "resourceClaims"
            | "drivers"
            | "variables",
        )
        | ("", "secrets" | "webhooks")
        | (_, "matchConditions") => "name",
        _ => return None,
    })
}

/// The manifest as it is sent, with itself in the annotation from which the next apply learns what this one set.
pub fn annotated(manifest: &Value) -> Value {
    let mut object = manifest.clone();
    if let Some(metadata) = object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .filter(|metadata| !metadata.get("annotations").is_some_and(Value::is_object))
    {
        metadata.insert("annotations".into(), json!({}));
    }
    remove(&mut object, "/metadata/annotations", &[LAST_APPLIED]);
    let own = go_json(&object, false).trim_end().to_owned() + "\n";
    if let Some(annotations) = object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
    {
        annotations.insert(LAST_APPLIED.into(), own.into());
    }
    object
}

pub fn last_applied(object: &Value) -> Option<&str> {
    object
        .pointer("/metadata/annotations")?
        .get(LAST_APPLIED)?
        .as_str()
}

/// In a new object, a null means that the field is not there.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key.clone(), without_nulls(field)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// A strategic merge patch for a built-in kind, and a JSON merge patch for any other.
pub fn patch(kind: &Kind, manifest: &Value, object: &Value) -> Map<String, Value> {
    let last = last_applied(object)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or(Value::Null);
    let merge = Merge {
        kind: (!kind.is_custom()).then(|| text(manifest, "/kind")),
    };
    merge.fields("", false, &last, &annotated(manifest), object)
}

struct Merge<'a> {
    /// `None` for a kind whose lists are all replaced.
    kind: Option<&'a str>,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Merge<'_> {
    /// With `is_union`, the fields exclude each other, so those that the manifest lacks must go.
    fn fields(
        &self,
        name: &str,
        is_union: bool,
        last: &Value,
        wanted: &Value,
        now: &Value,
    ) -> Map<String, Value> {
        let (mut patch, empty) = (Map::new(), Map::new());
        let [old_fields, wanted_fields, present_fields] =
            [last, wanted, now].map(|value| value.as_object().unwrap_or(&empty));
        for (key, new) in wanted_fields {
            let (old, present) = (
                old_fields.get(key),
                present_fields.get(key).unwrap_or(NOTHING),
            );
            let merge_key = self.kind.and_then(|kind| merge_key(kind, name, key));
            let is_replaced = self.kind == Some("PodDisruptionBudget") && key == "selector";
            match (new, present, merge_key) {
                (Value::Null, ..) if self.kind.is_none() && old == Some(NOTHING) => {}
                (Value::Object(_), Value::Object(_), _) if !is_replaced => {
                    let is_union = self.kind == Some("Deployment")
                        && (name, key.as_str()) == ("spec", "strategy");
                    let inner = self.fields(key, is_union, old.unwrap_or(NOTHING), new, present);
                    patch.extend((!inner.is_empty()).then(|| (key.clone(), inner.into())));
                }
                (Value::Array(new), Value::Array(present), Some(merge_key))
                    if !present.is_empty() =>
                {
                    self.items(
                        key,
                        merge_key,
                        [list(old.unwrap_or(NOTHING)), new, present],
                        &mut patch,
                    );
                }
                _ if new == present => {}
                _ => drop(patch.insert(key.clone(), new.clone())),
            }
        }
        for key in old_fields
            .keys()
            .filter(|key| !wanted_fields.contains_key(*key) && present_fields.contains_key(*key))
        {
            patch.insert(key.clone(), Value::Null);
        }
        let kept: Vec<&str> = wanted_fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, _)| key.as_str())
            .collect();
        let has_others = present_fields
            .keys()
            .any(|key| !wanted_fields.contains_key(key));
        if is_union && !kept.is_empty() && (has_others || !patch.is_empty()) {
            patch.insert("$retainKeys".into(), kept.into());
        }
        patch
    }

    /// An empty `key` stands for a list of plain values.
    fn items(
        &self,
        field: &str,
        key: &str,
        [last, wanted, now]: [&[Value]; 3],
        patch: &mut Map<String, Value>,
    ) {
        let id = |item: &Value| {
            if key.is_empty() {
                item.clone()
            } else {
                json!({key: item.get(key)})
            }
        };
        // Where keys repeat, as one port for TCP and UDP, the items are paired in their order.
        let partner = |own: &[Value], index: usize, others: &'_ [Value]| {
            let own_id = id(own.get(index)?);
            let repeats = own
                .iter()
                .take(index)
                .filter(|item| id(item) == own_id)
                .count();
            others
                .iter()
                .filter(|item| id(item) == own_id)
                .nth(repeats)
                .cloned()
        };
        let mut changed = Vec::new();
        for (index, item) in wanted.iter().enumerate() {
            let Some(present) = partner(wanted, index, now) else {
                changed.push(item.clone());
                continue;
            };
            let old = partner(wanted, index, last).unwrap_or(Value::Null);
            let mut inner = self.fields(
                field,
                ["volumes", "resourceClaims"].contains(&field),
                &old,
                item,
                &present,
            );
            if !inner.is_empty() {
                inner.insert(key.into(), item.get(key).cloned().unwrap_or(Value::Null));
                changed.push(inner.into());
            }
        }
        let dropped: Vec<&Value> = last
            .iter()
            .enumerate()
            .filter(|(index, _)| partner(last, *index, wanted).is_none())
            .map(|(_, item)| item)
            .collect();
        // The server would merge such a change into the wrong one of two items with the same key.
        let is_repeated = |item: &Value| {
            [wanted, now]
                .iter()
                .any(|items| items.iter().filter(|other| id(other) == id(item)).count() > 1)
        };
        if !key.is_empty()
            && changed
                .iter()
                .chain(dropped.iter().copied())
                .any(is_repeated)
        {
            let foreign = now
                .iter()
                .filter(|item| !wanted.iter().chain(last).any(|own| id(own) == id(item)));
            patch.insert(
                field.into(),
                wanted
                    .iter()
                    .chain(foreign)
                    .cloned()
                    .chain([json!({"$patch": "replace"})])
                    .collect(),
            );
            return;
        }
        let order: Vec<Value> = wanted.iter().map(id).collect();
        if !order.is_empty()
            && (!changed.is_empty()
                || !dropped.is_empty()
                || order != now.iter().map(id).collect::<Vec<_>>())
        {
            patch.insert(format!("$setElementOrder/{field}"), order.into());
        }
        if !key.is_empty() {
            changed.extend(
                dropped
                    .iter()
                    .map(|item| json!({"$patch": "delete", key: item.get(key)})),
            );
        } else if !dropped.is_empty() {
            patch.insert(
                format!("$deleteFromPrimitiveList/{field}"),
                dropped.into_iter().cloned().collect(),
            );
        }
        if !changed.is_empty() {
            patch.insert(field.into(), changed.into());
        }
    }
}
