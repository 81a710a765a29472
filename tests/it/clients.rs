//! The protocol's own SDKs and checkers.

use std::process::Command;

use crate::support::http::front;
use crate::support::*;

fn node_program(name: &str) -> Command {
    Command::new(format!("{REPOSITORY}/tests/node_modules/.bin/{name}"))
}

#[test]
fn the_official_sdks_complete_an_approval_on_both_paths() {
    for (program, words, version) in [
        ("python", "sdk.py approve legacy", json!("2025-11-25")),
        ("python", "sdk.py approve auto", json!("2026-07-28")),
        ("node", "sdk.mjs", Value::Null),
    ] {
        let site = Site::new("");
        site.write("a.txt", "a");
        let server = site.command(&["serve", "--workspace", site.workspace.to_str().unwrap()]);
        let seen = run(
            Command::new(program)
                .args(words.split(' '))
                .arg(BINARY)
                .args(server.get_args())
                .current_dir(format!("{REPOSITORY}/tests/agents")),
            "",
        )
        .json();
        assert_eq!(
            (
                &seen["halfhalt/verdict"]["outcome"],
                &seen["version"],
                seen["questions"].as_array().unwrap().len()
            ),
            (&json!("ran"), &version, 1),
            "{seen}"
        );
        assert!(!site.exists("a.txt"));
    }
}

#[test]
fn inspectors_strict_schema_check_passes() {
    let site = Site::new(
        "[ssh.a]\nhost = 'a'\n[postgres.b]\nurl = 'postgresql://b'\n[kubernetes.c]\ncontext = 'c'",
    );
    let server = site.command(&["serve", "--workspace", site.workspace.to_str().unwrap()]);
    site.write("../mcp.json", json!({"mcpServers": {"halfhalt": {"command": BINARY, "args": server.get_args().map(|word| word.to_str()).collect::<Vec<_>>()}}}).to_string());
    let mut inspector = node_program("mcp-inspector");
    let ended = run(
        inspector
            .args([
                "--cli",
                "--config",
                "mcp.json",
                "--server",
                "halfhalt",
                "--method",
                "tools/list",
                "--strict",
            ])
            .env("MCP_INSPECTOR_SECRET_STORE", "memory")
            .current_dir(&site.top)
            .env("HOME", site.top.join("home")),
        "",
    );
    assert!(
        ended
            .err
            .lines()
            .all(|line| line.is_empty() || line.starts_with("[mcp-inspector]")),
        "{}",
        ended.err
    );
    assert_eq!(ended.json()["tools"].as_array().unwrap().len(), 14);
}

#[test]
fn the_conformance_scenarios_that_need_no_fixture_pass() {
    let site = Site::new("");
    let web = site.web(&[]);
    let proxy = front(&format!("http://{}", web.address), &site.token("suite"));
    let listed = std::fs::read_to_string(format!("{REPOSITORY}/tests/cases/conformance")).unwrap();
    let url = format!("http://{}/mcp", proxy.address);
    let suite = |version: &str, scenario: &str| {
        let words = [
            "server",
            "--url",
            &url,
            "--scenario",
            scenario,
            "--spec-version",
            version,
        ];
        run(
            node_program("conformance")
                .args(words)
                .current_dir(&site.top),
            "",
        )
    };
    let mut failures = String::new();
    for (version, scenario) in listed.lines().filter_map(|line| line.split_once(' ')) {
        let ended = suite(version, scenario);
        failures.extend(
            (ended.code != 0 || !ended.out.contains(" 0 failed")).then(|| {
                format!(
                    "{version} {scenario}: {}\n",
                    ended.out.split("Test Results:").last().unwrap()
                )
            }),
        );
    }
    assert!(failures.is_empty(), "{failures}");
    // Two of this scenario's checks call a fixture tool.
    let ended = suite("2026-07-28", "server-stateless");
    assert!(
        ended
            .out
            .has("Test Results")
            .lines()
            .filter(|line| line.trim_start().starts_with("Error:"))
            .all(|line| line.contains("test_"))
    );
}
