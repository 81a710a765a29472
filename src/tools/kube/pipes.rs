//! The filters after a kubectl command. They are the real programs, in a sandbox that has only their input.

use std::sync::Arc;

use async_trait::async_trait;

use crate::effect::Effect;
use crate::effect::text::quoted;
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview};
use crate::tools::capture::report;
use crate::tools::isolation::{Isolation, Task};

/// How the lines begin that kubectl would print to stderr, or that say what was left out.
const NOTES: [&str; 6] = [
    "No resources found",
    "No events found",
    "[only ",
    "[more were cut",
    "[the middle of",
    "[exit status",
];

pub struct Piped {
    pub inner: Box<dyn Action>,
    pub filters: Vec<Vec<String>>,
    pub sandbox: Arc<dyn Isolation>,
    pub changes: bool,
}

async fn filter(
    text: &str,
    filters: &[Vec<String>],
    sandbox: &dyn Isolation,
    context: &Arc<Context>,
) -> Result<Output, Fault> {
    // A filter could bring a secret into a form that is no longer recognised.
    let text = context.guard.redactor().mask(text);
    let (notes, lines): (Vec<&str>, Vec<&str>) = text
        .split_inclusive('\n')
        .partition(|line| NOTES.iter().any(|start| line.starts_with(start)));
    let commands: Vec<String> = filters
        .iter()
        .map(|words| {
            words
                .iter()
                .map(|word| quoted(word))
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect();
    let task = Task {
        script: format!("exec <input; {}", commands.join(" | ")),
        programs: filters
            .iter()
            .filter_map(|words| words.first().cloned())
            .collect(),
        files: vec![("input".into(), lines.concat().into_bytes())],
        room: context.room(),
    };
    let (printed, mask) = (sandbox.run(task, context).await?, |text: &str| {
        context.guard.redactor().mask(text).into_owned()
    });
    let mut shown = match (printed.status, printed.stderr.total) {
        (0, 0) => printed.stdout.show(context.room(), &mask),
        _ => {
            report(
                &printed.stdout,
                &printed.stderr,
                &format!("exit status {}", printed.status),
                context.room(),
                &mask,
            ) + "\n"
        }
    };
    shown.extend(notes.iter().take(5).copied());
    // grep's 1 only says that nothing matched.
    Ok(Output {
        failed: printed.status > 1 || (printed.status == 1 && printed.stderr.total > 0),
        ..shown.into()
    })
}

#[async_trait]
impl Action for Piped {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        self.sandbox.check(context).await.map_err(|fault| {
            Fault::Failed(format!(
                "{fault}\nWithout the pipe, filter with -l, --field-selector or -o jsonpath."
            ))
        })?;
        self.inner.resolve(effects, context).await?;
        self.changes = effects.iter().any(Effect::changes);
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        self.inner.preview(context).await
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let context = permit.context.clone();
        let output = match self.inner.commit(permit).await? {
            Committed::Done(output) if !output.failed => output,
            other => return Ok(other),
        };
        match filter(&output.text, &self.filters, &*self.sandbox, &context).await {
            // The agent must hear that the change was made.
            Ok(Output {
                failed: true, text, ..
            })
            | Err(Fault::Failed(text) | Fault::Stopped(text))
                if self.changes =>
            {
                Ok(Committed::Done(
                    format!(
                        "{}\nIt ran, but its filters failed: {text}",
                        output.text.trim_end()
                    )
                    .into(),
                ))
            }
            filtered => filtered.map(Committed::Done),
        }
    }
}
