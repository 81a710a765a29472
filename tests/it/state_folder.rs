//! The state folder in bad shape: restored, stuck, damaged or crowded.

use std::fs::File;

use crate::support::*;

#[test]
fn a_halt_works_after_the_state_folder_was_restored_from_a_copy() {
    let restores = [
        "mv state old; cp -a copy state",
        "rm -r state; cp -a copy state",
        "cp -a copy/. state/",
    ];
    for (restore, halt) in restores
        .iter()
        .flat_map(|restore| [(restore, &["halt"][..]), (restore, &["halt", "tester"])])
    {
        let site = Site::new(UNLIMITED);
        let mut client = site.client();
        site.write("a", "a");
        client.read("a").is("ran");
        sh(&site.top, "cp -a state copy");
        client.delete("a").is("held");
        sh(&site.top, restore);
        site.cli(halt).ok();
        client.write("b", "b").is("halted");
    }
}

#[test]
fn a_halt_works_after_the_clock_stepped_back() {
    let site = Site::new("");
    let mut client = site.client();
    client.write("a", "a").is("ran");
    site.cli(&["halt"]).ok();
    // As if that halt had come a century later than the next.
    site.sh(r#"sed -i 's/"halted":1/"halted":5/' ../state/head"#);
    site.confirm(&["resume"]);
    client.write("b", "b").is("ran");
    site.cli(&["halt"]).ok();
    client.write("c", "c").is("halted");
}

#[test]
fn a_stuck_lock_ends_in_an_error_that_names_the_remedy() {
    let site = Site::new("");
    let mut client = site.client();
    client.write("a", "a").is("ran");
    let head = File::open(site.top.join("state/head")).unwrap();
    head.lock().unwrap();
    client
        .write("b", "b")
        .is("failed")
        .has("Not run")
        .has("has held the lock")
        .has("fuser");
    site.cli(&["pending"]).fails().has("has held the lock");
    head.unlock().unwrap();
    client.write("b", "b").is("ran");
}

#[test]
fn a_damaged_file_names_a_remedy_that_works() {
    for file in ["head", "agents/*.meter"] {
        let site = Site::new("");
        let mut client = site.client();
        client.write("a", "a").is("ran");
        site.sh(&format!("echo garbage | tee ../state/{file}"));
        client
            .write("b", "b")
            .is("failed")
            .has("is damaged")
            .has("Remove that file");
        site.cli(&["pending"]).fails().has("Remove that file");
        site.sh(&format!("rm ../state/{file}; rm -r ../state/journal/*"));
        client.write("b", "b").is("ran");
        site.cli(&["verify"]).ok();
    }
}

#[test]
fn the_operator_s_commands_work_with_more_agents_than_open_files() {
    let mut site = Site::new("");
    site.client().call("status", json!({})).is("ran");
    let agents = site.top.join("state/agents");
    let sample = site.sh("cat ../state/agents/*.json");
    for name in (0..1500).map(|number| format!("agent-{number}")) {
        let key = halfhalt::store::sha256(name.as_bytes());
        std::fs::write(
            agents.join(format!("{}.json", &key[..24])),
            sample.replace("tester", &name),
        )
        .unwrap();
    }
    site.launcher = ["prlimit", "--nofile=256", BINARY].map(String::from).into();
    for command in ["pending", "grants", "review"] {
        site.cli(&[command]).ok();
    }
    site.cli(&["halt", "agent-1499"]).ok();
    site.confirm(&["resume"]).has("agent-1499");
}

#[test]
fn retention_says_whose_undo_history_it_dropped() {
    let site = Site::new("[retention]\ndays = 1");
    let mut client = site.client();
    client.write("a", "a").is("ran");
    let run = site.run_id();
    site.sh("touch -d '3 days ago' ../state/journal/*");
    site.confirm(&["resume", "tester", "--fresh"]);
    client.read("a").is("ran");
    eventually(|| !site.top.join("state/journal").join(&run).exists());
    site.cli(&["review", &run])
        .ok()
        .has("removed this run's undo history, of 1 step");
    site.cli(&["verify"]).ok();
}
