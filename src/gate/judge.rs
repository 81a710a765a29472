//! The ruling on a resolved call. Only this file can make a [`Cleared`], without which no intent is recorded.

use super::assess::Assessment;
use super::resolve::{Pass, Resolved};
use super::step::{Caller, Step};
use super::tool::Confinement;
use super::trail::Trail;
use crate::effect::Class;
use crate::policy::{Decision, Verdict};
use crate::state::agent::ApprovalState;
use crate::state::begin::Authority;
use crate::state::grant::{self, Candidate};

pub(super) struct Judged {
    pub call: Resolved,
    pub assessment: Assessment,
}

#[must_use]
pub(super) enum Ruling {
    Refuse(Judged, Ground),
    Ask(Judged),
    Run(Cleared),
}

/// Why a call is refused with no new question.
pub(super) enum Ground {
    /// The run has defied too many refusals.
    ChangesHalted,
    Denied,
    /// The agent has yet to hear that this approval was declined.
    Declined {
        id: String,
    },
    /// The operator has declined this very call before.
    DeclinedForGood {
        id: String,
    },
}

/// A call that may run, and on whose word.
pub(super) struct Cleared {
    judged: Judged,
    authority: Authority,
}

impl Cleared {
    pub fn into_parts(self) -> (Judged, Authority) {
        (self.judged, self.authority)
    }
}

impl Judged {
    /// Whether running it can change nothing real.
    pub fn is_contained(&self) -> bool {
        match self.call.plan.action.confinement() {
            Confinement::Sandbox => true,
            Confinement::SandboxWithNetwork => false,
            Confinement::None => self.assessment.verdict.class == Class::ReadOnly,
        }
    }
}

impl Step<'_> {
    pub fn judge(&self, trail: &mut Trail, call: Resolved) -> Ruling {
        if self.caller == Caller::Operator {
            let verdict = Verdict::allowing(Class::Modifying);
            let assessment = Assessment {
                verdict,
                clash: None,
                is_special_case: false,
                is_follow_up: false,
            };
            return Ruling::Run(Cleared {
                judged: Judged { call, assessment },
                authority: Authority::Operator,
            });
        }
        let mut assessment =
            self.assess(trail, &call.plan, &call.state.agent, call.approval.as_ref());
        // The approval that went stale may have released the hold that made the call ask.
        if call.pass == Pass::AfterStale && assessment.verdict.decision == Decision::Allow {
            for effect in &call.plan.effects {
                assessment.verdict.raise(Decision::Ask, "hold", effect, || {
                    "what a person approved has changed".into()
                });
            }
            assessment.is_special_case = true;
        }
        let judged = Judged { call, assessment };
        if let Some(ground) = self.ground_for_refusal(&judged) {
            return Ruling::Refuse(judged, ground);
        }
        let authority = match judged.assessment.verdict.decision {
            Decision::Deny => return Ruling::Refuse(judged, Ground::Denied),
            Decision::Allow if judged.call.pass == Pass::AfterStale => None,
            Decision::Allow => Some(Authority::Policy),
            Decision::Ask => self.grant_for(&judged).map(Authority::Grant),
        };
        match authority {
            Some(authority) => Ruling::Run(Cleared { judged, authority }),
            None => Ruling::Ask(judged),
        }
    }

    fn ground_for_refusal(&self, judged: &Judged) -> Option<Ground> {
        let (
            agent,
            Assessment {
                verdict,
                is_follow_up,
                ..
            },
        ) = (&judged.call.state.agent, &judged.assessment);
        let is_harmless = verdict.decision == Decision::Allow && judged.is_contained();
        if agent.are_changes_halted() && !is_follow_up && !is_harmless {
            return Some(Ground::ChangesHalted);
        }
        if verdict.decision == Decision::Deny {
            return Some(Ground::Denied);
        }
        if let Some(approval) = judged
            .call
            .approval
            .as_ref()
            .filter(|approval| !approval.told)
        {
            match approval.state {
                ApprovalState::Declined | ApprovalState::DeclinedInHost => {
                    return Some(Ground::Declined {
                        id: approval.id.clone(),
                    });
                }
                ApprovalState::Waiting | ApprovalState::Approved => {}
            }
        }
        let hold = agent
            .holds
            .iter()
            .find(|hold| hold.final_word && hold.digest == self.call.digest)?;
        Some(Ground::DeclinedForGood {
            id: hold.id.clone(),
        })
    }

    /// A call that has a question of its own waits for the answer to that.
    fn grant_for(&self, judged: &Judged) -> Option<String> {
        if judged.assessment.is_special_case
            || judged.call.approval.is_some()
            || judged.call.pass == Pass::AfterStale
        {
            return None;
        }
        let candidate = self.candidate(judged);
        judged
            .call
            .state
            .agent
            .grants
            .iter()
            .find(|grant| grant::covers(grant, &candidate))
            .map(|grant| grant.id.clone())
    }

    /// Clears a call if a person has approved it, and a preview made just now shows what they saw. This only looks:
    /// `Machine::begin` checks the same again, and uses the approval up.
    pub fn clear_by_approval(
        &self,
        judged: Judged,
        fingerprint: &str,
    ) -> Result<Cleared, Box<Judged>> {
        match &judged.call.approval {
            Some(approval)
                if approval.permits(
                    &self.call.digest,
                    fingerprint,
                    judged.assessment.verdict.operator,
                ) =>
            {
                let authority = Authority::Approval {
                    id: approval.id.clone(),
                    fingerprint: fingerprint.into(),
                };
                Ok(Cleared { judged, authority })
            }
            Some(_) | None => Err(Box::new(judged)),
        }
    }

    pub fn candidate<'a>(&'a self, judged: &'a Judged) -> Candidate<'a> {
        let verdict = &judged.assessment.verdict;
        Candidate {
            tool: &self.call.tool,
            digest: &self.call.digest,
            class: verdict.class,
            rule: &verdict.rule,
            address: judged.call.address.as_deref(),
            contested: &verdict.contested,
            needs_operator: verdict.operator,
        }
    }
}
