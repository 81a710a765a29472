//! `sql_query` on a real database: resolving its names, and running it as a read.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::{self, Facts, Question};
use super::grid::Grid;
use super::pool::Isolation;
use super::pool::{Lease, Pool, explain};
use super::rows::RowChange;
use super::schema::{Fate, Schema};
use crate::classify::sql::clauses::Clauses;
use crate::classify::sql::names::Name;
use crate::classify::sql::{Statement, unknown_effect};
use crate::effect::{Class, Effect, Resource, Verb};
use crate::gate::TargetError;
use crate::gate::{Action, Committed, Context, Fault, Output, Permit, Preview};

const DECLARE: &str = "DECLARE halfhalt NO SCROLL CURSOR FOR ";

pub struct Query {
    pub pool: Arc<Pool>,
    pub parts: Vec<Part>,
    pub facts: Arc<Facts>,
    pub schema: Schema,
    only_reads: bool,
}

pub struct Part {
    pub statement: Statement,
    /// Set where its rows can be found by a query that is itself a harmless read.
    pub change: Option<RowChange>,
    /// The fingerprint of the rows that were shown.
    pub shown: Option<String>,
    /// The preview called it undoable.
    pub promised: bool,
}

impl Query {
    pub fn new(pool: Arc<Pool>, statements: Vec<Statement>) -> Self {
        let parts = statements
            .into_iter()
            .map(|statement| Part {
                statement,
                change: None,
                shown: None,
                promised: false,
            })
            .collect();
        Self {
            pool,
            parts,
            facts: Arc::default(),
            schema: Schema::default(),
            only_reads: false,
        }
    }

    pub fn resource(&self, name: &Name) -> Resource {
        let name = self
            .facts
            .tables
            .get(name)
            .map_or(name, |relation| &relation.name);
        Resource::Table {
            target: Some(self.pool.name.clone()),
            schema: name.schema.clone(),
            name: Some(name.name.clone()),
        }
    }

    pub fn most_rows(&self) -> u64 {
        self.pool.settings.most_rows().into()
    }

    async fn look_up(&mut self, context: &Context) -> Result<Vec<Effect>, Fault> {
        let mut question = Question::default();
        for Part { statement, .. } in &self.parts {
            question.mentions.add(&statement.mentions);
            question.relations.extend(
                statement
                    .reads
                    .iter()
                    .chain(
                        statement
                            .changes
                            .iter()
                            .filter_map(|change| change.table.as_ref()),
                    )
                    .cloned(),
            );
        }
        let lease = self.pool.lease(context).await?;
        self.facts = catalog::facts(&lease, &question).await?;
        let target = Some(self.pool.name.as_str());
        let mut effects: Vec<Effect> = self
            .parts
            .iter()
            .flat_map(|part| part.statement.effects(target, |name| self.resource(name)))
            .collect();
        effects.extend(
            self.facts
                .behind
                .iter()
                .map(|name| Effect::read(self.resource(name))),
        );
        effects.extend(
            self.facts
                .concerns
                .iter()
                .take(5)
                .map(|concern| unknown_effect(target, concern)),
        );
        if effects.iter().any(Effect::changes) {
            Box::pin(self.follow_changes(&lease, &mut effects)).await?;
        }
        let heard = lease.notices(context);
        lease.release();
        heard.map(|_| effects)
    }

    /// Adds what foreign keys, triggers and views make of each change to rows.
    async fn follow_changes(
        &mut self,
        lease: &Lease,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Fault> {
        let mut found = Vec::new();
        for Part { statement, .. } in &self.parts {
            let is_one_change = statement
                .changes
                .iter()
                .map(|change| &change.table)
                .collect::<BTreeSet<_>>()
                .len()
                == 1
                && statement
                    .changes
                    .iter()
                    .filter(|change| change.verb != Verb::Create)
                    .count()
                    <= 1;
            let clauses = (is_one_change && statement.word != "explain")
                .then(|| Clauses::of(&statement.text))
                .flatten();
            let (mut reach, mut root) = (Vec::new(), None);
            for change in statement.changes.iter().filter(|_| {
                !["drop", "alter", "create", "truncate"].contains(&statement.word.as_str())
            }) {
                let Some(relation) = change
                    .table
                    .as_ref()
                    .and_then(|name| self.facts.tables.get(name))
                else {
                    continue;
                };
                let fate = match (change.verb, &clauses) {
                    (Verb::Create, _) => Fate::Inserted,
                    (Verb::Change, Some(clauses)) => Fate::set_by(clauses),
                    (Verb::Change, None) if statement.word != "merge" => Fate::Changed(
                        super::schema::load(lease, relation.oid)
                            .await?
                            .shape
                            .columns,
                    ),
                    // What is not understood is taken for the worst.
                    (
                        Verb::Change | Verb::Delete | Verb::Execute | Verb::Unknown | Verb::Read,
                        _,
                    ) => Fate::Deleted,
                };
                let reached = self.schema.reach(lease, relation.oid, fate.clone()).await?;
                for (index, (oid, fate)) in reached.iter().enumerate() {
                    let table = self.schema.table(*oid)?;
                    let resource = self.resource(&table.shape.name());
                    let class = if *fate == Fate::Deleted {
                        Class::WorldAffecting
                    } else {
                        change.class
                    };
                    effects.extend((index > 0).then(|| {
                        Effect::new(fate.verb(), class, resource.clone()).noting("by cascade")
                    }));
                    let beyond = table
                        .triggers_for(fate, false)
                        .next()
                        .map(|trigger| format!("it fires the trigger {trigger}"))
                        .or(table
                            .oddity
                            .filter(|oddity| oddity.reaches_beyond_its_rows())
                            .map(|oddity| oddity.to_string()));
                    effects.extend(
                        beyond.map(|note| Effect::world(fate.verb(), resource).noting(note)),
                    );
                }
                // A change to a view or a parent lands in the tables behind it.
                let passes_through = relation.is_view
                    || self
                        .schema
                        .table(relation.oid)
                        .is_ok_and(|table| table.is_partitioned || table.oddity.is_some())
                    || self.facts.tables.len() == 1;
                effects.extend(
                    self.facts
                        .behind
                        .iter()
                        .filter(|_| passes_through)
                        .map(|name| Effect::new(change.verb, change.class, self.resource(name))),
                );
                reach.extend(reached);
                root = Some((relation.oid, fate)).filter(|_| !relation.is_view);
            }
            let is_harmless =
                self.facts.concerns.is_empty() && statement.mentions.acting().is_none();
            found.push(clauses.zip(root).filter(|_| is_harmless).map(
                |(clauses, (table, fate))| RowChange {
                    clauses,
                    table,
                    fate,
                    reach,
                },
            ));
        }
        for (part, change) in self.parts.iter_mut().zip(found) {
            part.change = change;
        }
        Ok(())
    }

    /// Runs a query through a cursor, which caps its rows on the server and returns them as text.
    pub async fn fetch(
        &self,
        lease: &Lease,
        sql: &str,
        before: &str,
        after: &str,
        context: &Context,
    ) -> Result<String, Fault> {
        let (client, most) = (lease.client(), self.most_rows());
        let (lead, fetch) = (
            format!("{before};{DECLARE}"),
            format!("FETCH {} FROM halfhalt; {after}", most + 1),
        );
        let read = async |text: String, skipped: usize| {
            let grid = async {
                Grid::read(
                    client.simple_query_raw(&text).await?,
                    most,
                    0,
                    context,
                    |_| {},
                )
                .await
            };
            grid.await
                .map(Grid::finish)
                .map_err(|error| explain(&error, Some((sql, skipped))))
        };
        if lease.is_one_statement(sql) {
            return read(format!("{lead}{sql}\n;{fetch}"), lead.len()).await;
        }
        // The extended protocol refuses a second statement.
        client
            .batch_execute(before)
            .await
            .map_err(|error| explain(&error, None))?;
        client
            .execute_typed(&format!("{DECLARE}{sql}"), &[])
            .await
            .map_err(|error| explain(&error, Some((sql, DECLARE.len()))))?;
        read(fetch, 0).await
    }

    /// Runs any statement once. The extended protocol sees it first, and refuses a second one.
    pub async fn execute(
        &self,
        lease: &Lease,
        sql: &str,
        hidden: usize,
        context: &Context,
        take: impl FnMut(&tokio_postgres::SimpleQueryRow),
    ) -> Result<Grid, tokio_postgres::Error> {
        lease.client().prepare(sql).await?;
        Grid::read(
            lease.client().simple_query_raw(sql).await?,
            self.most_rows(),
            hidden,
            context,
            take,
        )
        .await
    }

    async fn read(&self, context: &Context) -> Result<Output, Fault> {
        let lease = self.pool.lease(context).await?;
        // A cursor is otherwise planned for its first few rows only.
        let begin = format!(
            "{}; SET LOCAL cursor_tuple_fraction = 1",
            self.pool.begin_reading(Isolation::Usual)
        );
        let mut is_open = true;
        let results = async {
            if let [Part { statement, .. }] = self.parts.as_slice()
                && statement.is_query
            {
                return self
                    .fetch(&lease, &statement.text, &begin, "ROLLBACK", context)
                    .await
                    .inspect(|_| is_open = false);
            }
            lease.rows(&begin).await?;
            let mut results = Vec::new();
            for Part { statement, .. } in &self.parts {
                results.push(match statement.is_query {
                    true => {
                        self.fetch(&lease, &statement.text, "", "CLOSE halfhalt", context)
                            .await?
                    }
                    false => {
                        let grid = self
                            .execute(&lease, &statement.text, 0, context, |_| {})
                            .await
                            .map_err(|error| explain(&error, Some((&statement.text, 0))))?;
                        if grid.has_rows() {
                            grid.finish()
                        } else {
                            statement.word.to_uppercase()
                        }
                    }
                });
            }
            Ok(results.join("\n\n"))
        }
        .await;
        let notices = lease.notices(context);
        if is_open {
            lease.roll_back().await
        } else {
            lease.release()
        }
        let (notices, results) = (notices?, results?);
        Ok(if notices.is_empty() {
            results
        } else {
            notices + &results
        }
        .into())
    }
}

#[async_trait]
impl Action for Query {
    async fn resolve(
        &mut self,
        effects: &mut Vec<Effect>,
        context: &Arc<Context>,
    ) -> Result<(), Fault> {
        let pool = self.pool.clone();
        *effects = match pool.in_time(1, self.look_up(context)).await {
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
        if self.only_reads {
            Ok(Preview::of_read())
        } else {
            self.show(context).await
        }
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        let context = &permit.context;
        if self.only_reads {
            context
                .unless_stopped(self.pool.in_time(self.parts.len(), self.read(context)))
                .await
                .map(Committed::Done)
        } else {
            Box::pin(self.write(&permit)).await.map(Committed::Done)
        }
    }
}
