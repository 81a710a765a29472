//! A statement that cannot run inside a transaction, such as VACUUM or a procedure that commits.

use std::collections::BTreeSet;

use super::grid::View;
use super::knowledge::Checks;
use super::pool::{Isolation, Lease, RESET};
use super::script::{Part, Script};
use super::trip::{Room, Trip};
use crate::gate::{Fault, Output, Permit};

const INVALID_INDEXES: &str = "SELECT indexrelid::regclass FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid WHERE NOT indisvalid AND relkind = 'i'
  AND indexrelid NOT IN (SELECT index_relid FROM pg_catalog.pg_stat_progress_create_index WHERE index_relid IS NOT NULL)";

/// Whether its text, or that of a procedure that it calls, commits.
pub fn commits(part: &Part) -> bool {
    let says = |word: &str| {
        part.statement
            .text
            .to_lowercase()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(|own| own == word)
    };
    ["call", "do"].contains(&part.statement.word.as_str())
        && (part.facts.commits || says("commit") || says("rollback"))
}

pub async fn run(
    script: &Script,
    part: &Part,
    view: &View,
    lease: Lease,
    permit: &Permit,
) -> Result<Output, Fault> {
    let (context, is_procedure) = (
        &permit.context,
        ["call", "do"].contains(&part.statement.word.as_str()),
    );
    if is_procedure && permit.max_rows.is_some() {
        return Err(Fault::Capped("a rule caps the rows that one statement may touch, and what a procedure commits cannot be counted first.".into()));
    }
    let mut trip = Trip::default();
    trip.own(lease.begin_writing(Isolation::Usual, permit)?);
    let checks = Checks::add(&mut trip, &script.facts, &lease);
    let (parsed, invalid) = (trip.parse(&part.statement.text), trip.own(INVALID_INDEXES));
    trip.own("ROLLBACK");
    let limits = trip.own(lease.limits("SESSION", script.pool.seconds()));
    let mut answers = context
        .unless_stopped(script.pool.in_time(1, lease.send(trip)))
        .await?;
    checks.confirm(&mut answers, &lease)?;
    answers.take(parsed).and(answers.take(limits))?;
    let before: BTreeSet<String> = answers
        .take(invalid)?
        .rows
        .iter()
        .map(|row| row.text(0).into())
        .collect();
    lease.notices(context)?;
    context.check_stop()?;

    let (mut trip, rows) = (Trip::default(), script.pool.settings.most_rows().into());
    let own = trip.parsed_statement(
        &part.statement.text,
        Room {
            rows,
            bytes: context.room(),
        },
    );
    let invalid = trip.own(format!("{RESET}; {INVALID_INDEXES}"));
    let unconfirmed = || {
        Fault::Unknown(
            "the database did not confirm the statement, which runs outside a transaction".into(),
        )
    };
    let mut answers = context
        .unless_stopped(script.pool.in_time(1, lease.send(trip)))
        .await
        .map_err(|_| unconfirmed())?;
    // The change is made, so a signal can now only bear on what follows.
    let notices =
        super::read::shown_notices(script, &lease, context).unwrap_or_else(|_| String::new());
    lease.close();
    let failure = match answers.take(own) {
        Ok(answer) => {
            let grid = view
                .grid(&answer, rows, context.room())
                .map_or(String::new(), |grid| grid + "\n");
            return Ok(
                format!("{}\n{grid}{notices}", part.statement.word.to_uppercase())
                    .trim_end()
                    .to_owned()
                    .into(),
            );
        }
        Err(failure)
            if failure
                .reported()
                .is_some_and(|error| error.severity() == "ERROR") =>
        {
            script.explain(part, &failure)
        }
        Err(_) => return Err(unconfirmed()),
    };
    let mut left: Vec<String> = answers
        .take(invalid)
        .map_err(|_| unconfirmed())?
        .rows
        .iter()
        .map(|row| row.text(0).into())
        .collect();
    left.retain(|index| !before.contains(index));
    Err(match left.first() {
        Some(first) => Fault::Partial(format!(
            "{failure}\nIt has left the invalid index {}. No query uses that, but writes may still pay for it. Remove it with `DROP INDEX CONCURRENTLY {first}` before you try again.",
            left.join(", ")
        )),
        None if is_procedure => Fault::Partial(
            format!("{failure}\nWhat it committed before this error stays.\n{notices}")
                .trim_end()
                .into(),
        ),
        None => failure,
    })
}
