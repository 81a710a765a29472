//! The preview of DDL: the lock and who is in its way, whether the table is rewritten, its size, and what is lost.

use super::dependence::Standing;
use super::dependents;
use super::fate::Fate;
use super::preview_rows::{COUNTED, size_query, table_size};
use super::rewrite::{self, Cost};
use super::script::{Binding, Part, Script};
use super::sessions;
use super::shown::{Amount, Shown};
use super::trip::{Answers, Row, Ticket, Trip};
use crate::classify::sql::definition::{Definition, Lock, Work};
use crate::classify::sql::lex::{quote_name, quote_text};
use crate::classify::sql::names::Name;
use crate::effect::text::{count, size};
use crate::effect::{ALL, Verb};
use crate::gate::{Context, Fault};

/// What a preview must know before it can ask the rest.
pub struct Subject {
    name: Name,
    oid: u64,
    is_named: bool,
    is_table: bool,
    /// The account can see all its rows.
    is_readable: bool,
    /// For each column that is dropped, its default where that is a constant.
    dropped: Vec<(String, Option<String>)>,
    bytes: u64,
    is_large: bool,
}

pub struct Asked {
    definition: Definition,
    action: String,
    tables: Vec<AskedTable>,
    schemas: Vec<(String, Ticket)>,
    /// What goes with a dropped type, function or extension.
    along: Option<Ticket>,
}

struct AskedTable {
    subject: Subject,
    rows: Option<Ticket>,
    dependents: Option<Ticket>,
    also_locked: Option<Ticket>,
    holders: Ticket,
    work: Vec<Option<Ticket>>,
    /// Each with its column, or none for whole rows.
    losses: Vec<(Option<String>, Ticket, String)>,
}

/// The tables that it names, and those that TRUNCATE … CASCADE goes on to.
fn tables(part: &Part, definition: &Definition) -> Result<Vec<(Name, u64, bool)>, Fault> {
    let named = part
        .statement
        .changes
        .iter()
        .filter_map(|change| change.table.as_ref())
        .chain(&definition.table);
    let mut tables: Vec<_> = named
        .filter_map(|name| part.facts.relation(name))
        .map(|table| (table.name.clone(), table.oid, true))
        .collect();
    for (_, own, _) in tables
        .clone()
        .iter()
        .filter(|_| part.statement.word == "truncate" && definition.cascades)
    {
        for (oid, _) in part.facts.schema.reach(*own, Fate::Emptied)? {
            if !tables.iter().any(|(_, known, _)| *known == oid) {
                tables.push((part.facts.schema.table(oid)?.shape.name(), oid, false));
            }
        }
    }
    Ok(tables)
}

/// The first trip. It also finds whether the account may do this, where that is plain to see.
pub fn ask_first(
    trip: &mut Trip,
    part: &Part,
    definition: &Definition,
) -> Result<Vec<Ticket>, Fault> {
    let mut tickets = Vec::new();
    for (_, oid, _) in tables(part, definition)? {
        tickets.push(trip.own(format!(
            "WITH RECURSIVE family (oid) AS (SELECT {oid}::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = oid)
             SELECT relkind IN ('r', 'p', 'm'), has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(oid) AND relispopulated,
               (SELECT sum(pg_total_relation_size(oid)) FROM family), (SELECT sum(greatest(reltuples, 0)) > {COUNTED} FROM pg_catalog.pg_class WHERE oid IN (TABLE family) AND relkind <> 'p'),
               (SELECT json_object_agg(attname, pg_get_expr(adbin, adrelid)) FROM pg_catalog.pg_attrdef JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = c.oid AND adbin::text LIKE '{{CONST %'),
               pg_has_role(relowner, 'USAGE') OR pg_has_role((SELECT nspowner FROM pg_catalog.pg_namespace WHERE oid = relnamespace), 'USAGE') AND {}, has_table_privilege(oid, 'TRUNCATE')
             FROM pg_catalog.pg_class c WHERE oid = {oid}",
            part.statement.word == "drop"
        )));
    }
    Ok(tickets)
}

pub fn read_first(
    part: &Part,
    definition: &Definition,
    tickets: &[Ticket],
    answers: &mut Answers,
) -> Result<Vec<Subject>, Fault> {
    let (statement, mut subjects) = (&part.statement, Vec::new());
    for ((name, oid, is_named), ticket) in tables(part, definition)?.into_iter().zip(tickets) {
        let Some(row) = answers.take(*ticket)?.rows.pop() else {
            continue;
        };
        let needs_owner = ["alter", "drop"].contains(&statement.word.as_str())
            || (statement.word == "create" && definition.work.contains(&Work::Scans));
        let refusal = match () {
            () if part.standing == Standing::Redefined => None,
            () if statement.word == "truncate" && !row.is(6) => Some("permission denied for table"),
            () => (needs_owner && !row.is(5)).then_some("must be owner of relation"),
        };
        if let Some(refusal) = refusal {
            return Err(Fault::Invalid(format!(
                "ERROR 42501: {refusal} {}",
                name.name
            )));
        }
        let mut defaults: std::collections::HashMap<String, String> =
            serde_json::from_str(row.optional(4).unwrap_or("{}"))?;
        let exists = |column: &String| {
            part.facts
                .relations
                .get(&oid)
                .is_some_and(|table| table.columns.iter().any(|own| own.name == *column))
        };
        let mut dropped = Vec::new();
        for work in &definition.work {
            match work {
                Work::DropsColumn(column) if exists(column) => {
                    dropped.push((column.clone(), defaults.remove(column)))
                }
                Work::AddsColumn {
                    column,
                    if_absent: false,
                    ..
                } if exists(column)
                    && definition.work.len() == 1
                    && part.standing != Standing::Redefined =>
                {
                    return Err(Fault::Invalid(format!(
                        "ERROR 42701: column \"{column}\" of relation \"{}\" already exists",
                        name.name
                    )));
                }
                _ => {}
            }
        }
        subjects.push(Subject {
            name,
            oid,
            is_named,
            is_table: row.is(0),
            is_readable: row.is(0) && row.is(1),
            dropped,
            bytes: row.number(2),
            is_large: row.is(3),
        });
    }
    Ok(subjects)
}

/// The second trip.
pub fn ask(
    trip: &mut Trip,
    script: &Script,
    part: &Part,
    definition: Definition,
    subjects: Vec<Subject>,
    context: &Context,
) -> Asked {
    let (changes, mut tables, mut schemas) = (&part.statement.changes, Vec::new(), Vec::new());
    let loses_rows = changes
        .first()
        .is_some_and(|change| change.verb == Verb::Delete);
    let is_drop = loses_rows && part.statement.word == "drop";
    for subject in subjects {
        let (oid, name) = (subject.oid, subject.name.sql());
        let (mut losses, dropped) = (
            Vec::new(),
            subject
                .dropped
                .iter()
                .map(|(column, _)| column.clone())
                .collect::<Vec<_>>(),
        );
        if subject.is_readable && !subject.is_large {
            let sum = |value: &str, rows: &str| {
                format!(
                    "SELECT concat(count(*), ':', sum(pg_catalog.hashtextextended(ROW({value})::text COLLATE \"C\", 0))), count(*) FROM {name} t WHERE {rows}"
                )
            };
            losses.extend(loses_rows.then(|| (None, sum("t.*", "true"))));
            for (column, default) in &subject.dropped {
                // A new row that only has the default in it is nothing that the approver would miss.
                let value = format!("t.{}", quote_name(column));
                let is_own = default.as_ref().map_or("true".into(), |default| {
                    format!("{value}::text <> ({default})::text COLLATE \"C\"")
                });
                losses.push((
                    Some(column.clone()),
                    sum(
                        &value,
                        &format!("pg_catalog.num_nonnulls({value}) = 1 AND {is_own}"),
                    ),
                ));
            }
        }
        tables.push(AskedTable {
            work: definition
                .work
                .iter()
                .map(|work| {
                    rewrite::query(work, oid)
                        .filter(|_| part.standing != Standing::Redefined)
                        .map(|query| trip.own(query))
                })
                .collect(),
            holders: trip.own(sessions::holding(
                oid,
                definition.lock,
                script,
                part,
                context,
            )),
            dependents: (is_drop || !dropped.is_empty())
                .then(|| trip.own(dependents::of_table(oid, &dropped))),
            also_locked: is_drop.then(|| trip.own(dependents::also_locked(oid))),
            rows: subject
                .is_readable
                .then(|| trip.own(size_query(oid, &name))),
            losses: losses
                .into_iter()
                .map(|(column, query)| (column, trip.own(query.clone()), query))
                .collect(),
            subject,
        });
    }
    for name in changes
        .iter()
        .filter_map(|change| change.table.as_ref())
        .filter(|name| name.name == ALL && loses_rows)
    {
        let schema = name.schema.clone().unwrap_or_default();
        let held = format!(
            "SELECT c.oid::regclass, pg_total_relation_size(c.oid) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relkind IN ('r', 'p', 'v', 'm') ORDER BY 2 DESC, 1",
            quote_text(&schema)
        );
        schemas.push((schema, trip.own(held)));
    }
    let note = changes
        .first()
        .and_then(|change| change.note.clone())
        .filter(|_| part.statement.is_definition());
    Asked {
        along: definition
            .dropped
            .as_ref()
            .map(|(kind, names)| trip.own(dependents::of_others(kind, names))),
        definition,
        action: note.unwrap_or_else(|| part.statement.word.to_uppercase()),
        tables,
        schemas,
    }
}

pub fn read(part: &Part, asked: Asked, answers: &mut Answers) -> Result<Shown, Fault> {
    let (mut shown, mut headlines) = (
        Shown::unmeasured(&part.statement, String::new()),
        Vec::new(),
    );
    let (
        Asked {
            definition, action, ..
        },
        mut bytes,
    ) = (&asked, 0);
    for name in &definition.referenced {
        shown.details += &format!(
            "Lock on {}: {}.\n",
            name.name,
            Lock::ShareRowExclusive.words()
        );
    }
    if let Some(ticket) = asked.along {
        let along = answers.take(ticket)?.rows;
        let first = along.first().map(|row| {
            format!(
                ", and drops with it {}, among them {}",
                count(along.len(), "object"),
                row.text(0)
            )
        });
        shown.headline.extend(first.filter(|_| definition.cascades));
        list_dependents(part, definition, "it", &along, &mut shown)?;
    }
    for (schema, ticket) in &asked.schemas {
        let held = answers.take(*ticket)?.rows;
        let (mut names, sum): (Vec<&str>, u64) = (
            held.iter().map(|row| row.text(0)).collect(),
            held.iter().map(|row| row.number(1)).sum(),
        );
        shown.details.extend(
            held.iter()
                .take(30)
                .map(|row| format!("- {} ({})\n", row.text(0), size(row.number(1)))),
        );
        names.sort_unstable();
        shown.fingerprint += &names.join(",");
        bytes += sum;
        headlines.push(format!(
            "{action} {schema}, which holds {} ({})",
            count(held.len(), "table"),
            size(sum)
        ));
    }
    for table in &asked.tables {
        headlines.push(read_table(
            part, definition, action, table, &mut shown, answers,
        )?);
        bytes += table.subject.bytes;
    }
    if headlines.is_empty() {
        return Ok(shown);
    }
    let has_unknown = asked
        .tables
        .iter()
        .any(|table| table.subject.is_table && !table.subject.is_readable)
        && part.statement.word != "alter";
    Ok(Shown {
        headline: headlines.join("; "),
        amount: Amount {
            table_bytes: Some(bytes),
            has_unknown,
            ..Amount::default()
        },
        ..shown
    })
}

fn read_table(
    part: &Part,
    definition: &Definition,
    action: &str,
    table: &AskedTable,
    shown: &mut Shown,
    answers: &mut Answers,
) -> Result<String, Fault> {
    let (subject, word, mut cost) = (
        &table.subject,
        part.statement.word.as_str(),
        Cost::CatalogOnly,
    );
    let name = &subject.name.name;
    for (work, ticket) in definition.work.iter().zip(&table.work) {
        let answer = match ticket.map(|ticket| answers.take(ticket)).transpose() {
            Err(failure) if failure.code() == "42704" => {
                return Err(Fault::Invalid(Fault::from(failure).to_string()));
            }
            answer => answer?,
        };
        cost = cost.max(rewrite::cost(work, answer.as_ref()));
    }
    shown.details += &format!("Lock on {name}: {}.\n", definition.lock.words());
    if subject.is_table && !["drop", "truncate"].contains(&word) {
        shown.details += &format!("{}\n", cost.words());
    }
    let holders = answers.take(table.holders)?.rows;
    if !holders.is_empty() {
        let others = if definition.lock > Lock::ShareUpdateExclusive {
            ", and others queue behind it meanwhile"
        } else {
            ""
        };
        shown.details += &format!(
            "It must wait for {} on {name}{others}:\n{}",
            count(holders.len(), "session"),
            sessions::table(&holders)
        );
    }
    for row in table
        .also_locked
        .map(|ticket| answers.take(ticket))
        .transpose()?
        .iter()
        .flat_map(|answer| &answer.rows)
        .take(30)
    {
        shown.details += &format!("Lock on {}: {}.\n", row.text(0), definition.lock.words());
    }
    shown.fingerprint += &format!("{}:{cost:?};", subject.oid);
    if let Some(ticket) = table.dependents {
        list_dependents(part, definition, name, &answers.take(ticket)?.rows, shown)?;
    }

    let mut lost = String::new();
    for (column, default) in &subject.dropped {
        let asked = table
            .losses
            .iter()
            .find(|(own, ..)| own.as_ref() == Some(column));
        lost += &format!(", and drops its column {column}");
        if asked.is_none() {
            lost += " with an unknown number of values";
        } else if default.is_some() {
            shown.details += &format!(
                "The count of values in {column} leaves out those that equal its default.\n"
            );
        }
        if let Some((_, ticket, query)) = asked {
            let answer = answers.take(*ticket)?;
            lost += &format!(
                " with {}",
                count(answer.rows.first().map_or(0, |row| row.number(1)), "value")
            );
            bind(shown, part, subject, query, answer.value());
        }
    }
    for (_, ticket, query) in table.losses.iter().filter(|(column, ..)| column.is_none()) {
        bind(shown, part, subject, query, answers.take(*ticket)?.value());
    }
    let rows = match table.rows {
        _ if part.standing >= Standing::Dependent && subject.is_table && word != "alter" => {
            "its rows depend on the earlier statements, ".into()
        }
        Some(ticket) => table_size(&answers.take(ticket)?) + ", ",
        None if subject.is_table => "an unknown number of rows, ".into(),
        None => String::new(),
    };
    let verb = match word {
        "drop"
            if part
                .statement
                .changes
                .iter()
                .all(|change| change.verb == Verb::Delete) =>
        {
            action.to_lowercase().replacen("drop", "drops", 1)
        }
        "truncate" => "empties".into(),
        _ => format!("runs {action} on"),
    };
    let (cascade, rewrites) = (
        if subject.is_named { "" } else { " by cascade" },
        if cost == Cost::Rewrite {
            ", and rewrites it"
        } else {
            ""
        },
    );
    Ok(format!(
        "{verb} {name}{cascade} ({rows}{}){rewrites}{lost}",
        size(subject.bytes)
    ))
}

fn bind(shown: &mut Shown, part: &Part, subject: &Subject, query: &str, value: &str) {
    // A materialized view cannot be locked by name, and nobody writes to it.
    let is_stored_query = part
        .facts
        .relations
        .get(&subject.oid)
        .is_some_and(|table| table.definition.is_some());
    let lock = (!is_stored_query)
        .then(|| format!("LOCK TABLE {} IN ACCESS EXCLUSIVE MODE", subject.name.sql()));
    shown.promise.bindings.push(Binding {
        lock,
        query: query.into(),
        value: value.into(),
    });
}

fn list_dependents(
    part: &Part,
    definition: &Definition,
    name: &str,
    dependents: &[Row],
    shown: &mut Shown,
) -> Result<(), Fault> {
    let lines: String = dependents
        .iter()
        .take(30)
        .map(|row| format!("Depends on {name}: {}\n", row.text(0)))
        .collect();
    // Among several objects, or after other statements, what depends on one may be gone too.
    let is_alone =
        part.statement.word == "drop" && !part.statement.text.contains(',') && part.is_first;
    if is_alone && !definition.cascades && !dependents.is_empty() {
        return Err(Fault::Invalid(format!(
            "ERROR 2BP01: cannot drop {name} because other objects depend on it\n{lines}HINT: Use DROP ... CASCADE to drop the dependent objects too."
        )));
    }
    shown.details += &lines;
    shown
        .details
        .extend((dependents.len() > 30).then(|| format!("and {} more\n", dependents.len() - 30)));
    shown
        .fingerprint
        .extend(dependents.iter().map(|row| row.text(0)));
    Ok(())
}
