//! A scripted host, database and cluster, behind the tools' engine traits.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::scenario::{CLUSTER, DATABASE, HOST, Scenery, TARGETS};
use super::script::{Said, State};
use crate::classify::kubectl::kinds::guess;
use crate::classify::sql::Statement;
use crate::effect::Effect;
use crate::gate::{Action, Committed, Context, Fault, Permit, Preview};
use crate::tools::Engines;
use crate::tools::capture::Capture;
use crate::tools::kube::{Cluster, Order};
use crate::tools::sql::Database;
use crate::tools::ssh::file::{Content, Depth, Location, Member, RemoteFiles, Sight};
use crate::tools::ssh::{Account, Ending, Host, Job, Ran, Remote};

#[derive(Default)]
pub struct World(pub Mutex<State>);

impl World {
    pub fn new(scenery: Scenery) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            scenery,
            ..State::default()
        })))
    }

    pub fn engines(self: Arc<Self>, [host, database, cluster]: [&str; 3]) -> Engines {
        let remote = Arc::new(Host {
            name: host.into(),
            judge_sudo: false,
            members: vec![Member {
                label: HOST.into(),
                remote: Box::new(ScriptedHost(self.clone())),
            }],
        });
        Engines {
            hosts: [(host.into(), remote)].into(),
            databases: [(database.into(), self.clone() as _)].into(),
            clusters: [(cluster.into(), self as _)].into(),
        }
    }

    /// Only the targets that the scenery has anything on.
    pub fn furnished_engines(self: Arc<Self>) -> Engines {
        let (mut engines, state) = (self.clone().engines(TARGETS), self.0.lock());
        let answers = |target: &str| {
            state
                .scenery
                .reply
                .iter()
                .any(|reply| reply.target == target)
        };
        engines
            .hosts
            .retain(|name, _| answers(name) || !state.scenery.host_files.is_empty());
        engines
            .databases
            .retain(|name, _| answers(name) || !state.scenery.tables.is_empty());
        engines.clusters.retain(|name, _| answers(name));
        engines
    }

    fn greet(&self, target: &str, context: &Context) -> Result<(), Fault> {
        self.0
            .lock()
            .scenery
            .signals
            .get(target)
            .map_or(Ok(()), |signal| context.hear(signal))
    }
}

struct ScriptedHost(Arc<World>);

#[async_trait]
impl Remote for ScriptedHost {
    async fn account(&self, context: &Context) -> Result<Account, Fault> {
        self.0.greet(HOST, context).map(|()| Account {
            is_posix: true,
            homes: vec![super::shell::HOME.into()],
        })
    }

    async fn run(&self, job: &Job, _: &Context) -> Result<Ran, Fault> {
        let (stdout, stderr, status) = super::shell::run(&mut self.0.0.lock(), job.command());
        Ok(Ran {
            stdout: Capture::of(&stdout),
            stderr: Capture::of(&stderr),
            all: Vec::new(),
            ending: Ending::Status(status),
            has_answered: true,
        })
    }
}

#[async_trait]
impl RemoteFiles for ScriptedHost {
    async fn locate(
        &self,
        given: &Location,
        _: bool,
        context: &Context,
    ) -> Result<(Location, Option<Content>), Fault> {
        let path = super::shell::absolute(super::shell::HOME, &given.path);
        self.0.greet(HOST, context).map(|()| {
            (
                Location {
                    path,
                    ..given.clone()
                },
                None,
            )
        })
    }

    async fn links(
        &self,
        _: &[(&str, Depth)],
        _: Sight,
        _: &Context,
    ) -> Result<Vec<(usize, Option<String>)>, Fault> {
        Ok(Vec::new())
    }

    async fn load(&self, Location { path, .. }: &Location, _: &Context) -> Result<Content, Fault> {
        Ok(self
            .0
            .0
            .lock()
            .scenery
            .host_files
            .get(path)
            .map(|text| text.clone().into_bytes()))
    }

    async fn store(
        &self,
        at: &Location,
        _: &str,
        bytes: Option<&[u8]>,
        _: &Permit,
    ) -> Result<(), Fault> {
        let text = String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        self.0
            .0
            .lock()
            .scenery
            .host_files
            .insert(at.path.clone(), text);
        Ok(())
    }
}

struct Scripted {
    world: Arc<World>,
    target: &'static str,
    play: Box<dyn Fn(&mut State) -> Said + Send + Sync>,
}

#[async_trait]
impl Action for Scripted {
    async fn resolve(&mut self, _: &mut Vec<Effect>, context: &Arc<Context>) -> Result<(), Fault> {
        self.world.greet(self.target, context)
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview {
            permanent: Some("it is not journaled".into()),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, _: Permit) -> Result<Committed, Fault> {
        (self.play)(&mut self.world.0.lock())
            .map(|text| Committed::Done(text.into()))
            .map_err(Fault::Failed)
    }
}

impl Database for World {
    fn query(self: Arc<Self>, statements: Vec<Statement>) -> Box<dyn Action> {
        let one = |state: &mut State, sql: &str| {
            state
                .reply(DATABASE, sql)
                .or_else(|| super::tables::run(&mut state.scenery.tables, sql))
                .unwrap_or_else(|| state.unscripted(sql))
        };
        let play = move |state: &mut State| {
            if statements
                .iter()
                .any(|statement| statement.is_dry_run && !statement.changes.is_empty())
            {
                return Ok("Dry run: nothing was executed.".into());
            }
            Ok(statements
                .iter()
                .map(|statement| one(state, &statement.text))
                .collect::<Result<Vec<_>, _>>()?
                .join("\n\n"))
        };
        Box::new(Scripted {
            world: self,
            target: DATABASE,
            play: Box::new(play),
        })
    }

    fn describe(self: Arc<Self>, _: Option<String>) -> Box<dyn Action> {
        Box::new(Scripted {
            world: self,
            target: DATABASE,
            play: Box::new(|state| Ok(super::tables::describe(&state.scenery.tables))),
        })
    }
}

impl Cluster for World {
    fn action(self: Arc<Self>, Order { request, .. }: Order) -> Box<dyn Action> {
        let subjects = request.subjects.iter().map(|subject| {
            format!(
                "{}/{}",
                guess(&subject.kind).plural,
                subject.name.as_deref().unwrap_or("*")
            )
        });
        let flags = ["namespace", "output", "replicas"]
            .into_iter()
            .filter_map(|flag| Some(format!("--{flag}={}", request.command.value(flag)?)));
        let line = [request.command.name.to_owned()]
            .into_iter()
            .chain(subjects)
            .chain(request.settings.clone())
            .chain(flags)
            .collect::<Vec<_>>()
            .join(" ");
        Box::new(Scripted {
            world: self,
            target: CLUSTER,
            play: Box::new(move |state| {
                state
                    .reply(CLUSTER, &line)
                    .unwrap_or_else(|| state.unscripted(&line))
            }),
        })
    }
}
