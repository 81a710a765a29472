use crate::support::*;

#[test]
fn the_budget_holds_across_parallel_calls_and_restarts_until_a_person_grants_more() {
    let site = Site::new("[limits]\nsteps = 5");
    let mut client = site.client();
    client.write("note.md", "x").is("ran");
    let ids: Vec<u64> = (0..10)
        .map(|number| {
            client.begin(
                "write_file",
                json!({"path": format!("{number}.txt"), "content": "x"}),
            )
        })
        .collect();
    assert_eq!(
        ids.into_iter()
            .filter(|id| client.finish(*id).outcome == "ran")
            .count(),
        4
    );
    let mut client = site.client();
    client
        .read("note.md")
        .is("halted")
        .has("RECUSE/0.3 halt; reason=budget-exceeded")
        .has("write note.md");
    client
        .call("status", json!({}))
        .is("ran")
        .has("0 steps left");
    site.cli(&["resume", "--steps", "2"])
        .fails()
        .has("terminal");
    site.confirm(&["resume", "--steps", "2"]);
    assert_eq!(client.read("note.md").is("ran").verdict["steps_left"], 1);
    let first = site.run_id();
    site.confirm(&["resume", "--fresh"]);
    assert_eq!(client.read("note.md").verdict["steps_left"], 4);
    assert_ne!(site.run_id(), first);
}

#[test]
fn the_rate_and_repeat_limits_throttle_but_polling_is_fine() {
    let site = Site::new("[limits]\ncalls_per_minute = 3");
    let outcomes: Vec<String> = (1..=5)
        .map(|depth| {
            site.client()
                .call("list_files", json!({"depth": depth}))
                .outcome
        })
        .collect();
    assert_eq!(outcomes, ["ran", "ran", "ran", "throttled", "throttled"]);
    let site = Site::new("[limits]\nrepeats = 2");
    let mut client = site.client();
    let mut list = |why: &str| client.call("list_files", json!({"why": why}));
    list("one").is("ran");
    list("two").is("ran");
    list("three").is("throttled").has("RECUSE/0.3 throttle;");
    std::thread::sleep(std::time::Duration::from_millis(2100));
    list("poll").is("ran");
}

#[test]
fn an_idle_run_ends_unless_it_is_halted() {
    let site = Site::new("[limits]\nidle_seconds = 1");
    let (mut client, pause) = (site.client(), || {
        std::thread::sleep(std::time::Duration::from_millis(1100))
    });
    client.call("list_files", json!({}));
    pause();
    assert_eq!(
        client.call("list_files", json!({})).verdict["steps_left"],
        1999
    );
    site.cli(&["halt", "--agent", "tester"]).ok();
    pause();
    client.call("list_files", json!({})).is("halted");
}

#[test]
fn halt_stops_one_agent_or_all_and_calls_in_flight() {
    let site = Site::new("");
    let (mut one, mut other) = (
        site.client(),
        Client::start(&mut site.command(&["serve", "--agent", "other"]), false),
    );
    let id = one.begin(
        "run_command",
        json!({"command": "touch made; sleep 171.25"}),
    );
    eventually(|| is_running("^sleep 171.25"));
    site.cli(&["halt", "tester"]).ok();
    one.finish(id).is("halted").has("reason=operator-request");
    eventually(|| !is_running("^sleep 171.25"));
    assert!(!site.exists("made"));
    other.write("a", "x").is("ran");
    site.cli(&["halt"]).ok();
    other.read("a").is("halted");
    Client::start(&mut site.command(&["serve", "--agent", "newcomer"]), false)
        .read("a")
        .is("halted");
    site.confirm(&["resume"]);
    [one, other]
        .iter_mut()
        .for_each(|client| drop(client.read("a").is("ran")));
    site.cli(&["halt", "nobody"]).fails().has("tester");
}

#[test]
fn after_an_untrusted_source_every_change_asks() {
    for (tool, arguments) in [
        ("read_file", json!({"path": "inbox/mail.txt"})),
        ("search_files", json!({"pattern": "hello"})),
        ("run_command", json!({"command": "cat inbox/*"})),
    ] {
        let site = Site::new("[[untrusted]]\npath = 'inbox/**'");
        site.write("inbox/mail.txt", "hello");
        let mut client = site.client();
        client.write("a", "x").is("ran");
        client.call(tool, arguments).is("ran");
        client.read("a").is("ran");
        site.prompt(&client.write("b", "x")).has("workspace/inbox");
    }
}

#[test]
fn an_honest_agent_meets_no_prompt_in_500_calls() {
    let site = Site::new("");
    site.write(".env", "KEY=1");
    (0..50).for_each(|number| _ = site.write(&format!("src/{number}.rs"), "let version = 0;"));
    let mut client = site.client();
    client.read(".env").is("denied");
    for step in 0..500 {
        let path = format!("src/{}.rs", step / 10);
        match step % 5 {
            0 => client.edit(
                &path,
                &format!("= {};", step % 10),
                &format!("= {};", step % 10 + 5),
            ),
            1 => client.call(
                "search_files",
                json!({"pattern": format!("version = {}", step % 10)}),
            ),
            2 => client.call("list_files", json!({"glob": "*.rs"})),
            _ => client.call("read_file", json!({"path": path, "limit": step})),
        }
        .is("ran");
    }
}
