//! `sql_query` on a real database: resolving its names, and choosing how it runs.

use crate::policy::Decision;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::effects::effects;
use super::pool::{Isolation, Lease, Pool};
use super::script::{Script, questions};
use super::trip::{Room, Trip};
use super::{csv, knowledge, preview, read, write};
use crate::classify::sql::Statement;
use crate::effect::Effect;
use crate::effect::text::size;
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview, TargetError};

/// The most that `save_as` writes.
const MOST_SAVED_BYTES: usize = 50_000_000;
const MOST_SAVED_ROWS: u64 = 2_000_000;

pub struct Query {
    pool: Arc<Pool>,
    statements: Vec<Arc<Statement>>,
    script: Option<Script>,
    only_reads: bool,
}

impl Query {
    pub fn new(pool: Arc<Pool>, statements: Vec<Statement>) -> Self {
        Self {
            pool,
            statements: statements.into_iter().map(Arc::new).collect(),
            script: None,
            only_reads: false,
        }
    }

    fn script(&self) -> Result<&Script, Fault> {
        self.script
            .as_ref()
            .ok_or_else(|| Fault::Failed("the call was not resolved".into()))
    }

    pub fn only_reads(&self) -> bool {
        self.only_reads
    }

    /// `BEGIN; SELECT …; ROLLBACK` is a read like any other.
    fn is_dry_run(&self) -> bool {
        let changes = |script: &Script| {
            script.parts.iter().any(|part| {
                !part.statement.changes.is_empty()
                    || part.concern().is_some()
                    || !part.facts.concerns.is_empty()
            })
        };
        self.statements.iter().any(|statement| statement.is_dry_run)
            && self.script.as_ref().is_none_or(changes)
    }

    async fn look_up(&mut self, context: &Context) -> Result<Vec<Effect>, Fault> {
        let (questions, numbers) = questions(&self.statements);
        let has_lists = self
            .statements
            .iter()
            .any(|statement| statement.lists.is_some());
        // A read that runs unasked checks the remembered facts in its own trip. All else is judged on checked ones.
        if let Some(facts) = knowledge::remembered(&self.pool, &questions).filter(|_| !has_lists) {
            let effects = effects(self.script.insert(Script::new(
                &self.pool,
                &self.statements,
                &numbers,
                facts,
                context,
            )?))?;
            if !self.is_dry_run()
                && effects
                    .iter()
                    .all(|effect| !effect.changes() && context.may_read(effect))
            {
                return Ok(effects);
            }
        }
        let custom_settings: BTreeSet<String> = questions
            .iter()
            .flat_map(|question| question.custom_settings.clone())
            .collect();
        let lease = self.pool.lease_for(&custom_settings, context).await?;
        let found = async {
            let script = Script::new(
                &self.pool,
                &self.statements,
                &numbers,
                knowledge::current(&lease, &questions).await?,
                context,
            )?;
            check_lists(&script, &lease).await.map(|()| script)
        }
        .await;
        lease.finish(context)?;
        effects(self.script.insert(found?))
    }

    async fn read(&self, context: &Context) -> Result<Output, Fault> {
        let (script, rows) = (self.script()?, self.pool.settings.most_rows().into());
        let views = read::views(script, context).await?;
        let (answers, mut text) = read::run(
            script,
            Room {
                rows,
                bytes: context.room(),
            },
            context,
        )
        .await?;
        for (index, ((part, view), answer)) in
            script.parts.iter().zip(&views).zip(&answers).enumerate()
        {
            text += if index > 0 { "\n\n" } else { "" };
            text += &view
                .grid(answer, rows, context.room())
                .unwrap_or_else(|| part.statement.word.to_uppercase());
        }
        Ok(text.into())
    }

    /// The last statement's whole result, and its number of rows.
    pub async fn csv(&self, context: &Context) -> Result<(String, u64), Fault> {
        let script = self.script()?;
        let work = async {
            Ok((
                read::views(script, context).await?,
                read::run(
                    script,
                    Room {
                        bytes: MOST_SAVED_BYTES,
                        rows: MOST_SAVED_ROWS,
                    },
                    context,
                )
                .await?
                .0,
            ))
        };
        let (views, answers) = context
            .unless_stopped(self.pool.in_time(script.parts.len(), work))
            .await?;
        let Some((view, answer)) = views
            .last()
            .zip(answers.last())
            .filter(|(_, answer)| answer.columns.is_some())
        else {
            return Err(Fault::Invalid(
                "the last statement returns no rows to save".into(),
            ));
        };
        if answer.seen > answer.rows.len() as u64 {
            return Err(Fault::Failed(format!(
                "Nothing was saved: the result has more than 2,000,000 rows or {}. Save it in parts.",
                size(MOST_SAVED_BYTES as u64)
            )));
        }
        Ok((
            csv::csv(answer, view, context.guard.redactor()),
            answer.seen,
        ))
    }

    async fn dry_run(&mut self, context: &Context) -> Result<Output, Fault> {
        let script = self
            .script
            .as_mut()
            .ok_or_else(|| Fault::Failed("the call was not resolved".into()))?;
        let Preview {
            headline,
            amount,
            details,
            permanent,
            ..
        } = preview::show(script, context).await?;
        let real: Vec<Arc<Statement>> = self
            .statements
            .iter()
            .map(|statement| Arc::new(statement.for_real()))
            .collect();
        let real = Script::new(
            &self.pool,
            &real,
            &questions(&real).1,
            script.facts.clone(),
            context,
        )?;
        let verdict = context
            .guard
            .judge("sql_query", Some(&self.pool.name), &effects(&real)?);
        let details = match verdict.decision {
            Decision::Deny => format!("The policy would deny it: {}.\n{details}", verdict.reason),
            Decision::Ask | Decision::Allow => details,
        };
        let undo = permanent.map_or("could be undone".into(), |reason| {
            format!("could not be undone ({reason})")
        });
        let (headline, amount) = (
            if headline.is_empty() {
                "changes no rows"
            } else {
                &headline
            },
            amount.unwrap_or("not known beforehand".into()),
        );
        Ok(format!("Dry run: nothing was executed. For real, it {headline}\nHow much: {amount}\nUndo: it {undo}\n\n{details}").trim_end().to_owned().into())
    }
}

/// Refuses a list that is bound where the server expects a single value.
async fn check_lists(script: &Script, lease: &Lease) -> Result<(), Fault> {
    let (mut trip, mut asked) = (Trip::default(), Vec::new());
    for part in &script.parts {
        let Some(lists) = &part.statement.lists else {
            continue;
        };
        trip.own(lease.begin_reading(Isolation::Usual));
        for setting in &part.facts.settings {
            trip.derived(setting);
        }
        let types = "; SELECT kind::text, typcategory = 'A' FROM pg_catalog.pg_prepared_statements, unnest(parameter_types) WITH ORDINALITY u (kind, place)
            JOIN pg_catalog.pg_type ON oid = kind WHERE name = 'halfhalt' ORDER BY place; DEALLOCATE halfhalt";
        let sql = lists
            .sql
            .get(part.statement.explained.unwrap_or(0)..)
            .unwrap_or_default();
        asked.push((
            trip.statement("PREPARE halfhalt AS ", sql, types, Room::ALL),
            &lists.numbers,
        ));
        trip.own("ROLLBACK");
    }
    let mut answers = lease.send(trip).await?;
    for (ticket, numbers) in asked {
        // Where the server cannot tell, as for a CALL, the list is an array as it always was.
        if let Some((row, number)) = answers
            .take(ticket)
            .iter()
            .flat_map(|answer| &answer.rows)
            .zip(numbers)
            .find(|(row, _)| !row.is(1))
        {
            return Err(Fault::Invalid(match row.text(0) {
                kind @ ("json" | "jsonb") => format!(
                    "${number} is a list, and would be read as an array where {kind} belongs; write `${number}::{kind}`"
                ),
                kind => format!(
                    "${number} is a list, but stands where a single {kind} belongs; write `= ANY(${number})`, or cast it as in `${number}::text[]`"
                ),
            }));
        }
    }
    Ok(())
}

#[async_trait]
impl Action for Query {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let pool = self.pool.clone();
        *effects = match pool.in_time(1, Box::pin(self.look_up(context))).await {
            // The server may have restarted since the connection was last used.
            Err(Fault::Target(TargetError::Disconnected, _)) => {
                pool.forget_idle();
                pool.in_time(1, Box::pin(self.look_up(context))).await?
            }
            other => other?,
        };
        self.only_reads = !effects.iter().any(Effect::changes);
        Ok(())
    }

    async fn preview(&mut self, context: &Arc<Context>) -> Result<Preview, Fault> {
        let reveals = self
            .script()?
            .parts
            .iter()
            .find_map(|part| part.cover.computes_on.clone());
        let mut preview = match self.script.as_mut().filter(|_| !self.only_reads) {
            Some(script) => preview::show(script, context).await?,
            None => Preview::of_read(),
        };
        if let Some(column) = reveals {
            preview.details += &format!(
                "It runs on the real values of {column}. Those stay masked, but which rows and numbers come back tells about them.\n"
            );
        }
        Ok(preview)
    }

    async fn commit(mut self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let (context, pool, statements) =
            (&permit.context, self.pool.clone(), self.statements.len());
        let output = if self.is_dry_run() {
            context
                .unless_stopped(pool.in_time(statements, Box::pin(self.dry_run(context))))
                .await
        } else if self.only_reads {
            context
                .unless_stopped(pool.in_time(statements, self.read(context)))
                .await
        } else {
            Box::pin(write::write(self.script()?, &permit)).await
        };
        output.map(Committed::Done)
    }
}
