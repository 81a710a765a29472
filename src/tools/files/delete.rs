//! `delete_file`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::change::Change;
use super::edit::{Edit, Expected, Source};
use super::node::Node;
use super::output::Outputs;
use super::spare::{Folders, Spare};
use super::survey::{Item, Survey, each_item};
use super::tree::{names, resolve_trees};
use super::workspace::{Place, lock};
use crate::effect::text::size;
use crate::effect::{Class, Effect, Verb};
use crate::gate::{Action, Committed, Context, Fault, Permit, Preview, blocking};

/// A larger delete is not copied to the journal.
const JOURNAL_BYTES: u64 = 2_000_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// A build gives it back.
    Output,
    /// The run made it, or git gives it back.
    Spare,
    Lost,
}

/// Each item by its absolute path, with the stamp that it was judged by.
type Fates = HashMap<PathBuf, (Fate, String)>;

pub struct Delete {
    tops: Vec<Place>,
    survey: Survey,
    fates: Arc<Fates>,
    /// Of all but build output.
    saved_bytes: u64,
    previewed: bool,
}

fn fate_of(item: &Item, fates: &Fates) -> Fate {
    match fates.get(&item.place.absolute()) {
        Some((fate, stamp)) if *stamp == item.stamp => *fate,
        _ => Fate::Lost,
    }
}

/// All in the trees, each folder after what it holds.
fn items(tops: &[Place], context: &Context) -> Result<Vec<Item>, Fault> {
    let items = Mutex::new(Vec::new());
    for top in tops {
        each_item(top, context, |item| items.lock().push(item))?;
    }
    Ok(items.into_inner().into_iter().rev().collect())
}

/// The fates, and the bytes that the journal would take.
fn weigh(tops: &[Place], context: &Context) -> Result<(Fates, u64), Fault> {
    let (items, mut by_root, mut is_output) = (items(tops, context)?, HashMap::new(), Vec::new());
    for Item { place, kind, .. } in &items {
        let outputs = match by_root.entry(&place.root.path) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                free.insert(Outputs::of(&place.root, None, &context.guard.state_dir)?)
            }
        };
        is_output.push(outputs.has(&place.path, *kind));
    }
    let others = items
        .iter()
        .zip(&is_output)
        .filter(|(item, is_output)| !**is_output && !item.kind.is_dir());
    let mut spare = Spare::new(context);
    let mut answers = spare
        .sift(&others.map(|(item, _)| &item.place).collect::<Vec<_>>())
        .into_iter();

    let (mut fates, mut bytes) = (Fates::new(), 0);
    let (mut spare_folders, mut output_folders) = (Folders::default(), Folders::default());
    for (item, mut is_output) in items.iter().zip(is_output) {
        let path = item.place.absolute();
        let is_spare = if item.kind.is_dir() {
            is_output &= output_folders.held_only_spare(&path).unwrap_or(true);
            spare_folders
                .held_only_spare(&path)
                .unwrap_or_else(|| is_output || spare.is_spare_when_empty(&path))
        } else {
            is_output || answers.next() == Some(true)
        };
        spare_folders.note(&path, is_spare);
        output_folders.note(&path, is_output);
        bytes += if is_output { 0 } else { item.bytes };
        let fate = match (is_output, is_spare) {
            (true, _) => Fate::Output,
            (false, true) => Fate::Spare,
            (false, false) => Fate::Lost,
        };
        fates.insert(path, (fate, item.stamp.clone()));
    }
    Ok((fates, bytes))
}

impl Delete {
    pub fn new(tops: Vec<Place>) -> Self {
        Self {
            tops,
            survey: Survey::default(),
            fates: Arc::default(),
            saved_bytes: 0,
            previewed: false,
        }
    }

    fn delete(&self, permit: &Permit) -> Result<(), Fault> {
        let _locks = lock(&self.tops)?;
        let found = Mutex::new(Vec::new());
        let now = Survey::of(&self.tops, &permit.context, |_, item| {
            found.lock().push(item.clone())
        });
        self.survey.check_unchanged(now, self.previewed)?;
        let (is_too_large, mut edits) = (
            self.previewed && self.saved_bytes > JOURNAL_BYTES,
            Vec::new(),
        );
        for item in found.into_inner().into_iter().rev() {
            let (fate, judged) = self
                .fates
                .get(&item.place.absolute())
                .cloned()
                .unwrap_or((Fate::Lost, String::new()));
            edits.push(Edit {
                is_journaled: fate != Fate::Output && !is_too_large,
                // A file is only spare as it was when it was judged.
                expected: Expected::Stamp(Some(if fate == Fate::Spare {
                    judged
                } else {
                    item.stamp
                })),
                ..Edit::new(item.place, Node::Absent, Source::None)
            });
        }
        Change {
            edits: &edits,
            is_permanent: is_too_large,
            ..Change::default()
        }
        .apply(permit)
    }
}

#[async_trait]
impl Action for Delete {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let (tops, shared) = (self.tops.clone(), context.clone());
        let (fates, saved_bytes) = blocking(move || weigh(&tops, &shared)).await?;
        (self.fates, self.saved_bytes) = (Arc::new(fates), saved_bytes);
        // Those of the names as the call gave them, links among them.
        if self.fates.values().all(|(fate, _)| *fate != Fate::Lost) {
            for effect in effects.iter_mut() {
                effect.class = Class::Modifying;
            }
        }
        let fates = self.fates.clone();
        let effects_on = move |item: &Item| {
            [item
                .place
                .change(Verb::Delete, fate_of(item, &fates) == Fate::Lost)
                .deep(item.kind.is_dir())]
        };
        self.survey = resolve_trees(self.tops.clone(), effects, context, effects_on).await?;
        Ok(())
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        self.previewed = true;
        let permanent = match () {
            () if self.saved_bytes > JOURNAL_BYTES => {
                Some(format!("it is more than {}", size(JOURNAL_BYTES)))
            }
            () if self.survey.has_special => {
                Some("pipes, sockets and devices do not come back; the files do".into())
            }
            () if self.fates.values().any(|(fate, _)| *fate == Fate::Output) => {
                Some("build output does not come back; all else does".into())
            }
            () => None,
        };
        Ok(Preview {
            headline: format!("deletes {}: {}", self.survey.entries(), names(&self.tops)),
            amount: Some(size(self.survey.bytes)),
            details: self.survey.listing(),
            permanent,
            fingerprint: self.survey.fingerprint.clone(),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        blocking(move || {
            self.delete(&permit)?;
            Ok(Committed::Done(
                format!("Deleted {}.", self.survey.tally()).into(),
            ))
        })
        .await
    }
}
