//! The one path that every call takes. Start reading at `decide.rs`.
//!
//! | Stage | File | It gives |
//! | --- | --- | --- |
//! | admit, parse, resolve | `decide.rs`, `resolve.rs` | `Resolved`: the call's real effects |
//! | judge | `judge.rs` | a `Ruling`: refuse, ask, or `Cleared` |
//! | preview, hold | `ask.rs` | `Cleared` if a person has approved just this, or else a question |
//! | record the intent, commit | `commit.rs` | a [`Permit`], and with it the result |
//! | redact, bound, record | `finish.rs` | a [`Reply`] |

mod arguments;
mod ask;
mod assess;
mod busy;
mod call;
mod commit;
mod context;
mod decide;
mod effect_set;
mod fault;
mod finish;
mod guard;
mod handle;
mod judge;
pub mod operator;
mod own_specs;
mod own_tools;
mod permit;
mod prompt;
mod protected;
mod redact;
mod refusal;
mod resolve;
pub mod settings;
mod setup;
pub mod signal;
mod step;
mod tool;
mod trail;
mod typed_secrets;
mod undo;

pub use arguments::{Arguments, type_of, typed};
pub use busy::Busy;
pub use call::{Call, Question, Reply};
pub use context::Context;
pub use effect_set::EffectSet;
pub use fault::{Fault, TargetError};
pub use guard::{Credentials, Guard};
pub use handle::Gate;
pub use permit::Permit;
pub use prompt::{DETAILS_BYTES, Prompt};
pub use redact::{MASK, Redactor};
pub use setup::{Offered, Setup};
pub use tool::{
    Action, Backend, Committed, Confinement, Finding, Health, Output, Plan, Preview, Spec,
    blocking, check_cap, choose,
};
pub use trail::LOGGED_EFFECTS;
