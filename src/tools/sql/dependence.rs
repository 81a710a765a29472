//! Whether the rows that a statement takes depend on the statements before it. A preview runs none of those.

use crate::effect::{ALL, Verb};
use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use super::fate::Fate;
use super::rows::{RowChange, words};
use crate::classify::sql::Statement;
use crate::classify::sql::lex;
use crate::gate::Fault;

/// From the best known.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Standing {
    Independent,
    /// It takes the same rows, but they may hold other values by then.
    SameRows,
    /// Some of its rows may be gone by then.
    AtMost,
    Dependent,
    /// What its tables are, or whether it can run at all, depends on them too.
    Redefined,
}

/// What the statements so far may have done, by the bare names of tables.
#[derive(Default)]
pub struct Earlier {
    /// Anything at all.
    is_opaque: bool,
    /// Anything to the rows of any table.
    has_unknown_writes: bool,
    redefined: BTreeSet<String>,
    inserted: BTreeSet<String>,
    deleted: BTreeSet<String>,
    changed: BTreeMap<String, BTreeSet<String>>,
}

impl Earlier {
    pub fn add_opaque(&mut self) {
        self.is_opaque = true;
    }

    /// DDL can bear on any table that it mentions.
    pub fn add_definition(&mut self, statement: &Statement, facts: &Facts) {
        let mut mentioned = words(&statement.text);
        let only_creates = statement
            .changes
            .iter()
            .all(|change| change.verb == Verb::Create);
        // A copy or a view leaves the tables that it is made from as they are.
        if only_creates
            && !["references", "partition", "inherits"]
                .iter()
                .any(|word| mentioned.contains(*word))
        {
            mentioned = statement
                .changes
                .iter()
                .filter_map(|change| Some(change.table.as_ref()?.name.clone()))
                .collect();
        }
        self.redefined.extend(mentioned);
        self.redefined.extend(
            facts
                .schema
                .0
                .values()
                .filter(|_| statement.word == "truncate")
                .map(|table| table.shape.name.clone()),
        );
        self.is_opaque |= statement.changes.iter().any(|change| {
            change.table.is_none() || change.table.as_ref().is_some_and(|table| table.name == ALL)
        });
    }

    pub fn add_rows(&mut self, change: &RowChange, facts: &Facts) -> Result<(), Fault> {
        for (table, fate) in change.touched(&facts.schema, None)? {
            for name in table.family() {
                match fate {
                    Fate::Inserted => drop(self.inserted.insert(name.clone())),
                    Fate::Deleted | Fate::Emptied => drop(self.deleted.insert(name.clone())),
                    Fate::Changed(set) => {
                        let columns = set
                            .iter()
                            .chain(&table.shape.generated)
                            .chain(table.stamps(fate));
                        self.changed
                            .entry(name.clone())
                            .or_default()
                            .extend(columns.cloned());
                        self.inserted
                            .extend(table.may_change_partition(fate).then(|| name.clone()));
                    }
                }
            }
            self.has_unknown_writes |= table
                .oddity
                .is_some_and(|oddity| oddity.reaches_beyond_its_rows());
            for trigger in table.triggers_for(fate) {
                self.has_unknown_writes |=
                    trigger.behaviour.writes.is_none() || trigger.behaviour.deletes;
                self.inserted
                    .extend(trigger.behaviour.writes.iter().flatten().cloned());
            }
        }
        Ok(())
    }

    fn changes(&self, table: &str, columns: &BTreeSet<String>) -> bool {
        self.changed
            .get(table)
            .is_some_and(|changed| !changed.is_disjoint(columns))
    }

    pub fn standing(
        &self,
        statement: &Statement,
        changes: &[RowChange],
        facts: &Facts,
    ) -> Result<Standing, Fault> {
        let mut touched = Vec::new();
        for change in changes {
            touched.extend(change.touched(&facts.schema, None)?);
        }
        let own: BTreeSet<&String> = touched
            .iter()
            .flat_map(|(table, _)| table.family())
            .collect();
        let named = statement.reads.iter().chain(
            statement
                .changes
                .iter()
                .filter_map(|change| change.table.as_ref()),
        );
        let is_redefined = named
            .map(|table| &table.name)
            .chain(own.iter().copied())
            .any(|name| self.redefined.contains(name));
        if self.is_opaque || is_redefined {
            return Ok(Standing::Redefined);
        }

        // The text that picks its rows. With a `*` in it, that may go by any column.
        let mut choosing = String::new();
        for change in changes {
            choosing += &format!("{}\n{}\n", change.clauses.filter, change.clauses.inputs());
            choosing += &facts.schema.table(change.table)?.row_security.text();
            choosing += if change.is_upsert() {
                &statement.text
            } else {
                ""
            };
        }
        let picks_by = words(&choosing);
        let has_star = lex::tokens(&choosing)
            .is_ok_and(|tokens| tokens.iter().any(|token| token.is_any("* natural table")));
        let is_written = |table: &str, by_any_column: bool| {
            self.inserted.contains(table)
                || self.deleted.contains(table)
                || self.redefined.contains(table)
                || self.changes(table, &picks_by)
                || (by_any_column && self.changed.contains_key(table))
        };
        let has_views = facts.relations.values().any(|relation| relation.is_view);
        let reads_written = statement
            .reads
            .iter()
            .any(|table| picks_by.contains(&table.name) && is_written(&table.name, has_star))
            || facts.behind.iter().any(|table| {
                (has_views || !own.contains(&table.name)) && is_written(&table.name, true)
            });
        let is_list = |change: &RowChange| {
            change.fate == Fate::Inserted
                && change
                    .clauses
                    .source()
                    .is_some_and(|source| source.listed.is_some())
        };
        if !changes.is_empty() && changes.iter().all(is_list) {
            return Ok(Standing::Independent);
        }
        let mut standing = if reads_written || self.has_unknown_writes {
            Standing::Dependent
        } else {
            Standing::Independent
        };
        for (table, _) in touched.iter().filter(|(_, fate)| **fate != Fate::Inserted) {
            let linking: BTreeSet<String> = touched
                .iter()
                .flat_map(|(table, fate)| {
                    table
                        .references
                        .iter()
                        .filter(|key| key.passes_on(fate).is_some())
                })
                .flat_map(|key| key.columns.iter().chain(&key.parent_columns))
                .cloned()
                .collect();
            for name in table.family() {
                standing = standing.max(match () {
                    () if self.inserted.contains(name)
                        || self.changes(name, &picks_by)
                        || self.changes(name, &linking) =>
                    {
                        Standing::Dependent
                    }
                    () if self.deleted.contains(name) => Standing::AtMost,
                    () if self.changed.contains_key(name) => Standing::SameRows,
                    () => Standing::Independent,
                });
            }
        }
        Ok(standing)
    }
}
