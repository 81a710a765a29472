//! Changing objects: planning each, trying all as a dry run, and then making them with preconditions.

use http::Method;
use serde_json::{Value, json};

use super::api::{Answer, Call, JSON, Mode};
use super::dropped::{replacing, without_dropped};
use super::edits::JSON_PATCH;
use super::format::Format;
use super::kind::Scope;
use super::live::Live;
use super::object::{essence, items, mask, text};
use super::planned::{Change, Edit};
use super::undo::{BACKEND, Image};
use crate::effect::{ALL, Verb};
use crate::gate::{Context, Fault, Permit, TargetError};

const MOST_OBJECTS: usize = 500;

impl Live {
    pub async fn plan(&mut self, context: &Context) -> Result<(), Fault> {
        let (name, mut changes) = (self.command().name, Vec::new());
        for (scope, manifest) in self.scopes.iter().zip(&self.manifests) {
            if name.starts_with("create") || name == "apply" || name == "diff" {
                let mut body = match manifest {
                    Some(manifest) => manifest.clone(),
                    None => self.generate(scope, context).await?,
                };
                json_patch::merge(
                    &mut body,
                    &json!({"metadata": {"namespace": Some(&scope.namespace).filter(|namespace| !namespace.is_empty())}}),
                );
                let (before, edit) = if name.starts_with("create") {
                    (None, Edit::Create(body))
                } else {
                    (
                        self.api.find(&scope.path(), context).await?,
                        Edit::Apply(body),
                    )
                };
                changes.push(Change {
                    scope: scope.clone(),
                    word: if before.is_some() {
                        "configured"
                    } else {
                        "created"
                    },
                    before,
                    after: None,
                    edit,
                });
                continue;
            }
            let objects = match self.api.list(scope, MOST_OBJECTS, context).await {
                Err(Fault::Target(TargetError::HttpStatus(404), _))
                    if self.command().is_on("ignore-not-found") =>
                {
                    continue;
                }
                listed => listed?,
            };
            for object in objects {
                let scope = scope.kind.scope_of(&object);
                let (edit, word) = self.edit(&scope, &object, context).await?;
                let evictions = if name == "drain" {
                    self.evictions(text(&object, "/metadata/name"), context)
                        .await?
                } else {
                    Vec::new()
                };
                changes.push(Change {
                    scope,
                    before: Some(object),
                    after: None,
                    edit,
                    word,
                });
                changes.extend(evictions);
            }
        }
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

    /// Sends one change, on condition that the object is still the version in `before`.
    async fn send(
        &self,
        change: &Change,
        mode: Mode<'_>,
        context: &Context,
    ) -> Result<Answer, Fault> {
        match (&change.edit, &change.before) {
            (Edit::Apply(manifest), Some(before))
                if !self.command().is_on("server-side")
                    && without_dropped(before, before, manifest) != *before =>
            {
                let merged = self.send_edit(change, Mode::DryRun, context).await?;
                if merged.status != 200 {
                    return Ok(merged);
                }
                let steps = replacing(before, &without_dropped(&merged.json()?, before, manifest));
                self.send_edit(
                    &Change {
                        edit: Edit::Patch(JSON_PATCH, steps, ""),
                        ..change.clone()
                    },
                    mode,
                    context,
                )
                .await
            }
            _ => self.send_edit(change, mode, context).await,
        }
    }

    async fn send_edit(
        &self,
        change: &Change,
        mode: Mode<'_>,
        context: &Context,
    ) -> Result<Answer, Fault> {
        let (path, known) = (change.scope.path(), |field: &str| {
            change
                .before
                .as_ref()
                .map(|before| text(before, field).to_owned())
        });
        let with = |body: &Value, more: Value| {
            let mut body = body.clone();
            json_patch::merge(&mut body, &more);
            body
        };
        let pinned = |body: &Value| {
            known("/metadata/resourceVersion").map_or_else(
                || body.clone(),
                |version| {
                    let mut body = body.clone();
                    match body.as_array_mut() {
                        Some(steps) => {
                            steps.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}))
                        }
                        None => json_patch::merge(&mut body, &json!({"metadata": {"resourceVersion": version}})),
                    }
                    body
                },
            )
        };
        let options = |given: &Value, version: Option<String>| {
            with(
                given,
                json!({"preconditions": {"uid": known("/metadata/uid"), "resourceVersion": version}, "dryRun": mode.is_dry_run().then_some(["All"])}),
            )
        };
        let (method, path, media_type, body) = match &change.edit {
            Edit::Create(body) => (Method::POST, change.scope.collection(), JSON, body.clone()),
            Edit::Apply(body) => (
                Method::PATCH,
                path,
                "application/apply-patch+yaml",
                pinned(body),
            ),
            Edit::Patch(media_type, body, part) => (
                Method::PATCH,
                path + part,
                if body.is_array() {
                    JSON_PATCH
                } else {
                    *media_type
                },
                pinned(body),
            ),
            Edit::Delete(given) => (
                Method::DELETE,
                path,
                JSON,
                options(given, known("/metadata/resourceVersion")),
            ),
            Edit::Evict(given) => (
                Method::POST,
                path + "/eviction",
                JSON,
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": change.scope.name, "namespace": change.scope.namespace}, "deleteOptions": options(given, None)}),
            ),
        };
        let (command, is_apply) = (self.command(), matches!(change.edit, Edit::Apply(_)));
        // Under kubectl's name, the server keeps client-side apply's annotation in step.
        let manager =
            command
                .value("field-manager")
                .unwrap_or(if is_apply { "kubectl" } else { "halfhalt" });
        let force = is_apply && (!command.is_on("server-side") || command.is_on("force-conflicts"));
        let call = Call::write(method, path, media_type, &body, mode)?
            .with("force", force.then_some(true));
        let strict = if command.value("validate") == Some("false") {
            "Ignore"
        } else {
            "Strict"
        };
        self.api
            .send(
                if change.verb() == Verb::Delete {
                    call
                } else {
                    call.with("fieldManager", Some(manager))
                        .with("fieldValidation", Some(strict))
                },
                context,
            )
            .await
    }

    /// A controller that only updates the status makes no conflict.
    async fn make(
        &self,
        change: &mut Change,
        mode: Mode<'_>,
        context: &Context,
    ) -> Result<Vec<String>, Fault> {
        let (deadline, mut conflicts) = (self.deadline(20)?, 0);
        let answer = loop {
            let answer = self.send(change, mode, context).await?;
            match (answer.status, &change.before) {
                (429, _) if !mode.is_dry_run() && tokio::time::Instant::now() < deadline => {
                    context
                        .unless_stopped(async {
                            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                            Ok(())
                        })
                        .await?
                }
                (404 | 409, Some(before)) if conflicts < 5 => {
                    let now = self.api.find(&change.scope.path(), context).await?;
                    if !now.as_ref().is_some_and(|now| {
                        essence(now) == essence(before)
                            && text(now, "/metadata/uid") == text(before, "/metadata/uid")
                    }) {
                        return Err(Fault::Stale(format!(
                            "{} has changed since it was looked at",
                            change.scope.label()
                        )));
                    }
                    (change.before, conflicts) = (now, conflicts + 1);
                }
                _ => break answer,
            }
        };
        let result = answer.json()?;
        change.after = match (&change.edit, &change.before) {
            (Edit::Delete(_) | Edit::Evict(_), _) => None,
            (Edit::Patch(_, body, "/scale"), Some(before)) if mode.is_dry_run() => {
                Some(before.clone()).map(|mut scaled| {
                    json_patch::merge(&mut scaled, body);
                    scaled
                })
            }
            (Edit::Patch(_, _, "/scale"), _) => self
                .api
                .find(&change.scope.path(), context)
                .await
                .unwrap_or(change.after.clone()),
            _ => Some(result),
        };
        Ok(answer.warnings)
    }

    /// Tries every change, so that a refusal of any comes before the first is made.
    pub async fn dry_run(&mut self, context: &Context) -> Result<(), Fault> {
        let (mut changes, mut new_namespaces) = (self.changes.clone(), Vec::new());
        for change in &mut changes {
            match &change.edit {
                // The server cannot try these before their namespace exists, or while the node's other pods are there.
                Edit::Create(body) | Edit::Apply(body)
                    if new_namespaces.contains(&change.scope.namespace) =>
                {
                    change.after = Some(body.clone())
                }
                Edit::Evict(_) => match self.make(change, Mode::DryRun, context).await {
                    Err(Fault::Target(TargetError::HttpStatus(429), _)) => self.warnings.push(
                        format!("a disruption budget now blocks {}", change.scope.label()),
                    ),
                    other => self.warnings.extend(other?),
                },
                _ => {
                    let warnings = self.make(change, Mode::DryRun, context).await?;
                    self.warnings.extend(warnings);
                }
            }
            new_namespaces.extend(
                change
                    .scope
                    .name
                    .clone()
                    .filter(|_| change.scope.kind.is("namespaces") && change.before.is_none()),
            );
        }
        (self.changes, self.is_tried) = (changes, true);
        Ok(())
    }

    pub fn report(&self, suffix: &str, context: &Context) -> Result<String, Fault> {
        let warnings: String = self
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}\n"))
            .collect();
        let objects: Vec<Value> = self
            .changes
            .iter()
            .filter_map(|change| change.after.clone().or(change.before.clone()))
            .map(mask)
            .collect();
        let may_show = self
            .changes
            .iter()
            .all(|change| self.may_read(&change.scope, context));
        Ok(match Format::of(self.command())? {
            _ if self.changes.is_empty() => "No resources found".into(),
            format if may_show && !matches!(format, Format::Table { .. }) => format.print(
                objects,
                self.changes.len() == 1,
                self.command(),
                context.room(),
            )?,
            _ => {
                warnings
                    + &self
                        .changes
                        .iter()
                        .map(|change| format!("{}{suffix}\n", change.line()))
                        .collect::<String>()
            }
        })
    }

    async fn journal(
        &self,
        changes: &[Change],
        permit: &Permit,
    ) -> Result<Option<crate::store::journal::Blobs>, Fault> {
        let images: Vec<Image> = changes
            .iter()
            .filter(|change| {
                change.before.as_ref().map(essence) != change.after.as_ref().map(essence)
            })
            .map(Image::of)
            .collect();
        let draft = (!images.is_empty() && self.obstacle().is_none())
            .then(|| permit.journal())
            .transpose()?;
        crate::gate::blocking(move || {
            Ok(draft
                .map(|draft| draft.finish(BACKEND, &images))
                .transpose()?)
        })
        .await
    }

    pub async fn change(&mut self, permit: &Permit) -> Result<String, Fault> {
        let context = &permit.context;
        if !self.is_tried {
            context.unless_stopped(self.dry_run(context)).await?;
        }
        let (mut changes, mut made, mut failure) = (self.changes.clone(), 0, None);
        let promised = self.journal(&changes, permit).await?;
        for change in &mut changes {
            match context.check_stop().and(context.check_signals()) {
                Ok(()) => failure = self.make(change, Mode::Real(permit), context).await.err(),
                Err(fault) => failure = Some(fault),
            }
            if failure.is_some() {
                break;
            }
            made += 1;
        }
        let is_unknown = matches!(failure, Some(Fault::Unknown(_)));
        changes.truncate(made + usize::from(is_unknown));
        // The server fills in more than a dry run shows, and undo compares with what is really there.
        let journaled = match self.journal(&changes, permit).await {
            Ok(None) => promised.map_or(Ok(()), |promised| Ok(promised.discard()?)),
            other => other.map(drop),
        };
        // From here on, whatever fails, the agent must hear what was changed.
        let note = journaled.err().map_or_else(String::new, |fault| {
            format!("The journal could not take the result, so an undo may be refused: {fault}\n")
        });
        changes.truncate(made);
        self.changes = changes;
        let lines: String = self
            .changes
            .iter()
            .map(|change| change.line() + "\n")
            .collect();
        match failure {
            None => Ok(self
                .report("", context)
                .unwrap_or_else(|fault| format!("{lines}It cannot be shown as asked: {fault}\n"))
                + &note),
            Some(fault) if made == 0 => Err(fault),
            Some(fault) => {
                let text = format!(
                    "Only part of it was done: {fault}\nThese changes were made:\n{lines}{note}"
                );
                Err(if is_unknown {
                    Fault::Unknown(text)
                } else {
                    Fault::Partial(text)
                })
            }
        }
    }
}
