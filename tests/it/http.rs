use std::process::Command;
use std::time::Duration;

use crate::support::http::{call, mock, request};
use crate::support::services::Database;
use crate::support::*;

#[test]
fn every_request_needs_a_token_and_the_right_host_and_origin() {
    let site = Site::new("");
    let (web, token) = (site.web(&[]), site.token("builder"));
    let bearer = format!("Bearer {token}");
    let status =
        |line: &str, headers: &[(&str, &str)]| request(&web.address, line, headers, "{}").0;
    assert_eq!(
        [
            status("POST /mcp", &[]),
            status("POST /mcp", &[("Authorization", "Bearer wrong")]),
            status("GET /metrics", &[]),
            status("GET /healthz", &[])
        ],
        [401, 401, 401, 200]
    );
    for (header, code) in [
        (("Host", "evil.example"), 403),
        (("Origin", "https://evil.example"), 403),
        (("Origin", "null"), 403),
        (("Content-Length", "50000000"), 413),
    ] {
        assert_eq!(
            status("POST /mcp", &[("Authorization", &bearer), header]),
            code,
            "{header:?}"
        );
    }
    call(&web.address, &token, "list_files", json!({})).is("ran");
    request(
        &web.address,
        "GET /metrics",
        &[("Authorization", &bearer)],
        "",
    )
    .1
    .has("halfhalt_calls_total{class=\"read-only\",outcome=\"ran\"} 1");
    site.sh("cat ../state/tokens.json ../state/audit/*")
        .has("builder")
        .lacks(&token);
    site.cli(&["token", "create", "builder"]).fails();
    site.cli(&["token", "revoke", "builder"]).ok();
    assert_eq!(status("POST /mcp", &[("Authorization", &bearer)]), 401);
    site.cli(&["serve", "--http", "0.0.0.0:0"])
        .fails()
        .has("--behind-proxy");
}

#[test]
fn a_token_has_its_own_run_can_be_narrowed_and_never_approves() {
    let site = Site::new("[[rule]]\nname = 'private'\npath = 'private'\ndecision = 'deny'");
    site.write("a", "a")
        .write("private", "p")
        .write(
            "../loose.toml",
            "disable = ['secrets']\n[classes]\nworld-affecting = 'allow'",
        )
        .write(".env", "KEY=1");
    let (web, token) = (site.web(&[]), site.token("one"));
    let [reader, loose] =
        [("reader", "read-only"), ("loose", "../loose.toml")].map(|(name, policy)| {
            site.cli(&["token", "create", name, "--policy", policy])
                .ok()
                .trim()
                .to_owned()
        });
    let held = call(&web.address, &token, "delete_file", json!({"paths": ["a"]}))
        .is("held")
        .lacks("hhk_");
    let order = json!({"action": "approve", "agent": "one", "id": held.id}).to_string();
    assert_eq!(
        request(
            &web.address,
            "POST /console/act",
            &[("Authorization", &format!("Bearer {token}"))],
            &order
        )
        .0,
        401
    );
    assert_eq!(
        call(&web.address, &reader, "read_file", json!({"path": "a"}))
            .is("ran")
            .verdict["steps_left"],
        1999
    );
    call(
        &web.address,
        &reader,
        "write_file",
        json!({"path": "b", "content": ""}),
    )
    .is("failed");
    call(
        &web.address,
        &reader,
        "read_file",
        json!({"path": "private"}),
    )
    .is("denied");
    call(&web.address, &loose, "read_file", json!({"path": ".env"})).is("denied");
    call(&web.address, &loose, "delete_file", json!({"paths": ["a"]})).is("held");
    site.confirm(&["approve", &held.id]);
    call(&web.address, &token, "run_approved", json!({"id": held.id})).is("ran");
}

#[test]
fn it_serves_tls_and_stops_gracefully() {
    let site = Site::new("");
    site.sh("cd ..; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=a -addext subjectAltName=IP:127.0.0.1");
    let mut web = site.web(&["--tls-cert", "../cert", "--tls-key", "../key"]);
    let _silent = std::net::TcpStream::connect(&web.address).unwrap();
    assert_eq!(
        site.sh(&format!(
            "curl -s --noproxy '*' --cacert ../cert https://{}/healthz; kill {}",
            web.address,
            web.process.0.id()
        )),
        "ok\n"
    );
    assert!(web.process.0.wait().unwrap().success());
}

#[test]
fn a_webhook_hears_of_approvals_and_halts() {
    let (address, received) = mock(vec!["ok".into()]);
    let site = Site::new(&format!(
        "[notify]\nwebhook = 'http://{address}/hook'\nconsole_url = 'https://gate.example.com/'"
    ));
    site.write("<!channel>", "");
    let (mut client, next) = (site.client(), || {
        received.recv_timeout(Duration::from_secs(30)).unwrap()
    });
    let held = client.delete("<!channel>");
    client.delete("<!channel>");
    next()
        .has(&held.id)
        .has("&lt;!channel&gt;")
        .has("https://gate.example.com/")
        .lacks("hhk_");
    site.cli(&["halt"]).ok();
    client.read("a");
    next().has("is halted");
    site.set_policy("notify.webhook = 'hooks.example.com'");
    site.cli(&["doctor"]).fails().has("must be a URL");
}

#[test]
fn the_console_approves_declines_undoes_and_halts_in_a_real_browser() {
    let database = Database::new(
        "create table orders (id int primary key, customer text); insert into orders values (1, 'acme'), (2, '<b>globex</b>'), (3, 'initech')",
    );
    let site = Site::new(&database.policy());
    site.write("a.txt", "a")
        .write("AGENTS.md", "keep\nold rule\n");
    let (web, token) = (site.web(&[]), site.token("tester"));
    let agent = |tool: &str, arguments: Value| call(&web.address, &token, tool, arguments);
    agent(
        "write_file",
        json!({"path": "notes.txt", "content": "x", "why": "keep notes"}),
    )
    .is("ran");
    let deletion = agent(
        "delete_file",
        json!({"paths": ["a.txt"], "why": "<img src=x onerror=alert(1)>"}),
    );
    let edit = agent(
        "edit_file",
        json!({"path": "AGENTS.md", "old": "old rule", "new": "new rule"}),
    );
    agent(
        "sql_query",
        json!({"sql": "delete from orders where id < 3", "why": "they are test orders"}),
    )
    .is("held");
    let (link, shots) = (
        site.cli(&["console", "--link", "--http", &web.address])
            .ok(),
        format!("{}/screenshots", env!("CARGO_TARGET_TMPDIR")),
    );
    run(
        Command::new("node")
            .arg(format!("{REPOSITORY}/tests/helpers/console.mjs"))
            .args([link.trim(), site.sh("command -v chromium").trim(), &shots])
            .env("HOME", site.top.join("home")),
        "",
    )
    .ok();
    agent("run_approved", json!({"id": deletion.id})).is("ran");
    agent("run_approved", json!({"id": edit.id}))
        .is("declined")
        .has("not now");
    assert!(!site.exists("notes.txt") && !site.exists("a.txt"));
    assert!(
        site.log()
            .iter()
            .any(|record| record["event"] == "halt" && record["via"] == "console")
    );
    let key = format!("Bearer {}", link.trim().split("key=").nth(1).unwrap());
    assert_eq!(
        request(
            &web.address,
            "POST /console/act",
            &[("Authorization", &key), ("Origin", "https://evil.example")],
            r#"{"action": "halt"}"#
        )
        .0,
        403
    );
}

#[test]
fn a_console_button_does_only_what_it_showed_also_behind_a_proxy() {
    let site = Site::new("");
    let (web, token) = (
        site.web(&["--allowed-host", "gate.example.com"]),
        site.token("tester"),
    );
    let link = site
        .cli(&["console", "--link", "--http", "7879"])
        .ok()
        .has("http://127.0.0.1:7879/");
    let key = format!("Bearer {}", link.trim().split("key=").nth(1).unwrap());
    let headers = [
        ("Authorization", &*key),
        ("Origin", "https://gate.example.com:8443"),
    ];
    let press = |order: Value| {
        request(
            &web.address,
            "POST /console/act",
            &headers,
            &order.to_string(),
        )
    };
    let write = |path: &str| {
        call(
            &web.address,
            &token,
            "write_file",
            json!({"path": path, "content": ""}),
        )
    };
    write("first").is("ran");
    let (_, plan) = press(json!({"action": "undo-plan", "run": site.run_id()}));
    write("later").is("ran");
    press(json!({"action": "undo", "run": site.run_id(), "plan": plan}))
        .1
        .has("Nothing was undone");
    assert!(site.exists("first") && site.exists("later"));
    site.cli(&["halt"]).ok();
    press(json!({"action": "release", "agent": "tester"}))
        .1
        .has("Holds released");
    write("last").is("halted");
}

#[test]
fn a_call_under_way_gets_its_result_when_the_server_is_stopped() {
    let database = Database::new("");
    let site = Site::new(&format!("{}world-affecting = 'allow'", database.policy()));
    let (mut web, token) = (site.web(&[]), site.token("tester"));
    std::thread::scope(|scope| {
        let sleep = |seconds: u32| {
            call(
                &web.address,
                &token,
                "sql_query",
                json!({"sql": format!("select 'woke', pg_sleep({seconds})")}),
            )
        };
        let (short, long) = (
            scope.spawn(move || sleep(2)),
            scope.spawn(move || sleep(25)),
        );
        eventually(|| {
            database.psql(
                "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()",
            ) == "2"
        });
        site.sh(&format!("kill {}", web.process.0.id()));
        short.join().unwrap().has("woke");
        long.join().unwrap().has("Cancelled");
    });
    assert!(web.process.0.wait().unwrap().success());
}
