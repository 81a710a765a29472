//! The clauses of one INSERT, UPDATE or DELETE, in the agent's own words, from which a query for its rows is made.

use super::lex::{self, Token, quote_name};
use super::names::Name;

#[derive(Clone, Debug, Default)]
pub struct Clauses {
    /// The WITH list, or nothing.
    pub with: String,
    /// The table with its `ONLY` and alias.
    pub table: String,
    /// How the other clauses refer to it.
    pub alias: String,
    /// Each column that is set, with its new value where that is one expression.
    pub set: Vec<(String, Option<String>)>,
    /// The other tables, with a comma before them.
    pub others: String,
    pub filter: String,
    /// For INSERT, the query for its rows, or else how many it lists.
    pub source: Option<Result<String, usize>>,
    pub may_conflict: bool,
    pub returns: bool,
}

impl Clauses {
    pub fn of(sql: &str) -> Option<Self> {
        let tokens = lex::tokens(sql).ok()?;
        let text = |part: &[Token]| {
            part.first()
                .zip(part.last())
                .and_then(|(first, last)| sql.get(first.span.start..last.span.end))
                .unwrap_or_default()
                .to_owned()
        };
        let (with, statement) = split(&tokens, "insert update delete");
        let (statement, returning) = split(statement, "returning");
        let (verb, rest) = statement.split_first()?;
        let rest = rest.get(usize::from(!verb.is("update"))..)?;
        let (name, after) = Name::read(rest.get(usize::from(rest.first()?.is("only"))..)?)?;
        let after = after.get(usize::from(after.first().is_some_and(|next| next.is("*")))..)?;
        let (alias, after) = match after {
            [word, alias, after @ ..] if word.is("as") => (&alias.value, after),
            [alias, after @ ..]
                if alias.is_name() && !verb.is("insert") && !alias.is_any("set using where") =>
            {
                (&alias.value, after)
            }
            _ => (&name.name, after),
        };
        let mut clauses = Self {
            with: text(with),
            table: text(rest.split_at(rest.len() - after.len()).0),
            alias: quote_name(alias),
            returns: !returning.is_empty(),
            filter: "true".into(),
            ..Self::default()
        };
        let assignments = if verb.is("insert") {
            let at = after.windows(2).position(
                |pair| matches!(pair, [on, conflict] if on.depth == 0 && on.is("on") && conflict.is("conflict")),
            );
            let (source, conflict) = after.split_at(at.unwrap_or(after.len()));
            let lists_columns = matches!(source, [open, next, ..] if open.is("(") && !next.is_any("select with values table ("));
            let source = if lists_columns {
                split(source, ")").1.get(1..)?
            } else {
                source
            };
            let source = if source.first()?.is("overriding") {
                source.get(3..)?
            } else {
                source
            };
            let is_list = source.first()?.is_any("values default")
                && source
                    .iter()
                    .skip(1)
                    .all(|token| token.depth > 0 || token.is_any("( ) , values"));
            clauses.source = Some(if is_list {
                Err(source
                    .iter()
                    .filter(|token| token.depth == 0 && token.is("("))
                    .count()
                    .max(1))
            } else {
                Ok(text(source))
            });
            clauses.may_conflict = !conflict.is_empty();
            split(split(conflict, "set").1, "where").0
        } else {
            let (before, filter) = split(after, "where");
            let (assignments, others) =
                split(before, if verb.is("update") { "from" } else { "using" });
            if let Some(condition) = filter.get(1..) {
                clauses.filter = text(condition);
            }
            if let Some(tables) = others.get(1..) {
                clauses.others = format!(", {}", text(tables));
            }
            assignments
        };
        for assignment in assignments
            .get(1..)
            .into_iter()
            .flat_map(|list| list.split(|token| token.depth == 0 && token.is(",")))
        {
            match split(assignment, "=") {
                ([column], [_, value @ ..]) => clauses.set.push((
                    column.value.clone(),
                    Some(text(value)).filter(|_| !matches!(value, [only] if only.is("default"))),
                )),
                (columns, _) => clauses.set.extend(
                    columns
                        .iter()
                        .filter(|token| token.is_name())
                        .map(|column| (column.value.clone(), None)),
                ),
            }
        }
        Some(clauses)
    }

    /// A query for these columns of the rows that the statement takes.
    pub fn select(&self, columns: &str) -> String {
        format!(
            "{} SELECT {columns} FROM {}{} WHERE ({})",
            self.with, self.table, self.others, self.filter
        )
    }
}

/// Splits before the first of these words that stands outside brackets.
fn split<'a>(tokens: &'a [Token], words: &str) -> (&'a [Token], &'a [Token]) {
    let mut is_plain = true;
    // Not in `IS DISTINCT FROM`, and not as a column's name.
    let at = tokens.iter().position(|token| {
        std::mem::replace(&mut is_plain, !token.is_any("distinct ."))
            && token.depth == 0
            && token.is_any(words)
    });
    tokens.split_at(at.unwrap_or(tokens.len()))
}
