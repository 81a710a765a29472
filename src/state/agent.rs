//! What is remembered about one agent: its run, holds, approvals and grants.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::effect::text::{count, grouped};
use crate::effect::{Class, Effect, Outcome, Paths, Resource, Verb};

/// Of an agent's state and its requests. Each version adds fields that an older reader must not pass over.
pub const FORMAT: u32 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Agent {
    pub v: u32,
    pub name: String,
    pub run: Run,
    pub holds: Vec<Hold>,
    pub approvals: Vec<Approval>,
    /// Approvals that expired unanswered. They approve nothing, but a dialog that is still open may decline them.
    #[serde(default)]
    pub lapsed: Vec<Approval>,
    pub grants: Vec<Grant>,
    /// The number of the halt of all agents from which this one was let go.
    pub resumed_from: u64,
    /// The hash of the policy under which it last called, to notice a change.
    #[serde(default)]
    pub policy: Option<String>,
    /// Why the policy file could not be loaded at that time.
    #[serde(default)]
    pub policy_error: Option<String>,
}

/// One stretch of an agent's activity, with one budget. Its `id` is empty before the first call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    /// The number of the first audit record that can belong to it.
    pub first_seq: u64,
    /// The policy's budget when the run began, for the operator's commands, which need no policy.
    pub budget: u64,
    pub extra_steps: u64,
    pub halt: Option<Halt>,
    /// The signal ids of the retries and reroutes that count.
    pub offences: Vec<String>,
    pub untrusted_source: Option<String>,
    /// Until then, a target has asked for fewer calls.
    pub slow_until: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    pub cause: Cause,
    pub id: String,
    pub reason: String,
}

crate::words! {
    /// Why a run is halted.
    Cause { Operator = "operator", Budget = "budget", Offences = "offences", Refusal = "refusal", Upstream = "upstream" }
}

impl Cause {
    /// Whether it also stops reads, and calls that are under way.
    pub fn stops_everything(self) -> bool {
        match self {
            Self::Operator | Self::Refusal | Self::Upstream => true,
            Self::Budget | Self::Offences => false,
        }
    }
}

/// Keeps later calls, through any tool, from touching unasked what a refused or waiting call would have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    /// That of the signal, and of the approval if there is one.
    pub id: String,
    pub step: u64,
    pub tool: String,
    #[serde(default)]
    pub target: Option<String>,
    pub digest: String,
    /// For people only. Nothing is ever compared with it.
    pub action: String,
    pub outcome: Outcome,
    /// The target refused, not the policy or a person.
    pub upstream: bool,
    /// The operator declined it, so the same call is not asked about again.
    pub final_word: bool,
    pub since: u64,
    pub until: u64,
    pub effects: Arc<[Effect]>,
}

/// A question to a person, and its answer.
///
/// It is bound to the agent whose state holds it, to one exact call (`digest`), and to what the person was shown
/// (`fingerprint`). `Machine::begin` checks all three, and uses it up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub run: String,
    pub step: u64,
    pub tool: String,
    /// The hash of the tool and all arguments but `why`.
    pub digest: String,
    /// For people only.
    pub action: String,
    pub class: Class,
    pub rule: String,
    pub effects: Arc<[Effect]>,
    /// The hash of the facts behind the preview, the effects, and `address`.
    pub fingerprint: String,
    /// What the target's name resolved to. `None` in the workspace.
    #[serde(default)]
    pub address: Option<String>,
    /// It asks because of an earlier refusal or an untrusted source, which no grant may lift.
    #[serde(default)]
    pub is_special_case: bool,
    pub state: ApprovalState,
    pub created: u64,
    pub expires: u64,
    /// The host's dialog cannot give it.
    pub operator_only: bool,
    pub halt_on_refusal: bool,
    /// The nonce that a returned answer must bring, then the digests of the calls that may bring it.
    pub dialog: Option<String>,
    /// Whether it is about a command's saved changes, and not about running the command.
    pub staged: bool,
    /// Whether the agent has been told of a decline. From then on, the same call is a new one.
    pub told: bool,
    pub note: Option<String>,
}

crate::words! {
    ApprovalState {
        Waiting = "waiting",
        Approved = "approved",
        /// By the person, in the host's dialog. The operator can still approve.
        DeclinedInHost = "declined-in-host",
        /// By the operator, for good.
        Declined = "declined",
    }
}

/// Approves calls like one that the operator has seen. `grant::covers` says which.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub tool: String,
    pub class: Class,
    pub rule: String,
    pub scope: Vec<(Verb, Resource)>,
    /// The rest of a scope that is too long to list.
    #[serde(default)]
    pub more_files: BTreeMap<Verb, Paths>,
    /// Set where the scope does not say what would run, as with a script: only the call with this digest is covered.
    #[serde(default)]
    pub only_call: Option<String>,
    /// As in [`Approval::address`].
    #[serde(default)]
    pub address: Option<String>,
    pub until: u64,
    pub calls_left: Option<u64>,
}

impl Grant {
    /// Its scope in words.
    pub fn reach(&self) -> String {
        let mut parts = Vec::new();
        for (verb, resource) in &self.scope {
            let is_path = matches!(resource, Resource::File { .. } | Resource::HostPath { .. });
            let under = if is_path && self.only_call.is_none() {
                "anything at or under "
            } else {
                ""
            };
            parts.push(format!("{verb} {under}{resource}"));
        }
        for (verb, paths) in &self.more_files {
            let more = grouped(paths.count() as u64);
            parts.push(format!(
                "{verb} anything at or under {more} more, none of them nearer the top"
            ));
        }
        if self.only_call.is_some() {
            format!("this very call again ({})", parts.join(", "))
        } else {
            parts.join(", ")
        }
    }
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}: {} until {:.0}",
            self.tool,
            self.reach(),
            super::time::timestamp(self.until)
        )?;
        match self.calls_left {
            Some(calls) => write!(f, ", {}", count(calls, "call")),
            None => Ok(()),
        }
    }
}

/// The counters that change with every call. They are kept apart from [`Agent`], which is costly to write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    /// The store's own: it changes whenever the [`Agent`] does.
    pub generation: u64,
    pub steps: u64,
    pub last_call: u64,
    #[serde(default)]
    pub last_signal: u64,
    /// The start of the latest call's digest, and how often that call came in a row.
    pub last_digest: u64,
    pub repeats: u64,
    /// Whether the latest call changed anything.
    pub last_changed: bool,
    /// Calls in each of the latest ten-second spans, the newest first.
    pub recent: [u32; 7],
}

/// The full call behind an approval. It is removed with the approval.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub v: u32,
    pub arguments: Map<String, Value>,
    /// Whether the store keeps the argument `content` apart.
    #[serde(default)]
    pub has_long_content: bool,
    pub why: Option<String>,
    pub prompt: String,
    /// What the tool kept from the preview.
    pub saved: Option<Box<RawValue>>,
}

pub const CONTENT: &str = "content";
const LONG_BYTES: usize = 256_000;

/// A `content` so long that it is kept and hashed apart from the other arguments.
pub fn long_content(arguments: &Map<String, Value>) -> Option<&str> {
    arguments
        .get(CONTENT)?
        .as_str()
        .filter(|text| text.len() > LONG_BYTES)
}

impl Agent {
    pub fn named(name: &str) -> Self {
        Self {
            v: FORMAT,
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn approval(&self, id: &str) -> Option<&Approval> {
        self.approvals.iter().find(|approval| approval.id == id)
    }

    /// The approvals that a person can still give.
    pub fn open_approvals(&self) -> impl Iterator<Item = &Approval> {
        self.approvals
            .iter()
            .filter(|approval| match approval.state {
                ApprovalState::Waiting | ApprovalState::DeclinedInHost => true,
                ApprovalState::Approved | ApprovalState::Declined => false,
            })
    }

    /// The ids whose requests must be kept.
    pub fn request_ids(&self) -> impl Iterator<Item = &str> {
        self.approvals
            .iter()
            .chain(&self.lapsed)
            .map(|approval| approval.id.as_str())
    }
}
