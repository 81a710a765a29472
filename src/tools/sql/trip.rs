//! Statements that go to the server together, so that they cost one round trip.
//!
//! The server runs them in order. Once one fails, its transaction is aborted and the server refuses the rest, so a
//! check that raises an error keeps all that follows it from running.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join_all, maybe_done};
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow, SimpleQueryStream};

use super::errors::{Withheld, explain};
use crate::gate::Fault;

/// Fails outside a transaction and in an aborted one, so that the text after it runs in neither.
const ONLY_IN_TRANSACTION: &str = "SAVEPOINT halfhalt; RELEASE halfhalt; ";
/// The most that the answers of one trip may hold.
const MOST_BYTES: usize = 300_000_000;

#[derive(Default)]
pub struct Trip(Vec<Step>);

/// Claims a step's answer.
#[derive(Clone, Copy, PartialEq)]
pub struct Ticket(usize);

struct Step {
    sql: String,
    only_parses: bool,
    /// Rows past this are counted and dropped.
    room: Room,
    /// The agent's statement, and how many characters go before it.
    own_words: Option<(Arc<str>, usize)>,
}

#[derive(Clone, Copy)]
pub struct Room {
    pub rows: u64,
    pub bytes: usize,
}

/// A row as text.
pub struct Row(SimpleQueryRow);

#[derive(Default)]
pub struct Answer {
    /// `None` for a statement that returns no rows.
    pub columns: Option<Vec<String>>,
    pub rows: Vec<Row>,
    /// With those that had no room.
    pub seen: u64,
    /// The count in the server's completion tag.
    pub affected: u64,
    bytes: usize,
}

#[derive(Clone)]
pub struct Failure {
    /// The step that failed first.
    pub ticket: Ticket,
    error: Arc<tokio_postgres::Error>,
    own_words: Option<(Arc<str>, usize)>,
}

pub struct Answers(Vec<Result<Answer, Failure>>);

impl Room {
    pub const ALL: Self = Self {
        rows: u64::MAX,
        bytes: usize::MAX,
    };
}

/// A statement that fails unless the condition holds.
pub fn assertion(condition: &str, complaint: &str) -> String {
    format!(
        "SELECT WHERE (CASE WHEN {condition} THEN '0' ELSE 'halfhalt: {complaint}' END)::pg_catalog.int4 > 0"
    )
}

impl Trip {
    fn push(&mut self, step: Step) -> Ticket {
        self.0.push(step);
        Ticket(self.0.len() - 1)
    }

    /// SQL that holds none of the agent's words outside quotes.
    pub fn own(&mut self, sql: impl Into<String>) -> Ticket {
        self.push(Step {
            sql: sql.into(),
            only_parses: false,
            room: Room::ALL,
            own_words: None,
        })
    }

    /// Has the server parse a statement, and run nothing.
    pub fn parse(&mut self, sql: &str) -> Ticket {
        self.push(Step {
            sql: sql.into(),
            only_parses: true,
            room: Room::ALL,
            own_words: Some((sql.into(), 0)),
        })
    }

    /// One statement that is made from the agent's words.
    pub fn derived(&mut self, sql: &str) -> Ticket {
        let ticket = self.statement("", sql, "", Room::ALL);
        if let Some(step) = self.0.last_mut() {
            step.own_words = None;
        }
        ticket
    }

    /// The agent's statement, with our own text around it.
    pub fn statement(&mut self, before: &str, sql: &str, after: &str, room: Room) -> Ticket {
        // Our lexer says that it is one statement. The server's own parser must agree before any of it runs.
        if sql.contains(';') {
            self.parse(sql);
        }
        let skipped = ONLY_IN_TRANSACTION.len() + before.chars().count();
        self.push(Step {
            sql: format!("{ONLY_IN_TRANSACTION}{before}{sql}\n{after}"),
            only_parses: false,
            room,
            own_words: Some((sql.into(), skipped)),
        })
    }

    /// The agent's statement by itself, which an earlier trip has had the server parse as one.
    pub fn parsed_statement(&mut self, sql: &str, room: Room) -> Ticket {
        self.push(Step {
            sql: sql.into(),
            only_parses: false,
            room,
            own_words: Some((sql.into(), 0)),
        })
    }

    pub async fn send(self, client: &Client) -> Result<Answers, Fault> {
        let (mut parses, mut streams) = (Vec::new(), Vec::new());
        for step in &self.0 {
            // Each request is queued when it is first polled.
            if step.only_parses {
                let mut parse = Box::pin(maybe_done(client.prepare(&step.sql)));
                parse.as_mut().now_or_never();
                parses.push(parse);
            } else {
                streams.push((client.simple_query_raw(&step.sql).await, step.room));
            }
        }
        let read_all = async {
            let (mut results, mut left) = (Vec::new(), MOST_BYTES);
            for (stream, room) in streams {
                let result = match stream {
                    Ok(stream) => {
                        Answer::read(
                            stream,
                            Room {
                                bytes: room.bytes.min(left),
                                ..room
                            },
                        )
                        .await
                    }
                    Err(error) => Err(error),
                };
                left = left.saturating_sub(result.as_ref().map_or(0, |answer| answer.bytes));
                results.push(result);
            }
            (results, left)
        };
        let ((results, left), _) = tokio::join!(read_all, join_all(parses.iter_mut()));
        if left == 0 {
            return Err(Fault::Failed(
                "Nothing was changed: the call involves more than 300 MB of rows. Split it up."
                    .into(),
            ));
        }

        let (mut results, mut parses) = (results.into_iter(), parses.into_iter());
        let (mut answers, mut cause) = (Vec::new(), None::<Failure>);
        for (index, step) in self.0.iter().enumerate() {
            let result = match step.only_parses {
                true => parses
                    .next()
                    .and_then(|mut parse| parse.as_mut().take_output())
                    .map(|parsed| parsed.map(|_| Answer::default())),
                false => results.next(),
            };
            answers.push(
                match result.ok_or_else(|| Fault::Failed("a statement got no answer".into()))? {
                    Ok(answer) => Ok(answer),
                    Err(error) => {
                        let only_follows = [
                            SqlState::IN_FAILED_SQL_TRANSACTION,
                            SqlState::NO_ACTIVE_SQL_TRANSACTION,
                        ]
                        .iter()
                        .any(|state| error.code() == Some(state));
                        let own = Failure {
                            ticket: Ticket(index),
                            error: error.into(),
                            own_words: step.own_words.clone(),
                        };
                        let first = cause.take().filter(|_| only_follows).unwrap_or(own);
                        Err(cause.insert(first).clone())
                    }
                },
            );
        }
        Ok(Answers(answers))
    }
}

impl Answer {
    async fn read(stream: SimpleQueryStream, room: Room) -> Result<Self, tokio_postgres::Error> {
        let (mut answer, mut stream) = (Self::default(), pin!(stream));
        while let Some(message) = stream.try_next().await? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    answer.columns =
                        Some(columns.iter().map(|column| column.name().into()).collect())
                }
                SimpleQueryMessage::Row(row) => {
                    answer.seen += 1;
                    if answer.seen <= room.rows && answer.bytes <= room.bytes {
                        let row = Row(row);
                        answer.bytes += row
                            .cells()
                            .map(|cell| cell.map_or(0, str::len) + 1)
                            .sum::<usize>();
                        answer.rows.push(row);
                    }
                }
                SimpleQueryMessage::CommandComplete(affected) => answer.affected = affected,
                _ => {}
            }
        }
        Ok(answer)
    }

    /// The first row's first value. NULL is empty.
    pub fn value(&self) -> &str {
        self.rows.first().map_or("", |row| row.text(0))
    }

    /// The same as a count. NULL, which is the sum of no rows, is 0.
    pub fn number(&self) -> u64 {
        self.rows.first().map_or(0, |row| row.number(0))
    }
}

impl Answers {
    pub fn failure(&self, ticket: Ticket) -> Option<&Failure> {
        self.0.get(ticket.0)?.as_ref().err()
    }
    pub fn take(&mut self, ticket: Ticket) -> Result<Answer, Failure> {
        match self.0.get_mut(ticket.0) {
            Some(Ok(answer)) => Ok(std::mem::take(answer)),
            Some(Err(failure)) => Err(failure.clone()),
            None => Ok(Answer::default()),
        }
    }
}

impl Failure {
    pub fn reported(&self) -> Option<&DbError> {
        self.error.as_db_error()
    }

    /// Empty where the connection was lost.
    pub fn code(&self) -> &str {
        self.error.code().map_or("", SqlState::code)
    }

    /// Whether this is the [`assertion`] of that step.
    pub fn is_assertion(&self, ticket: Ticket) -> bool {
        self.ticket == ticket && self.error.code() == Some(&SqlState::INVALID_TEXT_REPRESENTATION)
    }

    pub fn explain(&self, withheld: Withheld) -> Fault {
        explain(
            &self.error,
            self.own_words
                .as_ref()
                .map(|(sql, skipped)| (&**sql, *skipped)),
            withheld,
        )
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.explain(Withheld::default())
    }
}

impl Row {
    pub fn cells(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.0.len()).map(|index| self.optional(index))
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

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
}
