//! What the catalog says of a call's names.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;

use super::fate::Fate;
use super::schema::Schema;
use crate::classify::sql::names::{Mentions, Name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Question {
    /// The SET statements under which the names are meant.
    pub settings: Vec<String>,
    pub custom_settings: BTreeSet<String>,
    pub relations: BTreeSet<Name>,
    pub mentions: Mentions,
    pub changes: BTreeSet<(Name, Fate)>,
}

#[derive(Debug, Default)]
pub struct Facts {
    pub settings: Vec<String>,
    /// Each relation that the statements name and that exists, by the name that it was given.
    pub tables: HashMap<Name, u64>,
    /// Those, and all that their definitions name.
    pub relations: BTreeMap<u64, Relation>,
    /// What is read along with them: through views, row policies, functions and inheritance.
    pub behind: BTreeSet<Name>,
    /// Why they may do more than read.
    pub concerns: Vec<String>,
    /// The tables that their changes can reach.
    pub schema: Schema,
    /// The functions that read masked columns.
    pub revealing: BTreeSet<String>,
    /// For `pg_stats`, the tables that have statistics.
    pub analyzed: Vec<Relation>,
    /// A function or view that they use goes by the clock or by chance.
    pub varies: bool,
    /// A procedure that they call commits.
    pub commits: bool,
    /// `current_setting` could give them a password.
    pub has_password_setting: bool,
    /// A statement that fails unless the catalog still says all this.
    pub check: String,
    pub digest: String,
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub oid: u64,
    pub name: Name,
    pub is_view: bool,
    pub columns: Vec<Column>,
    /// Of a view or materialized view.
    pub definition: Option<String>,
    /// Its parents and children, by partitioning or inheritance.
    pub kin: Vec<Name>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Column {
    pub name: String,
    pub number: i16,
    /// It is no number, truth value, time or enum.
    pub holds_text: bool,
    pub is_number: bool,
    pub is_readable: bool,
    /// The expression of a generated column.
    pub generated_from: Option<String>,
    #[serde(skip)]
    pub mask: Option<Mask>,
}

/// From the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mask {
    /// It holds SQL or settings, and only the passwords in those are masked.
    Passwords,
    /// It holds samples of another column, and is masked where that one is guarded.
    Samples,
    /// Its name says that it holds credentials.
    Credential,
    /// The policy names it.
    Listed,
}

impl Facts {
    pub fn relation(&self, name: &Name) -> Option<&Relation> {
        self.relations.get(self.tables.get(name)?)
    }

    /// Whether an error or notice from a trigger may quote a masked value.
    pub fn has_telling_trigger(&self, may_be_masked: impl Fn(&str) -> bool) -> bool {
        self.schema.0.iter().any(|(oid, table)| {
            let known = self
                .relations
                .get(oid)
                .into_iter()
                .flat_map(|table| &table.columns);
            let mut masked: Vec<&String> = known
                .filter(|column| column.mask.is_some())
                .map(|column| &column.name)
                .collect();
            masked.extend(
                table
                    .shape
                    .columns
                    .iter()
                    .filter(|column| !self.relations.contains_key(oid) && may_be_masked(column)),
            );
            let mut quoted = table
                .triggers
                .iter()
                .flat_map(|trigger| &trigger.behaviour.quotes);
            !masked.is_empty() && quoted.any(|column| column == "*" || masked.contains(&column))
        })
    }

    pub fn has_mask(&self, mask: Mask) -> bool {
        self.relations
            .values()
            .flat_map(|relation| &relation.columns)
            .any(|column| column.mask == Some(mask))
    }
}
