//! What is known of one statement.

use super::bind::ListCheck;
use super::lex;
use super::names::{Mentions, Name};
use super::settings::Setting;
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
    /// For a SET.
    pub setting: Option<Setting>,
    /// For EXPLAIN, where in the text the statement that it explains begins.
    pub explained: Option<usize>,
    /// It stands between BEGIN and ROLLBACK, so it is only previewed.
    pub is_dry_run: bool,
    pub lists: Option<ListCheck>,
    pub(super) hazard: Option<Hazard>,
    pub(super) targets: Vec<Name>,
}

impl Statement {
    /// The text without an EXPLAIN before it.
    pub fn inner_text(&self) -> &str {
        self.text
            .get(self.explained.unwrap_or(0)..)
            .unwrap_or_default()
    }

    pub fn for_real(&self) -> Self {
        Self {
            is_dry_run: false,
            ..self.clone()
        }
    }

    /// For a DO, its code.
    pub fn block(&self) -> Option<String> {
        let tokens = lex::tokens(&self.text).ok().filter(|_| self.word == "do")?;
        let quoted = self.text.get(
            tokens
                .iter()
                .filter(|token| token.kind == lex::Kind::Text)
                .max_by_key(|token| token.span.len())?
                .span
                .clone(),
        )?;
        match quoted
            .strip_prefix('$')
            .and_then(|rest| rest.split_once('$'))
        {
            Some((tag, rest)) => rest
                .get(..rest.len().checked_sub(tag.len() + 2)?)
                .map(Into::into),
            None => Some(
                quoted
                    .split_once('\'')?
                    .1
                    .strip_suffix('\'')?
                    .replace("''", "'"),
            ),
        }
    }

    /// The tables that a DO's code names.
    pub fn block_relations(&self) -> Vec<Name> {
        let tokens = self.block().and_then(|code| lex::tokens(&code).ok());
        tokens.map_or(Vec::new(), |tokens| super::names::relations(&tokens))
    }

    pub fn is_definition(&self) -> bool {
        ["drop", "truncate", "alter", "create"].contains(&self.word.as_str())
    }

    /// Whether it is a query or a change to rows, which the server can plan without running it.
    pub fn has_plan(&self) -> bool {
        [
            "select", "with", "values", "table", "(", "insert", "update", "delete", "merge",
        ]
        .contains(&self.word.as_str())
    }
}
