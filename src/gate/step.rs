//! One call on its way through the gate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::holds::{self, Clash};
use super::signal::Directive;
use super::{Call, Context, Fault, Gate, Output, Permit, Plan, Question, blocking, desk, halt_of};
use crate::effect::text::{count, shorten};
use crate::effect::{Class, Effect, Outcome};
use crate::policy::{Decision, Verdict};
use crate::store::agent::{Agent, Approval, ApprovalState, Cause, Halt, Hold};
use crate::store::flight::{Flight, Orphan};
use crate::store::journal::Entry;
use crate::store::record::{Event, LoggedEffect, Record};
use crate::store::{Locked, SECOND, now, random_id};

const HALT_POLL: Duration = Duration::from_millis(100);
/// How long stopped work may take to wind up before it is dropped.
const GRACE: Duration = Duration::from_millis(800);
pub const LOGGED_EFFECTS: usize = 50;

pub(super) enum End {
    Ran(Output),
    Refused(Refusal),
    Held(Refusal, Option<Question>),
    Fault(Fault),
}

pub(super) struct Refusal {
    pub outcome: Outcome,
    pub directive: Directive,
    pub reason: String,
    pub id: String,
    pub rule: String,
    pub text: String,
}

impl Refusal {
    pub fn deny(outcome: Outcome, id: &str, rule: &str, text: String) -> Self {
        Self { outcome, directive: Directive::Deny, reason: "other".into(), id: id.into(), rule: rule.into(), text }
    }
}

pub(super) struct Step<'a> {
    pub gate: &'a Gate,
    pub call: &'a Call,
    pub context: Arc<Context>,
    pub agent: Arc<Agent>,
    pub approval: Option<Approval>,
    pub verdict: Verdict,
    pub clash: Option<Clash>,
    pub record: Record,
    pub steps_left: u64,
    /// Why an earlier approval no longer applies.
    pub stale: Option<String>,
    grant: Option<String>,
    pub effects: Vec<Effect>,
    pub flight: Option<Flight>,
}

impl<'a> Step<'a> {
    pub fn admit(gate: &'a Gate, call: &'a Call, free: bool) -> io::Result<(Self, Option<Refusal>)> {
        let admission = gate.admit(call, free)?;
        let redactor = gate.setup.redactor();
        let record = Record {
            agent: Some(gate.agent.clone()),
            run: Some(
                admission
                    .approval
                    .as_ref()
                    .filter(|approval| !approval.told)
                    .map_or(&admission.agent.run.id, |approval| &approval.run)
                    .clone(),
            ),
            step: admission.step,
            tool: Some(call.tool.clone()),
            why: call.why.as_ref().map(|why| redactor.for_log(why, 500)),
            arguments: Some(redactor.for_log(&call.arguments.for_log(), 4000)),
            ..Record::default()
        };
        let context = Context::new(gate.setup.clone(), &call.tool, admission.agent.clone(), call.cancel.child_token());
        let mut step = Self {
            gate,
            call,
            context,
            agent: admission.agent,
            approval: admission.approval,
            verdict: Verdict::allowing(Class::ReadOnly),
            clash: None,
            record,
            steps_left: admission.steps_left,
            stale: None,
            grant: None,
            effects: Vec::new(),
            flight: None,
        };
        // The record of a halted call still says what was tried.
        if admission.refusal.is_some()
            && let Ok(plan) = gate.setup.parse(&call.tool, &call.arguments)
        {
            step.describe(&plan);
            step.judge(&plan);
        }
        Ok((step, admission.refusal))
    }

    pub fn parse(&mut self) -> Result<Plan, Fault> {
        let plan = self.gate.setup.parse(&self.call.tool, &self.call.arguments)?;
        self.describe(&plan);
        if self.gate.setup.policy.require_why && self.call.why.is_none() {
            return Err(Fault::Invalid("this policy needs a reason for each call; repeat it with `why`".into()));
        }
        Ok(plan)
    }

    fn describe(&mut self, plan: &Plan) {
        self.record.action = Some(self.gate.setup.redactor().for_log(&plan.summary, 2000));
        self.record.target.clone_from(&plan.target);
    }

    pub async fn resolve(&mut self, plan: &mut Plan) -> Result<(), Fault> {
        self.watch(self.context.unless_stopped(plan.action.resolve(&mut plan.effects, &self.context))).await?;
        if let Some(approval) = self.approval.as_ref().filter(|approval| plan.action.stages() && approval.staged) {
            let saved = self.gate.store.request(&approval.id)?.saved.unwrap_or_default();
            match plan.action.restore(&saved, &self.context).await {
                Ok(effects) => plan.effects = effects,
                Err(Fault::Stale(reason)) => self.stale = Some(reason),
                Err(fault) => return Err(fault),
            }
        }
        if plan.effects != self.effects {
            self.judge(plan);
        }
        Ok(())
    }

    pub async fn stage(&mut self, plan: &mut Plan) -> Result<(), Fault> {
        // An approval to try the call is no approval of what the try comes up with.
        if let Some(approval) = self.approval.take().filter(|approval| approval.state == ApprovalState::Approved) {
            self.use_up(&mut self.gate.store.lock()?, &approval)?;
        }
        plan.effects = self.watch(plan.action.stage(self.permit())).await?;
        self.agent = self.gate.store.lock()?.agent(&self.gate.agent)?.0;
        self.judge(plan);
        Ok(())
    }

    /// The policy's verdict, made stricter by what this run has met.
    pub fn judge(&mut self, plan: &Plan) -> Decision {
        let mut verdict = self.gate.setup.judge(&self.call.tool, plan.target.as_deref(), &plan.effects);
        let own = self.approval.as_ref().map(|approval| approval.id.as_str());
        self.clash = holds::clash(&self.agent, self.call, &plan.effects, own);
        let mut grantable = verdict.decision == Decision::Ask;
        let mut ask = |rule: &str, effect: &Effect, reason: &dyn Fn() -> String| {
            grantable = false;
            verdict.raise(Decision::Ask, rule, effect, reason);
        };
        if let Some(Clash { hold, touched, .. }) = &self.clash {
            for effect in touched {
                ask("hold", effect, &|| format!("{effect} touches what step {} held", hold.step));
            }
        }
        // What a staged call reads, it may obey at once.
        let source = self.agent.run.untrusted_source.clone().or_else(|| self.context.untrusted.lock().clone());
        if let Some(source) = source.filter(|_| !plan.action.stages()) {
            plan.effects.iter().filter(|effect| effect.changes()).for_each(|effect| {
                ask("untrusted-source", effect, &|| format!("this run has read the untrusted source {source}"))
            });
        }
        self.grant = holds::grant_for(&self.agent, &self.call.tool, &verdict)
            .filter(|_| grantable)
            .map(|grant| grant.id.clone());
        (self.verdict, self.effects) = (verdict, plan.effects.clone());
        self.verdict.decision
    }

    pub fn needs_person(&self) -> bool {
        self.verdict.decision == Decision::Ask && (self.grant.is_none() || self.approval.is_some())
    }

    pub fn is_follow_up(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| !approval.told)
    }

    /// Waits for work, and stops it when the run is halted.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let mut work = std::pin::pin!(work);
        let stopped = async {
            while self.context.stop.run_until_cancelled(tokio::time::sleep(HALT_POLL)).await.is_some() {
                if self.stopping_halt().is_ok_and(|halt| halt.is_some()) {
                    self.context.stop.cancel();
                }
            }
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            result = &mut work => result,
            () = stopped => Err(match self.flight {
                Some(_) => Fault::Unknown("it was stopped while under way".into()),
                None => Fault::Stopped("it was stopped".into()),
            }),
        }
    }

    pub fn stopping_halt(&self) -> io::Result<Option<Halt>> {
        let mut locked = self.gate.store.lock()?;
        let (agent, _) = locked.agent(&self.gate.agent)?;
        Ok(halt_of(&locked, &agent).filter(stops_all))
    }

    /// Uses up the approval and writes the intent, as one step. `None` means that the run's state has moved on, and
    /// the call has been judged again.
    pub async fn record_intent(&mut self, plan: &Plan) -> Result<Option<Permit>, Fault> {
        self.context.check_stop()?;
        if self.verdict.class == Class::ReadOnly && self.verdict.decision == Decision::Allow {
            return Ok(Some(self.permit()));
        }
        let unsynced = {
            let mut locked = self.gate.store.lock()?;
            let (agent, mut meter) = locked.agent(&self.gate.agent)?;
            if halt_of(&locked, &agent).is_some_and(|halt| stops_all(&halt)) {
                return Err(Fault::Stopped("it was stopped before it changed anything".into()));
            }
            if !Arc::ptr_eq(&agent, &self.agent) {
                let (before, approved) = (
                    (self.verdict.decision, self.grant.clone()),
                    self.approval.as_ref().map(|approval| approval.id.clone()),
                );
                self.approval = approved.as_ref().and_then(|id| agent.approval(id)).cloned();
                self.agent = agent;
                if approved.is_some() && self.approval.is_none() {
                    return Err(Fault::Failed(
                        "the approval has just been used by another call, or has expired; it works once".into(),
                    ));
                }
                let withdrawn =
                    self.approval.as_ref().is_some_and(|approval| approval.state != ApprovalState::Approved);
                if (self.judge(plan), self.grant.clone()) != before || (withdrawn && self.needs_person()) {
                    return Ok(None);
                }
            }
            if self.verdict.class != Class::ReadOnly && !meter.last_changed {
                meter.last_changed = true;
                locked.save_meter(&self.gate.agent, &meter)?;
            }
            if let Some(approval) = self.approval.take() {
                self.record.id = Some(approval.id.clone());
                self.use_up(&mut locked, &approval)?;
            } else if let Some(id) = &self.grant {
                (self.record.id, self.verdict.rule) = (Some(id.clone()), "grant".into());
                locked.update(&self.gate.agent, |agent| {
                    agent
                        .grants
                        .iter_mut()
                        .filter(|grant| grant.id == *id)
                        .for_each(|grant| grant.calls_left = grant.calls_left.map(|calls| calls.saturating_sub(1)))
                })?;
            }
            let intent = Record { event: Event::Intent, ..self.filled_record() };
            let lost = Record {
                event: Event::Result,
                outcome: Some(Outcome::Unknown),
                result: Some("the server ended before it recorded a result".into()),
                ..intent.clone()
            };
            let flight = locked.take_off(&Orphan {
                record: lost,
                hold: self.new_hold(&random_id(10)?, Outcome::Unknown, &self.changes()),
            })?;
            match locked.append_durable(intent) {
                Ok(unsynced) => {
                    self.flight = Some(flight);
                    unsynced
                }
                Err(error) => return Err(flight.land().err().unwrap_or(error).into()),
            }
        };
        blocking(|| Ok(unsynced.sync()?)).await?;
        self.context.check_stop()?;
        Ok(Some(self.permit()))
    }

    fn use_up(&self, locked: &mut Locked<'_>, approval: &Approval) -> io::Result<()> {
        locked.update(&self.gate.agent, |agent| {
            agent.approvals.retain(|other| other.id != approval.id);
            holds::release(agent, &approval.id, &approval.digest, &approval.effects);
        })
    }

    fn permit(&self) -> Permit {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let entry = match self.flight {
            Some(_) => Entry {
                agent: self.gate.agent.clone(),
                run: text(&self.record.run),
                step: self.record.step.unwrap_or(0),
                action: text(&self.record.action),
                policy: self.gate.setup.policy.path.clone(),
                target: self.record.target.clone(),
                ..Entry::default()
            },
            None => Entry::default(),
        };
        Permit::new(self.context.clone(), self.verdict.max_rows, self.gate.store.clone(), entry)
    }

    pub fn changes(&self) -> Vec<Effect> {
        self.effects.iter().filter(|effect| effect.changes()).cloned().collect()
    }

    pub fn new_hold(&self, id: &str, outcome: Outcome, effects: &[Effect]) -> Hold {
        let (since, seconds) = (now(), self.gate.setup.policy.limits.hold_seconds);
        let action = self.record.action.as_deref().map(|action| shorten(action, 300).into_owned()).unwrap_or_default();
        let until = since.saturating_add(seconds.saturating_mul(SECOND));
        Hold {
            id: id.into(),
            step: self.record.step.unwrap_or(0),
            tool: self.call.tool.clone(),
            digest: self.call.digest.clone(),
            action,
            outcome,
            upstream: false,
            final_word: false,
            since,
            until,
            effects: holds::outermost(effects).into(),
        }
    }

    /// Adds a hold, counts an offence and halts the run if that is due. Returns what to tell the agent of a halt.
    pub fn register(
        &self,
        locked: &mut Locked<'_>,
        id: &str,
        hold: Option<Hold>,
        approval: Option<Approval>,
    ) -> io::Result<String> {
        let offence = !self.is_follow_up() && self.clash.as_ref().is_some_and(|clash| clash.offence);
        let refused = hold.as_ref().is_some_and(|hold| hold.outcome == Outcome::Denied);
        let offences = locked.update(&self.gate.agent, |agent| {
            if let Some(mut hold) = hold {
                // The first refusal of a call stays the one that later calls are measured against.
                if let Some(old) =
                    agent.holds.iter().find(|old| old.digest == hold.digest && old.outcome != Outcome::Unknown)
                {
                    (hold.since, hold.step, hold.outcome) = (
                        old.since,
                        old.step,
                        if old.outcome == Outcome::Declined { old.outcome } else { hold.outcome },
                    );
                }
                agent.holds.retain(|old| old.digest != hold.digest);
                agent.holds.push(hold);
            }
            if let Some(approval) = approval {
                agent.approvals.retain(|old| old.digest != approval.digest);
                agent.approvals.push(approval);
            }
            agent.run.offences.extend(offence.then(|| id.to_owned()));
            agent.run.offences.len()
        })?;
        let halt = if refused && self.gate.setup.policy.approval.halt_on_refusal {
            Halt {
                cause: Cause::Refusal,
                id: id.into(),
                reason: format!(
                    "step {} was denied, and this policy halts the run at any refusal.",
                    self.record.step.unwrap_or(0)
                ),
            }
        } else if offence && offences >= desk::OFFENCES {
            Halt {
                cause: Cause::Offences,
                id: id.into(),
                reason: format!(
                    "this run's changes are halted, as it tried {} to repeat or get around a refusal. Reads still work.",
                    count(offences, "time")
                ),
            }
        } else {
            return Ok(warning(&locked.agent(&self.gate.agent)?.0, id));
        };
        let text = format!("\nAlso: {}", halt.reason);
        desk::impose(locked, &self.gate.agent, halt, None).map(|()| text)
    }

    pub fn filled_record(&self) -> Record {
        let mut record = self.record.clone();
        let redactor = self.gate.setup.redactor();
        let changes_first = self
            .effects
            .iter()
            .filter(|effect| effect.changes())
            .chain(self.effects.iter().filter(|effect| !effect.changes()));
        record.effects = changes_first
            .take(LOGGED_EFFECTS)
            .map(|effect| LoggedEffect {
                verb: effect.verb,
                resource: redactor.for_log(&effect.resource.to_string(), 500),
            })
            .collect();
        (record.class, record.rule) = (Some(self.verdict.class), Some(self.verdict.rule.clone()));
        if let Some(clash) = self.clash.as_ref().filter(|_| !self.is_follow_up() && self.record.id.is_none()) {
            (record.relation, record.after_step, record.offence) =
                (Some(clash.relation), Some(clash.hold.step), Some(clash.offence));
        }
        record
    }
}

fn stops_all(halt: &Halt) -> bool {
    !matches!(halt.cause, Cause::Budget | Cause::Offences)
}

/// What the refusal `id` has cost the run. It is read off the state, so that a dialog in between cannot lose it.
pub(super) fn warning(agent: &Agent, id: &str) -> String {
    match &agent.run.halt {
        Some(halt) if halt.id == id => format!("\nAlso: {}", halt.reason),
        _ if agent.run.offences.iter().any(|offence| offence == id) => {
            format!("\nThis repeats or gets around an earlier refusal. {} such calls halt the run.", desk::OFFENCES)
        }
        _ => String::new(),
    }
}
