//! The preview of a change to rows: how many, which, what it cascades to, and whether it can be undone.

use std::collections::BTreeMap;

use super::census::Census;
use super::dependence::Standing;
use super::facts::Mask;
use super::fate::Fate;
use super::rows::RowChange;
use super::schema::{Schema, Table, columns_of};
use super::script::{Binding, Part, Script};
use super::shown::{self, Amount, Shown};
use super::trip::{Answer, Answers, Ticket, Trip};
use crate::classify::sql::lex::{quote_name, quote_text};
use crate::effect::Verb;
use crate::effect::text::{count, grouped};
use crate::gate::{Context, Fault, MASK};

const SAMPLES: u64 = 5;
/// A larger table's size is taken from the statistics.
pub const COUNTED: u64 = 500_000;

/// The queries for one arm.
pub struct Asked {
    census: Option<(Ticket, String)>,
    total: Option<Ticket>,
    samples: Option<(Ticket, Vec<String>)>,
    shift: Option<Ticket>,
    may_show: bool,
}

/// A query for [`table_size`].
pub fn size_query(oid: u64, name: &str) -> String {
    format!(
        "SELECT estimate, CASE WHEN estimate <= {COUNTED} THEN (SELECT count(*) FROM (SELECT FROM {name} LIMIT {COUNTED} + 1) s) END
         FROM (SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint FROM pg_catalog.pg_class
           WHERE relkind <> 'p' AND oid = ANY ({oid}::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree({oid})))) e (estimate)"
    )
}

/// As "7 rows" or "about 2,000,000 rows".
pub fn table_size(answer: &Answer) -> String {
    let counted = answer
        .rows
        .first()
        .filter(|row| row.optional(1).is_some())
        .map(|row| row.number(1));
    counted.filter(|rows| *rows <= COUNTED).map_or_else(
        || format!("about {}", count(answer.number().max(COUNTED), "row")),
        |rows| count(rows, "row"),
    )
}

/// A query for a few of the rows, and its columns' titles.
fn samples(part: &Part, change: &RowChange, table: &Table) -> Option<(String, Vec<String>)> {
    let (clauses, shape) = (&change.clauses, &table.shape);
    if !change.has_known_rows() {
        let source = clauses.source().filter(|source| {
            source.listed.is_none() && !change.is_upsert() && !part.cover.reaches
        })?;
        return Some((
            format!(
                "{} SELECT ROW(s.*)::text FROM ({}) s LIMIT {SAMPLES}",
                clauses.with, source.query
            ),
            vec!["new rows".into()],
        ));
    }
    let known = part.facts.relations.get(&change.table)?;
    let is_masked = |name: &String| {
        known
            .columns
            .iter()
            .any(|column| column.name == *name && column.mask >= Some(Mask::Samples))
    };
    let old = |name: &String| {
        if is_masked(name) {
            quote_text(MASK)
        } else {
            format!("{}.{}", clauses.alias, quote_name(name))
        }
    };
    let named = if change.fate == Fate::Deleted || shape.key.is_empty() {
        &shape.columns
    } else {
        &shape.key
    };
    let (mut titles, mut values): (Vec<String>, Vec<String>) = named
        .iter()
        .take(8)
        .map(|name| (name.clone(), old(name)))
        .unzip();
    for (name, value) in clauses
        .set
        .iter()
        .filter(|(name, _)| shape.columns.contains(name))
        .take(6)
    {
        let new = match value {
            _ if is_masked(name) || part.cover.computes_on.is_some() => quote_text(MASK),
            Some(value) => format!("({value})"),
            None => quote_text("(computed)"),
        };
        titles.extend([format!("{name} (old)"), format!("{name} (new)")]);
        values.extend([old(name), new]);
    }
    let is_ordered = !shape.key.is_empty() && !table.is_large && !shape.key.iter().any(is_masked);
    let order = if is_ordered {
        format!("ORDER BY {}", columns_of(&clauses.alias, &shape.key))
    } else {
        String::new()
    };
    Some((
        format!(
            "{} {order} LIMIT {SAMPLES}",
            change.select(table, &values.join(", "), "")
        ),
        titles,
    ))
}

pub fn ask(
    trip: &mut Trip,
    script: &Script,
    part: &Part,
    context: &Context,
) -> Result<Vec<Asked>, Fault> {
    let (schema, is_counted, mut all) = (
        &part.facts.schema,
        part.standing < Standing::Dependent,
        Vec::new(),
    );
    for change in &part.changes {
        let table = schema.table(change.table)?;
        let (name, is_readable) = (
            table.shape.name(),
            table.rights.select || change.fate == Fate::Inserted,
        );
        let may_show = script.may_read(part, &name, context);
        let census = change
            .count_query(schema)?
            .filter(|_| is_readable)
            .map(|query| (trip.derived(&query), query));
        let has_rows = census.is_some() && is_counted;
        all.push(Asked {
            total: (has_rows && change.clauses.source().is_none())
                .then(|| trip.own(size_query(change.table, &name.sql()))),
            samples: samples(part, change, table)
                .filter(|_| has_rows && may_show)
                .map(|(query, titles)| (trip.derived(&query), titles)),
            shift: change
                .shift_query(table)
                .filter(|_| has_rows)
                .map(|query| trip.derived(&query)),
            census,
            may_show,
        });
    }
    Ok(all)
}

fn verb(fate: &Fate) -> &'static str {
    match fate {
        Fate::Inserted => "inserts",
        Fate::Deleted | Fate::Emptied => "deletes",
        Fate::Changed(_) => "updates",
    }
}

fn headline(
    part: &Part,
    change: &RowChange,
    name: &str,
    rows: Option<u64>,
    total: Option<String>,
) -> String {
    let (verb, up_to) = (
        verb(&change.fate),
        if part.standing == Standing::AtMost {
            "up to "
        } else {
            ""
        },
    );
    let Some(rows) = rows else {
        return format!(
            "{verb} an unknown number of rows in {name}, which depends on the earlier statements"
        );
    };
    match (change.clauses.source(), total) {
        (None, Some(total)) => format!("{verb} {up_to}{} of {total} in {name}", grouped(rows)),
        _ if part.changes.iter().any(RowChange::is_upsert) => {
            format!("inserts or updates {} in {name}", count(rows, "row"))
        }
        (source, _) => format!(
            "inserts {}{} into {name}",
            if source.is_some_and(|source| source.may_conflict) {
                "up to "
            } else {
                ""
            },
            count(rows, "row")
        ),
    }
}

/// What foreign keys add, in words that follow the headline, and whether some of it cannot be counted.
fn cascades(
    change: &RowChange,
    schema: &Schema,
    census: Option<&Census>,
    standing: Standing,
) -> Result<(String, bool), Fault> {
    let unseen = census.map_or(Ok(Vec::new()), |census| change.unseen(schema, census))?;
    let mut tables = BTreeMap::<(u64, bool), (u64, Option<&str>)>::new();
    for (node, (oid, fate)) in change.reach.iter().enumerate().skip(1) {
        let (rows, reason) = tables
            .entry((*oid, fate.verb() == Verb::Change))
            .or_default();
        *rows += census.map_or(0, |census| census.of(node));
        *reason = reason.or(unseen
            .iter()
            .find(|(own, _)| *own == node)
            .map(|(_, reason)| *reason));
    }
    let mut text = String::new();
    for ((oid, is_update), (rows, reason)) in tables {
        let (name, differs) = (
            schema.table(oid)?.shape.short_name(),
            is_update && change.fate == Fate::Deleted,
        );
        let (verb, up_to) = (
            if differs { "updates " } else { "" },
            if standing == Standing::AtMost {
                "up to "
            } else {
                ""
            },
        );
        text += &match (census, rows, reason) {
            (None, ..) => format!(
                ", and may {} {name} by cascade",
                if is_update { "update" } else { "delete from" }
            ),
            (_, 0, None) => continue,
            (_, _, None) => format!(", and {verb}{up_to}{} in {name} by cascade", grouped(rows)),
            (_, 0, Some(reason)) => {
                format!(", and {verb}an unknown number in {name} by cascade ({reason})")
            }
            (_, _, Some(reason)) => format!(
                ", and {verb}{} or an unknown number more in {name} by cascade ({reason})",
                grouped(rows)
            ),
        };
    }
    Ok((
        text,
        !unseen.is_empty() || (census.is_none() && change.reach.len() > 1),
    ))
}

fn triggers(
    change: &RowChange,
    schema: &Schema,
    census: Option<&Census>,
    details: &mut String,
) -> Result<(), Fault> {
    for (table, fate) in change.touched(schema, census)? {
        for (lead, fate) in [("Fires", fate.clone()), ("Undo fires", fate.reversed())] {
            for trigger in table.triggers_for(&fate) {
                let subject = format!(
                    "the trigger {} on {}.",
                    trigger.name,
                    table.shape.short_name()
                );
                let does = &trigger.behaviour;
                let list = |names: &std::collections::BTreeSet<String>| {
                    names
                        .iter()
                        .map(String::as_str)
                        .collect::<Vec<_>>()
                        .join(", ")
                };
                let mut effects = Vec::from_iter(
                    (!does.stamps.is_empty()).then(|| format!("sets {}", list(&does.stamps))),
                );
                effects.extend(
                    does.writes
                        .as_ref()
                        .filter(|tables| !tables.is_empty())
                        .map(|tables| format!("writes to {}", list(tables))),
                );
                let effects = if effects.is_empty() {
                    String::new()
                } else {
                    format!(" (it {})", effects.join(" and "))
                };
                if !details.contains(&subject) {
                    *details += &format!(
                        "{lead} {subject} Its side effects stay after an undo{effects}.\n"
                    );
                }
            }
        }
    }
    Ok(())
}

pub fn read(part: &Part, asked: Vec<Asked>, answers: &mut Answers) -> Result<Shown, Fault> {
    let (schema, mut shown, mut headlines) =
        (&part.facts.schema, Shown::default(), Vec::<String>::new());
    let (mut obstacle, mut risk, mut own_rows, mut fired) = (None, None, Some(0), String::new());
    for (change, asked) in part.changes.iter().zip(asked) {
        let (name, mut census) = (schema.table(change.table)?.shape.short_name(), None);
        if let Some((ticket, query)) = asked.census {
            let counted = Census::read(&answers.take(ticket)?, change.reach.len())?;
            shown.promise.bindings.push(Binding {
                lock: None,
                query,
                value: counted.fingerprint.clone(),
            });
            census = Some(counted).filter(|_| part.standing < Standing::Dependent);
        }
        let (census, total) = (
            census.as_ref(),
            asked.total.map(|ticket| answers.take(ticket)).transpose()?,
        );
        let rows = census.map(Census::own);
        // The rows that an upsert replaces are among those that it proposes.
        let followed = census.filter(|_| !change.is_upsert());
        let (cascades, has_unseen) = cascades(change, schema, followed, part.standing)?;
        if change.is_upsert() {
            headlines = vec![headlines.concat() + &cascades];
            shown.details += &rows.map_or("Which rows it replaces is unknown.\n".into(), |rows| {
                format!("It replaces {}.\n", count(rows, "existing row"))
            });
            shown.amount.has_unknown |= has_unseen;
        } else {
            headlines.push(
                headline(part, change, &name, rows, total.as_ref().map(table_size)) + &cascades,
            );
            shown.amount.add(Amount {
                rows: census.map(Census::total),
                has_unknown: has_unseen || census.is_none(),
                ..Amount::default()
            });
            own_rows = own_rows.zip(rows).map(|(sum, rows)| sum + rows);
        }
        if let Some((ticket, titles)) = asked.samples {
            shown.details += &shown::table(
                &titles,
                &answers.take(ticket)?.rows,
                if titles.len() == 1 { 200 } else { 48 },
            );
            shown.details.extend(
                rows.filter(|rows| *rows > SAMPLES)
                    .map(|rows| format!("and {} more\n", grouped(rows - SAMPLES))),
            );
        } else if !asked.may_show {
            shown.details += &format!("The policy hides the rows of {name}.\n");
        }
        triggers(change, schema, followed, &mut fired)?;

        let shift = asked.shift.map(|ticket| answers.take(ticket)).transpose()?;
        let may_shift = shift.is_some_and(|shift| {
            shift.value() == "t" || (shift.value().is_empty() && rows > Some(1))
        });
        let refers_to_itself = change
            .reach
            .iter()
            .skip(1)
            .any(|(oid, _)| *oid == change.table);
        let has_children =
            census.is_some_and(|census| census.total() > census.own()) || refers_to_itself;
        obstacle = obstacle.or(change.obstacle(schema, census)?);
        risk = risk
            .or(change.undo_risk(schema, census)?)
            .or((may_shift && has_children).then(|| "it shifts a key that cascades".into()));
    }
    if part.standing == Standing::SameRows && shown.details.contains('|') {
        shown.details += "These are the values before the earlier statements.\n";
    }
    let inserts = part
        .changes
        .iter()
        .any(|change| change.fate == Fate::Inserted);
    if part.statement.explained.is_some() {
        headlines = vec![format!(
            "{} (EXPLAIN ANALYZE really runs it)",
            headlines.join(", and ")
        )];
        obstacle =
            obstacle.or(inserts.then(|| "EXPLAIN ANALYZE does not return the new rows".into()));
    }
    let may_conflict = part.changes.iter().any(|change| {
        change
            .clauses
            .source()
            .is_some_and(|source| source.may_conflict)
    });
    let is_certain =
        part.standing <= Standing::SameRows && !may_conflict && part.cover.computes_on.is_none();
    (shown.promise.rows, shown.promise.is_journaled) = (own_rows, obstacle.is_none());
    shown.details += &fired;
    Ok(Shown {
        headline: headlines.join(", and "),
        permanent: obstacle.or(risk),
        certain_rows: own_rows.filter(|_| is_certain).unwrap_or(0),
        ..shown
    })
}
