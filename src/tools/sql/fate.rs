//! What a change does to the rows of one table.

use crate::classify::sql::clauses::{Clauses, RowAction};
use crate::effect::Verb;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fate {
    Inserted,
    Deleted,
    /// By TRUNCATE … CASCADE.
    Emptied,
    /// These columns change. None stands for any.
    Changed(Vec<String>),
}

impl Fate {
    pub fn of(clauses: &Clauses) -> Self {
        match clauses.action {
            RowAction::Insert(_) => Self::Inserted,
            RowAction::Delete => Self::Deleted,
            RowAction::Update | RowAction::Replace(..) => Self::Changed(clauses.set_columns()),
        }
    }

    pub fn verb(&self) -> Verb {
        match self {
            Self::Inserted => Verb::Create,
            Self::Deleted | Self::Emptied => Verb::Delete,
            Self::Changed(_) => Verb::Change,
        }
    }

    /// What undo does to the same rows.
    pub fn reversed(&self) -> Self {
        match self {
            Self::Inserted => Self::Deleted,
            Self::Deleted | Self::Emptied => Self::Inserted,
            Self::Changed(_) => self.clone(),
        }
    }

    pub fn columns(&self) -> &[String] {
        match self {
            Self::Changed(columns) => columns,
            Self::Inserted | Self::Deleted | Self::Emptied => &[],
        }
    }

    pub fn changes_any(&self, of: &[String]) -> bool {
        matches!(self, Self::Changed(columns) if columns.is_empty() || columns.iter().any(|column| of.contains(column)))
    }
}
