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
    /// A token's own policy.
    pub narrower: Option<String>,
    pub workspace: Arc<Workspace>,
    pub state_dir: PathBuf,
}

/// Tells whether a file has changed.
type Stamp = Option<(u64, u64, (i64, i64))>;

pub struct Current {
    recipe: Option<Recipe>,
    files: Vec<PathBuf>,
    state: Mutex<(Vec<Stamp>, Arc<Setup>)>,
}

impl Recipe {
    fn cook(&self) -> Result<Arc<Setup>, String> {
        let policy = self
            .narrower
            .iter()
            .try_fold(Policy::load(&self.policy, &VOCABULARY)?, |policy, name| policy.narrowed_by(name, &VOCABULARY))?;
        Ok(super::setup(policy, self.workspace.clone(), &self.state_dir))
    }
}

fn stamps(files: &[PathBuf]) -> Vec<Stamp> {
    files.iter().map(|path| status_of(path).ok().map(|status| (status.identity, status.size, status.changed))).collect()
}

impl Current {
    pub fn load(recipe: Recipe) -> Result<Arc<Self>, String> {
        let names = [&recipe.policy]
            .into_iter()
            .chain(&recipe.narrower)
            .filter(|name| PRESETS.iter().all(|(preset, _)| preset != name));
        let files: Vec<PathBuf> = names.map(|name| expand_home(name)).collect();
        Ok(Arc::new(Self { state: Mutex::new((stamps(&files), recipe.cook()?)), files, recipe: Some(recipe) }))
    }

    pub fn fixed(setup: Arc<Setup>) -> Arc<Self> {
        Arc::new(Self { recipe: None, files: Vec::new(), state: Mutex::new((Vec::new(), setup)) })
    }

    /// The setup for the next call, and whether it is a new one.
    pub fn get(&self) -> (Arc<Setup>, bool) {
        let (now, mut state) = (stamps(&self.files), self.state.lock());
        // An editor empties a file before it fills it, and an empty policy would be the default one.
        let is_settled = now.iter().all(|stamp| stamp.is_some_and(|(_, length, _)| length > 0));
        let Some(recipe) = self.recipe.as_ref().filter(|_| is_settled && now != state.0) else {
            return (state.1.clone(), false);
        };
        state.0 = now;
        let reloaded = recipe
            .cook()
            .inspect_err(|cause| tracing::error!("the changed policy is broken, so the old one stays: {cause}"))
            .map(|setup| state.1 = setup);
        (state.1.clone(), reloaded.is_ok())
    }
}
