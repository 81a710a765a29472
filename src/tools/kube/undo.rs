//! Putting objects back from their images.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Answer, Api, Call, JSON, JSON_PATCH, MERGE, Mode};
use super::object::{essence, items, remove, text};
use super::planned::Change;
use crate::gate::{Context, Fault, Permit};

pub const BACKEND: &str = "kubernetes";

#[derive(Serialize, Deserialize)]
pub struct Image {
    label: String,
    path: String,
    /// Of the cluster. Formats 1 and 2 do not have it.
    #[serde(default)]
    address: Option<String>,
    before: Option<Value>,
    after: Option<Value>,
}

impl Image {
    pub fn of(change: &Change, address: &str) -> Self {
        Self {
            address: Some(address.into()),
            label: format!("{} {}", change.scope.namespace, change.scope.label())
                .trim()
                .into(),
            path: change.scope.path(),
            before: change.before.clone(),
            after: change.after.clone(),
        }
    }

    pub fn describe(&self) -> String {
        let verb = match (&self.before, &self.after) {
            (None, _) => "delete",
            (_, None) => "create again",
            _ => "restore",
        };
        format!("{verb} {}", self.label)
    }

    /// For an account that may patch or scale an object, as it did, but not replace it.
    async fn patch_back(
        &self,
        before: &Value,
        now: &Value,
        api: &Api,
        mode: Mode<'_>,
        context: &Context,
    ) -> Result<Answer, Fault> {
        let mut old = before.clone();
        let own = |field: &str| now.pointer(&format!("/metadata/{field}"));
        json_patch::merge(
            &mut old,
            &json!({"metadata": {"uid": own("uid"), "generation": own("generation"), "resourceVersion": own("resourceVersion")}}),
        );
        remove(&mut old, "/metadata", &["managedFields"]);
        let mut present = now.clone();
        remove(
            &mut present,
            "/metadata",
            &["managedFields", "resourceVersion"],
        );
        for object in [&mut old, &mut present] {
            remove(object, "", &["status"]);
        }
        let steps = serde_json::to_value(json_patch::diff(&present, &old))?;
        let only_scales = items(&steps, "").iter().all(|step| {
            ["/spec/replicas", "/metadata/resourceVersion"].contains(&text(step, "/path"))
        });
        let scale = json!({"metadata": {"resourceVersion": own("resourceVersion")}, "spec": {"replicas": before.pointer("/spec/replicas")}});
        let answer = api
            .send(
                Call::write(Method::PATCH, &self.path, JSON_PATCH, &steps, mode)?,
                context,
            )
            .await?;
        if answer.status == 403 && only_scales {
            return api
                .send(
                    Call::write(
                        Method::PATCH,
                        format!("{}/scale", self.path),
                        MERGE,
                        &scale,
                        mode,
                    )?,
                    context,
                )
                .await;
        }
        Ok(answer)
    }

    async fn reverse(&self, api: &Api, mode: Mode<'_>, context: &Context) -> Result<(), Fault> {
        for _ in 0..5 {
            let now = api.find(&self.path, context).await?;
            if now.as_ref().map(essence) == self.before.as_ref().map(essence) {
                return Ok(());
            }
            if now.as_ref().map(essence) != self.after.as_ref().map(essence) {
                return Err(Fault::Stale(format!("{} has changed since", self.label)));
            }
            let mut body = self.before.clone().unwrap_or_default();
            remove(
                &mut body,
                "/metadata",
                &["resourceVersion", "uid", "creationTimestamp", "generation"],
            );
            let version = now
                .as_ref()
                .map(|now| text(now, "/metadata/resourceVersion"));
            let (method, path) = match (&self.before, version) {
                (None, _) => {
                    body = json!({"preconditions": {"resourceVersion": version}, "propagationPolicy": "Background", "dryRun": mode.is_dry_run().then_some(["All"])});
                    (Method::DELETE, self.path.as_str())
                }
                (_, None) => (
                    Method::POST,
                    self.path
                        .rsplit_once('/')
                        .map_or("", |(collection, _)| collection),
                ),
                _ => {
                    json_patch::merge(
                        &mut body,
                        &json!({"metadata": {"resourceVersion": version}}),
                    );
                    (Method::PUT, self.path.as_str())
                }
            };
            let answer = api
                .send(Call::write(method, path, JSON, &body, mode)?, context)
                .await?;
            let answer = match (answer.status, &self.before, &now) {
                (403, Some(before), Some(now)) => {
                    self.patch_back(before, now, api, mode, context).await?
                }
                _ => answer,
            };
            if answer.status != 409 {
                return answer.check();
            }
        }
        Err(Fault::Stale(format!("{} keeps changing", self.label)))
    }
}

pub async fn undo(api: &Api, images: &[Image], permit: &Permit) -> Result<(), Fault> {
    let now = api.address().await?;
    if let Some(then) = images
        .iter()
        .filter_map(|image| image.address.as_ref())
        .find(|then| **then != now)
    {
        return Err(Fault::Failed(format!(
            "it changed the cluster at {then}, and its target now leads to {now}. Point the target back first"
        )));
    }
    for mode in [Mode::DryRun, Mode::Real(permit)] {
        for image in images.iter().rev() {
            image.reverse(api, mode, &permit.context).await?;
        }
    }
    Ok(())
}
