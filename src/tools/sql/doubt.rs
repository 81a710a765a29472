//! Changes that are journaled, but whose old rows PostgreSQL may not take back. Their undo is not promised.

use super::catalog::text_array;
use super::pool::Lease;
use super::rows::{Census, RowChange};
use super::schema::{Fate, Schema};
use crate::classify::sql::lex::quote_name;
use crate::gate::Fault;

impl RowChange {
    pub async fn doubt(&self, lease: &Lease, schema: &Schema, census: &Census) -> Result<Option<String>, Fault> {
        let (is_upsert, is_several) = (!self.clauses.set.is_empty(), census.own() > 1);
        let replaced =
            census.counts.iter().filter(|(_, fate, _, rows)| *rows > 0 && (is_upsert || *fate != Fate::Inserted));
        let mut stores = Vec::<u64>::new();
        for (oid, ..) in replaced {
            stores.extend(schema.table(*oid)?.partitions.keys().chain([oid]));
        }
        let own: Vec<_> = schema.table(self.table)?.partitions.keys().chain([&self.table]).collect();
        // Undo knows an order for a unique index, but none for an exclusion constraint.
        let sql = format!(
            "SELECT format('the old rows may break %I, which is NOT VALID', conname) FROM pg_catalog.pg_constraint
               WHERE conrelid = ANY (ARRAY{stores:?}::oid[]) AND NOT convalidated
             UNION ALL SELECT format('the old values may clash in %s on their way back', indexrelid::regclass)
               FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attname = ANY ({})
               WHERE {is_several} AND indrelid = ANY (ARRAY{own:?}::oid[]) AND indimmediate AND indisexclusion
                 AND (attnum = ANY (indkey) OR indexprs::text LIKE '%:varattno ' || attnum || ' %')
             LIMIT 1",
            text_array(self.clauses.set.iter().map(|(column, _)| column))
        );
        if let Some(row) = lease.rows(&sql).await?.first() {
            return Ok(Some(row.text(0).into()));
        }
        let may_shift = is_several && self.clauses.source.is_none() && census.total() > census.own();
        Ok((may_shift && self.shifts_a_key(lease, schema).await?).then(|| "it shifts a key that cascades".into()))
    }

    /// Whether one row gets a referenced value that another gives up.
    async fn shifts_a_key(&self, lease: &Lease, schema: &Schema) -> Result<bool, Fault> {
        let (clauses, references) = (&self.clauses, &schema.table(self.table)?.references);
        let is_key = |column: &String| references.iter().any(|reference| reference.parent_columns.contains(column));
        for (column, value) in clauses.set.iter().filter(|(column, _)| is_key(column)) {
            let Some(value) = value else { return Ok(true) };
            let old = format!("{}.{}", clauses.alias, quote_name(column));
            // CASE gives both values one type.
            let pairs = clauses.select(&format!("{old}, CASE WHEN false THEN {old} ELSE ({value}) END"));
            let sql = format!(
                "WITH moved AS (SELECT * FROM ({pairs}) s (a, b) WHERE a <> b) SELECT FROM moved x JOIN moved y ON x.a = y.b LIMIT 1"
            );
            if !lease.checked_rows(&sql).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
