//! A record as an OCSF API Activity event, with the security control profile.

use serde_json::{Value, json};

use crate::effect::{Outcome, Verb};
use crate::state::record::{Event, Record};

const CLASS: u64 = 6003;

pub fn event(record: &Record) -> Value {
    let activity = match record.effects.first().map(|effect| effect.verb) {
        Some(Verb::Create) => 1,
        Some(Verb::Read) => 2,
        Some(Verb::Change) => 3,
        Some(Verb::Delete) => 4,
        Some(Verb::Execute | Verb::Unknown) | None => 99,
    };
    // Action, disposition, status and severity.
    let (action, disposition, status, severity) = match record.outcome {
        _ if record.offence == Some(true) || record.event == Event::Halt => (2, 2, 2, 4),
        Some(Outcome::Ran) => (1, 1, 1, 1),
        Some(Outcome::Failed) => (1, 1, 2, 1),
        Some(Outcome::Unknown) => (1, 1, 0, 3),
        Some(Outcome::Held | Outcome::Throttled) => (2, 14, 2, 2),
        Some(Outcome::Declined | Outcome::Denied | Outcome::Halted) => (2, 2, 2, 3),
        None => (3, 17, 0, 1),
    };
    let actor = record
        .by
        .as_ref()
        .or(record.agent.as_ref())
        .map_or("halfhalt", String::as_str);
    json!({
        "category_uid": 6, "class_uid": CLASS, "activity_id": activity, "type_uid": CLASS * 100 + activity, "time": record.time.as_millisecond(),
        "action_id": action, "disposition_id": disposition, "status_id": status, "severity_id": severity,
        "message": record.action.as_deref().unwrap_or(record.event.word()),
        "metadata": {"version": "1.5.0", "profiles": ["security_control"], "uid": record.hash, "sequence": record.seq, "product": {"name": "halfhalt", "vendor_name": "halfhalt", "version": env!("CARGO_PKG_VERSION")}},
        "actor": {"user": {"name": actor}},
        "src_endpoint": {"name": actor},
        "api": {"operation": record.tool.as_deref().unwrap_or(record.event.word()), "service": {"name": record.target.as_deref().unwrap_or("workspace")}},
        "resources": record.effects.iter().map(|effect| json!({"name": effect.resource, "labels": [effect.verb]})).collect::<Vec<_>>(),
        "unmapped": {"halfhalt": record},
    })
}
