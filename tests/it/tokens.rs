//! Tokens with policies of their own.

use crate::support::http::{Web, call};
use crate::support::services::Namespace;
use crate::support::*;

fn narrowed(site: &Site, name: &str, file: &str, policy: &str) -> String {
    site.write(file, policy);
    site.cli(&["token", "create", name, "--policy", file])
        .ok()
        .trim()
        .into()
}

fn write(web: &Web, token: &str, path: &str) -> Reply {
    call(
        &web.address,
        token,
        "write_file",
        json!({"path": path, "content": "#"}),
    )
}

#[test]
fn no_agent_can_replace_a_policy_by_any_of_its_names() {
    let site = Site::new("");
    site.sh("ln -s .. up; ln -s up/policy.toml linked.toml");
    let (web, wide) = (site.web(&["--policy", "linked.toml"]), site.token("wide"));
    write(&web, &wide, "other.toml").is("ran");
    narrowed(&site, "narrow", "other.toml", "extends = 'read-only'");
    write(&web, &wide, "other.toml").is("denied");
    for link in ["linked.toml", "up"] {
        call(
            &web.address,
            &wide,
            "move_file",
            json!({"from": link, "to": "aside"}),
        )
        .is("denied")
        .has("closed to every tool");
    }
}

#[test]
fn each_setting_of_a_tokens_policy_takes_the_stricter_value() {
    let namespace = Namespace::new("");
    let site = namespace.site("[limits]\nsteps = 50000\n[approval]\ntrust_http_dialog = true");
    site.write("a", "");
    let policy = format!(
        "limits.steps = 2000\napproval.trust_http_dialog = false\nkubernetes.cluster.namespaces = ['{}']",
        namespace.0
    );
    let (strict, loose) = (
        narrowed(&site, "strict", "../strict.toml", &policy),
        narrowed(&site, "loose", "../loose.toml", "limits.repeats = 99"),
    );
    let web = site.web(&[]);
    let pods = |token: &str, namespace: &str| {
        call(
            &web.address,
            token,
            "kubectl",
            json!({"command": format!("get pods -n {namespace}")}),
        )
    };
    assert_eq!(
        pods(&strict, &namespace.0).is("ran").verdict["steps_left"],
        1999
    );
    pods(&strict, "default").is("denied");
    assert_eq!(
        pods(&loose, "default").is("ran").verdict["steps_left"],
        49999
    );
    call(
        &web.address,
        &strict,
        "delete_file",
        json!({"paths": ["a"]}),
    )
    .is("held");
}

#[test]
fn the_servers_policy_and_a_tokens_are_each_kept_while_their_file_is_broken() {
    let site = Site::new("");
    let (early, late) = (
        narrowed(&site, "early", "../early.toml", "#"),
        narrowed(&site, "late", "../late.toml", "#"),
    );
    let web = site.web(&[]);
    write(&web, &early, "a").is("ran");
    site.sh("rm ../early.toml");
    site.cli(&["doctor"]).fails().has("token early");
    site.set_policy("extends = 'read-only'");
    write(&web, &early, "b").has("no tool");
    site.sh(": >../policy.toml");
    write(&web, &late, "b").has("no tool");
    assert!(!site.exists("b"));
}

#[test]
fn a_new_token_inherits_no_grant_from_a_revoked_one_of_its_name() {
    let site = Site::new("");
    site.write("old/a", "").write("old/b", "");
    let (web, token) = (site.web(&[]), site.token("agent"));
    let held = call(
        &web.address,
        &token,
        "delete_file",
        json!({"paths": ["old/a"]}),
    );
    site.confirm(&["approve", &held.id, "--for", "30m", "--folder"]);
    site.cli(&["token", "revoke", "agent"]).ok();
    let token = site.token("agent");
    for path in ["old/b", "old/a"] {
        call(
            &web.address,
            &token,
            "delete_file",
            json!({"paths": [path]}),
        )
        .is("held");
    }
}

#[test]
fn changes_ask_while_it_is_unknown_which_files_are_the_tokens_policies() {
    let site = Site::new("");
    narrowed(&site, "narrow", "other.toml", "extends = 'read-only'");
    let mut client = site.client();
    site.sh("echo broken >../state/tokens.json");
    client
        .write("other.toml", "#")
        .is("held")
        .has("tokens.json is damaged");
    client.read("other.toml").is("ran");
}
