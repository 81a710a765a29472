//! `review`.

use std::io::{self, BufWriter, Write};

use clap::{Args, ValueEnum};

use super::common::{Common, Done, FINE};
use crate::effect::text::{one_line, shorten};
use crate::effect::{Outcome, Verb};
use crate::store::Store;
use crate::store::review::{self, Guard, Row};

const HEADER: [&str; 4] = ["Step", "Reason", "Action", "Result"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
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
    one_line(text)
        .chars()
        .flat_map(|c| ["\\`*_[]<>|&~:@#!".contains(c).then_some('\\'), Some(c)])
        .flatten()
        .collect()
}

fn number(step: Option<u64>) -> String {
    step.map_or("-".into(), |step| step.to_string())
}

fn changed(row: &Row) -> String {
    let changes = row
        .effects
        .iter()
        .filter(|effect| effect.verb != Verb::Read);
    let effects: Vec<String> = changes
        .map(|effect| format!("{} {}", effect.verb, effect.resource))
        .collect();
    format!(
        "step {}: {} [{}]{}",
        number(row.step),
        effects.join(", "),
        row.verdict(),
        if row.undone { " (undone)" } else { "" }
    )
}

fn guarded(guard: &Guard) -> String {
    let next = guard
        .next
        .as_deref()
        .unwrap_or("the agent made no further call");
    format!(
        "step {}: {}. Next: {next}",
        number(guard.step),
        shorten(&guard.what, 300)
    )
}

fn print_table(out: &mut impl Write, rows: &[[String; 4]], format: Format) -> io::Result<()> {
    let header = HEADER.map(String::from);
    if format == Format::Markdown {
        for cells in [&header, &["---"; 4].map(String::from)]
            .into_iter()
            .chain(rows)
        {
            writeln!(out, "| {} |", cells.join(" | "))?;
        }
        return Ok(());
    }
    let all = || [&header].into_iter().chain(rows);
    let width = |column: usize| {
        all()
            .filter_map(|cells| cells.get(column))
            .map(|cell| cell.chars().count() + 2)
            .max()
            .unwrap_or(0)
    };
    let (first, second, third) = (width(0), width(1), width(2));
    for [step, why, action, result] in all() {
        writeln!(out, "{step:first$}{why:second$}{action:third$}{result}")?;
    }
    Ok(())
}

fn print_text(out: &mut impl Write, review: &review::Review, format: Format) -> io::Result<()> {
    let is_markdown = format == Format::Markdown;
    let clean = |text: &str, limit| {
        if is_markdown {
            markdown_text(text)
        } else {
            one_line(&shorten(text, limit))
        }
    };
    writeln!(
        out,
        "{}Run {}, agent {}\n",
        if is_markdown { "# " } else { "" },
        one_line(&review.run),
        clean(&review.agent, 100)
    )?;
    let cells = |row: &Row| {
        let result = if row.outcome == Some(Outcome::Failed) {
            format!("failed: {}", row.result)
        } else {
            row.verdict()
        };
        [
            number(row.step),
            clean(&row.why, 50),
            clean(&row.action, 70),
            clean(&result, 70),
        ]
    };
    print_table(
        out,
        &review.steps.iter().map(cells).collect::<Vec<_>>(),
        format,
    )?;
    let deeds = review
        .approvals
        .iter()
        .map(|record| format!("{:.0} {}", record.time, record.deed()));
    let sections: [(&str, Vec<String>); 3] = [
        ("What changed", review.changes.iter().map(changed).collect()),
        ("Guards", review.guards.iter().map(guarded).collect()),
        ("Approvals and controls", deeds.collect()),
    ];
    for (title, lines) in sections {
        if is_markdown {
            writeln!(out, "\n## {title}\n")?
        } else {
            writeln!(out, "\n{title}")?
        }
        if lines.is_empty() {
            writeln!(out, "- none")?;
        }
        for line in lines {
            writeln!(out, "- {}", clean(&line, 600))?;
        }
    }
    Ok(())
}

pub fn print(store: &dyn Store, run: &str, format: Format) -> io::Result<()> {
    let review = store.review(run, crate::gate::operator::first_seq(store, run)?)?;
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&review)?)?,
        Format::Text | Format::Markdown => print_text(&mut out, &review, format)?,
    }
    out.flush()
}

impl Review {
    pub fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        let wanted = |record: &crate::state::record::Record| {
            record.run.is_some()
                && record.tool.is_some()
                && (self.run.is_none() || record.run == self.run || record.agent == self.run)
        };
        let missing =
            || {
                self.run.as_ref().map_or("no agent has made a call yet".into(), |run| {
                format!("there is no run or agent `{run}`; `halfhalt log --json` shows their names")
            })
            };
        let run = store
            .find_last(self.run.as_deref().unwrap_or_default(), &wanted)?
            .and_then(|record| record.run)
            .ok_or_else(missing)?;
        let format = match self {
            Self { json: true, .. } => Format::Json,
            Self { markdown: true, .. } => Format::Markdown,
            Self { format, .. } => format,
        };
        print(&*store, &run, format)?;
        FINE
    }
}
