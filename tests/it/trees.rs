//! Deleting and moving trees that are too large to hold an effect for each file.

use crate::support::*;

/// In path order, all that a test adds under `tree/z` comes after these.
fn planted(policy: &str) -> Site {
    let site = Site::new(policy);
    (0..2500).for_each(|number| {
        _ = site.write(
            &format!("tree/d{}/e{}/f{number}", number % 7, number % 31),
            number.to_string(),
        )
    });
    site
}

#[test]
fn a_large_tree_is_shown_deleted_and_put_back_exactly() {
    let site = planted("");
    site.sh("ln -s nowhere tree/d3/link; chmod 750 tree/d5; chmod 600 tree/d6/e6/f6");
    let state = || {
        site.sh("find tree -printf '%p %y %m %l\\n' | sort; find tree -type f | sort | xargs cat")
    };
    let (mut client, before) = (site.client(), state());
    let held = client.delete("tree");
    site.prompt(&held)
        .has("2,501 files")
        .has("225 folders")
        .has("- tree/\n- tree/d0/\n")
        .has("and 2,676 more");
    // Another question that comes up meanwhile leaves this one as it is.
    client.delete("tree/d6/e6/f6").is("held");
    site.approve(&mut client, &held).is("ran");
    assert!(!site.exists("tree"));
    site.undo().ok().has("and 2686 more");
    assert_eq!(state(), before);
}

#[test]
fn any_change_deep_in_a_tree_is_asked_about_again() {
    let site = planted("");
    let mut client = site.write("tree/z/last", "1").client();
    let mut held = client.delete("tree");
    for meddling in [
        "echo 2 >tree/z/last",
        "mkdir tree/z/a",
        "mv tree/z/a tree/z/b",
    ] {
        site.sh(meddling);
        held = site
            .approve(&mut client, &held)
            .is("held")
            .has("asked again");
    }
}

#[test]
fn one_guarded_file_among_thousands_decides_and_each_stays_held() {
    let site = planted(
        "[workspace]\nworld-affecting = 'allow'
         [[rule]]\nname = 'books'\npath = '**/*.ledger'\nverb = 'delete'\ndecision = 'ask'
         [[rule]]\nname = 'contracts'\npath = '**/*.signed'\nverb = 'delete'\ndecision = 'deny'",
    );
    let agent = |name: &str| Client::start(&mut site.command(&["serve", "--agent", name]), false);
    site.write("tree/z/a.ledger", "")
        .write("tree/z/b.ledger", "")
        .write("tree/z/plain", "");
    let mut first = agent("first");
    first.delete("tree").is("held").has("a.ledger").has("books");
    first.write("tree/z/b.ledger", "emptied").is("held");
    first.write("tree/z/plain", "changed").is("ran");
    site.write("tree/z/c.signed", "");
    agent("second").delete("tree").is("denied").has("c.signed");
    let mut third = agent("third");
    third.rename("tree", "moved").is("ran");
    site.write("moved/z/.env", "KEY=1");
    assert_ne!(third.rename("moved", "tree").has(".env").outcome, "ran");
}

#[test]
fn moving_a_tree_counts_as_reading_an_untrusted_file_in_it() {
    let site = planted("[[untrusted]]\nname = 'mail'\npath = '**/*.eml'");
    let mut client = site.write("tree/z/mail.eml", "").client();
    client.rename("tree", "moved").is("ran");
    client.write("a", "").is("held").has("mail.eml");
}

#[test]
fn a_command_that_removes_a_tree_is_held_as_one_folder() {
    let site = planted("");
    let mut client = site.write("tree.old", "").write("tree-2/a", "").client();
    site.decline(&client.run("rm tree/d1/e1/f1").is("held"));
    let held = client.run("rm -r tree").is("held");
    assert!(site.sh("cat ../state/agents/*.json").len() < 10_000);
    site.prompt(&held).has("deletes 2,500 files");
    client.write("tree.old", "beside").is("ran");
    client.write("tree-2/a", "beside").is("ran");
    site.sh("touch tree/d2/e2/late");
    let held = site
        .approve(&mut client, &held)
        .is("held")
        .has("asked again");
    site.approve(&mut client, &held).is("ran");
    // The approval took in the file that was declined by itself.
    client.write("tree/d1/e1/f1", "new").is("ran");
}

#[test]
fn names_that_are_no_text_are_removed_and_put_back() {
    let site = Site::new("");
    site.write("tree/a", "1")
        .sh(r"echo 2 >tree/$(printf 'caf\351'); ln -s $(printf 'caf\351') tree/link");
    let mut client = site.client();
    for by_command in [true, false] {
        let held = if by_command {
            client.run("rm -r tree")
        } else {
            client.delete("tree")
        }
        .is("held");
        site.approve(&mut client, &held).is("ran");
        assert!(!site.exists("tree"));
        site.undo().ok();
        assert_eq!(site.sh("cat tree/link").trim(), "2");
    }
}

#[test]
fn one_file_among_thousands_decides_on_a_command() {
    let site = planted(
        "[[rule]]\nname = 'books'\npath = '**/*.ledger'\nverb = 'create'\ndecision = 'ask'",
    );
    let mut client = site.client();
    client
        .run("cp -r tree copy")
        .is("ran")
        .has("creates 2,500 files");
    client.run("mv copy moved").is("ran");
    client
        .run("cp -r tree b && ln -s ../d1 b/d6/.hidden")
        .is("held")
        .has("a link among configuration files");
    let held = client
        .run("cp -r tree c && touch c/d6/z.ledger")
        .is("held")
        .has("books");
    // A hold that comes up meanwhile does not make it another question.
    client.write("c/d5/z.ledger", "").is("held");
    site.approve(&mut client, &held).is("ran");
    assert!(site.exists("c/d6/z.ledger") && site.exists("c/d6/e6/f6"));
}

#[test]
fn a_command_whose_saved_changes_are_incomplete_runs_again() {
    let site = Site::new("");
    let mut client = site.write("tree/a", "1").write("tree/b", "2").client();
    let mut held = client.run("rm -r tree").is("held");
    // Version 0.1.0 kept no such list.
    for damage in ["sed -i '$d'", "truncate -s 20", "rm"] {
        let request: Value =
            serde_json::from_str(&site.read(&format!("../state/requests/{}.json", held.id)))
                .unwrap();
        site.sh(&format!(
            "{damage} {}/changes.jsonl",
            request["saved"]["scratch"]
        ));
        held = site
            .approve(&mut client, &held)
            .is("held")
            .has("saved changes are gone");
        assert!(site.exists("tree/a") && site.exists("tree/b"));
    }
    site.approve(&mut client, &held).is("ran");
}

#[test]
fn a_file_a_link_and_a_folder_that_take_each_others_place_are_put_back() {
    let site = Site::new("");
    site.write("d/a", "1")
        .write("e/a", "2")
        .write("f", "3")
        .write(".gitignore", "f/\n*.o")
        .sh("ln -s e link");
    let state =
        || site.sh("find . -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs cat");
    let (mut client, before) = (site.client(), state());
    for (command, tally) in [
        (
            "rm f; mkdir f; touch f/a f/b.o",
            "deletes 1 file, creates 2 files",
        ),
        ("rm -r d; echo z >d", "deletes 1 file, creates 1 file"),
        ("rm -r d; ln -s f d", "deletes 1 file, creates 1 file"),
        ("rm -r d; ln -s ./e d", "deletes 1 file, creates 1 file"),
        (
            "rm link; mkdir link; echo n >link/a",
            "deletes 1 file, creates 1 file",
        ),
    ] {
        let held = client.run(command).is("held");
        site.prompt(&held).has(tally).has("Undo: can be undone");
        site.approve(&mut client, &held).is("ran");
        assert_ne!(state(), before, "{command}");
        site.undo().ok();
        assert_eq!(state(), before, "{command}");
    }
}

#[test]
fn a_users_file_comes_back_in_build_output_that_a_link_replaced() {
    let site = Site::new("");
    let mut client = site.write(".gitignore", "out").client();
    client.run("mkdir out; echo 1 >out/a").is("ran");
    site.write("out/notes", "mine");
    let held = client.run("rm -r out; ln -s elsewhere out").is("held");
    site.approve(&mut client, &held).is("ran");
    site.undo().ok();
    assert_eq!(site.read("out/notes"), "mine");
}

#[test]
fn a_folder_moves_unasked_with_its_links_and_empty_entries() {
    let site = Site::new("");
    site.write("n/a.py", "1")
        .write("n/__init__.py", "")
        .write("lock", "")
        .sh("mkdir n/empty; ln -s a.py n/link");
    let mut client = site.client();
    client.run("mv n m").is("ran");
    site.sh("test -L m/link -a -d m/empty -a -f m/__init__.py -a ! -e n");
    client.run("rm lock; touch other").is("held");
    client.run("mv m k; rmdir k/empty").is("held");
}

#[test]
fn build_output_with_a_name_that_is_no_text_goes_unasked() {
    let site = Site::new("");
    let mut client = site.write(".gitignore", "out/").client();
    client
        .run(r"mkdir out; echo 1 >out/$(printf 'caf\351')")
        .is("ran");
    client.run("rm -r out").is("ran");
    assert!(!site.exists("out"));
}
