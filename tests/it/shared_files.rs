//! Files that a person works on too.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::*;

/// So many that applying them takes a while.
const MANY: &str = "for i in $(seq 1000 3999); do echo new >f$i; done";

fn with_many() -> Site {
    let site = Site::new("");
    site.sh(&MANY.replace("new", "old"));
    site
}

fn count(site: &Site, word: &str) -> usize {
    site.sh(&format!("grep -lx {word} f* | wc -l"))
        .trim()
        .parse()
        .unwrap()
}

/// Returns as soon as the first file is replaced.
fn begin_applying(site: &Site, client: &mut Client) -> u64 {
    let call = client.begin("run_command", json!({"command": MANY}));
    let began = std::time::Instant::now();
    while site.read("f1000") != "new\n" {
        assert!(began.elapsed().as_secs() < 120);
    }
    call
}

#[test]
fn a_save_while_changes_are_applied_is_kept() {
    let site = with_many();
    let mut client = site.client();
    let call = begin_applying(&site, &mut client);
    site.write("f3999", "a person's text\n")
        .write("f1000", "and more\n");
    client
        .finish(call)
        .is("failed")
        .has("Nothing was changed")
        .has("f3999");
    assert_eq!(
        [site.read("f3999"), site.read("f1000")],
        ["a person's text\n", "and more\n"]
    );
    assert_eq!(count(&site, "old"), 2998);
}

#[test]
fn a_change_is_whole_when_the_server_is_ended_or_killed() {
    for ending in ["stdin", "TERM", "KILL"] {
        let site = with_many();
        let mut client = site.client();
        begin_applying(&site, &mut client);
        match ending {
            "stdin" => drop(client.input.take()),
            signal => drop(site.sh(&format!("kill -{signal} {}", client.process.0.id()))),
        }
        client.process.0.wait().unwrap();
        if ending == "KILL" {
            assert!((1..3000).contains(&count(&site, "new")));
            site.write("f1000", "a person's text\n");
            site.client().call("status", json!({})).is("ran");
            assert_eq!(
                (count(&site, "old"), site.read("f1000").as_str()),
                (2999, "a person's text\n")
            );
            site.cli(&["log"]).ok().has("which was interrupted");
        } else {
            assert_eq!(count(&site, "new"), 3000, "{ending}");
        }
        assert_eq!(site.sh("ls -A | wc -l; ls ../state/unfinished"), "3000\n");
    }
}

#[test]
fn a_full_workspace_disk_leaves_all_as_it_was() {
    let site = Site::new("");
    let server = site.command(&["serve"]);
    let mut command = std::process::Command::new("bwrap");
    command
        .args([
            "--dev-bind",
            "/",
            "/",
            "--die-with-parent",
            "--size",
            "1000000",
            "--tmpfs",
        ])
        .arg(&site.workspace);
    command
        .arg("--chdir")
        .arg(&site.workspace)
        .arg(BINARY)
        .args(server.get_args())
        .env("HOME", site.top.join("home"));
    let mut client = Client::start(&mut command, false);
    client
        .run("echo build >.gitignore; head -c 300000 /dev/urandom >a; echo b >b")
        .is("ran");
    let look = "sha1sum a b; find . | sort";
    let before = client.run(look).text;
    client
        .run("echo short >a; head -c 300000 /dev/zero >b; mkdir build; for i in 1 2 3; do head -c 300000 /dev/zero >build/$i; done")
        .is("failed")
        .has("No space left");
    assert_eq!(client.run(look).text, before);
}

#[test]
fn write_file_does_not_replace_what_the_agent_has_not_seen() {
    let site = Site::new("");
    site.write("read", "old")
        .write("unread", "old")
        .write(".env", "KEY=hunter22")
        .write("server.key", "hunter22");
    site.write("prod.tfvars", "password = \"hunter22\"");
    let mut client = site.client();
    for name in [".env", "server.key", "prod.tfvars"] {
        site.prompt(&client.write(name, "x")).lacks("hunter22");
    }
    client.write("unread", "new").is("ran");
    client.write("new.key", "x").is("ran");
    client.read("read").is("ran");
    client.run("echo made >by-command").is("ran");
    site.sh("touch read");
    client.write("read", "two\n").is("ran");
    for name in ["read", "unread", "by-command"] {
        site.write(name, "two\nmine\n");
        client
            .write(name, "three")
            .is("failed")
            .has("Read it again");
    }
    client.edit("read", "two", "2").is("ran");
    client.write("read", "three").is("failed");
    client
        .run("printf 'two\\nmine\\nmore\\n' >unread; sed -i s/two/2/ by-command")
        .is("ran");
    client.run("cat >./by-command <<EOF\nanew\nEOF").is("held");
    assert_eq!(client.read("read").text, "2\nmine\n");
    client.write("read", "three").is("ran");
}

#[test]
fn an_edit_keeps_attributes_and_undo_brings_back_times() {
    let site = Site::new("");
    // An access list that lets the user 1234 read and write.
    let access = "bytes.fromhex('02000000 01000600ffffffff 02000600d2040000 04000400ffffffff 10000600ffffffff 20000000ffffffff')";
    site.write("dir/a", "one\n").sh(&format!(
        "python -c \"import os; os.setxattr('dir/a', 'user.tag', b'red'); os.setxattr('dir/a', 'system.posix_acl_access', {access})\"
        touch -d '2020-01-02 03:04:05.678' dir/a dir"
    ));
    let look = || {
        site.sh("python -c \"import os; print(sorted((name, os.getxattr('dir/a', name)) for name in os.listxattr('dir/a')))\"; stat -c %a dir/a")
    };
    let (before, times) = (
        look().has("user.tag").has("posix_acl"),
        site.sh("stat -c %y dir/a dir"),
    );
    let mut client = site.client();
    let held = client.delete("dir");
    site.approve(&mut client, &held).is("ran");
    site.undo().ok();
    assert_eq!(
        (look(), site.sh("stat -c %y dir/a dir")),
        (before.clone(), times.clone())
    );
    client.edit("dir/a", "one", "two").is("ran");
    assert_eq!(look(), before);
    client.run("sed -i s/two/three/ dir/a").is("ran");
    assert_eq!(look(), before);
    site.cli(&["undo", "--yes", "--run", &site.run_id()]).ok();
    assert_eq!(look(), before);
    assert!(times.starts_with(&site.sh("stat -c %y dir/a")));
}

#[test]
fn a_hard_link_is_kept_where_all_its_names_may_change() {
    let site = Site::new("");
    site.write("a", "one").write("b", "one").write("c", "one");
    site.sh("mkdir sub .vscode; ln a sub/a; ln b ../outside; ln c .vscode/tasks.json");
    let mut client = site.client();
    client
        .edit("a", "one", "two")
        .is("ran")
        .has("sub/a changed too");
    assert_eq!(site.sh("test a -ef sub/a; cat sub/a"), "two");
    site.undo().ok();
    assert_eq!(site.sh("test a -ef sub/a; cat sub/a"), "one");
    client.read("a").is("ran");
    client.write("b", "two").is("ran").has("is split");
    client.write("c", "two").is("ran").has("is split");
    client.run("echo two >a").is("ran").has("is split");
    assert_eq!(
        site.sh("cat ../outside .vscode/tasks.json sub/a"),
        "oneoneone"
    );
}

#[test]
fn a_persons_git_status_drops_no_change() {
    let site = Site::with_repository(UNLIMITED);
    let (mut client, is_done) = (site.client(), AtomicBool::new(false));
    let mut replies = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                site.sh("touch src/b.txt; git status >/dev/null; sleep 0.15");
            }
        });
        for number in 0..5 {
            // As in any terminal, git fails if it meets the other's lock, and the overlay may go on showing that.
            let command = format!(
                "export GIT_INDEX_FILE=/tmp/index; cp .git/index /tmp; echo {number} >n{number}; git add n{number}; sleep 0.4; git commit -qm {number}; cp /tmp/index .git"
            );
            replies.push(client.run(&command));
        }
        is_done.store(true, Relaxed);
    });
    for reply in replies {
        reply.is("ran").has("exit status 0");
    }
    assert_eq!(
        site.sh("git rev-list --count HEAD; git status --short"),
        "6\n"
    );

    site.write("mine", "x");
    let held = client.run("rm mine; git rm -q n0");
    site.sh("touch -d yesterday a.txt; git status");
    site.approve(&mut client, &held).is("ran");
}
