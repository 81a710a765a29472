//! Which columns of a view come from masked ones. The server prints a definition with every column spelled out.

use std::collections::BTreeSet;

use super::exposure::{Masked, places, relation_names};
use super::lex::{self, Token, is_at, is_before, items, skip, split};

/// The select lists of a query's outermost branches.
fn branches(tokens: &[Token]) -> Vec<Vec<&[Token]>> {
    let mut lists = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if token.is("select") && token.depth == 0 {
            lists.push(items(
                split(skip(tokens, index + 1), "from union intersect except").0,
            ));
        }
    }
    lists
}

/// For each of a view's `width` columns, whether a masked value can come out in it. Where the way of such a value
/// cannot be followed, all count as masked. `calls` are the functions that read masked values themselves.
pub fn masked_columns(
    definition: &str,
    width: usize,
    masked: &Masked,
    calls: &BTreeSet<String>,
) -> Vec<bool> {
    let all = vec![true; width];
    let Ok(tokens) = lex::tokens(definition) else {
        return all;
    };
    let (tokens, places) = (tokens.as_slice(), places(&tokens));
    let names_of = |relations| -> BTreeSet<&str> {
        relation_names(tokens, &places, relations)
            .iter()
            .filter_map(|index| Some(tokens.get(*index)?.value.as_str()))
            .collect()
    };
    let (rows, open_rows) = (
        names_of(&masked.relations),
        names_of(&masked.open_relations),
    );
    let mut names: BTreeSet<&str> = masked
        .columns
        .iter()
        .chain(calls)
        .map(String::as_str)
        .collect();
    let is_masked = |names: &BTreeSet<&str>, index: usize| {
        let qualifier = index
            .checked_sub(2)
            .filter(|_| is_before(tokens, index, "."))
            .and_then(|at| tokens.get(at));
        let is_open = qualifier.is_some_and(|name| {
            open_rows.contains(name.value.as_str()) && !rows.contains(name.value.as_str())
        });
        let is_named = tokens
            .get(index)
            .is_some_and(|token| token.is_name() && names.contains(token.value.as_str()));
        // A whole row is printed as `alias.*`.
        let is_row = qualifier.is_some() && is_at(tokens, index, "*");
        !is_open && (is_row || (is_named && !is_before(tokens, index, "as")))
    };
    // Columns that are matched by their place change their names on the way.
    let renames = tokens
        .iter()
        .zip(&places)
        .enumerate()
        .any(|(index, (token, place))| {
            let lists_columns = token.is_name()
                && is_at(tokens, index + 1, "(")
                && ["from", ""].contains(&place.clause)
                && !token.is_any("from join lateral as materialized");
            lists_columns || (token.depth > 0 && token.is_any("union intersect except"))
        });
    let mut shown = BTreeSet::new();
    // A name is used in an outer query before the inner one that defines it, so this goes on until nothing is new.
    loop {
        let known = names.len();
        for (index, place) in places.iter().enumerate() {
            if !is_masked(&names, index) {
                continue;
            }
            match place.clause {
                "where" | "on" | "using" | "group" | "order" | "having" | "window" => {}
                "select" if place.depth == 0 || !renames => {
                    // Each alias that it stands under, from the innermost list outwards, carries the value on.
                    let mut depth = place.depth;
                    for (at, token) in tokens.iter().enumerate().skip(index) {
                        if token.depth < depth {
                            depth = token.depth;
                        }
                        let is_in_list = places.get(at).is_some_and(|place| {
                            place.clause == "select" && place.depth == token.depth
                        });
                        if token.depth == depth
                            && depth > 0
                            && is_in_list
                            && token.is("as")
                            && !skip(tokens, index)
                                .iter()
                                .take(at - index)
                                .any(|between| between.depth == depth && between.is_any(", select"))
                        {
                            names.extend(tokens.get(at + 1).map(|alias| alias.value.as_str()));
                        }
                    }
                    shown.extend(tokens.get(index).map(|token| token.span.start));
                }
                _ => return all,
            }
        }
        if names.len() == known {
            break;
        }
    }
    let lists = branches(tokens);
    if !shown.is_empty() && (lists.is_empty() || lists.iter().any(|list| list.len() != width)) {
        return all;
    }
    let shows = |item: &&[Token]| item.iter().any(|token| shown.contains(&token.span.start));
    (0..width)
        .map(|place| lists.iter().any(|list| list.get(place).is_some_and(shows)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_value_is_followed_through_aliases_subqueries_and_unions() {
        let set = |words: &str| words.split(' ').map(String::from).collect();
        let masked = Masked {
            relations: set("users"),
            columns: set("email"),
            open_relations: set("staff"),
            ..Masked::default()
        };
        for (definition, expected) in [
            (
                "SELECT u.id, lower(u.email) AS contact FROM users u WHERE u.email <> ''",
                [false, true],
            ),
            (
                "SELECT s.email, to_json(u.*) AS doc FROM staff s, users u",
                [false, true],
            ),
            (
                "SELECT b.y, b.id FROM (SELECT a.x AS y, a.id FROM (SELECT id, upper(email) AS x FROM users) a) b",
                [true, false],
            ),
            (
                "SELECT 1 AS a, 'x' AS b UNION SELECT id, email FROM users",
                [false, true],
            ),
            (
                "SELECT s.a, s.b FROM (SELECT id, email FROM users) s(a, b)",
                [true, true],
            ),
            (
                "SELECT u.id, p.part FROM users u, LATERAL unnest(ARRAY[u.email]) p(part)",
                [true, true],
            ),
        ] {
            assert_eq!(
                masked_columns(definition, 2, &masked, &BTreeSet::new()),
                expected,
                "{definition}"
            );
        }
    }
}
