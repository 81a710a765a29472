//! Everyday fixes on an application's schema, with triggers, partitions and row security, and under traffic.

use crate::sql_traffic::Traffic;
use crate::support::services::Database;
use crate::support::*;

const SCHEMA: &str = "
    create type state as enum ('new', 'paid', 'shipped', 'cancelled');
    create table customers (id bigint generated always as identity primary key, tenant int not null, email text not null unique, name text, plan text default 'free',
      prefs jsonb default '{}', tags text[] default '{}', visits int default 0, created_at timestamptz, updated_at timestamptz, deleted_at timestamptz);
    create table products (sku text primary key, title text, price numeric(8, 2) check (price >= 0), stock int, search tsvector, updated_at timestamptz);
    create table orders (id serial primary key, customer bigint references customers on delete cascade, state state default 'new', total numeric(10, 2) default 0, updated_at timestamptz);
    create table items (id serial primary key, order_id int references orders on delete cascade, sku text references products on update cascade, amount numeric(8, 2));
    create table events (id serial, day date, tenant int, kind text, primary key (id, day)) partition by range (day);
    create table events_jan partition of events for values from ('2026-01-01') to ('2026-02-01');
    create table events_feb partition of events for values from ('2026-02-01') to ('2026-03-01');
    create table flags (name text not null unique, enabled bool);
    create table ledger (id serial primary key, amount numeric);
    create table audit (at timestamptz default now(), op text, row jsonb);

    create function touch() returns trigger language plpgsql as $$ begin new.updated_at = now(); if tg_op = 'INSERT' and tg_table_name = 'customers' then new.created_at := now(); end if; return new; end $$;
    create function tidy() returns trigger language plpgsql as $$ begin new.email := lower(trim(new.email)); return new; end $$;
    create function note() returns trigger language plpgsql security definer as $$ begin
      if tg_when <> 'AFTER' then raise exception 'note() is for AFTER triggers'; end if;
      insert into audit (op, row) values (tg_op, to_jsonb(coalesce(new, old))); return null; end $$;
    create function total() returns trigger language plpgsql as $$ begin
      update orders set total = total + coalesce(new.amount, 0) - coalesce(old.amount, 0) where id = coalesce(new.order_id, old.order_id); return null; end $$;
    create function refuse() returns trigger language plpgsql as $$ begin raise exception 'append only'; end $$;
    create trigger touch before insert or update on customers for each row execute function touch();
    create trigger tidy before insert or update on customers for each row execute function tidy();
    create trigger touch before update on orders for each row execute function touch();
    create trigger touch before update on products for each row execute function touch();
    create trigger search before insert or update on products for each row execute function tsvector_update_trigger(search, 'pg_catalog.english', title);
    create trigger note after insert or update or delete on customers for each row execute function note();
    create trigger note after insert or update or delete on orders for each row execute function note();
    create trigger note after insert or update or delete on events for each row execute function note();
    create trigger total after insert or update or delete on items for each row execute function total();
    create trigger refuse before update or delete on ledger for each row execute function refuse();

    insert into customers (tenant, email, name) select n % 2, 'c' || n || '@example.com', 'Customer ' || n from generate_series(1, 40) n;
    insert into products select 'p' || n, 'Product ' || n, n, 10 from generate_series(1, 9) n;
    insert into orders (customer) select n % 40 + 1 from generate_series(0, 79) n;
    insert into items (order_id, sku, amount) select n % 80 + 1, 'p' || n % 9 + 1, n % 7 + 1 from generate_series(0, 199) n;
    insert into events (day, tenant, kind) select date '2026-01-01' + n % 55, n % 2, 'click' from generate_series(1, 300) n;
    insert into flags values ('dark', false), ('beta', true);
    alter table customers enable row level security; create policy own on customers using (tenant = current_setting('app.tenant')::int);
    alter table events enable row level security; create policy own on events using (tenant = current_setting('app.tenant')::int);";

const FIXES: [&str; 30] = [
    "update customers set email = 'New@Example.com' where id = 1",
    "update customers set plan = 'pro' where id in (1, 3, 5)",
    "update customers set deleted_at = now(), updated_at = now() where email = 'c7@example.com'",
    "update customers set prefs = jsonb_set(prefs, '{mail}', 'false') where plan = 'free'",
    "update customers set tags = array_append(tags, 'vip') where id in (select customer from orders group by 1 having sum(total) > 18)",
    "update customers set (name, plan) = ('Anonymous', null) where id = 9",
    "insert into customers (tenant, email, name) values (1, 'fresh@example.com', 'Fresh') returning id",
    "insert into customers (tenant, email, plan) values (1, 'c3@example.com', 'pro'), (1, 'z@example.com', 'pro') on conflict (email) do update set plan = excluded.plan",
    "delete from customers where id = 11",
    "update orders set state = 'cancelled' where id = 5",
    "update orders o set customer = 3 from customers c where c.id = o.customer and c.email = 'c13@example.com'",
    "update orders set customer = 15 where customer = 17; delete from customers where id = 17",
    "with late as (select id from orders where state = 'new' order by id limit 10) update orders set state = 'paid' from late where late.id = orders.id",
    "delete from orders where id between 20 and 25",
    "delete from items where order_id = 30; delete from orders where id = 30",
    "update items set amount = amount * 2 where order_id = 7",
    "insert into items values (nextval('items_id_seq'), 8, 'p1', 5)",
    "delete from items a using items b where a.sku = b.sku and a.amount = b.amount and a.id > b.id",
    "update products set price = round(price * 1.1, 2)",
    "update products set title = 'Renamed thing', stock = default where sku = 'p2'",
    "update products set sku = 'p3-old' where sku = 'p3'",
    "insert into products (sku, title, price) select sku || '-b', title, price from products where price > 5",
    "delete from events where day < '2026-01-10'",
    "update events set kind = 'view' where day >= '2026-02-01' and kind = 'click'",
    "update events set day = day + 20 where day between '2026-01-20' and '2026-01-25'",
    "insert into events (day, tenant, kind) select day, tenant, 'copy' from events where day = '2026-01-02'",
    "set local app.tenant = '0'; update customers set plan = 'trial' where id = 2",
    "begin; set local lock_timeout = '1s'; update flags set enabled = not enabled where name = 'dark'; commit",
    "insert into flags values ('beta', true), ('new', true) on conflict do nothing",
    "insert into ledger (amount) values (-5)",
];

#[test]
fn everyday_fixes_land_at_the_first_approval_and_are_undone_exactly() {
    let database = Database::new(SCHEMA);
    let site = Site::new(&database.policy_as_role(
        "grant select, insert, update, delete on customers, products, orders, items, events, flags, ledger to $role;
         grant usage on all sequences in schema public to $role; alter role $role set app.tenant = '1'",
    ));
    let (mut client, mut not_promised) = (site.client(), Vec::new());
    let traffic = Traffic::start(
        &database,
        "update customers set visits = visits + 1 where id = 3",
    );
    let tables = [
        "customers",
        "products",
        "orders",
        "items",
        "events",
        "flags",
        "ledger",
    ];
    let rows = || {
        database.psql(
            &tables
                .map(|table| {
                    format!(
                        "select to_jsonb(t) - 'updated_at' - 'visits' from {table} t order by 1;"
                    )
                })
                .concat(),
        )
    };
    for sql in FIXES {
        let (before, held) = (rows(), client.sql(sql).is("held"));
        let prompt = site.prompt(&held);
        traffic.goes_on();
        site.approve(&mut client, &held).is("ran");
        assert!(rows() != before, "{sql}");
        if prompt.contains("Undo: can be undone") {
            site.undo().ok();
            let after = rows();
            let differences: Vec<_> = before
                .lines()
                .zip(after.lines())
                .filter(|(old, new)| old != new)
                .take(2)
                .collect();
            assert!(after == before, "{sql}: {differences:?}");
        } else {
            not_promised.push(prompt);
        }
    }
    assert_eq!(not_promised.len(), 1, "{not_promised:#?}");
    not_promised
        .concat()
        .has("cannot be undone (the trigger refuse may refuse the way back)");
}

#[test]
fn undo_is_promised_only_with_the_rights_and_the_triggers_for_it() {
    let database = Database::new(
        "create table a (id int primary key, n int); create table b (like a including all); create table c (like a including all); create table d (like a including all);
         create table e (like a including all); insert into a values (1, 1); insert into c table a; insert into d table a; insert into e table a;
         create function soft() returns trigger language plpgsql as $$ begin update c set n = 0 where id = old.id; return null; end $$;
         create trigger soft before delete on c for each row execute function soft();
         create function grows() returns trigger language plpgsql as $$ begin if new.n < old.n then raise 'it only grows'; end if; return new; end $$;
         create trigger grows before update on d for each row execute function grows();
         create function doubles() returns trigger language plpgsql as $$ begin new.n := new.n * 2; return new; end $$;
         create trigger doubles before update on e for each row execute function doubles()",
    );
    let site = Site::new(&database.policy_as_role("grant select, delete, update (n) on a to $role; grant select, insert on b to $role; grant all on c, d, e to $role"));
    let mut client = site.client();
    let held = client.sql("update a set n = 2 where id = 1");
    site.prompt(&held).has("Undo: can be undone");
    site.approve(&mut client, &held).is("ran");
    site.undo().ok();
    for (sql, reason) in [
        (
            "delete from a where n = 1",
            "a gives this account no INSERT right",
        ),
        (
            "insert into b values (1, 1)",
            "b gives this account no DELETE right",
        ),
        ("delete from c where id = 1", "c has the trigger soft"),
        (
            "update d set n = 5 where id = 1",
            "the trigger grows may refuse",
        ),
        (
            "update e set n = 5 where id = 1",
            "the trigger doubles would compute n anew",
        ),
    ] {
        let held = client.sql(sql);
        site.prompt(&held)
            .has(&format!("cannot be undone ({reason}"));
        site.approve(&mut client, &held).is("ran");
    }
}

#[test]
fn a_step_is_undone_only_in_the_database_that_it_changed() {
    let schema = "create table t (id int primary key, n int); insert into t values (1, 1)";
    let (changed, other) = (
        Database::new(schema),
        Database::new(&schema.replace("1, 1", "1, 2")),
    );
    let site = Site::new("[postgres.db]\nurl_env = 'DB'\nmodifying = 'allow'");
    Client::start(site.command(&["serve"]).env("DB", &changed.url), false)
        .sql("update t set n = 2 where id = 1")
        .is("ran");
    let undo = |url: &str| run(site.command(&["undo", "--yes"]).env("DB", url), "");
    undo(&other.url).fails().has(&changed.name).has("url_env");
    assert_eq!(other.psql("select n from t"), "2");
    undo(&changed.url.replace("127.0.0.1", "localhost")).ok();
    assert_eq!(changed.psql("select n from t"), "1");
}

#[test]
fn deferred_constraints_subscripts_and_locking_batches_are_undone() {
    let (database, site, mut client) = crate::sql_reads::connected(
        "create table t (id int primary key, place int unique deferrable, tags text[]); insert into t values (1, 1, '{a}'), (2, 2, '{b}');
         create table profile (id int primary key references t on delete cascade); insert into profile values (1);
         create function born() returns trigger language plpgsql as $$ begin insert into profile values (new.id); return null; end $$;
         create trigger born after insert on t for each row execute function born()",
        "",
    );
    let before = database.psql("table t order by id");
    for sql in [
        "set constraints all deferred; update t set place = 2 where id = 1; update t set place = 1 where id = 2",
        "update t set tags[1] = 'z' where id = 1",
        "with batch as (select id from t order by id limit 1 for update skip locked) update t set place = 9 from batch where batch.id = t.id",
    ] {
        let held = client.sql(sql);
        site.prompt(&held)
            .has("updates 1 of 2 rows")
            .has("Undo: can be undone");
        site.approve(&mut client, &held).is("ran");
        site.undo().ok();
        assert_eq!(database.psql("table t order by id"), before);
    }
    site.prompt(&client.sql("delete from t where id = 1"))
        .has("cannot be undone (the trigger born would make the rows of profile anew");
}
