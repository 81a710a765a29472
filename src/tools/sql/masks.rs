//! Which columns are masked: by the policy, by their names, and in views by where their values come from.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::facts::{Column, Facts, Mask, Relation};
use super::rows::words;
use crate::classify::sql::exposure::Masked;
use crate::classify::sql::lex;
use crate::classify::sql::lineage::masked_columns;
use crate::classify::sql::names::{self, Name};
use crate::effect::name_matches;
use crate::gate::MASK;
use crate::policy::file::PostgresTarget;

/// A password after `PASSWORD`, `password=` or in a URL. The groups 1 to 3 stand before it, and 4 after. PostgreSQL
/// reads this pattern as Rust does.
pub const PASSWORD: &str = concat!(
    r"(password\s*=?\s*)(?:''[^']+''|(?:[eu]&?)?'(?:[^'\\]|''|\\.)*'?|\$[a-z_]*\$.*)",
    r"|(password\s*=\s*)[^\s'$][^\s']*",
    r"|(://[^\s/:@']*:)[^\s/']+(@)"
);

/// The catalog's columns that can hold the values of others.
const BUILT_IN: &[(&str, &str, Mask)] = &[
    (
        "pg_stats",
        "most_common_vals histogram_bounds most_common_elems range_bounds_histogram",
        Mask::Samples,
    ),
    ("pg_stats_ext", "most_common_vals", Mask::Credential),
    (
        "pg_stats_ext_exprs",
        "most_common_vals histogram_bounds most_common_elems",
        Mask::Credential,
    ),
    (
        "pg_statistic",
        "stavalues1 stavalues2 stavalues3 stavalues4 stavalues5",
        Mask::Credential,
    ),
    (
        "pg_statistic_ext_data",
        "stxdmcv stxdexpr",
        Mask::Credential,
    ),
    ("pg_stat_activity", "query", Mask::Passwords),
    ("pg_stat_statements", "query", Mask::Passwords),
    ("pg_settings", "setting reset_val boot_val", Mask::Passwords),
    ("pg_file_settings", "setting", Mask::Passwords),
];

/// A name in lower case with `_` between its words.
static CREDENTIAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let secret = "pass(word|wd|phrase|code)?|pwd?|secret|token|jwt|credentials?|salt|t?otp|(api|access|secret|private|signing|encryption|auth|license|session|totp|otp|mfa)_?key|(recovery|backup|otp|mfa|verification|reset|auth|authorization)_codes?|(otp|totp|mfa)_seed|key_hash";
    let form =
        "hash|hashed|digest|enc|encrypted|ciphertext|crypt|value|md5|sha[0-9]*|bcrypt|plain|base32";
    Regex::new(&format!("(^|_)({secret})(_?({form}))*$")).ok()
});
/// Tokens that open nothing.
const OTHER_TOKENS: &str = "page next sync cursor continuation pagination idempotency boarding season day first second render";

pub fn names_a_credential(column: &str) -> bool {
    let mut name = String::new();
    for (before, letter) in " ".chars().chain(column.chars()).zip(column.chars()) {
        name.extend((before.is_lowercase() && letter.is_uppercase()).then_some('_'));
        name.extend(
            if letter.is_alphanumeric() {
                letter
            } else {
                '_'
            }
            .to_lowercase(),
        );
    }
    let is_other = name
        .rsplit('_')
        .nth(1)
        .is_some_and(|word| OTHER_TOKENS.split(' ').any(|other| other == word));
    !is_other
        && CREDENTIAL
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(&name))
}

pub fn mask_passwords(text: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(&format!("(?is){PASSWORD}")).ok());
    match &*PATTERN {
        Some(pattern) => pattern.replace_all(text, format!("${{1}}${{2}}${{3}}{MASK}${{4}}")),
        None => MASK.into(),
    }
}

fn is_listed(patterns: &[String], table: &Name, column: &str) -> bool {
    let full = [
        table.schema.as_deref().unwrap_or_default(),
        &table.name,
        column,
    ]
    .map(str::to_lowercase);
    let fits = |pattern: &String| {
        pattern
            .to_lowercase()
            .rsplit('.')
            .zip(full.iter().rev())
            .all(|(part, name)| name_matches(part.trim_matches('"'), name))
    };
    patterns.iter().any(fits)
}

/// Whether a column of this name may be masked in some table.
pub fn may_be_masked(column: &str, target: &PostgresTarget) -> bool {
    let fits = |pattern: &String| {
        pattern.rsplit('.').next().is_some_and(|last| {
            name_matches(
                &last.trim_matches('"').to_lowercase(),
                &column.to_lowercase(),
            )
        })
    };
    names_a_credential(column) || target.mask.iter().any(fits)
}

fn mask_by_name(relation: &mut Relation, target: &PostgresTarget) {
    let (name, kin) = (&relation.name, &relation.kin);
    for column in &mut relation.columns {
        let is_in = |patterns| {
            kin.iter()
                .chain([name])
                .any(|table| is_listed(patterns, table, &column.name))
        };
        let built_in = BUILT_IN.iter().find(|(table, columns, _)| {
            *table == name.name && columns.split(' ').any(|own| own == column.name)
        });
        column.mask = match built_in {
            _ if is_in(&target.mask) => Some(Mask::Listed),
            _ if is_in(&target.unmask) => None,
            Some((.., mask)) => Some(*mask),
            // The catalog's own passwords are either shown as stars, or guarded by a rule.
            None => (name.schema.as_deref() != Some("pg_catalog")
                && holds_credentials(&name.name, column))
            .then_some(Mask::Credential),
        };
    }
    let masks: Vec<(String, Mask)> = relation
        .columns
        .iter()
        .filter_map(|column| Some((column.name.clone(), column.mask?)))
        .collect();
    for column in relation
        .columns
        .iter_mut()
        .filter(|column| column.holds_text && !is_listed(&target.unmask, name, &column.name))
    {
        let sources = column
            .generated_from
            .as_deref()
            .map(words)
            .unwrap_or_else(BTreeSet::new);
        column.mask = column.mask.max(
            masks
                .iter()
                .filter(|(source, _)| sources.contains(source))
                .map(|(_, mask)| *mask)
                .max(),
        );
    }
}

fn holds_credentials(table: &str, column: &Column) -> bool {
    let (table, name) = (
        table.to_lowercase().replace('_', ""),
        column.name.to_lowercase(),
    );
    // As in `authtoken_token.key`, the table's name may say what the column's does not.
    let is_of_secrets = [
        "token",
        "apikey",
        "accesskey",
        "credential",
        "secret",
        "otp",
    ]
    .iter()
    .any(|word| table.contains(word));
    let is_code = name
        .rsplit('_')
        .next()
        .is_some_and(|last| ["otp", "totp", "passcode"].contains(&last));
    (column.holds_text
        && is_of_secrets
        && ["key", "value", "code", "hash", "digest", "seed"].contains(&name.as_str()))
        || ((column.holds_text || (is_code && column.is_number))
            && names_a_credential(&column.name))
}

/// The columns of these relations whose mask is at least `least`.
pub fn masked<'a>(relations: impl IntoIterator<Item = &'a Relation>, least: Mask) -> Masked {
    let mut masked = Masked {
        first_place: i16::MAX as usize,
        ..Masked::default()
    };
    let mut listed = Vec::new();
    for relation in relations {
        if !relation
            .columns
            .iter()
            .any(|column| column.mask >= Some(least))
        {
            masked.open_relations.insert(relation.name.name.clone());
            continue;
        }
        masked.relations.insert(relation.name.name.clone());
        masked.first_place = masked.first_place.min(
            relation
                .columns
                .iter()
                .take_while(|column| column.mask < Some(least))
                .count(),
        );
        for column in &relation.columns {
            if column.mask >= Some(least) {
                &mut masked.columns
            } else {
                &mut masked.open_columns
            }
            .insert(column.name.clone());
            listed.extend((column.mask == Some(Mask::Listed)).then_some(&column.name));
        }
    }
    masked.nullable = masked
        .columns
        .iter()
        .filter(|column| !listed.contains(column))
        .cloned()
        .collect();
    masked
}

/// Gives each column its mask. `meanings` has the relations that a name stands for, and `bodies` each function's text.
pub fn assign(
    facts: &mut Facts,
    meanings: &HashMap<String, Vec<u64>>,
    bodies: &[(String, String)],
    target: &PostgresTarget,
) {
    for relation in facts.relations.values_mut().chain(&mut facts.analyzed) {
        mask_by_name(relation, target);
    }
    // Views and functions build on each other, so this goes on until nothing is new.
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        let known = facts.relations.clone();
        let named_in = |text: &str| -> Vec<&Relation> {
            let names = lex::tokens(text)
                .map(|tokens| names::relations(&tokens))
                .unwrap_or_else(|_| Vec::new());
            names
                .iter()
                .filter_map(|name| meanings.get(&name.sql()))
                .flatten()
                .filter_map(|oid| known.get(oid))
                .collect()
        };
        for (name, body) in bodies {
            let masked = masked(named_in(body), Mask::Samples);
            let calls_one = lex::tokens(body)
                .is_ok_and(|tokens| lex::names(&tokens).any(|word| facts.revealing.contains(word)));
            if calls_one || (!masked.relations.is_empty() && masked.exposure(body).reaches) {
                has_grown |= facts.revealing.insert(name.clone());
            }
        }
        for view in facts.relations.values_mut() {
            let Some(definition) = &view.definition else {
                continue;
            };
            for (least, mask) in [
                (Mask::Samples, Mask::Credential),
                (Mask::Listed, Mask::Listed),
            ] {
                let sources = masked(named_in(definition), least);
                if sources.relations.is_empty() && facts.revealing.is_empty() {
                    continue;
                }
                let flags =
                    masked_columns(definition, view.columns.len(), &sources, &facts.revealing);
                for (column, is_masked) in view.columns.iter_mut().zip(flags) {
                    // `password IS NOT NULL` shows no credential.
                    let is_shown = (mask == Mask::Credential && !column.holds_text)
                        || is_listed(&target.unmask, &view.name, &column.name);
                    if is_masked && !is_shown && column.mask < Some(mask) {
                        (column.mask, has_grown) = (Some(mask), true);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_by_their_names() {
        for name in "password passwordHash encrypted_password password_digest api_key APIKey refresh_token token_hash totp_secret client_secret recovery_codes reset_password_token".split(' ') {
            assert!(names_a_credential(name), "{name}");
        }
        for name in "key cache_key token_type password_changed_at next_page_token secret_name compass public_key postal_code boarding_pass".split(' ') {
            assert!(!names_a_credential(name), "{name}");
        }
    }

    #[test]
    fn passwords_are_masked_in_sql_and_in_connection_strings() {
        for text in [
            "alter role a password 'hunter''22' valid until 'x'",
            "CREATE USER a WITH ENCRYPTED PASSWORD E'hunter\\'22'",
            "host=a password=hunter22 port=1",
            "password = 'hunter 22'",
            "connection 'host=a password=''hunter 22'' port=1'",
            "postgres://a:hunter22@b/c",
            "options (password 'hunter22",
            "password $x$hunter22$x$",
        ] {
            let masked = mask_passwords(text);
            assert!(
                !masked.contains("hunter") && !masked.contains("22"),
                "{masked}"
            );
        }
        assert_eq!(
            mask_passwords("host=a password=b port=1"),
            format!("host=a password={MASK} port=1")
        );
        for text in [
            "select password from users where password = $1",
            "http://host:8080/a",
        ] {
            assert_eq!(mask_passwords(text), text);
        }
    }
}
