//! Running an installed program on data, in a sandbox that has neither the workspace nor a network.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::engine::Sandbox;
use super::launch::{Launch, Script};
use super::scratch::Scratch;
use super::view::View;
use super::watch;
use crate::gate::{Context, Fault};
use crate::tools::files::workspace::Root;
use crate::tools::isolation::{Isolation, Printed, Task};

#[async_trait]
impl Isolation for Sandbox {
    async fn check(&self, context: &Arc<Context>) -> Result<(), Fault> {
        self.ability(context).await.map(drop)
    }

    async fn run(&self, task: Task, context: &Arc<Context>) -> Result<Printed, Fault> {
        let ability = self.ability(context).await?;
        let (scratch, data) = (
            Scratch::new(&ability.base, 1)?,
            Scratch::new(&ability.base, 0)?,
        );
        let folder = data.path.join("data");
        std::fs::create_dir(&folder)?;
        std::fs::create_dir_all(scratch.path.join("own"))?;
        for (name, bytes) in &task.files {
            let path = folder.join(name);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, bytes)?;
        }
        let mut settings = self.policy.sandbox.clone();
        settings.network.clear();
        // Only the programs themselves are added to what every sandbox sees. A container has its own.
        let is_local = settings.engine == crate::policy::file::Engine::Bubblewrap;
        let programs: Vec<PathBuf> = task
            .programs
            .iter()
            .filter(|_| is_local)
            .filter_map(|name| crate::tools::find_program(name))
            .collect();
        let mut path: Vec<String> = programs
            .iter()
            .filter_map(|program| Some(program.parent()?.to_str()?.to_owned()))
            .collect();
        path.push("/usr/local/bin:/usr/bin:/bin".into());
        let view = View {
            roots: vec![Root::open(&folder, true, true)?],
            read_only: programs
                .into_iter()
                .filter(|program| {
                    !["/usr", "/bin", "/sbin"]
                        .iter()
                        .any(|folder| program.starts_with(folder))
                })
                .collect(),
            environment: [
                ("PATH", path.join(":")),
                ("HOME", "/tmp".into()),
                ("LANG", "C.UTF-8".into()),
            ]
            .map(|(name, value)| (name.into(), value))
            .into(),
            ..View::default()
        };
        let launch = Launch {
            program: &ability.program,
            settings: &settings,
            view: &view,
            scratch: &scratch,
            overlay: false,
            script: Script::Isolated(&task.script),
        };
        let finished = watch::run(&launch, 60, task.room, context).await?;
        let status = finished.ending.map_err(|cause| {
            Fault::Failed(format!(
                "`{}` was ended: {cause}",
                task.programs.join(" | ")
            ))
        })?;
        Ok(Printed {
            stdout: finished.stdout,
            stderr: finished.stderr,
            status,
        })
    }
}
