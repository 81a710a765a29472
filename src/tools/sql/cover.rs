//! Keeping masked values out of a statement's result.
//!
//! A query runs with each masked table replaced by a copy that has masks in place of the values, so no alias, whole
//! row or function can bring one out. Where that would change its meaning, it asks, and runs on the real values. Then
//! the server says where each column of the result comes from.

use super::errors::Withheld;
use super::facts::{Column, Facts, Mask, Relation};
use super::masks::{PASSWORD, masked, may_be_masked};
use super::trip::Failure;
use crate::classify::sql::Statement;
use crate::classify::sql::exposure::{Exposure, Masked, SYSTEM_COLUMNS};
use crate::classify::sql::lex::{self, quote_name, quote_text};
use crate::classify::sql::names::Name;
use crate::gate::MASK;
use crate::policy::file::PostgresTarget;

/// These return the texts of other sessions, or the server's settings.
const RETURNS_PASSWORDS: &str = "pg_stat_get_activity pg_stat_get_backend_activity pg_stat_statements pg_show_all_settings pg_show_all_file_settings";

#[derive(Default)]
pub struct Cover {
    pub method: Method,
    /// The masked column or function on whose values its result depends. It then asks.
    pub computes_on: Option<String>,
    /// Its rows or errors can hold masked values, unless `method` is applied.
    pub reaches: bool,
    /// Its result may quote passwords.
    pub has_passwords: bool,
}

#[derive(Default)]
pub enum Method {
    #[default]
    None,
    /// The query's own text without the masked tables' schemas, and what goes before it. A bracket must close it.
    Copies { before: String, sql: String },
    /// With `hides_computed`, text that comes from no table's column is masked too.
    ByOrigin { hides_computed: bool },
}

/// A condition on a row of `pg_stats`: its table may be read, and its column is not masked.
fn has_open_samples(facts: &Facts, may_read: &dyn Fn(&Name) -> bool) -> String {
    let (mut open, mut masked) = (Vec::new(), Vec::new());
    for table in facts
        .analyzed
        .iter()
        .filter(|table| table.kin.iter().chain([&table.name]).all(may_read))
    {
        let name = format!(
            "{}, {}",
            quote_text(table.name.schema.as_deref().unwrap_or_default()),
            quote_text(&table.name.name)
        );
        open.push(format!("({name})"));
        let columns = table.columns.iter().filter(|column| column.mask.is_some());
        masked.extend(columns.map(|column| format!(", ({name}, {})", quote_text(&column.name))));
    }
    open.push("('', '')".into());
    format!(
        "(schemaname, tablename) IN (VALUES {}) AND (schemaname, tablename, attname) NOT IN (VALUES ('', '', ''){})",
        open.join(", "),
        masked.concat()
    )
}

fn copy(table: &Relation, facts: &Facts, may_read: &dyn Fn(&Name) -> bool) -> String {
    let value = |column: &Column| {
        let name = quote_name(&column.name);
        match column.mask {
            None => name,
            Some(Mask::Listed | Mask::Credential) => {
                format!("CASE WHEN pg_catalog.num_nonnulls({name}) = 1 THEN '{MASK}' END AS {name}")
            }
            Some(Mask::Passwords) => format!(
                r"pg_catalog.regexp_replace({name}, {}, '\1\2\3{MASK}\4', 'gi') AS {name}",
                quote_text(PASSWORD)
            ),
            Some(Mask::Samples) => format!(
                "CASE WHEN {name} IS NULL OR halfhalt.is_open THEN {name}::text::text[] ELSE ARRAY['{MASK}'] END AS {name}"
            ),
        }
    };
    let values: Vec<String> = table
        .columns
        .iter()
        .filter(|column| column.is_readable)
        .map(value)
        .collect();
    let mut from = table.name.sql();
    if table
        .columns
        .iter()
        .any(|column| column.mask == Some(Mask::Samples))
    {
        from += &format!(
            ", LATERAL (SELECT {} OFFSET 0) halfhalt (is_open)",
            has_open_samples(facts, may_read)
        );
    }
    format!(
        "{} AS NOT MATERIALIZED (SELECT {} FROM {from})",
        quote_name(&table.name.name),
        values.join(", ")
    )
}

/// Blanks the schema before each of these tables, so that the name means the copy. The text keeps its length.
fn unqualified(sql: &str, tables: &[&Relation]) -> Option<String> {
    let (tokens, mut text) = (lex::tokens(sql).ok()?, sql.to_owned());
    for (index, three) in tokens.windows(3).enumerate() {
        let [schema, dot, name] = three else { continue };
        let is_it = |table: &&Relation| {
            table.name.name == name.value && table.name.schema.as_ref() == Some(&schema.value)
        };
        if schema.is_name() && dot.is(".") && name.is_name() && tables.iter().any(is_it) {
            let first = if lex::is_before(&tokens, index, ".") {
                tokens.get(index.checked_sub(2)?)?
            } else {
                schema
            };
            text.replace_range(
                first.span.start..name.span.start,
                &" ".repeat(name.span.start - first.span.start),
            );
        }
    }
    Some(text)
}

/// Whether it asks `current_setting` for what may be `primary_conninfo`, and does more than show that.
fn computes_on_setting(statement: &Statement) -> bool {
    let Ok(tokens) = lex::tokens(&statement.text) else {
        return true;
    };
    tokens
        .iter()
        .enumerate()
        .filter(|(_, token)| token.value == "current_setting")
        .any(|(index, token)| {
            let (arguments, after) =
                lex::bracket(lex::skip(&tokens, index + 1)).unwrap_or_default();
            let name = lex::text_of(&statement.text, lex::split(arguments, ",").0).to_lowercase();
            let is_other = name
                .trim_matches('\'')
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter))
                && name.starts_with('\'')
                && !name.contains("conninfo");
            let is_shown = token.depth == 0
                && lex::is_before(&tokens, index, "select ,")
                && (after.is_empty() || lex::is_at(after, 0, ", as from"))
                && !tokens.iter().any(|token| token.is_any("order group"));
            !is_other && !is_shown
        })
}

impl Cover {
    pub fn of(statement: &Statement, facts: &Facts, may_read: &dyn Fn(&Name) -> bool) -> Self {
        let calls = || {
            statement
                .mentions
                .calls
                .iter()
                .chain(&statement.mentions.attributes)
        };
        let mut cover = Self {
            has_passwords: statement.word == "show"
                || facts.has_mask(Mask::Passwords)
                || calls().any(|call| {
                    call == "current_setting"
                        || RETURNS_PASSWORDS.split(' ').any(|known| known == call)
                }),
            computes_on: calls()
                .find(|call| facts.revealing.contains(*call))
                .map(|call| format!("{call}()")),
            ..Self::default()
        };
        if facts.has_password_setting && computes_on_setting(statement) {
            cover.computes_on = Some("primary_conninfo".into());
        } else if let Some(call) =
            calls().find(|call| RETURNS_PASSWORDS.split(' ').any(|known| known == *call))
        {
            // What a function returns has no copy, so only the plain texts can be masked afterwards.
            let texts = Masked {
                columns: ["query", "setting", "reset_val"].map(String::from).into(),
                first_place: 1,
                ..Masked::default()
            };
            cover.computes_on = cover.computes_on.or(texts
                .exposure(&statement.text)
                .computes
                .then(|| format!("{call}()")));
        }
        if cover.computes_on.is_some() {
            return Self {
                method: Method::ByOrigin {
                    hides_computed: true,
                },
                reaches: true,
                ..cover
            };
        } else if let Some(code) = statement.block() {
            let (names, tokens) = (
                statement.block_relations(),
                lex::tokens(&code).unwrap_or_else(|_| Vec::new()),
            );
            let secret = masked(
                names.iter().filter_map(|name| facts.relation(name)),
                Mask::Samples,
            );
            // The tables of SQL in a string are not known.
            let is_dynamic = tokens.iter().any(|token| token.is("execute"))
                && tokens.iter().any(|token| token.is_any("into in"));
            return Self {
                reaches: is_dynamic
                    || (!secret.relations.is_empty() && secret.exposure(&code).reaches),
                ..cover
            };
        }
        let names = statement.reads.iter().chain(
            statement
                .changes
                .iter()
                .filter_map(|change| change.table.as_ref()),
        );
        let mut named: Vec<&Relation> = names.filter_map(|name| facts.relation(name)).collect();
        named.sort_by_key(|table| table.oid);
        named.dedup_by_key(|table| table.oid);
        let is_reached = |table: &&Relation| {
            let mut own = masked([*table], Mask::Passwords);
            own.open_relations = named
                .iter()
                .map(|other| other.name.name.clone())
                .filter(|other| *other != table.name.name)
                .collect();
            own.exposure(statement.inner_text()).reaches
        };
        let has_masks =
            |table: &&Relation| table.columns.iter().any(|column| column.mask.is_some());
        let reached: Vec<&Relation> = named
            .iter()
            .copied()
            .filter(has_masks)
            .filter(is_reached)
            .collect();
        if reached.is_empty() {
            cover
        } else {
            cover.of_reached(statement, &named, &reached, facts, may_read)
        }
    }

    /// `reached` are those of the `named` tables whose masked columns the statement can get at.
    fn of_reached(
        self,
        statement: &Statement,
        named: &[&Relation],
        reached: &[&Relation],
        facts: &Facts,
        may_read: &dyn Fn(&Name) -> bool,
    ) -> Self {
        let (sql, secret) = (
            statement.inner_text(),
            masked(named.iter().copied(), Mask::Credential),
        );
        let exposure_of = |sql: &str| {
            if secret.relations.is_empty() {
                Exposure::default()
            } else {
                secret.exposure(sql)
            }
        };
        let (exposure, tokens) = (
            exposure_of(sql),
            lex::tokens(sql).unwrap_or_else(|_| Vec::new()),
        );
        let says = |words: &str| tokens.iter().any(|token| token.is_any(words));
        let writes = statement
            .changes
            .iter()
            .any(|change| change.table.is_some())
            || lex::is_at(&tokens, 0, "insert update delete merge");
        let is_query = (statement.is_query || statement.explained.is_some()) && !writes;
        let masks = || {
            reached.iter().flat_map(|table| {
                table
                    .columns
                    .iter()
                    .filter_map(move |column| Some((table, column, column.mask?)))
            })
        };

        // A copy has no system columns, and no primary key to group by.
        let is_safe_by_origin = exposure.is_direct
            && statement.explained.is_none()
            && masks().all(|(.., mask)| mask >= Mask::Credential);
        let needs_table = says(SYSTEM_COLUMNS)
            || says("tablesample")
            || (says("group only for") && is_safe_by_origin);
        let shares_name = reached.iter().any(|table| {
            named
                .iter()
                .any(|other| other.name.name == table.name.name && other.oid != table.oid)
        });
        let can_be_copied = is_query && !exposure.computes && !shares_name && !needs_table;
        if let Some(sql) = unqualified(sql, reached).filter(|_| can_be_copied) {
            let copies: Vec<String> = reached
                .iter()
                .map(|table| copy(table, facts, may_read))
                .collect();
            let explain = statement
                .text
                .get(..statement.explained.unwrap_or(0))
                .unwrap_or_default();
            return Self {
                method: Method::Copies {
                    before: format!("{explain} WITH {} SELECT * FROM (", copies.join(", ")),
                    sql,
                },
                ..self
            };
        }

        let has_samples = masks().any(|(.., mask)| mask == Mask::Samples);
        let is_indirect = has_samples || (exposure.reaches && !exposure.is_direct);
        let asks = match statement.is_definition() {
            true => exposure.reaches && !statement.reads.is_empty() && says("select as"),
            false => {
                is_indirect
                    || exposure.computes
                    || (!is_query
                        && exposure_of(lex::text_of(sql, lex::split(&tokens, "returning").0))
                            .reaches)
            }
        };
        let subject = masks()
            .filter(|(.., mask)| *mask >= Mask::Samples)
            .min_by_key(|(_, column, _)| !tokens.iter().any(|token| token.value == column.name));
        Self {
            method: Method::ByOrigin {
                hides_computed: is_indirect,
            },
            computes_on: subject
                .filter(|_| asks)
                .map(|(table, column, _)| format!("{}.{}", table.name.name, column.name)),
            reaches: exposure.reaches || has_samples,
            ..self
        }
    }

    pub fn withheld(&self, failure: &Failure, facts: &Facts, target: &PostgresTarget) -> Withheld {
        let class = failure.code().get(..2).unwrap_or_default();
        // The other classes are about the statement, the connection or the server, and quote no rows.
        let may_quote = ["22", "P0", "XX", "38", "39", "2F", "3F"].contains(&class)
            || failure.reported().is_some_and(|error| {
                class == "42" && error.position().is_none() && failure.code() != "42501"
            });
        let detail = failure
            .reported()
            .and_then(|error| error.detail())
            .unwrap_or_default();
        // It is either `Key (a, b)=(1, 2) …` or a whole row.
        let detail = match detail.split_once(")=(") {
            Some((key, _)) => {
                key.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                    .any(|column| may_be_masked(column, target))
                    || self.reaches
            }
            None => class == "23" && (!target.mask.is_empty() || facts.has_mask(Mask::Credential)),
        };
        Withheld {
            message: (may_quote && self.reaches)
                || (facts.has_telling_trigger(|column| may_be_masked(column, target))
                    && failure
                        .reported()
                        .is_some_and(|error| error.where_().is_some())),
            detail,
        }
    }
}
