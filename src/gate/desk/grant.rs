//! Leave for "calls like this", and taking it back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::Person;
use crate::effect::{Effect, Gathering, Overlap, Resource, Verb};
use crate::store::agent::{Approval, ApprovalState, Grant};
use crate::store::record::{Event, Record};
use crate::store::{SECOND, Store, now, random_id};

const LISTED_FILES: usize = 1000;

/// How far "calls like this" reach.
#[derive(Clone, Debug)]
pub struct Leave {
    pub seconds: u64,
    pub calls: Option<u64>,
    /// The folders that the files lie in, not only the files.
    pub folder: bool,
}

/// The grant that "calls like this" would be.
pub fn draft_grant(approval: &Approval, leave: &Leave) -> io::Result<Grant> {
    if approval
        .effects
        .iter()
        .any(|effect| effect.verb == Verb::Unknown && !matches!(effect.resource, Resource::Program { .. }))
        || ["hold", "untrusted-source"].contains(&approval.rule.as_str())
    {
        return Err(io::Error::other(
            "there are no calls like this one: it is not understood, or follows a refusal or an untrusted source. Approve it alone",
        ));
    }
    let parent = |path: &str| path.rsplit_once('/').map_or(path, |(folder, _)| folder).to_owned();
    let widen = |resource: &Resource| match resource {
        Resource::File { path, root } if leave.folder => Resource::File { path: parent(path), root: *root },
        Resource::HostPath { target, path } if leave.folder => {
            Resource::HostPath { target: target.clone(), path: parent(path) }
        }
        other => other.clone(),
    };
    let (mut scope, mut files) = (Vec::<(Verb, Resource)>::new(), BTreeMap::<_, Gathering>::new());
    for effect in approval.effects.iter().flat_map(Effect::singly) {
        match widen(&effect.resource) {
            Resource::File { path, root } => files.entry((effect.verb, root)).or_default().add(path),
            other if scope.iter().any(|(verb, wider)| *verb == effect.verb && within(wider, &other)) => {}
            other => scope.push((effect.verb, other)),
        }
    }
    let mut more = BTreeMap::<Verb, Gathering>::new();
    for ((verb, root), paths) in files {
        // The widest are the ones that the operator must see.
        let (paths, mut listed) = (paths.finish(), BTreeSet::new());
        for path in paths.iter().filter(|path| paths.at_or_above(path).nth(1).is_none()) {
            listed.insert((path.matches('/').count(), path));
            if let Some((_, deepest)) = (listed.len() > LISTED_FILES).then(|| listed.pop_last()).flatten() {
                more.entry(verb).or_default().add(deepest);
            }
        }
        scope.extend(listed.into_iter().map(|(_, path)| (verb, Resource::File { path, root })));
    }
    let until = now().saturating_add(leave.seconds.saturating_mul(SECOND));
    Ok(Grant {
        id: random_id(6)?,
        tool: approval.tool.clone(),
        class: approval.class,
        rule: approval.rule.clone(),
        scope,
        more_files: more.into_iter().map(|(verb, paths)| (verb, paths.finish())).collect(),
        until,
        calls_left: leave.calls,
    })
}

/// Whether a grant's scope takes in a resource. A program must be the very same command.
pub(in crate::gate) fn within(scope: &Resource, resource: &Resource) -> bool {
    match scope {
        Resource::File { .. } | Resource::HostPath { .. } => {
            scope.target() == resource.target() && scope.contains(resource) == Overlap::Certain
        }
        _ => scope == resource,
    }
}

pub fn grant(store: &Store, agent: &str, grant: Grant, person: &Person) -> io::Result<()> {
    let mut locked = store.lock()?;
    let record = Record {
        id: Some(grant.id.clone()),
        tool: Some(grant.tool.clone()),
        action: Some(format!("grant {grant}")),
        ..person.record(Event::Grant, &locked.agent(agent)?.0)
    };
    locked.append(record)?;
    locked.update(agent, |state| state.grants.push(grant))
}

pub fn grants(store: &Store) -> io::Result<Vec<(String, Grant)>> {
    let mut locked = store.lock()?;
    let mut found = Vec::new();
    for name in store.agent_names()? {
        found.extend(
            locked
                .agent(&name)?
                .0
                .grants
                .iter()
                .filter(|grant| grant.until > now())
                .map(|grant| (name.clone(), grant.clone())),
        );
    }
    Ok(found)
}

pub fn revoke(store: &Store, id: &str, person: &Person) -> io::Result<()> {
    let (agent, grant) = grants(store)?
        .into_iter()
        .find(|(_, grant)| grant.id == id)
        .ok_or_else(|| io::Error::other(format!("no grant {id}; `halfhalt grants` lists them")))?;
    let mut locked = store.lock()?;
    locked.update(&agent, |state| state.grants.retain(|grant| grant.id != id))?;
    let record = Record {
        id: Some(id.into()),
        action: Some(format!("revoke {grant}")),
        ..person.record(Event::Grant, &locked.agent(&agent)?.0)
    };
    locked.append(record)
}

/// Takes back all that an agent was granted or has had approved, so that none of it passes to a new one of its name.
pub fn withdraw(store: &Store, agent: &str, person: &Person) -> io::Result<()> {
    grants(store)?
        .iter()
        .filter(|(name, _)| name == agent)
        .try_for_each(|(_, grant)| revoke(store, &grant.id, person))?;
    if !store.agent_names()?.iter().any(|name| name == agent) {
        return Ok(());
    }
    store.lock()?.update(agent, |state| state.approvals.retain(|approval| approval.state == ApprovalState::Declined))
}
