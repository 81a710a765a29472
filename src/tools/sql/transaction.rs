//! All of a change but its commit, in one trip: check the catalog, check what was shown, copy, run, copy again.

use std::collections::HashSet;

use super::census::{MOST_BYTES, MOST_ROWS};
use super::grid::View;
use super::images::Identity;
use super::knowledge::Checks;
use super::pairs::{Copies, Followed, Pairs, returning};
use super::pool::{Isolation, Lease, RESET};
use super::read::add_statement;
use super::rows::RowChange;
use super::script::{Part, Script};
use super::trip::{Answer, Answers, Room, Ticket, Trip, assertion};
use crate::classify::sql::lex::quote_text;
use crate::effect::text::count;
use crate::gate::{Fault, Permit, check_cap};

/// Leaves nothing in a session that a pooler may hand to someone else.
const TIDY: &str = "CLOSE ALL; UNLISTEN *; SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DEALLOCATE ALL";
/// The rows that this transaction has written, by any way.
const ROWS_WRITTEN: &str = "SELECT sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)) FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384";

/// A transaction that is ready to commit.
pub struct Done {
    pub results: Vec<String>,
    /// For each statement. `None` if some could not be journaled.
    pub pairs: Option<Vec<Pairs>>,
    pub database: Identity,
    pub transaction: Option<u64>,
}

/// The steps of one statement.
struct Steps {
    /// Under a cap: the count of each arm beforehand, and the rows written before and after.
    counts: Vec<Ticket>,
    written: Option<(Ticket, Ticket)>,
    copies: Option<Copies>,
    own: Ticket,
    has_appended: bool,
}

fn is_journaled(script: &Script) -> Result<bool, Fault> {
    for part in &script.parts {
        if part.is_opaque()
            || part
                .promise
                .as_ref()
                .is_some_and(|promise| !promise.is_journaled)
        {
            return Ok(false);
        }
        for change in &part.changes {
            // Whether cascades bring an obstacle shows only once their rows are known.
            let is_explained_insert =
                part.statement.explained.is_some() && change.clauses.source().is_some();
            if is_explained_insert
                || change
                    .obstacle(&part.facts.schema, Some(&Default::default()))?
                    .is_some()
            {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether all rows that the call replaces can be locked first, so that it can do without one snapshot.
pub fn can_lock(script: &Script) -> bool {
    let can = |part: &Part, change: &RowChange| {
        !change.is_upsert()
            || (change.has_known_rows()
                && part
                    .facts
                    .schema
                    .table(change.table)
                    .is_ok_and(|table| !table.is_partitioned))
    };
    script
        .parts
        .iter()
        .all(|part| part.changes.iter().all(|change| can(part, change)))
}

fn lock_rows(trip: &mut Trip, part: &Part) -> Result<(), Fault> {
    for change in part.changes.iter().filter(|change| change.has_known_rows()) {
        trip.derived(&change.lock_query(&part.facts.schema)?);
    }
    Ok(())
}

/// Before anything has run, each preview's queries must give what they gave then.
fn check_promises(
    trip: &mut Trip,
    script: &Script,
    locks: bool,
    lease: &Lease,
) -> Result<Vec<Ticket>, Fault> {
    let mut tickets = Vec::new();
    for part in &script.parts {
        let Some(promise) = part
            .promise
            .as_ref()
            .filter(|promise| !promise.bindings.is_empty())
        else {
            continue;
        };
        for setting in &part.facts.settings {
            trip.derived(setting);
        }
        if locks {
            lock_rows(trip, part)?;
        }
        for binding in &promise.bindings {
            if let Some(lock) = &binding.lock {
                trip.own(lock);
            }
            let is_same = format!(
                "(SELECT halfhalt_value FROM ({}) halfhalt_now (halfhalt_value)) = {}",
                binding.query,
                quote_text(&binding.value)
            );
            tickets.push(trip.derived(&assertion(
                &is_same,
                "the rows have changed since they were shown",
            )));
        }
        // Rolling back to a savepoint would give up the locks.
        if !part.facts.settings.is_empty() {
            trip.own(format!(
                "{RESET}; {}; SET LOCAL jit = off",
                lease.limits("LOCAL", script.pool.seconds())
            ));
        }
    }
    Ok(tickets)
}

fn add_part(
    trip: &mut Trip,
    part: &Part,
    is_journaled: bool,
    locks: bool,
    room: Room,
    max_rows: Option<u64>,
) -> Result<Steps, Fault> {
    if locks {
        lock_rows(trip, part)?;
    }
    let mut counts = Vec::new();
    if let Some(most) = max_rows {
        if part.statement.word == "truncate" {
            return Err(Fault::Capped("a rule caps the rows that one statement may touch, and TRUNCATE does not count them.".into()));
        }
        for change in part.changes.iter().filter(|change| {
            change
                .clauses
                .source()
                .is_none_or(|source| !source.may_conflict)
        }) {
            let Some(query) = change.count_query(&part.facts.schema)? else {
                continue;
            };
            counts.push(trip.derived(&format!("SELECT pg_catalog.set_config('halfhalt.rows', rows::text, true) FROM ({query}) halfhalt_now (mark, rows)")));
            trip.own(assertion(
                &format!("current_setting('halfhalt.rows')::numeric <= {most}"),
                "more rows than a rule allows",
            ));
        }
    }
    let before = max_rows.map(|_| trip.own(ROWS_WRITTEN));
    let mut copies = (is_journaled && !part.changes.is_empty())
        .then(|| Copies::before(trip, part))
        .transpose()?;
    let appended = returning(part, locks)?.filter(|_| is_journaled);
    let own = match &appended {
        Some(columns) => trip.statement(
            "",
            &part.statement.text,
            columns,
            Room {
                rows: MOST_ROWS,
                bytes: 2 * MOST_BYTES as usize,
            },
        ),
        None => add_statement(trip, part, room),
    };
    if let Some(copies) = &mut copies {
        copies.after(trip, part)?;
    }
    Ok(Steps {
        counts,
        written: before.map(|before| (before, trip.own(ROWS_WRITTEN))),
        copies,
        own,
        has_appended: appended.is_some(),
    })
}

pub async fn run(
    script: &Script,
    views: &[View],
    isolation: Isolation,
    lease: &Lease,
    permit: &Permit,
) -> Result<Done, Fault> {
    let (mut trip, locks, is_journaled) = (
        Trip::default(),
        isolation == Isolation::Latest,
        is_journaled(script)?,
    );
    let room = Room {
        rows: script.pool.settings.most_rows().into(),
        bytes: permit.context.room(),
    };
    let identity = Identity::ask(&mut trip);
    trip.own(lease.begin_writing(isolation, permit)?);
    let checks = Checks::add(&mut trip, &script.facts, lease);
    let promises = check_promises(&mut trip, script, locks, lease)?;
    let mut all = Vec::new();
    for part in &script.parts {
        all.push(add_part(
            &mut trip,
            part,
            is_journaled,
            locks,
            room,
            permit.max_rows,
        )?);
    }
    let mut end =
        "SET CONSTRAINTS ALL IMMEDIATE; SELECT pg_catalog.txid_current_if_assigned()".to_owned();
    let is_opaque = script.parts.iter().any(Part::is_opaque);
    if is_opaque
        || script
            .parts
            .iter()
            .any(|part| part.statement.setting.is_some())
    {
        end += &format!("; {RESET}; {}", if is_opaque { TIDY } else { "" });
    }
    let end = trip.own(end);

    let mut answers = lease.send(trip).await?;
    let database = Identity::read(identity, &mut answers, &script.pool)?;
    checks.confirm(&mut answers, lease)?;
    if promises.iter().any(|ticket| {
        answers
            .failure(*ticket)
            .is_some_and(|failure| failure.is_assertion(*ticket))
    }) {
        return Err(Fault::Stale(
            "the rows have changed since they were shown".into(),
        ));
    }
    let (mut results, mut pairs, mut written) =
        (Vec::new(), is_journaled.then(Vec::new), HashSet::new());
    for ((part, steps), view) in script.parts.iter().zip(all).zip(views) {
        let result = check_result(script, part, &steps, &mut answers, permit.max_rows)?;
        let followed = match steps.copies.as_ref().filter(|_| pairs.is_some()) {
            Some(copies) => copies.follow(part, &result, &mut answers, &mut written)?,
            None => Followed::Pairs(Pairs::new()),
        };
        match followed {
            Followed::Pairs(own) => {
                if let Some(pairs) = &mut pairs {
                    pairs.push(own);
                }
            }
            Followed::OtherRows if locks => {
                return Err(Fault::Stale(
                    "another transaction changed the same rows meanwhile".into(),
                ));
            }
            Followed::OtherRows => {
                return Err(Fault::Failed("Nothing was changed: the statement picks other rows each time, so it can be neither shown nor undone. Select the keys first, then name them.".into()));
            }
            Followed::Obstacle(cause)
                if part
                    .promise
                    .as_ref()
                    .is_some_and(|promise| promise.is_undoable) =>
            {
                return Err(Fault::Failed(format!(
                    "Nothing was changed: it could not be undone as promised, because {cause}. Send its parts in separate calls, or leave it to the user."
                )));
            }
            Followed::Obstacle(_) => pairs = None,
        }
        let view = View {
            appended: if steps.has_appended { 2 } else { 0 },
            masked: view.masked.clone(),
            ..*view
        };
        results.push(tagged(
            part,
            result.affected,
            view.grid(&result, room.rows, room.bytes),
        ));
    }
    let last = answers.take(end).map_err(|failure| {
        script.parts.last().map_or(failure.clone().into(), |part| {
            script.explain(part, &failure)
        })
    })?;
    Ok(Done {
        results,
        pairs,
        database,
        transaction: last.value().parse().ok(),
    })
}

/// The statement's own answer, if it has kept within the cap and within what was shown.
fn check_result(
    script: &Script,
    part: &Part,
    steps: &Steps,
    answers: &mut Answers,
    max_rows: Option<u64>,
) -> Result<Answer, Fault> {
    for ticket in &steps.counts {
        check_cap(
            answers
                .take(*ticket)
                .map_err(|failure| script.explain(part, &failure))?
                .number(),
            max_rows,
        )?;
    }
    let result = answers
        .take(steps.own)
        .map_err(|failure| script.explain(part, &failure))?;
    let affected = if part.statement.has_plan() && !part.statement.is_query {
        result.affected
    } else {
        0
    };
    if let Some((before, after)) = steps.written {
        check_cap(
            answers
                .take(after)?
                .number()
                .saturating_sub(answers.take(before)?.number())
                .max(affected),
            max_rows,
        )?;
    }
    if part
        .promise
        .as_ref()
        .and_then(|promise| promise.rows)
        .is_some_and(|shown| affected > shown)
    {
        return Err(Fault::Stale(
            "it would take more rows than were shown".into(),
        ));
    }
    Ok(result)
}

fn tagged(part: &Part, affected: u64, grid: Option<String>) -> String {
    let (statement, word) = (&part.statement, part.statement.word.to_uppercase());
    let tag = match statement
        .changes
        .first()
        .and_then(|change| change.note.clone())
    {
        _ if statement.is_query => return grid.unwrap_or(word),
        _ if ["insert", "update", "delete", "merge"].contains(&statement.word.as_str()) => {
            format!("{word} {affected}")
        }
        _ if statement.word == "with" => format!("Done: {}", count(affected, "row")),
        Some(note) if note.starts_with(&word) && !note.contains(char::is_lowercase) => note,
        _ => word,
    };
    grid.map_or(tag.clone(), |grid| format!("{tag}\n{grid}"))
}
