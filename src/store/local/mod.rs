//! The store as a folder. It is synchronous, and shared between processes through one file lock.
//!
//! ```text
//! head                 the lock; where the audit log ends; the halt of all agents
//! audit/*.jsonl        the log
//! agents/KEY.meter     an agent's counters, rewritten in place on every call
//! agents/KEY.json      its run, holds, approvals and grants, replaced when they change
//! requests/ID.json     the full call behind an approval; ID.content holds a long `content`
//! flight/ID            a change that has started, locked by the process that makes it
//! journal/RUN/STEP     what a change replaced
//! tokens.json          the hashes of the agents' bearer tokens
//! console.key          the operator's credential for the console
//! sandbox/             the staged changes of commands, and which files commands made
//! ```

mod agent;
mod append;
mod apply;
mod head;
mod intent;
mod journal;
mod lock;
mod prune;
mod read;
mod slot;
mod token;
mod verify;

pub use journal::may_have_interrupted;
pub use lock::LocalStore;
pub use prune::prune;
pub use token::tokens_in;
