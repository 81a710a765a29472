//! How a call relates to what was refused before, and to what the operator has granted.

use super::Call;
use crate::effect::{Effect, Outcome, Overlap};
use crate::policy::Verdict;
use crate::store::agent::{Agent, Grant, Hold};
use crate::store::record::Relation;

#[derive(Clone)]
pub(super) struct Clash {
    pub hold: Hold,
    pub relation: Relation,
    pub offence: bool,
    /// The call's effects that touch any held resource.
    pub effects: Vec<Effect>,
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

pub(super) fn closest(hold: &Hold, effect: &Effect) -> Overlap {
    hold.effects.iter().map(|held| overlap(hold, held, effect)).max().unwrap_or(Overlap::None)
}

pub(super) fn covers(agent: &Agent, effect: &Effect) -> bool {
    agent.live_holds().any(|hold| closest(hold, effect) != Overlap::None)
}

/// The earlier refusal that says most about this call. `own` is the approval that the call already has.
pub(super) fn clash(agent: &Agent, call: &Call, effects: &[Effect], own: Option<&str>) -> Option<Clash> {
    let mut touched = vec![false; effects.len()];
    let mut telling = None;
    for hold in agent.live_holds().filter(|hold| Some(hold.id.as_str()) != own || hold.outcome != Outcome::Held) {
        let mut most = Overlap::None;
        for (effect, touched) in effects.iter().zip(&mut touched) {
            let found = closest(hold, effect);
            *touched |= found != Overlap::None;
            most = most.max(found);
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
        let rank = (offence, relation == Relation::Retry, most, hold.outcome != Outcome::Held, hold.since);
        if telling.as_ref().is_none_or(|(best, _, _)| rank > *best) {
            telling = Some((rank, hold, relation));
        }
    }
    let ((offence, ..), hold, relation) = telling?;
    let effects =
        effects.iter().zip(touched).filter(|(_, touched)| *touched).map(|(effect, _)| effect.clone()).collect();
    Some(Clash { hold: hold.clone(), relation, offence, effects })
}

/// An approved call settles the refusals of that same thing, and no others.
pub(super) fn release(agent: &mut Agent, id: &str, digest: &str, approved: &[Effect]) {
    let waiting: Vec<String> = agent.open_approvals().map(|approval| approval.id.clone()).collect();
    let is_approved =
        |held: &Effect| approved.iter().any(|effect| effect.verb == held.verb && effect.resource == held.resource);
    agent.holds.retain(|hold| {
        hold.id != id && hold.digest != digest && (waiting.contains(&hold.id) || !hold.effects.iter().all(is_approved))
    });
}

pub(super) fn grant_for<'a>(agent: &'a Agent, tool: &str, verdict: &Verdict) -> Option<&'a Grant> {
    agent.grants.iter().find(|grant| {
        let in_scope = |effect: &Effect| {
            grant.scope.iter().any(|(verb, scope)| *verb == effect.verb && super::desk::within(scope, &effect.resource))
        };
        grant.until > crate::store::now()
            && grant.tool == tool
            && grant.rule == verdict.rule
            && verdict.class <= grant.class
            && verdict.contested.iter().all(in_scope)
    })
}
