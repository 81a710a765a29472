//! A parsed command, and what a target's settings add to its effects.

use crate::classify::kubectl::Request;
use crate::effect::{ALL, Class, Effect, Hazard, Resource, Verb};
use crate::policy::file::KubernetesTarget;

/// The most output that filters are given.
pub const MOST_PIPED_BYTES: usize = 50_000_000;

/// A parsed command.
pub struct Order {
    pub request: Request,
    /// The effects of what `exec` runs.
    pub inner: Vec<Effect>,
    pub is_piped: bool,
}

/// Marks what reaches beyond a target's namespaces. Cluster-wide objects may be read, but not changed.
pub fn limit_namespaces(settings: &KubernetesTarget, effects: &mut [Effect]) {
    for effect in effects
        .iter_mut()
        .filter(|_| !settings.namespaces.is_empty())
    {
        let Resource::Object {
            kind,
            namespace: Some(namespace),
            name,
            ..
        } = &effect.resource
        else {
            continue;
        };
        let own_name = name.as_ref().filter(|name| {
            kind.as_deref() == Some("namespaces") && (*name != ALL || effect.changes())
        });
        let is_within = match own_name.unwrap_or(namespace) {
            place if place.is_empty() => !effect.changes(),
            place => settings.namespaces.contains(place),
        };
        effect.hazard = effect
            .hazard
            .or((!is_within).then_some(Hazard::OtherNamespace));
    }
}

/// Adds what `exec` runs. Where the target opts in, that alone decides.
pub fn judge_exec(settings: &KubernetesTarget, effects: &mut Vec<Effect>, inner: &[Effect]) {
    if settings.judge_exec && !inner.is_empty() && !inner.iter().any(Effect::changes) {
        for effect in effects.iter_mut() {
            (effect.verb, effect.class) = (Verb::Read, Class::ReadOnly);
        }
    } else if !inner.is_empty() {
        // Whatever it runs, it sees into the pod.
        let reads: Vec<Effect> = effects
            .iter()
            .map(|effect| Effect::read(effect.resource.clone()))
            .collect();
        effects.extend(reads);
    }
    effects.extend_from_slice(inner);
}
