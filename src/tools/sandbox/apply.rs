//! The second pass of `run_command`: applying what the command has staged.

use std::sync::Arc;

use async_trait::async_trait;

use super::scratch::Scratch;
use super::staged::Changes;
use crate::effect::text::shorten;
use crate::effect::{Effect, Resource};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Plan, Preview, blocking};
use crate::tools::files::workspace::Workspace;

struct Apply {
    changes: Arc<Changes>,
    scratch: Scratch,
    workspace: Arc<Workspace>,
}

pub fn program(command: &str) -> Resource {
    Resource::Program {
        target: String::new(),
        words: vec![shorten(command, 200).into_owned()],
    }
}

pub async fn plan(
    command: &str,
    changes: Changes,
    scratch: Scratch,
    workspace: Arc<Workspace>,
    context: &Arc<Context>,
) -> Result<Plan, Fault> {
    let action = Apply {
        changes: Arc::new(changes),
        scratch,
        workspace,
    };
    let (changes, workspace, context) = (
        action.changes.clone(),
        action.workspace.clone(),
        context.clone(),
    );
    let mut effects = blocking(move || Ok(changes.effects(&workspace, &context)?)).await?;
    effects.push(Effect::read(program(command)));
    Ok(Plan {
        target: None,
        summary: command.into(),
        effects,
        action: Box::new(action),
    })
}

#[async_trait]
impl Action for Apply {
    fn aside(&self) -> String {
        format!(
            "\nThe command ran in its sandbox, and none of its changes has been applied. It printed:\n{}",
            self.changes.output
        )
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        // The staged files must outlast this call, until a person has answered.
        self.scratch.kept = true;
        let (changes, workspace, context) = (
            self.changes.clone(),
            self.workspace.clone(),
            context.clone(),
        );
        blocking(move || changes.preview(&workspace, &context)).await
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let Self {
            changes,
            mut scratch,
            workspace,
        } = *self;
        blocking(move || {
            scratch.kept = false;
            let _wiped_last = scratch;
            changes.apply(&workspace, &permit)?;
            let text = format!("{}\n[applied: it {}]", changes.output, changes.tally);
            Ok(Committed::Done(Output {
                text,
                masked: true,
                exit_status: changes.exit_status,
                ..Output::default()
            }))
        })
        .await
    }
}
