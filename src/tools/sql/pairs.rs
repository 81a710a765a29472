//! Copying the rows that a statement will touch, and finding what it has made of each, within the statement's trip.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::census::Census;
use super::fate::Fate;
use super::images::Pair;
use super::rows::RowChange;
use super::schema::{Schema, Table, columns_of};
use super::script::Part;
use super::trip::{Answer, Answers, Ticket, Trip};
use crate::gate::Fault;

/// What stands for the old row where an upsert replaced one that it could not see.
const UNSEEN_ROW: &str = "unseen";

/// The steps around one statement.
pub struct Copies {
    /// For each arm that takes existing rows: its number, and the steps before and after the statement.
    arms: Vec<(usize, Ticket, Option<Ticket>)>,
    /// For the rows that a MERGE inserts: how many they will be, and the candidates afterwards.
    merged: Vec<(Ticket, Option<Ticket>)>,
}

/// One statement's pairs by table.
pub type Pairs = BTreeMap<u64, Vec<Pair>>;

pub enum Followed {
    Pairs(Pairs),
    /// Why they cannot be journaled.
    Obstacle(String),
    /// The statement took other rows than the copy has.
    OtherRows,
}

fn stash(arm: usize) -> String {
    format!("halfhalt.rows_{arm}")
}

/// For each copied row: its address, whether it is still there, and its text if it exists.
fn after_query(change: &RowChange, schema: &Schema, stash: &str) -> Result<String, Fault> {
    let mut queries = Vec::new();
    for (node, (oid, _)) in change.reach.iter().enumerate() {
        let table = schema.table(*oid)?;
        if !table.rights.select || table.shape.key.is_empty() {
            continue;
        }
        let is_predicted = node == 0 && change.predicted_key(table).is_some();
        let (lead, found) = if change.moves_keys_in(table, schema)
            && !is_predicted
            && !table.has_closed_partitions
        {
            // `currtid2` follows a row to its newest version, even if its key has changed.
            (
                "currtid2((halfhalt_row ->> 0)::oid::regclass::text, (halfhalt_row ->> 1)::tid)",
                "t.tableoid = (halfhalt_row ->> 0)::oid AND t.ctid = s.lead".into(),
            )
        } else {
            let value = |(index, column): (usize, &String)| {
                table.cast(column, &format!("halfhalt_row ->> {}", index + 2))
            };
            let key: Vec<String> = table.shape.key.iter().enumerate().map(value).collect();
            (
                "NULL",
                format!(
                    "({}) = ({})",
                    columns_of("t", &table.shape.key),
                    key.join(", ")
                ),
            )
        };
        queries.push(format!(
            "SELECT concat(halfhalt_row ->> 0, halfhalt_row ->> 1), now.address = concat(halfhalt_row ->> 0, halfhalt_row ->> 1), now.image
             FROM (SELECT halfhalt_row, {lead} FROM json_array_elements(current_setting('{stash}_{node}')::json) halfhalt_row OFFSET 0) s (halfhalt_row, lead)
             LEFT JOIN LATERAL (SELECT concat(t.tableoid, t.ctid), ROW({})::text FROM {} t WHERE {found} OFFSET 0) now (address, image) ON true;
             SET LOCAL {stash}_{node} = ''",
            columns_of("t", &table.shape.columns),
            table.only()
        ));
    }
    Ok(queries.join(";"))
}

/// The rows that this transaction has written. Only from version 17 on can a MERGE return its rows.
fn merged_query(change: &RowChange, table: &Table) -> String {
    let (clauses, alias) = (&change.clauses, &change.clauses.alias);
    let near = clauses
        .source()
        .and_then(|source| source.matches.as_deref())
        .filter(|_| table.is_large)
        .unwrap_or("true");
    format!(
        "{} SELECT ROW({})::text FROM {} WHERE {alias}.xmin = (SELECT (txid_current() % 4294967296)::text::xid) AND {near}",
        clauses.with,
        columns_of(alias, &table.shape.columns),
        clauses.table
    )
}

/// For an INSERT, two more columns that it is to return: the row that it replaces, and the new one.
pub fn returning(part: &Part, sees_latest: bool) -> Result<Option<String>, Fault> {
    let is_insert = |change: &&RowChange| {
        change
            .clauses
            .source()
            .is_some_and(|source| source.matches.is_none())
    };
    let Some(RowChange { clauses, table, .. }) = part.changes.first().filter(is_insert) else {
        return Ok(None);
    };
    let (shape, alias) = (&part.facts.schema.table(*table)?.shape, &clauses.alias);
    // A subquery there still sees the table as it was.
    let mut replaced = match part.changes.iter().any(RowChange::is_upsert) {
        true => format!(
            "(SELECT ROW(halfhalt_old.*)::text FROM {} halfhalt_old WHERE ({}) = ({}))",
            shape.name().sql(),
            columns_of("halfhalt_old", &shape.key),
            columns_of(alias, &shape.key)
        ),
        false => "NULL".into(),
    };
    if sees_latest && part.changes.len() > 1 {
        replaced = format!(
            "coalesce({replaced}, CASE WHEN {alias}.xmax::text <> '0' THEN '{UNSEEN_ROW}' END)"
        );
    }
    Ok(Some(format!(
        "{} {replaced}, ROW({alias}.*)::text",
        if clauses.returns { "," } else { "RETURNING" }
    )))
}

impl Copies {
    pub fn before(trip: &mut Trip, part: &Part) -> Result<Self, Fault> {
        let (schema, mut copies) = (
            &part.facts.schema,
            Self {
                arms: Vec::new(),
                merged: Vec::new(),
            },
        );
        for (arm, change) in part.changes.iter().enumerate() {
            match change.clauses.source() {
                None => copies.arms.push((
                    arm,
                    trip.derived(&change.copy_query(schema, &stash(arm))?),
                    None,
                )),
                Some(source) if source.matches.is_some() => copies.merged.extend(
                    change
                        .count_query(schema)?
                        .map(|query| (trip.derived(&query), None)),
                ),
                Some(_) => {}
            }
        }
        Ok(copies)
    }

    pub fn after(&mut self, trip: &mut Trip, part: &Part) -> Result<(), Fault> {
        let schema = &part.facts.schema;
        for (arm, _, after) in &mut self.arms {
            *after = part
                .changes
                .get(*arm)
                .map(|change| after_query(change, schema, &stash(*arm)))
                .transpose()?
                .map(|query| trip.own(query));
        }
        let inserts = part
            .changes
            .iter()
            .find(|change| change.fate == Fate::Inserted);
        if let Some((change, (_, after))) = inserts.zip(self.merged.first_mut()) {
            *after = Some(trip.derived(&merged_query(change, schema.table(change.table)?)));
        }
        Ok(())
    }

    /// `result` is the statement's own answer. `written` has the new text of every row that the call has followed.
    pub fn follow(
        &self,
        part: &Part,
        result: &Answer,
        answers: &mut Answers,
        written: &mut HashSet<String>,
    ) -> Result<Followed, Fault> {
        let (schema, mut pairs, mut own) = (&part.facts.schema, Pairs::new(), 0);
        let mut met = HashSet::new();
        for (arm, before, after) in &self.arms {
            let Some((change, after)) = part.changes.get(*arm).zip(*after) else {
                continue;
            };
            let (before, after) = (answers.take(*before)?.rows, answers.take(after)?.rows);
            let (rows, summary): (Vec<_>, Vec<_>) =
                before.iter().partition(|row| row.optional(0).is_some());
            let counts = (0..change.reach.len() as u64)
                .map(|node| rows.iter().filter(|row| row.number(0) == node).count() as u64)
                .collect();
            let census = Census {
                counts,
                is_too_large: !summary.iter().all(|row| row.is(1)),
                ..Census::default()
            };
            if let Some(obstacle) = change.obstacle(schema, Some(&census))? {
                return Ok(Followed::Obstacle(obstacle));
            }
            let now: HashMap<&str, _> = after.iter().map(|row| (row.text(0), row)).collect();
            for row in rows {
                let (node, address) = (row.number(0) as usize, row.text(1));
                let (Some((oid, fate)), Some(now)) = (change.reach.get(node), now.get(address))
                else {
                    return Ok(Followed::OtherRows);
                };
                own += u64::from(node == 0);
                match (
                    now.is(1),
                    now.optional(2).filter(|_| *fate != Fate::Deleted),
                ) {
                    (true, _) if node == 0 => return Ok(Followed::OtherRows),
                    (true, _) => {}
                    _ if !met.insert(address.to_owned()) => {
                        return Ok(Followed::Obstacle(
                            "two of its actions reach the same row".into(),
                        ));
                    }
                    (false, None) if *fate != Fate::Deleted => {
                        return Ok(Followed::Obstacle(format!(
                            "a changed row of {} was not found again",
                            schema.table(*oid)?.shape.short_name()
                        )));
                    }
                    (false, image) => pairs
                        .entry(*oid)
                        .or_default()
                        .push((Some(row.text(2).into()), image.map(Into::into))),
                }
            }
        }
        let (Some(first), mut new) = (part.changes.first(), Vec::new()) else {
            return Ok(Followed::Pairs(pairs));
        };
        if self.arms.is_empty() && self.merged.is_empty() {
            if result.seen > result.rows.len() as u64 {
                return Ok(Followed::Obstacle(
                    "it touches more than 100,000 rows or 50 MB".into(),
                ));
            }
            for row in &result.rows {
                let [replaced, image] = [2, 1].map(|back| {
                    row.optional(row.width().saturating_sub(back))
                        .map(str::to_owned)
                });
                if replaced.as_deref() == Some(UNSEEN_ROW) {
                    return Ok(Followed::OtherRows);
                }
                new.push((replaced, image));
            }
        }
        written.extend(
            pairs
                .values()
                .flatten()
                .filter_map(|(_, image)| image.clone()),
        );
        let mut expected = 0;
        for (count, found) in &self.merged {
            expected += Census::read(&answers.take(*count)?, 1)?.own();
            for row in found
                .map(|found| answers.take(found))
                .transpose()?
                .iter()
                .flat_map(|answer| &answer.rows)
            {
                new.extend(
                    (!written.contains(row.text(0))).then(|| (None, Some(row.text(0).to_owned()))),
                );
            }
        }
        if !self.merged.is_empty() && new.len() as u64 != expected {
            return Ok(Followed::Obstacle(
                "the rows that the MERGE inserted were not found again".into(),
            ));
        } else if part.statement.explained.is_none() && own + new.len() as u64 != result.affected {
            return Ok(Followed::OtherRows);
        }
        written.extend(new.iter().filter_map(|(_, image)| image.clone()));
        if !new.is_empty() {
            pairs.entry(first.table).or_default().extend(new);
        }
        Ok(Followed::Pairs(pairs))
    }
}
