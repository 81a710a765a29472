//! `wait`, and a workload's rollouts.

use std::time::Duration;

use serde_json::Value;

use super::jsonpath::{Path, show};
use super::kind::Scope;
use super::live::Live;
use super::object::{is_owned_by, items, mask, number, seconds, selector, table, text};
use crate::gate::{Context, Fault};

const POLL: Duration = Duration::from_millis(250);
const LONGEST_WAIT: u64 = 600;

pub struct Revision {
    pub number: i64,
    pub cause: String,
    pub template: Value,
}

/// What a rollout still waits for, or else how kubectl says that it is done.
fn progress(object: &Value) -> Result<Result<String, String>, Fault> {
    let (name, status) = (text(object, "/metadata/name"), |field: &str| {
        number(object, &format!("/status/{field}"))
    });
    let (wanted, updated) = (number(object, "/spec/replicas"), status("updatedReplicas"));
    let lead = |kind: &str| format!("Waiting for {kind} \"{name}\" rollout to finish:");
    Ok(match text(object, "/kind") {
        "Deployment" | "DaemonSet" | "StatefulSet"
            if number(object, "/metadata/generation") > status("observedGeneration") =>
        {
            Err("Waiting for the spec update to be observed...".into())
        }
        "Deployment"
            if items(object, "/status/conditions")
                .iter()
                .any(|condition| text(condition, "/reason") == "ProgressDeadlineExceeded") =>
        {
            return Err(Fault::Failed(format!(
                "deployment \"{name}\" exceeded its progress deadline"
            )));
        }
        "Deployment" if updated < wanted => Err(format!(
            "{} {updated} out of {wanted} new replicas have been updated...",
            lead("deployment")
        )),
        "Deployment" if status("replicas") > updated => Err(format!(
            "{} {} old replicas are pending termination...",
            lead("deployment"),
            status("replicas") - updated
        )),
        "Deployment" if status("availableReplicas") < updated => Err(format!(
            "{} {} of {updated} updated replicas are available...",
            lead("deployment"),
            status("availableReplicas")
        )),
        "Deployment" => Ok(format!("deployment \"{name}\" successfully rolled out")),
        "DaemonSet" => {
            match (
                status("updatedNumberScheduled").min(status("numberAvailable")),
                status("desiredNumberScheduled"),
            ) {
                (ready, desired) if ready < desired => Err(format!(
                    "{} {ready} of {desired} updated pods are available...",
                    lead("daemon set")
                )),
                _ => Ok(format!("daemon set \"{name}\" successfully rolled out")),
            }
        }
        "StatefulSet" if status("readyReplicas") < wanted => Err(format!(
            "Waiting for {} pods to be ready...",
            wanted - status("readyReplicas")
        )),
        "StatefulSet"
            if updated
                < wanted - number(object, "/spec/updateStrategy/rollingUpdate/partition") =>
        {
            Err(format!(
                "{} {updated} new pods have been updated...",
                lead("statefulset")
            ))
        }
        "StatefulSet" => Ok(format!(
            "partitioned roll out complete: {updated} new pods have been updated..."
        )),
        other => {
            return Err(Fault::Invalid(format!(
                "a {other} has no rollouts; name a deployment, daemonset or statefulset"
            )));
        }
    })
}

fn is_met(condition: &str, object: &Value) -> Result<bool, Fault> {
    let invalid = || {
        Fault::Invalid(
            "--for takes delete, create, condition=NAME[=VALUE] or jsonpath={.path}[=VALUE]".into(),
        )
    };
    match condition.split_once('=').ok_or_else(invalid)? {
        ("condition", wanted) => {
            let (name, value) = wanted.split_once('=').unwrap_or((wanted, "true"));
            let is_current = |found: &Value| {
                found
                    .get("observedGeneration")
                    .or(object.pointer("/status/observedGeneration"))
                    .and_then(Value::as_i64)
                    .is_none_or(|seen| seen >= number(object, "/metadata/generation"))
            };
            Ok(items(object, "/status/conditions").iter().any(|found| {
                text(found, "/type").eq_ignore_ascii_case(name)
                    && text(found, "/status").eq_ignore_ascii_case(value)
                    && is_current(found)
            }))
        }
        ("jsonpath", wanted) => {
            let (path, value) = wanted
                .rsplit_once("}=")
                .map_or((wanted, None), |(path, value)| (path, Some(value)));
            Ok(Path::loose(path)
                .map_err(Fault::Invalid)?
                .find(object)
                .first()
                .is_some_and(|found| value.is_none_or(|value| show(found) == value)))
        }
        _ => Err(invalid()),
    }
}

impl Live {
    pub fn deadline(&self, usual: u64) -> Result<tokio::time::Instant, Fault> {
        Ok(tokio::time::Instant::now()
            + Duration::from_secs(
                self.command()
                    .value("timeout")
                    .map_or(Ok(usual), seconds)?
                    .min(LONGEST_WAIT),
            ))
    }

    async fn named(&self, context: &Context) -> Result<Vec<Scope>, Fault> {
        let mut named = Vec::new();
        for scope in &self.scopes {
            match scope.name {
                Some(_) => named.push(scope.clone()),
                None => named.extend(
                    self.api
                        .list(scope, 500, context)
                        .await?
                        .iter()
                        .map(|object| scope.kind.scope_of(object)),
                ),
            }
        }
        Ok(named)
    }

    /// `wait` and `rollout status`.
    pub async fn wait(&self, context: &Context) -> Result<String, Fault> {
        let (command, deadline, mut said) = (self.command(), self.deadline(30)?, String::new());
        let (condition, scopes) = (
            command.value("for").unwrap_or_default(),
            self.named(context).await?,
        );
        if command.values("for").count() > 1 {
            return Err(Fault::Invalid(
                "give one --for, and make a call for each".into(),
            ));
        }
        if scopes.is_empty() && condition != "delete" {
            return Err(Fault::Failed("no matching resources found".into()));
        }
        for scope in &scopes {
            said += &loop {
                let met = |is_met: bool| {
                    if is_met {
                        Ok(format!("{} condition met", scope.label()))
                    } else {
                        Err(format!("{} does not meet the condition", scope.label()))
                    }
                };
                let state = match (
                    self.api.find(&scope.path(), context).await?.map(mask),
                    condition,
                ) {
                    (found, "delete" | "create") => met(found.is_some() == (condition == "create")),
                    (None, _) => {
                        return Err(Fault::Failed(format!(
                            "Error from server (NotFound): {} not found",
                            scope.label()
                        )));
                    }
                    (Some(object), _) if command.name == "wait" => met(is_met(condition, &object)?),
                    (Some(object), _) => progress(&object)?,
                };
                match state {
                    Ok(line) => break line + "\n",
                    Err(line) if command.value("watch") == Some("false") => break line + "\n",
                    Err(line) if tokio::time::Instant::now() >= deadline => {
                        return Err(Fault::Failed(format!(
                            "{said}{line}\ntimed out waiting for the condition; `describe` shows why, and --timeout waits longer"
                        )));
                    }
                    Err(_) => tokio::time::sleep(POLL).await,
                }
            };
        }
        Ok(said)
    }

    /// Oldest first.
    pub async fn revisions(
        &self,
        workload: &Value,
        context: &Context,
    ) -> Result<Vec<Revision>, Fault> {
        progress(workload).map(drop).or_else(|fault| {
            if matches!(fault, Fault::Invalid(_)) {
                Err(fault)
            } else {
                Ok(())
            }
        })?;
        let is_deployment = text(workload, "/kind") == "Deployment";
        let kind = self
            .api
            .kind(
                if is_deployment {
                    "replicasets"
                } else {
                    "controllerrevisions"
                },
                context,
            )
            .await?;
        let all = self
            .api
            .list(
                &Scope {
                    labels: selector(workload),
                    ..kind.scope(text(workload, "/metadata/namespace"), None)
                },
                2000,
                context,
            )
            .await?;
        let revision = |object: &Value| {
            let mut template = object
                .pointer(if is_deployment {
                    "/spec/template"
                } else {
                    "/data/spec/template"
                })
                .cloned()
                .unwrap_or_default();
            super::object::remove(&mut template, "/metadata/labels", &["pod-template-hash"]);
            super::object::remove(&mut template, "", &["$patch"]);
            let number = text(
                object,
                "/metadata/annotations/deployment.kubernetes.io~1revision",
            )
            .parse()
            .ok()
            .filter(|_| is_deployment)
            .unwrap_or(number(object, "/revision"));
            Revision {
                number,
                cause: text(object, "/metadata/annotations/kubernetes.io~1change-cause").into(),
                template,
            }
        };
        let mut revisions: Vec<Revision> = all
            .iter()
            .filter(|object| is_owned_by(object, &[text(workload, "/metadata/uid").into()]))
            .map(revision)
            .collect();
        revisions.sort_by_key(|revision| revision.number);
        Ok(revisions)
    }

    pub async fn history(&self, context: &Context) -> Result<String, Fault> {
        let mut said = String::new();
        for scope in &self.scopes {
            let revisions = self
                .revisions(
                    &self
                        .api
                        .get(super::api::Call::get(scope.path()), context)
                        .await?,
                    context,
                )
                .await?;
            said += &match self
                .command()
                .value("revision")
                .filter(|wanted| *wanted != "0")
            {
                Some(wanted) => {
                    let found = revisions
                        .iter()
                        .find(|revision| revision.number.to_string() == wanted)
                        .ok_or_else(|| {
                            Fault::Failed(format!(
                                "unable to find revision {wanted}; `rollout history` lists them"
                            ))
                        })?;
                    format!(
                        "{} with revision #{wanted}\n{}",
                        scope.label(),
                        super::yaml::write(&found.template)
                    )
                }
                None => format!(
                    "{}\n{}",
                    scope.label(),
                    table(
                        Some("REVISION,CHANGE-CAUSE"),
                        revisions.iter().map(|revision| vec![
                            revision.number.to_string(),
                            if revision.cause.is_empty() {
                                "<none>".into()
                            } else {
                                revision.cause.clone()
                            }
                        ])
                    )
                ),
            };
        }
        Ok(said)
    }
}
