//! `review`.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use clap::{Args, ValueEnum};
use serde::Serialize;
use tempfile::SpooledTempFile;

use super::{Common, Done, FINE};
use crate::effect::text::{one_line, shorten};
use crate::effect::{Outcome, Verb};
use crate::store::Store;
use crate::store::review::{self, Guard, Row};

const HEADER: [&str; 4] = ["Step", "Reason", "Action", "Result"];
const TITLES: [&str; 3] = ["What changed", "Guards", "Approvals and controls"];
const JSON_KEYS: [&str; 4] = ["steps", "changes", "guards", "approvals"];
/// A longer section waits in a temporary file.
const SECTION_IN_MEMORY: usize = 1 << 20;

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
    one_line(text).chars().flat_map(|c| ["\\`*_[]<>|&~:@#!".contains(c).then_some('\\'), Some(c)]).flatten().collect()
}

fn number(step: Option<u64>) -> String {
    step.map_or("-".into(), |step| step.to_string())
}

fn changed(row: &Row) -> String {
    let changes = row.effects.iter().filter(|effect| effect.verb != Verb::Read);
    let effects: Vec<String> = changes.map(|effect| format!("{} {}", effect.verb, effect.resource)).collect();
    format!(
        "step {}: {} [{}]{}",
        number(row.step),
        effects.join(", "),
        row.verdict(),
        if row.undone { " (undone)" } else { "" }
    )
}

fn guarded(guard: &Guard) -> String {
    let next = guard.next.as_deref().unwrap_or("the agent made no further call");
    format!("step {}: {}. Next: {next}", number(guard.step), shorten(&guard.what, 300))
}

fn add_json(section: &mut impl Write, items: &[impl Serialize]) -> io::Result<()> {
    items.iter().try_for_each(|item| writeln!(section, "{}", serde_json::to_string(item)?))
}

/// The four sections, which fill side by side and are printed in turn. Each holds one line for each entry.
struct Report {
    format: Format,
    agent: String,
    sections: [BufWriter<SpooledTempFile>; 4],
    widths: [usize; 4],
}

impl Report {
    fn clean(format: Format, text: &str, limit: usize) -> String {
        if format == Format::Markdown { markdown_text(text) } else { one_line(&shorten(text, limit)) }
    }

    fn add(&mut self, part: review::Review) -> io::Result<()> {
        let (format, [steps, changes, guards, approvals]) = (self.format, &mut self.sections);
        self.agent = part.agent;
        if format == Format::Json {
            add_json(steps, &part.steps)?;
            add_json(changes, &part.changes)?;
            add_json(guards, &part.guards)?;
            return add_json(approvals, &part.approvals);
        }
        let clean = |text: &str, limit| Self::clean(format, text, limit);
        for row in &part.steps {
            let result =
                if row.outcome == Some(Outcome::Failed) { format!("failed: {}", row.result) } else { row.verdict() };
            let cells = [number(row.step), clean(&row.why, 50), clean(&row.action, 70), clean(&result, 70)];
            self.widths.iter_mut().zip(&cells).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
            writeln!(steps, "{}", cells.join("\0"))?;
        }
        part.changes.iter().try_for_each(|row| writeln!(changes, "{}", clean(&changed(row), 600)))?;
        part.guards.iter().try_for_each(|guard| writeln!(guards, "{}", clean(&guarded(guard), 600)))?;
        let mut deeds = part.approvals.iter().map(|record| format!("{:.0} {}", record.time, record.deed()));
        deeds.try_for_each(|deed| writeln!(approvals, "{}", clean(&deed, 600)))
    }

    fn print(self, run: &str, out: &mut impl Write) -> io::Result<()> {
        let mut sections = self.sections.into_iter().map(|section| {
            let mut file = section.into_inner().map_err(io::IntoInnerError::into_error)?;
            file.rewind().map(|()| BufReader::new(file).lines().peekable())
        });
        if self.format == Format::Json {
            write!(out, "{{\n  \"run\": {},\n  \"agent\": {}", serde_json::json!(run), serde_json::json!(self.agent))?;
            for (key, lines) in JSON_KEYS.iter().zip(sections) {
                write!(out, ",\n  \"{key}\": [")?;
                lines?
                    .enumerate()
                    .try_for_each(|(index, line)| write!(out, "{}\n    {}", if index > 0 { "," } else { "" }, line?))?;
                write!(out, "\n  ]")?;
            }
            return writeln!(out, "\n}}");
        }
        let is_markdown = self.format == Format::Markdown;
        let agent = Self::clean(self.format, &self.agent, 100);
        writeln!(out, "{}Run {}, agent {agent}\n", if is_markdown { "# " } else { "" }, one_line(run))?;
        let top = [HEADER.join("\0")].into_iter().chain(is_markdown.then(|| ["---"; 4].join("\0"))).map(Ok);
        for line in top.chain(sections.next().transpose()?.into_iter().flatten()) {
            let line = line?;
            if is_markdown {
                writeln!(out, "| {} |", line.replace('\0', " | "))?;
                continue;
            }
            let (cells, last) = line.rsplit_once('\0').unwrap_or_default();
            cells
                .split('\0')
                .zip(self.widths)
                .try_for_each(|(cell, width)| write!(out, "{cell}{}", " ".repeat(width + 2 - cell.chars().count())))?;
            writeln!(out, "{last}")?;
        }
        for (title, lines) in TITLES.iter().zip(sections) {
            let mut lines = lines?;
            if is_markdown { writeln!(out, "\n## {title}\n") } else { writeln!(out, "\n{title}") }?;
            let none = lines.peek().is_none().then(|| Ok("none".into()));
            lines.chain(none).try_for_each(|line| writeln!(out, "- {}", line?))?;
        }
        Ok(())
    }
}

pub fn print(store: &Store, run: &str, format: Format) -> io::Result<()> {
    let sections = std::array::from_fn(|_| BufWriter::new(SpooledTempFile::new(SECTION_IN_MEMORY)));
    let mut report = Report { format, agent: String::new(), sections, widths: HEADER.map(str::len) };
    store.review_in_parts(run, crate::gate::desk::first_seq(store, run)?, |part| report.add(part))?;
    let mut out = BufWriter::new(io::stdout().lock());
    report.print(run, &mut out).and_then(|()| out.flush())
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
        let format = match self {
            Self { json: true, .. } => Format::Json,
            Self { markdown: true, .. } => Format::Markdown,
            Self { format, .. } => format,
        };
        print(&store, &run, format)?;
        FINE
    }
}
