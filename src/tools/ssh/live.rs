//! Running commands on a real host, over connections that stay open.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use russh::Channel;
use russh::client::Msg;
use tokio::time::timeout;

use super::config::Settings;
use super::connect::connect;
use super::file::RemoteFiles;
use super::job::{Job, Lookup};
use super::remote::{Account, Ending, Ran, Remote};
use super::session::{Connection, NoSession};
use crate::gate::{Context, Credentials, Fault};

const CONNECT_TIME: Duration = Duration::from_secs(20);
const POSIX_SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "rbash"];

pub struct Live {
    destination: String,
    config: Option<PathBuf>,
    hops: OnceLock<Vec<Settings>>,
    connections: tokio::sync::Mutex<Vec<Arc<Connection>>>,
}

impl Live {
    pub fn new(destination: &str, config: Option<PathBuf>) -> Self {
        Self {
            destination: destination.into(),
            config,
            hops: OnceLock::new(),
            connections: tokio::sync::Mutex::default(),
        }
    }

    fn hops(&self) -> Result<&[Settings], Fault> {
        if let Some(hops) = self.hops.get() {
            return Ok(hops);
        }
        let host =
            Settings::resolve(&self.destination, self.config.as_deref()).map_err(Fault::Failed)?;
        let jumps = host
            .jumps(self.config.as_deref(), 5)
            .map_err(Fault::Failed)?;
        Ok(self.hops.get_or_init(|| [jumps, vec![host]].concat()))
    }

    async fn connection(&self, context: &Context) -> Result<Arc<Connection>, Fault> {
        let mut connections = self.connections.lock().await;
        connections.retain(|connection| !connection.link.handle.is_closed());
        let connection = match connections
            .iter()
            .find(|connection| Arc::strong_count(connection) <= connection.room.load(SeqCst))
        {
            Some(free) => free.clone(),
            None => {
                let opened = timeout(CONNECT_TIME, Box::pin(self.open(context))).await.map_err(|_| {
                    Fault::Failed(format!(
                        "{} did not answer within 20 seconds; check that it is up and reachable",
                        self.destination
                    ))
                })??;
                connections.push(opened.clone());
                opened
            }
        };
        context
            .hear_greeting(&connection.link.banner, &connection.told)
            .map(|()| connection)
    }

    async fn open(&self, context: &Context) -> Result<Arc<Connection>, Fault> {
        let mut connection = Connection::new(connect(self.hops()?, context).await?, self.hops()?);
        let probe = Job::lookup(Lookup::LoginShell, &[]);
        let channel = connection
            .session(&probe)
            .await
            .map_err(|_| Fault::Failed(format!("{} opens no session", self.destination)))?;
        let said =
            String::from_utf8_lossy(&connection.run(channel, &probe, context).await.stdout.head)
                .into_owned();
        if let [shell, home, folder, ..] = said
            .rsplit("halfhalt:")
            .next()
            .unwrap_or_default()
            .split(':')
            .collect::<Vec<_>>()
            .as_slice()
        {
            let is_posix = shell
                .trim_start_matches('-')
                .rsplit('/')
                .next()
                .is_some_and(|name| POSIX_SHELLS.contains(&name));
            connection.account = Account {
                is_posix,
                homes: [home, folder]
                    .into_iter()
                    .filter(|path| path.len() > 1 && path.starts_with('/'))
                    .map(|path| (*path).to_owned())
                    .collect(),
            };
            connection.account.homes.dedup();
        }
        Ok(Arc::new(connection))
    }

    async fn forget(&self, connection: &Arc<Connection>) {
        self.connections
            .lock()
            .await
            .retain(|other| !Arc::ptr_eq(other, connection));
    }

    /// A connection that has died unnoticed is replaced. Nothing has been sent at that point.
    async fn session(
        &self,
        job: &Job,
        context: &Context,
    ) -> Result<(Arc<Connection>, Channel<Msg>), Fault> {
        for _ in 0..3 {
            let connection = self.connection(context).await?;
            match connection.session(job).await {
                Ok(channel) => return Ok((connection, channel)),
                // Others are at work on it, so the next turn takes another.
                Err(NoSession::Full) if Arc::strong_count(&connection) > 2 => {}
                Err(NoSession::Full | NoSession::Lost) => self.forget(&connection).await,
            }
        }
        Err(Fault::Failed(format!(
            "{} opens no session; nothing was sent. Try again later",
            self.destination
        )))
    }
}

impl RemoteFiles for Live {}

#[async_trait]
impl Remote for Live {
    fn address(&self) -> Result<Option<String>, Fault> {
        let mut route = Vec::new();
        for hop in self.hops()?.iter().rev() {
            route.push(format!("{}@{}:{}", hop.user, hop.host, hop.port));
            route.extend(
                hop.one("proxycommand")
                    .map(|command| format!("`{}`", hop.expand(command))),
            );
        }
        Ok(Some(route.join(" through ")))
    }

    async fn account(&self, context: &Context) -> Result<Account, Fault> {
        Ok(self.connection(context).await?.account.clone())
    }

    async fn run(&self, job: &Job, context: &Context) -> Result<Ran, Fault> {
        let (connection, channel) = context.unless_stopped(self.session(job, context)).await?;
        let ran = connection.run(channel, job, context).await;
        // A session that was opened ahead may have died since. A read that got no answer can be sent again.
        if job.changes() || ran.has_answered || !matches!(ran.ending, Ending::Lost) {
            return Ok(ran);
        }
        self.forget(&connection).await;
        let (connection, channel) = context.unless_stopped(self.session(job, context)).await?;
        Ok(connection.run(channel, job, context).await)
    }

    fn credentials(&self, found: &mut Credentials) {
        found.files.extend(self.config.clone());
        // A configuration that ssh cannot read names no key, and allows no connection either.
        for hop in self.hops().unwrap_or_default() {
            found.files.extend(
                hop.paths("identityfile")
                    .into_iter()
                    .chain(
                        hop.known_hosts_files()
                            .into_iter()
                            .filter(|_| self.config.is_some()),
                    )
                    .filter(|path| path.is_file()),
            );
        }
    }
}
