//! Running a change: one transaction that checks what was shown, copies what it replaces, and then commits.

use tokio_postgres::error::SqlState;

use super::pairs::Pairs;
use super::pool::Isolation;
use super::pool::{Lease, explain};
use super::query::{Part, Query};
use super::rows::{Census, RowChange, columns_of};
use super::undo::{BACKEND, Images, Pair, TableImage, rows_written};
use crate::effect::text::count;
use crate::gate::TargetError;
use crate::gate::{Fault, Output, Permit, check_cap};
use crate::store::journal::Draft;
use crate::store::spool::Spool;

/// Leaves nothing in a session that a pooler may hand to someone else.
const TIDY: &str = "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; UNLISTEN *; SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DEALLOCATE ALL";

#[derive(Default)]
struct Done {
    results: Vec<String>,
    /// `None` once a statement could not be journaled.
    images: Option<Images>,
    /// Holds the rows of the images, once there are any.
    draft: Option<Draft>,
    /// The only statement cannot run inside a transaction.
    needs_no_transaction: bool,
}

impl Query {
    pub async fn write(&self, permit: &Permit) -> Result<Output, Fault> {
        let context = &permit.context;
        let lease = context.unless_stopped(self.pool.lease(context)).await?;
        let is_plain = self
            .parts
            .iter()
            .all(|part| part.change.is_some() || part.statement.changes.is_empty())
            && self.facts.concerns.is_empty()
            && self.parts.iter().all(|part| {
                part.statement.word != "set" && part.statement.mentions.acting().is_none()
            });
        let done = context
            .unless_stopped(self.pool.in_time(
                self.parts.len() * 3,
                self.transact(&lease, permit, is_plain),
            ))
            .await;
        let notices = lease.notices(context);
        let (done, notices) = match (done, notices) {
            (Ok(done), Ok(notices)) => (done, notices),
            (Err(fault @ Fault::Stopped(_)), _) | (_, Err(fault)) => return Err(fault),
            (Err(fault), _) => {
                if is_plain && !matches!(fault, Fault::Target(TargetError::NoAnswer, _)) {
                    lease.roll_back().await
                }
                return Err(fault);
            }
        };
        let last = if done.needs_no_transaction {
            self.parts.first().map_or("", |part| &part.statement.text)
        } else {
            "COMMIT"
        };
        let draft = done.draft.zip(done.images);
        let saved = crate::gate::blocking(|| {
            Ok(draft
                .map(|(draft, images)| draft.finish(BACKEND, &images))
                .transpose()?)
        })
        .await?;
        let finished = match context.check_stop() {
            Err(fault) => Err(fault),
            Ok(()) => match context
                .stop
                .run_until_cancelled(tokio::time::timeout(
                    std::time::Duration::from_secs(self.pool.seconds() + 15),
                    lease.client().execute_typed(last, &[]),
                ))
                .await
            {
                Some(Ok(Ok(_))) => Ok(()),
                Some(Ok(Err(error)))
                    if error
                        .as_db_error()
                        .is_some_and(|error| error.severity() == "ERROR") =>
                {
                    Err(explain(&error, None))
                }
                _ => {
                    return Err(Fault::Unknown(
                        "the database did not confirm the commit".into(),
                    ));
                }
            },
        };
        if let Err(fault) = finished {
            saved
                .map(crate::store::journal::Blobs::discard)
                .transpose()?;
            return Err(fault);
        }
        // The change is made, so a signal can now only bear on what follows.
        let late = lease.notices(context).unwrap_or_default();
        if done.needs_no_transaction {
            let _ = lease.rows("RESET ALL").await;
        }
        if is_plain {
            lease.release()
        } else {
            lease.close()
        }
        Ok(format!("{}\n{notices}{late}", done.results.join("\n\n"))
            .trim_end()
            .to_owned()
            .into())
    }

    async fn transact(
        &self,
        lease: &Lease,
        permit: &Permit,
        is_plain: bool,
    ) -> Result<Done, Fault> {
        let context = &permit.context;
        // One snapshot for the check and the change: the server refuses if another transaction gets in between.
        let follows_rows = self.parts.iter().any(|part| part.change.is_some());
        let isolation = if follows_rows {
            Isolation::OneSnapshot
        } else {
            Isolation::Usual
        };
        lease
            .rows(&self.pool.begin_writing(isolation, permit)?)
            .await?;
        let mut first = None;
        for (index, part) in self.parts.iter().enumerate() {
            if let (Some(change), Some(shown)) = (&part.change, &part.shown) {
                let census = change
                    .census(
                        lease,
                        &self.schema,
                        (index == 0).then_some(&context.guard.state_dir),
                    )
                    .await?;
                if census.fingerprint != *shown {
                    return Err(Fault::Stale(
                        "the rows have changed since they were shown".into(),
                    ));
                }
                first = first.or((index == 0).then_some(census));
            }
        }
        let mut done = Done {
            images: Some(Images::default()),
            ..Done::default()
        };
        for part in &self.parts {
            let statement = &part.statement;
            let before = if permit.max_rows.is_some() {
                rows_written(lease).await?
            } else {
                0
            };
            let (text, affected) = match &part.change {
                Some(change) => {
                    self.change_rows(lease, part, change, first.take(), &mut done, permit)
                        .await?
                }
                None if statement.is_query => (
                    self.fetch(lease, &statement.text, "", "CLOSE halfhalt", context)
                        .await?,
                    0,
                ),
                None if statement.word == "truncate" && permit.max_rows.is_some() => {
                    return Err(Fault::Capped(
                        "a rule caps the rows that one statement may touch, and TRUNCATE does not count them.".into(),
                    ));
                }
                None => match self
                    .execute(lease, &statement.text, 0, context, |_| {})
                    .await
                {
                    Err(error)
                        if error.code() == Some(&SqlState::ACTIVE_SQL_TRANSACTION)
                            && self.parts.len() == 1 =>
                    {
                        lease.rows("ROLLBACK").await?;
                        lease.rows(&self.pool.limits("SESSION")).await?;
                        return Ok(Done {
                            results: vec![statement.word.to_uppercase()],
                            needs_no_transaction: true,
                            ..Done::default()
                        });
                    }
                    result => tagged(
                        part,
                        result.map_err(|error| explain(&error, Some((&statement.text, 0))))?,
                    ),
                },
            };
            if part.change.is_none() && !statement.changes.is_empty() {
                done.images = None;
            }
            if permit.max_rows.is_some() {
                check_cap(
                    rows_written(lease)
                        .await?
                        .saturating_sub(before)
                        .max(affected),
                    permit.max_rows,
                )?;
            }
            done.results.push(text);
        }
        lease
            .rows(if is_plain {
                "SET CONSTRAINTS ALL IMMEDIATE"
            } else {
                TIDY
            })
            .await?;
        Ok(done)
    }

    async fn change_rows(
        &self,
        lease: &Lease,
        part: &Part,
        change: &RowChange,
        census: Option<Census>,
        done: &mut Done,
        permit: &Permit,
    ) -> Result<(String, u64), Fault> {
        let (context, sql, table) = (
            &permit.context,
            &part.statement.text,
            self.schema.table(change.table)?,
        );
        let census = match census {
            Some(census) => census,
            None if table.oddity.is_some() || done.images.is_none() => Census {
                is_too_large: true,
                ..Census::default()
            },
            // The statement's own error says more than that of a query made from it.
            None => {
                lease
                    .client()
                    .prepare(sql)
                    .await
                    .map_err(|error| explain(&error, Some((sql, 0))))?;
                change
                    .census(lease, &self.schema, Some(&context.guard.state_dir))
                    .await?
            }
        };
        check_cap(census.total(), permit.max_rows)?;
        if change.obstacle(&self.schema, &census)?.is_some() {
            if part.promised {
                return Err(Fault::Failed("Nothing was changed: after the earlier statements, this one could not be undone as promised. Send them in separate calls.".into()));
            }
            done.images = None;
        }
        let (clauses, alias, mut pairs) =
            (&change.clauses, &change.clauses.alias, Pairs::default());
        let returns_images = clauses.source.is_some() && done.images.is_some();
        // A subquery there still sees the table as it was, so it finds the row that an upsert replaces.
        let replaced = if clauses.set.is_empty() {
            "NULL".into()
        } else {
            format!(
                "(SELECT ROW(halfhalt_old.*)::text FROM {} halfhalt_old WHERE ({}) = ({}))",
                table.shape.name().sql(),
                columns_of("halfhalt_old", &table.shape.key),
                columns_of(alias, &table.shape.key)
            )
        };
        let sent = if returns_images {
            format!(
                "{sql}\n{} {replaced}, ROW({alias}.*)::text",
                if clauses.returns { "," } else { "RETURNING" }
            )
        } else {
            sql.clone()
        };
        let keep = |row: &tokio_postgres::SimpleQueryRow| {
            let from_end = |back: usize| {
                row.try_get(row.len().saturating_sub(back))
                    .ok()
                    .flatten()
                    .map(str::to_owned)
            };
            if returns_images {
                pairs.push(change.table, &(from_end(2), from_end(1)), context);
            }
        };
        let grid = self
            .execute(
                lease,
                &sent,
                if returns_images { 2 } else { 0 },
                context,
                keep,
            )
            .await
            .map_err(|error| explain(&error, Some((sql, 0))))?;
        if let Some(rows) = census.rows.as_ref().filter(|_| done.images.is_some()) {
            let (own, mut changed) = (census.own(), 0);
            for part in rows.parts()? {
                changed += pairs
                    .follow(change, part?, &self.schema, lease, context)
                    .await?;
            }
            if grid.affected != own || changed != own {
                return Err(Fault::Failed("Nothing was changed: the statement picks other rows each time, so it can be neither shown nor undone. Select the keys first, then name them.".into()));
            }
        }
        if let Some(images) = done.images.as_mut().filter(|_| !pairs.0.is_empty()) {
            let draft = done.draft.take().map_or_else(|| permit.journal(), Ok)?;
            let draft = done.draft.insert(draft);
            let image = |(oid, pairs): (u64, Spool<Pair>)| {
                Ok(TableImage {
                    shape: self.schema.table(oid)?.shape.clone(),
                    pairs: draft.keep_list(&pairs)?,
                })
            };
            images.0.push(
                pairs
                    .0
                    .into_iter()
                    .map(image)
                    .collect::<Result<_, Fault>>()?,
            );
        }
        Ok(tagged(part, grid))
    }
}

fn tagged(part: &Part, grid: super::grid::Grid) -> (String, u64) {
    let (statement, affected) = (&part.statement, grid.affected);
    let tag = match statement
        .changes
        .first()
        .and_then(|change| change.note.clone())
    {
        _ if ["insert", "update", "delete", "merge"].contains(&statement.word.as_str()) => {
            format!("{} {affected}", statement.word.to_uppercase())
        }
        _ if statement.word == "with" => format!("Done: {}", count(affected, "row")),
        Some(note)
            if note.starts_with(&statement.word.to_uppercase())
                && !note.contains(char::is_lowercase) =>
        {
            note
        }
        _ => statement.word.to_uppercase(),
    };
    (
        if grid.has_rows() {
            format!("{tag}\n{}", grid.finish())
        } else {
            tag
        },
        affected,
    )
}
