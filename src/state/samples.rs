//! For tests: a store in memory with a clock that they set, and calls that each delete one file.

use std::sync::Arc;

use super::admit::{Admission, Admit, PolicyInForce, RunLimits};
use super::agent::{Agent, Approval, ApprovalState, Hold, Meter, Request};
use super::answer::{Answering, NotOpen};
use super::begin::{Authority, Begin, NotBegun};
use super::control::Control;
use super::grant::Candidate;
use super::machine::{Machine, Shared};
use super::record::{Answer, Event, Orphan, Person, Record};
use super::refuse::Ask;
use super::time::SECOND;
use crate::effect::{Class, Effect, Outcome, Resource, Verb};

pub const LIMITS: RunLimits = RunLimits {
    steps: 100,
    calls_per_minute: 10_000,
    repeats: 10_000,
    idle: u64::MAX,
    pauses: false,
};

pub struct World {
    pub now: u64,
    pub shared: Shared,
    pub agent: Arc<Agent>,
    pub meter: Meter,
    pub log: Vec<Record>,
    limits: RunLimits,
    ids: u64,
}

pub fn deletion(path: &str) -> Effect {
    Effect::world(
        Verb::Delete,
        Resource::File {
            path: path.into(),
            root: 2,
        },
    )
}

pub fn candidate<'a>(digest: &'a str, contested: &'a [Effect]) -> Candidate<'a> {
    let class = Class::WorldAffecting;
    Candidate {
        tool: "delete_file",
        digest,
        class,
        rule: "asks",
        address: None,
        contested,
        needs_operator: false,
    }
}

pub fn hold(id: &str, digest: &str, path: &str, now: u64) -> Hold {
    Hold {
        id: id.into(),
        step: 1,
        tool: "delete_file".into(),
        target: None,
        digest: digest.into(),
        action: String::new(),
        outcome: Outcome::Held,
        upstream: false,
        final_word: false,
        since: now,
        until: now + 86_400 * SECOND,
        effects: [deletion(path)].into(),
    }
}

pub fn approval(id: &str, digest: &str, fingerprint: &str, path: &str, now: u64) -> Approval {
    Approval {
        id: id.into(),
        run: String::new(),
        step: 1,
        tool: "delete_file".into(),
        digest: digest.into(),
        action: String::new(),
        class: Class::WorldAffecting,
        rule: "asks".into(),
        effects: [deletion(path)].into(),
        fingerprint: fingerprint.into(),
        address: None,
        is_special_case: false,
        state: ApprovalState::Waiting,
        created: now,
        expires: now + 900 * SECOND,
        operator_only: false,
        halt_on_refusal: false,
        dialog: None,
        staged: false,
        told: false,
        note: None,
    }
}

fn person(is_operator: bool) -> Person {
    Person {
        name: "someone".into(),
        via: "test",
        is_operator,
    }
}

impl World {
    pub fn new(limits: RunLimits) -> Self {
        let (shared, meter, log) = Default::default();
        Self {
            now: 1_000_000 * SECOND,
            shared,
            agent: Agent::named("agent").into(),
            meter,
            log,
            limits,
            ids: 0,
        }
    }

    pub fn fresh_id(&mut self) -> String {
        self.ids += 1;
        format!("id{}", self.ids)
    }

    /// Writes back as a store does, through JSON.
    pub fn apply<T>(&mut self, event: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = Machine::new(
            self.agent.clone(),
            self.meter.clone(),
            self.shared,
            self.now,
        );
        let result = event(&mut machine);
        let changes = machine.into_changes();
        if let Some(agent) = changes.agent {
            self.agent = serde_json::from_str(&serde_json::to_string(&agent).unwrap()).unwrap();
        }
        self.meter = changes.meter;
        self.log.extend(changes.records);
        result
    }

    pub fn admit(&mut self, digest: &str) -> Admission {
        let policy = PolicyInForce {
            name: "default",
            hash: "hash",
            error: None,
            denies: &|_| true,
        };
        let call = Admit {
            digest,
            is_free: false,
            limits: self.limits,
            policy,
            fresh_id: &self.fresh_id(),
        };
        self.apply(|machine| machine.admit(&call))
    }

    /// Returns the approval's id.
    pub fn hold(&mut self, digest: &str, fingerprint: &str, path: &str) -> String {
        self.try_hold(digest, fingerprint, path).unwrap()
    }

    pub fn try_hold(
        &mut self,
        digest: &str,
        fingerprint: &str,
        path: &str,
    ) -> Result<String, super::refuse::NotAsked> {
        let id = self.fresh_id();
        let (hold, approval) = (
            hold(&id, digest, path, self.now),
            approval(&id, digest, fingerprint, path, self.now),
        );
        self.apply(|machine| {
            machine.hold(Ask {
                hold,
                approval,
                request: Request::default(),
                had_approval: false,
                is_offence: false,
            })
        })
        .map(|asked| asked.id)
    }

    pub fn answer(&mut self, id: &str, answer: Answer, is_operator: bool) -> Result<(), NotOpen> {
        self.apply(|machine| {
            machine.answer(Answering {
                id,
                answer,
                person: &person(is_operator),
                note: None,
            })
        })
    }

    pub fn approve(&mut self, id: &str) -> Result<(), NotOpen> {
        self.answer(id, Answer::Approved, true)
    }

    pub fn control(&mut self, control: Control) {
        self.apply(|machine| machine.control(control, &person(true)));
    }

    pub fn begin(
        &mut self,
        authority: &Authority,
        digest: &str,
        path: &str,
    ) -> Result<(), NotBegun> {
        self.begin_as_judged(&self.agent.clone(), authority, digest, path)
    }

    pub fn begin_as_judged(
        &mut self,
        seen: &Agent,
        authority: &Authority,
        digest: &str,
        path: &str,
    ) -> Result<(), NotBegun> {
        let effects = [deletion(path)];
        let begin = Begin {
            authority,
            call: candidate(digest, &effects),
            judged_against: seen,
            own_approval: None,
            is_sandboxed: false,
            is_contained: false,
            intent: Record {
                event: Event::Intent,
                ..Record::default()
            },
            orphan: Orphan {
                record: Record::default(),
                hold: hold("orphan", digest, path, self.now),
            },
        };
        self.apply(|machine| machine.begin(begin))
    }
}
