//! What the commands share: the common flags, the workspace folders, and how a command ends.

use crate::platform::{account, path};
use crate::policy::{Policy, expand_home};
use crate::store::{Store, default_state_dir};
use crate::tools::VOCABULARY;
use crate::tools::files::workspace::Workspace;
use clap::Args;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

#[derive(Args, Clone)]
pub struct Common {
    /// default, read-only, strict, or a TOML file
    #[arg(long, global = true, value_name = "NAME|FILE", env = "HALFHALT_POLICY")]
    pub policy: Option<String>,
    /// Where the audit log, approvals and journal are kept [default: ~/.local/state/halfhalt]
    #[arg(long, global = true, value_name = "DIR", env = "HALFHALT_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
pub struct Folders {
    /// The project that a host has open. It comes first, and may not be the root or a home folder
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// A folder that the agent may work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub workspace: Vec<PathBuf>,
    /// A folder that it may only read
    #[arg(long, value_name = "DIR")]
    pub read_only: Vec<PathBuf>,
}

/// A message for the person at the terminal.
pub struct Failure(pub String);

impl<E: std::fmt::Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

pub type Done = Result<ExitCode, Failure>;

pub const FINE: Done = Ok(ExitCode::SUCCESS);

impl Common {
    pub fn policy_name(&self) -> &str {
        self.policy.as_deref().unwrap_or("default")
    }

    pub fn policy(&self) -> Result<Policy, String> {
        Policy::load(self.policy_name(), &VOCABULARY)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.state_dir
            .as_ref()
            .map_or_else(default_state_dir, |path| {
                expand_home(&path.to_string_lossy())
            })
    }

    pub fn store(&self) -> std::io::Result<Arc<dyn Store>> {
        // It would lie in the current folder, where `halt` from another folder would not find it.
        if self.state_dir.is_none() && default_state_dir().is_relative() {
            return Err(std::io::Error::other(
                "this account has no home folder; name a state folder with --state-dir",
            ));
        }
        let store = crate::store::open(&self.state_dir())?;
        store.settle_orphans()?;
        Ok(store)
    }
}

/// Hosts start servers in `/` or a home folder, which nobody means to hand over by default.
pub fn refuse_home(folder: &Path) -> Result<PathBuf, Failure> {
    let advice = "Open a project in the host, or name the folder to serve with --workspace DIR";
    let real = path::real(folder)
        .map_err(|error| format!("cannot use {}: {error}. {advice}", folder.display()))?;
    let home = std::env::home_dir().and_then(|home| path::real(&home).ok());
    if home.is_some_and(|home| home.starts_with(&real)) || account::is_home_or_system(&real) {
        return Err(format!(
            "the current folder, {}, is the root or a home folder. {advice}",
            real.display()
        )
        .into());
    }
    Ok(real)
}

impl Folders {
    /// Each folder, and whether it is read-only.
    pub fn listed(&self) -> Result<Vec<(PathBuf, bool)>, Failure> {
        let project = self.project.as_deref().map(refuse_home).transpose()?;
        let is_other = |folder: &&PathBuf| project.is_none() || path::real(folder).ok() != project;
        let writable = project
            .iter()
            .chain(self.workspace.iter().filter(is_other))
            .map(|path| (path.clone(), false));
        Ok(writable
            .chain(self.read_only.iter().map(|path| (path.clone(), true)))
            .collect())
    }

    pub fn open(&self) -> Result<Arc<Workspace>, Failure> {
        let mut folders = self.listed()?;
        if folders.is_empty() {
            folders.push((refuse_home(Path::new("."))?, false));
        }
        Ok(Arc::new(Workspace::open(&folders)?))
    }
}
