//! What a change would do, from a dry run on the server.

use serde_json::{Value, json};

use super::api::{Call, together};
use super::kind::Scope;
use super::live::Live;
use super::object::{essence, is_owned_by, mask, number, pairs, remove, text};
use super::planned::{Change, deletes_when_scaled};
use crate::effect::text::count;
use crate::effect::{ALL, Verb};
use crate::gate::TargetError;
use crate::gate::{Context, Fault, MASK, Preview};
use crate::store::sha256;
use crate::tools::files::diff::Diff;

/// The kinds that controllers commonly own, parents first.
const OWNED: [&str; 7] = [
    "replicasets",
    "jobs",
    "controllerrevisions",
    "pods",
    "persistentvolumeclaims",
    "endpointslices",
    "secrets",
];

impl Change {
    /// With `mark_secrets`, a masked value that changes says so.
    pub fn diff(&self, mark_secrets: bool, context: &Context) -> Result<String, Fault> {
        let side = |object: &Option<Value>| object.as_ref().map(|object| mask(essence(object)));
        let (mut before, mut after) = (side(&self.before), side(&self.after));
        let old = |key: &str| self.before.as_ref()?.get("data")?.get(key);
        let new = |key: &str| self.after.as_ref()?.get("data")?.get(key);
        for (key, value) in after
            .iter_mut()
            .filter(|_| mark_secrets)
            .filter_map(|object| object.get_mut("data")?.as_object_mut())
            .flatten()
        {
            if *value == MASK && old(key).is_some() && old(key) != new(key) {
                *value = format!("{MASK} (a new value)").into();
            }
        }
        for object in [&mut before, &mut after].into_iter().flatten() {
            remove(
                object,
                "/metadata/annotations",
                &["kubectl.kubernetes.io/last-applied-configuration"],
            )
        }
        let [before, after] = [before, after]
            .map(|object| object.as_ref().map(super::yaml::write).unwrap_or_default());

        Ok(Diff::of(
            &self.scope.label(),
            before.as_bytes(),
            after.as_bytes(),
            usize::MAX,
            context.guard.redactor(),
        )
        .text)
    }

    fn headline(&self) -> String {
        let place = if self.scope.namespace.is_empty() {
            String::new()
        } else {
            format!(" in {}", self.scope.namespace)
        };
        let replicas = |object: &Option<Value>| {
            object
                .as_ref()
                .map_or(0, |object| number(object, "/spec/replicas"))
        };
        match (self.verb(), replicas(&self.before), replicas(&self.after)) {
            (Verb::Change, from, to) if from != to => {
                format!(
                    "scales {}{place} from {from} to {}",
                    self.scope.label(),
                    count(to, "replica")
                )
            }
            (verb, ..) => format!("{verb}s {}{place}", self.scope.label()),
        }
    }

    fn changes_a_label(&self) -> bool {
        let [before, after] = [&self.before, &self.after].map(|object| {
            object
                .as_ref()
                .map_or(Vec::new(), |object| pairs(object, "/metadata/labels"))
        });
        before.iter().any(|label| !after.contains(label))
    }

    /// Why making the old object again would not restore it.
    fn obstacle(&self) -> Option<String> {
        let (kind, object) = (
            &self.scope.kind,
            self.before.as_ref().or(self.after.as_ref())?,
        );
        let is_any = |plurals: &str| plurals.split(' ').any(|plural| kind.is(plural));
        let differs = |path: &str| {
            self.before.as_ref().and_then(|before| before.pointer(path))
                != self.after.as_ref().and_then(|after| after.pointer(path))
        };
        let cause = match self.verb() {
            Verb::Change
                if is_any(
                    "persistentvolumeclaims persistentvolumes customresourcedefinitions jobs pods",
                ) && differs("/spec") =>
            {
                "does not let such a change be reversed"
            }
            Verb::Change
                if differs("/immutable")
                    || (differs("/metadata/finalizers")
                        && object.pointer("/metadata/deletionTimestamp").is_some()) =>
            {
                "does not let such a change be reversed"
            }
            Verb::Change
                if kind.is("pods")
                    && object.pointer("/metadata/ownerReferences").is_some()
                    && self.changes_a_label() =>
            {
                "may leave its controller, which then replaces it"
            }
            Verb::Change if !self.lost_claims().is_empty() => {
                "deletes the volumes of the pods that go"
            }
            Verb::Change
                if differs("/spec/replicas")
                    && self.after.as_ref().is_some_and(deletes_when_scaled) =>
            {
                "would delete the volumes of its new pods on the way back"
            }
            Verb::Change => return None,
            _ if is_any(
                "namespaces customresourcedefinitions persistentvolumeclaims persistentvolumes nodes",
            ) =>
            {
                "holds more than its manifest"
            }
            _ if is_any("pods jobs") => "runs once, and loses its state",
            Verb::Delete if text(object, "/type") == "kubernetes.io/service-account-token" => {
                "would come back with another token"
            }
            Verb::Delete if is_any("serviceaccounts") => "takes its tokens with it",
            Verb::Delete
                if object
                    .pointer("/metadata/ownerReferences")
                    .or(object.pointer("/metadata/finalizers"))
                    .is_some() =>
            {
                "is looked after by a controller"
            }
            Verb::Delete
                if text(
                    object,
                    "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted",
                ) == "Delete" =>
            {
                "takes its volumes with it"
            }
            _ => return None,
        };
        Some(format!("{} {cause}", self.scope.label()))
    }
}

impl Live {
    pub fn obstacle(&self) -> Option<String> {
        self.changes.iter().find_map(Change::obstacle)
    }

    pub async fn show(&mut self, context: &Context) -> Result<Preview, Fault> {
        let fingerprint = self
            .changes
            .iter()
            .map(|change| {
                change
                    .before
                    .as_ref()
                    .map(|before| {
                        super::jsonpath::go_json(&essence(before), false)
                            + text(before, "/metadata/uid")
                    })
                    .unwrap_or_default()
                    + &change.scope.path()
            })
            .collect::<String>();
        // Nobody need be asked about what the server would refuse.
        let (tried, missing_right) = tokio::join!(self.tried(context), self.missing_right(context));
        (self.changes, self.warnings) = tried.map_err(|fault| match fault {
            // A webhook with side effects refuses every dry run, and the server has no code for that, only these words.
            Fault::Target(TargetError::HttpStatus(_), cause)
                if !cause.contains("does not support dry run") =>
            {
                Fault::Invalid(cause)
            }
            other => other,
        })?;
        self.is_tried = true;
        // For an object that the agent may not read, the count of unchanged ones would tell it something.
        let (same, changing): (Vec<&Change>, Vec<&Change>) =
            self.changes.iter().partition(|change| {
                change.is_same() && self.changes.len() > 1 && self.may_read(&change.scope, context)
            });
        let (mut details, mut along) = (
            self.warnings
                .iter()
                .map(|warning| format!("Warning: {warning}\n"))
                .collect::<String>(),
            Vec::new(),
        );
        for change in &changing {
            along.extend(
                change
                    .lost_claims()
                    .iter()
                    .map(|name| format!("persistentvolumeclaim/{name}")),
            );
            details += &match change.verb() {
                Verb::Delete => format!("- {} {}\n", change.scope.namespace, change.scope.label()),
                _ if self.may_read(&change.scope, context) || change.before.is_none() => {
                    change.diff(true, context)?
                }
                _ => format!("The policy hides {}.\n", change.scope.label()),
            };
            if change.verb() == Verb::Delete
                && self.changes.len() <= 20
                && !["orphan", "false"]
                    .contains(&self.command().value("cascade").unwrap_or_default())
            {
                along.extend(self.dependents(change, context).await?);
            }
        }
        details.extend(
            along
                .iter()
                .take(60)
                .map(|label| format!("- {label} (goes with it)\n")),
        );
        if along.iter().any(|label| {
            label.starts_with("replicaset.") || label.starts_with("controllerrevision.")
        }) {
            details += "An undo makes it anew, without its rollout history.\n";
        }
        let mut headline = match changing.as_slice() {
            [] => "changes no object".into(),
            [only] => only.headline(),
            all if self.command().name == "drain" => format!(
                "drains {}: evicts {}",
                self.command().operands.join(", "),
                count(
                    all.iter()
                        .filter(|change| change.verb() == Verb::Delete)
                        .count(),
                    "pod"
                )
            ),
            all => format!(
                "touches {}: {}",
                count(all.len(), "object"),
                all.iter()
                    .take(4)
                    .map(|change| change.headline())
                    .collect::<Vec<_>>()
                    .join("; ")
            ),
        };
        headline.extend(
            (!along.is_empty())
                .then(|| format!(", and with it {}", count(along.len(), "other object"))),
        );
        headline.extend(
            (!same.is_empty()).then(|| format!("; {} unchanged", count(same.len(), "object"))),
        );
        let permanent = self.obstacle().or(missing_right?).or(along
            .iter()
            .find(|label| {
                label.starts_with("persistentvolumeclaim/") || label.starts_with("secret/")
            })
            .map(|label| format!("{label} goes with it")));
        // Pods come and go by themselves, but anything else that is new was not approved.
        let lasting = along.iter().filter(|label| {
            ![
                "pod/",
                "replicaset.",
                "job.",
                "endpoint",
                "controllerrevision.",
                "lease.",
                "serviceaccount/default",
                "configmap/kube-root-ca.crt",
            ]
            .iter()
            .any(|passing| label.starts_with(passing))
        });
        Ok(Preview {
            headline,
            amount: Some(count(changing.len() + along.len(), "object")),
            details,
            permanent,
            fingerprint: sha256(
                lasting
                    .fold(fingerprint, |all, label| all + label)
                    .as_bytes(),
            ),
            ..Preview::default()
        })
    }

    /// The right that undo would need, and the account lacks. What it may change, it may change back.
    async fn missing_right(&self, context: &Context) -> Result<Option<String>, Fault> {
        let mut needs = std::collections::BTreeSet::new();
        for change in &self.changes {
            let verbs: &[&str] = match change.verb() {
                Verb::Create => &["get", "delete"],
                Verb::Delete => &["create"],
                Verb::Change | Verb::Read | Verb::Execute | Verb::Unknown => &[],
            };
            needs.extend(verbs.iter().map(|verb| {
                (
                    *verb,
                    &change.scope.kind.group,
                    &change.scope.kind.plural,
                    &change.scope.namespace,
                )
            }));
        }
        let answers = together(needs.iter().map(|(verb, group, resource, namespace)| async move {
            let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
            let question = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
            match self.api.get(Call::self_review("authorization", "AccessReview", &question), context).await {
                Ok(review) if review.pointer("/status/allowed") == Some(&true.into()) => Ok(None),
                Ok(_) => Ok(Some(format!("this account may not {verb} {resource}, which undo needs"))),
                Err(Fault::Target(..)) => Ok(Some(format!("it is not known whether this account may {verb} {resource}"))),
                Err(fault) => Err(fault),
            }
        }));
        answers
            .await
            .into_iter()
            .find_map(Result::transpose)
            .transpose()
    }

    /// The objects that a delete takes along, as far as the policy lets them be seen.
    async fn dependents(&self, change: &Change, context: &Context) -> Result<Vec<String>, Fault> {
        let (Some(object), own) = (&change.before, &change.scope) else {
            return Ok(Vec::new());
        };
        let (name, all) = (
            text(object, "/metadata/name"),
            self.api.kinds.lock().clone(),
        );
        let listable = all.iter().filter(|kind| {
            kind.preferred
                && kind.verbs.iter().any(|verb| verb == "delete")
                && kind.plural != "events"
        });
        let (scopes, takes_all): (Vec<Scope>, _) = match own.kind.plural.as_str() {
            "namespaces" => (
                listable
                    .filter(|kind| kind.namespaced)
                    .map(|kind| kind.scope(name, None))
                    .collect(),
                true,
            ),
            "customresourcedefinitions" => (
                match self.api.kinds_named(name, context).await {
                    // A definition that the server does not serve has no objects.
                    Err(Fault::Invalid(_)) => Vec::new(),
                    other => other?,
                }
                .iter()
                .map(|kind| kind.scope(ALL, None))
                .collect(),
                true,
            ),
            "pods" | "configmaps" | "secrets" => return Ok(Vec::new()),
            _ => (
                OWNED
                    .iter()
                    .filter_map(|plural| {
                        listable
                            .clone()
                            .find(|kind| kind.is(plural) && own.kind.namespaced)
                    })
                    .map(|kind| kind.scope(&own.namespace, None))
                    .collect(),
                false,
            ),
        };
        let (mut owners, mut found) = (vec![text(object, "/metadata/uid").to_owned()], Vec::new());
        for scope in scopes.iter().filter(|scope| self.may_read(scope, context)) {
            let listed = self.api.each(scope, context, |other| {
                if takes_all || is_owned_by(&other, &owners) {
                    owners.extend(
                        (!takes_all && !scope.kind.is("pods"))
                            .then(|| text(&other, "/metadata/uid").to_owned()),
                    );
                    found.push(scope.kind.scope_of(&other).label());
                }
                found.len() < 20_000
            });
            match listed.await {
                Ok(_) | Err(Fault::Failed(_) | Fault::Target(..)) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(found)
    }
}
