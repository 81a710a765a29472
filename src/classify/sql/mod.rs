//! PostgreSQL statements. What views, functions and foreign keys add is for the catalog to say.

pub mod bind;
pub mod clauses;
pub mod definition;
pub mod exposure;
pub mod lex;
pub mod lineage;
pub mod names;
pub mod settings;
mod statement;
mod tree;
pub mod trigger;

use serde_json::Value;

use crate::effect::{ALL, Class, Effect, Hazard, Resource, Verb};
use lex::{Kind, Token};
use names::{Builtin, Mentions, Name};
use settings::Setting;
pub use statement::{Change, Statement};
pub use tree::with_stack_for;

const MOST_STATEMENTS: usize = 1000;
/// Statements that ask, but that print no rows and so cannot read what a rule guards.
const COMMANDS: &str = "set reset discard listen unlisten notify lock vacuum analyze reindex cluster checkpoint grant revoke comment create alter drop refresh";
const KINDS: &str = "table view materialized foreign sequence index schema database function procedure routine aggregate type domain trigger policy rule extension role user group unique temp temporary unlogged or replace recursive constraint concurrently if not exists only";

pub fn unknown_effect(target: Option<&str>, note: impl Into<String>) -> Effect {
    Effect::unknown(
        Resource::Table {
            target: target.map(Into::into),
            schema: None,
            name: None,
        },
        note,
    )
}

/// The effects of SQL that some other program will send.
pub fn effects_of_text(sql: &str) -> Vec<Effect> {
    match parse(sql, &[], true) {
        Ok(statements) => statements
            .iter()
            .flat_map(|statement| statement.assumed_effects(None))
            .collect(),
        Err(cause) => vec![unknown_effect(None, cause)],
    }
}

/// Splits and judges a call's SQL. With `lenient`, transaction control is passed over and not refused.
pub fn parse(sql: &str, parameters: &[Value], lenient: bool) -> Result<Vec<Statement>, String> {
    let sql = sql.trim_start_matches('\u{feff}');
    let (mut sql, mut tokens) = (sql.to_owned(), lex::tokens(sql)?);
    let mut checks = Vec::new();
    if !lenient
        && (!parameters.is_empty()
            || (tokens.iter().any(|token| token.kind == Kind::Parameter)
                && !tokens
                    .first()
                    .is_some_and(|first| first.is_any("create prepare explain"))))
    {
        (sql, checks) = bind::bind(&sql, &tokens, parameters)?;
        tokens = lex::tokens(&sql)?;
    }
    if sql.contains('\0') {
        return Err("PostgreSQL takes no NUL character in SQL or in a parameter".into());
    }
    let mut parts = lex::statements(&tokens);
    let starts =
        |part: &[Token], words: &str| part.first().is_some_and(|first| first.is_any(words));
    let is_bare = |part: &[Token]| {
        part.iter()
            .skip(1)
            .all(|token| token.is_any("transaction work"))
    };
    let only_reads = |inner: &[&[Token]]| {
        inner.iter().all(|part| {
            !Statement::new(&sql, part)
                .assumed_effects(None)
                .iter()
                .any(Effect::changes)
        })
    };
    let (mut checks, mut is_dry_run) = (checks.into_iter(), false);
    // A call is one transaction anyway.
    if let [first, inner @ .., last] = parts.as_slice()
        && starts(first, "begin start")
        && (is_bare(first)
            || (lex::skip_words(lex::skip(first, 1), "transaction work read only").is_empty()
                && only_reads(inner)))
        && starts(last, "commit end rollback abort")
        && is_bare(last)
    {
        // Another program would really run the statements.
        is_dry_run = !lenient && starts(last, "rollback abort");
        parts = inner.to_vec();
        checks.next();
    }
    let controls = |part: &&[Token]| {
        starts(
            part,
            "begin start commit end rollback abort savepoint release",
        ) || (starts(part, "prepare") && part.get(1).is_some_and(|next| next.is("transaction")))
    };
    if lenient {
        parts.retain(|part| !controls(part));
    } else if parts.iter().any(controls) {
        return Err("each call is one transaction of its own, so BEGIN and COMMIT can only stand first and last, and SAVEPOINT nowhere. Nothing was run. For a dry run, send `BEGIN; statements; ROLLBACK`".into());
    } else if parts.iter().any(|part| starts(part, "\\")) {
        return Err("psql's backslash commands are not SQL; use sql_describe".into());
    } else if parts.iter().any(|part| {
        starts(part, "copy")
            && part
                .iter()
                .any(|token| token.depth == 0 && token.is_any("stdin stdout"))
            && !names::relations(part)
                .iter()
                .any(|name| name.name.starts_with("pg_"))
    }) {
        return Err("COPY has no input or output here; use SELECT or INSERT".into());
    }
    if !(1..=MOST_STATEMENTS).contains(&parts.len()) {
        return Err(format!("give 1 to {MOST_STATEMENTS} statements"));
    }
    Ok(parts
        .into_iter()
        .map(|part| Statement {
            is_dry_run,
            lists: checks.next().flatten(),
            ..Statement::new(&sql, part)
        })
        .collect())
}

impl Statement {
    fn new(sql: &str, tokens: &[Token]) -> Self {
        let word = tokens
            .first()
            .map(|first| first.value.clone())
            .unwrap_or_default();
        let mut statement = Self {
            text: lex::text_of(sql, tokens).to_owned(),
            word,
            mentions: Mentions::of(tokens),
            ..Self::default()
        };
        let judged = match tokens.iter().any(|token| token.kind == Kind::Disguised) {
            true => Err("a name with Unicode escapes is not understood".into()),
            false => statement.judge(tokens),
        };
        if let Err(note) = judged {
            statement.reads = names::relations(tokens);
            let is_command = tokens.first().is_some_and(|first| first.is_any(COMMANDS))
                && tokens.iter().all(|token| token.kind != Kind::Disguised);
            statement.changes.push(Change {
                verb: if is_command {
                    Verb::Execute
                } else {
                    Verb::Unknown
                },
                class: Class::WorldAffecting,
                table: None,
                note: Some(crate::effect::text::shorten(&note, 200).into_owned()),
            });
        }
        statement.reads.sort();
        statement.reads.dedup();
        statement
    }

    fn judge(&mut self, tokens: &[Token]) -> Result<(), String> {
        let Some((first, rest)) = tokens.split_first() else {
            return Err("it is empty".into());
        };
        match first.value.as_str() {
            _ if first.kind == Kind::Quoted => Err("it does not parse".into()),
            "select" | "with" | "values" | "table" | "(" | "insert" | "update" | "delete"
            | "merge" => {
                tree::judge(tokens, self)?;
                self.is_query = self
                    .changes
                    .iter()
                    .all(|change| change.verb == Verb::Execute);
                Ok(())
            }
            "explain" => {
                let in_brackets = matches!(rest, [open, next, ..] if open.is("(") && !next.is_any("select with values table ("));
                let options = if in_brackets {
                    rest.iter()
                        .position(|token| token.is(")"))
                        .map_or(0, |end| end + 1)
                } else {
                    rest.iter()
                        .take_while(|token| token.is_any("analyze analyse verbose"))
                        .count()
                };
                let (options, inner) = rest.split_at(options);
                let is_on = |at: usize| {
                    !options
                        .get(at + 1)
                        .is_some_and(|value| value.is_any("false off") || value.value == "0")
                };
                let runs = options.iter().enumerate().any(|(at, option)| {
                    ["analyze", "analyse"].contains(&option.value.as_str()) && is_on(at)
                });
                self.explained = inner
                    .first()
                    .map(|inner| inner.span.start - first.span.start);
                tree::judge(inner, self)?;
                if !runs {
                    self.reads
                        .extend(self.changes.drain(..).filter_map(|change| change.table));
                }
                Ok(())
            }
            "show" if rest.iter().all(|token| token.is_name() || token.is(".")) => Ok(()),
            "set" => match self.setting.insert(Setting::of(rest)).is_read() {
                true => Ok(()),
                false => Err("SET is not a query".into()),
            },
            "drop" | "truncate" | "alter" | "create" => self.definition(&first.value, rest),
            other => Err(format!(
                "{} is not a query",
                crate::effect::text::shorten(other, 40).to_uppercase()
            )),
        }
    }

    /// DDL asks in any case. Its names matter to rules, holds and the preview.
    fn definition(&mut self, word: &str, tokens: &[Token]) -> Result<(), String> {
        // A table may itself be called `user` or `policy`.
        let kind_ends = tokens.iter().position(|token| token.is_any("table view sequence index schema database function procedure routine aggregate type domain trigger policy rule extension role user group")).filter(|at| tokens.iter().take(*at).all(|token| token.is_any(KINDS)));
        let (kind, rest) = tokens.split_at(
            kind_ends
                .filter(|at| {
                    word != "truncate"
                        || (*at == 0 && tokens.first().is_some_and(|first| first.is("table")))
                })
                .map_or(0, |at| at + 1),
        );
        let mut rest = rest
            .split_at(
                rest.iter()
                    .take_while(|token| token.is_any("concurrently if not exists only"))
                    .count(),
            )
            .1;
        let is = |words: &str| kind.last().is_some_and(|token| token.is_any(words));
        self.hazard = (word == "drop" && is("database")).then_some(Hazard::DropDatabase);
        let mut verb = match word {
            "create" if !kind.iter().any(|token| token.is("replace")) => Verb::Create,
            "create" | "alter" => Verb::Change,
            "drop" | "truncate" => Verb::Delete,
            _ => Verb::Unknown,
        };
        let note = format!(
            "{word} {}",
            kind.iter()
                .map(|token| token.value.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        )
        .trim()
        .to_uppercase();
        if let Some(at) = rest
            .iter()
            .position(|token| token.is("on"))
            .filter(|_| is("index trigger policy"))
        {
            (verb, rest) = (Verb::Change, rest.split_at(at + 1).1);
        } else if !(word == "truncate" || is("table view sequence index schema")) {
            return Err(format!("{note} is not a query"));
        }
        if word == "create" {
            self.reads = names::relations(tokens.split_at(kind.len()).1);
        }
        while let Some((name, after)) = Name::read(
            rest.split_at(
                rest.iter()
                    .take_while(|token| token.is_any("only , *"))
                    .count(),
            )
            .1,
        ) {
            let table = if is("schema") {
                Name {
                    schema: Some(name.name),
                    name: ALL.into(),
                }
            } else {
                name
            };
            self.changes.push(Change {
                verb,
                class: Class::WorldAffecting,
                table: Some(table),
                note: Some(note.clone()),
            });
            rest = if after.first().is_some_and(|next| next.is_any(", *")) {
                after
            } else {
                &[]
            };
        }
        // What depends on it goes too, and the text does not name that.
        if self.changes.is_empty()
            || (word != "create"
                && tokens.last().is_some_and(|last| last.is("cascade"))
                && !tokens.iter().any(|token| token.is("references")))
        {
            self.changes.push(Change {
                verb: if self.changes.is_empty() {
                    Verb::Unknown
                } else {
                    verb
                },
                class: Class::WorldAffecting,
                table: None,
                note: Some(format!("{note} reaches what it does not name")),
            });
        }
        Ok(())
    }

    /// Its effects on the tables that it names, which `resource` identifies.
    pub fn effects(
        &self,
        target: Option<&str>,
        resource: impl Fn(&Name) -> Resource,
    ) -> Vec<Effect> {
        let unnamed = || Resource::Table {
            target: target.map(Into::into),
            schema: None,
            name: None,
        };
        let changes = self.changes.iter().map(|change| Effect {
            note: change.note.clone(),
            hazard: self.hazard,
            ..Effect::new(
                change.verb,
                change.class,
                change.table.as_ref().map_or_else(unnamed, &resource),
            )
        });
        let acting = self.mentions.acting().map(|function| {
            // The others may run SQL from a string, or read the server's files.
            let is_blind = [
                "pg_advisory",
                "pg_try_advisory",
                "nextval",
                "setval",
                "pg_notify",
                "pg_cancel",
                "pg_terminate",
                "set_config",
            ]
            .iter()
            .any(|start| function.starts_with(start));
            let alone = self
                .mentions
                .calls
                .iter()
                .chain(&self.mentions.attributes)
                .filter(|name| names::builtin(name) == Some(Builtin::Acts))
                .count()
                == 1;
            Effect {
                verb: if is_blind && alone {
                    Verb::Execute
                } else {
                    Verb::Unknown
                },
                ..unknown_effect(target, format!("the function {function} has side effects"))
            }
        });
        let reads = self.reads.iter().map(|name| Effect::read(resource(name)));
        let effects: Vec<Effect> = if self.is_dry_run {
            // The preview shows the rows that would change.
            let previewed = self
                .changes
                .iter()
                .filter_map(|change| change.table.as_ref());
            previewed
                .map(|name| Effect::read(resource(name)))
                .chain(reads)
                .collect()
        } else {
            changes.chain(acting).chain(reads).collect()
        };
        if effects.is_empty() {
            vec![Effect::read(Resource::Program {
                target: target.unwrap_or_default().into(),
                words: vec![self.word.clone()],
            })]
        } else {
            effects
        }
    }

    /// Its effects if all tables are plain and no function is the database's own.
    pub fn assumed_effects(&self, target: Option<&str>) -> Vec<Effect> {
        let mut effects = self.effects(target, |table| {
            let usual = if table.name.starts_with("pg_") {
                Some("pg_catalog")
            } else {
                target.map(|_| "public")
            };
            Resource::Table {
                target: target.map(Into::into),
                schema: table.schema.clone().or(usual.map(Into::into)),
                name: Some(table.name.clone()),
            }
        });
        let is_known = |function: &&Name| {
            function
                .schema
                .as_deref()
                .is_none_or(|schema| schema == "pg_catalog")
                && names::builtin(&function.name).is_some_and(|kind| {
                    kind != Builtin::ExtensionReads || function.schema.is_none()
                })
        };
        effects.extend(
            self.functions
                .iter()
                .find(|function| !is_known(function) && !self.is_dry_run)
                .map(|function| {
                    unknown_effect(
                        target,
                        format!("the function {} is not known to only read", function.name),
                    )
                }),
        );
        effects
    }
}
