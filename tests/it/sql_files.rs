//! `save_as` and `file`.

use crate::sql_reads::connected;
use crate::support::*;

#[test]
fn save_as_writes_the_whole_result_through_the_gate() {
    let (_database, site, mut client) = connected(
        "create table t (id int, note text, api_key text); insert into t select -n, 'é ' || n, 'hidden' from generate_series(1, 5000) n;
         update t set note = case id when -1 then '=1+1' when -2 then E'a,\"b\"\\nc' when -3 then '' end where id >= -4",
        "modifying = 'deny'",
    );
    let mut save =
        |sql: &str, path: &str| client.call("sql_query", json!({"sql": sql, "save_as": path}));
    save("select * from t order by id desc", "out/all.csv")
        .is("ran")
        .has("Saved 5,000 rows")
        .lacks("é");
    let saved = site
        .read("out/all.csv")
        .has("-5000,é 5000,")
        .lacks("hidden");
    assert!(
        saved
            .replace(",[halfhalt:masked]", "")
            .starts_with("id,note,api_key\n-1,\"'=1+1\"\n-2,\"a,\"\"b\"\"\nc\"\n-3,\"\"\n-4,\n"),
        "{}",
        &saved[..200]
    );
    save("select 1 as \"@a\"", "out/all.csv").is("ran");
    assert_eq!(site.read("out/all.csv"), "\"'@a\"\n1\n");
    site.undo().ok();
    assert_eq!(site.read("out/all.csv"), saved);

    save("select 1 / 0", "none.csv").is("failed");
    save("select 1", "notes.txt").is("failed").has(".csv");
    save("select nextval('x')", "none.csv")
        .is("failed")
        .has("only reads");
    let held = save("select 2 as n", ".github/workflows/n.csv").is("held");
    save("select 1", "../outside.csv").is("denied");
    assert!(!site.exists("none.csv") && !site.exists(".github"));
    site.approve(&mut client, &held).is("ran");
    assert_eq!(site.read(".github/workflows/n.csv"), "n\n2\n");
}

#[test]
fn a_file_runs_as_it_was_shown() {
    let (database, site, mut client) = connected(
        "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')",
        "",
    );
    let file = |client: &mut Client, path: &str| client.call("sql_query", json!({"file": path}));
    site.write(
        "read.sql",
        "\u{feff}-- Café\r\nselect v\r\nfrom t where id = 1",
    )
    .write(".env", "DB_PASSWORD=hidden");
    file(&mut client, "read.sql").is("ran").has("v\na");
    file(&mut client, "missing.sql")
        .is("failed")
        .has("missing.sql");
    client
        .call("sql_query", json!({"file": "read.sql", "sql": "select 1"}))
        .is("failed")
        .has("either");

    site.write(
        "fix.sql",
        "BEGIN;\nupdate t set v = 'x' where id = 1;\nCOMMIT;\n",
    );
    let held = file(&mut client, "fix.sql");
    site.prompt(&held)
        .has("updates 1 of 2 rows in t")
        .has("fix.sql")
        .has("set v = 'x'");
    site.write("fix.sql", "update t set v = 'x' where id = 1 -- edited");
    let held = site.approve(&mut client, &held).is("held");
    site.approve(&mut client, &held).is("ran");
    assert_eq!(database.psql("select v from t where id = 1"), "x");

    site.write("note.sql", "comment on table t is 'a'");
    let held = file(&mut client, "note.sql");
    site.confirm(&["approve", &held.id, "--for", "5m"]);
    file(&mut client, "note.sql").is("ran");
    file(&mut client, "note.sql").is("ran");
    site.write("note.sql", "comment on table t is 'b'");
    file(&mut client, "note.sql").is("held");
    file(&mut client, ".env").is("denied").lacks("hidden");
}
