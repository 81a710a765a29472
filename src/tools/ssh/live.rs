//! Running commands on a real host, over connections that stay open.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use russh::client::Msg;
use russh::{Channel, ChannelMsg, Sig};
use tokio::time::timeout;

use super::config::Settings;
use super::connect::{Link, connect};
use super::file::RemoteFiles;
use super::job::{Job, Lookup};
use super::remote::{Account, Ending, Ran, Remote};
use crate::gate::{Context, Credentials, Fault};
use crate::tools::capture::Capture;

const CONNECT_TIME: Duration = Duration::from_secs(20);
const OPEN_TIME: Duration = Duration::from_secs(5);
const KILL_TIME: Duration = Duration::from_millis(650);
/// sshd allows ten sessions on a connection by default. The rest is room for ending commands.
const SESSIONS: usize = 5;
/// A read that prints more is ended.
const ENDLESS: u64 = 50_000_000;
const MARK: &str = "halfhalt-pid:";
const POSIX_SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "rbash"];

pub struct Live {
    destination: String,
    config: Option<PathBuf>,
    hops: OnceLock<Vec<Settings>>,
    connections: tokio::sync::Mutex<Vec<Arc<Connection>>>,
}

struct Connection {
    link: Link,
    account: Account,
    told: parking_lot::Mutex<HashSet<String>>,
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
            .find(|connection| Arc::strong_count(connection) <= SESSIONS)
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
        let mut connection = Connection {
            link: connect(self.hops()?, context).await?,
            account: Account::default(),
            told: parking_lot::Mutex::default(),
        };
        let channel = connection
            .link
            .handle
            .channel_open_session()
            .await
            .map_err(|error| {
                Fault::Failed(format!("{} opens no session: {error}", self.destination))
            })?;
        let probe = Job::lookup(Lookup::LoginShell, &[]);
        let said =
            String::from_utf8_lossy(&connection.run(channel, &probe, context).await?.stdout.head)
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

    /// A connection that has died unnoticed is replaced. Nothing has been sent at that point.
    async fn session(&self, context: &Context) -> Result<(Arc<Connection>, Channel<Msg>), Fault> {
        for _ in 0..2 {
            let connection = self.connection(context).await?;
            match timeout(OPEN_TIME, connection.link.handle.channel_open_session()).await {
                Ok(Ok(channel)) => return Ok((connection, channel)),
                _ => self
                    .connections
                    .lock()
                    .await
                    .retain(|other| !Arc::ptr_eq(other, &connection)),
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
        let (connection, channel) = context.unless_stopped(self.session(context)).await?;
        connection.run(channel, job, context).await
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

impl Connection {
    async fn run(
        &self,
        mut channel: Channel<Msg>,
        job: &Job,
        context: &Context,
    ) -> Result<Ran, Fault> {
        // sshd passes no signal to root's commands, so ending one takes its process group.
        let command = if self.account.is_posix {
            format!("echo {MARK}$$ >&2; {}", job.command())
        } else {
            job.command().to_owned()
        };
        let stdout = Capture::new(context.room());
        let mut ran = Ran {
            stderr: stdout.clone(),
            stdout,
            all: Vec::new(),
            ending: Ending::Lost,
        };
        let mut process = None;
        let work = async {
            channel.exec(true, command).await.ok()?;
            if let Some(input) = &job.input {
                // The host checks the hash of what arrives.
                channel.data(input.as_slice()).await.ok();
            }
            channel.eof().await.ok();
            while let Some(message) = channel.wait().await {
                match message {
                    ChannelMsg::Data { data } => {
                        ran.stdout.push(&data);
                        if job.keeps_all {
                            ran.all.extend_from_slice(&data);
                        }
                    }
                    ChannelMsg::ExtendedData { data, .. } => {
                        match process.is_none().then(|| split_mark(&data)).flatten() {
                            Some((id, rest)) => {
                                process = Some(id);
                                ran.stderr.push(&rest);
                            }
                            None => ran.stderr.push(&data),
                        }
                    }
                    ChannelMsg::ExitStatus { exit_status } => {
                        ran.ending = Ending::Status(exit_status)
                    }
                    ChannelMsg::ExitSignal { signal_name, .. } => {
                        ran.ending = Ending::Signal(format!("{signal_name:?}"))
                    }
                    ChannelMsg::Failure => return Some("the host refused to run it".to_owned()),
                    ChannelMsg::Close => break,
                    _ => {}
                }
                if !job.changes() && ran.stdout.total + ran.stderr.total > ENDLESS {
                    return Some("it printed more than 50 MB".into());
                }
            }
            None
        };
        let (cause, stopped) = match context
            .stop
            .run_until_cancelled(timeout(Duration::from_secs(job.seconds), work))
            .await
        {
            Some(Ok(None)) => return Ok(ran),
            Some(Ok(Some(cause))) => (cause, false),
            Some(Err(_)) => (
                format!(
                    "it timed out after {}",
                    crate::effect::text::count(job.seconds, "second")
                ),
                false,
            ),
            None => ("it was stopped".into(), true),
        };
        let ended = timeout(KILL_TIME, self.end(&mut channel, process))
            .await
            .unwrap_or(false);
        let _ = timeout(Duration::from_millis(50), channel.close()).await;
        ran.ending = Ending::Cut {
            text: format!(
                "{cause}, and {}",
                if ended {
                    "the remote command was ended"
                } else {
                    "the remote command may still be running"
                }
            ),
            stopped,
        };
        Ok(ran)
    }

    /// Whether the command is known to be gone.
    async fn end(&self, channel: &mut Channel<Msg>, process: Option<u32>) -> bool {
        let kill = async {
            self.kill_group(process).await;
            std::future::pending::<bool>().await
        };
        let gone = async {
            let mut exited = false;
            channel
                .signal(if process.is_some() {
                    Sig::TERM
                } else {
                    Sig::KILL
                })
                .await
                .ok();
            while let Some(message) = channel
                .wait()
                .await
                .filter(|message| !matches!(message, ChannelMsg::Close))
            {
                exited |= matches!(
                    message,
                    ChannelMsg::ExitStatus { .. } | ChannelMsg::ExitSignal { .. }
                );
            }
            exited
        };
        tokio::select! {
            biased;
            ended = kill => ended,
            ended = gone => ended,
        }
    }

    async fn kill_group(&self, process: Option<u32>) -> Option<()> {
        let (id, channel) = (
            process.filter(|id| *id > 1)?,
            self.link.handle.channel_open_session().await.ok()?,
        );
        channel
            .exec(
                false,
                format!("kill -TERM -{id} && sleep 0.2; kill -KILL -{id}"),
            )
            .await
            .ok()
    }
}

/// The process id that the command's first words print, and the output around it.
fn split_mark(data: &[u8]) -> Option<(u32, Vec<u8>)> {
    let (before, marked) = data.split_at(memchr::memmem::find(data, MARK.as_bytes())?);
    let (line, after) = marked.split_at(memchr::memchr(b'\n', marked)? + 1);
    Some((
        std::str::from_utf8(line)
            .ok()?
            .trim_start_matches(MARK)
            .trim()
            .parse()
            .ok()?,
        [before, after].concat(),
    ))
}
