//! `ssh_exec`.

mod algorithms;
mod config;
mod connect;
mod exec;
pub mod file;
mod guarded;
mod job;
mod known_hosts;
mod live;
mod login;
mod remote;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use crate::classify::shell::{self, Program, Takes};
use crate::effect::Class;
use crate::gate::{
    Arguments, Backend, Context, Credentials, Fault, Finding, Health, Plan, Spec, choose, typed,
};
use crate::policy::Policy;
use crate::policy::file::Operands;
use exec::Exec;
pub use exec::explain;
use file::Depth;
pub use file::{Host, Member};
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
            unreached: Vec::new(),
            effects: analysis.effects.clone(),
            prints_found_lines: analysis.prints_found_lines,
            depth: match (analysis.follows_links, analysis.prints_found_lines) {
                (true, _) => Depth::All,
                (false, true) => Depth::Searched,
                (false, false) => Depth::Own,
            },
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
            .map_or(Ok(None), |host| host.address())
    }

    fn credentials(&self, found: &mut Credentials) {
        for member in self.hosts.values().flat_map(|host| &host.members) {
            member.remote.credentials(found);
        }
    }

    async fn examine(&self, context: &Arc<Context>) -> Vec<Finding> {
        let mut findings = Vec::new();
        let members: Vec<_> = self
            .hosts
            .values()
            .flat_map(|target| target.members.iter().map(move |member| (target, member)))
            .collect();
        for (target, host) in members {
            let name = if target.members.len() > 1 {
                format!("{} ({})", target.name, host.label)
            } else {
                target.name.clone()
            };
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
