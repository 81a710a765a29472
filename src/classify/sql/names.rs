//! The names that a piece of SQL mentions, found without parsing it, so that none is missed.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use super::lex::{Kind, Token, quote_name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Builtin {
    Reads,
    Acts,
    ExtensionReads,
}

static FUNCTIONS: LazyLock<HashMap<&str, Builtin>> = LazyLock::new(|| {
    let lists = include_str!("functions.txt").split("\n[").skip(1).zip([
        Builtin::Reads,
        Builtin::Acts,
        Builtin::ExtensionReads,
    ]);
    let names = lists.flat_map(|(list, kind)| {
        list.lines()
            .skip(1)
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace)
            .map(move |name| (name, kind))
    });
    names.collect::<Vec<_>>().into_iter().rev().collect()
});

pub fn builtin(function: &str) -> Option<Builtin> {
    FUNCTIONS.get(function).copied()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    pub fn from_parts(mut parts: Vec<String>) -> Option<Self> {
        Some(Self {
            name: parts.pop()?,
            schema: parts.pop(),
        })
    }

    /// The dotted name at the start of `tokens`, and the tokens after it.
    pub fn read(mut tokens: &[Token]) -> Option<(Self, &[Token])> {
        let mut parts = Vec::new();
        while let Some((part, rest)) = tokens.split_first().filter(|(part, _)| part.is_name()) {
            parts.push(part.value.clone());
            tokens = rest;
            match rest {
                [dot, next, ..] if dot.is(".") && next.is_name() => tokens = rest.split_at(1).1,
                _ => break,
            }
        }
        Some((Self::from_parts(parts)?, tokens))
    }

    pub fn sql(&self) -> String {
        self.schema
            .iter()
            .chain([&self.name])
            .map(|part| quote_name(part))
            .collect::<Vec<_>>()
            .join(".")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mentions {
    /// Each name before a bracket.
    pub calls: BTreeSet<String>,
    /// Each name after a dot, since `row.f` calls `f(row)`.
    pub attributes: BTreeSet<String>,
    /// Each name before a dot, which may be a schema.
    pub qualifiers: BTreeSet<String>,
    pub operators: BTreeSet<String>,
    /// Each name after `::` or `AS`, which may be a domain with a check.
    pub types: BTreeSet<String>,
}

impl Mentions {
    pub fn of(tokens: &[Token]) -> Self {
        let mut found = Self::default();
        for (index, token) in tokens.iter().enumerate() {
            let before = |words: &str| {
                index
                    .checked_sub(1)
                    .and_then(|previous| tokens.get(previous))
                    .is_some_and(|previous| previous.is_any(words))
            };
            let after = tokens.get(index + 1);
            let is_before = |word: &str| after.is_some_and(|next| next.is(word));
            let follows_value = || {
                index
                    .checked_sub(2)
                    .and_then(|at| tokens.get(at))
                    .is_some_and(|value| !value.is_name())
            };
            let types_text = || {
                after.is_some_and(|next| next.kind == Kind::Text)
                    && !token.is_any(
                        "select where and or like ilike then else when interval date timestamp",
                    )
            };
            let list = match token.kind {
                Kind::Operator if token.value != "*" || !before("select . ( ,") => {
                    &mut found.operators
                }
                _ if !token.is_name() => continue,
                _ if is_before("(") || (before(".") && follows_value()) => &mut found.calls,
                _ if before(".") => &mut found.attributes,
                _ if is_before(".") => &mut found.qualifiers,
                _ if before("::") || (before("as") && token.depth > 0) || types_text() => {
                    &mut found.types
                }
                _ => continue,
            };
            list.insert(if token.is("!=") {
                "<>".into()
            } else {
                token.value.clone()
            });
        }
        found
    }

    pub fn add(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.calls, &other.calls),
            (&mut self.attributes, &other.attributes),
            (&mut self.qualifiers, &other.qualifiers),
            (&mut self.operators, &other.operators),
            (&mut self.types, &other.types),
        ] {
            ours.extend(theirs.iter().cloned());
        }
    }

    /// A built-in function with side effects among them.
    pub fn acting(&self) -> Option<&String> {
        self.calls
            .iter()
            .chain(&self.attributes)
            .find(|name| builtin(name) == Some(Builtin::Acts))
    }
}

/// The names that stand where a table could, in text that is not parsed.
pub fn relations(tokens: &[Token]) -> Vec<Name> {
    // For each open bracket, whether a FROM list is under way in it.
    let (mut in_from, mut found) = (Vec::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let inherited = in_from.last() == Some(&true);
        in_from.resize(token.depth + 1, inherited);
        let Some(listing) = in_from.last_mut() else {
            continue;
        };
        *listing = token.is_any("from join")
            || (*listing
                && !token.is_any("select where group order having limit union window returning ;"));
        if token.is_any("from join table only copy") || (*listing && token.is_any(", (")) {
            let named = Name::read(tokens.split_at(index + 1).1).filter(|(name, rest)| {
                !["select", "only", "lateral"].contains(&name.name.as_str())
                    && (token.is("copy") || !rest.first().is_some_and(|next| next.is("(")))
            });
            found.extend(named.map(|(name, _)| name));
        }
    }
    found.sort();
    found.dedup();
    found
}

const CLOCKS: &str = "now current_timestamp current_time localtime localtimestamp clock_timestamp statement_timestamp transaction_timestamp timeofday age random random_normal array_sample array_shuffle gen_random_uuid gen_random_bytes gen_salt uuidv4 uuidv7 uuid_generate_v1 uuid_generate_v4 pg_backend_pid pgp_sym_encrypt pgp_pub_encrypt";

/// Whether the text may give another value each time, although no row has changed.
pub fn varies(sql: &str, tokens: &[Token]) -> bool {
    tokens
        .iter()
        .enumerate()
        .any(|(index, token)| match token.kind {
            Kind::Text => sql
                .get(token.span.clone())
                .is_some_and(|text| text.to_lowercase().ends_with("'now'")),
            _ => {
                token.is_any(CLOCKS)
                    && (super::lex::is_at(tokens, index + 1, "(") || token.value.contains("time"))
            }
        })
}

/// Like [`varies`], leaving out the conditions: those choose rows, and give no values.
pub fn varies_in_output(sql: &str, tokens: &[Token]) -> bool {
    let mut condition_depth = None;
    for (index, token) in tokens.iter().enumerate() {
        condition_depth =
            condition_depth.filter(|depth| token.depth >= *depth && !token.is_any("select join"));
        if token.is_any("where on") {
            condition_depth = Some(token.depth);
        } else if condition_depth.is_none()
            && varies(
                sql,
                tokens
                    .get(index..tokens.len().min(index + 2))
                    .unwrap_or_default(),
            )
        {
            return true;
        }
    }
    false
}

/// The text with a constant in place of each clock or chance among its values, so that the rest of those can be
/// compared over time. `None` if some would still vary.
pub fn steadied(sql: &str) -> Option<String> {
    let (tokens, mut text, mut done) = (super::lex::tokens(sql).ok()?, String::new(), 0);
    for (index, (token, place)) in tokens
        .iter()
        .zip(super::exposure::places(&tokens))
        .enumerate()
    {
        if !["select", "values", ""].contains(&place.clause)
            || !(token.is_any(CLOCKS) || varies(sql, std::slice::from_ref(token)))
        {
            continue;
        }
        let has_brackets = super::lex::is_at(&tokens, index + 1, "(");
        let constant = match token.value.as_str() {
            _ if token.kind == Kind::Text => "'epoch'",
            _ if !has_brackets && !token.value.contains("time") => continue,
            _ if super::lex::is_before(&tokens, index, ".")
                || (has_brackets && !super::lex::is_at(&tokens, index + 2, ")")) =>
            {
                return None;
            }
            "now"
            | "current_timestamp"
            | "clock_timestamp"
            | "statement_timestamp"
            | "transaction_timestamp" => "('epoch'::timestamptz)",
            "localtimestamp" => "('epoch'::timestamp)",
            "random" => "(0.5::float8)",
            name if name.contains("uuid") => "(md5('')::uuid)",
            _ => return None,
        };
        text.extend([sql.get(done..token.span.start)?, constant]);
        done = tokens
            .get(if has_brackets { index + 2 } else { index })?
            .span
            .end;
    }
    Some(text + sql.get(done..)?)
}
