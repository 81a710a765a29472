//! Masking secrets: those that halfhalt holds, and those with a known shape.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use parking_lot::RwLock;
use regex::bytes::Regex;

use super::{settings, typed_secrets};

pub const MASK: &str = "[halfhalt:masked]";

/// Each shape is a few literal starts, and a pattern from there on. Its group, if it has one, is the secret.
const SHAPES: &[(&[&str], &str)] = &[
    (
        &["-----BEGIN "],
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----((?:\s|\\[nr])+(?:[A-Za-z0-9+/=]{16}|Proc-Type:|Version:|Comment:)(?s:.*?))(?:-----END|\z)",
    ),
    (&["AKIA", "ASIA"], r"A[KS]IA[0-9A-Z]{16}\b"),
    (
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_", "hf_"],
        r"[a-z]+_[A-Za-z0-9]{30,}",
    ),
    (
        &[
            "github_pat_",
            "glpat-",
            "pypi-AgE",
            "dop_v1_",
            "hvs.",
            "ya29.",
            "AGE-SECRET-KEY-1",
            "shpat_",
            "whsec_",
            "hhk_",
        ],
        r"[A-Za-z0-9]+[_.-][A-Za-z0-9_-]{20,}",
    ),
    (&["xox"], r"xox[abeprs]-[A-Za-z0-9-]{10,}"),
    (
        &["sk-"],
        r"sk-(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{20,}|[A-Za-z0-9]{20,})",
    ),
    (
        &["sk_live_", "rk_live_", "sk_test_"],
        r"[a-z]k_[a-z]+_[A-Za-z0-9]{16,}",
    ),
    (&["AIza"], r"AIza[A-Za-z0-9_-]{35}"),
    (&["SG."], r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}"),
    (
        &["eyJ"],
        r"eyJ[A-Za-z0-9_-]{8,2000}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}",
    ),
    (
        &["://"],
        r#"://[^\s/:@"'`]{0,100}:([^\s/"'`$<{%*][^\s/"'`]{2,200})@[A-Za-z0-9\[]"#,
    ),
    (
        &["_authToken", "npmAuthToken"],
        r#"[A-Za-z_]+["']?\s*[=:]\s*["']?([A-Za-z0-9][A-Za-z0-9._~+/=-]{15,})"#,
    ),
    (&["Bearer "], r"Bearer ([A-Za-z0-9._~+/-]{20,}=*)"),
    (&["ion: Basic "], r"ion: Basic ([A-Za-z0-9+/]{8,}=*)"),
    (
        &["secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey"],
        r#"[A-Za-z_]+["']?\s*[=:]\s*["']?([A-Za-z0-9/+]{40})"#,
    ),
    (
        &["client-key-data"],
        r#"client-key-data"?:\s*"?([A-Za-z0-9/+=]{20,})"#,
    ),
    (
        &["hooks.slack.com/"],
        r"hooks\.slack\.com/services/([A-Za-z0-9/]{20,})",
    ),
    (
        &["SCRAM-SHA-256$"],
        r"SCRAM-SHA-256\$\d+:[A-Za-z0-9+/=$:]{40,}",
    ),
    (
        &[":$6$", ":$5$", ":$y$", ":$2b$", ":$2y$"],
        r":(\$[a-z0-9]{1,2}\$[A-Za-z0-9./$=]{30,})",
    ),
];

/// Values that documentation uses in place of a secret. Masking them would only damage ordinary text.
const PLACEHOLDERS: &[&str] = &[
    "password", "pass", "passwd", "pwd", "secret", "token", "postgres", "user", "root", "test",
    "admin", "unused", "xxx", "...",
];

struct Shapes {
    starts: Option<AhoCorasick>,
    owners: Vec<usize>,
    /// Compiled when first needed: most runs need none.
    patterns: Vec<OnceLock<Option<Regex>>>,
}

static COMPILED: LazyLock<Shapes> = LazyLock::new(|| Shapes {
    starts: AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(SHAPES.iter().flat_map(|(starts, _)| *starts))
        .ok(),
    owners: SHAPES
        .iter()
        .enumerate()
        .flat_map(|(index, (starts, _))| starts.iter().map(move |_| index))
        .collect(),
    patterns: SHAPES.iter().map(|_| OnceLock::new()).collect(),
});

#[derive(Default)]
pub struct Redactor {
    held: RwLock<Vec<memchr::memmem::Finder<'static>>>,
}

impl Clone for Redactor {
    fn clone(&self) -> Self {
        Self {
            held: RwLock::new(self.held.read().clone()),
        }
    }
}

impl Redactor {
    /// For the text of one file. If that mixes settings and secrets, its secret values are masked too. They are not
    /// held beyond it, or an agent could have any words masked by writing them into such a file.
    pub fn for_file(&self, name: &str, bytes: &[u8]) -> Cow<'_, Self> {
        let mut redactor = Cow::Borrowed(self);
        if settings::is_mixed(name) {
            for value in settings::secret_values(&encoding_rs::UTF_8.decode(bytes).0) {
                redactor.to_mut().hold(value);
            }
        }
        redactor
    }

    pub fn hold(&self, secret: &str) {
        let mut held = self.held.write();
        if secret.len() >= 4
            && !PLACEHOLDERS.contains(&secret)
            && !held.iter().any(|known| known.needle() == secret.as_bytes())
        {
            held.push(memchr::memmem::Finder::new(secret).into_owned());
        }
    }

    /// Where the secrets are, in order and without overlaps.
    pub fn spans(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        for finder in self.held.read().iter() {
            spans.extend(
                finder
                    .find_iter(text)
                    .map(|start| start..start + finder.needle().len()),
            );
        }
        let mut done = 0;
        for hit in COMPILED
            .starts
            .iter()
            .flat_map(|starts| starts.find_iter(text))
        {
            if hit.start() >= done
                && let Some(span) = shape_at(text, hit.start(), hit.pattern().as_usize())
            {
                done = span.end;
                spans.push(span);
            }
        }
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let overlaps = next.start <= kept.end;
            kept.end = if overlaps {
                kept.end.max(next.end)
            } else {
                kept.end
            };
            overlaps
        });
        spans
    }

    /// Each line of a secret becomes one mask, so that line numbers stay true.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let spans = self.spans(text.as_bytes());
        if spans.is_empty() {
            return text.into();
        }
        let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
        for span in spans {
            let span =
                text.floor_char_boundary(span.start).max(done)..text.ceil_char_boundary(span.end);
            masked.push_str(text.get(done..span.start).unwrap_or_default());
            for line in text
                .get(span.clone())
                .unwrap_or_default()
                .split_inclusive('\n')
            {
                masked.push_str(if line.trim().is_empty() { "" } else { MASK });
                masked.push_str(line.get(line.trim_end().len()..).unwrap_or_default());
            }
            done = span.end;
        }
        masked.push_str(text.get(done..).unwrap_or_default());
        masked.into()
    }

    pub fn mask_owned(&self, text: String) -> String {
        match self.mask(&text) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => text,
        }
    }

    /// At most `limit` bytes of `text`, fit for the audit log.
    pub fn for_log(&self, text: &str, limit: usize) -> String {
        // The margin lets a secret that straddles the limit be seen whole.
        let masked = self.mask(crate::effect::text::cut(text, limit + 4000));
        let masked = typed_secrets::replace(masked, MASK);
        crate::effect::text::shorten(&masked, limit).into_owned()
    }
}

fn shape_at(text: &[u8], start: usize, literal: usize) -> Option<Range<usize>> {
    let shape = *COMPILED.owners.get(literal)?;
    let (_, source) = SHAPES.get(shape)?;
    let (before, rest) = text.split_at_checked(start)?;
    let whole = !source.contains("](")
        && !source.contains("([")
        && !source.contains("(\\$")
        && !source.contains("((");
    // `task-…` holds no `sk-` key, but an escaped `\n` or `%20` may well come before one.
    if whole
        && before.last().is_some_and(u8::is_ascii_alphanumeric)
        && !matches!(before, [.., b'\\', _] | [.., b'%', _, _])
    {
        return None;
    }
    // Most URLs name no user, and need no pattern.
    if rest.starts_with(b"://")
        && !rest
            .iter()
            .skip(3)
            .take(310)
            .take_while(|byte| !b"/ \n".contains(byte))
            .any(|byte| *byte == b'@')
    {
        return None;
    }
    let pattern = COMPILED
        .patterns
        .get(shape)?
        .get_or_init(|| Regex::new(&format!("(?-u)^(?:{source})")).ok())
        .as_ref()?;
    let found = pattern.captures(rest)?;
    let secret = found.get(1).or(found.get(0))?;
    let is_placeholder = PLACEHOLDERS
        .iter()
        .any(|word| word.as_bytes().eq_ignore_ascii_case(secret.as_bytes()));
    (!is_placeholder).then(|| start + secret.start()..start + secret.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        for (_, source) in SHAPES {
            Regex::new(&format!("(?-u)^(?:{source})")).unwrap();
        }
        assert!(COMPILED.starts.is_some());
    }
}
