//! The end of a call: what the agent is told, and what the log keeps.

use std::io;

use super::call::{Question, Reply};
use super::fault::Fault;
use super::refusal::{Refusal, penalty_text};
use super::signal::{self, Directive, Signal};
use super::step::Step;
use super::tool::Output;
use super::trail::Trail;
use crate::effect::text::{cut, size};
use crate::effect::{Class, Outcome, Verb};
use crate::state::agent::{Cause, Halt, Hold};
use crate::state::finish::Finish;
use crate::state::record::{Event, Record};
use crate::state::refuse::Refuse;
use crate::store::random_id;

/// A signal must arrive whole, however small the limit on output.
const ROOM_FOR_A_SIGNAL: usize = 4000;

pub(super) enum End {
    Ran(Output),
    Refused(Refusal),
    Held(Refusal, Option<Question>),
    Fault(Fault),
}

enum Told {
    Result(Outcome, Output),
    Refusal(Refusal),
}

fn upstream_halt(id: &str, signal: &Signal) -> Halt {
    Halt {
        cause: Cause::Upstream,
        id: id.into(),
        reason: format!("the target has halted this run: `{}`.", signal.line),
    }
}

impl Step<'_> {
    /// Holds what was denied. Returns what that has cost the run, in words.
    pub fn record_denial(&self, hold: Hold, is_offence: bool) -> io::Result<String> {
        let halts_run = self.gate.setup.policy.approval.halt_on_refusal;
        Ok(penalty_text(&self.gate.store.refuse(
            &self.gate.agent,
            Refuse::Deny {
                hold,
                is_offence,
                halts_run,
            },
        )?))
    }

    /// Redacts, bounds and records.
    pub fn finish(&self, mut trail: Trail, end: End) -> Reply {
        match self.conclude(&mut trail, end) {
            Ok((reply, Ok(()))) => reply,
            // The call has run, so the agent must hear of it. The intent stays open, and the log will say "unknown".
            Ok((mut reply, Err(error))) if trail.has_begun => {
                reply.output.text += &format!(
                    "\nThe audit log could not take this result ({error}). Tell the user."
                );
                reply
            }
            Ok((_, Err(error))) | Err(error) => Reply::broken(&error),
        }
    }

    /// The reply, and whether it is on record.
    fn conclude(&self, trail: &mut Trail, end: End) -> io::Result<(Reply, io::Result<()>)> {
        let (id, policy, redactor) = (
            random_id(6)?,
            &self.gate.setup.policy,
            self.gate.setup.guard.redactor(),
        );
        let mut finish = Finish {
            informed: Some(self.call.informed),
            ..Finish::default()
        };
        let (told, question) = match end {
            End::Ran(output) => {
                self.note_reads(trail);
                (
                    Told::Result(
                        if output.failed {
                            Outcome::Failed
                        } else {
                            Outcome::Ran
                        },
                        output,
                    ),
                    None,
                )
            }
            End::Refused(refusal) => (Told::Refusal(refusal), None),
            End::Held(refusal, question) => (Told::Refusal(refusal), question),
            End::Fault(fault) => (self.explain(trail, fault, &id, &mut finish)?, None),
        };
        let heard = std::mem::take(&mut *self.context.heard.lock());
        let mut record = trail.to_record();
        let first_line = |text: &str| redactor.for_log(text.lines().next().unwrap_or(""), 300);
        let (outcome, mut output, signal_id) = match told {
            Told::Result(outcome, mut output) => {
                record.exit_status = output.exit_status;
                let is_plain_read =
                    outcome == Outcome::Ran && record.class == Some(Class::ReadOnly);
                record.result = Some(if is_plain_read {
                    size(output.text.len() as u64)
                } else {
                    first_line(&output.text)
                });
                let strictest = heard.iter().max_by_key(|signal| signal.directive);
                if let Some(signal) = strictest {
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
                }
                (outcome, output, strictest.map(|_| id.clone()))
            }
            Told::Refusal(refusal) => {
                record.result = Some(first_line(&refusal.text));
                (record.id, record.rule) = (Some(refusal.id.clone()), Some(refusal.rule));
                let line = signal::line(
                    refusal.directive,
                    &refusal.reason,
                    &refusal.id,
                    refusal.outcome,
                    &policy.name,
                );
                (
                    refusal.outcome,
                    format!("{line}\nNot run: {}{}", refusal.text, trail.aside).into(),
                    Some(refusal.id),
                )
            }
        };
        if !output.masked {
            output.text = redactor.mask_owned(output.text);
        }
        bound(
            &mut output.text,
            policy.limits.output_bytes.max(if signal_id.is_some() {
                ROOM_FOR_A_SIGNAL
            } else {
                0
            }),
        );
        record.outcome = Some(outcome);
        record.event = if trail.intent.is_some() {
            Event::Result
        } else {
            Event::Call
        };
        let reply = Reply {
            output,
            outcome,
            class: record.class.unwrap_or(Class::WorldAffecting),
            rule: record.rule.clone().unwrap_or_default(),
            steps_left: self.steps_left,
            id: signal_id,
            question,
        };
        add_signals(&mut finish, &record, &heard, &id);
        Ok((
            reply,
            self.record_result(
                trail,
                Finish {
                    record,
                    untrusted_source: self.context.untrusted.lock().take(),
                    ..finish
                },
            ),
        ))
    }

    pub fn record_result(&self, trail: &mut Trail, finish: Finish) -> io::Result<()> {
        self.gate.store.finish(&self.gate.agent, finish)?;
        if let Some(Err(error)) = trail.intent.take().map(|intent| intent.close()) {
            tracing::warn!(%error, "cannot remove the marker of a finished change");
        }
        Ok(())
    }

    /// The agent gets to see what was read, which may be an untrusted source.
    fn note_reads(&self, trail: &Trail) {
        for effect in trail
            .effects
            .iter()
            .filter(|effect| effect.verb == Verb::Read)
        {
            self.context.saw(trail.record.target.as_deref(), effect);
        }
    }

    /// Turns a fault into what the agent is told, and into what the run must remember.
    fn explain(
        &self,
        trail: &mut Trail,
        fault: Fault,
        id: &str,
        finish: &mut Finish,
    ) -> io::Result<Told> {
        let deny = |trail: &Trail, rule: &str, text: String, upstream: bool| {
            let hold = Hold {
                upstream,
                ..self.new_hold(trail, id, Outcome::Denied, &trail.changes())
            };
            let penalty = self.record_denial(hold, trail.record.offence == Some(true))?;
            io::Result::Ok(Refusal::deny(
                Outcome::Denied,
                id,
                rule,
                format!("{text}\nStop and tell the user. Do not try another way.{penalty}"),
            ))
        };
        let failed = |text: String| Told::Result(Outcome::Failed, text.into());
        Ok(match fault {
            Fault::Invalid(text) => {
                trail.record.rule = Some("invalid".into());
                failed(format!("Not run: {text}{}", trail.aside))
            }
            Fault::Stale(text) | Fault::Outdated(text) => failed(text),
            Fault::Failed(text) | Fault::Target(_, text) => {
                self.note_reads(trail);
                failed(text)
            }
            Fault::Partial(text) => {
                self.note_reads(trail);
                trail.record.partial = Some(true);
                failed(text)
            }
            Fault::Unknown(text) => {
                self.note_reads(trail);
                finish.unknown = Some(self.new_hold(trail, id, Outcome::Unknown, &trail.changes()));
                let next = "It may have taken effect. Check with a read before you do more, and tell the user.";
                Told::Result(
                    Outcome::Unknown,
                    format!("Outcome unknown: {text}\n{next}").into(),
                )
            }
            Fault::Capped(text) => Told::Refusal(deny(trail, "max-rows", text, false)?),
            Fault::Upstream(signal) if signal.directive == Directive::Halt => Told::Refusal(
                self.gate
                    .halted(finish.halt.insert(upstream_halt(id, &signal))),
            ),
            Fault::Upstream(signal) => {
                let refusal = deny(
                    trail,
                    "upstream-deny",
                    format!("the target refuses agents: `{}`.", signal.line),
                    true,
                )?;
                Told::Refusal(Refusal {
                    reason: signal.reason.unwrap_or_else(|| "other".into()),
                    ..refusal
                })
            }
            Fault::Stopped(text) => match self.stopping_halt() {
                Ok(Some(halt)) => Told::Refusal(self.gate.halted(&Halt {
                    reason: format!("{} As for this call, {text}.", halt.reason),
                    ..halt
                })),
                Ok(None) | Err(_) => failed(format!("Cancelled: {text}.")),
            },
        })
    }
}

/// A target's signal bears on the rest of the run, even if it arrives after the change was made.
fn add_signals(finish: &mut Finish, call: &Record, heard: &[Signal], id: &str) {
    for signal in heard {
        finish.signals.push(Record {
            event: Event::Signal,
            agent: call.agent.clone(),
            run: call.run.clone(),
            target: call.target.clone(),
            step: call.step,
            rule: Some(signal.directive.to_string()),
            action: Some(signal.line.clone()),
            ..Record::default()
        });
        match signal.directive {
            Directive::Throttle => finish.is_throttled = true,
            Directive::Halt => {
                finish.halt.get_or_insert_with(|| upstream_halt(id, signal));
            }
            Directive::Warn | Directive::Deny => {}
        }
    }
}

fn bound(text: &mut String, limit: usize) {
    if text.len() > limit {
        let note = format!(
            "\n[cut: {} in all; narrow the call to see the rest]",
            size(text.len() as u64)
        );
        text.truncate(cut(text, limit.saturating_sub(note.len())).len());
        text.push_str(&note);
    }
}
