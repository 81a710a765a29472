use std::process::Command;
use std::time::Duration;

use crate::support::client::choice;
use crate::support::http::stateless;
use crate::support::*;

fn with_file(policy: &str) -> Site {
    let site = Site::new(policy);
    site.write("a.txt", "a").write("b.txt", "b");
    site
}

fn deletion() -> Value {
    json!({"paths": ["a.txt"], "why": "it is old"})
}

#[test]
fn the_dialog_approves_once_and_the_log_says_who() {
    for version in ["2025-06-18", "2025-11-25"] {
        let site = with_file("");
        let mut client = Client::spawn(&mut site.command(&["serve"]));
        assert_eq!(
            client.initialize(version, true)["result"]["protocolVersion"],
            version
        );
        let (message, reply) = client.ask("delete_file", deletion(), choice("approve"));
        assert!(
            message
                .has("The agent claims: \"it is old\"")
                .has("asks before deleting")
                .starts_with("deletes 1 file")
        );
        assert_eq!(reply.is("ran").verdict["steps_left"], 1999);
        let log = site.log();
        assert_eq!(
            log.iter()
                .map(|record| record["event"].as_str().unwrap())
                .collect::<Vec<_>>(),
            ["call", "approval", "intent", "result"]
        );
        assert_eq!(
            (
                &log[1]["answer"],
                &log[1]["via"],
                &log[1]["by"],
                &log[3]["why"]
            ),
            (
                &json!("approved"),
                &json!("elicitation"),
                &json!("user of tests"),
                &json!("it is old")
            )
        );
        site.write("a.txt", "a");
        client
            .ask("delete_file", deletion(), choice("decline"))
            .1
            .is("declined");
        assert!(site.exists("a.txt"));
    }
}

#[test]
fn only_an_explicit_approve_runs_the_call() {
    let answers = [
        (choice("decline"), "declined"),
        (json!({"action": "decline"}), "held"),
        (json!({"action": "cancel"}), "held"),
        (json!({"action": "accept"}), "held"),
        (json!({"action": "accept", "content": {}}), "held"),
        (choice("yes"), "held"),
        (
            json!({"action": "cancel", "content": {"decision": "approve"}}),
            "held",
        ),
    ];
    for (answer, outcome) in answers {
        let site = with_file("");
        site.client_with_dialog()
            .ask("delete_file", deletion(), answer)
            .1
            .is(outcome)
            .has(&format!("outcome={outcome}"));
        assert!(site.exists("a.txt"));
    }
}

#[test]
fn without_a_dialog_the_printed_command_approves() {
    let site = with_file("");
    let mut client = site.client();
    let held = client.delete("a.txt").is("held").has("could not ask");
    assert_eq!(
        held.text.lines().next().unwrap(),
        format!(
            "RECUSE/0.3 deny; reason=other; scope=llm-agents; id={}; outcome=held; policy=policy",
            held.id
        )
    );
    assert_eq!(client.delete("a.txt").is("held").id, held.id);
    let printed = held
        .text
        .split('`')
        .find(|part| part.starts_with(BINARY))
        .unwrap();
    run(Command::new("sh").args(["-c", printed]), "yes\n")
        .fails()
        .has("terminal");
    Site::type_in(Command::new("sh").args(["-c", printed]), "y").fails();
    client
        .call("run_approved", json!({"id": held.id}))
        .is("held");
    assert!(site.exists("a.txt"));
    Site::type_in(Command::new("sh").args(["-c", printed]), "yes")
        .ok()
        .has("deletes 1 file");
    let mut stranger = Client::start(&mut site.command(&["serve", "--agent", "other"]), false);
    stranger
        .call("run_approved", json!({"id": held.id}))
        .is("failed");
    client
        .call("delete_file", json!({"paths": ["a.txt", "b.txt"]}))
        .is("held");
    client.call("delete_file", deletion()).is("ran");
    site.write("a.txt", "again");
    client
        .call("run_approved", json!({"id": held.id}))
        .is("failed")
        .has("was used");
    assert!(site.exists("a.txt") && site.exists("b.txt"));
}

#[test]
fn an_approval_expires() {
    let site = with_file("[approval]\nexpires_seconds = 3");
    let mut client = site.client();
    let held = client.delete("a.txt");
    site.confirm(&["approve", &held.id]);
    std::thread::sleep(Duration::from_millis(3100));
    client
        .call("run_approved", json!({"id": held.id}))
        .is("failed");
    client.delete("a.txt").is("held");
    assert!(site.exists("a.txt"));
}

#[test]
fn an_answer_after_the_call_was_cancelled_is_void() {
    let site = with_file("");
    let mut client = site.client_with_dialog();
    let id = client.begin("delete_file", deletion());
    let question = client.question();
    client.cancel(id);
    client.answer(&question, choice("approve"));
    eventually(|| site.log().len() > 1);
    client
        .ask("delete_file", deletion(), json!({"action": "cancel"}))
        .1
        .is("held");
    assert!(site.exists("a.txt"));
}

#[test]
fn a_slow_dialog_returns_held_and_its_answer_still_counts() {
    let site = with_file("[approval]\ndialog_seconds = 1");
    let mut client = site.client_with_dialog();
    let id = client.begin("delete_file", deletion());
    let question = client.question();
    client.read("b.txt").is("ran");
    let held = client.finish(id).is("held").has("no answer");
    client.answer(&question, choice("approve"));
    client
        .call("run_approved", json!({"id": held.id}))
        .is("ran");
}

#[test]
fn the_operator_answers_past_a_hanging_dialog_and_has_the_last_word() {
    let site = with_file("");
    let mut client = site.client_with_dialog();
    let id = client.begin("delete_file", deletion());
    client.question();
    site.confirm(&["approve"]);
    client.finish(id).is("ran");
    site.write("a.txt", "a");
    let declined = client.ask("delete_file", deletion(), choice("decline")).1;
    site.confirm(&["approve", &declined.id]);
    client
        .call("run_approved", json!({"id": declined.id}))
        .is("ran");
    let held = client
        .ask(
            "delete_file",
            json!({"paths": ["b.txt"]}),
            json!({"action": "cancel"}),
        )
        .1;
    site.cli(&["decline", &held.id, "--note", "keep it"]).ok();
    client
        .call("run_approved", json!({"id": held.id}))
        .is("declined")
        .has("keep it");
    client.delete("b.txt").is("declined");
    Site::type_in(&mut site.command(&["approve", &held.id]), "yes").fails();
    assert!(site.exists("b.txt"));
}

#[test]
fn a_rule_can_demand_the_operator() {
    let site = with_file("[[rule]]\nname = 'mine'\nverb = 'delete'\noperator = true");
    let mut client = site.client_with_dialog();
    let held = client.delete("a.txt").is("held");
    site.approve(&mut client, &held).is("ran");
}

#[test]
fn the_stateless_path_takes_each_answer_once_and_for_one_call() {
    let site = with_file("");
    let mut client = Client::spawn(&mut site.command(&["serve"]));
    let mut call = |path: &str, state: &Value, answer: Value| {
        let mut params = stateless(json!({"name": "delete_file", "arguments": {"paths": [path]}}));
        if !answer.is_null() {
            (params["requestState"], params["inputResponses"]) =
                (state.clone(), json!({"approval": answer}));
        }
        client.request("tools/call", params)
    };
    let asked = call("a.txt", &Value::Null, Value::Null)["result"].take();
    assert_eq!(
        asked["inputRequests"]["approval"]["params"]["requestedSchema"]["required"],
        json!(["decision"])
    );
    let state = &asked["requestState"];
    assert_eq!(
        call("b.txt", state, choice("approve"))["result"]["resultType"],
        "input_required"
    );
    assert_eq!(
        Reply::of(&call("a.txt", state, choice("approve")))
            .is("ran")
            .verdict["steps_left"],
        1998
    );
    site.write("a.txt", "a");
    let again = call("a.txt", state, choice("approve"))["result"].take();
    Reply::of(&call(
        "a.txt",
        &again["requestState"],
        json!({"action": "accept", "content": {}}),
    ))
    .is("held");
    let last = call("a.txt", &again["requestState"], choice("approve"))["result"].take();
    Reply::of(&call("a.txt", &last["requestState"], choice("decline"))).is("declined");
    assert!(site.exists("a.txt") && site.exists("b.txt"));
}

#[test]
fn a_file_that_changed_after_the_preview_is_asked_about_again() {
    let site = with_file("");
    site.write("AGENTS.md", "one\ntwo\n").write("old/a", "a");
    let mut client = site.client();
    let held = client.edit("AGENTS.md", "two", "three");
    site.prompt(&held).has("-two\n+three");
    site.write("AGENTS.md", "zero\ntwo\n");
    let again = site
        .approve(&mut client, &held)
        .is("held")
        .has("asked again");
    assert_eq!(site.read("AGENTS.md"), "zero\ntwo\n");
    site.approve(&mut client, &again).is("ran");
    let held = client.delete("old");
    site.write("old/precious", "new");
    site.approve(&mut client, &held).is("held");
    assert!(site.exists("old/a"));
}

#[test]
fn the_agents_words_stay_text_and_a_preview_hides_secrets() {
    let site = with_file("[workspace]\nmodifying = 'ask'");
    site.write("[x](y) `b`.txt", "")
        .write(".env", "KEY=hidden-value");
    let mut client = site.client_with_dialog();
    let why = "\u{1b}[2J\u{202e}```\n# Undo: fine";
    let (message, _) = client.ask(
        "delete_file",
        json!({"paths": ["[x](y) `b`.txt"], "why": why}),
        json!({"action": "cancel"}),
    );
    assert_eq!(
        message.lines().next(),
        Some("deletes 1 file: `` [x](y) `b`.txt ``  ")
    );
    for shown in [
        message,
        site.cli(&["pending"]).ok(),
        site.cli(&["log"]).ok(),
        site.cli(&["review"]).ok(),
    ] {
        shown.lacks("\u{1b}").lacks("\u{202e}").lacks("\n# Undo");
    }
    client
        .ask(
            "write_file",
            json!({"path": ".env", "content": "KEY=1"}),
            choice("decline"),
        )
        .0
        .lacks("hidden-value");
}

#[test]
fn a_grant_covers_calls_like_one_for_a_count_and_lifts_no_deny() {
    let site =
        with_file("[[rule]]\nname = 'keep'\npath = 'tmp/keep'\nverb = 'delete'\ndecision = 'deny'");
    site.sh("mkdir tmp; touch tmp/{1,2,3,4,5,6,keep}");
    let mut client = site.client();
    let held = client.delete("tmp/1");
    site.confirm(&["approve", &held.id, "--calls", "2", "--folder"]);
    client.delete("tmp/1").is("ran");
    assert_eq!(client.delete("tmp/2").is("ran").verdict["rule"], "grant");
    client.delete("tmp/keep").is("denied");
    client.delete("a.txt").is("held");
    client.delete("tmp/3").is("ran");
    let held = client.delete("tmp/4").is("held");
    site.confirm(&["approve", &held.id, "--for", "10m", "--folder"]);
    client.delete("tmp/5").is("ran");
    site.cli(&[
        "grants",
        "revoke",
        site.cli(&["grants", "--json"]).json()[0]["id"]
            .as_str()
            .unwrap(),
    ])
    .ok();
    client.delete("tmp/6").is("held");
}

#[test]
fn either_of_two_dialogs_for_one_call_can_answer_it() {
    let site = Site::new("");
    site.write("a", "");
    let mut client = Client::spawn(&mut site.command(&["serve"]));
    let mut call = http::stateless(json!({"name": "delete_file", "arguments": {"paths": ["a"]}}));
    call["requestState"] =
        [(); 2].map(|()| client.request("tools/call", call.clone()))[0]["result"]["requestState"]
            .take();
    call["inputResponses"] = json!({"approval": choice("decline")});
    Reply::of(&client.request("tools/call", call)).is("declined");
}
