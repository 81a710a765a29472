//! One kubectl command against a real cluster.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::api::Api;
use super::kind::Scope;
use super::object::text;
use super::parsed::{MOST_PIPED_BYTES, Order, judge_exec, limit_namespaces};
use super::planned::{Change, Edit};
use crate::classify::kubectl::{Command, Request};
use crate::effect::{ALL, Class, Effect, Resource, Verb};
use crate::gate::{Action, Committed, Context, Fault, Permit, Preview};

pub struct Live {
    pub api: Arc<Api>,
    pub request: Request,
    /// What `exec` runs does.
    inner: Vec<Effect>,
    pub scopes: Vec<Scope>,
    /// One for each scope.
    pub manifests: Vec<Option<Value>>,
    pub pods: Vec<Value>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub is_tried: bool,
    /// Its output goes through filters, which must see all of it.
    pub is_piped: bool,
}

impl Live {
    pub fn new(
        api: Arc<Api>,
        Order {
            request,
            inner,
            is_piped,
        }: Order,
    ) -> Self {
        Self {
            api,
            request,
            inner,
            scopes: Vec::new(),
            manifests: Vec::new(),
            pods: Vec::new(),
            changes: Vec::new(),
            warnings: Vec::new(),
            is_tried: false,
            is_piped,
        }
    }

    pub fn command(&self) -> &Command {
        &self.request.command
    }

    pub fn room(&self, context: &Context) -> usize {
        if self.is_piped {
            MOST_PIPED_BYTES
        } else {
            context.room()
        }
    }

    pub fn first_scope(&self) -> Result<&Scope, Fault> {
        self.scopes
            .first()
            .ok_or_else(|| Fault::Invalid("name an object".into()))
    }

    /// Whether objects that the command did not name may be shown with it.
    pub fn may_read(&self, scope: &Scope, context: &Context) -> bool {
        let mut effects = [Effect::read(scope.resource(&self.api.name))];
        limit_namespaces(&self.api.settings, &mut effects);
        let [effect] = &effects;
        let may_read = context.may_read(effect);
        if may_read {
            context.saw(None, effect);
        }
        may_read
    }

    fn edits(&self) -> bool {
        let command = self.command();
        command.name == "diff"
            || command.is_dry_run()
            || (command.verb_and_class().1 != Class::ReadOnly && command.name != "exec")
    }

    fn effects_on_scopes(&self) -> Vec<Effect> {
        let mut effects: Vec<Effect> = self
            .scopes
            .iter()
            .map(|scope| self.request.effect(scope.resource(&self.api.name)))
            .collect();
        limit_namespaces(&self.api.settings, &mut effects);
        effects
    }

    fn effects_of_changes(&self) -> Vec<Effect> {
        let mut effects = Vec::new();
        if self.command().made_kind().is_some() {
            effects.extend(
                self.scopes
                    .iter()
                    .map(|scope| Effect::read(scope.resource(&self.api.name))),
            );
        }
        for change in &self.changes {
            let effect = self.request.effect(change.scope.resource(&self.api.name));
            if matches!(change.edit, Edit::Nothing) {
                effects.push(Effect::read(effect.resource));
                continue;
            }
            for claim in change
                .lost_claims()
                .into_iter()
                .filter(|_| effect.changes())
            {
                let (target, namespace) = (
                    Some(self.api.name.clone()),
                    Some(change.scope.namespace.clone()),
                );
                let resource = Resource::Object {
                    target,
                    group: Some(String::new()),
                    kind: Some("persistentvolumeclaims".into()),
                    namespace,
                    name: Some(claim),
                };
                effects.push(
                    Effect::world(Verb::Delete, resource)
                        .noting("the StatefulSet deletes it as it scales down"),
                );
            }
            let defined = change
                .before
                .as_ref()
                .filter(|_| {
                    change.scope.kind.is("customresourcedefinitions")
                        && change.verb() == Verb::Delete
                })
                .map(|definition| {
                    let known = |path: &str| Some(text(definition, path).to_owned());
                    let resource = Resource::Object {
                        target: Some(self.api.name.clone()),
                        group: known("/spec/group"),
                        kind: known("/spec/names/plural"),
                        namespace: Some(ALL.into()),
                        name: Some(ALL.into()),
                    };
                    Effect {
                        resource,
                        ..effect.clone()
                    }
                    .noting("they go with their definition")
                });
            effects.extend(
                [if effect.changes() {
                    Effect {
                        verb: change.verb(),
                        ..effect
                    }
                } else {
                    effect
                }]
                .into_iter()
                .chain(defined),
            );
        }
        effects
    }
}

#[async_trait]
impl Action for Live {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        if self.request.subjects.is_empty() {
            return Ok(());
        }
        for subject in &self.request.subjects {
            let namespace = self
                .request
                .namespace(subject)
                .unwrap_or(self.api.usual_namespace());
            for kind in self.api.kinds_named(&subject.kind, context).await? {
                let chosen = |flag: &str| self.request.command.value(flag).map(Into::into);
                self.scopes.push(Scope {
                    labels: chosen("selector"),
                    fields: chosen("field-selector"),
                    ..kind.scope(namespace, subject.name.as_deref())
                });
                self.manifests.push(subject.manifest.clone());
            }
        }
        *effects = self.effects_on_scopes();
        // What is denied by now is not even looked at.
        if effects.iter().any(|effect| effect.hazard.is_some()) {
            return Ok(());
        }
        if self.edits() {
            Box::pin(self.plan(context)).await?;
            *effects = match self.effects_of_changes() {
                none if none.is_empty() => self
                    .scopes
                    .iter()
                    .map(|scope| Effect::read(scope.resource(&self.api.name)))
                    .collect(),
                found => found,
            };
        } else if ["logs", "exec"].contains(&self.command().name) {
            Box::pin(self.find_pods(context)).await?;
            effects.extend(
                self.effects_on_scopes()
                    .into_iter()
                    .filter(|effect| !effects.contains(effect))
                    .collect::<Vec<_>>(),
            );
        }
        judge_exec(&self.api.settings, effects, &self.inner);
        limit_namespaces(&self.api.settings, effects);
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        if self.command().name == "exec" {
            let (pod, words) = (
                self.first_scope()?,
                self.command()
                    .inner
                    .iter()
                    .map(|word| crate::effect::text::quoted(word))
                    .collect::<Vec<_>>(),
            );
            let details =
                crate::tools::ssh::explain(&self.inner, "kubectl", &self.api.name, context);
            let fingerprint = self
                .pods
                .iter()
                .map(|pod| text(pod, "/metadata/uid"))
                .collect();
            return Ok(Preview {
                headline: format!(
                    "runs in {} in {}: {}",
                    pod.label(),
                    pod.namespace,
                    words.join(" ")
                ),
                details,
                fingerprint,
                permanent: Some("a command in a pod is not journaled".into()),
                ..Preview::default()
            });
        }
        if self.command().verb_and_class().1 == Class::ReadOnly {
            Ok(Preview::of_read())
        } else {
            self.show(context).await
        }
    }

    async fn commit(mut self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let (context, name) = (&permit.context, self.command().name);
        if name == "exec" {
            return Box::pin(self.exec(
                !self.api.settings.judge_exec || self.inner.iter().any(Effect::changes),
                &permit,
            ))
            .await
            .map(Committed::Done);
        }
        if self.command().verb_and_class().1 != Class::ReadOnly {
            return Ok(Committed::Done(
                Box::pin(self.change(&permit)).await?.into(),
            ));
        }
        let read = async {
            match name {
                "get" => self.get(context).await,
                "describe" => Box::pin(self.describe(context)).await,
                "events" => Box::pin(self.events(context)).await,
                "logs" => Box::pin(self.logs(context)).await,
                "top" => Box::pin(self.top(context)).await,
                "wait" | "rollout status" => Box::pin(self.wait(context)).await,
                "rollout history" => Box::pin(self.history(context)).await,
                _ if self.edits() => {
                    Box::pin(self.dry_run(context)).await?;
                    if name != "diff" {
                        return self.report(" (server dry run)", context);
                    }
                    let text: String = self
                        .changes
                        .iter()
                        .map(|change| change.diff(false, context))
                        .collect::<Result<_, _>>()?;
                    Ok(if text.is_empty() {
                        "No differences. The values of Secrets are not compared.".into()
                    } else {
                        text
                    })
                }
                _ => Box::pin(self.about(context)).await,
            }
        };
        Ok(Committed::Done(context.unless_stopped(read).await?.into()))
    }
}
