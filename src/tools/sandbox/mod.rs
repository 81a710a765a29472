//! `run_command`: a fresh sandbox for each call, whose changes then pass the gate.

mod apply;
mod change;
mod harvest;
mod launch;
mod ledger;
mod moves;
mod preview;
pub mod proxy;
mod scratch;
#[cfg(target_os = "linux")]
mod seccomp;
mod staged;
mod view;
mod watch;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use super::capture::report;
use super::files::workspace::{Root, Workspace};
use crate::classify::shell;
use crate::effect::{Class, Effect, Verb};
use crate::gate::{
    Action, Arguments, Backend, Committed, Confinement, Context, Fault, Finding, Health, Output,
    Permit, Plan, Preview, Spec, blocking, typed,
};
use crate::policy::file::Engine;
use crate::policy::{Decision, Policy};
use harvest::Harvest;
use launch::{Launch, Script};
use scratch::Scratch;
use staged::{Changes, Listing};
use view::View;

const USUAL_SECONDS: u64 = 120;
const HOW_TO_GET_ONE: &str = "On Linux, the user can install bubblewrap 0.11 or later (on Ubuntu 24.04 it also needs an AppArmor profile). Anywhere, they can set `engine = \"podman\"` or \"docker\" and an `image` under [sandbox] in the policy.";
const READ_ONLY: &str = "the workspace is read-only in this sandbox, as no overlay is available (it takes bubblewrap 0.11 or podman); write to /tmp, and use the file tools for changes";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCommand {
    command: String,
    /// Default 120
    timeout_seconds: Option<u64>,
}

#[derive(Clone)]
pub struct Sandbox {
    workspace: Arc<Workspace>,
    policy: Arc<Policy>,
    ability: Arc<tokio::sync::OnceCell<Ability>>,
}

/// What trying the engine showed.
struct Ability {
    program: PathBuf,
    /// Where scratch folders go.
    base: PathBuf,
    overlay: bool,
}

impl Sandbox {
    pub fn new(workspace: Arc<Workspace>, policy: Arc<Policy>) -> Self {
        Self {
            workspace,
            policy,
            ability: Arc::default(),
        }
    }

    async fn ability(&self, context: &Arc<Context>) -> Result<&Ability, Fault> {
        self.ability
            .get_or_try_init(|| Box::pin(self.probe(context)))
            .await
    }

    async fn probe(&self, context: &Arc<Context>) -> Result<Ability, Fault> {
        let settings = &self.policy.sandbox;
        let name = if settings.engine == Engine::Bubblewrap {
            "bwrap"
        } else {
            settings.engine.word()
        };
        let missing = |cause: &str| {
            Fault::Failed(format!(
                "Not run: there is no working sandbox ({cause}), and halfhalt runs nothing on the bare host. {HOW_TO_GET_ONE}"
            ))
        };
        let program = settings
            .program
            .as_ref()
            .map(|path| self.policy.resolve(path))
            .or_else(|| super::find_program(name))
            .ok_or_else(|| missing(&format!("{name} is not installed")))?;
        // An overlay's upper folder can lie neither on another overlay nor inside the workspace.
        let own = context.guard.state_dir.join("sandbox");
        let spare = ["/var/tmp", "/dev/shm"].map(|folder| {
            Path::new(folder).join(format!("halfhalt-{}", rustix::process::geteuid().as_raw()))
        });
        let bases: Vec<PathBuf> = [own]
            .into_iter()
            .chain(spare)
            .filter(|base| self.workspace.place(base).is_none())
            .collect();
        let attempts = bases
            .iter()
            .filter(|_| settings.engine != Engine::Docker)
            .map(|base| (base, true))
            .chain(bases.iter().take(1).map(|base| (base, false)));
        let mut cause = String::new();
        for (base, overlay) in attempts {
            let ability = Ability {
                program: program.clone(),
                base: base.clone(),
                overlay,
            };
            match Self::attempt(&ability, settings, context).await {
                Ok(finished) if finished.ending == Ok(0) => return Ok(ability),
                Ok(finished) => {
                    cause = String::from_utf8_lossy(&finished.stderr.head)
                        .trim()
                        .to_owned()
                }
                Err(fault) => cause = fault.to_string(),
            }
            context.check_stop()?;
        }
        Err(missing(&crate::effect::text::shorten(&cause, 500)))
    }

    async fn attempt(
        ability: &Ability,
        settings: &crate::policy::file::Sandbox,
        context: &Context,
    ) -> Result<watch::Finished, Fault> {
        let (scratch, sample) = (
            Scratch::new(&ability.base, 1)?,
            Scratch::new(&ability.base, 0)?,
        );
        let view = View::prepare(
            &Workspace {
                roots: vec![Root::open(&sample.path, false, true)?],
            },
            &scratch,
            context,
        )?;
        let launch = Launch {
            program: &ability.program,
            settings,
            view: &view,
            scratch: &scratch,
            overlay: ability.overlay,
            script: Script::Probe,
        };
        watch::run(&launch, 60, context).await
    }
}

#[async_trait]
impl Backend for Sandbox {
    fn name(&self) -> &'static str {
        "sandbox"
    }

    fn specs(&self) -> Vec<Spec> {
        let description = "Run a shell command in a fresh sandbox, starting in the workspace: build, test, calculate, use git. No network or home folder. Its file changes apply afterwards; deletions ask a person.";
        vec![Spec {
            name: "run_command",
            description,
            schema: || schema_for!(RunCommand),
            targets: Vec::from_iter((!self.workspace.roots.is_empty()).then_some(None)),
            classes: Class::ALL,
        }]
    }

    fn parse(&self, _: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        let (call, settings): (RunCommand, _) = (typed(arguments)?, &self.policy.sandbox);
        super::ssh::check_command(&call.command, call.timeout_seconds, settings.seconds)?;
        let command = call
            .command
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n");
        // Trying changes nothing, unless it can reach the network. Its commands are named for the rules that match on them.
        let may_change = !settings.network.is_empty()
            || self
                .policy
                .usual_decision("run_command", None, Class::Modifying)
                == Decision::Allow;
        let resource = apply::program(&command);
        let (inner, mut seen) = (
            shell::classify(&command, shell::Options::default()).effects,
            HashSet::new(),
        );
        let commands = inner.iter().flat_map(|effect| &effect.commands);
        let commands = commands
            .filter(|words| seen.insert(words.as_ptr()))
            .cloned()
            .collect();
        let effect = Effect {
            commands,
            ..Effect::new(
                Verb::Execute,
                if may_change {
                    Class::Modifying
                } else {
                    Class::ReadOnly
                },
                resource,
            )
        };
        let action = Run {
            sandbox: self.clone(),
            command: command.clone(),
            seconds: call
                .timeout_seconds
                .unwrap_or(USUAL_SECONDS.min(settings.seconds)),
        };
        Ok(Plan {
            target: None,
            summary: command,
            effects: vec![effect],
            action: Box::new(action),
        })
    }

    async fn examine(&self, context: &Arc<Context>) -> Vec<Finding> {
        let (health, text) = match self.ability(context).await {
            Ok(ability) if ability.overlay => (
                Health::Fine,
                format!("{} works, with an overlay", ability.program.display()),
            ),
            Ok(_) => (
                Health::Warning,
                format!("commands run, but cannot write in the workspace. {HOW_TO_GET_ONE}"),
            ),
            Err(fault) => (
                Health::Warning,
                fault
                    .to_string()
                    .replace("Not run: ", "run_command is off: "),
            ),
        };
        vec![Finding::new(health, "sandbox", text)]
    }
}

struct Run {
    sandbox: Sandbox,
    command: String,
    seconds: u64,
}

#[async_trait]
impl Action for Run {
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
        let (changes, workspace) = (
            serde_json::from_str::<Changes>(saved.get())?,
            self.sandbox.workspace.clone(),
        );
        let checked = changes.clone();
        blocking(move || {
            checked
                .check_unchanged(&workspace)
                .inspect_err(|_| scratch::wipe(&checked.scratch))
        })
        .await?;
        let scratch = Scratch {
            path: changes.scratch.clone(),
            kept: true,
        };
        apply::plan(
            &self.command,
            changes,
            scratch,
            self.sandbox.workspace.clone(),
            context,
        )
        .await
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview {
            headline: format!("runs in the sandbox: {}", self.command),
            permanent: Some(
                "its changes to files are judged afterwards, but not what it sends to the network"
                    .into(),
            ),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let (
            Sandbox {
                workspace, policy, ..
            },
            context,
        ) = (self.sandbox.clone(), permit.context.clone());
        let (ability, settings) = (self.sandbox.ability(&context).await?, &policy.sandbox);
        let (base, age, shared) = (
            ability.base.clone(),
            Duration::from_secs(
                policy
                    .approval
                    .expires_seconds
                    .saturating_add(settings.seconds)
                    .max(86_400),
            ),
            (workspace.clone(), context.clone()),
        );
        let (scratch, view) = blocking(move || {
            Scratch::sweep(&base, age);
            let scratch = Scratch::new(&base, shared.0.roots.len())?;
            View::prepare(&shared.0, &scratch, &shared.1).map(|view| (scratch, view))
        })
        .await?;
        let _proxy = (!settings.network.is_empty())
            .then(|| proxy::start(&scratch.path.join("own"), &settings.network))
            .transpose()?;
        let started = jiff::Timestamp::now();
        let finished = watch::run(
            &Launch {
                program: &ability.program,
                settings,
                view: &view,
                scratch: &scratch,
                overlay: ability.overlay,
                script: Script::Permitted(&self.command, &permit),
            },
            self.seconds,
            &context,
        )
        .await?;
        let show = |ending: &str| {
            report(
                &finished.stdout,
                &finished.stderr,
                ending,
                context.room(),
                &|text| {
                    context
                        .guard
                        .redactor()
                        .mask_owned(view.mask_history(text, &context))
                },
            )
        };
        let mut output = match &finished.ending {
            Ok(status) if ability.overlay => show(&format!("exit status {status}")),
            Ok(status) => show(&format!("exit status {status}; {READ_ONLY}")),
            Err(limit) => {
                return Err(Fault::Failed(show(&format!(
                    "ended with all its processes, because {limit}; its changes were dropped"
                ))));
            }
        };
        let (changes, scratch) = blocking(move || {
            let mut harvest = Harvest { started, view: &view, context: &context, left_out: Vec::new(), trees: 0 };
            let mut listing = Listing::new(&scratch.path);
            for (index, root) in workspace.roots.iter().enumerate() {
                harvest
                    .pick(index, root, &scratch.upper(index), |staged| listing.add(&staged))
                    .map_err(|fault| Fault::Failed(format!("{fault}\n{output}")))?;
            }
            for name in harvest.left_out.iter().take(20) {
                output +=
                    &format!("\n[{name} is left out: it would be a copy of a hidden file, which stays where it is]");
            }
            Ok((listing.finish(&workspace, output)?, scratch))
        })
        .await?;
        if changes.count == 0 {
            blocking(move || {
                drop(scratch);
                Ok(())
            })
            .await?;
            return Ok(Committed::Done(Output {
                text: changes.output,
                masked: true,
                ..Output::default()
            }));
        }
        let workspace = self.sandbox.workspace.clone();
        apply::plan(&self.command, changes, scratch, workspace, &permit.context)
            .await
            .map(Committed::Staged)
    }
}
