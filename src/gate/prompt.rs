//! What the approver reads, wherever they read it.

use super::redact::Redactor;
use super::tool::{Plan, Preview};
use crate::effect::text::{count, cut, one_line, shorten, visible};
use crate::effect::{Class, Outcome};
use crate::policy::Verdict;
use crate::state::agent::Hold;

/// So much of a diff or a listing is shown.
pub const DETAILS_BYTES: usize = 12_000;

/// All of it is masked, and holds no character that could move a cursor or reorder text.
#[derive(Clone, Debug)]
pub struct Prompt {
    /// One line each. The first three decide: what the call does, how much, and whether it can be undone.
    pub facts: Vec<String>,
    /// The call itself, and the preview's details.
    pub body: String,
    /// What it does and how much, for the agent to pass on.
    pub gist: String,
}

/// What a prompt is made from.
pub(super) struct Grounds<'a> {
    pub tool: &'a str,
    pub why: Option<&'a str>,
    pub plan: &'a Plan,
    pub preview: &'a Preview,
    pub verdict: &'a Verdict,
    /// Why an earlier approval of this call no longer applies.
    pub stale: Option<&'a str>,
    /// What the target's name resolved to.
    pub address: Option<&'a str>,
    pub earlier: Option<&'a Hold>,
    pub untrusted_source: Option<&'a str>,
}

impl Prompt {
    pub(super) fn new(grounds: &Grounds<'_>, redactor: &Redactor) -> Self {
        let Grounds {
            plan,
            preview,
            verdict,
            ..
        } = grounds;
        let line = |text: &str, limit: usize| one_line(&shorten(&redactor.mask(text), limit));
        let headline = line(
            if preview.headline.is_empty() {
                &plan.summary
            } else {
                &preview.headline
            },
            400,
        );
        let amount = preview.amount.as_ref().map(|amount| line(amount, 300));
        let gist = amount
            .as_ref()
            .map_or(headline.clone(), |amount| format!("{headline} ({amount})"));
        // A host may show no more than three lines, and nobody should approve a detour without knowing it.
        let caution = match grounds.earlier.filter(|hold| hold.outcome != Outcome::Held) {
            Some(hold) => format!(
                ". Careful: it touches step {}, which {}",
                hold.step,
                fate(hold.outcome)
            ),
            None if grounds.untrusted_source.is_some() => {
                ". Careful: the agent has read untrusted text".into()
            }
            None => String::new(),
        };
        let mut facts = vec![
            headline.clone(),
            format!(
                "How much: {}{caution}",
                amount.as_deref().unwrap_or("not known beforehand")
            ),
            match &preview.permanent {
                None => "Undo: can be undone (halfhalt undo)".into(),
                Some(reason) => format!("Undo: cannot be undone ({})", line(reason, 300)),
            },
        ];
        if let Some(hold) = grounds.earlier {
            let (action, fate) = (line(&hold.action, 300), fate(hold.outcome));
            facts.push(format!(
                "Earlier: step {}, {action} ({}), {fate}",
                hold.step, hold.tool
            ));
        }
        if let Some(source) = grounds.untrusted_source {
            facts.push(format!(
                "Untrusted: this run has read {}",
                line(source, 300)
            ));
        }
        if let Some(reason) = grounds.stale {
            facts.push(format!("Asked again: {}", line(reason, 300)));
        }
        facts.push(match grounds.why {
            Some(why) => format!("The agent claims: \"{}\"", line(why, 500)),
            None => "The agent claims: (it gave no reason)".into(),
        });
        facts.push(format!("Asks because: {}", line(&verdict.reason, 400)));
        let mut origin = format!(
            "Target: {}; tool: {}",
            plan.target.as_deref().unwrap_or("workspace"),
            grounds.tool
        );
        if let Some(address) = grounds.address {
            origin += &format!("; at: {}", line(address, 300));
        }
        // With no rule of its own a call is decided by its class, whose name would tell a person nothing.
        if verdict.rule.parse::<Class>().is_err() {
            origin += &format!("; rule: {}", verdict.rule);
        }
        facts.push(one_line(&origin));

        let mut body = String::new();
        // The call itself is never cut: what is approved must have been shown.
        if line(&plan.summary, usize::MAX) != headline {
            body += &format!(
                "Call: {}\n",
                visible(&redactor.mask(&plan.summary)).replace('\n', "\n      ")
            );
        }
        let masked = redactor.mask(preview.details.trim_end());
        let details = visible(&masked);
        let shown = cut(&details, DETAILS_BYTES);
        if !shown.is_empty() {
            body += &format!("\n{shown}\n");
        }
        let hidden = details.split_at(shown.len()).1.lines().count() + preview.more_lines;
        if hidden > 0 {
            body += &format!("[{} not shown]\n", count(hidden, "more line"));
        }
        Self { facts, body, gist }
    }
}

impl std::fmt::Display for Prompt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n{}", self.facts.join("\n"), self.body)
    }
}

fn fate(outcome: Outcome) -> String {
    match outcome {
        Outcome::Held => "still waits for approval".into(),
        Outcome::Unknown => "has an unknown outcome".into(),
        Outcome::Ran
        | Outcome::Failed
        | Outcome::Declined
        | Outcome::Denied
        | Outcome::Throttled
        | Outcome::Halted => {
            format!("was {outcome}")
        }
    }
}
