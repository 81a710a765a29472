//! Finding the objects that a command changes, and what it asks of each.

use serde_json::{Value, json};

use super::api::{MERGE, STRATEGIC, together};
use super::kind::Scope;
use super::live::Live;
use super::object::{items, text};
use super::planned::{Change, Edit};
use super::three_way;
use crate::effect::ALL;
use crate::gate::{Context, Fault, TargetError};

const MOST_OBJECTS: usize = 500;

impl Live {
    pub async fn plan(&mut self, context: &Context) -> Result<(), Fault> {
        let planned = together(
            self.scopes
                .iter()
                .zip(&self.manifests)
                .map(|(scope, manifest)| self.plan_scope(scope, manifest.as_ref(), context)),
        )
        .await;
        let changes = planned.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = changes
            .iter()
            .find(|change| !seen.insert(change.scope.path()))
        {
            return Err(Fault::Invalid(format!(
                "{} is named twice; name it once",
                twice.scope.label()
            )));
        }
        self.changes = changes;
        Ok(())
    }

    async fn plan_scope(
        &self,
        scope: &Scope,
        manifest: Option<&Value>,
        context: &Context,
    ) -> Result<Vec<Change>, Fault> {
        let name = self.command().name;
        if name.starts_with("create") || ["apply", "diff", "replace"].contains(&name) {
            let mut body = match manifest {
                Some(manifest) => manifest.clone(),
                None => self.generate(scope, context).await?,
            };
            json_patch::merge(
                &mut body,
                &json!({"metadata": {"namespace": Some(&scope.namespace).filter(|namespace| !namespace.is_empty())}}),
            );
            return Ok(vec![self.plan_manifest(scope, body, context).await?]);
        }
        let objects = match self.api.list(scope, MOST_OBJECTS, context).await {
            Err(Fault::Target(TargetError::HttpStatus(404), _))
                if self.command().is_on("ignore-not-found") =>
            {
                Vec::new()
            }
            listed => listed?,
        };
        let mut changes = Vec::new();
        for object in objects {
            let scope = scope.kind.scope_of(&object);
            if let Some(kind) = self.command().made_kind() {
                changes.push(self.made_for(kind, &scope, &object, context).await?);
                continue;
            }
            let (edit, word) = self.edit(&scope, &object, context).await?;
            let evictions = if name == "drain" {
                self.evictions(text(&object, "/metadata/name"), context)
                    .await?
            } else {
                Vec::new()
            };
            changes.push(Change::new(scope, Some(object), edit, word));
            changes.extend(evictions);
        }
        Ok(changes)
    }

    async fn plan_manifest(
        &self,
        scope: &Scope,
        body: Value,
        context: &Context,
    ) -> Result<Change, Fault> {
        let command = self.command();
        let before = if command.name.starts_with("create") {
            None
        } else {
            self.api.find(&scope.path(), context).await?
        };
        let (edit, word) = match (command.name, &before) {
            ("replace", Some(_)) if three_way::last_applied(&body).is_some() => {
                (Edit::Replace(three_way::annotated(&body)), "replaced")
            }
            ("replace", Some(_)) => (Edit::Replace(body), "replaced"),
            ("replace", None) => {
                return Err(Fault::Invalid(format!(
                    "Error from server (NotFound): there is no {} to replace; use `apply`",
                    scope.label()
                )));
            }
            _ if command.is_on("server-side") => (Edit::Apply(body), "serverside-applied"),
            ("apply" | "diff", None) => (
                Edit::Create(three_way::without_nulls(&three_way::annotated(&body))),
                "created",
            ),
            (_, None) => (Edit::Create(body), "created"),
            (_, Some(object)) => {
                let patch = three_way::patch(&scope.kind, &body, object);
                // That nothing would change tells what the object holds.
                let may_tell = !scope.kind.is("secrets") && self.may_read(scope, context);
                let media_type = if scope.kind.is_custom() {
                    MERGE
                } else {
                    STRATEGIC
                };
                (
                    if patch.is_empty() && may_tell {
                        Edit::Nothing
                    } else {
                        Edit::Patch(media_type, patch.into(), "")
                    },
                    "configured",
                )
            }
        };
        Ok(Change::new(scope.clone(), before, edit, word))
    }

    async fn evictions(&self, node: &str, context: &Context) -> Result<Vec<Change>, Fault> {
        let (command, kind) = (self.command(), self.api.kind("pods", context).await?);
        let scope = Scope {
            fields: Some(format!("spec.nodeName={node}")),
            labels: command.value("pod-selector").map(Into::into),
            ..kind.scope(ALL, None)
        };
        let (mut evictions, mut obstacles) = (Vec::new(), Vec::new());
        for pod in self.api.list(&scope, MOST_OBJECTS, context).await? {
            let (owner, is_done) = (
                text(&pod, "/metadata/ownerReferences/0/kind"),
                ["Succeeded", "Failed"].contains(&text(&pod, "/status/phase")),
            );
            let needs = [
                (owner == "DaemonSet", "ignore-daemonsets"),
                (owner.is_empty(), "force"),
                (
                    owner != "DaemonSet"
                        && items(&pod, "/spec/volumes")
                            .iter()
                            .any(|volume| volume.get("emptyDir").is_some()),
                    "delete-emptydir-data",
                ),
            ];
            let (scope, is_mirror) = (
                kind.scope_of(&pod),
                pod.pointer("/metadata/annotations/kubernetes.io~1config.mirror")
                    .is_some(),
            );
            obstacles.extend(
                needs
                    .iter()
                    .filter(|(applies, flag)| {
                        *applies && !is_done && !is_mirror && !command.is_on(flag)
                    })
                    .map(|(_, flag)| {
                        format!("{}/{} needs --{flag}", scope.namespace, scope.label())
                    }),
            );
            if owner != "DaemonSet" && !is_mirror {
                evictions.push(Change {
                    scope,
                    before: Some(pod),
                    after: None,
                    edit: Edit::Evict(self.delete_options()?),
                    word: "evicted",
                });
            }
        }
        if obstacles.is_empty() {
            Ok(evictions)
        } else {
            Err(Fault::Invalid(format!(
                "the node cannot be drained, and was not cordoned:\n{}",
                obstacles.join("\n")
            )))
        }
    }
}
