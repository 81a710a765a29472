//! Finding what a statement has made of each row that it was expected to touch.

use std::collections::BTreeMap;

use super::catalog::text_array;
use super::pool::{Lease, Row};
use super::rows::{Found, RowChange, columns_of, ctids};
use super::schema::{Schema, Shape};
use super::undo::Pair;
use crate::gate::{Context, Fault};
use crate::store::spool::Spool;

/// By table.
#[derive(Default)]
pub struct Pairs(pub BTreeMap<u64, Spool<Pair>>);

/// Each result is a row's index, whether it is still in its place, and its text if it exists.
fn query(shape: &Shape, rows: &[Found], by_key: bool) -> String {
    let (table, places) = (shape.name().sql(), ctids(rows.iter().map(|row| row.address)));
    let stores =
        format!("'{{{}}}'::oid[]", rows.iter().map(|row| row.address.0.to_string()).collect::<Vec<_>>().join(","));
    let (lead, texts, found) = if by_key {
        let found = format!("({}) = ({})", columns_of("t", &shape.key), columns_of("(s.lead)", &shape.key));
        (format!("was::{table}"), text_array(rows.iter().map(|row| &row.text)), found)
    } else {
        // `currtid2` follows a row to its newest version, even if its key has changed.
        (
            "currtid2(store::regclass::text, place)".into(),
            "NULL::text[]".into(),
            "t.tableoid = s.store AND t.ctid = s.lead".into(),
        )
    };
    format!(
        "SELECT s.number - 1, now.place = s.place, now.text
         FROM (SELECT *, {lead} AS lead FROM unnest({stores}, {places}, {texts}) WITH ORDINALITY u (store, place, was, number) OFFSET 0) s
         LEFT JOIN LATERAL (SELECT t.ctid, ROW(t.*)::text FROM {table} t WHERE {found} OFFSET 0) now (place, text) ON true"
    )
}

impl Pairs {
    pub fn push(&mut self, table: u64, pair: &Pair, context: &Context) {
        self.0.entry(table).or_insert_with(|| Spool::new(&context.setup.state_dir)).push(pair);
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
            let Some(&Found { table: oid, .. }) = batch.first() else { continue };
            context.check_stop()?;
            // A key leads straight to its partition, and needs no right on it.
            let table = schema.table(oid)?;
            let by_key = table.is_partitioned
                && !change.reach.iter().any(|(reached, fate)| *reached == oid && table.may_change_key(fate));
            let take = |row: Row| {
                if let Some(found) = batch.get(row.number(0) as usize).filter(|_| !row.is(1)) {
                    own += u64::from(!found.by_cascade);
                    self.push(oid, &(Some(found.text.clone()), row.optional(2).map(Into::into)), context);
                }
            };
            lease.each_row(&query(&table.shape, batch, by_key), take).await?;
        }
        Ok(own)
    }
}
