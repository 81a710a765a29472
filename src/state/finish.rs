//! The end of a call: its record, and what it has taught the run.

use super::agent::{Halt, Hold};
use super::machine::Machine;
use super::record::Record;
use super::time::SECOND;
use crate::effect::Outcome;

/// How long a target's `throttle` lasts.
const SLOW_TIME: u64 = 60 * SECOND;

#[derive(Default)]
pub struct Finish {
    pub record: Record,
    /// The agent could have seen the signals up to this time when it sent the call. `None` if it is no agent's.
    pub informed: Option<u64>,
    /// One for each signal from the target.
    pub signals: Vec<Record>,
    pub is_throttled: bool,
    /// The target's halt. One that arrives after the change was made still stops what follows.
    pub halt: Option<Halt>,
    pub untrusted_source: Option<String>,
    /// On what may or may not have changed.
    pub unknown: Option<Hold>,
}

impl Machine {
    pub fn finish(
        &mut self,
        Finish {
            mut record,
            informed,
            signals,
            is_throttled,
            halt,
            untrusted_source,
            unknown,
        }: Finish,
    ) {
        if untrusted_source.is_some() && self.agent.run.untrusted_source.is_none() {
            self.edit().run.untrusted_source = untrusted_source;
        }
        if is_throttled {
            self.edit().run.slow_until = self.now + SLOW_TIME;
        }
        if let Some(hold) = unknown {
            self.edit().holds.push(hold);
        }
        self.changes.records.extend(signals);
        if let Some(halt) = halt {
            self.impose(halt, None);
        }
        if informed.is_some_and(|time| time < self.changes.meter.last_signal) {
            record.unaware = Some(true);
        } else if record.outcome.is_some_and(Outcome::is_signal) {
            self.changes.meter.last_signal = self.now;
        }
        self.log(record);
    }
}
