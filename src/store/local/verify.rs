//! Checking the audit log's hash chain.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;

use super::head::segments;
use super::lock::LocalStore;
use crate::state::record::Event;
use crate::store::audit::Report;
use crate::store::hash::sha256;
use crate::store::line::{Line, sealed_hash};

#[derive(Deserialize)]
struct Link<'a> {
    seq: u64,
    event: Event,
    prev: &'a str,
    through: Option<u64>,
    through_hash: Option<&'a str>,
}

#[derive(Default)]
struct Chain {
    report: Report,
    /// A line that is no record, as its place and hash: a crash if a recovery record vouches for it.
    unfinished: Option<(String, String)>,
    /// The record before the first, if the log does not start at 1 and no pruning has accounted for that yet.
    missing_start: Option<(u64, String)>,
    /// A record that was due and did not come, and the place where it was due.
    skipped: Option<(u64, String)>,
    anchor: Option<String>,
}

impl LocalStore {
    pub(super) fn check_chain(&self, anchor: Option<&str>) -> io::Result<Report> {
        // Writers may go on meanwhile: only what existed at this moment is checked.
        let (head, has_head, segments) = {
            let locked = self.lock()?;
            let sized = segments(&self.root)?
                .into_iter()
                .map(|(_, path)| Ok((path.metadata()?.len(), path)));
            (
                locked.head.clone(),
                !locked.is_head_rebuilt,
                sized.collect::<io::Result<Vec<_>>>()?,
            )
        };
        let mut chain = Chain {
            anchor: anchor.map(str::to_owned),
            ..Chain::default()
        };
        let (mut line, mut ends_mid_line) = (Vec::new(), false);
        for (length, path) in &segments {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let mut reader = BufReader::with_capacity(1 << 17, File::open(path)?.take(*length));
            for number in 1.. {
                line.clear();
                if reader.read_until(b'\n', &mut line)? == 0 {
                    break;
                }
                ends_mid_line = !line.ends_with(b"\n");
                if let Err(broken) = chain.add(line.strip_suffix(b"\n").unwrap_or(&line), || {
                    format!("{name}, line {number}")
                }) {
                    return Ok(Report {
                        broken: Some(broken),
                        ..chain.report
                    });
                }
            }
        }
        let Chain {
            mut report,
            unfinished,
            missing_start,
            skipped,
            anchor,
        } = chain;
        let last = report.last_seq;
        let power_cut = last < head.seq && head.may_have_lost_all_after(last);
        report.broken = match (skipped, missing_start, unfinished) {
            (Some((seq, place)), ..) => Some(format!("record {seq} was removed ({place})")),
            (_, Some((seq, _)), _) => Some(format!(
                "record 1 was removed: the log starts at record {}, and no pruning accounts for that",
                seq + 1
            )),
            (.., Some((place, _))) if !ends_mid_line => {
                Some(format!("record {} was edited ({place})", last + 1))
            }
            _ if last < head.seq && !power_cut => Some(format!(
                "the tail was cut off: record {} is missing, and the log once ended at record {}",
                last + 1,
                head.seq
            )),
            _ if last == head.seq && report.last_hash != head.hash => Some(format!(
                "record {last} was replaced: it is not the one that was written last"
            )),
            _ if !has_head && last > 0 => {
                Some("the `head` file was removed, so the tail may have been cut off".into())
            }
            _ if anchor.is_some() => Some(
                "no record has the expected hash: the log was rewritten, cut or pruned since"
                    .into(),
            ),
            (.., unfinished) => {
                report.crashes.extend(unfinished.map(|(place, _)| {
                    format!(
                        "a crash in mid-write left an unfinished line after record {last} ({place})"
                    )
                }));
                report.crashes.extend(power_cut.then(|| {
                    format!(
                        "a restart of the machine lost the unsynced records after record {last}"
                    )
                }));
                None
            }
        };
        Ok(report)
    }
}

impl Chain {
    fn add(&mut self, line: &[u8], place: impl Fn() -> String) -> Result<(), String> {
        let due = self.report.last_seq + 1;
        let sealed = sealed_hash(line).zip(serde_json::from_slice::<Line<Link<'_>>>(line).ok());
        if let Some((seq, place)) = &self.skipped {
            return match sealed {
                Some((_, Line { halfhalt: link })) if link.seq == *seq => {
                    Err(format!("record {seq} was reordered ({place})"))
                }
                _ => Ok(()),
            };
        }
        let unfinished = self.unfinished.take();
        let Some((hash, Line { halfhalt: link })) = sealed else {
            self.unfinished = Some((place(), sha256(line)));
            return unfinished.map_or(Ok(()), |(place, _)| {
                Err(format!("record {due} was edited ({place})"))
            });
        };
        if let Some((place, hash)) = unfinished {
            if link.event != Event::Recovery || link.through_hash != Some(&hash) {
                return Err(format!("record {due} was edited ({place})"));
            }
            self.report.crashes.push(format!(
                "a crash in mid-write left an unfinished line before record {} ({place})",
                link.seq
            ));
        }
        match self.report.records {
            0 if link.seq > 1 => self.missing_start = Some((link.seq - 1, link.prev.to_owned())),
            _ if link.seq > due => {
                self.skipped = Some((due, place()));
                return Ok(());
            }
            _ if link.seq < due => {
                return Err(format!(
                    "record {} was reordered or repeated ({})",
                    link.seq,
                    place()
                ));
            }
            _ if link.prev != self.report.last_hash => {
                return Err(format!(
                    "record {} was edited: record {due} follows another hash ({})",
                    due - 1,
                    place()
                ));
            }
            _ => {}
        }
        match link.event {
            Event::Pruned => {
                // A crash may have left some of the pruned files in place.
                self.missing_start.take_if(|(seq, hash)| {
                    link.through > Some(*seq)
                        || (link.through == Some(*seq) && link.through_hash == Some(hash))
                });
            }
            Event::Recovery if link.through.is_some() => self.report.crashes.push(format!(
                "a restart of the machine lost unsynced records before record {due}"
            )),
            _ => {}
        }
        self.anchor.take_if(|anchor| *anchor == hash);
        (
            self.report.records,
            self.report.last_seq,
            self.report.last_hash,
        ) = (self.report.records + 1, link.seq, hash);
        Ok(())
    }
}
