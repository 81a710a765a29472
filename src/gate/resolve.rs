//! The first stages: parsing a call, and finding what it really touches.

use super::fault::Fault;
use super::step::{Admitted, Step};
use super::tool::Plan;
use super::trail::Trail;
use crate::policy::Decision;
use crate::state::Snapshot;
use crate::state::agent::Approval;

/// A call whose effects are known, with the state that it is to be judged against.
pub(super) struct Resolved {
    pub plan: Plan,
    /// What its target's name leads to.
    pub address: Option<String>,
    pub state: Snapshot,
    /// The open or answered approval of this very call.
    pub approval: Option<Approval>,
    /// Why an earlier approval no longer applies.
    pub stale: Option<String>,
    pub pass: Pass,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    First,
    /// It is resolved for the second time, as the facts of the first were out of date.
    Refreshed,
    /// The plan applies what a command has staged.
    Staged,
    /// It was approved, but what was shown changed before it could run. It must ask, whatever the policy says.
    AfterStale,
}

impl Step<'_> {
    pub fn parse(&self, trail: &mut Trail) -> Result<Plan, Fault> {
        let plan = self
            .gate
            .setup
            .parse(&self.call.tool, &self.call.arguments)?;
        trail.note_plan(&plan);
        if self.gate.setup.policy.require_why && self.call.why.is_none() {
            return Err(Fault::Invalid(
                "this policy needs a reason for each call; repeat it with `why`".into(),
            ));
        }
        Ok(plan)
    }

    pub async fn resolve(
        &self,
        trail: &mut Trail,
        plan: Plan,
        Admitted {
            state, approval, ..
        }: Admitted,
    ) -> Result<Resolved, Fault> {
        let mut call = Resolved {
            plan,
            address: None,
            state,
            approval,
            stale: None,
            pass: Pass::First,
        };
        // What is denied on its face never reaches the target.
        if self
            .assess(trail, &call.plan, &call.state.agent, call.approval.as_ref())
            .verdict
            .decision
            == Decision::Deny
        {
            return Ok(call);
        }
        let Plan {
            action,
            effects,
            target,
            ..
        } = &mut call.plan;
        let look_up = async {
            action.resolve(effects, &self.context).await?;
            self.gate.setup.address(target.as_deref()).await
        };
        call.address = self.look(look_up).await?;

        // The question was about a command's changes. Those are applied, and the command does not run again.
        if let Some(approval) = call.approval.as_ref().filter(|approval| approval.staged) {
            let saved = self.gate.store.request(&approval.id)?.saved;
            let saved = saved.ok_or_else(|| {
                Fault::Failed(format!(
                    "the saved changes of approval {} are gone",
                    approval.id
                ))
            })?;
            match call.plan.action.restore(&saved, &self.context).await {
                Ok(plan) => (call.plan, call.pass) = (plan, Pass::Staged),
                Err(Fault::Stale(reason)) => call.stale = Some(reason),
                Err(fault) => return Err(fault),
            }
        }
        Ok(call)
    }

    /// The same call against the run's present state.
    pub fn refresh(&self, call: Resolved) -> Result<Resolved, Fault> {
        let state = self.snapshot()?;
        let approval = call
            .approval
            .and_then(|approval| state.agent.approval(&approval.id).cloned());
        Ok(Resolved {
            state,
            approval,
            ..call
        })
    }

    /// A command's changes start afresh: an approval to run it is no approval of what it came up with.
    pub fn resolve_staged(&self, plan: Plan, stale: Option<String>) -> Result<Resolved, Fault> {
        Ok(Resolved {
            plan,
            address: None,
            state: self.snapshot()?,
            approval: None,
            stale,
            pass: Pass::Staged,
        })
    }

    pub async fn resolve_again(
        &self,
        trail: &mut Trail,
        pass: Pass,
        stale: Option<String>,
    ) -> Result<Resolved, Fault> {
        let plan = self.parse(trail)?;
        let admitted = Admitted {
            state: self.snapshot()?,
            approval: None,
            barrier: None,
        };
        Ok(Resolved {
            stale,
            pass,
            ..self.resolve(trail, plan, admitted).await?
        })
    }
}
