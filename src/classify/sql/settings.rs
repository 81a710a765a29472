//! What a SET means for the statements after it. Every setting ends with the call's transaction.

use super::lex::{Kind, Token, is_at, skip, skip_words};

const PLANNING: &str = "work_mem jit random_page_cost join_collapse_limit from_collapse_limit max_parallel_workers_per_gather";
const FORMATS: &str = "time timezone datestyle intervalstyle";
const IDENTITY: &str = "search_path schema role authorization row_security";
const LIMITS: &str = "statement_timeout lock_timeout idle_in_transaction_session_timeout transaction_timeout application_name synchronous_commit maintenance_work_mem max_parallel_maintenance_workers client_min_messages constraints";
/// Extensions whose settings can turn off auditing or masking, or run code.
const GUARDED_PREFIXES: &str = "pgaudit auto_explain pg_stat_statements plpgsql plperl pltcl plv8 anon rds citus sepgsql set_user";

#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    /// It bears on plans or formats, so it is part of a read.
    Harmless,
    /// An application's own, such as `app.tenant`, which row policies go by. It is part of a read too.
    Custom(String),
    /// It changes what names mean, or who acts.
    Identity,
    /// It bears on neither names nor rows.
    Limit,
    Unknown,
}

impl Setting {
    /// `tokens` follow the word SET.
    pub fn of(tokens: &[Token]) -> Self {
        let tokens = skip_words(tokens, "local session");
        let Some(first) = tokens.first().filter(|first| first.is_name()) else {
            return Self::Unknown;
        };
        let name = first.value.to_lowercase();
        let is = |names: &str| names.split(' ').any(|known| known == name);
        if is_at(tokens, 1, ".") {
            let parts = skip(tokens, 1)
                .chunks(2)
                .take_while(|pair| is_at(pair, 0, "."));
            let rest: String = parts
                .flatten()
                .map(|token| token.value.to_lowercase())
                .collect();
            return if is(GUARDED_PREFIXES) {
                Self::Unknown
            } else {
                Self::Custom(name + &rest)
            };
        }
        match () {
            () if is(PLANNING)
                || is(FORMATS)
                || (first.kind == Kind::Word && name.starts_with("enable_")) =>
            {
                Self::Harmless
            }
            () if is(IDENTITY) => Self::Identity,
            () if is(LIMITS) => Self::Limit,
            () => Self::Unknown,
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Harmless | Self::Custom(_))
    }

    /// Whether look-ups, previews and undo must run under it to see what the statements after it do.
    pub fn is_replayed(&self) -> bool {
        self.is_read() || *self == Self::Identity
    }
}
