//! BusyBox, sudo, and a target that is several hosts.

use crate::support::services::Sshd;
use crate::support::*;

/// Has a host find its programs in its folder `bin` first.
const OWN_PROGRAMS: &str =
    "mkdir bin; sed -i \"s|^SetEnv .*|& PATH=$PWD/bin:/usr/bin:/bin|\" sshd_config";

#[test]
fn links_are_resolved_on_a_busybox_host() {
    let sshd = Sshd::new(&format!(
        "{OWN_PROGRAMS}; busybox --install -s bin; cd data; mkdir a b; echo k=hidden >a/.env; echo k=open >a/z; ln -s ../a/.env b/link; ln -s a/z plain; chmod 640 a/z"
    ));
    let site = Site::new(&format!("{}modifying = 'allow'", sshd.policy()));
    let agent = |name: &str| Client::start(&mut site.command(&["serve", "--agent", name]), false);
    let mut client = agent("a");
    client.ssh("ls --help").has("BusyBox");
    client
        .ssh(&format!("cat {}", sshd.data("plain")))
        .is("ran")
        .has("open");
    client
        .call(
            "edit_file",
            json!({"target": "box", "path": sshd.data("plain"), "old": "open", "new": "new"}),
        )
        .is("ran");
    assert_eq!(
        sshd.sh("stat -c %a data/a/z; cat data/plain"),
        "640\nk=new\n"
    );
    client
        .call(
            "read_file",
            json!({"target": "box", "path": sshd.data("b/link")}),
        )
        .is("denied");
    for (name, command, outcome) in [
        ("b", "cat b/link", "denied"),
        ("c", "grep -R k b", "held"),
        ("d", "grep -r k b", "held"),
        ("e", "head b/*", "held"),
    ] {
        agent(name)
            .ssh(&format!("cd {} && {command}", sshd.data("")))
            .is(outcome)
            .lacks("hidden");
    }
    sshd.sh("rm bin/readlink; printf '#!/bin/sh\\nexit 1' >bin/readlink; chmod +x bin/readlink; ln -sf /bin/dash bin/sh");
    site.prompt(&agent("f").ssh(&format!("cat {}", sshd.data("b/link"))))
        .has("cannot tell where a link");
}

/// A sudo that notes each use, and wants a password once there is a file `locked`. The real one would need an entry in
/// this machine's sudoers.
const SUDO: &str = r#"printf '%s\n' '#!/bin/sh' "[ \"\$1\" = -n ] || exit 9; shift; echo used >>$PWD/uses" "[ ! -e $PWD/locked ] || { echo 'sudo: a password is required' >&2; exit 1; }" 'HOME=/nonexistent exec "$@"' >bin/sudo; chmod +x bin/sudo"#;

#[test]
fn with_sudo_a_file_has_the_same_rules_diff_and_undo_and_even_a_read_asks() {
    let sshd = Sshd::new(&format!(
        "{OWN_PROGRAMS}; {SUDO}; echo 'port = 80' >home/app.conf; echo k=hidden >data/.env"
    ));
    let site = Site::new(&format!("{}modifying = 'allow'", sshd.policy()));
    let (mut client, file) = (
        site.client(),
        json!({"target": "box", "path": "~/app.conf", "sudo": true}),
    );
    let held = client
        .call("read_file", file.clone())
        .is("held")
        .lacks("port");
    site.approve(&mut client, &held).is("ran").has("port = 80");
    let held = client.call(
        "edit_file",
        json!({"target": "box", "path": "~/app.conf", "sudo": true, "old": "80", "new": "81"}),
    );
    site.prompt(&held)
        .has("app.conf with sudo")
        .has("-port = 80\n+port = 81")
        .has("Undo: can be undone");
    site.approve(&mut client, &held).is("ran");
    assert_eq!(sshd.sh("cat home/app.conf; touch locked"), "port = 81\n");
    site.undo().fails().has("a password is required");
    sshd.sh("rm locked");
    site.undo().ok();
    assert_eq!(sshd.sh("cat home/app.conf"), "port = 80\n");
    client
        .call("read_file", json!({"path": "a", "sudo": true}))
        .is("failed")
        .has("SSH host");

    site.set_policy(&format!("{}judge_sudo = true", sshd.policy()));
    client.call("read_file", file).is("ran");
    // The look-up for links sees what the command will, or else says that it cannot tell.
    sshd.sh("ln -s ../data/.env home/link; ln -s closed/file home/dark; ln home/app.conf home/twin; : >uses");
    let agent = |name: &str| Client::start(&mut site.command(&["serve", "--agent", name]), false);
    agent("a").ssh("sudo -n cat ~/link").is("denied");
    assert_eq!(sshd.sh("cat uses; touch locked"), "used\n");
    site.prompt(&agent("b").ssh("sudo -n cat ~/dark"))
        .has("cannot tell");
    sshd.sh("rm locked");
    let held = client.call(
        "write_file",
        json!({"target": "box", "path": "~/app.conf", "sudo": true, "content": "new"}),
    );
    site.approve(&mut client, &held).is("ran");
    assert_eq!(sshd.sh("cat home/twin"), "new");
    client
        .call(
            "read_file",
            json!({"target": "box", "path": sshd.data(".env"), "sudo": true}),
        )
        .is("denied");
}

#[test]
fn a_list_of_hosts_gets_one_question_and_a_result_for_each() {
    let hosts = [
        Sshd::new("echo 'port = 80' >home/conf"),
        Sshd::new("echo 'port = 80 # two' >home/conf"),
        Sshd::new("echo 'port = 80' >home/conf"),
    ];
    let config: String = hosts
        .iter()
        .enumerate()
        .map(|(number, host)| {
            host.sh("cat config")
                .replace("Host box", &format!("Host web{number}"))
        })
        .collect();
    let policy = |list: &str| {
        format!(
            "[ssh.web]\nhost = [{list}]\nconfig = '{}/all'",
            hosts[0].folder.display()
        )
    };
    std::fs::write(
        hosts[0].folder.join("all"),
        config + "Host down\nHostName 127.0.0.1\nPort 1\n",
    )
    .unwrap();
    let site = Site::new(&policy("'web0', 'web1', 'web2'"));
    let (mut client, all) = (site.client(), |script: &str| {
        hosts.iter().map(|host| host.sh(script)).collect::<String>()
    });
    client
        .ssh("cat ~/conf")
        .is("ran")
        .has("[web0]\nport = 80\n[exit status 0]\n\n[web1]\nport = 80 # two\n");
    // Each waits for the others, so they must run together.
    let meeting = hosts[0].data("");
    let held = client.ssh(&format!(
        "mktemp -p {meeting}; until [ $(ls {meeting} | wc -l) = 3 ]; do sleep 0.1; done"
    ));
    site.prompt(&held)
        .has("runs on the 3 hosts of web (web0, web1, web2)");
    site.approve(&mut client, &held).is("ran").has("[web2]");

    let before = all("cat home/conf");
    let held = client.call(
        "edit_file",
        json!({"target": "web", "path": "~/conf", "old": "80", "new": "81"}),
    );
    site.prompt(&held)
        .has("+port = 81 # two")
        .has("The same for web2");
    site.approve(&mut client, &held).is("ran");
    assert_eq!(all("cat home/conf"), before.replace("80", "81"));
    site.undo().ok();
    assert_eq!(all("cat home/conf"), before);
    client
        .call(
            "edit_file",
            json!({"target": "web", "path": "~/conf", "old": "two", "new": "2"}),
        )
        .is("failed")
        .has("web0");

    site.set_policy(&policy("'web0', 'down'"));
    client
        .ssh("echo up")
        .is("failed")
        .has("[web0]\nup\n")
        .has("[down]\ncannot connect");
    client
        .call("read_file", json!({"target": "web", "path": "~/conf"}))
        .has("port = 80")
        .has("[down]\ncannot connect");
    hosts[1].sh("ln -s .env home/link; echo k=hidden >home/.env");
    site.set_policy(&policy("'web0', 'web1'"));
    client.ssh("cat ~/link").is("denied");
}

#[test]
fn a_remote_edit_takes_few_round_trips() {
    assert!(slow_link::remote_edit_round_trips() <= 6);
}
