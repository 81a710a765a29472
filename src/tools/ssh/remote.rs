//! What runs commands on a host: a real connection, or a trial's script.

use async_trait::async_trait;

use super::job::Job;
use crate::effect::{Effect, Resource, escape_glob};
use crate::gate::{Context, Credentials, Fault};
use crate::tools::capture::Capture;

#[async_trait]
pub trait Remote: Send + Sync {
    /// Connects, if need be.
    async fn account(&self, context: &Context) -> Result<Account, Fault>;

    /// Sends a change at most once. An error means that it was not sent.
    async fn run(&self, job: &Job, context: &Context) -> Result<Ran, Fault>;

    fn credentials(&self, _found: &mut Credentials) {}

    /// As in `Backend::address`.
    fn address(&self) -> Result<Option<String>, Fault> {
        Ok(None)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub is_posix: bool,
    /// What `~` and a relative path stand for.
    pub homes: Vec<String>,
}

pub struct Ran {
    pub stdout: Capture,
    pub stderr: Capture,
    /// All of `stdout`, if the job asks for it.
    pub all: Vec<u8>,
    pub ending: Ending,
    /// Whether the host has sent anything at all for it.
    pub has_answered: bool,
}

pub enum Ending {
    Status(u32),
    Signal(String),
    /// By us.
    Cut {
        text: String,
        stopped: bool,
    },
    /// The connection dropped.
    Lost,
}

impl Account {
    /// Adds each path's other spellings, so that `~/x` and `/home/me/x` meet the same rules and holds.
    pub fn add_spellings(&self, effects: &mut Vec<Effect>) {
        let mut more = Vec::new();
        for (effect, home) in effects.iter().flat_map(|effect| {
            self.homes
                .iter()
                .map(move |home| (effect, escape_glob(home)))
        }) {
            let Resource::HostPath { target, path } = &effect.resource else {
                continue;
            };
            let in_home = path
                .strip_prefix(&home)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))
                .map(|rest| format!("~{rest}"));
            let other = path
                .strip_prefix('~')
                .map(|rest| format!("{home}{rest}"))
                .or(in_home);
            more.extend(other.map(|path| Effect {
                resource: Resource::HostPath {
                    target: target.clone(),
                    path,
                },
                ..effect.clone()
            }));
        }
        effects.append(&mut more);
    }
}
