//! What a statement's names stand for: the tables behind views, and whether functions only read.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::facts::Remembered;
pub use super::facts::{Facts, Question, Relation};
use super::pool::{Lease, Row};
use crate::classify::sql::lex::{self, quote_text};
use crate::classify::sql::names::{self, Builtin, Mentions, Name};
use crate::effect::name_matches;
use crate::gate::Fault;

/// Objects from here on were made after the database was.
const FIRST_OWN_OID: u32 = 16_384;
const DEEPEST: usize = 20;
const WRITING_WORDS: &str = "insert update delete merge truncate execute create drop alter grant revoke copy call do notify listen lock set reset commit rollback vacuum analyze refresh cluster reindex load checkpoint share discard";

const SNAPSHOT: &str = "SELECT pg_catalog.txid_current_snapshot()";

pub async fn facts(lease: &Lease, question: &Question) -> Result<Arc<Facts>, Fault> {
    let known = Some(lease.memory().0.lock())
        .filter(|memory| memory.is_quiet)
        .and_then(|memory| Some((memory.snapshot.clone(), memory.facts.get(question)?.clone())));
    if let Some((snapshot, facts)) = known
        && lease
            .rows(SNAPSHOT)
            .await?
            .first()
            .is_some_and(|row| row.text(0) == snapshot)
    {
        return Ok(facts);
    }
    let (snapshot, facts) = Box::pin(look_up(lease, question)).await?;
    let (facts, mut memory) = (Arc::new(facts), lease.memory().0.lock());
    memory.is_quiet = memory.snapshot == snapshot;
    if !memory.is_quiet || memory.facts.len() > 200 {
        *memory = Remembered {
            snapshot,
            ..Remembered::default()
        };
    }
    memory.facts.insert(question.clone(), facts.clone());
    Ok(facts)
}

pub fn text_array<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    format!(
        "ARRAY[{}]::pg_catalog.text[]",
        items
            .into_iter()
            .map(|item| quote_text(item.as_ref()))
            .collect::<Vec<_>>()
            .join(",")
    )
}

/// Each row is: kind, key, schema, name, flag, body, oid.
fn query(question: &Question, anywhere: bool) -> String {
    let Question {
        relations,
        mentions,
    } = question;
    let mut parts = vec![format!("SELECT 'snapshot', ({SNAPSHOT})::text")];
    if !relations.is_empty() {
        let found = if anywhere {
            "(c.oid = to_regclass(given) OR quote_ident(c.relname) = given OR '\"' || c.relname || '\"' = given)"
        } else {
            "c.oid = to_regclass(given)"
        };
        parts.push(format!(
            "SELECT 'relation', given, n.nspname, c.relname, c.relkind, CASE WHEN c.relkind = 'v' AND c.oid >= {FIRST_OWN_OID} THEN pg_get_viewdef(c.oid) END, c.oid,
               c.relrowsecurity OR c.relhassubclass OR c.relispartition OR c.relkind = 'f'
             FROM unnest({}) given JOIN pg_catalog.pg_class c ON {found} JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace",
            text_array(relations.iter().map(Name::sql))
        ));
    }
    let names = |list: &BTreeSet<String>| format!("{}::name[]", text_array(list));
    let mut reached = vec![format!(
        "SELECT castfunc FROM pg_catalog.pg_cast WHERE oid >= {FIRST_OWN_OID}"
    )];
    if !mentions.operators.is_empty() {
        reached.push(format!(
            "SELECT oprcode::oid FROM pg_catalog.pg_operator WHERE oid >= {FIRST_OWN_OID} AND oprname = ANY ({})",
            names(&mentions.operators)
        ));
    }
    let visible = if anywhere {
        "true".into()
    } else {
        format!(
            "(pg_function_is_visible(oid) OR pronamespace IN (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = ANY ({})))",
            names(&mentions.qualifiers)
        )
    };
    if !mentions.calls.is_empty() {
        reached.push(format!("SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY ({}) AND (oid >= {FIRST_OWN_OID} OR provolatile = 'v') AND {visible}", names(&mentions.calls)));
    }
    if !mentions.attributes.is_empty() {
        // Without a function in FROM, only a whole row can stand before the dot.
        let takes = if mentions.calls.is_empty() {
            "(SELECT typtype IN ('c', 'p', 'd') FROM pg_catalog.pg_type WHERE oid = proargtypes[0])"
        } else {
            "pronargs > 0"
        };
        reached.push(format!("SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY ({}) AND oid >= {FIRST_OWN_OID} AND pronargs - pronargdefaults <= 1 AND {takes} AND {visible}", names(&mentions.attributes)));
    }
    parts.push(format!(
        "SELECT 'function', found FROM ({}) f (found) WHERE found <> 0",
        reached.join(" UNION ALL ")
    ));
    // After a schema, a type looks like any other name.
    let types: BTreeSet<String> = mentions
        .types
        .union(&mentions.attributes)
        .cloned()
        .collect();
    if !types.is_empty() {
        parts.push(format!(
            "WITH RECURSIVE domains AS (SELECT oid, typbasetype FROM pg_catalog.pg_type WHERE typname = ANY ({}) AND typtype = 'd' UNION SELECT t.oid, t.typbasetype FROM pg_catalog.pg_type t JOIN domains d ON t.oid = d.typbasetype)
             SELECT 'expression', pg_get_constraintdef(c.oid) FROM pg_catalog.pg_constraint c JOIN domains d ON c.contypid = d.oid",
            names(&types)
        ));
    }
    parts.join(";")
}

fn details(relations: &[u64], functions: &[u64]) -> String {
    let (relations, functions) = (
        format!("ARRAY{relations:?}::oid[]"),
        format!("ARRAY{functions:?}::oid[]"),
    );
    format!(
        "SELECT 'expression', pg_get_expr(polqual, polrelid) FROM pg_catalog.pg_policy WHERE polrelid = ANY ({relations}) AND row_security_active(polrelid);
         SELECT 'program', ftrelid::regclass FROM pg_catalog.pg_foreign_table WHERE ftrelid = ANY ({relations}) AND array_to_string(ftoptions, ' ') ~ '(^| )program=';
         WITH RECURSIVE down (oid) AS (SELECT unnest({relations}) UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN down ON inhparent = oid),
           up (oid) AS (SELECT unnest({relations}) UNION SELECT inhparent FROM pg_catalog.pg_inherits JOIN up ON inhrelid = oid)
         SELECT 'kin', '', n.nspname, c.relname FROM (TABLE down UNION TABLE up) k JOIN pg_catalog.pg_class c USING (oid) JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.oid <> ALL ({relations});
         SELECT 'function', unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) FROM pg_catalog.pg_aggregate WHERE aggfnoid::oid = ANY ({functions}) AND aggfnoid::oid >= {FIRST_OWN_OID};
         SELECT 'definition', l.lanname, n.nspname, p.proname, p.provolatile, CASE WHEN p.prosrc = '' THEN substring(pg_get_functiondef(p.oid) FROM '\\n(?:BEGIN ATOMIC|RETURN ).*') ELSE p.prosrc END, p.oid,
           p.proconfig IS NOT NULL, pg_get_expr(p.proargdefaults, 0), p.prokind = 'a', EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
         FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace JOIN pg_catalog.pg_language l ON l.oid = p.prolang WHERE p.oid = ANY ({functions})"
    )
}

/// A search outwards from the statement's own names.
#[derive(Default)]
struct Search {
    facts: Facts,
    next: Question,
    /// A function has its own search path, so a name may be in any schema.
    anywhere: bool,
    relations: Vec<u64>,
    functions: Vec<u64>,
    seen: HashSet<(bool, u64)>,
    snapshot: String,
    /// The functions that the statement itself names.
    spelled: BTreeSet<String>,
}

async fn look_up(lease: &Lease, question: &Question) -> Result<(String, Facts), Fault> {
    let mut search = Search {
        next: question.clone(),
        spelled: question.mentions.calls.clone(),
        ..Search::default()
    };
    for round in 0..DEEPEST {
        let asked = std::mem::take(&mut search.next);
        let mut parts = Vec::from_iter(
            (round == 0 || asked != Question::default()).then(|| query(&asked, search.anywhere)),
        );
        if !search.relations.is_empty() || !search.functions.is_empty() {
            parts.push(details(
                &std::mem::take(&mut search.relations),
                &std::mem::take(&mut search.functions),
            ));
        }
        if parts.is_empty() {
            return Ok((search.snapshot, search.facts));
        }
        // Several statements in one message are one transaction.
        for row in lease
            .rows(&format!(
                "{}; {}",
                lease.pool.limits("LOCAL"),
                parts.join(";")
            ))
            .await?
        {
            search.learn(
                &row,
                &asked,
                round == 0,
                &lease.pool.settings.read_functions,
            );
        }
    }
    search
        .facts
        .concerns
        .push("its views and functions are nested too deeply to judge".into());
    Ok((search.snapshot, search.facts))
}

impl Search {
    fn learn(&mut self, row: &Row, asked: &Question, is_named: bool, trusted: &[String]) {
        let name = || Name {
            schema: Some(row.text(2).into()),
            name: row.text(3).into(),
        };
        match row.text(0) {
            "snapshot" if is_named => self.snapshot = row.text(1).into(),
            "relation" => {
                match asked
                    .relations
                    .iter()
                    .find(|given| is_named && given.sql() == row.text(1))
                {
                    Some(given) => {
                        self.facts.tables.insert(
                            given.clone(),
                            Relation {
                                oid: row.number(6),
                                name: name(),
                                is_view: row.text(4) == "v",
                            },
                        );
                    }
                    None => {
                        self.facts.behind.insert(name());
                    }
                }
                if self.seen.insert((true, row.number(6))) {
                    self.relations.extend(row.is(7).then(|| row.number(6)));
                    if let Some(definition) = row.optional(5) {
                        self.read(
                            &format!("the view {}", row.text(3)),
                            definition,
                            "update share",
                        )
                    }
                }
            }
            "kin" => {
                self.facts.behind.insert(name());
            }
            "program" => self
                .facts
                .concerns
                .push(format!("the foreign table {} runs a program", row.text(1))),
            "expression" => self.read("a row policy or domain", row.text(1), ""),
            "function" if row.number(1) != 0 && self.seen.insert((false, row.number(1))) => {
                self.functions.push(row.number(1))
            }
            "definition" => self.function(row, trusted),
            _ => {}
        }
    }

    fn function(&mut self, row: &Row, trusted: &[String]) {
        let (language, schema, name, is_volatile, in_extension) = (
            row.text(1),
            row.text(2),
            row.text(3),
            row.text(4) == "v",
            row.is(10),
        );
        let (known, is_own, subject) = (
            names::builtin(name),
            row.number(6) >= u64::from(FIRST_OWN_OID),
            format!("the function {schema}.{name}"),
        );
        let reads = match language {
            // An operator, cast or aggregate can lead to one whose name the statement never spells.
            _ if known == Some(Builtin::Acts) && !self.spelled.contains(name) => false,
            _ if trusted.iter().any(|pattern| {
                name_matches(pattern, &format!("{schema}.{name}")) || pattern == name
            }) =>
            {
                true
            }
            // One that is known to act has been noticed by its name.
            _ if !is_own => known.is_some() || !is_volatile,
            _ if row.is(9) || (in_extension && known == Some(Builtin::ExtensionReads)) => true,
            "c" | "internal" => in_extension && !is_volatile && known != Some(Builtin::Acts),
            "sql" | "plpgsql" if row.optional(5).is_some() => {
                self.anywhere |= row.is(7);
                return self.read(
                    &subject,
                    &format!("{}\n;{}", row.text(5), row.text(8)),
                    WRITING_WORDS,
                );
            }
            _ => false,
        };
        self.facts
            .concerns
            .extend((!reads).then(|| format!("{subject} is not known to only read")));
    }

    /// Takes in a definition. It is not parsed, so any word that could write counts as one that does.
    fn read(&mut self, subject: &str, definition: &str, writing_words: &str) {
        let tokens = match lex::tokens(definition) {
            Ok(tokens)
                if tokens
                    .iter()
                    .all(|token| token.kind != lex::Kind::Disguised) =>
            {
                tokens
            }
            _ => {
                return self
                    .facts
                    .concerns
                    .push(format!("{subject} is not understood"));
            }
        };
        let mentions = Mentions::of(&tokens);
        let after_dot = |index: usize| {
            index
                .checked_sub(1)
                .and_then(|previous| tokens.get(previous))
                .is_some_and(|previous| previous.is_any(". as"))
        };
        let writes = tokens
            .iter()
            .enumerate()
            .find(|(index, token)| token.is_any(writing_words) && !after_dot(*index))
            .map(|(_, token)| token.value.to_uppercase());
        self.facts.concerns.extend(
            mentions
                .acting()
                .cloned()
                .or(writes)
                .map(|cause| format!("{subject} has side effects ({cause})")),
        );
        self.next.mentions.add(&mentions);
        self.next.relations.extend(names::relations(&tokens));
    }
}
