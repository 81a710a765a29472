//! Running statements for their rows, and a call that only reads.

use super::masks::may_be_masked;
use tokio_postgres::types::Type;

use super::cover::Method;
use super::facts::Mask;
use super::grid::View;
use super::knowledge::Checks;
use super::pool::{Isolation, Lease};
use super::script::{Part, Script};
use super::trip::{Answer, Room, Ticket, Trip};
use crate::gate::{Context, Fault, TargetError};

const DECLARE: &str = "DECLARE halfhalt NO SCROLL CURSOR FOR ";
/// A column of these types that a query has computed is shown even then: a person has approved it.
const COUNTS: [Type; 7] = [
    Type::BOOL,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::NUMERIC,
    Type::FLOAT4,
    Type::FLOAT8,
];

/// Adds a statement to a trip. A query goes through a cursor, which caps its rows on the server.
pub fn add_statement(trip: &mut Trip, part: &Part, room: Room) -> Ticket {
    let (before, sql, after) = match &part.cover.method {
        Method::Copies { before, sql } => (before.as_str(), sql.as_str(), ") halfhalt"),
        Method::None | Method::ByOrigin { .. } => ("", part.statement.text.as_str(), ""),
    };
    if !part.statement.is_query {
        return trip.statement(before, sql, after, room);
    }
    let count = room
        .rows
        .checked_add(1)
        .filter(|rows| *rows <= i32::MAX as u64)
        .map_or("ALL".into(), |rows| rows.to_string());
    trip.statement(
        &format!("{DECLARE}{before}"),
        sql,
        &format!("{after}; FETCH {count} FROM halfhalt; CLOSE halfhalt"),
        room,
    )
}

/// How each statement's result is to be shown. Where that goes by the origin of its columns, this asks the server.
pub async fn views(script: &Script, context: &Context) -> Result<Vec<View>, Fault> {
    let mut views = Vec::new();
    for part in &script.parts {
        let masked = match part.cover.method {
            Method::ByOrigin { hides_computed } if !part.statement.is_definition() => {
                Some(Box::pin(masked_by_origin(script, part, hides_computed, context)).await?)
            }
            Method::ByOrigin { .. } | Method::Copies { .. } | Method::None => None,
        };
        views.push(View {
            masked,
            has_passwords: part.cover.has_passwords,
            appended: 0,
        });
    }
    Ok(views)
}

async fn masked_by_origin(
    script: &Script,
    part: &Part,
    hides_computed: bool,
    context: &Context,
) -> Result<Vec<bool>, Fault> {
    let (lease, mut trip) = (script.lease(context).await?, Trip::default());
    let mut last = trip.own(lease.begin_reading(Isolation::Usual));
    for setting in &part.facts.settings {
        last = trip.derived(setting);
    }
    lease.send(trip).await?.take(last)?;
    // If it cannot be described, as after DDL in the same call, all its columns are masked.
    let (mut masked, mut has_own_types) = (Vec::new(), false);
    for column in lease
        .client()
        .prepare(&part.statement.text)
        .await
        .iter()
        .flat_map(|described| described.columns())
    {
        let table = column
            .table_oid()
            .and_then(|oid| part.facts.relations.get(&oid.into()));
        let origin = table.and_then(|table| {
            table
                .columns
                .iter()
                .find(|own| Some(own.number) == column.column_id())
        });
        let is_count = COUNTS.contains(column.type_());
        masked.push(origin.map_or(hides_computed && !is_count, |origin| {
            origin.mask >= Some(Mask::Samples)
        }));
        has_own_types |= Type::from_oid(column.type_().oid()).is_none();
    }
    // The client prepares statements to learn such types, and a pooler would hand those on.
    if has_own_types {
        lease.close()
    } else {
        lease.roll_back().await
    }
    Ok(masked)
}

/// Each statement's answer, and the server's notices.
pub async fn run(
    script: &Script,
    room: Room,
    context: &Context,
) -> Result<(Vec<Answer>, String), Fault> {
    let (lease, mut trip) = (script.lease(context).await?, Trip::default());
    // A cursor is otherwise planned for its first few rows only.
    let begin = trip.own(format!(
        "{}; SET LOCAL cursor_tuple_fraction = 1",
        lease.begin_reading(Isolation::Usual)
    ));
    let checks = Checks::add(&mut trip, &script.facts, &lease);
    let tickets: Vec<Ticket> = script
        .parts
        .iter()
        .map(|part| add_statement(&mut trip, part, room))
        .collect();
    let end = trip.own("ROLLBACK");
    let mut answers = lease.send(trip).await?;
    // The server may have restarted since the connection was last used.
    if let Err(fault @ Fault::Target(TargetError::Disconnected, _)) =
        answers.take(begin).map_err(Fault::from)
    {
        script.pool.forget_idle();
        script.pool.known.lock().clear();
        return Err(Fault::Outdated(fault.to_string()));
    }
    let checked = checks.confirm(&mut answers, &lease);
    let notices = shown_notices(script, &lease, context);
    if answers.take(end).is_ok() {
        lease.release();
    }
    let (notices, ()) = (notices?, checked?);
    let mut results = Vec::new();
    for (part, ticket) in script.parts.iter().zip(tickets) {
        results.push(
            answers
                .take(ticket)
                .map_err(|failure| script.explain(part, &failure))?,
        );
    }
    Ok((results, notices))
}

/// Obeys the signals among the server's notices. The others are shown unless they could quote a masked value.
pub fn shown_notices(script: &Script, lease: &Lease, context: &Context) -> Result<String, Fault> {
    let notices = lease.notices(context)?;
    let may_quote = script.parts.iter().any(|part| {
        part.cover.reaches
            || part
                .facts
                .has_telling_trigger(|column| may_be_masked(column, &script.pool.settings))
    });
    Ok(if may_quote && !notices.is_empty() {
        "NOTICE: left out, as it may quote a masked value\n".into()
    } else {
        notices
    })
}
