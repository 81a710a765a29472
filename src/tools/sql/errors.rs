//! The server's errors, in words that name the next step.

use tokio_postgres::error::{ErrorPosition, SqlState};

use crate::gate::signal::{Directive, Signal};
use crate::gate::{Fault, TargetError};
use crate::tools::cause;

/// The parts of an error that would quote masked values.
#[derive(Clone, Copy, Default)]
pub struct Withheld {
    pub message: bool,
    pub detail: bool,
}

pub fn is_state(fault: &Fault, state: &SqlState) -> bool {
    matches!(fault, Fault::Target(TargetError::SqlState(code), _) if code == state.code())
}

/// The server's complaint. `sent` is the agent's statement, and how many characters went before it.
pub fn explain(
    error: &tokio_postgres::Error,
    sent: Option<(&str, usize)>,
    withheld: Withheld,
) -> Fault {
    let Some(error) = error
        .as_db_error()
        .filter(|error| !error.code().code().starts_with("57P"))
    else {
        return Fault::Target(
            TargetError::Disconnected,
            format!(
                "the connection to the database was lost ({}); nothing was committed. Repeat the call to reconnect",
                cause(error)
            ),
        );
    };
    if let Some(signal) = Signal::find(error.message()).filter(|signal| {
        *error.code() == SqlState::RAISE_EXCEPTION && signal.directive >= Directive::Deny
    }) {
        return Fault::Upstream(signal);
    }
    let message = if withheld.message {
        "its message is left out, as it may quote a masked value"
    } else {
        error.message()
    };
    let mut text = format!("ERROR {}: {message}", error.code().code());
    if let (Some(ErrorPosition::Original(position)), Some((sql, skipped))) =
        (error.position(), sent)
    {
        let at = (*position as usize).saturating_sub(skipped + 1);
        let (before, after) = sql.split_at(
            sql.char_indices()
                .nth(at)
                .map_or(sql.len(), |(index, _)| index),
        );
        let start = before.rsplit('\n').next().unwrap_or_default();
        let lead = format!(
            "LINE {}: {}",
            before.matches('\n').count() + 1,
            start
                .split_at(start.ceil_char_boundary(start.len().saturating_sub(60)))
                .1
        );
        text += &format!(
            "\n{lead}{}\n{}^ position {}",
            crate::effect::text::cut(after.lines().next().unwrap_or_default(), 60),
            " ".repeat(lead.chars().count()),
            at + 1
        );
    }
    if let Some(detail) = error.detail().filter(|_| !withheld.message) {
        text += &format!(
            "\nDETAIL: {}",
            if withheld.detail {
                "left out, as it quotes a masked value"
            } else {
                detail
            }
        );
    }
    if let Some(hint) = error.hint().filter(|_| !withheld.message) {
        text += &format!("\nHINT: {hint}");
    }
    let failed = |text| Fault::Target(TargetError::SqlState(error.code().code().into()), text);
    match *error.code() {
        SqlState::QUERY_CANCELED => failed(format!(
            "{text}\nNarrow the query, or ask the user to raise statement_seconds or the role's own statement_timeout."
        )),
        SqlState::LOCK_NOT_AVAILABLE => failed(format!(
            "{text}\nAnother transaction holds a lock; pg_stat_activity shows which."
        )),
        SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_COLUMN if error.hint().is_none() => failed(
            format!("{text}\nsql_describe shows the tables and their columns."),
        ),
        _ => failed(text),
    }
}
