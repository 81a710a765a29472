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
    run(site.bare().arg("demo"), "").ok().has("outcome=declined").has("still there");
    assert_eq!(site.sh("ls -A . ../home"), ".:\n\n../home:\n");
}

#[test]
fn the_entry_that_setup_prints_starts_a_server_from_anywhere() {
    let site = Site::new("");
    site.write("a.txt", "found");
    let entry = site.cli(&["setup", "claude-desktop"]).json()["mcpServers"]["halfhalt"].take();
    let mut command = Command::new(entry["command"].as_str().unwrap());
    command
        .args(entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()))
        .current_dir("/")
        .env_clear();
    Client::start(&mut command, false).read("a.txt").has("found");
    let example: Value = serde_json::from_str(
        &std::fs::read_to_string(format!("{REPOSITORY}/claude_desktop_config.example.json")).unwrap(),
    )
    .unwrap();
    assert_eq!(example["mcpServers"]["halfhalt"]["args"][1], entry["args"][1]);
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
        (0..2).for_each(|_| drop(site.cli(&["setup", host, "--write", "--config", "config"]).ok()));
        let after = site.read("config").has("my note é").has("kept").has("dark").has(BINARY).has("--workspace");
        assert_eq!(
            (
                after.contains("\r\n"),
                after.starts_with('\u{feff}'),
                site.read("config.bak"),
                site.exists("config.bak2")
            ),
            (before.contains("\r\n"), before.starts_with('\u{feff}'), before, false),
            "{host}"
        );
        site.write("config", "{[broken");
        site.cli(&["setup", host, "--write", "--config", "config"]).fails().has("unchanged");
        site.cli(&["setup", host, "--write"]).ok();
        site.sh("grep -r -- --workspace ../home");
    }
}

#[test]
fn init_offers_what_it_finds_and_doctor_passes_it() {
    let site = Site::new("");
    site.write("../home/.ssh/config", "Host web-1 *.internal\r\n  User me\r\nHost *\r\n")
        .write("../home/.kube/config", "contexts: [{name: 'arn:prod/a', context: {cluster: a, user: a}}]");
    run(site.bare().arg("init"), "").ok();
    run(site.bare().arg("init"), "").fails().has("Edit the one that is there");
    let policy = site
        .read("../home/.config/halfhalt/policy.toml")
        .has("# host = \"web-1\"")
        .has("# context = \"arn:prod/a\"")
        .lacks("internal");
    site.set_policy(&policy);
    site.cli(&["doctor"]).ok().has("policy").has("sandbox").has("state");
    site.set_policy(&policy.lines().skip(2).map(|line| line.trim_start_matches("# ")).collect::<Vec<_>>().join("\n"));
    assert_eq!(site.client().tools().len(), 14);
    site.cli(&["completions", "zsh"]).ok().has("approve");
}

#[test]
fn setup_does_not_drop_a_policy_unasked() {
    let site = Site::new("");
    let setup = |more: &[&str]| {
        let words = ["setup", "cursor", "--write", "--config", "config", "--workspace", "."];
        run(site.bare().current_dir(&site.workspace).args(words).args(more), "")
    };
    setup(&["--policy", "strict"]).ok();
    setup(&[]).fails().has("names a policy");
    site.read("config").has("strict");
    setup(&["--policy", "default"]).ok();
}

#[test]
fn setup_replaces_a_remote_entry_keeps_its_own_settings_and_follows_the_hosts_variable() {
    let mut site = Site::new("");
    site.env.extend(["XDG_CONFIG_HOME", "CODEX_HOME"].map(|name| (name.into(), site.workspace.display().to_string())));
    site.write("config.toml", "[mcp_servers.halfhalt]\nurl = 'http://127.0.0.1:7878/mcp'\nstartup_timeout_sec = 9\n");
    site.cli(&["setup", "codex", "--write"]).ok();
    site.read("config.toml").lacks("url =").has("startup_timeout_sec = 9").has("command =");
    site.write("goose/config.yaml", "extensions:\n  dev:\n    enabled: true\n  halfhalt:\n    uri: x\n\n    # why\n    envs: {SHOP_URL: u}\n\n# last\nmodel: m\n");
    site.cli(&["setup", "goose", "--write"]).ok();
    let merged: Value = serde_saphyr::from_str(&site.read("goose/config.yaml").has("# last").lacks("uri")).unwrap();
    assert_eq!(merged["extensions"]["dev"], json!({"enabled": true}));
    assert_eq!(merged["extensions"]["halfhalt"]["envs"]["SHOP_URL"], "u");
}
