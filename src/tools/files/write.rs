//! `write_file` and `edit_file` in the workspace.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;

use super::change::{self, Edit, Source};
use super::node::{self, Node};
use super::text::{EDIT_BYTES, Rewrite, diff};
use super::workspace::Place;
use crate::effect::Effect;
use crate::effect::text::size;
use crate::gate::{Action, Context, Fault, Output, Permit, Preview, blocking};
use crate::platform::folder::masked_mode;
use crate::store::sha256;

#[derive(Clone)]
pub struct Write {
    pub place: Place,
    pub rewrite: Arc<Rewrite>,
    /// Whether the call was judged as a change, and not as a creation.
    pub existed: bool,
    /// What the preview was made from.
    pub shown: Option<String>,
}

/// Tells the versions of a file apart, and any from none.
pub fn version(bytes: Option<&[u8]>) -> String {
    bytes.map_or("absent".into(), sha256)
}

pub fn preview(name: &str, read: &Effect, before: Option<&[u8]>, after: &[u8], context: &Context) -> Preview {
    let (tally, details) = match before.is_none() || context.may_read(read) {
        true => diff(name, before.unwrap_or_default(), after, context.setup.redactor()),
        false => (
            "replaces all of it".into(),
            format!(
                "The policy hides the present content. The new content:\n{}",
                diff(name, b"", after, context.setup.redactor()).1
            ),
        ),
    };
    let headline = format!("{} {name}: {tally}", if before.is_some() { "changes" } else { "creates" });
    Preview { headline, details, fingerprint: version(before), ..Preview::default() }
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
        if status.size > EDIT_BYTES {
            return Err(Fault::Invalid(format!(
                "`{place}` is larger than {}; change it with run_command",
                size(EDIT_BYTES)
            )));
        }
        let mut bytes = Vec::new();
        place.open().and_then(|mut file| file.read_to_end(&mut bytes)).map_err(|error| place.explain(&error))?;
        Ok(Some((bytes, status.mode)))
    }

    fn write(&self, permit: &Permit) -> Result<Output, Fault> {
        let _locks = super::workspace::lock([&self.place])?;
        let loaded = self.load()?;
        let before = loaded.as_ref().map(|(bytes, _)| bytes.as_slice());
        // Two calls may race to create one file, and the second then changes it.
        let unjudged = before.is_some()
            && !self.existed
            && permit
                .context
                .setup
                .judge("write_file", None, &[self.place.effect(crate::effect::Verb::Change)])
                .decision
                != crate::policy::Decision::Allow;
        if unjudged || self.shown.as_ref().is_some_and(|shown| *shown != version(before)) {
            return Err(Fault::Stale(format!("`{}` has changed since it was looked at", self.place)));
        }
        let (bytes, said) = self.rewrite.apply(&self.place.to_string(), before, permit.context.setup.redactor())?;
        if before == Some(&*bytes) {
            return Ok(format!("{} already has this content.", self.place).into());
        }
        let after =
            Node::File { mode: loaded.as_ref().map_or(masked_mode(0o666), |(_, mode)| *mode), sha256: sha256(&bytes) };
        let mut edits = Edit::missing_parents(&self.place)?;
        edits.push(Edit::new(self.place.clone(), after, Source::Bytes(&bytes)));
        change::apply(&edits, None, permit)?;
        Ok(said.into())
    }
}

#[async_trait]
impl Action for Write {
    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let (write, context) = (self.clone(), context.clone());
        let shown = blocking(move || {
            let (name, before) = (write.place.to_string(), write.load()?.map(|(bytes, _)| bytes));
            let (after, _) = write.rewrite.apply(&name, before.as_deref(), context.setup.redactor())?;
            Ok(preview(&name, &write.place.read(), before.as_deref(), &after, &context))
        });
        shown.await.inspect(|preview| self.shown = Some(preview.fingerprint.clone()))
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        blocking(move || self.write(&permit)).await
    }
}
