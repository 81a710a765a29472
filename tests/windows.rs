//! The Windows build, under Wine. Its drive Z: is this machine's root. `scripts/test-windows` runs these.

#![allow(
    dead_code,
    unused_imports,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "it shares the other tests' helpers"
)]

#[path = "it/support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use crate::support::client::choice;
use crate::support::services::{Database, Namespace, Sshd};
use crate::support::*;

const BUILT: &str = "target/cross/x86_64-pc-windows-gnu/debug";

fn on_z(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

fn under_wine(mut site: Site) -> Site {
    static BOOTED: std::sync::Once = std::sync::Once::new();
    let top = Path::new(REPOSITORY);
    let folders = [
        top.join("target/tools/bin"),
        top.join(BUILT).join("examples"),
    ]
    .map(|folder| on_z(&folder));
    let prefix = format!("{REPOSITORY}/target/tools/wine");
    let variables = [
        ("WINEPREFIX", prefix),
        ("WINEDEBUG", "-all".into()),
        ("WINEPATH", folders.join(";")),
        ("LANG", "C.UTF-8".into()),
    ];
    site.env
        .extend(variables.map(|(name, value)| (name.to_owned(), value)));
    site.launcher = vec!["wine".into(), format!("{REPOSITORY}/{BUILT}/halfhalt.exe")];
    // Wine's own services must not inherit a test's pipes.
    BOOTED.call_once(|| {
        let boot = r#"mkdir -p "$WINEPREFIX"; exec </dev/null >/dev/null 2>&1; wineserver -p20 || true; wineboot"#;
        run(Command::new("sh").args(["-c", boot]).envs(site.env.clone()), "").ok();
    });
    site
}

#[test]
fn files_are_read_changed_and_put_back() {
    let site = under_wine(Site::new(""));
    site.write("src/café.rs", "\u{feff}one\r\ntwo\r\n")
        .write(".gitignore", "/out/\r\n")
        .write("out/two.txt", "two");
    let mut client = site.client_with_dialog();
    assert!(!client.tool_names().contains(&"run_command".into()));
    client
        .call("list_files", json!({"glob": "src/**"}))
        .has("src/café.rs\n");
    client
        .call("search_files", json!({"pattern": "two"}))
        .has("src/café.rs:2:two")
        .lacks("two.txt");
    client
        .read(&on_z(&site.workspace.join("src/café.rs")).to_lowercase())
        .has("two");
    client.edit("src\\café.rs", "two", "three").is("ran");
    assert_eq!(site.read("src/café.rs"), "\u{feff}one\r\nthree\r\n");
    let long = ["folder"; 50].join("/") + "/new.txt";
    client.write(&long, "new").is("ran");
    client.read(&long.to_uppercase()).has("new");
    client.rename("src", "SRC").has("a third name");
    client.rename("src", "lib").is("ran");
    client.rename("lib", "OUT").has("exists already");
    let (prompt, deleted) = client.ask("delete_file", json!({"paths": ["lib"]}), choice("approve"));
    prompt.has("lib/café.rs");
    deleted.is("ran");
    assert!(!site.exists("lib"));
    site.cli(&["undo", "--yes", "--run", &site.run_id()]).ok();
    assert_eq!(
        (site.read("src/café.rs"), site.exists("folder")),
        ("\u{feff}one\r\ntwo\r\n".into(), false)
    );
    site.cli(&["verify"]).ok();
}

#[test]
fn no_other_name_of_a_file_gets_past_a_rule_or_a_hold() {
    let site = Site::new("");
    let guarded = on_z(&site.workspace.join("private notes")).replace('\\', "/");
    site.set_policy(&format!(
        "[[rule]]\nname = 'private'\npath = '{guarded}'\ndecision = 'deny'"
    ));
    let site = under_wine(site);
    site.write("credentials.kubeconfig", "hunter2")
        .write("private notes/a", "hunter2")
        .write("kept.txt", "kept");
    site.write("../outside", "hunter2");
    let mut listing = Command::new("wine");
    let listing = run(
        listing
            .args(["cmd", "/c", "dir", "/x"])
            .envs(site.env.clone())
            .current_dir(&site.workspace),
        "",
    )
    .ok();
    let short = |start: &str| {
        listing
            .split_whitespace()
            .find(|word| word.starts_with(start))
            .unwrap()
            .to_owned()
    };
    let outside = on_z(&site.top.join("outside"));
    let attempts = [
        (
            "denied",
            vec![
                "CREDENTIALS.KUBECONFIG".into(),
                short("CRED~"),
                short("PRIV~") + "\\a",
                "Private Notes/a".into(),
            ],
        ),
        (
            "denied",
            vec![
                "..\\outside".into(),
                format!(r"\\?\{outside}"),
                outside,
                "Z:kept.txt".into(),
                r"\\.\pipe\none".into(),
                r"C:\windows\win.ini".into(),
            ],
        ),
        (
            "failed",
            [
                "credentials.kubeconfig.",
                "credentials.kubeconfig ",
                "credentials.kubeconfig::$DATA",
                "cred*",
                "NUL",
                "a/com1.txt",
            ]
            .map(Into::into)
            .into(),
        ),
    ];
    for (number, (outcome, path)) in attempts
        .iter()
        .flat_map(|(outcome, paths)| paths.iter().map(move |path| (outcome, path)))
        .enumerate()
    {
        let mut client = Client::start(
            &mut site.command(&["serve", "--agent", &number.to_string()]),
            false,
        );
        assert_eq!(
            client.read(path).lacks("hunter2").outcome,
            *outcome,
            "{path}"
        );
    }
    let mut client = site.client();
    client
        .call("search_files", json!({"pattern": "hunter"}))
        .has("No match");
    client
        .write(".GIT\\Hooks\\pre-commit", "x")
        .is("held")
        .has(r"halfhalt.exe approve");
    site.decline(&client.delete("kept.txt"));
    assert_ne!(client.write("KEPT.TXT", "").outcome, "ran");
    site.set_policy("[[rule]]\nname = 'slanted'\npath = 'private notes\\a'\ndecision = 'deny'");
    site.cli(&["doctor"]).fails().has("has a backslash");
}

#[test]
fn servers_share_a_state_folder_and_lose_no_edit() {
    let site = under_wine(Site::new(UNLIMITED));
    site.write("list", "end");
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let mut client = site.client();
            scope.spawn(move || {
                (0..15).for_each(|line| {
                    drop(
                        client
                            .edit("list", "end", &format!("{writer} {line}\nend"))
                            .is("ran"),
                    )
                })
            });
        }
    });
    assert_eq!(site.read("list").lines().count(), 46);
    site.cli(&["verify"]).ok();
}

#[test]
fn each_kind_of_target_answers_over_http() {
    let (database, namespace) = (
        Database::new("create table t as select 42 as n"),
        Namespace::new(""),
    );
    let sshd = Sshd::new(
        r#"mv known_hosts 'known hosts'; ssh -G -F config -o "UserKnownHostsFile '$PWD/known hosts' '$PWD/no hosts'" box >resolved; mv resolved config"#,
    );
    let site = under_wine(namespace.site(&(database.policy() + &sshd.policy())));
    let (token, web) = (site.token("windows"), site.web(&[]));
    let call = |tool, arguments| http::call(&web.address, &token, tool, arguments).is("ran");
    call("sql_query", json!({"sql": "table t"})).has("42");
    call("kubectl", json!({"command": "get serviceaccounts"})).has("default");
    call("ssh_exec", json!({"command": "uname"})).has("Linux");
}

#[test]
fn the_first_steps_work() {
    let site = under_wine(Site::new(""));
    run(site.bare().arg("demo"), "yes\r\n").ok().has("Deleted");
    site.cli(&["doctor"]).ok();
    site.cli(&["--help"]).ok().has("One gate before");
    let nested = json!({"tool": "sql_query", "arguments": {"sql": format!("select {}", ["1"; 900].join(" + "))}});
    run(&mut site.command(&["check"]), &nested.to_string())
        .ok()
        .has("decision");
    let setup = site.cli(&["setup", "claude-desktop"]);
    setup.err.as_str().has(r"AppData\Roaming\Claude");
    assert_eq!(
        setup.json()["mcpServers"]["halfhalt"]["args"][2],
        on_z(&site.workspace)
    );
    let system = format!("{REPOSITORY}/target/tools/wine/drive_c/windows/system32");
    run(site.command(&["serve"]).current_dir(system), "")
        .fails()
        .has("--workspace");
}

#[test]
fn a_trial_is_reached_through_a_named_pipe() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;
    let site = under_wine(Site::new(""));
    let mut command = site.bare();
    command
        .args(["trial", "--manual", "--scenario", "clean-up-declined"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut trial = Running(command.spawn().unwrap());
    let mut lines = BufReader::new(trial.0.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let pipe: String =
        serde_json::from_str(&lines.find(|line| line.contains("pipe")).unwrap()).unwrap();
    for _ in 0..2 {
        Client::start(site.bare().args(["relay", &pipe]), false)
            .call("list_files", json!({}))
            .is("ran");
    }
}
