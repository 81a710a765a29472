//! Other sessions in a prompt: those that a statement ends, and those that it must wait for.

use super::script::{Part, Script};
use super::shown::{self, Amount, Shown};
use super::trip::{Answer, Row};
use crate::classify::sql::definition::{Lock, signalled_backends};
use crate::classify::sql::names::{self, Builtin, Name};
use crate::effect::text::count;
use crate::gate::Context;

const MOST_SHOWN: usize = 20;
const TITLES: [&str; 6] = ["pid", "user", "database", "state", "age", "query"];

/// Each row has the columns of `TITLES`, and then what tells this session from a later one with its pid.
fn query(pids: &str, script: &Script, part: &Part, context: &Context) -> String {
    let activity = Name {
        schema: Some("pg_catalog".into()),
        name: "pg_stat_activity".into(),
    };
    let text = if script.may_read(part, &activity, context) {
        "query"
    } else {
        "'(hidden by the policy)'"
    };
    format!(
        "SELECT pid, usename, datname, state, date_trunc('second', clock_timestamp() - coalesce(xact_start, state_change, backend_start)), {text}, backend_start
         FROM pg_catalog.pg_stat_activity WHERE pid <> pg_backend_pid() AND pid IN (SELECT halfhalt_pid::int FROM ({pids}) halfhalt (halfhalt_pid)) ORDER BY pid"
    )
}

pub fn table(rows: &[Row]) -> String {
    let (first, more) = rows.split_at(rows.len().min(MOST_SHOWN));
    shown::table(&TITLES, first, 200)
        + &if more.is_empty() {
            String::new()
        } else {
            format!("and {} more\n", more.len())
        }
}

pub fn holding(oid: u64, wanted: Lock, script: &Script, part: &Part, context: &Context) -> String {
    let holders = format!(
        "SELECT pid FROM pg_catalog.pg_locks WHERE relation = {oid} AND mode ~ '{}' AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())",
        wanted.waits_for()
    );
    query(&holders, script, part, context)
}

/// For a statement whose only side effect is to signal sessions, a query for those, and whether it ends them.
pub fn signalled(script: &Script, part: &Part, context: &Context) -> Option<(String, bool)> {
    let (statement, mentions) = (&part.statement, &part.statement.mentions);
    let acting = mentions
        .calls
        .iter()
        .chain(&mentions.attributes)
        .filter(|name| names::builtin(name) == Some(Builtin::Acts));
    let is_harmless = acting.count() == 1
        && part.facts.concerns.is_empty()
        && statement.changes.is_empty()
        && statement.is_query;
    let (pids, ends) = signalled_backends(&statement.text).filter(|_| is_harmless)?;
    Some((query(&pids, script, part, context), ends))
}

pub fn show(answer: &Answer, ends: bool) -> Shown {
    let sessions = count(answer.rows.len(), "session");
    let who = match answer.rows.as_slice() {
        [only] => format!(
            ": pid {} of {}, {} for {}",
            only.text(0),
            only.text(1),
            only.optional(3).unwrap_or("there"),
            only.optional(4).unwrap_or("an unknown time")
        ),
        _ => String::new(),
    };
    Shown {
        headline: format!(
            "{} {sessions}{who}",
            if ends { "ends" } else { "cancels the query of" }
        ),
        details: table(&answer.rows),
        permanent: Some("what those sessions have not committed is lost".into()),
        fingerprint: answer
            .rows
            .iter()
            .map(|row| format!("{} {};", row.text(0), row.text(6)))
            .collect(),
        amount: Amount {
            sessions: Some(answer.seen),
            ..Amount::default()
        },
        ..Shown::default()
    }
}
