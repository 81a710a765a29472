//! `logs`, `exec` and `top`.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::api::Call;
use super::kind::Scope;
use super::live::Live;
use super::object::{items, quantity, seconds, selector, table, text};
use crate::effect::ALL;
use crate::gate::Permit;
use crate::gate::TargetError;
use crate::gate::{Context, Fault, Output};
use crate::tools::capture::{Capture, mask_output, report};

const USUAL_LINES: &str = "1000";
const LOG_BYTES: usize = 8_000_000;
const EXEC_TIME: Duration = Duration::from_secs(60);

fn usual_container(pod: &Value) -> &str {
    Some(text(
        pod,
        "/metadata/annotations/kubectl.kubernetes.io~1default-container",
    ))
    .filter(|name| !name.is_empty())
    .unwrap_or(text(pod, "/spec/containers/0/name"))
}

async fn drain(stream: Option<impl AsyncRead + Unpin>, capture: &mut Capture) {
    let (Some(mut stream), mut buffer) = (stream, vec![0; 16_384]) else {
        return;
    };
    while let Ok(length @ 1..) = stream.read(&mut buffer).await {
        capture.push(buffer.split_at(length).0);
    }
}

impl Live {
    /// Turns `deployment/api` or a selector into the pods that it stands for.
    pub async fn find_pods(&mut self, context: &Context) -> Result<(), Fault> {
        let (scope, pods) = (
            self.first_scope()?.clone(),
            self.api.kind("pods", context).await?,
        );
        let mut found = self.api.list(&scope, 20, context).await?;
        if let Some(workload) = found.first().filter(|_| !scope.kind.is("pods")) {
            let labels = selector(workload).ok_or_else(|| {
                Fault::Invalid(format!("{} selects no pods; name a pod", scope.label()))
            })?;
            let mut all = self
                .api
                .list(
                    &Scope {
                        labels: Some(labels),
                        ..pods.scope(&scope.namespace, None)
                    },
                    2000,
                    context,
                )
                .await?;
            all.sort_by_key(|pod| {
                (
                    text(pod, "/status/phase") != "Running",
                    text(pod, "/metadata/name").to_owned(),
                )
            });
            found = all.into_iter().take(1).collect();
        }
        if found.is_empty() {
            return Err(Fault::Failed(format!(
                "No pods found for {} in {}.",
                scope.label(),
                scope.namespace
            )));
        }
        self.scopes = found.iter().map(|pod| pods.scope_of(pod)).collect();
        self.pods = found;
        Ok(())
    }

    pub async fn logs(&self, context: &Context) -> Result<String, Fault> {
        let (command, mut capture) = (self.command(), Capture::new(self.room(context)));
        let lines = command
            .value("tail")
            .unwrap_or(if command.value("selector").is_some() {
                "10"
            } else if self.is_piped {
                "-1"
            } else {
                USUAL_LINES
            });
        let mut may_have_more = false;
        for (scope, pod) in self.scopes.iter().zip(&self.pods) {
            let all = items(pod, "/spec/initContainers")
                .iter()
                .chain(items(pod, "/spec/containers"))
                .map(|container| text(container, "/name"));
            let named = command
                .value("container")
                .or(command.operands.get(1).map(String::as_str))
                .unwrap_or(usual_container(pod));
            for container in if command.is_on("all-containers") {
                all.collect()
            } else {
                vec![named]
            } {
                let call = Call::get(format!("{}/log", scope.path()))
                    .accepting("*/*")
                    .with("container", Some(container))
                    .with(
                        "tailLines",
                        Some(lines).filter(|lines| !lines.starts_with('-')),
                    );
                let call = call
                    .with("previous", command.value("previous"))
                    .with("timestamps", command.value("timestamps"))
                    .with("sinceTime", command.value("since-time"))
                    .with(
                        "sinceSeconds",
                        command.value("since").map(seconds).transpose()?,
                    );
                let limit = command
                    .value("limit-bytes")
                    .and_then(|bytes| bytes.parse().ok())
                    .unwrap_or(LOG_BYTES)
                    .min(LOG_BYTES);
                let answer = self
                    .api
                    .send(call.with("limitBytes", Some(limit)), context)
                    .await?;
                answer.check()?;
                may_have_more |= answer.bytes.len() >= LOG_BYTES
                    || (command.value("tail").is_none()
                        && !self.is_piped
                        && memchr::memchr_iter(b'\n', &answer.bytes).count() >= 1000);
                let prefix = if command.is_on("prefix") {
                    format!("[{}/{container}] ", scope.label())
                } else {
                    String::new()
                };
                for part in answer
                    .bytes
                    .split_inclusive(|byte| *byte == b'\n')
                    .flat_map(|line| [prefix.as_bytes(), line])
                {
                    capture.push(part);
                }
            }
        }
        let shown = capture.show(self.room(context), &|text| {
            mask_output(text, context.guard.redactor())
        });
        Ok(if may_have_more {
            format!("[only part of the log; choose it with --tail or --since]\n{shown}")
        } else {
            shown
        })
    }

    pub async fn exec(&self, changes: bool, permit: &Permit) -> Result<Output, Fault> {
        if changes {
            permit.demand_change()?;
        }
        let context = &permit.context;
        let (scope, command) = (self.first_scope()?, self.command());
        let container = command
            .value("container")
            .or(self.pods.first().map(usual_container))
            .unwrap_or_default();
        let pods: kube::Api<Pod> =
            kube::Api::namespaced(self.api.session().await?.0, &scope.namespace);
        let parameters = AttachParams::default()
            .container(container)
            .stdin(false)
            .stdout(true)
            .stderr(true);
        let (mut stdout, mut stderr) = (
            Capture::new(self.room(context)),
            Capture::new(self.room(context)),
        );
        let work = async {
            let mut process = pods
                .exec(
                    scope.name.as_deref().unwrap_or_default(),
                    command.inner.clone(),
                    &parameters,
                )
                .await?;
            let status = process.take_status();
            futures_util::join!(
                drain(process.stdout(), &mut stdout),
                drain(process.stderr(), &mut stderr)
            );
            Ok::<_, kube::Error>(
                futures_util::future::OptionFuture::from(status)
                    .await
                    .flatten(),
            )
        };
        let ended = context
            .stop
            .run_until_cancelled(tokio::time::timeout(EXEC_TIME, work))
            .await;
        let show = |ending: &str| {
            report(&stdout, &stderr, ending, self.room(context), &|text| {
                mask_output(text, context.guard.redactor())
            })
        };
        match ended {
            Some(Ok(Err(error))) => Err(Fault::Failed(format!(
                "cannot exec in {}: {}. Check that the pod is running",
                scope.label(),
                crate::tools::cause(&error)
            ))),
            Some(Ok(Ok(Some(status)))) => {
                let status = serde_json::to_value(status)?;
                let code = items(&status, "/details/causes")
                    .iter()
                    .find(|cause| text(cause, "/reason") == "ExitCode")
                    .map(|cause| text(cause, "/message"));
                let succeeded = text(&status, "/status") == "Success";
                let ending = code.or(succeeded.then_some("0")).map_or_else(
                    || text(&status, "/message").to_owned(),
                    |code| format!("exit status {code}"),
                );
                Ok(Output {
                    text: show(&ending),
                    masked: true,
                    failed: !succeeded && (changes || code.is_none()),
                    ..Output::default()
                })
            }
            _ => {
                let text = show(
                    "no exit status within 60 seconds or before the call was stopped; the command may still be running",
                );
                if changes {
                    Err(Fault::Unknown(text))
                } else {
                    context.check_stop().and(Err(Fault::Failed(text)))
                }
            }
        }
    }

    pub async fn top(&self, context: &Context) -> Result<String, Fault> {
        let (scope, command) = (self.first_scope()?, self.command());
        if !scope.kind.is("pods") && !scope.kind.is("nodes") {
            return Err(Fault::Invalid("`top` takes pods or nodes".into()));
        }
        let mut measured = scope.clone();
        (measured.kind.group, measured.kind.version) = ("metrics.k8s.io".into(), "v1beta1".into());
        let metrics =
            self.api
                .list(&measured, 10_000, context)
                .await
                .map_err(|fault| match fault {
                    Fault::Target(TargetError::HttpStatus(404), _)
                        if scope.name.is_none() || self.api.lacks_group("metrics.k8s.io") =>
                    {
                        Fault::Failed(
                            "Metrics API not available; the cluster needs metrics-server".into(),
                        )
                    }
                    other => other,
                })?;
        let nodes = if scope.kind.is("nodes") {
            self.api.list(scope, 10_000, context).await?
        } else {
            Vec::new()
        };
        let used = |part: &Value, what: &str| {
            quantity(text(part, &format!("/usage/{what}"))).unwrap_or(0.0)
        };
        let mut rows: Vec<(f64, Vec<String>)> = Vec::new();
        for object in &metrics {
            let (name, containers) = (
                text(object, "/metadata/name"),
                if nodes.is_empty() {
                    items(object, "/containers")
                } else {
                    std::slice::from_ref(object)
                },
            );
            for parts in containers.chunks(if command.is_on("containers") {
                1
            } else {
                containers.len().max(1)
            }) {
                let (cpu, memory) = (
                    parts.iter().map(|part| used(part, "cpu")).sum::<f64>(),
                    parts.iter().map(|part| used(part, "memory")).sum::<f64>(),
                );
                let node = nodes
                    .iter()
                    .find(|node| text(node, "/metadata/name") == name);
                let share = |amount: f64, what: &str| {
                    node.map(|node| {
                        quantity(text(node, &format!("/status/allocatable/{what}")))
                            .map_or("<unknown>".into(), |all| {
                                format!("{}%", (amount * 100.0 / all) as u64)
                            })
                    })
                };
                let container = parts
                    .first()
                    .filter(|_| command.is_on("containers"))
                    .map(|part| text(part, "/name").to_owned());
                let row = [
                    (scope.namespace == ALL)
                        .then(|| text(object, "/metadata/namespace").to_owned()),
                    Some(name.into()),
                    container,
                    Some(format!("{}m", (cpu * 1000.0 - 1e-6).ceil().abs())),
                    share(cpu, "cpu"),
                    Some(format!("{}Mi", memory as u64 >> 20)),
                    share(memory, "memory"),
                ];
                rows.push((
                    command
                        .value("sort-by")
                        .map_or(0.0, |by| if by == "cpu" { cpu } else { memory }),
                    row.into_iter().flatten().collect(),
                ));
            }
        }
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let names = format!(
            "{}{}",
            if scope.namespace == ALL {
                "NAMESPACE,"
            } else {
                ""
            },
            if command.is_on("containers") {
                "POD,NAME"
            } else {
                "NAME"
            }
        );
        let header = if nodes.is_empty() {
            format!("{names},CPU(cores),MEMORY(bytes)")
        } else {
            "NAME,CPU(cores),CPU(%),MEMORY(bytes),MEMORY(%)".into()
        };
        Ok(if rows.is_empty() {
            "No resources found".into()
        } else {
            table(
                (!command.is_on("no-headers")).then_some(&header),
                rows.into_iter().map(|(_, row)| row),
            )
        })
    }
}
