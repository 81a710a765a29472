//! The tables that a change to rows can reach, with their keys, foreign keys and triggers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fate::Fate;
use super::row_security::RowSecurity;
use crate::classify::sql::lex::quote_name;
use crate::classify::sql::names::Name;
use crate::classify::sql::trigger::Behaviour;
use crate::gate::Fault;

const MOST_TABLES: usize = 300;

/// What undo must know of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub schema: String,
    pub name: String,
    pub columns: Vec<String>,
    pub generated: Vec<String>,
    /// `GENERATED ALWAYS AS IDENTITY`, which an UPDATE cannot set.
    pub identities: Vec<String>,
    /// The primary key, or else a unique one without NULLs.
    pub key: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Table {
    pub shape: Shape,
    pub is_partitioned: bool,
    /// Too large to read through for a preview.
    pub is_large: bool,
    pub partition_key: String,
    /// The names of all that lie below it.
    pub partitions: BTreeMap<u64, String>,
    /// The account can read some of them only through this table.
    pub has_closed_partitions: bool,
    /// Why its rows cannot simply be copied and put back.
    pub oddity: Option<Oddity>,
    pub triggers: Vec<Trigger>,
    pub references: Vec<Reference>,
    pub row_security: RowSecurity,
    pub rights: Rights,
    /// The columns of each unique constraint.
    pub unique: BTreeMap<String, Vec<String>>,
    /// The columns that each exclusion constraint goes by.
    pub exclusions: BTreeMap<String, Vec<String>>,
    /// A constraint that its present rows may break.
    pub not_valid: Option<String>,
    /// For a domain, the type beneath it. `None` where the account cannot name the type.
    types: BTreeMap<String, Option<String>>,
}

#[derive(Debug, Deserialize)]
pub struct Rights {
    pub select: bool,
    pub insert: bool,
    pub delete: bool,
    /// The columns that the account may set.
    pub update: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(from = "TriggerRow")]
pub struct Trigger {
    pub name: String,
    /// As in `pg_trigger.tgtype`.
    events: u64,
    /// Those of `UPDATE OF`.
    columns: Vec<String>,
    pub behaviour: Behaviour,
}

#[derive(Deserialize)]
struct TriggerRow(
    String,
    u64,
    Vec<String>,
    String,
    String,
    String,
    Vec<String>,
);

/// A foreign key that points at a table, or at one of its partitions.
#[derive(Debug, Deserialize)]
pub struct Reference {
    pub child: u64,
    pub child_name: String,
    /// The partitions that it covers, unless that is all.
    pub stores: Option<Vec<u64>>,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// Those, and the columns that they are generated from.
    pub sources: Vec<String>,
    on_delete: char,
    on_update: char,
}

#[derive(Debug, Default)]
pub struct Schema(pub BTreeMap<u64, Table>);

impl From<TriggerRow> for Trigger {
    fn from(
        TriggerRow(name, events, columns, language, function, source, arguments): TriggerRow,
    ) -> Self {
        let mut behaviour = Behaviour::of(&language, &function, &source, &arguments);
        // Only a BEFORE trigger for each row has a say in what is stored.
        if events & 3 != 3 {
            behaviour = Behaviour {
                stamps: BTreeSet::new(),
                rewrites: BTreeSet::new(),
                tidies: BTreeSet::new(),
                may_skip: false,
                ..behaviour
            };
        }
        Self {
            name,
            events,
            columns,
            behaviour,
        }
    }
}

impl Shape {
    /// The columns that an INSERT gives values for.
    pub fn stored(&self) -> Vec<String> {
        self.columns
            .iter()
            .filter(|column| !self.generated.contains(column))
            .cloned()
            .collect()
    }

    pub fn name(&self) -> Name {
        Name {
            schema: Some(self.schema.clone()),
            name: self.name.clone(),
        }
    }

    pub fn short_name(&self) -> String {
        if self.schema == "public" {
            self.name.clone()
        } else {
            format!("{}.{}", self.schema, self.name)
        }
    }
}

pub fn columns_of(alias: &str, columns: &[String]) -> String {
    let listed: Vec<String> = columns
        .iter()
        .map(|column| format!("{alias}.{}", quote_name(column)))
        .collect();
    listed.join(", ")
}

/// A condition on two lists of values. They differ even where they are equal but spelled differently, as 1.0 and 1.00
/// are, for which a foreign key acts too.
pub fn differ(old: &str, new: &str) -> String {
    format!("ROW({old})::text <> ROW({new})::text COLLATE \"C\"")
}

impl Table {
    /// A value, or a value's text, as the column would store it.
    pub fn cast(&self, column: &str, value: &str) -> String {
        match self.types.get(column) {
            Some(Some(stored)) => format!("({value})::{stored}"),
            _ => format!("({value})"),
        }
    }

    /// Without the tables that inherit from it, as foreign keys see it.
    pub fn only(&self) -> String {
        format!(
            "{}{}",
            if self.is_partitioned { "" } else { "ONLY " },
            self.shape.name().sql()
        )
    }

    /// Its own name and those of its partitions.
    pub fn family(&self) -> impl Iterator<Item = &String> {
        self.partitions.values().chain([&self.shape.name])
    }

    pub fn may_change_key(&self, fate: &Fate) -> bool {
        let Shape { key, generated, .. } = &self.shape;
        fate.changes_any(key)
            || (matches!(fate, Fate::Changed(_))
                && generated.iter().any(|column| key.contains(column)))
    }

    pub fn may_change_partition(&self, fate: &Fate) -> bool {
        let words = || {
            self.partition_key
                .split(|letter: char| "(), \"".contains(letter))
        };
        fate.columns().iter().any(|column| {
            words().any(|word| word == column) || self.partition_key.contains(&quote_name(column))
        })
    }

    pub fn triggers_for(&self, fate: &Fate) -> Vec<&Trigger> {
        let (insert, delete, update, truncate) = (4, 8, 16, 32);
        let events = match fate {
            Fate::Inserted => insert,
            Fate::Deleted => delete,
            Fate::Emptied => truncate,
            Fate::Changed(_) => update,
        };
        // A row that moves to another partition is deleted and inserted.
        let moving = if self.may_change_partition(fate) {
            insert | delete
        } else {
            0
        };
        let fires = |trigger: &&Trigger| {
            let is_for_these = events != update
                || trigger.columns.is_empty()
                || fate.changes_any(&trigger.columns);
            (trigger.events & events != 0 && is_for_these) || trigger.events & moving != 0
        };
        self.triggers.iter().filter(fires).collect()
    }

    /// Whether a trigger tidies the value that a statement gives this column, which is then still the statement's.
    pub fn is_tidied(&self, column: &str) -> bool {
        self.triggers
            .iter()
            .any(|trigger| trigger.behaviour.tidies.contains(column))
    }

    /// The columns that triggers set.
    pub fn stamps(&self, fate: &Fate) -> BTreeSet<&String> {
        self.triggers_for(fate)
            .into_iter()
            .flat_map(|trigger| &trigger.behaviour.stamps)
            .collect()
    }
}

impl Reference {
    /// What the foreign key does to the child's rows.
    pub fn passes_on(&self, fate: &Fate) -> Option<Fate> {
        let action = match fate {
            Fate::Emptied => return Some(Fate::Emptied),
            Fate::Deleted => self.on_delete,
            Fate::Changed(_) if fate.changes_any(&self.sources) => self.on_update,
            Fate::Changed(_) | Fate::Inserted => return None,
        };
        match (action, fate) {
            ('c', Fate::Deleted) => Some(Fate::Deleted),
            ('c' | 'n' | 'd', _) => Some(Fate::Changed(self.columns.clone())),
            _ => None,
        }
    }
}

impl Schema {
    pub fn table(&self, oid: u64) -> Result<&Table, Fault> {
        self.0
            .get(&oid)
            .ok_or_else(|| Fault::Stale("a table has been dropped meanwhile".into()))
    }

    /// A table and all that its change cascades to, each with its fate. The table itself is first, and comes again if
    /// a cascade leads back to it. Deletions come before changes.
    pub fn reach(&self, oid: u64, fate: Fate) -> Result<Vec<(u64, Fate)>, Fault> {
        let (mut reached, mut done) = (vec![(oid, fate)], 0);
        while let Some((oid, fate)) = reached.get(done).cloned() {
            for reference in &self.table(oid)?.references {
                let next = reference
                    .passes_on(&fate)
                    .map(|fate| (reference.child, fate));
                reached
                    .extend(next.filter(|next| !reached.iter().skip(1).any(|known| known == next)));
            }
            done += 1;
            if done > MOST_TABLES {
                return Err(Fault::Invalid(format!(
                    "the change cascades to more than {MOST_TABLES} tables; change the dependent tables first"
                )));
            }
        }
        if let Some(cascades) = reached.get_mut(1..) {
            cascades.sort_by_key(|(oid, fate)| (matches!(fate, Fate::Changed(_)), *oid));
        }
        Ok(reached)
    }
}

/// Why a table's rows cannot be followed or put back.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, thiserror::Error)]
pub enum Oddity {
    #[error("is not a plain table")]
    NotPlain,
    #[error("has rules")]
    Rules,
    #[error("has tables that inherit from it")]
    Inheritors,
    #[error("cannot be read by this account")]
    Unreadable,
    #[error("has numbers that extra_float_digits rounds")]
    RoundedNumbers,
    #[error("has times that DateStyle makes ambiguous")]
    AmbiguousTimes,
}

impl Oddity {
    /// Whether a change to the table may do more than change its rows.
    pub fn reaches_beyond_its_rows(self) -> bool {
        match self {
            Self::NotPlain | Self::Rules => true,
            Self::Inheritors | Self::Unreadable | Self::RoundedNumbers | Self::AmbiguousTimes => {
                false
            }
        }
    }
}
