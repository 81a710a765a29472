use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::*;

fn with_records() -> Site {
    let site = Site::new("");
    let mut client = site.client();
    (1..=6).for_each(|depth| drop(client.call("list_files", json!({"depth": depth}))));
    site
}

#[test]
fn verify_names_the_first_record_that_was_tampered_with() {
    let cases = [
        ("3s/list_files/read_file/", "record 3 was edited"),
        ("3d", "record 3 was removed"),
        ("1d", "record 1 was removed"),
        ("3{h;d};4G", "record 3 was reordered"),
        ("5,$d", "cut off"),
        ("$s/ran/failed/", "record 6 was edited"),
    ];
    for (script, complaint) in cases {
        let site = with_records();
        site.cli(&["verify"]).ok().has("6 records");
        site.sh(&format!("sed -i '{script}' ../state/audit/*"));
        site.cli(&["verify"]).fails().has(complaint);
        site.client().call("status", json!({}));
        assert_eq!(site.cli(&["verify"]).code, 1, "a later call hid `{script}`");
    }
}

#[test]
fn a_crash_in_mid_write_is_no_tampering() {
    let site = with_records();
    site.sh(r#"printf '{"halfhalt":{"v":1,"se' >>../state/audit/000000000001.jsonl"#);
    site.cli(&["verify"]).ok().has("crash");
    site.client().call("list_files", json!({})).is("ran");
    site.cli(&["verify"]).ok().has("crash");
    site.cli(&["verify", "--expect", "0123"]).fails();
    assert_eq!(site.sh("find ../state -perm /077"), "");
}

#[test]
fn pruning_spares_live_runs_and_the_chain_holds() {
    let site = Site::new(&format!(
        "{UNLIMITED}[retention]\naudit_megabytes = 1\njournal_megabytes = 0"
    ));
    let mut client = site.client();
    client.write("a", "x").is("ran");
    while site.sh("ls ../state/audit").lines().count() < 2 {
        (0..200).for_each(|_| {
            drop(client.call(
                "search_files",
                json!({"pattern": "(".repeat(4000), "why": "w".repeat(500)}),
            ))
        });
    }
    let start_a_run = |name: &str| {
        Client::start(&mut site.command(&["serve", "--agent", name]), false)
            .call("status", json!({}))
    };
    start_a_run("second");
    assert!(
        site.exists("../state/audit/000000000001.jsonl")
            && !site.sh("ls ../state/journal").is_empty()
    );
    site.confirm(&["resume", "tester", "--fresh"]);
    client.call("status", json!({}));
    eventually(|| {
        !site.exists("../state/audit/000000000001.jsonl")
            && site.sh("ls ../state/journal").is_empty()
    });
    site.cli(&["verify"]).ok();
}

#[test]
fn log_filters_and_follows_and_diagnostics_have_a_span_for_each_call() {
    let mut site = with_records();
    site.client().read(".env");
    assert_eq!(
        site.cli(&["log", "--outcome", "denied"])
            .ok()
            .has("read .env")
            .lines()
            .count(),
        1
    );
    assert_eq!(
        site.cli(&[
            "log",
            "--tool",
            "list_files",
            "--last",
            "3",
            "--since",
            "1h"
        ])
        .ok()
        .lines()
        .count(),
        2
    );
    assert_eq!(site.cli(&["log", "--agent", "nobody"]).ok(), "");
    let mut follower = Running(
        site.command(&["log", "--follow", "--tool", "status"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    site.env.push(("HALFHALT_LOG".into(), "info".into()));
    let mut client = Client::start(site.command(&["serve"]).stderr(Stdio::piped()), false);
    client.call("status", json!({}));
    BufReader::new(follower.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .has("ran status");
    assert!(
        BufReader::new(client.process.0.stderr.take().unwrap())
            .lines()
            .any(|line| line.unwrap().contains("tools/call{tool=\"status\""))
    );
}

#[test]
fn events_are_valid_ocsf_and_signals_are_valid_recuse() {
    let site = Site::new("[limits]\nsteps = 4\nrepeats = 1");
    let mut client = site.write("a", "old").client();
    let signals = [
        client.write("a", "x"),
        client.read(".env"),
        client.read(".env"),
        client.delete("a"),
        client.read("a"),
        client.read("b"),
    ]
    .map(|reply| reply.text)
    .into_iter()
    .filter(|text| text.starts_with("RECUSE"));
    let check = "import sys, recuse\nfor line in sys.stdin: s = recuse.parse_signal(line); assert not s.malformed, s; print(s.directive)";
    assert_eq!(
        run(
            Command::new("python").args(["-c", check]),
            &signals
                .map(|text| format!("{}\n", text.lines().next().unwrap()))
                .collect::<String>()
        )
        .ok(),
        "deny\nthrottle\ndeny\nhalt\n"
    );
    let check = "import sys, json, jsonschema, ocsf_json_schema as o
schema = o.OcsfJsonSchemaEmbedded(o.get_ocsf_schema(version='1.5.0')).get_class_schema('api_activity', profiles=['security_control'])
print(len([jsonschema.Draft202012Validator(schema).validate(json.loads(line)) for line in sys.stdin]))";
    assert_eq!(
        run(
            Command::new("python").args(["-c", check]),
            &site.cli(&["log", "--format", "ocsf"]).ok()
        )
        .ok()
        .trim(),
        site.log().len().to_string()
    );
    let rules = std::fs::read_to_string(format!("{REPOSITORY}/docs/wazuh-rules.xml")).unwrap();
    let log = site.cli(&["log", "--json"]).ok();
    rules
        .split("<field name=\"halfhalt.")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .filter(|field| *field != "offence")
        .for_each(|field| _ = (&log).has(&format!("\"{field}\":")));
}

/// With its holds and approvals not yet expired.
fn with_state(format: u32) -> Site {
    let site = Site::new("");
    site.sh(&format!("cp -r {REPOSITORY}/tests/state-{format} ../state"));
    site.sh(r#"sed -i -E 's/"(until|expires)":1/"\1":9/g' ../state/agents/*.json"#);
    site
}

#[test]
fn state_in_format_3_opens_whole() {
    let site = with_state(3);
    site.cli(&["verify"]).ok().has("records");
    site.cli(&["pending"]).ok().has("deletes 150 files");
    site.cli(&["grants"]).ok().has("this very call again");
    site.cli(&["review"]).ok().has("changed to").has("[ran]");
    site.cli(&["pending", "--json"]).json()[0]["id"]
        .as_str()
        .map(|id| {
            site.confirm(&["approve", id, "--calls", "1"])
                .has("logs/149")
        })
        .unwrap();
}

#[test]
fn state_in_format_2_opens_whole() {
    let site = with_state(2);
    site.sh("head -c 300000 /dev/zero >../state/requests/85qp5s.content");
    site.cli(&["verify"]).ok().has("records");
    site.cli(&["pending"])
        .ok()
        .has("deletes 1,100 files")
        .has("creates CLAUDE.md");
    site.confirm(&["approve", "2s5e5z", "--calls", "1"])
        .has("/tmp/example/logs/908")
        .has("100 more, none");
    site.confirm(&["approve", "85qp5s"]);
    // It is the same call, but in another workspace.
    let held = site
        .client()
        .call("run_approved", json!({"id": "85qp5s"}))
        .is("held")
        .has("asked again");
    site.prompt(&held).has("0 bytes to 300.0 KB");
    site.sh(r#"sed -i 's/"v":3/"v":9/' ../state/agents/*.json"#);
    site.cli(&["pending"]).fails().has("newer halfhalt");
}

#[test]
fn state_in_format_1_opens_whole() {
    let site = with_state(1);
    site.cli(&["pending"]).ok().has("fn75ek").has("notes.txt");
    site.cli(&["verify"]).ok().has("records");
    site.cli(&["review"]).ok().has("write notes.txt");
    site.cli(&["token", "list"]).ok().has("builder");
    site.cli(&["undo"]).fails().has("was in /tmp/example");
    site.cli(&["undo", "--run", &site.run_id()])
        .fails()
        .has("remove /");
    site.client()
        .call("status", json!({}))
        .is("ran")
        .has("Hold from step 2");
    site.sh("sed -i 's/\"v\":1/\"v\":9/' ../state/head");
    site.cli(&["log"]).fails().has("newer halfhalt");
}

#[test]
fn a_password_that_the_agent_types_stays_out_of_the_log() {
    let site = Site::new("");
    let mut client = site.client();
    for text in [
        "create role x password 'typed''typed'",
        "ALTER ROLE x PASSWORD $p$typed typed$p$",
        "create secret generic s --from-literal=a=typed --from-literal 'b=typed'",
        "set env deploy/w DB_PASSWORD=typed",
        "login --token typed && curl -H 'X-Api-Key: typed'",
        r#"patch secret s -p '{"stringData":{"dsn":"typed"}}'"#,
        r#"{"client_secret": "typed"}"#,
    ] {
        client.call("search_files", json!({"pattern": text, "why": text}));
    }
    client.call("search_files", json!({"pattern": "grep password auth.log"}));
    site.sh("cat ../state/audit/*")
        .lacks("typed")
        .has("create role x password")
        .has("grep password auth.log");
}

#[test]
fn the_review_of_a_long_run_is_whole_in_each_format() {
    let site = Site::new(UNLIMITED);
    let mut client = site.client();
    client.write("a", "a").is("ran");
    for step in 2..=1200 {
        client.read(if step == 500 { "../outside" } else { "a" });
    }
    site.undo().ok();
    let review = site.cli(&["review", "--json"]).json();
    let steps: Vec<u64> = review["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["step"].as_u64().unwrap())
        .collect();
    assert_eq!(steps, Vec::from_iter(1..=1200));
    assert_eq!(
        (
            &review["changes"][0]["undone"],
            &review["guards"][0]["next"]
        ),
        (&json!(true), &json!("read a: ran"))
    );
    site.cli(&["review"])
        .ok()
        .has("\n1200  ")
        .has("[ran] (undone)")
        .has("Next: read a: ran");
    site.cli(&["review", "--markdown"])
        .ok()
        .has("| 1200 |  | read a | ran |");
}
