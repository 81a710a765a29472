use crate::support::*;

const TARGETS: &str = "[ssh.web]\nhost = 'web.invalid'\nconfig = '/dev/null'\n[postgres.shop]\nurl = 'postgresql://127.0.0.1:1/shop'\n[kubernetes.staging]\nkubeconfig = 'none'\ncontext = 'staging'\n";

fn decision(site: &Site, tool: &str, arguments: Value) -> String {
    site.cli(&["check", tool, &arguments.to_string()]).json()["decision"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn a_broken_policy_stops_start_up_with_the_line_and_a_suggestion() {
    let cases = [
        (
            "\u{feff}extends = 'default'\r\n[limits]\r\nstep = 3",
            "line 3: unknown key `step`; did you mean `steps`?",
        ),
        (
            "[[rule]]\nname = 'a'\ntool = \"read_fil\"\ndecision = 'deny'",
            "line 3: no tool is named `read_fil`; did you mean `read_file`?",
        ),
        (
            "[[rule]]\nname = 'a'\ntarget = 'web'\ndecision = 'deny'",
            "no target is named `web`",
        ),
        (
            "[[rule]]\nname = 'a'\ncommand = 'systemctl restart *'\ndecision = 'allow'\ndoes_not_match = ['systemctl restart sshd']",
            "matches its example",
        ),
        ("disable = ['secret']", "did you mean `secrets`?"),
        ("extends = 'strikt'", "did you mean `strict`?"),
    ];
    cases.iter().for_each(|(policy, complaint)| {
        drop(Site::new(policy).cli(&["serve"]).fails().has(complaint))
    });
}

#[test]
fn the_strictest_rule_decides_and_an_allow_covers_only_its_command() {
    let site = Site::new(&format!(
        "{TARGETS}world-affecting = 'deny'\n[[rule]]\nname = 'restart'\ntarget = 'web'\ncommand = 'systemctl restart app'\ndecision = 'allow'\nmatches = ['systemctl restart app']\ndoes_not_match = ['systemctl restart app sshd']
        [[rule]]\nname = 'anything'\ntool = ['read_file', 'kubectl']\ndecision = 'allow'\n[[rule]]\nname = 'pay'\ntable = 'salaries'\ndecision = 'deny'\n[[program]]\nname = 'appctl status'\nflags = ['--verbose', '--format=']"
    ));
    let shell = [
        ("systemctl restart app", "allow"),
        ("systemctl restart app && uptime", "allow"),
        ("systemctl restart app sshd", "ask"),
        ("systemctl restart app > /tmp/x", "ask"),
        ("systemctl restart app; rm x", "ask"),
        ("systemctl restart app $(touch x)", "ask"),
        ("X=1 systemctl restart app", "ask"),
        ("appctl status --format json | head", "allow"),
        ("appctl status --reset", "ask"),
        ("appctl stop", "ask"),
    ];
    for (command, expected) in shell {
        assert_eq!(
            decision(&site, "ssh_exec", json!({"command": command})),
            expected,
            "{command}"
        );
    }
    assert_eq!(
        decision(&site, "read_file", json!({"path": ".env"})),
        "deny"
    );
    assert_eq!(
        decision(&site, "kubectl", json!({"command": "delete pod a"})),
        "deny"
    );
    assert_eq!(
        decision(
            &site,
            "kubectl",
            json!({"command": "scale deploy/a --replicas=1"})
        ),
        "allow"
    );
    assert_eq!(
        decision(
            &site,
            "sql_query",
            json!({"sql": "select * from public.salaries"})
        ),
        "deny"
    );
    assert_eq!(
        decision(&site, "sql_query", json!({"query": "select 1"})),
        "invalid"
    );
}

#[test]
fn hidden_tools_are_neither_listed_nor_callable() {
    let site = Site::new("tools = ['list_files', 'read_file']");
    let mut client = site.client();
    assert_eq!(client.tool_names(), ["list_files", "read_file"]);
    client.write("a", "x").is("failed");
    site.set_policy(&format!("extends = 'read-only'\n{TARGETS}"));
    let mut client = site.client();
    assert!(
        client
            .tools()
            .iter()
            .all(|tool| tool["annotations"]["readOnlyHint"] == true)
    );
    client
        .tool_names()
        .join(" ")
        .has("sql_query")
        .lacks("write_file")
        .lacks("delete_file");
    client.write("a", "x").is("failed");
    client.run("echo $((6 * 7))").is("ran").has("42");
    client.run("touch a").is("denied");
    client.sql("delete from t").is("denied");
    assert!(!site.exists("a"));
}

#[test]
fn strict_wants_reasons_pauses_for_approvals_and_halts_at_a_refusal() {
    let site = Site::new("extends = 'strict'");
    let mut client = site.client();
    client.call("list_files", json!({})).is("failed").has("why");
    let held = client
        .call(
            "write_file",
            json!({"path": "a", "content": "x", "why": "note"}),
        )
        .is("held");
    client
        .call("list_files", json!({"why": "look"}))
        .is("held")
        .has("paused");
    assert_eq!(
        site.approve(&mut client, &held).is("ran").verdict["steps_left"],
        8
    );
    client
        .call("read_file", json!({"path": ".env", "why": "look"}))
        .is("denied");
    client
        .call("list_files", json!({"why": "look"}))
        .is("halted");
}

#[test]
fn a_running_server_takes_up_a_changed_policy_but_not_a_broken_one() {
    let site = Site::new("");
    let mut client = site.client();
    client.write("a", "1").is("ran");
    site.set_policy("[workspace]\nmodifying = 'ask'");
    client.write("b", "2").is("held");
    client.receive(|message| message["method"] == "notifications/tools/list_changed");
    site.set_policy("[workspace\n");
    client.write("c", "3").is("held");
}

#[test]
fn the_published_schemas_are_current_flat_and_small() {
    let site = Site::new(TARGETS);
    let tools = site.client().tools();
    let text = json!(tools).to_string();
    assert!(text.len() < 8000 && tools.len() == 14, "{}", text.len());
    text.lacks("$ref")
        .lacks("oneOf")
        .lacks("anyOf")
        .lacks("\"const\"")
        .lacks("\"type\":[")
        .lacks("\"type\":null")
        .lacks("outputSchema");
    let files = tools.iter().map(|tool| {
        (
            format!("tool-schemas/{}.json", tool["name"].as_str().unwrap()),
            format!("{tool:#}\n"),
        )
    });
    for (path, text) in files.chain([("policies/schema.json".into(), site.cli(&["schema"]).ok())]) {
        let path = format!("{REPOSITORY}/{path}");
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            text,
            "run the tests with UPDATE_SCHEMAS=1"
        );
    }
}

#[test]
fn an_unreachable_target_gets_an_error_that_names_it() {
    let site = Site::new(TARGETS.replace("web.invalid", "ssh://127.0.0.1:1").as_str());
    let mut client = site.client();
    client.ssh("uptime").is("failed").has("127.0.0.1 port 1");
    client
        .sql("select 1")
        .is("failed")
        .has("cannot connect to the database shop");
    client.kubectl("get pods").is("failed").has("no such file");
    client
        .call("sql_query", json!({"target": "shp", "sql": "select 1"}))
        .is("failed")
        .has("one of: shop");
    client
        .call("status", json!({}))
        .is("ran")
        .has("Target shop (sql_query, sql_describe): read-only allow, modifying ask");
    site.cli(&["doctor"])
        .fails()
        .has("ssh.web")
        .has("postgres.shop")
        .has("kubernetes.staging");
}

#[test]
fn each_policy_in_the_manual_loads() {
    let pages = ["policy", "sandbox"]
        .map(|page| std::fs::read_to_string(format!("{REPOSITORY}/docs/{page}.md")).unwrap());
    let text = pages.concat();
    let examples: Vec<_> = text
        .split("```toml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(examples.len() > 4);
    Site::new(&examples.concat())
        .cli(&["check", "ssh_exec", r#"{"command": "appctl status -v x"}"#])
        .ok()
        .has("allow");
}

#[test]
fn a_rule_against_reading_a_pod_covers_exec_however_that_is_judged() {
    for judge in [true, false] {
        let rule = "[[rule]]\nname = 'vault'\nverb = 'read'\nkind = 'pods'\nnamespace = 'vault'\ndecision = 'deny'";
        let site = Site::new(&format!(
            "[kubernetes.k]\ncontext = 'none'\nkubeconfig = 'none'\njudge_exec = {judge}\n{rule}"
        ));
        site.cli(&[
            "check",
            "kubectl",
            r#"{"command": "exec -n vault p -- cat /data/x"}"#,
        ])
        .out
        .has("deny");
    }
}
