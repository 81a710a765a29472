//! Times each feature through the interface that users call, at one size and at ten times that.
//!
//! `scripts/lab cargo bench -- [WORD]` runs the groups whose name holds the word. With `SRT` naming the program of
//! `@anthropic-ai/sandbox-runtime`, the sandbox group times that too.

#![allow(
    dead_code,
    unused_imports,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "it shares the tests' helpers"
)]

#[path = "../tests/it/support/mod.rs"]
mod support;

use std::io::Write;
use std::time::Instant;

use support::services::{Database, Namespace, Sshd};
use support::*;

fn time<T>(name: &str, rounds: usize, mut work: impl FnMut() -> T) {
    let mut times: Vec<f64> = (0..rounds)
        .map(|_| (Instant::now(), work()).0.elapsed().as_secs_f64() * 1000.0)
        .collect();
    times.sort_by(f64::total_cmp);
    println!("{name:<56}{:>10.2} ms", times[rounds / 2]);
}

fn memory(client: &Client) {
    println!(
        "  peak memory {} kB",
        peak_kilobytes(client.process.0.id()).unwrap()
    );
}

fn peak_memory_of(mut command: std::process::Command) {
    let (mut child, mut peak) = (
        command.stdout(std::process::Stdio::null()).spawn().unwrap(),
        None,
    );
    while child.try_wait().unwrap().is_none() {
        peak = peak_kilobytes(child.id()).or(peak);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    println!("  peak memory of the next: {} kB", peak.unwrap_or_default());
}

fn fill(site: &Site, folder: &str, files: usize, per_folder: usize) {
    (0..files.div_ceil(per_folder)).for_each(|number| {
        std::fs::create_dir_all(site.workspace.join(format!("{folder}/{number}"))).unwrap()
    });
    (0..files).for_each(|number| {
        drop(
            std::fs::File::create(
                site.workspace
                    .join(format!("{folder}/{}/file{number}.txt", number / per_folder)),
            )
            .unwrap(),
        )
    });
}

fn lines_of(kilobytes: usize) -> String {
    (0..kilobytes * 25)
        .map(|number| format!("line {number:>8} of forty characters total\n"))
        .collect()
}

fn changes() {
    let (site, mut rounds) = (Site::new(UNLIMITED), 0..);
    for kilobytes in [2, 6000, 60_000] {
        let (content, mut client) = (lines_of(kilobytes) + "version", site.client());
        site.write("f", &content).write("AGENTS.md", &content);
        time(&format!("edit_file, {kilobytes} KB"), 9, || {
            client.edit("f", "version", "version ").is("ran")
        });
        for (what, old, all) in [
            ("one place", "version", false),
            ("every tenth line", "0 of", true),
        ] {
            time(
                &format!("preview of an edit in {what}, {kilobytes} KB"),
                3,
                || {
                    let new = rounds.next().unwrap().to_string();
                    client
                        .call(
                            "edit_file",
                            json!({"path": "AGENTS.md", "old": old, "new": new, "all": all}),
                        )
                        .is("held")
                },
            );
        }
        time(&format!("undo of an edit, {kilobytes} KB"), 1, || {
            peak_memory_of(site.command(&["undo", "--yes"]))
        });
        memory(&client);
    }
    for kilobytes in [2, 1000, 10_000] {
        let (content, mut client) = (lines_of(kilobytes), site.client());
        for (name, path, outcome) in [
            ("write_file", "f", "ran"),
            ("preview of a write", "CLAUDE.md", "held"),
        ] {
            time(&format!("{name}, {kilobytes} KB"), 5, || {
                client
                    .write(path, &format!("{content}{}", rounds.next().unwrap()))
                    .is(outcome)
            });
        }
        memory(&client);
        let (line, mut client) = (content.replace('\n', " "), site.client());
        time(
            &format!("preview of a write of one line, {kilobytes} KB"),
            5,
            || {
                client
                    .write("CLAUDE.md", &format!("{line}{}", rounds.next().unwrap()))
                    .is("held")
            },
        );
        memory(&client);
        let (web, token) = (site.web(&[]), site.token(&format!("writer-{kilobytes}")));
        time(&format!("write_file over HTTP, {kilobytes} KB"), 5, || {
            let arguments =
                json!({"path": "f", "content": format!("{content}{}", rounds.next().unwrap())});
            http::call(&web.address, &token, "write_file", arguments).is("ran")
        });
        println!(
            "  peak memory {} kB",
            peak_kilobytes(web.process.0.id()).unwrap()
        );
    }
}

fn trees() {
    for files in [19_000, 190_000] {
        let (site, mut held) = (Site::new(UNLIMITED), None);
        let mut client = site.client();
        fill(&site, "old", files, 100);
        time(&format!("move_file, {files} files"), 1, || {
            client.rename("old", "tree").is("ran")
        });
        time(&format!("preview of a delete, {files} files"), 1, || {
            held = Some(client.delete("tree"))
        });
        time(&format!("approve and delete, {files} files"), 1, || {
            site.approve(&mut client, held.as_ref().unwrap()).is("ran")
        });
        memory(&client);
        time(&format!("undo, {files} files"), 1, || {
            peak_memory_of(site.command(&["undo", "--yes"]))
        });
    }
}

fn large_files() {
    let site = Site::new(UNLIMITED);
    let (mut client, mut file) = (
        site.client(),
        std::fs::File::create(site.workspace.join("log")).unwrap(),
    );
    let block = "a log line of fifty characters, give or take one.\n".repeat(20_000);
    for (megabytes, more) in [(500, 500), (5000, 4500)] {
        (0..more).for_each(|_| file.write_all(block.as_bytes()).unwrap());
        time(&format!("tail of a file of {megabytes} MB"), 9, || {
            client
                .call("read_file", json!({"path": "log", "offset": -100}))
                .is("ran")
        });
    }
    file.set_len(0).unwrap();
    for files in [100_000, 1_000_000] {
        fill(&site, &format!("flat{files}"), files, files);
        time(&format!("list_files, a folder of {files} files"), 3, || {
            client
                .call("list_files", json!({"path": format!("flat{files}/0")}))
                .is("ran")
        });
    }
    memory(&client);
}

fn sandbox() {
    let site = Site::new(UNLIMITED);
    let mut client = site.client();
    time("run_command true", 41, || client.run("true").is("ran"));
    if let Ok(srt) = std::env::var("SRT") {
        time("srt true", 11, || site.sh(&format!("exec {srt} true")));
    }
    site.write("app/.env", "KEY=swordfish");
    fill(&site, "tree", 100_000, 100);
    time("run_command true, 100000 files", 11, || {
        client.run("cat app/.env").lacks("swordfish")
    });
    time("one walk of those (find)", 11, || {
        site.sh("exec find . -name nothing")
    });
    for files in [5000, 50_000] {
        let site = Site::new(UNLIMITED);
        fill(&site, "tree", files, 100);
        let mut client = site.client();
        time(&format!("a command that copies {files} files"), 1, || {
            client.run("cp -r tree copy").is("ran")
        });
        time(&format!("a command that changes {files} files"), 1, || {
            client.run("truncate -s 1 copy/*/*").is("ran")
        });
        memory(&client);
        for command in ["rm -r copy", "rm tree/*/*"] {
            let mut held = None;
            time(&format!("`{command}` held, {files} files"), 1, || {
                held = Some(client.run(command).is("held"))
            });
            time("approve and apply it", 1, || {
                site.approve(&mut client, held.as_ref().unwrap()).is("ran")
            });
            memory(&client);
        }
        site.sh(&format!(
            "mkdir hashed; cd hashed; od -vAn -N{} -tx8 /dev/urandom | tr -d ' ' | xargs touch",
            files * 16
        ));
        let mut client = site.client();
        time(
            &format!("`rm` of {files} random names in one folder, held and applied"),
            1,
            || {
                let held = client.run("cd hashed; ls | xargs rm");
                site.approve(&mut client, &held).is("ran")
            },
        );
        memory(&client);
    }
}

fn audit() {
    let site = Site::new(UNLIMITED);
    let mut client = site.write("f", "x").client();
    for (records, more) in [(100_000, 100_000), (1_000_000, 900_000)] {
        (0..more).for_each(|_| drop(client.read("f")));
        for words in [
            &["log"][..],
            &["log", "--outcome", "denied"],
            &["review"],
            &["verify"],
        ] {
            time(
                &format!("{}, {records} records", words.join(" ")),
                1,
                || peak_memory_of(site.command(words)),
            );
        }
    }
    memory(&client);
    let (web, token, key) = (
        site.web(&[]),
        site.token("bench"),
        site.cli(&["console", "--link"]).ok(),
    );
    let key = format!("Bearer {}", key.trim().split("key=").nth(1).unwrap());
    time("read_file over HTTP, a new connection each", 501, || {
        http::call(&web.address, &token, "read_file", json!({"path": "f"})).is("ran")
    });
    for view in ["", "?agent=tester"] {
        time(&format!("console view{view}, on that log"), 11, || {
            assert_eq!(
                http::request(
                    &web.address,
                    &format!("GET /console/view{view}"),
                    &[("Authorization", &key)],
                    ""
                )
                .0,
                200
            )
        });
    }
}

fn check() {
    let site = Site::new("");
    time("check, one call", 21, || {
        site.cli(&["check", "ssh_exec", r#"{"command": "df -h | sort"}"#])
            .ok()
    });
    let lines: String = std::fs::read_to_string(format!("{REPOSITORY}/tests/cases/shell.reads"))
        .unwrap()
        .lines()
        .map(|line| {
            format!(
                "{}\n",
                json!({"tool": "ssh_exec", "arguments": {"command": line}})
            )
        })
        .collect();
    let input = lines.repeat(10_000 / lines.lines().count() + 1);
    time("check, 10000 shell lines", 3, || {
        run(&mut site.command(&["check"]), &input).ok()
    });
    let mut client = site.client();
    let call = json!({"name": "write_file", "arguments": {"path": "f", "content": "x".repeat(20_000_000)}});
    let message = client.message("tools/call", call);
    let line = message.to_string() + "\n";
    time("refusing 20 MB of content", 3, || {
        client
            .input
            .as_mut()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
        client.finish(message["id"].as_u64().unwrap()).is("failed")
    });
    for (tool, argument, opener) in [("ssh_exec", "command", "$("), ("sql_query", "sql", "(")] {
        let call = json!({argument: opener.repeat(40_000)}).to_string();
        time(&format!("check {tool}, 40000 open brackets"), 3, || {
            site.cli(&["check", tool, &call]).ok().lacks("allow")
        });
    }
}

fn sql() {
    let database = Database::new(
        "create table big as select n as id, md5(n::text) from generate_series(1, 10000000) n; create table t (id int primary key, v text); insert into t select * from big limit 500000; analyze",
    );
    let site = Site::new(&format!("{UNLIMITED}{}", database.policy()));
    let mut client = site.client();
    time("sql_query, a result of ten million rows", 11, || {
        client.sql("select * from big").is("ran")
    });
    memory(&client);
    for rows in [10_000, 100_000, 500_000] {
        let mut held = None;
        time(&format!("preview of an UPDATE, {rows} rows"), 1, || {
            held = Some(client.sql(&format!("update t set v = 'x' where id <= {rows}")))
        });
        time(&format!("approve and update, {rows} rows"), 1, || {
            site.approve(&mut client, held.as_ref().unwrap()).is("ran")
        });
        memory(&client);
        if rows <= 100_000 {
            time(&format!("undo, {rows} rows"), 1, || {
                peak_memory_of(site.command(&["undo", "--yes"]))
            });
        }
    }
}

fn remote() {
    let (sshd, namespace) = (Sshd::new(""), Namespace::new(""));
    let site = namespace.site(&format!("{UNLIMITED}{}", sshd.policy()));
    let mut client = site.client();
    time("ssh_exec, endless output", 3, || {
        client.ssh("yes").is("failed")
    });
    for kilobytes in [1500, 15_000] {
        let (path, mut held) = (sshd.data("f"), None);
        std::fs::write(&path, lines_of(kilobytes) + "version").unwrap();
        let edit = json!({"target": "box", "path": path, "old": "version", "new": "edition"});
        time(
            &format!("preview of an edit on a host, {kilobytes} KB"),
            1,
            || held = Some(client.call("edit_file", edit.clone()).is("held")),
        );
        time("approve and edit", 1, || {
            site.approve(&mut client, held.as_ref().unwrap()).is("ran")
        });
        memory(&client);
    }
    for (pods, numbers) in [(500, 0..500), (5000, 500..5000)] {
        namespace.feed("create -f -", &numbers.map(|number| format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: p{number}}}, spec: {{containers: [{{name: a, image: a}}]}}}}\n")).collect::<String>());
        for line in [
            "get pods",
            "get pods -o yaml",
            "get pods --sort-by=.metadata.uid",
            "get pods -o jsonpath={..image}",
            "get pods -o jsonpath={.items[*]}",
            "get pods -o jsonpath={.items[*].metadata.name}",
        ] {
            time(&format!("{line:.38}, {pods} pods"), 3, || {
                client.kubectl(line).is("ran")
            });
        }
        memory(&client);
    }
}

fn round_trips() {
    println!("| Call | Round trips | The first of its kind |\n| --- | ---: | ---: |");
    for (name, first, later) in slow_link::sql_round_trips() {
        println!("| {name} | {later} | {first} |");
    }
}

fn slow_link() {
    let (ours, theirs) = (Namespace::new(""), Namespace::new(""));
    let server = services::lab("LAB_KUBE_URL");
    let link = slow_link::SlowLink::to(server.rsplit(':').next().unwrap().parse().unwrap());
    let sites = [&ours, &theirs].map(|namespace| namespace.site(""));
    for round in ["new", "changed"] {
        let object = |n: usize| match n % 3 {
            0 => format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{n}}}, data: {{a: {round}}}}}\n---\n"
            ),
            1 => format!(
                "{{apiVersion: v1, kind: Service, metadata: {{name: s{n}}}, spec: {{clusterIP: None, selector: {{a: {round}}}}}}}\n---\n"
            ),
            _ => format!(
                "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d{n}}}, spec: {{replicas: 0, selector: {{matchLabels: {{a: b}}}}, template: {{metadata: {{labels: {{a: b}}}}, spec: {{containers: [{{name: a, image: {round}}}]}}}}}}}}\n---\n"
            ),
        };
        for (site, namespace) in sites.iter().zip([&ours, &theirs]) {
            site.write(
                "../kubeconfig",
                namespace
                    .kubeconfig()
                    .replace(&server, &format!("https://127.0.0.1:{}", link.port)),
            );
            site.write("all.yaml", (0..45).map(object).collect::<String>());
        }
        let mut client = sites[0].client();
        time(
            &format!("apply, connect and preview, 45 {round} objects"),
            1,
            || {
                let held = client.kubectl("apply -f all.yaml");
                sites[0].approve(&mut client, &held).is("ran")
            },
        );
        time("  kubectl apply --server-side", 1, || {
            sites[1].sh("kubectl --kubeconfig ../kubeconfig --cache-dir ../cache apply --server-side -f all.yaml")
        });
    }
    println!(
        "an edit on a host, with its preview: {} round trips",
        slow_link::remote_edit_round_trips()
    );
}

fn main() {
    let word = std::env::args()
        .skip(1)
        .find(|word| !word.starts_with('-'))
        .unwrap_or_default();
    let groups: [(&str, fn()); 10] = [
        ("changes", changes),
        ("trees", trees),
        ("large-files", large_files),
        ("sandbox", sandbox),
        ("audit", audit),
        ("check", check),
        ("slow-link-sql", round_trips),
        ("slow-link-remote", slow_link),
        ("sql", sql),
        ("remote", remote),
    ];
    groups
        .iter()
        .filter(|(name, _)| name.contains(&word))
        .for_each(|(_, group)| group());
}
