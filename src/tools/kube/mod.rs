//! `kubectl`, with no kubectl binary.

mod about;
mod api;
mod change;
mod describe;
mod discovery;
mod edits;
mod format;
mod generate;
mod get;
mod jsonpath;
mod kind;
mod live;
mod login;
mod object;
mod order;
mod parsed;
mod pipes;
mod plan;
mod planned;
mod pods;
mod preview;
mod removal;
mod rollout;
mod sources;
mod three_way;
mod undo;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use crate::classify::kubectl::{Command, Request, Subject, pipeline};
use crate::classify::shell;
use crate::effect::{Class, Effect, Resource};
use crate::gate::{
    Action, Arguments, Backend, Committed, Context, Credentials, Fault, Finding, Health, Permit,
    Plan, Preview, Spec, choose, typed,
};
use crate::policy::Policy;
use crate::policy::file::KubernetesTarget;
use crate::store::journal::Saved;
use crate::tools::files::input::Inputs;
use crate::tools::files::workspace::Workspace;
use crate::tools::isolation::Isolation;
pub use api::Api;
pub use parsed::Order;
use parsed::{judge_exec, limit_namespaces};
use sources::Kustomization;
pub use three_way::merge_key;

/// A cluster's engine.
pub trait Cluster: Send + Sync {
    fn action(self: Arc<Self>, order: Order) -> Box<dyn Action>;

    /// Its API server, if it is a real one.
    fn api(self: Arc<Self>) -> Option<Arc<Api>> {
        None
    }
}

impl Cluster for Api {
    fn action(self: Arc<Self>, order: Order) -> Box<dyn Action> {
        Box::new(live::Live::new(self, order))
    }

    fn api(self: Arc<Self>) -> Option<Arc<Api>> {
        Some(self)
    }
}

#[derive(Clone)]
pub struct Kube {
    pub workspace: Arc<Workspace>,
    pub sandbox: Arc<dyn Isolation>,
    pub clusters: BTreeMap<String, Arc<dyn Cluster>>,
    pub policy: Arc<Policy>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Kubectl {
    target: Option<String>,
    /// Like `get pods -n web`
    command: String,
    /// The manifest for `-f -`
    stdin: Option<String>,
}

impl Kube {
    fn apis(&self) -> impl Iterator<Item = Arc<Api>> {
        self.clusters
            .values()
            .filter_map(|cluster| cluster.clone().api())
    }
}

#[async_trait]
impl Backend for Kube {
    fn name(&self) -> &'static str {
        undo::BACKEND
    }

    fn specs(&self) -> Vec<Spec> {
        let description = "Run one kubectl command: get, describe, logs, events, top, explain, auth, diff, wait, rollout, apply, create, replace, patch, delete, scale, autoscale, expose, label, annotate, set, cordon, taint, drain, exec. -f and -k read the workspace. Pipes to grep, jq, awk and the like work; watching does not. Changes ask a person.";
        vec![Spec {
            name: "kubectl",
            description,
            schema: || schema_for!(Kubectl),
            targets: self.clusters.keys().cloned().map(Some).collect(),
            classes: Class::ALL,
        }]
    }

    fn parse(&self, _: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        let call: Kubectl = typed(arguments)?;
        let (name, cluster) = choose(&self.clusters, call.target.as_deref())?;
        super::ssh::check_command(&call.command, None, 0)?;
        let mut filters = pipeline(&call.command).map_err(Fault::Invalid)?;
        let command = Command::parse(&filters.remove(0)).map_err(Fault::Invalid)?;
        let summary = format!(
            "kubectl {}",
            call.command
                .trim()
                .trim_start_matches("kubectl")
                .trim_start()
        );
        let mut given =
            Request::from_stdin(&command, call.stdin.as_deref()).map_err(Fault::Invalid)?;
        let mut inputs = Inputs::new(
            &self.workspace,
            &self.policy,
            "kubectl",
            sources::MOST_BYTES,
        );
        let read = sources::from_files(&command, &mut inputs).and_then(|subjects| {
            given.extend(subjects);
            command
                .value("kustomize")
                .map(|folder| Kustomization::read(folder, &mut inputs))
                .transpose()
        });
        let call = Parsed {
            kube: self.clone(),
            target: name.clone(),
            cluster: cluster.clone(),
            command,
            is_piped: !filters.is_empty(),
        };
        let (effects, mut action) = match read {
            Err(unread) => return unread.into_plan(name, summary),
            Ok(None) => call.plan(given)?,
            Ok(Some(_)) if call.command.value("filename").is_some() => {
                return Err(Fault::Invalid("give either -f or -k".into()));
            }
            Ok(Some(source)) => (
                Vec::new(),
                Box::new(Kustomized {
                    call,
                    source,
                    built: None,
                }) as _,
            ),
        };
        if !filters.is_empty() {
            action = Box::new(pipes::Piped {
                inner: action,
                filters,
                sandbox: self.sandbox.clone(),
                changes: true,
            });
        }
        Ok(inputs.bind(Plan {
            target: Some(name.clone()),
            summary,
            effects,
            action,
        }))
    }

    async fn address(&self, target: &str) -> Result<Option<String>, Fault> {
        match self
            .clusters
            .get(target)
            .and_then(|cluster| cluster.clone().api())
        {
            Some(api) => api.address().await.map(Some),
            None => Ok(None),
        }
    }

    fn credentials(&self, found: &mut Credentials) {
        for api in self.apis() {
            api.credentials(found);
        }
    }

    fn about(&self) -> Vec<String> {
        self.apis()
            .filter(|api| !api.settings.namespaces.is_empty())
            .map(|api| {
                format!(
                    "Target {} is limited to the namespaces {}.",
                    api.name,
                    api.settings.namespaces.join(", ")
                )
            })
            .collect()
    }

    fn describe_undo(&self, saved: &Saved, _: &std::path::Path) -> Result<String, Fault> {
        Ok(saved
            .images::<Vec<undo::Image>>()?
            .iter()
            .rev()
            .map(undo::Image::describe)
            .collect::<Vec<_>>()
            .join("\n"))
    }

    async fn undo(&self, saved: &Saved, permit: &Permit) -> Result<(), Fault> {
        let api = choose(&self.clusters, saved.entry.target.as_deref())?
            .1
            .clone()
            .api()
            .ok_or_else(|| Fault::Failed("the target is no real cluster".into()))?;
        undo::undo(&api, &saved.images::<Vec<undo::Image>>()?, permit).await
    }

    async fn examine(&self, context: &Arc<Context>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for api in self.apis() {
            let question = serde_json::json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}}});
            let (health, text) = match api.get(api::Call::self_review("authorization", "AccessReview", &question), context).await {
                Ok(review) if review.pointer("/status/allowed") == Some(&true.into()) => (Health::Warning, "logs in as a cluster admin: more rights than an agent needs. Use a service account bound to `view` or `edit` in its namespaces".into()),
                Ok(_) => (Health::Fine, format!("logs in; the usual namespace is {}", api.usual_namespace())),
                Err(fault) => (Health::Broken, fault.to_string()),
            };
            findings.push(Finding::new(
                health,
                format!("kubernetes.{}", api.name),
                text,
            ));
        }
        findings
    }
}

/// A command whose manifests are yet to be put in.
struct Parsed {
    kube: Kube,
    target: String,
    cluster: Arc<dyn Cluster>,
    command: Command,
    is_piped: bool,
}

impl Parsed {
    fn plan(&self, given: Vec<Subject>) -> Result<(Vec<Effect>, Box<dyn Action>), Fault> {
        let (name, cluster) = (&self.target, &self.cluster);
        let request = Request::new(self.command.clone(), given).map_err(Fault::Invalid)?;
        format::Format::of(&request.command)?;
        let inner = match request.command.name {
            "exec" if request.command.inner.is_empty() => {
                return Err(Fault::Invalid("`exec` needs a command after `--`".into()));
            }
            "exec" => {
                shell::classify_words(
                    &request.command.inner,
                    shell::Options {
                        target: name,
                        judge_sudo: false,
                        programs: &super::ssh::site_programs(&self.kube.policy),
                    },
                )
                .effects
            }
            _ => Vec::new(),
        };
        let (api, usual) = (cluster.clone().api(), KubernetesTarget::default());
        let settings = self.kube.policy.kubernetes.get(name).unwrap_or(&usual);
        let mut effects = request.assumed_effects(
            Some(name),
            Some(api.as_ref().map_or("default", |api| api.usual_namespace())),
        );
        judge_exec(settings, &mut effects, &inner);
        // Only discovery knows whether an unfamiliar kind lives in a namespace.
        if request.command.value("namespace").is_some()
            || effects
                .iter()
                .all(|effect| !matches!(effect.resource, Resource::Object { group: None, .. }))
        {
            limit_namespaces(settings, &mut effects);
        }
        Ok((
            effects,
            cluster.clone().action(Order {
                request,
                inner,
                is_piped: self.is_piped,
            }),
        ))
    }
}

/// A command with `-k`, whose objects are known only once kustomize has run.
struct Kustomized {
    call: Parsed,
    source: Kustomization,
    built: Option<Box<dyn Action>>,
}

fn unbuilt() -> Fault {
    Fault::Failed("the kustomization was not built".into())
}

#[async_trait]
impl Action for Kustomized {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let (assumed, action) = self.call.plan(
            self.source
                .clone()
                .build(&*self.call.kube.sandbox, context)
                .await?,
        )?;
        *effects = assumed;
        self.built.insert(action).resolve(effects, context).await
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        self.built
            .as_mut()
            .ok_or_else(unbuilt)?
            .preview(context)
            .await
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        self.built.ok_or_else(unbuilt)?.commit(permit).await
    }
}
