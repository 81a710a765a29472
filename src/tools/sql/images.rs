//! What the journal keeps of a change to rows.

use serde::{Deserialize, Serialize};

use super::pool::Pool;
use super::schema::Shape;
use super::trip::{Answers, Ticket, Trip};
use crate::effect::text::count;
use crate::gate::Fault;
use crate::store::journal::{Blobs, List};
use crate::store::spool::values;

pub const BACKEND: &str = "postgres";

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Images {
    /// Formats 1 and 2 do not have it.
    pub database: Option<Identity>,
    pub transaction: Option<u64>,
    pub statements: Vec<StatementImage>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    /// As formats 1 and 2 have it.
    Tables(Vec<Vec<TableImage>>),
    Whole {
        database: Option<Identity>,
        transaction: Option<u64>,
        statements: Vec<StatementImage>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct StatementImage {
    /// The SET statements that it ran under.
    pub settings: Vec<String>,
    pub tables: Vec<TableImage>,
}

#[derive(Serialize, Deserialize)]
pub struct TableImage {
    pub shape: Shape,
    /// The columns that the statement and its foreign keys set, unlike those that triggers did. `None` for all.
    #[serde(default)]
    pub set: Option<Vec<String>>,
    pub pairs: List<Pair>,
}

/// A row before and after, as the server writes a whole row.
pub type Pair = (Option<String>, Option<String>);

/// Which database a step changed, whatever its target's name leads to later.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The host and port that were dialled.
    endpoint: String,
    name: String,
    oid: u64,
    /// When the server started, which tells it from its copies.
    started: String,
    /// Of the cluster. Not every account may read it.
    system: Option<String>,
}

impl From<Stored> for Images {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Tables(all) => Self {
                statements: all
                    .into_iter()
                    .map(|tables| StatementImage {
                        settings: Vec::new(),
                        tables,
                    })
                    .collect(),
                ..Self::default()
            },
            Stored::Whole {
                database,
                transaction,
                statements,
            } => Self {
                database,
                transaction,
                statements,
            },
        }
    }
}

impl Identity {
    /// The steps go before the transaction, which the second could abort.
    pub fn ask(trip: &mut Trip) -> [Ticket; 2] {
        [
            trip.own("SELECT datname, oid, extract(epoch FROM pg_catalog.pg_postmaster_start_time()) FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()"),
            trip.own("SELECT system_identifier FROM pg_catalog.pg_control_system()"),
        ]
    }

    pub fn read(
        [database, system]: [Ticket; 2],
        answers: &mut Answers,
        pool: &Pool,
    ) -> Result<Self, Fault> {
        let row = answers
            .take(database)?
            .rows
            .pop()
            .ok_or_else(|| Fault::Failed("the database did not say its name".into()))?;
        Ok(Self {
            endpoint: pool.info().map_err(Fault::Failed)?.endpoint(),
            name: row.text(0).into(),
            oid: row.number(1),
            started: row.text(2).into(),
            system: answers
                .take(system)
                .ok()
                .map(|answer| answer.value().into()),
        })
    }

    /// A copy made from a backup has the same identifiers. So it must also be the same running server or, as after a
    /// restart or a fail-over, at the same address.
    pub fn check(&self, now: &Self) -> Result<(), Fault> {
        let is_same_system = self
            .system
            .as_ref()
            .zip(now.system.as_ref())
            .is_none_or(|(then, now)| then == now);
        if is_same_system
            && self.oid == now.oid
            && (self.started == now.started || self.endpoint == now.endpoint)
        {
            return Ok(());
        }
        Err(Fault::Failed(format!(
            "it changed the database {} at {}, and its target now leads to another one ({} at {}). Point the target's `url`, or the variable in its `url_env`, at the first",
            self.name, self.endpoint, now.name, now.endpoint
        )))
    }
}

pub fn sides(pair: &Pair) -> (bool, bool) {
    (pair.0.is_some(), pair.1.is_some())
}

impl Images {
    pub fn describe(&self, blobs: &Blobs) -> Result<String, Fault> {
        let mut lines = Vec::new();
        for table in self
            .statements
            .iter()
            .rev()
            .flat_map(|statement| &statement.tables)
        {
            let mut kinds = [
                ((false, true), "delete", "inserted row", 0_u64),
                ((true, true), "restore", "changed row", 0),
                ((true, false), "put back", "deleted row", 0),
            ];
            for pair in values(blobs.parts(&table.pairs)) {
                let kind = sides(&pair?);
                for (wanted, .., rows) in kinds.iter_mut() {
                    *rows += u64::from(*wanted == kind);
                }
            }
            let line = |(_, verb, what, rows)| {
                (rows > 0).then(|| {
                    format!(
                        "{verb} {} in {}",
                        count(rows, what),
                        table.shape.short_name()
                    )
                })
            };
            lines.extend(kinds.into_iter().filter_map(line));
        }
        Ok(lines.join("\n"))
    }
}
