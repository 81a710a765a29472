//! Connections that stay open between calls, and carry no state from one to the next.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_postgres::Client;

use super::connect::{Link, NotConnected, connect};
use super::conninfo::ConnInfo;
use super::facts::{Facts, Question};
use super::trip::{Answers, Row, Trip};
use crate::gate::signal::{Directive, Signal};
use crate::gate::{Context, Fault, Permit, TargetError};
use crate::policy::file::PostgresTarget;

const MOST_CONNECTIONS: usize = 16;
const MOST_IDLE: usize = 4;
/// How long a call waits for one of our own connections, before it asks a full server again.
const RETRY: Duration = Duration::from_millis(250);
/// Takes back every SET, so that a session that a pooler hands on is as it was.
pub const RESET: &str = "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL";

pub struct Pool {
    pub name: String,
    pub settings: PostgresTarget,
    /// What the catalog said last. It is checked again before each use.
    pub known: Mutex<HashMap<Question, Arc<Facts>>>,
    address: std::sync::OnceLock<Result<String, String>>,
    idle: Mutex<Vec<Connection>>,
    released: Notify,
    slots: Arc<Semaphore>,
    told: Mutex<HashSet<String>>,
}

struct Connection {
    link: Link,
    /// The role's own `statement_timeout` and `lock_timeout` in milliseconds, once they are known. 0 is none.
    timeouts: Option<(u64, u64)>,
    /// A session cannot forget a custom setting: from its first use on, it is empty instead of undefined.
    custom_settings: BTreeSet<String>,
    checked: Mutex<Checked>,
}

/// The facts that were found to hold at a snapshot. They do so until a transaction commits anywhere in the cluster.
#[derive(Default)]
pub struct Checked {
    pub snapshot: String,
    pub digests: HashSet<String>,
}

/// A connection in use. Dropped without [`Self::release`], it is cancelled and closed, which rolls back.
pub struct Lease {
    pub pool: Arc<Pool>,
    connection: Option<Connection>,
    _slot: OwnedSemaphorePermit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    Usual,
    /// The queries that check a change see the same rows as it does, or else the server refuses it.
    OneSnapshot,
    /// Each statement sees the latest rows, so those that are checked must be locked.
    Latest,
}

impl Pool {
    pub fn new(name: &str, settings: &PostgresTarget) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            settings: settings.clone(),
            known: Mutex::default(),
            address: std::sync::OnceLock::new(),
            idle: Mutex::default(),
            released: Notify::new(),
            slots: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
            told: Mutex::default(),
        })
    }

    pub fn info(&self) -> Result<ConnInfo, String> {
        match (&self.settings.url, &self.settings.url_env) {
            (Some(url), _) => ConnInfo::parse(url),
            (None, variable) => {
                let variable = variable.as_deref().unwrap_or_default();
                ConnInfo::parse(&std::env::var(variable).map_err(|_| {
                    format!(
                        "the variable {variable} is not set; add it to the server's `env` in the host's configuration"
                    )
                })?)
            }
        }
    }

    /// It comes from the policy and the environment, and neither changes while this pool exists.
    pub fn address(&self) -> Result<String, Fault> {
        self.address
            .get_or_init(|| self.info().map(|info| info.address()))
            .clone()
            .map_err(Fault::Failed)
    }

    pub fn seconds(&self) -> u64 {
        self.settings.statement_limit()
    }

    /// For a server that does not even answer that it has timed out.
    pub async fn in_time<T>(
        &self,
        statements: usize,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let limit = Duration::from_secs(self.seconds() * statements as u64 + 15);
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
            Err(Fault::Target(
                TargetError::NoAnswer,
                format!(
                    "{} did not answer within {} seconds; nothing was committed",
                    self.name,
                    limit.as_secs()
                ),
            ))
        })
    }

    pub async fn lease(self: &Arc<Self>, context: &Context) -> Result<Lease, Fault> {
        self.lease_for(&BTreeSet::new(), context).await
    }

    /// For a call that uses these custom settings.
    pub async fn lease_for(
        self: &Arc<Self>,
        custom_settings: &BTreeSet<String>,
        context: &Context,
    ) -> Result<Lease, Fault> {
        let slot = self
            .slots
            .clone()
            .acquire_owned()
            .await
            .map_err(|error| Fault::Failed(error.to_string()))?;
        let mut connection = match self.take_idle(custom_settings) {
            Some(connection) => connection,
            None => Box::pin(self.await_connection(custom_settings)).await.map_err(|cause| {
                Fault::Failed(format!("cannot connect to the database {}: {cause}. `halfhalt doctor` helps the user check it", self.name))
            })?,
        };
        let greeting = &connection.link.greeting;
        if !greeting.is_empty()
            && Signal::find(greeting).is_some_and(|signal| signal.directive >= Directive::Deny)
        {
            context.hear(greeting)?;
        }
        context.hear_greeting(greeting, &self.told)?;
        if connection.timeouts.is_none() {
            let mut trip = Trip::default();
            let asked = trip.own("SELECT setting FROM pg_catalog.pg_settings WHERE name IN ('statement_timeout', 'lock_timeout') ORDER BY name DESC");
            let answer = trip.send(&connection.link.client).await?.take(asked)?;
            connection.timeouts = Some((
                answer.number(),
                answer.rows.last().map_or(0, |row| row.number(0)),
            ));
        }
        connection.custom_settings.clone_from(custom_settings);
        Ok(Lease {
            pool: self.clone(),
            connection: Some(connection),
            _slot: slot,
        })
    }

    fn take_idle(&self, custom_settings: &BTreeSet<String>) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| !connection.link.client.is_closed());
        let at = idle
            .iter()
            .rposition(|connection| connection.custom_settings.is_subset(custom_settings))?;
        Some(idle.remove(at))
    }

    /// At the server's limit of connections, a call queues for as long as a statement may take.
    async fn await_connection(
        &self,
        custom_settings: &BTreeSet<String>,
    ) -> Result<Connection, String> {
        let (info, started) = (self.info()?, Instant::now());
        loop {
            match connect(&info).await {
                Ok(link) => {
                    return Ok(Connection {
                        link,
                        timeouts: None,
                        custom_settings: BTreeSet::new(),
                        checked: Mutex::default(),
                    });
                }
                Err(NotConnected::Full(_)) if started.elapsed().as_secs() < self.seconds() => {}
                Err(NotConnected::Full(cause)) => {
                    return Err(format!(
                        "{cause}, and none came free within {} seconds",
                        self.seconds()
                    ));
                }
                Err(NotConnected::Failed(cause)) => return Err(cause),
            }
            let _ = tokio::time::timeout(RETRY, self.released.notified()).await;
            match self.take_idle(custom_settings) {
                Some(connection) => return Ok(connection),
                None => self.forget_idle(),
            }
        }
    }

    pub fn forget_idle(&self) {
        self.idle.lock().clear();
    }
}

impl Lease {
    #[expect(
        clippy::expect_used,
        reason = "only `release`, `close` and `drop` take the connection, and all consume the lease"
    )]
    fn connection(&self) -> &Connection {
        self.connection
            .as_ref()
            .expect("a lease has its connection")
    }

    pub fn client(&self) -> &Client {
        &self.connection().link.client
    }

    pub fn checked(&self) -> &Mutex<Checked> {
        &self.connection().checked
    }

    /// The server refuses any change in this transaction.
    pub fn begin_reading(&self, isolation: Isolation) -> String {
        self.begin("READ ONLY", isolation)
    }

    pub fn begin_writing(&self, isolation: Isolation, permit: &Permit) -> Result<String, Fault> {
        permit.demand_change()?;
        Ok(self.begin("", isolation))
    }

    /// The limits are local to the transaction, so a pooler can share the session.
    fn begin(&self, mode: &str, isolation: Isolation) -> String {
        let limits = self.limits("LOCAL", self.pool.seconds());
        let level = match isolation {
            Isolation::Usual => return format!("BEGIN {mode}; {limits}"),
            Isolation::OneSnapshot => "REPEATABLE READ",
            Isolation::Latest => "READ COMMITTED",
        };
        // Compiling the queries that follow rows takes longer than running them.
        format!("BEGIN ISOLATION LEVEL {level} {mode}; {limits}; SET LOCAL jit = off")
    }

    /// The policy's time-outs, or the role's own where those are shorter.
    pub fn limits(&self, scope: &str, seconds: u64) -> String {
        let (statement, lock) = self.connection().timeouts.unwrap_or((0, 0));
        let shorter = |own: u64, seconds: u64| {
            if own == 0 {
                seconds * 1000
            } else {
                own.min(seconds * 1000)
            }
        };
        format!(
            "SET {scope} statement_timeout = {}; SET {scope} lock_timeout = {}; SET {scope} standard_conforming_strings = on",
            shorter(statement, seconds),
            shorter(lock, self.pool.settings.lock_limit())
        )
    }

    pub async fn send(&self, trip: Trip) -> Result<Answers, Fault> {
        trip.send(self.client()).await
    }

    /// Runs SQL that halfhalt wrote, in a trip of its own.
    pub async fn rows(&self, sql: &str) -> Result<Vec<Row>, Fault> {
        let mut trip = Trip::default();
        let asked = trip.own(sql);
        Ok(self.send(trip).await?.take(asked)?.rows)
    }

    /// Like [`Self::rows`], for a count.
    pub async fn number(&self, sql: &str) -> Result<u64, Fault> {
        Ok(self.rows(sql).await?.first().map_or(0, |row| row.number(0)))
    }

    /// Obeys the signals among the server's notices, and returns the others.
    pub fn notices(&self, context: &Context) -> Result<String, Fault> {
        let notices = std::mem::take(&mut *self.connection().link.notices.lock());
        context.hear(&notices.join("\n"))?;
        Ok(notices
            .iter()
            .filter(|notice| !notice.contains("RECUSE/"))
            .map(|notice| format!("NOTICE: {}\n", crate::effect::text::shorten(notice, 500)))
            .collect())
    }

    /// Hands back a connection that is outside any transaction.
    pub fn release(mut self) {
        let mut idle = self.pool.idle.lock();
        if idle.len() >= MOST_IDLE {
            idle.remove(0);
        }
        idle.extend(self.connection.take());
        self.pool.released.notify_one();
    }

    /// Obeys what the server has said, and hands the connection back. Returns the other notices.
    pub fn finish(self, context: &Context) -> Result<String, Fault> {
        let notices = self.notices(context);
        self.release();
        notices
    }

    /// Ends the transaction, and keeps the connection if that works.
    pub async fn roll_back(self) {
        if self.client().batch_execute("ROLLBACK").await.is_ok() {
            self.connection().link.notices.lock().clear();
            self.release();
        }
    }

    /// Closes a session that a statement may have left something in.
    pub fn close(mut self) {
        self.connection.take();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Dropping a query's future does not stop the server.
        if let (
            Some(Connection {
                link: Link { client, tls, .. },
                ..
            }),
            Ok(runtime),
        ) = (
            self.connection.take(),
            tokio::runtime::Handle::try_current(),
        ) {
            let busy = crate::gate::Busy::begin();
            runtime.spawn(async move {
                (
                    tokio::time::timeout(
                        Duration::from_secs(5),
                        client.cancel_token().cancel_query(tls),
                    )
                    .await,
                    drop(busy),
                )
            });
        }
    }
}
