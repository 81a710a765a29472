//! What DDL and maintenance cost a table that is in use: the lock, and whether its rows are read or rewritten.

use super::lex::{self, Token, bracket, is_at, items, skip, skip_words, split, text_of};
use super::names::Name;

/// From the weakest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Lock {
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// It reads every row, to check it or to build an index.
    Scans,
    Rewrites,
    /// It rewrites the table unless the values stay as they are stored.
    Retypes {
        column: String,
        new_type: String,
    },
    /// It rewrites the table if one of the default's functions is volatile.
    AddsColumn {
        column: String,
        new_type: String,
        calls: Vec<String>,
        if_absent: bool,
    },
    DropsColumn(String),
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub lock: Lock,
    pub work: Vec<Work>,
    /// The columns that must exist for it to run.
    pub columns: Vec<String>,
    /// The table of a maintenance command.
    pub table: Option<Name>,
    /// It says IF EXISTS, IF NOT EXISTS or OR REPLACE of its table.
    pub is_conditional: bool,
    pub cascades: bool,
    /// The tables that its new foreign keys point at.
    pub referenced: Vec<Name>,
    /// For DROP of what is no table: its kind, and the names as they are written.
    pub dropped: Option<(String, Vec<String>)>,
}

impl Lock {
    pub fn words(self) -> &'static str {
        match self {
            Self::ShareUpdateExclusive => {
                "SHARE UPDATE EXCLUSIVE, which lets reads and writes go on"
            }
            Self::Share => "SHARE, which blocks writes",
            Self::ShareRowExclusive => "SHARE ROW EXCLUSIVE, which blocks writes",
            Self::Exclusive => "EXCLUSIVE, which blocks writes",
            Self::AccessExclusive => "ACCESS EXCLUSIVE, which blocks reads and writes",
        }
    }

    /// The modes in `pg_locks` that it must wait for, as a pattern.
    pub fn waits_for(self) -> &'static str {
        match self {
            Self::ShareUpdateExclusive => "^(Share|Exclusive|AccessExclusive)",
            Self::Share | Self::ShareRowExclusive => "Exclusive",
            Self::Exclusive => "^(?!AccessShare)",
            Self::AccessExclusive => "Lock",
        }
    }
}

fn has(tokens: &[Token], words: &str) -> bool {
    !split(tokens, words).1.is_empty()
}

impl Definition {
    /// `None` for a statement that is neither DDL nor maintenance of one table.
    pub fn of(sql: &str) -> Option<Self> {
        let tokens = lex::tokens(sql).ok()?;
        let (first, rest) = tokens.split_first()?;
        let says = |word: &str| rest.iter().any(|token| token.is(word));
        let mut found = Self {
            lock: Lock::AccessExclusive,
            work: Vec::new(),
            columns: Vec::new(),
            table: None,
            is_conditional: has(split(rest, "add drop alter rename as").0, "exists replace"),
            cascades: rest.last().is_some_and(|last| last.is("cascade")),
            referenced: rest
                .split(|token| token.is("references"))
                .skip(1)
                .filter_map(|after| Some(Name::read(after)?.0))
                .collect(),
            dropped: rest
                .first()
                .filter(|kind| {
                    first.is("drop")
                        && kind.is_any("type domain extension function procedure collation")
                })
                .map(|kind| {
                    let names =
                        items(split(skip_words(skip(rest, 1), "if exists"), "cascade restrict").0);
                    (
                        kind.value.clone(),
                        names.iter().map(|name| text_of(sql, name).into()).collect(),
                    )
                }),
        };
        let gentle = |usual| {
            if says("concurrently") {
                Lock::ShareUpdateExclusive
            } else {
                usual
            }
        };
        match first.value.as_str() {
            "truncate" => {}
            "drop" => found.lock = gentle(Lock::AccessExclusive),
            "create" if is_at(skip_words(rest, "unique"), 0, "index") => {
                (found.lock, found.work) = (gentle(Lock::Share), vec![Work::Scans]);
                for key in items(bracket(split(rest, "(").1)?.0) {
                    found.columns.extend(
                        key.first()
                            .filter(|name| name.is_name() && !is_at(key, 1, "( ."))
                            .map(|name| name.value.clone()),
                    );
                }
            }
            "create" if is_at(skip_words(rest, "or replace constraint"), 0, "trigger") => {
                found.lock = Lock::ShareRowExclusive
            }
            "create" => {}
            "alter" if is_at(rest, 0, "table") => {
                let (_, commands) = Name::read(skip_words(skip(rest, 1), "if exists only"))?;
                let locks: Vec<Lock> = items(skip_words(commands, "*"))
                    .iter()
                    .map(|command| found.alter(sql, command))
                    .collect();
                found.lock = locks.into_iter().max()?;
            }
            "alter" => {}
            "vacuum" | "cluster" | "reindex" | "refresh" => {
                let named = skip_words(
                    bracket(rest).map_or(rest, |(_, after)| after),
                    "full freeze verbose analyze table index materialized view concurrently",
                );
                found.table = Some(
                    Name::read(named)
                        .filter(|_| !has(named, ", schema database system"))?
                        .0,
                );
                let (lock, work) = match first.value.as_str() {
                    "vacuum" if !says("full") => (Lock::ShareUpdateExclusive, Work::Scans),
                    "refresh" if says("concurrently") => (Lock::Exclusive, Work::Scans),
                    // Its lock on the indexes holds up nearly every query too.
                    "reindex" => (gentle(Lock::AccessExclusive), Work::Scans),
                    _ => (Lock::AccessExclusive, Work::Rewrites),
                };
                (found.lock, found.work) = (lock, vec![work]);
            }
            _ => return None,
        }
        Some(found)
    }

    /// Takes in one command of an ALTER TABLE, and returns its lock.
    fn alter(&mut self, sql: &str, command: &[Token]) -> Lock {
        let (verb, rest) = (
            command.first().map_or("", |verb| &verb.value),
            skip(command, 1),
        );
        let named = skip_words(rest, "column if not exists");
        let (column, after) = (
            named
                .first()
                .map(|name| name.value.clone())
                .unwrap_or_default(),
            skip(named, 1),
        );
        let is_optional = has(rest, "exists");
        match verb {
            "add" if is_at(rest, 0, "constraint check primary unique foreign exclude") => {
                let takes_index = has(rest, "index") && !has(rest, "(");
                if !has(rest, "valid") && !takes_index {
                    self.work.push(Work::Scans);
                }
                if has(rest, "foreign") {
                    return Lock::ShareRowExclusive;
                }
            }
            "add" => {
                let new_type = split(after, "default not null constraint check references unique primary generated collate compression storage").0;
                if has(after, "stored identity")
                    || is_at(
                        new_type,
                        0,
                        "serial bigserial smallserial serial2 serial4 serial8",
                    )
                {
                    self.work.push(Work::Rewrites);
                } else {
                    let default = split(split(after, "default").1, "check references constraint").0;
                    let calls = super::names::Mentions::of(default)
                        .calls
                        .into_iter()
                        .collect();
                    self.work.push(Work::AddsColumn {
                        column,
                        new_type: text_of(sql, new_type).into(),
                        calls,
                        if_absent: is_optional,
                    });
                    self.work
                        .extend(has(after, "check unique primary").then_some(Work::Scans));
                }
            }
            "drop" | "alter" | "rename" if is_at(rest, 0, "constraint to") => {}
            "drop" => {
                self.columns.extend((!is_optional).then(|| column.clone()));
                self.work.push(Work::DropsColumn(column));
            }
            "rename" => self.columns.push(column),
            "alter" => {
                self.columns.push(column.clone());
                let change = skip_words(after, "set data");
                if is_at(change, 0, "statistics (") || is_at(change, 0, "reset") {
                    return Lock::ShareUpdateExclusive;
                } else if is_at(change, 0, "type") {
                    let (new_type, using) = split(skip(change, 1), "using");
                    let only_casts = matches!(using, [] | [_, _])
                        || (is_at(using, 2, "::") && using.len() == new_type.len() + 3);
                    let new_type = text_of(sql, split(new_type, "collate").0).into();
                    self.work.push(if only_casts {
                        Work::Retypes { column, new_type }
                    } else {
                        Work::Rewrites
                    });
                } else if is_at(change, 0, "not") {
                    self.work.push(Work::Scans);
                } else if is_at(change, 0, "expression") {
                    self.work.push(Work::Rewrites);
                }
            }
            "set" if is_at(rest, 0, "tablespace logged unlogged access") => {
                self.work.push(Work::Rewrites)
            }
            "set" | "reset" if is_at(rest, 0, "(") => return Lock::ShareUpdateExclusive,
            "validate" => {
                self.work.push(Work::Scans);
                return Lock::ShareUpdateExclusive;
            }
            "attach" | "cluster" => return Lock::ShareUpdateExclusive,
            "detach" if has(rest, "concurrently") => return Lock::ShareUpdateExclusive,
            "enable" | "disable" if has(rest, "trigger") => return Lock::ShareRowExclusive,
            _ => {}
        }
        Lock::AccessExclusive
    }
}

/// For `SELECT pg_terminate_backend(x) FROM …`, a query for the process ids, and whether it ends their sessions.
pub fn signalled_backends(sql: &str) -> Option<(String, bool)> {
    let tokens = lex::tokens(sql).ok()?;
    let is_signal = |token: &Token| token.is_any("pg_terminate_backend pg_cancel_backend");
    let (with, query) = split(&tokens, "select");
    let (list, rest) = split(skip(query, 1), "from where");
    let at = list.iter().position(is_signal)?;
    let pid = *items(bracket(skip(list, at + 1))?.0).first()?;
    // Under a CASE, in a subquery or among sorted and limited rows, it may be called for other rows than are selected.
    let is_plain = tokens.iter().filter(|token| is_signal(token)).count() == 1
        && !list
            .iter()
            .any(|token| token.is_any("case select and or coalesce filter"))
        && !has(rest, "union intersect except offset");
    is_plain.then(|| {
        (
            format!(
                "{} SELECT {} {}",
                text_of(sql, with),
                text_of(sql, pid),
                text_of(sql, rest)
            ),
            is_at(list, at, "pg_terminate_backend"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_strongest_lock_of_an_alter_table_counts() {
        let of = |commands: &str| Definition::of(&format!("alter table t {commands}")).unwrap();
        assert_eq!(of("validate constraint c").lock, Lock::ShareUpdateExclusive);
        assert_eq!(
            of("set (fillfactor = 70), add foreign key (a) references u not valid").lock,
            Lock::ShareRowExclusive
        );
        assert_eq!(of("add foreign key (a) references u not valid").work, []);
        assert_eq!(
            of("alter a set not null, drop column if exists b").work,
            [Work::Scans, Work::DropsColumn("b".into())]
        );
        assert_eq!(
            of("alter a type int using length(a)").work,
            [Work::Rewrites]
        );
    }
}
