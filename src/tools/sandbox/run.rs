//! The first pass of `run_command`: running it, and finding what it has changed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::engine::{Ability, Sandbox};
use super::launch::{Launch, Script};
use super::masks::Masks;
use super::opens::Opens;
use super::outer::with_git_folders;
use super::scratch::{self, Scratch};
use super::staged::Changes;
use super::stand_in::Veil;
use super::view::{Scene, View};
use super::weigh::Ran;
use super::{apply, proxy, watch};
use crate::effect::Effect;
use crate::effect::text::one_line;
use crate::gate::{
    Action, Committed, Confinement, Context, Fault, Output, Permit, Plan, Preview, blocking,
    settings,
};
use crate::tools::capture::report;
use crate::tools::files::tree::names;
use crate::tools::files::workspace::{Place, Workspace};

const READ_ONLY: &str = "the workspace is read-only in this sandbox, as no overlay is available (it takes bubblewrap 0.11 or podman); write to /tmp, and use the file tools for changes";

const CANNOT_RENAME: &str = "\n[a folder from before this command cannot be renamed in one step here; use `mv` or move_file, and then `git add`]";

#[derive(Clone)]
pub struct Run {
    pub sandbox: Sandbox,
    pub command: String,
    pub seconds: u64,
    /// The hidden files that it asks to see.
    pub revealed: Vec<Place>,
    pub overwritten: Vec<String>,
}

/// Tells the agent that the command worked with stand-ins. Empty if it opened none.
fn note_on_hidden(view: &View, opened: &[bool]) -> String {
    let hidden = view
        .hidden
        .iter()
        .zip(opened)
        .filter(|(hidden, is_opened)| **is_opened && hidden.stand_in.hides_values);
    let (places, veils): (Vec<Place>, Vec<Veil>) = hidden
        .map(|(hidden, _)| (hidden.place.clone(), hidden.veil))
        .unzip();
    let example = places
        .iter()
        .zip(veils)
        .find(|(_, veil)| *veil != Veil::Whole);
    let is_tracked = view
        .hidden
        .iter()
        .zip(opened)
        .any(|(hidden, is_opened)| *is_opened && hidden.is_tracked);
    let commits = if is_tracked {
        " Only the user can commit changes to such a file."
    } else {
        ""
    };
    let remedy = example.map(|(place, _)| {
        format!(
            " If it needs them, repeat the call with secrets={}, which asks a person.",
            serde_json::json!([place.to_string()])
        )
    });
    if places.is_empty() {
        return String::new();
    }
    format!(
        "\n[it opened {}, whose secret values are hidden from it.{commits}{}]",
        one_line(&names(&places)),
        remedy.unwrap_or_default()
    )
}

impl Run {
    fn prepare(
        &self,
        ability: &Ability,
        context: &Context,
    ) -> Result<(Arc<Workspace>, Scratch, Arc<View>), Fault> {
        let policy = &self.sandbox.policy;
        let age = policy
            .approval
            .expires_seconds
            .saturating_add(policy.sandbox.seconds)
            .max(86_400);
        Scratch::sweep(&ability.base, Duration::from_secs(age));
        let workspace = with_git_folders(&self.sandbox.workspace)?;
        let scratch = Scratch::new(&ability.base, workspace.roots.len())?;
        let scene = Scene {
            workspace: &workspace,
            scratch: &scratch,
            has_overlay: ability.overlay,
            revealed: &self.revealed,
        };
        let view = View::prepare(&scene, context)?;
        Ok((workspace.into(), scratch, view.into()))
    }
}

#[async_trait]
impl Action for Run {
    async fn resolve(&mut self, _: &mut Vec<Effect>, context: &Arc<Context>) -> Result<(), Fault> {
        for place in &self.revealed {
            let name = place.to_string();
            // Only values can be told from the rest of a file, and so masked wherever they turn up.
            let has_values = (settings::is_dotenv(&name)
                && context.hides_only_secrets(&place.read()))
                || (settings::is_mixed(&name) && context.may_read(&place.read()));
            if !has_values || !place.absolute().is_file() {
                return Err(Fault::Invalid(format!(
                    "`{name}` cannot be shown to a command: `secrets` takes files of settings, such as .env or .npmrc, that exist and that only the rule `secrets` guards"
                )));
            }
        }
        Ok(())
    }

    fn confinement(&self) -> Confinement {
        if self.sandbox.policy.sandbox.network.is_empty() {
            Confinement::Sandbox
        } else {
            Confinement::SandboxWithNetwork
        }
    }

    async fn restore(
        &self,
        saved: &serde_json::value::RawValue,
        context: &Arc<Context>,
    ) -> Result<Plan, Fault> {
        let changes = serde_json::from_str::<Changes>(saved.get())?;
        let workspace = Arc::new(with_git_folders(&self.sandbox.workspace)?);
        let (checked, shared, state_dir) = (
            changes.clone(),
            workspace.clone(),
            context.guard.state_dir.clone(),
        );
        blocking(move || {
            checked
                .check_unchanged(&shared, &state_dir)
                .inspect_err(|_| scratch::wipe(&checked.scratch))
        })
        .await?;
        let scratch = Scratch {
            path: changes.scratch.clone(),
            kept: true,
        };
        apply::plan(&self.command, changes, scratch, workspace, context).await
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        let mut preview = Preview {
            headline: format!("runs in the sandbox: {}", self.command),
            permanent: Some(
                "its changes to files are judged afterwards, but not what it sends to the network"
                    .into(),
            ),
            ..Preview::default()
        };
        if !self.revealed.is_empty() {
            preview.headline = format!(
                "shows the secrets in {} to a command: {}",
                names(&self.revealed),
                self.command
            );
            preview.permanent = Some("the values are masked in what it prints, but it could pass them on in another form".into());
        }
        Ok(preview)
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let (run, context) = (Arc::new(*self), permit.context.clone());
        let (ability, settings) = (
            run.sandbox.ability(&context).await?,
            &run.sandbox.policy.sandbox,
        );
        let shared = (run.clone(), ability.clone(), context.clone());
        let (workspace, scratch, view) =
            blocking(move || shared.0.prepare(&shared.1, &shared.2)).await?;
        let _proxy = (!settings.network.is_empty())
            .then(|| proxy::start(&scratch.path.join("own"), &settings.network))
            .transpose()?;

        // git's history is searched while the command runs.
        let shared = (run.clone(), view.clone(), context.clone());
        let masks = blocking(move || Ok(Masks::gather(&shared.1, &shared.0.revealed, &shared.2)));
        let (opens, started) = (Opens::watch(&view.stand_ins), jiff::Timestamp::now());
        let script = Script::Permitted(&run.command, &permit);
        let launch = Launch {
            program: &ability.program,
            settings,
            view: &view,
            scratch: &scratch,
            overlay: ability.overlay,
            script,
        };
        let (finished, masks) = tokio::join!(
            watch::run(&launch, run.seconds, context.room(), &context),
            context.unless_stopped(masks)
        );
        let (finished, masks, mut note) =
            (finished?, masks?, note_on_hidden(&view, &opens.finish()));
        let has_opened_hidden = !note.is_empty();
        if [&finished.stdout, &finished.stderr]
            .iter()
            .any(|printed| memchr::memmem::find(&printed.head, b"cross-device link").is_some())
        {
            note += CANNOT_RENAME;
        }

        let mask = |text: &str| masks.apply(text, &view, &context);
        let show = |ending: &str| {
            report(
                &finished.stdout,
                &finished.stderr,
                ending,
                context.room(),
                &mask,
            ) + &note
        };
        let output = match &finished.ending {
            Ok(status) if ability.overlay => show(&format!("exit status {status}")),
            Ok(status) => show(&format!("exit status {status}; {READ_ONLY}")),
            Err(limit) => {
                return Err(Fault::Failed(show(&format!(
                    "ended with all its processes, because {limit}; its changes were dropped"
                ))));
            }
        };
        let shared = (run.clone(), workspace.clone());
        let (changes, scratch) = blocking(move || {
            let ran = Ran {
                started,
                workspace: &shared.1,
                scratch: &scratch,
                view: &view,
                masks: &masks,
                has_opened_hidden,
                overwritten: &shared.0.overwritten,
            };
            let mut changes = ran
                .changes(&context)
                .map_err(|fault| Fault::Failed(format!("{fault}\n{output}")))?;
            changes.output.insert_str(0, &output);
            changes.exit_status = finished.ending.ok().filter(|status| *status != 0);
            // Its removal takes time too, and so is done here.
            let scratch = (changes.count > 0).then_some(scratch);
            Ok((changes, scratch))
        })
        .await?;
        match scratch {
            Some(scratch) => {
                apply::plan(&run.command, changes, scratch, workspace, &permit.context)
                    .await
                    .map(Committed::Staged)
            }
            None => Ok(Committed::Done(Output {
                text: changes.output,
                masked: true,
                exit_status: changes.exit_status,
                ..Output::default()
            })),
        }
    }
}
