//! `undo` and `review` in a repository.

use crate::support::*;

#[test]
fn undoing_a_commit_keeps_its_objects_and_a_ref_that_has_moved() {
    let site = Site::with_repository("");
    let (before, mut client) = (git_state(&site.workspace), site.client());
    client
        .run("echo 1 >>a.txt; git commit -qam agent")
        .is("ran");
    site.sh("git branch keep; echo mine >>src/b.txt; git stash -q; git status");
    site.undo().ok().lacks("objects");
    site.check_git();
    assert_eq!(
        site.sh("git log --format=%s keep; git stash show --name-only"),
        "agent\nfirst\nsrc/b.txt\n"
    );
    site.sh("git branch -qD keep; git stash drop -q");
    assert_eq!(git_state(&site.workspace), before);

    for (command, persons) in [
        (
            "echo 2 >>a.txt; git commit -qam again",
            "git commit -q --allow-empty -m mine",
        ),
        ("git branch feat", "git switch -q feat"),
        ("git branch side", "git worktree add -q ../linked side"),
        (
            "git switch -qc packed",
            "git commit -q --allow-empty -m mine; git gc -q",
        ),
        ("echo 3 >>a.txt; git add a.txt", "git commit -qm mine"),
        (
            "echo 4 >>a.txt; git commit -qam more",
            "git switch -qc other",
        ),
        (
            "git switch -qc x; echo 5 >>a.txt; git commit -qam last",
            "git gc -q",
        ),
    ] {
        client.run(command).is("ran");
        site.sh(persons);
        let state = git_state(&site.workspace);
        site.undo().fails().has("has changed since");
        assert_eq!(git_state(&site.workspace), state);
    }
}

#[test]
fn a_ref_does_not_go_back_to_a_commit_that_is_pruned() {
    let site = Site::with_repository("");
    site.sh("git switch -qc idea; git commit -q --allow-empty -m idea; git switch -q main");
    let mut client = site.client();
    let held = client.run("git branch -D idea");
    site.approve(&mut client, &held).is("ran");
    site.sh("git reflog expire --expire=now --all; git prune");
    site.undo().fails().has("refs/heads/idea");
    site.check_git();
}

#[test]
fn a_git_status_or_a_rebuild_does_not_block_it() {
    let site = Site::with_repository("");
    site.write(".gitignore", "app\ntool\nbuild\n")
        .write("tool", "#!/bin/sh")
        .sh("cp /bin/true app; git add .; git commit -qm ignore");
    let mut client = site.client();
    client
        .run("echo bad >a.txt; git add a.txt; cp /bin/false app; echo : >>tool")
        .is("ran");
    client.run("mkdir build; echo 1 >build/out").is("ran");
    site.sh("cp /bin/ls app; echo rebuilt >tool; touch -d yesterday src/b.txt; git status");
    site.undo().ok().has("Step 2").has("only build output");
    assert_eq!(site.read("a.txt"), "bad\n");
    site.undo().ok().has("leave").has("tool");
    assert_eq!(site.sh("git status --short; cat tool"), "rebuilt\n");
}

#[test]
fn a_bare_undo_stays_in_its_project() {
    let site = Site::new("");
    site.write("../second/b", "old")
        .write("../third/c", "old")
        .write("sub/a", "old");
    site.client().write("sub/a", "new").is("ran");
    let undo_in = |folder: &str| {
        run(
            site.command(&["undo", "--yes"])
                .current_dir(site.top.join(folder)),
            "",
        )
    };
    Client::start(
        site.command(&["serve"])
            .current_dir(site.top.join("second")),
        false,
    )
    .write("b", "new")
    .is("ran");
    undo_in("third")
        .fails()
        .has("nothing to undo in")
        .has("second");
    undo_in(".").fails().has("nothing to undo in");
    undo_in("workspace/sub").ok();
    assert_eq!(
        [site.read("sub/a"), site.read("../second/b")],
        ["old", "new"]
    );
    site.undo().fails().has("nothing to undo");
}

#[test]
fn a_step_is_undone_wholly_or_not_at_all() {
    let site = Site::new("");
    site.write("a", "the first text")
        .write("z", "the last text");
    site.client()
        .run("echo new >a; echo new >z; echo new >made")
        .is("ran");
    site.sh("sed -i 's/first text/first test/' ../state/journal/*/*");
    site.undo().fails().has("copy of").has("is damaged");
    assert_eq!(site.sh("cat *"), "new\nnew\nnew\n");
    site.sh("sed -i 's/first test/first text/' ../state/journal/*/*");

    // git's lock is met only when the files are back already.
    let site = Site::with_repository("");
    site.client()
        .run("echo new >a.txt; echo new >made; git add .; git commit -qm agent")
        .is("ran");
    let state = git_state(&site.workspace);
    site.write(".git/refs/heads/main.lock", "")
        .undo()
        .fails()
        .has("another git holds");
    site.sh("rm .git/refs/heads/main.lock");
    assert_eq!(git_state(&site.workspace), state);
    site.undo().ok();
    assert_eq!(
        site.sh("git status --short; git log --format=%s"),
        "first\n"
    );
}

#[test]
fn review_leads_with_the_net_change() {
    let site = Site::with_repository("");
    site.write("old.txt", "moved\n")
        .write("gone.txt", "gone\n")
        .sh("git add .; git commit -qm more");
    let mut client = site.client();
    client.edit("a.txt", "two", "2").is("ran");
    client.edit("a.txt", "2", "zwei").is("ran");
    client.write("scratch.py", "x").is("ran");
    client.write(".env", "KEY=hunter22").is("ran");
    client.rename("old.txt", "src/new.txt").is("ran");
    client.run("rm scratch.py gone.txt; mkdir __pycache__; echo c >__pycache__/m.pyc; printf 'new\\033[2J\\n' >src/c.txt; git add src").is("ran");
    client.run("exit 3").is("ran");
    let review = site
        .cli(&["review"])
        .ok()
        .has("ran, and failed with exit status 3")
        .lacks(site.workspace.to_str().unwrap());
    let expected = [
        "Net change",
        "- create .env (guarded)",
        "- change a.txt (1 line added, 1 removed)",
        "- delete gone.txt (0 lines added, 1 removed)",
        "- create src/c.txt (1 line added, 0 removed)",
        "- move old.txt to src/new.txt",
        "",
    ];
    assert_eq!(review.lines().skip(2).take(7).collect::<Vec<_>>(), expected);
    site.cli(&["review", "--diff"])
        .ok()
        .has("-two\n+zwei\n")
        .has("-gone")
        .lacks("scratch")
        .lacks("hunter22")
        .lacks("\u{1b}");
    site.sh("echo mine >>a.txt");
    assert_eq!(
        site.cli(&["review", "--json"]).json()["net_change"][1]["changed_since"],
        true
    );
}

#[test]
fn a_split_index_and_a_soft_reset_are_undone() {
    let site = Site::with_repository("");
    site.sh("git config core.splitIndex true; git update-index --split-index");
    let (before, mut client) = (git_state(&site.workspace), site.client());
    for command in [
        "echo a >a; git add a",
        "git commit -m a",
        "git reset --soft HEAD~1",
    ] {
        client.run(command).is("ran");
    }
    site.sh("git status");
    site.cli(&["undo", "--yes", "--run", &site.run_id()]).ok();
    assert_eq!(git_state(&site.workspace), before);
}
