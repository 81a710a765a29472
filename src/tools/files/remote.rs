//! `read_file`, `write_file` and `edit_file` on each host of an SSH target.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::read::Window;
use super::text::{Rewrite, version};
use super::write::preview;
use crate::classify::shell::normal_path;
use crate::effect::text::count;
use crate::effect::{Effect, Hazard, OneOrMany, Resource, Verb, escape_glob};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Plan, Preview};
use crate::store::journal::Saved;
use crate::store::spool::Blob;
use crate::tools::ssh::file::{Content, Location};
use crate::tools::ssh::{Host, Member};

pub enum Job {
    Read(Window),
    Write(Rewrite),
}

struct RemoteFile {
    host: Arc<Host>,
    job: Job,
    given: Location,
    /// For each host, where the path leads, and the content if that came along.
    found: Vec<Result<(Location, Option<Content>), Fault>>,
}

#[derive(Serialize, Deserialize)]
struct Image {
    at: Location,
    before: Option<Blob>,
    after: String,
    /// Of the host. Formats 1 and 2 do not have it.
    #[serde(default)]
    address: Option<String>,
}

pub fn plan(host: &Arc<Host>, path: &str, sudo: bool, job: Job) -> Result<Plan, Fault> {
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
        given: Location {
            path: path.into(),
            missing_folders: 0,
            sudo,
        },
        found: Vec::new(),
    };
    Ok(Plan {
        target: Some(host.name.clone()),
        summary: format!(
            "{word} {}:{path}{}",
            host.name,
            if sudo { " with sudo" } else { "" }
        ),
        effects: file.effects(path),
        action: Box::new(file),
    })
}

impl RemoteFile {
    fn name(&self, member: &Member, at: &Location) -> String {
        format!(
            "{}:{}",
            if self.host.members.len() > 1 {
                &member.label
            } else {
                &self.host.name
            },
            at.path
        )
    }

    fn resource(&self, path: &str) -> Resource {
        let pattern = if path.starts_with('~') && !path.starts_with("~/") {
            format!("./{path}")
        } else {
            path.into()
        };
        Resource::HostPath {
            target: self.host.name.clone(),
            path: normal_path("~", &escape_glob(&pattern)),
        }
    }

    fn effects(&self, path: &str) -> Vec<Effect> {
        let (resource, as_root) = (
            self.resource(path),
            self.given.sudo && !self.host.judge_sudo,
        );
        // What is written there acts on the kernel or a device, and does not come back by writing the old text.
        let is_live = ["/proc/", "/sys/", "/dev/"]
            .iter()
            .any(|folder| path.starts_with(folder));
        let (mut read, mut change) = (
            Effect::read(resource.clone()),
            Effect::modifying(Verb::Change, resource.clone()),
        );
        if as_root {
            read = read
                .risking(Some(Hazard::MayRevealSecret))
                .noting("with sudo");
            change = Effect::world(Verb::Change, resource).noting("with sudo");
        } else if is_live {
            change = Effect::world(Verb::Change, resource);
        }
        match &self.job {
            Job::Read(_) => vec![read],
            Job::Write(Rewrite::Whole(_)) if !as_root => vec![change],
            Job::Write(_) => vec![read, change],
        }
    }

    /// Each host with the file's place and content there. A change needs all of them.
    async fn loaded(&mut self, context: &Context) -> Result<Vec<(Location, Content)>, Fault> {
        let loads = self
            .host
            .members
            .iter()
            .zip(&mut self.found)
            .map(|(member, found)| async {
                let (at, content) = found.as_mut().map_err(|fault| fault.clone())?;
                let bytes = match content.take() {
                    Some(bytes) => bytes,
                    None => member.remote.load(at, context).await?,
                };
                Ok((at.clone(), content.insert(bytes).clone()))
            });
        join_all(loads).await.into_iter().collect()
    }

    async fn read(
        &self,
        member: &Member,
        at: &Location,
        window: &Window,
        context: &Context,
    ) -> Result<Output, Fault> {
        let (name, bytes) = (
            self.name(member, at),
            member.remote.load(at, context).await?,
        );
        let bytes = bytes.ok_or_else(|| {
            Fault::Invalid(format!(
                "no file `{name}`; ssh_exec with ls shows what there is"
            ))
        })?;
        window.show(
            &name,
            std::io::Cursor::new(&bytes),
            bytes.len() as u64,
            context,
        )
    }

    async fn write(
        &self,
        rewrite: &Rewrite,
        loaded: Vec<(Location, Content)>,
        permit: &Permit,
    ) -> Result<Output, Fault> {
        let (mut draft, mut images, mut writes) = (permit.journal()?, Vec::new(), Vec::new());
        for (member, (at, before)) in self.host.members.iter().zip(loaded) {
            let (after, said) = rewrite.apply(
                &self.name(member, &at),
                before.as_deref(),
                permit.context.guard.redactor(),
            )?;
            let kept = before
                .as_deref()
                .map(|bytes| draft.keep(bytes))
                .transpose()?;
            images.push(Image {
                at: at.clone(),
                before: kept,
                after: version(Some(&after)),
                address: member.remote.address()?,
            });
            // The host itself checks that the file is still as it was loaded and shown.
            writes.push(async move {
                member
                    .remote
                    .store(&at, &version(before.as_deref()), Some(&after), permit)
                    .await
                    .map(|()| Output::from(said))
            });
        }
        let saved = draft.finish(super::images::BACKEND, &images)?;
        let results = join_all(writes).await;
        if results
            .iter()
            .all(|result| !matches!(result, Ok(_) | Err(Fault::Unknown(_))))
        {
            saved.discard()?;
        }
        self.host.gather(results, true)
    }
}

#[async_trait]
impl Action for RemoteFile {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let writes = matches!(self.job, Job::Write(_));
        self.found = join_all(
            self.host
                .members
                .iter()
                .map(|member| member.remote.locate(&self.given, writes, context)),
        )
        .await;
        for (member, found) in self.host.members.iter().zip(&self.found) {
            let at = match found {
                Ok((at, _)) => at,
                Err(Fault::Failed(_) | Fault::Invalid(_)) if self.found.len() > 1 && !writes => {
                    continue;
                }
                Err(Fault::Failed(cause)) if self.found.len() > 1 => {
                    return Err(Fault::Failed(format!(
                        "Nothing was changed on any host. {}: {cause}",
                        member.label
                    )));
                }
                Err(fault) => return Err(fault.clone()),
            };
            let mut own = [self.effects(&self.given.path), self.effects(&at.path)].concat();
            member
                .remote
                .account(context)
                .await?
                .add_spellings(&mut own);
            for effect in own {
                if !effects.contains(&effect) {
                    effects.push(effect);
                }
            }
        }
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        if matches!(self.job, Job::Read(_)) {
            return Ok(Preview::of_read());
        }
        let (loaded, mut all) = (self.loaded(context).await?, Vec::<Preview>::new());
        let Job::Write(rewrite) = &self.job else {
            return Ok(Preview::of_read());
        };
        let mut details = String::new();
        for (member, (at, before)) in self.host.members.iter().zip(&loaded) {
            let own = preview(
                &self.name(member, at),
                &Effect::read(self.resource(&at.path)),
                before.as_deref(),
                rewrite,
                context,
            )?;
            match all
                .iter()
                .any(|earlier| earlier.fingerprint == own.fingerprint)
            {
                true => details += &format!("The same for {}.\n", self.name(member, at)),
                false => details += &own.details,
            }
            all.push(own);
        }
        let (fingerprint, more_lines) = (
            all.iter().map(|own| own.fingerprint.as_str()).collect(),
            all.iter().map(|own| own.more_lines).sum(),
        );
        let mut whole = match all.pop() {
            Some(only) if all.is_empty() => only,
            _ => Preview {
                headline: format!("writes {} on {}", self.given.path, self.host.in_words()),
                amount: Some(count(loaded.len(), "file")),
                ..Preview::default()
            },
        };
        whole.headline += if self.given.sudo { " with sudo" } else { "" };
        Ok(Preview {
            details,
            fingerprint,
            more_lines,
            ..whole
        })
    }

    async fn commit(mut self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let loaded = if matches!(self.job, Job::Write(_)) {
            self.loaded(&permit.context).await?
        } else {
            Vec::new()
        };
        let output = match &self.job {
            Job::Write(rewrite) => self.write(rewrite, loaded, &permit).await,
            Job::Read(window) => {
                let reads =
                    self.host
                        .members
                        .iter()
                        .zip(&self.found)
                        .map(|(member, found)| async {
                            self.read(
                                member,
                                &found.as_ref().map_err(Fault::clone)?.0,
                                window,
                                &permit.context,
                            )
                            .await
                        });
                self.host.gather(join_all(reads).await, false)
            }
        };
        output.map(Committed::Done)
    }
}

pub fn describe(saved: &Saved) -> Result<String, Fault> {
    let (images, target) = (
        saved.images::<OneOrMany<Image>>()?,
        saved.entry.target.as_deref().unwrap_or_default(),
    );
    let line = |image: &Image| {
        let place = image
            .address
            .as_ref()
            .filter(|_| images.as_slice().len() > 1)
            .map_or(String::new(), |address| format!(" at {address}"));
        format!(
            "{} {target}:{}{place}",
            if image.before.is_some() {
                "restore"
            } else {
                "remove"
            },
            image.at.path
        )
    };
    Ok(images
        .as_slice()
        .iter()
        .map(line)
        .collect::<Vec<_>>()
        .join("\n"))
}

/// Every host is checked before the first is changed.
pub async fn undo(host: &Host, saved: &Saved, permit: &Permit) -> Result<(), Fault> {
    let (images, mut stores) = (saved.images::<OneOrMany<Image>>()?, Vec::new());
    for image in images.as_slice() {
        let is_it = |member: &&Member| {
            image.address.is_none()
                || member
                    .remote
                    .address()
                    .is_ok_and(|address| address == image.address)
        };
        let member = host.members.iter().find(is_it).ok_or_else(|| {
            Fault::Failed(format!("it changed {}, and the target {} no longer leads there. Point the target back first", image.address.as_deref().unwrap_or_default(), host.name))
        })?;
        let (before, now) = (
            image
                .before
                .map(|blob| saved.blobs.bytes(blob))
                .transpose()?,
            member.remote.load(&image.at, &permit.context).await?,
        );
        if now != before && version(now.as_deref()) != image.after {
            return Err(Fault::Stale(format!(
                "{}:{} has changed since",
                member.label, image.at.path
            )));
        }
        stores.extend((now != before).then_some((member, image, before)));
    }
    for (member, image, before) in stores {
        member
            .remote
            .store(&image.at, &image.after, before.as_deref(), permit)
            .await?;
    }
    Ok(())
}
