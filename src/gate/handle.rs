//! What a front end holds to send calls through the gate.

use std::sync::Arc;
use std::time::Duration;

use super::setup::Setup;
use crate::effect::text::typed_word;
use crate::state::SECOND;
use crate::store::audit::Retention;
use crate::store::{Store, default_state_dir};

/// The gate as one agent meets it, under one version of the policy.
#[derive(Clone)]
pub struct Gate {
    pub setup: Arc<Setup>,
    pub store: Arc<dyn Store>,
    pub agent: String,
}

impl Gate {
    /// One of the operator's commands, spelled so that it works as printed.
    pub fn command(&self, words: &str) -> String {
        let program = std::env::current_exe().map_or("halfhalt".into(), |path| {
            path.to_string_lossy()
                .trim_end_matches(" (deleted)")
                .to_owned()
        });
        let is_usual = std::env::var_os("HALFHALT_STATE_DIR").is_none()
            && std::env::var_os("XDG_STATE_HOME").is_none()
            && default_state_dir() == self.store.root();
        let state = if is_usual {
            String::new()
        } else {
            format!(
                " --state-dir {}",
                typed_word(&self.store.root().to_string_lossy())
            )
        };
        let program = typed_word(&program);
        let call = if cfg!(windows) && program.starts_with('\'') {
            "& "
        } else {
            ""
        };
        format!("{call}{program} {words}{state}")
    }

    /// Applies the retention limit, off the path of the call.
    pub fn prune_later(&self) {
        let (store, policy) = (self.store.clone(), &self.setup.policy);
        let retention = Retention {
            age: Duration::from_secs(policy.retention.days.saturating_mul(86_400)),
            audit_bytes: policy.retention.audit_megabytes.saturating_mul(1_000_000),
            journal_bytes: policy.retention.journal_megabytes.saturating_mul(1_000_000),
            idle: policy.limits.idle_seconds.saturating_mul(SECOND),
        };
        tokio::task::spawn_blocking(move || {
            if let Err(error) = store.prune(&retention) {
                tracing::warn!(%error, "cannot prune the state folder");
            }
        });
    }
}
