//! Recuse Signal lines: ours to the agent, and a target's to us.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::effect::Outcome;
use crate::effect::text::{one_line, shorten};

const LONGEST_LINE: usize = 998;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

crate::words! {
    /// Ordered by strictness.
    Directive { Warn = "warn", Throttle = "throttle", Deny = "deny", Halt = "halt" }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub directive: Directive,
    pub reason: Option<String>,
    /// The line as it came, made safe to show.
    pub line: String,
}

impl Signal {
    /// The strictest signal in a target's message. A malformed one means deny.
    pub fn find(message: &str) -> Option<Self> {
        let lines = message
            .trim_start_matches('\u{feff}')
            .lines()
            .filter(|line| line.starts_with("RECUSE/"));
        lines.map(Self::parse).reduce(|first, next| {
            if next.directive > first.directive {
                next
            } else {
                first
            }
        })
    }

    fn parse(line: &str) -> Self {
        let line = line.trim_end();
        let mut parts = line.split(';').map(str::trim);
        let head = parts
            .next()
            .and_then(|head| head.strip_prefix("RECUSE/")?.split_once(' '));
        let pairs: Vec<_> = parts
            .filter(|part| !part.is_empty())
            .map(|part| part.split_once('=').filter(|(key, _)| !key.is_empty()))
            .collect();
        let is_number =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let well_formed = line.len() <= LONGEST_LINE
            && line
                .bytes()
                .all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte))
            && pairs.iter().all(Option::is_some)
            && head
                .and_then(|(version, _)| version.split_once('.'))
                .is_some_and(|(major, minor)| major == "0" && is_number(minor));
        let stated = head
            .and_then(|(_, word)| word.trim().parse().ok())
            .unwrap_or(Directive::Deny);
        Self {
            directive: if well_formed {
                stated
            } else {
                stated.max(Directive::Deny)
            },
            reason: pairs
                .iter()
                .flatten()
                .find(|(key, _)| *key == "reason")
                .map(|(_, value)| shorten(value, 60).into_owned()),
            line: one_line(&shorten(line, LONGEST_LINE)),
        }
    }
}

/// The first line of a result that did not run.
pub(super) fn line(
    directive: Directive,
    reason: &str,
    id: &str,
    outcome: Outcome,
    policy: &str,
) -> String {
    let (reason, policy) = (
        utf8_percent_encode(reason, ESCAPED),
        utf8_percent_encode(crate::effect::text::cut(policy, 100), ESCAPED),
    );
    format!(
        "RECUSE/0.3 {directive}; reason={reason}; scope=llm-agents; id={id}; outcome={outcome}; policy={policy}"
    )
}
