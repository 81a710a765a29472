//! The gate's whole decision.

use std::io;

use super::call::{Call, Reply};
use super::commit::{Intent, Progress};
use super::fault::Fault;
use super::finish::End;
use super::handle::Gate;
use super::judge::Ruling;
use super::resolve::Resolved;
use super::step::{Admitted, Cost, Step};
use super::trail::Trail;
use crate::state::refuse::NotAsked;

impl Gate {
    /// admit → parse → resolve → decide → redact, bound and record
    pub(super) async fn pass(&self, call: &Call) -> io::Result<Reply> {
        let (step, mut trail, admitted) = Step::admit(self, call, Cost::Step)?;
        let end = step
            .enter(&mut trail, admitted)
            .await
            .unwrap_or_else(End::Fault);
        Ok(step.finish(trail, end))
    }
}

impl Step<'_> {
    async fn enter(&self, trail: &mut Trail, admitted: Admitted) -> Result<End, Fault> {
        let parsed = self.parse(trail);
        if let Some(barrier) = &admitted.barrier {
            // The record of a call that is turned away still says what was tried.
            if let Ok(plan) = parsed {
                self.assess(
                    trail,
                    &plan,
                    &admitted.state.agent,
                    admitted.approval.as_ref(),
                );
            }
            return Ok(End::Refused(self.gate.barred(barrier, &admitted.state)?));
        }
        if self
            .call
            .for_approval
            .as_ref()
            .is_some_and(|id| admitted.state.agent.approval(id).is_none())
        {
            return Err(Fault::Invalid(NotAsked::ApprovalGone.to_string()));
        }
        let resolved = self.resolve(trail, parsed?, admitted).await?;
        self.decide(trail, resolved).await
    }

    /// judge → (preview → hold) → record the intent → commit
    ///
    /// Everything that changes something comes through here: a tool's call, a command, the changes that the command
    /// staged, and an undo. Each stage takes what only the one before it can make, so none can be skipped. The gate
    /// never waits for a person: a held call ends here, and comes again once it is answered. An undo is the operator's
    /// own act, so `judge` clears it without the policy.
    pub async fn decide(&self, trail: &mut Trail, mut call: Resolved) -> Result<End, Fault> {
        loop {
            let cleared = match self.judge(trail, call) {
                Ruling::Refuse(judged, ground) => return self.refuse(trail, &judged, ground),
                Ruling::Run(cleared) => cleared,
                Ruling::Ask(mut judged) => {
                    // Also for an approved call: the approval stands only while a fresh preview shows the same.
                    let preview = Box::pin(self.preview(&mut judged)).await?;
                    match self.clear_by_approval(judged, &preview.fingerprint) {
                        Ok(cleared) => cleared,
                        Err(judged) => return self.hold(trail, &judged, preview),
                    }
                }
            };

            // The approval is used up here, in `Machine::begin`.
            let permitted = match self.record_intent(trail, cleared).await? {
                Intent::Recorded(permitted) => permitted,
                Intent::Halted(halt) => return Ok(End::Refused(self.gate.halted(&halt))),
                Intent::Outdated(refreshed) => {
                    call = refreshed;
                    continue;
                }
            };

            match self.commit(trail, permitted).await? {
                Progress::Done(output) => return Ok(End::Ran(output)),
                Progress::Again(next) => call = *next,
            }
        }
    }
}
