//! Connections that stay open between calls, and carry no state from one to the next.

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::error::{ErrorPosition, SqlState};
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::ConnInfo;
use super::facts::Memory;
use crate::gate::signal::{Directive, Signal};
use crate::gate::{Context, Fault, Permit, TargetError};
use crate::policy::file::PostgresTarget;
use crate::tools::cause;

const MOST_CONNECTIONS: usize = 16;
const MOST_IDLE: usize = 4;

pub struct Pool {
    pub name: String,
    pub settings: PostgresTarget,
    address: std::sync::OnceLock<Result<String, String>>,
    idle: Mutex<Vec<Connection>>,
    slots: Arc<Semaphore>,
    told: Mutex<HashSet<String>>,
}

struct Connection {
    client: Client,
    tls: MakeRustlsConnect,
    has_plain_strings: bool,
    greeting: String,
    notices: Arc<Mutex<Vec<String>>>,
    memory: Memory,
}

/// A connection in use. Dropped without [`Self::release`], it is cancelled and closed, which rolls back.
pub struct Lease {
    pub pool: Arc<Pool>,
    connection: Option<Connection>,
    _slot: OwnedSemaphorePermit,
}

#[derive(Clone, Copy)]
pub enum Isolation {
    Usual,
    /// For a change to rows, together with the queries that check it.
    OneSnapshot,
}

/// A row as text.
pub struct Row(SimpleQueryRow);

impl Row {
    pub fn optional(&self, index: usize) -> Option<&str> {
        self.0.try_get(index).ok().flatten()
    }

    /// NULL is empty.
    pub fn text(&self, index: usize) -> &str {
        self.optional(index).unwrap_or_default()
    }

    /// NULL, which is the sum of no rows, is 0.
    pub fn number(&self, index: usize) -> u64 {
        self.text(index).parse().unwrap_or(0)
    }

    pub fn is(&self, index: usize) -> bool {
        self.text(index) == "t"
    }

    /// A JSON array of text. NULL, which is the aggregate of no rows, is empty.
    pub fn list(&self, index: usize) -> Vec<String> {
        serde_json::from_str(self.text(index)).unwrap_or_default()
    }
}

impl Pool {
    pub fn new(name: &str, settings: &PostgresTarget) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            settings: settings.clone(),
            address: std::sync::OnceLock::new(),
            idle: Mutex::default(),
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
        let limits = self.limits("LOCAL");
        match isolation {
            Isolation::Usual => format!("BEGIN {mode}; {limits}"),
            // Compiling the queries that follow rows takes longer than running them.
            Isolation::OneSnapshot => {
                format!(
                    "BEGIN ISOLATION LEVEL REPEATABLE READ {mode}; {limits}; SET LOCAL jit = off"
                )
            }
        }
    }

    pub fn limits(&self, scope: &str) -> String {
        format!(
            "SET {scope} statement_timeout = {}000; SET {scope} lock_timeout = {}000; SET {scope} standard_conforming_strings = on",
            self.seconds(),
            self.settings.lock_limit()
        )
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
        let slot = self
            .slots
            .clone()
            .acquire_owned()
            .await
            .map_err(|error| Fault::Failed(error.to_string()))?;
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find(|connection| !connection.client.is_closed());
        let connection = match idle {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await.map_err(|cause| {
                Fault::Failed(format!(
                    "cannot connect to the database {}: {cause}. `halfhalt doctor` helps the user check it",
                    self.name
                ))
            })?,
        };
        if !connection.greeting.is_empty()
            && Signal::find(&connection.greeting)
                .is_some_and(|signal| signal.directive >= Directive::Deny)
        {
            context.hear(&connection.greeting)?;
        }
        context.hear_greeting(&connection.greeting, &self.told)?;
        Ok(Lease {
            pool: self.clone(),
            connection: Some(connection),
            _slot: slot,
        })
    }

    pub fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    async fn connect(&self) -> Result<Connection, String> {
        let info = self.info()?;
        let (config, tls) = (info.config()?, super::tls::connector(&info)?);
        let connected = tokio::time::timeout(Duration::from_secs(20), config.connect(tls.clone()))
            .await
            .map_err(|_| "it did not answer within 20 seconds")?;
        let (client, mut connection) = connected.map_err(|error| cause(&error))?;
        // The notices that came with the login are read before any query is sent.
        let mut greeting = String::new();
        while let Some(Some(Ok(AsyncMessage::Notice(notice)))) =
            poll_fn(|cx| connection.poll_message(cx)).now_or_never()
        {
            greeting.extend([
                notice.message(),
                "\n",
                notice.detail().unwrap_or_default(),
                "\n",
            ]);
        }
        let has_plain_strings = connection.parameter("standard_conforming_strings") == Some("on");
        let notices = Arc::new(Mutex::new(Vec::new()));
        let heard = notices.clone();
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                let mut heard = heard.lock();
                if let AsyncMessage::Notice(notice) = message
                    && heard.len()
                        < if notice.message().contains("RECUSE/") {
                            10_000
                        } else {
                            20
                        }
                {
                    heard.push(notice.message().to_owned());
                }
            }
        });
        Ok(Connection {
            client,
            tls,
            has_plain_strings,
            greeting,
            notices,
            memory: Memory::default(),
        })
    }
}

impl Lease {
    #[expect(
        clippy::expect_used,
        reason = "only `release` and `drop` take the connection, and both consume the lease"
    )]
    fn connection(&self) -> &Connection {
        self.connection
            .as_ref()
            .expect("a lease has its connection")
    }

    pub fn client(&self) -> &Client {
        &self.connection().client
    }

    /// Whether the server reads this as our lexer does, and as one statement, even before a SET in the same message.
    pub fn is_one_statement(&self, sql: &str) -> bool {
        !sql.contains(';') && (self.connection().has_plain_strings || !sql.contains('\\'))
    }

    pub fn memory(&self) -> &Memory {
        &self.connection().memory
    }

    /// Runs SQL that halfhalt wrote.
    pub async fn rows(&self, sql: &str) -> Result<Vec<Row>, Fault> {
        let mut rows = Vec::new();
        self.each_row(sql, |row| rows.push(row))
            .await
            .map(|()| rows)
    }

    /// Like [`Self::rows`], for more of them than should be held at once.
    pub async fn each_row(&self, sql: &str, mut take: impl FnMut(Row)) -> Result<(), Fault> {
        let read = async {
            let mut messages = std::pin::pin!(self.client().simple_query_raw(sql).await?);
            while let Some(message) = messages.try_next().await? {
                if let SimpleQueryMessage::Row(row) = message {
                    take(Row(row));
                }
            }
            Ok(())
        };
        read.await.map_err(|error| explain(&error, None))
    }

    /// Runs SQL with the agent's words in it. The extended protocol sees it first, and refuses a second statement.
    pub async fn checked_rows(&self, sql: &str) -> Result<Vec<Row>, Fault> {
        self.client()
            .prepare(sql)
            .await
            .map_err(|error| explain(&error, None))?;
        self.rows(sql).await
    }

    /// Obeys the signals among the server's notices, and returns the others.
    pub fn notices(&self, context: &Context) -> Result<String, Fault> {
        let notices = std::mem::take(&mut *self.connection().notices.lock());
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
        let has_room = idle.len() < MOST_IDLE;
        idle.extend(self.connection.take().filter(|_| has_room));
    }

    /// Ends the transaction, and keeps the connection if that works.
    pub async fn roll_back(self) {
        if self.client().batch_execute("ROLLBACK").await.is_ok() {
            self.connection().notices.lock().clear();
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
        if let (Some(Connection { client, tls, .. }), Ok(runtime)) = (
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

/// The server's complaint. `sent` is the agent's statement, and how many characters went before it.
pub fn explain(error: &tokio_postgres::Error, sent: Option<(&str, usize)>) -> Fault {
    let Some(error) = error
        .as_db_error()
        .filter(|error| !error.code().code().starts_with("57P"))
    else {
        return Fault::Target(
            TargetError::Disconnected,
            format!(
                "the connection to the database was lost ({}); nothing was committed. Repeat the call to reconnect",
                cause(error)
            ),
        );
    };
    if let Some(signal) = Signal::find(error.message()).filter(|signal| {
        *error.code() == SqlState::RAISE_EXCEPTION && signal.directive >= Directive::Deny
    }) {
        return Fault::Upstream(signal);
    }
    let mut text = format!("ERROR {}: {}", error.code().code(), error.message());
    if let (Some(ErrorPosition::Original(position)), Some((sql, skipped))) =
        (error.position(), sent)
    {
        let at = (*position as usize).saturating_sub(skipped + 1);
        let (before, after) = sql.split_at(
            sql.char_indices()
                .nth(at)
                .map_or(sql.len(), |(index, _)| index),
        );
        let start = before.rsplit('\n').next().unwrap_or_default();
        let lead = format!(
            "LINE {}: {}",
            before.matches('\n').count() + 1,
            start
                .split_at(start.ceil_char_boundary(start.len().saturating_sub(60)))
                .1
        );
        text += &format!(
            "\n{lead}{}\n{}^ position {}",
            crate::effect::text::cut(after.lines().next().unwrap_or_default(), 60),
            " ".repeat(lead.chars().count()),
            at + 1
        );
    }
    text.extend(
        error
            .detail()
            .map(|detail| format!("\nDETAIL: {detail}"))
            .into_iter()
            .chain(error.hint().map(|hint| format!("\nHINT: {hint}"))),
    );
    let failed = |text| Fault::Target(TargetError::SqlState(error.code().code().into()), text);
    match *error.code() {
        SqlState::T_R_SERIALIZATION_FAILURE => {
            Fault::Stale("another transaction changed the same rows meanwhile".into())
        }
        SqlState::QUERY_CANCELED => failed(format!(
            "{text}\nNarrow the query, or ask the user to raise statement_seconds."
        )),
        SqlState::LOCK_NOT_AVAILABLE => failed(format!(
            "{text}\nAnother transaction holds a lock; pg_stat_activity shows which."
        )),
        SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_COLUMN if error.hint().is_none() => failed(
            format!("{text}\nsql_describe shows the tables and their columns."),
        ),
        _ => failed(text),
    }
}
