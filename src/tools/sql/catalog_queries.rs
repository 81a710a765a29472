//! The queries that ask the catalog about names. Each row starts with a word that says what it is.

use std::collections::BTreeSet;

use super::facts::Question;
use super::fate::Fate;
use crate::classify::sql::lex::quote_text;
use crate::classify::sql::names::Name;

/// Objects from here on were made after the database was.
pub const FIRST_OWN_OID: u32 = 16_384;

/// The `Column`s of the relation `c`.
const COLUMNS: &str = "to_json(ARRAY(SELECT json_build_array(attname, attnum, kind NOT IN ('B', 'D', 'E', 'N', 'T'), kind = 'N', has_column_privilege(attrelid, attnum, 'SELECT'),
    CASE WHEN attgenerated <> '' THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END)
  FROM pg_catalog.pg_attribute, LATERAL (SELECT typcategory FROM pg_catalog.pg_type WHERE oid = atttypid OFFSET 0) t (kind)
  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))";

/// The names of the parents and children of the relation `c`.
const KIN: &str = "(WITH RECURSIVE down (oid) AS (SELECT c.oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN down ON inhparent = oid),
    up (oid) AS (SELECT c.oid UNION SELECT inhparent FROM pg_catalog.pg_inherits JOIN up ON inhrelid = oid)
  SELECT coalesce(json_agg(ARRAY[s.nspname, r.relname] ORDER BY r.oid), '[]') FROM (TABLE down UNION TABLE up) k
  JOIN pg_catalog.pg_class r USING (oid) JOIN pg_catalog.pg_namespace s ON s.oid = r.relnamespace WHERE r.oid <> c.oid)";

pub fn text_array<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    format!(
        "ARRAY[{}]::pg_catalog.text[]",
        items
            .into_iter()
            .map(|item| quote_text(item.as_ref()))
            .collect::<Vec<_>>()
            .join(",")
    )
}

/// The tables that these changes can reach.
pub fn tables<'a>(changes: impl IntoIterator<Item = &'a (Name, Fate)>) -> String {
    let seed = |(name, fate): &(Name, Fate)| {
        let letter = match fate {
            Fate::Inserted => 'i',
            Fate::Deleted => 'd',
            Fate::Emptied => 't',
            Fate::Changed(_) => 'u',
        };
        format!(
            "(to_regclass({})::oid, '{letter}'::text, {})",
            quote_text(&name.sql()),
            text_array(fate.columns())
        )
    };
    let seeds: Vec<String> = changes.into_iter().map(seed).collect();
    format!(
        "WITH RECURSIVE seeds (oid, fate, changed) AS (VALUES {}),\n{}",
        seeds.join(", "),
        include_str!("tables.sql")
    )
}

/// With `anywhere`, a name may be in any schema.
pub fn relations(kind: &str, names: &BTreeSet<Name>, anywhere: bool) -> String {
    let elsewhere = if anywhere {
        "OR quote_ident(c.relname) = given OR '\"' || c.relname || '\"' = given"
    } else {
        ""
    };
    format!(
        "SELECT '{kind}', c.oid, n.nspname, c.relname, {COLUMNS}, given, c.relkind, CASE WHEN c.relkind IN ('v', 'm') AND c.oid >= {FIRST_OWN_OID} THEN pg_get_viewdef(c.oid) END,
           c.relrowsecurity OR c.relhassubclass OR c.relkind = 'f' OR EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid)
         FROM unnest({}) given JOIN pg_catalog.pg_class c ON c.oid = to_regclass(given) {elsewhere} JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace",
        text_array(names.iter().map(Name::sql))
    )
}

pub fn analyzed() -> String {
    format!(
        "SELECT 'analyzed', c.oid, n.nspname, c.relname, {COLUMNS}, {KIN} FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'f') AND (n.nspname, c.relname) IN (SELECT schemaname, tablename FROM pg_catalog.pg_stats)"
    )
}

/// All that a question asks.
pub fn names(question: &Question, anywhere: bool) -> Vec<String> {
    let (mentions, mut parts) = (&question.mentions, Vec::new());
    if !question.relations.is_empty() {
        parts.push(relations("relation", &question.relations, anywhere));
    }
    if !question.changes.is_empty() {
        parts.push(tables(&question.changes));
    }
    if !question.custom_settings.is_empty() {
        parts.push(format!("SELECT 'guarded setting', name FROM pg_catalog.pg_settings WHERE context <> 'user' AND lower(name) = ANY ({})", text_array(&question.custom_settings)));
    }
    if mentions.calls.contains("current_setting") {
        parts.push("SELECT 'password setting' FROM pg_catalog.pg_settings WHERE name = 'primary_conninfo' AND setting ~* 'password|://[^/@]*:.*@'".into());
    }
    let names = |list: &BTreeSet<String>| format!("{}::name[]", text_array(list));
    let mut reached = vec![format!(
        "SELECT castfunc FROM pg_catalog.pg_cast WHERE oid >= {FIRST_OWN_OID}"
    )];
    if !mentions.operators.is_empty() {
        reached.push(format!(
            "SELECT oprcode::oid FROM pg_catalog.pg_operator WHERE oid >= {FIRST_OWN_OID} AND oprname = ANY ({})",
            names(&mentions.operators)
        ));
    }
    let visible = if anywhere {
        "true".into()
    } else {
        format!(
            "(pg_function_is_visible(oid) OR pronamespace IN (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = ANY ({})))",
            names(&mentions.qualifiers)
        )
    };
    if !mentions.calls.is_empty() {
        reached.push(format!("SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY ({}) AND (oid >= {FIRST_OWN_OID} OR provolatile = 'v') AND {visible}", names(&mentions.calls)));
    }
    if !mentions.attributes.is_empty() {
        // Without a function in FROM, only a whole row can stand before the dot.
        let takes = if mentions.calls.is_empty() {
            "(SELECT typtype IN ('c', 'p', 'd') FROM pg_catalog.pg_type WHERE oid = proargtypes[0])"
        } else {
            "pronargs > 0"
        };
        reached.push(format!("SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY ({}) AND oid >= {FIRST_OWN_OID} AND pronargs - pronargdefaults <= 1 AND {takes} AND {visible}", names(&mentions.attributes)));
    }
    parts.push(format!(
        "SELECT 'function', found FROM ({}) f (found) WHERE found <> 0",
        reached.join(" UNION ALL ")
    ));
    // After a schema, a type looks like any other name.
    let types: BTreeSet<String> = mentions
        .types
        .union(&mentions.attributes)
        .cloned()
        .collect();
    if !types.is_empty() {
        parts.push(format!(
            "WITH RECURSIVE domains AS (SELECT oid, typbasetype FROM pg_catalog.pg_type WHERE typname = ANY ({}) AND typtype = 'd' UNION SELECT t.oid, t.typbasetype FROM pg_catalog.pg_type t JOIN domains d ON t.oid = d.typbasetype)
             SELECT 'expression', pg_get_constraintdef(c.oid) FROM pg_catalog.pg_constraint c JOIN domains d ON c.contypid = d.oid",
            names(&types)
        ));
    }
    parts
}

pub fn relation_details(relations: &[u64]) -> [String; 3] {
    let relations = format!("ARRAY{relations:?}::oid[]");
    [
        format!(
            "SELECT 'expression', pg_get_expr(polqual, polrelid) FROM pg_catalog.pg_policy WHERE polrelid = ANY ({relations}) AND row_security_active(polrelid)"
        ),
        format!(
            "SELECT 'program', ftrelid::regclass FROM pg_catalog.pg_foreign_table WHERE ftrelid = ANY ({relations}) AND array_to_string(ftoptions, ' ') ~ '(^| )program='"
        ),
        format!(
            "SELECT 'kin', c.oid, {KIN} FROM pg_catalog.pg_class c WHERE c.oid = ANY ({relations})"
        ),
    ]
}

pub fn function_details(functions: &[u64]) -> [String; 2] {
    let functions = format!("ARRAY{functions:?}::oid[]");
    [
        format!("SELECT 'function', unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) FROM pg_catalog.pg_aggregate WHERE aggfnoid::oid = ANY ({functions}) AND aggfnoid::oid >= {FIRST_OWN_OID}"),
        format!("SELECT 'definition', l.lanname, n.nspname, p.proname, p.provolatile, CASE WHEN p.prosrc = '' THEN substring(pg_get_functiondef(p.oid) FROM '\\n(?:BEGIN ATOMIC|RETURN ).*') ELSE p.prosrc END, p.oid,
           p.proconfig IS NOT NULL, pg_get_expr(p.proargdefaults, 0), p.prokind = 'a', EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
         FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace JOIN pg_catalog.pg_language l ON l.oid = p.prolang WHERE p.oid = ANY ({functions})"),
    ]
}
