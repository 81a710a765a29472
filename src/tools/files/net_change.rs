//! What a run has done to the workspace in all, as its journal tells.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::diff::Diff;
use super::images::{Images, Roots, Spot};
use super::node::{self, Node};
use super::output_names::is_tool_folder;
use crate::effect::Verb;
use crate::effect::text::one_line;
use crate::gate::{Context, Fault};
use crate::platform::path::text;
use crate::store::journal::{Blobs, Saved};
use crate::store::spool::Blob;
use crate::tools::git::Part;

const DIFFED_BYTES: u64 = 16_000_000;

/// One path, from before the run's first change to after its last.
struct Span {
    /// `None` for what the run has only moved.
    before: Option<(Node, Blobs, Blob)>,
    after: Option<Node>,
    origin: Option<PathBuf>,
    spot: Spot,
}

#[derive(Serialize)]
pub struct NetChange {
    /// From the project's folder.
    pub path: String,
    pub verb: Verb,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
    /// As in "+3 -1 lines".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
    /// Someone else has changed it since. The amount and the diff then include that.
    pub changed_since: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

fn rename(spans: &mut BTreeMap<PathBuf, Span>, from: &Spot, to: &Spot) {
    let old = from.absolute();
    let inner: Vec<_> = spans
        .extract_if(old.clone().., |path, span| {
            path.starts_with(&old) && span.after != Some(Node::Absent)
        })
        .collect();
    for (path, span) in inner {
        let spot = Spot {
            root: to.root.clone(),
            path: to
                .path
                .iter()
                .chain(path.iter().skip(old.iter().count()))
                .collect(),
        };
        let is_new = span
            .before
            .as_ref()
            .is_some_and(|(node, ..)| *node == Node::Absent);
        spans.insert(
            spot.absolute(),
            Span {
                origin: span.origin.or((!is_new).then_some(path)),
                spot,
                ..span
            },
        );
    }
    let moved = Span {
        before: None,
        after: None,
        origin: Some(old),
        spot: to.clone(),
    };
    spans.entry(to.absolute()).or_insert(moved);
}

fn spans(journal: &[Saved]) -> io::Result<BTreeMap<PathBuf, Span>> {
    let mut spans = BTreeMap::<PathBuf, Span>::new();
    for saved in journal {
        let Some(images) = Images::of(saved)? else {
            continue;
        };
        for image in images.entries(&saved.blobs)? {
            let new = || Span {
                before: None,
                after: None,
                origin: None,
                spot: image.spot.clone(),
            };
            let span = spans.entry(image.spot.absolute()).or_insert_with(new);
            span.before
                .get_or_insert((image.before, saved.blobs.clone(), image.bytes));
            span.after = Some(image.after);
        }
        if let Some((from, to)) = &images.moved {
            rename(&mut spans, from, to);
        }
    }
    Ok(spans)
}

fn is_a_tools(path: &Path) -> bool {
    path.ancestors()
        .any(|folder| is_tool_folder(folder) || folder.ends_with(".venv"))
}

/// git's own files, caches, and what came and went are left out. The diff of a guarded file is too.
pub fn of(journal: &[Saved], with_diffs: bool, context: &Context) -> Result<Vec<NetChange>, Fault> {
    let project = journal.iter().find_map(|saved| saved.entry.project.clone());
    let (mut roots, mut changes) = (Roots::default(), Vec::new());
    for (path, span) in spans(journal)? {
        let name = |path: &Path| {
            text(
                path.strip_prefix(project.as_ref().unwrap_or(&span.spot.root))
                    .unwrap_or(path),
            )
            .into_owned()
        };
        let place = roots.place(&span.spot).ok();
        let part = place.as_ref().map_or_else(
            || Part::of(&span.spot.path, false),
            |place| place.git_part(),
        );
        if part.is_some_and(|(_, part)| part != Part::Other) || is_a_tools(&span.spot.path) {
            continue;
        }
        let mut change = NetChange {
            path: name(&path),
            verb: Verb::Change,
            moved_from: span
                .origin
                .as_deref()
                .filter(|origin| *origin != path)
                .map(name),
            amount: None,
            changed_since: false,
            diff: None,
        };
        let is_entry = |node: &Node| *node != Node::Absent && !node.is_folder();
        let (Some((before, blobs, blob)), Some(after)) = (&span.before, &span.after) else {
            changes.extend(change.moved_from.is_some().then_some(change));
            continue;
        };
        change.verb = match (is_entry(before), is_entry(after)) {
            (false, false) => continue,
            (true, true) if before == after && change.moved_from.is_none() => continue,
            (true, true) => Verb::Change,
            (false, true) => Verb::Create,
            (true, false) => Verb::Delete,
        };
        let Some(place) = place else {
            changes.push(change);
            continue;
        };
        let (status, mut new) = (
            node::status(&place)?.filter(|status| !status.kind.is_dir()),
            Vec::new(),
        );
        let now = Node::at(&place, status.as_ref(), |content| {
            content
                .take(DIFFED_BYTES + 1)
                .read_to_end(&mut new)
                .map(drop)
        })?;
        change.changed_since =
            is_entry(after) != is_entry(&now) || (is_entry(after) && !after.has_content_of(&now));
        if !context.may_read(&place.read()) {
            change.amount = Some("guarded".into());
        } else if blob.length.max(new.len() as u64) > DIFFED_BYTES {
            change.amount = Some("too large for a diff".into());
        } else if let Node::Link { target } = &now {
            change.amount = Some(format!("a link to {}", one_line(&target.to_string_lossy())));
        } else {
            let room = if with_diffs { usize::MAX / 2 } else { 0 };
            let redactor = context.guard.redactor().for_file(&change.path, &new);
            let diff = Diff::of(&change.path, &blobs.bytes(*blob)?, &new, room, &redactor);
            (change.amount, change.diff) = (Some(diff.tally), with_diffs.then_some(diff.text));
        }
        changes.push(change);
    }
    Ok(changes)
}

impl std::fmt::Display for NetChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.moved_from {
            Some(origin) => write!(f, "move {origin} to {}", self.path)?,
            None => write!(f, "{} {}", self.verb, self.path)?,
        }
        if let Some(amount) = &self.amount {
            write!(f, " ({amount})")?;
        }
        f.write_str(if self.changed_since {
            ", with later changes by someone else"
        } else {
            ""
        })
    }
}
