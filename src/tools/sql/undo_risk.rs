//! Changes that are journaled, but whose old rows PostgreSQL may not take back. Their undo is not promised.

use super::catalog::text_array;
use super::pool::Lease;
use super::rows::{Census, RowChange, differ};
use super::schema::{AFFECTED, Fate, Schema};
use crate::classify::sql::lex::quote_name;
use crate::gate::Fault;

impl RowChange {
    pub async fn undo_risk(
        &self,
        lease: &Lease,
        schema: &Schema,
        census: &Census,
    ) -> Result<Option<String>, Fault> {
        let (is_upsert, is_several) = (!self.clauses.set.is_empty(), census.own() > 1);
        let replaced = census
            .counts
            .iter()
            .filter(|(_, fate, _, rows)| *rows > 0 && (is_upsert || *fate != Fate::Inserted));
        let mut stores = Vec::<u64>::new();
        for (oid, ..) in replaced {
            stores.extend(schema.table(*oid)?.partitions.keys().chain([oid]));
        }
        let own: Vec<_> = schema
            .table(self.table)?
            .partitions
            .keys()
            .chain([&self.table])
            .collect();
        // Undo knows an order for a unique index, but none for an exclusion constraint.
        let sql = format!(
            "WITH RECURSIVE types (oid) AS (SELECT reltype FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY{stores:?}::oid[])
               UNION SELECT unnest(ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid) || typbasetype || typelem) FROM types JOIN pg_catalog.pg_type USING (oid))
             SELECT format('the old rows may break %I, which is NOT VALID', conname) FROM pg_catalog.pg_constraint
               WHERE NOT convalidated AND (conrelid = ANY (ARRAY{stores:?}::oid[]) OR contypid <> 0 AND contypid IN (TABLE types))
             UNION ALL SELECT format('the old values may clash in %s on their way back', indexrelid::regclass)
               FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attname = ANY ({}), unnest({AFFECTED}) changed
               WHERE {is_several} AND indrelid = ANY (ARRAY{own:?}::oid[]) AND indimmediate AND indisexclusion
                 AND (changed = ANY (indkey) OR concat(indexprs, indpred) LIKE '%:varattno ' || changed || ' %')
             LIMIT 1",
            text_array(self.clauses.set.iter().map(|(column, _)| column))
        );
        if let Some(row) = lease.rows(&sql).await?.first() {
            return Ok(Some(row.text(0).into()));
        }
        let refers_to_itself = self
            .reach
            .iter()
            .skip(1)
            .any(|(table, _)| own.contains(&table));
        let may_shift =
            self.clauses.source.is_none() && (census.total() > census.own() || refers_to_itself);
        Ok(
            (may_shift && self.shifts_a_key(lease, schema, is_several).await?)
                .then(|| "it shifts a key that cascades".into()),
        )
    }

    /// Whether a row gets a referenced value that equals one which is given up.
    async fn shifts_a_key(
        &self,
        lease: &Lease,
        schema: &Schema,
        is_several: bool,
    ) -> Result<bool, Fault> {
        let (clauses, table) = (&self.clauses, schema.table(self.table)?);
        for reference in &table.references {
            let set: Vec<_> = clauses
                .set
                .iter()
                .filter(|(column, _)| reference.sources.contains(column))
                .collect();
            if set.is_empty() || reference.passes_on(&self.fate).is_none() {
                continue;
            }
            // What a generated column or a default will be is not known.
            if set.iter().any(|(column, value)| {
                value.is_none() || !reference.parent_columns.contains(column)
            }) {
                match is_several {
                    true => return Ok(true),
                    false => continue,
                }
            }
            let row = |set: &[&(String, Option<String>)]| {
                let field = |column: &String| {
                    let old = format!("{}.{}", clauses.alias, quote_name(column));
                    let value = set
                        .iter()
                        .find(|(name, _)| name == column)
                        .and_then(|(_, value)| value.as_ref());
                    table.stored(column, &old, value.unwrap_or(&old))
                };
                format!(
                    "ROW({})",
                    reference
                        .parent_columns
                        .iter()
                        .map(field)
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            };
            let (pairs, moves) = (
                clauses.select(&format!("{}, {}", row(&[]), row(&set))),
                differ("a", "b"),
            );
            let sql = format!(
                "WITH moved AS MATERIALIZED (SELECT * FROM ({pairs}) s (a, b) WHERE {moves}) SELECT a FROM moved INTERSECT SELECT b FROM moved LIMIT 1"
            );
            if !lease.checked_rows(&sql).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
