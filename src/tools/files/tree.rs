//! `move_file`, and judging each item of a tree.

use std::sync::Arc;

use async_trait::async_trait;

use super::change::Change;
use super::edit::Edit;
use super::survey::{Item, Survey};
use super::workspace::{Place, lock};
use crate::effect::text::read_text;
use crate::effect::{Effect, Hazard, Verb};
use crate::gate::{
    Action, Committed, Context, EffectSet, Fault, Permit, Preview, blocking, settings,
};

/// Surveys the trees, and adds the effects on their items that can bear on the verdict or that the log shows.
pub(super) async fn resolve_trees<const N: usize>(
    tops: Vec<Place>,
    effects: &mut Vec<Effect>,
    context: &Arc<Context>,
    effects_on: impl Fn(&Item) -> [Effect; N] + Send + Sync + 'static,
) -> Result<Survey, Fault> {
    let context = context.clone();
    let (survey, found) = blocking(move || {
        let found_effects = EffectSet::new(&context);
        let survey = Survey::of(&tops, &context, |index, item| {
            let is_top = tops
                .get(index)
                .is_some_and(|top| top.path == item.place.path);
            for effect in effects_on(item) {
                if is_top {
                    found_effects.add_top(index, effect)
                } else {
                    found_effects.add_inner(index, effect)
                }
            }
        })?;
        let found: Vec<Effect> = survey
            .first
            .values()
            .flat_map(&effects_on)
            .chain(found_effects.finish())
            .collect();
        Ok((survey, found))
    })
    .await?;
    // What was found goes first, as it knows whether a named path is a folder.
    *effects = [found, std::mem::take(effects)].concat();
    effects.sort_by(|a, b| (a.verb, a.resource.file()).cmp(&(b.verb, b.resource.file())));
    effects.dedup_by(|later, kept| {
        let is_same = later.verb == kept.verb && later.resource == kept.resource;
        kept.all_files = later
            .all_files
            .take_if(|_| is_same)
            .or(kept.all_files.take());
        is_same
    });
    Ok(survey)
}

pub fn names(places: &[Place]) -> String {
    let more = places
        .len()
        .checked_sub(6)
        .map(|more| format!("and {} more", more + 1));
    places
        .iter()
        .take(5)
        .map(Place::to_string)
        .chain(more)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Whether a file's secrets, which are masked for its name's sake, would show under the new name.
fn unmasks(from: &Place, to: &Place) -> bool {
    let (old, new) = (from.absolute(), to.absolute());
    settings::is_mixed(&old.to_string_lossy())
        && !settings::is_mixed(&new.to_string_lossy())
        && old.symlink_metadata().is_ok_and(|status| status.is_file())
        && !read_text(&old).is_ok_and(|text| settings::secret_values(&text).is_empty())
}

pub struct Move {
    pub from: Place,
    pub to: Place,
    pub survey: Survey,
    pub previewed: bool,
}

#[async_trait]
impl Action for Move {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let (from, to) = (self.from.path.clone(), self.to.clone());
        // A rule on a path must not be escaped by renaming a folder above it, so the reads are judged one by one.
        let effects_on = move |Item { place, .. }: &Item| {
            let arrived = to.join(place.path.strip_prefix(&from).unwrap_or(&place.path));
            [
                place
                    .read()
                    .risking(unmasks(place, &arrived).then_some(Hazard::MayRevealSecret)),
                place.effect(Verb::Change),
                arrived.effect(Verb::Create),
            ]
            .map(|effect| effect.deep(place.path == from))
        };
        self.survey = resolve_trees(vec![self.from.clone()], effects, context, effects_on).await?;
        if self.to.exists() {
            return Err(Fault::Invalid(format!(
                "`{}` exists already, and a move replaces nothing; give the full new path, or delete it first",
                self.to
            )));
        }
        Ok(())
    }

    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        self.previewed = true;
        Ok(Preview {
            headline: format!("moves {} to {}", self.from, self.to),
            amount: Some(self.survey.tally()),
            details: self.survey.listing(),
            fingerprint: self.survey.fingerprint.clone(),
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        blocking(move || {
            let _locks = lock([&self.from, &self.to])?;
            let now = Survey::of(std::slice::from_ref(&self.from), &permit.context, |_, _| {});
            self.survey.check_unchanged(now, self.previewed)?;
            let edits = Edit::missing_parents(&self.to)?;
            Change {
                edits: &edits,
                moving: Some((&self.from, &self.to)),
                ..Change::default()
            }
            .apply(&permit)?;
            super::seen::note_move(&self.from, &self.to, &permit.context);
            Ok(Committed::Done(
                format!("Moved {} to {}.", self.from, self.to).into(),
            ))
        })
        .await
    }
}
