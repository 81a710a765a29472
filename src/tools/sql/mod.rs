//! `sql_query` and `sql_describe`.

mod alone;
mod catalog;
mod catalog_queries;
mod census;
mod certificate;
mod connect;
mod conninfo;
mod cover;
mod csv;
mod dependence;
mod dependents;
mod describe;
mod effects;
mod errors;
mod facts;
mod fate;
mod grid;
mod images;
mod knowledge;
mod masks;
mod order;
mod pairs;
mod pool;
mod preview;
mod preview_definition;
mod preview_rows;
mod query;
mod read;
mod reversal;
mod rewrite;
mod row_security;
mod rows;
mod save_as;
mod schema;
mod script;
mod sessions;
mod shown;
pub mod tls;
mod transaction;
mod trip;
mod undo;
mod undo_risk;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::{JsonSchema, schema_for};
use serde::Deserialize;
use serde_json::Value;

use crate::classify::sql::{self, Statement};
use crate::effect::{Class, Effect, Resource};
use crate::gate::{
    Action, Arguments, Backend, Context, Credentials, Fault, Finding, Health, Permit, Plan, Spec,
    choose, typed,
};
use crate::policy::Policy;
use crate::store::journal::Saved;
use crate::tools::files::input::Inputs;
use crate::tools::files::later_write::LaterWrite;
use crate::tools::files::workspace::Workspace;
use images::Images;
pub use pool::Pool;
use save_as::SaveAs;

const MOST_FILE_BYTES: u64 = 2_000_000;

/// A database's engine.
pub trait Database: Send + Sync {
    fn query(self: Arc<Self>, statements: Vec<Statement>) -> Box<dyn Action>;

    fn describe(self: Arc<Self>, pattern: Option<String>) -> Box<dyn Action>;

    /// Its connections, if it is a real one.
    fn pool(self: Arc<Self>) -> Option<Arc<Pool>> {
        None
    }
}

impl Database for Pool {
    fn query(self: Arc<Self>, statements: Vec<Statement>) -> Box<dyn Action> {
        Box::new(query::Query::new(self, statements))
    }

    fn describe(self: Arc<Self>, pattern: Option<String>) -> Box<dyn Action> {
        Box::new(describe::Describe {
            pool: self,
            pattern,
        })
    }

    fn pool(self: Arc<Self>) -> Option<Arc<Pool>> {
        Some(self)
    }
}

pub struct Sql {
    pub databases: BTreeMap<String, Arc<dyn Database>>,
    pub workspace: Arc<Workspace>,
    pub policy: Arc<Policy>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SqlQuery {
    target: Option<String>,
    sql: Option<String>,
    /// A .sql file, instead of `sql`
    file: Option<String>,
    /// Values for $1, $2, …
    #[schemars(with = "Option<Vec<String>>")]
    params: Option<Vec<Value>>,
    /// A .csv file for all rows
    save_as: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SqlDescribe {
    target: Option<String>,
    /// Like `orders`, `*user*` or `sales.*`
    pattern: Option<String>,
}

impl Sql {
    fn query(&self, call: SqlQuery) -> Result<Plan, Fault> {
        let (name, database) = choose(&self.databases, call.target.as_deref())?;
        let mut inputs = Inputs::new(&self.workspace, &self.policy, "sql_query", MOST_FILE_BYTES);
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let (mut summary, sql) = match (given(call.sql), given(call.file)) {
            (Some(sql), None) => (sql.trim().to_owned(), sql),
            (None, Some(path)) => {
                let place = match inputs.find(&path) {
                    Ok(place) => place,
                    Err(unread) => return unread.into_plan(name, format!("run {path}")),
                };
                if !place
                    .absolute()
                    .extension()
                    .is_some_and(|ending| ending.eq_ignore_ascii_case("sql"))
                {
                    return Err(Fault::Invalid(format!(
                        "`file` takes a .sql file, and `{place}` is none; pass other text as `sql`"
                    )));
                }
                let sql = inputs.text(&place)?;
                (
                    format!("{place}: {}", sql.trim().replace("\r\n", "\n")),
                    sql,
                )
            }
            (None, None) | (Some(_), Some(_)) => {
                return Err(Fault::Invalid("give either `sql` or `file`".into()));
            }
        };
        let statements = sql::parse(&sql, call.params.as_deref().unwrap_or_default(), false)
            .map_err(Fault::Invalid)?;
        let mut effects: Vec<Effect> = statements
            .iter()
            .flat_map(|statement| statement.assumed_effects(Some(name)))
            .collect();
        let action: Box<dyn Action> = match (given(call.save_as), database.clone().pool()) {
            (None, _) => database.clone().query(statements),
            (Some(path), _) if !path.to_lowercase().ends_with(".csv") => {
                return Err(Fault::Invalid(format!(
                    "`save_as` writes CSV, so `{path}` must end in .csv"
                )));
            }
            (Some(_), _) if statements.iter().any(|statement| statement.is_dry_run) => {
                return Err(Fault::Invalid(
                    "a dry run has no rows to save; leave out BEGIN and ROLLBACK".into(),
                ));
            }
            (Some(_), None) => {
                return Err(Fault::Invalid(
                    "this database cannot save a result; leave `save_as` out".into(),
                ));
            }
            (Some(path), Some(pool)) => {
                let write = LaterWrite::new(&self.workspace, &path)?;
                effects.extend(write.effects.iter().cloned());
                summary = format!("save as {path}: {summary}");
                Box::new(SaveAs {
                    query: query::Query::new(pool, statements),
                    write,
                })
            }
        };
        Ok(inputs.bind(Plan {
            target: Some(name.clone()),
            summary,
            effects,
            action,
        }))
    }

    fn pools(&self) -> impl Iterator<Item = Arc<Pool>> {
        self.databases
            .values()
            .filter_map(|database| database.clone().pool())
    }
}

#[async_trait]
impl Backend for Sql {
    fn name(&self) -> &'static str {
        images::BACKEND
    }

    fn specs(&self) -> Vec<Spec> {
        let targets = || self.databases.keys().cloned().map(Some).collect();
        vec![
            Spec {
                name: "sql_query",
                description: "Run PostgreSQL statements, as one transaction. Reads run at once; changes ask a person; `BEGIN; …; ROLLBACK` only previews. Rows come back tab-separated.",
                schema: || schema_for!(SqlQuery),
                targets: targets(),
                classes: Class::ALL,
            },
            Spec {
                name: "sql_describe",
                description: "Show a database's tables with their columns, keys, indexes, triggers and policies.",
                schema: || schema_for!(SqlDescribe),
                targets: targets(),
                classes: &[Class::ReadOnly],
            },
        ]
    }

    fn parse(&self, tool: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        if tool == "sql_describe" {
            let call: SqlDescribe = typed(arguments)?;
            let (name, database) = choose(&self.databases, call.target.as_deref())?;
            let effects = vec![Effect::read(Resource::Program {
                target: name.clone(),
                words: vec!["describe".into()],
            })];
            return Ok(Plan {
                target: Some(name.clone()),
                summary: format!(
                    "describe {}",
                    call.pattern.as_deref().unwrap_or("all tables")
                ),
                effects,
                action: database.clone().describe(call.pattern),
            });
        }
        self.query(typed(arguments)?)
    }

    async fn address(&self, target: &str) -> Result<Option<String>, Fault> {
        match self
            .databases
            .get(target)
            .and_then(|database| database.clone().pool())
        {
            Some(pool) => pool.address().map(Some),
            None => Ok(None),
        }
    }

    fn credentials(&self, found: &mut Credentials) {
        for info in self
            .pools()
            .filter_map(|pool| pool.info().and_then(|info| info.hosts()).ok())
            .flatten()
        {
            found.files.extend(conninfo::service_files());
            found.files.extend([
                info.password_file(),
                info.tls_file("sslkey", "postgresql.key"),
            ]);
            // Masking a password that is also a name would only garble results.
            found.values.extend(
                info.password()
                    .filter(|password| *password != info.user() && *password != info.database()),
            );
        }
    }

    fn describe_undo(&self, saved: &Saved, _: &std::path::Path) -> Result<String, Fault> {
        saved.images::<Images>()?.describe(&saved.blobs)
    }

    async fn undo(&self, saved: &Saved, permit: &Permit) -> Result<(), Fault> {
        let pool = choose(&self.databases, saved.entry.target.as_deref())?
            .1
            .clone()
            .pool()
            .ok_or_else(|| Fault::Failed("the target is no real database".into()))?;
        undo::undo(&saved.images()?, &pool, &saved.blobs, permit).await
    }

    async fn examine(&self, context: &Arc<Context>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for pool in self.pools() {
            let sql = "SELECT current_user, current_setting('server_version'), rolsuper OR rolcreaterole OR rolbypassrls OR pg_has_role('pg_execute_server_program', 'MEMBER') OR pg_has_role('pg_read_server_files', 'MEMBER') FROM pg_roles WHERE rolname = current_user";
            let asked = async {
                let lease = pool.lease(context).await?;
                lease.rows(sql).await.inspect(|_| lease.release())
            };
            let (health, text) = match pool
                .in_time(0, asked)
                .await
                .as_ref()
                .map(|rows| rows.first())
            {
                Ok(Some(row)) if row.is(2) => (
                    Health::Warning,
                    format!(
                        "logs in as {}, a superuser or close to one: more rights than an agent needs. Create a role with grants on only the tables that it should use",
                        row.text(0)
                    ),
                ),
                Ok(row) => (
                    Health::Fine,
                    row.map(|row| {
                        format!("logs in as {} to PostgreSQL {}", row.text(0), row.text(1))
                    })
                    .unwrap_or_default(),
                ),
                Err(fault) => (
                    Health::Broken,
                    fault.to_string().replace(
                        "`halfhalt doctor` helps the user check it",
                        "Check its `url`, and that the server is up",
                    ),
                ),
            };
            findings.push(Finding::new(
                health,
                format!("postgres.{}", pool.name),
                text,
            ));
        }
        findings
    }
}
