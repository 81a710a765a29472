//! `review`.

use std::io::{self, BufWriter, Write};

use clap::{Args, ValueEnum};

use super::common::{Common, Done, FINE};
use crate::effect::text::{one_line, shorten, visible};
use crate::effect::{Outcome, Verb};
use crate::gate::{Context, Fault};
use crate::platform::path::text;
use crate::policy::Policy;
use crate::store::Store;
use crate::store::review::{self, Guard, Row};
use crate::tools::files::net_change::{self, NetChange};
use crate::tools::git::Part;
use crate::tools::{VOCABULARY, setup};

const LISTED: usize = 200;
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
    /// Print the run's net change to the workspace as a diff
    #[arg(long, conflicts_with = "markdown")]
    diff: bool,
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

/// `project` is the start that paths lose.
fn changed(row: &Row, project: &str) -> String {
    let mut effects = Vec::new();
    for effect in row
        .effects
        .iter()
        .filter(|effect| effect.verb != Verb::Read)
    {
        let name = effect
            .resource
            .strip_prefix(project)
            .unwrap_or(&effect.resource);
        let line = match Part::of(name.as_ref(), false) {
            Some((_, part)) if part != Part::Other => "update git's own files".into(),
            _ => format!("{} {name}", effect.verb),
        };
        if !effects.contains(&line) {
            effects.push(line);
        }
    }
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

fn print_text(out: &mut impl Write, whole: &Whole, format: Format) -> io::Result<()> {
    let review = &whole.review;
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
    if !whole.net_change.is_empty() {
        writeln!(
            out,
            "{}",
            if is_markdown {
                "## Net change\n"
            } else {
                "Net change"
            }
        )?;
        for change in whole.net_change.iter().take(LISTED) {
            writeln!(out, "- {}", clean(&change.to_string(), 600))?;
        }
        if whole.net_change.len() > LISTED {
            writeln!(
                out,
                "- and {} more; --json lists all",
                whole.net_change.len() - LISTED
            )?;
        }
        writeln!(out)?;
    }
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
        (
            "What changed",
            review
                .changes
                .iter()
                .map(|row| changed(row, &whole.project))
                .collect(),
        ),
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

#[derive(serde::Serialize)]
struct Whole {
    net_change: Vec<NetChange>,
    #[serde(flatten)]
    review: review::Review,
    #[serde(skip)]
    project: String,
}

pub fn print(store: &dyn Store, run: &str, format: Format, with_diffs: bool) -> Result<(), Fault> {
    let (review, journal) = (
        store.review(run, crate::gate::operator::first_seq(store, run)?)?,
        store.run_journal(run)?,
    );
    // A review gets passed on, so what the run's policy guards stays out of it.
    let recorded = journal
        .last()
        .and_then(|saved| saved.entry.policy.as_ref())
        .map(|path| path.to_string_lossy());
    let load = |name: &str| Policy::load(name, &VOCABULARY);
    let policy = load(recorded.as_deref().unwrap_or("default"))
        .or_else(|_| load("default"))
        .map_err(Fault::Invalid)?;
    let context = Context::for_operator(
        setup(policy, Default::default(), store.root())
            .guard
            .clone(),
    );
    let project = journal
        .iter()
        .find_map(|saved| saved.entry.project.as_ref())
        .map(|path| format!("{}/", text(path)));
    let whole = Whole {
        net_change: net_change::of(&journal, with_diffs, &context)?,
        review,
        project: project.unwrap_or_default(),
    };

    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&whole)?)?,
        Format::Text | Format::Markdown if with_diffs => {
            for change in &whole.net_change {
                writeln!(out, "# {}", one_line(&change.to_string()))?;
                write!(
                    out,
                    "{}",
                    visible(change.diff.as_deref().unwrap_or_default())
                )?;
            }
        }
        Format::Text | Format::Markdown => print_text(&mut out, &whole, format)?,
    }
    Ok(out.flush()?)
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
        print(&*store, &run, format, self.diff)?;
        FINE
    }
}
