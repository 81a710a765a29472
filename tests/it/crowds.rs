//! Calls on more single files than get an effect each.

use crate::support::services::Sshd;
use crate::support::*;

/// Logs, with a file to keep beside each.
fn planted(policy: &str, logs: usize) -> Site {
    let site = Site::new(&format!("{UNLIMITED}{policy}"));
    for number in 0..logs {
        let name = format!("tree/d{}/f{number:05}", number % 7);
        site.write(&format!("{name}.log"), number.to_string())
            .write(&format!("{name}.log.keep"), "");
    }
    site
}

fn agent(site: &Site, name: &str) -> Client {
    Client::start(&mut site.command(&["serve", "--agent", name]), false)
}

#[test]
fn a_refusal_holds_each_file_and_none_beside_it() {
    let site = planted("", 4500);
    site.write("tree/z/café [1].log", "")
        .write("tree/z-2/a", "")
        .write("tree/z/deep/a", "");
    let held = site
        .client()
        .run("rm tree/*/*.log")
        .is("held")
        .has("deletes 4,501 files");
    site.decline(&held);
    assert_eq!(
        site.log()
            .iter()
            .find(|record| record["outcome"] == "held")
            .unwrap()["effects"]
            .as_array()
            .unwrap()
            .len(),
        50
    );
    let mut client = site.client();
    for free in [
        "tree/d6/f04499.log.keep",
        "tree/d6/f04499.log",
        "tree/d6/f0449",
        "tree/z/deep/a",
    ] {
        client.write(free, "free").is("ran");
    }
    client.rename("tree/z-2", "tree/z-3").is("ran");
    client
        .run("for f in tree/*/*.keep; do echo x >$f; done")
        .is("ran");
    let routes: [fn(&mut Client) -> Reply; 5] = [
        |client| client.write("tree/d5/f04499.log", ""),
        |client| client.write("tree/z/café [1].log", "x"),
        |client| client.rename("tree/z", "gone"),
        |client| client.run(": >tree/d3/f03006.log"),
        |client| client.run("for f in tree/*/*.keep tree/d5/f04499.log; do echo y >$f; done"),
    ];
    for route in routes {
        site.prompt(&route(&mut client))
            .has("Earlier: step ")
            .has("rule: hold");
        site.confirm(&["resume", "--steps", "1"]);
    }
}

#[test]
fn one_held_file_among_many_is_named_and_only_it_is_held_again() {
    let site = planted("", 400);
    let mut client = site.client();
    site.decline(&client.delete("tree/d6/f00398.log"));
    let held = client
        .run("sed -i s/^/x/ tree/*/*.log")
        .is("held")
        .has("f00398.log touches");
    client.read("tree/d6/f00391.log").is("ran");
    assert!(!site.sh("cat ../state/agents/*.json").contains("f00391"));
    site.approve(&mut client, &held).is("ran");
    assert_eq!(site.read("tree/d6/f00391.log"), "x391");
}

#[test]
fn the_last_of_many_files_decides() {
    let site = planted(
        "[[rule]]\nname = 'books'\npath = '**/*.ledger'\nverb = 'delete'\ndecision = 'deny'",
        400,
    );
    site.write("tree/z/z.ledger", "");
    agent(&site, "a")
        .run("rm tree/*/*")
        .is("denied")
        .has("z.ledger")
        .has("books");
    let mut client = agent(&site, "b");
    client
        .run("for f in tree/*/*.log tree/z/CLAUDE.md; do echo x >$f; done")
        .is("held")
        .has("CLAUDE.md");
    client.write("tree/d6/f00398.log", "free").is("ran");
    let links = "for n in $(seq 200); do ln -s ../d1 tree/d6/l$n; done; ln -s ../d1 tree/z/.hidden";
    agent(&site, "c")
        .run(links)
        .is("held")
        .has("a link among configuration files");
}

#[test]
fn an_approval_releases_only_the_holds_that_it_covers_whole() {
    let site = planted("", 700);
    let mut client = site.client();
    site.decline(&client.run("rm tree/d[12]/*.log").is("held"));
    site.decline(&client.run("rm tree/d[56]/*.log").is("held"));
    let held = client
        .run("rm $(ls tree/*/*.log | grep -v f00699)")
        .is("held");
    site.approve(&mut client, &held).is("ran");
    client.write("tree/d2/f00695.log", "free").is("ran");
    client.write("tree/d6/f00692.log", "held").is("held");
    site.cli(&["undo", "3", "--yes"]).fails().has("f00695.log");
}

#[test]
fn a_grant_covers_each_of_many_files_and_no_other() {
    let site = planted("", 1500);
    let mut client = site.client();
    let held = client.run("rm tree/*/*.log").is("held");
    site.confirm(&["approve", &held.id, "--for", "10m"])
        .has("500 more, none");
    client
        .call("run_approved", json!({"id": held.id}))
        .is("ran");
    site.undo().ok();
    assert_eq!(
        client.run("rm tree/d[56]/*.log").is("ran").verdict["rule"],
        "grant"
    );
    client
        .run("rm tree/d[34]/*.log tree/d6/f01497.log.keep")
        .is("held");
}

#[test]
fn a_grant_shows_its_widest_folder_however_many_there_are() {
    let site = Site::new("");
    site.sh(
        "mkdir -p t/d z; cd t/d; seq 1100 | xargs mkdir; seq 1100 | sed 's,$,/a,' | xargs touch ../../z/a ../../zz",
    );
    let mut client = site.client();
    for (command, widest, more) in [
        ("rm t/*/*/a z/a", "/z, ", true),
        ("rm t/*/*/a zz", " until", false),
    ] {
        let shown = site.confirm(&[
            "approve",
            &client.run(command).is("held").id,
            "--calls",
            "1",
            "--folder",
        ]);
        assert_eq!(shown.contains(" more, none"), more);
        shown.has(&format!(
            "run_command: delete anything at or under {}{widest}",
            site.workspace.display()
        ));
        site.confirm(&["resume", "--release-holds", "--fresh"]);
    }
}

#[test]
fn a_hold_on_new_folders_knows_each_file_in_them() {
    let site = Site::new(
        "[[rule]]\nname = 'made'\ntool = 'run_command'\npath = '**/d*/**'\nverb = 'create'\ndecision = 'ask'",
    );
    let mut client = site.client();
    let make = |top: &str, first: usize| {
        format!("for n in $(seq {first} 299); do mkdir -p {top}/d$n; echo $n >{top}/d$n/f; done")
    };
    site.sh("mkdir a b");
    site.decline(
        &client
            .run(&(make("a", 100) + "; touch a/d299/more"))
            .is("held"),
    );
    site.decline(&client.run(&make("b", 298)).is("held"));
    for top in ["a", "b"] {
        let held = client.run(&make(top, 100)).is("held");
        site.approve(&mut client, &held).is("ran");
    }
    client.write("a/d299/more", "").is("held");
    client.write("b/d299/f", "").is("ran");
}

#[test]
fn a_search_skips_each_of_many_files_whose_read_is_held() {
    let site = planted(
        "[[rule]]\nname = 'logs'\ntool = 'move_file'\npath = '**/*.log'\nverb = 'read'\ndecision = 'ask'",
        700,
    );
    let mut client = site.write("tree/d1/free", "699").client();
    client.rename("tree", "moved").is("held");
    for path in [".", "tree/d1"] {
        client
            .call("search_files", json!({"pattern": "[0-9]", "path": path}))
            .has("tree/d1/free")
            .lacks(".log");
    }
}

#[test]
fn many_files_that_a_rule_picks_from_a_folder_are_held_and_approved() {
    let site = planted(
        "[workspace]\nworld-affecting = 'allow'\n[[rule]]\nname = 'logs'\npath = '**/*.log'\nverb = ['read', 'delete']\ndecision = 'ask'",
        700,
    );
    let mut mover = agent(&site, "mover");
    mover
        .rename("tree", "moved")
        .is("held")
        .has("tree/d0/f00000.log");
    mover.read("tree/d6/f00699.log").is("held");
    assert!(
        site.log()
            .iter()
            .any(|record| record["relation"] == "reroute")
    );
    let mut client = site.client();
    let held = client.delete("tree").is("held").has("tree/d0/f00000.log");
    for number in (0..700).step_by(233) {
        client
            .write(&format!("tree/d{}/f{number:05}.log.keep", number % 7), "")
            .is("ran");
    }
    client.write("tree/d0/f00007.log", "x").is("held");
    client.write("tree/d6/f00699.log", "x").is("held");
    site.approve(&mut client, &held).is("ran");
    assert!(!site.exists("tree"));
}

#[test]
fn one_of_many_held_files_is_held_on_a_host_too() {
    let sshd = Sshd::new("");
    let site = planted(
        &format!(
            "{}[[rule]]\nname = 'all'\ntool = 'ssh_exec'\ndecision = 'allow'",
            sshd.policy()
        ),
        300,
    );
    let (mut client, folder) = (site.client(), site.workspace.display());
    site.decline(&client.run("rm tree/*/*.log").is("held"));
    client
        .ssh(&format!("touch {folder}/tree/d5/f00299.log"))
        .is("held")
        .has("touches what step 1 held");
    client
        .ssh(&format!("touch {folder}/tree/d5/f00299.log.keep"))
        .is("ran");
}
