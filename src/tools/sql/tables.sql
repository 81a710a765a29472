-- Follows a list `seeds (oid, fate, changed)`. Gives a `Table` as JSON for each table that a change to those can reach.
-- A fate is `i`nserted, `d`eleted, `t`runcated, or `u`pdated in the columns `changed`, where none stands for any.
reach (oid, fate, changed) AS (
  SELECT * FROM seeds WHERE oid IS NOT NULL
  UNION
  SELECT k.conrelid,
    CASE WHEN r.fate = 't' OR r.fate = 'd' AND k.confdeltype = 'c' THEN r.fate ELSE 'u' END,
    ARRAY(SELECT attname::text COLLATE "default" FROM pg_catalog.pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey))
  FROM reach r, LATERAL (SELECT r.oid UNION SELECT relid FROM pg_partition_tree(r.oid)) part (oid)
  JOIN pg_catalog.pg_constraint k ON k.contype = 'f' AND k.confrelid = part.oid
  WHERE CASE r.fate
      WHEN 't' THEN true
      WHEN 'd' THEN k.confdeltype IN ('c', 'n', 'd')
      WHEN 'u' THEN k.confupdtype IN ('c', 'n', 'd') AND EXISTS (
        SELECT FROM pg_catalog.pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)
          AND (cardinality(r.changed) = 0 OR attname::text = ANY (r.changed) OR attgenerated <> ''))
    END
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint p WHERE p.oid = k.conparentid AND p.confrelid = k.confrelid)
)
SELECT 'table', c.oid, (
  WITH RECURSIVE
    family (oid) AS (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid)),
    columns AS (SELECT * FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    -- A column, and one that changes with it: itself, or one that is generated from it.
    affects (relation, name, number) AS (
      SELECT attrelid, attname, unnest(attnum || ARRAY(
        SELECT adnum FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adbin::text LIKE '%:varattno ' || attnum || ' %'))
      FROM pg_catalog.pg_attribute WHERE attrelid = ANY (ARRAY(TABLE family)) AND attnum > 0),
    keys AS (
      SELECT k.*, ARRAY(
        SELECT attname FROM unnest(k.conkey) WITH ORDINALITY u (number, place)
        JOIN pg_catalog.pg_attribute ON attrelid = k.conrelid AND attnum = number ORDER BY place) AS names
      FROM pg_catalog.pg_constraint k
      WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u') OR k.contype = 'f' AND k.confrelid = ANY (ARRAY(TABLE family))),
    types (oid) AS (
      SELECT c.reltype
      UNION
      SELECT unnest(ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid) || typbasetype || typelem)
      FROM types JOIN pg_catalog.pg_type USING (oid)),
    rights (reads) AS (
      SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
  SELECT json_build_object(
    'shape', json_build_object(
      'schema', n.nspname,
      'name', c.relname,
      'columns', ARRAY(SELECT attname FROM columns),
      'generated', ARRAY(SELECT attname FROM columns WHERE attgenerated <> ''),
      'identities', ARRAY(SELECT attname FROM columns WHERE attidentity = 'a'),
      'key', coalesce((
        SELECT names FROM keys WHERE contype <> 'f' AND NOT EXISTS (SELECT FROM columns WHERE attnum = ANY (conkey) AND NOT attnotnull)
        ORDER BY contype, oid LIMIT 1), '{}')),
    'is_partitioned', c.relkind = 'p',
    'is_large', (SELECT sum(greatest(reltuples, 0)) > 500000 FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY(TABLE family)) AND relkind <> 'p') IS TRUE,
    'partition_key', (SELECT coalesce(string_agg(DISTINCT pg_get_partkeydef(oid), ' '), '') FROM family),
    'partitions', (SELECT coalesce(json_object_agg(oid, relname ORDER BY oid), '{}') FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY(TABLE family)) AND oid <> c.oid),
    'has_closed_partitions', EXISTS (
      SELECT FROM pg_catalog.pg_class p WHERE p.oid = ANY (ARRAY(TABLE family)) AND p.oid <> c.oid
        AND NOT (has_table_privilege(p.oid, 'SELECT') AND has_schema_privilege(p.relnamespace, 'USAGE'))),
    'oddity', CASE
      WHEN c.relkind NOT IN ('r', 'p') THEN 'NotPlain'
      WHEN EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = c.oid) THEN 'Rules'
      WHEN NOT reads THEN 'Unreadable'
      WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid) THEN 'Inheritors'
      WHEN current_setting('extra_float_digits')::int < 1
        AND EXISTS (SELECT FROM columns WHERE atttypid = ANY ('{float4, float8, _float4, _float8}'::regtype[])) THEN 'RoundedNumbers'
      WHEN current_setting('DateStyle') NOT LIKE 'ISO%' AND now()::text NOT LIKE '% UTC'
        AND EXISTS (SELECT FROM columns WHERE atttypid = ANY ('{timestamptz, _timestamptz, tstzrange}'::regtype[])) THEN 'AmbiguousTimes'
    END,
    'triggers', ARRAY(
      SELECT DISTINCT jsonb_build_array(tgname, tgtype,
        ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr) ORDER BY 1),
        (SELECT lanname FROM pg_catalog.pg_language WHERE oid = prolang), proname, prosrc,
        string_to_array(encode(tgargs, 'escape'), E'\\000'))
      FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
      WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgrelid = ANY (ARRAY(TABLE family)) ORDER BY 1),
    'references', ARRAY(
      SELECT json_build_object(
        'child', conrelid::int8,
        'child_name', (SELECT relname FROM pg_catalog.pg_class WHERE oid = conrelid),
        'stores', CASE WHEN confrelid <> c.oid THEN ARRAY(SELECT relid::oid::int8 FROM pg_partition_tree(confrelid) ORDER BY 1) END,
        'columns', names,
        'parent_columns', ARRAY(
          SELECT attname FROM unnest(confkey) WITH ORDINALITY u (number, place)
          JOIN pg_catalog.pg_attribute ON attrelid = confrelid AND attnum = number ORDER BY place),
        'sources', ARRAY(SELECT DISTINCT name FROM affects WHERE relation = confrelid AND number = ANY (confkey) ORDER BY 1),
        'on_delete', confdeltype,
        'on_update', confupdtype)
      FROM keys k WHERE contype = 'f' AND NOT EXISTS (SELECT FROM keys WHERE oid = k.conparentid) ORDER BY oid),
    'row_security', CASE WHEN row_security_active(c.oid) THEN ARRAY(
      SELECT json_build_array(polcmd, polpermissive, pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
      FROM pg_catalog.pg_policy WHERE polrelid = c.oid
        AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
      ORDER BY oid) END,
    'rights', json_build_object(
      'select', reads,
      'insert', NOT EXISTS (SELECT FROM columns WHERE attgenerated = '' AND NOT has_column_privilege(c.oid, attnum, 'INSERT')),
      'delete', has_table_privilege(c.oid, 'DELETE'),
      'update', ARRAY(SELECT attname FROM columns WHERE attgenerated = '' AND attidentity <> 'a' AND has_column_privilege(c.oid, attnum, 'UPDATE'))),
    'unique', (SELECT coalesce(json_object_agg(conname, names ORDER BY oid), '{}') FROM keys WHERE contype <> 'f'),
    'exclusions', (
      SELECT coalesce(json_object_agg(indexrelid::regclass, ARRAY(
        SELECT DISTINCT name FROM affects WHERE relation = indrelid
          AND (number = ANY (indkey) OR concat(indexprs, indpred) LIKE '%:varattno ' || number || ' %') ORDER BY 1) ORDER BY indexrelid), '{}')
      FROM pg_catalog.pg_index WHERE indrelid = ANY (ARRAY(TABLE family)) AND indimmediate AND indisexclusion),
    'not_valid', (
      SELECT min(quote_ident(conname)) FROM pg_catalog.pg_constraint
      WHERE NOT convalidated AND (conrelid = ANY (ARRAY(TABLE family)) OR contypid <> 0 AND contypid IN (TABLE types))),
    'types', (
      SELECT coalesce(json_object_agg(attname, CASE WHEN has_schema_privilege(base.typnamespace, 'USAGE')
        THEN format_type(base.oid, greatest(atttypmod, own.typtypmod)) END ORDER BY attnum), '{}')
      FROM columns JOIN pg_catalog.pg_type own ON own.oid = atttypid
      JOIN pg_catalog.pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid))
  )::text FROM rights)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY (ARRAY(SELECT oid FROM reach))
