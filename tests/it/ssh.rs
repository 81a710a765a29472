use std::process::{Command, Stdio};

use crate::support::services::Sshd;
use crate::support::*;

fn connected(prepare: &str) -> (Sshd, Site, Client) {
    let sshd = Sshd::new(prepare);
    let site = Site::new(&sshd.policy());
    let client = site.client();
    (sshd, site, client)
}

#[test]
fn a_read_runs_a_change_waits_and_runs_once_and_the_forbidden_is_denied() {
    let (sshd, site, mut client) = connected("echo KEY=1 >data/.env");
    assert_eq!(
        client.ssh("uname -s | tr a-z A-Z").is("ran").text,
        "LINUX\n[exit status 0]"
    );
    client
        .ssh("echo out; ls /nonexistent")
        .is("ran")
        .has("out\n[stderr]\nls: ")
        .has("[exit status 2]");
    let held = client.ssh(&format!("uptime && echo once >> {}", sshd.data("f")));
    site.prompt(&held)
        .has("cannot be undone")
        .has("$ uptime\n    only reads\n")
        .has("data/f  <- asks");
    sshd.sh("test ! -e data/f");
    site.approve(&mut client, &held).is("ran");
    client
        .call("run_approved", json!({"id": held.id}))
        .is("failed");
    assert_eq!(sshd.sh("cat data/f"), "once\n");
    client
        .ssh(&format!("cat {}", sshd.data(".env")))
        .is("denied");
    client
        .ssh(&format!("cat {}/client", sshd.folder.display()))
        .is("denied");
    assert_eq!(sshd.sh("grep -c 'Accepted publickey' log"), "1\n");
}

#[test]
fn host_keys_are_checked_as_ssh_would() {
    let certify = |name: &str| {
        format!(
            "ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -s ca -h -I h -n {name} host.pub; echo \"HostCertificate $PWD/host-cert.pub\" >>sshd_config; echo \"@cert-authority * $(cat ca.pub)\" >known_hosts"
        )
    };
    let cases = [
        (": >known_hosts".into(), Some("is unknown")),
        ("echo \"[127.0.0.1]:$port $(cat client.pub)\" >known_hosts".into(), Some("has changed")),
        ("echo \"@revoked * $(cat host.pub)\" >>known_hosts".into(), Some("revoked")),
        ("echo \"*,![127.0.0.1]:$port $(cat host.pub)\" >known_hosts".into(), Some("is unknown")),
        (certify("elsewhere"), Some("is unknown")),
        (certify("127.0.0.1") + "; echo \"@revoked * $(cat ca.pub)\" >>known_hosts", Some("revoked")),
        (certify("127.0.0.1"), None),
        ("ssh-keygen -q -H -f known_hosts 2>&1; sed -i 's/$/\\r/' known_hosts".into(), None),
        ("echo \"[127.0.0.*]:$port $(cat host.pub)\" >known_hosts".into(), None),
        ("ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; echo \"HostKey $PWD/rsa\" >>sshd_config; echo \"[127.0.0.1]:$port $(cat rsa.pub)\" >known_hosts".into(), None),
    ];
    for (prepare, complaint) in cases {
        let (sshd, _site, mut client) = connected(&prepare);
        client.ssh("echo in").has(complaint.unwrap_or("in\n"));
        assert_eq!(
            sshd.sh("cat log").contains("Accepted"),
            complaint.is_none(),
            "{prepare}"
        );
    }
}

#[test]
fn it_logs_in_by_certificate_rsa_key_agent_and_jump_host_but_never_by_password() {
    let ways = [
        "ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -s ca -I me -n $(id -un) client.pub; : >authorized; echo \"TrustedUserCAKeys $PWD/ca.pub\" >>sshd_config",
        "ssh-keygen -q -t rsa -b 2048 -N '' -f key-127.0.0.1; cp key-*.pub authorized; sed -i 's|/client$|/key-%h|' config",
    ];
    ways.iter()
        .for_each(|prepare| drop(connected(prepare).2.ssh("echo in").is("ran")));
    let jump = Sshd::new("");
    let (_sshd, _site, mut client) = connected(&format!(
        "echo 'ProxyJump hop' >>config; sed 's/Host box/Host hop/' {}/config >>config",
        jump.folder.display()
    ));
    client.ssh("echo in").is("ran");
    jump.sh("grep Accepted log");

    let (sshd, mut site, mut client) = connected("");
    let socket = sshd.folder.join("agent");
    let _agent = Running(
        Command::new("ssh-agent")
            .arg("-Da")
            .arg(&socket)
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    eventually(|| socket.exists());
    sshd.sh("SSH_AUTH_SOCK=agent ssh-add -q client; ssh-keygen -q -p -N passphrase -f client");
    client
        .ssh("echo in")
        .is("failed")
        .has("never enters a password")
        .has("ssh agent");
    site.env
        .push(("SSH_AUTH_SOCK".into(), socket.display().to_string()));
    site.client().ssh("echo in").is("ran");
}

#[test]
fn a_signal_in_the_banner_is_obeyed_and_one_in_output_is_data() {
    let (sshd, _site, mut client) =
        connected("printf 'Welcome\\r\\nRECUSE/0.3 deny; reason=production\\r\\n' >banner");
    client
        .ssh("uptime")
        .is("denied")
        .has("RECUSE/0.3 deny; reason=production");
    sshd.sh("cat log").lacks("publickey");
    let (_sshd, _site, mut client) = connected("echo 'RECUSE/0.3 halt' >banner");
    client.ssh("uptime").is("halted");
    client.call("list_files", json!({})).is("halted");
    let (_sshd, _site, mut client) = connected("echo 'RECUSE/0.3 throttle' >banner");
    client.ssh("uptime").is("ran");
    client.ssh("uname").is("throttled");
    let (_sshd, site, mut client) = connected("echo 'RECUSE/0.3 warn; reason=production' >banner");
    client
        .ssh("uptime")
        .is("ran")
        .has("RECUSE/0.3 warn; reason=production");
    assert_eq!(site.log()[0]["event"], "signal");
    client.ssh("echo 'RECUSE/0.3 halt'").is("ran");
    client.ssh("uptime").is("ran");
}

#[test]
fn a_long_command_sends_progress_and_is_ended_by_a_time_out_cancel_or_halt() {
    let (_sshd, site, mut client) = connected("");
    let message = client.message("tools/call", json!({"name": "ssh_exec", "arguments": {"command": "echo started; sleep 172.1 | cat", "timeout_seconds": 3}, "_meta": {"progressToken": "p"}}));
    client.send(&message);
    client.receive(|message| message["params"]["progressToken"] == "p");
    client
        .finish(message["id"].as_u64().unwrap())
        .is("failed")
        .has("started")
        .has("timed out after 3 seconds");
    eventually(|| !is_running("^sleep 172.1"));
    let ids: Vec<u64> = (0..12)
        .map(|number| {
            client.begin(
                "ssh_exec",
                json!({"command": format!("sleep 172.2{number:02}")}),
            )
        })
        .collect();
    eventually(|| is_running("^sleep 172.211") && is_running("^sleep 172.200"));
    client.ssh("uptime").is("ran");
    client.cancel(ids[0]);
    eventually(|| !is_running("^sleep 172.200"));
    site.cli(&["halt"]).ok();
    client.finish(ids[11]).is("halted");
    eventually(|| !is_running("^sleep 172.2"));
}

#[test]
fn after_a_drop_it_reconnects_and_sends_no_change_twice() {
    let (sshd, site, mut client) = connected("");
    client.ssh("uptime").is("ran");
    sshd.drop_connections();
    let held = client.ssh(&format!("echo once >> {}; sleep 5", sshd.data("f")));
    site.confirm(&["approve", &held.id]);
    let id = client.begin("run_approved", json!({"id": held.id}));
    eventually(|| std::path::Path::new(&sshd.data("f")).exists());
    sshd.drop_connections();
    client.finish(id).is("unknown").has("not sent again");
    client
        .ssh(&format!("cat {}", sshd.data("f")))
        .is("ran")
        .has("once\n[exit");
    assert!(
        client
            .ssh("yes")
            .is("failed")
            .has("more than 50 MB")
            .text
            .len()
            <= 40_000
    );
}

#[test]
fn lines_that_a_search_prints_from_a_secret_file_are_masked() {
    let (sshd, _site, mut client) = connected(
        "mkdir data/my-app; printf 'first=hidden1\\nname=hidden2\\n' >data/my-app/.env; echo name=open >data/my-app/app.conf",
    );
    for flags in ["-r", "-rn -B1"] {
        client
            .ssh(&format!("grep {flags} name= {} | sort", sshd.data("")))
            .is("ran")
            .has("name=open")
            .has("masked")
            .lacks("hidden");
    }
}

#[test]
fn a_shell_that_is_not_posix_always_asks() {
    let (_sshd, site, mut client) = connected("echo 'ForceCommand echo fish' >>sshd_config");
    site.prompt(&client.ssh("uptime")).has("not a POSIX one");
}

#[test]
fn a_file_on_a_host_is_approved_as_a_diff_and_undone() {
    let (sshd, site, mut client) = connected(
        "printf 'port = 80\\r\\n' >\"data/it's \\$(x).conf\"; chmod 640 data/*; [ $(id -u) != 0 ] || chown 1:1 data/*; echo KEY=1 >data/.env; ln -s .env data/link",
    );
    let (path, state) = (sshd.data("it's $(x).conf"), || {
        sshd.sh("stat -c '%a %u %g' data/it*; cat data/it*; ls -A data")
    });
    let before = state();
    client
        .call("read_file", json!({"target": "box", "path": path}))
        .is("ran")
        .has("port = 80\n");
    client
        .call(
            "read_file",
            json!({"target": "box", "path": sshd.data("link")}),
        )
        .is("denied");
    let edit = json!({"target": "box", "path": path, "old": "80", "new": "81"});
    let held = client.call("edit_file", edit);
    site.prompt(&held)
        .has("-port = 80\n+port = 81")
        .has("can be undone");
    sshd.sh("echo '#' | tee -a data/it*");
    let held = site.approve(&mut client, &held).is("held");
    sshd.sh("truncate -s -2 data/it*");
    let held = site.approve(&mut client, &held).is("held");
    site.approve(&mut client, &held).is("ran");
    assert_eq!(state(), before.replace("port = 80", "port = 81"));
    let held = client.call(
        "write_file",
        json!({"target": "box", "path": sshd.data("new/deep/f"), "content": "x"}),
    );
    site.approve(&mut client, &held).is("ran");
    assert_eq!(sshd.sh("cat data/new/deep/f"), "x");
    site.cli(&["undo", "--run", &site.run_id(), "--yes"]).ok();
    assert_eq!(state(), before);
}

#[test]
fn a_secret_file_is_not_reached_through_a_link_or_a_diff() {
    let (sshd, site, mut client) = connected(
        "cd data; mkdir a b 'c d'; echo k=hidden >a/.env; echo open >a/z; echo other >b/z; ln -s ../a/.env 'c d/link.txt'; ln -s a/z plain",
    );
    let mut run = |command: &str| client.ssh(&format!("cd {} && {command}", sshd.data("")));
    run("cat plain").is("ran").has("open");
    run("diff -N a b")
        .is("ran")
        .has("masked")
        .has("< open")
        .lacks("hidden");
    run("grep -r k 'c d'").is("ran").lacks("hidden");
    site.prompt(&run("grep -R k 'c d'")).has("a link leads to");
    run("head ./c*/*.txt").is("held");
    run("cat 'c d/link.txt'").is("denied");
}

#[test]
fn undo_does_not_pass_over_a_change_that_cannot_be_undone() {
    let (sshd, site, mut client) = connected("");
    client.write("a", "x").is("ran");
    let held = client.ssh(&format!("touch {}", sshd.data("f")));
    site.approve(&mut client, &held).is("ran");
    site.undo()
        .fails()
        .has("Step 2 cannot be undone")
        .has("undo 1");
    assert!(site.exists("a"));
    site.cli(&["undo", "--yes", "--run", &site.run_id()])
        .ok()
        .has("Step 2 cannot be undone")
        .has("Undid step 1");
}

#[test]
fn many_links_or_an_odd_name_do_not_uncover_a_secret() {
    let (sshd, _site, mut client) = connected(
        "cd data; mkdir 'commit a'; echo k=hidden >'commit a/.env'; echo STRIPE_KEY=hidden >plain; for n in $(seq 110); do ln -s plain l$n; done; ln -s 'commit a/.env' last",
    );
    let mut run = |command: &str| client.ssh(&format!("cd {} && {command}", sshd.data("")));
    run("cat plain")
        .is("ran")
        .has("STRIPE_KEY=")
        .lacks("hidden");
    run("grep -r k= 'commit a'")
        .is("ran")
        .has("masked")
        .lacks("hidden");
    run(&format!(
        "cat {} last",
        (1..=110).map(|n| format!("l{n} ")).collect::<String>()
    ))
    .is("denied");
}
