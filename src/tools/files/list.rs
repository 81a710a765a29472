//! `list_files`.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;

use super::walk::{Filter, Walk};
use super::workspace::Place;
use crate::effect::text::{count, grouped, one_line};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview, blocking};
use crate::platform::path;

pub struct List {
    pub start: Place,
    pub filter: Option<Filter>,
    pub depth: usize,
    pub offset: usize,
}

/// The first names in order, in one buffer.
#[derive(Default)]
struct Names {
    text: String,
    spans: Vec<(usize, usize)>,
    total: usize,
}

impl Names {
    fn sort(&mut self) {
        let name = |(start, end): &(usize, usize)| {
            self.text.as_bytes().get(*start..*end).unwrap_or_default()
        };
        let first = self.spans.first().map(name).unwrap_or_default();
        let shared = self.spans.iter().fold(first.len(), |length, span| {
            first
                .iter()
                .zip(name(span))
                .take(length)
                .take_while(|(a, b)| a == b)
                .count()
        });
        // Most names differ soon after the start that all share, and numbers compare faster than text.
        let key = |span: &(usize, usize)| {
            name(span)
                .iter()
                .skip(shared)
                .chain(&[0; 8])
                .take(8)
                .fold(0, |key, byte| key << 8 | u64::from(*byte))
        };
        let mut keyed: Vec<(u64, (usize, usize))> =
            self.spans.iter().map(|span| (key(span), *span)).collect();
        keyed.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| name(&a.1).cmp(name(&b.1))));
        self.spans = keyed.into_iter().map(|(_, span)| span).collect();
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        self.spans
            .iter()
            .filter_map(|(start, end)| self.text.get(*start..*end))
    }

    fn push(&mut self, name: &str, ending: &str) {
        let start = self.text.len();
        self.text.extend([name, ending]);
        self.spans.push((start, self.text.len()));
    }

    fn keep_first(&mut self, wanted: usize) {
        self.sort();
        let mut kept = Self {
            total: self.total,
            ..Self::default()
        };
        for name in self.iter().take(wanted) {
            kept.push(name, "");
        }
        *self = kept;
    }
}

impl List {
    fn run(&self, context: &Context) -> Result<Output, Fault> {
        let wanted = self.offset.saturating_add(context.room() / 2);
        let closed: Vec<_> = context
            .guard
            .protected_paths()
            .filter_map(|path| path.strip_prefix(&self.start.root.path).ok())
            .collect();
        let walk = Walk {
            depth: self.depth,
            skip_ignored: true,
            ..Walk::whole(&context.stop)
        };
        let found = walk.run(&self.start, Names::default, |names, entry| {
            if self
                .filter
                .as_ref()
                .is_none_or(|filter| filter.accepts(entry))
            {
                names.total += 1;
                names.push(
                    &path::text(entry.path),
                    if entry.kind.is_dir() { "/" } else { "" },
                );
                if names.spans.len() > wanted.saturating_mul(2) {
                    names.keep_first(wanted);
                }
            }
            entry.kind.is_dir()
                && !closed.contains(&entry.path)
                && (self.depth == 1 || context.may_read(&self.start.root.at(entry.path).read()))
        });
        let merged = found
            .map_err(|error| self.start.explain(&error))?
            .into_iter()
            .reduce(|mut all, more| {
                for name in more.iter() {
                    all.push(name, "");
                }
                Names {
                    total: all.total + more.total,
                    ..all
                }
            });
        context.check_stop()?;
        let mut names = merged.unwrap_or_default();
        names.sort();
        let prefix = if self.start.root.is_first {
            String::new()
        } else {
            format!("{}/", path::text(&self.start.root.path))
        };
        let (mut text, mut shown) = (
            String::with_capacity(names.text.len().min(context.room()) + 1000),
            self.offset,
        );
        let is_plain = names.text.bytes().fold(true, |is_plain, byte| {
            is_plain & (b' '..=b'~').contains(&byte)
        });
        for name in names.iter().skip(self.offset) {
            if text.len() + prefix.len() + name.len() >= context.room() && shown > self.offset {
                break;
            }
            text.push_str(&prefix);
            text.push_str(&if is_plain {
                name.into()
            } else {
                Cow::from(one_line(name))
            });
            text.push('\n');
            shown += 1;
        }
        if names.total == 0 {
            text.push_str(if self.filter.is_some() {
                "No file matches.\n"
            } else {
                "The folder is empty.\n"
            });
        } else if shown < names.total {
            text += &format!(
                "[{} more of {}; go on with offset={shown}]\n",
                grouped((names.total - shown) as u64),
                grouped(names.total as u64)
            );
        } else if self.offset >= names.total {
            text += &format!("[there are only {} entries]\n", names.total);
        }
        Ok((text + &left_out(walk, 0)).into())
    }
}

/// Says what a walk did not look at.
pub fn left_out(walk: Walk<'_>, guarded: usize) -> String {
    let parts = [
        (
            walk.ignored.into_inner(),
            "ignored by git (name one as `path` to see it)",
        ),
        (walk.unreadable.into_inner(), "unreadable"),
        (guarded, "skipped because the policy guards them"),
    ];
    let parts: Vec<String> = parts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, why)| format!("{} {why}", count(*number, "path")))
        .collect();
    if parts.is_empty() {
        String::new()
    } else {
        format!("[left out: {}]\n", parts.join("; "))
    }
}

#[async_trait]
impl Action for List {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview::of_read())
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        match self.start.open_folder() {
            // A worker thread would cost more than the listing.
            Ok(folder) if self.depth == 1 && folder.is_small() => {
                self.run(&permit.context).map(Committed::Done)
            }
            Ok(_) => blocking(move || self.run(&permit.context))
                .await
                .map(Committed::Done),
            Err(_) if self.start.absolute().is_file() => Err(Fault::Invalid(format!(
                "`{}` is a file, not a folder; use read_file",
                self.start
            ))),
            Err(error) => Err(self.start.explain(&error)),
        }
    }
}
