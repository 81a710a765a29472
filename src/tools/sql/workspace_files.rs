//! `file` and `save_as`: SQL that comes from the workspace, and a result that goes there.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;

use super::query::Query;
use crate::effect::text::{count, size};
use crate::effect::{Class, Effect, Resource, Verb};
use crate::gate::{Action, Committed, Context, Fault, Permit, Preview};
use crate::policy::{Decision, Policy};
use crate::store::sha256;
use crate::tools::files::later_write::LaterWrite;
use crate::tools::files::workspace::{Last, Place, Workspace};

const GUARDED: &str =
    "the policy guards that file; read it with read_file, and pass its text as `sql`";
const MOST_FILE_BYTES: u64 = 2_000_000;

pub struct SqlFile {
    pub place: Place,
    pub text: String,
    pub reads: Vec<Effect>,
}

/// The file, or else the effects for which the gate will refuse it or ask. Not even its errors may show before that.
pub fn open(
    path: &str,
    workspace: &Workspace,
    policy: &Policy,
) -> Result<Result<SqlFile, Vec<Effect>>, Fault> {
    let located = workspace.locate(path, Last::Followed)?;
    let place = match located.place(Verb::Read) {
        Ok(place) => place,
        Err(outside) => return Ok(Err(vec![*outside])),
    };
    let reads = located.effects(Place::read);
    if policy.judge("sql_query", None, &reads).decision != Decision::Allow {
        return Ok(Err(reads));
    } else if !place
        .absolute()
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("sql"))
    {
        return Err(Fault::Invalid(format!(
            "`file` takes a .sql file, and `{place}` is none; pass other text as `sql`"
        )));
    }
    let (file, mut bytes) = (
        place.open().map_err(|error| place.explain(&error))?,
        Vec::new(),
    );
    if !file.metadata()?.is_file() {
        return Err(Fault::Invalid(format!("`{place}` is no regular file")));
    }
    file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if bytes.len() as u64 > MOST_FILE_BYTES {
        return Err(Fault::Invalid(format!(
            "`{place}` is larger than {}; split it up",
            size(MOST_FILE_BYTES)
        )));
    } else if is_malformed {
        return Err(Fault::Invalid(format!(
            "`{place}` is not UTF-8 or UTF-16 text; convert it first, as with iconv"
        )));
    }
    Ok(Ok(SqlFile {
        text: text.into_owned(),
        place,
        reads,
    }))
}

/// Stands for a file that the agent may not read unasked.
pub struct Guarded;

#[async_trait]
impl Action for Guarded {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Err(Fault::Invalid(GUARDED.into()))
    }

    async fn commit(self: Box<Self>, _: Permit) -> Result<Committed, Fault> {
        Err(Fault::Invalid(GUARDED.into()))
    }
}

/// A call whose SQL was read from a file. The call's arguments do not change with the file, so this binds it.
pub struct FromFile {
    inner: Box<dyn Action>,
    reads: Vec<Effect>,
    target: String,
    digest: String,
}

impl FromFile {
    pub fn new(inner: Box<dyn Action>, file: SqlFile, target: &str) -> Self {
        Self {
            inner,
            reads: file.reads,
            target: target.into(),
            digest: sha256(file.text.as_bytes()),
        }
    }
}

#[async_trait]
impl Action for FromFile {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        self.inner.resolve(effects, context).await?;
        // A grant for what names no table covers only the very same call, and so must cover only this text.
        if effects
            .iter()
            .any(|effect| effect.changes() && !effect.resource.is_named_exactly())
        {
            let words = vec!["sql file".into(), self.digest.clone()];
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

/// A read whose result is written as `write_file` would write it.
pub struct SaveAs {
    pub query: Query,
    pub write: LaterWrite,
}

#[async_trait]
impl Action for SaveAs {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        self.query.resolve(effects, context).await?;
        if !self.query.only_reads() {
            return Err(Fault::Invalid(
                "`save_as` takes SQL that only reads; make changes in a call of their own".into(),
            ));
        }
        effects.extend(self.write.resolve(context).await?);
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let (of_query, of_file) = (
            self.query.preview(context).await?,
            self.write.preview(context).await?,
        );
        Ok(Preview {
            headline: format!("{}, with a query's result", of_file.headline),
            details: of_query.details,
            fingerprint: of_file.fingerprint,
            ..Preview::default()
        })
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let (csv, rows) = self.query.csv(&permit.context).await?;
        let said = self.write.commit(csv, permit.in_workspace()).await?;
        Ok(Committed::Done(
            format!("Saved {}. {}", count(rows, "row"), said.text).into(),
        ))
    }
}
