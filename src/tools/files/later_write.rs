//! A write of a whole file that is judged before its content is known.

use std::sync::Arc;

use super::text::Rewrite;
use super::workspace::{Last, Workspace};
use super::write::Write;
use crate::effect::{Effect, Verb};
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview};

pub struct LaterWrite {
    /// `None` for a path that leaves the workspace, which the gate denies by its effect.
    write: Option<Write>,
    pub effects: Vec<Effect>,
}

fn outside() -> Fault {
    Fault::Invalid("the path is outside the workspace".into())
}

impl LaterWrite {
    pub fn new(workspace: &Workspace, path: &str) -> Result<Self, Fault> {
        let located = workspace.locate(path, Last::Followed)?;
        let place = match located.place(Verb::Create) {
            Ok(place) => place,
            Err(effect) => {
                return Ok(Self {
                    write: None,
                    effects: vec![*effect],
                });
            }
        };
        let existed = place.exists();
        let effects = located
            .effects(|place| place.effect(if existed { Verb::Change } else { Verb::Create }));
        let write = Write {
            place,
            rewrite: Rewrite::Whole(String::new()).into(),
            existed,
            shown: None,
            other_names: Vec::new(),
        };
        Ok(Self {
            write: Some(write),
            effects,
        })
    }

    pub async fn resolve(&mut self, context: &Arc<Context>) -> Result<Vec<Effect>, Fault> {
        let mut effects = self.effects.clone();
        self.write
            .as_mut()
            .ok_or_else(outside)?
            .resolve(&mut effects, context)
            .await?;
        Ok(effects)
    }

    /// Only its headline and fingerprint hold.
    pub async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        self.write
            .as_mut()
            .ok_or_else(outside)?
            .preview(context)
            .await
    }

    pub async fn commit(self, content: String, permit: Permit) -> Result<Output, Fault> {
        let write = Write {
            rewrite: Rewrite::Whole(content).into(),
            ..self.write.ok_or_else(outside)?
        };
        match Box::new(write).commit(permit).await? {
            Committed::Done(output) => Ok(output),
            Committed::Staged(_) => Err(Fault::Failed("a write was staged instead of made".into())),
        }
    }
}
