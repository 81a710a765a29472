//! The gate's entrance, and its own two tools: `status` and `run_approved`.

use std::io;
use std::time::Duration;

use tracing::Instrument;

use super::arguments::typed;
use super::busy::Busy;
use super::call::{Call, Reply};
use super::fault::Fault;
use super::finish::End;
use super::handle::Gate;
use super::own_specs::{RunApproved, Status};
use super::refusal::Refusal;
use super::step::{Admitted, Cost, Step};
use crate::effect::text::{count, one_line, shorten};
use crate::effect::{Class, Outcome};
use crate::state::agent::{Approval, ApprovalState};

/// How long `run_approved` waits for an answer.
const PATIENCE: Duration = Duration::from_secs(3);

impl Gate {
    pub async fn call(&self, call: &Call) -> Reply {
        let span = tracing::info_span!("tools/call", tool = ?call.tool, agent = ?self.agent);
        let _busy = Busy::begin();
        let work = async {
            let reply = match call.tool.as_str() {
                "status" if self.setup.offers("status") => self.status(call),
                "run_approved" if self.setup.offers("run_approved") => {
                    Box::pin(self.run_approved(call)).await
                }
                _ => self.pass(call).await,
            };
            let reply = reply.unwrap_or_else(|error| Reply::broken(&error));
            tracing::info!(outcome = %reply.outcome, class = %reply.class, rule = %reply.rule);
            reply
        };
        work.instrument(span).await
    }

    /// A call that reaches no back end. It costs no step, and is logged like any other.
    fn free_call(
        &self,
        call: &Call,
        work: impl FnOnce(&Step<'_>, &Admitted) -> Result<End, Fault>,
    ) -> io::Result<Reply> {
        let (step, mut trail, admitted) = Step::admit(self, call, Cost::Free)?;
        trail.name_action(&call.tool, Class::ReadOnly);
        let end = match &admitted.barrier {
            Some(barrier) => End::Refused(self.barred(barrier, &admitted.state)?),
            None => work(&step, &admitted).unwrap_or_else(End::Fault),
        };
        Ok(step.finish(trail, end))
    }

    fn status(&self, call: &Call) -> io::Result<Reply> {
        self.free_call(call, |step, Admitted { state, .. }| {
            typed::<Status>(&call.arguments)?;
            let (policy, agent) = (&self.setup.policy, &state.agent);
            let mut lines =
                vec![format!("Policy {}; agent {}; {} left.", policy.name, self.agent, count(step.steps_left, "step"))];
            if let Some(error) = &agent.policy_error {
                lines.push(format!(
                    "The policy's file is broken, so its last good version stays in force. Tell the user: {}",
                    one_line(error)
                ));
            }
            if let Some(halt) = &state.halt {
                lines.push(format!("Halted: {}", halt.reason));
            }
            lines.extend(self.setup.backends.iter().flat_map(|backend| backend.about()));
            lines.push(self.describe_target(None));
            lines.extend(policy.targets().map(|name| self.describe_target(Some(name))));
            let rules: Vec<String> =
                policy.rule_names().map(|(name, decision)| format!("{name} ({decision})")).collect();
            lines.push(format!("Rules: {}.", rules.join(", ")));
            if let Some(source) = &agent.run.untrusted_source {
                lines.push(format!(
                    "This run has read the untrusted source {}, so every change asks.",
                    one_line(source)
                ));
            }
            for approval in &agent.approvals {
                lines.push(format!("Approval {} is {}: {}", approval.id, approval.state, one_line(&approval.action)));
            }
            for hold in &agent.holds {
                lines.push(format!(
                    "Hold from step {} ({}): {}",
                    hold.step,
                    hold.outcome,
                    one_line(&shorten(&hold.action, 200))
                ));
            }
            Ok(End::Ran(lines.join("\n").into()))
        })
    }

    fn describe_target(&self, target: Option<&str>) -> String {
        let offered = self.setup.tools.iter().map(|tool| &tool.spec);
        let here = offered.filter(|spec| spec.targets.iter().any(|name| name.as_deref() == target));
        let tools: Vec<&str> = here.map(|spec| spec.name).collect();
        let decision = |class: &Class| {
            format!(
                "{class} {}",
                self.setup.policy.usual_decision("", target, *class)
            )
        };
        let decisions: Vec<String> = Class::ALL.iter().map(decision).collect();
        let place = target.map_or("In the workspace".into(), |name| format!("Target {name}"));
        format!("{place} ({}): {}.", tools.join(", "), decisions.join(", "))
    }

    /// Sends the saved call through the gate again. It takes no short cut: repeating the call does just the same.
    async fn run_approved(&self, call: &Call) -> io::Result<Reply> {
        let invalid = |text: String| self.free_call(call, |_, _| Err(Fault::Invalid(text)));
        let id = match typed::<RunApproved>(&call.arguments) {
            Ok(RunApproved { id }) => id,
            Err(fault) => return invalid(fault.to_string()),
        };
        let found = self.await_answer(&id, call).await?;
        let Some((approval, request)) =
            found.and_then(|approval| Some((approval, self.store.request(&id).ok()?)))
        else {
            let id = shorten(&id, 40);
            return invalid(format!(
                "there is no approval `{id}`: it was used, has expired, or never was. `status` lists the open ones"
            ));
        };
        if approval.told {
            // Only the original call asks again.
            return self.declined_again(call, &approval);
        }
        let arguments = match self.store.arguments_of(&id, &request) {
            Ok(arguments) => arguments,
            Err(error) => return invalid(error.to_string()),
        };
        let saved = Call {
            why: call.why.clone().or(request.why),
            informed: call.informed,
            cancel: call.cancel.clone(),
            for_approval: Some(id.clone()),
            ..self.setup.call(&approval.tool, arguments)
        };
        let reply = self.pass(&saved).await?;
        // A question that was already put is not put again.
        Ok(Reply {
            question: reply.question.filter(|question| question.id != id),
            ..reply
        })
    }

    async fn await_answer(&self, id: &str, call: &Call) -> io::Result<Option<Approval>> {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let approval = self
                .store
                .snapshot(&self.agent)?
                .agent
                .approval(id)
                .cloned();
            let is_waiting = approval
                .as_ref()
                .is_some_and(|approval| approval.state == ApprovalState::Waiting);
            if !is_waiting || tokio::time::Instant::now() >= deadline || call.cancel.is_cancelled()
            {
                return Ok(approval);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// The reply to a call whose dialog was approved after the call's time to wait had run out.
    pub fn approved_late(&self, call: &Call, id: &str) -> Reply {
        let next = if self.setup.offers("run_approved") {
            "Call run_approved with that id"
        } else {
            "Repeat this call"
        };
        let text = format!(
            "the user approved this after the call had stopped waiting.\n{next} to run it."
        );
        let refusal = Refusal::deny(Outcome::Held, id, "approved-late", text);
        self.free_call(call, |_, _| Ok(End::Refused(refusal)))
            .unwrap_or_else(|error| Reply::broken(&error))
    }

    fn declined_again(&self, call: &Call, approval: &Approval) -> io::Result<Reply> {
        let (step, mut trail, admitted) = Step::admit(self, call, Cost::Free)?;
        trail.name_action(&approval.action, approval.class);
        let text = format!(
            "this was declined ({}).\nStop and tell the user. Do not try another way.",
            one_line(&approval.action)
        );
        let refusal = match &admitted.barrier {
            Some(barrier) => self.barred(barrier, &admitted.state)?,
            None => Refusal::deny(Outcome::Declined, &approval.id, &approval.rule, text),
        };
        Ok(step.finish(trail, End::Refused(refusal)))
    }
}
