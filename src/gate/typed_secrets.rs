//! Secrets that are only recognised by the words before them. The agent knows what it typed, but the log must not.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::Regex;

const LITERAL: &str = r#"(?:[eE]?'(?:[^']|'')*'?|\$[A-Za-z]*\$(?s:.*?)(?:\$[A-Za-z]*\$|\z))"#;
const WORD: &str = r#"(?:LITERAL|\\?"[^"]*"?|[^\s"',;&]+)"#;

/// Each is a few words in lower case, of which a text must have one, and a pattern. The pattern's group stays, and the
/// rest of its match is masked. `…` stands for more arguments of the same command.
const FORMS: &[(&[&str], &str)] = &[
    (
        &["password", "identified"],
        r"((?i:password|identified\s+by)\s+)LITERAL",
    ),
    (
        &[
            "pass",
            "secret",
            "token",
            "key",
            "pwd",
            "auth",
            "credential",
        ],
        r#"((?i:(?:password|passwd|passphrase|secret|token|credentials?|(?:api|access|private|master)[_-]?key)(?:_[a-z_]+)?|(?:\b|_)(?:pass|pwd)|_auth)\\?["']?\s*[=:]\s*|[A-Z]_KEY=)WORD"#,
    ),
    (
        &["-literal"],
        r#"(--from-literal[= ]\\?["']?[A-Za-z0-9_.-]+=)WORD"#,
    ),
    (
        &["pass", "token", "secret", "key"],
        r"(\s--?(?:[a-z-]*(?:password|passwd|passphrase|token|secret|api-?key|access-key)|pass|storepass|keypass|requirepass)\s+)(?:[^-\s'\x22]\S*|LITERAL|\x22[^\x22]*\x22?)",
    ),
    (&["sshpass"], r"(sshpass\s+-p\s*)WORD"),
    (
        &["mysql", "maria", "7z", "rar"],
        r"(\b(?:mysql\w*|mariadb[\w-]*|7z[az]?|rar|unrar)…\s-p)WORD",
    ),
    (
        &["login", "mongo", "useradd", "usermod"],
        r"(\b(?:login|mongo\w*|useradd|usermod)…\s-p\s*)WORD",
    ),
    (
        &["redis", "valkey"],
        r"(\b(?:redis|valkey)-cli…\s(?:-a|(?i:auth))\s+)WORD",
    ),
    (&["ldap"], r"(\bldap\w+…\s-w\s*)WORD"),
    (
        &["zip", "sqlcmd", "ipmitool"],
        r"(\b(?:zip|unzip|sqlcmd|ipmitool)…\s-P\s*)WORD",
    ),
    (
        &["curl", "http", "smb"],
        r#"(\b(?:curl|https?|smbclient)…\s(?:-[A-Za-z]*[uU]|-a|--user|--proxy-user|--auth)[= ]?\s*["']?[^\s:%"']*[:%])[^\s"']+"#,
    ),
    (
        &["authorization", "cookie"],
        r#"((?i:authorization|cookie):\s*)[^"'\n]+"#,
    ),
    (&["htpasswd"], r"(\bhtpasswd\s+-\w*b\w*\s+\S+\s+)[^;|&\n]+"),
    (
        &["rabbitmqctl"],
        r"(\b(?:add_user|change_password)\s+\S+\s+)WORD",
    ),
    (
        &["config"],
        r"(\bconfig(?:ure)?\s+(?:set\s+)?\S*(?i:password|token|secret|_auth|key)\S*\s+)WORD",
    ),
    (
        &["passwd", "-stdin", "sudo"],
        r"(\b(?:echo|printf)\s)[^|;&\n]*(?<after>\|\s*(?:sudo\s+-S|[^|;&\n]*(?:passwd\b|--password-stdin)))",
    ),
    (
        &["passwd", "-stdin"],
        r"((?:passwd|--password-stdin)…<<<\s*)WORD",
    ),
    (
        &["patch"],
        r"(patch\s[^{]*secret[^{\[]*?\s(?:-p|--patch)[= ]?)(?s:.+)",
    ),
];

/// Compiled when first needed: most runs need few.
static PATTERNS: [OnceLock<Option<Regex>>; FORMS.len()] = [const { OnceLock::new() }; FORMS.len()];

fn compile(form: &str) -> Option<Regex> {
    let source = form
        .replace("WORD", WORD)
        .replace("LITERAL", LITERAL)
        .replace('…', r"[^;|&\n]*?");
    Regex::new(
        &source
            .replace(r"\b", r"(?-u:\b)")
            .replace(r"\w", "[0-9A-Za-z_]"),
    )
    .ok()
}

pub fn replace<'a>(mut text: Cow<'a, str>, mask: &str) -> Cow<'a, str> {
    let lower = text.to_ascii_lowercase();
    for ((words, form), pattern) in FORMS.iter().zip(&PATTERNS) {
        if !words.iter().any(|word| lower.contains(word)) {
            continue;
        }
        let Some(pattern) = pattern.get_or_init(|| compile(form)) else {
            return mask.to_owned().into();
        };
        if let Cow::Owned(masked) = pattern.replace_all(&text, format!("${{1}}{mask}${{after}}")) {
            text = masked.into();
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        for (_, form) in FORMS {
            assert!(compile(form).is_some(), "{form}");
        }
    }

    #[test]
    fn passwords_in_commands_are_masked() {
        for command in [
            "mysql -u root -phunter2 shop",
            "MYSQL_PWD=hunter2 mysqldump shop",
            "DB_PASS='hunter2' STRIPE_KEY=hunter2 ./run",
            "curl -fsSu admin:hunter2 https://example.com",
            "curl --user 'admin:hunter2' -H 'Authorization: token hunter2' -H 'X-Api-Key: hunter2' x",
            "redis-cli -h db -a hunter2 ping",
            "docker login -u me -p hunter2",
            "echo hunter2 | docker login --password-stdin",
            "echo 'root:hunter2' | sudo chpasswd",
            "echo hunter2 | sudo -S id",
            "chpasswd <<< root:hunter2",
            "htpasswd -bc users ann hunter2",
            "openssl pkcs12 -export -passout pass:hunter2",
            "keytool -list -storepass hunter2",
            "gpg --batch --passphrase hunter2 -d x",
            "ldapsearch -D cn=admin -w hunter2",
            "zip -P hunter2 a.zip a",
            "smbclient //host/share -U ann%hunter2",
            "mongosh -u ann -p hunter2",
            "npm config set //r.example/:_authToken hunter2",
            "aws configure set aws_secret_access_key hunter2",
            "CREATE USER ann IDENTIFIED BY 'hunter2'",
        ] {
            let masked = replace(command.into(), "#");
            assert!(!masked.contains("hunter2"), "{masked}");
        }
    }

    #[test]
    fn ordinary_commands_stay() {
        for command in [
            "mkdir -p src/keys && mysql -P 3306 -p shop",
            "docker run -p 80:80 -u 1000:1000 nginx; cat /etc/passwd",
            "curl -s http://localhost:3000/login | sort -u",
            "git commit -m 'Pass the token on'",
            "sorted(rows, key=len)",
        ] {
            assert_eq!(replace(command.into(), "#"), command);
        }
    }
}
