//! `describe` and `events`.

use super::api::together;
use serde_json::Value;

use super::format::Format;
use super::kind::Scope;
use super::live::Live;
use super::object::{age, items, mask, number, pairs, remove, selector, table, text};
use crate::effect::ALL;
use crate::gate::{Context, Fault};

const MOST_EVENTS: usize = 300;

fn last_seen(event: &Value) -> &str {
    [
        "/series/lastObservedTime",
        "/lastTimestamp",
        "/eventTime",
        "/metadata/creationTimestamp",
    ]
    .iter()
    .map(|path| text(event, path))
    .find(|time| !time.is_empty())
    .unwrap_or_default()
}

fn event_row(event: &Value) -> Vec<String> {
    let (count, first) = (
        number(event, "/count").max(number(event, "/series/count")),
        Some(text(event, "/firstTimestamp"))
            .filter(|time| !time.is_empty())
            .unwrap_or(text(event, "/eventTime")),
    );
    let when = if count > 1 {
        format!("{} (x{count} over {})", age(last_seen(event)), age(first))
    } else {
        age(last_seen(event))
    };
    let object = format!(
        "{}/{}",
        text(event, "/involvedObject/kind"),
        text(event, "/involvedObject/name")
    );
    vec![
        when,
        text(event, "/type").into(),
        text(event, "/reason").into(),
        object,
        text(event, "/message").trim().replace('\n', " "),
    ]
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

impl Live {
    /// The latest events, oldest first, and whether there were more.
    async fn latest_events(
        &self,
        scope: &Scope,
        wanted: impl Fn(&Value) -> bool,
        context: &Context,
    ) -> Result<(Vec<Value>, bool), Fault> {
        let (mut events, mut more) = (Vec::new(), false);
        let most = if self.is_piped { 100_000 } else { MOST_EVENTS };
        let mut trim = |events: &mut Vec<Value>| {
            events.sort_by(|a, b| last_seen(a).cmp(last_seen(b)));
            more |= events.drain(..events.len().saturating_sub(most)).count() > 0;
        };
        let listed = self.api.each(scope, context, |event| {
            events.extend(wanted(&event).then_some(event));
            if events.len() > 2 * most {
                trim(&mut events);
            }
            true
        });
        listed.await?;
        trim(&mut events);
        Ok((events, more))
    }

    pub async fn events(&self, context: &Context) -> Result<String, Fault> {
        let (command, mut scope) = (self.command(), self.first_scope()?.clone());
        if let Some(object) = command.value("for") {
            let (kind, name) = object
                .split_once('/')
                .ok_or_else(|| Fault::Invalid("--for takes kind/name".into()))?;
            scope.fields = Some(format!(
                "involvedObject.kind={},involvedObject.name={name}",
                self.api.kind(kind, context).await?.name
            ));
        }
        let wanted = |event: &Value| {
            command.value("types").is_none_or(|types| {
                types
                    .split(',')
                    .any(|wanted| wanted.eq_ignore_ascii_case(text(event, "/type")))
            })
        };
        let (events, more) = self.latest_events(&scope, wanted, context).await?;
        let everywhere = scope.namespace == ALL;
        let row = |event: &Value| {
            everywhere
                .then(|| text(event, "/metadata/namespace").to_owned())
                .into_iter()
                .chain(event_row(event))
                .collect()
        };
        let header = format!(
            "{}LAST SEEN,TYPE,REASON,OBJECT,MESSAGE",
            if everywhere { "NAMESPACE," } else { "" }
        );
        let text = match Format::of(command)? {
            Format::Table { .. } if events.is_empty() => {
                if everywhere {
                    "No events found.".into()
                } else {
                    format!("No events found in {} namespace.", scope.namespace)
                }
            }
            Format::Table { .. } => table(
                (!command.is_on("no-headers")).then_some(&header),
                events.iter().map(row),
            ),
            format => format.print(events, false, command, self.room(context))?,
        };
        Ok(if more {
            format!("[only the latest events; narrow it with --for or --types]\n{text}")
        } else {
            text
        })
    }

    pub async fn describe(&self, context: &Context) -> Result<String, Fault> {
        let mut parts: Vec<String> = Vec::new();
        for scope in &self.scopes {
            let mut objects = Vec::new();
            let listed = self.api.each(scope, context, |object| {
                objects.push(object);
                objects.len() <= if self.is_piped { 2000 } else { 30 }
            });
            let more = listed.await?;
            for part in together(
                objects
                    .into_iter()
                    .map(|object| self.describe_one(scope, object, context)),
            )
            .await
            {
                parts.push(part?);
            }
            if more || parts.iter().map(String::len).sum::<usize>() > self.room(context) {
                parts.push("[more were cut; name the objects, or use -l]".into());
                break;
            }
        }
        Ok(if parts.is_empty() {
            "No resources found".into()
        } else {
            parts.join("\n\n")
        })
    }

    /// A line for each of a service's ports, with the addresses behind it.
    async fn endpoints(&self, service: &Scope, context: &Context) -> Result<Vec<String>, Fault> {
        let labels = service
            .name
            .as_ref()
            .map(|name| format!("kubernetes.io/service-name={name}"));
        let scope = Scope {
            labels,
            ..self
                .api
                .kind("endpointslices", context)
                .await?
                .scope(&service.namespace, None)
        };
        if !self.may_read(&scope, context) {
            return Ok(vec!["<hidden by the policy>".into()]);
        }
        let slices = match self.api.list(&scope, 500, context).await {
            Err(Fault::Target(_, cause)) => return Ok(vec![format!("<{cause}>")]),
            listed => listed?,
        };
        let mut ports = std::collections::BTreeMap::<_, Vec<String>>::new();
        for (slice, port) in slices
            .iter()
            .flat_map(|slice| items(slice, "/ports").iter().map(move |port| (slice, port)))
        {
            for endpoint in items(slice, "/endpoints") {
                let (address, state) = (
                    text(endpoint, "/addresses/0"),
                    endpoint.pointer("/conditions/ready"),
                );
                let address = if address.contains(':') {
                    format!("[{address}]")
                } else {
                    address.into()
                };
                let note = if state == Some(&false.into()) {
                    " (not ready)"
                } else {
                    ""
                };
                ports
                    .entry(text(port, "/name"))
                    .or_default()
                    .push(format!("{address}:{}{note}", number(port, "/port")));
            }
        }
        let line = |(name, addresses): (&&str, &Vec<String>)| {
            format!(
                "{}{}",
                addresses.join(","),
                if ports.len() > 1 {
                    format!(" for {name}")
                } else {
                    String::new()
                }
            )
        };
        Ok(if ports.is_empty() {
            vec!["<none>".into()]
        } else {
            ports.iter().map(line).collect()
        })
    }

    async fn describe_one(
        &self,
        scope: &Scope,
        object: Value,
        context: &Context,
    ) -> Result<String, Fault> {
        let size = |(key, value): (&String, &Value)| {
            format!(
                "  {key}: {} bytes\n",
                value
                    .as_str()
                    .unwrap_or_default()
                    .trim_end_matches('=')
                    .len()
                    * 3
                    / 4
            )
        };
        let sizes: Option<String> = scope.kind.is("secrets").then(|| {
            object
                .get("data")
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
                .map(size)
                .collect()
        });
        let mut object = mask(object);
        remove(
            &mut object,
            "/metadata/annotations",
            &["kubectl.kubernetes.io/last-applied-configuration"],
        );
        let own = scope.kind.scope_of(&object);
        let owners = items(&object, "/metadata/ownerReferences")
            .iter()
            .map(|owner| format!("{}/{}", text(owner, "/kind"), text(owner, "/name")))
            .collect();
        let one = |path: &str| {
            Vec::from_iter(
                Some(text(&object, path))
                    .filter(|value| !value.is_empty())
                    .map(str::to_owned),
            )
        };
        let endpoints = if scope.kind.is("services") {
            self.endpoints(&own, context).await?
        } else {
            Vec::new()
        };
        let facts: [(&str, Vec<String>); 12] = [
            ("Name", one("/metadata/name")),
            ("Namespace", one("/metadata/namespace")),
            ("Kind", one("/kind")),
            ("Status", one("/status/phase")),
            ("Node", one("/spec/nodeName")),
            (
                "IP",
                [one("/status/podIP"), one("/spec/clusterIP")].concat(),
            ),
            ("Created", one("/metadata/creationTimestamp")),
            ("Terminating", one("/metadata/deletionTimestamp")),
            ("Controlled By", owners),
            ("Labels", pairs(&object, "/metadata/labels")),
            ("Annotations", pairs(&object, "/metadata/annotations")),
            ("Endpoints", endpoints),
        ];
        let mut shown: String = facts
            .iter()
            .filter(|(_, values)| !values.is_empty())
            .map(|(title, values)| {
                format!(
                    "{:<15}{}\n",
                    format!("{title}:"),
                    values.join("\n               ")
                )
            })
            .collect();
        let (uid, labels) = (text(&object, "/metadata/uid").to_owned(), selector(&object));
        remove(
            &mut object,
            "",
            if sizes.is_some() {
                &["apiVersion", "kind", "metadata", "data"]
            } else {
                &["apiVersion", "kind", "metadata"]
            },
        );
        remove(&mut object, "/status", &["images"]);
        shown.extend(
            object
                .as_object()
                .is_some_and(|rest| !rest.is_empty())
                .then(|| super::yaml::write(&object))
                .into_iter()
                .chain(sizes.map(|sizes| format!("data:\n{sizes}"))),
        );
        let name = own.name.as_deref().unwrap_or_default();
        let pods = self.api.kind("pods", context).await?;
        let related = if scope.kind.is("nodes") {
            Some(Scope {
                fields: Some(format!("spec.nodeName={name}")),
                ..pods.scope(ALL, None)
            })
        } else {
            labels.map(|labels| Scope {
                labels: Some(labels),
                ..pods.scope(&own.namespace, None)
            })
        };
        if let Some(related) = related.filter(|related| self.may_read(related, context))
            && let Ok(pods) = self.api.list(&related, 300, context).await
        {
            let row = |pod: &Value| {
                [
                    "/metadata/namespace",
                    "/metadata/name",
                    "/status/phase",
                    "/status/podIP",
                ]
                .map(|path| text(pod, path).to_owned())
                .to_vec()
            };
            shown += &if pods.is_empty() {
                "Pods:          <none>\n".into()
            } else {
                format!(
                    "Pods:\n{}",
                    indented(&table(
                        Some("NAMESPACE,NAME,PHASE,IP"),
                        pods.iter().take(50).map(row)
                    ))
                )
            };
        }
        let events = self.api.kind("events", context).await?;
        let events = Scope {
            fields: Some(format!(
                "involvedObject.name={name},involvedObject.kind={}",
                scope.kind.name
            )),
            ..events.scope(
                if own.namespace.is_empty() {
                    "default"
                } else {
                    &own.namespace
                },
                None,
            )
        };
        if self.command().value("show-events") != Some("false") && self.may_read(&events, context) {
            shown += &match self
                .latest_events(
                    &events,
                    |event| [uid.as_str(), "", name].contains(&text(event, "/involvedObject/uid")),
                    context,
                )
                .await
            {
                Ok((events, _)) if events.is_empty() => "Events:        <none>\n".into(),
                Ok((events, _)) => format!(
                    "Events:\n{}",
                    indented(&table(
                        Some("LAST SEEN,TYPE,REASON,OBJECT,MESSAGE"),
                        events.iter().map(event_row)
                    ))
                ),
                Err(Fault::Failed(cause) | Fault::Target(_, cause)) => {
                    format!("Events:        {cause}\n")
                }
                Err(other) => return Err(other),
            };
        }
        Ok(shown)
    }
}
