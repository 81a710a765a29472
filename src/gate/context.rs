//! What an action may ask of the gate while it works.

use crate::store::Store;
use crate::store::journal::Saved;
use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::fault::Fault;
use super::guard::Guard;
use super::signal::{Directive, Signal};
use crate::effect::{Effect, NameFilter, PathPattern};
use crate::policy::Decision;
use crate::state::agent::Agent;
use crate::state::holds;

pub struct Context {
    pub guard: Arc<Guard>,
    /// Fires on a cancellation or a halt.
    pub stop: CancellationToken,
    pub(super) tool: String,
    pub(super) agent: Arc<Agent>,
    store: Option<Arc<dyn Store>>,
    pub(super) heard: Mutex<Vec<Signal>>,
    pub(super) untrusted: Mutex<Option<String>>,
}

impl Context {
    pub(super) fn new(
        guard: Arc<Guard>,
        tool: &str,
        agent: Arc<Agent>,
        store: Option<Arc<dyn Store>>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            guard,
            stop,
            tool: tool.to_owned(),
            agent,
            store,
            heard: Mutex::default(),
            untrusted: Mutex::default(),
        })
    }

    /// For the operator's own commands, which belong to no run.
    pub fn for_operator(guard: Arc<Guard>) -> Arc<Self> {
        Self::new(guard, "", Arc::default(), None, CancellationToken::new())
    }

    pub fn agent_name(&self) -> &str {
        &self.agent.name
    }

    pub fn run_id(&self) -> &str {
        &self.agent.run.id
    }

    /// The run's changes that are not undone, oldest first.
    pub fn run_journal(&self) -> std::io::Result<Vec<Saved>> {
        self.store
            .as_ref()
            .map_or(Ok(Vec::new()), |store| store.run_journal(self.run_id()))
    }

    /// The room for a result's text, less a closing note.
    pub fn room(&self) -> usize {
        let limit = self.guard.policy.limits.output_bytes;
        limit - (limit / 2).min(400)
    }

    /// Whether a read would run unasked. Searches and previews leave out what would not.
    pub fn may_read(&self, effect: &Effect) -> bool {
        let effects = std::slice::from_ref(effect);
        self.guard
            .judge(&self.tool, effect.resource.target(), effects)
            .decision
            == Decision::Allow
            && !holds::covers(&self.agent, effect)
    }

    /// Whether all that keeps a file from being read is the rule `secrets`, which is there for its values alone.
    pub fn hides_only_secrets(&self, effect: &Effect) -> bool {
        self.guard
            .judge(&self.tool, None, std::slice::from_ref(effect))
            .rule
            == "secrets"
            && self
                .guard
                .policy
                .rules_against(&self.tool, effect)
                .all(|rule| rule == "secrets")
    }

    /// Passes the files that need [`Self::may_read`] and [`Self::saw`], so that a walk can skip them for the rest.
    pub fn name_filter(&self, target: Option<&str>) -> NameFilter {
        let mut name_filter = self.guard.policy.name_filter(target);
        let held = self.agent.holds.iter().flat_map(|hold| hold.effects.iter());
        for pattern in held
            .filter(|effect| !effect.changes())
            .filter_map(Effect::extent)
        {
            name_filter.add(&pattern);
        }
        for path in self.guard.protected_paths() {
            name_filter.add(&PathPattern::literal(&crate::platform::path::text(path)));
        }
        name_filter
    }

    /// Notes that the agent gets to see this resource, which may be an untrusted source.
    pub fn saw(&self, target: Option<&str>, effect: &Effect) {
        if self.guard.policy.is_untrusted(&self.tool, target, effect) {
            self.untrusted
                .lock()
                .get_or_insert_with(|| effect.resource.to_string());
        }
    }

    /// Obeys any signal in a message from the target itself. Data must never be passed here.
    pub fn hear(&self, message: &str) -> Result<(), Fault> {
        let Some(signal) = Signal::find(message) else {
            return Ok(());
        };
        let mut heard = self.heard.lock();
        if !heard.contains(&signal) && (heard.len() < 20 || signal.directive >= Directive::Deny) {
            heard.push(signal.clone());
        }
        if signal.directive >= Directive::Deny {
            Err(Fault::Upstream(signal))
        } else {
            Ok(())
        }
    }

    /// Like [`Self::hear`], for the greeting of a connection that runs share. Each run hears it once.
    pub fn hear_greeting(&self, message: &str, told: &Mutex<HashSet<String>>) -> Result<(), Fault> {
        if message.contains("RECUSE/") && told.lock().insert(self.agent.run.id.clone()) {
            self.hear(message)
        } else {
            Ok(())
        }
    }

    /// Fails if the target has said no since the call began.
    pub fn check_signals(&self) -> Result<(), Fault> {
        self.heard
            .lock()
            .iter()
            .find(|signal| signal.directive >= Directive::Deny)
            .cloned()
            .map_or(Ok(()), |signal| Err(Fault::Upstream(signal)))
    }

    pub fn check_stop(&self) -> Result<(), Fault> {
        if self.stop.is_cancelled() {
            Err(Fault::Stopped(
                "it was stopped before it changed anything".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// Runs work that is safe to drop at any point.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        self.stop
            .run_until_cancelled(work)
            .await
            .unwrap_or_else(|| {
                Err(Fault::Stopped(
                    "it was stopped before it changed anything".into(),
                ))
            })
    }
}
