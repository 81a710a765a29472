//! The kinds that a cluster serves, and listing their objects page by page.

use std::sync::Arc;

use serde_json::Value;

use super::api::{Api, Call};
use super::kind::{Kind, Scope};
use super::object::{items, text};
use crate::effect::text::suggestion;
use crate::gate::{Context, Fault};

const PAGE: usize = 250;
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";
/// Its objects are parsed one at a time.
#[derive(Default, serde::Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a serde_json::value::RawValue>>,
}

impl Api {
    pub async fn discover(&self, context: &Context) -> Result<Arc<Vec<Kind>>, Fault> {
        let ask = |path| self.get(Call::get(path).accepting(AGGREGATED), context);
        let (core, others) = futures_util::try_join!(ask("/api"), ask("/apis"))?;
        let words = |value: &Value, path: &str| {
            items(value, path)
                .iter()
                .filter_map(Value::as_str)
                .map(Into::into)
                .collect()
        };
        let mut kinds: Vec<Kind> = Vec::new();
        for group in items(&core, "/items")
            .iter()
            .chain(items(&others, "/items"))
        {
            let (name, first) = (text(group, "/metadata/name"), kinds.len());
            for (version, resource) in items(group, "/versions").iter().flat_map(|version| {
                items(version, "/resources")
                    .iter()
                    .map(move |resource| (version, resource))
            }) {
                let plural = text(resource, "/resource");
                let preferred = !kinds.iter().skip(first).any(|kind| kind.plural == plural);
                kinds.push(Kind {
                    group: name.into(),
                    version: text(version, "/version").into(),
                    name: text(resource, "/responseKind/kind").into(),
                    plural: plural.into(),
                    singular: text(resource, "/singularResource").into(),
                    short_names: words(resource, "/shortNames"),
                    categories: words(resource, "/categories"),
                    verbs: words(resource, "/verbs"),
                    namespaced: text(resource, "/scope") == "Namespaced",
                    preferred,
                });
            }
        }
        if kinds.is_empty() {
            return Err(Fault::Failed(
                "the cluster offers no aggregated discovery; halfhalt needs Kubernetes 1.27 or later".into(),
            ));
        }
        let kinds = Arc::new(kinds);
        *self.kinds.lock() = kinds.clone();
        Ok(kinds)
    }

    /// The kind that a word names, or the kinds of a category such as `all`.
    pub async fn kinds_named(&self, typed: &str, context: &Context) -> Result<Vec<Kind>, Fault> {
        let typed = typed.to_lowercase();
        let pick = |kinds: &[Kind]| match kinds.iter().find(|kind| kind.answers_to(&typed)) {
            Some(kind) => vec![kind.clone()],
            None => kinds
                .iter()
                .filter(|kind| kind.preferred && kind.categories.contains(&typed))
                .cloned()
                .collect(),
        };
        let known = pick(&self.kinds.lock().clone());
        if !known.is_empty() {
            return Ok(known);
        }
        let mut all = Box::pin(self.discover(context)).await?;
        // Discovery lags behind a new definition.
        let tries = if pick(&all).is_empty() {
            Box::pin(self.tries_for_new_kind(context)).await?
        } else {
            0
        };
        for _ in 0..tries {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            all = Box::pin(self.discover(context)).await?;
            if !pick(&all).is_empty() {
                break;
            }
        }
        let missing = || {
            Fault::Invalid(format!(
                "the server doesn't have a resource type \"{}\"{}\n`api-resources` lists them; a new CRD needs a call of its own first",
                typed.trim_end_matches('.'),
                suggestion(&typed, all.iter().map(|kind| &kind.plural))
            ))
        };
        Some(pick(&all))
            .filter(|found| !found.is_empty())
            .ok_or_else(missing)
    }

    /// How often it is worth asking discovery again.
    async fn tries_for_new_kind(&self, context: &Context) -> Result<usize, Fault> {
        let call = Call::get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
            .accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
        let Ok(definitions) = self.send(call, context).await?.json() else {
            return Ok(3);
        };
        let is_new = |definition: &Value| {
            text(definition, "/metadata/creationTimestamp")
                .parse()
                .is_ok_and(|created| jiff::Timestamp::now().duration_since(created).as_secs() < 10)
        };
        Ok(if items(&definitions, "/items").iter().any(is_new) {
            15
        } else {
            1
        })
    }

    pub async fn kind(&self, typed: &str, context: &Context) -> Result<Kind, Fault> {
        let kinds = self.kinds_named(typed, context).await?;
        kinds.into_iter().next().ok_or_else(|| {
            Fault::Invalid(format!(
                "the server doesn't have a resource type \"{typed}\""
            ))
        })
    }

    /// Hands over pages until `take` has enough. Returns whether any were left.
    pub async fn pages(
        &self,
        scope: &Scope,
        accept: &str,
        include: Option<&str>,
        context: &Context,
        mut take: impl FnMut(&[u8]) -> Result<(bool, String), Fault>,
    ) -> Result<bool, Fault> {
        let mut token = None;
        loop {
            let call = Call::get(scope.path())
                .accepting(accept)
                .with("includeObject", include);
            let call = if scope.name.is_some() {
                call
            } else {
                call.with("limit", Some(PAGE))
                    .with("continue", token)
                    .with("labelSelector", scope.labels.as_ref())
                    .with("fieldSelector", scope.fields.as_ref())
            };
            let answer = self.send(call, context).await?;
            // The kind may have been defined anew, with another version or scope.
            if answer.status == 404 && scope.kind.is_custom() {
                *self.kinds.lock() = Arc::default();
            }
            answer.check()?;
            match take(&answer.bytes)? {
                (_, next) if next.is_empty() => return Ok(false),
                (false, _) => return Ok(true),
                (true, next) => token = Some(next),
            }
        }
    }

    /// Hands over each object, with its type filled in and not yet masked, for as long as `take` wants more.
    pub async fn each(
        &self,
        scope: &Scope,
        context: &Context,
        mut take: impl FnMut(Value) -> bool,
    ) -> Result<bool, Fault> {
        let mut wants = true;
        let left = self.pages(scope, super::api::JSON, None, context, |bytes| {
            let page: Page<'_> = if scope.name.is_some() {
                Page::default()
            } else {
                serde_json::from_slice(bytes)?
            };
            let listed = page
                .items
                .iter()
                .flatten()
                .map(|item| item.get().as_bytes());
            for bytes in listed.chain(scope.name.is_some().then_some(bytes)) {
                let mut object: Value = serde_json::from_slice(bytes)?;
                if let Some(fields) = object.as_object_mut() {
                    fields.extend([
                        ("apiVersion".into(), scope.kind.api_version().into()),
                        ("kind".into(), scope.kind.name.clone().into()),
                    ])
                }
                wants = take(object);
                if !wants {
                    break;
                }
            }
            Ok((wants, text(&page.metadata, "/continue").to_owned()))
        });
        Ok(left.await? || !wants)
    }

    pub async fn list(
        &self,
        scope: &Scope,
        most: usize,
        context: &Context,
    ) -> Result<Vec<Value>, Fault> {
        let mut found = Vec::new();
        let more = self.each(scope, context, |object| {
            found.push(object);
            found.len() <= most
        });
        if more.await? {
            Err(Fault::Invalid(format!(
                "more than {most} {} match; narrow it with -n or -l",
                scope.kind.plural
            )))
        } else {
            Ok(found)
        }
    }
}
