//! Whether DDL rewrites a table, which keeps its lock for as long as that takes.

use super::catalog_queries::text_array;
use super::trip::Answer;
use crate::classify::sql::definition::Work;
use crate::classify::sql::lex::quote_text;

/// From the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    CatalogOnly,
    Scan,
    Unknown,
    Rewrite,
}

impl Cost {
    pub fn words(self) -> &'static str {
        match self {
            Self::CatalogOnly => "The table is not rewritten, so the lock is brief.",
            Self::Scan => {
                "The table is not rewritten, but all its rows are read while the lock is held."
            }
            Self::Unknown => "Whether the table is rewritten is unknown.",
            Self::Rewrite => "It rewrites the whole table, and holds the lock until that is done.",
        }
    }
}

/// What the catalog must say for [`cost`]. It fails for a type that does not exist, as the statement would.
pub fn query(work: &Work, table: u64) -> Option<String> {
    let has_checks = "EXISTS (SELECT FROM pg_catalog.pg_type t WHERE t.oid = new AND typtype = 'd' AND (typnotnull OR EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE contypid = new)))";
    match work {
        Work::AddsColumn { new_type, calls, .. } => Some(format!(
            "SELECT {has_checks} OR EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname::text = ANY ({}) AND provolatile = 'v') FROM (SELECT {}::regtype::oid) n (new)",
            text_array(calls),
            quote_text(new_type)
        )),
        Work::Retypes { column, new_type } => Some(format!(
            "SELECT {has_checks}, atttypid = new, EXISTS (SELECT FROM pg_catalog.pg_cast WHERE (castsource, casttarget, castmethod) = (atttypid, new, 'b')),
               format_type(atttypid, atttypmod), new::regtype, current_setting('TimeZone') IN ('UTC', 'Etc/UTC', 'GMT')
             FROM pg_catalog.pg_attribute, (SELECT {}::regtype::oid) n (new) WHERE attrelid = {table} AND attname = {}",
            quote_text(new_type),
            quote_text(column)
        )),
        Work::Scans | Work::Rewrites | Work::DropsColumn(_) => None,
    }
}

/// The numbers in the brackets of a type's name.
fn limits(name: &str) -> Vec<u64> {
    let inside = name.split(['(', ')']).nth(1).unwrap_or_default();
    inside
        .split(',')
        .filter_map(|number| number.trim().parse().ok())
        .collect()
}

/// Whether each value of the old type fits the new one as it is stored.
fn widens(old: &str, new: &str) -> bool {
    let is_padded = old.starts_with("character(") || old.starts_with("bit(") || old.ends_with("[]");
    match (limits(old).as_slice(), limits(new).as_slice()) {
        (old, new) if old == new => true,
        _ if is_padded => false,
        (_, []) => true,
        ([old, old_scale @ ..], [new, new_scale @ ..]) => {
            new >= old && old_scale.first().unwrap_or(&0) == new_scale.first().unwrap_or(&0)
        }
        ([], _) => false,
    }
}

pub fn cost(work: &Work, answer: Option<&Answer>) -> Cost {
    match (work, answer.and_then(|answer| answer.rows.first())) {
        (Work::Scans, _) => Cost::Scan,
        (Work::Rewrites, _) => Cost::Rewrite,
        (Work::DropsColumn(_), _) => Cost::CatalogOnly,
        (Work::AddsColumn { .. } | Work::Retypes { .. }, None) => Cost::Unknown,
        (_, Some(row)) if row.is(0) => Cost::Rewrite,
        (Work::AddsColumn { .. }, Some(_)) => Cost::CatalogOnly,
        (Work::Retypes { new_type, .. }, Some(row)) => {
            let (is_same, is_alike, old) = (row.is(1), row.is(2), row.text(3));
            let only_zone_differs =
                row.is(5) && old.starts_with("timestamp") && row.text(4).starts_with("timestamp");
            let keeps_values = (is_same && widens(old, new_type))
                || ((is_alike || only_zone_differs) && limits(new_type).is_empty());
            if keeps_values {
                Cost::CatalogOnly
            } else {
                Cost::Rewrite
            }
        }
    }
}
