//! The built-in kinds, for judging a command without a cluster to ask.

/// Plural, short names, group, and whether it lives in a namespace.
const KINDS: &[(&str, &str, &str, bool)] = &[
    ("pods", "po", "", true),
    ("services", "svc", "", true),
    ("configmaps", "cm", "", true),
    ("secrets", "", "", true),
    ("serviceaccounts", "sa", "", true),
    ("endpoints", "ep", "", true),
    ("events", "ev", "", true),
    ("limitranges", "limits", "", true),
    ("resourcequotas", "quota", "", true),
    ("persistentvolumeclaims", "pvc", "", true),
    ("replicationcontrollers", "rc", "", true),
    ("namespaces", "ns", "", false),
    ("nodes", "no", "", false),
    ("persistentvolumes", "pv", "", false),
    ("deployments", "deploy", "apps", true),
    ("replicasets", "rs", "apps", true),
    ("statefulsets", "sts", "apps", true),
    ("daemonsets", "ds", "apps", true),
    ("jobs", "", "batch", true),
    ("cronjobs", "cj", "batch", true),
    ("horizontalpodautoscalers", "hpa", "autoscaling", true),
    ("poddisruptionbudgets", "pdb", "policy", true),
    ("ingresses", "ing", "networking.k8s.io", true),
    ("networkpolicies", "netpol", "networking.k8s.io", true),
    ("roles", "", "rbac.authorization.k8s.io", true),
    ("rolebindings", "", "rbac.authorization.k8s.io", true),
    ("clusterroles", "", "rbac.authorization.k8s.io", false),
    (
        "clusterrolebindings",
        "",
        "rbac.authorization.k8s.io",
        false,
    ),
    ("storageclasses", "sc", "storage.k8s.io", false),
    ("priorityclasses", "pc", "scheduling.k8s.io", false),
    (
        "certificatesigningrequests",
        "csr",
        "certificates.k8s.io",
        false,
    ),
    (
        "customresourcedefinitions",
        "crd crds",
        "apiextensions.k8s.io",
        false,
    ),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Guess {
    pub plural: String,
    pub group: Option<String>,
    pub namespaced: bool,
}

/// What a kind, as people type it, most likely is.
pub fn guess(typed: &str) -> Guess {
    let typed = typed.to_lowercase();
    let (word, qualifier) = typed.split_once('.').unwrap_or((&typed, ""));
    let is_version = |part: &str| {
        part.starts_with('v') && part.chars().nth(1).is_some_and(|c| c.is_ascii_digit())
    };
    let qualifier = match qualifier.split_once('.') {
        Some((version, group)) if is_version(version) => group,
        None if is_version(qualifier) => "",
        _ => qualifier,
    };
    let plural = match word
        .strip_suffix('y')
        .filter(|stem| !stem.ends_with(['a', 'e', 'o']))
    {
        Some(stem) => format!("{stem}ies"),
        None if word.ends_with("ss") => format!("{word}es"),
        None if word.ends_with('s') => word.to_owned(),
        None => format!("{word}s"),
    };
    let known = KINDS.iter().find(|(known, short, group, _)| {
        (*known == plural
            || short
                .split(' ')
                .any(|short| !short.is_empty() && short == word))
            && group.starts_with(qualifier)
    });
    match known {
        Some((plural, _, group, namespaced)) => Guess {
            plural: (*plural).into(),
            group: Some((*group).into()),
            namespaced: *namespaced,
        },
        None => Guess {
            plural,
            group: (!qualifier.is_empty()).then(|| qualifier.into()),
            namespaced: true,
        },
    }
}
