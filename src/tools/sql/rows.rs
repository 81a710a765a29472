//! One kind of change to one table's rows, and the queries for the rows that it takes.

use std::collections::BTreeSet;

use super::fate::Fate;
use super::schema::{Schema, Table};
use crate::classify::sql::clauses::{Clauses, ConflictTarget, RowAction, Source};
use crate::classify::sql::lex::{self, quote_name};
use crate::classify::sql::names::{self, Mentions};
use crate::gate::Fault;

/// An INSERT, UPDATE or DELETE, or one arm of an upsert or MERGE, that is understood in full.
pub struct RowChange {
    pub clauses: Clauses,
    pub table: u64,
    pub fate: Fate,
    /// As [`Schema::reach`] gives it.
    pub reach: Vec<(u64, Fate)>,
    /// For the `DO UPDATE` of an upsert, where it can be told which rows conflict.
    conflicts: Option<Conflicts>,
    /// A function or view that it uses goes by the clock or by chance.
    pub has_varying_facts: bool,
}

struct Conflicts {
    /// The proposed rows, with their keys as `halfhalt_key_N`.
    excluded: String,
    /// A condition on the table's own columns.
    condition: String,
}

/// The names in a piece of SQL that has been cut into tokens before.
pub fn words(sql: &str) -> BTreeSet<String> {
    lex::tokens(sql)
        .iter()
        .flat_map(|tokens| lex::names(tokens))
        .cloned()
        .collect()
}

fn conflicts(
    clauses: &Clauses,
    source: &Source,
    target: &ConflictTarget,
    table: &Table,
) -> Option<Conflicts> {
    let (keys, partial) = match target {
        ConflictTarget::Index(keys, partial) => (keys.clone(), partial.as_str()),
        ConflictTarget::Constraint(name) => (
            table
                .unique
                .get(name)?
                .iter()
                .map(|column| quote_name(column))
                .collect(),
            "true",
        ),
    };
    let values: Vec<&str> = clauses
        .set
        .iter()
        .filter_map(|(_, value)| value.as_deref())
        .chain([clauses.filter.as_str()])
        .collect();
    let mut needed = words(&keys.join(" "));
    for three in lex::tokens(&values.join("\n")).ok()?.windows(3) {
        if let [row, dot, column] = three
            && row.is("excluded")
            && dot.is(".")
        {
            needed.insert(column.value.clone());
        }
    }
    let given = if source.columns.is_empty() {
        &table.shape.columns
    } else {
        &source.columns
    };
    let (mut typed, mut width) = (Vec::new(), 1);
    for column in table
        .shape
        .columns
        .iter()
        .filter(|column| needed.contains(*column))
    {
        // What a default will be is not known.
        let place = given
            .iter()
            .position(|name| name == column)
            .filter(|place| !source.defaults.contains(place))?;
        typed.push(format!(
            "{} AS {}",
            table.cast(column, &format!("halfhalt_{place}")),
            quote_name(column)
        ));
        width = width.max(place + 1);
    }
    let places: Vec<String> = (0..width)
        .map(|place| format!("halfhalt_{place}"))
        .collect();
    let (mut named, mut condition) = (String::new(), format!("({partial})"));
    for (number, key) in keys.iter().enumerate() {
        named += &format!(", ({key}) AS halfhalt_key_{number}");
        condition += &format!(" AND ({key}) = excluded.halfhalt_key_{number}");
    }
    let excluded = format!(
        "SELECT *{named} FROM (SELECT {} FROM ({}) halfhalt_given ({})) halfhalt_typed",
        typed.join(", "),
        source.query,
        places.join(", ")
    );
    Some(Conflicts {
        excluded,
        condition,
    })
}

impl RowChange {
    pub fn new(
        mut clauses: Clauses,
        oid: u64,
        schema: &Schema,
        has_varying_facts: bool,
    ) -> Result<Self, Fault> {
        let (table, fate) = (schema.table(oid)?, Fate::of(&clauses));
        let conflicts = match &clauses.action {
            RowAction::Replace(source, target) => conflicts(&clauses, source, target, table),
            RowAction::Insert(_) => None,
            RowAction::Update | RowAction::Delete => {
                // A policy's condition names the table's columns bare, and the table by its own name.
                if let Some(condition) = table.row_security.further_condition(&fate) {
                    let (alias, name) = (&clauses.alias, quote_name(&table.shape.name));
                    clauses.filter = format!(
                        "({}) AND EXISTS (SELECT FROM (SELECT {alias}.*) {name} WHERE {condition})",
                        clauses.filter
                    );
                }
                None
            }
        };
        Ok(Self {
            clauses,
            table: oid,
            reach: schema.reach(oid, fate.clone())?,
            fate,
            conflicts,
            has_varying_facts,
        })
    }

    pub fn is_upsert(&self) -> bool {
        matches!(self.clauses.action, RowAction::Replace(..))
    }

    /// Whether [`Self::select`] can find the rows that it takes.
    pub fn has_known_rows(&self) -> bool {
        self.fate != Fate::Inserted && (!self.is_upsert() || self.conflicts.is_some())
    }

    /// A query for these columns of the rows that it takes. `lock` is a locking clause, or empty.
    pub fn select(&self, table: &Table, columns: &str, lock: &str) -> String {
        let Clauses {
            with,
            alias,
            filter,
            ..
        } = &self.clauses;
        match &self.conflicts {
            Some(Conflicts {
                excluded,
                condition,
            }) => format!(
                "{with} SELECT {columns} FROM ({excluded}) excluded, LATERAL (SELECT tableoid, ctid, * FROM {} WHERE {condition} {lock}) {alias} WHERE ({filter})",
                table.only()
            ),
            None if lock.is_empty() => self.clauses.select(columns),
            None => format!("{} {lock} OF {alias}", self.clauses.select(columns)),
        }
    }

    /// Whether an expression may give another value when the statement runs, although no row has changed.
    pub fn varies(&self, value: &str) -> bool {
        let Ok(tokens) = lex::tokens(value) else {
            return true;
        };
        let (mentions, inputs) = (Mentions::of(&tokens), self.clauses.inputs());
        let looks_further = tokens.iter().any(|token| token.is("select"))
            || mentions
                .calls
                .iter()
                .any(|call| names::builtin(call).is_none());
        let has_inputs = !inputs.trim().is_empty() && lex::names(&tokens).next().is_some();
        names::varies(value, &tokens)
            || (self.has_varying_facts && (looks_further || has_inputs))
            || (has_inputs
                && lex::tokens(&inputs)
                    .is_ok_and(|tokens| names::varies_in_output(&inputs, &tokens)))
    }

    /// The value that a column will have, as an expression for [`Self::select`]. `None` if it cannot be foreseen.
    pub fn new_value(&self, table: &Table, column: &str) -> Option<String> {
        let mut set = self.clauses.set.iter().filter(|(name, _)| name == column);
        match set.next() {
            _ if table.shape.generated.iter().any(|name| name == column) => None,
            None => Some(format!("{}.{}", self.clauses.alias, quote_name(column))),
            Some((_, value)) => {
                Some(table.cast(column, value.as_ref().filter(|value| !self.varies(value))?))
            }
        }
    }

    /// What an approval of an UPDATE is bound to besides the old values: each new value, or else what it is made from.
    pub fn bound_values(&self, table: &Table) -> Vec<String> {
        let mut bound = Vec::new();
        for (column, value) in &self.clauses.set {
            let Some(value) = value else { continue };
            if let Some(steady) = names::steadied(value).filter(|steady| !self.varies(steady)) {
                bound.push(table.cast(column, &steady));
                continue;
            }
            let tokens = lex::tokens(value).unwrap_or_else(|_| Vec::new());
            if tokens.iter().any(|token| token.is("select")) {
                continue;
            }
            for three in tokens.windows(3).filter(|three| {
                lex::is_at(three, 1, ".") && three.last().is_some_and(lex::Token::is_name)
            }) {
                let (name, is_field) = (
                    lex::text_of(value, three),
                    three.first().is_some_and(lex::Token::is_name),
                );
                let is_function = three
                    .last()
                    .is_some_and(|last| Mentions::of(&tokens).calls.contains(&last.value));
                let is_type = three.first().is_some_and(|first| {
                    value
                        .get(..first.span.start)
                        .is_some_and(|before| before.trim_end().ends_with("::"))
                });
                bound.extend(
                    (is_field && !is_function && !is_type && !self.varies(name))
                        .then(|| name.to_owned()),
                );
            }
        }
        bound
    }
}
