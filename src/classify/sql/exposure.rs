//! How a statement comes near masked columns.
//!
//! Only "it cannot reach them" must be right for a value to stay secret, so that is said only where the words leave no
//! way. The rest decides whether to ask: a query that does not ask runs on masks in place of the values.

use std::collections::BTreeSet;

use super::lex::{self, Kind, Token, is_at, is_before, skip};

/// Functions that put their arguments into the result as they are.
const WRAPPERS: &str = "row json_build_object jsonb_build_object json_build_array jsonb_build_array to_json to_jsonb row_to_json json_agg jsonb_agg array_agg array_to_json jsonb_pretty";
pub const SYSTEM_COLUMNS: &str = "ctid xmin xmax cmin cmax tableoid";
const CLAUSES: &str =
    "select returning from where on using group order having window limit offset set values";

/// The masked columns of the relations that a statement names.
#[derive(Default)]
pub struct Masked {
    /// The relations that have some, without their schema.
    pub relations: BTreeSet<String>,
    pub columns: BTreeSet<String>,
    /// How many columns stand before the first masked one, in the relation where those are fewest.
    pub first_place: usize,
    /// Those that may be tested for NULL unasked.
    pub nullable: BTreeSet<String>,
    /// Their other columns.
    pub open_columns: BTreeSet<String>,
    /// The relations that have none.
    pub open_relations: BTreeSet<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Exposure {
    pub reaches: bool,
    /// It filters, sorts or computes on them, so the result depends on their values.
    pub computes: bool,
    /// They can come out only as columns of the outermost list, each as it is.
    pub is_direct: bool,
}

/// Where a token stands.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub clause: &'a str,
    /// The brackets around that clause.
    pub depth: usize,
    /// A function or bracket between the clause and the token may compute.
    pub is_in_expression: bool,
    /// Its query is part of an expression, as after `IN`, and not a source of rows.
    pub is_tested: bool,
}

pub fn places(tokens: &[Token]) -> Vec<Place<'_>> {
    let (mut open, mut places) = (vec![Place::default()], Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let mut place = open
            .get(token.depth)
            .or(open.last())
            .copied()
            .unwrap_or_default();
        if token.depth >= open.len() {
            place.is_in_expression |= !is_before(tokens, index.saturating_sub(1), WRAPPERS);
        }
        // A function may have a FROM among its arguments.
        let is_argument = token.is("from")
            && (token.depth != place.depth || is_before(tokens, index, "distinct"));
        let is_distinct_on = token.is("on") && is_before(tokens, index, "distinct");
        if token.is_any(CLAUSES)
            && !is_before(tokens, index, ". as")
            && !is_argument
            && !is_distinct_on
        {
            let is_nested = token.depth > place.depth && !["from", ""].contains(&place.clause);
            place = Place {
                clause: &token.value,
                depth: token.depth,
                is_in_expression: false,
                is_tested: place.is_tested || is_nested,
            };
        } else if token.is("join")
            || (token.is(",")
                && token.depth == place.depth
                && ["on", "using"].contains(&place.clause))
        {
            place = Place {
                clause: "from",
                depth: token.depth,
                is_in_expression: false,
                ..place
            };
        }
        open.resize(token.depth, place);
        open.push(place);
        places.push(place);
    }
    places
}

/// The places of the tokens that name or alias one of these relations. A column list after one counts as a way in.
pub fn relation_names(
    tokens: &[Token],
    places: &[Place<'_>],
    relations: &BTreeSet<String>,
) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    for (index, (token, place)) in tokens.iter().zip(places).enumerate() {
        let mut start = index;
        while start >= 2 && is_before(tokens, start, ".") {
            start -= 2;
        }
        let is_listed = is_before(tokens, start, "from join only update into table using")
            && !is_before(tokens, start.saturating_sub(1), "distinct");
        let is_table = is_listed
            || (["from", "using"].contains(&place.clause) && is_before(tokens, start, ", ("));
        // Within a function's brackets, such a name is a value.
        let is_table = is_table
            && (!place.is_in_expression
                || (is_before(tokens, start, "(")
                    && is_before(tokens, start - 1, "from join only ( ,")));
        if token.is_name()
            && relations.contains(&token.value)
            && is_table
            && !is_at(tokens, index + 1, ".")
        {
            let alias = index
                + 1
                + skip(tokens, index + 1)
                    .iter()
                    .take_while(|next| next.is_any("* ) as"))
                    .count();
            found.insert(index);
            if tokens.get(alias).is_some_and(Token::is_name)
                && !is_at(tokens, alias, CLAUSES)
                && !is_at(tokens, alias, "join left right inner full cross union")
            {
                found.insert(alias);
            }
        }
    }
    found
}

/// The aliases of joins in brackets, which stand for the rows of all that is joined.
fn join_aliases(tokens: &[Token]) -> BTreeSet<usize> {
    let (mut found, mut joins) = (BTreeSet::new(), Vec::<Option<bool>>::new());
    for (index, token) in tokens.iter().enumerate() {
        if token.is("(") {
            joins.push((!is_at(tokens, index + 1, "select with values")).then_some(false));
        } else if let (true, Some(Some(is_join))) = (token.is("join"), joins.last_mut()) {
            *is_join = true;
        } else if token.is(")") && joins.pop() == Some(Some(true)) {
            let alias = index
                + 1
                + skip(tokens, index + 1)
                    .iter()
                    .take_while(|next| next.is_any(") as"))
                    .count();
            found.extend(
                tokens
                    .get(alias)
                    .filter(|alias| {
                        alias.is_name()
                            && !alias.is_any(CLAUSES)
                            && !alias.is_any("join left right inner full cross")
                    })
                    .map(|_| alias),
            );
        }
    }
    found
}

impl Masked {
    /// Whether the column with this number, in the query that the token at `index` belongs to, may be a masked one.
    fn is_at_position(
        &self,
        tokens: &[Token],
        index: usize,
        depth: usize,
        number: usize,
        names: &BTreeSet<&str>,
    ) -> bool {
        let Some(start) = tokens
            .iter()
            .take(index)
            .rposition(|token| token.is("select") && token.depth == depth)
        else {
            return number > self.first_place;
        };
        let list = lex::items(lex::split(skip(tokens, start + 1), "from").0);
        match list
            .iter()
            .take(number)
            .position(|item| item.last().is_some_and(|last| last.is("*")))
        {
            Some(star) => {
                number > star + self.first_place
                    || names.len() > self.columns.len()
                    || tokens.iter().filter(|token| token.is("select")).count() > 1
            }
            None => list
                .get(number.wrapping_sub(1))
                .is_none_or(|item| lex::names(item).any(|name| names.contains(name.as_str()))),
        }
    }

    pub fn exposure(&self, sql: &str) -> Exposure {
        let unclear = Exposure {
            reaches: true,
            computes: true,
            is_direct: false,
        };
        let Ok(tokens) = lex::tokens(sql) else {
            return unclear;
        };
        let (tokens, places) = (tokens.as_slice(), places(&tokens));
        let value_at = |index: &usize| tokens.get(*index).map(|token| token.value.as_str());
        let mut defining = relation_names(tokens, &places, &self.relations);
        defining.extend(join_aliases(tokens));
        let rows: BTreeSet<&str> = defining
            .iter()
            .filter_map(value_at)
            .chain(self.relations.iter().map(String::as_str))
            .collect();
        let open_rows: BTreeSet<&str> = relation_names(tokens, &places, &self.open_relations)
            .iter()
            .filter_map(value_at)
            .filter(|name| !rows.contains(name))
            .collect();

        let mut found = Exposure {
            is_direct: true,
            ..Exposure::default()
        };
        let (mut names, mut has_whole_row, mut is_named) = (
            self.columns
                .iter()
                .map(String::as_str)
                .collect::<BTreeSet<_>>(),
            false,
            false,
        );
        for (index, (token, place)) in tokens.iter().zip(&places).enumerate() {
            let is_qualified = is_before(tokens, index, ".");
            let qualifier = index
                .checked_sub(2)
                .filter(|_| is_qualified)
                .as_ref()
                .and_then(value_at);
            let is_open = qualifier.is_some_and(|name| open_rows.contains(name));
            let mut start = index;
            while start >= 2 && is_before(tokens, start, ".") {
                start -= 2;
            }
            let alias = index + 1 + usize::from(is_at(tokens, index + 1, "as"));
            let has_alias = tokens.get(alias).is_some_and(Token::is_name)
                && !is_at(tokens, alias, CLAUSES)
                && !is_at(tokens, alias, "union intersect except into");
            let after = if has_alias { alias + 1 } else { index + 1 };
            let ends_item = after >= tokens.len()
                || is_at(tokens, after, ", ) from union intersect except into");
            let is_output = ["select", "returning"].contains(&place.clause)
                && !place.is_in_expression
                && is_before(tokens, start, "select returning distinct all , ( )")
                && ends_item;

            let is_star = token.is("*")
                && !is_open
                && (is_qualified
                    || is_output
                    || is_at(tokens, index + 1, "from , )")
                    || index + 1 == tokens.len())
                && !(is_before(tokens, index, "(") && is_at(tokens, index + 1, ")"));
            let is_row = token.is_name()
                && rows.contains(token.value.as_str())
                && !defining.contains(&index)
                && !is_at(tokens, index + 1, ".")
                && !is_open;
            // `row.f` calls a function with the whole row.
            let is_call = token.is_name()
                && qualifier.is_some_and(|name| rows.contains(name))
                && !defining.contains(&index)
                && !self.open_columns.contains(&token.value)
                && !self.columns.contains(&token.value)
                && !token.is_any(SYSTEM_COLUMNS);
            let is_column = token.is_name()
                && names.contains(token.value.as_str())
                && !is_open
                && !is_before(tokens, index, "as")
                && !is_target(tokens, index, place);
            // In a query, SET and VALUES can be aliases, which would pass for clauses here.
            let renames = defining.contains(&index)
                && !place.clause.is_empty()
                && is_at(
                    lex::skip_words(skip(tokens, index + 1), "* ) as"),
                    0,
                    "set values (",
                )
                && !tokens
                    .iter()
                    .take(index)
                    .any(|token| token.is_any("update merge"));

            if token.kind == Kind::Disguised || token.is("natural") || renames {
                return unclear;
            } else if is_column {
                let is_counted = is_before(tokens, start, "(")
                    && is_before(tokens, start - 1, "count")
                    && is_at(tokens, index + 1, ")");
                let is_compared = is_at(tokens, index + 1, "isnull notnull")
                    || (is_at(tokens, index + 1, "is")
                        && is_at(lex::skip_words(skip(tokens, index + 2), "not"), 0, "null"));
                let tests_null =
                    self.nullable.contains(&token.value) && (is_counted || is_compared);
                found.computes |= (!is_output || place.is_tested) && !tests_null;
                found.is_direct &= tests_null
                    || (is_output && token.depth == 0)
                    || !["select", "returning", "from", "values", ""].contains(&place.clause);
                names.extend(value_at(&alias).filter(|_| has_alias && is_output));
                is_named |= is_output;
            } else if is_row || is_call || (is_star && token.depth > place.depth) {
                // A column may share its name with an alias.
                found.computes |= !["select", "returning"].contains(&place.clause)
                    && !self.open_columns.contains(&token.value)
                    && !is_call;
                (found.is_direct, has_whole_row) = (false, true);
            } else if is_star || token.is("table") {
                found.is_direct &= token.depth == 0;
            } else {
                continue;
            }
            found.reaches = true;
        }
        let names_a_column = |token: &Token| {
            token.kind == Kind::Text
                && sql.get(token.span.clone()).is_some_and(|text| {
                    self.columns
                        .iter()
                        .any(|column| text.contains(column.as_str()))
                })
        };
        let picks_field = |(index, token): (usize, &Token)| {
            names_a_column(token)
                && (is_before(tokens, index, "-> ->> #> #>> @> ? @? @@ [")
                    || is_at(tokens, index + 1, ")"))
        };
        let compares = |(index, token): (usize, &Token)| {
            (token.is_any("distinct union intersect except") && !is_before(tokens, index, "is not"))
                && !(token.is("union") && is_at(tokens, index + 1, "all"))
        };
        let by_position = |(index, token): (usize, &Token)| {
            let place = places.get(index).filter(|place| {
                ["order", "group"].contains(&place.clause) && is_before(tokens, index, "by , (")
            });
            place
                .zip(token.value.parse::<usize>().ok())
                .is_some_and(|(place, number)| {
                    self.is_at_position(tokens, index, place.depth, number, &names)
                })
        };
        // `name (a, b)` gives the columns of a subquery other names.
        let lists_columns = |(index, token): (usize, &Token)| {
            let after = lex::bracket(skip(tokens, index + 1)).map_or(&[][..], |(_, after)| after);
            token.is_name()
                && is_at(tokens, index + 1, "(")
                && !token.is_any("as from join in on and or where select")
                && (is_before(tokens, index, ") as")
                    || (is_at(after, 0, "as") && is_at(after, 1, "( materialized not")))
        };
        let entries = || tokens.iter().enumerate();
        found.computes |= (has_whole_row && entries().any(picks_field))
            || (is_named && (entries().any(compares) || entries().any(lists_columns)))
            || (found.reaches && entries().any(by_position));
        found.is_direct &= !entries().any(|entry| entry.1.is("union") || compares(entry));
        found
    }
}

/// Whether the name only says which column gets a value.
fn is_target(tokens: &[Token], index: usize, place: &Place<'_>) -> bool {
    let is_assigned = place.clause == "set"
        && tokens.iter().take(index).any(|token| token.is("update"))
        && !place.is_in_expression
        && is_before(tokens, index, "set ,")
        && is_at(tokens, index + 1, "=");
    let is_inserted = place.clause.is_empty() && is_at(tokens, 0, "insert");
    let is_new_value = index >= 2
        && is_before(tokens, index, ".")
        && is_before(tokens, index - 1, "excluded")
        && is_at(tokens, 0, "insert")
        && place.clause == "set";
    is_assigned || is_inserted || is_new_value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exposure(sql: &str) -> Exposure {
        let set = |words: &str| words.split(' ').map(String::from).collect();
        let masked = Masked {
            relations: set("users"),
            columns: set("email"),
            open_columns: set("id name"),
            open_relations: set("staff"),
            first_place: 2,
            ..Masked::default()
        };
        masked.exposure(sql)
    }

    #[test]
    fn only_a_query_that_names_open_columns_cannot_reach_a_masked_one() {
        for sql in [
            "select u.id, count(*), 2 * id from public.users u join staff s on s.email = u.name group by u.id",
            "select s.* from staff s, users where users.id = s.id",
            "update users set email = 'x' where id = 1",
            "insert into users (id, email) values (1, 'x')",
        ] {
            assert!(!exposure(sql).reaches, "{sql}");
        }
        for sql in [
            "table users",
            "select * from users",
            "select u from users u",
            "select u.to_json from users as u",
            "select (u).email from users u",
            "select b from users u (a, b)",
            "select j from (users join staff using (id)) j",
            "select public.users from public.users",
            "select id from users natural join staff",
            "select distinct on (id) * from users",
            "select x from only (users) x",
            "select s.email from users s, (select from staff s) t",
            "select to_json(u.*) from users u",
            "select substring(u::text from 1) from users u",
            "select u.email from staff s join staff t on true, users u",
            "select u from staff s join staff t on true, users u",
            "select \"from\" from users \"from\"",
            "select set from users set",
            "select 1 set, email = 'a' from users",
        ] {
            assert!(exposure(sql).reaches, "{sql}");
        }
    }

    #[test]
    fn showing_a_column_is_told_from_computing_on_it() {
        for sql in [
            "select email as e, u.* from users u order by id",
            "select id, email from users order by 1",
            "select * from users order by 2",
            "select * from users where exists (select * from staff)",
            "select json_build_object('e', email), to_jsonb(u) from users u",
        ] {
            assert!(!exposure(sql).computes, "{sql}");
        }
        for sql in [
            "select id from users where email like 'a%'",
            "select upper(email) from users",
            "select distinct email from users",
            "select e from (select email e from users) s order by e",
            "select id from users u where u::text ~ 'a'",
            "select to_jsonb(u) ->> 'email' from users u",
            "update users set name = email",
            "select 1 from staff where name not in (select email from users)",
            "select email, count(*) from users group by 1",
            "select * from users order by 3",
            "with a (i, m) as (select id, email from users) select i from a where m > ''",
        ] {
            assert!(exposure(sql).computes, "{sql}");
        }
    }
}
