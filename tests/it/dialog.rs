//! The question as hosts show it, and each way in which they answer or fail to.

use std::time::Duration;

use crate::support::client::choice;
use crate::support::http::stateless;
use crate::support::services::{Database, Namespace, Sshd};
use crate::support::*;

/// A host with a dialog, on either revision of the protocol.
struct Host {
    client: Client,
    is_stateless: bool,
}

/// A question that the host shows.
struct Open {
    call: Value,
    id: u64,
    question: Value,
}

impl Host {
    fn both(policy: &str) -> [(Site, Self); 2] {
        [false, true].map(|is_stateless| {
            let site = Site::new(policy);
            site.write("a", "a");
            let client = if is_stateless {
                Client::spawn(&mut site.command(&["serve", "--agent", "tester"]))
            } else {
                site.client_with_dialog()
            };
            (
                site,
                Self {
                    client,
                    is_stateless,
                },
            )
        })
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let call = json!({"name": tool, "arguments": arguments});
        Reply::of(&self.client.request(
            "tools/call",
            if self.is_stateless {
                stateless(call)
            } else {
                call
            },
        ))
    }

    fn open(&mut self, tool: &str, arguments: Value) -> Open {
        if !self.is_stateless {
            return Open {
                id: self.client.begin(tool, arguments),
                question: self.client.question(),
                call: Value::Null,
            };
        }
        let call = stateless(json!({"name": tool, "arguments": arguments}));
        let question = self.client.request("tools/call", call.clone())["result"].take();
        assert_eq!(question["resultType"], "input_required", "{question}");
        Open {
            call,
            id: 0,
            question,
        }
    }

    fn answer(
        &mut self,
        Open {
            mut call,
            id,
            question,
        }: Open,
        answer: Value,
    ) -> Reply {
        if !self.is_stateless {
            self.client.answer(&question, answer);
            return self.client.finish(id);
        }
        (call["requestState"], call["inputResponses"]) = (
            question["requestState"].clone(),
            json!({"approval": answer}),
        );
        Reply::of(&self.client.request("tools/call", call))
    }

    fn ask(&mut self, tool: &str, arguments: Value, answer: Value) -> Reply {
        let open = self.open(tool, arguments);
        self.answer(open, answer)
    }
}

fn deletion() -> Value {
    json!({"paths": ["a"]})
}

fn answers(site: &Site) -> Vec<String> {
    site.log()
        .iter()
        .filter_map(|record| Some(record["answer"].as_str()?.to_owned()))
        .collect()
}

#[test]
fn the_first_three_lines_say_what_how_much_and_whether_it_can_be_undone() {
    let (sshd, namespace) = (
        Sshd::new(""),
        Namespace::new("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}"),
    );
    let database = Database::new(
        "create table t (id int primary key); create table u (id int primary key references t on delete cascade);
         insert into t values (1), (2), (3); insert into u values (1); create table empty ()",
    );
    let site = namespace.site(&format!("{}{}", sshd.policy(), database.policy()));
    site.write("a.txt", "12345")
        .write("pkg/__init__.py", "1")
        .write("AGENTS.md", "one\n")
        .write("old/x", "12");
    let mut client = site.client_with_dialog();
    let cases = [
        (
            "delete_file",
            json!({"paths": ["a.txt"]}),
            "deletes 1 file: a.txt|5 bytes|can be undone",
        ),
        (
            "delete_file",
            json!({"paths": ["pkg/__init__.py"]}),
            "deletes 1 file: `pkg/__init__.py`|1 byte|can be undone",
        ),
        (
            "write_file",
            json!({"path": "AGENTS.md", "content": "two\n"}),
            "changes AGENTS.md|1 line added, 1 removed|can be",
        ),
        (
            "run_command",
            json!({"command": "rm old/x"}),
            "deletes 1 file: old/x|2 bytes deleted|can be undone",
        ),
        (
            "sql_query",
            json!({"sql": "delete from t where id < 3"}),
            "deletes 2 of 3 rows in t|3 rows in all|can be undone",
        ),
        (
            "sql_query",
            json!({"sql": "drop table empty"}),
            "drops table empty|0 bytes of tables|cannot be undone",
        ),
        (
            "kubectl",
            json!({"command": "delete cm c"}),
            "deletes configmap/c|1 object|can be undone",
        ),
        (
            "ssh_exec",
            json!({"command": "frobnicate\n\nnow"}),
            "runs on box:|not known beforehand|cannot be undone",
        ),
    ];
    for (tool, arguments, wanted) in cases {
        let (message, reply) = client.ask(tool, arguments, json!({"action": "cancel"}));
        for (line, part) in message.lines().zip(wanted.split('|')) {
            line.has(part);
        }
        assert!(
            message
                .lines()
                .take(4)
                .all(|line| !line.trim().is_empty() && !line.starts_with("```")),
            "{message}"
        );
        for text in [message, reply.text] {
            text.lacks("world-affecting").lacks("modifying");
        }
    }
}

#[test]
fn on_both_revisions_the_agent_hears_of_its_strikes_and_its_halt() {
    for (_site, mut host) in Host::both("") {
        host.ask("delete_file", deletion(), choice("decline"))
            .is("declined")
            .lacks("gets around");
        host.ask(
            "write_file",
            json!({"path": "a", "content": ""}),
            json!({"action": "cancel"}),
        )
        .has("gets around");
        let open = host.open("run_command", json!({"command": "rm a"}));
        open.question
            .to_string()
            .has("1 byte deleted. Careful: it touches step 1, which was declined");
        host.answer(open, choice("decline")).has("gets around");
        host.ask(
            "move_file",
            json!({"from": "a", "to": "b"}),
            choice("decline"),
        )
        .has("changes are halted");
        host.call("write_file", json!({"path": "c", "content": ""}))
            .is("halted");
    }
}

#[test]
fn on_both_revisions_an_approval_after_the_time_to_wait_is_kept_for_run_approved() {
    for (site, mut host) in Host::both("[approval]\ndialog_seconds = 1") {
        let open = host.open("delete_file", deletion());
        std::thread::sleep(Duration::from_millis(1500));
        let held = host
            .answer(open, choice("approve"))
            .is("held")
            .has("run_approved");
        assert!(site.exists("a"));
        host.call("run_approved", json!({"id": held.id})).is("ran");
    }
}

#[test]
fn on_both_revisions_a_late_decline_counts_even_after_the_approval_expired() {
    for (site, mut host) in Host::both("[approval]\ndialog_seconds = 1\nexpires_seconds = 2") {
        let open = host.open("delete_file", deletion());
        std::thread::sleep(Duration::from_millis(2500));
        host.answer(open, choice("decline"));
        eventually(|| answers(&site).contains(&"declined".into()));
        host.call("status", json!({}))
            .has("Hold from step 1 (declined)");
    }
}

#[test]
fn on_both_revisions_a_decline_withdraws_an_approval_that_is_not_used_yet() {
    for (site, mut host) in Host::both("[approval]\ndialog_seconds = 1") {
        let open = host.open("delete_file", deletion());
        std::thread::sleep(Duration::from_millis(1500));
        site.confirm(&["approve"]);
        host.answer(open, choice("decline"));
        eventually(|| answers(&site).contains(&"declined".into()));
        host.call("status", json!({})).has("is declined-in-host");
        assert!(site.exists("a"));
    }
}

#[test]
fn a_bare_decline_is_the_hosts_and_leaves_the_call_waiting() {
    for (site, mut host) in Host::both("[approval]\nhalt_on_refusal = true") {
        for _ in 0..4 {
            host.ask("delete_file", deletion(), json!({"action": "decline"}))
                .is("held")
                .has("host declined")
                .lacks("halt the");
        }
        let log = site.log();
        assert_eq!(
            (&log[1]["answer"], &log[1]["by"]),
            (&json!("declined-by-host"), &json!("the host tests"))
        );
        assert!(
            log.iter()
                .all(|record| record["offence"] != true && record["event"] != "halt")
        );
        site.confirm(&["approve"]);
        host.call("delete_file", deletion()).is("ran");
    }
}

#[test]
fn a_call_that_nobody_saw_goes_to_the_desktop_once_and_as_text() {
    let mut site = Site::new("");
    site.write("<b>\\n.txt", "x")
        .write("seen", "x")
        .write("quiet", "x");
    site.write(
        "../bin/notify-send",
        format!(
            "#!/bin/sh\nprintf '%s\\n' \"$@\" >>{}/shown",
            site.top.display()
        ),
    );
    site.sh("chmod +x ../bin/notify-send");
    site.env.push((
        "PATH".into(),
        format!(
            "{}/bin:{}",
            site.top.display(),
            std::env::var("PATH").unwrap()
        ),
    ));
    site.client_with_dialog()
        .ask("delete_file", json!({"paths": ["seen"]}), choice("approve"))
        .1
        .is("ran");
    let mut client = site.client();
    let held = client
        .delete("<b>\\n.txt")
        .has("say in your answer what waits");
    client.delete("<b>\\n.txt");
    site.set_policy("notify.desktop = false");
    client.delete("quiet").is("held");
    client.input.take();
    client.process.0.wait().unwrap();
    let shown = site
        .read("../shown")
        .has("deletes 1 file: &lt;b&gt;\\\\n.txt")
        .has(&format!("approve {}", held.id));
    assert_eq!(shown.matches("waits for you").count(), 1);
}

#[test]
fn arguments_are_taken_as_models_send_them() {
    let database = Database::new("");
    let site = Site::new(&database.policy());
    site.write("a.txt", "x x\ny\n").write("d/e/f.rs", "");
    let mut client = site.client();
    let mut call = |tool: &str, arguments: Value| client.call(tool, arguments);
    call("read_file", json!({"path": "a.txt", "limit": 0, "offset": "0", "target": "", "wait_for_previous": true}))
        .has("y");
    call(
        "read_file",
        json!({"path": "a.txt", "offset": "-1", "limit": 1.0}),
    )
    .is("ran")
    .lacks("x");
    call(
        "list_files",
        json!({"path": "", "glob": "*.rs", "depth": 0, "offset": ""}),
    )
    .has("d/e/f.rs");
    call(
        "edit_file",
        json!({"path": "a.txt", "old": "x", "new": "", "all": "true"}),
    )
    .has("2 places");
    call(
        "run_command",
        json!({"command": "echo ran", "timeout_seconds": 0}),
    )
    .is("ran");
    call(
        "sql_query",
        json!({"sql": "select $1::int + 1", "params": "[41]", "target": ""}),
    )
    .has("42");
    call("status", json!({"wait_for_previous": false})).is("ran");
    let held = call(
        "delete_file",
        json!({"paths": "[\"a.txt\"]", "wait_for_previous": true}),
    )
    .is("held");
    assert_eq!(call("delete_file", json!({"paths": ["a.txt"]})).id, held.id);
    call(
        "write_file",
        json!({"path": "b", "content": "", "dry_run": false}),
    )
    .is("failed")
    .has("unknown argument `dry_run`");
    call(
        "edit_file",
        json!({"path": "a.txt", "old": "y", "new": "z", "all": "yes"}),
    )
    .is("failed")
    .has("all? (boolean)");
    assert_eq!(
        (site.read("a.txt").as_str(), site.exists("b")),
        (" \ny\n", false)
    );
}

#[test]
fn no_resources_are_declared_and_no_http_stream_opens_with_an_empty_event() {
    let site = Site::new("");
    let opening = Client::spawn(&mut site.command(&["serve"])).initialize("2025-11-25", false);
    assert_eq!(opening["result"]["capabilities"].get("resources"), None);
    let (web, token) = (site.web(&[]), site.token("old"));
    let post = |header: &str, message: Value| {
        site.sh(&format!(
            "curl -si --noproxy '*' http://{}/mcp -H 'Authorization: Bearer {token}' -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' -H '{header}' -d '{message}'",
            web.address
        ))
    };
    let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}});
    let opened = post(
        "X: y",
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}),
    );
    let session = opened
        .lines()
        .find(|line| line.starts_with("mcp-session-id"))
        .unwrap();
    post(
        session,
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
    );
    let called = post(
        session,
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "status"}}),
    );
    for data in opened
        .lines()
        .chain(called.as_str().has("steps left").lines())
        .filter_map(|line| line.strip_prefix("data:"))
    {
        serde_json::from_str::<Value>(data).unwrap();
    }
}
