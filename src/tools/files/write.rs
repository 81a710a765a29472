//! `write_file` and `edit_file` in the workspace.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::change::{self, Edit, Source};
use super::diff::Diff;
use super::node::{self, Node};
use super::replace::EDIT_BYTES;
use super::text::Rewrite;
use super::workspace::Place;
use crate::effect::Effect;
use crate::effect::text::size;
use crate::gate::{Action, Context, DETAILS_BYTES, Fault, Output, Permit, Preview, blocking};
use crate::platform::folder::masked_mode;
use crate::store::content::Content;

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
    before: Option<&Content>,
    rewrite: &Rewrite,
    context: &Context,
) -> Result<Preview, Fault> {
    let (redactor, is_hidden) = (context.setup.redactor(), before.is_some() && !context.may_read(read));
    let (after, _) = rewrite.apply(name, before, redactor, &context.setup.state_dir)?;
    let mut diff =
        Diff::of(name, before.filter(|_| !is_hidden).unwrap_or(&Content::of(b"")), &after, DETAILS_BYTES, redactor)?;
    if is_hidden {
        diff.tally = "replaces all of it".into();
        diff.text.insert_str(0, "The policy hides the present content. The new content:\n");
    }
    Ok(Preview {
        headline: format!("{} {name}: {}", if before.is_some() { "changes" } else { "creates" }, diff.tally),
        details: diff.text,
        more_lines: diff.more_lines,
        fingerprint: Content::version(before)?,
        ..Preview::default()
    })
}

impl Write {
    /// A copy of the file, and its mode, if it exists.
    fn load(&self, folder: &Path) -> Result<Option<(Content, u32)>, Fault> {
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
        let too_large =
            || Fault::Invalid(format!("`{place}` is larger than {}; change it with run_command", size(EDIT_BYTES)));
        if status.size > EDIT_BYTES {
            return Err(too_large());
        }
        let copy = Content::copy_of(place.open().map_err(|error| place.explain(&error))?.take(EDIT_BYTES + 1), folder)?;
        if copy.size() > EDIT_BYTES { Err(too_large()) } else { Ok(Some((copy, status.mode))) }
    }

    fn write(&self, permit: &Permit) -> Result<Output, Fault> {
        let _locks = super::workspace::lock([&self.place])?;
        let setup = &permit.context.setup;
        let (before, mode) = self.load(&setup.state_dir)?.unzip();
        let found = Content::version(before.as_ref())?;
        // Two calls may race to create one file, and the second then changes it.
        let unjudged = before.is_some()
            && !self.existed
            && setup.judge("write_file", None, &[self.place.effect(crate::effect::Verb::Change)]).decision
                != crate::policy::Decision::Allow;
        if unjudged || self.shown.as_ref().is_some_and(|shown| *shown != found) {
            return Err(Fault::Stale(format!("`{}` has changed since it was looked at", self.place)));
        }
        let (bytes, said) =
            self.rewrite.apply(&self.place.to_string(), before.as_ref(), setup.redactor(), &setup.state_dir)?;
        let sha256 = bytes.sha256()?;
        if sha256 == found {
            return Ok(format!("{} already has this content.", self.place).into());
        }
        let after = Node::File { mode: mode.unwrap_or_else(|| masked_mode(0o666)), sha256 };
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
            let before = write.load(&context.setup.state_dir)?.map(|(bytes, _)| bytes);
            preview(&write.place.to_string(), &write.place.read(), before.as_ref(), &write.rewrite, &context)
        });
        shown.await.inspect(|preview| self.shown = Some(preview.fingerprint.clone()))
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        blocking(move || self.write(&permit)).await
    }
}
