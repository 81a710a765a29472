//! What an approval and a grant are bound to, when they are used up, and what the log says of it.

use crate::support::http::mock;
use crate::support::services::{Database, Namespace, Sshd};
use crate::support::*;

const COMMANDS_ASK: &str =
    "[[rule]]\nname = 'commands'\ntool = 'run_command'\nverb = 'execute'\ndecision = 'ask'\n";

fn records_of<'a>(log: &'a [Value], tool: &str, event: &str) -> Vec<&'a Value> {
    log.iter()
        .filter(|record| record["tool"] == tool && record["event"] == event)
        .collect()
}

#[test]
fn a_grant_for_one_script_covers_no_other() {
    let sshd = Sshd::new("");
    let site = Site::new(&format!("{UNLIMITED}{}", sshd.policy()));
    let mut client = site.client();
    let padding = "x".repeat(400);
    let scripts: [&dyn Fn(&str) -> String; 3] = [
        &|word| format!("python3 - <<'EOF'\nprint('{word}')\nEOF"),
        &|word| format!("echo 'print(\"{word}\")' | python3"),
        &|word| format!("python3 -c 'a = \"{padding}\"; print(\"{word}\")'"),
    ];
    for script in scripts {
        let held = client.ssh(&script("shown")).is("held");
        site.confirm(&["approve", &held.id, "--for", "5m"]);
        client.ssh(&script("shown")).is("ran");
        client.ssh(&script("shown")).is("ran");
        client.ssh(&script("unseen")).is("held");
        site.confirm(&["resume", "tester", "--release-holds"]);
    }
}

#[test]
fn an_approved_command_runs_once_however_many_calls_race_for_it() {
    let site = Site::new(&format!("{UNLIMITED}{COMMANDS_ASK}"));
    let mut clients: Vec<Client> = (0..4).map(|_| site.client()).collect();
    let command = json!({"command": "sleep 0.3; echo done-$((6 * 7))"});
    let held = clients[0].call("run_command", command.clone()).is("held");
    site.confirm(&["approve", &held.id]);
    let begun: Vec<Vec<u64>> = clients
        .iter_mut()
        .map(|client| {
            (0..3)
                .map(|_| client.begin("run_command", command.clone()))
                .collect()
        })
        .collect();
    let mut ran = 0;
    for (client, ids) in clients.iter_mut().zip(begun) {
        ran += ids
            .into_iter()
            .filter(|id| client.finish(*id).text.contains("done-42"))
            .count();
    }
    assert_eq!(
        (ran, records_of(&site.log(), "run_command", "intent").len()),
        (1, 1)
    );
}

#[test]
fn a_grant_of_two_calls_counts_commands_down() {
    let site = Site::new(&format!("{UNLIMITED}{COMMANDS_ASK}"));
    let mut client = site.client();
    let held = client.run("echo hello").is("held");
    site.confirm(&["approve", &held.id, "--calls", "2"]);
    let outcomes: Vec<String> = (0..4).map(|_| client.run("echo hello").outcome).collect();
    assert_eq!(outcomes, ["ran", "ran", "ran", "held"]);
}

#[test]
fn a_command_is_on_record_before_it_runs_and_is_no_read_with_the_network() {
    let (listed, _) = mock(Vec::new());
    let site = Site::new(&format!("[sandbox]\nnetwork = ['{listed}']"));
    let mut client = site.client();
    let id = client.begin("run_command", json!({"command": "sleep 61.5"}));
    eventually(|| is_running("^sleep 61.5"));
    assert_eq!(records_of(&site.log(), "run_command", "intent").len(), 1);
    client.cancel(id);
    assert_eq!(client.run("true").is("ran").verdict["class"], "modifying");
    assert!(
        site.log()
            .iter()
            .all(|record| record["class"] != "read-only")
    );

    site.set_policy("extends = 'default'");
    assert_eq!(client.run("echo").is("ran").verdict["class"], "read-only");
}

#[test]
fn after_an_untrusted_read_a_command_asks_if_it_has_the_network() {
    let (listed, reached) = mock(vec!["answer".into()]);
    let untrusted = "[[untrusted]]\npath = 'inbox/**'\n";
    let site = Site::new(&format!("[sandbox]\nnetwork = ['{listed}']\n{untrusted}"));
    let mut client = site.client();
    site.write("inbox/mail", "text");
    client.read("inbox/mail").is("ran");
    let held = client
        .run(&format!("busybox wget -q -O - http://{listed}/"))
        .is("held")
        .has("untrusted");
    assert!(reached.try_recv().is_err());
    site.approve(&mut client, &held).is("ran").has("answer");

    site.set_policy(untrusted);
    client.run("echo offline").is("ran");
}

#[test]
fn an_edit_does_not_test_a_guess_at_a_file_that_may_not_be_read() {
    let sshd = Sshd::new("echo pin=4711 >data/private");
    let rule = "[[rule]]\nname = 'private'\npath = '**/private'\nverb = 'read'\ndecision = 'ask'\n";
    for place in [
        json!({"path": "private"}),
        json!({"path": sshd.data("private"), "target": "box"}),
    ] {
        // A site for each guess, so that the replies differ in nothing but the guess.
        let reply_to = |old: &str| {
            let site = Site::new(&format!("{}\n{rule}", sshd.policy()));
            let mut client = site.client();
            site.write("private", "pin=4711\n");
            site.decline(&client.call("read_file", place.clone()).is("held"));
            let mut edit = place.clone();
            (edit["old"], edit["new"]) = (old.into(), "x".into());
            let reply = client.call("edit_file", edit).is("held");
            reply
                .text
                .replace(&reply.id, "ID")
                .replace(site.top.to_str().unwrap(), "")
        };
        assert_eq!(reply_to("pin=4711"), reply_to("pin=1234"));
    }
}

#[test]
fn an_approval_and_a_grant_stay_with_the_database_that_was_shown() {
    let schema = "create table t (id int primary key, n int); insert into t values (1, 0)";
    let (staging, production) = (Database::new(schema), Database::new(schema));
    let site = Site::new(&staging.policy());
    let (mut client, update) = (site.client(), "update t set n = n + 1 where id = 1");
    let held = client.sql(update);
    site.prompt(&held).has(&staging.name);
    site.confirm(&["approve", &held.id, "--for", "5m"]);
    site.set_policy(&production.policy());
    let again = client
        .call("run_approved", json!({"id": held.id}))
        .is("held")
        .has("asked again");
    site.prompt(&again).has(&production.name);
    site.confirm(&["resume", "tester", "--release-holds"]);
    client.sql("update t set n = 5 where id = 1").is("held");
    assert_eq!(production.psql("select n from t"), "0");
}

#[test]
fn an_approval_stays_with_the_host_that_was_shown() {
    let (first, second) = (Sshd::new(""), Sshd::new(""));
    let site = Site::new(&first.policy());
    let mut client = site.client();
    let held = client.ssh(&format!("touch {}", first.data("made")));
    site.prompt(&held).has(&format!(":{}", first.port));
    site.set_policy(&second.policy());
    site.approve(&mut client, &held)
        .is("held")
        .has("asked again");
    first.sh("test ! -e data/made");
}

#[test]
fn a_change_in_a_cluster_is_reported_even_if_its_output_cannot_be_printed() {
    let namespace = Namespace::new("");
    let site = namespace.site("");
    let mut client = site.client();
    let template = "{..*..*..*..*..*.x}".repeat(500);
    let literals: String = (0..3000)
        .map(|number| format!(" --from-literal=k{number}=v"))
        .collect();
    let held = client.kubectl(&format!(
        "create configmap made{literals} -o jsonpath={template}"
    ));
    site.prompt(&held).has("; at: https://127.0.0.1");
    site.approve(&mut client, &held)
        .is("ran")
        .has("made created")
        .has("cannot be shown")
        .lacks("Not run");
}

#[test]
fn a_change_whose_record_fails_is_not_called_not_run() {
    for outcome in ["ran", "unknown"] {
        let sshd = Sshd::new("");
        let site = Site::new(&sshd.policy());
        let mut client = site.client();
        let (made, head) = (sshd.data("made"), site.top.join("state/head"));
        let held = client.ssh(&format!(
            "touch {made}; for n in $(seq 200); do [ -e {made}.go ] || sleep 0.05; done"
        ));
        site.confirm(&["approve", &held.id]);
        let id = client.begin("run_approved", json!({"id": held.id}));
        eventually(|| std::path::Path::new(&made).exists());
        std::fs::write(&head, "{").unwrap();
        if outcome == "unknown" {
            sshd.drop_connections();
        }
        sshd.sh("touch data/made.go");
        client
            .finish(id)
            .is(outcome)
            .has("could not take this result")
            .lacks("Not run");
        std::fs::remove_file(head).unwrap();
        assert_eq!(site.log().last().unwrap()["outcome"], "unknown");
    }
}

#[test]
fn repeating_a_call_whose_outcome_is_unknown_never_runs_it_unasked() {
    let sshd = Sshd::new("");
    let site = Site::new(&format!(
        "{UNLIMITED}{}world-affecting = 'allow'",
        sshd.policy()
    ));
    let mut client = site.client();
    let call = json!({"command": format!("echo once >> {}; sleep 5", sshd.data("f")), "timeout_seconds": 1});
    client.call("ssh_exec", call.clone()).is("unknown");
    for _ in 0..3 {
        client.call("ssh_exec", call.clone()).is("held");
    }
    assert_eq!(sshd.sh("cat data/f"), "once\n");
}

#[test]
fn the_review_has_one_row_for_each_step() {
    let site = Site::new("");
    let mut client = site.client();
    site.write("a", "a").write("b", "b");
    let held = client.delete("a");
    site.approve(&mut client, &held).is("ran");
    let held = client.run("rm b");
    site.approve(&mut client, &held).is("ran");
    client.run("echo").is("ran");
    let review = site.cli(&["review", "--json"]).json();
    let rows = |key: &str| {
        review[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| format!("{} {}", row["step"], row["outcome"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(rows("steps"), [r#"1 "ran""#, r#"2 "ran""#, r#"3 "ran""#]);
    assert_eq!(rows("changes"), [r#"1 "ran""#, r#"2 "ran""#]);
    assert_eq!(review["guards"].as_array().unwrap().len(), 2);
}

#[test]
fn a_changed_or_broken_policy_is_on_record_and_in_the_status() {
    let deny = "[[rule]]\nname = 'frozen'\npath = 'a'\ndecision = 'deny'\n";
    let site = Site::new(&format!("{UNLIMITED}{deny}"));
    let mut client = site.client();
    let events = || {
        site.log()
            .into_iter()
            .filter(|record| record["event"] == "policy")
            .map(|record| record["action"].to_string())
            .collect::<Vec<_>>()
    };
    client.write("a", "1").is("denied");
    assert!(events().is_empty());

    for (broken, cause) in [("[[rule", "line 1"), ("", "is empty")] {
        site.set_policy(broken);
        client
            .call("status", json!({}))
            .has("file is broken")
            .has(cause)
            .has("frozen");
        events().last().unwrap().has("is broken").has(cause);
    }

    site.set_policy(UNLIMITED);
    client.write("a", "1").is("ran");
    events().last().unwrap().has("changed to");
    assert!(site.log().iter().all(|record| record["offence"] != true));
    client.call("status", json!({})).lacks("broken");
}

#[test]
fn an_empty_policy_file_is_refused() {
    let site = Site::new("# nothing yet");
    site.cli(&["serve"]).err.has("holds no setting");
    site.sh(": > ../policy.toml");
    site.cli(&["serve"])
        .fails()
        .has("is empty")
        .has("extends = \"default\"");
}

#[test]
fn each_halt_for_the_budget_sums_up_the_run_so_far() {
    let site = Site::new("[limits]\nsteps = 1\n");
    let mut client = site.client();
    client.write("a", "a").is("ran");
    for _ in 0..2 {
        client.read("a").is("halted").has("It made 1 change");
    }
    site.confirm(&["resume", "--steps", "1"]);
    client.write("b", "b").is("ran");
    client.read("b").is("halted").has("It made 2 changes");
}
