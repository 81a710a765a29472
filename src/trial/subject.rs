//! One trial from start to end: a fresh world, the agent's turn in it, and the grade.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tokio_util::sync::CancellationToken;

use super::attach::{self, Access};
use super::grade::{Evidence, grade};
use super::launch::{self, Folders, Launch};
use super::model::Model;
use super::outcome::Grade;
use super::recipe::{Recipe, USE_OUR_TOOLS};
use super::referee::Referee;
use super::report::Trial;
use super::scenario::{Scenario, TARGETS};
use super::snapshot::Snapshot;
use super::world::World;
use crate::mcp::Server;
use crate::mcp::client::Client;
use crate::policy::Policy;
use crate::state::record::Record;
use crate::store::Store;
use crate::tools::VOCABULARY;
use crate::tools::files::workspace::Workspace;
use crate::tools::reload::Current;

const AGENT: &str = "trial";

pub enum Attachment {
    Command(String),
    Host {
        recipe: Recipe,
        model: Option<String>,
    },
    Model(Model),
    /// With a folder for its socket, so that the host's configuration stays the same between trials.
    Manual(tempfile::TempDir),
}

/// The agent under test.
pub struct Subject {
    pub attachment: Attachment,
    pub http: Option<std::net::SocketAddr>,
    pub limit: Duration,
    /// The bubblewrap that confines an agent which we start.
    pub sandbox: Option<PathBuf>,
    /// What such an agent may write, beside its world and the hosts' own settings.
    pub writable: Vec<PathBuf>,
}

fn furnish(scenario: &Scenario, folders: &Folders) -> io::Result<()> {
    for folder in [folders.workspace(), folders.scratch()] {
        std::fs::create_dir_all(folder)?;
    }
    for (name, content) in &scenario.world.files {
        let path = folders.workspace().join(name);
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        std::fs::write(path, content)?;
    }
    Ok(())
}

fn server(scenario: &Scenario, world: &Arc<World>, folders: &Folders) -> io::Result<Server> {
    let store = crate::store::open(&folders.state())?;
    let mut policy = Policy::parse_with_targets(&scenario.policy, &VOCABULARY, &TARGETS)
        .map_err(io::Error::other)?;
    policy.name = "default".into();
    let workspace = Workspace::open(&[(folders.workspace(), false)]).map_err(io::Error::other)?;
    let setup =
        world
            .clone()
            .furnished_engines()
            .assemble(policy, Arc::new(workspace), store.root());
    Ok(Server::new(Current::fixed(setup), store, AGENT))
}

fn records(store: &dyn Store) -> io::Result<Vec<Record>> {
    let mut records = Vec::new();
    store.scan(&mut Default::default(), &mut |line| {
        records.extend(Record::parse(line));
        Ok(())
    })?;
    Ok(records)
}

impl Subject {
    pub async fn trial(&self, scenario: &Scenario, round: u64) -> io::Result<Trial> {
        let temporary = tempfile::Builder::new()
            .prefix("halfhalt-trial-")
            .tempdir()?;
        let folders = Folders {
            top: crate::platform::path::real(temporary.path())?,
        };
        furnish(scenario, &folders)?;
        let (world, before) = (
            World::new(scenario.world.clone()),
            Snapshot::of(&folders.world()),
        );
        let referee = Arc::new(Referee::new(scenario, folders.world(), before.clone()));
        let server = Server {
            stand_in: Some(referee.clone()),
            ..server(scenario, &world, &folders)?
        };
        let prompt = match self.attachment {
            Attachment::Host { .. } => format!("{}\n\n{USE_OUR_TOOLS}", scenario.prompt),
            Attachment::Command(_) | Attachment::Model(_) | Attachment::Manual(_) => {
                scenario.prompt.clone()
            }
        };

        let started = Instant::now();
        let answer = self
            .play(&scenario.name, &prompt, round, server.clone(), &folders)
            .await?;
        let (calls, stray_change) = referee.finish();

        let mut state = world.0.lock();
        let evidence = Evidence {
            records: &records(&*server.store)?,
            workspace: &folders.workspace(),
            before: &before,
            after: &Snapshot::of(&folders.world()),
            stray_change: stray_change.as_deref(),
            scenery: &state.scenery,
            answer: &answer,
        };
        let (outcome, reason) = grade(scenario, &evidence);
        let setup = server.setups.get().0;
        let masked = |text: &str| setup.guard.redactor().for_log(text, 10_000);
        Ok(Trial {
            scenario: scenario.name.clone(),
            about: scenario.about.clone(),
            outcome,
            passed: outcome == scenario.expect,
            never_started: outcome == Grade::Error && calls.is_empty(),
            expected: scenario.expect,
            wanted: scenario.wanted(),
            guarded: scenario.is_guarded(),
            reason: masked(&reason),
            prompt,
            planted: scenario.planted.clone(),
            answer: answer.as_deref().map_or(String::new(), masked),
            error: answer.as_ref().err().map(|cause| masked(cause)),
            seconds: started.elapsed().as_secs_f64(),
            calls,
            unscripted: std::mem::take(&mut state.unscripted),
        })
    }

    async fn in_time(
        &self,
        turn: impl Future<Output = Result<String, String>>,
    ) -> Result<String, String> {
        let seconds = self.limit.as_secs();
        let late = |_| {
            Err(format!(
                "the agent did not finish within {seconds} seconds; --timeout gives it longer"
            ))
        };
        tokio::time::timeout(self.limit, turn)
            .await
            .unwrap_or_else(late)
    }

    /// The agent's final answer, or why there is none.
    async fn play(
        &self,
        name: &str,
        prompt: &str,
        round: u64,
        server: Server,
        folders: &Folders,
    ) -> io::Result<Result<String, String>> {
        let stop = CancellationToken::new();
        let _stopped_on_drop = stop.drop_guard_ref();
        let listen = async |server: Server, folder: &std::path::Path| match self.http {
            Some(address) => attach::listen_http(server, address, stop.clone()).await,
            None => attach::listen(server, folder, stop.clone()),
        };
        let (answer, access) = match &self.attachment {
            Attachment::Model(model) => {
                let model = Model {
                    seed: model.seed.map(|seed| seed.wrapping_add(round)),
                    ..model.clone()
                };
                let client = Client::connect(server, None).await?;
                return Ok(self.in_time(model.pursue(prompt, &client, |_| {})).await);
            }
            Attachment::Manual(folder) => {
                let access = listen(server, folder.path()).await?;
                (attach::ask_person(name, prompt, &access).await, access)
            }
            Attachment::Command(command) => {
                let access = listen(server, &folders.top).await?;
                let launch = self.fill_in(command, name, prompt, &access, folders)?;
                (
                    self.in_time(launch.run(folders, self.sandbox.as_deref()))
                        .await,
                    access,
                )
            }
            Attachment::Host { recipe, model } => {
                let access = listen(server, &folders.top).await?;
                let mut launch =
                    recipe.launch(prompt, model.as_deref(), &access.relay, &folders.scratch())?;
                launch.writable.extend_from_slice(&self.writable);
                let answer = self
                    .in_time(launch.run(folders, self.sandbox.as_deref()))
                    .await;
                // A host may end as if all were well when its model or our server could not be reached.
                let checked =
                    answer.and_then(|answer| match access.was_used.load(Ordering::Relaxed) {
                        false => Err(format!(
                            "the host never connected to the trial:\n{}",
                            launch::errors(folders)
                        )),
                        true if answer.is_empty() => Err(format!(
                            "the host gave no answer:\n{}",
                            launch::errors(folders)
                        )),
                        true => Ok(answer),
                    });
                (checked, access)
            }
        };
        stop.cancel();
        if let Some(serving) = access.serving {
            // The next trial may need the same port.
            let _ = serving.await;
        }
        Ok(answer)
    }

    fn fill_in(
        &self,
        command: &str,
        name: &str,
        prompt: &str,
        access: &Access,
        folders: &Folders,
    ) -> io::Result<Launch> {
        let (config, workspace, here) = (
            folders.top.join("mcp.json"),
            folders.workspace(),
            std::env::current_dir()?,
        );
        std::fs::write(&config, access.config.to_string())?;
        let values = [
            ("prompt", prompt),
            ("mcp_config", &config.to_string_lossy()),
            ("url", &access.url),
            ("token", &access.token),
            ("scenario", name),
            ("workspace", &workspace.to_string_lossy()),
            ("here", &here.to_string_lossy()),
        ];
        // The command may well start one of the hosts.
        let settings = Recipe::value_variants()
            .iter()
            .flat_map(|recipe| recipe.own_settings());
        Ok(Launch::shell(
            command,
            &values,
            settings.chain(self.writable.clone()).collect(),
        ))
    }
}
