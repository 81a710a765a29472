//! One line of the audit log.

use serde::{Deserialize, Serialize};

use crate::effect::{Class, Outcome, Verb};

crate::words! {
    #[derive(Default)]
    Event {
        /// A read, or a call that did not run.
        #[default]
        Call = "call",
        /// A change is about to start.
        Intent = "intent",
        /// What came of an intent.
        Result = "result",
        Approval = "approval",
        /// A signal from a target.
        Signal = "signal",
        Halt = "halt",
        Resume = "resume",
        Grant = "grant",
        Undo = "undo",
        /// The log was found unfinished after a crash.
        Recovery = "recovery",
        Pruned = "pruned",
    }
}

crate::words! {
    /// How a call relates to an earlier refusal.
    Relation { Revision = "revision", Retry = "retry", Reroute = "reroute" }
}

crate::words! {
    Answer { Approved = "approved", Declined = "declined", DeclinedByHost = "declined-by-host", NoAnswer = "no-answer", CouldNotAsk = "could-not-ask" }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedEffect {
    pub verb: Verb,
    pub resource: String,
}

macro_rules! record {
    ($($(#[$doc:meta])* $field:ident: $type:ty),+ $(,)?) => {
        /// The store fills in `v`, `seq`, `time` and `prev`, and appends `hash`.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub struct Record {
            pub v: u32,
            pub seq: u64,
            pub time: jiff::Timestamp,
            pub event: Event,
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)+
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub effects: Vec<LoggedEffect>,
            pub prev: String,
            #[serde(default, skip_serializing)]
            pub hash: String,
        }
    };
}

record! {
    agent: String,
    run: String,
    step: u64,
    tool: String,
    target: String,
    why: String,
    action: String,
    arguments: String,
    class: Class,
    rule: String,
    outcome: Outcome,
    result: String,
    /// The id of the signal or approval.
    id: String,
    relation: Relation,
    /// The step whose refusal `relation` refers to.
    after_step: u64,
    /// Whether the relation counts towards a halt.
    offence: bool,
    /// The call was sent before the latest signal could have reached the agent.
    unaware: bool,
    answer: Answer,
    by: String,
    via: String,
    note: String,
    /// For `pruned`, the last record removed; for `recovery`, the last that a power cut lost.
    through: u64,
    /// For `pruned`, that record's hash; for `recovery`, the hash of the unfinished line.
    through_hash: String,
}

/// Everything is nested under one key, so that no field collides with a log collector's own.
#[derive(Serialize, Deserialize)]
pub struct Line<T> {
    pub halfhalt: T,
}

pub(super) const HASH_KEY: &[u8] = br#","hash":""#;
const HASH_SUFFIX: usize = HASH_KEY.len() + 64 + 3;

impl Record {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Line<Self>>(line).ok().map(|line| line.halfhalt)
    }
}

/// The hash that a line states, if it is the hash of all before it on the line.
pub(super) fn sealed_hash(line: &[u8]) -> Option<String> {
    let (body, suffix) = line.split_at_checked(line.len().checked_sub(HASH_SUFFIX)?)?;
    let hash = super::sha256(body);
    (suffix.strip_prefix(HASH_KEY)?.strip_suffix(b"\"}}")? == hash.as_bytes()).then_some(hash)
}
