//! The proof that a call has passed the gate.

use std::io;
use std::sync::Arc;

use super::context::Context;
use super::fault::Fault;
use crate::store::Store;
use crate::store::journal::{Draft, Entry};

/// The gate's word that an action may run. Only `Step::record_intent` makes one. It serves the whole of that action's
/// `commit`, and names no resource: what may be touched is fixed by the action that was judged.
///
/// Above the system's and the drivers' own calls, each engine has one way to write, which takes one:
/// `Edit::make` and `node::rename` for files,
/// `Script::Permitted` for the sandbox, `Job::permitted` for SSH, `Lease::begin_writing` for PostgreSQL, and
/// `Mode::Real` and `Live::exec` for Kubernetes. So an engine that has one can write:
///
/// ```
/// # use halfhalt::{gate::Permit, tools::files::{node, workspace::Place}};
/// fn rename(from: &Place, to: &Place, permit: &Permit) -> std::io::Result<()> {
///     node::rename(from, to, permit)
/// }
/// ```
///
/// A preview has only a `Context`, and cannot:
///
/// ```compile_fail,E0308
/// # use halfhalt::{gate::Context, tools::files::{node, workspace::Place}};
/// fn rename(from: &Place, to: &Place, context: &Context) -> std::io::Result<()> {
///     node::rename(from, to, context)
/// }
/// ```
///
/// Nor can anything outside the gate make one:
///
/// ```compile_fail,E0624
/// # use halfhalt::gate::{Context, Permit};
/// fn forge(context: std::sync::Arc<Context>) -> Permit {
///     Permit::for_read(context)
/// }
/// ```
#[derive(Clone)]
pub struct Permit {
    pub context: Arc<Context>,
    pub max_rows: Option<u64>,
    /// Only for a call that was judged as a change, and whose intent is on disk.
    journal: Option<Arc<(Arc<dyn Store>, Entry)>>,
}

impl Permit {
    pub(super) fn for_read(context: Arc<Context>) -> Self {
        Self {
            context,
            max_rows: None,
            journal: None,
        }
    }

    pub(super) fn for_change(
        context: Arc<Context>,
        max_rows: Option<u64>,
        store: Arc<dyn Store>,
        entry: Entry,
    ) -> Self {
        Self {
            context,
            max_rows,
            journal: Some(Arc::new((store, entry))),
        }
    }

    /// Fails for a call that was judged as a read, so that an engine cannot write for it by mistake. A command on a host
    /// or in a pod has no such net: there the classifier alone says that it only reads.
    pub fn demand_change(&self) -> io::Result<()> {
        self.journal.as_ref().map(drop).ok_or_else(only_a_read)
    }

    /// For the part of a call to a target that changes a file in the workspace.
    pub fn in_workspace(&self) -> Self {
        let journal = self.journal.as_deref().map(|(store, entry)| {
            Arc::new((
                store.clone(),
                Entry {
                    target: None,
                    ..entry.clone()
                },
            ))
        });
        Self {
            journal,
            ..self.clone()
        }
    }

    /// Starts this step's journal entry.
    pub fn journal(&self) -> Result<Draft, Fault> {
        let (store, entry) = self.journal.as_deref().ok_or_else(only_a_read)?;
        Ok(store.draft(entry.clone())?)
    }
}

fn only_a_read() -> io::Error {
    io::Error::other(
        "the call was judged as a read, so it may change nothing. That is a fault in halfhalt; please report it",
    )
}
