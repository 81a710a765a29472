//! Fields that an earlier client-side `kubectl apply` set and a manifest no longer has. Server-side apply would keep
//! them, as another manager owns them.

use serde_json::{Value, json};

use super::object::text;

const LAST_APPLIED: &str =
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";
/// What tells the items of a merged list apart, the most specific first.
const MERGE_KEYS: [&str; 8] = [
    "mountPath",
    "devicePath",
    "containerPort",
    "port",
    "name",
    "ip",
    "topologyKey",
    "uid",
];

/// `object` without what `before` had applied and `manifest` lacks.
pub fn without_dropped(object: &Value, before: &Value, manifest: &Value) -> Value {
    let (mut object, mut last) = (
        object.clone(),
        serde_json::from_str(text(before, LAST_APPLIED)).unwrap_or_default(),
    );
    let own = json!({"namespace": null, "uid": null, "resourceVersion": null, "creationTimestamp": null, "generation": null});
    json_patch::merge(&mut last, &json!({"status": null, "metadata": own}));
    prune(&mut object, &last, manifest);
    object
}

fn prune(object: &mut Value, last: &Value, manifest: &Value) {
    match (object, last, manifest) {
        (Value::Object(fields), Value::Object(last), _) => {
            for (key, old) in last {
                // Others add labels and annotations too.
                let is_shared = key == "labels" || key == "annotations";
                match (fields.get_mut(key), manifest.get(key)) {
                    (Some(field), Some(new)) => prune(field, old, new),
                    (Some(field), None) if is_shared => prune(field, old, &Value::Null),
                    _ => {
                        fields.shift_remove(key);
                    }
                }
            }
        }
        (Value::Array(items), Value::Array(last), Value::Array(wanted)) => {
            let key = MERGE_KEYS.iter().find(|key| {
                last.iter()
                    .chain(wanted)
                    .all(|item| item.get(key).is_some())
            });
            let name = |item: &Value| key.and_then(|key| item.get(key)).unwrap_or(item).clone();
            let named = |list: &[Value], item: &Value| -> Vec<Value> {
                list.iter()
                    .filter(|other| name(other) == name(item))
                    .cloned()
                    .collect()
            };
            items.retain_mut(|item| {
                match (named(last, item).as_slice(), named(wanted, item).as_slice()) {
                    // With no key, the server has replaced the whole list, and may have added defaults to its items.
                    ([_, ..], []) => key.is_none() && item.is_object(),
                    ([old], [new]) => {
                        prune(item, old, new);
                        true
                    }
                    _ => true,
                }
            });
        }
        _ => {}
    }
}

/// A JSON patch that makes `before` into `after`, but for the status.
pub fn replacing(before: &Value, after: &Value) -> Value {
    let fields = |object: &Value| {
        object
            .as_object()
            .cloned()
            .into_iter()
            .flatten()
            .filter(|(key, _)| key != "status")
    };
    let gone = fields(before).filter(|(key, _)| after.get(key).is_none());
    gone.map(|(key, _)| json!({"op": "remove", "path": format!("/{key}")}))
        .chain(
            fields(after).map(
                |(key, value)| json!({"op": "add", "path": format!("/{key}"), "value": value}),
            ),
        )
        .collect()
}
