//! The policy's verdict on a plan, made stricter by what the run has met.

use super::step::Step;
use super::tool::{Confinement, Plan};
use super::trail::Trail;
use crate::policy::{Decision, Verdict};
use crate::state::agent::{Agent, Approval};
use crate::state::holds::{self, Attempt, Clash};

pub(super) struct Assessment {
    pub verdict: Verdict,
    pub clash: Option<Clash>,
    /// It asks because of an earlier refusal or an untrusted source, which no grant may lift.
    pub is_special_case: bool,
    /// It comes for the answer to its own question, and so defies nobody.
    pub is_follow_up: bool,
}

impl Assessment {
    pub fn is_offence(&self) -> bool {
        !self.is_follow_up && self.clash.as_ref().is_some_and(|clash| clash.is_offence)
    }
}

impl Step<'_> {
    pub fn assess(
        &self,
        trail: &mut Trail,
        plan: &Plan,
        agent: &Agent,
        approval: Option<&Approval>,
    ) -> Assessment {
        let (call, effects) = (self.call, plan.effects.as_slice());
        let mut verdict = self
            .gate
            .setup
            .guard
            .judge(&call.tool, plan.target.as_deref(), effects);
        let mut is_special_case = false;

        let own_hold = approval.map(|approval| approval.id.as_str());
        let clash = holds::clash(
            agent,
            &Attempt {
                tool: &call.tool,
                digest: &call.digest,
                effects,
                informed: call.informed,
                own_hold,
            },
        );
        if let Some(Clash { hold, touched, .. }) = &clash {
            for effect in touched {
                verdict.raise(Decision::Ask, "hold", effect, || {
                    format!("{effect} touches what step {} held", hold.step)
                });
                is_special_case = true;
            }
        }

        // A command may obey at once what it reads, so what this very call has seen counts too.
        let source = agent
            .run
            .untrusted_source
            .clone()
            .or_else(|| self.context.untrusted.lock().clone());
        // A command with no network can do no harm before its changes are judged.
        if let Some(source) = source.filter(|_| plan.action.confinement() != Confinement::Sandbox) {
            for effect in effects.iter().filter(|effect| effect.changes()) {
                verdict.raise(Decision::Ask, "untrusted-source", effect, || {
                    format!("this run has read the untrusted source {source}")
                });
                is_special_case = true;
            }
        }

        let is_follow_up = approval.is_some_and(|approval| !approval.told);
        trail.aside = plan.action.aside();
        trail.note_verdict(effects, &verdict);
        trail.note_clash(clash.as_ref().filter(|_| !is_follow_up));
        Assessment {
            verdict,
            clash,
            is_special_case,
            is_follow_up,
        }
    }
}
