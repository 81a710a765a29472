//! `get`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::format::{Format, SortKey, cells, go_value, list_of, name_of};
use super::jsonpath::{Path, Template};
use super::kind::Scope;
use super::live::Live;
use super::object::{mask, pairs, table, text};
use crate::effect::ALL;
use crate::effect::text::cut;
use crate::gate::TargetError;
use crate::gate::{Context, Fault, blocking};

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
/// A template may reach any object, so all are fetched first.
const MOST_WHOLE: usize = 10_000;
const CUT: &str =
    "[more were cut; narrow it with -n, -l, --field-selector, or -o name or custom-columns]\n";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    metadata: Value,
    column_definitions: Option<Vec<Column>>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    priority: u32,
    #[serde(default)]
    format: String,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    #[serde(default)]
    object: Value,
}

/// The first entries in order that fit the room, however many come.
struct Sorted<T> {
    entries: Vec<(SortKey, usize, T)>,
    by: Option<Path>,
    room: usize,
    bytes: usize,
    is_cut: bool,
}

impl<T> Sorted<T> {
    /// Returns whether more are wanted.
    fn push(&mut self, key: SortKey, bytes: usize, entry: T) -> bool {
        self.entries.push((key, bytes, entry));
        self.bytes += bytes;
        if self.bytes > 4 * self.room {
            self.trim();
        }
        self.by.is_some() || (self.bytes <= self.room && !self.is_cut)
    }

    fn key(&self, object: &Value) -> SortKey {
        self.by
            .as_ref()
            .map(|path| SortKey::of(path, object))
            .unwrap_or_default()
    }

    fn trim(&mut self) {
        self.entries.sort_by(|a, b| a.0.compare(&b.0));
        while self.entries.len() > 1
            && self.bytes > self.room
            && let Some((_, bytes, _)) = self.entries.pop()
        {
            (self.bytes, self.is_cut) = (self.bytes - bytes, true);
        }
    }

    fn finish(mut self) -> (Vec<T>, bool) {
        self.trim();
        (
            self.entries.into_iter().map(|(.., entry)| entry).collect(),
            self.is_cut,
        )
    }
}

impl Live {
    fn sorted<T>(&self, room: usize) -> Result<Sorted<T>, Fault> {
        let by = self
            .command()
            .value("sort-by")
            .map(Path::loose)
            .transpose()
            .map_err(Fault::Invalid)?;
        Ok(Sorted {
            entries: Vec::new(),
            by,
            room,
            bytes: 0,
            is_cut: false,
        })
    }

    /// Whether a listing left anything out.
    fn tolerate(&self, listed: Result<bool, Fault>) -> Result<bool, Fault> {
        match listed {
            Err(Fault::Target(TargetError::HttpStatus(404), _))
                if self.command().is_on("ignore-not-found") =>
            {
                Ok(false)
            }
            other => other,
        }
    }

    pub async fn get(&self, context: &Arc<Context>) -> Result<String, Fault> {
        let (format, room) = (Format::of(self.command())?, self.room(context));
        let (mut text, is_cut) = match &format {
            Format::Table { wide } => self.tables(*wide, context).await?,
            Format::Name | Format::Columns(_) => {
                let keep = |object: Value| {
                    let row = if let Format::Columns(columns) = &format {
                        cells(columns, &object)
                    } else {
                        vec![name_of(&object)]
                    };
                    (row.iter().map(|cell| cell.len() + 1).sum(), row)
                };
                let (rows, is_cut) = self.objects(room, context, keep).await?;
                let titles = if let Format::Columns(columns) = &format {
                    Some(
                        columns
                            .iter()
                            .map(|(title, _)| title.as_str())
                            .collect::<Vec<_>>()
                            .join(","),
                    )
                } else {
                    None
                };
                (
                    table(
                        titles
                            .as_deref()
                            .filter(|_| !self.command().is_on("no-headers")),
                        rows,
                    ),
                    is_cut,
                )
            }
            Format::Template(template) if !self.names_one() => {
                (self.by_template(template, context).await?, false)
            }
            _ => self.whole(&format, context).await?,
        };
        if text.is_empty()
            && matches!(format, Format::Table { .. })
            && !self.command().is_on("ignore-not-found")
        {
            let namespace = self
                .scopes
                .iter()
                .map(|scope| &scope.namespace)
                .find(|namespace| !namespace.is_empty() && *namespace != ALL);
            return Ok(namespace.map_or("No resources found".into(), |namespace| {
                format!("No resources found in {namespace} namespace.")
            }));
        }
        if is_cut || text.len() > room {
            text = context.guard.redactor().mask_owned(text);
            let kept = cut(&text, room);
            text = format!(
                "{}\n{CUT}",
                kept.rsplit_once('\n').map_or(kept, |(lines, _)| lines)
            );
        }
        Ok(text)
    }

    fn names_one(&self) -> bool {
        matches!(self.scopes.as_slice(), [only] if only.name.is_some())
    }

    /// The objects as they may be printed, in order. `keep` says how much of the room each takes, and what stands for it.
    async fn objects<T>(
        &self,
        room: usize,
        context: &Context,
        mut keep: impl FnMut(Value) -> (usize, T),
    ) -> Result<(Vec<T>, bool), Fault> {
        let (mut objects, mut more) = (self.sorted(room)?, false);
        for scope in &self.scopes {
            let listed = self.api.each(scope, context, |object| {
                let object = mask(object);
                let (key, (taken, kept)) = (objects.key(&object), keep(object));
                objects.push(key, taken, kept)
            });
            more |= self.tolerate(listed.await)?;
        }
        let (objects, is_cut) = objects.finish();
        Ok((objects, is_cut || more))
    }

    async fn whole(&self, format: &Format, context: &Context) -> Result<(String, bool), Fault> {
        let is_one = self.names_one();
        let keep = |mut object: Value| {
            format.tidy(&mut object, self.command());
            (
                if is_one {
                    1
                } else {
                    object.to_string().len() * 3 / 4
                },
                object,
            )
        };
        match self.objects(self.room(context), context, keep).await? {
            (objects, _) if objects.is_empty() && is_one => Ok(Default::default()),
            (objects, is_cut) => Ok((
                format.print(objects, is_one, self.command(), self.room(context))?,
                is_cut,
            )),
        }
    }

    async fn by_template(
        &self,
        template: &Template,
        context: &Arc<Context>,
    ) -> Result<String, Fault> {
        let (objects, is_cut) = self
            .objects(MOST_WHOLE, context, |object| (1, object))
            .await?;
        if is_cut {
            return Err(Fault::Invalid(
                "more than 10,000 objects match; use custom-columns, or narrow it with -n or -l"
                    .into(),
            ));
        }
        let (template, room) = (template.clone(), self.room(context));
        blocking(move || template.render(&list_of(objects), room)).await
    }

    async fn tables(&self, wide: bool, context: &Context) -> Result<(String, bool), Fault> {
        let groups: Vec<&[Scope]> = self
            .scopes
            .chunk_by(|a, b| a.kind.plural == b.kind.plural && a.kind.group == b.kind.group)
            .collect();
        let (mut tables, mut more) = (Vec::new(), false);
        for scopes in &groups {
            let (mut rows, mut header) = (self.sorted(self.room(context))?, Vec::new());
            for scope in *scopes {
                let listed = self
                    .rows(
                        scope,
                        wide,
                        groups.len() > 1 || self.command().is_on("show-kind"),
                        &mut header,
                        &mut rows,
                        context,
                    )
                    .await;
                more |= self.tolerate(listed)?;
            }
            let (rows, is_cut) = rows.finish();
            more |= is_cut;
            tables.extend((!rows.is_empty()).then(|| {
                table(
                    None,
                    (!self.command().is_on("no-headers"))
                        .then_some(header)
                        .into_iter()
                        .chain(rows),
                )
            }));
        }
        Ok((
            tables.join(if self.command().is_on("no-headers") {
                ""
            } else {
                "\n"
            }),
            more,
        ))
    }

    async fn rows(
        &self,
        scope: &Scope,
        wide: bool,
        with_kind: bool,
        header: &mut Vec<String>,
        rows: &mut Sorted<Vec<String>>,
        context: &Context,
    ) -> Result<bool, Fault> {
        let labels: Vec<&str> = self
            .command()
            .values("label-columns")
            .flat_map(|list| list.split(','))
            .collect();
        let (with_namespace, with_labels) =
            (scope.namespace == ALL, self.command().is_on("show-labels"));
        let include = if rows.by.is_some() {
            "Object"
        } else if with_namespace || with_labels || !labels.is_empty() {
            "Metadata"
        } else {
            "None"
        };
        let (mut columns, mut wants) = (Vec::new(), true);
        let take = |bytes: &[u8]| {
            let page: Page = serde_json::from_slice(bytes)?;
            columns = page
                .column_definitions
                .filter(|listed| !listed.is_empty())
                .unwrap_or_else(|| std::mem::take(&mut columns));
            let titles = columns
                .iter()
                .filter(|column| wide || column.priority == 0)
                .map(|column| column.name.as_str())
                .chain(
                    labels
                        .iter()
                        .map(|label| label.rsplit('/').next().unwrap_or(label)),
                );
            *header = with_namespace
                .then_some("namespace")
                .into_iter()
                .chain(titles)
                .chain(with_labels.then_some("labels"))
                .map(str::to_uppercase)
                .collect();
            for Row { cells, object } in page.rows.unwrap_or_default() {
                let object = mask(object);
                let cell = |(column, value): (&Column, Value)| match value {
                    Value::Null => String::new(),
                    Value::String(name) if with_kind && column.format == "name" => {
                        format!("{}/{name}", scope.kind.label())
                    }
                    Value::String(text) => text
                        .split_once('\n')
                        .map(|(first, _)| format!("{first}..."))
                        .unwrap_or(text),
                    other => go_value(&other),
                };
                let mut row = Vec::from_iter(
                    with_namespace.then(|| text(&object, "/metadata/namespace").to_owned()),
                );
                row.extend(
                    columns
                        .iter()
                        .zip(cells)
                        .filter(|(column, _)| wide || column.priority == 0)
                        .map(cell),
                );
                row.extend(labels.iter().map(|label| {
                    object
                        .pointer("/metadata/labels")
                        .and_then(|all| all.get(label)?.as_str())
                        .unwrap_or_default()
                        .to_owned()
                }));
                row.extend(with_labels.then(|| {
                    Some(pairs(&object, "/metadata/labels").join(","))
                        .filter(|all| !all.is_empty())
                        .unwrap_or_else(|| "<none>".into())
                }));
                wants = rows.push(
                    rows.key(&object),
                    row.iter().map(|cell| cell.len() + 3).sum(),
                    row,
                );
            }
            Ok((wants, text(&page.metadata, "/continue").to_owned()))
        };
        self.api
            .pages(scope, TABLE, Some(include), context, take)
            .await
    }
}
