//! Putting a call's `params` into its SQL.

use serde_json::Value;

use super::lex::{self, Kind, Token, is_at, is_before, quote_text};
use crate::effect::text::count;

const MOST_BYTES: usize = 16_000_000;

/// A statement whose lists are still parameters, so that the server can say which types it expects there. A list that
/// is bound to a single text would silently match nothing.
#[derive(Clone, Debug)]
pub struct ListCheck {
    pub sql: String,
    /// The agent's number for each parameter of `sql`.
    pub numbers: Vec<usize>,
}

fn plain(value: &Value) -> String {
    let element = |item: &Value| match item {
        Value::Null | Value::Array(_) => plain(item),
        _ => format!(
            "\"{}\"",
            plain(item).replace('\\', "\\\\").replace('"', "\\\"")
        ),
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!(
            "{{{}}}",
            items.iter().map(element).collect::<Vec<_>>().join(",")
        ),
        other => other.to_string(),
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "(NULL)".into(),
        value => format!("({})", quote_text(&plain(value))),
    }
}

/// The SQL for the parameter at `index`, and whether that is a list in a place that may not take one.
fn value_at(tokens: &[Token], index: usize, value: &Value) -> Result<(String, bool), String> {
    let Value::Array(items) = value else {
        return Ok((literal(value), false));
    };
    let is_alone_after = |words| {
        is_before(tokens, index, "(")
            && is_before(tokens, index - 1, words)
            && is_at(tokens, index + 1, ")")
    };
    if is_alone_after("in") {
        if items.is_empty() {
            return Err(
                "IN takes no empty list; write `= ANY($1)`, or `<> ALL($1)` for NOT IN".into(),
            );
        }
        return Ok((
            items.iter().map(literal).collect::<Vec<_>>().join(", "),
            false,
        ));
    }
    if is_at(tokens, index + 1, ":: as")
        && is_at(tokens, index + 2, "json jsonb")
        && !is_at(tokens, index + 3, "[")
    {
        return Ok((format!("({})", quote_text(&value.to_string())), false));
    }
    Ok((literal(value), !is_alone_after("any all some")))
}

/// The text of `tokens` with its parameters put in. With `kept`, doubtful lists stay parameters, and are noted there.
fn put_in(
    sql: &str,
    tokens: &[Token],
    parameters: &[Value],
    mut kept: Option<&mut Vec<usize>>,
) -> Result<String, String> {
    let (mut bound, mut done) = (
        String::new(),
        tokens.first().map_or(0, |first| first.span.start),
    );
    for (index, token) in tokens.iter().enumerate() {
        if token.kind != Kind::Parameter {
            continue;
        }
        let number = number_of(token);
        let value = number.checked_sub(1).and_then(|at| parameters.get(at));
        let value = value.ok_or_else(|| {
            format!(
                "the SQL uses {}, but `params` has {}",
                token.value,
                count(parameters.len(), "value")
            )
        })?;
        let (text, is_doubtful) = value_at(tokens, index, value)?;
        bound += sql.get(done..token.span.start).unwrap_or_default();
        match kept.as_mut().filter(|_| is_doubtful) {
            Some(kept) => {
                kept.push(number);
                bound += &format!("${}", kept.len());
            }
            None => bound += &text,
        }
        done = token.span.end;
        if bound.len() > MOST_BYTES {
            return Err("with its parameters, the SQL is longer than 16 MB".into());
        }
    }
    Ok(bound
        + sql
            .get(done..tokens.last().map_or(0, |last| last.span.end))
            .unwrap_or_default())
}

fn number_of(parameter: &Token) -> usize {
    parameter.value.trim_start_matches('$').parse().unwrap_or(0)
}

/// Puts each parameter in as a quoted literal, which the server types as it would a parameter. What is judged,
/// previewed and run is then one text, and results can come back as text. Also returns a check for each statement.
pub fn bind(
    sql: &str,
    tokens: &[Token],
    parameters: &[Value],
) -> Result<(String, Vec<Option<ListCheck>>), String> {
    let bound = put_in(sql, tokens, parameters, None)?;
    let used = tokens.iter().filter(|token| token.kind == Kind::Parameter);
    if used.map(number_of).max().unwrap_or(0) < parameters.len() {
        return Err(format!(
            "`params` has {}, but the SQL does not use ${}",
            count(parameters.len(), "value"),
            parameters.len()
        ));
    }
    let mut checks = Vec::new();
    for statement in lex::statements(tokens)
        .into_iter()
        .filter(|_| parameters.iter().any(Value::is_array))
    {
        let mut numbers = Vec::new();
        let sql = put_in(sql, statement, parameters, Some(&mut numbers))?;
        checks.push((!numbers.is_empty()).then_some(ListCheck { sql, numbers }));
    }
    Ok((bound, checks))
}
