//! What is known of one statement.

use super::names::{Mentions, Name};
use crate::effect::{Class, Hazard, Verb};

#[derive(Clone, Debug)]
pub struct Change {
    pub verb: Verb,
    pub class: Class,
    /// `None` for what is no table, or is not known.
    pub table: Option<Name>,
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Statement {
    pub text: String,
    /// Its first word, as `select` or `drop`.
    pub word: String,
    pub reads: Vec<Name>,
    pub changes: Vec<Change>,
    /// The calls that the parser saw.
    pub functions: Vec<Name>,
    pub mentions: Mentions,
    /// It is a query, so a cursor can cap its rows.
    pub is_query: bool,
    pub(super) hazard: Option<Hazard>,
    pub(super) targets: Vec<Name>,
}
