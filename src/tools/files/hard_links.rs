//! The other names of a file.

use super::walk::Walk;
use super::workspace::Place;
use crate::effect::Verb;
use crate::gate::Context;
use crate::platform::Status;
use crate::policy::Decision;

/// All of them, if all are in its workspace folder and may be read and changed unasked. Else none: a write then splits
/// the link, and cannot reach what it was not judged for.
pub fn permitted(place: &Place, status: &Status, context: &Context) -> Vec<Place> {
    let found = Walk::whole(&context.stop).run(&place.root.at(""), Vec::new, |names, entry| {
        let is_same =
            |other: Status| (other.identity, other.changed) == (status.identity, status.changed);
        if entry.kind.is_file()
            && entry.path != place.path
            && entry.folder.status(entry.name).is_ok_and(is_same)
        {
            names.push(place.root.at(entry.path));
        }
        true
    });
    let names: Vec<Place> = found.into_iter().flatten().flatten().collect();
    let is_permitted = |name: &Place| {
        let verdict = context
            .guard
            .judge("write_file", None, &[name.effect(Verb::Change)]);
        verdict.decision == Decision::Allow
            && context.may_read(&name.read())
            && name.git_part().is_none()
    };
    if names.len() as u64 + 1 == status.names && names.iter().all(is_permitted) {
        names
    } else {
        Vec::new()
    }
}
