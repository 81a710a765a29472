//! Why a call did not end as it was meant to. The variant decides what happens next; the words are only shown.

use std::io;

use super::signal::Signal;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The call makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// It did not work, and nothing changed.
    #[error("{0}")]
    Failed(String),
    /// Like `Failed`, with what the target reported.
    #[error("{1}")]
    Target(TargetError, String),
    /// It failed after it had made the changes that the text lists.
    #[error("{0}")]
    Partial(String),
    /// It may or may not have taken effect.
    #[error("{0}")]
    Unknown(String),
    /// What was previewed has changed. Nothing was done.
    #[error("{0}")]
    Stale(String),
    /// A read was judged on remembered facts, which no longer hold. Nothing was read.
    #[error("{0}")]
    Outdated(String),
    /// It passes a limit that a rule sets. Nothing was done.
    #[error("{0}")]
    Capped(String),
    /// The target said no.
    #[error("the target answered `{}`", .0.line)]
    Upstream(Signal),
    /// A cancellation or halt ended it.
    #[error("{0}")]
    Stopped(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetError {
    Disconnected,
    NoAnswer,
    /// PostgreSQL's five characters.
    SqlState(String),
    HttpStatus(u16),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
