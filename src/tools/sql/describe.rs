//! `sql_describe`: a few tables in full, or many by name.

use std::sync::Arc;

use async_trait::async_trait;

use super::pool::Isolation;
use super::pool::Pool;
use crate::classify::sql::lex::quote_text;
use crate::effect::text::{count, grouped, one_line};
use crate::effect::{Effect, Resource};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview};

const IN_FULL: usize = 20;
const BY_NAME: usize = 300;
const PARTITIONS: usize = 20;

pub struct Describe {
    pub pool: Arc<Pool>,
    pub pattern: Option<String>,
}

impl Describe {
    fn condition(&self) -> String {
        let own = "n.nspname <> 'information_schema' AND n.nspname NOT LIKE 'pg\\_%'";
        let Some(pattern) = self
            .pattern
            .as_deref()
            .map(|pattern| pattern.trim().replace('"', ""))
            .filter(|pattern| !pattern.is_empty())
        else {
            return format!("{own} AND NOT c.relispartition");
        };
        let like = |text: &str| {
            quote_text(
                &text
                    .replace('\\', "\\\\")
                    .replace('_', "\\_")
                    .replace('*', "%")
                    .replace('?', "_"),
            )
        };
        match pattern.split_once('.') {
            Some((schema, name)) => format!(
                "n.nspname ILIKE {} AND c.relname ILIKE {}",
                like(schema),
                like(name)
            ),
            None => format!(
                "c.relname ILIKE {} AND ({own} OR {})",
                like(&pattern),
                pattern.starts_with("pg_")
            ),
        }
    }

    async fn run(&self, context: &Context) -> Result<Output, Fault> {
        let lease = self.pool.lease(context).await?;
        let found = lease.rows(&format!(
            "{}; SELECT c.oid, n.nspname, c.relname, c.oid::regclass, CASE c.relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' WHEN 'p' THEN 'partitioned table' ELSE 'table' END,
               c.reltuples::bigint, obj_description(c.oid, 'pg_class'), count(*) OVER ()
             FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {} ORDER BY 2, 3 LIMIT {BY_NAME}; COMMIT",
            lease.begin_reading(Isolation::Usual), self.condition()
        )).await?;
        let total = found.first().map_or(0, |row| row.number(7)) as usize;
        let is_open = |row: &&super::trip::Row| {
            context.may_read(&Effect::read(Resource::Table {
                target: Some(self.pool.name.clone()),
                schema: Some(row.text(1).into()),
                name: Some(row.text(2).into()),
            }))
        };
        let oids: Vec<u64> = found
            .iter()
            .filter(|_| total <= IN_FULL)
            .filter(is_open)
            .map(|row| row.number(0))
            .collect();
        let parts = lease.rows(&format!(
            "{}; SELECT attrelid, quote_ident(attname) || ' ' || format_type(atttypid, atttypmod) || CASE WHEN attnotnull THEN ' not null' ELSE '' END
                 || CASE WHEN attidentity <> '' THEN ' identity' WHEN attgenerated <> '' THEN ' generated as ' || pg_get_expr(adbin, adrelid) ELSE coalesce(' default ' || pg_get_expr(adbin, adrelid), '') END
                 || coalesce(' (' || (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_catalog.pg_enum WHERE enumtypid = atttypid) || ')', '') || coalesce(' -- ' || col_description(attrelid, attnum), '')
               FROM pg_catalog.pg_attribute LEFT JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = ANY (ARRAY{oids:?}::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
             SELECT conrelid, pg_get_constraintdef(oid) FROM pg_catalog.pg_constraint WHERE conrelid = ANY (ARRAY{oids:?}::oid[]) AND contype <> 'n' ORDER BY contype <> 'p', conname;
             SELECT indrelid, CASE WHEN indisunique THEN 'UNIQUE ' ELSE '' END || 'INDEX ' || indexrelid::regclass || substring(pg_get_indexdef(indexrelid) FROM ' USING .*') FROM pg_catalog.pg_index
               WHERE indrelid = ANY (ARRAY{oids:?}::oid[]) AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f') ORDER BY 2;
             SELECT confrelid, 'referenced by ' || string_agg(DISTINCT conrelid::regclass::text, ', ') FROM pg_catalog.pg_constraint WHERE confrelid = ANY (ARRAY{oids:?}::oid[]) GROUP BY 1;
             SELECT tgrelid, regexp_replace(pg_get_triggerdef(oid, true), '^CREATE ', '') || CASE WHEN tgenabled IN ('O', 'A') THEN '' ELSE ' [disabled]' END FROM pg_catalog.pg_trigger WHERE tgrelid = ANY (ARRAY{oids:?}::oid[]) AND NOT tgisinternal ORDER BY tgname;
             SELECT oid, 'AS ' || regexp_replace(btrim(pg_get_viewdef(oid, true)), '\\s*\\n\\s*', ' ', 'g') FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY{oids:?}::oid[]) AND relkind IN ('v', 'm');
             SELECT partrelid, 'PARTITION BY ' || pg_get_partkeydef(partrelid) FROM pg_catalog.pg_partitioned_table WHERE partrelid = ANY (ARRAY{oids:?}::oid[]);
             SELECT inhparent, CASE WHEN place <= {PARTITIONS} THEN concat_ws(' ', CASE WHEN relispartition THEN 'partition' ELSE 'inherited by' END, inhrelid::regclass, pg_get_expr(relpartbound, inhrelid)) ELSE 'and ' || total - {PARTITIONS} || ' more partitions' END
               FROM (SELECT *, row_number() OVER (PARTITION BY inhparent ORDER BY relname) AS place, count(*) OVER (PARTITION BY inhparent) AS total
                 FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class ON oid = inhrelid WHERE inhparent = ANY (ARRAY{oids:?}::oid[])) p WHERE place <= {PARTITIONS} + 1 ORDER BY place;
             SELECT oid, concat_ws(' ', CASE WHEN relispartition THEN 'PARTITION OF' ELSE 'INHERITS' END, inhparent::regclass, pg_get_expr(relpartbound, oid)) FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class ON oid = inhrelid WHERE oid = ANY (ARRAY{oids:?}::oid[]);
             SELECT oid, 'row security is on' || CASE WHEN relforcerowsecurity THEN ' and forced' ELSE '' END || CASE WHEN row_security_active(oid) THEN ', and applies to this role' ELSE ', but this role bypasses it' END
               FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY{oids:?}::oid[]) AND relrowsecurity;
             SELECT polrelid, concat('POLICY ', quote_ident(polname), CASE WHEN NOT polpermissive THEN ' AS RESTRICTIVE' END, ' FOR ', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                 ' TO ' || nullif(array_to_string(polroles::regrole[], ', '), '-'), ' USING (' || pg_get_expr(polqual, polrelid, true) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid, true) || ')')
               FROM pg_catalog.pg_policy WHERE polrelid = ANY (ARRAY{oids:?}::oid[]) ORDER BY polname;
             SELECT oid, 'rights of ' || current_user || ': ' || coalesce(string_agg(name || CASE WHEN has_table_privilege(oid, name) THEN '' ELSE ' (' || listed || ')' END, ', ' ORDER BY place) FILTER (WHERE has_table_privilege(oid, name) OR listed IS NOT NULL), 'none')
               FROM unnest(ARRAY{oids:?}::oid[]) oid, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) WITH ORDINALITY r (name, place),
                 LATERAL (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_catalog.pg_attribute WHERE attrelid = oid AND attnum > 0 AND CASE WHEN place <= 3 THEN has_column_privilege(oid, attnum, name) END) c (listed)
               GROUP BY oid; COMMIT",
            lease.begin_reading(Isolation::Usual)
        )).await?;
        lease.finish(context)?;
        let mut text = String::new();
        for table in &found {
            let rows = table
                .text(5)
                .parse::<u64>()
                .ok()
                .filter(|_| table.text(4) != "view")
                .map(|rows| format!(", about {}", count(rows, "row")))
                .unwrap_or_default();
            let comment = table
                .optional(6)
                .filter(|_| total <= IN_FULL * 5 && is_open(&table))
                .map(|comment| format!(" -- {}", one_line(comment)))
                .unwrap_or_default();
            text += &if total > IN_FULL * 5 {
                format!("{}\n", table.text(3))
            } else {
                format!(
                    "{} ({}{rows}){comment}{}\n",
                    table.text(3),
                    table.text(4),
                    if is_open(&table) {
                        ""
                    } else {
                        " [guarded by the policy]"
                    }
                )
            };
            text.extend(
                parts
                    .iter()
                    .filter(|part| part.number(0) == table.number(0))
                    .map(|part| format!("  {}\n", one_line(part.text(1)))),
            );
        }
        text += &match total {
            0 => {
                "No table or view matches. `*` is a wildcard, as in `*order*` or `sales.*`.".into()
            }
            1..=IN_FULL => String::new(),
            _ => format!(
                "[{} of {} by name; give a `pattern` such as `order*` or `sales.*` that matches at most {IN_FULL} to see columns]",
                found.len(),
                grouped(total as u64)
            ),
        };
        Ok(text.into())
    }
}

#[async_trait]
impl Action for Describe {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview::of_read())
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        permit
            .context
            .unless_stopped(self.pool.in_time(2, self.run(&permit.context)))
            .await
            .map(Committed::Done)
    }
}
