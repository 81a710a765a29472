//! `write_file` and `edit_file` in the workspace.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;

use super::change::Change;
use super::diff::Diff;
use super::edit::{Edit, Expected, Source};
use super::hard_links;
use super::node::{self, Node};
use super::replace::EDIT_BYTES;
use super::seen;
use super::text::{Rewrite, version};
use super::tree::names;
use super::workspace::Place;
use crate::effect::text::size;
use crate::effect::{Class, Effect, Verb};
use crate::gate::{
    Action, Committed, Context, DETAILS_BYTES, Fault, Output, Permit, Preview, blocking, settings,
};
use crate::platform::Status;
use crate::platform::folder::masked_mode;

#[derive(Clone)]
pub struct Write {
    pub place: Place,
    pub rewrite: Arc<Rewrite>,
    /// Whether the call was judged as a change, and not as a creation.
    pub existed: bool,
    /// What the preview was made from.
    pub shown: Option<String>,
    /// The hard links that change with it.
    pub other_names: Vec<Place>,
}

pub fn preview(
    name: &str,
    read: &Effect,
    before: Option<&[u8]>,
    rewrite: &Rewrite,
    context: &Context,
) -> Result<Preview, Fault> {
    let (redactor, is_hidden) = (
        context.guard.redactor(),
        before.is_some() && !context.may_read(read),
    );
    let (after, _) = rewrite.apply(name, before, redactor)?;
    let mut diff = Diff::of(
        name,
        before.filter(|_| !is_hidden).unwrap_or_default(),
        &after,
        DETAILS_BYTES,
        redactor,
    );
    if is_hidden {
        diff.tally = "replaces all of it".into();
        diff.text.insert_str(
            0,
            "The policy hides the present content. The new content:\n",
        );
    }
    Ok(Preview {
        headline: format!(
            "{} {name}",
            if before.is_some() {
                "changes"
            } else {
                "creates"
            }
        ),
        amount: Some(diff.tally),
        details: diff.text,
        more_lines: diff.more_lines,
        fingerprint: version(before),
        ..Preview::default()
    })
}

impl Write {
    /// The file's bytes and status, if it exists.
    fn load(&self) -> Result<Option<(Vec<u8>, Status)>, Fault> {
        let place = &self.place;
        let Some(status) = node::status(place).map_err(|error| place.explain(&error))? else {
            return match *self.rewrite {
                Rewrite::Whole(_) => Ok(None),
                Rewrite::Part { .. } => Err(place.explain(&std::io::ErrorKind::NotFound.into())),
            };
        };
        if !status.kind.is_file() {
            return Err(Fault::Invalid(format!(
                "`{place}` is a folder, link, pipe or device, not a regular file; name a file"
            )));
        }
        let too_large = || {
            Fault::Invalid(format!(
                "`{place}` is larger than {}; change it with run_command",
                size(EDIT_BYTES)
            ))
        };
        if status.size > EDIT_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(status.size as usize);
        place
            .open()
            .map_err(|error| place.explain(&error))?
            .take(EDIT_BYTES + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > EDIT_BYTES {
            Err(too_large())
        } else {
            Ok(Some((bytes, status)))
        }
    }

    fn write(&self, permit: &Permit) -> Result<Output, Fault> {
        let _locks = super::workspace::lock([&self.place])?;
        let guard = &permit.context.guard;
        let (before, status) = self.load()?.unzip();
        let found = version(before.as_deref());
        // Two calls may race to create one file, and the second then changes it.
        let unjudged = before.is_some()
            && !self.existed
            && (self.replaces_hidden(&permit.context)?
                || guard
                    .judge("write_file", None, &[self.place.effect(Verb::Change)])
                    .decision
                    != crate::policy::Decision::Allow);
        if unjudged || self.shown.as_ref().is_some_and(|shown| *shown != found) {
            return Err(Fault::Stale(format!(
                "`{}` has changed since it was looked at",
                self.place
            )));
        }
        let (bytes, said) =
            self.rewrite
                .apply(&self.place.to_string(), before.as_deref(), guard.redactor())?;
        let sha256 = version(Some(&bytes));
        if sha256 == found {
            return Ok(format!("{} already has this content.", self.place).into());
        }
        let has_missed_a_change = self.check_seen(&found, &permit.context)?;
        let mode = status.map_or_else(|| masked_mode(0o666), |status| status.mode);
        let after = Node::File {
            mode,
            sha256: sha256.clone(),
        };
        let expected = Expected::Content(status.map_or(Node::Absent, |_| Node::File {
            mode,
            sha256: found,
        }));
        let edit = |place: &Place, source| Edit {
            expected: expected.clone(),
            ..Edit::new(place.clone(), after.clone(), source)
        };
        let mut edits = Edit::missing_parents(&self.place)?;
        edits.push(edit(&self.place, Source::Bytes(bytes)));
        edits.extend(
            self.other_names
                .iter()
                .map(|name| edit(name, Source::NameOf(self.place.clone()))),
        );
        Change {
            edits: &edits,
            ..Change::default()
        }
        .apply(permit)?;

        // After an edit of one part, the run still has not seen what a person wrote in another.
        if !has_missed_a_change {
            for place in self.other_names.iter().chain([&self.place]) {
                seen::note_write(place, Some(&sha256), &permit.context);
            }
        }
        Ok(match status.map_or(1, |status| status.names) {
            1 => said,
            _ if self.other_names.is_empty() => format!("{said} It was a hard link, and is split from its other names, which keep the old content."),
            _ => format!("{said} It is a hard link, so {} changed too.", names(&self.other_names)),
        }
        .into())
    }

    /// Whether someone has changed the file since the run saw it. Then it cannot be replaced as a whole.
    fn check_seen(&self, sha256: &str, context: &Context) -> Result<bool, Fault> {
        // A file that the run may not read is replaced only with a person's word.
        let has_missed = seen::has_missed_a_change(&self.place, Some(sha256), context)
            && context.may_read(&self.place.read());
        if has_missed && matches!(*self.rewrite, Rewrite::Whole(_)) {
            return Err(Fault::Invalid(format!(
                "`{}` is unchanged: someone has changed it since you last read or wrote it, and their text would be lost. Read it again with read_file, or use edit_file",
                self.place
            )));
        }
        Ok(has_missed)
    }

    /// Whether the write would replace something that the agent cannot see, and so cannot mean to keep.
    fn replaces_hidden(&self, context: &Context) -> Result<bool, Fault> {
        let Rewrite::Whole(content) = &*self.rewrite else {
            return Ok(false);
        };
        if !context.may_read(&self.place.read()) {
            return Ok(true);
        }
        let before = if settings::is_mixed(&self.place.to_string()) {
            self.load()?
        } else {
            None
        };
        Ok(before.is_some_and(|(bytes, _)| {
            settings::secret_values(&encoding_rs::UTF_8.decode(&bytes).0)
                .iter()
                .any(|value| !content.contains(value))
        }))
    }
}

#[async_trait]
impl Action for Write {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let Some(status) = node::status(&self.place)
            .ok()
            .flatten()
            .filter(|status| self.existed && status.kind.is_file())
        else {
            return Ok(());
        };
        if self.replaces_hidden(context)? {
            for effect in effects.iter_mut() {
                *effect = Effect {
                    class: Class::WorldAffecting,
                    ..effect.clone()
                }
                .noting("it replaces content that the agent cannot read");
            }
        }
        if status.names > 1 {
            let (place, context) = (self.place.clone(), context.clone());
            self.other_names =
                blocking(move || Ok(hard_links::permitted(&place, &status, &context))).await?;
            effects.extend(
                self.other_names
                    .iter()
                    .map(|name| name.effect(Verb::Change)),
            );
        }
        Ok(())
    }
    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let (write, context) = (self.clone(), context.clone());
        let shown = blocking(move || {
            let before = write.load()?.map(|(bytes, _)| bytes);
            write.check_seen(&version(before.as_deref()), &context)?;
            preview(
                &write.place.to_string(),
                &write.place.read(),
                before.as_deref(),
                &write.rewrite,
                &context,
            )
        });
        shown
            .await
            .inspect(|preview| self.shown = Some(preview.fingerprint.clone()))
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        blocking(move || self.write(&permit))
            .await
            .map(Committed::Done)
    }
}
