//! The one path that every call takes.

mod admit;
mod arguments;
mod ask;
mod busy;
mod context;
pub mod desk;
mod fault;
mod finish;
mod holds;
mod prompt;
mod protected;
mod redact;
mod setup;
mod sift;
pub mod signal;
mod status;
mod step;
mod tool;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use admit::halt_of;
pub use arguments::{Arguments, type_of, typed};
pub use busy::Busy;
pub use context::Context;
pub use fault::Fault;
pub use prompt::{DETAILS_BYTES, Prompt};
pub use redact::{MASK, Redactor};
pub use setup::{Offered, Setup};
pub use sift::Sifter;
pub use step::LOGGED_EFFECTS;
pub use tool::{
    Action, Backend, Credentials, Finding, Health, Output, Permit, Plan, Preview, Spec, blocking, check_cap, choose,
};

use crate::effect::text::typed_word;
use crate::effect::{Class, Outcome};
use crate::policy::Decision;
use crate::store::{SECOND, Store, default_state_dir, now};
use step::{End, Step};

/// One agent's way in.
#[derive(Clone)]
pub struct Gate {
    pub setup: Arc<Setup>,
    pub store: Arc<Store>,
    pub agent: String,
}

#[derive(Clone)]
pub struct Call {
    pub tool: String,
    /// All but `why`.
    pub arguments: Arguments,
    pub why: Option<String>,
    /// Names this exact call.
    pub digest: String,
    /// The agent could have seen the signals up to this time when it sent the call.
    pub informed: u64,
    pub cancel: CancellationToken,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub output: Output,
    pub outcome: Outcome,
    pub class: Class,
    pub rule: String,
    pub steps_left: u64,
    /// The id of the signal, if there is one.
    pub id: Option<String>,
    /// What the host's dialog may ask about a held call.
    pub question: Option<Question>,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub id: String,
    pub prompt: Prompt,
}

impl Call {
    fn new(tool: &str, arguments: Arguments, why: Option<String>) -> Self {
        Self {
            tool: crate::effect::text::cut(tool, 100).to_owned(),
            digest: arguments.digest(tool),
            arguments,
            why,
            informed: now(),
            cancel: CancellationToken::new(),
        }
    }

    fn short_digest(&self) -> u64 {
        self.digest.get(..13).and_then(|start| u64::from_str_radix(start, 16).ok()).unwrap_or(0)
    }
}

impl Gate {
    pub async fn call(&self, call: &Call) -> Reply {
        let span = tracing::info_span!("tools/call", tool = ?call.tool, agent = ?self.agent);
        let _busy = Busy::begin();
        let work = async {
            let reply = match call.tool.as_str() {
                "status" if self.setup.offers("status") => self.status(call),
                "run_approved" if self.setup.offers("run_approved") => Box::pin(self.run_approved(call)).await,
                _ => self.pass(call).await,
            };
            let reply = reply.unwrap_or_else(|error| Reply::broken(&error));
            tracing::info!(outcome = %reply.outcome, class = %reply.class, rule = %reply.rule);
            reply
        };
        work.instrument(span).await
    }

    async fn pass(&self, call: &Call) -> std::io::Result<Reply> {
        let (mut step, refusal) = Step::admit(self, call, false)?;
        let end = match refusal {
            Some(refusal) => End::Refused(refusal),
            None => self.decide(&mut step).await.unwrap_or_else(End::Fault),
        };
        step.finish(end)
    }

    /// parse → resolve → judge → (stage, or preview and hold) → record intent → commit
    async fn decide(&self, step: &mut Step<'_>) -> Result<End, Fault> {
        let mut plan = step.parse()?;
        // What is denied on its face never reaches the target.
        if step.judge(&plan) != Decision::Deny {
            step.resolve(&mut plan).await?;
        }
        loop {
            if let Some(refusal) = step.refuse(&plan)? {
                return Ok(End::Refused(refusal));
            }
            if step.needs_person() {
                let preview = Box::pin(step.preview(&mut plan)).await?;
                if !step.is_approved(&preview) {
                    return step.hold(&plan, preview);
                }
            }
            if plan.action.stages() {
                Box::pin(step.stage(&mut plan)).await?;
            } else if let Some(permit) = step.record_intent(&plan).await? {
                return match step.watch(plan.action.commit(permit)).await {
                    Err(Fault::Stale(reason)) => Box::pin(step.ask_again(&reason)).await,
                    result => result.map(End::Ran),
                };
            }
        }
    }

    /// One of the operator's commands, spelled so that it works as printed.
    pub fn command(&self, words: &str) -> String {
        let program = std::env::current_exe()
            .map_or("halfhalt".into(), |path| path.to_string_lossy().trim_end_matches(" (deleted)").to_owned());
        let is_usual = std::env::var_os("HALFHALT_STATE_DIR").is_none()
            && std::env::var_os("XDG_STATE_HOME").is_none()
            && default_state_dir() == self.store.root();
        let state = if is_usual {
            String::new()
        } else {
            format!(" --state-dir {}", typed_word(&self.store.root().to_string_lossy()))
        };
        let program = typed_word(&program);
        let call = if cfg!(windows) && program.starts_with('\'') { "& " } else { "" };
        format!("{call}{program} {words}{state}")
    }

    /// Applies the retention limit, off the path of the call.
    pub fn prune_later(&self) {
        let (store, policy) = (self.store.clone(), self.setup.policy.clone());
        tokio::task::spawn_blocking(move || {
            let (keep, megabytes) = (&policy.retention, |number: u64| number.saturating_mul(1_000_000));
            let idle = policy.limits.idle_seconds.saturating_mul(SECOND);
            if let Err(error) = store.prune(
                Duration::from_secs(keep.days.saturating_mul(86_400)),
                megabytes(keep.audit_megabytes),
                megabytes(keep.journal_megabytes),
                idle,
            ) {
                tracing::warn!(%error, "cannot prune the state folder");
            }
        });
    }
}

impl Reply {
    fn broken(error: &std::io::Error) -> Self {
        tracing::error!(%error, "cannot use the state folder");
        let text = format!(
            "Not run: halfhalt cannot write its audit log ({error}). Tell the user; calls work again once its state folder does."
        );
        Self {
            output: text.into(),
            outcome: Outcome::Failed,
            class: Class::WorldAffecting,
            rule: "audit-log".into(),
            steps_left: 0,
            id: None,
            question: None,
        }
    }
}
