//! The statements that put one table's rows back from their images.

use super::catalog_queries::text_array;
use super::fate::Fate;
use super::images::{Pair, TableImage, sides};
use super::order::Order;
use super::pool::Lease;
use super::schema::{Table, columns_of, differ};
use crate::classify::sql::lex::{quote_name, quote_text};
use crate::gate::Fault;
use crate::store::journal::Blobs;

/// A table's images, once the server has them.
pub struct Reversal<'a> {
    pub oid: u64,
    pub table: &'a Table,
    pub order: Order,
    pub inserted: Stash,
    pub changed: Stash,
    pub deleted: Stash,
    /// The columns in which some changed row differs. No other is touched.
    pub restored: Vec<String>,
    /// Those of them that must be as the step left them, and must come back exactly. Triggers set the others.
    strict: Vec<String>,
}

/// Pairs that wait in settings of the transaction. Unlike a temporary table, those need no right.
#[derive(Default)]
pub struct Stash {
    settings: Vec<String>,
    pub rows: usize,
}

fn differs(column: &str, one: &str, other: &str) -> String {
    let name = quote_name(column);
    differ(&format!("{one}.{name}"), &format!("{other}.{name}"))
}

impl<'a> Reversal<'a> {
    /// `name` is unique within the statement.
    pub async fn send(
        image: &TableImage,
        name: usize,
        (oid, table): (u64, &'a Table),
        lease: &Lease,
        blobs: &Blobs,
    ) -> Result<Self, Fault> {
        let mut stashes =
            [(false, true), (true, true), (true, false)].map(|kind| (kind, Stash::default()));
        for (number, part) in blobs.parts(&image.pairs).enumerate() {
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
        let mut reversal = Self {
            oid,
            table,
            order: Order::default(),
            inserted,
            changed,
            deleted,
            restored: Vec::new(),
            strict: Vec::new(),
        };
        let stored = table.shape.stored();
        let tests: Vec<String> = stored
            .iter()
            .map(|column| format!("bool_or({})", differs(column, "(x.before)", "(x.after)")))
            .collect();
        let found = lease
            .rows(&format!(
                "SELECT {} FROM {}",
                tests.join(", "),
                reversal.pairs(&reversal.changed)
            ))
            .await?;
        let stamps = table.stamps(&Fate::Changed(Vec::new()));
        for (index, column) in stored.iter().enumerate() {
            let is_rewritten = table
                .triggers
                .iter()
                .any(|trigger| trigger.behaviour.rewrites.contains(column));
            let is_strict = image.set.as_ref().is_none_or(|set| set.contains(column))
                && (!stamps.contains(column) || is_rewritten || table.is_tidied(column));
            if found.first().is_some_and(|row| row.is(index))
                && (is_strict || table.rights.update.contains(column))
            {
                reversal.restored.push(column.clone());
                reversal.strict.extend(is_strict.then(|| column.clone()));
            }
        }
        Ok(reversal)
    }

    /// The pairs as a table `x` of `number`, `before` and `after`.
    pub fn pairs(&self, stash: &Stash) -> String {
        format!(
            "(SELECT row_number() OVER () AS number, (pair ->> 0)::{0} AS before, (pair ->> 1)::{0} AS after FROM unnest({1}) setting, json_array_elements(current_setting(setting)::json) pair OFFSET 0) x",
            self.table.shape.name().sql(),
            text_array(&stash.settings)
        )
    }

    fn has_key(&self, side: &str) -> String {
        format!(
            "({}) = ({})",
            columns_of("t", &self.table.shape.key),
            columns_of(&format!("(x.{side})"), &self.table.shape.key)
        )
    }

    /// Whether the row `t` is as that side of its pair, in what the step itself changed.
    fn has_values(&self, side: &str) -> String {
        let test = |column: &String| {
            format!(
                " AND NOT ({} AND {})",
                differs(column, "(x.before)", "(x.after)"),
                differs(column, "t", &format!("(x.{side})"))
            )
        };
        self.has_key(side) + &self.strict.iter().map(test).collect::<String>()
    }

    /// Whether the row `t` is as that side of its pair, but for the columns that triggers set on these occasions.
    fn is_whole(&self, side: &str, occasions: &[Fate]) -> String {
        let mut columns = self.table.shape.stored();
        columns.retain(|column| {
            self.table.is_tidied(column)
                || !occasions
                    .iter()
                    .any(|fate| self.table.stamps(fate).contains(column))
        });
        format!(
            "{} AND NOT {}",
            self.has_key(side),
            differ(
                &columns_of("t", &columns),
                &columns_of(&format!("(x.{side})"), &columns)
            )
        )
    }

    /// Statements that each must touch exactly so many rows.
    pub fn statements(&self) -> Vec<(String, usize)> {
        let (name, stored) = (self.table.shape.name().sql(), self.table.shape.stored());
        let assign = |column: &String| {
            format!(
                "{0} = CASE WHEN {1} THEN t.{0} ELSE (x.before).{0} END",
                quote_name(column),
                differs(column, "t", "(x.after)")
            )
        };
        let assignments: Vec<String> = self.restored.iter().map(assign).collect();
        let names: Vec<String> = stored.iter().map(|column| quote_name(column)).collect();
        let changed = self
            .order
            .sort(self.pairs(&self.changed), self.changed.rows);
        let is_as_inserted = self.is_whole("after", &[Fate::Changed(Vec::new())]);
        let statements = [
            (
                format!(
                    "DELETE FROM {name} t USING {} WHERE {is_as_inserted}",
                    self.pairs(&self.inserted)
                ),
                self.inserted.rows,
            ),
            (
                format!(
                    "UPDATE {name} t SET {} FROM {changed} WHERE {}",
                    assignments.join(", "),
                    self.has_values("after")
                ),
                if assignments.is_empty() {
                    0
                } else {
                    self.changed.rows
                },
            ),
            (
                format!(
                    "INSERT INTO {name} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
                    names.join(", "),
                    columns_of("(x.before)", &stored),
                    self.pairs(&self.deleted)
                ),
                self.deleted.rows,
            ),
        ];
        statements
            .into_iter()
            .filter(|(_, rows)| *rows > 0)
            .collect()
    }

    /// Triggers may have changed the rows that were put back, as by stamping them as new or adding to a total.
    pub fn correction(&self) -> Option<String> {
        let mut columns = self.table.rights.update.clone();
        columns.retain(|column| !self.table.shape.key.contains(column));
        let assignments: Vec<String> = columns
            .iter()
            .map(|column| format!("{0} = (x.before).{0}", quote_name(column)))
            .collect();
        (self.deleted.rows > 0 && !columns.is_empty()).then(|| {
            format!(
                "UPDATE {} t SET {} FROM {} WHERE {} AND NOT ({})",
                self.table.shape.name().sql(),
                assignments.join(", "),
                self.pairs(&self.deleted),
                self.has_key("before"),
                self.is_whole("before", &[])
            )
        })
    }

    /// Queries that each must count exactly so many rows once all is back.
    pub fn checks(&self) -> Vec<(String, usize)> {
        let count = |stash: &Stash, condition: String| {
            (
                format!(
                    "SELECT count(*) FROM {} t, {} WHERE {condition}",
                    self.table.shape.name().sql(),
                    self.pairs(stash)
                ),
                stash.rows,
            )
        };
        let changed =
            (!self.restored.is_empty()).then(|| count(&self.changed, self.has_values("before")));
        let deleted = count(
            &self.deleted,
            self.is_whole("before", &[Fate::Inserted, Fate::Changed(Vec::new())]),
        );
        changed
            .into_iter()
            .chain([deleted])
            .filter(|(_, rows)| *rows > 0)
            .collect()
    }
}
