//! Waiting until deleted objects are gone, and saying what keeps those that are not.

use std::time::Duration;

use serde_json::Value;

use super::api::together;
use super::live::Live;
use super::object::{items, text};
use super::planned::Change;
use crate::effect::Verb;
use crate::gate::{Context, Fault};

/// Longer than a pod's usual grace period, and shorter than a host waits for a call.
pub const USUAL_SECONDS: u64 = 45;

fn reasons(object: &Value) -> String {
    let mut reasons = Vec::new();
    let finalizers: Vec<&str> = items(object, "/metadata/finalizers")
        .iter()
        .filter_map(Value::as_str)
        .collect();
    if !finalizers.is_empty() {
        reasons.push(format!(
            "it waits for the finalizers {}",
            finalizers.join(", ")
        ));
    }
    if finalizers.contains(&"kubernetes.io/pvc-protection") {
        reasons.push("a pod still uses it".into());
    }
    match (text(object, "/kind"), text(object, "/spec/nodeName")) {
        ("Pod", node) if !node.is_empty() => reasons.push(format!(
            "the node {node} has not confirmed that its containers have stopped"
        )),
        ("Namespace", _) => {
            let open = items(object, "/status/conditions")
                .iter()
                .filter(|condition| text(condition, "/status") == "True");
            reasons.extend(open.map(|condition| text(condition, "/message").to_owned()));
        }
        _ => {}
    }
    if reasons.is_empty() {
        "its controller has not finished".into()
    } else {
        reasons.join("; ")
    }
}

impl Live {
    /// A line for each object that is still there when the time is up.
    pub async fn await_removal(
        &self,
        deadline: tokio::time::Instant,
        context: &Context,
    ) -> Result<String, Fault> {
        let waits = self.command().value("wait") != Some("false");
        let mut left: Vec<&Change> = self
            .changes
            .iter()
            .filter(|change| waits && change.verb() == Verb::Delete)
            .collect();
        let mut pause = Duration::from_millis(50);
        loop {
            let found = together(
                left.iter()
                    .map(|change| async { self.api.find(&change.scope.path(), context).await }),
            )
            .await;
            let (mut stuck, mut lines) = (Vec::new(), String::new());
            for (change, object) in left.into_iter().zip(found) {
                // A StatefulSet's new pod has the name of the old.
                let is_same = |object: &Value| {
                    change.before.as_ref().is_some_and(|before| {
                        text(before, "/metadata/uid") == text(object, "/metadata/uid")
                    })
                };
                if let Some(object) = object?.filter(is_same) {
                    lines += &format!(
                        "{} is still there: {}\n",
                        change.scope.label(),
                        reasons(&object)
                    );
                    stuck.push(change);
                }
            }
            if stuck.is_empty() || tokio::time::Instant::now() >= deadline {
                return Ok(lines);
            }
            tokio::time::sleep_until(deadline.min(tokio::time::Instant::now() + pause)).await;
            (left, pause) = (stuck, (pause * 2).min(Duration::from_secs(1)));
        }
    }
}
