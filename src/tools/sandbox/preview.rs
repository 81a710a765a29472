//! What a person is shown of a command's changes.

use crate::tools::git::Part;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::time::Instant;

use super::staged::{Changes, effect_of};
use crate::effect::Verb;
use crate::effect::text::{grouped, one_line, size};
use crate::gate::{Context, DETAILS_BYTES, Fault, Preview};
use crate::policy::Decision;
use crate::tools::files::diff::{Diff, SEARCH_TIME};
use crate::tools::files::node::{self, Node};
use crate::tools::files::tree::names;
use crate::tools::files::workspace::{Place, Workspace};

const LISTED: usize = 60;
const DIFFED: usize = 20;
/// Of all the files that are compared, old and new.
const DIFFED_BYTES: u64 = 32_000_000;

impl Changes {
    pub fn preview(&self, workspace: &Workspace, context: &Context) -> Result<Preview, Fault> {
        let (judge, mut first, mut shown, mut is_journaled) =
            (context.guard.judge_many(), BTreeMap::new(), 0, false);
        let (mut deleted, mut written) = (0, 0);
        for (index, change) in self.each(workspace)?.enumerate() {
            let (staged, place) = change?;
            let is_allowed = staged.is_buried
                || judge
                    .verdict("run_command", None, &[effect_of(&staged, &place)])
                    .decision
                    == Decision::Allow;
            if !is_allowed || !staged.is_output {
                if staged.verb == Verb::Delete && !staged.was_folder() {
                    deleted += node::status(&place)?.map_or(0, |status| status.size);
                } else if matches!(staged.after, Node::File { .. }) {
                    written += self.source(&staged).metadata()?.len();
                }
                (shown, is_journaled) = (shown + 1, is_journaled || !staged.is_output);
                first.insert(
                    (
                        is_allowed,
                        place.git_part().is_some(),
                        staged.path.clone(),
                        index,
                    ),
                    (staged, place),
                );
                if first.len() > LISTED {
                    first.pop_last();
                }
            }
        }
        let mut preview = Preview::default();
        for ((is_allowed, ..), (staged, place)) in &first {
            let mark = match &staged.facts.risk {
                Some(risk) => format!("  <- asks: {}", one_line(risk)),
                None if *is_allowed => String::new(),
                None => "  <- asks".into(),
            };
            preview.details +=
                &format!("- {} {}{mark}\n", staged.verb, one_line(&place.to_string()));
        }
        let more =
            (shown > LISTED).then(|| format!("and {} more\n", grouped((shown - LISTED) as u64)));
        preview.details.extend(more);
        let (mut room, started) = (DIFFED_BYTES, Instant::now());
        for (staged, place) in first
            .values()
            .filter(|(_, place)| {
                context.may_read(&place.read())
                    && place.git_part().is_none_or(|(_, part)| part == Part::Other)
            })
            .take(DIFFED)
        {
            let after = matches!(staged.after, Node::File { .. })
                .then(|| File::open(self.source(staged)))
                .transpose()?;
            let before = node::status(place)?
                .filter(|status| status.kind.is_file())
                .and_then(|_| place.open().ok());
            let (name, versions) = (place.to_string(), [before, after]);
            let size = versions
                .iter()
                .flatten()
                .map(|file| Ok(file.metadata()?.len()))
                .sum::<io::Result<u64>>()?;
            // A diff of a part would show changes that are none, and could cut a secret.
            let is_late = started.elapsed() >= SEARCH_TIME;
            let Some(left) = room.checked_sub(size).filter(|_| !is_late) else {
                let cause = if is_late {
                    "has no diff, as time ran out"
                } else {
                    "is too large for a diff"
                };
                preview.details += &format!("{} {cause}\n", one_line(&name));
                continue;
            };
            room = left;
            let (mut before, mut after) = (Vec::new(), Vec::new());
            for (file, bytes) in versions.into_iter().zip([&mut before, &mut after]) {
                if let Some(mut file) = file {
                    file.read_to_end(bytes)?;
                }
            }
            let diff = Diff::of(
                &name,
                &before,
                &after,
                DETAILS_BYTES,
                context.guard.redactor(),
            );
            preview.details += &diff.text;
            preview.more_lines += diff.more_lines;
        }
        let mut seen = HashSet::new();
        let places = first
            .values()
            .map(|(_, place)| place)
            .filter(|place| seen.insert(place.absolute()));
        let named: Vec<Place> = places.take(6).cloned().collect();
        Ok(Preview {
            headline: format!(
                "{}: {}",
                self.tally,
                names(&named).replace("and 1 more", "…")
            ),
            amount: Some(match (deleted, written) {
                (_, 0) => format!("{} deleted", size(deleted)),
                (0, _) => format!("{} written", size(written)),
                _ => format!("{} deleted, {} written", size(deleted), size(written)),
            }),
            permanent: (!is_journaled).then(|| "build output is not journaled".into()),
            fingerprint: self.scratch.to_string_lossy().into_owned(),
            saved: Some(serde_json::value::to_raw_value(self)?),
            ..preview
        })
    }
}
