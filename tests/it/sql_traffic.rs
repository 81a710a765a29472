//! Approvals, undo and limits on a database that others use at the same time.

use std::process::{Command, Stdio};

use crate::sql_reads::connected;
use crate::support::services::Database;
use crate::support::*;

/// A second connection that commits this statement again and again, until it is dropped.
pub struct Traffic<'a>(
    &'a Database,
    #[expect(dead_code, reason = "it ends the process")] Running,
);

impl<'a> Traffic<'a> {
    pub fn start(database: &'a Database, sql: &str) -> Self {
        database.psql("create table if not exists traffic (n int); truncate traffic; insert into traffic values (0)");
        let forever = format!(
            "do $do$ begin loop {sql}; update traffic set n = n + 1; perform pg_sleep(0.003); commit; end loop; end $do$"
        );
        let process = Command::new("psql")
            .args([&database.url, "-Xq", "-c", &forever])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let traffic = Self(database, Running(process));
        traffic.goes_on();
        traffic
    }

    pub fn goes_on(&self) {
        let count = || self.0.psql("table traffic");
        let before = count();
        eventually(|| count() != before);
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        let own =
            "from pg_stat_activity where datname = current_database() and query like 'do $do$%'";
        eventually(|| {
            self.0
                .psql(&format!("select count(pg_terminate_backend(pid)) {own}"))
                == "0"
        });
    }
}

const ACCOUNTS: &str = "create table accounts (id int primary key, plan text, hits int default 0, updated_at timestamptz);
    insert into accounts select n, 'free' from generate_series(1, 20) n;
    create function touch() returns trigger language plpgsql as $$ begin new.updated_at := clock_timestamp(); return new; end $$;
    create trigger touch before update on accounts for each row execute function touch();";

#[test]
fn an_approval_lands_and_is_undone_while_another_column_of_the_row_is_busy() {
    let (database, site, mut client) = connected(ACCOUNTS, "");
    let traffic = Traffic::start(
        &database,
        "update accounts set hits = hits + 1 where id = 1",
    );
    for sql in [
        "update accounts set plan = 'pro' where id = 1",
        "update accounts set plan = 'pro', updated_at = now() where id <= 5",
        "update accounts set plan = 'pro' where id = 1; update accounts set plan = 'max' where id = 2; delete from accounts where id = 20",
        "insert into accounts values (1, 'pro'), (21, 'pro') on conflict (id) do update set plan = excluded.plan",
    ] {
        let held = client.sql(sql);
        site.prompt(&held)
            .has("Undo: can be undone")
            .has("trigger touch");
        traffic.goes_on();
        site.approve(&mut client, &held).is("ran");
        assert_eq!(
            database.psql("select plan from accounts where id = 1"),
            "pro"
        );
        traffic.goes_on();
        site.undo().ok();
        assert_eq!(
            database.psql("select count(*), min(plan), max(plan) from accounts"),
            "20\tfree\tfree"
        );
    }
    // None of the other connection's writes was lost.
    assert_eq!(
        database.psql("select bool_and(hits = n) from accounts, traffic where id = 1"),
        "t"
    );
}

#[test]
fn ddl_lands_under_inserts_unless_they_fill_the_column_that_it_drops() {
    let (database, site, mut client) = connected(
        "create table log (id serial primary key, note text, kind text default 'plain', old text); insert into log (old) values ('a')",
        "",
    );
    let traffic = Traffic::start(&database, "insert into log (note) values ('x')");
    for sql in [
        "alter table log add column extra int",
        "create index on log (note)",
        "alter table log drop column kind",
    ] {
        let held = client.sql(sql);
        traffic.goes_on();
        site.approve(&mut client, &held).is("ran");
    }
    let held = client.sql("alter table log drop column old");
    site.prompt(&held).has("drops its column old with 1 value");
    database.psql("update log set old = 'b' where id = 1");
    let held = site.approve(&mut client, &held).is("held");
    site.approve(&mut client, &held).is("ran");
}

#[test]
fn an_approval_falls_with_the_values_that_it_replaces_and_those_that_it_takes_from_elsewhere() {
    let (database, site, mut client) = connected(
        &format!(
            "{ACCOUNTS} create table fixes (id int, plan text); insert into fixes values (1, 'a'), (30, 'b')"
        ),
        "",
    );
    for (sql, meddling) in [
        (
            "update accounts set plan = 'pro' where id = 2",
            "update accounts set plan = 'max' where id = 2",
        ),
        (
            "update accounts a set plan = f.plan, updated_at = now() from fixes f where f.id = a.id",
            "update fixes set plan = plan || 'x'",
        ),
        (
            "update accounts a set plan = f.plan || now() from fixes f where f.id = a.id",
            "update fixes set plan = plan || 'x'",
        ),
        (
            "update accounts set (plan, hits) = (select max(plan), 1 from fixes) where id = 3",
            "update fixes set plan = plan || 'x'",
        ),
        (
            "insert into accounts values (40, 'pro') on conflict (id) do update set plan = excluded.plan",
            "insert into accounts values (40, 'paid for')",
        ),
        (
            "insert into accounts values (4, 'pro') on conflict on constraint accounts_pkey do update set plan = 'pro'",
            "update accounts set plan = 'max' where id = 4",
        ),
        (
            "insert into accounts select id + 100, plan from fixes",
            "update fixes set plan = plan || 'x'",
        ),
        (
            "insert into accounts (id, plan, updated_at) select id + 200, plan, now() from fixes",
            "update fixes set plan = plan || 'x'",
        ),
        (
            "update accounts set (plan, updated_at) = (select max(plan), now() from fixes) where id = 3",
            "update fixes set plan = plan || 'x'",
        ),
        ("truncate fixes", "update fixes set plan = plan || 'x'"),
    ] {
        let held = client.sql(sql);
        database.psql(meddling);
        let held = site
            .approve(&mut client, &held)
            .is("held")
            .has("asked again");
        site.approve(&mut client, &held).is("ran");
    }
}

#[test]
fn a_roles_own_time_outs_are_never_loosened() {
    let database = Database::new("create table t (id int)");
    let policy = database.policy_as_role("alter role $role set statement_timeout = '700ms'; alter role $role set lock_timeout = '1h'; grant all on t to $role");
    let site = Site::new(&format!("{policy}modifying = 'allow'"));
    let (mut client, both) = (
        site.client(),
        "current_setting('statement_timeout'), current_setting('lock_timeout')",
    );
    client.sql(&format!("select {both}")).has("700ms\t5s");
    client
        .sql(&format!("insert into t values (1) returning {both}"))
        .has("700ms\t5s");
    client
        .sql("select pg_sleep(20)")
        .is("failed")
        .has("statement timeout");
}

#[test]
fn calls_queue_at_the_connection_limit() {
    let database = Database::new("select 1");
    let site = Site::new(&database.policy_as_role("alter role $role connection limit 2"));
    let mut client = site.client();
    let calls: Vec<u64> = (0..10)
        .map(|n| {
            client.begin(
                "sql_query",
                json!({"sql": format!("select {n}, pg_sleep(0.2)")}),
            )
        })
        .collect();
    for call in calls {
        client.finish(call).is("ran");
    }
}

#[test]
fn a_call_takes_few_round_trips() {
    for ((name, first, later), most) in slow_link::sql_round_trips().into_iter().zip([1, 8, 12, 12])
    {
        assert!(
            later <= most && first <= most.max(2),
            "{name}: {first}, then {later}"
        );
    }
}

#[test]
fn a_read_whose_view_was_redefined_is_judged_anew_before_it_runs() {
    let (database, _site, mut client) = connected(
        "create table a (n int); create table pay (n int); insert into pay values (987654); create view v as table a; create sequence witness;
         create function f() returns bigint language sql as 'select 1::bigint'",
        "[[rule]]\nname = 'pay'\ntable = 'pay'\ndecision = 'deny'",
    );
    let _traffic = Traffic::start(&database, "null");
    for sql in ["table v", "select f()", "table v", "select f()"] {
        client.sql(sql).is("ran");
    }
    database.psql("create or replace view v as table pay; create or replace function f() returns bigint language sql as 'select pg_advisory_lock(7); select 2::bigint'");
    client.sql("select f()").is("held");
    assert_eq!(database.psql("select count(*) from pg_locks where objid = 7 and database = (select oid from pg_database where datname = current_database())"), "0");
    client.sql("table v").is("denied").lacks("987654");
}
