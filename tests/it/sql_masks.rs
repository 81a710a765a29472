//! Values that must stay in the database.

use crate::sql_reads::connected;
use crate::support::*;

const MASK: &str = "[halfhalt:masked]";
const SHOP: &str = "create table customers (id int primary key, name text check (name <> ''), email text unique, team int);
    insert into customers select n, 'Name ' || n, 'hidden' || n || '@example.com', n % 2 from generate_series(1, 200) n;
    create table staff (id int primary key, email text); insert into staff values (1, 'open@example.com'); create table copy (like customers);
    create view contacts as select id, lower(email) as address, name from customers; create view outer_view as select c.address as way, c.name from contacts c;
    create view documents as select id, to_jsonb(c) as doc from customers c; create materialized view stored as table outer_view;
    create function mail(int) returns text language sql as 'select email from customers where id = $1';
    create function label(int) returns text language sql as 'select name from customers where id = $1'; analyze";

#[test]
fn a_listed_column_is_masked_however_it_is_selected() {
    let (database, _site, mut client) = connected(SHOP, "mask = ['customers.email']");
    for sql in [
        "select * from customers order by id",
        "table public.customers",
        &format!(
            "select {0}.public.customers.email as e, name from {0}.public.customers",
            database.name
        ),
        "select c from customers c",
        "select c::text, row_to_json(c), to_jsonb(c.*) from customers c",
        "select json_agg(c) from customers c where id < 3",
        "select json_build_object('n', name, 'e', email) from customers",
        "with w as (select email as e, name from customers) select * from w",
        "select s from (select * from customers) s",
        "select name, email from customers union all select '', email from staff",
        "select c.*, count(s.id) from customers c left join staff s using (id) group by c.id",
        "select ctid, * from customers",
        "select * from contacts",
        "select * from outer_view",
        "select * from stored",
        "select doc, 'Name' from documents",
        "select attname, histogram_bounds, most_common_vals from pg_stats where tablename in ('customers', 'stored') and attname in ('email', 'way') or tablename = 'customers'",
        "begin; delete from customers where id = 1; rollback",
    ] {
        client
            .sql(sql)
            .is("ran")
            .has(MASK)
            .has("Name")
            .lacks("hidden");
    }
    client.sql("select s.email, c.name, label(1) from staff s join customers c using (id) where s.email like 'open%'").is("ran").has("open@example.com\tName 1\tName 1");
    client
        .sql("select c.id, c.name, count(*) from customers c where id = 1 group by c.id")
        .is("ran")
        .has("1\tName 1\t1");
    client
        .sql("select c::text::int from customers c")
        .is("failed")
        .lacks("hidden");
}

#[test]
fn a_query_that_filters_or_computes_on_a_masked_column_asks_and_still_shows_no_value() {
    let (_database, site, mut client) = connected(
        SHOP,
        &format!(
            "mask = ['customers.email']\nmodifying = 'allow'\nworld-affecting = 'allow'\n{UNLIMITED}"
        ),
    );
    for (sql, shown) in [
        (
            "select * from customers where email = 'hid' || 'den7@example.com'",
            "7\tName 7\t[halfhalt:masked]\t1",
        ),
        (
            "select count(*) from customers where email like 'h%1@%'",
            "count\n20",
        ),
        (
            "select upper(email), id from customers where id = 1",
            "[halfhalt:masked]\t1",
        ),
        ("select c from customers c order by email limit 1", MASK),
        ("select count(distinct email) from customers", "200"),
        ("select id from contacts where address > 'i'", "(0 rows)"),
        (
            "select id from customers c where to_jsonb(c) ->> 'email' ~ 'n5@'",
            "id\n5",
        ),
        ("select c from customers x (a, b, c) limit 1", MASK),
        ("select mail(1)", MASK),
        (
            "declare c cursor for select email from customers; fetch 1 from c",
            MASK,
        ),
        (
            "create temp table x as select email from customers; table x",
            MASK,
        ),
        (
            "select count(*) from staff where email not in (select email from customers)",
            "count\n1",
        ),
        (
            "select count(*) from (select email, count(*) from customers group by 1) s",
            "count\n200",
        ),
        (
            "with a (i, m) as (select id, email from customers) select count(*) from a where m like '%.com'",
            "count\n200",
        ),
        (
            "select email::int from customers",
            "may quote a masked value",
        ),
        ("insert into copy select * from customers", "INSERT 200"),
        (
            "update customers set team = 5 where email like '%n9@%' returning *",
            "9\tName 9\t[halfhalt:masked]\t5",
        ),
    ] {
        let held = client
            .sql(sql)
            .is("held")
            .lacks("hidden")
            .lacks("updates 1");
        site.prompt(&held).lacks("hidden");
        client
            .sql("select name from customers where id = 1")
            .is("ran");
        site.approve(&mut client, &held)
            .has(shown)
            .lacks("hidden")
            .lacks("HIDDEN");
    }
}

#[test]
fn previews_errors_and_returned_rows_show_no_masked_value() {
    let (_database, site, mut client) = connected(SHOP, "mask = ['public.customers.email']");
    for (sql, outcome, said) in [
        (
            "delete from customers where id = 1 returning *",
            "ran",
            "Name 1\t[halfhalt:masked]",
        ),
        (
            "update customers set email = 'a@b' where id = 2 returning email",
            "ran",
            MASK,
        ),
        (
            "update customers set name = '' where id = 3",
            "failed",
            "violates check constraint",
        ),
        (
            "update customers set id = 5 where id = 4",
            "failed",
            "Key (id)=(5) already exists",
        ),
        (
            "create unique index on customers (left(email, 6))",
            "failed",
            "could not create unique index",
        ),
        (
            "alter table customers alter email type int using email::int",
            "failed",
            "ERROR",
        ),
    ] {
        let held = client.sql(sql);
        site.prompt(&held).lacks("hidden");
        site.approve(&mut client, &held)
            .is(outcome)
            .has(said)
            .lacks("hidden");
    }
    assert!(
        !site
            .log()
            .iter()
            .any(|record| record.to_string().contains("hidden"))
    );
}

#[test]
fn a_mask_holds_in_partitions_and_a_bad_one_is_refused() {
    let (database, site, mut client) = connected(
        "create table customers (id int, email text) partition by range (id); create table early partition of customers default; insert into customers values (1, 'hidden@example.com')",
        "mask = ['customers.email']",
    );
    client
        .sql("table early")
        .is("ran")
        .has(MASK)
        .lacks("hidden");
    site.set_policy(&format!("{}mask = ['email']", database.policy()));
    site.cli(&["doctor"]).fails().has("`table.column`");
}

#[test]
fn credentials_are_masked_by_default_and_the_rest_of_the_row_is_shown() {
    let (database, site, mut client) = connected(
        "create table users (id int primary key, login text, password_hash text, \"apiToken\" uuid, totp_secret bytea, token_count int, password_changed_at date);
         insert into users values (1, 'ann', 'hidden', gen_random_uuid(), 'hidden', 7, '2026-01-01'), (2, 'bob', null, null, null, 0, null)",
        "",
    );
    client.sql("table users").is("ran").has(&format!(
        "1\tann\t{MASK}\t{MASK}\t{MASK}\t7\t2026-01-01\n2\tbob\tNULL\tNULL\tNULL\t0\tNULL"
    ));
    client
        .sql("select login from users where password_hash is null")
        .is("ran")
        .has("bob")
        .lacks("ann");
    client
        .sql("select login from users where password_hash like 'h%'")
        .is("held");
    site.set_policy(&format!(
        "{}unmask = ['users.password_hash']",
        database.policy()
    ));
    client
        .sql("select password_hash, totp_secret from users")
        .is("ran")
        .has(&format!("hidden\t{MASK}"));
}

#[test]
fn statistics_show_no_values_of_a_table_that_a_rule_denies() {
    let (_database, _site, mut client) = connected(
        "create table pay (who text, n int) partition by list (n); create table part partition of pay default; create table open (who text);
         insert into pay select 'hidden' || n % 3, 1 from generate_series(1, 99) n; insert into open select 'shown' from pay;
         create index on pay (upper(who)); create statistics both_columns on who, n from part; create view samples as select tablename, most_common_vals::text from pg_stats; analyze pay, part, open",
        "[[rule]]\nname = 'pay'\ntable = 'pay'\ndecision = 'deny'",
    );
    client
        .sql("select * from pg_stats where schemaname = 'public'")
        .is("ran")
        .has("{shown}")
        .lacks("hidden")
        .lacks("HIDDEN");
    client
        .sql("select tablename from pg_catalog.pg_stats s where s::text like '%hidden%'")
        .is("ran")
        .has("(0 rows)");
    client
        .sql("select n_distinct from pg_stats where tablename = 'part' and attname = 'who'")
        .is("ran")
        .has("3");
    for sql in [
        "table pg_stats_ext",
        "select * from pg_statistic where starelid = 'part'::regclass",
        "select * from samples where tablename = 'part'",
    ] {
        client.sql(sql).is("ran").has(MASK).lacks("hidden");
    }
}

#[test]
fn blocks_triggers_and_generated_columns_tell_no_credential() {
    let (_database, site, mut client) = connected(
        "create table users (id int primary key, name text, password text, shout text generated always as (upper(password)) stored); insert into users values (1, 'ann', 'hidden');
         create table authtoken_token (key text primary key, user_id int); insert into authtoken_token values ('hidden', 1);
         create function tells() returns trigger language plpgsql as $$ begin raise notice '%', to_jsonb(old); assert tg_op = 'UPDATE'; return new; end $$;
         create function refuses() returns trigger language plpgsql as $$ begin raise 'locked: %', old; end $$;
         create trigger tells before update on users for each row execute function tells(); create trigger refuses before delete on users for each row execute function refuses()",
        "",
    );
    for sql in [
        "table users",
        "table authtoken_token",
        "select u.xmin, u.* from users u",
        "select u.name, json_agg(t) from users u join authtoken_token t on user_id = id group by u.id",
        "select id, password, count(*) from users group by id order by 1",
    ] {
        client
            .sql(sql)
            .is("ran")
            .has(MASK)
            .lacks("hidden")
            .lacks("HIDDEN");
    }
    client
        .sql("select u.ctid, count(password) from users u group by 1")
        .is("ran")
        .has("(0,1)\t1");
    for (sql, said) in [
        (
            "do $$ begin raise notice '%', (select password from users); end $$",
            "left out",
        ),
        (
            "do 'declare r record; begin select * into r from users; raise ''%'', r; end'",
            "left out",
        ),
        (
            "do $$ begin raise notice '%', (select name from users); end $$",
            "NOTICE: ann",
        ),
        ("update users set name = 'bob' where id = 1", "left out"),
        ("delete from users where id = 1", "left out"),
    ] {
        let held = client.sql(sql);
        site.approve(&mut client, &held).has(said).lacks("hidden");
    }
}
