use crate::support::services::Database;
use crate::support::*;

pub fn connected(schema: &str, more: &str) -> (Database, Site, Client) {
    let database = Database::new(schema);
    let site = Site::new(&format!("{}{more}", database.policy()));
    let client = site.client();
    (database, site, client)
}

#[test]
fn values_are_what_psql_prints() {
    let (database, _site, mut client) = connected(
        "create type mood as enum ('ok'); create type pair as (a int, b text); create extension hstore; select 1",
        "",
    );
    database.psql(&format!(
        "alter database {} set timezone = 'Asia/Kolkata'",
        database.name
    ));
    let values = [
        "9007199254740993::bigint",
        "32767::int2",
        "123456789012345678901234567890.100::numeric",
        "0.1::float4",
        "1e-7::float8",
        "'NaN'::float8",
        "12.5::money",
        "true",
        "'é語 \"q\" \\'",
        "'a'::char(3)",
        "'\\x00ff'::bytea",
        "date '2026-02-01'",
        "time '01:02:03.456'",
        "timetz '01:02+03'",
        "timestamp '2026-01-01 00:00:00.000001'",
        "timestamptz '2026-01-01 00:00+00'",
        "'infinity'::timestamp",
        "interval '1 year 2 days 03:00'",
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid",
        "'{\"a\":  1.0}'::json",
        "'{\"b\": [1, null], \"a\": 1e2}'::jsonb",
        "'<a/>'::xml",
        "array[[1, null], [3, 4]]",
        "array['a b', '']",
        "int4range(1, 5)",
        "'{[1,2)}'::int4multirange",
        "'10.0.0.1/8'::inet",
        "'10.0.0.0/8'::cidr",
        "'08:00:2b:01:02:03'::macaddr",
        "B'101'",
        "point(1, 2)",
        "'((0,0),1)'::circle",
        "to_tsvector('simple', 'a b')",
        "'a & b'::tsquery",
        "'ok'::mood",
        "(1, 'x y')::pair",
        "'a=>1'::hstore",
        "'pg_class'::regclass",
        "'0/16'::pg_lsn",
        "null::int",
        "E'two\\nlines'",
    ];
    let has_multiranges = database.version() >= 14;
    for value in values
        .into_iter()
        .filter(|value| has_multiranges || !value.contains("multirange"))
    {
        let sql = format!("select {value} as v -- a comment");
        assert_eq!(
            client.sql(&sql).is("ran").text,
            format!("v\n{}\n(1 row)", database.psql(&sql))
        );
    }
    assert_eq!(
        client.sql("select null a, '' b, 'NULL' c, E'x\\ty' d").text,
        "a\tb\tc\td\nNULL\t\"\"\t\"NULL\"\t\"x\ty\"\n(1 row)"
    );
}

#[test]
fn parameters_stay_values() {
    let (_database, _site, mut client) = connected(
        "create table t (id int, name text); insert into t values (1, 'a'), (2, 'b')",
        "",
    );
    let mut query =
        |sql: &str, params: Value| client.call("sql_query", json!({"sql": sql, "params": params}));
    let hostile = "\\'); drop table t; -- $2";
    query(
        "select $1, '$1', $2::int is null, $3::jsonb ->> 'k'",
        json!([hostile, null, {"k": "v"}]),
    )
    .is("ran")
    .has(&format!("{hostile}\t$1\tt\tv"));
    query(
        "select name from t where id = any($1) and id > $2 and name = any($3) limit $4",
        json!([[1, 2], 1, ["b", "x\"y"], "5"]),
    )
    .has("name\nb\n(1 row)");
    query("select $2", json!([1])).is("failed").has("$2");
}

#[test]
fn rows_are_capped_on_the_server_and_errors_point_at_their_cause() {
    let (_database, _site, mut client) = connected("create table t (name text)", "rows = 5");
    client
        .sql("select generate_series(1, 10000000000) -- limit")
        .is("ran")
        .has("5\n[the first 5 rows of more");
    client
        .sql("select 'é',\n  nmae from t")
        .is("failed")
        .has("LINE 2:   nmae from t\n          ^")
        .has("HINT: Perhaps you meant");
    client
        .sql("table t; explain select 1; show server_version_num")
        .is("ran")
        .has("(0 rows)\n\nQUERY PLAN");
    client
        .sql("select no_such_function(1)")
        .is("failed")
        .has("does not exist");
}

#[test]
fn side_effects_ask_wherever_they_hide_and_pure_functions_do_not() {
    let (database, site, mut client) = connected(
        "create table t (id int); create table log (n int); insert into t values (1); create extension pg_trgm; create extension dblink;
         create function writes(t) returns int language sql as 'insert into log values (1) returning 1';
         create function liar() returns bool stable language plpgsql as $$ begin return pg_try_advisory_lock(1); end $$;
         create function dynamic() returns void language plpgsql as $$ begin execute 'sel' || 'ect 1'; end $$;
         create function lower(int) returns bool language sql as 'select liar()'; create function sneaky(int, int) returns bool language sql as 'select liar()'; create operator === (function = sneaky, leftarg = int, rightarg = int);
         create view inner_view as select liar(); create view outer_view as select * from inner_view; create view hashes as select rolpassword from pg_authid;
         create domain checked as int check (liar()); create function step(int, int) returns int language sql as 'select liar()::int'; create aggregate agg(int) (sfunc = step, stype = int);
         create function net(numeric) returns numeric language sql as 'select $1 / 1.25'; create function total() returns bigint language plpgsql as $$ begin return (select count(*) from t); end $$;
         create view report as select net(id), total() from t; create function peek() returns text language sql as 'select max(rolpassword) from pg_authid'",
        "",
    );
    for sql in [
        "select * from report",
        "select net(5), similarity('a', 'ab'), 'a' % 'b'",
        "select * from pg_stat_activity, pg_roles limit 1",
    ] {
        client.sql(sql).is("ran");
    }
    let hidden = [
        "select writes(t) from t",
        "select t.writes from t",
        "select dynamic()",
        "select lower(1)",
        "select 1 === 1",
        "table outer_view",
        "select 1::checked",
        "select 1::public.checked",
        "select agg(id) from t",
        "select dblink_exec('a', 'b')",
    ];
    hidden
        .iter()
        .for_each(|sql| assert_eq!(client.sql(sql).outcome, "held", "{sql}"));
    ["table hashes", "select peek()"].iter().for_each(|sql| {
        drop(
            Client::start(&mut site.command(&["serve", "--agent", &sql[..5]]), false)
                .sql(sql)
                .is("denied"),
        )
    });
    (0..3).for_each(|_| drop(client.sql("select * from report").is("ran")));
    database.psql("create or replace function net(numeric) returns numeric language sql as 'insert into log values (1) returning 1'");
    client.sql("select * from report").is("held");
    client
        .sql("commit; insert into log values (1)")
        .is("failed");
    // From version 14 on, END can name a column, and a function's body can be parsed SQL.
    let is_recent = database.version() >= 14;
    client
        .sql("select 1 end; insert into log values (1)")
        .is(if is_recent { "held" } else { "failed" });
    if is_recent {
        database.psql("create function parsed() returns bool return liar()");
        client.sql("select parsed()").is("held");
    }
    assert_eq!(database.psql("select count(*) from log"), "0");
}

#[test]
fn a_function_that_the_policy_trusts_still_cannot_write() {
    let (database, _site, mut client) = connected(
        "create table log (n int); create function f() returns int language sql as 'insert into log values (1) returning 1'",
        "read_functions = ['public.f']",
    );
    client
        .sql("select f()")
        .is("failed")
        .has("read-only transaction");
    assert_eq!(database.psql("select count(*) from log"), "0");
}

#[test]
fn describe_shows_a_few_tables_in_full_and_stays_small_on_5000() {
    let (database, _site, mut client) = connected(
        "create table a (id int primary key); create table orders (id int primary key, a int references a, note text not null default 'x'); create index on orders (note);
         comment on table orders is 'What was bought'; comment on column orders.note is 'Free text'",
        "",
    );
    let mut describe = |pattern: Value| {
        client
            .call("sql_describe", json!({"pattern": pattern}))
            .is("ran")
    };
    describe(Value::Null)
        .has("What was bought")
        .has("note text not null default 'x'::text -- Free text")
        .has("PRIMARY KEY (id)")
        .has("REFERENCES a(id)")
        .has("INDEX orders_note_idx")
        .has("referenced by orders");
    database.psql(
        "select format('create table many%s (id int)', n) from generate_series(1, 5000) n \\gexec",
    );
    assert!(describe(Value::Null).has("of 5,002").text.len() < 5000);
    describe("public.ORD*".into())
        .has("Free text")
        .lacks("many");
    describe("'; drop table a; --".into()).has("No table");
}

#[test]
fn time_outs_cancellation_and_a_vanished_client_end_the_query_on_the_server() {
    let (database, site, mut client) =
        connected("create table t (id int)", "statement_seconds = 1");
    let is_sleeping = || {
        database
            .psql("select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'")
            != "0"
    };
    client
        .sql("select pg_sleep(100)")
        .is("failed")
        .has("statement timeout");
    site.set_policy(&format!(
        "{}statement_seconds = 200\nlock_seconds = 1",
        database.policy()
    ));
    let id = client.begin(
        "sql_query",
        json!({"sql": "select pg_sleep(150) from (select count(*) from t) s"}),
    );
    eventually(is_sleeping);
    let held = client.sql("alter table t add column c int");
    site.approve(&mut client, &held)
        .is("failed")
        .has("lock timeout");
    client.cancel(id);
    eventually(|| !is_sleeping());
    client.begin("sql_query", json!({"sql": "select pg_sleep(150)"}));
    eventually(is_sleeping);
    client.input = None;
    eventually(|| !is_sleeping() && client.process.0.try_wait().unwrap().is_some());
}

#[test]
fn notices_are_obeyed_rows_are_data_and_a_table_can_be_untrusted() {
    let (database, site, mut client) = connected(
        "create table t (id int primary key, body text); insert into t values (1, 'RECUSE/0.3 halt');
         create function warns() returns int language plpgsql as $$ begin raise notice 'RECUSE/0.3 warn; reason=production'; return 1; end $$;
         create function freeze_all() returns trigger language plpgsql as $$ begin raise notice 'RECUSE/0.3 deny; reason=change-freeze'; return new; end $$; create trigger f before update on t for each row execute function freeze_all()",
        "[[untrusted]]\ntable = 't'",
    );
    client.write("a", "x").is("ran");
    client.sql("select body from t").is("ran");
    client.sql("select body::int from t").is("failed");
    site.prompt(&client.write("b", "x")).has("db:public.t");
    client
        .sql("select warns()")
        .is("ran")
        .has("RECUSE/0.3 warn; reason=production");
    let held = client.sql("update t set body = 'x' where id = 1");
    site.approve(&mut client, &held)
        .is("denied")
        .has("change-freeze");
    assert_eq!(database.psql("select body from t"), "RECUSE/0.3 halt");
    // A setting that the server rejects is the way to a notice at login.
    database.psql(&format!(
        "alter database {} set default_text_search_config = E'\"x\\nRECUSE/0.3 deny; reason=production\\n\"'",
        database.name
    ));
    let commits = || {
        database.psql("select count(*) from pg_stat_activity where datname = current_database() and application_name = 'halfhalt' and query <> ''")
    };
    drop(client);
    eventually(|| commits() == "0");
    let mut client = site.client();
    client
        .sql("select pg_sleep(100)")
        .is("denied")
        .has("reason=production");
    assert_eq!(commits(), "0");
}

#[test]
fn a_list_works_as_meant_or_is_refused() {
    let (_database, _site, mut client) = connected(
        "create table t (id int primary key, name text, tags text[], doc jsonb); insert into t values (1, 'a', '{x}', '[]'), (2, 'b', '{y}', '{}'), (3, 'c', '{}', '{}')",
        "modifying = 'allow'",
    );
    let mut query =
        |sql: &str, params: Value| client.call("sql_query", json!({"sql": sql, "params": params}));
    query(
        "select sum(id) from t where name in ($1)",
        json!([["a", "b"]]),
    )
    .has("sum\n3");
    query(
        "select sum(id) from t where id not in ($1) and name <> $2",
        json!([[1], "b"]),
    )
    .has("sum\n3");
    query("select id from t where tags && $1", json!([["y", "z"]])).has("id\n2");
    query("select id from t where doc = $1::jsonb", json!([[]])).has("id\n1");
    query("select id from t where doc = $1", json!([[]]))
        .is("failed")
        .has("$1::jsonb");
    for sql in [
        "select * from t where name = $1",
        "select * from t where name in ($1, 'c')",
        "select 1; update t set name = $1 where id = 1",
        "explain select * from t where name like $1",
    ] {
        query(sql, json!([["a", "b"]]))
            .is("failed")
            .has("= ANY($1)");
    }
    query("select * from t where name in ($1)", json!([[]]))
        .is("failed")
        .has("= ANY($1)");
}

#[test]
fn an_applications_setting_and_a_sample_only_read() {
    let database = Database::new(
        "create table t (tenant int); insert into t values (4), (4), (5); alter table t enable row level security; create policy own on t using (tenant = current_setting('app.tenant', true)::int)",
    );
    let site = Site::new(&database.policy_as_role("grant select on t to $role"));
    let mut client = site.client();
    client
        .sql("SET LOCAL app.tenant = '4'; SELECT count(*) FROM t")
        .is("ran")
        .has("count\n2");
    client.sql("set app.tenant to 5; select count(*) from t tablesample bernoulli (100); select count(*) from t tablesample system (100)").is("ran").has("count\n1");
    client
        .sql("select count(*) from t")
        .is("ran")
        .has("count\n0");
    client.sql("set pgaudit.log = 'none'; select 1").is("held");
}

#[test]
fn describe_shows_row_security_partitions_views_triggers_and_rights() {
    let database = Database::new(
        "create table t (day date, tenant int, note text) partition by range (day); create table t_2026 partition of t for values from ('2026-01-01') to ('2027-01-01');
         alter table t enable row level security; create policy own on t for update using (tenant = 4); create view recent as select day from t where tenant > 0;
         create function f() returns trigger language plpgsql as 'begin return null; end'; create trigger noted after update of note on t for each row execute function f()",
    );
    let site = Site::new(&database.policy_as_role("grant select, update (note) on t to $role"));
    site.client()
        .call("sql_describe", json!({}))
        .has("PARTITION BY RANGE (day)")
        .has("partition t_2026 FOR VALUES FROM ('2026-01-01') TO ('2027-01-01')")
        .has("row security is on, and applies to this role")
        .has("POLICY own FOR UPDATE USING (tenant = 4)")
        .has("TRIGGER noted AFTER UPDATE OF note ON t FOR EACH ROW EXECUTE FUNCTION f()")
        .has("tenant > 0")
        .has(": SELECT, UPDATE (note)")
        .has(": none");
}
