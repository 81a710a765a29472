use crate::sql_reads::connected;
use crate::support::*;

const SHOP: &str = "create table orders (id int primary key, total int); insert into orders select n, n from generate_series(1, 2000) n;
    create table items (id serial primary key, order_id int references orders on delete cascade); insert into items (order_id) select n / 3 + 1 from generate_series(0, 5999) n;";

#[test]
fn a_change_is_shown_waits_runs_once_and_is_undone() {
    let (database, site, mut client) = connected(SHOP, "");
    let held = client.sql("delete from orders where id <= 1204");
    assert!(
        site.prompt(&held)
            .has("| id | total |\n| 1 | 1 |")
            .has("can be undone")
            .starts_with("deletes 1,204 of 2,000 rows in orders, and 3,612 in items by cascade\n")
    );
    assert_eq!(database.psql("select count(*) from items"), "6000");
    site.approve(&mut client, &held)
        .is("ran")
        .has("DELETE 1204");
    let held =
        client.sql("update orders o set total = total + 1 where o.id = 2000 returning total");
    assert_eq!(held.verdict["class"], "modifying");
    site.prompt(&held).has("| 2000 | 2000 | 2001 |");
    site.approve(&mut client, &held)
        .is("ran")
        .has("total\n2001");
    client
        .call("run_approved", json!({"id": held.id}))
        .is("failed");
    client.sql("select * from pg_authid").is("denied");
    assert_eq!(
        client
            .sql("update orders set total = 0 where 1 = 1")
            .verdict["class"],
        "world-affecting"
    );
    client
        .sql("delete from orders where nosuch = 1")
        .is("failed")
        .has("nosuch");
    site.cli(&["undo", "--run", &site.run_id(), "--yes"])
        .ok()
        .has("put back 3,612 deleted rows in items");
    assert_eq!(
        database.psql("select count(*), sum(total) from orders; select count(*) from items"),
        "2000\t2001000\n6000"
    );
}

#[test]
fn rows_that_change_after_the_preview_are_asked_about_again() {
    let (database, site, mut client) = connected(SHOP, "");
    let mut held = client.sql("delete from orders where total < 3");
    for meddling in [
        "update orders set total = 0 where id = 9",
        "update orders set total = -1 where id = 1",
        "insert into items (order_id) values (2)",
    ] {
        database.psql(meddling);
        held = site
            .approve(&mut client, &held)
            .is("held")
            .has("asked again");
    }
    database.psql("update orders set total = 5000 where id = 100");
    // This transaction commits only once the approved one has checked the rows and waits for their lock.
    site.confirm(&["approve", &held.id]);
    std::thread::scope(|scope| {
        scope.spawn(|| database.psql("begin; update orders set total = 2 where id = 1; do $$ begin while not exists (select from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))) loop perform pg_sleep(0.02); end loop; end $$; commit"));
        eventually(|| {
            database
                .psql("select count(*) from pg_stat_activity where datname = current_database() and query like 'do %'")
                == "1"
        });
        held = client
            .call("run_approved", json!({"id": held.id}))
            .is("held");
    });
    assert_eq!(database.psql("select count(*) from orders"), "2000");
    site.approve(&mut client, &held).is("ran").has("DELETE 3");
}

#[test]
fn a_preview_only_reads_and_shows_nothing_that_the_policy_hides() {
    let (database, site, mut client) = connected(
        &format!(
            "{SHOP} create sequence witness; create function noisy() returns int language sql as $$ select nextval('witness')::int $$;
             create function fired() returns trigger language plpgsql as $$ begin perform nextval('witness'); return old; end $$; create trigger audit before delete on items for each row execute function fired();
             create table pay (id int primary key, amount int); insert into pay values (1, 987654); create view big as select * from orders"
        ),
        "[[rule]]\nname = 'pay'\ntable = 'pay'\nverb = 'read'\ndecision = 'deny'",
    );
    let mut prompt = |sql: &str| site.prompt(&client.sql(sql));
    prompt("delete from orders where id = 1")
        .has("Fires the trigger audit on items. Its side effects stay");
    for sql in [
        "update orders set total = noisy() where id = 2",
        "delete from orders where id = nextval('witness')",
        "insert into orders select noisy(), 1",
    ] {
        prompt(sql)
            .has("Nothing was evaluated")
            .has("cannot be undone");
    }
    prompt("insert into items (order_id) values (5), (6)").has("inserts 2 rows into items");
    prompt("update pay set amount = amount + 1 where id = 1")
        .has("hides")
        .lacks("98765");
    prompt("update orders set total = 1 / (id - 3) where id = 3")
        .has("The preview failed")
        .has("cannot be undone");
    prompt("drop table orders cascade")
        .has("drops table orders (2,000 rows, ")
        .has("view big")
        .has("items_order_id_fkey")
        .has("ACCESS EXCLUSIVE")
        .has("cannot be undone");
    prompt(
        "with gone as (delete from orders where id > 1990 returning 1) select count(*) from gone",
    )
    .has("estimate")
    .has("cannot be undone");
    assert_eq!(
        database.psql("select is_called from witness; select last_value from items_id_seq"),
        "f\n6000"
    );
}

#[test]
fn several_statements_are_one_transaction_and_leave_no_state() {
    let (database, site, mut client) =
        connected(SHOP, "modifying = 'allow'\nworld-affecting = 'allow'");
    client
        .sql("insert into orders values (5000, 1); insert into orders values (1, 1)")
        .is("failed")
        .has("duplicate key");
    client.sql("begin; insert into orders values (5001, 1); update orders set total = 7 where id = 5001; select total from orders where id > 4999; commit").is("ran").has("INSERT 1\n\nUPDATE 1\n\ntotal\n7\n(1 row)");
    site.undo().ok();
    assert_eq!(database.psql("select count(*) from orders"), "2000");
    client.sql("set application_name = 'x'; create temp table scratch (a int); select pg_advisory_lock(7)").is("ran");
    client.sql("set work_mem = '77MB'").is("ran");
    client.sql("select current_setting('application_name'), current_setting('work_mem'), to_regclass('scratch'), pg_backend_pid() in (select pid from pg_locks where objid = 7)").has("halfhalt\t4MB\tNULL\tf");
    client
        .sql("create index concurrently on orders (total)")
        .is("ran");
    database.psql("select 'orders_total_idx'::regclass");
}

#[test]
fn a_rule_caps_the_rows_of_one_statement() {
    let (database, site, _) = connected(
        SHOP,
        "modifying = 'allow'\nworld-affecting = 'allow'\n[[rule]]\nname = 'few'\ntarget = 'db'\nmax_rows = 10",
    );
    let statements = [
        "update orders set total = 0 where id <= 11",
        "delete from orders where id <= 3",
        "with d as (delete from items returning 1) select 1",
        "truncate items",
    ];
    for (number, sql) in statements.iter().enumerate() {
        Client::start(
            &mut site.command(&["serve", "--agent", &format!("a{number}")]),
            false,
        )
        .sql(sql)
        .is("denied")
        .has("Not run");
    }
    site.client()
        .sql("delete from orders where id <= 2")
        .is("ran");
    assert_eq!(
        database.psql("select count(*) from items; select min(total) from orders"),
        "5994\n3"
    );
}

#[test]
fn undo_refuses_where_someone_has_come_between() {
    let (database, site, mut client) = connected(SHOP, "modifying = 'allow'");
    client.sql("insert into orders values (5000, 1)").is("ran");
    database.psql("insert into items (order_id) values (5000)");
    site.undo().fails().has("depend on these");
    client
        .sql("update orders set total = 0 where id < 3")
        .is("ran");
    database.psql("update orders set total = 9 where id = 2");
    site.undo().fails().has("changed since");
    assert_eq!(
        database
            .psql("select total from orders where id < 3 order by id; select count(*) from items"),
        "0\n9\n6001"
    );
}

#[test]
fn previews_count_truly_and_undo_restores_random_changes_exactly() {
    let schema = r#"
        create table parent (a int, b text, n int, doubled int generated always as (n * 2) stored, tags text[], doc jsonb, raw json, bin bytea, f float8, at timestamptz, primary key (a, b));
        create table child (id int generated always as identity primary key, a int, b text, note text, foreign key (a, b) references parent on delete cascade on update cascade);
        create table "Odd ""Name" (child int references child on delete cascade, k int, up int references child on delete set null, primary key (child, k));
        create table tree (id int primary key, up int references tree on delete cascade on update cascade, a int, b text, foreign key (a, b) references parent on delete set null on update cascade);
        create table parted (id int primary key, child int references child on delete cascade, v int) partition by hash (id);
        create table p0 partition of parted for values with (modulus 2, remainder 0); create table p1 partition of parted for values with (modulus 2, remainder 1);
        insert into parent (a, b, n, tags, doc, raw, bin, f, at) select n, E'k\\"' || n % 3, nullif(n % 5, 0), array['x,y', null, ''], jsonb_build_object('n', n), '{"a":  1}', '\x00ff', 1.0 / n, now() from generate_series(1, 30) n;
        insert into child (a, b, note) select a, b, nullif(repeat(E'(é\n', g - 1), '') from parent, generate_series(1, 3) g;
        insert into "Odd ""Name" select id, k, (id * 7 + k) % 90 + 1 from child, generate_series(1, 2) k; insert into tree select a, nullif(a / 2, 0), a, b from parent; insert into parted select id, id, 0 from child"#;
    let tables = ["parent", "child", r#""Odd ""Name""#, "tree", "parted"];
    for seed in 0..4 {
        let (database, site, mut client) = connected(schema, "");
        let rows = || {
            database.psql(
                &tables
                    .map(|table| {
                        format!(
                            "select {} || replace(t::text, E'\\n', '') from {table} t order by 1;",
                            format_args!("'{} '", table.replace(['"', ' '], ""))
                        )
                    })
                    .concat(),
            )
        };
        let (before, mut dice) = (rows(), Dice(seed));
        for step in 1..=12 {
            let (m, r) = (dice.roll(6) + 4, dice.roll(4));
            let statements = [
                format!("delete from parent where a % {m} = {r}"),
                format!(
                    "delete from child c using parent p where (c.a, c.b) = (p.a, p.b) and p.n = {r} and c.id % 2 = 0"
                ),
                format!("delete from tree where id = {}", m + r),
                format!("update parent set a = a + {step}000 where a % {m} = {r} and a < 100"),
                format!(
                    "update parent as p set n = coalesce(n, 0) + 1, bin = '\\x0{r}', tags = array['{step}'] where a % {m} = {r}"
                ),
                format!("update tree set id = id + {step}00 where id = {m}"),
                format!("update parted set v = {step} where id % {m} = {r}"),
                format!("insert into child (a, b) select a, b from parent where a % {m} = {r}"),
                format!(
                    "insert into parent (a, b, n) values ({m}, E'k\\\\\"{}', {step}00), (-{step}, '', 1) on conflict (a, b) do update set n = excluded.n",
                    m % 3
                ),
            ];
            let (sql, had) = (dice.pick(&statements), rows());
            let held = client.sql(sql);
            let headline = site
                .prompt(&held)
                .has("Undo: can be undone")
                .lines()
                .next()
                .unwrap()
                .to_owned();
            site.approve(&mut client, &held).is("ran");
            let (has, words) = (rows(), headline.split([' ', ',']).collect::<Vec<_>>());
            let promised: usize = words
                .windows(2)
                .filter(|pair| pair[0] != "of")
                .filter_map(|pair| pair[1].parse::<usize>().ok())
                .sum();
            let (old, new) = if sql.starts_with("insert") {
                (&has, &had)
            } else {
                (&had, &has)
            };
            assert_eq!(
                promised,
                old.lines()
                    .filter(|row| !new.lines().any(|other| other == *row))
                    .count(),
                "seed {seed}: {sql}: {headline}"
            );
        }
        site.cli(&["undo", "--run", &site.run_id(), "--yes"]).ok();
        assert_eq!(rows(), before, "seed {seed}");
    }
}

#[test]
fn nobody_is_asked_about_a_change_that_is_over_the_cap() {
    let (_database, _site, mut client) =
        connected(SHOP, "[[rule]]\nname = 'few'\ntarget = 'db'\nmax_rows = 10");
    client
        .sql("update orders set total = 0 where id <= 10")
        .is("held");
    client
        .sql("update orders set total = 0 where id <= 11")
        .is("denied")
        .has("11 rows");
}
