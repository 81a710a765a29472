//! `review`.

use clap::{Args, ValueEnum};

use super::terminal::say;
use super::{Common, Done, FINE, print_json};
use crate::effect::text::{columns, one_line, shorten};
use crate::store::review;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
}

#[derive(Args)]
pub struct Review {
    /// A run's id, or an agent's name for its latest run
    run: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// The same as --format markdown
    #[arg(long, conflicts_with_all = ["format", "json"])]
    markdown: bool,
}

fn markdown_text(text: &str) -> String {
    one_line(text).chars().flat_map(|c| ["\\`*_[]<>|&~:@#!".contains(c).then_some('\\'), Some(c)]).flatten().collect()
}

pub fn render(review: &review::Review, markdown: bool) -> String {
    let clean = |text: &str, limit| if markdown { markdown_text(text) } else { one_line(&shorten(text, limit)) };
    let number = |step: Option<u64>| step.map_or("-".into(), |step| step.to_string());
    let result = |row: &review::Row| {
        if row.outcome == Some(crate::effect::Outcome::Failed) {
            format!("failed: {}", row.result)
        } else {
            row.verdict()
        }
    };
    let header = ["Step", "Reason", "Action", "Result"].map(String::from).to_vec();
    let rows = review
        .steps
        .iter()
        .map(|row| vec![number(row.step), clean(&row.why, 50), clean(&row.action, 70), clean(&result(row), 70)]);
    let mut text =
        format!("{}Run {}, agent {}\n\n", if markdown { "# " } else { "" }, review.run, clean(&review.agent, 100));
    text += &match markdown {
        true => [header, vec!["---".into(); 4]]
            .into_iter()
            .chain(rows)
            .map(|cells| format!("| {} |\n", cells.join(" | ")))
            .collect(),
        false => columns(&[header].into_iter().chain(rows).collect::<Vec<_>>(), 2, 0),
    };
    let changed = |row: &review::Row| {
        let effects: Vec<String> = row
            .effects
            .iter()
            .filter(|effect| effect.verb != crate::effect::Verb::Read)
            .map(|effect| format!("{} {}", effect.verb, effect.resource))
            .collect();
        format!(
            "step {}: {} [{}]{}",
            number(row.step),
            effects.join(", "),
            row.verdict(),
            if row.undone { " (undone)" } else { "" }
        )
    };
    let sections: [(&str, Vec<String>); 3] = [
        ("What changed", review.changes.iter().map(changed).collect()),
        (
            "Guards",
            review
                .guards
                .iter()
                .map(|guard| {
                    format!(
                        "step {}: {}. Next: {}",
                        number(guard.step),
                        shorten(&guard.what, 300),
                        guard.next.as_deref().unwrap_or("the agent made no further call")
                    )
                })
                .collect(),
        ),
        (
            "Approvals and controls",
            review.approvals.iter().map(|record| format!("{:.0} {}", record.time, record.deed())).collect(),
        ),
    ];
    for (title, lines) in sections {
        text += &if markdown { format!("\n## {title}\n\n") } else { format!("\n{title}\n") };
        text.extend(
            lines
                .iter()
                .map(|line| clean(line, 600))
                .chain(lines.is_empty().then(|| "none".into()))
                .map(|line| format!("- {line}\n")),
        );
    }
    text
}

impl Review {
    pub fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        let wanted = |record: &crate::store::record::Record| {
            record.run.is_some()
                && record.tool.is_some()
                && (self.run.is_none() || record.run == self.run || record.agent == self.run)
        };
        let missing = || {
            self.run.as_ref().map_or("no agent has made a call yet".into(), |run| {
                format!("there is no run or agent `{run}`; `halfhalt log --json` shows their names")
            })
        };
        let run = store
            .find_last(self.run.as_deref().unwrap_or_default(), wanted)?
            .and_then(|record| record.run)
            .ok_or_else(missing)?;
        let first_seq = crate::gate::desk::agents(&store)?
            .iter()
            .find(|state| state.agent.run.id == run)
            .map_or(0, |state| state.agent.run.first_seq);
        let review = store.review(&run, first_seq)?;
        if self.json || self.format == Format::Json {
            print_json(&review)
        } else {
            say(&render(&review, self.markdown || self.format == Format::Markdown)).and(FINE)
        }
    }
}
