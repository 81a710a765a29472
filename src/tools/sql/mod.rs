//! `sql_query` and `sql_describe`.

mod catalog;
mod conninfo;
mod describe;
mod facts;
mod grid;
mod order;
mod pairs;
mod pool;
mod preview;
mod query;
mod rows;
mod schema;
pub mod tls;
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
use crate::store::journal::Saved;
pub use pool::Pool;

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

pub struct Sql(pub BTreeMap<String, Arc<dyn Database>>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SqlQuery {
    target: Option<String>,
    sql: String,
    /// Values for $1, $2, …
    #[schemars(with = "Option<Vec<String>>")]
    params: Option<Vec<Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SqlDescribe {
    target: Option<String>,
    /// Like `orders`, `*user*` or `sales.*`
    pattern: Option<String>,
}

impl Sql {
    fn pools(&self) -> impl Iterator<Item = Arc<Pool>> {
        self.0
            .values()
            .filter_map(|database| database.clone().pool())
    }
}

#[async_trait]
impl Backend for Sql {
    fn name(&self) -> &'static str {
        undo::BACKEND
    }

    fn specs(&self) -> Vec<Spec> {
        let targets = || self.0.keys().cloned().map(Some).collect();
        vec![
            Spec {
                name: "sql_query",
                description: "Run PostgreSQL statements, as one transaction. Reads run at once; changes ask a person. Rows come back tab-separated.",
                schema: || schema_for!(SqlQuery),
                targets: targets(),
                classes: Class::ALL,
            },
            Spec {
                name: "sql_describe",
                description: "Show a database's tables with their columns, keys, indexes and comments.",
                schema: || schema_for!(SqlDescribe),
                targets: targets(),
                classes: &[Class::ReadOnly],
            },
        ]
    }

    fn parse(&self, tool: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        if tool == "sql_describe" {
            let call: SqlDescribe = typed(arguments)?;
            let (name, database) = choose(&self.0, call.target.as_deref())?;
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
        let call: SqlQuery = typed(arguments)?;
        let (name, database) = choose(&self.0, call.target.as_deref())?;
        let statements = sql::parse(&call.sql, call.params.as_deref().unwrap_or_default(), false)
            .map_err(Fault::Invalid)?;
        let effects = statements
            .iter()
            .flat_map(|statement| statement.assumed_effects(Some(name)))
            .collect();
        Ok(Plan {
            target: Some(name.clone()),
            summary: call.sql.trim().to_owned(),
            effects,
            action: database.clone().query(statements),
        })
    }

    async fn address(&self, target: &str) -> Result<Option<String>, Fault> {
        match self
            .0
            .get(target)
            .and_then(|database| database.clone().pool())
        {
            Some(pool) => pool.address().map(Some),
            None => Ok(None),
        }
    }

    fn credentials(&self, found: &mut Credentials) {
        for info in self.pools().filter_map(|pool| pool.info().ok()) {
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
        saved.images::<undo::Images>()?.describe(&saved.blobs)
    }

    async fn undo(&self, saved: &Saved, permit: &Permit) -> Result<(), Fault> {
        let pool = choose(&self.0, saved.entry.target.as_deref())?
            .1
            .clone()
            .pool()
            .ok_or_else(|| Fault::Failed("the target is no real database".into()))?;
        saved
            .images::<undo::Images>()?
            .undo(&pool, &saved.blobs, permit)
            .await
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
