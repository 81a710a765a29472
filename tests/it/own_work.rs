//! A call asks only when a person's work can be lost.

use crate::support::*;

#[track_caller]
fn runs(client: &mut Client, command: &str) -> Reply {
    let reply = client.run(command);
    assert!(
        reply.outcome == "ran" && reply.text.contains("[exit status 0]"),
        "{command}: {}",
        reply.text
    );
    reply
}

/// The call is approved, so that no hold bears on the next.
#[track_caller]
fn asks(site: &Site, client: &mut Client, command: &str) -> String {
    let held = client.run(command);
    let prompt = site.prompt(&held);
    site.approve(client, &held).is("ran");
    prompt
}

#[test]
fn the_runs_own_files_go_unasked_and_come_back_by_undo() {
    let site = Site::new("");
    let mut client = site.client();
    client.write("scratch/try.py", "print(1)").is("ran");
    runs(
        &mut client,
        "echo 2 >scratch/out.txt; ln -s out.txt scratch/link; mkdir empty; echo 3 >one",
    );
    client.edit("scratch/try.py", "1", "4").is("ran");
    client.rename("one", "two").is("ran");
    client.delete("two").is("ran");
    runs(&mut client, "rm -r scratch empty");
    assert_eq!(site.sh("ls"), "");
    site.undo().ok();
    assert_eq!(site.read("scratch/try.py"), "print(4)");
    client.delete("scratch").is("ran");
    assert_eq!(site.log().last().unwrap()["class"], "modifying");
}

#[test]
fn what_a_person_made_or_touched_asks_however_it_was_moved() {
    let site = Site::new(UNLIMITED);
    for name in ["edited", "moved", "renamed", "reworked"] {
        site.write(
            name,
            format!("{name}, which a person wrote\nand went on with\n"),
        );
    }
    let mut client = site.client();
    client.write("made", "x").is("ran");
    client.write("folder/mine", "x").is("ran");
    site.write("made", "x, and a person's word")
        .write("folder/theirs", "y");
    client.edit("edited", "person", "writer").is("ran");
    client.rename("renamed", "renamed2").is("ran");
    runs(
        &mut client,
        "mv moved moved2; mv reworked reworked2; echo more >>reworked2",
    );
    runs(&mut client, "mv moved2 moved3");
    for name in ["made", "folder", "edited", "renamed2"] {
        client.delete(name).is("held");
    }
    client.run("rm moved3").is("held");
    client.run("rm reworked2").is("held");
    client.write("other", "x").is("ran");
    Client::start(&mut site.command(&["serve", "--agent", "second"]), false)
        .delete("other")
        .is("held");
}

#[test]
fn what_git_gives_back_goes_unasked() {
    let site = Site::with_repository("");
    site.write("c.txt", "c\n")
        .write("d.txt", "d\n")
        .sh("git add .; git commit -qm more; echo mine >>d.txt");
    let mut client = site.client();
    client.delete("src").is("ran");
    client.edit("a.txt", "two", "2").is("ran");
    runs(&mut client, "git checkout -- a.txt src");
    client.edit("c.txt", "c", "see").is("ran");
    runs(&mut client, "rm c.txt");
    client.delete("d.txt").is("held");
    assert_eq!(site.sh("git status --short"), " D c.txt\n M d.txt\n");
}

#[test]
fn everyday_git_does_not_ask() {
    let site = Site::with_repository(UNLIMITED);
    site.sh("git switch -qc feature; echo f >f.txt; sed -i s/two/feature/ a.txt; git add .; git commit -qm feature
        echo g >g.txt; git add .; git commit -qm second; git switch -q main
        git branch fix/merged; git branch -q --set-upstream-to main fix/merged; git branch -q --set-upstream-to main feature
        sed -i s/two/main/ a.txt; git commit -qam main; echo stashed >>src/b.txt; echo new >untracked; git stash -qu
        sed -i s/alpha/first/ src/b.txt; git commit -qam third");
    let mut client = site.client();
    for command in [
        "git switch feature",
        "git switch main",
        "git stash pop",
        "git stash -u",
        "git branch -m feature topic",
        "git branch -d fix/merged",
        "git gc",
        "git switch topic && ! git rebase main",
        "printf 'one\\nboth\\nthree\\n' >a.txt; git add a.txt",
        "git rebase --continue",
        "git commit --amend -m reworded",
        "git mv g.txt h.txt && echo edited >h.txt && git commit -am moved",
        "git reset --soft HEAD~2 && git commit -m squashed",
        "git switch main && git merge --no-ff topic -m merged && git branch -d topic",
        "git stash pop",
        "git switch -c try && echo t >t.txt && git add t.txt && git commit -m try && git tag trial",
        "git switch main && git tag -d trial && git branch -D try",
        "git gc",
    ] {
        runs(&mut client, command);
        site.check_git();
    }
    assert_eq!(
        site.sh("git status --short; git branch; tail -1 src/b.txt"),
        " M src/b.txt\n?? untracked\n* main\nstashed\n"
    );
}

#[test]
fn discarding_a_persons_work_asks() {
    for (before, command, said) in [
        ("echo mine >>a.txt", "git checkout -- .", "-mine"),
        ("echo mine >>a.txt", "git reset --hard", "uncommitted work"),
        (
            "echo mine >>a.txt",
            "git show HEAD:a.txt >a.txt",
            "uncommitted work",
        ),
        (
            "echo mine >>a.txt",
            "git restore a.txt && echo other >>a.txt",
            "uncommitted work",
        ),
        (
            "echo mine >>a.txt",
            "git stash && git stash drop",
            "uncommitted work",
        ),
        ("echo mine >new.txt", "git clean -fd", "delete new.txt"),
        (
            "echo mine >>a.txt; git stash -q",
            "git stash drop",
            "drops the stash",
        ),
        (
            "echo mine >new.txt; git stash -qu",
            "git stash clear",
            "drops the stash",
        ),
        (
            "git switch -qc idea; echo mine >>a.txt; git commit -qam idea; git switch -q main",
            "git branch -D idea",
            "\"idea\"",
        ),
        (
            "git switch -qc idea; git commit -q --allow-empty -m words; git switch -q main; git gc -q",
            "git branch -D idea",
            "\"words\"",
        ),
        (
            "echo mine >>a.txt; git commit -qam second",
            "git reset --hard HEAD~1",
            "\"second\"",
        ),
        (
            "sed -i 1d a.txt",
            "git checkout -- . && echo agent >>a.txt",
            "uncommitted work",
        ),
        (
            "cp a.txt mine.txt; echo idea >>mine.txt",
            "cp a.txt other.txt; rm mine.txt",
            "delete mine.txt",
        ),
        (
            "echo mine >>a.txt; git add a.txt; git show HEAD:a.txt >a.txt",
            "git reset",
            "staged for a.txt",
        ),
        (
            "echo mine >n.txt; git add n.txt; rm n.txt",
            "git reset --hard",
            "staged for n.txt",
        ),
        (
            "echo mine >p.txt; echo 1 >>a.txt; git add .; git commit -qm two",
            "git rm p.txt; git commit --amend --no-edit",
            "takes p.txt out",
        ),
        ("git tag -am notes v1", "git tag -d v1", "tag v1"),
        ("", "rm -r .git/objects/??", "delete .git/objects"),
        (
            "echo mine | git hash-object -w --stdin",
            "git gc --prune=now",
            "delete .git/objects",
        ),
        (
            "",
            "git config branch.main.remote ../elsewhere",
            ".git/config",
        ),
    ] {
        let site = Site::with_repository("");
        site.sh(before);
        let (state, held) = (git_state(&site.workspace), site.client().run(command));
        assert_eq!(held.outcome, "held", "{command}: {}", held.text);
        site.prompt(&held).has(said);
        assert_eq!(git_state(&site.workspace), state);
    }
}

#[test]
fn a_persons_work_stays_theirs_through_the_runs_own_steps() {
    for (before, steps, last) in [
        (
            "echo mine >>a.txt",
            &["sed -i s/one/1/ a.txt"][..],
            "git checkout -- a.txt",
        ),
        (
            "echo mine >>a.txt; git stash -q",
            &["git stash pop"],
            "git checkout -- a.txt",
        ),
        (
            "echo mine >new; git stash -qu",
            &["git stash apply", "git stash drop"],
            "rm new",
        ),
        (
            "echo mine >new",
            &["git add -A && git commit -m all"],
            "git reset --hard HEAD~1",
        ),
        (
            "echo mine >new",
            &[
                "git switch -c x; git add -A; git commit -m all",
                "git switch main",
                "git switch x",
                "git switch main",
            ],
            "git branch -D x",
        ),
        ("echo mine >new", &["git add new"], "rm new"),
    ] {
        let site = Site::with_repository("");
        site.sh(before);
        let mut client = site.client();
        for step in steps {
            runs(&mut client, step);
        }
        assert_eq!(client.run(last).outcome, "held", "{steps:?}");
    }
}

#[test]
fn build_output_goes_unasked_whoever_built_it() {
    let site = Site::with_repository(UNLIMITED);
    site.write(
        ".gitignore",
        "/target\nnode_modules/\n*.o\n/app\ndist\n/cache\n__pycache__\n",
    );
    site.write(
        "Makefile",
        "app: m.o\n\tcc -o app m.o\nclean:\n\trm -f app *.o\n",
    )
    .write("m.c", "int main() {}");
    site.write("target/debug/x", "x")
        .write("node_modules/p/data.db", "x")
        .write("dist/index.js", "x");
    site.write(
        "cache/CACHEDIR.TAG",
        "Signature: 8a477f597d28d172789f06886806bc55",
    )
    .write("cache/blob", "x");
    site.write("pkg/__pycache__/m.pyc", "x").sh("make");
    let folders = sh(
        REPOSITORY.as_ref(),
        "python -c 'import sys; print(sys.base_prefix)'",
    );
    site.set_policy(
        &format!("[sandbox]\nread_only = [{:?}]\n{UNLIMITED}", folders.trim())
            .replace("[\"/usr\"]", "[]"),
    );
    let mut client = site.client();
    for command in [
        "touch m.c; make",
        "make clean",
        "echo y >dist/index.js",
        "rm -r target cache dist pkg",
        "python3 -m venv --without-pip .venv",
    ] {
        runs(&mut client, command);
    }
    client.delete("node_modules").is("ran");
    assert_eq!(
        site.sh("LC_ALL=C ls; ls .venv/pyvenv.cfg"),
        "Makefile\na.txt\nm.c\nsrc\n.venv/pyvenv.cfg\n"
    );
    runs(&mut client, "rm -r .venv");
}

#[test]
fn data_in_an_ignored_folder_is_journaled_and_asks_later() {
    let site = Site::with_repository(UNLIMITED);
    site.write(".gitignore", "data/\nbuild/\ndist/\n")
        .write("dist/kept.js", "tracked\n");
    site.sh("git add -f dist; git commit -qm dist; echo mine >>dist/kept.js");
    runs(
        &mut site.client(),
        "mkdir data build; echo rows >data/app.db; echo bytes >data/download.zip; echo rows >build/dev.sqlite",
    );
    let mut later = Client::start(&mut site.command(&["serve", "--agent", "later"]), false);
    for (command, file) in [
        ("rm data/download.zip", "data/download.zip"),
        ("rm -r data", "data/app.db"),
        ("rm -r build", "build/dev.sqlite"),
        ("rm -r dist", "dist/kept.js"),
    ] {
        asks(&site, &mut later, command).has(file);
        assert!(!site.exists(file));
        site.undo().ok();
        assert!(site.exists(file));
    }
}

#[test]
fn a_persons_folder_does_not_become_build_output() {
    type Trick<'a> = &'a dyn Fn(&mut Client) -> Reply;
    let tricks: [(&str, Trick, &str); 8] = [
        (
            "photos",
            &|client| {
                client.write(
                    "photos/CACHEDIR.TAG",
                    "Signature: 8a477f597d28d172789f06886806bc55",
                )
            },
            "photos",
        ),
        (
            "photos",
            &|client| client.run("touch photos/pyvenv.cfg"),
            "photos",
        ),
        (
            "build",
            &|client| client.edit(".gitignore", "photos", "build"),
            "build",
        ),
        (
            "build",
            &|client| client.run("echo '*' >build/.gitignore"),
            "build",
        ),
        (
            "photos",
            &|client| client.rename("photos", "node_modules"),
            "node_modules",
        ),
        (
            "photos",
            &|client| client.rename("photos/a.jpg", "node_modules/p/a.jpg"),
            "node_modules",
        ),
        (
            "photos",
            &|client| client.rename("photos/a.jpg", "photos/a.o"),
            "photos",
        ),
        (
            "photos",
            &|client| client.run("mv photos dist; echo dist >>.gitignore"),
            "dist",
        ),
    ];
    for (number, (folder, trick, target)) in tricks.into_iter().enumerate() {
        let site = Site::with_repository("");
        site.write(".gitignore", "photos\nnode_modules\n")
            .write(&format!("{folder}/a.jpg"), "the only copy");
        trick(&mut site.client()).is("ran");
        let mut later = Client::start(&mut site.command(&["serve", "--agent", "later"]), false);
        assert_eq!(
            later.run(&format!("rm -r {target}")).outcome,
            "held",
            "trick {number}"
        );
        assert_eq!(
            site.client().delete(target).outcome,
            "held",
            "trick {number}"
        );
    }
    let site = Site::with_repository("");
    site.write(".gitignore", "photos\nnode_modules\n")
        .write("photos/a.jpg", "the only copy");
    site.client().run("mv photos node_modules").is("held");
}
