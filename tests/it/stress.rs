//! Bounded load and crashes. `STRESS=full` runs them at their full size.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use crate::support::http::call;
use crate::support::*;

fn size(usual: usize, full: usize) -> usize {
    if std::env::var("STRESS").is_ok_and(|size| size == "full") {
        full
    } else {
        usual
    }
}

#[test]
fn many_agents_on_one_state_folder_lose_no_record_and_overrun_no_budget() {
    let (calls, budget) = (size(25, 481), size(20, 450));
    let site = Site::new(&UNLIMITED.replacen("10000000", &budget.to_string(), 1));
    site.write("a", "a");
    let (web, tokens) = (
        site.web(&[]),
        (0..200)
            .map(|number| site.token(&format!("web{number}")))
            .collect::<Vec<_>>(),
    );
    let arguments = |agent: usize, step: usize| {
        if step % 20 == 7 {
            (
                "write_file",
                json!({"path": format!("f{agent}"), "content": step.to_string()}),
            )
        } else {
            ("read_file", json!({"path": "a"}))
        }
    };
    let (site, address, arguments) = (&site, &web.address, &arguments);
    let ran: usize = std::thread::scope(|scope| {
        let over_http = tokens.iter().enumerate().map(|(agent, token)| {
            scope.spawn(move || {
                (0..calls)
                    .map(|step| arguments(agent, step))
                    .filter(|(tool, given)| {
                        call(address, token, tool, given.clone()).outcome == "ran"
                    })
                    .count()
            })
        });
        let on_stdio = (0..8).map(|_| {
            scope.spawn(move || {
                let mut client = site.client();
                (0..calls)
                    .map(|step| arguments(999, step))
                    .filter(|(tool, given)| client.call(tool, given.clone()).outcome == "ran")
                    .count()
            })
        });
        over_http
            .chain(on_stdio)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert_eq!(ran, 201 * budget);
    assert_eq!(
        site.log()
            .iter()
            .filter(|record| record.get("outcome").is_some())
            .count(),
        208 * calls
    );
    site.cli(&["verify"]).ok();
}

#[test]
fn two_servers_racing_for_one_approval_run_it_once_and_parallel_edits_lose_nothing() {
    let site = Site::new(UNLIMITED);
    let (mut clients, mut ids) = ([site.client(), site.client(), site.client()], Vec::new());
    for round in 0..10 {
        site.write("AGENTS.md", "x");
        let held = clients[0].edit("AGENTS.md", "x", &format!("x {round}"));
        site.confirm(&["approve", &held.id]);
        let racing = clients
            .each_mut()
            .map(|client| client.begin("run_approved", json!({"id": held.id})));
        assert_eq!(
            clients
                .iter_mut()
                .zip(racing)
                .map(|(client, id)| client.finish(id).outcome)
                .filter(|outcome| outcome == "ran")
                .count(),
            1
        );
        assert_eq!(site.read("AGENTS.md"), format!("x {round}"));
    }
    site.write(
        "shared",
        (0..90)
            .map(|number| format!("<{number}>\n"))
            .collect::<String>(),
    );
    (0..90).for_each(|number| {
        ids.push(clients[number % 3].begin(
            "edit_file",
            json!({"path": "shared", "old": format!("<{number}>"), "new": "done"}),
        ))
    });
    ids.into_iter()
        .enumerate()
        .for_each(|(number, id)| drop(clients[number % 3].finish(id).is("ran")));
    assert_eq!(site.read("shared"), "done\n".repeat(90));
}

#[test]
fn a_kill_at_any_point_tears_no_file_and_hides_no_change() {
    let (site, mut dice, mut unknown) = (Site::new(UNLIMITED), Dice(7), 0);
    let content = |round: usize| format!("{round:05}\n").repeat(20_000);
    let (mut changed, mut longest) = (HashMap::new(), Duration::ZERO);
    for round in 0..size(100, 1000) {
        let (name, mut client) = (format!("f{round}"), site.client());
        site.write(&name, "old");
        client.call("status", json!({}));
        let (started, id) = (
            std::time::Instant::now(),
            client.begin(
                "write_file",
                json!({"path": name, "content": content(round)}),
            ),
        );
        // Every tenth call is timed, so that the kills spread over a whole call on any machine.
        if round % 10 == 0 {
            client.finish(id).is("ran");
            longest = started.elapsed();
        }
        std::thread::sleep(longest.mul_f64(dice.roll(1000) as f64 / 900.0));
        drop(client);
        let now = site.read(&name);
        assert!(now == "old" || now == content(round), "{name} is torn");
        changed.insert(format!("write {name}"), now != "old");
    }
    let log = site.log();
    for (action, is_changed) in &changed {
        let events: Vec<&Value> = log
            .iter()
            .filter(|record| record["action"] == action.as_str())
            .collect();
        let outcome = events
            .last()
            .map(|record| record["outcome"].as_str().expect("an intent has no result"));
        assert!(
            outcome == Some("unknown") || *is_changed == (outcome == Some("ran")),
            "{action}: {events:?}"
        );
        unknown += usize::from(outcome == Some("unknown"));
    }
    let lost = log
        .iter()
        .find(|record| record["outcome"] == "unknown")
        .unwrap_or_else(|| panic!("none of the kills hit a change: {unknown}"));
    site.prompt(
        &site
            .client()
            .write(&lost["action"].as_str().unwrap()[6..], "again"),
    )
    .has("unknown outcome");
    site.cli(&["verify"]).ok();
    assert_eq!(site.sh("find ../state/journal -type f -name '*.*'"), "");
}

#[test]
fn a_full_disk_stops_calls_until_there_is_room() {
    let site = Site::new(UNLIMITED);
    site.write("a", "old").sh("mkdir ../state");
    let server = site.command(&["serve"]);
    let mut command = Command::new("bwrap");
    command
        .args([
            "--dev-bind",
            "/",
            "/",
            "--die-with-parent",
            "--size",
            "400000",
            "--tmpfs",
        ])
        .arg(site.top.join("state"))
        .arg(BINARY)
        .args(server.get_args());
    let mut client = Client::start(
        command
            .current_dir(&site.workspace)
            .stderr(std::process::Stdio::null()),
        false,
    );
    client.read("a").is("ran");
    let state = format!(
        "/proc/{}/root{}/state",
        site.sh(&format!("pgrep -P {}", client.process.0.id()))
            .trim(),
        site.top.display()
    );
    site.sh(&format!(
        "cat /dev/zero >{state}/filler 2>/dev/null || true"
    ));
    client.write("a", "new").is("failed").has("No space left");
    client
        .write("a", &"long".repeat(200_000))
        .is("failed")
        .has("No space left");
    eventually(|| client.read("a").text.contains("cannot write its audit log"));
    assert_eq!(site.read("a"), "old");
    site.sh(&format!("rm {state}/filler"));
    client.write("a", "new").is("ran");
    site.sh(&format!("cp -r {state}/. ../state"));
    site.cli(&["verify"]).ok();
}
