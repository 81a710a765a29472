//! Refusing a call, or holding it for a person.

use std::time::Duration;

use super::holds::outermost;
use super::prompt::{Grounds, Prompt};
use super::step::{End, Refusal, Step};
use super::{Fault, Gate, Plan, Preview, Question, desk};
use crate::effect::text::{one_line, shorten};
use crate::effect::{Class, Outcome};
use crate::policy::Decision;
use crate::store::agent::{Approval, ApprovalState, Cause, FORMAT, Halt, Request};
use crate::store::{SECOND, now, random_id, sha256_of_json};

const PREVIEW_TIME: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 50;

impl Gate {
    pub(super) fn how_to_approve(&self, id: &str) -> String {
        let next =
            if self.setup.offers("run_approved") { "call run_approved with that id" } else { "repeat this call" };
        format!(
            "Stop and tell the user. Do not try another way. They can approve with `{}`; then {next}.",
            self.command(&format!("approve {id}"))
        )
    }
}

impl Step<'_> {
    /// The refusals that need no new question: a denial, a decline, or a halt of the run's changes.
    pub fn refuse(&mut self, plan: &Plan) -> Result<Option<Refusal>, Fault> {
        let (gate, verdict) = (self.gate, &self.verdict);
        if self.agent.run.offences.len() >= desk::OFFENCES
            && !self.is_follow_up()
            && (verdict.decision != Decision::Allow || (verdict.class != Class::ReadOnly && !plan.action.stages()))
        {
            let halt = self.agent.run.halt.clone().filter(|halt| halt.cause == Cause::Offences);
            return Ok(Some(gate.halted(&halt.unwrap_or_else(|| Halt {
                cause: Cause::Offences,
                id: "offences".into(),
                reason: "this run's changes are halted.".into(),
            }))));
        }
        if verdict.decision == Decision::Deny {
            let id = random_id(6)?;
            let halted = self.register(
                &mut gate.store.lock()?,
                &id,
                Some(self.new_hold(&id, Outcome::Denied, &verdict.contested)),
                None,
            )?;
            let text = format!(
                "{} (rule `{}`).\nDo not try another way to do this. Tell the user if the task needs it.{halted}{}",
                one_line(&shorten(&verdict.reason, 600)),
                verdict.rule,
                plan.action.aside()
            );
            return Ok(Some(Refusal::deny(Outcome::Denied, &id, &verdict.rule, text)));
        }
        let news = self.approval.as_ref().filter(|approval| {
            !approval.told && matches!(approval.state, ApprovalState::Declined | ApprovalState::HostDeclined)
        });
        let settled = self.agent.live_holds().find(|hold| hold.final_word && hold.digest == self.call.digest);
        let Some(id) = news.map(|approval| &approval.id).or(settled.map(|hold| &hold.id)) else { return Ok(None) };
        let mut locked = gate.store.lock()?;
        let halted = match news {
            Some(_) => locked
                .update(&gate.agent, |agent| {
                    agent
                        .approvals
                        .iter_mut()
                        .filter(|approval| approval.id == *id)
                        .for_each(|approval| approval.told = true)
                })
                .map(|()| super::step::warning(&self.agent, id))?,
            None => self.register(&mut locked, id, None, None)?,
        };
        let note = self
            .approval
            .as_ref()
            .and_then(|approval| approval.note.as_ref())
            .map(|note| format!("\nTheir note: {}", one_line(note)))
            .unwrap_or_default();
        let (who, unseen) = match settled {
            Some(_) => ("the operator", String::new()),
            None => (
                "the user",
                format!(
                    " If they saw no question, they can approve with `{}`.",
                    gate.command(&format!("approve {id}"))
                ),
            ),
        };
        let text = format!(
            "{who} declined this ({}).{note}\nStop and tell the user. Do not try another way.{unseen}{halted}",
            one_line(&shorten(&plan.summary, 300))
        );
        Ok(Some(Refusal::deny(Outcome::Declined, id, &verdict.rule, text)))
    }

    pub async fn preview(&mut self, plan: &mut Plan) -> Result<Preview, Fault> {
        let limited = async {
            tokio::time::timeout(PREVIEW_TIME, plan.action.preview(&self.context))
                .await
                .unwrap_or_else(|_| Err(Fault::Failed("it took longer than 10 seconds".into())))
        };
        let mut preview = match self.watch(self.context.unless_stopped(limited)).await {
            Err(Fault::Failed(cause) | Fault::Unknown(cause)) => Preview {
                details: format!("The preview failed: {cause}"),
                permanent: Some("without a preview, nothing can be promised".into()),
                ..Preview::default()
            },
            other => other?,
        };
        super::check_cap(preview.rows, self.verdict.max_rows)?;
        // The same words may come to mean other things, through a link or a view. What was staged cannot.
        let outer = if preview.saved.is_some() { Vec::new() } else { outermost(&plan.effects) };
        let effects: Vec<_> = outer.iter().map(|effect| (effect.verb, effect.class, &effect.resource)).collect();
        preview.fingerprint = sha256_of_json(&(&preview.fingerprint, preview.permanent.is_some(), effects));
        Ok(preview)
    }

    pub fn is_approved(&self, preview: &Preview) -> bool {
        self.approval.as_ref().is_some_and(|approval| {
            approval.state == ApprovalState::Approved
                && approval.fingerprint == preview.fingerprint
                && (approval.operator_only || !self.verdict.operator)
        })
    }

    /// After a commit found that the world had moved on since the preview.
    pub async fn ask_again(&mut self, reason: &str) -> Result<End, Fault> {
        let mut plan = self.parse()?;
        if plan.action.stages() || !self.needs_person() {
            return Err(Fault::Failed(format!(
                "Nothing was changed: {reason}. Look again, then repeat the call if it still applies."
            )));
        }
        self.stale = Some(reason.to_owned());
        self.agent = self.gate.store.lock()?.agent(&self.gate.agent)?.0;
        self.judge(&plan);
        self.resolve(&mut plan).await?;
        if let Some(refusal) = self.refuse(&plan)? {
            return Ok(End::Refused(refusal));
        }
        let preview = self.preview(&mut plan).await?;
        self.hold(&plan, preview)
    }

    pub fn hold(&mut self, plan: &Plan, preview: Preview) -> Result<End, Fault> {
        let (gate, policy) = (self.gate, &self.gate.setup.policy);
        let mut locked = gate.store.lock()?;
        let (agent, _) = locked.agent(&gate.agent)?;
        // A twin of this call may have been held while this one was previewed.
        let known =
            agent.approvals.iter().find(|approval| approval.digest == self.call.digest && approval.expires > now());
        let same = known.filter(|approval| {
            approval.fingerprint == preview.fingerprint && approval.operator_only == self.verdict.operator
        });
        if known.is_some() && same.is_none() {
            self.stale.get_or_insert_with(|| "what the earlier question showed has changed".into());
        }
        if known.is_none() && agent.open_approvals().count() >= MOST_WAITING {
            return Err(Fault::Invalid(format!(
                "{MOST_WAITING} calls already wait for a person; stop and ask the user to answer them"
            )));
        }
        let id = same.map_or_else(|| random_id(6), |approval| Ok(approval.id.clone()))?;
        let prompt = self.prompt(plan, &preview);
        let gist = prompt.gist.clone();
        let mut halted = super::step::warning(&agent, &id);
        if same.is_none_or(|approval| approval.told) {
            let hold = self.new_hold(&id, Outcome::Held, &self.verdict.contested);
            let approval = Approval {
                id: id.clone(),
                run: self.record.run.clone().unwrap_or_default(),
                step: self.record.step.unwrap_or(0),
                tool: self.call.tool.clone(),
                digest: self.call.digest.clone(),
                action: shorten(self.record.action.as_deref().unwrap_or_default(), 300).into_owned(),
                class: self.verdict.class,
                rule: self.verdict.rule.clone(),
                effects: hold.effects.clone(),
                fingerprint: preview.fingerprint,
                state: ApprovalState::Waiting,
                created: now(),
                expires: now().saturating_add(policy.approval.expires_seconds.saturating_mul(SECOND)),
                operator_only: self.verdict.operator,
                halt_on_refusal: policy.approval.halt_on_refusal,
                dialog: None,
                staged: preview.saved.is_some(),
                told: false,
                note: None,
            };

            gate.store.save_request(
                &id,
                Request {
                    v: FORMAT,
                    why: self.call.why.clone(),
                    arguments: self.call.arguments.values().clone(),
                    has_long_content: false,
                    prompt: prompt.to_string(),
                    saved: preview.saved,
                },
            )?;
            halted = self.register(&mut locked, &id, Some(hold), Some(approval))?;
        }
        drop(locked);
        let again =
            self.stale.as_ref().map(|reason| format!(" It is asked again because {reason}.")).unwrap_or_default();
        let text = format!(
            "this needs a person's approval: {gist}. It asks because of this: {}.{again}\n{}{halted}{}",
            one_line(&shorten(&self.verdict.reason, 400)),
            gate.how_to_approve(&id),
            plan.action.aside()
        );
        let question = (!self.verdict.operator).then(|| Question { id: id.clone(), prompt });
        Ok(End::Held(Refusal::deny(Outcome::Held, &id, &self.verdict.rule, text), question))
    }

    fn prompt(&self, plan: &Plan, preview: &Preview) -> Prompt {
        let grounds = Grounds {
            tool: &self.call.tool,
            why: self.call.why.as_deref(),
            plan,
            preview,
            verdict: &self.verdict,
            stale: self.stale.as_deref(),
            earlier: self.clash.as_ref().map(|clash| &clash.hold),
            untrusted_source: self.agent.run.untrusted_source.as_deref(),
        };
        Prompt::new(&grounds, self.gate.setup.redactor())
    }
}
