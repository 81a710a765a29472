//! Putting rows back from their images.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::catalog::text_array;
use super::order::Order;
use super::pool::Isolation;
use super::pool::{Lease, Pool, explain};
use super::rows::columns_of;
use super::schema::Shape;
use crate::classify::sql::lex::{quote_name, quote_text};
use crate::effect::text::count;
use crate::gate::TargetError;
use crate::gate::{Fault, Permit};
use crate::store::journal::{Blobs, List};
use crate::store::spool::values;

pub const BACKEND: &str = "postgres";

/// For each statement in order, the tables that it changed.
#[derive(Default, Serialize, Deserialize)]
pub struct Images(pub Vec<Vec<TableImage>>);

#[derive(Serialize, Deserialize)]
pub struct TableImage {
    pub shape: Shape,
    pub pairs: List<Pair>,
}

/// A row before and after, as the server writes a whole row.
pub type Pair = (Option<String>, Option<String>);

/// A table's images, once the server has them.
struct Sent<'a> {
    oid: u64,
    shape: &'a Shape,
    order: Order,
    inserted: Stash,
    changed: Stash,
    deleted: Stash,
}

/// Pairs that wait in settings of the transaction. Unlike a temporary table, those need no right.
#[derive(Default)]
struct Stash {
    settings: Vec<String>,
    rows: usize,
}

/// The rows that this transaction has written, by any way.
pub async fn rows_written(lease: &Lease) -> Result<u64, Fault> {
    let sql = "SELECT sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)) FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384";
    Ok(lease
        .rows(sql)
        .await?
        .first()
        .map_or(0, |row| row.number(0)))
}

fn sides(pair: &Pair) -> (bool, bool) {
    (pair.0.is_some(), pair.1.is_some())
}

impl TableImage {
    /// `name` is unique within the statement.
    async fn send(
        &self,
        name: usize,
        oid: u64,
        lease: &Lease,
        blobs: &Blobs,
    ) -> Result<Sent<'_>, Fault> {
        let mut stashes =
            [(false, true), (true, true), (true, false)].map(|kind| (kind, Stash::default()));
        for (number, part) in blobs.parts(&self.pairs).enumerate() {
            let part = part?;
            for (index, (kind, stash)) in stashes.iter_mut().enumerate() {
                let chosen: Vec<&Pair> = part.iter().filter(|pair| sides(pair) == *kind).collect();
                if !chosen.is_empty() {
                    let (setting, json) = (
                        format!("halfhalt.rows_{name}_{number}_{index}"),
                        serde_json::to_string(&chosen)?,
                    );
                    lease
                        .rows(&format!("SET LOCAL {setting} = {}", quote_text(&json)))
                        .await?;
                    stash.settings.push(setting);
                    stash.rows += chosen.len();
                }
            }
        }
        let [inserted, changed, deleted] = stashes.map(|(_, stash)| stash);
        Ok(Sent {
            oid,
            shape: &self.shape,
            order: Order::default(),
            inserted,
            changed,
            deleted,
        })
    }
}

impl Sent<'_> {
    /// The pairs as a table `x` of `number`, `before` and `after`, and how many they are.
    fn pairs(&self, stash: &Stash) -> (String, usize) {
        let table = format!(
            "(SELECT row_number() OVER () AS number, (pair ->> 0)::{0} AS before, (pair ->> 1)::{0} AS after FROM unnest({1}) setting, json_array_elements(current_setting(setting)::json) pair OFFSET 0) x",
            self.shape.name().sql(),
            text_array(&stash.settings)
        );
        (table, stash.rows)
    }

    fn is(&self, side: &str) -> String {
        format!(
            "({}) = ({}) AND ROW(t.*)::text = x.{side}::text",
            columns_of("t", &self.shape.key),
            columns_of(&format!("(x.{side})"), &self.shape.key)
        )
    }

    /// Statements that each must touch exactly so many rows.
    fn reversal(&self) -> Vec<(String, usize)> {
        let (shape, table) = (&self.shape, self.shape.name().sql());
        let stored: Vec<String> = shape
            .columns
            .iter()
            .filter(|column| !shape.generated.contains(column))
            .cloned()
            .collect();
        let assignments: Vec<String> = stored
            .iter()
            .filter(|column| !shape.identities.contains(column))
            .map(|column| format!("{0} = (x.before).{0}", quote_name(column)))
            .collect();
        let names: Vec<String> = stored.iter().map(|column| quote_name(column)).collect();
        let ((inserted, new), (changed, kept), (deleted, gone)) = (
            self.pairs(&self.inserted),
            self.pairs(&self.changed),
            self.pairs(&self.deleted),
        );
        let changed = self.order.sort(changed, kept);
        let statements = [
            (
                format!(
                    "DELETE FROM {table} t USING {inserted} WHERE {}",
                    self.is("after")
                ),
                new,
            ),
            (
                format!(
                    "UPDATE {table} t SET {} FROM {changed} WHERE {}",
                    assignments.join(", "),
                    self.is("after")
                ),
                kept,
            ),
            (
                format!(
                    "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {deleted}",
                    names.join(", "),
                    columns_of("(x.before)", &stored)
                ),
                gone,
            ),
        ];
        statements
            .into_iter()
            .filter(|(_, rows)| *rows > 0)
            .collect()
    }
}

impl Images {
    pub fn describe(&self, blobs: &Blobs) -> Result<String, Fault> {
        let mut lines = Vec::new();
        for table in self.0.iter().rev().flatten() {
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

    pub async fn undo(
        &self,
        pool: &Arc<Pool>,
        blobs: &Blobs,
        permit: &Permit,
    ) -> Result<(), Fault> {
        let (context, begin) = (
            &permit.context,
            pool.begin_writing(Isolation::OneSnapshot, permit)?,
        );
        let lease = pool.lease(context).await?;
        lease
            .rows(&format!("{begin}; SET LOCAL statement_timeout = '10min'"))
            .await?;
        for tables in self.0.iter().rev() {
            reverse(&lease, tables, blobs)
                .await
                .map_err(|fault| match fault {
                    // Class 23 is a broken constraint.
                    Fault::Target(TargetError::SqlState(code), cause) if code.starts_with("23") => {
                        Fault::Stale(format!(
                            "the old rows do not fit the table as it is now: {}",
                            cause.trim_end_matches('.')
                        ))
                    }
                    other => other,
                })?;
        }
        lease.notices(context)?;
        lease.rows("COMMIT").await?;
        lease.release();
        Ok(())
    }
}

/// After a clash in a unique index, it tries again in an order that suits that index too.
async fn put_back(lease: &Lease, tables: &mut [Sent<'_>]) -> Result<(), Fault> {
    let mut heeded = HashSet::new();
    lease.rows("SAVEPOINT halfhalt").await?;
    loop {
        // As one statement, so that foreign keys are checked only when all is back.
        let statements: Vec<_> = tables.iter().flat_map(Sent::reversal).collect();
        let step = |(index, (sql, rows)): (usize, &(String, usize))| {
            (
                format!("s{index} AS ({sql} RETURNING 1)"),
                format!("(SELECT count(*) FROM s{index}) = {rows}"),
            )
        };
        let (steps, checks): (Vec<_>, Vec<_>) = statements.iter().enumerate().map(step).unzip();
        let (sql, before) = (
            format!("WITH {} SELECT {}", steps.join(", "), checks.join(" AND ")),
            rows_written(lease).await?,
        );
        let error = match lease
            .client()
            .query_typed_one(&sql, &[])
            .await
            .and_then(|row| row.try_get(0))
        {
            Ok(false) => return Err(Fault::Stale("some of the rows have changed since".into())),
            Ok(true)
                if rows_written(lease).await?.saturating_sub(before)
                    > statements.iter().map(|(_, rows)| *rows as u64).sum() =>
            {
                return Err(Fault::Stale(
                    "other rows have come to depend on these since, and would be changed too"
                        .into(),
                ));
            }
            Ok(true) => return Ok(()),
            Err(error) => error,
        };
        let clash = error
            .as_db_error()
            .filter(|error| *error.code() == SqlState::UNIQUE_VIOLATION);
        let index = clash.and_then(|error| {
            Some(format!(
                "{}.{}",
                quote_name(error.schema()?),
                quote_name(error.constraint()?)
            ))
        });
        let Some(index) = index.filter(|index| heeded.insert(index.clone())) else {
            return Err(explain(&error, None));
        };
        // Only a nested loop over the images keeps their order, and only that can use a bitmap scan.
        lease.rows("ROLLBACK TO halfhalt; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off; SET LOCAL enable_material = off").await?;
        for table in tables.iter_mut() {
            let (pairs, _) = table.pairs(&table.changed);
            table.order.learn(&index, table.oid, &pairs, lease).await?;
        }
    }
}

async fn reverse(lease: &Lease, images: &[TableImage], blobs: &Blobs) -> Result<(), Fault> {
    let mut tables = Vec::new();
    for table in images {
        let oid = lease
            .rows(&format!(
                "SELECT to_regclass({})::oid",
                quote_text(&table.shape.name().sql())
            ))
            .await?
            .first()
            .map_or(0, |row| row.number(0));
        if super::schema::load(lease, oid).await?.shape != table.shape {
            return Err(Fault::Stale(format!(
                "the table {} has been altered or dropped since",
                table.shape.short_name()
            )));
        }
        tables.push(table.send(tables.len(), oid, lease, blobs).await?);
    }
    put_back(lease, &mut tables).await?;
    for (table, stash) in tables
        .iter()
        .flat_map(|table| [(table, &table.changed), (table, &table.deleted)])
    {
        let (pairs, rows) = table.pairs(stash);
        if rows > 0
            && lease
                .rows(&format!(
                    "SELECT count(*) FROM {} t, {pairs} WHERE {}",
                    table.shape.name().sql(),
                    table.is("before")
                ))
                .await?
                .first()
                .is_none_or(|row| row.number(0) != rows as u64)
        {
            return Err(Fault::Stale(format!(
                "the rows of {} would not come back exactly",
                table.shape.short_name()
            )));
        }
    }
    Ok(())
}
