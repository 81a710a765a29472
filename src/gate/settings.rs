//! Telling the secrets in a file of settings from the rest.

use std::sync::LazyLock;

use regex::Regex;

/// Files that mix settings with secrets. They can be read, with the secret values masked.
const MIXED_NAMES: &[&str] = &[
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".envrc",
    "mcp.json",
    ".mcp.json",
    "mcp_config.json",
    "mcp_settings.json",
    "claude_desktop_config.json",
    ".claude.json",
    "opencode.json",
    "opencode.jsonc",
    "settings.local.json",
    "gradle.properties",
    "pip.conf",
    "bunfig.toml",
    ".bunfig.toml",
    ".terraformrc",
    ".sentryclirc",
    "sentry.properties",
    "mise.local.toml",
    ".mise.local.toml",
];
const MIXED_ENDS: &[&str] = &[".tfvars", ".tfvars.json", ".tfbackend", ".pkrvars.hcl"];
const MIXED_PATHS: &[&str] = &[
    ".codex/config.toml",
    ".gemini/settings.json",
    ".claude/settings.json",
    ".bundle/config",
];
const MIXED_STARTS: &[&str] = &[".envrc.", ".npmrc."];

const SECRET_WORDS: &[&str] = &[
    "key",
    "keys",
    "apikey",
    "pass",
    "pw",
    "pwd",
    "pat",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "dsn",
    "salt",
    "signature",
    "webhook",
    "pin",
    "creds",
    "jwt",
    "sk",
];
const SECRET_PARTS: &[&str] = &["passw", "passphrase", "secret", "token", "credential"];
/// A name that ends so describes a secret, and is none.
const ABOUT_WORDS: &[&str] = &[
    "file", "path", "dir", "name", "type", "method", "mode", "length", "ttl", "arn", "var", "user",
    "username",
];
const BOOLEANS: &[&str] = &[
    "true", "false", "yes", "no", "on", "off", "0", "1", "null", "",
];
const MODES: &[&str] = &[
    "localhost",
    "127.0.0.1",
    "0.0.0.0",
    "::1",
    "development",
    "production",
    "test",
    "staging",
    "local",
    "debug",
    "info",
    "warn",
    "error",
];
/// So many letters and digits in a row are no word and no version.
const RANDOM_LENGTH: usize = 20;

/// A name and what leads from it to its value: `name =`, `"name":` or `"--name",`.
static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r#"(?-u)([A-Za-z_][\w.-]*)["']?[ \t]*[=:]\s*?[ \t]*|--([\w-]+)(?:["']\s*,\s*|[ \t]+)"#,
    )
    .ok()
});

/// Whether a file of this name, with `/` between its folders, may mix settings and secrets.
pub fn is_mixed(path: &str) -> bool {
    let name = path.rsplit(['/', '\\', ':']).next().unwrap_or(path);
    MIXED_NAMES.contains(&name)
        || MIXED_ENDS.iter().any(|end| name.ends_with(end))
        || MIXED_STARTS.iter().any(|start| name.starts_with(start))
        || MIXED_PATHS.iter().any(|end| path.ends_with(end))
}

/// Whether it has lines of `NAME=value`, by its name.
pub fn is_dotenv(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with(".env") || name.ends_with(".env") || name.starts_with(".dev.vars")
}

/// `dbAdmin_PASSWORD` as `db`, `admin` and `password`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in name.chars() {
        if after_lower && letter.is_ascii_uppercase() {
            spaced.push('_');
        }
        after_lower = letter.is_ascii_lowercase();
        spaced.push(letter.to_ascii_lowercase());
    }
    spaced
        .split(['_', '-', '.'])
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS.contains(&word) || SECRET_PARTS.iter().any(|part| word.contains(part))
}

pub fn names_a_secret(name: &str) -> bool {
    let words = words(name);
    words.iter().any(|word| is_secret_word(word))
        && words
            .last()
            .is_some_and(|last| !ABOUT_WORDS.contains(&last.as_str()))
}

fn looks_random(word: &str) -> bool {
    word.split(|letter: char| !letter.is_ascii_alphanumeric())
        .any(|run| {
            run.len() >= RANDOM_LENGTH
                && run.bytes().any(|byte| byte.is_ascii_digit())
                && run.bytes().any(|byte| byte.is_ascii_alphabetic())
        })
}

/// A boolean, a port, a usual mode, or a loopback URL without credentials.
pub fn is_harmless(name: &str, value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_loopback = |url: url::Url| {
        matches!(
            url.host_str(),
            Some("localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]")
        ) && url.username().is_empty()
            && url.password().is_none()
            && url.query().or(url.fragment()).is_none()
            && url.path().split('/').all(|part| part.len() < 16)
            && !value.contains([' ', ';', '='])
    };
    BOOLEANS.contains(&lower.as_str())
        || (MODES.contains(&lower.as_str()) && !names_a_secret(name))
        || (value.parse::<u16>().is_ok()
            && words(name)
                .last()
                .is_some_and(|last| last.ends_with("port") && last != "passport"))
        || url::Url::parse(value).is_ok_and(is_loopback)
}

/// The value at the start of `text` without its quotes, and what follows it. A quote that is never closed takes all.
fn value_at(text: &str) -> (&str, &str) {
    if let Some(document) = text.strip_prefix("<<") {
        let (mark, body) = document.split_once('\n').unwrap_or_default();
        return body
            .split_once(mark.trim_matches(['-', '\'', '"', '\r']))
            .unwrap_or((body, ""));
    }
    let Some(quote) = text.chars().next().filter(|first| "\"'`".contains(*first)) else {
        return text.split_at(text.find(['\n', '\r']).unwrap_or(text.len()));
    };
    let (inside, mut is_escaped) = (text.split_at(1).1, false);
    for (at, letter) in inside.char_indices() {
        if letter == quote && !is_escaped {
            return (inside.split_at(at).0, inside.split_at(at + 1).1);
        }
        is_escaped = letter == '\\' && !is_escaped && quote == '"';
    }
    (inside, "")
}

/// The quoted values of the list or table at the start of `text`.
fn values_within(mut text: &str) -> Vec<&str> {
    let (mut values, mut depth) = (Vec::new(), 0);
    while let Some(at) = text.find(['"', '\'', '[', ']', '{', '}']) {
        text = text.split_at(at).1;
        if text.starts_with(['"', '\'']) {
            let (value, rest) = value_at(text);
            values.extend((!rest.trim_start().starts_with([':', '='])).then_some(value));
            text = rest;
            continue;
        }
        depth += if text.starts_with(['[', '{']) { 1 } else { -1 };
        if depth == 0 {
            break;
        }
        text = text.split_at(1).1;
    }
    values
}

/// The values whose name or shape says that they are secret. Each is within one line.
pub fn secret_values(text: &str) -> Vec<&str> {
    let Some(pattern) = NAME.as_ref() else {
        return text.lines().collect();
    };
    let mut values = Vec::new();
    for found in pattern.captures_iter(text) {
        let name = found
            .get(1)
            .or(found.get(2))
            .map_or("", |name| name.as_str());
        let rest = text.split_at(found.get_match().end()).1;
        if !names_a_secret(name) {
            // Whatever its name, one long word of letters and digits is more likely a key than a setting.
            let value = value_at(rest.split_at(rest.floor_char_boundary(200)).0).0;
            let has = |kind: fn(&u8) -> bool| value.as_bytes().iter().any(kind);
            let is_word =
                value.len() >= 12 && value.bytes().all(|byte| byte.is_ascii_alphanumeric());
            values.extend(
                (is_word && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic))
                    .then_some(value),
            );
            continue;
        }
        if rest.starts_with(['[', '{']) {
            // `"auth-server": {…}` names a thing, and `"passwords": {…}` lists secrets.
            let is_list = words(name).last().is_some_and(|last| is_secret_word(last));
            values.extend(values_within(rest).into_iter().filter(|_| is_list));
            continue;
        }
        let mut value = value_at(rest).0;
        if !rest.starts_with(['"', '\'', '`', '<']) {
            // It may stand inside another value, as in `"--token=abc", "--next"`.
            value = value.split(['"', '\'']).next().unwrap_or(value);
            value = value
                .split(" #")
                .next()
                .unwrap_or(value)
                .trim_end_matches([',', ' ']);
        }
        values.extend((!is_harmless(name, value)).then_some(value));
    }
    // `${TOKEN}` and `$(pass show x)` only say where the secret is.
    let is_reference = |value: &str| {
        let variable = value.trim_start_matches("Bearer ").strip_prefix('$');
        variable.is_some_and(|rest| {
            (rest.starts_with(['{', '(']) && rest.ends_with(['}', ')']) && !rest.contains(":-"))
                || rest
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        })
    };
    values.retain(|value| !is_reference(value));
    let is_part_of_word = |letter: char| letter.is_ascii_alphanumeric() || "+_-".contains(letter);
    let random = text
        .split(|letter| !is_part_of_word(letter))
        .filter(|word| looks_random(word));
    let lines = values.into_iter().flat_map(str::lines).map(str::trim);
    lines
        .chain(random)
        .filter(|value| !value.is_empty())
        .collect()
}

/// One line of a file such as `.env`.
pub struct Variable<'a> {
    /// Up to the `=`, with any `export`.
    pub lead: &'a str,
    pub value: &'a str,
    pub is_harmless: bool,
}

/// The variables of a file such as `.env`. Comments and all that is not understood are left out.
pub fn variables(mut text: &str) -> Vec<Variable<'_>> {
    let mut variables = Vec::new();
    while !text.is_empty() {
        let (line, next) = text.split_once('\n').unwrap_or((text, ""));
        let lead = line.split_once('=').map_or("", |(lead, _)| lead);
        let name = lead.trim().trim_start_matches("export ").trim_start();
        let is_name = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        // The last line of a key in base64 ends with `=` too.
        let is_padding =
            line.trim_end().ends_with('=') && name.bytes().any(|byte| byte.is_ascii_lowercase());
        if name.is_empty()
            || !is_name
            || (is_padding && line.trim_end().trim_end_matches('=') == lead)
        {
            text = next;
            continue;
        }
        let start = text
            .split_at(lead.len() + 1)
            .1
            .trim_start_matches([' ', '\t']);
        let (mut value, rest) = value_at(start);
        if !start.starts_with(['"', '\'', '`']) {
            value = value.split(" #").next().unwrap_or(value).trim_end();
        }
        variables.push(Variable {
            lead: lead.trim(),
            value,
            is_harmless: is_harmless(name, value),
        });
        text = rest.split_once('\n').map_or("", |(_, next)| next);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_by_name_and_by_shape() {
        let cases: &[(&str, &[&str])] = &[
            (
                "export VENDOR=q7hunter2hunter2\nexport ZONE=europewest",
                &["q7hunter2hunter2"],
            ),
            (
                "registry=https://r.example\n//r.example:8080/:_authToken=abc123\r\nalways-auth=true",
                &["abc123"],
            ),
            (
                "//r.example/:_authToken=${NPM_TOKEN}\nexport KEY=$OTHER\nexport TOKEN=$(pass show x)",
                &[],
            ),
            (
                "export DB_PASS='two words' # note\nexport API_TOKEN=hunter22 # note\nlayout python",
                &["two words", "hunter22"],
            ),
            (
                "region = \"eu-west-1\"\nkey_name = \"deploy\"\ndb_password = \"a\\\"b-c\"",
                &["a\\\"b-c"],
            ),
            (
                "private_key = <<-EOT\n  line one\n  line two\nEOT\nsize = 2",
                &["line one", "line two"],
            ),
            (
                "passwords = { admin = \"first\", \"ops\" = \"second\" }\nname = \"x\"",
                &["first", "second"],
            ),
            (
                r#"{"auth-server": {"args": ["--api-key", "k-one", "--token=k-two"], "env": {"apiKey": "k-3"}}}"#,
                &["k-one", "k-two", "k-3"],
            ),
            (
                r#"{"url": "https://mcp.example/s/a1b2c3d4e5f6a7b8c9d0e1/sse", "keycloak": "plain"}"#,
                &["a1b2c3d4e5f6a7b8c9d0e1"],
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(secret_values(text), *expected, "{text}");
        }
    }

    #[test]
    fn only_booleans_ports_modes_and_plain_loopback_urls_are_harmless() {
        for (name, value) in [
            ("DEBUG", "True"),
            ("PGPORT", "5432"),
            ("API", "http://localhost:3000/v1"),
            ("NODE_ENV", "test"),
        ] {
            assert!(is_harmless(name, value), "{value}");
        }
        for (name, value) in [
            ("PIN", "5432"),
            ("PASSWORD", "test"),
            ("DB", "postgres://app:pw@localhost/app"),
            ("API", "http://localhost/?key=1"),
            ("API", "http://localhost.example.com"),
            ("HOOK", "http://127.0.0.1/hooks/0123456789abcdef0123"),
            ("DB", "sqlserver://localhost;password=x"),
        ] {
            assert!(!is_harmless(name, value), "{value}");
        }
    }

    #[test]
    fn no_part_of_a_value_is_taken_for_a_name() {
        let text = "# OLD=gone\r\nexport A = 1 # on\r\nPEM=\"first\nB=true\nlast\"\nRAW=-----BEGIN\nbm90aGluZw==\nEMPTY=\nC='x'";
        let found: Vec<_> = variables(text)
            .iter()
            .map(|variable| (variable.lead, variable.value))
            .collect();
        let expected = [
            ("export A", "1"),
            ("PEM", "first\nB=true\nlast"),
            ("RAW", "-----BEGIN"),
            ("EMPTY", ""),
            ("C", "x"),
        ];
        assert_eq!(found, expected);
    }
}
