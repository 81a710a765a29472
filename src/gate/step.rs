//! What stays the same while one call passes the gate, and how it gets in.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::context::Context;
use super::fault::Fault;
use super::handle::Gate;
use super::trail::Trail;
use crate::effect::text::shorten;
use crate::effect::{Effect, Outcome};
use crate::policy::Decision;
use crate::state::admit::{Admit, Barrier, PolicyInForce, RunLimits};
use crate::state::agent::{Approval, Halt, Hold};
use crate::state::record::Record;
use crate::state::{SECOND, Snapshot, holds};
use crate::store::{now, random_id};

const HALT_POLL: Duration = Duration::from_millis(100);
/// How long stopped work may take to wind up before it is dropped.
const GRACE: Duration = Duration::from_millis(800);

pub(super) struct Step<'a> {
    pub gate: &'a Gate,
    pub call: &'a Call,
    pub caller: Caller,
    pub context: Arc<Context>,
    pub run: String,
    /// 0 for a call that costs no step, or is turned away.
    pub number: u64,
    pub steps_left: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    Agent,
    /// With an undo. No tool leads to this.
    Operator,
}

#[derive(PartialEq)]
pub(super) enum Cost {
    Step,
    Free,
}

/// A call that has been counted against its run.
pub(super) struct Admitted {
    pub state: Snapshot,
    /// The open or answered approval of this very call.
    pub approval: Option<Approval>,
    pub barrier: Option<Barrier>,
}

impl<'a> Step<'a> {
    pub fn admit(
        gate: &'a Gate,
        call: &'a Call,
        cost: Cost,
    ) -> io::Result<(Self, Trail, Admitted)> {
        let (setup, policy, guard) = (&gate.setup, &gate.setup.policy, &gate.setup.guard);
        // It may quote a line of the policy, such as one with a password.
        let error = setup
            .reload_error
            .lock()
            .as_ref()
            .map(|error| guard.redactor().for_log(error, 500));
        let denies = |hold: &Hold| {
            guard
                .judge(&hold.tool, hold.target.as_deref(), &hold.effects)
                .decision
                == Decision::Deny
        };
        let admit = Admit {
            digest: &call.digest,
            is_free: cost == Cost::Free,
            limits: RunLimits {
                steps: policy.limits.steps,
                calls_per_minute: policy.limits.calls_per_minute,
                repeats: policy.limits.repeats,
                idle: policy.limits.idle_seconds.saturating_mul(SECOND),
                pauses: policy.approval.pause_run,
            },
            policy: PolicyInForce {
                name: &policy.name,
                hash: &setup.policy_hash,
                error: error.as_deref(),
                denies: &denies,
            },
            fresh_id: &random_id(6)?,
        };
        // The first use of the redactor may run `ssh -G`, which must not happen under the store's lock.
        let redactor = guard.redactor();
        let admission = gate.store.admit(&gate.agent, &admit)?;
        if admission.is_new_run {
            gate.prune_later();
        }
        let (state, approval) = (admission.snapshot, admission.approval);
        // A follow-up belongs to the run in which its call was held.
        let run = approval
            .as_ref()
            .filter(|approval| !approval.told)
            .map_or(&state.agent.run.id, |approval| &approval.run)
            .clone();
        let record = Record {
            agent: Some(gate.agent.clone()),
            run: Some(run.clone()),
            step: admission.step,
            tool: Some(call.tool.clone()),
            why: call.why.as_ref().map(|why| redactor.for_log(why, 500)),
            arguments: Some(redactor.for_log(&call.arguments.for_log(), 4000)),
            ..Record::default()
        };
        let step = Self {
            gate,
            call,
            caller: Caller::Agent,
            context: Context::new(
                guard.clone(),
                &call.tool,
                state.agent.clone(),
                Some(gate.store.clone()),
                call.cancel.child_token(),
            ),
            run,
            number: admission.step.unwrap_or(0),
            steps_left: admission.steps_left,
        };
        Ok((
            step,
            Trail::new(guard.clone(), record),
            Admitted {
                state,
                approval,
                barrier: admission.barrier,
            },
        ))
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        self.gate.store.snapshot(&self.gate.agent)
    }

    /// The halt that ends this call even while it is under way.
    pub fn stopping_halt(&self) -> io::Result<Option<Halt>> {
        match self.caller {
            Caller::Agent => Ok(self
                .snapshot()?
                .halt
                .filter(|halt| halt.cause.stops_everything())),
            Caller::Operator => Ok(None),
        }
    }

    /// Waits for work, and tells it to stop when the run is halted. `None` if it did not, and had to be dropped.
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let stopped = async {
            while self
                .context
                .stop
                .run_until_cancelled(tokio::time::sleep(HALT_POLL))
                .await
                .is_some()
            {
                if self.stopping_halt().is_ok_and(|halt| halt.is_some()) {
                    self.context.stop.cancel();
                }
            }
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = stopped => None,
        }
    }

    /// Like [`Self::watch`], for work that changes nothing.
    pub async fn look<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.watch(self.context.unless_stopped(work))
            .await
            .unwrap_or_else(|| Err(Fault::Stopped("it was stopped".into())))
    }

    pub fn new_hold(&self, trail: &Trail, id: &str, outcome: Outcome, effects: &[Effect]) -> Hold {
        let (since, seconds) = (now(), self.gate.setup.policy.limits.hold_seconds);
        Hold {
            id: id.into(),
            step: self.number,
            tool: self.call.tool.clone(),
            target: trail.record.target.clone(),
            digest: self.call.digest.clone(),
            action: shorten(
                trail.record.action.as_deref().unwrap_or(&self.call.tool),
                300,
            )
            .into_owned(),
            outcome,
            upstream: false,
            final_word: false,
            since,
            until: since.saturating_add(seconds.saturating_mul(SECOND)),
            effects: holds::outermost(effects).into(),
        }
    }
}
