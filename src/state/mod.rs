//! Runs, holds, approvals and grants, as a pure state machine.
//!
//! A [`Machine`] takes one agent's state, the time and one event, and gives the new state and the records to log.
//! Nothing here reads a clock, a file or a random number: the store does that, and applies the result in one step.
//!
//! | Event | File | What must stay true |
//! | --- | --- | --- |
//! | `admit` | `admit.rs` | a run never takes more steps than its budget |
//! | `refuse`, `hold` | `refuse.rs` | what is refused or waits is held |
//! | `answer` | `answer.rs` | only a person's explicit yes approves |
//! | `begin` | `begin.rs` | an approval is used once; a grant covers only what was shown; nothing begins after a halt |
//! | `finish` | `finish.rs` | every call leaves a record |
//! | `control` | `control.rs` | only the operator halts, resumes and grants |

pub mod admit;
pub mod agent;
pub mod answer;
pub mod begin;
pub mod control;
pub mod finish;
pub mod grant;
pub mod holds;
mod machine;
#[cfg(test)]
mod properties;
pub mod record;
pub mod refuse;
#[cfg(test)]
mod samples;
mod time;

pub use machine::{Changes, Machine, Shared, Snapshot};
pub use time::{SECOND, timestamp};
