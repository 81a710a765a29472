//! Finding out whether the sandbox's engine works here, and with an overlay.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::launch::{Launch, Script};
use super::scratch::Scratch;
use super::view::{Scene, View};
use super::watch;
use crate::gate::{Context, Fault};
use crate::policy::Policy;
use crate::policy::file::Engine;
use crate::tools::files::workspace::{Root, Workspace};

pub const HOW_TO_GET_ONE: &str = "On Linux, the user can install bubblewrap 0.11 or later (on Ubuntu 24.04 it also needs an AppArmor profile). Anywhere, they can set `engine = \"podman\"` or \"docker\" and an `image` under [sandbox] in the policy.";

#[derive(Clone)]
pub struct Sandbox {
    pub workspace: Arc<Workspace>,
    pub policy: Arc<Policy>,
    ability: Arc<tokio::sync::OnceCell<Ability>>,
}

/// What trying the engine showed.
#[derive(Clone)]
pub struct Ability {
    pub program: PathBuf,
    /// Where scratch folders go.
    pub base: PathBuf,
    pub overlay: bool,
}

impl Sandbox {
    pub fn new(workspace: Arc<Workspace>, policy: Arc<Policy>) -> Self {
        Self {
            workspace,
            policy,
            ability: Arc::default(),
        }
    }

    pub(super) async fn ability(&self, context: &Arc<Context>) -> Result<&Ability, Fault> {
        self.ability
            .get_or_try_init(|| Box::pin(self.probe(context)))
            .await
    }

    async fn probe(&self, context: &Arc<Context>) -> Result<Ability, Fault> {
        let settings = &self.policy.sandbox;
        let name = if settings.engine == Engine::Bubblewrap {
            "bwrap"
        } else {
            settings.engine.word()
        };
        let missing = |cause: &str| {
            Fault::Failed(format!(
                "Not run: there is no working sandbox ({cause}), and halfhalt runs nothing on the bare host. {HOW_TO_GET_ONE}"
            ))
        };
        let program = settings
            .program
            .as_ref()
            .map(|path| self.policy.resolve(path))
            .or_else(|| crate::tools::programs::find_program(name))
            .ok_or_else(|| missing(&format!("{name} is not installed")))?;
        // An overlay's upper folder can lie neither on another overlay nor inside the workspace.
        let own = context.guard.state_dir.join("sandbox");
        let spare = ["/var/tmp", "/dev/shm"].map(|folder| {
            Path::new(folder).join(format!("halfhalt-{}", rustix::process::geteuid().as_raw()))
        });
        let bases: Vec<PathBuf> = [own]
            .into_iter()
            .chain(spare)
            .filter(|base| self.workspace.place(base).is_none())
            .collect();
        let attempts = bases
            .iter()
            .filter(|_| settings.engine != Engine::Docker)
            .map(|base| (base, true))
            .chain(bases.iter().take(1).map(|base| (base, false)));
        let mut cause = String::new();
        for (base, overlay) in attempts {
            let ability = Ability {
                program: program.clone(),
                base: base.clone(),
                overlay,
            };
            match Self::attempt(&ability, settings, context).await {
                Ok(finished) if finished.ending == Ok(0) => return Ok(ability),
                Ok(finished) => {
                    cause = String::from_utf8_lossy(&finished.stderr.head)
                        .trim()
                        .to_owned()
                }
                Err(fault) => cause = fault.to_string(),
            }
            context.check_stop()?;
        }
        Err(missing(&crate::effect::text::shorten(&cause, 500)))
    }

    async fn attempt(
        ability: &Ability,
        settings: &crate::policy::file::Sandbox,
        context: &Context,
    ) -> Result<watch::Finished, Fault> {
        let (scratch, sample) = (
            Scratch::new(&ability.base, 1)?,
            Scratch::new(&ability.base, 0)?,
        );
        let workspace = Workspace {
            roots: vec![Root::open(&sample.path, false, true)?],
        };
        let view = View::prepare(
            &Scene {
                workspace: &workspace,
                scratch: &scratch,
                has_overlay: false,
                revealed: &[],
            },
            context,
        )?;
        let launch = Launch {
            program: &ability.program,
            settings,
            view: &view,
            scratch: &scratch,
            overlay: ability.overlay,
            script: Script::Probe,
        };
        watch::run(&launch, 60, context.room(), context).await
    }
}
