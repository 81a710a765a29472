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
use crate::classify::sql::lex::{self, quote_name, quote_text};
use crate::classify::sql::names::Name;
use crate::gate::MASK;
use crate::policy::file::PostgresTarget;

/// These return the texts of other sessions, or the server's settings.
const SHOWS_PASSWORDS: &str = "current_setting pg_stat_get_activity pg_stat_get_backend_activity pg_stat_statements pg_show_all_settings pg_show_all_file_settings";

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
                || calls().any(|call| SHOWS_PASSWORDS.split(' ').any(|known| known == call)),
            computes_on: calls()
                .find(|call| facts.revealing.contains(*call))
                .map(|call| format!("{call}()")),
            ..Self::default()
        };
        if facts.has_password_setting && computes_on_setting(statement) {
            cover.computes_on = Some("primary_conninfo".into());
        }
        if cover.computes_on.is_some() {
            return Self {
                method: Method::ByOrigin {
                    hides_computed: true,
                },
                reaches: true,
                ..cover
            };
        }
        let names = || {
            statement.reads.iter().chain(
                statement
                    .changes
                    .iter()
                    .filter_map(|change| change.table.as_ref()),
            )
        };
        let mut named: Vec<&Relation> = names().filter_map(|name| facts.relation(name)).collect();
        named.sort_by_key(|table| table.oid);
        named.dedup_by_key(|table| table.oid);
        let tables: Vec<&Relation> = named
            .iter()
            .copied()
            .filter(|table| table.columns.iter().any(|column| column.mask.is_some()))
            .collect();
        let sql = statement.inner_text();
        if tables.is_empty()
            || !masked(named.iter().copied(), Mask::Passwords)
                .exposure(sql)
                .reaches
        {
            return cover;
        }

        let secret = masked(named.iter().copied(), Mask::Credential);
        let exposure = if secret.relations.is_empty() {
            Default::default()
        } else {
            secret.exposure(sql)
        };
        let tokens = lex::tokens(sql).unwrap_or_else(|_| Vec::new());
        let writes = statement
            .changes
            .iter()
            .any(|change| change.table.is_some())
            || lex::is_at(&tokens, 0, "insert update delete merge");
        let is_query = (statement.is_query || statement.explained.is_some()) && !writes;
        let shares_name = tables.iter().any(|table| {
            named
                .iter()
                .any(|other| other.name.name == table.name.name && other.oid != table.oid)
        });
        // A copy has no primary key to group by, and no system columns.
        let needs_table = tokens.iter().any(|token| {
            token.is_any("ctid xmin xmax tableoid tablesample only")
                || (token.is("group") && token.depth == 0)
        });
        let stores = !is_query
            && (!statement.is_definition()
                || !statement.reads.is_empty()
                    && tokens.iter().any(|token| token.is_any("select as")))
            && !secret.relations.is_empty()
            && secret
                .exposure(lex::text_of(sql, lex::split(&tokens, "returning").0))
                .reaches;
        let is_safe_by_origin = exposure.is_direct
            && statement.explained.is_none()
            && tables.iter().all(|table| {
                table
                    .columns
                    .iter()
                    .all(|column| column.mask.is_none_or(|mask| mask >= Mask::Credential))
            });
        let copied = unqualified(sql, &tables).filter(|_| {
            is_query && !exposure.computes && !shares_name && !(needs_table && is_safe_by_origin)
        });
        if let Some(sql) = copied {
            let copies: Vec<String> = tables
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
                ..cover
            };
        }
        let has_samples = facts.has_mask(Mask::Samples);
        let asks = stores
            || (!statement.is_definition()
                && (has_samples
                    || (exposure.reaches && (exposure.computes || !exposure.is_direct))));
        let column = tables
            .iter()
            .flat_map(|table| table.columns.iter().map(move |column| (table, column)))
            .filter(|(_, column)| column.mask >= Some(Mask::Samples));
        let column =
            column.min_by_key(|(_, column)| !tokens.iter().any(|token| token.value == column.name));
        Self {
            method: Method::ByOrigin {
                hides_computed: has_samples || (exposure.reaches && !exposure.is_direct),
            },
            computes_on: column
                .filter(|_| asks)
                .map(|(table, column)| format!("{}.{}", table.name.name, column.name)),
            reaches: exposure.reaches || has_samples,
            ..cover
        }
    }

    pub fn withheld(&self, failure: &Failure, facts: &Facts, target: &PostgresTarget) -> Withheld {
        let (class, has_listed) = (
            failure.code().get(..2).unwrap_or_default(),
            facts.has_mask(Mask::Listed),
        );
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
            message: (may_quote && self.reaches) || (class == "P0" && has_listed),
            detail,
        }
    }
}
