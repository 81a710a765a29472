//! What a trigger's function does, as far as its words tell. It decides only what a prompt promises: undo checks its
//! own result in any case.

use std::collections::BTreeSet;

use super::lex::{self, Kind, Token, is_at, is_before, skip, skip_words};
use super::names::{self, Builtin, Name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Behaviour {
    /// The columns of the row that it sets, such as `updated_at`.
    pub stamps: BTreeSet<String>,
    /// Those of them that it computes from the value that was given, so that no value can be put back.
    pub rewrites: BTreeSet<String>,
    /// Those of them whose given value it only tidies, as with `lower`.
    pub tidies: BTreeSet<String>,
    /// The columns by whose old value it may refuse a change.
    pub guards: BTreeSet<String>,
    /// It may refuse whatever the row holds.
    pub refuses: bool,
    /// The tables that it writes to. `None` if they are not known.
    pub writes: Option<BTreeSet<String>>,
    /// Those that it inserts into.
    pub inserts: BTreeSet<String>,
    pub deletes: bool,
    /// The columns that its errors and notices may quote, with `*` for the whole row.
    pub quotes: BTreeSet<String>,
    /// It may return no row, or another one, which for a BEFORE trigger replaces the change.
    pub may_skip: bool,
}

/// The columns that follow `record.` in these tokens.
fn fields<'a>(tokens: &'a [Token], record: &'a str) -> impl Iterator<Item = String> + 'a {
    tokens.windows(3).filter_map(move |three| match three {
        [row, dot, column] if row.is(record) && dot.is(".") => Some(column.value.clone()),
        _ => None,
    })
}

fn until<'a>(tokens: &'a [Token], words: &str) -> &'a [Token] {
    lex::split(tokens, words).0
}

/// What a RAISE says of the row. If one says the value of a variable, that may be anything that the function reads.
fn quoted_fields(tokens: &[Token]) -> BTreeSet<String> {
    let raises = tokens
        .iter()
        .enumerate()
        .filter(|(_, token)| token.is("raise"));
    let said: Vec<Token> = raises
        .flat_map(|(index, _)| {
            lex::split(until(skip(tokens, index + 1), ";"), ", using")
                .1
                .to_vec()
        })
        .collect();
    let is_variable = |(index, token): (usize, &Token)| {
        token.is_name()
            && !token.is_any("new old using")
            && !token.value.starts_with("tg_")
            && !is_before(&said, index, ".")
            && !is_at(&said, index + 1, "( =")
    };
    let read = if said.iter().enumerate().any(is_variable) {
        tokens
    } else {
        &said
    };
    let is_whole = |(index, token): (usize, &Token)| {
        token.is_any("new old") && !is_at(read, index + 1, ".") && !is_before(read, index, "return")
    };
    fields(read, "new")
        .chain(fields(read, "old"))
        .chain(read.iter().enumerate().any(is_whole).then(|| "*".into()))
        .collect()
}

impl Behaviour {
    pub fn of(language: &str, function: &str, source: &str, arguments: &[String]) -> Self {
        let stamping = |column: Option<&String>| Self {
            stamps: column.cloned().into_iter().collect(),
            writes: Some(BTreeSet::new()),
            ..Self::default()
        };
        match (language, function, lex::tokens(source)) {
            ("plpgsql", _, Ok(tokens)) => Self::read(&tokens),
            (
                "c" | "internal",
                "moddatetime"
                | "insert_username"
                | "tsvector_update_trigger"
                | "tsvector_update_trigger_column",
                _,
            ) => stamping(arguments.first()),
            _ => Self {
                may_skip: true,
                ..Self::default()
            },
        }
    }

    fn read(tokens: &[Token]) -> Self {
        let mut found = Self {
            writes: Some(BTreeSet::new()),
            ..Self::default()
        };
        // The condition of each IF that is open. An ELSE adds itself.
        let mut open: Vec<&[Token]> = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            let (rest, starts) = (
                skip(tokens, index + 1),
                is_before(tokens, index, "; begin then else loop"),
            );
            match token.value.as_str() {
                _ if token.kind != Kind::Word => {}
                "if" if is_before(tokens, index, "end") => drop(open.pop()),
                "if" if starts => open.push(until(rest, "then")),
                "elsif" | "elseif" | "else"
                    if is_before(tokens, index, ";") && !open.is_empty() =>
                {
                    let earlier = open.pop().unwrap_or_default();
                    open.push(match token.is("else") {
                        true if earlier.iter().any(|token| token.is("tg_op")) => {
                            std::slice::from_ref(token)
                        }
                        true => earlier,
                        false => until(rest, "then"),
                    });
                }
                "raise" if !is_at(rest, 0, "debug log info notice warning") => {
                    found.raises_under(&open.concat())
                }
                "assert" => found.raises_under(until(rest, ";")),
                "return" => found.may_skip |= !is_at(skip_words(rest, "( coalesce"), 0, "new old"),
                "new" if starts => found.assigns(until(rest, ";"), &open.concat()),
                "into" if is_at(skip_words(rest, "strict"), 0, "new") => {
                    found.stamps.extend(fields(until(rest, "from ;"), "new"))
                }
                "insert" | "update" | "delete" | "truncate" | "merge"
                    if !is_before(tokens, index, "do for key .") =>
                {
                    found.deletes |= token.is_any("delete truncate");
                    let table = Name::read(skip_words(rest, "into from only table"));
                    found.inserts.extend(
                        table
                            .iter()
                            .filter(|_| token.is("insert"))
                            .map(|(table, _)| table.name.clone()),
                    );
                    found.writes =
                        found
                            .writes
                            .take()
                            .zip(table)
                            .map(|(mut tables, (table, _))| {
                                tables.insert(table.name);
                                tables
                            });
                }
                "execute" | "call" => found.writes = None,
                "perform"
                    if !rest.first().is_some_and(|next| {
                        next.is("pg_notify")
                            || !next.is_name()
                            || names::builtin(&next.value) == Some(Builtin::Reads)
                    }) =>
                {
                    found.writes = None
                }
                _ => {}
            }
        }
        found.quotes = quoted_fields(tokens);
        found
    }

    /// `tokens` follow a NEW that begins a statement.
    fn assigns(&mut self, tokens: &[Token], conditions: &[Token]) {
        match tokens {
            [dot, column, _, value @ ..] if dot.is(".") => {
                // Functions such as `lower` give the same again for a value that they have made.
                let computes = value.iter().any(|token| {
                    token.kind == Kind::Operator || token.is_any("crypt md5 digest encode")
                });
                if fields(value, "new").any(|field| field == column.value) {
                    if computes {
                        &mut self.rewrites
                    } else {
                        &mut self.tidies
                    }
                    .insert(column.value.clone());
                }
                // As in `IF NEW.id IS NULL THEN`, which leaves a given value alone.
                if fields(conditions, "new").any(|field| field == column.value)
                    && conditions.iter().any(|token| token.is("null"))
                {
                    self.tidies.insert(column.value.clone());
                }
                self.stamps.insert(column.value.clone());
            }
            _ => self.may_skip = true,
        }
    }

    fn raises_under(&mut self, conditions: &[Token]) {
        self.guards.extend(fields(conditions, "old"));
        // A check of the new row or of the trigger's own set-up has passed before, and will again.
        self.refuses |= !conditions
            .iter()
            .any(|token| token.is_any("new old else found tg_when tg_level tg_nargs tg_argv"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(body: &str) -> Behaviour {
        Behaviour::of("plpgsql", "f", body, &[])
    }

    #[test]
    fn a_stamp_is_told_from_a_rewrite() {
        let found = of(
            "begin new.at = now(); NEW.email := lower(NEW.email); new.n := new.n * 2; return new; end",
        );
        assert_eq!(found.stamps, ["at", "email", "n"].map(String::from).into());
        assert_eq!(found.rewrites, ["n".to_owned()].into());
        assert!(!found.may_skip && !found.refuses);
    }

    #[test]
    fn an_audit_trigger_refuses_nothing_and_a_guard_does() {
        let audit = of("begin if tg_when <> 'AFTER' then raise exception 'x'; end if;
            if tg_op = 'DELETE' then insert into audit.log values (old.id); else raise 'y'; end if; return null; end");
        assert!(
            !audit.refuses && !audit.deletes && audit.writes == Some(["log".to_owned()].into())
        );
        assert!(of("begin if tg_op = 'DELETE' then raise 'no'; end if; return new; end").refuses);
        assert!(
            of("begin if old.state = 'paid' then raise 'no'; end if; return new; end")
                .guards
                .contains("state")
        );
    }
}
