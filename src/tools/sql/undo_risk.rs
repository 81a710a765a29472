//! Why a change to rows could not be undone, or might not be.

use super::census::Census;
use super::fate::Fate;
use super::rows::RowChange;
use super::schema::{Reference, Schema, Table, columns_of, differ};
use crate::gate::Fault;

/// What the account lacks to put rows back that met this fate.
fn missing_right(table: &Table, fate: &Fate) -> Option<&'static str> {
    match fate {
        Fate::Inserted => (!table.rights.delete).then_some("DELETE"),
        Fate::Deleted | Fate::Emptied => (!table.rights.insert).then_some("INSERT"),
        Fate::Changed(columns) => {
            let is_closed = |column| {
                !table.rights.update.contains(column) && !table.shape.generated.contains(column)
            };
            columns.iter().any(is_closed).then_some("UPDATE")
        }
    }
}

fn trigger_risk(table: &Table, fate: &Fate, schema: &Schema) -> Option<String> {
    let is_set = |column: &&String| fate.columns().contains(column);
    for trigger in table.triggers_for(fate) {
        let (name, does) = (&trigger.name, &trigger.behaviour);
        let writes = |table: &String| {
            does.writes
                .as_ref()
                .is_some_and(|tables| tables.contains(table))
        };
        let blocks = table
            .references
            .iter()
            .find(|key| writes(&key.child_name) && key.passes_on(&Fate::Deleted).is_none());
        if does.deletes {
            return Some(format!(
                "the trigger {name} deletes rows, which are not journaled"
            ));
        } else if *fate == Fate::Inserted && writes(&table.shape.name) {
            return Some(format!(
                "the trigger {name} goes on to change {}",
                table.shape.short_name()
            ));
        } else if let Some(key) = blocks.filter(|_| *fate == Fate::Inserted) {
            return Some(format!(
                "the trigger {name} adds rows to {} that refer to the new ones",
                key.child_name
            ));
        }
    }
    for trigger in table.triggers_for(&fate.reversed()) {
        let (name, does) = (&trigger.name, &trigger.behaviour);
        let may_refuse = match fate {
            Fate::Changed(_) => does.guards.iter().any(|column| is_set(&column)),
            Fate::Inserted => does.refuses || !does.guards.is_empty(),
            Fate::Deleted | Fate::Emptied => does.refuses,
        };
        // A child that goes by its parent's key would be there twice: made anew, and put back.
        let is_made_twice = |key: &&Reference| {
            let has_own_key = |child: &Table| {
                child
                    .unique
                    .values()
                    .any(|unique| key.columns.iter().all(|column| unique.contains(column)))
            };
            does.inserts.contains(&key.child_name)
                && key.passes_on(fate) == Some(Fate::Deleted)
                && schema.table(key.child).is_ok_and(has_own_key)
        };
        let sets_key = table
            .shape
            .key
            .iter()
            .any(|column| does.stamps.contains(column) && !does.tidies.contains(column));
        if let Some(key) = table.references.iter().find(is_made_twice) {
            return Some(format!(
                "the trigger {name} would make the rows of {} anew",
                key.child_name
            ));
        } else if sets_key && *fate != Fate::Inserted {
            return Some(format!("the trigger {name} would give the rows new keys"));
        } else if may_refuse || does.may_skip {
            return Some(format!("the trigger {name} may refuse the way back"));
        } else if let Some(column) = does.rewrites.iter().find(is_set) {
            return Some(format!("the trigger {name} would compute {column} anew"));
        }
    }
    None
}

impl RowChange {
    /// The nodes that it changes. Without a census, that may be all.
    pub fn touched<'a>(
        &'a self,
        schema: &'a Schema,
        census: Option<&Census>,
    ) -> Result<Vec<(&'a Table, &'a Fate)>, Fault> {
        let unseen = census.map_or(Ok(Vec::new()), |census| self.unseen(schema, census))?;
        let mut touched = Vec::new();
        for (node, (oid, fate)) in self.reach.iter().enumerate() {
            if node == 0
                || census.is_none_or(|census| census.of(node) > 0)
                || unseen.iter().any(|(own, _)| *own == node)
            {
                touched.push((schema.table(*oid)?, fate));
            }
        }
        Ok(touched)
    }

    /// Why its rows cannot be journaled.
    pub fn obstacle(
        &self,
        schema: &Schema,
        census: Option<&Census>,
    ) -> Result<Option<String>, Fault> {
        let own = schema.table(self.table)?;
        if self.is_upsert() && (own.may_change_key(&self.fate) || self.reach.len() > 1) {
            return Ok(Some("the upsert changes keys".into()));
        }
        for (index, (table, fate)) in self.touched(schema, census)?.into_iter().enumerate() {
            let is_predicted = index == 0 && self.predicted_key(table).is_some();
            let cause = if let Some(oddity) = table.oddity {
                oddity.to_string()
            } else if table.shape.key.is_empty() {
                "has no primary key".into()
            } else if index > 0 && table.row_security.hides_rows() {
                "may have rows that row security hides".into()
            } else if !table.row_security.lets_undo(fate) {
                "has row security that may not let the old rows back".into()
            } else if let Some(trigger) = table
                .triggers_for(fate)
                .iter()
                .find(|trigger| trigger.behaviour.may_skip)
            {
                format!(
                    "has the trigger {}, which may do something else in place of the change",
                    trigger.name
                )
            } else if fate
                .columns()
                .iter()
                .any(|column| table.shape.identities.contains(column))
            {
                "would get new identities".into()
            } else if table.may_change_partition(fate)
                && table.may_change_key(fate)
                && !is_predicted
            {
                "would get rows in partitions that cannot be foreseen".into()
            } else if table.has_closed_partitions
                && self.moves_keys_in(table, schema)
                && !is_predicted
            {
                "would get new keys in partitions that this account cannot read".into()
            } else if let Some(right) = missing_right(table, fate) {
                format!("gives this account no {right} right, which undo needs")
            } else {
                continue;
            };
            return Ok(Some(format!("{} {cause}", table.shape.short_name())));
        }
        Ok(census
            .is_some_and(|census| census.is_too_large)
            .then(|| "it touches more than 100,000 rows or 50 MB".into()))
    }

    /// Whether any node may change the keys of a table. A cascade may come back to it under the name of a partition.
    pub fn moves_keys_in(&self, table: &Table, schema: &Schema) -> bool {
        let is_kin = |other: &Table| {
            other.shape == table.shape
                || other
                    .partitions
                    .values()
                    .any(|name| *name == table.shape.name)
                || table
                    .partitions
                    .values()
                    .any(|name| *name == other.shape.name)
        };
        self.reach
            .iter()
            .any(|(oid, fate)| schema.table(*oid).is_ok_and(is_kin) && table.may_change_key(fate))
    }

    /// Why PostgreSQL may not take the old rows back. They are journaled all the same, but undo is not promised.
    pub fn undo_risk(
        &self,
        schema: &Schema,
        census: Option<&Census>,
    ) -> Result<Option<String>, Fault> {
        for (table, fate) in self.touched(schema, census)? {
            if let Some(name) = table.not_valid.as_ref().filter(|_| *fate != Fate::Inserted) {
                return Ok(Some(format!(
                    "the old rows may break {name}, which is NOT VALID"
                )));
            } else if let Some(risk) = trigger_risk(table, fate, schema) {
                return Ok(Some(risk));
            }
        }
        // Undo knows an order for a unique index, but none for an exclusion constraint.
        let is_several = census.is_none_or(|census| census.own() > 1);
        let clash = schema
            .table(self.table)?
            .exclusions
            .iter()
            .find(|(_, columns)| is_several && self.fate.changes_any(columns));
        Ok(
            clash
                .map(|(index, _)| format!("the old values may clash in {index} on their way back")),
        )
    }

    /// A query for whether a row gets a referenced value that equals one which is given up. It is NULL where the new
    /// values cannot be foreseen. Undo could not tell the children of such rows apart.
    pub fn shift_query(&self, table: &Table) -> Option<String> {
        let mut tests = Vec::new();
        for reference in table
            .references
            .iter()
            .filter(|reference| reference.passes_on(&self.fate).is_some())
        {
            let columns = &reference.parent_columns;
            let new: Option<Vec<String>> = columns
                .iter()
                .map(|column| self.new_value(table, column))
                .collect();
            let Some(new) = new else {
                tests.push("NULL::bool".into());
                continue;
            };
            let old: Vec<String> = columns
                .iter()
                .map(|column| {
                    table.cast(
                        column,
                        &columns_of(&self.clauses.alias, std::slice::from_ref(column)),
                    )
                })
                .collect();
            let pairs = self.select(
                table,
                &format!("ROW({}), ROW({})", old.join(", "), new.join(", ")),
                "",
            );
            tests.push(format!("EXISTS (WITH moved AS MATERIALIZED (SELECT * FROM ({pairs}) s (a, b) WHERE {}) SELECT a FROM moved INTERSECT SELECT b FROM moved)", differ("a", "b")));
        }
        (matches!(self.fate, Fate::Changed(_)) && !self.is_upsert() && !tests.is_empty())
            .then(|| format!("SELECT {}", tests.join(" OR ")))
    }
}
