//! One command line, on each host of a target.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;

use super::file::{Depth, Host, Member};
use super::guarded;
use super::job::Job;
use super::remote::Ending;
use crate::effect::text::{count, one_line, shorten};
use crate::effect::{Effect, Resource};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview, settings};
use crate::policy::Decision;
use crate::tools::capture::{mask_output, report};

pub struct Exec {
    pub host: Arc<Host>,
    pub command: String,
    pub seconds: u64,
    pub effects: Vec<Effect>,
    pub prints_found_lines: bool,
    pub depth: Depth,
    /// For each host, why it could not be looked at. Then nothing runs there.
    pub unreached: Vec<Option<Fault>>,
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

impl Exec {
    /// What one host adds to the line's own effects, and the other spellings of all.
    async fn look(
        &self,
        member: &Member,
        context: &Context,
    ) -> Result<(Vec<Effect>, Vec<Effect>), Fault> {
        let account = member.remote.account(context).await?;
        let added = if account.is_posix {
            guarded::behind_links(&self.host, member, &self.effects, self.depth, context).await?
        } else {
            let line = Resource::Program {
                target: self.host.name.clone(),
                words: vec![shorten(&self.command, 200).into_owned()],
            };
            vec![Effect::unknown(
                line,
                "the login shell is not a POSIX one, and may read the line differently",
            )]
        };
        let mut spelled = [self.effects.as_slice(), &added].concat();
        account.add_spellings(&mut spelled);
        Ok((added, spelled.split_off(self.effects.len())))
    }

    async fn run(&self, member: &Member, job: &Job, context: &Context) -> Result<Output, Fault> {
        let (ran, room) = (
            member.remote.run(job, context).await?,
            context.room() / self.host.members.len(),
        );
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
            crate::tools::excerpts::mask(
                &text,
                Some(host),
                self.prints_found_lines,
                |name| guarded::read(host, name),
                context,
            )
        };
        let show = |ending: &str| report(&ran.stdout, &ran.stderr, ending, room, &mask);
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
            Ending::Status(status) => Ok(Output {
                text: show(&format!("exit status {status}")),
                masked: true,
                failed: *status != 0 && job.changes(),
                ..Output::default()
            }),
            Ending::Signal(name) => Ok(Output {
                text: show(&format!("ended by signal {name}")),
                masked: true,
                failed: true,
                ..Output::default()
            }),
            Ending::Cut { text, .. } if job.changes() => Err(Fault::Unknown(format!(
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
            Ending::Lost if job.changes() => Err(Fault::Unknown(format!(
                "{lost}\n{}",
                show("no exit status")
            ))),
            Ending::Lost => Err(Fault::Failed(show(&format!(
                "{lost}. Repeat the call to reconnect"
            )))),
        }
    }
}

#[async_trait]
impl Action for Exec {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let found = join_all(
            self.host
                .members
                .iter()
                .map(|member| self.look(member, context)),
        )
        .await;
        let mut seen = std::collections::HashSet::new();
        for result in found {
            match result {
                Ok((added, spelled)) => {
                    self.effects.extend(
                        added
                            .into_iter()
                            .filter(|effect| effect.changes() || !context.may_read(effect)),
                    );
                    effects.extend(
                        spelled
                            .into_iter()
                            .filter(|effect| seen.insert(format!("{effect:?}"))),
                    );
                    self.unreached.push(None);
                }
                Err(fault @ Fault::Failed(_)) if self.host.members.len() > 1 => {
                    self.unreached.push(Some(fault))
                }
                Err(fault) => return Err(fault),
            }
        }
        // Nobody need be asked if no host can be reached.
        if let Some(faults) = self
            .unreached
            .iter()
            .cloned()
            .collect::<Option<Vec<Fault>>>()
        {
            self.host
                .gather(faults.into_iter().map(Err).collect(), false)?;
        }
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let mut details = explain(&self.effects, "ssh_exec", &self.host.name, context);
        for (member, fault) in self.host.members.iter().zip(&self.unreached) {
            details.extend(
                fault
                    .as_ref()
                    .map(|fault| format!("{} is out of reach for now: {fault}\n", member.label)),
            );
        }
        Ok(Preview {
            headline: format!("runs on {}: {}", self.host.in_words(), self.command),
            amount: (self.host.members.len() > 1).then(|| count(self.host.members.len(), "host")),
            details,
            permanent: Some("a remote command is not journaled".into()),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let job = Job::permitted(
            self.command.clone(),
            self.seconds,
            self.effects.iter().any(Effect::changes),
            &permit,
        )?;
        let runs = self
            .host
            .members
            .iter()
            .zip(&self.unreached)
            .map(|(member, unreached)| async {
                unreached.clone().map_or(Ok(()), Err)?;
                self.run(member, &job, &permit.context).await
            });
        self.host
            .gather(join_all(runs).await, job.changes())
            .map(Committed::Done)
    }
}
