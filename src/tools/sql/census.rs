//! Finding, by reading alone and in one statement, the rows that a change will touch, cascades included.
//!
//! Each entry of the change's reach is a node, and node 0 holds its own rows. A recursive query goes from each node's
//! rows along the foreign keys. It carries the referenced values as text, so it never reads a row twice.

use super::fate::Fate;
use super::rows::RowChange;
use super::schema::{Reference, Schema, Table, columns_of, differ};
use super::trip::Answer;
use crate::classify::sql::clauses::Source;
use crate::classify::sql::lex::{self, quote_name};
use crate::classify::sql::names;
use crate::gate::Fault;

/// Beyond either, rows are counted but not copied, so the statement cannot be undone.
pub const MOST_ROWS: u64 = 100_000;
pub const MOST_BYTES: u64 = 50_000_000;
/// A row that several foreign keys lead to is met several times.
const MOST_MEETINGS: u64 = 4 * MOST_ROWS;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Count,
    Lock,
    Copy,
}

/// How many rows a change takes.
#[derive(Clone, Default)]
pub struct Census {
    /// For each node.
    pub counts: Vec<u64>,
    pub is_too_large: bool,
    /// Changes with the choice of rows, with the values that they lose, and with those that they get.
    pub fingerprint: String,
}

fn texts(values: &[String]) -> String {
    let values: Vec<String> = values
        .iter()
        .map(|value| format!("({value})::text COLLATE \"default\""))
        .collect();
    format!("ARRAY[{}]::text[]", values.join(", "))
}

fn hash(values: &str, seed: usize) -> String {
    format!("pg_catalog.hashtextextended(ROW({values})::text COLLATE \"C\", {seed})")
}

/// The foreign keys that pass a fate on, each with the place of its first value among a row's links.
fn links<'a>(table: &'a Table, fate: &Fate) -> Vec<(&'a Reference, Fate, usize)> {
    let (mut found, mut place) = (Vec::new(), 1);
    for reference in &table.references {
        if let Some(next) = reference.passes_on(fate) {
            found.push((reference, next, place));
            place += reference.parent_columns.len();
        }
    }
    found
}

impl RowChange {
    /// The key that each of its own rows will have, where that is the only way to find the row again.
    pub fn predicted_key(&self, table: &Table) -> Option<Vec<String>> {
        let is_needed = table.may_change_key(&self.fate)
            && (table.may_change_partition(&self.fate) || table.has_closed_partitions);
        is_needed.then(|| {
            table
                .shape
                .key
                .iter()
                .map(|column| self.new_value(table, column))
                .collect()
        })?
    }

    /// One row's columns: node, store, place, key, links, mark, size and image.
    fn columns(
        &self,
        node: usize,
        table: &Table,
        fate: &Fate,
        alias: &str,
        purpose: Purpose,
    ) -> String {
        let (shape, column) = (&table.shape, |name: &String| {
            format!("{alias}.{}", quote_name(name))
        });
        let own_key = || shape.key.iter().map(column).collect();
        let key: Vec<String> = self
            .predicted_key(table)
            .filter(|_| node == 0)
            .unwrap_or_else(own_key);
        let mut values = Vec::new();
        for (reference, ..) in links(table, fate) {
            let mut acts = reference.stores.as_ref().map_or("true".into(), |stores| {
                format!("{alias}.tableoid = ANY (ARRAY{stores:?}::oid[])")
            });
            // Setting a key to the value that it has cascades nowhere.
            let new: Option<Vec<String>> = reference
                .parent_columns
                .iter()
                .map(|name| self.new_value(table, name))
                .collect();
            if let Some(new) = new.filter(|_| node == 0 && *fate != Fate::Deleted) {
                acts += &format!(
                    " AND {}",
                    differ(
                        &columns_of(alias, &reference.parent_columns),
                        &new.join(", ")
                    )
                );
            }
            values.extend(
                reference
                    .parent_columns
                    .iter()
                    .map(|name| format!("CASE WHEN {acts} THEN {} END", column(name))),
            );
        }
        let mut bound: Vec<String> = match fate {
            Fate::Changed(set) if !shape.key.is_empty() => {
                // What a trigger stamps at every change, such as `updated_at`, is nobody's data.
                let is_stamp = |name: &&String| {
                    table.stamps(fate).contains(name)
                        && self.clauses.set.iter().any(|(own, value)| {
                            own == *name && value.as_ref().is_some_and(|value| self.varies(value))
                        })
                };
                shape
                    .key
                    .iter()
                    .chain(set.iter().filter(|name| !is_stamp(name)))
                    .map(column)
                    .collect()
            }
            _ => shape.columns.iter().map(column).collect(),
        };
        if node == 0 {
            bound.extend(self.bound_values(table));
        }
        let image = format!(
            "ROW({})::text COLLATE \"default\"",
            columns_of(alias, &shape.columns)
        );
        let (key, mark, size, image) = match purpose {
            Purpose::Count => (
                Vec::new(),
                hash(&bound.join(", "), node),
                format!("octet_length({image})"),
                "NULL::text".into(),
            ),
            Purpose::Lock => (
                Vec::new(),
                "0::int8".into(),
                "0".into(),
                "NULL::text".into(),
            ),
            Purpose::Copy => (
                key,
                "0::int8".into(),
                format!("octet_length({image})"),
                image,
            ),
        };
        format!(
            "{node}, {alias}.tableoid, {alias}.ctid, {}, {}, {mark}, {size}, {image}",
            texts(&key),
            texts(&values)
        )
    }

    /// The start of a statement, which defines `halfhalt_rows`.
    fn with_rows(&self, schema: &Schema, purpose: Purpose) -> Result<String, Fault> {
        let lock = |table: &Table, fate: &Fate| match purpose {
            Purpose::Lock if *fate == Fate::Deleted || !links(table, fate).is_empty() => {
                "FOR UPDATE"
            }
            Purpose::Lock => "FOR NO KEY UPDATE",
            Purpose::Count | Purpose::Copy => "",
        };
        let own = schema.table(self.table)?;
        let columns = self.columns(0, own, &self.fate, &self.clauses.alias, purpose);
        let mut sql = format!(
            "SELECT * FROM ({}) halfhalt_own",
            self.select(own, &columns, lock(own, &self.fate))
        );
        let mut steps = Vec::new();
        for (from, (oid, fate)) in self.reach.iter().enumerate() {
            let parent = schema.table(*oid)?;
            for (reference, fate, first) in links(parent, fate) {
                let child = schema.table(reference.child)?;
                let is_it = |(node, reached): (usize, &(u64, Fate))| {
                    node > 0 && reached.0 == reference.child && reached.1 == fate
                };
                let Some(node) = self
                    .reach
                    .iter()
                    .enumerate()
                    .position(is_it)
                    .filter(|_| child.rights.select)
                else {
                    continue;
                };
                let value = |(index, column): (usize, &String)| {
                    parent.cast(column, &format!("links[{}]", first + index))
                };
                let values: Vec<String> = reference
                    .parent_columns
                    .iter()
                    .enumerate()
                    .map(value)
                    .collect();
                // From a plain `node = 1`, the planner would expect one row, and read the child once for each.
                let parents =
                    format!("FROM halfhalt_last WHERE CASE WHEN node = {from} THEN true END");
                steps.push(format!(
                    "SELECT * FROM (SELECT {} FROM {} c WHERE EXISTS (SELECT {parents}) AND ({}) IN (SELECT {} {parents}) {}) s",
                    self.columns(node, child, &fate, "c", purpose),
                    child.only(),
                    columns_of("c", &reference.columns),
                    values.join(", "),
                    lock(child, &fate)
                ));
            }
        }
        if !steps.is_empty() {
            sql += &format!(
                " UNION (WITH halfhalt_last AS MATERIALIZED (SELECT node, links FROM halfhalt_rows) {})",
                steps.join(" UNION ALL ")
            );
        }
        Ok(format!(
            "WITH RECURSIVE halfhalt_rows (node, store, place, key, links, mark, size, image) AS ({sql})"
        ))
    }

    fn new_rows(&self, source: &Source) -> String {
        let counted = |mark: &str| {
            format!(
                "concat(count(*), ':', {mark}), count(*), 0, json_build_array(json_build_array(0, count(*)))"
            )
        };
        // Only the columns give the literals of a list their types.
        if let Some(rows) = source.listed {
            return format!("SELECT {} FROM generate_series(1, {rows})", counted("0"));
        }
        let whole = format!("{} SELECT * FROM ({}) s", self.clauses.with, source.query);
        let is_steady = |sql: &String| {
            !self.has_varying_facts
                && lex::tokens(sql).is_ok_and(|tokens| !names::varies_in_output(sql, &tokens))
        };
        let mark = names::steadied(&whole)
            .filter(is_steady)
            .map_or("0".into(), |steady| {
                format!("(SELECT sum({}) FROM ({steady}) s)", hash("s.*", 0))
            });
        format!("SELECT {} FROM ({whole}) s", counted(&mark))
    }

    /// A query for [`Census::read`]. Its first column is the fingerprint, and its second the number of rows.
    pub fn count_query(&self, schema: &Schema) -> Result<Option<String>, Fault> {
        if !self.has_known_rows() {
            return Ok(self
                .clauses
                .source()
                .filter(|_| !self.is_upsert())
                .map(|source| self.new_rows(source)));
        }
        Ok(Some(format!(
            "{} SELECT (SELECT concat(count(*), ':', sum(mark)) FROM halfhalt_rows), coalesce(sum(rows), 0), sum(bytes), json_agg(ARRAY[node, rows])
             FROM (SELECT node, count(*) AS rows, sum(size) AS bytes FROM (SELECT min(node) AS node, min(size) AS size FROM halfhalt_rows GROUP BY store, place) r GROUP BY node) n",
            self.with_rows(schema, Purpose::Count)?
        )))
    }

    pub fn lock_query(&self, schema: &Schema) -> Result<String, Fault> {
        Ok(format!(
            "{} SELECT count(*) FROM halfhalt_rows",
            self.with_rows(schema, Purpose::Lock)?
        ))
    }

    /// Gives node, address and image of each row, unless they are too many. One more row has only whether they fit.
    /// The rows' addresses and keys stay on the server, in the settings `{stash}_{node}` of the transaction.
    pub fn copy_query(&self, schema: &Schema, stash: &str) -> Result<String, Fault> {
        Ok(format!(
            "{}, halfhalt_met AS (TABLE halfhalt_rows LIMIT {MOST_MEETINGS}),
               halfhalt_kept AS (SELECT DISTINCT ON (store, place) * FROM halfhalt_met ORDER BY store, place, node),
               halfhalt_size AS (SELECT count(*) <= {MOST_ROWS} AND coalesce(sum(size), 0) <= {MOST_BYTES} AND (SELECT count(*) FROM halfhalt_met) < {MOST_MEETINGS} AS fits FROM halfhalt_kept)
             SELECT node, concat(store, place), image FROM halfhalt_kept WHERE (TABLE halfhalt_size)
             UNION ALL SELECT NULL, left((TABLE halfhalt_size)::text, 1), count(pg_catalog.set_config('{stash}_' || n, coalesce(list, '[]'), true))::text
             FROM generate_series(0, {}) n LEFT JOIN (
               SELECT node, json_agg(pg_catalog.array_cat(ARRAY[store::text, place::text], key))::text AS list FROM halfhalt_kept WHERE (TABLE halfhalt_size) GROUP BY node) l ON node = n",
            self.with_rows(schema, Purpose::Copy)?,
            self.reach.len() - 1
        ))
    }

    /// The nodes in which there may be rows that no query of this account finds, each with the reason.
    pub fn unseen(
        &self,
        schema: &Schema,
        census: &Census,
    ) -> Result<Vec<(usize, &'static str)>, Fault> {
        let mut unseen: Vec<(usize, &str)> = Vec::new();
        let mut parents: Vec<usize> = (0..self.reach.len())
            .filter(|node| census.of(*node) > 0)
            .collect();
        while let Some(from) = parents.pop() {
            let Some((oid, fate)) = self.reach.get(from) else {
                continue;
            };
            let inherited = unseen
                .iter()
                .find(|(node, _)| *node == from)
                .map(|_| "it follows from rows that cannot be seen");
            for (reference, fate, _) in links(schema.table(*oid)?, fate) {
                let child = schema.table(reference.child)?;
                let reason = match () {
                    () if !child.rights.select => Some("this account cannot read it"),
                    () if child.row_security.hides_rows() => Some("row security hides some"),
                    () => inherited,
                };
                let node = self
                    .reach
                    .iter()
                    .skip(1)
                    .position(|(oid, known)| *oid == reference.child && *known == fate)
                    .map(|node| node + 1);
                if let Some((node, reason)) = node
                    .zip(reason)
                    .filter(|(node, _)| !unseen.iter().any(|(known, _)| known == node))
                {
                    unseen.push((node, reason));
                    parents.push(node);
                }
            }
        }
        Ok(unseen)
    }
}

impl Census {
    pub fn read(answer: &Answer, nodes: usize) -> Result<Self, Fault> {
        let row = answer
            .rows
            .first()
            .ok_or_else(|| Fault::Failed("the database gave no count of the rows".into()))?;
        let listed: Vec<(usize, u64)> = serde_json::from_str(row.optional(3).unwrap_or("[]"))?;
        let of = |node| {
            listed
                .iter()
                .find(|(own, _)| *own == node)
                .map_or(0, |(_, rows)| *rows)
        };
        Ok(Self {
            counts: (0..nodes).map(of).collect(),
            is_too_large: row.number(1) > MOST_ROWS || row.number(2) > MOST_BYTES,
            fingerprint: row.text(0).into(),
        })
    }

    pub fn of(&self, node: usize) -> u64 {
        self.counts.get(node).copied().unwrap_or(0)
    }

    pub fn own(&self) -> u64 {
        self.of(0)
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }
}
