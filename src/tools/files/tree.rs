//! `delete_file` and `move_file`, which act on whole trees.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;

use super::change::{self, Edit, Source};
use super::node::{self, Node};
use super::walk::Walk;
use super::workspace::Place;
use crate::effect::text::{count, grouped, one_line, size};
use crate::effect::{Effect, Verb};
use crate::gate::{Action, Context, Fault, Output, Permit, Preview, blocking};
use crate::platform::{Kind, Status};
use crate::store::sha256;

const MOST_ENTRIES: usize = 200_000;
/// A larger delete is not copied to the journal.
const JOURNAL_BYTES: u64 = 2_000_000_000;

/// One thing in a tree, as it was when the call was judged.
#[derive(Clone)]
pub struct Item {
    pub place: Place,
    pub kind: Kind,
    pub bytes: u64,
    pub stamp: String,
}

/// `top` and all below it, parents first.
pub fn survey(top: &Place, context: &Context) -> Result<Vec<Item>, Fault> {
    let item = |place: Place, status: &Status| Item {
        place,
        kind: status.kind,
        bytes: if status.kind.is_file() { status.size } else { 0 },
        stamp: status.stamp(),
    };
    let status = node::status(top)
        .map_err(|error| top.explain(&error))?
        .ok_or_else(|| top.explain(&std::io::ErrorKind::NotFound.into()))?;
    let mut items = vec![item(top.clone(), &status)];
    if status.kind.is_dir() {
        let (walk, seen) = (Walk::whole(&context.stop), AtomicUsize::new(0));
        let found = walk.run(top, Vec::new, |items, entry| {
            let has_room = seen.fetch_add(1, Relaxed) < MOST_ENTRIES;
            items.extend(
                has_room
                    .then(|| entry.folder.status(entry.name).ok())
                    .flatten()
                    .map(|status| item(top.root.at(entry.path), &status)),
            );
            has_room
        });
        items.extend(found?.into_iter().flatten());
        context.check_stop()?;
        if seen.into_inner() > MOST_ENTRIES {
            return Err(Fault::Invalid(format!(
                "`{top}` holds more than {} files; take its subfolders one at a time",
                grouped(MOST_ENTRIES as u64)
            )));
        }
        if walk.unreadable.into_inner() > 0 {
            return Err(Fault::Invalid(format!(
                "a folder in `{top}` cannot be read, so what the call would touch is unknown; the user must mend its permissions"
            )));
        }
        items.sort_unstable_by(|a, b| a.place.path.cmp(&b.place.path));
    }
    Ok(items)
}

async fn survey_all(tops: &[Place], context: &Arc<Context>) -> Result<Vec<Item>, Fault> {
    let (tops, context) = (tops.to_vec(), context.clone());
    blocking(move || survey_each(&tops, &context)).await
}

fn survey_each(tops: &[Place], context: &Context) -> Result<Vec<Item>, Fault> {
    Ok(tops.iter().map(|top| survey(top, context)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn fingerprint(items: &[Item]) -> String {
    sha256(items.iter().map(|item| format!("{}\0{}\0", item.place, item.stamp)).collect::<String>().as_bytes())
}

/// "3 files (12 KB) and 1 folder".
pub fn tally(items: &[Item]) -> String {
    let folders = items.iter().filter(|item| item.kind.is_dir()).count();
    let files =
        format!("{} ({})", count(items.len() - folders, "file"), size(items.iter().map(|item| item.bytes).sum()));
    if folders == 0 { files } else { format!("{files} and {}", count(folders, "folder")) }
}

pub fn listing(items: &[Item]) -> String {
    let line = |item: &Item| {
        format!(
            "- {}{}\n",
            one_line(&item.place.to_string()),
            if item.kind.is_dir() { "/".into() } else { format!(" ({})", size(item.bytes)) }
        )
    };
    let more = items.len().checked_sub(51).map(|more| format!("and {} more\n", grouped(more as u64 + 1)));
    items.iter().take(50).map(line).chain(more).collect()
}

pub fn names(places: &[Place]) -> String {
    let more = places.len().checked_sub(6).map(|more| format!("and {} more", more + 1));
    places.iter().take(5).map(Place::to_string).chain(more).collect::<Vec<_>>().join(", ")
}

/// A change that was previewed must find the same content, and any other at least the same names.
fn check_unchanged(judged: &[Item], now: &[Item], previewed: bool) -> Result<(), Fault> {
    let same = |(old, new): (&Item, &Item)| old.place.path == new.place.path && (!previewed || old.stamp == new.stamp);
    if judged.len() == now.len() && judged.iter().zip(now).all(same) {
        Ok(())
    } else {
        Err(Fault::Stale("the files have changed since they were looked at".into()))
    }
}

pub struct Delete {
    pub tops: Vec<Place>,
    pub items: Vec<Item>,
    pub previewed: bool,
}

impl Delete {
    fn is_too_large(&self) -> bool {
        self.items.iter().map(|item| item.bytes).sum::<u64>() > JOURNAL_BYTES
    }
}

#[async_trait]
impl Action for Delete {
    async fn resolve(&mut self, effects: &mut Vec<Effect>, context: &Arc<Context>) -> Result<(), Fault> {
        self.items = survey_all(&self.tops, context).await?;
        let named = std::mem::take(effects);
        effects.extend(self.items.iter().map(|item| item.place.effect(Verb::Delete).deep(item.kind.is_dir())));
        effects
            .extend(named.into_iter().filter(|effect| !self.tops.iter().any(|top| top.resource() == effect.resource)));
        Ok(())
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        self.previewed = true;
        let special = self.items.iter().any(|item| matches!(item.kind, Kind::Channel | Kind::Device));
        let permanent = self
            .is_too_large()
            .then(|| format!("it is more than {}", size(JOURNAL_BYTES)))
            .or(special.then(|| "pipes, sockets and devices do not come back; the files do".into()));
        Ok(Preview {
            headline: format!("deletes {}: {}", tally(&self.items), names(&self.tops)),
            details: listing(&self.items),
            permanent,
            fingerprint: fingerprint(&self.items),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        blocking(move || {
            let _locks = change::lock(&self.tops)?;
            check_unchanged(
                &self.items,
                &survey_each(&self.tops, &permit.context).unwrap_or_default(),
                self.previewed,
            )?;
            let journaled = !(self.previewed && self.is_too_large());
            let edits: Vec<Edit> = self
                .items
                .iter()
                .rev()
                .map(|item| Edit { journaled, ..Edit::new(item.place.clone(), Node::Absent, Source::None) })
                .collect();
            change::apply(&edits, None, &permit)?;
            Ok(format!("Deleted {}.", tally(&self.items)).into())
        })
        .await
    }
}

pub struct Move {
    pub from: Place,
    pub to: Place,
    pub items: Vec<Item>,
    pub previewed: bool,
}

#[async_trait]
impl Action for Move {
    async fn resolve(&mut self, effects: &mut Vec<Effect>, context: &Arc<Context>) -> Result<(), Fault> {
        self.items = survey_all(std::slice::from_ref(&self.from), context).await?;
        if self.to.exists() {
            return Err(Fault::Invalid(format!(
                "`{}` exists already, and a move replaces nothing; give the full new path, or delete it first",
                self.to
            )));
        }
        for item in self.items.iter().skip(1) {
            let below = item.place.path.strip_prefix(&self.from.path).unwrap_or(&item.place.path);
            effects.extend([
                item.place.read(),
                item.place.effect(Verb::Change),
                self.to.join(below).effect(Verb::Create),
            ]);
        }
        // A rule on a path must not be escaped by renaming a folder above it, so the reads are judged one by one.
        effects.sort_by_key(|effect| effect.verb);
        Ok(())
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        self.previewed = true;
        Ok(Preview {
            headline: format!("moves {} to {}: {}", self.from, self.to, tally(&self.items)),
            details: listing(&self.items),
            fingerprint: fingerprint(&self.items),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        blocking(move || {
            let _locks = change::lock([&self.from, &self.to])?;
            check_unchanged(&self.items, &survey(&self.from, &permit.context).unwrap_or_default(), self.previewed)?;
            change::apply(&Edit::missing_parents(&self.to)?, Some((&self.from, &self.to)), &permit)?;
            Ok(format!("Moved {} to {}.", self.from, self.to).into())
        })
        .await
    }
}
