//! One line of the audit log.

use serde::{Deserialize, Serialize};

use super::agent::Hold;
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
        /// Retention removed records, or a run's undo history.
        Pruned = "pruned",
        /// The policy has changed, or its file is broken.
        Policy = "policy",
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
    /// It is about running a command in the sandbox. What the command changed has records of its own.
    sandboxed: bool,
    /// The command has changed files in its sandbox, which are judged next.
    staged: bool,
    /// The call failed after it had done some of its work.
    partial: bool,
/// Of a sandboxed command, if it is not 0.
exit_status: i32,
    answer: Answer,
    by: String,
    via: String,
    note: String,
    /// For `pruned`, the last record removed; for `recovery`, the last that a power cut lost.
    through: u64,
    /// For `pruned`, that record's hash; for `recovery`, the hash of the unfinished line.
    through_hash: String,
}

/// What to record and hold if a change is never heard of again.
#[derive(Serialize, Deserialize)]
pub struct Orphan {
    pub record: Record,
    pub hold: Hold,
}

/// Who answers or acts, and through what.
#[derive(Clone, Debug)]
pub struct Person {
    pub name: String,
    pub via: &'static str,
    /// The operator's word is final. That of a host's dialog is not.
    pub is_operator: bool,
}

impl Person {
    pub fn record(&self, event: Event) -> Record {
        Record {
            event,
            by: Some(self.name.clone()),
            via: Some(self.via.into()),
            ..Record::default()
        }
    }
}
