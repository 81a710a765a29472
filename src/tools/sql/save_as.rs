//! `save_as`: a result that goes to a file in the workspace.

use std::sync::Arc;

use async_trait::async_trait;

use super::query::Query;
use crate::effect::Effect;
use crate::effect::text::count;
use crate::gate::{Action, Committed, Context, Fault, Permit, Preview};
use crate::tools::files::later_write::LaterWrite;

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
