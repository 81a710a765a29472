//! The file tools.

pub mod change;
mod claiming;
mod claims;
mod delete;
pub mod diff;
pub mod edit;
mod hard_links;
pub mod ignores;
pub mod images;
pub mod index;
pub mod input;
mod journaling;
pub mod later_write;
mod line_ends;
mod list;
pub mod net_change;
pub mod node;
pub mod output;
pub mod output_names;
pub mod own;
mod read;
mod remote;
mod replace;
mod reversal;
mod search;
pub mod seen;
pub mod spare;
pub mod survey;
pub mod text;
pub mod tree;
mod undo;
pub mod walk;
pub mod workspace;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use super::ssh::Host;
use crate::effect::{Class, Effect, Verb};
use crate::gate::{
    Action, Arguments, Backend, Committed, Context, Fault, Permit, Plan, Preview, Spec, blocking,
    choose, typed,
};
use crate::store::journal::Saved;
use text::Rewrite;
use walk::Filter;
use workspace::{Last, Place, Workspace};

const MOST_PATHS: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListFiles {
    path: Option<String>,
    /// Like `*.rs` or `src/**/*.ts`
    glob: Option<String>,
    /// Default 1, or unlimited with a glob
    depth: Option<usize>,
    /// Entries to skip
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    path: String,
    /// First line, from 1; negative counts from the end
    offset: Option<i64>,
    /// Most lines
    limit: Option<std::num::NonZeroUsize>,
    /// An SSH host; else the workspace
    target: Option<String>,
    /// As root, on the host
    sudo: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchFiles {
    /// Regex; `(?i)` ignores case
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    path: String,
    content: String,
    /// An SSH host; else the workspace
    target: Option<String>,
    /// As root, on the host
    sudo: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditFile {
    path: String,
    old: String,
    new: String,
    /// Replace every occurrence
    all: Option<bool>,
    /// An SSH host; else the workspace
    target: Option<String>,
    /// As root, on the host
    sudo: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MoveFile {
    from: String,
    to: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeleteFile {
    paths: Vec<String>,
}

pub struct Files {
    pub workspace: Arc<Workspace>,
    pub hosts: BTreeMap<String, Arc<Host>>,
}

/// Why a call has no plan of its own.
enum NoPlan {
    Fault(Fault),
    Outside(Box<Effect>),
}

impl From<Fault> for NoPlan {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

type Planned = Result<Plan, NoPlan>;

fn plan(summary: String, effects: Vec<Effect>, action: impl Action + 'static) -> Planned {
    Ok(Plan {
        target: None,
        summary,
        effects,
        action: Box::new(action),
    })
}

fn invalid(text: impl Into<String>) -> Planned {
    Err(Fault::Invalid(text.into()).into())
}

impl Files {
    fn find(&self, path: &str, last: Last, verbs: &[Verb]) -> Result<(Place, Vec<Effect>), NoPlan> {
        let located = self.workspace.locate(path, last)?;
        let place = located
            .place(verbs.last().copied().unwrap_or(Verb::Read))
            .map_err(NoPlan::Outside)?;
        let changes = verbs.iter().any(|verb| *verb != Verb::Read);
        if let Some(root) = self
            .workspace
            .roots
            .iter()
            .find(|root| changes && root.path.starts_with(place.absolute()))
        {
            return Err(Fault::Invalid(format!(
                "`{path}` is or holds the workspace folder {}; name something inside it",
                root.path.display()
            ))
            .into());
        }
        let effects = verbs
            .iter()
            .flat_map(|verb| {
                located.effects(|place| {
                    if *verb == Verb::Read {
                        place.read()
                    } else {
                        place.effect(*verb)
                    }
                })
            })
            .collect();
        Ok((place, effects))
    }

    fn start(
        &self,
        path: Option<&str>,
        glob: Option<&str>,
    ) -> Result<(Place, Vec<Effect>, Option<Filter>), NoPlan> {
        let (start, effects) = self.find(path.unwrap_or("."), Last::Followed, &[Verb::Read])?;
        let filter = glob
            .filter(|glob| !glob.is_empty())
            .map(|glob| Filter::new(glob, &start))
            .transpose()?;
        Ok((start, effects, filter))
    }

    fn list(&self, call: &ListFiles) -> Planned {
        let (start, effects, filter) = self.start(call.path.as_deref(), call.glob.as_deref())?;
        let depth = call
            .depth
            .unwrap_or(if filter.is_some() { usize::MAX } else { 1 })
            .max(1);
        let summary = format!(
            "list {start}{}",
            call.glob
                .as_ref()
                .map(|glob| format!(" ({glob})"))
                .unwrap_or_default()
        );
        plan(
            summary,
            effects,
            list::List {
                start,
                filter,
                depth,
                offset: call.offset.unwrap_or(0),
            },
        )
    }

    fn search(&self, call: &SearchFiles) -> Planned {
        let (start, effects, filter) = self.start(call.path.as_deref(), call.glob.as_deref())?;
        plan(
            format!("search {start} for {}", call.pattern),
            effects,
            search::Search::new(start, filter, &call.pattern)?,
        )
    }

    fn host(&self, target: Option<&str>, sudo: Option<bool>) -> Result<Option<&Arc<Host>>, Fault> {
        if sudo == Some(true) && target.is_none_or(str::is_empty) {
            return Err(Fault::Invalid(
                "`sudo` is only for a file on an SSH host; set `target`, or leave it out".into(),
            ));
        }
        target
            .filter(|name| !name.is_empty())
            .map(|name| Ok(choose(&self.hosts, Some(name))?.1))
            .transpose()
    }

    fn read(&self, call: &ReadFile) -> Planned {
        let window = read::Window {
            offset: call.offset.unwrap_or(1),
            limit: call.limit.map(usize::from),
        };
        if let Some(host) = self.host(call.target.as_deref(), call.sudo)? {
            return Ok(remote::plan(
                host,
                &call.path,
                call.sudo == Some(true),
                remote::Job::Read(window),
            )?);
        }
        let (place, effects) = self.find(&call.path, Last::Followed, &[Verb::Read])?;
        plan(
            format!("read {place}"),
            effects,
            read::ReadFile { place, window },
        )
    }

    fn write(
        &self,
        path: &str,
        target: Option<&str>,
        sudo: Option<bool>,
        rewrite: Rewrite,
    ) -> Planned {
        if path.ends_with(std::path::is_separator) {
            return invalid(format!(
                "`{path}` names a folder; name a file in it, and the folder is made too"
            ));
        }
        if let Some(host) = self.host(target, sudo)? {
            return Ok(remote::plan(
                host,
                path,
                sudo == Some(true),
                remote::Job::Write(rewrite),
            )?);
        }
        let existed = self.find(path, Last::Followed, &[Verb::Change])?.0.exists();
        let (word, verbs): (_, &[Verb]) = match rewrite {
            Rewrite::Part { .. } => ("edit", &[Verb::Read, Verb::Change]),
            Rewrite::Whole(_) if existed => ("write", &[Verb::Change]),
            Rewrite::Whole(_) => ("write", &[Verb::Create]),
        };
        let (place, effects) = self.find(path, Last::Followed, verbs)?;
        plan(
            format!("{word} {place}"),
            effects,
            write::Write {
                place,
                rewrite: rewrite.into(),
                existed,
                shown: None,
                other_names: Vec::new(),
            },
        )
    }

    fn edit(&self, call: EditFile) -> Planned {
        if call.old.is_empty() {
            return invalid("`old` is empty; give the text to replace, or use write_file");
        }
        self.write(
            &call.path,
            call.target.as_deref(),
            call.sudo,
            Rewrite::Part {
                old: call.old,
                new: call.new,
                all: call.all == Some(true),
            },
        )
    }

    fn rename(&self, call: &MoveFile) -> Planned {
        let ((from, leaving), (to, arriving)) = (
            self.find(&call.from, Last::Entry, &[Verb::Read, Verb::Change])?,
            self.find(&call.to, Last::NewName, &[Verb::Create])?,
        );
        if to.absolute() == from.absolute()
            && call.to != call.from
            && call.to.eq_ignore_ascii_case(&call.from)
        {
            return invalid(format!(
                "this file system takes `{}` for `{from}`; move it to a third name first",
                call.to
            ));
        }
        if to.absolute().starts_with(from.absolute()) {
            return invalid(format!(
                "`{to}` is, or lies within, `{from}`; choose another destination"
            ));
        }
        let effects = leaving
            .into_iter()
            .chain(arriving)
            .map(|effect| effect.deep(true))
            .collect();
        plan(
            format!("move {from} to {to}"),
            effects,
            tree::Move {
                from,
                to,
                survey: survey::Survey::default(),
                previewed: false,
            },
        )
    }

    fn delete(&self, call: &DeleteFile) -> Planned {
        if !(1..=MOST_PATHS).contains(&call.paths.len()) {
            return invalid(format!("`paths` takes 1 to {MOST_PATHS} paths"));
        }
        let (mut tops, effects): (Vec<Place>, Vec<Vec<Effect>>) = call
            .paths
            .iter()
            .map(|path| self.find(path, Last::Entry, &[Verb::Delete]))
            .collect::<Result<_, _>>()?;
        tops.sort_by_cached_key(Place::absolute);
        tops.dedup_by(|inner, outer| inner.absolute().starts_with(outer.absolute()));
        plan(
            format!("delete {}", tree::names(&tops)),
            effects.concat(),
            delete::Delete::new(tops),
        )
    }
}

#[async_trait]
impl Backend for Files {
    fn name(&self) -> &'static str {
        images::BACKEND
    }

    fn project(&self) -> Option<PathBuf> {
        self.workspace.roots.first().map(|root| root.path.clone())
    }

    fn specs(&self) -> Vec<Spec> {
        let local = |writes: bool| {
            Vec::from_iter(
                self.workspace
                    .roots
                    .iter()
                    .any(|root| !writes || !root.read_only)
                    .then_some(None),
            )
        };
        let anywhere = |writes: bool| {
            local(writes)
                .into_iter()
                .chain(self.hosts.keys().cloned().map(Some))
                .collect()
        };
        let (reads, modifies) = (&[Class::ReadOnly], &[Class::Modifying]);
        vec![
            Spec {
                name: "list_files",
                description: "List a workspace folder, or find files by glob. Folders end in `/`. Skips what git ignores.",
                schema: || schema_for!(ListFiles),
                targets: local(false),
                classes: reads,
            },
            Spec {
                name: "read_file",
                description: "Read a text file or an image. Paths are relative to the workspace.",
                schema: || schema_for!(ReadFile),
                targets: anywhere(false),
                classes: reads,
            },
            Spec {
                name: "search_files",
                description: "Search the contents of workspace files. Returns path:line:text. Skips what git ignores.",
                schema: || schema_for!(SearchFiles),
                targets: local(false),
                classes: reads,
            },
            Spec {
                name: "write_file",
                description: "Create a file, with its folders, or replace all its content.",
                schema: || schema_for!(WriteFile),
                targets: anywhere(true),
                classes: modifies,
            },
            Spec {
                name: "edit_file",
                description: "Replace the exact text `old` in a file with `new`. `old` must occur once, unless `all` is set.",
                schema: || schema_for!(EditFile),
                targets: anywhere(true),
                classes: modifies,
            },
            Spec {
                name: "move_file",
                description: "Move or rename a file or folder. `to` is the full new path and must not exist.",
                schema: || schema_for!(MoveFile),
                targets: local(true),
                classes: modifies,
            },
            Spec {
                name: "delete_file",
                description: "Delete files, or folders with all in them. Name them all in one call.",
                schema: || schema_for!(DeleteFile),
                targets: local(true),
                classes: &[Class::WorldAffecting],
            },
        ]
    }

    fn parse(&self, tool: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        let planned = match tool {
            "list_files" => self.list(&typed(arguments)?),
            "read_file" => self.read(&typed(arguments)?),
            "search_files" => self.search(&typed(arguments)?),
            "write_file" => {
                let call: WriteFile = typed(arguments)?;

                self.write(
                    &call.path,
                    call.target.as_deref(),
                    call.sudo,
                    Rewrite::Whole(call.content),
                )
            }
            "edit_file" => self.edit(typed(arguments)?),
            "move_file" => self.rename(&typed(arguments)?),
            "delete_file" => self.delete(&typed(arguments)?),
            other => invalid(format!("`{other}` is no file tool")),
        };
        planned.or_else(|reason| match reason {
            NoPlan::Fault(fault) => Err(fault),
            NoPlan::Outside(effect) => Ok(Plan {
                target: None,
                summary: format!("{} {}", effect.verb, effect.resource),
                effects: vec![*effect],
                action: Box::new(Outside),
            }),
        })
    }

    fn about(&self) -> Vec<String> {
        self.workspace
            .roots
            .iter()
            .map(|root| {
                format!(
                    "Workspace folder: {}{}",
                    root.path.display(),
                    if root.read_only { " (read-only)" } else { "" }
                )
            })
            .collect()
    }

    fn describe_undo(&self, saved: &Saved, state_dir: &Path) -> Result<String, Fault> {
        if saved.entry.target.is_some() {
            remote::describe(saved)
        } else {
            undo::describe(saved, state_dir)
        }
    }

    async fn undo(&self, saved: &Saved, permit: &Permit) -> Result<(), Fault> {
        match self.host(saved.entry.target.as_deref(), None)? {
            Some(host) => remote::undo(host, saved, permit).await,
            None => {
                let (saved, permit) = (saved.clone(), permit.clone());
                blocking(move || undo::undo(&saved, &permit)).await
            }
        }
    }
}

/// The action of a path that leaves the workspace. The gate denies its effect, and it could do nothing if it did not.
struct Outside;

#[async_trait]
impl Action for Outside {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Err(Fault::Invalid("the path is outside the workspace".into()))
    }

    async fn commit(self: Box<Self>, _: Permit) -> Result<Committed, Fault> {
        Err(Fault::Invalid("the path is outside the workspace".into()))
    }
}
