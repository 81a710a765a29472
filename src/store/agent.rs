//! What is remembered about one agent: its run, holds, approvals and grants.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{
    Locked, Store, check_format_up_to, now, private_file, read_json, read_slot, sha256, sorted_entries, write_file,
    write_json, write_slot,
};
use crate::effect::text::{count, grouped};
use crate::effect::{Class, Effect, Outcome, Paths, Resource, Verb};

/// Of an agent's state and its requests. Version 2 only adds fields, which a reader must not pass over.
pub const FORMAT: u32 = 2;
pub const CONTENT: &str = "content";
/// A longer `content` has a file of its own, so that listing the approvals need not read it.
const LONG_BYTES: usize = 256_000;

pub fn long_content(arguments: &Map<String, Value>) -> Option<&str> {
    arguments.get(CONTENT)?.as_str().filter(|text| text.len() > LONG_BYTES)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Agent {
    pub v: u32,
    pub name: String,
    pub run: Run,
    pub holds: Vec<Hold>,
    pub approvals: Vec<Approval>,
    pub grants: Vec<Grant>,
    /// The halt of all agents from which this one was let go.
    pub resumed_from: u64,
}

/// Times are microseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub first_seq: u64,
    /// The policy's budget when the run began, for the operator's commands, which need no policy.
    pub budget: u64,
    pub extra_steps: u64,
    pub halt: Option<Halt>,
    /// The signal ids of the retries and reroutes that count.
    pub offences: Vec<String>,
    pub untrusted_source: Option<String>,
    pub slow_until: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    pub cause: Cause,
    pub id: String,
    pub reason: String,
}

crate::words! {
    Cause { Operator = "operator", Budget = "budget", Offences = "offences", Refusal = "refusal", Upstream = "upstream" }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    pub step: u64,
    pub tool: String,
    pub digest: String,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub run: String,
    pub step: u64,
    pub tool: String,
    /// Of the tool and all arguments but `why`.
    pub digest: String,
    pub action: String,
    pub class: Class,
    pub rule: String,
    pub effects: Arc<[Effect]>,
    /// Of the state that the preview showed.
    pub fingerprint: String,
    pub state: ApprovalState,
    pub created: u64,
    pub expires: u64,
    pub operator_only: bool,
    pub halt_on_refusal: bool,
    /// Names the one dialog that may answer. It works once.
    pub dialog: Option<String>,
    /// Whether it is about saved changes, and not about running the call.
    pub staged: bool,
    /// Whether the agent has been told of a decline.
    pub told: bool,
    pub note: Option<String>,
}

crate::words! {
    ApprovalState { Waiting = "waiting", Approved = "approved", HostDeclined = "declined-in-host", Declined = "declined" }
}

/// Approves calls like one that the operator has seen.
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
    pub until: u64,
    pub calls_left: Option<u64>,
}

impl Grant {
    /// Its scope in words.
    pub fn reach(&self) -> String {
        let listed = self.scope.iter().map(|(verb, resource)| {
            let is_path = matches!(resource, Resource::File { .. } | Resource::HostPath { .. });
            format!("{verb} {}{resource}", if is_path { "anything at or under " } else { "" })
        });
        let more = self.more_files.iter().map(|(verb, paths)| {
            format!("{verb} anything at or under {} more, none of them nearer the top", grouped(paths.count() as u64))
        });
        listed.chain(more).collect::<Vec<_>>().join(", ")
    }
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} until {:.0}", self.tool, self.reach(), super::timestamp(self.until))?;
        self.calls_left.iter().try_for_each(|calls| write!(f, ", {}", count(*calls, "call")))
    }
}

/// The counters that change with every call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    /// Rises whenever the agent's other file is replaced.
    generation: u64,
    pub steps: u64,
    pub last_call: u64,
    #[serde(default)]
    pub last_signal: u64,
    pub last_digest: u64,
    pub repeats: u64,
    pub last_changed: bool,
    /// Calls in each of the latest ten-second spans, the newest first.
    pub recent: [u32; 7],
}

/// The full call behind an approval. It is removed with the approval.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub v: u32,
    pub arguments: Map<String, Value>,
    /// Whether the argument `content` has a file of its own.
    #[serde(default)]
    pub has_long_content: bool,
    pub why: Option<String>,
    pub prompt: String,
    /// What the tool kept from the preview.
    pub saved: Option<Box<RawValue>>,
}

pub(super) struct Cached {
    meter: File,
    state: Option<(u64, Arc<Agent>)>,
}

impl Agent {
    pub fn is_live(&self, meter: &Meter, idle: u64) -> bool {
        !self.run.id.is_empty() && (self.run.halt.is_some() || now().saturating_sub(meter.last_call) < idle)
    }

    pub fn approval(&self, id: &str) -> Option<&Approval> {
        self.approvals.iter().find(|approval| approval.id == id && approval.expires > now())
    }

    pub fn live_holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.iter().filter(|hold| hold.until > now())
    }

    /// The approvals that a person can still give.
    pub fn open_approvals(&self) -> impl Iterator<Item = &Approval> {
        self.approvals.iter().filter(|approval| {
            approval.expires > now() && matches!(approval.state, ApprovalState::Waiting | ApprovalState::HostDeclined)
        })
    }
}

impl Store {
    fn agent_path(&self, name: &str, ending: &str) -> PathBuf {
        self.root.join(format!("agents/{}.{ending}", sha256(name.as_bytes()).split_at(24).0))
    }

    fn request_path(&self, id: &str, ending: &str) -> PathBuf {
        self.root.join(format!("requests/{id}.{ending}"))
    }

    pub fn agent_names(&self) -> io::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let files = sorted_entries(&self.root.join("agents"))?
            .into_iter()
            .filter(|path| path.extension().is_some_and(|ending| ending == "json"));
        let mut names = files
            .filter_map(|path| read_json::<Named>(&path).transpose())
            .map(|named| Ok(named?.name))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    pub fn request(&self, id: &str) -> io::Result<Request> {
        read_json(&self.request_path(id, "json"))?
            .ok_or_else(|| io::Error::other(format!("approval {id} has been used or has expired")))
    }

    /// A request's arguments, with its long content back among them.
    pub fn arguments_of(&self, id: &str, request: &Request) -> io::Result<Map<String, Value>> {
        let mut arguments = request.arguments.clone();
        if request.has_long_content {
            let content = fs::read_to_string(self.request_path(id, "content")).map_err(|error| {
                io::Error::other(format!("the saved `{CONTENT}` could not be taken in: {error}. Repeat the call"))
            })?;
            arguments.insert(CONTENT.into(), content.into());
        }
        Ok(arguments)
    }

    pub fn save_request(&self, id: &str, mut request: Request) -> io::Result<()> {
        if let Some(content) = long_content(&request.arguments) {
            write_file(&self.request_path(id, "content"), |file| io::Write::write_all(file, content.as_bytes()))?;
            request.arguments.insert(CONTENT.into(), "".into());
            request.has_long_content = true;
        }
        write_json(&self.request_path(id, "json"), &request)
    }
}

impl Locked<'_> {
    fn cached(&mut self, name: &str) -> io::Result<&mut Cached> {
        if !self.open.agents.contains_key(name) {
            let meter = private_file().open(self.store.agent_path(name, "meter"))?;
            self.open.agents.insert(name.to_owned(), Cached { meter, state: None });
        }
        self.open.agents.get_mut(name).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn agent(&mut self, name: &str) -> io::Result<(Arc<Agent>, Meter)> {
        let store = self.store;
        let cached = self.cached(name)?;
        let meter: Meter = read_slot(&cached.meter)?.unwrap_or_default();
        if let Some((_, agent)) = cached.state.as_ref().filter(|(generation, _)| *generation == meter.generation) {
            return Ok((agent.clone(), meter));
        }
        let agent = Arc::new(read_json(&store.agent_path(name, "json"))?.unwrap_or_else(|| Agent {
            v: FORMAT,
            name: name.to_owned(),
            ..Agent::default()
        }));
        check_format_up_to(agent.v, FORMAT)?;
        cached.state = Some((meter.generation, agent.clone()));
        Ok((agent, meter))
    }

    /// `meter` must have been read after the last [`Self::update`].
    pub fn save_meter(&mut self, name: &str, meter: &Meter) -> io::Result<()> {
        write_slot(&self.cached(name)?.meter, meter)
    }

    /// Changes an agent's state durably, and drops what has expired.
    pub fn update<T>(&mut self, name: &str, change: impl FnOnce(&mut Agent) -> T) -> io::Result<T> {
        let (before, mut meter) = self.agent(name)?;
        let mut agent = Agent { v: FORMAT, ..Agent::clone(&before) };
        let result = change(&mut agent);
        let time = now();
        agent.holds.retain(|hold| hold.until > time);
        // An unanswered one stays as long as its hold, as its dialog may still be open and get a decline.
        agent.approvals.retain(|approval| {
            approval.expires > time
                || (approval.state == ApprovalState::Waiting && agent.holds.iter().any(|hold| hold.id == approval.id))
        });
        agent.grants.retain(|grant| grant.until > time && grant.calls_left != Some(0));
        // The generation goes first: after a crash in between, others only reload what they had.
        meter.generation += 1;
        self.save_meter(name, &meter)?;
        write_json(&self.store.agent_path(name, "json"), &agent)?;
        for gone in before.approvals.iter().filter(|old| !agent.approvals.iter().any(|kept| kept.id == old.id)) {
            // A leftover is unreachable without its approval.
            let _ = ["json", "content"].map(|ending| fs::remove_file(self.store.request_path(&gone.id, ending)));
        }
        self.cached(name)?.state = Some((meter.generation, Arc::new(agent)));
        Ok(result)
    }
}
