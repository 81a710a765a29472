//! `write_file` and `edit_file` in the workspace.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;

use super::change::{self, Edit, Source};
use super::diff::Diff;
use super::node::{self, Node};
use super::replace::EDIT_BYTES;
use super::text::{Rewrite, version};
use super::workspace::Place;
use crate::effect::Effect;
use crate::effect::text::size;
use crate::gate::{
    Action, Committed, Context, DETAILS_BYTES, Fault, Output, Permit, Preview, blocking,
};
use crate::platform::folder::masked_mode;

#[derive(Clone)]
pub struct Write {
    pub place: Place,
    pub rewrite: Arc<Rewrite>,
    /// Whether the call was judged as a change, and not as a creation.
    pub existed: bool,
    /// What the preview was made from.
    pub shown: Option<String>,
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
    /// The file's bytes and mode, if it exists.
    fn load(&self) -> Result<Option<(Vec<u8>, u32)>, Fault> {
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
            Ok(Some((bytes, status.mode)))
        }
    }

    fn write(&self, permit: &Permit) -> Result<Output, Fault> {
        let _locks = super::workspace::lock([&self.place])?;
        let guard = &permit.context.guard;
        let (before, mode) = self.load()?.unzip();
        let found = version(before.as_deref());
        // Two calls may race to create one file, and the second then changes it.
        let unjudged = before.is_some()
            && !self.existed
            && guard
                .judge(
                    "write_file",
                    None,
                    &[self.place.effect(crate::effect::Verb::Change)],
                )
                .decision
                != crate::policy::Decision::Allow;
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
        let after = Node::File {
            mode: mode.unwrap_or_else(|| masked_mode(0o666)),
            sha256,
        };
        let mut edits = Edit::missing_parents(&self.place)?;
        edits.push(Edit::new(self.place.clone(), after, Source::Bytes(bytes)));
        change::apply(&edits, None, permit)?;
        Ok(said.into())
    }
}

#[async_trait]
impl Action for Write {
    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let (write, context) = (self.clone(), context.clone());
        let shown = blocking(move || {
            let before = write.load()?.map(|(bytes, _)| bytes);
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
