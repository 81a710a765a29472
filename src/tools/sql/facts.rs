//! What the catalog says of a statement's names, and a connection's memory of that.

use crate::classify::sql::names::{Mentions, Name};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Question {
    pub relations: BTreeSet<Name>,
    pub mentions: Mentions,
}

#[derive(Debug, Default)]
pub struct Facts {
    /// Each relation that exists, by the name that it was given.
    pub tables: HashMap<Name, Relation>,
    /// What is read along with it: through views, row policies, functions and inheritance.
    pub behind: BTreeSet<Name>,
    /// Why it may do more than read.
    pub concerns: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub oid: u64,
    pub name: Name,
    pub is_view: bool,
}

/// Facts hold for as long as no transaction commits anywhere in the cluster, which one short query tells.
#[derive(Default)]
pub struct Memory(pub Mutex<Remembered>);

#[derive(Default)]
pub struct Remembered {
    pub snapshot: String,
    /// On a busy server the short query would only be a wasted trip.
    pub is_quiet: bool,
    pub facts: HashMap<Question, Arc<Facts>>,
}
