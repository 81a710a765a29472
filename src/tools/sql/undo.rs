//! Putting rows back from their images.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalog::text_array;
use super::pool::{Lease, Pool};
use super::rows::columns_of;
use super::schema::Shape;
use crate::classify::sql::lex::{quote_name, quote_text};
use crate::effect::text::count;
use crate::gate::{Context, Fault};

pub const BACKEND: &str = "postgres";

/// For each statement in order, the tables that it changed.
#[derive(Default, Serialize, Deserialize)]
pub struct Images(pub Vec<Vec<TableImage>>);

#[derive(Serialize, Deserialize)]
pub struct TableImage {
    pub shape: Shape,
    /// Each row before and after, as the server writes a whole row.
    pub pairs: Vec<(Option<String>, Option<String>)>,
}

/// The rows that this transaction has written, by any way.
pub async fn rows_written(lease: &Lease) -> Result<u64, Fault> {
    let sql = "SELECT sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)) FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384";
    Ok(lease.rows(sql).await?.first().map_or(0, |row| row.number(0)))
}

impl TableImage {
    /// The pairs that had a row before, after or both, as a table `x` of `before` and `after`, and their number.
    fn pairs(&self, had_before: bool, has_after: bool) -> (String, usize) {
        let chosen: Vec<_> = self
            .pairs
            .iter()
            .filter(|(before, after)| (before.is_some(), after.is_some()) == (had_before, has_after))
            .collect();
        let (before, after) = (
            text_array(chosen.iter().filter_map(|(before, _)| before.as_ref())),
            text_array(chosen.iter().filter_map(|(_, after)| after.as_ref())),
        );
        (
            format!(
                "(SELECT b::{0} AS before, a::{0} AS after FROM unnest({before}, {after}) u (b, a) OFFSET 0) x",
                self.shape.name().sql()
            ),
            chosen.len(),
        )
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
        let stored: Vec<String> =
            shape.columns.iter().filter(|column| !shape.generated.contains(column)).cloned().collect();
        let assignments: Vec<String> = stored
            .iter()
            .filter(|column| !shape.identities.contains(column))
            .map(|column| format!("{0} = (x.before).{0}", quote_name(column)))
            .collect();
        let names: Vec<String> = stored.iter().map(|column| quote_name(column)).collect();
        let ((inserted, new), (changed, kept), (deleted, gone)) =
            (self.pairs(false, true), self.pairs(true, true), self.pairs(true, false));
        let statements = [
            (format!("DELETE FROM {table} t USING {inserted} WHERE {}", self.is("after")), new),
            (
                format!("UPDATE {table} t SET {} FROM {changed} WHERE {}", assignments.join(", "), self.is("after")),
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
        statements.into_iter().filter(|(_, rows)| *rows > 0).collect()
    }
}

impl Images {
    pub fn describe(&self) -> String {
        let kinds = [
            (false, true, "delete", "inserted"),
            (true, true, "restore", "changed"),
            (true, false, "put back", "deleted"),
        ];
        let lines = self.0.iter().rev().flatten().flat_map(|table| kinds.map(|kind| (table, kind))).filter_map(
            |(table, (had, has, verb, what))| {
                let rows = table
                    .pairs
                    .iter()
                    .filter(|(before, after)| (before.is_some(), after.is_some()) == (had, has))
                    .count();
                (rows > 0)
                    .then(|| format!("{verb} {} in {}", count(rows, &format!("{what} row")), table.shape.short_name()))
            },
        );
        lines.collect::<Vec<_>>().join("\n")
    }

    pub async fn undo(&self, pool: &Arc<Pool>, context: &Context) -> Result<(), Fault> {
        let lease = pool.lease(context).await?;
        lease
            .rows(&format!("{}; SET LOCAL statement_timeout = '10min'", pool.begin("ISOLATION LEVEL REPEATABLE READ")))
            .await?;
        for tables in self.0.iter().rev() {
            reverse(&lease, tables).await.map_err(|fault| match fault {
                Fault::Failed(cause) if cause.starts_with("ERROR 23") => {
                    Fault::Stale(format!("other rows have changed since: {cause}"))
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

async fn reverse(lease: &Lease, tables: &[TableImage]) -> Result<(), Fault> {
    for table in tables {
        let oid = lease
            .rows(&format!("SELECT to_regclass({})::oid", quote_text(&table.shape.name().sql())))
            .await?
            .first()
            .map_or(0, |row| row.number(0));
        if super::schema::load(lease, oid).await?.shape != table.shape {
            return Err(Fault::Stale(format!(
                "the table {} has been altered or dropped since",
                table.shape.short_name()
            )));
        }
    }
    // As one statement, so that foreign keys are checked only when all is back.
    let statements: Vec<_> = tables.iter().flat_map(TableImage::reversal).collect();
    let steps: Vec<String> =
        statements.iter().enumerate().map(|(index, (sql, _))| format!("s{index} AS ({sql} RETURNING 1)")).collect();
    let checks: Vec<String> = statements
        .iter()
        .enumerate()
        .map(|(index, (_, rows))| format!("(SELECT count(*) FROM s{index}) = {rows}"))
        .collect();
    let before = rows_written(lease).await?;
    if !lease
        .rows(&format!("WITH {} SELECT {}", steps.join(", "), checks.join(" AND ")))
        .await?
        .first()
        .is_some_and(|row| row.is(0))
    {
        return Err(Fault::Stale("some of the rows have changed since".into()));
    }
    if rows_written(lease).await?.saturating_sub(before) > statements.iter().map(|(_, rows)| *rows as u64).sum() {
        return Err(Fault::Stale("other rows have come to depend on these since, and would be changed too".into()));
    }
    for (table, has_after) in tables.iter().flat_map(|table| [(table, true), (table, false)]) {
        let (pairs, rows) = table.pairs(true, has_after);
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
            return Err(Fault::Stale(format!("the rows of {} would not come back exactly", table.shape.short_name())));
        }
    }
    Ok(())
}
