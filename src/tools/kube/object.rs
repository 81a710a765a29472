//! Small questions about objects as JSON.

use serde_json::Value;

use crate::gate::MASK;

pub fn text<'a>(value: &'a Value, path: &str) -> &'a str {
    value
        .pointer(path)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub fn number(value: &Value, path: &str) -> i64 {
    value.pointer(path).and_then(Value::as_i64).unwrap_or(0)
}

pub fn items<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    value
        .pointer(path)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

pub fn remove(value: &mut Value, parent: &str, keys: &[&str]) {
    if let Some(fields) = value.pointer_mut(parent).and_then(Value::as_object_mut) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// `key=value` for each entry of a map, in order.
pub fn pairs(value: &Value, path: &str) -> Vec<String> {
    let mut entries: Vec<_> = value
        .pointer(path)
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .collect();
    entries.sort_by_key(|(key, _)| *key);
    entries
        .into_iter()
        .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
        .collect()
}

/// Masks a Secret's values, and the annotations in which tools keep copies of them.
pub fn mask(mut object: Value) -> Value {
    if text(&object, "/kind") != "Secret" {
        return object;
    }
    for path in ["/data", "/stringData", "/metadata/annotations"] {
        for (key, value) in object
            .pointer_mut(path)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            let holds_copy = value
                .as_str()
                .is_some_and(|text| text.contains('{') || text.len() > 200)
                || key.ends_with(".value");
            if !path.ends_with("annotations") || holds_copy {
                *value = MASK.into();
            }
        }
    }
    object
}

/// An object without what the cluster itself keeps changing.
pub fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "", &["status"]);
    remove(
        &mut object,
        "/metadata",
        &[
            "managedFields",
            "resourceVersion",
            "generation",
            "creationTimestamp",
            "uid",
        ],
    );
    remove(
        &mut object,
        "/metadata/annotations",
        &[
            "deployment.kubernetes.io/revision",
            "deprecated.daemonset.template.generation",
        ],
    );
    if object
        .pointer("/metadata/annotations")
        .and_then(Value::as_object)
        .is_some_and(serde_json::Map::is_empty)
    {
        remove(&mut object, "/metadata", &["annotations"]);
    }
    // The token controller fills these in.
    if text(&object, "/type") == "kubernetes.io/service-account-token" {
        remove(&mut object, "", &["data"]);
        remove(
            &mut object,
            "/metadata/annotations",
            &["kubernetes.io/service-account.uid"],
        );
    }
    // The node controller mirrors a node's conditions in these.
    if let Some(taints) = object
        .pointer_mut("/spec/taints")
        .and_then(Value::as_array_mut)
    {
        taints.retain(|taint| !text(taint, "/key").starts_with("node.kubernetes.io/"));
        if taints.is_empty() {
            remove(&mut object, "/spec", &["taints"]);
        }
    }
    object
}

/// A workload's selector, as a query takes it.
pub fn selector(workload: &Value) -> Option<String> {
    let expression = |term: &Value| {
        let (key, values) = (
            text(term, "/key"),
            items(term, "/values")
                .iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join(","),
        );
        match text(term, "/operator") {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({values})", operator.to_lowercase()),
        }
    };
    let plain = if ["Service", "ReplicationController"].contains(&text(workload, "/kind")) {
        "/spec/selector"
    } else {
        "/spec/selector/matchLabels"
    };
    let terms: Vec<String> = pairs(workload, plain)
        .into_iter()
        .chain(
            items(workload, "/spec/selector/matchExpressions")
                .iter()
                .map(expression),
        )
        .collect();
    (!terms.is_empty()).then(|| terms.join(","))
}

pub fn is_owned_by(object: &Value, uids: &[String]) -> bool {
    items(object, "/metadata/ownerReferences")
        .iter()
        .any(|owner| uids.iter().any(|uid| uid == text(owner, "/uid")))
}

/// Seconds, from a duration such as `90s` or `1h30m`.
pub fn seconds(duration: &str) -> Result<u64, crate::gate::Fault> {
    let parsed = if duration == "0" {
        Ok(jiff::SignedDuration::ZERO)
    } else {
        duration.parse::<jiff::SignedDuration>()
    };
    parsed
        .map(|length| length.as_secs().unsigned_abs())
        .map_err(|_| {
            crate::gate::Fault::Invalid(format!(
                "`{duration}` is no duration; write it like 30s, 5m or 2h"
            ))
        })
}

/// A quantity such as `250m` or `2Gi`, in its base unit.
pub fn quantity(text: &str) -> Option<f64> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(text.len()),
    );
    let power = |letters: &str| letters.find(unit.get(..1)?).map(|index| index as i32);
    let scale = match unit.len() {
        0 => 1.0,
        1 => 1000_f64.powi(power("num_kMGTPE")? - 3),
        _ if unit.ends_with('i') => 1024_f64.powi(power("_KMGTPE")?),
        _ => return None,
    };
    Some(digits.parse::<f64>().ok()? * scale)
}

/// The time since a timestamp, as kubectl words it.
pub fn age(timestamp: &str) -> String {
    let Ok(then) = timestamp.parse::<jiff::Timestamp>() else {
        return "<unknown>".into();
    };
    let seconds = jiff::Timestamp::now().duration_since(then).as_secs().max(0);
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let two = |large: String, small: i64, unit: &str| {
        if small == 0 {
            large
        } else {
            format!("{large}{small}{unit}")
        }
    };
    match minutes {
        0..2 => format!("{seconds}s"),
        2..10 => two(format!("{minutes}m"), seconds % 60, "s"),
        10..180 => format!("{minutes}m"),
        _ if hours < 8 => two(format!("{hours}h"), minutes % 60, "m"),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => two(format!("{days}d"), hours % 24, "h"),
        _ => format!("{days}d"),
    }
}

/// Rows as kubectl lines them up.
pub fn table(header: Option<&str>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = header.map(|titles| titles.split(',').map(Into::into).collect());
    crate::effect::text::columns(&header.into_iter().chain(rows).collect::<Vec<_>>(), 3, 6)
}
