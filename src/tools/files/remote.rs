//! `read_file`, `write_file` and `edit_file` on an SSH host.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::read::Window;
use super::text::{Rewrite, version};
use super::write::preview;
use crate::classify::shell::normal_path;
use crate::effect::{Effect, Resource, Verb, escape_glob};
use crate::gate::{Action, Committed, Context, Fault, Permit, Plan, Preview};
use crate::store::journal::Saved;
use crate::store::spool::Blob;
use crate::tools::ssh::Host;
use crate::tools::ssh::file::Location;

pub enum Job {
    Read(Window),
    Write(Rewrite),
}

struct RemoteFile {
    host: Arc<Host>,
    job: Job,
    /// As given at first, and as the host resolves it later.
    at: Location,
    shown: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Image {
    at: Location,
    before: Option<Blob>,
    after: String,
}

pub fn plan(host: &Arc<Host>, path: &str, job: Job) -> Result<Plan, Fault> {
    if path.is_empty() || path.len() > 4096 || path.contains(char::is_control) {
        return Err(Fault::Invalid(
            "a path on a host has 1 to 4,096 bytes, and no control character".into(),
        ));
    }
    let word = match &job {
        Job::Read(_) => "read",
        Job::Write(Rewrite::Whole(_)) => "write",
        Job::Write(_) => "edit",
    };
    let file = RemoteFile {
        host: host.clone(),
        job,
        at: Location {
            path: path.into(),
            missing_folders: 0,
        },
        shown: None,
    };
    Ok(Plan {
        target: Some(host.name.clone()),
        summary: format!("{word} {}", file.name()),
        effects: file.effects(),
        action: Box::new(file),
    })
}

impl RemoteFile {
    fn name(&self) -> String {
        format!("{}:{}", self.host.name, self.at.path)
    }

    fn resource(&self) -> Resource {
        let path = &self.at.path;
        let pattern = if path.starts_with('~') && !path.starts_with("~/") {
            format!("./{path}")
        } else {
            path.clone()
        };
        Resource::HostPath {
            target: self.host.name.clone(),
            path: normal_path("~", &escape_glob(&pattern)),
        }
    }

    fn effects(&self) -> Vec<Effect> {
        // What is written there acts on the kernel or a device, and does not come back by writing the old text.
        let is_live = ["/proc/", "/sys/", "/dev/"]
            .iter()
            .any(|folder| self.at.path.starts_with(folder));
        let change = if is_live {
            Effect::world(Verb::Change, self.resource())
        } else {
            Effect::modifying(Verb::Change, self.resource())
        };
        match &self.job {
            Job::Read(_) => vec![Effect::read(self.resource())],
            Job::Write(Rewrite::Whole(_)) => vec![change],
            Job::Write(_) => vec![Effect::read(self.resource()), change],
        }
    }
}

#[async_trait]
impl Action for RemoteFile {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        self.at = self.host.remote.locate(&self.at.path, context).await?;
        effects.extend(
            self.effects()
                .into_iter()
                .filter(|effect| !effects.contains(effect))
                .collect::<Vec<_>>(),
        );
        self.host
            .remote
            .account(context)
            .await?
            .add_spellings(effects);
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let Job::Write(rewrite) = &self.job else {
            return Ok(Preview::of_read());
        };
        let before = self.host.remote.load(&self.at.path, context).await?;
        preview(
            &self.name(),
            &Effect::read(self.resource()),
            before.as_deref(),
            rewrite,
            context,
        )
        .inspect(|preview| self.shown = Some(preview.fingerprint.clone()))
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let (context, name) = (&permit.context, self.name());
        let before = self.host.remote.load(&self.at.path, context).await?;
        let rewrite = match &self.job {
            Job::Write(rewrite) => rewrite,
            Job::Read(window) => {
                let bytes = before.ok_or_else(|| {
                    Fault::Invalid(format!(
                        "no file `{name}`; ssh_exec with ls shows what there is"
                    ))
                })?;
                return window
                    .show(
                        &name,
                        std::io::Cursor::new(&bytes),
                        bytes.len() as u64,
                        context,
                    )
                    .map(Committed::Done);
            }
        };
        let found = version(before.as_deref());
        if self.shown.as_ref().is_some_and(|shown| *shown != found) {
            return Err(Fault::Stale(format!(
                "`{name}` has changed since it was looked at"
            )));
        }
        let (after, said) = rewrite.apply(&name, before.as_deref(), context.guard.redactor())?;
        let mut draft = permit.journal()?;
        let image = Image {
            at: self.at.clone(),
            before: before
                .map(|bytes| draft.keep(bytes.as_slice()))
                .transpose()?,
            after: version(Some(&after)),
        };
        let saved = draft.finish(super::images::BACKEND, &image)?;
        match self
            .host
            .remote
            .store(&self.at, &found, Some(&after), &permit)
            .await
        {
            Ok(()) => Ok(Committed::Done(said.into())),
            Err(fault @ Fault::Unknown(_)) => Err(fault),
            Err(fault) => Err(saved.discard().map_or_else(Into::into, |()| fault)),
        }
    }
}

pub fn describe(saved: &Saved) -> Result<String, Fault> {
    let image = saved.images::<Image>()?;
    Ok(format!(
        "{} {}:{}",
        if image.before.is_some() {
            "restore"
        } else {
            "remove"
        },
        saved.entry.target.as_deref().unwrap_or_default(),
        image.at.path
    ))
}

pub async fn undo(host: &Host, saved: &Saved, permit: &Permit) -> Result<(), Fault> {
    let image = saved.images::<Image>()?;
    let before = image
        .before
        .map(|blob| saved.blobs.bytes(blob))
        .transpose()?;
    if host.remote.load(&image.at.path, &permit.context).await? == before {
        return Ok(());
    }
    host.remote
        .store(&image.at, &image.after, before.as_deref(), permit)
        .await
}
