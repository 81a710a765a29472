//! The operator's undo, on its way through the gate.

use std::sync::Arc;

use async_trait::async_trait;

use super::context::Context;
use super::fault::Fault;
use super::finish::End;
use super::handle::Gate;
use super::permit::Permit;
use super::resolve::{Pass, Resolved};
use super::step::{Caller, Step};
use super::tool::{Action, Backend, Committed, Output, Plan, Preview};
use super::trail::Trail;
use crate::effect::{Class, Outcome};
use crate::state::finish::Finish;
use crate::state::record::{Event, Person, Record};
use crate::store::journal::Saved;

struct Undo {
    backend: Arc<dyn Backend>,
    saved: Saved,
}

#[async_trait]
impl Action for Undo {
    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview {
            details: self
                .backend
                .describe_undo(&self.saved, &context.guard.state_dir)?,
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let description = self
            .backend
            .describe_undo(&self.saved, &permit.context.guard.state_dir)?;
        self.backend.undo(&self.saved, &permit).await?;
        Ok(Committed::Done(Output::from(description)))
    }
}

impl Gate {
    /// Puts back a step of this gate's agent. The operator has confirmed it, so it neither asks nor counts as a step.
    pub async fn undo(
        &self,
        backend: Arc<dyn Backend>,
        saved: Saved,
        person: &Person,
    ) -> Result<(), Fault> {
        let (entry, blobs, guard) = (saved.entry.clone(), saved.blobs.clone(), &self.setup.guard);
        let call = self.setup.call("undo", serde_json::Map::new());
        let context = Context::for_operator(guard.clone());
        let step = Step {
            gate: self,
            call: &call,
            caller: Caller::Operator,
            context,
            run: entry.run.clone(),
            number: entry.step,
            steps_left: 0,
        };
        let plan = Plan {
            target: entry.target,
            summary: match saved.is_unfinished {
                true => format!("roll back {}, which was interrupted", entry.action),
                false => format!("undo {}", entry.action),
            },
            effects: Vec::new(),
            action: Box::new(Undo { backend, saved }),
        };
        let record = Record {
            agent: Some(entry.agent),
            run: Some(entry.run),
            step: Some(entry.step),
            ..person.record(Event::Undo)
        };
        let mut trail = Trail::new(guard.clone(), record);
        trail.name_action("undo", Class::Modifying);
        trail.note_plan(&plan);

        let resolved = Resolved {
            plan,
            address: None,
            state: step.snapshot()?,
            approval: None,
            stale: None,
            pass: Pass::First,
        };
        let undone = match step.decide(&mut trail, resolved).await {
            Ok(End::Ran(output)) => Ok(output.text.replace('\n', "; ")),
            Ok(End::Refused(refusal) | End::Held(refusal, _)) => Err(Fault::Failed(refusal.text)),
            Ok(End::Fault(fault)) | Err(fault) => Err(fault),
        };
        let (outcome, result) = match &undone {
            Ok(description) => (Outcome::Ran, description.clone()),
            Err(fault @ Fault::Unknown(_)) => (Outcome::Unknown, fault.to_string()),
            Err(fault) => (Outcome::Failed, fault.to_string()),
        };
        let record = Record {
            outcome: Some(outcome),
            result: Some(guard.redactor().for_log(&result, 1000)),
            ..trail.to_record()
        };
        let recorded = step.record_result(
            &mut trail,
            Finish {
                record,
                ..Finish::default()
            },
        );

        let number = entry.step;
        match undone {
            Ok(_) => blobs.discard().and(recorded).map_err(|error| {
                Fault::Partial(format!(
                    "step {number} was undone, but the state folder could not note that: {error}"
                ))
            }),
            Err(Fault::Stale(cause)) => Err(Fault::Failed(format!(
                "step {number} was not undone, because {cause}. Undo later steps first, or mend it by hand"
            ))),
            Err(Fault::Unknown(cause)) => Err(Fault::Unknown(format!(
                "step {number} may or may not be undone: {cause}. Run the undo again"
            ))),
            Err(fault) => Err(Fault::Failed(format!(
                "step {number} was not undone: {fault}"
            ))),
        }
    }
}
