//! Changing objects: trying all as a dry run, and then making them with preconditions.

use std::sync::atomic::Ordering::SeqCst;

use http::Method;
use serde_json::{Value, json};

use super::api::{Answer, Call, JSON, JSON_PATCH, Mode, together};
use super::format::Format;
use super::live::Live;
use super::object::{essence, mask, text};
use super::planned::{Change, Edit};
use super::undo::{BACKEND, Image};
use super::{order, removal, three_way};
use crate::effect::Verb;
use crate::gate::{Context, Fault, Permit, TargetError};

const APPLY: &str = "application/apply-patch+yaml";

impl Live {
    /// Sends one change, on condition that the object is still the version in `before`.
    async fn send(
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
                    match &mut body {
Value::Array(steps) => {
                            steps.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}))
                        }
                        // A manifest that names a version is meant for that one alone.
                        fields if !text(fields, "/metadata/resourceVersion").is_empty() => {}
                        fields => json_patch::merge(fields, &json!({"metadata": {"resourceVersion": version}})),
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
            Edit::Nothing => {
                return Ok(Answer {
                    status: 200,
                    bytes: serde_json::to_vec(&change.before)?.into(),
                    warnings: Vec::new(),
                });
            }
            // The server would copy the version into the annotation, where it makes every later `kubectl apply` fail.
            Edit::Apply(body)
                if change
                    .before
                    .as_ref()
                    .and_then(three_way::last_applied)
                    .is_some() =>
            {
                (Method::PATCH, path, APPLY, body.clone())
            }
            Edit::Apply(body) => (Method::PATCH, path, APPLY, pinned(body)),
            Edit::Replace(body) => (Method::PUT, path, JSON, pinned(body)),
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
        // Under kubectl's own names, the fields belong to the same manager whoever applies them.
        let manager = command
            .value("field-manager")
            .unwrap_or(match command.name {
                _ if is_apply => "kubectl",
                "apply" | "diff" => "kubectl-client-side-apply",
                _ => "halfhalt",
            });
        let force = is_apply && command.is_on("force-conflicts");
        let call = Call::write(method, path, media_type, &body, mode)?
            .with("force", force.then_some(true));
        let strict = match command.value("validate") {
            Some("false" | "ignore") => "Ignore",
            Some("warn") => "Warn",
            _ => "Strict",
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
        let (deadline, mut conflicts) = (self.deadline(removal::USUAL_SECONDS)?, 0);
        let answer = loop {
            let answer = self.send(change, mode, context).await?;
            match (answer.status, &change.before) {
                // A disruption budget may allow the eviction later.
                (429, _)
                    if matches!(change.edit, Edit::Evict(_))
                        && !mode.is_dry_run()
                        && tokio::time::Instant::now() < deadline =>
                {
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

    async fn try_one(
        &self,
        change: &mut Change,
        new_namespaces: &[String],
        context: &Context,
    ) -> Result<Vec<String>, Fault> {
        // The server cannot try an object before its namespace exists.
        if let (Edit::Create(body) | Edit::Apply(body), true) = (
            &change.edit,
            new_namespaces.contains(&change.scope.namespace),
        ) {
            change.after = Some(body.clone());
            return Ok(Vec::new());
        }
        match self.make(change, Mode::DryRun, context).await {
            Err(Fault::Target(TargetError::HttpStatus(429), cause))
                if matches!(change.edit, Edit::Evict(_)) =>
            {
                Ok(vec![format!(
                    "a disruption budget now blocks {}: {cause}",
                    change.scope.label()
                )])
            }
            other => other,
        }
    }

    /// Tries every change, so that a refusal of any comes before the first is made.
    pub async fn tried(&self, context: &Context) -> Result<(Vec<Change>, Vec<String>), Fault> {
        let mut changes = self.changes.clone();
        let new = changes
            .iter()
            .filter(|change| change.scope.kind.is("namespaces") && change.before.is_none());
        let new_namespaces: Vec<String> =
            new.filter_map(|change| change.scope.name.clone()).collect();
        let warnings = together(
            changes
                .iter_mut()
                .map(|change| self.try_one(change, &new_namespaces, context)),
        )
        .await;
        Ok((
            changes,
            warnings
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
        ))
    }

    pub async fn dry_run(&mut self, context: &Context) -> Result<(), Fault> {
        (self.changes, self.warnings) = self.tried(context).await?;
        self.is_tried = true;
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
                self.room(context),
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
        let address = self.api.address().await?;
        let images: Vec<Image> = changes
            .iter()
            .filter(|change| {
                change.before.as_ref().map(essence) != change.after.as_ref().map(essence)
            })
            .map(|change| Image::of(change, &address))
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

    /// Makes the changes wave by wave, and starts none after one has failed. Each gets its result, if it was sent.
    async fn make_all(
        &self,
        changes: &mut [Change],
        permit: &Permit,
    ) -> Vec<Option<Result<(), Fault>>> {
        let (context, mut results) = (&permit.context, vec![None; changes.len()]);
        let has_failed = std::sync::atomic::AtomicBool::new(false);
        for wave in order::waves(
            changes,
            ["apply", "create", "replace"].contains(&self.command().name),
        ) {
            let members = changes
                .iter_mut()
                .zip(&mut results)
                .enumerate()
                .filter(|(number, _)| wave.contains(number));
            together(members.map(|(_, (change, result))| async {
                if has_failed.load(SeqCst) {
                    return;
                }
                let made = match context.check_stop().and(context.check_signals()) {
                    Ok(()) => self
                        .make(change, Mode::Real(permit), context)
                        .await
                        .map(drop),
                    stopped => stopped,
                };
                has_failed.fetch_or(made.is_err(), SeqCst);
                *result = Some(made);
            }))
            .await;
        }
        results
    }

    pub async fn change(&mut self, permit: &Permit) -> Result<String, Fault> {
        let context = &permit.context;
        if !self.is_tried {
            context.unless_stopped(self.dry_run(context)).await?;
        }
        let (mut changes, deadline) =
            (self.changes.clone(), self.deadline(removal::USUAL_SECONDS)?);
        let promised = self.journal(&changes, permit).await?;
        let results = self.make_all(&mut changes, permit).await;
        let (mut made, mut journaled, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (change, result) in changes.into_iter().zip(results) {
            if matches!(result, Some(Ok(()) | Err(Fault::Unknown(_)))) {
                journaled.push(change.clone());
            }
            match result {
                Some(Ok(())) => made.push(change),
                Some(Err(fault)) => failures.push((change.scope.label(), fault)),
                None => {}
            }
        }
        // The server fills in more than a dry run shows, and undo compares with what is really there.
        let journaled = match self.journal(&journaled, permit).await {
            Ok(None) => promised.map_or(Ok(()), |promised| Ok(promised.discard()?)),
            other => other.map(drop),
        };
        // From here on, whatever fails, the agent must hear what was changed.
        let note = journaled.err().map_or_else(String::new, |fault| {
            format!("The journal could not take the result, so an undo may be refused: {fault}\n")
        });
        let has_changed = made
            .iter()
            .any(|change| !matches!(change.edit, Edit::Nothing));
        self.changes = made;
        let lines: String = self
            .changes
            .iter()
            .map(|change| change.line() + "\n")
            .collect();
        let is_unknown = failures
            .iter()
            .any(|(_, fault)| matches!(fault, Fault::Unknown(_)));
        let causes: String = failures
            .iter()
            .map(|(label, fault)| format!("{label}: {fault}\n"))
            .collect();
        match failures
            .into_iter()
            .max_by_key(|(_, fault)| matches!(fault, Fault::Unknown(_)))
        {
            None => {}
            Some((_, fault)) if !has_changed => return Err(fault),
            Some(_) => {
                let text = format!(
                    "Only part of it was done: {causes}These changes were made:\n{lines}{note}"
                );
                return Err(if is_unknown {
                    Fault::Unknown(text)
                } else {
                    Fault::Partial(text)
                });
            }
        }
        match context
            .unless_stopped(self.await_removal(deadline, context))
            .await
        {
            Ok(stuck) if stuck.is_empty() => {}
            Ok(stuck) => {
                return Err(Fault::Partial(format!(
                    "It has begun, but was not finished in time; --timeout waits longer.\n{stuck}These changes were made:\n{lines}{note}"
                )));
            }
            Err(Fault::Stopped(_)) => {
                return Err(Fault::Partial(format!(
                    "It was stopped while it waited for the objects to go. These changes were made:\n{lines}{note}"
                )));
            }
            Err(fault) => {
                return Ok(format!(
                    "{lines}Whether they are gone is not known: {fault}\n{note}"
                ));
            }
        }
        Ok(self
            .report("", context)
            .unwrap_or_else(|fault| format!("{lines}It cannot be shown as asked: {fault}\n"))
            + &note)
    }
}
