//! Running a change: its transaction, then the journal, and only then the commit.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::errors::is_state;
use super::images::{BACKEND, Images, StatementImage, TableImage};
use super::pool::{Isolation, Lease};
use super::script::{Part, Script};
use super::transaction::{self, Done};
use super::trip::Trip;
use super::{alone, read};
use crate::gate::{Context, Fault, Output, Permit, TargetError, blocking};
use crate::store::journal::Blobs;

/// How often a call is tried while other transactions get in between.
const ATTEMPTS: usize = 4;

pub async fn write(script: &Script, permit: &Permit) -> Result<Output, Fault> {
    let context = &permit.context;
    let views = context
        .unless_stopped(script.pool.in_time(1, read::views(script, context)))
        .await?;
    let lease = context.unless_stopped(script.lease(context)).await?;
    let only = script
        .parts
        .first()
        .zip(views.first())
        .filter(|_| script.parts.len() == 1);
    if let Some((part, view)) = only.filter(|(part, _)| alone::commits(part)) {
        return alone::run(script, part, view, lease, permit).await;
    }
    let is_opaque = script.parts.iter().any(Part::is_opaque);
    let follows_rows = script.parts.iter().any(|part| !part.changes.is_empty());
    let (mut isolation, mut attempt) = (
        if follows_rows {
            Isolation::OneSnapshot
        } else {
            Isolation::Usual
        },
        0,
    );
    let (done, notices) = loop {
        attempt += 1;
        let work = transaction::run(script, &views, isolation, &lease, permit);
        let done = context
            .unless_stopped(script.pool.in_time(script.parts.len() * 3, work))
            .await;
        let notices = read::shown_notices(script, &lease, context)?;
        let fault = match done {
            Ok(done) => break (done, notices),
            Err(
                fault @ (Fault::Stopped(_)
                | Fault::Target(TargetError::NoAnswer | TargetError::Disconnected, _)),
            ) => return Err(fault),
            Err(fault) => fault,
        };
        lease.rows("ROLLBACK").await?;
        let needs_no_transaction = is_state(&fault, &SqlState::ACTIVE_SQL_TRANSACTION)
            || is_state(&fault, &SqlState::INVALID_TRANSACTION_TERMINATION);
        let has_clashed = is_state(&fault, &SqlState::T_R_SERIALIZATION_FAILURE)
            || is_state(&fault, &SqlState::T_R_DEADLOCK_DETECTED);
        if let Some((part, view)) = only.filter(|_| needs_no_transaction) {
            return alone::run(script, part, view, lease, permit).await;
        } else if has_clashed && !is_opaque && attempt < ATTEMPTS {
            // Someone changed one of the rows, perhaps only in another column. With the rows locked, nobody can.
            if transaction::can_lock(script) {
                isolation = Isolation::Latest;
            }
            continue;
        }
        if is_opaque {
            lease.close()
        } else {
            lease.release()
        }
        return Err(match fault {
            _ if has_clashed => {
                Fault::Stale("another transaction changed the same rows meanwhile".into())
            }
            Fault::Target(error, text) if needs_no_transaction => Fault::Target(
                error,
                format!("{text}\nNothing was changed. Send that statement in a call of its own."),
            ),
            fault => fault,
        });
    };

    let results = done.results.join("\n\n");
    let saved = journal(script, done, permit).await?;
    match commit(&lease, context).await {
        Ok(()) => {}
        Err(fault @ Fault::Unknown(_)) => return Err(fault),
        Err(fault) => {
            saved.map(Blobs::discard).transpose()?;
            return Err(fault);
        }
    }
    // The change is made, so a signal can now only bear on what follows.
    let late = read::shown_notices(script, &lease, context).unwrap_or_else(|_| String::new());
    if is_opaque {
        lease.close()
    } else {
        lease.release()
    }
    Ok(format!("{results}\n{notices}{late}")
        .trim_end()
        .to_owned()
        .into())
}

/// Makes the images durable, if there are any.
async fn journal(script: &Script, done: Done, permit: &Permit) -> Result<Option<Blobs>, Fault> {
    let Some(all) = done
        .pairs
        .filter(|all| all.iter().any(|pairs| !pairs.is_empty()))
    else {
        return Ok(None);
    };
    let mut images = Images {
        database: Some(done.database),
        transaction: done.transaction,
        statements: Vec::new(),
    };
    let mut draft = permit.journal()?;
    for (part, pairs) in script
        .parts
        .iter()
        .zip(all)
        .filter(|(_, pairs)| !pairs.is_empty())
    {
        let mut tables = Vec::new();
        for (oid, pairs) in pairs {
            // A row that several foreign keys reach is kept under one of its table's names.
            let set: BTreeSet<&String> = part
                .changes
                .iter()
                .flat_map(|change| &change.reach)
                .flat_map(|(_, fate)| fate.columns())
                .collect();
            let shape = part.facts.schema.table(oid)?.shape.clone();
            let set = shape
                .columns
                .iter()
                .filter(|column| set.contains(column))
                .cloned()
                .collect();
            tables.push(TableImage {
                shape,
                set: Some(set),
                pairs: draft.keep_values(&pairs)?,
            });
        }
        images.statements.push(StatementImage {
            settings: part.facts.settings.clone(),
            tables,
        });
    }
    blocking(move || Ok(Some(draft.finish(BACKEND, &images)?))).await
}

/// Only an error from the server means that nothing was committed.
pub async fn commit(lease: &Lease, context: &Context) -> Result<(), Fault> {
    context.check_stop()?;
    let mut trip = Trip::default();
    let ticket = trip.own("COMMIT");
    let limit = Duration::from_secs(lease.pool.seconds() + 15);
    let sent = context
        .stop
        .run_until_cancelled(tokio::time::timeout(limit, lease.send(trip)))
        .await;
    match sent
        .and_then(Result::ok)
        .and_then(Result::ok)
        .map(|mut answers| answers.take(ticket))
    {
        Some(Ok(_)) => Ok(()),
        Some(Err(failure))
            if failure
                .reported()
                .is_some_and(|error| error.severity() == "ERROR") =>
        {
            Err(failure.into())
        }
        Some(Err(_)) | None => Err(Fault::Unknown(
            "the database did not confirm the commit".into(),
        )),
    }
}
