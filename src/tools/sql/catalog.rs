//! What a statement's names stand for: the tables behind views, and whether functions only read.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::catalog_queries::{self as queries, FIRST_OWN_OID};
use super::facts::{Facts, Question, Relation};
use super::masks;
use super::pool::{Isolation, Lease};
use super::trip::{Row, Trip, assertion};
use crate::classify::sql::lex;
use crate::classify::sql::names::{self, Builtin, Mentions, Name};
use crate::effect::name_matches;
use crate::gate::Fault;
use crate::store::sha256;

const DEEPEST: usize = 20;
const WRITING_WORDS: &str = "insert update delete merge truncate execute create drop alter grant revoke copy call do notify listen lock set reset commit rollback vacuum analyze refresh cluster reindex load checkpoint share discard";

/// Of the row `q`. The digest of a look-up is that of its rows' digests in order.
const ROW_DIGEST: &str =
    "pg_catalog.encode(pg_catalog.sha256(pg_catalog.textsend(ROW(q.*)::text)), 'hex')";

/// A search outwards from the statement's own names.
#[derive(Default)]
struct Search {
    facts: Facts,
    next: Question,
    /// The sources of materialized views. They are not read, but their masks carry over.
    sources: BTreeSet<Name>,
    /// A function has its own search path, so a name may be in any schema.
    anywhere: bool,
    relations: Vec<u64>,
    functions: Vec<u64>,
    read_relations: HashSet<u64>,
    seen_functions: HashSet<u64>,
    /// The functions that the statement itself names.
    spelled: BTreeSet<String>,
    /// The relations that each name may stand for, as SQL.
    meanings: HashMap<String, Vec<u64>>,
    /// Each function's name and text.
    bodies: Vec<(String, String)>,
}

pub async fn look_up(lease: &Lease, question: &Question) -> Result<Facts, Fault> {
    let mut search = Search {
        next: question.clone(),
        spelled: question.mentions.calls.clone(),
        ..Search::default()
    };
    let (mut checks, mut digests) = (Vec::new(), Vec::new());
    for round in 0.. {
        let asked = std::mem::take(&mut search.next);
        let parts = search.queries(&asked, round == 0);
        if parts.is_empty() {
            break;
        } else if round == DEEPEST {
            search
                .facts
                .concerns
                .push("its views and functions are nested too deeply to judge".into());
            break;
        }
        let mut trip = Trip::default();
        trip.own(lease.begin_reading(Isolation::Latest));
        for setting in &question.settings {
            trip.derived(setting);
        }
        let with_digests: Vec<String> = parts
            .iter()
            .map(|part| format!("SELECT q.*, {ROW_DIGEST} FROM ({part}) q"))
            .collect();
        let ticket = trip.own(with_digests.join(";"));
        trip.own("ROLLBACK");
        for row in lease.send(trip).await?.take(ticket)?.rows {
            digests.push(row.text(row.width() - 1).to_owned());
            search.learn(
                &row,
                &asked,
                round == 0,
                &lease.pool.settings.read_functions,
            )?;
        }
        checks.extend(
            parts
                .iter()
                .map(|part| format!("SELECT {ROW_DIGEST} FROM ({part}) q")),
        );
    }
    let mut facts = search.facts;
    masks::assign(
        &mut facts,
        &search.meanings,
        &search.bodies,
        &lease.pool.settings,
    );
    digests.sort_unstable();
    let now = format!(
        "SELECT pg_catalog.encode(pg_catalog.sha256(pg_catalog.textsend(coalesce(pg_catalog.string_agg(digest, '' ORDER BY digest COLLATE \"C\"), ''))), 'hex') FROM ({}) r (digest)",
        checks.join(" UNION ALL ")
    );
    let check = assertion(
        &format!("({now}) = '{}'", sha256(digests.concat().as_bytes())),
        "the catalog has changed",
    );
    let digest = sha256(format!("{:?}{check}", question.settings).as_bytes());
    Ok(Facts {
        settings: question.settings.clone(),
        check: lex::quote_text(&check),
        digest,
        ..facts
    })
}

fn relation(row: &Row) -> Result<Relation, Fault> {
    Ok(Relation {
        oid: row.number(1),
        name: Name {
            schema: Some(row.text(2).into()),
            name: row.text(3).into(),
        },
        is_view: false,
        columns: serde_json::from_str(row.text(4))?,
        definition: None,
        kin: Vec::new(),
    })
}

fn kin(json: &str) -> Result<Vec<Name>, Fault> {
    let names: Vec<(String, String)> = serde_json::from_str(json)?;
    Ok(names
        .into_iter()
        .map(|(schema, name)| Name {
            schema: Some(schema),
            name,
        })
        .collect())
}

impl Search {
    fn queries(&mut self, asked: &Question, is_first: bool) -> Vec<String> {
        let mut parts = Vec::new();
        if is_first || *asked != Question::default() {
            parts = queries::names(asked, self.anywhere);
        }
        if is_first && asked.relations.iter().any(|table| table.name == "pg_stats") {
            parts.push(queries::analyzed());
        }
        if !self.sources.is_empty() {
            parts.push(queries::relations(
                "source",
                &std::mem::take(&mut self.sources),
                false,
            ));
        }
        if !self.relations.is_empty() {
            parts.extend(queries::relation_details(&std::mem::take(
                &mut self.relations,
            )));
        }
        if !self.functions.is_empty() {
            parts.extend(queries::function_details(&std::mem::take(
                &mut self.functions,
            )));
        }
        parts
    }

    fn learn(
        &mut self,
        row: &Row,
        asked: &Question,
        is_named: bool,
        trusted: &[String],
    ) -> Result<(), Fault> {
        match row.text(0) {
            "relation" => {
                let found = self.relation(row, true)?;
                match asked
                    .relations
                    .iter()
                    .find(|given| is_named && given.sql() == row.text(5))
                {
                    Some(given) => drop(self.facts.tables.insert(given.clone(), row.number(1))),
                    None => drop(self.facts.behind.insert(found)),
                }
            }
            "source" => drop(self.relation(row, false)?),
            "kin" => {
                let kin = kin(row.text(2))?;
                if self.read_relations.contains(&row.number(1)) {
                    self.facts.behind.extend(kin.iter().cloned());
                }
                if let Some(relation) = self.facts.relations.get_mut(&row.number(1)) {
                    relation.kin = kin;
                }
            }
            "analyzed" => self.facts.analyzed.push(Relation {
                kin: kin(row.text(5))?,
                ..relation(row)?
            }),
            "table" => drop(
                self.facts
                    .schema
                    .0
                    .insert(row.number(1), serde_json::from_str(row.text(2))?),
            ),
            "program" => self
                .facts
                .concerns
                .push(format!("the foreign table {} runs a program", row.text(1))),
            "guarded setting" => self
                .facts
                .concerns
                .push(format!("the setting {} takes special rights", row.text(1))),
            "password setting" => self.facts.has_password_setting = true,
            "expression" => self.read("a row policy or domain", row.text(1), ""),
            "function" => {
                let oid = row.number(1);
                self.functions
                    .extend((oid != 0 && self.seen_functions.insert(oid)).then_some(oid));
            }
            "definition" => self.function(row, trusted),
            other => {
                return Err(Fault::Failed(format!(
                    "the catalog query gave `{other}`, which halfhalt does not know"
                )));
            }
        }
        Ok(())
    }

    /// Takes in a relation, and returns its full name.
    fn relation(&mut self, row: &Row, is_read: bool) -> Result<Name, Fault> {
        let found = Relation {
            is_view: row.text(6) == "v",
            definition: row.optional(7).map(Into::into),
            ..relation(row)?
        };
        let (oid, name) = (found.oid, found.name.clone());
        self.meanings
            .entry(row.text(5).into())
            .or_default()
            .push(oid);
        let is_new = if is_read {
            self.read_relations.insert(oid)
        } else {
            !self.facts.relations.contains_key(&oid)
        };
        if is_new {
            self.relations.extend(row.is(8).then_some(oid));
            match &found.definition {
                Some(definition) if found.is_view && is_read => self.read(
                    &format!("the view {}", name.name),
                    definition,
                    "update share",
                ),
                Some(definition) => self.sources.extend(
                    lex::tokens(definition)
                        .iter()
                        .flat_map(|tokens| names::relations(tokens)),
                ),
                None => {}
            }
            self.facts.relations.insert(oid, found);
        }
        Ok(name)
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
                self.bodies.push((name.into(), row.text(5).into()));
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
        self.facts.varies |= names::varies(definition, &tokens);
        self.facts.commits |= tokens.iter().any(|token| token.is_any("commit rollback"));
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
