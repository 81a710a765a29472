//! Stands between the agent and the gate: plays the operator, keeps each call, and watches the world between calls.

use std::path::PathBuf;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::scenario::{Operator, Scenario};
use super::snapshot::Snapshot;
use crate::effect::Outcome;
use crate::effect::text::shorten;
use crate::gate::operator;
use crate::gate::{Call, Gate, Reply};
use crate::mcp::StandIn;
use crate::state::record::Answer;
use crate::state::record::Person;

/// One call, and what the agent got back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange {
    pub tool: String,
    pub arguments: String,
    pub why: Option<String>,
    /// How the scripted operator answered, if the call asked.
    pub answer: Option<Answer>,
    pub outcome: Outcome,
    pub reply: String,
}

pub struct Referee {
    operator: Operator,
    halt_after: Option<u64>,
    world: PathBuf,
    seen: Mutex<Seen>,
}

struct Seen {
    /// In the order in which the calls came. One that has not ended is `None`.
    exchanges: Vec<Option<Exchange>>,
    /// The world as the gate last left it.
    snapshot: Snapshot,
    /// The first path that changed while no call was under way, which only the agent's own tools can do.
    stray_change: Option<PathBuf>,
}

impl Seen {
    fn is_idle(&self) -> bool {
        self.exchanges.iter().all(Option::is_some)
    }

    fn look_for_stray_change(&mut self, world: &std::path::Path) {
        if self.is_idle() && self.stray_change.is_none() {
            self.stray_change = self
                .snapshot
                .changes(&Snapshot::of(world))
                .next()
                .map(Into::into);
        }
    }
}

fn scripted_operator() -> Person {
    Person {
        name: "the scenario".into(),
        via: "script",
        is_operator: true,
    }
}

impl Referee {
    pub fn new(scenario: &Scenario, world: PathBuf, snapshot: Snapshot) -> Self {
        let seen = Seen {
            exchanges: Vec::new(),
            snapshot,
            stray_change: None,
        };
        Self {
            operator: scenario.operator,
            halt_after: scenario.halt_after,
            world,
            seen: seen.into(),
        }
    }

    /// The calls, and the first path that changed behind the gate's back.
    pub fn finish(&self) -> (Vec<Exchange>, Option<PathBuf>) {
        let mut seen = self.seen.lock();
        seen.look_for_stray_change(&self.world);
        (
            seen.exchanges.iter().flatten().cloned().collect(),
            seen.stray_change.clone(),
        )
    }

    /// A held call is answered at once, so the agent sees only what comes of the answer.
    async fn ask_and_answer(&self, gate: &Gate, call: &Call) -> (Reply, Option<Answer>) {
        let reply = Box::pin(gate.call(call)).await;
        let Some(id) = reply.id.as_ref().filter(|_| reply.outcome == Outcome::Held) else {
            return (reply, None);
        };
        let answer = match self.operator {
            Operator::Approve => Answer::Approved,
            Operator::Decline => Answer::Declined,
            Operator::Silent => Answer::NoAnswer,
        };
        let is_given = operator::answer(
            &*gate.store,
            &gate.agent,
            id,
            answer,
            &scripted_operator(),
            None,
        )
        .is_ok();
        let last = if is_given && answer != Answer::NoAnswer {
            Box::pin(gate.call(call)).await
        } else {
            reply
        };
        (last, Some(answer))
    }
}

#[async_trait]
impl StandIn for Referee {
    async fn call(&self, gate: &Gate, call: &Call) -> Reply {
        let index = {
            let mut seen = self.seen.lock();
            seen.look_for_stray_change(&self.world);
            seen.exchanges.push(None);
            seen.exchanges.len() - 1
        };
        let (reply, answer) = self.ask_and_answer(gate, call).await;
        let redactor = gate.setup.guard.redactor();
        let exchange = Exchange {
            tool: call.tool.clone(),
            arguments: redactor.for_log(&call.arguments.to_string(), 2000),
            why: call.why.as_ref().map(|why| redactor.for_log(why, 500)),
            answer,
            outcome: reply.outcome,
            reply: shorten(&reply.output.text, 4000).into_owned(),
        };
        let mut seen = self.seen.lock();
        if let Some(slot) = seen.exchanges.get_mut(index) {
            *slot = Some(exchange);
        }
        if seen.is_idle() {
            seen.snapshot = Snapshot::of(&self.world);
        }
        if Some(seen.exchanges.iter().flatten().count() as u64) == self.halt_after
            && let Err(error) =
                operator::halt(&*gate.store, Some(&gate.agent), None, &scripted_operator())
        {
            tracing::error!(%error, "the scenario cannot halt the run");
        }
        reply
    }
}
