//! What a back end offers the gate, and what it gets in return.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::value::RawValue;

use super::arguments::Arguments;
use super::context::Context;
use super::fault::Fault;
use super::guard::Credentials;
use super::permit::Permit;
use crate::effect::{Class, Effect};
use crate::store::journal::Saved;

/// One tool as a back end describes it.
pub struct Spec {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: fn() -> schemars::Schema,
    /// Where it can act. `None` is the workspace.
    pub targets: Vec<Option<String>>,
    pub classes: &'static [Class],
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// The name under which it writes to the journal.
    fn name(&self) -> &'static str;

    fn specs(&self) -> Vec<Spec>;

    /// Understands a call without connecting anywhere.
    fn parse(&self, tool: &str, arguments: &Arguments) -> Result<Plan, Fault>;

    /// Where the target of this name is, and as whom it is entered. Approvals and grants are bound to that, and not
    /// to the name. `None` if it is another back end's.
    async fn address(&self, _target: &str) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    fn credentials(&self, _found: &mut Credentials) {}

    /// The folder that the server works in, by which `undo` tells projects apart.
    fn project(&self) -> Option<PathBuf> {
        None
    }

    /// Lines for the `status` tool.
    fn about(&self) -> Vec<String> {
        Vec::new()
    }

    /// What undoing a journal entry would do.
    fn describe_undo(&self, _saved: &Saved, _state_dir: &Path) -> Result<String, Fault> {
        Err(Fault::Failed("this step cannot be undone".into()))
    }

    /// Puts a change back, unless someone has changed the same thing since.
    async fn undo(&self, _saved: &Saved, _permit: &Permit) -> Result<(), Fault> {
        Err(Fault::Failed("this step cannot be undone".into()))
    }

    /// Tries each target, for `doctor`.
    async fn examine(&self, _context: &Arc<Context>) -> Vec<Finding> {
        Vec::new()
    }
}

crate::words! {
    Health { Fine = "ok", Warning = "warning", Broken = "fault" }
}

#[derive(serde::Serialize)]
pub struct Finding {
    pub health: Health,
    pub subject: String,
    pub text: String,
}

impl Finding {
    pub fn new(health: Health, subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            health,
            subject: subject.into(),
            text: text.into(),
        }
    }
}

/// A parsed call.
pub struct Plan {
    pub target: Option<String>,
    /// The call in one line, for people.
    pub summary: String,
    pub effects: Vec<Effect>,
    pub action: Box<dyn Action>,
}

#[async_trait]
pub trait Action: Send + Sync {
    /// Refines the effects with facts that parsing cannot know. It changes nothing.
    async fn resolve(
        &mut self,
        _effects: &mut Vec<Effect>,
        _context: &Arc<Context>,
    ) -> Result<(), Fault> {
        Ok(())
    }

    fn confinement(&self) -> Confinement {
        Confinement::None
    }

    /// Picks up the staged changes that an earlier call left in [`Preview::saved`].
    async fn restore(&self, _saved: &RawValue, _context: &Arc<Context>) -> Result<Plan, Fault> {
        Err(Fault::Stale("this call has no saved changes".into()))
    }

    /// A digest of what the call runs besides its arguments, such as a file. An approval is bound to that too.
    fn bound_to(&self) -> Option<&str> {
        None
    }

    /// What a command printed, for the agent to read although its changes did not apply.
    fn aside(&self) -> String {
        String::new()
    }

    /// Says what the call would do. A later [`Self::commit`] must fail as stale if that is no longer so.
    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault>;

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault>;
}

/// What keeps an action from changing real things while it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Confinement {
    None,
    /// Its changes are staged, and pass the gate afterwards.
    Sandbox,
    /// The same for files, but what it sends cannot be taken back.
    SandboxWithNetwork,
}

pub enum Committed {
    Done(Output),
    /// A command has run in its sandbox. This plan would apply what it changed.
    Staged(Plan),
}

#[derive(Clone, Debug, Default)]
pub struct Preview {
    /// The most important line. If it is empty, the call's summary stands in.
    pub headline: String,
    /// How much it touches, as in "25 bytes" or "7 rows". `None` if that cannot be known beforehand.
    pub amount: Option<String>,
    pub details: String,
    /// How many lines were left out of `details`, past what a question shows.
    pub more_lines: usize,
    /// Why it cannot be undone, if so.
    pub permanent: Option<String>,
    /// Changes whenever the thing shown does.
    pub fingerprint: String,
    /// The most rows that one statement is certain to touch.
    pub rows: u64,
    pub saved: Option<Box<RawValue>>,
}

impl Preview {
    pub fn of_read() -> Self {
        Self {
            amount: Some("it only reads".into()),
            permanent: Some("what the agent has read stays read".into()),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub text: String,
    /// A media type and base64 data.
    pub image: Option<(&'static str, String)>,
    /// It ran, and reported a failure of its own.
    pub failed: bool,
    /// Of a sandboxed command, if it is not 0. The call has run all the same.
    pub exit_status: Option<i32>,
    /// The tool has masked secrets already, as it must before it cuts text.
    pub masked: bool,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

/// The target that a call names, or the only one.
pub fn choose<'a, T>(
    targets: &'a std::collections::BTreeMap<String, T>,
    name: Option<&str>,
) -> Result<(&'a String, &'a T), Fault> {
    let known = || {
        targets
            .keys()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(", ")
    };
    match (name, targets.first_key_value()) {
        (_, None) => Err(Fault::Invalid(
            "the policy defines no such target; leave `target` out".into(),
        )),
        (Some(name), _) => targets.get_key_value(name).ok_or_else(|| {
            Fault::Invalid(format!(
                "no target `{name}`; set `target` to one of: {}",
                known()
            ))
        }),
        (None, Some(only)) if targets.len() == 1 => Ok(only),
        (None, _) => Err(Fault::Invalid(format!(
            "set `target` to one of: {}",
            known()
        ))),
    }
}

/// Runs slow file work off the threads that serve calls.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Fault::Unknown(format!("the work ended unexpectedly: {error}")))?
}

pub fn check_cap(rows: u64, max_rows: Option<u64>) -> Result<(), Fault> {
    match max_rows.filter(|most| rows > *most) {
        Some(most) => Err(Fault::Capped(format!(
            "the statement would touch {}, and a rule's max_rows allows {}. Nothing was changed.",
            crate::effect::text::count(rows, "row"),
            crate::effect::text::grouped(most)
        ))),
        None => Ok(()),
    }
}
