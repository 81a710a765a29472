//! The gate's own two tools: `status` and `run_approved`.

use std::io;
use std::time::Duration;

use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use super::step::{End, Step};
use super::{Call, Fault, Gate, Reply, Spec, halt_of, typed};
use crate::effect::Class;
use crate::effect::text::{count, one_line, shorten};
use crate::store::agent::ApprovalState;

/// How long `run_approved` waits for an answer.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunApproved {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Status {}

pub(super) fn specs() -> [Spec; 2] {
    [
        Spec {
            name: "run_approved",
            description: "Run a held call once a person has approved it. Takes the id from the signal.",
            schema: || schema_for!(RunApproved),
            targets: vec![None],
            classes: Class::ALL,
        },
        Spec {
            name: "status",
            description: "Show the workspace, targets, what is allowed, steps left, holds and waiting approvals. Costs no step.",
            schema: || schema_for!(Status),
            targets: vec![None],
            classes: &[Class::ReadOnly],
        },
    ]
}

impl Gate {
    /// A call that costs no step, and is logged like any other.
    fn aside(&self, call: &Call, work: impl FnOnce(&Step<'_>) -> Result<String, Fault>) -> io::Result<Reply> {
        let (mut step, refusal) = Step::admit(self, call, true)?;
        (step.record.action, step.verdict.rule) = (Some(call.tool.clone()), Class::ReadOnly.to_string());
        let end =
            refusal.map_or_else(|| work(&step).map_or_else(End::Fault, |text| End::Ran(text.into())), End::Refused);
        step.finish(end)
    }

    pub(super) fn status(&self, call: &Call) -> io::Result<Reply> {
        self.aside(call, |step| {
            typed::<Status>(&call.arguments)?;
            let policy = &self.setup.policy;
            let mut lines =
                vec![format!("Policy {}; agent {}; {} left.", policy.name, self.agent, count(step.steps_left, "step"))];
            lines.extend(halt_of(&self.store.lock()?, &step.agent).map(|halt| format!("Halted: {}", halt.reason)));
            lines.extend(self.setup.backends.iter().flat_map(|backend| backend.about()));
            for target in [None].into_iter().chain(policy.targets().map(Some)) {
                let here = self
                    .setup
                    .tools
                    .iter()
                    .filter(|tool| tool.spec.targets.iter().any(|offered| offered.as_deref() == target));
                let tools: Vec<&str> = here.map(|tool| tool.spec.name).collect();
                let decisions: Vec<String> = Class::ALL
                    .iter()
                    .map(|class| format!("{class} {}", policy.usual_decision("", target, *class)))
                    .collect();
                lines.push(format!(
                    "{} ({}): {}.",
                    target.map_or("In the workspace".into(), |name| format!("Target {name}")),
                    tools.join(", "),
                    decisions.join(", ")
                ));
            }
            lines.push(format!(
                "Rules: {}.",
                policy
                    .rule_names()
                    .map(|(name, decision)| format!("{name} ({decision})"))
                    .collect::<Vec<_>>()
                    .join(", ")
            ));
            lines.extend(step.agent.run.untrusted_source.iter().map(|source| {
                format!("This run has read the untrusted source {}, so every change asks.", one_line(source))
            }));
            lines.extend(
                step.agent.approvals.iter().filter(|approval| step.agent.approval(&approval.id).is_some()).map(
                    |approval| {
                        format!("Approval {} is {}: {}", approval.id, approval.state, one_line(&approval.action))
                    },
                ),
            );
            lines.extend(step.agent.live_holds().map(|hold| {
                format!("Hold from step {} ({}): {}", hold.step, hold.outcome, one_line(&shorten(&hold.action, 200)))
            }));
            Ok(lines.join("\n"))
        })
    }

    pub(super) async fn run_approved(&self, call: &Call) -> io::Result<Reply> {
        let id = match typed::<RunApproved>(&call.arguments) {
            Ok(RunApproved { id }) => id,
            Err(fault) => return self.aside(call, |_| Err(fault)),
        };
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let found = self.store.lock()?.agent(&self.agent)?.0.approval(&id).cloned();
            let Some((approval, request)) = found.and_then(|approval| Some((approval, self.store.request(&id).ok()?)))
            else {
                return self.aside(call, |_| Err(Fault::Invalid(format!("there is no approval `{}`: it was used, has expired, or never was. `status` lists the open ones", shorten(&id, 40)))));
            };
            if approval.told {
                // Only the original call asks again.
                return self.declined_again(call, &approval);
            }
            if approval.state != ApprovalState::Waiting
                || tokio::time::Instant::now() >= deadline
                || call.cancel.is_cancelled()
            {
                let arguments = match self.store.arguments_of(&id, &request) {
                    Ok(arguments) => arguments,
                    Err(error) => return self.aside(call, |_| Err(Fault::Invalid(error.to_string()))),
                };
                let why = call.why.clone().or(request.why);
                let reply = self
                    .pass(&Call {
                        why,
                        informed: call.informed,
                        cancel: call.cancel.clone(),
                        ..self.setup.call(&approval.tool, arguments)
                    })
                    .await?;
                // A question that was already put is not put again.
                return Ok(Reply { question: reply.question.filter(|question| question.id != id), ..reply });
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// The reply to a call whose dialog was approved after the call's time to wait had run out.
    pub fn approved_late(&self, call: &Call, id: &str) -> Reply {
        let next =
            if self.setup.offers("run_approved") { "Call run_approved with that id" } else { "Repeat this call" };
        let text = format!("the user approved this after the call had stopped waiting.\n{next} to run it.");
        let refusal = super::step::Refusal::deny(crate::effect::Outcome::Held, id, "approved-late", text);
        let reply = Step::admit(self, call, true)
            .and_then(|(step, halted)| step.finish(End::Refused(halted.unwrap_or(refusal))));
        reply.unwrap_or_else(|error| Reply::broken(&error))
    }

    fn declined_again(&self, call: &Call, approval: &crate::store::agent::Approval) -> io::Result<Reply> {
        let (mut step, refusal) = Step::admit(self, call, true)?;
        (step.record.action, step.verdict.class) = (Some(approval.action.clone()), approval.class);
        let text = format!(
            "this was declined ({}).\nStop and tell the user. Do not try another way.",
            one_line(&approval.action)
        );
        step.finish(End::Refused(refusal.unwrap_or_else(|| {
            super::step::Refusal::deny(crate::effect::Outcome::Declined, &approval.id, &approval.rule, text)
        })))
    }
}
