//! `log` and `verify`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use clap::{Args, ValueEnum};
use memchr::memmem::Finder;

use super::common::{Common, Done, FINE};
use super::terminal::print_json;
use super::terminal::say;
use crate::effect::text::{count, one_line};
use crate::effect::{Class, Outcome};
use crate::state::record::{Event, Record};
use crate::store::audit::Cursor;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    Ocsf,
}

#[derive(Args)]
pub struct Log {
    #[arg(long)]
    agent: Option<String>,
    #[arg(long)]
    run: Option<String>,
    #[arg(long)]
    tool: Option<String>,
    #[arg(long)]
    target: Option<String>,
    #[arg(long)]
    outcome: Option<Outcome>,
    #[arg(long)]
    class: Option<Class>,
    #[arg(long)]
    event: Option<Event>,
    /// A duration such as 2h, or a time such as 2027-01-31T09:00:00Z
    #[arg(long, value_parser = moment)]
    since: Option<jiff::Timestamp>,
    /// Only among the last N records
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<u64>,
    /// Keep printing new records
    #[arg(long, short)]
    follow: bool,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Args)]
pub struct Verify {
    /// A hash from an earlier `verify`, kept elsewhere, that must still be in the chain
    #[arg(long, value_name = "HASH")]
    expect: Option<String>,
    #[arg(long)]
    json: bool,
}

fn moment(text: &str) -> Result<jiff::Timestamp, String> {
    let ago = || {
        jiff::ZonedDateTime::now()
            .checked_sub(text.parse::<jiff::Span>().ok()?.abs())
            .ok()
            .map(|time| time.timestamp())
    };
    text.parse()
        .ok()
        .or_else(ago)
        .ok_or_else(|| "write it like 30m, 2d or 2027-01-31T09:00:00Z".into())
}

fn line(record: &Record) -> String {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let what = match record.event {
        Event::Call | Event::Intent | Event::Result => {
            let relation = record
                .relation
                .map(|relation| format!(" ({relation})"))
                .unwrap_or_default();
            format!(
                "{}{relation} {}: {}{}",
                if record.staged == Some(true) {
                    "staged"
                } else {
                    record.outcome.map_or("starting", Outcome::word)
                },
                text(&record.tool),
                text(if record.action.is_some() {
                    &record.action
                } else {
                    &record.result
                }),
                record
                    .why
                    .as_ref()
                    .map(|why| format!("  # {why}"))
                    .unwrap_or_default()
            )
        }
        Event::Signal | Event::Recovery | Event::Pruned | Event::Policy => {
            format!("{} {}", record.event, text(&record.action))
        }
        Event::Approval | Event::Halt | Event::Resume | Event::Grant | Event::Undo => {
            format!("{} {}", record.event, record.deed())
        }
    };
    one_line(&format!(
        "{:.0} {} {} {what}",
        record.time,
        text(&record.agent),
        record
            .step
            .map_or("-".into(), |step| format!("step {step}"))
    ))
}

impl Log {
    pub fn run(self, common: &Common) -> Done {
        let (store, format) = (
            common.store()?,
            if self.json { Format::Json } else { self.format },
        );
        let words = [
            ("outcome", self.outcome.map(Outcome::word)),
            ("class", self.class.map(Class::word)),
            ("event", self.event.map(Event::word)),
        ];
        let wanted = [
            ("agent", self.agent.as_deref()),
            ("run", self.run.as_deref()),
            ("tool", self.tool.as_deref()),
            ("target", self.target.as_deref()),
        ];
        // Inside a value a quote is escaped, so these can match only the field itself.
        let needles: Vec<String> = wanted
            .into_iter()
            .chain(words)
            .filter_map(|(key, value)| Some(format!("\"{key}\":{}", serde_json::json!(value?))))
            .collect();
        let finders: Vec<Finder<'_>> = needles.iter().map(Finder::new).collect();
        let first = self
            .last
            .map(|last| {
                store
                    .shared()
                    .map(|shared| shared.next_seq.saturating_sub(last))
            })
            .transpose()?;
        let (mut cursor, mut out) = (
            first.map_or(Ok(Cursor::default()), |first| store.cursor_before(first))?,
            BufWriter::with_capacity(1 << 16, io::stdout().lock()),
        );
        loop {
            store.scan(&mut cursor, &mut |bytes| {
                if finders.iter().any(|finder| finder.find(bytes).is_none()) {
                    return Ok(());
                }
                let is_due = |record: &Record| {
                    self.since.is_none_or(|since| record.time >= since)
                        && first.is_none_or(|first| record.seq >= first)
                };
                match (Record::parse(bytes).filter(is_due), format) {
                    (None, _) => Ok(()),
                    (_, Format::Json) => out.write_all(bytes).and_then(|()| out.write_all(b"\n")),
                    (Some(record), Format::Ocsf) => {
                        writeln!(out, "{}", super::ocsf::event(&record))
                    }
                    (Some(record), Format::Text) => writeln!(out, "{}", line(&record)),
                }
            })?;
            out.flush()?;
            if !self.follow {
                return FINE;
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Verify {
    pub fn run(self, common: &Common) -> Done {
        // It must change nothing in a log that it is about to judge.
        let report = crate::store::open(&common.state_dir())?.verify(self.expect.as_deref())?;
        if self.json {
            print_json(&report)?;
        } else {
            for crash in report.crashes.iter() {
                say(&format!("Note: {crash}."))?;
            }
            say(&report.broken.as_ref().map_or_else(
                || {
                    format!(
                        "The chain holds: {}, ending in hash {}",
                        count(report.records, "record"),
                        if report.records == 0 {
                            "(none)"
                        } else {
                            &report.last_hash
                        }
                    )
                },
                |broken| format!("BROKEN: {broken}."),
            ))?;
        }
        Ok(u8::from(report.broken.is_some()).into())
    }
}
