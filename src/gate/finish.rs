//! The end of a call: what the agent is told, and what the log keeps.

use std::io;

use super::signal::{self, Directive};
use super::step::{End, Refusal, Step};
use super::{Fault, Output, Reply, desk};
use crate::effect::text::{cut, size};
use crate::effect::{Class, Outcome, Verb};
use crate::store::agent::{Cause, Halt, Hold};
use crate::store::flight::Flight;
use crate::store::record::{Event, Record};
use crate::store::{SECOND, now, random_id};

impl Step<'_> {
    /// Turns a fault into what the agent is told.
    fn explain(&mut self, fault: Fault) -> io::Result<Result<(Outcome, Output), Refusal>> {
        let id = random_id(6)?;
        let refuse = |rule: &str, text: String, upstream: bool| {
            let hold = Hold { upstream, ..self.new_hold(&id, Outcome::Denied, &self.changes()) };
            let halted = self.register(&mut self.gate.store.lock()?, &id, Some(hold), None)?;
            io::Result::Ok(Refusal::deny(
                Outcome::Denied,
                &id,
                rule,
                format!("{text}\nStop and tell the user. Do not try another way.{halted}"),
            ))
        };
        Ok(match fault {
            Fault::Invalid(text) => {
                self.verdict.rule = "invalid".into();
                Ok((Outcome::Failed, format!("Not run: {text}").into()))
            }
            Fault::Failed(text) | Fault::Stale(text) => Ok((Outcome::Failed, text.into())),
            Fault::Unknown(text) => {
                let hold = self.new_hold(&id, Outcome::Unknown, &self.changes());
                self.gate.store.lock()?.update(&self.gate.agent, |agent| agent.holds.push(hold))?;
                Ok((Outcome::Unknown, format!("Outcome unknown: {text}\nIt may have taken effect. Check with a read before you do more, and tell the user.").into()))
            }
            Fault::Capped(text) => Err(refuse("max-rows", text, false)?),
            Fault::Upstream(signal) if signal.directive == Directive::Halt => {
                let halt = Halt {
                    cause: Cause::Upstream,
                    id,
                    reason: format!("the target has halted this run: `{}`.", signal.line),
                };
                desk::impose(&mut self.gate.store.lock()?, &self.gate.agent, halt.clone(), None)?;
                Err(self.gate.halted(&halt))
            }
            Fault::Upstream(signal) => {
                let refusal = refuse("upstream-deny", format!("the target refuses agents: `{}`.", signal.line), true)?;
                Err(Refusal { reason: signal.reason.unwrap_or_else(|| "other".into()), ..refusal })
            }
            Fault::Stopped(text) => match self.stopping_halt()? {
                Some(halt) => Err(self
                    .gate
                    .halted(&Halt { reason: format!("{} As for this call, {text}.", halt.reason), ..halt })),
                None => Ok((Outcome::Failed, format!("Cancelled: {text}.").into())),
            },
        })
    }

    /// Redacts, bounds and records.
    pub fn finish(mut self, end: End) -> io::Result<Reply> {
        let reached_target = matches!(end, End::Ran(_) | End::Fault(Fault::Failed(_) | Fault::Unknown(_)));
        let (result, question) = match end {
            End::Ran(output) => (Ok((if output.failed { Outcome::Failed } else { Outcome::Ran }, output)), None),
            End::Refused(refusal) => (Err(refusal), None),
            End::Held(refusal, question) => (Err(refusal), question),
            End::Fault(fault) => (self.explain(fault)?, None),
        };
        let (policy, redactor) = (&self.gate.setup.policy, self.gate.setup.redactor());
        let mut record = self.filled_record();
        let heard = std::mem::take(&mut *self.context.heard.lock());
        let (outcome, mut output, id) = match result {
            Ok((outcome, mut output)) => {
                let is_plain_read = outcome == Outcome::Ran && self.verdict.class == Class::ReadOnly;
                record.result = Some(if is_plain_read {
                    size(output.text.len() as u64)
                } else {
                    redactor.for_log(output.text.lines().next().unwrap_or_default(), 300)
                });
                let id = heard.iter().max_by_key(|signal| signal.directive).map(|signal| {
                    let id = random_id(6)?;
                    let line = signal::line(
                        signal.directive,
                        signal.reason.as_deref().unwrap_or("other"),
                        &id,
                        outcome,
                        &policy.name,
                    );
                    output.text = format!(
                        "{line}\nThe target said `{}`. Pass this on to the user.\n{}",
                        signal.line, output.text
                    );
                    output.masked = false;
                    io::Result::Ok(id)
                });
                (outcome, output, id.transpose()?)
            }
            Err(refusal) => {
                record.result = Some(redactor.for_log(refusal.text.lines().next().unwrap_or_default(), 300));
                (record.id, record.rule) = (Some(refusal.id.clone()), Some(refusal.rule));
                let line = signal::line(refusal.directive, &refusal.reason, &refusal.id, refusal.outcome, &policy.name);
                (refusal.outcome, format!("{line}\nNot run: {}", refusal.text).into(), Some(refusal.id))
            }
        };
        if !output.masked {
            output.text = redactor.mask_owned(output.text);
        }
        // A signal must arrive whole, however small the limit.
        bound(&mut output.text, policy.limits.output_bytes.max(if id.is_some() { 4000 } else { 0 }));
        if reached_target {
            self.effects
                .iter()
                .filter(|effect| effect.verb == Verb::Read)
                .for_each(|effect| self.context.saw(record.target.as_deref(), effect));
        }
        (record.outcome, record.event) =
            (Some(outcome), if self.flight.is_some() { Event::Result } else { Event::Call });
        let reply = Reply {
            output,
            outcome,
            class: self.verdict.class,
            rule: record.rule.clone().unwrap_or_default(),
            steps_left: self.steps_left,
            id,
            question,
        };
        match (self.write_down(record, &heard), self.flight.take()) {
            (Ok(()), flight) => flight.map_or(Ok(()), Flight::land).map(|()| reply),
            (Err(error), None) => Err(error),
            // The change has happened, so the agent must hear of it. The marker left behind makes the log say "unknown".
            (Err(error), Some(_)) => Ok(Reply {
                output: format!(
                    "{}\nThe audit log could not take this result ({error}). Tell the user.",
                    reply.output.text
                )
                .into(),
                ..reply
            }),
        }
    }

    fn write_down(&self, mut record: Record, heard: &[signal::Signal]) -> io::Result<()> {
        let mut locked = self.gate.store.lock()?;
        let source = self.context.untrusted.lock().take().filter(|_| self.agent.run.untrusted_source.is_none());
        let slow = heard.iter().any(|signal| signal.directive == Directive::Throttle);
        if source.is_some() || slow {
            locked.update(&self.gate.agent, |agent| {
                agent.run.untrusted_source = agent.run.untrusted_source.take().or(source);
                agent.run.slow_until = if slow { now() + 60 * SECOND } else { agent.run.slow_until };
            })?;
        }
        for signal in heard {
            let (agent, run, target) = (record.agent.clone(), record.run.clone(), record.target.clone());
            locked.append(Record {
                event: Event::Signal,
                agent,
                run,
                target,
                step: record.step,
                rule: Some(signal.directive.to_string()),
                action: Some(signal.line.clone()),
                ..Record::default()
            })?;
            // A halt that arrives after the change was made still stops what follows.
            if signal.directive == Directive::Halt {
                desk::impose(
                    &mut locked,
                    &self.gate.agent,
                    Halt {
                        cause: Cause::Upstream,
                        id: random_id(6)?,
                        reason: format!("the target has halted this run: `{}`.", signal.line),
                    },
                    None,
                )?;
            }
        }
        let (_, mut meter) = locked.agent(&self.gate.agent)?;
        record.unaware = (self.call.informed < meter.last_signal).then_some(true);
        if !matches!(record.outcome, Some(Outcome::Ran | Outcome::Failed | Outcome::Unknown))
            && record.unaware.is_none()
        {
            meter.last_signal = now();
            locked.save_meter(&self.gate.agent, &meter)?;
        }
        locked.append(record)
    }
}

fn bound(text: &mut String, limit: usize) {
    if text.len() > limit {
        let note = format!("\n[cut: {} in all; narrow the call to see the rest]", size(text.len() as u64));
        text.truncate(cut(text, limit.saturating_sub(note.len())).len());
        text.push_str(&note);
    }
}
