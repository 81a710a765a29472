//! The commands about the cluster itself: its version, kinds, schemas and the caller's rights.

use serde_json::{Value, json};

use super::api::Call;
use super::format::{Format, go_value};
use super::live::Live;
use super::object::{items, table, text};
use crate::gate::{Context, Fault};

impl Live {
    pub async fn about(&self, context: &Context) -> Result<String, Fault> {
        let print = |value: Value, plain: String| {
            Ok(match Format::of(self.command())? {
                Format::Table { .. } => plain,
                format => format.print(vec![value], true, self.command(), self.room(context))?,
            })
        };
        match self.command().name {
            "version" => {
                let server = self.api.get(Call::get("/version"), context).await?;
                print(
                    json!({"serverVersion": server}),
                    format!(
                        "Client Version: halfhalt {}\nServer Version: {}\n",
                        env!("CARGO_PKG_VERSION"),
                        text(&server, "/gitVersion")
                    ),
                )
            }
            "cluster-info" => {
                self.api.get(Call::get("/version"), context).await?;
                Ok(format!(
                    "Kubernetes control plane is running at {}\n",
                    self.api.session().await?.1
                ))
            }
            "config current-context" => Ok(self
                .api
                .settings
                .context
                .clone()
                .unwrap_or_else(|| "in-cluster".into())),
            "api-versions" => Ok(self
                .api
                .discover(context)
                .await?
                .iter()
                .map(|kind| kind.api_version() + "\n")
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect()),
            "api-resources" => self.api_resources(context).await,
            "auth whoami" => {
                let review = self
                    .review("authentication", "Review", Value::Null, context)
                    .await?;
                let row = |(title, key): (&str, &str)| {
                    review
                        .pointer(&format!("/status/userInfo/{key}"))
                        .map(|value| vec![title.to_owned(), go_value(value)])
                };
                let plain = table(
                    Some("ATTRIBUTE,VALUE"),
                    [
                        ("Username", "username"),
                        ("UID", "uid"),
                        ("Groups", "groups"),
                    ]
                    .into_iter()
                    .filter_map(row),
                );
                print(review, plain)
            }
            "auth can-i" => self.can_i(context).await,
            _ => self.explain(context).await,
        }
    }

    async fn api_resources(&self, context: &Context) -> Result<String, Fault> {
        let (command, all) = (self.command(), self.api.discover(context).await?);
        let has_verbs = |verbs: &[String]| {
            command.value("verbs").is_none_or(|wanted| {
                wanted
                    .split(',')
                    .all(|verb| verbs.iter().any(|known| known == verb))
            })
        };
        let mut kinds: Vec<_> = all
            .iter()
            .filter(|kind| kind.preferred && !kind.verbs.is_empty() && has_verbs(&kind.verbs))
            .collect();
        kinds.retain(|kind| {
            command
                .value("api-group")
                .is_none_or(|group| group == kind.group)
                && command
                    .value("namespaced")
                    .is_none_or(|wanted| wanted == kind.namespaced.to_string())
        });
        kinds.sort_by_key(|kind| (&kind.group, &kind.plural));
        let wide = command.value("output") == Some("wide");
        let header = format!(
            "NAME,SHORTNAMES,APIVERSION,NAMESPACED,KIND{}",
            if wide { ",VERBS" } else { "" }
        );
        match command.value("output") {
            Some("name") => Ok(kinds
                .iter()
                .map(|kind| {
                    format!("{}.{}", kind.plural, kind.group)
                        .trim_end_matches('.')
                        .to_owned()
                        + "\n"
                })
                .collect()),
            None | Some("wide") => {
                let rows = kinds.iter().map(|kind| {
                    [
                        kind.plural.clone(),
                        kind.short_names.join(","),
                        kind.api_version(),
                        kind.namespaced.to_string(),
                        kind.name.clone(),
                    ]
                    .into_iter()
                    .chain(wide.then(|| kind.verbs.join(",")))
                    .collect()
                });
                Ok(table(
                    (!command.is_on("no-headers")).then_some(&header),
                    rows,
                ))
            }
            Some(other) => Err(Fault::Invalid(format!(
                "`api-resources -o {other}` is not supported; use wide or name"
            ))),
        }
    }

    /// `kind` is what follows `SelfSubject`.
    async fn review(
        &self,
        group: &str,
        kind: &str,
        spec: Value,
        context: &Context,
    ) -> Result<Value, Fault> {
        let body = json!({"apiVersion": format!("{group}.k8s.io/v1"), "kind": format!("SelfSubject{kind}"), "spec": spec});
        self.api
            .get(
                Call::self_review(group, kind, &body).with("fieldValidation", Some("Ignore")),
                context,
            )
            .await
    }

    async fn can_i(&self, context: &Context) -> Result<String, Fault> {
        let command = self.command();
        let namespace = if command.is_on("all-namespaces") {
            ""
        } else {
            command
                .value("namespace")
                .unwrap_or(self.api.usual_namespace())
        };
        let spec = match command.operands.as_slice() {
            [] if command.is_on("list") => {
                let review = self
                    .review(
                        "authorization",
                        "RulesReview",
                        json!({"namespace": namespace}),
                        context,
                    )
                    .await?;
                let row = |rule: &Value| {
                    [
                        "/resources",
                        "/apiGroups",
                        "/nonResourceURLs",
                        "/resourceNames",
                        "/verbs",
                    ]
                    .map(|path| go_value(&items(rule, path).into()))
                    .to_vec()
                };
                return Ok(table(
                    Some("Resources,Groups,Non-Resource URLs,Resource Names,Verbs"),
                    items(&review, "/status/resourceRules")
                        .iter()
                        .chain(items(&review, "/status/nonResourceRules"))
                        .map(row),
                ));
            }
            [verb, path] if path.starts_with('/') => {
                json!({"nonResourceAttributes": {"verb": verb, "path": path}})
            }
            [verb, object] => {
                let (kind, name) = object.split_once('/').unwrap_or((object, ""));
                let (group, resource) = if kind == "*" {
                    ("*".into(), "*".into())
                } else {
                    self.api
                        .kind(kind, context)
                        .await
                        .map(|kind| (kind.group, kind.plural))?
                };
                json!({"resourceAttributes": {"namespace": namespace, "verb": verb, "group": group, "resource": resource, "name": name, "subresource": command.value("subresource")}})
            }
            _ => {
                return Err(Fault::Invalid(
                    "`auth can-i` takes a verb and a kind, or --list".into(),
                ));
            }
        };
        let review = self
            .review("authorization", "AccessReview", spec, context)
            .await?;
        Ok(if review.pointer("/status/allowed") == Some(&true.into()) {
            "yes\n"
        } else {
            "no\n"
        }
        .into())
    }

    async fn explain(&self, context: &Context) -> Result<String, Fault> {
        let [path] = self.command().operands.as_slice() else {
            return Err(Fault::Invalid(
                "`explain` takes one path, such as deployment.spec".into(),
            ));
        };
        let (word, fields) = path.split_once('.').unwrap_or((path, ""));
        let qualifier = self.command().value("api-version").map(|both| {
            both.split_once('/')
                .map_or(format!(".{both}."), |(group, version)| {
                    format!(".{version}.{group}")
                })
        });
        let kind = self
            .api
            .kind(&format!("{word}{}", qualifier.unwrap_or_default()), context)
            .await?;
        let document = self
            .api
            .get(
                Call::get(format!(
                    "/openapi/v3/{}/{}",
                    if kind.group.is_empty() { "api" } else { "apis" },
                    kind.api_version()
                )),
                context,
            )
            .await?;
        let schemas = Schemas(
            document
                .pointer("/components/schemas")
                .unwrap_or(&Value::Null),
        );
        let describes = |schema: &&Value| {
            items(schema, "/x-kubernetes-group-version-kind")
                .iter()
                .any(|listed| {
                    text(listed, "/kind") == kind.name && text(listed, "/group") == kind.group
                })
        };
        let mut schema = schemas
            .0
            .as_object()
            .into_iter()
            .flat_map(|all| all.values())
            .find(describes)
            .ok_or_else(|| {
                Fault::Failed(format!("the cluster publishes no schema for {}", kind.name))
            })?;
        let mut shown = format!(
            "{}KIND:       {}\nVERSION:    {}\n\n",
            if kind.group.is_empty() {
                String::new()
            } else {
                format!("GROUP:      {}\n", kind.group)
            },
            kind.name,
            kind.version
        );
        for field in fields.split('.').filter(|field| !field.is_empty()) {
            let missing = || {
                Fault::Invalid(format!(
                    "field \"{field}\" does not exist{}",
                    crate::effect::text::suggestion(
                        field,
                        schemas.fields(schema).map(|(name, _)| name)
                    )
                ))
            };
            schema = schemas
                .fields(schema)
                .find(|(name, _)| *name == field)
                .map(|(_, inner)| inner)
                .ok_or_else(missing)?;
        }
        shown.extend(
            fields
                .rsplit('.')
                .next()
                .filter(|last| !last.is_empty())
                .map(|last| format!("FIELD: {last} <{}>\n\n", schemas.type_name(schema))),
        );
        shown += &format!("DESCRIPTION:\n    {}\n\n", text(schema, "/description"));
        shown.push_str(if schemas.fields(schema).next().is_some() {
            "FIELDS:\n"
        } else {
            ""
        });
        schemas.list(
            schema,
            1,
            self.command().is_on("recursive"),
            &mut shown,
            self.room(context),
        );
        Ok(shown)
    }
}

struct Schemas<'a>(&'a Value);

impl<'a> Schemas<'a> {
    fn reference(schema: &Value) -> Option<&str> {
        schema
            .pointer("/allOf/0/$ref")
            .or(schema.get("$ref"))?
            .as_str()?
            .rsplit('/')
            .next()
    }

    /// The object that a field holds, through references and lists.
    fn object(&self, schema: &'a Value) -> &'a Value {
        let element = schema.get("items").unwrap_or(schema);
        Self::reference(element)
            .and_then(|name| self.0.get(name))
            .unwrap_or(element)
    }

    fn fields(&self, schema: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.object(schema)
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
    }

    fn type_name(&self, schema: &Value) -> String {
        match (
            schema.get("items"),
            Self::reference(schema),
            schema.get("additionalProperties"),
        ) {
            (Some(element), ..) => format!("[]{}", self.type_name(element)),
            (_, Some(name), _) => name.rsplit('.').next().unwrap_or(name).into(),
            (.., Some(value)) if value.is_object() => {
                format!("map[string]{}", self.type_name(value))
            }
            _ => text(schema, "/type").replace("object", "Object"),
        }
    }

    fn list(
        &self,
        schema: &'a Value,
        depth: usize,
        recursive: bool,
        shown: &mut String,
        room: usize,
    ) {
        for (name, field) in self.fields(schema) {
            let required =
                if items(self.object(schema), "/required").contains(&name.as_str().into()) {
                    " -required-"
                } else {
                    ""
                };
            *shown += &format!(
                "{}{name}\t<{}>{required}\n",
                "  ".repeat(depth),
                self.type_name(field)
            );
            match recursive {
                true if depth < 10 && shown.len() < room => {
                    self.list(field, depth + 1, true, shown, room)
                }
                true => {}
                false => {
                    *shown += &format!("    {}\n\n", text(field, "/description").replace('\n', " "))
                }
            }
        }
    }
}
