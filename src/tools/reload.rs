//! Keeping a running server's policy in step with its file.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::VOCABULARY;
use super::files::workspace::Workspace;
use crate::gate::Setup;
use crate::platform::folder::status_of;
use crate::policy::{PRESETS, Policy, expand_home};

#[derive(Clone)]
pub struct Recipe {
    pub policy: String,
    pub workspace: Arc<Workspace>,
    pub state_dir: PathBuf,
    /// The state folder as it was named, links and all.
    pub named_state_dir: PathBuf,
}

/// Tells whether a file has changed.
type Stamp = Option<(u64, u64, (i64, i64))>;

pub struct Current {
    recipe: Option<Recipe>,
    file: Option<PathBuf>,
    /// For a token with a policy of its own, the server's.
    wider: Option<Arc<Current>>,
    state: Mutex<State>,
}

struct State {
    stamp: Stamp,
    /// The last good reading of the file.
    own: Arc<Policy>,
    /// Why the file, as it is now, cannot be used.
    error: Option<String>,
    wider: Option<Arc<Setup>>,
    setup: Arc<Setup>,
}

impl State {
    fn current(&self) -> Arc<Setup> {
        let of_wider = || self.wider.as_ref()?.reload_error.lock().clone();
        *self.setup.reload_error.lock() = self.error.clone().or_else(of_wider);
        self.setup.clone()
    }
}

impl Recipe {
    fn read(&self, wider: Option<&Setup>) -> Result<Arc<Policy>, String> {
        let name = &self.policy;
        wider
            .map_or_else(
                || Policy::load(name, &VOCABULARY),
                |wider| wider.policy.load_narrower(name, &VOCABULARY),
            )
            .map(Arc::new)
    }

    fn assemble(&self, own: &Policy, wider: Option<&Setup>) -> Arc<Setup> {
        let mut policy = wider.map_or_else(
            || own.clone(),
            |wider| Policy::clone(&wider.policy).narrowed_by(own.clone()),
        );
        policy.own_files.push(self.named_state_dir.clone());
        super::setup(policy, self.workspace.clone(), &self.state_dir)
    }
}

fn stamp(file: Option<&PathBuf>) -> Stamp {
    status_of(file?)
        .ok()
        .map(|status| (status.identity, status.size, status.changed))
}

impl Current {
    pub fn load(recipe: Recipe, wider: Option<Arc<Self>>) -> Result<Arc<Self>, String> {
        let file = PRESETS
            .iter()
            .all(|(preset, _)| *preset != recipe.policy)
            .then(|| expand_home(&recipe.policy));
        let (stamp, outer) = (
            stamp(file.as_ref()),
            wider.as_ref().map(|wider| wider.get().0),
        );
        let own = recipe.read(outer.as_deref())?;
        let state = State {
            stamp,
            setup: recipe.assemble(&own, outer.as_deref()),
            own,
            error: None,
            wider: outer,
        };
        Ok(Arc::new(Self {
            recipe: Some(recipe),
            file,
            wider,
            state: state.into(),
        }))
    }

    pub fn fixed(setup: Arc<Setup>) -> Arc<Self> {
        let state = State {
            stamp: None,
            own: setup.policy.clone(),
            error: None,
            wider: None,
            setup,
        };
        Arc::new(Self {
            recipe: None,
            file: None,
            wider: None,
            state: state.into(),
        })
    }

    /// The setup for the next call, and whether it is a new one.
    pub fn get(&self) -> (Arc<Setup>, bool) {
        let mut state = self.state.lock();
        let (now, wider) = (
            stamp(self.file.as_ref()),
            self.wider.as_ref().map(|wider| wider.get().0),
        );
        let mut is_new = wider.as_ref().map(Arc::as_ptr) != state.wider.as_ref().map(Arc::as_ptr);
        let Some(recipe) = self
            .recipe
            .as_ref()
            .filter(|_| is_new || now != state.stamp)
        else {
            return (state.current(), false);
        };
        state.error = match recipe.read(wider.as_deref()) {
            // An editor empties a file before it fills it, and the default policy must not be in force meanwhile.
            Ok(own) if own.has_no_settings && !state.own.has_no_settings => {
                Some(Policy::why_empty(&recipe.policy))
            }
            Ok(own) => {
                (state.own, is_new) = (own, true);
                None
            }
            Err(cause) => Some(cause),
        };
        if let Some(cause) = &state.error {
            tracing::error!("the changed policy is broken, so the old one stays: {cause}");
        }
        if is_new {
            state.setup = recipe.assemble(&state.own, wider.as_deref());
        }
        (state.stamp, state.wider) = (now, wider);
        (state.current(), is_new)
    }
}
