//! `run_command`: a fresh sandbox for each call, whose changes then pass the gate.

mod apply;
mod change;
mod commits;
mod discards;
mod engine;
mod environment;
mod git_folder;
mod harvest;
mod helper;
mod hidden;
mod item;
mod launch;
mod masks;
mod moves;
mod opens;
mod outer;
mod past;
mod preview;
pub mod proxy;
mod run;
mod scratch;
#[cfg(target_os = "linux")]
mod seccomp;
mod secrecy;
mod staged;
mod staged_work;
mod stand_in;
mod view;
mod watch;
mod weigh;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use super::files::workspace::{Last, Place};
use crate::classify::shell;
use crate::effect::{Class, Effect, Hazard, Resource, Verb};
use crate::gate::{Arguments, Backend, Context, Fault, Finding, Health, Plan, Spec, typed};
use crate::policy::Decision;
use engine::HOW_TO_GET_ONE;
pub use engine::Sandbox;
use run::Run;

const USUAL_SECONDS: u64 = 120;
const MOST_REVEALED: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCommand {
    command: String,
    /// Default 120
    timeout_seconds: Option<u64>,
    /// Hidden files it needs; asks a person
    secrets: Option<Vec<String>>,
}

/// The files that a command line writes to without reading them, as `cat >file` does.
fn overwritten(effects: &[Effect]) -> Vec<String> {
    let mut names = Vec::new();
    for effect in effects
        .iter()
        .filter(|effect| matches!(effect.verb, Verb::Create | Verb::Change))
    {
        let is_read = effects
            .iter()
            .any(|other| other.verb == Verb::Read && other.resource == effect.resource);
        if let Resource::HostPath { path, .. } = &effect.resource
            && !is_read
        {
            names.push(path.trim_start_matches("~/").replace('\\', ""));
        }
    }
    names
}

impl Sandbox {
    fn revealed(&self, paths: &[String]) -> Result<Vec<Place>, Fault> {
        if paths.len() > MOST_REVEALED {
            return Err(Fault::Invalid(format!(
                "`secrets` takes at most {MOST_REVEALED} paths"
            )));
        }
        let mut places = Vec::new();
        for path in paths {
            let place = self
                .workspace
                .locate(path, Last::Followed)?
                .place(Verb::Read);
            places.push(place.map_err(|_| {
                Fault::Invalid(format!("`{path}` in `secrets` is outside the workspace"))
            })?);
        }
        Ok(places)
    }
}

#[async_trait]
impl Backend for Sandbox {
    fn name(&self) -> &'static str {
        "sandbox"
    }

    fn specs(&self) -> Vec<Spec> {
        let description = "Run a shell command in a fresh sandbox, starting in the workspace: build, test, calculate, use git. No network or home folder. Its file changes apply afterwards; losing a person's work asks.";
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
        let revealed = self.revealed(call.secrets.as_deref().unwrap_or_default())?;
        let mut effects = vec![effect];
        for place in &revealed {
            let sees = Effect::world(Verb::Execute, place.resource())
                .noting("the command would see its hidden values");
            effects.push(sees.risking(Some(Hazard::MayRevealSecret)));
        }
        let action = Run {
            revealed,
            overwritten: overwritten(&inner),
            sandbox: self.clone(),
            command: command.clone(),
            seconds: call
                .timeout_seconds
                .unwrap_or(USUAL_SECONDS.min(settings.seconds)),
        };
        Ok(Plan {
            target: None,
            summary: command,
            effects,
            action: Box::new(action),
        })
    }

    async fn examine(&self, context: &Arc<Context>) -> Vec<Finding> {
        let (health, text) = match self.ability(context).await {
            Ok(ability) if ability.overlay => (
                Health::Fine,
                format!(
                    "{} works, with an overlay; changes are staged in {}",
                    ability.program.display(),
                    ability.base.display()
                ),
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
