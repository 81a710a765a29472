//! A call as it enters the gate, and the reply that leaves it.

use tokio_util::sync::CancellationToken;

use super::arguments::Arguments;
use super::prompt::Prompt;
use super::tool::Output;
use crate::effect::{Class, Outcome};
use crate::store::now;

#[derive(Clone)]
pub struct Call {
    pub tool: String,
    /// All but `why`.
    pub arguments: Arguments,
    pub why: Option<String>,
    /// The hash of the tool and the arguments. It is all that "the same call" ever means.
    pub digest: String,
    /// The agent could have seen the signals up to this time when it sent the call.
    pub informed: u64,
    pub cancel: CancellationToken,
    /// For `run_approved`, the approval without which the call must not run at all.
    pub for_approval: Option<String>,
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
    pub(super) fn new(tool: &str, arguments: Arguments, why: Option<String>) -> Self {
        Self {
            tool: crate::effect::text::cut(tool, 100).to_owned(),
            digest: arguments.digest(tool),
            arguments,
            why,
            informed: now(),
            cancel: CancellationToken::new(),
            for_approval: None,
        }
    }
}

impl Reply {
    /// For a call that has not begun.
    pub(super) fn broken(error: &std::io::Error) -> Self {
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
