//! `ssh_exec`.

mod config;
mod connect;
pub mod file;
mod guarded;
mod job;
mod known_hosts;
mod live;
mod remote;

use crate::gate::settings;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use super::capture::{mask_output, report};
use crate::classify::shell::{self, Program, Takes};
use crate::effect::text::{one_line, shorten};
use crate::effect::{Class, Effect, Resource};
use crate::gate::{
    Action, Arguments, Backend, Committed, Context, Credentials, Fault, Finding, Health, Output,
    Permit, Plan, Preview, Spec, choose, typed,
};
use crate::policy::file::Operands;
use crate::policy::{Decision, Policy};
pub use file::Host;
pub use job::Job;
use job::Lookup;
pub use live::Live;
pub use remote::{Account, Ending, Ran, Remote};

const USUAL_SECONDS: u64 = 60;
const MOST_SECONDS: u64 = 3600;

pub struct Ssh {
    hosts: BTreeMap<String, Arc<Host>>,
    programs: Vec<Program>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SshExec {
    target: Option<String>,
    command: String,
    /// Default 60
    timeout_seconds: Option<u64>,
}

pub fn site_programs(policy: &Policy) -> Vec<Program> {
    let takes = |operands| match operands {
        Operands::None => Takes::Nothing,
        Operands::Words => Takes::Words,
        Operands::Files => Takes::Files,
    };
    policy
        .programs
        .iter()
        .map(|program| Program::new(&program.name, takes(program.operands), &program.flags))
        .collect()
}

pub fn check_command(command: &str, seconds: Option<u64>, most_seconds: u64) -> Result<(), Fault> {
    if command.trim().is_empty() || command.len() > shell::LONGEST_COMMAND || command.contains('\0')
    {
        return Err(Fault::Invalid(
            "`command` takes 1 to 100,000 bytes, and no NUL; put longer text in a file with write_file".into(),
        ));
    }
    if seconds.is_some_and(|seconds| !(1..=most_seconds).contains(&seconds)) {
        return Err(Fault::Invalid(format!(
            "`timeout_seconds` must be 1 to {most_seconds}"
        )));
    }
    Ok(())
}

impl Ssh {
    pub fn new(hosts: BTreeMap<String, Arc<Host>>, policy: &Policy) -> Self {
        Self {
            hosts,
            programs: site_programs(policy),
        }
    }
}

#[async_trait]
impl Backend for Ssh {
    fn name(&self) -> &'static str {
        "ssh"
    }

    fn specs(&self) -> Vec<Spec> {
        let description = "Run a shell command on an SSH host; returns stdout, stderr and exit status. Known read-only commands and pipelines run at once, others ask a person. No terminal or input.";
        vec![Spec {
            name: "ssh_exec",
            description,
            schema: || schema_for!(SshExec),
            targets: self.hosts.keys().cloned().map(Some).collect(),
            classes: &[Class::ReadOnly, Class::WorldAffecting],
        }]
    }

    fn parse(&self, _: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        let call: SshExec = typed(arguments)?;
        let (name, host) = choose(&self.hosts, call.target.as_deref())?;
        check_command(&call.command, call.timeout_seconds, MOST_SECONDS)?;
        let command = call
            .command
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n");
        let analysis = shell::classify(
            &command,
            shell::Options {
                target: name,
                judge_sudo: host.judge_sudo,
                programs: &self.programs,
            },
        );
        let action = Exec {
            host: host.clone(),
            command: command.clone(),
            seconds: call.timeout_seconds.unwrap_or(USUAL_SECONDS),
            changes: analysis.effects.iter().any(Effect::changes),
            effects: analysis.effects.clone(),
            prints_found_lines: analysis.prints_found_lines,
            follows_links: analysis.follows_links,
        };
        Ok(Plan {
            target: Some(name.clone()),
            summary: command,
            effects: analysis.effects,
            action: Box::new(action),
        })
    }

    async fn address(&self, target: &str) -> Result<Option<String>, Fault> {
        self.hosts
            .get(target)
            .map_or(Ok(None), |host| host.remote.address())
    }

    fn credentials(&self, found: &mut Credentials) {
        for host in self.hosts.values() {
            host.remote.credentials(found);
        }
    }

    async fn examine(&self, context: &Arc<Context>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, host) in &self.hosts {
            let job = Job::lookup(Lookup::Identity, &[]);
            let said = host
                .remote
                .run(&job, context)
                .await
                .map(|ran| String::from_utf8_lossy(&ran.stdout.head).into_owned());
            let is_posix = said.is_ok()
                && host
                    .remote
                    .account(context)
                    .await
                    .is_ok_and(|account| account.is_posix);
            let (health, text) = match said.as_ref().map(|said| {
                (
                    said.lines().next().unwrap_or_default(),
                    said.split_whitespace().find(|group| ["root", "sudo", "wheel", "docker", "admin"].contains(group)),
                )
            }) {
                Err(fault) => (Health::Broken, fault.to_string()),
                Ok(_) if !is_posix => (
                    Health::Warning,
                    "the login shell is not a POSIX one, so every command will ask; give the account bash or sh".into(),
                ),
                Ok((user, Some(group))) => (
                    Health::Warning,
                    format!(
                        "logs in as {user}, in the group {group}: more rights than an agent needs. Use an account of its own, in `adm` for logs"
                    ),
                ),
                Ok((user, None)) => (Health::Fine, format!("logs in as {user}")),
            };
            findings.push(Finding::new(health, format!("ssh.{name}"), text));
        }
        findings
    }
}

struct Exec {
    host: Arc<Host>,
    command: String,
    seconds: u64,
    changes: bool,
    effects: Vec<Effect>,
    prints_found_lines: bool,
    follows_links: bool,
}

/// Each command of a line with its effects, and which of them ask.
pub fn explain(effects: &[Effect], tool: &str, target: &str, context: &Context) -> String {
    let (mut text, mut last) = (String::new(), None);
    for effect in effects.iter().take(200) {
        let words = effect.commands.last().map(|words| {
            words
                .iter()
                .map(|word| {
                    word.as_deref()
                        .map_or("…".into(), crate::effect::text::quoted)
                })
                .collect::<Vec<_>>()
                .join(" ")
        });
        let command = words.unwrap_or_else(|| "(redirection or syntax)".into());
        if last.replace(command.clone()).as_ref() != Some(&command) {
            text += &format!("$ {}\n", one_line(&shorten(&command, 300)));
        }
        let what = match (&effect.resource, &effect.note) {
            (Resource::Program { .. }, None) if !effect.changes() => "only reads".into(),
            (Resource::Program { .. }, Some(note)) => note.clone(),
            _ => effect.to_string(),
        };
        let asks = context
            .guard
            .judge(tool, Some(target), std::slice::from_ref(effect))
            .decision
            != Decision::Allow;
        text += &format!(
            "    {}{}\n",
            one_line(&what),
            if asks { "  <- asks" } else { "" }
        );
    }
    text
}

#[async_trait]
impl Action for Exec {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let account = self.host.remote.account(context).await?;
        if !account.is_posix {
            let effect = Effect::unknown(
                Resource::Program {
                    target: self.host.name.clone(),
                    words: vec![shorten(&self.command, 200).into_owned()],
                },
                "the login shell is not a POSIX one, and may read the line differently",
            );
            effects.push(effect.clone());
            self.effects.push(effect);
            self.changes = true;
        } else {
            let linked =
                guarded::behind_links(&self.host, effects, self.follows_links, context).await?;
            self.effects.extend(
                linked
                    .iter()
                    .filter(|effect| !context.may_read(effect))
                    .cloned(),
            );
            effects.extend(linked);
        }
        account.add_spellings(effects);
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let headline = format!("runs on {}: {}", self.host.name, self.command);
        Ok(Preview {
            headline,
            details: explain(&self.effects, "ssh_exec", &self.host.name, context),
            permanent: Some("a remote command is not journaled".into()),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let context = &permit.context;
        let job = Job::permitted(self.command.clone(), self.seconds, self.changes, &permit)?;
        let ran = self.host.remote.run(&job, context).await?;
        let mask = |text: &str| {
            let mut words = self
                .command
                .split([' ', '\n', '\'', '"', ';', '|', '<', ')']);
            let named = words
                .find(|word| settings::is_mixed(word))
                .unwrap_or_default();
            let text = mask_output(
                text,
                &context.guard.redactor().for_file(named, text.as_bytes()),
            );
            let host = &self.host.name;
            super::excerpts::mask(
                &text,
                Some(host),
                self.prints_found_lines,
                |name| guarded::read(host, name),
                context,
            )
        };
        let show = |ending: &str| report(&ran.stdout, &ran.stderr, ending, context.room(), &mask);
        let errors = String::from_utf8_lossy(&ran.stderr.head);
        let wants_password = [
            "a password is required",
            "a terminal is required",
            "no tty present",
        ]
        .iter()
        .any(|sign| errors.contains(sign));
        let lost = "the connection dropped before the command ended; it was not sent again";
        match &ran.ending {
            Ending::Status(status) if wants_password => Err(Fault::Failed(show(&format!(
                "exit status {status}; halfhalt never enters a password, so the user must allow this command with NOPASSWD in sudoers"
            )))),
            Ending::Status(status) => Ok(Committed::Done(Output {
                text: show(&format!("exit status {status}")),
                masked: true,
                failed: *status != 0 && self.changes,
                ..Output::default()
            })),
            Ending::Signal(name) => Ok(Committed::Done(Output {
                text: show(&format!("ended by signal {name}")),
                masked: true,
                failed: true,
                ..Output::default()
            })),
            Ending::Cut { text, .. } if self.changes => Err(Fault::Unknown(format!(
                "{text}\n{}",
                show("no exit status")
            ))),
            Ending::Cut {
                text,
                stopped: true,
            } => Err(Fault::Stopped(text.clone())),
            Ending::Cut { text, .. } => Err(Fault::Failed(show(&format!(
                "{text}; narrow it, or raise timeout_seconds"
            )))),
            Ending::Lost if self.changes => Err(Fault::Unknown(format!(
                "{lost}\n{}",
                show("no exit status")
            ))),
            Ending::Lost => Err(Fault::Failed(show(&format!(
                "{lost}. Repeat the call to reconnect"
            )))),
        }
    }
}
