//! Which changes can be sent together.

use super::planned::Change;

/// What others need comes first. Every other built-in kind follows these.
const FIRST: [&str; 3] = [
    "namespaces customresourcedefinitions priorityclasses storageclasses runtimeclasses ingressclasses",
    "resourcequotas limitranges networkpolicies serviceaccounts secrets configmaps persistentvolumes roles clusterroles services poddisruptionbudgets",
    "rolebindings clusterrolebindings persistentvolumeclaims",
];

/// The numbers of the changes, in groups that go one after another. With `from_manifests`, they create or update.
pub fn waves(changes: &[Change], from_manifests: bool) -> Vec<Vec<usize>> {
    let (mut keys, mut stretch, mut previous) = (Vec::new(), 0, None);
    for change in changes {
        let kind = &change.scope.kind;
        // A webhook bears on all that follows it, and what a custom kind needs is not known. So these keep their place.
        let keeps_place = !from_manifests
            || kind.is_custom()
            || ["admissionregistration.k8s.io", "apiregistration.k8s.io"]
                .contains(&kind.group.as_str());
        let own = keeps_place.then_some((&kind.group, &kind.plural));
        stretch += usize::from(previous.replace(own) != Some(own));
        keys.push((
            stretch,
            FIRST
                .iter()
                .position(|kinds| kinds.split(' ').any(|plural| kind.is(plural)))
                .unwrap_or(FIRST.len()),
        ));
    }
    let mut numbers: Vec<usize> = (0..changes.len()).collect();
    numbers.sort_by_key(|number| keys.get(*number));
    numbers
        .chunk_by(|one, other| keys.get(*one) == keys.get(*other))
        .map(Vec::from)
        .collect()
}
