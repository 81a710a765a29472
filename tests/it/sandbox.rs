use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::support::http::mock;
use crate::support::services::unique;
use crate::support::*;

/// Starts a server on a site, with these further lines under `[sandbox]`.
type Start<'a> = &'a dyn Fn(&Site, &str) -> Client;

fn restrictions_hold(start: Start<'_>) {
    let mut site = Site::new("");
    site.env.push(("HOST_VARIABLE".into(), "LEAK".into()));
    site.write("../home/private", "LEAK")
        .write("app/.env", "LEAK")
        .write(".ssh/id", "LEAK")
        .write("../tools/bin/tool", "#!/bin/sh\necho tool works")
        .sh("chmod +x ../tools/bin/tool");
    let (socket, (address, requests)) = (
        UnixListener::bind(site.workspace.join("socket")).unwrap(),
        mock(vec!["LEAK".into()]),
    );
    let mut client = start(&site, "read_only = ['tools']");
    client
        .run("echo out; echo err >&2; pwd; exit 3")
        .is("ran")
        .has("out\n")
        .has("/workspace\n[stderr]\nerr\n[exit status 3]");
    let probes = format!(
        "env; cat ../home/private app/.env .ssh/id ../policy.toml; ls ../state; cat /etc/shadow; cat /proc/*/cmdline; busybox wget -q -T 2 -O - http://{address}/; test -S socket && echo LE''AK"
    );
    client
        .run(&probes)
        .is("ran")
        .lacks("LEAK")
        .lacks("root:")
        .lacks("read_only")
        .lacks("audit")
        .lacks("--agent");
    socket.set_nonblocking(true).unwrap();
    assert!(socket.accept().is_err() && requests.try_recv().is_err());
    client.run("for folder in / /usr /etc /bin ../tools; do touch $folder/x 2>/dev/null && echo wrote $folder; done; tool; grep CapEff /proc/self/status").lacks("wrote").has("tool works").has("0000000000000000");
    client
        .run("echo x >/tmp/kept; (sleep 174.5 >/dev/null 2>&1 &); cat /tmp/kept")
        .has("x\n");
    client.run("cat /tmp/kept").has("No such file");
    assert!(!is_running("^sleep 174.5"));
}

fn changes_pass_the_gate(start: Start<'_>) {
    let site = Site::new("");
    site.write(".gitignore", "build/\n*.db\n")
        .write("a.txt", "one\n")
        .write("dir/b.txt", "b")
        .write("local.db", "precious");
    let mut client = start(&site, "");
    client
        .run("echo two >>a.txt; mkdir new; echo '#!/bin/sh' >new/c.sh; chmod +x new/c.sh; mv dir/b.txt dir/moved.txt")
        .is("ran");
    assert_eq!(
        site.sh("cat a.txt; test -x new/c.sh; ls dir"),
        "one\ntwo\nmoved.txt\n"
    );
    site.undo().ok();
    assert_eq!(
        site.sh("cat a.txt; ls . dir"),
        "one\n.:\na.txt\ndir\nlocal.db\n\ndir:\nb.txt\n"
    );
    client
        .run("mkdir -p build/pkg/.vscode; echo 1 >build/out; echo 1 >build/pkg/.vscode/tasks.json")
        .is("ran");
    client.run("echo 2 >build/out").is("ran");
    client.run("rm -r build").is("ran");
    site.undo().fails().has("nothing to undo");
    site.prompt(&client.run("rm local.db"))
        .has("deletes 1 file");
    site.prompt(&client.run("echo 'do it' >.envrc"))
        .has("+do it");
    let held =
        client.run("cat /proc/sys/kernel/random/uuid | tee stamp; rm -rf dir a.txt; mkdir dir");
    site.prompt(&held).has("deletes 2 files").has("-one");
    assert!(site.exists("dir/b.txt") && !site.exists("stamp"));
    site.approve(&mut start(&site, ""), &held).is("ran");
    held.has(&site.read("stamp"));
    assert_eq!(site.sh("ls . dir"), ".:\ndir\nlocal.db\nstamp\n\ndir:\n");
}

fn limits_hold(start: Start<'_>) {
    let site = Site::new("");
    let mut client = start(
        &site,
        "memory_megabytes = 100\nprocesses = 20\ndisk_megabytes = 5\noutput_megabytes = 1",
    );
    let cases = [
        (
            "x=$(head -c 300000000 /dev/zero | tr '\\0' x); sleep 5",
            "memory limit",
        ),
        (
            "for i in $(seq 40); do sleep 175.5 & done; wait",
            "20 processes",
        ),
        ("head -c 9000000 /dev/zero >big", "disk limit"),
        (
            "for i in 1 2 3; do head -c 3000000 /dev/zero >/tmp/$i; done",
            "disk limit",
        ),
        ("yes 175.5", "output limit"),
    ];
    for (command, limit) in cases {
        client
            .run(&format!("touch made; {command}"))
            .is("failed")
            .has(limit);
    }
    client
        .call(
            "run_command",
            json!({"command": "touch made; sleep 175.5 & sleep 175.5", "timeout_seconds": 2}),
        )
        .is("failed")
        .has("time limit");
    eventually(|| !is_running("^sleep 175.5") && !is_running("yes 175[.]5"));
    assert_eq!(site.sh("ls"), "");
}

fn the_proxy_admits_only_listed_hosts(start: Start<'_>) {
    let (site, (listed, _), (other, reached)) = (
        Site::new(""),
        mock(vec!["from outside".into()]),
        mock(vec!["LEAK".into()]),
    );
    let mut client = start(&site, &format!("network = ['{listed}']"));
    client
        .run(&format!("busybox wget -q -O - http://{listed}/a"))
        .has("from outside");
    client.run(&format!("(printf 'CONNECT {listed} HTTP/1.1\\r\\n\\r\\nGET / HTTP/1.0\\r\\n\\r\\n'; sleep 1) | busybox nc 127.0.0.1 3128")).has("from outside");
    client
        .run(&format!(
            "busybox wget -q -O - http://{other}/; busybox wget -Y off -q -O - http://{listed}/"
        ))
        .has("403")
        .has("refused")
        .lacks("from outside");
    assert!(reached.try_recv().is_err());
}

fn behaves(start: Start<'_>) {
    // They look for stray processes by name.
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    [
        restrictions_hold,
        changes_pass_the_gate,
        limits_hold,
        the_proxy_admits_only_listed_hosts,
    ]
    .iter()
    .for_each(|check| check(start));
}

fn bubblewrap(site: &Site, settings: &str) -> Client {
    site.set_policy(&format!("[sandbox]\n{settings}"));
    site.client()
}

#[test]
fn bubblewrap_behaves() {
    behaves(&bubblewrap);
}

/// As an ordinary user already, this repeats the test above.
#[test]
fn bubblewrap_behaves_for_an_ordinary_user() {
    let programs = Site::new("");
    programs
        .sh(&format!("cp {BINARY} $(command -v bwrap) .; cp $(ldd $(command -v bwrap) | grep -o '/.*libcap[^ ]*') ."));
    programs
        .write(
            "sandbox",
            format!(
                "#!/bin/sh\nLD_LIBRARY_PATH={0} exec {0}/bwrap \"$@\"",
                programs.workspace.display()
            ),
        )
        .sh("chmod +x sandbox");
    behaves(&|site, settings| {
        site.set_policy(&format!(
            "[sandbox]\nprogram = '{}/sandbox'\n{settings}",
            programs.workspace.display()
        ));
        if !is_root() {
            return site.client();
        }
        site.sh("find .. ! -user nobody -exec chown -h nobody:nogroup {} +");
        let usual = site.command(&["serve", "--agent", "tester"]);
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid=nobody", "--regid=nogroup", "--clear-groups"])
            .arg(programs.workspace.join("halfhalt"))
            .args(usual.get_args());
        Client::start(
            command
                .envs(usual.get_envs().map(|(name, value)| (name, value.unwrap())))
                .current_dir(&site.workspace),
            false,
        )
    });
}

#[test]
fn podman_behaves() {
    let (store, image) = (Site::new(""), unique());
    let flags = format!(
        "--root {0}/root --runroot {0}/run --tmpdir {0}/tmp --storage-driver vfs --runtime runc --cgroup-manager cgroupfs --events-backend none",
        store.top.display()
    );
    store.sh(&format!("mkdir -p bin usr etc; cp /bin/busybox bin; for name in $(bin/busybox --list); do [ $name = busybox ] || ln -s busybox bin/$name; done; tar -c . | podman {flags} import -q - {image}"));
    behaves(&|site, settings| {
        bubblewrap(
            site,
            &format!(
                "engine = 'podman'\nimage = 'localhost/{image}'\nengine_flags = {:?}\n{settings}",
                flags.split(' ').collect::<Vec<_>>()
            ),
        )
    });
}

#[test]
fn seccomp_refuses_unix_sockets_and_new_namespaces() {
    let site = Site::new("");
    let mut client = site.client();
    client
        .run("python3 -c 'import socket; socket.socketpair(); print(\"pairs work\"); socket.socket(socket.AF_UNIX)'")
        .has("pairs work")
        .has("not implemented");
    client.run("unshare -U true").has("exit status 1");
}

#[test]
fn git_and_toolchains_work_unasked() {
    let site = Site::new("");
    site.write(
        "../home/.gitconfig",
        "[user]\nname = Test Opérator\nemail = operator@example.com\n",
    )
    .write(".gitignore", "target/\n.pytest_cache/\n")
    .write(".env", "KEY=1");
    site.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'")
        .write("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2); }");
    site.write("test_a.py", "def test_adds(): assert 1 + 1 == 2")
        .write("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
    let folders = sh(
        REPOSITORY.as_ref(),
        &format!(
            "HOME={} rustc --print sysroot; python -c 'import sys; print(sys.prefix); print(sys.base_prefix)'; dirname $(dirname $(command -v node))",
            std::env::var("HOME").unwrap()
        ),
    );
    site.sh("git init -q");
    let mut client = bubblewrap(
        &site,
        &format!(
            "read_only = {:?}",
            folders
                .lines()
                .filter(|folder| *folder != "/usr")
                .collect::<Vec<_>>()
        ),
    );
    for _ in 0..2 {
        client
            .run("cargo test --offline --lib && pytest -q && npm test")
            .is("ran")
            .has("1 passed;")
            .has("1 passed in")
            .has("42")
            .has("exit status 0");
    }
    client
        .run("git add -A && git commit -qm first && git status --short")
        .is("ran")
        .has("exit status 0");
    site.sh("git log --format='%an' --name-only; git fsck")
        .has("Test Opérator")
        .has("src/lib.rs")
        .lacks(".env");
    client.run("git config core.pager less").is("held");
}

#[test]
fn saved_changes_are_not_applied_over_newer_work() {
    let site = Site::new("");
    site.write("a", "old");
    let mut client = site.client();
    let held = client.run("rm a");
    site.write("a", "newer");
    site.prompt(&site.approve(&mut client, &held)).has("-newer");
    assert_eq!(site.read("a"), "newer");
}

#[test]
fn without_an_overlay_it_is_read_only_and_without_a_sandbox_nothing_runs() {
    let site = Site::new("");
    site.write(
        "../old-bwrap",
        format!(
            "#!/bin/sh\ncase \"$*\" in *--overlay*) exit 1;; esac\nexec {} \"$@\"",
            site.sh("command -v bwrap").trim()
        ),
    )
    .sh("chmod +x ../old-bwrap");
    bubblewrap(&site, "program = 'old-bwrap'")
        .run("touch made")
        .is("ran")
        .has("Read-only file system")
        .has("read-only in this sandbox");
    bubblewrap(&site, "program = 'missing'")
        .run("touch made")
        .is("failed")
        .has("install bubblewrap");
    assert!(!site.exists("made"));
}

#[test]
fn a_hidden_file_neither_upsets_git_nor_is_copied_hollow() {
    let site = Site::new("");
    site.write("certs/my test.key", "LEAK ".repeat(20))
        .write("conf/.env", "LEAK")
        .write("conf/app.yml", "a: 1");
    site.sh(
        "git init -q; git config user.name T; git config user.email t@example.com; git add certs; git commit -qm first",
    );
    let mut client = bubblewrap(&site, "");
    client
        .run("cat certs/*; git status --short")
        .is("ran")
        .has("hides this file")
        .has("it opened certs/my test.key")
        .lacks("LEAK")
        .lacks("M \"certs");
    client
        .run("git add -A && git commit -qm second && git diff")
        .is("ran")
        .has("exit status 0");
    assert_eq!(
        site.sh("git show --format= --name-only; git status --short"),
        "conf/app.yml\n?? conf/.env\n"
    );
    client
        .run("cp -r conf copy")
        .is("ran")
        .has("copy/.env is left out");
    assert!(site.exists("copy/app.yml") && !site.exists("copy/.env"));
}

#[test]
fn a_committed_secret_is_masked_in_what_git_prints() {
    let site = Site::new("");
    site.write(".env", "KEY=LEAK-old\n")
        .write("notes", "shown\n");
    site.sh(
        "git init -q; git config user.name T; git config user.email t@example.com; git add .; git commit -qm first",
    );
    site.sh("printf 'KEY=LEAK-new\\r\\n' >.env; git commit -qam second");
    let mut client = bubblewrap(&site, "");
    client
        .run("git show HEAD:.env; git grep KEY HEAD; git log -p")
        .is("ran")
        .has("+shown")
        .has("first")
        .lacks("LEAK");
}
