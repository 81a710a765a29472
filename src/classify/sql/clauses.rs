//! The clauses of an INSERT, UPDATE, DELETE or MERGE, in the agent's own words, from which queries for its rows are
//! made.

use super::lex::{
    self, Token, bracket, is_at, items, quote_name, skip, skip_words, split, text_of,
};
use super::names::Name;

/// One kind of change to rows. An upsert and a MERGE have several.
#[derive(Clone, Debug, Default)]
pub struct Clauses {
    /// The WITH list, or nothing.
    pub with: String,
    /// The table with its `ONLY` and alias.
    pub table: String,
    /// How the other clauses refer to it.
    pub alias: String,
    pub action: RowAction,
    /// Each column that is set, with its new value where that is one expression.
    pub set: Vec<(String, Option<String>)>,
    /// The other tables, with a comma before them.
    pub others: String,
    pub filter: String,
    pub returns: bool,
}

#[derive(Clone, Debug, Default)]
pub enum RowAction {
    Insert(Source),
    #[default]
    Update,
    /// The `DO UPDATE` of an upsert.
    Replace(Source, ConflictTarget),
    Delete,
}

/// Where new rows come from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Empty where the statement names none.
    pub columns: Vec<String>,
    /// A query for the rows, with NULL for each `DEFAULT`.
    pub query: String,
    /// How many rows a plain VALUES lists.
    pub listed: Option<usize>,
    /// The places in a row at which `DEFAULT` stands.
    pub defaults: Vec<usize>,
    pub may_conflict: bool,
    /// For MERGE, a condition that the table's rows meet if they match one of the source.
    pub matches: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ConflictTarget {
    /// The expressions of a unique index, and its condition.
    Index(Vec<String>, String),
    Constraint(String),
}

impl Clauses {
    /// `None` if the statement is not understood in full.
    pub fn of(sql: &str) -> Option<Vec<Self>> {
        let sql = &without_locks(sql)?;
        let tokens = lex::tokens(sql).ok()?;
        let (with, statement) = split(&tokens, "insert update delete merge");
        let (statement, returning) = split(statement, "returning");
        let (verb, rest) = statement.split_first()?;
        let rest = skip(rest, usize::from(!verb.is("update")));
        let (name, after) = Name::read(skip_words(rest, "only"))?;
        let (alias, after) = match skip_words(after, "*") {
            [word, alias, after @ ..] if word.is("as") => (&alias.value, after),
            [alias, after @ ..]
                if alias.is_name() && !verb.is("insert") && !alias.is_any("set using where") =>
            {
                (&alias.value, after)
            }
            after => (&name.name, after),
        };
        let common = Self {
            with: text_of(sql, with).into(),
            table: text_of(sql, rest.split_at(rest.len() - after.len()).0).into(),
            alias: quote_name(alias),
            returns: !returning.is_empty(),
            ..Self::default()
        };
        match verb.value.as_str() {
            "insert" => common.insert(sql, after),
            "merge" => common.merge(sql, after),
            _ => {
                let (before, filter) = split(after, "where");
                let (set, others) = split(before, if verb.is("update") { "from" } else { "using" });
                Some(vec![Self {
                    action: if verb.is("update") {
                        RowAction::Update
                    } else {
                        RowAction::Delete
                    },
                    set: assignments(sql, set),
                    others: others.get(1..).map_or(String::new(), |tables| {
                        format!(", {}", text_of(sql, tables))
                    }),
                    filter: condition(sql, filter),
                    ..common
                }])
            }
        }
    }

    fn insert(self, sql: &str, tokens: &[Token]) -> Option<Vec<Self>> {
        let is_conflict = |pair: &[Token]| matches!(pair, [on, conflict] if on.depth == 0 && on.is("on") && conflict.is("conflict"));
        let (rows, conflict) = tokens.split_at(
            tokens
                .windows(2)
                .position(is_conflict)
                .unwrap_or(tokens.len()),
        );
        let source = Source {
            may_conflict: !conflict.is_empty(),
            ..Source::of(sql, rows)?
        };
        let mut arms = vec![Self {
            action: RowAction::Insert(source.clone()),
            ..self.clone()
        }];
        let (target, action) = split(skip(conflict, 2), "do");
        if is_at(action, 1, "update") {
            let target = match bracket(target) {
                Some((keys, partial)) => ConflictTarget::Index(
                    items(keys)
                        .iter()
                        .map(|key| text_of(sql, key).into())
                        .collect(),
                    condition(sql, partial),
                ),
                None => ConflictTarget::Constraint(target.get(2)?.value.clone()),
            };
            let (set, filter) = split(skip(action, 2), "where");
            arms.push(Self {
                action: RowAction::Replace(source, target),
                set: assignments(sql, set),
                filter: condition(sql, filter),
                ..self
            });
        }
        Some(arms)
    }

    /// A row takes the first WHEN of its kind whose condition holds.
    fn merge(self, sql: &str, tokens: &[Token]) -> Option<Vec<Self>> {
        let (head, mut rest) = split(skip(tokens, 1), "when");
        // The source may be a join, with an ON of its own.
        let (source, on) = head.split_at(
            head.iter()
                .rposition(|token| token.depth == 0 && token.is("on"))?,
        );
        let (source, on) = (text_of(sql, source), condition(sql, on));
        let matches = format!("EXISTS (SELECT FROM {source} WHERE {on})");
        let mut matched = format!("({on})");
        let mut only_in_target = format!("NOT {matches}");
        let mut only_in_source = format!("NOT EXISTS (SELECT FROM {} WHERE {on})", self.table);
        let mut arms = Vec::new();
        while !rest.is_empty() {
            let (clause, next) = split(skip(rest, 1), "when");
            rest = next;
            let (test, action) = split(clause, "then");
            let (kind, own) = split(test, "and");
            let (left, others) = match (is_at(kind, 0, "matched"), is_at(kind, 3, "source")) {
                (true, _) => (&mut matched, format!(", {source}")),
                (false, true) => (&mut only_in_target, String::new()),
                (false, false) => (&mut only_in_source, String::new()),
            };
            let own = condition(sql, own);
            let filter = format!("{left} AND ({own})");
            *left += &format!(" AND ({own}) IS NOT TRUE");
            let (action, set) = match action.get(1)?.value.as_str() {
                "do" => continue,
                "delete" => (RowAction::Delete, Vec::new()),
                "update" => (RowAction::Update, assignments(sql, skip(action, 2))),
                "insert" => {
                    let row = Source::of(sql, skip(action, 2))?;
                    let query = format!(
                        "SELECT halfhalt_new.* FROM {source}, LATERAL ({}) halfhalt_new WHERE {filter}",
                        row.query
                    );
                    (
                        RowAction::Insert(Source {
                            query,
                            listed: None,
                            matches: Some(matches.clone()),
                            ..row
                        }),
                        Vec::new(),
                    )
                }
                _ => return None,
            };
            arms.push(Self {
                action,
                set,
                others,
                filter,
                ..self.clone()
            });
        }
        Some(arms).filter(|arms| !arms.is_empty())
    }

    /// A query for these columns of the rows that an UPDATE or DELETE takes.
    pub fn select(&self, columns: &str) -> String {
        format!(
            "{} SELECT {columns} FROM {}{} WHERE ({})",
            self.with, self.table, self.others, self.filter
        )
    }

    pub fn set_columns(&self) -> Vec<String> {
        self.set.iter().map(|(column, _)| column.clone()).collect()
    }

    pub fn source(&self) -> Option<&Source> {
        match &self.action {
            RowAction::Insert(source) | RowAction::Replace(source, _) => Some(source),
            RowAction::Update | RowAction::Delete => None,
        }
    }

    /// All the text that can yield rows or values, other than the table's own.
    pub fn inputs(&self) -> String {
        format!(
            "{} {} {}",
            self.with,
            self.others,
            self.source().map_or("", |source| &source.query)
        )
    }
}

impl Source {
    fn of(sql: &str, tokens: &[Token]) -> Option<Self> {
        let (columns, rows) = match bracket(tokens) {
            Some((columns, rows)) if !is_at(columns, 0, "select with values table (") => {
                (columns, rows)
            }
            _ => (&[][..], tokens),
        };
        let rows = skip(rows, if rows.first()?.is("overriding") { 3 } else { 0 });
        let mut source = Self {
            columns: items(columns)
                .iter()
                .filter_map(|column| Some(column.first()?.value.clone()))
                .collect(),
            query: text_of(sql, rows).into(),
            ..Self::default()
        };
        if is_at(rows, 0, "default") {
            (source.query, source.listed) = ("SELECT".into(), Some(1));
        } else if is_at(rows, 0, "values")
            && skip(rows, 1)
                .iter()
                .all(|token| token.depth > 0 || token.is_any("( ) ,"))
        {
            let mut listed = Vec::new();
            for row in items(skip(rows, 1)) {
                let mut values = Vec::new();
                for (place, value) in items(bracket(row)?.0).into_iter().enumerate() {
                    let is_default = is_at(value, 0, "default");
                    if is_default && !source.defaults.contains(&place) {
                        source.defaults.push(place);
                    }
                    values.push(if is_default {
                        "NULL"
                    } else {
                        text_of(sql, value)
                    });
                }
                listed.push(format!("({})", values.join(", ")));
            }
            (source.query, source.listed) =
                (format!("VALUES {}", listed.join(", ")), Some(listed.len()));
        }
        Some(source)
    }
}

/// Blanks each `FOR UPDATE` that ends a subquery, which a read-only transaction would refuse.
fn without_locks(sql: &str) -> Option<String> {
    let (tokens, mut text) = (lex::tokens(sql).ok()?, sql.to_owned());
    for (index, token) in tokens.iter().enumerate() {
        if token.is("for") && is_at(&tokens, index + 1, "update share no key") {
            let last = skip(&tokens, index)
                .iter()
                .take_while(|next| next.depth >= token.depth && !next.is_any("limit offset fetch"))
                .last()?;
            text.replace_range(
                token.span.start..last.span.end,
                &" ".repeat(last.span.end - token.span.start),
            );
        }
    }
    Some(text)
}

/// What follows the WHERE, ON or AND that the tokens start with.
fn condition(sql: &str, tokens: &[Token]) -> String {
    tokens
        .get(1..)
        .map_or("true", |condition| text_of(sql, condition))
        .into()
}

/// The list after the SET that the tokens start with.
fn assignments(sql: &str, tokens: &[Token]) -> Vec<(String, Option<String>)> {
    let value =
        |value: &[Token]| (!is_at(value, 0, "default")).then(|| text_of(sql, value).to_owned());
    let mut set = Vec::new();
    for assignment in items(skip(tokens, 1)) {
        let (left, right) = split(assignment, "=");
        let right = skip(right, 1);
        let Some((columns, _)) = bracket(left) else {
            // With a subscript or a field, the value is only a part of the column's.
            set.extend(left.first().map(|column| {
                (
                    column.value.clone(),
                    value(right).filter(|_| left.len() == 1),
                )
            }));
            continue;
        };
        let (columns, row) = (
            items(columns),
            bracket(skip_words(right, "row")).map_or(&[][..], |(row, _)| row),
        );
        let places: Vec<String> = (0..columns.len())
            .map(|place| format!("halfhalt_{place}"))
            .collect();
        for (place, column) in columns.iter().enumerate() {
            let new = match is_at(row, 0, "select with") {
                true => Some(format!(
                    "(SELECT halfhalt_{place} FROM ({}) halfhalt_row ({}))",
                    text_of(sql, row),
                    places.join(", ")
                )),
                false => items(row).get(place).and_then(|item| value(item)),
            };
            set.extend(
                column
                    .first()
                    .map(|name| (name.value.clone(), new.filter(|_| column.len() == 1))),
            );
        }
    }
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_arm_of_a_merge_leaves_out_the_rows_of_those_before_it() {
        let sql = "merge into t using s on t.k = s.k when matched and case when s.gone then true end then delete
                   when matched then update set (a, b) = (s.a, default) when not matched then insert (k) values (s.k)";
        let arms = Clauses::of(sql).unwrap();
        assert_eq!(
            arms[0].filter,
            "(t.k = s.k) AND (case when s.gone then true end)"
        );
        assert!(
            arms[1]
                .filter
                .ends_with("then true end) IS NOT TRUE AND (true)")
        );
        assert_eq!(
            arms[1].set,
            [("a".into(), Some("s.a".into())), ("b".into(), None)]
        );
        assert_eq!(arms[2].source().unwrap().columns, ["k"]);
    }

    #[test]
    fn an_upsert_has_an_arm_for_its_conflicts() {
        let arms = Clauses::of("insert into t (a, b) values (1, default), (2, 3) on conflict (lower(a)) do update set b[1] = 2").unwrap();
        assert_eq!(arms[0].source().unwrap().query, "VALUES (1, NULL), (2, 3)");
        assert!(
            matches!(&arms[1].action, RowAction::Replace(_, ConflictTarget::Index(keys, _)) if keys == &["lower(a)"])
        );
        assert_eq!(arms[1].set, [("b".into(), None)]);
    }
}
