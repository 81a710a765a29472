//! Queries for what goes with a dropped object, and for the other tables that a drop locks.

use super::catalog_queries::text_array;

/// `seeds` gives the class, oid and column number of each dropped object.
fn of(seeds: &str) -> String {
    format!(
        "WITH RECURSIVE gone (class, object, part, is_own) AS (SELECT *, true FROM ({seeds}) s
           UNION SELECT coalesce(view.class, classid), coalesce(view.object, objid), objsubid, is_own AND deptype <> 'n'
           FROM gone JOIN pg_catalog.pg_depend ON refclassid = class AND refobjid = object AND part IN (0, refobjsubid)
           LEFT JOIN LATERAL (SELECT 'pg_catalog.pg_class'::regclass::oid, ev_class FROM pg_catalog.pg_rewrite WHERE classid = 'pg_catalog.pg_rewrite'::regclass AND oid = objid AND ev_type = '1') view (class, object) ON true)
         SELECT pg_describe_object(class, object, part) FROM gone WHERE class <> 'pg_catalog.pg_type'::regclass GROUP BY class, object, part HAVING NOT bool_or(is_own) ORDER BY part = 0, 1"
    )
}

/// With `columns`, only what goes with those.
pub fn of_table(oid: u64, columns: &[String]) -> String {
    let class = "'pg_catalog.pg_class'::regclass::oid";
    match columns {
        [] => of(&format!("SELECT {class}, {oid}::oid, 0")),
        _ => of(&format!(
            "SELECT {class}, attrelid, attnum::int FROM pg_catalog.pg_attribute WHERE attrelid = {oid} AND attname::text = ANY ({})",
            text_array(columns)
        )),
    }
}

pub fn of_others(kind: &str, names: &[String]) -> String {
    let (catalog, oid) = match kind {
        "extension" => (
            "pg_extension",
            "(SELECT oid FROM pg_catalog.pg_extension WHERE extname = (parse_ident(name))[1])",
        ),
        "function" | "procedure" => (
            "pg_proc",
            "CASE WHEN name LIKE '%)' THEN to_regprocedure(name)::oid ELSE to_regproc(name)::oid END",
        ),
        "collation" => ("pg_collation", "to_regcollation(name)::oid"),
        _ => ("pg_type", "to_regtype(name)::oid"),
    };
    of(&format!(
        "SELECT 'pg_catalog.{catalog}'::regclass::oid, {oid}, 0 FROM unnest({}) name",
        text_array(names)
    ))
}

/// A table's parent, and the tables at the other end of its foreign keys.
pub fn also_locked(oid: u64) -> String {
    format!(
        "SELECT DISTINCT other::regclass::text FROM (SELECT inhparent FROM pg_catalog.pg_inherits WHERE inhrelid = {oid}
           UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_catalog.pg_constraint WHERE contype = 'f' AND {oid} IN (conrelid, confrelid)) o (other) WHERE other <> {oid} ORDER BY 1"
    )
}
