//! Files that hold secrets, wholly or among settings.

use serde_json::json;

use crate::support::*;

const MIXED: [(&str, &str, &str); 4] = [
    (
        ".npmrc",
        "registry=https://r.example\n//r.example/:_authToken=hunter22\n",
        "registry=https://r.example",
    ),
    (
        ".envrc",
        "\u{feff}layout python\r\nexport API_TOKEN=\"hunter22\"\r\n",
        "layout python",
    ),
    (
        "infra/prod.tfvars",
        "region = \"eu-west-1\"\ndb_password = \"hunter22\"",
        "eu-west-1",
    ),
    (
        ".mcp.json",
        r#"{"mcpServers": {"s": {"command": "npx", "env": {"BRAVE_API_KEY": "hunter22"}}}}"#,
        "npx",
    ),
];

#[test]
fn credential_files_are_denied_and_their_templates_are_not() {
    let site = Site::new("");
    let mut client = site.client();
    for name in [
        "terraform.tfstate",
        "infra/terraform.tfstate.backup",
        "k8s/secrets.yaml",
        ".dev.vars",
        ".boto",
        ".gem/credentials",
        ".config/pypoetry/auth.toml",
        ".config/glab-cli/config.yml",
        ".config/containers/auth.json",
        ".env.local",
    ] {
        site.write(name, "hunter22");
        client.read(name).is("denied").lacks("hunter22");
    }
    for name in [
        ".env.local.example",
        ".env.production.sample",
        ".dev.vars.example",
        "chart/templates/secrets.yaml",
    ] {
        site.write(name, "KEY=");
        assert_eq!(client.read(name).text, "KEY=");
    }
}

#[test]
fn a_file_of_settings_shows_all_but_its_secrets() {
    let site = Site::new("");
    let mut client = site.client();
    for (name, content, setting) in MIXED {
        site.write(name, content);
        let shown = client.read(name);
        shown
            .text
            .as_str()
            .has(setting)
            .has("[halfhalt:masked]")
            .lacks("hunter22");
        client
            .write(name, &shown.text)
            .has("stands for a hidden secret");
        client
            .call("search_files", json!({"pattern": "hunter", "path": name}))
            .has("No match");
        client.edit(name, "hunter2", "x").lacks("hunter22");
        assert_eq!(site.read(name), content);
    }
    client
        .edit("infra/prod.tfvars", "db_password", "note")
        .has("into view");
    client
        .edit("infra/prod.tfvars", "eu-west-1", "eu-north-1")
        .is("ran");
    assert_eq!(
        site.read("infra/prod.tfvars"),
        "region = \"eu-north-1\"\ndb_password = \"hunter22\""
    );
    site.write("notes.txt", "hunter22");
    assert_eq!(client.read("notes.txt").text, "hunter22");
}

#[test]
fn passwords_in_commands_stay_out_of_the_log() {
    let site = Site::new("");
    site.client()
        .run("true mysql -u root -phunter22; true curl -u ann:hunter22 x; DB_PASS=hunter22 true")
        .is("ran");
    let found = serde_json::to_string(&site.log()).unwrap();
    assert!(
        found.contains("mysql -u root") && !found.contains("hunter22"),
        "{found}"
    );
}
