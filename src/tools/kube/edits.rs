//! What each changing verb asks of one object.

use super::api::{JSON_PATCH, MERGE, STRATEGIC};
use serde_json::{Map, Value, json};

use super::kind::Scope;
use super::live::Live;
use super::object::{items, number, text};
use super::planned::Edit;
use crate::gate::{Context, Fault};

pub fn invalid<T>(text: impl Into<String>) -> Result<T, Fault> {
    Err(Fault::Invalid(text.into()))
}

/// `value` at a path of keys.
fn nested(path: &str, value: Value) -> Value {
    path.rsplit('/')
        .filter(|key| !key.is_empty())
        .fold(value, |inner, key| json!({key: inner}))
}

pub fn pod_spec(object: &Value) -> Result<&'static str, Fault> {
    let found = [
        "/spec/template/spec",
        "/spec/jobTemplate/spec/template/spec",
        "/spec",
    ]
    .into_iter()
    .find(|path| object.pointer(&format!("{path}/containers")).is_some());
    found.map_or_else(
        || invalid(format!("a {} has no containers", text(object, "/kind"))),
        Ok,
    )
}

/// `key=value` sets and `key-` removes.
fn setting(word: &str) -> (&str, Option<&str>) {
    word.split_once('=').map_or(
        (word.strip_suffix('-').unwrap_or(word), None),
        |(key, value)| (key, Some(value)),
    )
}

impl Live {
    pub fn whole_number(&self, flag: &str) -> Result<Option<i64>, Fault> {
        self.command()
            .value(flag)
            .map(|given| {
                given
                    .parse()
                    .or_else(|_| invalid(format!("--{flag} takes a whole number")))
            })
            .transpose()
    }

    pub fn delete_options(&self) -> Result<Value, Fault> {
        let command = self.command();
        let grace = self
            .whole_number("grace-period")?
            .filter(|seconds| *seconds >= 0)
            .or(command.is_on("now").then_some(1));
        // As in kubectl, only --force skips the grace period altogether.
        let grace = if command.is_on("force") && command.name == "delete" {
            Some(grace.unwrap_or(0))
        } else {
            grace.map(|seconds| seconds.max(1))
        };
        let policy = match command.value("cascade") {
            None | Some("true" | "background") => "Background",
            Some("false" | "orphan") => "Orphan",
            Some("foreground") => "Foreground",
            Some(_) => return invalid("--cascade takes background, foreground or orphan"),
        };
        Ok(json!({"gracePeriodSeconds": grace, "propagationPolicy": policy}))
    }

    /// The edit of an object that exists, and kubectl's word for it.
    pub async fn edit(
        &self,
        scope: &Scope,
        object: &Value,
        context: &Context,
    ) -> Result<(Edit, &'static str), Fault> {
        let (command, settings) = (self.command(), &self.request.settings);
        let merge = |path: &str, value: Value| Edit::Patch(MERGE, nested(path, value), "");
        if ["label", "annotate", "set image", "taint"].contains(&command.name)
            && settings.is_empty()
        {
            return invalid(format!(
                "`{}` needs at least one key=value, or key- to remove one",
                command.name
            ));
        }
        if command.name.starts_with("rollout")
            && !["deployments", "daemonsets", "statefulsets"]
                .iter()
                .any(|kind| scope.kind.is(kind))
        {
            return invalid(format!(
                "{} has no rollouts; name a deployment, daemonset or statefulset",
                scope.label()
            ));
        }
        if ["cordon", "uncordon", "drain", "taint"].contains(&command.name)
            && !scope.kind.is("nodes")
        {
            return invalid(format!("`{}` takes nodes", command.name));
        }
        Ok(match command.name {
            "delete" => (Edit::Delete(self.delete_options()?), "deleted"),
            "cordon" | "drain" => (merge("/spec/unschedulable", true.into()), "cordoned"),
            "uncordon" => (merge("/spec/unschedulable", Value::Null), "uncordoned"),
            "rollout pause" | "rollout resume" if !scope.kind.is("deployments") => {
                return invalid("only a deployment can be paused");
            }
            "rollout pause" => (merge("/spec/paused", true.into()), "paused"),
            "rollout resume" => (merge("/spec/paused", Value::Null), "resumed"),
            "rollout restart" | "rollout undo"
                if object.pointer("/spec/paused") == Some(&true.into()) =>
            {
                return invalid(format!(
                    "{} is paused; use `rollout resume` first",
                    scope.label()
                ));
            }
            "rollout restart" => (
                merge(
                    "/spec/template/metadata/annotations",
                    json!({"kubectl.kubernetes.io/restartedAt": format!("{:.0}", jiff::Timestamp::now())}),
                ),
                "restarted",
            ),
            "rollout undo" => {
                let (revisions, wanted) = (
                    self.revisions(object, context).await?,
                    self.whole_number("to-revision")?
                        .filter(|wanted| *wanted != 0),
                );
                let found = wanted.map_or(revisions.iter().nth_back(1), |wanted| {
                    revisions.iter().find(|revision| revision.number == wanted)
                });
                let Some(found) = found else {
                    return invalid(
                        "there is no such earlier revision; `rollout history` lists them",
                    );
                };
                (
                    Edit::Patch(
                        JSON_PATCH,
                        json!([{"op": "replace", "path": "/spec/template", "value": found.template}]),
                        "",
                    ),
                    "rolled back",
                )
            }
            "scale" => {
                let Some(replicas) = self
                    .whole_number("replicas")?
                    .filter(|replicas| *replicas >= 0)
                else {
                    return invalid("`scale` needs --replicas=N");
                };
                if self
                    .whole_number("current-replicas")?
                    .is_some_and(|expected| expected != number(object, "/spec/replicas"))
                {
                    return invalid(format!(
                        "{} has {} replicas, not the --current-replicas",
                        scope.label(),
                        number(object, "/spec/replicas")
                    ));
                }
                if !scope.kind.is_custom() && object.pointer("/spec/replicas").is_none() {
                    return invalid(format!("{} cannot be scaled", scope.label()));
                }
                (
                    Edit::Patch(MERGE, nested("/spec/replicas", replicas.into()), "/scale"),
                    "scaled",
                )
            }
            "label" | "annotate" => {
                let (path, word) = if command.name == "label" {
                    ("/metadata/labels", "labeled")
                } else {
                    ("/metadata/annotations", "annotated")
                };
                let mut fields = Map::new();
                for (key, value) in settings.iter().map(|word| setting(word)) {
                    if !command.is_on("overwrite")
                        && object
                            .pointer(path)
                            .and_then(|all| all.get(key)?.as_str())
                            .zip(value)
                            .is_some_and(|(old, new)| old != new)
                    {
                        return invalid(format!(
                            "'{key}' already has a value on {}; add --overwrite",
                            scope.label()
                        ));
                    }
                    fields.insert(key.into(), value.into());
                }
                (merge(path, fields.into()), word)
            }
            "patch" => (self.patch(scope)?, "patched"),
            "taint" => (
                merge("/spec/taints", self.taints(object)?.into()),
                "tainted",
            ),
            "set image" => (self.set_image(object)?, "image updated"),
            "set env" => (self.set_env(object)?, "env updated"),
            "set resources" => (self.set_resources(object)?, "resource requirements updated"),
            other => return invalid(format!("`{other}` changes no object")),
        })
    }

    fn patch(&self, scope: &Scope) -> Result<Edit, Fault> {
        let Some(given) = self.command().value("patch") else {
            return invalid("`patch` needs -p with the patch");
        };
        let body: Value =
            serde_saphyr::from_str_with_options(given, crate::classify::kubectl::yaml_options())
                .or_else(|_| invalid("the patch is not valid JSON or YAML"))?;
        // The other operations could copy or probe a value that is masked.
        if scope.kind.is("secrets")
            && items(&body, "")
                .iter()
                .any(|step| !["add", "replace", "remove"].contains(&text(step, "/op")))
        {
            return invalid("a JSON patch of a Secret may only add, replace and remove");
        }
        match self.command().value("type").unwrap_or("strategic") {
            "json" if body.is_array() => Ok(Edit::Patch(JSON_PATCH, body, "")),
            "merge" if body.is_object() => Ok(Edit::Patch(MERGE, body, "")),
            "strategic" if scope.kind.is_custom() => {
                invalid("a custom resource takes no strategic patch; add --type merge")
            }
            "strategic" if body.is_object() => Ok(Edit::Patch(STRATEGIC, body, "")),
            _ => invalid("--type takes strategic or merge with an object, or json with a list"),
        }
    }

    fn taints(&self, node: &Value) -> Result<Vec<Value>, Fault> {
        let mut taints = items(node, "/spec/taints").to_vec();
        for word in &self.request.settings {
            let spec = word.strip_suffix('-').unwrap_or(word);
            let (pair, effect) = spec.split_once(':').unwrap_or((spec, ""));
            let ((key, value), before) = (pair.split_once('=').unwrap_or((pair, "")), taints.len());
            taints.retain(|taint| {
                text(taint, "/key") != key
                    || !(effect.is_empty() || text(taint, "/effect") == effect)
            });
            match (word.ends_with('-'), taints.len() < before) {
                (true, true) => {}
                (true, false) => return invalid(format!("the node has no taint `{spec}`")),
                (false, true) if !self.command().is_on("overwrite") => {
                    return invalid(format!(
                        "the node has the taint `{key}` already; add --overwrite"
                    ));
                }
                (false, _) => {
                    taints.insert(0, json!({"key": key, "value": value, "effect": effect}))
                }
            }
        }
        Ok(taints)
    }

    fn set_image(&self, object: &Value) -> Result<Edit, Fault> {
        let (path, mut steps) = (pod_spec(object)?, Vec::new());
        for (wanted, image) in self.request.settings.iter().map(|word| setting(word)) {
            let before = steps.len();
            for list in ["containers", "initContainers"] {
                let chosen = items(object, &format!("{path}/{list}"))
                    .iter()
                    .enumerate()
                    .filter(|(_, container)| wanted == "*" || text(container, "/name") == wanted);
                steps.extend(chosen.map(|(index, _)| json!({"op": "replace", "path": format!("{path}/{list}/{index}/image"), "value": image})));
            }
            if steps.len() == before {
                return invalid(format!(
                    "there is no container `{wanted}`; `describe` shows their names"
                ));
            }
        }
        Ok(Edit::Patch(JSON_PATCH, steps.into(), ""))
    }

    fn set_env(&self, object: &Value) -> Result<Edit, Fault> {
        let (path, mut steps) = (pod_spec(object)?, Vec::new());
        let settings: Vec<_> = self
            .request
            .settings
            .iter()
            .map(String::as_str)
            .chain(self.command().values("env"))
            .map(setting)
            .collect();
        for (index, container) in items(object, &format!("{path}/containers"))
            .iter()
            .enumerate()
        {
            let mut variables = items(container, "/env").to_vec();
            for (name, value) in &settings {
                let at = variables
                    .iter()
                    .position(|variable| text(variable, "/name") == *name);
                variables.splice(
                    at.map_or(variables.len()..variables.len(), |at| at..at + 1),
                    value.map(|value| json!({"name": name, "value": value})),
                );
            }
            let is_chosen = crate::effect::name_matches(
                self.command().value("containers").unwrap_or("*"),
                text(container, "/name"),
            );
            steps.extend(
                is_chosen.then(
                    || json!({"op": "add", "path": format!("{path}/containers/{index}/env"), "value": variables}),
                ),
            );
        }
        if steps.is_empty() || settings.is_empty() {
            invalid("`set env` needs NAME=value or NAME-, and -c must name a container")
        } else {
            Ok(Edit::Patch(JSON_PATCH, steps.into(), ""))
        }
    }

    fn set_resources(&self, object: &Value) -> Result<Edit, Fault> {
        let (path, mut resources) = (pod_spec(object)?, Map::new());
        for flag in ["limits", "requests"] {
            let Some(list) = self.command().value(flag) else {
                continue;
            };
            let amounts: Option<Map<_, _>> = list
                .split(',')
                .map(|pair| {
                    pair.split_once('=')
                        .map(|(name, amount)| (name.into(), amount.into()))
                })
                .collect();
            let Some(amounts) = amounts else {
                return invalid(format!(
                    "--{flag} takes amounts such as cpu=200m,memory=512Mi"
                ));
            };
            resources.insert(flag.into(), amounts.into());
        }
        let (mut lists, wanted) = (
            Map::new(),
            self.command().value("containers").unwrap_or("*"),
        );
        for list in ["containers", "initContainers"] {
            let names = items(object, &format!("{path}/{list}"))
                .iter()
                .map(|container| text(container, "/name"));
            let chosen: Vec<Value> = names
                .filter(|name| crate::effect::name_matches(wanted, name))
                .map(|name| json!({"name": name, "resources": resources}))
                .collect();
            lists.extend((!chosen.is_empty()).then(|| (list.to_owned(), chosen.into())));
        }
        if resources.is_empty() || lists.is_empty() {
            return invalid(
                "`set resources` needs --limits or --requests, and -c must name a container",
            );
        }
        Ok(Edit::Patch(STRATEGIC, nested(path, lists.into()), ""))
    }
}
