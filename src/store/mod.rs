//! All state that outlives a process: the agents' state, the audit log, the undo journal and the tokens.
//!
//! The rest of halfhalt sees only the trait [`Store`]. Its one implementation, in `local`, is a folder.

pub mod any_path;
pub mod audit;
mod clock;
mod file;
mod hash;
pub mod journal;
mod line;
mod local;
pub mod review;
pub mod spool;
pub mod token;
pub mod transactions;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use clock::now;
pub use file::{FORMAT, read_json, write_json};
pub use hash::{Hasher, random_id, sha256, sha256_of_json};
pub use local::{may_have_interrupted, tokens_in};

pub trait Store:
    transactions::Transactions + audit::AuditLog + journal::Journal + token::Tokens + Send + Sync
{
    /// The state folder, which also holds scratch files.
    fn root(&self) -> &Path;

    /// Removes the oldest records and undo history, but nothing of a live run, and logs that it did.
    fn prune(&self, retention: &audit::Retention) -> io::Result<()>;
}

impl Store for local::LocalStore {
    fn root(&self) -> &Path {
        &self.root
    }

    fn prune(&self, retention: &audit::Retention) -> io::Result<()> {
        local::prune(self, retention)
    }
}

pub fn open(root: &Path) -> io::Result<Arc<dyn Store>> {
    Ok(Arc::new(local::LocalStore::open(root)?))
}

/// Where state is kept unless `--state-dir` says otherwise.
pub fn default_state_dir() -> PathBuf {
    let base = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    base.unwrap_or_else(|| {
        std::env::home_dir()
            .unwrap_or_default()
            .join(".local/state")
    })
    .join("halfhalt")
}
