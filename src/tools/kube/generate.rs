//! The objects that `create KIND`, `expose` and `autoscale` make from their flags.

use serde_json::{Map, Value, json};

use super::api::Call;
use super::edits::{invalid, pod_spec};
use super::kind::Scope;
use super::live::Live;
use super::object::{items, text};
use super::planned::{Change, Edit};
use super::three_way::without_nulls;
use crate::gate::{Context, Fault};

impl Live {
    /// The object that `create KIND NAME` makes.
    pub async fn generate(&self, scope: &Scope, context: &Context) -> Result<Value, Fault> {
        let (command, name) = (self.command(), scope.name.as_deref().unwrap_or_default());
        let literals = |encode: fn(&str) -> String| {
            let pair = |literal: &str| {
                literal
                    .split_once('=')
                    .map(|(key, value)| (key.to_owned(), Value::from(encode(value))))
                    .map_or_else(|| invalid("--from-literal takes key=value"), Ok)
            };
            command
                .values("from-literal")
                .map(pair)
                .collect::<Result<Map<_, _>, _>>()
        };
        let container = |own_name: Option<&str>| {
            let [image] = command.values("image").collect::<Vec<_>>()[..] else {
                return invalid("give one --image");
            };
            let from_image = image
                .rsplit('/')
                .next()
                .and_then(|last| last.split([':', '@']).next())
                .unwrap_or_default()
                .replace(['_', '.'], "-");
            let ports = self
                .whole_number("port")?
                .map(|port| json!([{"containerPort": port}]));
            Ok(
                json!({"name": own_name.unwrap_or(&from_image), "image": image, "command": Some(&command.inner).filter(|words| !words.is_empty()), "ports": ports}),
            )
        };
        let mut object = json!({"apiVersion": scope.kind.api_version(), "kind": scope.kind.name, "metadata": {"name": name}});
        let more = match (
            command.name,
            command.value("from").map(|from| from.split_once('/')),
        ) {
            ("create configmap", _) => json!({"data": literals(str::to_owned)?}),
            ("create secret generic", _) => {
                json!({"type": command.value("type"), "data": literals(|value| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, value))?})
            }
            ("create deployment", _) => {
                let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container(None)?]}});
                json!({"metadata": {"labels": {"app": name}}, "spec": {"replicas": self.whole_number("replicas")?.unwrap_or(1), "selector": {"matchLabels": {"app": name}}, "template": template}})
            }
            ("create job", None) => {
                json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container(Some(name))?]}}}})
            }
            ("create job", Some(Some(("cronjob" | "cj" | "cronjobs", source)))) => {
                let source = self
                    .api
                    .kind("cronjobs", context)
                    .await?
                    .scope(&scope.namespace, Some(source));
                if !self.may_read(&source, context) {
                    return invalid(format!("the policy guards {}", source.label()));
                }
                let source = self.api.get(Call::get(source.path()), context).await?;
                let template = |path: &str| source.pointer(&format!("/spec/jobTemplate/{path}"));
                let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": text(&source, "/metadata/name"), "uid": text(&source, "/metadata/uid"), "controller": true});
                json_patch::merge(
                    &mut object,
                    &json!({"metadata": {"annotations": {"cronjob.kubernetes.io/instantiate": "manual"}}}),
                );
                let annotations = template("metadata/annotations")
                    .cloned()
                    .unwrap_or(json!({}));
                json!({"metadata": {"labels": template("metadata/labels"), "annotations": annotations, "ownerReferences": [owner]}, "spec": template("spec")})
            }
            ("create job", _) => return invalid("--from takes cronjob/NAME"),
            _ => json!({}),
        };
        json_patch::merge(&mut object, &more);
        Ok(object)
    }

    /// The Service or autoscaler for an object.
    pub async fn made_for(
        &self,
        kind: &str,
        source: &Scope,
        object: &Value,
        context: &Context,
    ) -> Result<Change, Fault> {
        let name = self
            .command()
            .value("name")
            .unwrap_or(text(object, "/metadata/name"));
        crate::classify::kubectl::check_name(name).map_err(Fault::Invalid)?;
        let scope = self
            .api
            .kind(kind, context)
            .await?
            .scope(&source.namespace, Some(name));
        let (mut made, word) = if kind == "services" {
            (self.service(source, object)?, "exposed")
        } else {
            (self.autoscaler(source)?, "autoscaled")
        };
        json_patch::merge(
            &mut made,
            &json!({"apiVersion": scope.kind.api_version(), "kind": scope.kind.name, "metadata": {"name": name}}),
        );
        Ok(Change::new(
            scope,
            None,
            Edit::Create(without_nulls(&made)),
            word,
        ))
    }

    fn labels_in(&self, flag: &str) -> Result<Option<Value>, Fault> {
        let pair = |pair: &str| {
            pair.split_once('=').map_or_else(
                || invalid(format!("--{flag} takes key=value pairs")),
                |(key, value)| Ok((key.to_owned(), Value::from(value))),
            )
        };
        self.command()
            .value(flag)
            .map(|list| list.split(',').map(pair).collect())
            .transpose()
    }

    fn service(&self, source: &Scope, object: &Value) -> Result<Value, Fault> {
        let command = self.command();
        let selector = match source.kind.plural.as_str() {
            "pods" => object.pointer("/metadata/labels"),
            "services" | "replicationcontrollers" => object.pointer("/spec/selector"),
            "deployments" | "replicasets" => object
                .pointer("/spec/selector/matchLabels")
                .filter(|_| items(object, "/spec/selector/matchExpressions").is_empty()),
            _ => {
                return invalid(format!(
                    "{} cannot be exposed; name a pod, service, deployment or replicaset",
                    source.label()
                ));
            }
        };
        let Some(selector) = self.labels_in("selector")?.or(selector.cloned()) else {
            return invalid(format!(
                "{} has no plain labels to select its pods by; add --selector",
                source.label()
            ));
        };
        let known: Vec<(Option<i64>, &str)> = match pod_spec(object) {
            Ok(path) => items(object, &format!("{path}/containers"))
                .iter()
                .flat_map(|container| items(container, "/ports"))
                .collect(),
            Err(_) => Vec::from_iter(items(object, "/spec/ports")),
        }
        .into_iter()
        .map(|port| {
            (
                port.get("containerPort")
                    .or(port.get("port"))
                    .and_then(Value::as_i64),
                text(port, "/protocol"),
            )
        })
        .collect();
        let chosen = match self.whole_number("port")? {
            Some(port) => vec![(
                Some(port),
                known
                    .iter()
                    .find(|(own, _)| *own == Some(port))
                    .map_or("TCP", |(_, protocol)| protocol),
            )],
            None if known.is_empty() && command.value("cluster-ip") != Some("None") => {
                return invalid(format!("{} names no port; add --port", source.label()));
            }
            None => known,
        };
        let target = command
            .value("target-port")
            .map(|port| port.parse::<i64>().map_or(Value::from(port), Value::from));
        let port = |(index, (port, protocol)): (usize, &(Option<i64>, &str))| {
            let name = (chosen.len() > 1).then(|| format!("port-{}", index + 1));
            json!({"name": name, "port": port, "protocol": command.value("protocol").unwrap_or(protocol), "targetPort": target.clone().unwrap_or(json!(port))})
        };
        let ports: Vec<Value> = chosen.iter().enumerate().map(port).collect();
        Ok(json!({
            "metadata": {"labels": self.labels_in("labels")?.or(object.pointer("/metadata/labels").cloned())},
            "spec": {"selector": selector, "ports": ports, "type": command.value("type"), "clusterIP": command.value("cluster-ip"), "sessionAffinity": command.value("session-affinity")},
        }))
    }

    fn autoscaler(&self, source: &Scope) -> Result<Value, Fault> {
        let (command, mut metrics) = (self.command(), Vec::new());
        let Some(most) = self.whole_number("max")? else {
            return invalid("`autoscale` needs --max");
        };
        if !source.kind.is_custom()
            && ![
                "deployments",
                "replicasets",
                "statefulsets",
                "replicationcontrollers",
            ]
            .contains(&source.kind.plural.as_str())
        {
            return invalid(format!("{} cannot be scaled", source.label()));
        }
        let cpu = self
            .whole_number("cpu-percent")?
            .map(|percent| format!("{percent}%"))
            .or(command.value("cpu").map(Into::into));
        for (name, amount, unit) in [
            ("cpu", cpu.as_deref(), "m"),
            ("memory", command.value("memory"), "Mi"),
        ] {
            let Some(amount) = amount else { continue };
            let target = match amount.strip_suffix('%').map(str::parse::<i64>) {
                Some(Ok(percent)) => json!({"type": "Utilization", "averageUtilization": percent}),
                Some(Err(_)) => {
                    return invalid(format!("--{name} takes a share such as 70%, or an amount"));
                }
                None => {
                    json!({"type": "AverageValue", "averageValue": format!("{amount}{}", if amount.parse::<f64>().is_ok() { unit } else { "" })})
                }
            };
            metrics.push(json!({"type": "Resource", "resource": {"name": name, "target": target}}));
        }
        let target = json!({"apiVersion": source.kind.api_version(), "kind": source.kind.name, "name": source.name});
        Ok(
            json!({"spec": {"scaleTargetRef": target, "minReplicas": self.whole_number("min")?.filter(|least| *least > 0), "maxReplicas": most, "metrics": metrics}}),
        )
    }
}
