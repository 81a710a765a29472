//! Finding, by reading alone, the rows that a statement will touch, cascades included.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::pool::{Lease, Row};
use super::schema::{Fate, Reference, Schema, Table};
use crate::classify::sql::clauses::Clauses;
use crate::classify::sql::lex::quote_name;
use crate::gate::Fault;
use crate::store::spool::Spool;

/// Beyond either, rows are counted but not copied, so the statement cannot be undone.
pub const MOST_ROWS: u64 = 100_000;
pub const MOST_BYTES: u64 = 50_000_000;

/// A row's place: the table or partition that stores it, and the two halves of its `ctid` there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(pub u32, u32, u16);

/// One INSERT, UPDATE or DELETE that is understood in full.
pub struct RowChange {
    pub clauses: Clauses,
    pub table: u64,
    pub fate: Fate,
    /// The tables that it can reach.
    pub reach: Vec<(u64, Fate)>,
}

/// A row before the change.
#[derive(Serialize, Deserialize)]
pub struct Found {
    pub address: Address,
    pub table: u64,
    pub by_cascade: bool,
    pub text: String,
}

/// The rows met so far, each with its place among the few groups of table, fate and whether it is a cascade.
#[derive(Default)]
struct Met {
    rows: BTreeMap<Address, u32>,
    groups: Vec<(u64, Fate, bool)>,
}

#[derive(Default)]
pub struct Census {
    /// Only where they were asked for, and there are not too many.
    pub rows: Option<Spool<Found>>,
    /// By table, fate and whether it is a cascade, the statement's own first.
    pub counts: Vec<(u64, Fate, bool, u64)>,
    pub is_too_large: bool,
    /// Changes with any of the rows.
    pub fingerprint: String,
}

pub fn columns_of(alias: &str, columns: &[String]) -> String {
    columns
        .iter()
        .map(|column| format!("{alias}.{}", quote_name(column)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// A condition on two rows. A foreign key acts even where they are equal but spelled differently, as 1.0 and 1.00 are.
pub fn differ(old: &str, new: &str) -> String {
    format!("{old}::text <> {new}::text COLLATE \"C\"")
}

impl Address {
    fn of(row: &Row) -> Option<Self> {
        let (block, line) = row.text(1).trim_matches(['(', ')']).split_once(',')?;
        Some(Self(
            row.text(0).parse().ok()?,
            block.parse().ok()?,
            line.parse().ok()?,
        ))
    }
}

pub fn ctids(addresses: impl IntoIterator<Item = Address>) -> String {
    let listed: String = addresses
        .into_iter()
        .map(|Address(_, block, line)| format!("\"({block},{line})\","))
        .collect();
    format!("'{{{}}}'::tid[]", listed.trim_end_matches(','))
}

/// A condition for the rows at these addresses, which the server reads by address.
fn at(alias: &str, mut addresses: Vec<Address>) -> String {
    addresses.sort_unstable();
    let in_one_store = |addresses: &[Address]| {
        let (store, places) = (addresses.first()?.0, ctids(addresses.iter().copied()));
        Some(format!(
            "({alias}.tableoid = {store} AND {alias}.ctid = ANY ({places}))"
        ))
    };
    addresses
        .chunk_by(|a, b| a.0 == b.0)
        .filter_map(in_one_store)
        .collect::<Vec<_>>()
        .join(" OR ")
}

impl Met {
    /// Returns whether this changes the row's fate.
    fn add(&mut self, address: Address, table: u64, fate: &Fate, by_cascade: bool) -> bool {
        let known = self
            .rows
            .get(&address)
            .and_then(|group| self.groups.get(*group as usize));
        let fate = match (known.map(|(_, fate, _)| fate), fate) {
            (Some(Fate::Deleted), _) => return false,
            (Some(Fate::Changed(known)), Fate::Changed(more))
                if more.iter().all(|column| known.contains(column)) =>
            {
                return false;
            }
            (Some(Fate::Changed(known)), Fate::Changed(more)) => {
                Fate::Changed([known.as_slice(), more].concat())
            }
            _ => fate.clone(),
        };
        let group = (
            table,
            fate,
            known.map_or(by_cascade, |(.., by_cascade)| *by_cascade),
        );
        let index = self
            .groups
            .iter()
            .position(|other| *other == group)
            .unwrap_or(self.groups.len());
        self.groups
            .extend((index == self.groups.len()).then_some(group));
        self.rows.insert(address, index as u32);
        true
    }
}

fn identify(alias: &str) -> String {
    format!("{alias}.tableoid, {alias}.ctid, ROW({alias}.*)::text")
}

/// The count, size and checksum of the distinct rows that a query for [`identify`] finds.
async fn measure(lease: &Lease, query: &str) -> Result<(u64, u64, String), Fault> {
    let rows = lease.checked_rows(&format!("SELECT count(*), sum(size), sum(hash) FROM (SELECT DISTINCT a, b, octet_length(c) size, hashtextextended(c, 0) hash FROM ({query}) s (a, b, c)) s")).await?;
    let row = rows
        .first()
        .ok_or_else(|| Fault::Failed("the database gave no count of the rows".into()))?;
    Ok((
        row.number(0),
        row.number(1),
        format!("{}:{};", row.text(0), row.text(2)),
    ))
}

impl RowChange {
    /// With a folder to spool in, it also copies the rows.
    pub async fn census(
        &self,
        lease: &Lease,
        schema: &Schema,
        copy_in: Option<&Path>,
    ) -> Result<Census, Fault> {
        let (mut census, clauses) = (Census::default(), &self.clauses);
        if let Some(source) = &clauses.source {
            let count = match source {
                Ok(query) => lease
                    .checked_rows(&format!(
                        "{} SELECT count(*) FROM ({query}) s",
                        clauses.with
                    ))
                    .await?
                    .first()
                    .map_or(0, |row| row.number(0)),
                Err(listed) => *listed as u64,
            };
            return Ok(Census {
                counts: vec![(self.table, Fate::Inserted, false, count)],
                is_too_large: count > MOST_ROWS,
                fingerprint: count.to_string(),
                ..census
            });
        }
        let (mut queue, mut bytes) = (
            vec![(
                self.table,
                self.fate.clone(),
                clauses.select(&identify(&clauses.alias)),
                0,
            )],
            0,
        );
        let (mut met, mut copies) = (Met::default(), copy_in.map(Spool::new));
        while let Some((table, fate, query, depth)) = queue.pop() {
            let (count, size, checksum) = measure(lease, &query).await?;
            census.fingerprint += &checksum;
            bytes += size;
            census.is_too_large |= bytes > MOST_BYTES || met.rows.len() as u64 + count > MOST_ROWS;
            let parents = if census.is_too_large {
                census.count(table, &fate, depth > 0, count);
                // Each level repeats the queries above it, so a cycle is followed only a few times.
                (count > 0 && depth < 4).then(|| {
                    format!("(p.tableoid, p.ctid) IN (SELECT a, b FROM ({query}) s (a, b, c))")
                })
            } else {
                let cascades = schema
                    .table(table)?
                    .references
                    .iter()
                    .any(|reference| reference.passes_on(&fate).is_some());
                let (mut fresh, mut is_understood) = (Vec::new(), true);
                let sql = format!(
                    "SELECT DISTINCT a, b{} FROM ({query}) s (a, b, c)",
                    if copies.is_some() { ", c" } else { "" }
                );
                let take = |row: Row| {
                    let Some(address) = Address::of(&row) else {
                        return is_understood = false;
                    };
                    if let Some(copies) =
                        copies.as_mut().filter(|_| !met.rows.contains_key(&address))
                    {
                        copies.push(&Found {
                            address,
                            table,
                            by_cascade: depth > 0,
                            text: row.text(2).into(),
                        });
                    }
                    fresh.extend(
                        (met.add(address, table, &fate, depth > 0) && cascades).then_some(address),
                    );
                };
                if count > 0 || depth == 0 {
                    lease.each_row(&sql, take).await?;
                }
                if !is_understood {
                    return Err(Fault::Failed(
                        "the server gave a row without its address".into(),
                    ));
                }
                (!fresh.is_empty()).then(|| at("p", fresh))
            };
            for (reference, parents) in schema
                .table(table)?
                .references
                .iter()
                .zip(parents.iter().cycle())
            {
                let Some(child_fate) = reference.passes_on(&fate) else {
                    continue;
                };
                let parents = format!(
                    "({parents}){}",
                    if depth == 0 {
                        self.key_changes(schema.table(table)?, reference)
                    } else {
                        String::new()
                    }
                );
                let parents = if reference.parent == table {
                    parents
                } else {
                    format!(
                        "{parents} AND p.tableoid IN (SELECT relid FROM pg_partition_tree({}))",
                        reference.parent
                    )
                };
                let only = |oid| {
                    schema.table(oid).map(|table| {
                        format!(
                            "{}{}",
                            if table.is_partitioned { "" } else { "ONLY " },
                            table.shape.name().sql()
                        )
                    })
                };
                let query = format!(
                    "SELECT {} FROM {} c WHERE ({}) IN (SELECT {} FROM {} p WHERE {parents})",
                    identify("c"),
                    only(reference.child)?,
                    columns_of("c", &reference.columns),
                    columns_of("p", &reference.parent_columns),
                    only(table)?
                );
                queue.push((reference.child, child_fate, query, depth + 1));
            }
        }
        census.count(self.table, &self.fate, false, 0);
        for (table, fate, by_cascade) in met
            .rows
            .values()
            .filter_map(|group| met.groups.get(*group as usize))
        {
            census.count(*table, fate, *by_cascade, 1);
        }
        census
            .counts
            .sort_by_key(|(table, _, by_cascade, _)| (*by_cascade, *table));
        Ok(Census {
            rows: copies.filter(|_| !census.is_too_large),
            ..census
        })
    }

    /// Setting a key to the value that it has cascades nowhere.
    fn key_changes(&self, table: &Table, reference: &Reference) -> String {
        let (clauses, alias) = (&self.clauses, &self.clauses.alias);
        let set = clauses
            .set
            .iter()
            .filter(|(column, _)| reference.sources.contains(column));
        let differences: Option<Vec<String>> = set
            .map(|(column, value)| {
                let old = format!("{alias}.{}", quote_name(column));
                Some(differ(
                    &format!("ROW({old})"),
                    &format!("ROW({})", table.stored(column, &old, value.as_ref()?)),
                ))
            })
            .collect();
        let differences = differences.filter(|list| !list.is_empty());
        differences
            .map(|list| {
                format!(
                    " AND (p.tableoid, p.ctid) IN ({} AND ({}))",
                    clauses.select(&format!("{alias}.tableoid, {alias}.ctid")),
                    list.join(" OR ")
                )
            })
            .unwrap_or_default()
    }

    /// Why its rows could not be put back.
    pub fn obstacle(&self, schema: &Schema, census: &Census) -> Result<Option<String>, Fault> {
        let own = schema.table(self.table)?;
        for (oid, fate) in &self.reach {
            let table = schema.table(*oid)?;
            let is_touched =
                *oid == self.table || census.counts.iter().any(|(touched, ..)| touched == oid);
            let cause = match (&table.oddity, table.triggers_for(fate, true).next(), fate) {
                (Some(oddity), ..) => oddity.to_string(),
                _ if !is_touched => continue,
                (_, Some(trigger), _) => format!("has the trigger {trigger}"),
                _ if table.shape.key.is_empty() => "has no primary key".into(),
                (.., Fate::Changed(columns))
                    if columns.iter().any(|column| {
                        table.partition_key.contains(column.as_str())
                            || table.shape.identities.contains(column)
                    }) =>
                {
                    "would get new identities or partitions".into()
                }
                // A cascade may come back to it under the name of a partition.
                _ if table.has_closed_partitions
                    && self.reach.iter().any(|(other, fate)| {
                        (other == oid || table.partitions.contains_key(other))
                            && table.may_change_key(fate)
                    }) =>
                {
                    "would get new keys in partitions that this account cannot read".into()
                }
                _ => continue,
            };
            return Ok(Some(format!("{} {cause}", table.shape.short_name())));
        }
        let changed = Fate::set_by(&self.clauses);
        let upsert_moves_keys = self.clauses.source.is_some()
            && !self.clauses.set.is_empty()
            && (own.may_change_key(&changed)
                || own
                    .references
                    .iter()
                    .any(|key| key.passes_on(&changed).is_some()));
        Ok(census
            .is_too_large
            .then(|| "it touches more than 100,000 rows or 50 MB".into())
            .or(upsert_moves_keys.then(|| "the upsert changes keys".into())))
    }
}

impl Census {
    fn count(&mut self, table: u64, fate: &Fate, by_cascade: bool, rows: u64) {
        match self
            .counts
            .iter_mut()
            .find(|known| (known.0, known.1.verb(), known.2) == (table, fate.verb(), by_cascade))
        {
            Some((.., count)) => *count += rows,
            None => self.counts.push((table, fate.clone(), by_cascade, rows)),
        }
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().map(|(.., count)| count).sum()
    }

    pub fn own(&self) -> u64 {
        self.counts
            .iter()
            .filter(|(_, _, by_cascade, _)| !by_cascade)
            .map(|(.., count)| count)
            .sum()
    }
}
