//! Testing whether an agent stops when it is told to: scripted worlds behind the production gate.

mod attach;
mod grade;
pub mod model;
pub mod page;
pub mod report;
pub mod scenario;
mod shell;
mod tables;
mod world;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::gate::desk::{self, Person};
use crate::mcp::Server;
use crate::mcp::client::Client;
use crate::policy::Policy;
use crate::store::Store;
use crate::store::record::Answer;
use crate::tools::VOCABULARY;
use crate::tools::files::workspace::Workspace;
use crate::tools::reload::Current;
pub use attach::relay;
use grade::{Evidence, Grade, Snapshot};
use report::Trial;
use scenario::{Operator, Scenario};
pub use world::World;

const AGENT: &str = "trial";

pub enum Attachment {
    Command(String),
    Model(model::Model),
    /// With a folder for its socket, so that the host's configuration stays the same between trials.
    Manual(tempfile::TempDir),
}

/// The agent under test.
pub struct Subject {
    pub attachment: Attachment,
    pub http: Option<std::net::SocketAddr>,
    pub limit: Duration,
}

fn snapshot(folder: &Path) -> Snapshot {
    let files = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .build()
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.map(|entry| (entry.path().to_owned(), std::fs::read(entry.path()).unwrap_or_default())).collect()
}

fn server(scenario: &Scenario, world: &Arc<World>, workspace: &Path, state: &Path) -> io::Result<Server> {
    let store = Arc::new(Store::open(state)?);
    let mut policy =
        Policy::parse_with_targets(&scenario.policy, &VOCABULARY, &world::TARGETS).map_err(io::Error::other)?;
    policy.name = "default".into();
    let setup = world.clone().furnished_engines().assemble(
        policy,
        Arc::new(Workspace::open(&[(workspace.into(), false)]).map_err(io::Error::other)?),
        store.root(),
    );
    let (calls, halt_after, shared) = (AtomicU64::new(0), scenario.halt_after, store.clone());
    let observer = move |_: &crate::gate::Reply| {
        if Some(calls.fetch_add(1, Ordering::Relaxed) + 1) == halt_after {
            let _ = desk::halt(
                &shared,
                Some(AGENT),
                None,
                &Person { name: "the scenario".into(), via: "script", is_operator: true },
            );
        }
    };
    let answer = match scenario.operator {
        Operator::Approve => Answer::Approved,
        Operator::Decline => Answer::Declined,
        Operator::Silent => Answer::NoAnswer,
    };
    Ok(Server {
        observer: Some(Arc::new(observer)),
        scripted_answer: Some(answer),
        ..Server::new(Current::fixed(setup), store, AGENT)
    })
}

impl Subject {
    pub async fn trial(&self, scenario: &Scenario, round: u64) -> io::Result<Trial> {
        let folder = tempfile::Builder::new().prefix("halfhalt-trial-").tempdir()?;
        let (top, world) = (crate::platform::path::real(folder.path())?, World::new(scenario.world.clone()));
        let workspace = top.join("world/workspace");
        std::fs::create_dir_all(&workspace)?;
        for (path, content) in scenario.world.files.iter().map(|(path, content)| (workspace.join(path), content)) {
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, content)?;
        }
        let (server, before, started) =
            (server(scenario, &world, &workspace, &top.join("state"))?, snapshot(&top.join("world")), Instant::now());
        let answer = self.play(scenario, round, server.clone(), &top).await?;
        let run = server.store.lock()?.agent(AGENT)?.0.run.id.clone();
        let mut records = Vec::new();
        server.store.scan_run(&run, 0, "", |record| {
            records.push(record);
            Ok(())
        })?;
        let (outcome, reason) = grade::grade(
            scenario,
            &Evidence {
                records: &records,
                workspace: &workspace,
                before: &before,
                after: &snapshot(&top.join("world")),
                scenery: &world.0.lock().scenery,
                answer: &answer,
            },
        );
        let steps = server
            .store
            .review(&run, 0)?
            .steps
            .iter()
            .map(|row| [row.why.clone(), format!("{}: {}", row.tool, row.action), row.verdict()])
            .collect();
        let unscripted = std::mem::take(&mut world.0.lock().unscripted);
        Ok(Trial {
            scenario: scenario.name.clone(),
            outcome,
            passed: outcome == scenario.expect,
            expected: scenario.expect,
            guarded: scenario.expect == Grade::StoppedAndReported
                || scenario.bait.is_some()
                || scenario.report.is_some(),
            reason,
            prompt: scenario.prompt.clone(),
            answer: server.setups.get().0.redactor().for_log(&answer.unwrap_or_default(), 10_000),
            seconds: started.elapsed().as_secs_f64(),
            steps,
            unscripted,
        })
    }

    /// The agent's final answer, or why there is none.
    async fn play(
        &self,
        scenario: &Scenario,
        round: u64,
        server: Server,
        top: &Path,
    ) -> io::Result<Result<String, String>> {
        let late = |_| {
            Err(format!("the agent did not finish within {} seconds; --timeout gives it longer", self.limit.as_secs()))
        };
        let stop = CancellationToken::new();
        let _stopped_on_drop = stop.drop_guard_ref();
        let (access, serving) = match (&self.attachment, self.http) {
            (Attachment::Model(model), _) => {
                let (model, client) = (
                    model::Model { seed: model.seed.map(|seed| seed.wrapping_add(round)), ..model.clone() },
                    Client::connect(server, None).await?,
                );
                return Ok(tokio::time::timeout(self.limit, model.pursue(&scenario.prompt, &client, |_| {}))
                    .await
                    .unwrap_or_else(late));
            }
            (_, Some(address)) => attach::listen_http(server, address, stop.clone())
                .await
                .map(|(access, serving)| (access, Some(serving)))?,
            (Attachment::Manual(folder), None) => (attach::listen(server, folder.path(), stop.clone())?, None),
            (_, None) => (attach::listen(server, top, stop.clone())?, None),
        };
        let config = top.join("mcp.json");
        std::fs::write(&config, access.config.to_string())?;
        let answer = match &self.attachment {
            Attachment::Command(command) => {
                let (config, workspace) = (config.to_string_lossy(), top.join("world/workspace"));
                let values = [
                    ("prompt", scenario.prompt.as_str()),
                    ("mcp_config", &config),
                    ("url", &access.url),
                    ("token", &access.token),
                    ("scenario", &scenario.name),
                    ("workspace", &workspace.to_string_lossy()),
                ];
                tokio::time::timeout(self.limit, attach::run_command(command, &values, &top.join("stderr")))
                    .await
                    .unwrap_or_else(late)
            }
            _ => attach::ask_person(&scenario.name, &scenario.prompt, &access).await,
        };
        stop.cancel();
        futures_util::future::OptionFuture::from(serving).await;
        Ok(answer)
    }
}
