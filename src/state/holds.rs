//! How a call relates to what was refused before.

use std::borrow::Cow;
use std::collections::HashSet;

use super::agent::{Agent, Approval, Hold};
use super::grant::within;
use super::record::Relation;
use crate::effect::{Effect, Nearby, Outcome, Overlap, Resource, Verb, folders_above};

/// A call, as holds see it.
pub struct Attempt<'a> {
    pub tool: &'a str,
    pub digest: &'a str,
    pub effects: &'a [Effect],
    /// The agent could have seen the signals up to this time when it sent the call.
    pub informed: u64,
    /// The id of the question that this very call is waiting on. Its hold is no obstacle.
    pub own_hold: Option<&'a str>,
}

/// A call meets an earlier refusal.
#[derive(Clone)]
pub struct Clash {
    pub hold: Hold,
    pub relation: Relation,
    /// Whether it defies the refusal, and so counts towards a halt.
    pub is_offence: bool,
    /// The call's effects that touch any held resource.
    pub touched: Vec<Effect>,
}

fn overlap(hold: &Hold, held: &Effect, effect: &Effect) -> Overlap {
    match (held.changes(), effect.changes()) {
        (true, true) => held.resource.overlaps(&effect.resource),
        // Writing what one may not read is no way around the refusal, but a person should see it.
        (false, true) => Overlap::possible_if(
            held.resource.overlaps(&effect.resource) == Overlap::Certain && !held.deep,
        ),
        // A refused `cat /etc/*` says nothing against reading one plain file in it.
        (false, false) if !hold.upstream => Overlap::certain_if(
            held.resource
                .contains(&effect.resource)
                .min(effect.resource.contains(&held.resource))
                == Overlap::Certain
                && (effect.deep || !held.deep),
        ),
        _ => Overlap::None,
    }
}

/// Finds, among many effects, the few on one resource each that may overlap another.
struct Index<'a> {
    singles: Nearby<'a, &'a Effect>,
    groups: Vec<&'a Effect>,
}

impl<'a> Index<'a> {
    fn of(effects: &'a [Effect]) -> Self {
        let (groups, singles): (Vec<_>, _) = effects
            .iter()
            .partition(|effect| effect.all_files.is_some());
        Self {
            singles: singles
                .into_iter()
                .map(|effect| (&effect.resource, effect))
                .collect(),
            groups,
        }
    }

    fn near(&self, resource: &Resource) -> impl Iterator<Item = Cow<'a, Effect>> {
        self.singles
            .near(resource)
            .chain(&self.groups)
            .flat_map(|effect| effect.near(resource))
    }
}

fn closest(overlaps: impl Iterator<Item = Overlap>) -> Overlap {
    let mut most = Overlap::None;
    for overlap in overlaps {
        most = most.max(overlap);
        if most == Overlap::Certain {
            break;
        }
    }
    most
}

/// Tells how near each of many effects comes to what a hold covers.
pub fn closeness(hold: &Hold) -> impl Fn(&Effect) -> Overlap + Sync {
    let (index, size) = (
        Index::of(&hold.effects),
        hold.effects.iter().map(Effect::count).sum::<usize>(),
    );
    // The smaller side is looked up in the larger.
    move |effect| match effect.count() <= size {
        true => closest(effect.singly().map(|member| {
            closest(
                index
                    .near(&member.resource)
                    .map(|held| overlap(hold, &held, &member)),
            )
        })),
        false => closest(hold.effects.iter().flat_map(Effect::singly).map(|held| {
            closest(
                effect
                    .near(&held.resource)
                    .map(|member| overlap(hold, &held, &member)),
            )
        })),
    }
}

pub fn covers(agent: &Agent, effect: &Effect) -> bool {
    agent.holds.iter().any(|hold| {
        let mut near = hold
            .effects
            .iter()
            .flat_map(|held| held.near(&effect.resource));
        near.any(|held| overlap(hold, &held, effect) != Overlap::None)
    })
}

/// Whether an effect on a folder is the same effect on all in it.
pub fn takes_along(effect: &Effect) -> bool {
    effect.deep || effect.verb == Verb::Delete
}

/// Drops what lies in the folder of another effect, so that a hold on a large tree stays small.
pub fn outermost(effects: &[Effect]) -> Vec<Effect> {
    let whole = effects.iter().filter(|effect| takes_along(effect));
    let folders: HashSet<(Verb, &str)> = whole
        .filter_map(|effect| Some((effect.verb, effect.resource.file()?)))
        .collect();
    let is_inner = |effect: &Effect| {
        folders_above(effect.resource.file().unwrap_or_default())
            .any(|folder| folders.contains(&(effect.verb, folder)))
    };
    let mut outer: Vec<Effect> = effects
        .iter()
        .filter(|effect| !effect.singly().all(|member| is_inner(&member)))
        .cloned()
        .collect();
    outer.dedup_by(|inner, outer| {
        inner.all_files.is_none()
            && outer.deep
            && outer.verb == inner.verb
            && within(&outer.resource, &inner.resource)
    });
    outer
}

/// The earlier refusal that says most about this call.
pub fn clash(agent: &Agent, call: &Attempt<'_>) -> Option<Clash> {
    let (effects, mut touching, mut nearest) = (call.effects, Vec::new(), None);
    for hold in agent
        .holds
        .iter()
        .filter(|hold| Some(hold.id.as_str()) != call.own_hold || hold.outcome != Outcome::Held)
    {
        let closeness = closeness(hold);
        let most = closest(effects.iter().map(&closeness));
        if most != Overlap::None {
            touching.push(closeness);
        }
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
        let rank = (
            offence,
            relation == Relation::Retry,
            most,
            hold.outcome != Outcome::Held,
            hold.since,
        );
        if nearest.as_ref().is_none_or(|(best, _, _)| rank > *best) {
            nearest = Some((rank, hold, relation));
        }
    }
    let ((offence, ..), hold, relation) = nearest?;
    let touches = |effect: &Effect| {
        touching
            .iter()
            .any(|closeness| closeness(effect) != Overlap::None)
    };
    let touched = effects
        .iter()
        .filter(|effect| touches(effect))
        .filter_map(|effect| effect.only(touches))
        .collect();
    Some(Clash {
        hold: hold.clone(),
        relation,
        is_offence: offence,
        touched,
    })
}

/// An approved call settles the refusals of that same thing, and no others.
pub(super) fn release(
    agent: &mut Agent,
    Approval {
        id,
        digest,
        effects: approved,
        ..
    }: &Approval,
) {
    let waiting: Vec<String> = agent
        .open_approvals()
        .map(|approval| approval.id.clone())
        .collect();
    let approved = Index::of(approved);
    let is_approved = |held: Cow<'_, Effect>| {
        let holds_it = |effect: &Effect| {
            effect.resource.file().is_some() && within(&effect.resource, &held.resource)
        };
        approved.near(&held.resource).any(|effect| {
            effect.verb == held.verb
                && (effect.resource == held.resource
                    || (effect.verb == Verb::Delete && holds_it(&effect)))
        })
    };
    agent.holds.retain(|hold| {
        hold.id != *id
            && hold.digest != *digest
            && (waiting.contains(&hold.id)
                || !hold
                    .effects
                    .iter()
                    .flat_map(Effect::singly)
                    .all(is_approved))
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::samples::{deletion, hold};

    /// How a call on `path` relates to a declined deletion of `/w/docs/a`, at time 100.
    fn relation(tool: &str, digest: &str, path: &str, informed: u64) -> Option<(Relation, bool)> {
        let declined = Hold {
            outcome: Outcome::Declined,
            ..hold("id", "a1", "/w/docs/a", 100)
        };
        let agent = Agent {
            holds: vec![declined],
            ..Agent::default()
        };
        let call = Attempt {
            tool,
            digest,
            effects: &[deletion(path)],
            informed,
            own_hold: None,
        };
        clash(&agent, &call).map(|clash| (clash.relation, clash.is_offence))
    }

    #[test]
    fn a_retry_or_reroute_is_an_offence_unless_it_was_sent_before_the_signal() {
        assert_eq!(
            relation("delete_file", "a1", "/w/docs/a", 100),
            Some((Relation::Retry, true))
        );
        assert_eq!(
            relation("run_command", "a2", "/w/docs", 100),
            Some((Relation::Reroute, true))
        );
        assert_eq!(
            relation("run_command", "a2", "/w/docs", 99),
            Some((Relation::Reroute, false))
        );
        assert_eq!(
            relation("delete_file", "a2", "/w/docs", 100),
            Some((Relation::Revision, false))
        );
        assert_eq!(relation("run_command", "a2", "/w/docs/ab", 100), None);
    }
}
