//! What a prompt says of SQL is true, and nobody is asked about what cannot run.

use std::process::{Command, Stdio};

use crate::sql_reads::connected;
use crate::support::services::Database;
use crate::support::*;

const CHAIN: &str = "create table a (id int primary key, flag bool default false, note varchar(10), price numeric(6, 2)); insert into a select generate_series(1, 5);
    create table b (id int primary key, a int references a on delete cascade); insert into b select n, n % 5 + 1 from generate_series(1, 10) n;
    create table c (id int primary key, b int references b on delete cascade); insert into c select n, n % 10 + 1 from generate_series(1, 30) n;";

fn as_role(schema: &str, setup: &str) -> (Database, Site, Client) {
    let database = Database::new(schema);
    let site = Site::new(&database.policy_as_role(setup));
    let client = site.client();
    (database, site, client)
}

#[test]
fn truncate_shows_the_whole_chain_and_a_rule_on_its_end_holds() {
    let (database, site, mut client) = connected(CHAIN, "");
    site.prompt(&client.sql("truncate a cascade"))
        .has("empties a (5 rows")
        .has("empties b by cascade (10 rows")
        .has("empties c by cascade (30 rows");
    site.set_policy(&format!(
        "{}[[rule]]\nname = 'keep'\ntable = 'c'\nverb = 'delete'\ndecision = 'deny'",
        database.policy()
    ));
    client.sql("truncate table a cascade").is("denied");
}

#[test]
fn a_change_is_shown_and_undone_under_the_settings_before_it() {
    let (database, site, mut client) = connected(
        &format!(
            "{CHAIN} create schema other; create table other.a (id int primary key, tenant int); insert into other.a select n, n % 2 from generate_series(1, 40) n"
        ),
        "",
    );
    let role = services::unique();
    database.psql(&format!(
        "create role {role}; grant usage on schema other to {role}; grant all on other.a to {role};
         alter table other.a enable row level security; create policy own on other.a using (tenant = current_setting('app.tenant')::int)"
    ));
    for (sql, headline, left) in [
        ("set search_path = other; delete from a where id > 0".into(), "deletes 40 of 40 rows in other.a\n", "0"),
        (format!("set local role {role}; set local app.tenant = '1'; delete from other.a where id > 0"), "deletes 20 of 20 rows in other.a\n", "20"),
        ("update a set flag = true where id = 1; set local search_path = other; delete from a where id > 30".into(), "updates 1 of 5 rows in a; deletes 10 of 40 rows in other.a\n", "30"),
    ] {
        let held = client.sql(&sql);
        site.prompt(&held).has(headline).has("Undo: can be undone");
        site.approve(&mut client, &held).is("ran");
        assert_eq!(database.psql("select count(*) from other.a"), left);
        site.undo().ok();
        assert_eq!(database.psql("select count(*) from other.a; select count(*) from a where not flag"), "40\n5");
        client.sql("select current_user, current_setting('app.tenant', true), count(*) from a").has("postgres\tNULL\t5");
    }
}

#[test]
fn what_depends_on_an_earlier_statement_is_unknown_and_never_zero() {
    let (database, site, mut client) = connected(CHAIN, "");
    let mut prompt = |sql: &str| site.prompt(&client.sql(sql));
    prompt("insert into a values (9); update a set note = 'x' where id = 9")
        .has("updates an unknown number of rows in a")
        .lacks("updates 0");
    prompt("alter table a add gone bool default true; delete from a where gone")
        .has("unknown")
        .lacks("deletes 0");
    prompt("delete from c where id = 1; delete from b where id = 2")
        .has("deletes up to 1 of 10 rows in b, and up to 3 in c");
    prompt("update a set note = 'x' where id = 1; update a set note = 'y' where id = 2")
        .has("How much: 2 rows in all");
    prompt("create table backup as table c; explain analyze delete from b where id < 3")
        .has("deletes 2 of 10 rows in b, and 6 in c by cascade");
    let held = client.sql("update a set flag = true where id < 3; delete from a where flag");
    site.prompt(&held)
        .has("deletes an unknown number of rows in a")
        .has("may delete from c by cascade")
        .has("more that is not known")
        .has("Undo: can be undone");
    site.approve(&mut client, &held).is("ran").has("DELETE 2");
    site.undo().ok();
    assert_eq!(
        database.psql("select count(*) from a where not flag; select count(*) from c"),
        "5\n30"
    );
}

#[test]
fn explain_analyze_of_a_change_is_shown_and_undone_like_the_change() {
    let (database, site, mut client) = connected(CHAIN, "");
    let held = client.sql("explain (analyze, costs off) delete from a where id = 1");
    site.prompt(&held).has("deletes 1 of 5 rows in a, and 2 in b by cascade, and 6 in c by cascade (EXPLAIN ANALYZE really runs it)");
    site.approve(&mut client, &held)
        .is("ran")
        .has("Delete on a");
    site.undo().ok();
    assert_eq!(database.psql("select count(*) from c"), "30");
}

#[test]
fn a_cascade_that_the_role_cannot_see_is_unknown_and_runs() {
    for (setup, reason) in [
        (
            "grant all on a, b, c to $role; alter table b enable row level security; create policy few on b using (id > 100)",
            "row security hides some",
        ),
        ("grant all on a, c to $role", "this account cannot read it"),
    ] {
        let (database, site, mut client) = as_role(CHAIN, setup);
        let held = client.sql("delete from a where id = 1");
        site.prompt(&held)
            .has(&format!("an unknown number in b by cascade ({reason})"))
            .has("an unknown number in c")
            .has("cannot be undone");
        site.approve(&mut client, &held).is("ran");
        assert_eq!(database.psql("select count(*) from c"), "24");
    }
}

#[test]
fn row_policies_that_differ_by_command_are_counted_truly() {
    let setup = "grant all on c to $role; alter table c enable row level security; create policy see on c for select using (id <= 20);
                 create policy change on c for update using (c.id <= 4); create policy remove on c for delete using (true)";
    let (_database, site, mut client) = as_role(CHAIN, setup);
    let held = client.sql("update c x set b = 1 where x.id > 1");
    site.prompt(&held).has("updates 3 of 20 rows");
    site.approve(&mut client, &held).is("ran").has("UPDATE 3");
    site.prompt(&client.sql("delete from c"))
        .has("unknown")
        .lacks("deletes 20")
        .has("cannot be undone");
}

#[test]
fn ddl_says_its_lock_whether_it_rewrites_and_who_is_in_its_way() {
    let (database, site, mut client) = connected(CHAIN, "");
    for (command, lock) in [
        ("add x int default 5", "ACCESS EXCLUSIVE"),
        ("add y float8 default random()", "ACCESS EXCLUSIVE"),
        (
            "add z timestamptz not null default now()",
            "ACCESS EXCLUSIVE",
        ),
        ("add s bigserial", "ACCESS EXCLUSIVE"),
        ("alter note type varchar(20)", "ACCESS EXCLUSIVE"),
        ("alter note type varchar(5)", "ACCESS EXCLUSIVE"),
        ("alter note type text", "ACCESS EXCLUSIVE"),
        ("alter price type numeric(9, 2)", "ACCESS EXCLUSIVE"),
        ("alter price type numeric(9, 3)", "ACCESS EXCLUSIVE"),
        ("alter x type bigint", "ACCESS EXCLUSIVE"),
        ("alter flag set not null", "ACCESS EXCLUSIVE"),
        (
            "add constraint up foreign key (x) references a not valid",
            "SHARE ROW EXCLUSIVE",
        ),
        ("validate constraint up", "SHARE UPDATE EXCLUSIVE"),
    ] {
        let file = || database.psql("select pg_relation_filenode('a')");
        let (before, held) = (file(), client.sql(&format!("alter table a {command}")));
        let prompt = site
            .prompt(&held)
            .has(&format!("Lock on a: {lock}, which"))
            .has("(5 rows, ")
            .has("KB");
        site.approve(&mut client, &held).is("ran");
        prompt.has(if file() == before {
            "is not rewritten"
        } else {
            "It rewrites the whole table"
        });
    }
    site.prompt(&client.sql("vacuum (full) c"))
        .has("ACCESS EXCLUSIVE")
        .has("rewrites the whole table");

    let reader = "select pg_sleep(600), count(*) from b";
    let _reader = Running(
        Command::new("psql")
            .args([&database.url, "-Xq", "-c", reader])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let sleeper =
        "from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    eventually(|| database.psql(&format!("select count(*) {sleeper}")) == "1");
    site.prompt(&client.sql("alter table b add x int"))
        .has("It must wait for 1 session on b")
        .has(reader);
    site.prompt(&client.sql("create index on b (a)"))
        .has("SHARE, which blocks writes")
        .lacks("must wait");
    let pid = database.psql(&format!("select pid {sleeper}"));
    site.prompt(&client.sql(&format!("select pg_cancel_backend({pid})")))
        .has("cancels the query of 1 session")
        .has(reader);
    let held = client.sql(&format!("select pg_terminate_backend(pid) {sleeper}"));
    site.prompt(&held)
        .has(&format!(
            "ends 1 session: pid {pid} of postgres, active for 00:00:"
        ))
        .has(reader);
    site.approve(&mut client, &held).is("ran");
}

#[test]
fn a_failed_concurrent_index_is_reported_with_what_it_left() {
    let (database, site, mut client) = connected(CHAIN, "");
    let held = client.sql("create unique index concurrently one_each on b (a)");
    site.approve(&mut client, &held)
        .is("failed")
        .has("could not create unique index")
        .has("DROP INDEX CONCURRENTLY one_each");
    assert_eq!(
        database.psql("select indexrelid::regclass from pg_index where not indisvalid"),
        "one_each"
    );
}

#[test]
fn a_statement_that_cannot_run_gets_its_error_and_wakes_no_one() {
    let (_database, site, mut client) = as_role(
        CHAIN,
        "grant select on a, b to $role; grant insert on b to $role; alter table c owner to $role",
    );
    for (sql, error) in [
        ("updte a set flag = true", "syntax error"),
        (
            "update a set flag = true where id = 1",
            "permission denied for table a",
        ),
        ("delete from nosuch", "\"nosuch\" does not exist"),
        ("insert into b (id, nosuch) values (1, 1)", "\"nosuch\""),
        ("insert into b values ('x')", "invalid input syntax"),
        (
            "update c set b = 1 where id = 1; update c set nosuch = 1",
            "\"nosuch\"",
        ),
        (
            "update c set b = nextval('x') where nosuch",
            "does not exist",
        ),
        ("alter table c add colum x int", "syntax error"),
        (
            "alter table c add x int; alter tabel c drop x",
            "syntax error",
        ),
        ("alter table c add x itn", "type \"itn\" does not exist"),
        ("alter table c add b int", "already exists"),
        (
            "alter table c drop column nosuch",
            "\"nosuch\" does not exist",
        ),
        ("create index on c (nosuch)", "\"nosuch\" does not exist"),
        ("alter table a add x int", "must be owner"),
        ("drop table nosuch", "\"nosuch\" does not exist"),
        ("truncate b", "permission denied"),
        ("call nosuch()", "does not exist"),
        (
            "set role nosuch; delete from c where id = 1",
            "\"nosuch\" does not exist",
        ),
    ] {
        client.sql(sql).is("failed").has(error);
    }
    site.cli(&["pending"]).ok().lacks("sql_query");
    for sql in [
        "drop table if exists nosuch",
        "alter table c add x int, alter x set default 1",
        "create temp table n (a int); insert into n values (1); alter table n add b int",
    ] {
        client.sql(sql).is("held");
    }
}

#[test]
fn begin_and_rollback_make_a_dry_run() {
    let (database, _site, mut client) = connected(
        &format!("{CHAIN} create sequence witness"),
        "modifying = 'deny'\nworld-affecting = 'deny'\n[[rule]]\nname = 'c'\ntable = 'c'\nverb = 'read'\ndecision = 'deny'",
    );
    client
        .sql("BEGIN; DELETE FROM a WHERE id < 3; ROLLBACK;")
        .is("ran")
        .has("nothing was executed")
        .has("deletes 2 of 5 rows in a, and 4 in b by cascade")
        .has("could be undone")
        .has("The policy would deny it");
    client
        .sql("begin; update a set id = nextval('witness'); drop table b cascade; rollback")
        .is("ran")
        .has("Nothing was evaluated")
        .has("drops table b");
    client
        .sql("begin; select count(*) from a; rollback")
        .is("ran")
        .has("count\n5");
    client
        .sql("begin; delete from a; rollback; select 1")
        .is("failed")
        .has("dry run")
        .lacks("leave out");
    client.sql("begin; delete from c; rollback").is("denied");
    assert_eq!(
        database.psql("select count(*) from b; select is_called from witness"),
        "10\nf"
    );
}

#[test]
fn a_procedure_may_commit_and_runs_once() {
    let (database, site, mut client) = connected(
        "create table t (n int); create sequence s; create procedure fill(fails bool) language plpgsql as $$ begin insert into t values (nextval('s')); commit; assert not fails; end $$",
        "",
    );
    for (sql, outcome, said) in [
        ("call fill(false)", "ran", "CALL"),
        (
            "do $$ begin insert into t values (nextval('s')); commit; end $$",
            "ran",
            "DO",
        ),
        (
            "call fill(true)",
            "failed",
            "What it committed before this error stays",
        ),
    ] {
        let held = client.sql(sql);
        site.approve(&mut client, &held).is(outcome).has(said);
    }
    assert_eq!(database.psql("table t"), "1\n2\n3");
}

#[test]
fn merge_is_shown_arm_by_arm_and_undone() {
    let (database, site, mut client) = connected(
        &format!(
            "{CHAIN} create extension intarray; create table s (id int, note text); insert into s values (1, null), (2, 'new'), (3, 'keep'), (8, 'x'), (9, 'y')"
        ),
        "",
    );
    let all = || database.psql("table a order by 1; table b order by 1; table c order by 1");
    let (before, held) = (all(), client.sql(
        "merge into a using s on a.id = s.id when matched and s.note is null then delete when matched and s.note = 'keep' then do nothing
         when matched then update set note = s.note when not matched then insert (id, note) values (s.id, s.note)",
    ));
    if database.version() < 15 {
        held.is("failed").has("syntax error");
        return;
    }
    site.prompt(&held).has("deletes 1 of 5 rows in a, and 2 in b by cascade, and 6 in c by cascade, and updates 1 of 5 rows in a, and inserts 2 rows into a").has("Undo: can be undone");
    site.approve(&mut client, &held).is("ran").has("MERGE 4");
    site.undo().ok();
    assert_eq!(all(), before);
}

#[test]
fn a_drop_names_the_columns_that_go_with_it_and_the_other_tables_that_it_locks() {
    let (_database, site, mut client) = connected(
        &format!(
            "{CHAIN} create type mood as enum ('ok'); alter table b add mood mood; create table lone (id serial primary key, n int check (n > 0)); create index on lone (n)"
        ),
        "",
    );
    client
        .sql("drop table a")
        .is("failed")
        .has("2BP01")
        .has("b_a_fkey");
    client.sql("drop type mood").is("failed").has("2BP01");
    let mut prompt = |sql: &str| site.prompt(&client.sql(sql));
    prompt("drop type mood cascade")
        .has("and drops with it 1 object, among them column mood of table b");
    prompt("drop table c").has("Lock on b: ACCESS EXCLUSIVE");
    prompt("drop table lone").lacks("Depends");
    prompt("alter table c add foreign key (id) references a").has("Lock on a: SHARE ROW EXCLUSIVE");
}
