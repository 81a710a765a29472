//! One connection's sessions: opening one, running a command in it, and ending that.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use russh::client::Msg;
use russh::{Channel, ChannelMsg, Sig};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::config::Settings;
use super::connect::{Link, connect};
use super::job::Job;
use super::remote::{Account, Ending, Ran};
use crate::gate::Context;
use crate::tools::capture::Capture;

type OpeningChannel = JoinHandle<Result<Channel<Msg>, russh::Error>>;

const OPEN_TIME: Duration = Duration::from_secs(5);
const KILL_TIME: Duration = Duration::from_millis(650);
/// A connection that has answered so recently is taken to be alive.
const FRESH: Duration = Duration::from_secs(2);
/// sshd allows ten sessions on a connection by default. The rest is room for ending commands.
const SESSIONS: usize = 4;
/// A read that prints more is ended.
const ENDLESS: u64 = 50_000_000;
const MARK: &str = "halfhalt-pid:";

pub struct Connection {
    pub link: Arc<Link>,
    pub account: Account,
    pub told: Mutex<HashSet<String>>,
    /// How many commands it takes at once.
    pub room: AtomicUsize,
    hops: Vec<Settings>,
    /// A session that was opened ahead, which saves the next command a round trip.
    spare: Mutex<Option<OpeningChannel>>,
    last_heard: Mutex<Instant>,
}

pub enum NoSession {
    /// The host allows no more on this connection.
    Full,
    Lost,
}

impl Connection {
    pub fn new(link: Link, hops: &[Settings]) -> Self {
        Self {
            link: link.into(),
            account: Account::default(),
            told: Mutex::default(),
            room: SESSIONS.into(),
            hops: hops.into(),
            spare: Mutex::default(),
            last_heard: Instant::now().into(),
        }
    }

    pub async fn session(&self, job: &Job) -> Result<Channel<Msg>, NoSession> {
        // Opening a session shows that the connection is alive, which a change must know before it is sent.
        let may_skip = !job.changes() || self.last_heard.lock().elapsed() < FRESH;
        let (mut spare, mut refusals) = (self.spare.lock().take_if(|_| may_skip), 0);
        let channel = loop {
            let opened = match spare.take() {
                Some(spare) => timeout(OPEN_TIME, spare).await.ok().and_then(Result::ok),
                None => timeout(OPEN_TIME, self.link.handle.channel_open_session())
                    .await
                    .ok(),
            };
            match opened {
                Some(Ok(channel)) => break channel,
                // The host may still be clearing away the last session.
                Some(Err(russh::Error::ChannelOpenFailure(_))) if refusals < 3 => {
                    self.room.store(1, SeqCst);
                    spare = self.spare.lock().take();
                    tokio::time::sleep(Duration::from_millis(20 * refusals)).await;
                    refusals += 1;
                }
                Some(Err(russh::Error::ChannelOpenFailure(_))) => return Err(NoSession::Full),
                Some(Err(_)) | None => return Err(NoSession::Lost),
            }
        };
        let (mut spare, link) = (self.spare.lock(), self.link.clone());
        if spare.is_none() && self.room.load(SeqCst) > 1 {
            *spare = Some(tokio::spawn(async move {
                link.handle.channel_open_session().await
            }));
        }
        Ok(channel)
    }

    pub async fn run(&self, mut channel: Channel<Msg>, job: &Job, context: &Context) -> Ran {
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
            has_answered: false,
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
                ran.has_answered = true;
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
            Some(Ok(None)) => {
                *self.last_heard.lock() = Instant::now();
                return ran;
            }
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
        let ended = timeout(KILL_TIME, self.end(&mut channel, process, context))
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
        ran
    }

    /// Whether the command is known to be gone.
    async fn end(
        &self,
        channel: &mut Channel<Msg>,
        process: Option<u32>,
        context: &Context,
    ) -> bool {
        let kill = async {
            self.kill_group(process, context).await;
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

    async fn kill_group(&self, process: Option<u32>, context: &Context) -> Option<()> {
        let id = process.filter(|id| *id > 1)?;
        let kill = format!("kill -TERM -{id} && sleep 0.2; kill -KILL -{id}");
        if let Ok(channel) = self.link.handle.channel_open_session().await {
            return channel.exec(false, kill).await.ok();
        }
        // The host allows no further session, so this takes a connection of its own, even if the call ends first.
        let (hops, context, busy) = (
            self.hops.clone(),
            Context::for_operator(context.guard.clone()),
            crate::gate::Busy::begin(),
        );
        tokio::spawn(timeout(OPEN_TIME, async move {
            let link = connect(&hops, &context).await.ok()?;
            let mut channel = link.handle.channel_open_session().await.ok()?;
            channel.exec(false, kill).await.ok()?;
            while channel.wait().await.is_some() {}
            drop(busy);
            Some(())
        }));
        Some(())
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
