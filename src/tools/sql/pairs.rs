//! Finding what a statement has made of each row that it was expected to touch.

use std::collections::BTreeMap;

use super::catalog::text_array;
use super::pool::{Lease, Row};
use super::rows::{Found, RowChange, columns_of, ctids};
use super::schema::{Fate, Schema, Table};
use super::undo::Pair;
use crate::gate::{Context, Fault};
use crate::store::spool::Spool;

/// By table.
#[derive(Default)]
pub struct Pairs(pub BTreeMap<u64, Spool<Pair>>);

/// Each result is a row's index, whether it is still in its place, and its text if it exists.
fn query(table: &Table, rows: &[Found]) -> String {
    let (shape, name) = (&table.shape, table.shape.name().sql());
    let select = |rows: &[Found],
                  first: usize,
                  from: &str,
                  lead: &str,
                  texts: &str,
                  found: &str| {
        format!(
            "SELECT {first} + s.number - 1, now.place = s.place, now.text
             FROM (SELECT *, {lead} AS lead FROM unnest({}, {texts}) WITH ORDINALITY u (place, was, number) OFFSET 0) s
             LEFT JOIN LATERAL (SELECT t.ctid, ROW({})::text FROM {from} t WHERE {found} OFFSET 0) now (place, text) ON true;",
            ctids(rows.iter().map(|row| row.address)),
            columns_of("t", &shape.columns)
        )
    };
    // Only a key leads to a row without a right on its partition.
    if table.has_closed_partitions {
        let found = format!(
            "({}) = ({})",
            columns_of("t", &shape.key),
            columns_of("(s.lead)", &shape.key)
        );
        return select(
            rows,
            0,
            &name,
            &format!("was::{name}"),
            &text_array(rows.iter().map(|row| &row.text)),
            &found,
        );
    }
    let (mut sql, mut first) = (String::new(), 0);
    for rows in rows.chunk_by(|a, b| a.address.0 == b.address.0) {
        let store = rows.first().map_or(0, |row| row.address.0.into());
        // `currtid2` follows a row to its newest version, even if its key has changed.
        let lead = format!("currtid2({store}::regclass::text, place)");
        sql += &select(
            rows,
            first,
            table.partitions.get(&store).unwrap_or(&name),
            &lead,
            "NULL::text[]",
            &format!("t.tableoid = {store} AND t.ctid = s.lead"),
        );
        first += rows.len();
    }
    sql
}

impl Pairs {
    pub fn push(&mut self, table: u64, pair: &Pair, context: &Context) {
        self.0
            .entry(table)
            .or_insert_with(|| Spool::new(&context.guard.state_dir))
            .push(pair);
    }

    /// Adds those of the rows that were touched. Returns how many of them are the statement's own.
    pub async fn follow(
        &mut self,
        change: &RowChange,
        mut rows: Vec<Found>,
        schema: &Schema,
        lease: &Lease,
        context: &Context,
    ) -> Result<u64, Fault> {
        let mut own = 0;
        rows.sort_by_key(|row| (row.table, row.address));
        for batch in rows.chunk_by(|a, b| a.table == b.table) {
            let Some(&Found { table: oid, .. }) = batch.first() else {
                continue;
            };
            context.check_stop()?;
            let (table, mut is_any_gone) = (schema.table(oid)?, false);
            let take = |row: Row| {
                if let Some(found) = batch.get(row.number(0) as usize).filter(|_| !row.is(1)) {
                    is_any_gone |= row.optional(2).is_none();
                    own += u64::from(!found.by_cascade);
                    self.push(
                        oid,
                        &(Some(found.text.clone()), row.optional(2).map(Into::into)),
                        context,
                    );
                }
            };
            lease.each_row(&query(table, batch), take).await?;
            if is_any_gone && change.fate != Fate::Deleted {
                return Err(Fault::Failed(format!(
                    "Nothing was changed: a changed row of {} was not found again, so it could not be undone. The user must make this change.",
                    table.shape.short_name()
                )));
            }
        }
        Ok(own)
    }
}
