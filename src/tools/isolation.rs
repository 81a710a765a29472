//! What other back ends may ask of the sandbox.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::capture::Capture;
use crate::gate::{Context, Fault};

/// A script that sees only these files, in its first folder.
pub struct Task {
    pub script: String,
    pub programs: Vec<String>,
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// How much of its output is kept.
    pub room: usize,
}

pub struct Printed {
    pub stdout: Capture,
    pub stderr: Capture,
    pub status: i32,
}

/// A task can change nothing and reach nothing, so it needs no permit.
#[async_trait]
pub trait Isolation: Send + Sync {
    /// Fails where there is no sandbox.
    async fn check(&self, _: &Arc<Context>) -> Result<(), Fault> {
        Err(missing())
    }

    async fn run(&self, _: Task, _: &Arc<Context>) -> Result<Printed, Fault> {
        Err(missing())
    }
}

fn missing() -> Fault {
    Fault::Failed("Not run: that needs the sandbox, and this system has none".into())
}

/// For a system without a sandbox.
#[cfg(not(unix))]
pub struct Unavailable;

#[cfg(not(unix))]
impl Isolation for Unavailable {}
