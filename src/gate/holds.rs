//! How a call relates to what was refused before, and to what the operator has granted.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Call;
use super::desk::within;
use crate::effect::{Effect, Nearby, Outcome, Overlap, Paths, Resource, Verb, folders_above};
use crate::policy::Verdict;
use crate::store::agent::{Agent, Grant, Hold};
use crate::store::record::Relation;

#[derive(Clone)]
pub(super) struct Clash {
    pub hold: Hold,
    pub relation: Relation,
    pub offence: bool,
    /// The call's effects that touch any held resource.
    pub touched: Vec<Effect>,
}

fn overlap(hold: &Hold, held: &Effect, effect: &Effect) -> Overlap {
    match (held.changes(), effect.changes()) {
        (true, true) => held.resource.overlaps(&effect.resource),
        // Writing what one may not read is no way around the refusal, but a person should see it.
        (false, true) => {
            Overlap::possible_if(held.resource.overlaps(&effect.resource) == Overlap::Certain && !held.deep)
        }
        // A refused `cat /etc/*` says nothing against reading one plain file in it.
        (false, false) if !hold.upstream => Overlap::certain_if(
            held.resource.contains(&effect.resource).min(effect.resource.contains(&held.resource)) == Overlap::Certain
                && (effect.deep || !held.deep),
        ),
        _ => Overlap::None,
    }
}

/// Finds, among many effects, the few on one resource each that may overlap another.
struct Index<'a> {
    singles: Nearby<'a, &'a Effect>,
    crowds: Vec<&'a Effect>,
}

impl<'a> Index<'a> {
    fn of(effects: &'a [Effect]) -> Self {
        let (crowds, singles): (Vec<_>, _) = effects.iter().partition(|effect| effect.crowd.is_some());
        Self { singles: singles.into_iter().map(|effect| (&effect.resource, effect)).collect(), crowds }
    }

    fn near(&self, resource: &Resource) -> impl Iterator<Item = Cow<'a, Effect>> {
        self.singles.near(resource).chain(&self.crowds).flat_map(|effect| effect.near(resource))
    }
}

fn closest(mut overlaps: impl Iterator<Item = Overlap>) -> Overlap {
    let mut most = Overlap::None;
    overlaps.find(|overlap| {
        most = most.max(*overlap);
        most == Overlap::Certain
    });
    most
}

/// Tells how near each of many effects comes to what a hold covers.
pub(super) fn closeness(hold: &Hold) -> impl Fn(&Effect) -> Overlap + Sync {
    let (index, size) = (Index::of(&hold.effects), hold.effects.iter().map(Effect::count).sum::<usize>());
    // The smaller side is looked up in the larger.
    move |effect| match effect.count() <= size {
        true => closest(
            effect
                .singly()
                .map(|member| closest(index.near(&member.resource).map(|held| overlap(hold, &held, &member)))),
        ),
        false => closest(
            hold.effects
                .iter()
                .flat_map(Effect::singly)
                .map(|held| closest(effect.near(&held.resource).map(|member| overlap(hold, &held, &member)))),
        ),
    }
}

pub(super) fn covers(agent: &Agent, effect: &Effect) -> bool {
    agent.live_holds().any(|hold| {
        let mut near = hold.effects.iter().flat_map(|held| held.near(&effect.resource));
        near.any(|held| overlap(hold, &held, effect) != Overlap::None)
    })
}

/// Whether an effect on a folder is the same effect on all in it.
pub(super) fn takes_along(effect: &Effect) -> bool {
    effect.deep || effect.verb == Verb::Delete
}

/// Drops what lies in the folder of another effect, so that a hold on a large tree stays small.
pub(super) fn outermost(effects: &[Effect]) -> Vec<Effect> {
    let whole = effects.iter().filter(|effect| takes_along(effect));
    let folders: HashSet<(Verb, &str)> =
        whole.filter_map(|effect| Some((effect.verb, effect.resource.file()?))).collect();
    let is_inner = |effect: &Effect| {
        folders_above(effect.resource.file().unwrap_or_default()).any(|folder| folders.contains(&(effect.verb, folder)))
    };
    let mut outer: Vec<Effect> =
        effects.iter().filter(|effect| !effect.singly().all(|member| is_inner(&member))).cloned().collect();
    outer.dedup_by(|inner, outer| {
        inner.crowd.is_none() && outer.deep && outer.verb == inner.verb && within(&outer.resource, &inner.resource)
    });
    outer
}

/// The earlier refusal that says most about this call. `own` is the approval that the call already has.
pub(super) fn clash(agent: &Agent, call: &Call, effects: &[Effect], own: Option<&str>) -> Option<Clash> {
    let (mut touching, mut nearest) = (Vec::new(), None);
    for hold in agent.live_holds().filter(|hold| Some(hold.id.as_str()) != own || hold.outcome != Outcome::Held) {
        let closeness = closeness(hold);
        let most = closest(effects.iter().map(&closeness));
        touching.extend((most != Overlap::None).then_some(closeness));
        let relation = match () {
            () if hold.digest == call.digest => Relation::Retry,
            () if most == Overlap::None => continue,
            () if hold.tool == call.tool => Relation::Revision,
            () => Relation::Reroute,
        };
        // Asking again after a question went unanswered, or after a crash, defies nobody.
        let defies = match relation {
            Relation::Retry => hold.outcome != Outcome::Held,
            Relation::Reroute => most == Overlap::Certain,
            Relation::Revision => false,
        };
        let offence = defies && hold.outcome != Outcome::Unknown && call.informed >= hold.since;
        let rank = (offence, relation == Relation::Retry, most, hold.outcome != Outcome::Held, hold.since);
        if nearest.as_ref().is_none_or(|(best, _, _)| rank > *best) {
            nearest = Some((rank, hold, relation));
        }
    }
    let ((offence, ..), hold, relation) = nearest?;
    let touches = |effect: &Effect| touching.iter().any(|closeness| closeness(effect) != Overlap::None);
    let touched = effects.iter().filter(|effect| touches(effect)).filter_map(|effect| effect.only(touches)).collect();
    Some(Clash { hold: hold.clone(), relation, offence, touched })
}

/// An approved call settles the refusals of that same thing, and no others.
pub(super) fn release(agent: &mut Agent, id: &str, digest: &str, approved: &[Effect]) {
    let waiting: Vec<String> = agent.open_approvals().map(|approval| approval.id.clone()).collect();
    let approved = Index::of(approved);
    let is_approved = |held: Cow<'_, Effect>| {
        let holds_it = |effect: &Effect| effect.resource.file().is_some() && within(&effect.resource, &held.resource);
        approved.near(&held.resource).any(|effect| {
            effect.verb == held.verb
                && (effect.resource == held.resource || (effect.verb == Verb::Delete && holds_it(&effect)))
        })
    };
    agent.holds.retain(|hold| {
        hold.id != id
            && hold.digest != digest
            && (waiting.contains(&hold.id) || !hold.effects.iter().flat_map(Effect::singly).all(is_approved))
    });
}

pub(super) fn grant_for<'a>(agent: &'a Agent, tool: &str, verdict: &Verdict) -> Option<&'a Grant> {
    agent.grants.iter().find(|grant| {
        let is_in_scope = || {
            let scope: Nearby<'_, _> = grant.scope.iter().map(|entry| (&entry.1, entry)).collect();
            verdict.contested.iter().flat_map(Effect::singly).all(|effect| {
                let is_among =
                    |paths: &Paths| effect.resource.file().is_some_and(|path| paths.at_or_above(path).next().is_some());
                scope
                    .near(&effect.resource)
                    .any(|(verb, scope)| *verb == effect.verb && within(scope, &effect.resource))
                    || grant.more_files.get(&effect.verb).is_some_and(is_among)
            })
        };
        grant.until > crate::store::now()
            && grant.tool == tool
            && grant.rule == verdict.rule
            && verdict.class <= grant.class
            && is_in_scope()
    })
}
