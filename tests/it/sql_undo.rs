//! Undoing large and awkward changes to rows.

use crate::sql_reads::connected;
use crate::support::services::{Database, unique};
use crate::support::*;

/// Logs in with a role that may only use the rows of `t`.
fn with_few_rights(schema: &str) -> (Database, Site, Client) {
    let (database, role) = (Database::new(schema), unique());
    database.psql(&format!(
        "create role {role} login; grant select, insert, update, delete on t to {role};
         revoke all on database {0} from public; grant connect on database {0} to {role}",
        database.name
    ));
    let site = Site::new(&database.policy().replace("postgres@", &format!("{role}@")));
    let mut client = site.client();
    client.sql("select current_user").has(&role);
    (database, site, client)
}

/// Returns what the undo said.
fn change_and_undo((database, site, client): &mut (Database, Site, Client), sql: &str) -> String {
    let rows = || database.psql("select md5(string_agg(t::text, '' order by t::text)) from t");
    let (before, held) = (rows(), client.sql(sql));
    site.prompt(&held).has("Undo: can be undone");
    site.approve(client, &held).is("ran");
    assert_ne!(rows(), before, "{sql}");
    let said = site.undo().ok();
    assert_eq!(rows(), before, "{sql}");
    said
}

#[test]
fn a_large_change_with_cycles_is_undone_exactly() {
    let mut lab = with_few_rights(
        r#"create table t (id int primary key, next int references t on delete cascade, wide text);
           insert into t select n, case when n % 2 = 0 then n - 1 else n + 1 end, repeat(E'\\''"é\n' || n, n % 40) from generate_series(1, 6000) n"#,
    );
    let sql = "update t set wide = wide || 'x' where id > 10; delete from t where id % 2 = 0 and id > 1000;
               insert into t select n, null, repeat('y', 100) from generate_series(7001, 10000) n";
    change_and_undo(&mut lab, sql)
        .has("delete 3,000 inserted")
        .has("put back 5,000 deleted")
        .has("restore 5,990 changed");
}

#[test]
fn partitions_need_no_rights_of_their_own() {
    let mut lab = with_few_rights(
        "create table t (day int, id int, v text, primary key (day, id)) partition by list (day);
         create table p0 (v text, id int not null, day int not null); alter table t attach partition p0 default;
         select format('create table p%s partition of t for values in (%1$s)', n) from generate_series(1, 40) n \\gexec
         insert into t select n % 41, n, n from generate_series(1, 5000) n",
    );
    change_and_undo(
        &mut lab,
        "update t set v = v where id <= 2; update t set v = null where id > 100",
    )
    .has("4,900 changed");
    change_and_undo(&mut lab, "delete from t where id % 2 = 0").has("2,500 deleted");
    let renumber = "update t set id = -id where id < 50";
    change_and_undo(&mut lab, renumber).has("49 changed");
    change_and_undo(&mut lab, "update t set day = day + 1 where id < 50").has("49 changed");
    lab.0
        .psql("grant select on all tables in schema public to public");
    change_and_undo(&mut lab, renumber).has("49 changed");
}

#[test]
fn foreign_keys_of_single_partitions_are_followed() {
    let mut lab = connected(
        "create table t (r int, code text, up text, n int, primary key (r, up, n), unique (r, code)) partition by list (r);
         create table t1 partition of t for values in (1); create table t2 partition of t default;
         insert into t values (1, 'a', 'a', 1), (1, 'b', 'a', 2), (2, 'c', 'c', 2), (2, 'd', 'd', 3);
         alter table t1 add foreign key (r, up) references t (r, code) on update cascade;
         alter table t2 add unique (n); create table c (n int primary key references t2 (n) on delete cascade); insert into c values (2), (3)",
        "",
    );
    change_and_undo(&mut lab, "update t set code = upper(code) where r = 1")
        .has("2 changed")
        .lacks("deleted");
    change_and_undo(&mut lab, "delete from t where code = 'b'").lacks("in c");
    change_and_undo(&mut lab, "delete from t where code = 'c'").has("put back 1 deleted row in c");
    assert_eq!(lab.0.psql("select count(*) from c"), "2");
}

#[test]
fn no_undo_is_promised_where_a_setting_blurs_the_images() {
    for (column, settings) in [
        (
            "float8 default 0.1::float8 + 0.2",
            &["extra_float_digits = 0"][..],
        ),
        (
            "timestamptz default now()",
            &["datestyle = 'SQL, DMY'", "timezone = 'Asia/Kolkata'"],
        ),
    ] {
        let (database, site, mut client) = connected(
            &format!("create table t (id int primary key, v {column}); insert into t values (1)"),
            "",
        );
        settings.iter().for_each(|setting| {
            _ = database.psql(&format!("alter database {} set {setting}", database.name))
        });
        let held = client.sql("delete from t where id = 1");
        site.prompt(&held)
            .has("deletes 1 of 1 row")
            .has("cannot be undone (t has ");
        site.approve(&mut client, &held).is("ran");
    }
}

#[test]
fn shifted_unique_values_are_shifted_back() {
    let schema =
        "create table t (id int primary key, list int, up int, down int unique, unique (list, up));
                  insert into t select n, n % 2, n / 2, -n from generate_series(1, 3000) n";
    for shift in ["up = up - 1", "down = down + 1", "id = id - 1"] {
        change_and_undo(
            &mut with_few_rights(schema),
            &format!("update t set {shift} where list < 2"),
        )
        .has("3,000 changed");
    }
    let (database, site, client) = &mut with_few_rights(schema);
    let held = client.sql("update t set down = 7 where id = 7");
    site.approve(client, &held).is("ran");
    database.psql("update t set down = -7 where id = 8");
    site.undo()
        .fails()
        .has("do not fit the table as it is now")
        .lacks("..");
}

#[test]
fn unique_values_go_back_in_whatever_order_they_need() {
    let rows = "insert into t select n, n, n, n from generate_series(1, 2000) n";
    let plain = "create table t (id int primary key, a int, b int, c int)";
    let parted = format!(
        "{plain} partition by hash (id); create table p partition of t for values with (modulus 1, remainder 0)"
    );
    // Each row takes the value of the row before it, and those values are in no order.
    let scatter = "update t set a = id * 7919 % 2003 + 10000, b = id * 541 % 2003 + 10000";
    let pass_on = "a = (id - 1) * 7919 % 2003 + 10000";
    for (table, indexes, change) in [
        (plain, "create unique index on t (a)", pass_on),
        (
            &parted,
            "create unique index on p (a desc) include (b)",
            pass_on,
        ),
        (
            plain,
            "create unique index on t (lower(a::text), (b > 0))",
            pass_on,
        ),
        (
            plain,
            "create unique index on t ((a % 2 = id % 2), a) where id > 0; create unique index on t (a)",
            pass_on,
        ),
        (
            plain,
            "create unique index on t (c) where b > 0; update t set b = 0, c = 5 where id > 1000",
            "c = c - 1",
        ),
        (
            plain,
            "create unique index on t (c); update t set c = null where id = 2000",
            "c = case when id > 1 then id - 1 end",
        ),
        (
            plain,
            "create unique index on t (c) nulls not distinct; update t set c = null where id = 1",
            "c = nullif(id - 1, 1)",
        ),
        (
            plain,
            "create unique index on t (a); create unique index on t (b)",
            "a = case when id <= 1000 then (id - 1) * 7919 % 2003 + 10000 else a end, b = case when id > 1 then (id - 1) * 541 % 2003 + 10000 end",
        ),
    ] {
        if indexes.contains("nulls not") && Database::new("").version() < 15 {
            continue;
        }
        let in_order =
            "create temp table s as table t; truncate t; insert into t select * from s order by id";
        let mut lab = with_few_rights(&format!(
            "{table}; {rows}; {scatter}; {indexes}; {in_order}"
        ));
        change_and_undo(&mut lab, &format!("update t set {change}")).has("2,000 changed");
    }
}

#[test]
fn the_order_heeds_each_partitions_own_index_and_its_collation() {
    let mut lab = with_few_rights(
        "create table t (list int, id int, n int, word text, primary key (list, id)) partition by list (list);
         create table p1 partition of t for values in (1); create table p2 partition of t for values in (2);
         create unique index on p1 (n); create unique index on p2 (n);
         do $$ begin create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false); create unique index on p2 (word collate blind);
           exception when feature_not_supported then create unique index on p2 (lower(word)); end $$;
         insert into t select list, n, n, chr(97 + n) from generate_series(1, 2) list, generate_series(3 - list, 3 * list) n",
    );
    change_and_undo(
        &mut lab,
        "update t set n = n - 1, word = chr(64 + id) where id > 0",
    )
    .has("8 changed");
}

#[test]
fn a_cascade_from_a_generated_key_is_shown_and_undone() {
    let mut lab = connected(
        "create table parent (id int primary key, n int, note text, k int generated always as (n * 2) stored unique);
         create table t (id int primary key, k int references parent (k) on update set null);
         insert into parent values (1, 1), (2, 2); insert into t select id, k from parent",
        "",
    );
    let (_, site, client) = &mut lab;
    site.prompt(&client.sql("update parent set note = 'x' where id = 2"))
        .lacks("cascade");
    site.prompt(&client.sql("update parent set n = n - 1 where id > 0"))
        .has("it shifts a key that cascades");
    change_and_undo(&mut lab, "update parent set n = 9 where id = 1").has("1 changed row in t");
}

#[test]
fn the_order_holds_in_a_tiny_table_and_under_a_constant_index() {
    let mut lab = with_few_rights(
        "create table t (id int primary key, n int unique, live bool); insert into t values (1, 1, true), (2, 2, false);
         create unique index on t ((true)) where live; create unique index on t ((1)) where live; analyze t",
    );
    for change in ["n = n - 1", "live = (id = 2)"] {
        lab.0.psql("cluster t using t_pkey");
        change_and_undo(&mut lab, &format!("update t set {change} where id > 0")).has("2 changed");
    }
}

#[test]
fn a_key_is_compared_as_its_column_stores_it() {
    for (kind, value, told) in [
        (
            "numeric",
            "k * 1.0",
            "and 2 in child by cascade|cannot be undone (it shifts",
        ),
        (
            "citext",
            "upper(k)",
            "and 2 in child by cascade|cannot be undone (it shifts",
        ),
        (
            "numeric(5, 1)",
            "k * 1.000",
            "updates 2 of 2 rows in t\n|can be undone",
        ),
        (
            "varchar(9)",
            "'x' || k",
            "and 2 in child by cascade|can be undone",
        ),
        (
            "text",
            "length(k) + id + 10",
            "and 2 in child by cascade|can be undone",
        ),
        ("small", "k + 10", "and 2 in child by cascade|can be undone"),
        (
            "int",
            "k * 0.6",
            "and 2 in child by cascade|cannot be undone (it shifts",
        ),
    ] {
        let lead = if kind == "citext" { "'a' || " } else { "" };
        let (_database, site, mut client) = connected(
            &format!(
                "create extension citext; create domain small as smallint;
                 create table t (id int primary key, k {kind} unique); insert into t values (1, {lead}2), (2, {lead}3);
                 create table child (id int primary key, k {kind} references t (k) on update set null); insert into child table t"
            ),
            "",
        );
        let prompt = site.prompt(&client.sql(&format!("update t set k = {value} where id > 0")));
        told.split('|')
            .for_each(|part| assert!(prompt.contains(part), "{kind}: {prompt}"));
    }
}

#[test]
fn cascades_within_a_table_and_from_an_upsert_are_told() {
    let (_database, site, mut client) = connected(
        "create table t (id int primary key, k int unique, parent int references t (k) on update cascade);
         insert into t values (1, 1, null), (2, 2, 1), (3, 3, 2);
         create table u (id int primary key, k int unique); create table child (id int primary key, k int references u (k) on update cascade)",
        "",
    );
    site.prompt(&client.sql("update t set k = k - 1 where id > 0"))
        .has("cannot be undone (it shifts");
    for (table, told) in [
        ("t", "the upsert changes keys"),
        ("u", "and may update child by cascade"),
    ] {
        let upsert = format!(
            "insert into {table} values (1, 9) on conflict (id) do update set k = excluded.k"
        );
        site.prompt(&client.sql(&upsert))
            .has(told)
            .has("cannot be undone");
    }
}

#[test]
fn undo_is_not_promised_where_the_old_rows_may_not_fit() {
    let (database, site, mut client) = connected(
        "create table t (id int primary key, n int, note text); insert into t select n, n from generate_series(1, 50) n;
         create table child (id int primary key, t int references t on update cascade); insert into child select id, id from t;
         alter table t add constraint apart exclude using gist (int4range(n, n + 1) with &&);
         create table old (id int primary key, n int); insert into old values (1, -1), (2, 2);
         alter table old add constraint positive check (n > 0) not valid;
         create domain amount as int; create table sums (id int primary key, n amount[]); insert into sums values (1, '{-1}');
         create table slots (id int primary key, n int, live bool, r int4range generated always as (int4range(n, n + 1)) stored,
           exclude using gist (r with &&) where (live)); insert into slots values (1, 1, true), (2, 1, false);
         create table duo (a int, b int, primary key (a, b)); insert into duo values (1, 1), (2, 2);
         create table duo_child (id int primary key, a int, b int, foreign key (a, b) references duo on update cascade);
         insert into duo_child values (1, 1, 1); alter domain amount add constraint owed check (value > 0) not valid",
        "",
    );
    for (sql, undo) in [
        (
            "update t set id = id - 1",
            "cannot be undone (it shifts a key that cascades",
        ),
        ("update t set id = id + 100", "can be undone"),
        (
            "update t set n = n - 1",
            "cannot be undone (the old values may clash in apart",
        ),
        ("update t set n = 0 where id = 1", "can be undone"),
        ("update t set note = 'gone'", "can be undone"),
        (
            "update slots set live = not live",
            "cannot be undone (the old values may clash",
        ),
        (
            "update slots set n = n - 1",
            "cannot be undone (the old values may clash",
        ),
        ("update duo set b = b + 1", "can be undone"),
        (
            "update duo set a = a - 1, b = b - 1",
            "cannot be undone (it shifts a key that cascades",
        ),
        (
            "delete from sums where id = 1",
            "cannot be undone (the old rows may break owed",
        ),
        ("insert into old values (3, 3)", "can be undone"),
        (
            "delete from old where id = 1",
            "cannot be undone (the old rows may break positive",
        ),
    ] {
        site.prompt(&client.sql(sql)).has(&format!("Undo: {undo}"));
    }
    // It is journaled all the same.
    let held = client.sql("delete from old where id = 2");
    site.approve(&mut client, &held).is("ran");
    site.undo().ok();
    assert_eq!(database.psql("select count(*) from old"), "2");
}

/// Makes a journal entry that of a step in this database. An entry ends with its description, and the length of that.
fn bind_to(database: &Database, path: &std::path::Path) {
    let bytes = std::fs::read(path).unwrap();
    let (rest, length) = bytes.split_last_chunk().unwrap();
    let (rows, description) = rest.split_at(rest.len() - u64::from_le_bytes(*length) as usize);
    let mut entry: Value = serde_json::from_slice(description).unwrap();
    let identity = &mut entry["images"]["database"];
    identity["oid"] = database
        .psql("select oid from pg_database where datname = current_database()")
        .parse::<u64>()
        .unwrap()
        .into();
    identity["started"] = database
        .psql("select extract(epoch from pg_postmaster_start_time())")
        .into();
    identity["system"] = database
        .psql("select system_identifier from pg_control_system()")
        .into();
    let description = entry.to_string();
    std::fs::write(
        path,
        [
            rows,
            description.as_bytes(),
            &(description.len() as u64).to_le_bytes(),
        ]
        .concat(),
    )
    .unwrap();
}

#[test]
fn a_journal_of_each_format_is_undone() {
    for format in [1, 2, 3] {
        let (database, site, _) = connected(
            "create table t (id int primary key, v text); insert into t values (1, 'new')",
            "",
        );
        site.write("notes.txt", "new")
            .sh("chmod 644 notes.txt; mkdir -p ../state/journal");
        site.sh(&format!(
            "cp -r {REPOSITORY}/tests/journal-{format} ../state/journal/run"
        ));
        if format >= 3 {
            site.cli(&["undo", "--run", "run", "--yes"])
                .fails()
                .has("the database example");
            bind_to(
                &database,
                &site.workspace.join("../state/journal/run/00000002"),
            );
        }
        site.cli(&["undo", "--run", "run", "--yes"]).ok();
        assert_eq!(database.psql("table t order by id"), "1\told\n2\tgone");
        assert_eq!(site.read("notes.txt"), "old");
    }
}
