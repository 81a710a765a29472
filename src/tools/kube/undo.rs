//! Putting objects back from their images.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, Call, JSON, Mode};
use super::object::{essence, remove, text};
use super::planned::Change;
use crate::gate::{Context, Fault, Permit};

pub const BACKEND: &str = "kubernetes";

#[derive(Serialize, Deserialize)]
pub struct Image {
    label: String,
    path: String,
    before: Option<Value>,
    after: Option<Value>,
}

impl Image {
    pub fn of(change: &Change) -> Self {
        Self {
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
            if answer.status != 409 {
                return answer.check();
            }
        }
        Err(Fault::Stale(format!("{} keeps changing", self.label)))
    }
}

pub async fn undo(api: &Api, images: &[Image], permit: &Permit) -> Result<(), Fault> {
    for mode in [Mode::DryRun, Mode::Real(permit)] {
        for image in images.iter().rev() {
            image.reverse(api, mode, &permit.context).await?;
        }
    }
    Ok(())
}
