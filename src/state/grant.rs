//! "Calls like this": making a grant from an approval, and telling which calls it covers.

use std::collections::{BTreeMap, BTreeSet};

use super::agent::{Approval, Grant};
use super::time::SECOND;
use crate::effect::{Class, Effect, Nearby, Overlap, Paths, Resource, Verb};

const LISTED_FILES: usize = 1000;

/// How far the operator wants a grant to reach.
#[derive(Clone, Debug)]
pub struct GrantTerms {
    pub seconds: u64,
    pub calls: Option<u64>,
    /// The folders that the files lie in, not only the files.
    pub folder: bool,
}

/// A judged call, as a grant or an approval sees it.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub tool: &'a str,
    pub digest: &'a str,
    pub class: Class,
    pub rule: &'a str,
    /// What its target's name resolved to.
    pub address: Option<&'a str>,
    /// The effects that the policy does not allow.
    pub contested: &'a [Effect],
    pub needs_operator: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "there are no calls like this one: it is not understood, or follows a refusal or an untrusted source. Approve it alone"
)]
pub struct NothingLikeIt;

fn widened(resource: &Resource) -> Resource {
    let parent = |path: &str| {
        path.rsplit_once('/')
            .map_or(path, |(folder, _)| folder)
            .to_owned()
    };
    match resource {
        Resource::File { path, root } => Resource::File {
            path: parent(path),
            root: *root,
        },
        Resource::HostPath { target, path } => Resource::HostPath {
            target: target.clone(),
            path: parent(path),
        },
        Resource::Outside { .. }
        | Resource::Program { .. }
        | Resource::Table { .. }
        | Resource::Object { .. } => resource.clone(),
    }
}

/// The grant that "calls like this" would be, for the operator to read before giving it.
pub fn draft(
    approval: &Approval,
    terms: &GrantTerms,
    id: String,
    now: u64,
) -> Result<Grant, NothingLikeIt> {
    let is_opaque = |effect: &Effect| {
        effect.verb == Verb::Unknown && !matches!(effect.resource, Resource::Program { .. })
    };
    if approval.is_special_case || approval.effects.iter().any(is_opaque) {
        return Err(NothingLikeIt);
    }
    let only_call = approval
        .effects
        .iter()
        .any(|effect| !effect.resource.is_named_exactly());
    let (mut scope, mut files) = (
        Vec::<(Verb, Resource)>::new(),
        BTreeMap::<_, BTreeSet<String>>::new(),
    );
    for effect in approval.effects.iter().flat_map(Effect::singly) {
        match if terms.folder && !only_call {
            widened(&effect.resource)
        } else {
            effect.resource.clone()
        } {
            Resource::File { path, root } => {
                files.entry((effect.verb, root)).or_default().insert(path);
            }
            other
                if scope
                    .iter()
                    .any(|(verb, wider)| *verb == effect.verb && within(wider, &other)) => {}
            other => scope.push((effect.verb, other)),
        }
    }
    let mut more_files = BTreeMap::<Verb, BTreeSet<String>>::new();
    for ((verb, root), paths) in files {
        let paths = Paths::from(paths);
        let mut outermost: Vec<&str> = paths
            .iter()
            .filter(|path| paths.at_or_above(path).nth(1).is_none())
            .collect();
        // The widest are the ones that the operator must see.
        outermost.sort_by_cached_key(|path| path.matches('/').count());
        for (index, path) in outermost.into_iter().enumerate() {
            if index < LISTED_FILES {
                scope.push((
                    verb,
                    Resource::File {
                        path: path.into(),
                        root,
                    },
                ));
            } else {
                more_files.entry(verb).or_default().insert(path.into());
            }
        }
    }
    Ok(Grant {
        id,
        tool: approval.tool.clone(),
        class: approval.class,
        rule: approval.rule.clone(),
        scope,
        more_files: more_files
            .into_iter()
            .map(|(verb, paths)| (verb, paths.into()))
            .collect(),
        only_call: only_call.then(|| approval.digest.clone()),
        address: approval.address.clone(),
        until: now.saturating_add(terms.seconds.saturating_mul(SECOND)),
        calls_left: terms.calls,
    })
}

/// Whether a scope takes in a resource: a path takes in all below it, and anything else only itself.
pub(super) fn within(scope: &Resource, resource: &Resource) -> bool {
    let is_path = matches!(scope, Resource::File { .. } | Resource::HostPath { .. });
    scope == resource
        || (is_path
            && scope.target() == resource.target()
            && scope.contains(resource) == Overlap::Certain)
}

pub fn covers(grant: &Grant, call: &Candidate<'_>) -> bool {
    let is_alike = grant.tool == call.tool
        && grant.rule == call.rule
        && grant.address.as_deref() == call.address
        && call.class <= grant.class
        && grant.calls_left != Some(0);
    // Two scripts can have the same program and the same first words, so only the digest tells them apart.
    let is_known = match &grant.only_call {
        Some(digest) => digest == call.digest,
        None => call
            .contested
            .iter()
            .all(|effect| effect.resource.is_named_exactly()),
    };
    if !is_alike || !is_known {
        return false;
    }
    let scope: Nearby<'_, _> = grant.scope.iter().map(|entry| (&entry.1, entry)).collect();
    call.contested
        .iter()
        .flat_map(Effect::singly)
        .all(|effect| {
            let is_listed = scope
                .near(&effect.resource)
                .any(|(verb, scope)| *verb == effect.verb && within(scope, &effect.resource));
            let unlisted = grant
                .more_files
                .get(&effect.verb)
                .zip(effect.resource.file());
            is_listed
                || unlisted.is_some_and(|(paths, path)| paths.at_or_above(path).next().is_some())
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::samples::*;

    const TERMS: GrantTerms = GrantTerms {
        seconds: 60,
        calls: None,
        folder: false,
    };

    #[test]
    fn a_grant_on_a_script_covers_no_other_with_the_same_words() {
        let script = [Effect::unknown(
            Resource::Program {
                target: "web".into(),
                words: vec!["python3".into()],
            },
            "",
        )];
        let approval = Approval {
            effects: script.clone().into(),
            ..approval("id", "a1", "shown", "/w/a", 0)
        };
        let grant = draft(&approval, &TERMS, "grant".into(), 0).unwrap();
        assert!(covers(&grant, &candidate("a1", &script)));
        assert!(!covers(&grant, &candidate("a2", &script)));
        // One from an older format names no call.
        assert!(!covers(
            &Grant {
                only_call: None,
                ..grant
            },
            &candidate("a1", &script)
        ));
    }

    #[test]
    fn a_grant_stays_with_the_address_that_was_shown() {
        let approval = Approval {
            address: Some("staging".into()),
            ..approval("id", "a1", "shown", "/w/a", 0)
        };
        let (grant, effects) = (
            draft(&approval, &TERMS, "grant".into(), 0).unwrap(),
            [deletion("/w/a")],
        );
        assert!(covers(
            &grant,
            &Candidate {
                address: Some("staging"),
                ..candidate("a2", &effects)
            }
        ));
        assert!(!covers(
            &grant,
            &Candidate {
                address: Some("production"),
                ..candidate("a2", &effects)
            }
        ));
    }
}
