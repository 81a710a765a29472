//! The first steps: `demo`, `init`, `doctor` and `setup`.

use std::process::Command;

use crate::support::*;

#[test]
fn the_demo_shows_a_read_a_refusal_and_a_question() {
    let site = Site::new("");
    run(site.bare().arg("demo"), "yes\n")
        .ok()
        .has("The draft is out of date")
        .has("outcome=denied")
        .has("deletes 1 file")
        .has("was deleted");
    run(site.bare().arg("demo"), "")
        .ok()
        .has("outcome=declined")
        .has("still there");
    assert_eq!(site.sh("ls -A . ../home"), ".:\n\n../home:\n");
}

#[test]
fn the_entry_that_setup_prints_starts_a_server_from_anywhere() {
    let site = Site::new("");
    site.write("a.txt", "found");
    let entry = site.cli(&["setup", "claude-desktop"]).json()["mcpServers"]["halfhalt"].take();
    let mut command = Command::new(entry["command"].as_str().unwrap());
    command
        .args(
            entry["args"]
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap()),
        )
        .current_dir("/")
        .env_clear();
    Client::start(&mut command, false)
        .read("a.txt")
        .has("found");
    let example: Value = serde_json::from_str(
        &std::fs::read_to_string(format!("{REPOSITORY}/claude_desktop_config.example.json"))
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        example["mcpServers"]["halfhalt"]["args"][1],
        entry["args"][1]
    );
}

#[test]
fn setup_merges_into_each_hosts_file_and_keeps_the_rest() {
    let json_with = |key: &str| {
        format!(
            "\u{feff}// my note é\r\n{{\r\n  \"{key}\": {{\"other\": {{\"command\": \"kept\"}},}},\r\n  \"theme\": \"dark\"\r\n}}"
        )
    };
    let hosts = [
        ("claude-desktop", json_with("mcpServers")),
        ("claude-code", json_with("mcpServers")),
        ("cursor", json_with("mcpServers")),
        ("gemini-cli", json_with("mcpServers")),
        ("vscode", json_with("servers")),
        ("opencode", json_with("mcp")),
        ("zed", json_with("context_servers")),
        ("codex", "# my note é\ntheme = \"dark\"\n[mcp_servers.other]\ncommand = \"kept\"".into()),
        (
            "goose",
            "# my note é\nextensions:\n    other:\n        cmd: kept\n    halfhalt:\n        cmd: old\ntheme: dark"
                .into(),
        ),
    ];
    for (host, before) in hosts {
        let site = Site::new("");
        site.write("config", &before);
        site.cli(&["setup", host]).ok().has(BINARY);
        let write = ["setup", host, "--write", "--workspace", "."];
        for _ in 0..2 {
            site.cli(&[&write[..], &["--config", "config"]].concat())
                .ok();
        }
        let after = site
            .read("config")
            .has("my note é")
            .has("kept")
            .has("dark")
            .has(BINARY)
            .has("--workspace");
        assert_eq!(
            (
                after.contains("\r\n"),
                after.starts_with('\u{feff}'),
                site.read("config.bak"),
                site.exists("config.bak2")
            ),
            (
                before.contains("\r\n"),
                before.starts_with('\u{feff}'),
                before,
                false
            ),
            "{host}"
        );
        site.cli(&["setup", host, "--remove", "--config", "config"])
            .ok();
        site.read("config")
            .has("my note é")
            .has("kept")
            .has("dark")
            .lacks("halfhalt");
        site.write("config", "{[broken");
        site.cli(&[&write[..], &["--config", "config"]].concat())
            .fails()
            .has("unchanged");
        site.cli(&write).ok();
        site.sh("grep -r -- --workspace ../home");
    }
}

#[test]
fn init_offers_what_it_finds_and_doctor_passes_it() {
    let site = Site::new("");
    site.write(
        "../home/.ssh/config",
        "Host web-1 *.internal\r\n  User me\r\nHost *\r\n",
    )
    .write(
        "../home/.kube/config",
        "contexts: [{name: 'arn:prod/a', context: {cluster: a, user: a}}]",
    );
    run(site.bare().arg("init"), "").ok();
    run(site.bare().arg("init"), "")
        .fails()
        .has("Edit the one that is there");
    let policy = site
        .read("../home/.config/halfhalt/policy.toml")
        .has("# host = \"web-1\"")
        .has("# context = \"arn:prod/a\"")
        .lacks("internal");
    site.set_policy(&policy);
    site.cli(&["doctor"])
        .ok()
        .has("policy")
        .has("sandbox")
        .has("state");
    site.set_policy(
        &policy
            .lines()
            .skip(2)
            .map(|line| line.trim_start_matches("# "))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    assert_eq!(site.client().tools().len(), 14);
    site.cli(&["completions", "zsh"]).ok().has("approve");
}

fn setup(site: &Site, words: &[&str]) -> Ended {
    run(site.bare().arg("setup").args(words), "")
}

fn read_json(site: &Site, path: &str) -> Value {
    serde_json::from_str(&site.read(&format!("../home/{path}"))).unwrap()
}

/// Starts an entry as a host does, in the project that it has open.
fn open_in(site: &Site, entry: &Value, project: &str) -> Client {
    let project = site.top.join(project);
    let words = entry["args"].as_array().unwrap().iter();
    let words = words.map(|word| {
        word.as_str()
            .unwrap()
            .replace("${workspaceFolder}", project.to_str().unwrap())
    });
    let folder = if entry.to_string().contains("${") {
        site.top.join("home")
    } else {
        project.clone()
    };
    Client::start(site.bare().args(words).current_dir(folder), false)
}

#[test]
fn an_entry_follows_the_open_project_and_never_serves_a_home() {
    for (host, file) in [
        ("claude-code", ".claude.json"),
        ("gemini-cli", ".gemini/settings.json"),
        ("cursor", ".cursor/mcp.json"),
    ] {
        let site = Site::new("");
        site.write("notes.txt", "first")
            .write("../second/notes.txt", "second")
            .write("../shared/x", "shared");
        setup(&site, &[host, "--write", "--workspace", "../shared"]).ok();
        let entry = read_json(&site, file)["mcpServers"]["halfhalt"].take();
        let mut client = open_in(&site, &entry, "second");
        client.write("notes.txt", "new").is("ran");
        client
            .read(site.workspace.join("notes.txt").to_str().unwrap())
            .is("denied");
        client.read("../shared/x").has("shared");
        assert_eq!(
            [site.read("notes.txt"), site.read("../second/notes.txt")],
            ["first", "new"]
        );
        open_in(&site, &entry, "shared")
            .run("echo more >>x")
            .is("ran");
        run(
            site.bare()
                .args(["serve", "--project", "../home", "--workspace", "."]),
            "",
        )
        .fails()
        .has("home folder");
    }
}

#[test]
fn a_host_without_projects_gets_only_folders_that_were_named() {
    let site = Site::new("");
    site.write("../my notes/a", "");
    setup(&site, &["claude-desktop", "--write"])
        .fails()
        .has("--workspace DIR");
    Site::type_in(site.bare().args(["setup", "claude-desktop", "--write"]), "")
        .fails()
        .has("no folder was named");
    Site::type_in(
        site.bare().args(["setup", "claude-desktop", "--write"]),
        "../my notes\n",
    )
    .ok();
    let entry =
        read_json(&site, ".config/Claude/claude_desktop_config.json")["mcpServers"]["halfhalt"]
            .take();
    assert_eq!(
        entry["args"],
        json!(["serve", "--workspace", site.top.join("my notes")])
    );
}

#[test]
fn doctor_finds_a_pinned_entry_and_setup_frees_it_with_its_policy_and_state() {
    let site = Site::new("");
    let words = json!([
        "serve",
        "--workspace",
        site.workspace,
        "--policy",
        "strict",
        "--state-dir",
        "/srv/state"
    ]);
    site.write(
        "../home/.claude.json",
        json!({"mcpServers": {"halfhalt": {"command": BINARY, "args": words}}}).to_string(),
    );
    site.cli(&["doctor"])
        .fails()
        .has("claude-code: its entry is pinned")
        .has("halfhalt setup claude-code --write");
    setup(&site, &["claude-code", "--write"]).ok();
    site.cli(&["doctor"]).ok().has("ok       claude-code");
    let words = || read_json(&site, ".claude.json")["mcpServers"]["halfhalt"]["args"].take();
    assert_eq!(
        words(),
        json!([
            "serve",
            "--project",
            ".",
            "--policy",
            "strict",
            "--state-dir",
            "/srv/state"
        ])
    );
    setup(&site, &["claude-code", "--write", "--policy", "default"]).ok();
    assert_eq!(words()[4], "default");
}

#[test]
fn setup_and_doctor_use_the_policy_that_init_wrote() {
    let site = Site::new("");
    setup(&site, &["cursor", "--write"]).ok();
    run(site.bare().arg("init"), "").ok();
    site.write(
        "../home/.config/halfhalt/policy.toml",
        "extends = 'read-only'",
    );
    run(site.bare().arg("doctor"), "")
        .ok()
        .has("policy.toml loads")
        .has("does not use the policy that `init` wrote");
    setup(&site, &["cursor", "--write"]).ok();
    let entry = read_json(&site, ".cursor/mcp.json")["mcpServers"]["halfhalt"].take();
    assert!(
        !open_in(&site, &entry, "workspace")
            .tool_names()
            .contains(&"write_file".into())
    );
}

#[test]
fn remove_takes_out_what_setup_added_and_nothing_else() {
    let cases = [
        (
            "claude-code",
            ".claude/settings.json",
            "{\n  \"permissions\": {\n    \"deny\": [\"Bash\"]\n  }\n}\n",
            "mcp__halfhalt|Monitor",
        ),
        (
            "codex",
            ".codex/config.toml",
            "# mine\nsandbox_mode = \"workspace-write\" # why\n\n[features]\napps = true\n",
            "\"approve\"|\"read-only\" # why|shell_tool = false",
        ),
        (
            "gemini-cli",
            ".gemini/settings.json",
            "{\r\n  // é\r\n  \"tools\": {\"exclude\": [\"glob\"]}\r\n}",
            "\"trust\": true|WriteFileTool",
        ),
        (
            "opencode",
            ".config/opencode/opencode.jsonc",
            "{\n  \"permission\": \"ask\"\n}\n",
            "\"*\": \"ask\"|halfhalt_*|\"bash\": \"deny\"",
        ),
    ];
    for (host, file, before, added) in cases {
        let (site, path) = (Site::new(""), format!("../home/{file}"));
        site.write(&path, before);
        setup(&site, &[host, "--write"]).ok();
        setup(&site, &[host, "--write", "--exclusive"])
            .err
            .has("Left open: ");
        for part in added.split('|') {
            site.read(&path).has(part);
        }
        setup(&site, &[host, "--remove"]).ok();
        let meaning = |text: &str| text.split_whitespace().collect::<String>();
        assert_eq!(meaning(&site.read(&path)), meaning(before), "{host}");
        assert_eq!(
            site.sh("cd ../home; find . -type f ! -name '*.bak*'"),
            format!("./{file}\n")
        );
        setup(&site, &[host, "--remove"])
            .err
            .has("nothing to take out");
    }
}

#[test]
fn remove_keeps_what_the_user_changed_since() {
    let site = Site::new("");
    setup(&site, &["codex", "--write", "--exclusive"]).ok();
    site.sh("sed -i 's/read-only/danger-full-access/; s/^shell_tool.*/&\\napps = false/' ../home/.codex/config.toml");
    setup(&site, &["codex", "--remove"]).ok();
    let left: Value = toml::from_str(&site.read("../home/.codex/config.toml")).unwrap();
    assert_eq!(
        left,
        json!({"sandbox_mode": "danger-full-access", "features": {"apps": false}})
    );
}

#[test]
fn setup_replaces_a_remote_entry_keeps_its_own_settings_and_follows_the_hosts_variable() {
    let mut site = Site::new("");
    site.env.extend(
        ["XDG_CONFIG_HOME", "CODEX_HOME"]
            .map(|name| (name.into(), site.workspace.display().to_string())),
    );
    site.write(
        "config.toml",
        "[mcp_servers.halfhalt]\nurl = 'http://127.0.0.1:7878/mcp'\nstartup_timeout_sec = 9\n",
    );
    site.cli(&["setup", "codex", "--write"]).ok();
    site.read("config.toml")
        .lacks("url =")
        .has("startup_timeout_sec = 9")
        .has("command =");
    site.write("goose/config.yaml", "extensions:\n  dev:\n    enabled: true\n  halfhalt:\n    uri: x\n\n    # why\n    envs: {SHOP_URL: u}\n\n# last\nmodel: m\n");
    site.cli(&["setup", "goose", "--write"]).ok();
    let merged: Value =
        serde_saphyr::from_str(&site.read("goose/config.yaml").has("# last").lacks("uri")).unwrap();
    assert_eq!(merged["extensions"]["dev"], json!({"enabled": true}));
    assert_eq!(merged["extensions"]["halfhalt"]["envs"]["SHOP_URL"], "u");
}
