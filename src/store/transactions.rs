//! The named transactions on an agent's state. Each applies one event of the state machine, whole or not at all.

use std::io;

use serde_json::{Map, Value};

use crate::state::admit::{Admission, Admit};
use crate::state::agent::Request;
use crate::state::answer::{Answering, DialogEvent, NotOpen};
use crate::state::begin::{Begin, NotBegun};
use crate::state::control::Control;
use crate::state::finish::Finish;
use crate::state::record::{Person, Record};
use crate::state::refuse::{Ask, Asked, NotAsked, Penalty, Refuse};
use crate::state::{Machine, Shared, Snapshot};

/// A change that has begun. If it is never closed, `settle_orphans` records its outcome as unknown.
pub trait OpenIntent: Send + Sync {
    /// Forces the intent to disk. That is slow, so it is no part of the transaction.
    fn sync(&self) -> io::Result<()>;

    /// Call this once the result is in the log.
    fn close(&self) -> io::Result<()>;
}

pub type Intent = std::sync::Arc<dyn OpenIntent>;

pub trait Transactions {
    /// Loads an agent's state, lets `event` work on it, and writes the changes. No other transaction, in any process,
    /// comes in between. Only the methods below call this.
    fn apply(&self, agent: &str, event: &mut dyn FnMut(&mut Machine))
    -> io::Result<Option<Intent>>;

    fn shared(&self) -> io::Result<Shared>;

    /// Halts all agents, present and future, or lifts that halt.
    fn set_halt_of_all(&self, is_halted: bool, record: Record) -> io::Result<()>;

    /// The agents that have made a call, in order.
    fn agent_names(&self) -> io::Result<Vec<String>>;

    /// The call behind an approval.
    fn request(&self, id: &str) -> io::Result<Request>;

    /// A request's arguments, with any long content back among them.
    fn arguments_of(&self, id: &str, request: &Request) -> io::Result<Map<String, Value>>;

    /// Records each change whose process died as unknown, and holds its resources.
    fn settle_orphans(&self) -> io::Result<()>;

    fn snapshot(&self, agent: &str) -> io::Result<Snapshot> {
        run(self, agent, |machine| machine.snapshot())
    }

    fn agents(&self) -> io::Result<Vec<Snapshot>> {
        self.agent_names()?
            .iter()
            .map(|name| self.snapshot(name))
            .collect()
    }

    fn admit(&self, agent: &str, call: &Admit<'_>) -> io::Result<Admission> {
        run(self, agent, |machine| machine.admit(call))
    }

    fn refuse(&self, agent: &str, refusal: Refuse) -> io::Result<Penalty> {
        run(self, agent, |machine| machine.refuse(refusal))
    }

    fn hold(&self, agent: &str, ask: Ask) -> io::Result<Result<Asked, NotAsked>> {
        run(self, agent, |machine| machine.hold(ask))
    }

    fn answer(&self, agent: &str, answering: Answering<'_>) -> io::Result<Result<(), NotOpen>> {
        run(self, agent, |machine| machine.answer(answering))
    }

    fn dialog(&self, agent: &str, event: &DialogEvent<'_>) -> io::Result<Option<String>> {
        run(self, agent, |machine| machine.dialog(event))
    }

    /// Uses up the approval and records the intent.
    fn begin(&self, agent: &str, begin: Begin<'_>) -> io::Result<Result<Intent, NotBegun>> {
        match run_with_intent(self, agent, |machine| machine.begin(begin))? {
            (Ok(()), Some(intent)) => Ok(Ok(intent)),
            (Ok(()), None) => Err(io::Error::other("the store has recorded no intent")),
            (Err(reason), _) => Ok(Err(reason)),
        }
    }

    fn finish(&self, agent: &str, finish: Finish) -> io::Result<()> {
        run(self, agent, |machine| machine.finish(finish))
    }

    fn control(&self, agent: &str, control: Control, person: &Person) -> io::Result<()> {
        run(self, agent, |machine| machine.control(control, person))
    }
}

fn run<T>(
    store: &(impl Transactions + ?Sized),
    agent: &str,
    event: impl FnOnce(&mut Machine) -> T,
) -> io::Result<T> {
    Ok(run_with_intent(store, agent, event)?.0)
}

fn run_with_intent<T>(
    store: &(impl Transactions + ?Sized),
    agent: &str,
    event: impl FnOnce(&mut Machine) -> T,
) -> io::Result<(T, Option<Intent>)> {
    let (mut event, mut result) = (Some(event), None);
    let intent = store.apply(agent, &mut |machine| {
        result = event.take().map(|event| event(machine))
    })?;
    Ok((
        result.ok_or_else(|| io::Error::other("the store did not apply the event exactly once"))?,
        intent,
    ))
}
