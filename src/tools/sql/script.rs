//! A call's statements, each with what the catalog says of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cover::{Cover, Method};
use super::dependence::{Earlier, Standing};
use super::facts::{Facts, Question};
use super::fate::Fate;
use super::pool::{Lease, Pool};
use super::rows::{RowChange, words};
use super::schema::Oddity;
use super::trip::Failure;
use crate::classify::sql::Statement;
use crate::classify::sql::clauses::Clauses;
use crate::classify::sql::definition::Definition;
use crate::classify::sql::names::{self, Builtin, Name};
use crate::classify::sql::settings::Setting;
use crate::effect::{Effect, Resource, Verb};
use crate::gate::{Context, Fault};

pub struct Script {
    pub pool: Arc<Pool>,
    pub parts: Vec<Part>,
    /// One for each stretch of statements under the same settings.
    pub facts: Vec<Arc<Facts>>,
}

pub struct Part {
    pub statement: Arc<Statement>,
    pub facts: Arc<Facts>,
    /// Empty unless its rows can be found by queries that are themselves harmless reads.
    pub changes: Vec<RowChange>,
    pub standing: Standing,
    pub is_first: bool,
    pub cover: Cover,
    /// Set once it has been previewed.
    pub promise: Option<Promise>,
}

/// What a preview has said of a statement, which must still be so when it runs.
#[derive(Default)]
pub struct Promise {
    pub bindings: Vec<Binding>,
    /// The most rows that it takes itself.
    pub rows: Option<u64>,
    pub is_journaled: bool,
    pub is_undoable: bool,
}

/// A query, and the first value that it gave.
pub struct Binding {
    /// Keeps that value from changing until the statement has run.
    pub lock: Option<String>,
    pub query: String,
    pub value: String,
}

/// The arms of a statement that changes the rows of one table, and does nothing else.
pub fn arms(statement: &Statement) -> Option<(&Name, Vec<Clauses>)> {
    // The others only lock the rows of a subquery.
    let own: Vec<_> = statement
        .changes
        .iter()
        .filter(|change| change.verb != Verb::Execute || change.table.is_some())
        .collect();
    let table = own
        .first()?
        .table
        .as_ref()
        .filter(|_| !statement.is_definition())?;
    let arms = Clauses::of(statement.inner_text())?;
    let is_upsert = arms
        .iter()
        .any(|arm| arm.source().is_some_and(|source| source.may_conflict))
        && arms.len() == 2;
    (own.len() == 1 + usize::from(is_upsert)).then_some((table, arms))
}

/// What a statement may do to the rows of the tables that it names.
pub fn fates(statement: &Statement) -> Vec<(Name, Fate)> {
    if let Some((table, arms)) = arms(statement) {
        return arms
            .iter()
            .map(|arm| (table.clone(), Fate::of(arm)))
            .collect();
    }
    let empties = statement.word == "truncate"
        && Definition::of(&statement.text).is_none_or(|definition| definition.cascades);
    let (mut fates, merges) = (
        Vec::new(),
        !statement.changes.is_empty() && words(&statement.text).contains("merge"),
    );
    for change in statement
        .changes
        .iter()
        .filter(|_| empties || !statement.is_definition())
    {
        // What is not understood is taken for the worst.
        let all = match change.verb {
            _ if empties => vec![Fate::Emptied],
            Verb::Create => vec![Fate::Inserted],
            Verb::Change if !merges => vec![Fate::Changed(Vec::new())],
            Verb::Change => vec![Fate::Inserted, Fate::Changed(Vec::new()), Fate::Deleted],
            Verb::Delete | Verb::Execute | Verb::Unknown | Verb::Read => vec![Fate::Deleted],
        };
        fates.extend(
            change
                .table
                .iter()
                .flat_map(|table| all.iter().map(|fate| (table.clone(), fate.clone()))),
        );
    }
    fates
}

/// Whether look-ups run under this SET. A role that the same call creates or grants is not there for them.
fn is_replayed(statement: &Statement, earlier: &[Arc<Statement>]) -> bool {
    let takes_role = || {
        words(&statement.text)
            .iter()
            .any(|word| word == "role" || word == "authorization")
    };
    statement.setting.as_ref().is_some_and(Setting::is_replayed)
        && !(earlier
            .iter()
            .any(|other| ["create", "grant"].contains(&other.word.as_str()))
            && takes_role())
}

/// What to ask the catalog, and for each statement the number of its question.
pub fn questions(statements: &[Arc<Statement>]) -> (Vec<Question>, Vec<usize>) {
    let (mut questions, mut numbers, mut open) = (Vec::new(), Vec::new(), Question::default());
    let mut is_used = false;
    for (index, statement) in statements.iter().enumerate() {
        if is_replayed(statement, statements.split_at(index).0) {
            if std::mem::take(&mut is_used) {
                let next = Question {
                    settings: open.settings.clone(),
                    custom_settings: open.custom_settings.clone(),
                    ..Question::default()
                };
                questions.push(std::mem::replace(&mut open, next));
            }
            open.settings.push(statement.text.clone());
            if let Some(Setting::Custom(name)) = &statement.setting {
                open.custom_settings.insert(name.clone());
            }
        } else {
            is_used = true;
            open.mentions.add(&statement.mentions);
            open.relations.extend(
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
            open.relations.extend(
                (!statement.has_plan())
                    .then(|| Definition::of(&statement.text)?.table)
                    .flatten(),
            );
            open.relations.extend(statement.block_relations());
            open.changes.extend(fates(statement));
        }
        numbers.push(questions.len());
    }
    questions.push(open);
    (questions, numbers)
}

pub fn table_resource(target: &str, name: &Name) -> Resource {
    Resource::Table {
        target: Some(target.into()),
        schema: name.schema.clone(),
        name: Some(name.name.clone()),
    }
}

/// A function with side effects that it calls. `nextval` in a plain VALUES is no more than a column's default is.
fn acting(statement: &Statement) -> Option<&String> {
    let mentions = &statement.mentions;
    let mut all = mentions
        .calls
        .iter()
        .chain(&mentions.attributes)
        .filter(|name| names::builtin(name) == Some(Builtin::Acts));
    let first = all.next()?;
    let is_list = |arms: &[Clauses]| matches!(arms, [only] if only.with.is_empty() && only.source().is_some_and(|source| source.listed.is_some()));
    let only_numbers = first == "nextval"
        && all.next().is_none()
        && arms(statement).is_some_and(|(_, arms)| is_list(&arms));
    (!only_numbers).then_some(first)
}

fn row_changes(statement: &Statement, facts: &Facts) -> Result<Vec<RowChange>, Fault> {
    let is_harmless = facts.concerns.is_empty() && acting(statement).is_none();
    let Some((table, arms)) = arms(statement)
        .filter(|_| is_harmless)
        .and_then(|(name, arms)| Some((facts.relation(name)?, arms)))
    else {
        return Ok(Vec::new());
    };
    let (known, mut changes) = (facts.schema.table(table.oid)?, Vec::new());
    for arm in arms {
        // Without a column in its condition, a statement is not held to the rows that its account can see.
        let reads_columns = words(&arm.filter)
            .iter()
            .any(|word| known.shape.columns.contains(word));
        let is_blind = arm.source().is_none()
            && (!known.rights.select
                || (!reads_columns && known.row_security.takes_unseen_rows(&Fate::of(&arm))));
        if is_blind || known.oddity.is_some_and(Oddity::reaches_beyond_its_rows) {
            return Ok(Vec::new());
        }
        changes.push(RowChange::new(arm, table.oid, &facts.schema, facts.varies)?);
    }
    Ok(changes)
}

impl Script {
    pub fn new(
        pool: &Arc<Pool>,
        statements: &[Arc<Statement>],
        numbers: &[usize],
        facts: Vec<Arc<Facts>>,
        context: &Context,
    ) -> Result<Self, Fault> {
        let may_read =
            |name: &Name| context.may_read(&Effect::read(table_resource(&pool.name, name)));
        let (mut parts, mut earlier, mut has_copied) = (Vec::new(), Earlier::default(), false);
        for (index, (statement, number)) in statements.iter().zip(numbers).enumerate() {
            let facts = facts
                .get(*number)
                .ok_or_else(|| Fault::Failed("a statement was not looked up".into()))?;
            let mut changes = row_changes(statement, facts)?;
            let standing = earlier.standing(statement, &changes, facts)?;
            if standing == Standing::Redefined {
                changes.clear();
            }
            let mut cover = Cover::of(statement, facts, &may_read);
            // A cursor, a temporary table or SQL in a string carries values past the masks.
            let runs_text = statement
                .mentions
                .acting()
                .is_some_and(|name| name.contains("_to_xml") || name.starts_with("dblink"));
            if (has_copied && standing == Standing::Redefined)
                || (runs_text && !pool.settings.mask.is_empty())
            {
                (cover.method, cover.reaches) = (
                    Method::ByOrigin {
                        hides_computed: true,
                    },
                    true,
                );
            }
            has_copied |= cover.computes_on.is_some() && !statement.is_query;
            let part = Part {
                statement: statement.clone(),
                facts: facts.clone(),
                changes,
                standing,
                cover,
                promise: None,
                is_first: index == 0,
            };
            for change in &part.changes {
                earlier.add_rows(change, facts)?;
            }
            let is_unreplayed = statement.setting.as_ref().is_some_and(Setting::is_replayed)
                && !is_replayed(statement, statements.split_at(index).0);
            if statement.is_definition() {
                earlier.add_definition(statement, facts);
            } else if part.is_opaque() || is_unreplayed {
                earlier.add_opaque();
            }
            parts.push(part);
        }
        Ok(Self {
            pool: pool.clone(),
            parts,
            facts,
        })
    }

    pub async fn lease(&self, context: &Context) -> Result<Lease, Fault> {
        let custom = |part: &Part| {
            if let Some(Setting::Custom(name)) = &part.statement.setting {
                Some(name.clone())
            } else {
                None
            }
        };
        self.pool
            .lease_for(
                &self
                    .parts
                    .iter()
                    .filter_map(custom)
                    .collect::<BTreeSet<_>>(),
                context,
            )
            .await
    }

    pub fn resource(&self, part: &Part, name: &Name) -> Resource {
        table_resource(
            &self.pool.name,
            part.facts
                .relation(name)
                .map_or(name, |relation| &relation.name),
        )
    }

    pub fn may_read(&self, part: &Part, name: &Name, context: &Context) -> bool {
        context.may_read(&Effect::read(self.resource(part, name)))
    }

    /// The server's complaint about a statement, without masked values.
    pub fn explain(&self, part: &Part, failure: &Failure) -> Fault {
        match failure.explain(
            part.cover
                .withheld(failure, &part.facts, &self.pool.settings),
        ) {
            Fault::Target(error, text)
                if failure.code() == "42803"
                    && matches!(part.cover.method, Method::Copies { .. }) =>
            {
                Fault::Target(
                    error,
                    format!(
                        "{text}\nThe table has masked columns, so its key alone does not group it here. Select the columns by name."
                    ),
                )
            }
            fault => fault,
        }
    }
}

impl Part {
    /// Why running even a piece of it could do more than read.
    pub fn concern(&self) -> Option<String> {
        let acting = acting(&self.statement)
            .map(|function| format!("the function {function} has side effects"));
        acting.or_else(|| {
            self.facts
                .concerns
                .first()
                .filter(|_| self.statement.setting.is_none())
                .cloned()
        })
    }

    /// Whether it may change something that is not followed row by row.
    pub fn is_opaque(&self) -> bool {
        let statement = &self.statement;
        let only_locks = statement.is_query || statement.word == "lock";
        let is_known_setting = statement
            .setting
            .as_ref()
            .is_some_and(|setting| *setting != Setting::Unknown);
        self.concern().is_some()
            || (self.changes.is_empty()
                && !statement.changes.is_empty()
                && !only_locks
                && !is_known_setting)
    }
}
