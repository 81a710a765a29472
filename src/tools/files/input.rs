//! Workspace files that a call to a target takes as its input, such as SQL or manifests.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;

use super::workspace::{Last, Place, Workspace};
use crate::effect::text::size;
use crate::effect::{Class, Effect, Resource, Verb};
use crate::gate::{Action, Committed, Context, Fault, Permit, Plan, Preview, settings};
use crate::policy::{Decision, Policy};
use crate::store::sha256;

const MOST_FILES: usize = 1000;
const GUARDED: &str =
    "the policy guards that file; read it with read_file, and pass its text instead";

pub struct Inputs<'a> {
    workspace: &'a Workspace,
    policy: &'a Policy,
    tool: &'static str,
    most_bytes: u64,
    bytes: u64,
    reads: Vec<Effect>,
    digests: String,
    files: usize,
}

/// Why a call's input was not read.
pub enum Unread {
    Fault(Fault),
    /// The gate would refuse these reads, or ask. Nothing of the file may show before that, not even an error.
    Guarded(Vec<Effect>),
}

impl From<Fault> for Unread {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Unread {
    /// A plan that the gate refuses for its effects, and that could do nothing if it did not.
    pub fn into_plan(self, target: &str, summary: String) -> Result<Plan, Fault> {
        match self {
            Self::Fault(fault) => Err(fault),
            Self::Guarded(effects) => Ok(Plan {
                target: Some(target.into()),
                summary,
                effects,
                action: Box::new(Guarded),
            }),
        }
    }
}

impl<'a> Inputs<'a> {
    pub fn new(
        workspace: &'a Workspace,
        policy: &'a Policy,
        tool: &'static str,
        most_bytes: u64,
    ) -> Self {
        Self {
            workspace,
            policy,
            tool,
            most_bytes,
            bytes: 0,
            reads: Vec::new(),
            digests: String::new(),
            files: 0,
        }
    }

    /// Where a path leads, if it may be read unasked.
    pub fn find(&mut self, path: &str) -> Result<Place, Unread> {
        let located = self.workspace.locate(path, Last::Followed)?;
        let place = located
            .place(Verb::Read)
            .map_err(|outside| Unread::Guarded(vec![*outside]))?;
        let reads = located.effects(Place::read);
        if self.policy.judge(self.tool, None, &reads).decision != Decision::Allow {
            return Err(Unread::Guarded(reads));
        }
        self.reads.extend(reads);
        Ok(place)
    }

    /// `place` comes from [`Self::find`].
    pub fn bytes(&mut self, place: &Place) -> Result<Vec<u8>, Fault> {
        let (file, mut bytes) = (
            place.open().map_err(|error| place.explain(&error))?,
            Vec::new(),
        );
        if !file.metadata()?.is_file() {
            return Err(Fault::Invalid(format!("`{place}` is no regular file")));
        }
        file.take(self.most_bytes + 1).read_to_end(&mut bytes)?;
        (self.bytes, self.files) = (self.bytes + bytes.len() as u64, self.files + 1);
        if self.bytes > self.most_bytes || self.files > MOST_FILES {
            return Err(Fault::Invalid(format!(
                "with `{place}`, the input has more than {} or 1,000 files; split it up",
                size(self.most_bytes)
            )));
        }
        // A read would mask these, and the target would hand them back.
        if settings::is_mixed(&place.to_string())
            && !settings::secret_values(&encoding_rs::UTF_8.decode(&bytes).0).is_empty()
        {
            return Err(Fault::Invalid(format!(
                "`{place}` holds secrets, so the user must send it"
            )));
        }
        self.digests += &sha256(&bytes);
        Ok(bytes)
    }

    pub fn text(&mut self, place: &Place) -> Result<String, Fault> {
        match encoding_rs::UTF_8.decode(&self.bytes(place)?) {
            (text, _, false) => Ok(text.into_owned()),
            (.., true) => Err(Fault::Invalid(format!(
                "`{place}` is not UTF-8 or UTF-16 text; convert it first, as with iconv"
            ))),
        }
    }

    /// Adds the reads to a plan, and binds its approval to what they gave. The call's arguments do not change with that.
    pub fn bind(self, mut plan: Plan) -> Plan {
        if self.reads.is_empty() {
            return plan;
        }
        plan.effects.extend(self.reads.iter().cloned());
        let bound = FromFiles {
            inner: plan.action,
            reads: self.reads,
            target: plan.target.clone().unwrap_or_default(),
            digest: sha256(self.digests.as_bytes()),
        };
        Plan {
            action: Box::new(bound),
            ..plan
        }
    }
}

/// Stands for a file that the agent may not read unasked.
struct Guarded;

#[async_trait]
impl Action for Guarded {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Err(Fault::Invalid(GUARDED.into()))
    }

    async fn commit(self: Box<Self>, _: Permit) -> Result<Committed, Fault> {
        Err(Fault::Invalid(GUARDED.into()))
    }
}

struct FromFiles {
    inner: Box<dyn Action>,
    reads: Vec<Effect>,
    target: String,
    digest: String,
}

#[async_trait]
impl Action for FromFiles {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        effects.retain(|effect| !self.reads.contains(effect));
        self.inner.resolve(effects, context).await?;
        // A grant for what names nothing exactly covers only the very same call, and so must cover only this text.
        if effects
            .iter()
            .any(|effect| effect.changes() && !effect.resource.is_named_exactly())
        {
            let words = vec!["input".into(), self.digest.clone()];
            effects.push(Effect::new(
                Verb::Execute,
                Class::WorldAffecting,
                Resource::Program {
                    target: self.target.clone(),
                    words,
                },
            ));
        }
        effects.extend(self.reads.iter().cloned());
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        self.inner.preview(context).await
    }

    fn bound_to(&self) -> Option<&str> {
        Some(&self.digest)
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        self.inner.commit(permit).await
    }
}
