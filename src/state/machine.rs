//! One agent's state during one transaction, and what the events share.

use std::sync::Arc;

use super::agent::{Agent, ApprovalState, Cause, FORMAT, Halt, Meter, Request};
use super::record::{Event, Orphan, Person, Record};

/// What all agents have in common.
#[derive(Clone, Copy, Default)]
pub struct Shared {
    /// Names the halt of all agents, or is 0. It is only ever compared for equality, so no clock can hide it.
    pub halt_of_all: u64,
    /// The number of the next audit record.
    pub next_seq: u64,
}

/// One agent at one moment. Nothing in it had expired then.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub agent: Arc<Agent>,
    pub meter: Meter,
    /// The halt in force, be it of this run or of all agents.
    pub halt: Option<Halt>,
    pub time: u64,
}

impl Snapshot {
    /// A run ends after `idle` without a call, unless it is halted.
    pub fn has_live_run(&self, idle: u64) -> bool {
        let run = &self.agent.run;
        !run.id.is_empty()
            && (run.halt.is_some() || self.time.saturating_sub(self.meter.last_call) < idle)
    }
}

/// What the store must write, all of it or none.
#[derive(Default)]
pub struct Changes {
    pub agent: Option<Arc<Agent>>,
    pub meter: Meter,
    pub records: Vec<Record>,
    /// The call behind a new approval, by its id.
    pub request: Option<(String, Request)>,
    /// Set when a change begins. The records must then be on disk before it does.
    pub orphan: Option<Orphan>,
}

pub struct Machine {
    pub(super) now: u64,
    pub(super) shared: Shared,
    pub(super) agent: Arc<Agent>,
    pub(super) changes: Changes,
    is_edited: bool,
}

fn drop_expired(agent: &mut Agent, now: u64) {
    agent.holds.retain(|hold| hold.until > now);
    agent.grants.retain(|grant| grant.until > now);
    let expired = agent
        .approvals
        .extract_if(.., |approval| approval.expires <= now);
    agent
        .lapsed
        .extend(expired.filter(|approval| approval.state == ApprovalState::Waiting));
}

impl Machine {
    /// What has expired is dropped here, so no event can rely on it.
    pub fn new(mut agent: Arc<Agent>, meter: Meter, shared: Shared, now: u64) -> Self {
        let has_expired = agent.holds.iter().any(|hold| hold.until <= now)
            || agent.grants.iter().any(|grant| grant.until <= now)
            || agent
                .approvals
                .iter()
                .any(|approval| approval.expires <= now);
        if has_expired {
            drop_expired(Arc::make_mut(&mut agent), now);
        }
        Self {
            now,
            shared,
            agent,
            changes: Changes {
                meter,
                ..Changes::default()
            },
            is_edited: false,
        }
    }

    pub fn into_changes(mut self) -> Changes {
        if self.is_edited {
            let Agent {
                v, lapsed, holds, ..
            } = Arc::make_mut(&mut self.agent);
            *v = FORMAT;
            lapsed.retain(|approval| holds.iter().any(|hold| hold.id == approval.id));
            self.changes.agent = Some(self.agent);
        }
        self.changes
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            agent: self.agent.clone(),
            meter: self.changes.meter.clone(),
            halt: self.halt(),
            time: self.now,
        }
    }

    pub(super) fn edit(&mut self) -> &mut Agent {
        self.is_edited = true;
        Arc::make_mut(&mut self.agent)
    }

    pub(super) fn halt(&self) -> Option<Halt> {
        let all = self.shared.halt_of_all;
        if all == 0 || all == self.agent.resumed_from {
            return self.agent.run.halt.clone();
        }
        let reason = "the operator has halted all agents.".into();
        Some(Halt {
            cause: Cause::Operator,
            id: format!("all{}", all % 1000),
            reason,
        })
    }

    /// A record about this agent's run, and about what `person` did if there is one.
    pub(super) fn record(&self, event: Event, person: Option<&Person>) -> Record {
        let run = Some(self.agent.run.id.clone()).filter(|id| !id.is_empty());
        let base = person.map_or(
            Record {
                event,
                ..Record::default()
            },
            |person| person.record(event),
        );
        Record {
            agent: Some(self.agent.name.clone()),
            run,
            ..base
        }
    }

    pub(super) fn log(&mut self, record: Record) {
        self.changes.records.push(record);
    }

    /// Halts the run. Of two halts, the one stays that is harder to lift.
    pub(super) fn impose(&mut self, mut halt: Halt, person: Option<&Person>) {
        if let Some(old) = &self.agent.run.halt {
            match (old.cause, halt.cause) {
                (_, Cause::Operator)
                | (Cause::Budget | Cause::Offences, _)
                | (Cause::Refusal, Cause::Upstream) => {}
                // Approving a declined call lifts the halt that has its id. With two refusals, neither may.
                (Cause::Refusal, Cause::Refusal) if old.id != halt.id => {
                    halt.id = "refusals".into()
                }
                (Cause::Operator | Cause::Upstream | Cause::Refusal, _) => return,
            }
        }
        self.log(Record {
            id: Some(halt.id.clone()),
            rule: Some(halt.cause.to_string()),
            action: Some(halt.reason.clone()),
            ..self.record(Event::Halt, person)
        });
        self.edit().run.halt = Some(halt);
    }
}
