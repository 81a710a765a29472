//! Refusing a call, or previewing it and holding it for a person.

use std::time::Duration;

use super::call::Question;
use super::fault::Fault;
use super::finish::End;
use super::judge::{Ground, Judged};
use super::prompt::{Grounds, Prompt};
use super::refusal::{Refusal, penalty_text};
use super::step::Step;
use super::tool::{Preview, check_cap};
use super::trail::Trail;
use crate::effect::text::{one_line, shorten};
use crate::effect::{Effect, Outcome};
use crate::state::SECOND;
use crate::state::agent::{Approval, ApprovalState, Cause, FORMAT, Halt, Request};
use crate::state::holds::outermost;
use crate::state::refuse::{Ask, NotAsked, Refuse};
use crate::store::{now, random_id, sha256_of_json};

const PREVIEW_TIME: Duration = Duration::from_secs(10);

/// What an approval is bound to besides its call: the facts that the engine put in `Preview::fingerprint` (not the
/// preview's text), the effects, and the target's address.
fn fingerprint(judged: &Judged, preview: &Preview) -> String {
    // The same words may come to mean other things, through a link or a view. What was staged cannot.
    let outer = if preview.saved.is_some() {
        Vec::new()
    } else {
        outermost(&judged.call.plan.effects)
    };
    let effects: Vec<_> = outer
        .iter()
        .map(|effect| (effect.verb, effect.class, &effect.resource))
        .collect();
    let seen = format!(
        "{}{}",
        preview.fingerprint,
        judged.call.plan.action.bound_to().unwrap_or("")
    );
    let shown = sha256_of_json(&(seen, preview.permanent.is_some(), effects));
    match &judged.call.address {
        Some(address) => sha256_of_json(&(shown, address)),
        None => shown,
    }
}

/// Whether the preview of a change is made from something that the agent may not read yet. Then nothing of it may
/// reach the agent, not even that it failed: an edit would tell a right guess at the content from a wrong one.
fn is_preview_secret(judged: &Judged) -> bool {
    let has_contested_read = judged
        .assessment
        .verdict
        .contested
        .iter()
        .any(|effect| !effect.changes());
    has_contested_read && judged.call.plan.effects.iter().any(Effect::changes)
}

impl Step<'_> {
    pub fn refuse(&self, trail: &Trail, judged: &Judged, ground: Ground) -> Result<End, Fault> {
        let (gate, verdict, is_offence) = (
            self.gate,
            &judged.assessment.verdict,
            judged.assessment.is_offence(),
        );
        let (id, refusal) = match ground {
            Ground::ChangesHalted => {
                let halt = judged
                    .call
                    .state
                    .halt
                    .clone()
                    .filter(|halt| halt.cause == Cause::Offences);
                let unnamed = Halt {
                    cause: Cause::Offences,
                    id: "offences".into(),
                    reason: "this run's changes are halted.".into(),
                };
                return Ok(End::Refused(gate.halted(&halt.unwrap_or(unnamed))));
            }
            Ground::Denied => return self.deny(trail, judged),
            Ground::Declined { id } => (id.clone(), Refuse::TellDecline { id }),
            Ground::DeclinedForGood { id } => {
                (id.clone(), Refuse::RepeatDeclined { id, is_offence })
            }
        };
        let penalty = penalty_text(&gate.store.refuse(&gate.agent, refusal)?);
        let note = judged
            .call
            .approval
            .as_ref()
            .and_then(|approval| approval.note.as_ref());
        let note = note.map_or_else(String::new, |note| {
            format!("\nTheir note: {}", one_line(note))
        });
        let (who, unseen) = match judged
            .call
            .state
            .agent
            .holds
            .iter()
            .any(|hold| hold.id == id && hold.final_word)
        {
            true => ("the operator", String::new()),
            false => (
                "the user",
                format!(
                    " If they saw no question, they can approve with `{}`.",
                    gate.command(&format!("approve {id}"))
                ),
            ),
        };
        let action = one_line(&shorten(&judged.call.plan.summary, 300));
        let text = format!(
            "{who} declined this ({action}).{note}\nStop and tell the user. Do not try another way.{unseen}{penalty}"
        );
        Ok(End::Refused(Refusal::deny(
            Outcome::Declined,
            &id,
            &verdict.rule,
            text,
        )))
    }

    fn deny(&self, trail: &Trail, judged: &Judged) -> Result<End, Fault> {
        let (id, verdict) = (random_id(6)?, &judged.assessment.verdict);
        let hold = self.new_hold(trail, &id, Outcome::Denied, &verdict.contested);
        let text = format!(
            "{} (rule `{}`).\nDo not try another way to do this. Tell the user if the task needs it.{}",
            one_line(&shorten(&verdict.reason, 600)),
            verdict.rule,
            self.record_denial(hold, judged.assessment.is_offence())?,
        );
        Ok(End::Refused(Refusal::deny(
            Outcome::Denied,
            &id,
            &verdict.rule,
            text,
        )))
    }

    /// The preview, with the fingerprint that an approval must have.
    pub async fn preview(&self, judged: &mut Judged) -> Result<Preview, Fault> {
        let is_secret = is_preview_secret(judged);
        let limited = async {
            let shown =
                tokio::time::timeout(PREVIEW_TIME, judged.call.plan.action.preview(&self.context))
                    .await;
            shown.unwrap_or_else(|_| Err(Fault::Failed("it took longer than 10 seconds".into())))
        };
        let failed = |cause: String| Preview {
            details: format!("The preview failed: {cause}"),
            permanent: Some("without a preview, nothing can be promised".into()),
            ..Preview::default()
        };
        let preview = match self.look(limited).await {
            Ok(preview) => preview,
            Err(Fault::Failed(cause) | Fault::Target(_, cause) | Fault::Unknown(cause)) => {
                failed(cause)
            }
            Err(Fault::Invalid(cause)) if is_secret => failed(cause),
            Err(fault) => return Err(fault),
        };
        check_cap(preview.rows, judged.assessment.verdict.max_rows)?;
        Ok(Preview {
            fingerprint: fingerprint(judged, &preview),
            ..preview
        })
    }

    pub fn hold(&self, trail: &Trail, judged: &Judged, preview: Preview) -> Result<End, Fault> {
        let (gate, policy, verdict) = (
            self.gate,
            &self.gate.setup.policy,
            &judged.assessment.verdict,
        );
        let has_changed = |old: &Approval| {
            old.fingerprint != preview.fingerprint || old.operator_only != verdict.operator
        };
        let changed = judged
            .call
            .approval
            .as_ref()
            .is_some_and(has_changed)
            .then_some("what the earlier question showed has changed");
        let stale = judged.call.stale.as_deref().or(changed);
        let prompt = self.prompt(judged, &preview, stale);

        let hold = self.new_hold(trail, &random_id(6)?, Outcome::Held, &verdict.contested);
        let approval = Approval {
            id: hold.id.clone(),
            run: self.run.clone(),
            step: self.number,
            tool: self.call.tool.clone(),
            digest: self.call.digest.clone(),
            action: hold.action.clone(),
            class: verdict.class,
            rule: verdict.rule.clone(),
            effects: hold.effects.clone(),
            fingerprint: preview.fingerprint,
            address: judged.call.address.clone(),
            is_special_case: judged.assessment.is_special_case,
            state: ApprovalState::Waiting,
            created: now(),
            expires: now().saturating_add(policy.approval.expires_seconds.saturating_mul(SECOND)),
            operator_only: verdict.operator,
            halt_on_refusal: policy.approval.halt_on_refusal,
            dialog: None,
            staged: preview.saved.is_some(),
            told: false,
            note: None,
        };
        let request = Request {
            v: FORMAT,
            why: self.call.why.clone(),
            arguments: self.call.arguments.values().clone(),
            has_long_content: false,
            prompt: prompt.to_string(),
            saved: preview.saved,
        };
        let ask = Ask {
            hold,
            approval,
            request,
            had_approval: judged.call.approval.is_some(),
            is_offence: judged.assessment.is_offence(),
        };
        let asked = match gate.store.hold(&gate.agent, ask)? {
            Ok(asked) => asked,
            Err(ref reason @ NotAsked::Declined(ref id)) => {
                let text = format!("{reason}.\nStop and tell the user. Do not try another way.");
                return Ok(End::Refused(Refusal::deny(
                    Outcome::Declined,
                    id,
                    &verdict.rule,
                    text,
                )));
            }
            Err(reason @ (NotAsked::TooManyWaiting | NotAsked::ApprovalGone)) => {
                return Err(Fault::Invalid(reason.to_string()));
            }
        };

        let gist = if is_preview_secret(judged) {
            one_line(&shorten(&judged.call.plan.summary, 300))
        } else {
            prompt.gist.clone()
        };
        let text = format!(
            "this needs a person's approval: {gist}. It asks because of this: {}.{}\n{}{}",
            one_line(&shorten(&verdict.reason, 400)),
            stale.map_or_else(String::new, |reason| format!(
                " It is asked again because {reason}."
            )),
            gate.how_to_approve(&asked.id),
            penalty_text(&asked.penalty),
        );
        let question = (!verdict.operator).then(|| Question {
            id: asked.id.clone(),
            prompt,
        });
        Ok(End::Held(
            Refusal::deny(Outcome::Held, &asked.id, &verdict.rule, text),
            question,
        ))
    }

    fn prompt(&self, judged: &Judged, preview: &Preview, stale: Option<&str>) -> Prompt {
        let grounds = Grounds {
            tool: &self.call.tool,
            why: self.call.why.as_deref(),
            plan: &judged.call.plan,
            preview,
            verdict: &judged.assessment.verdict,
            stale,
            address: judged.call.address.as_deref(),
            earlier: judged.assessment.clash.as_ref().map(|clash| &clash.hold),
            untrusted_source: judged.call.state.agent.run.untrusted_source.as_deref(),
        };
        Prompt::new(&grounds, self.gate.setup.guard.redactor())
    }
}
