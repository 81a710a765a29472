//! What a change would do, found in read-only transactions. The statement itself is never run.

use super::pool::Isolation;
use super::pool::Lease;
use super::query::{Part, Query};
use super::rows::{Census, RowChange, columns_of};
use super::schema::Fate;
use crate::classify::sql::lex::{quote_name, quote_text};
use crate::classify::sql::{Change, Statement};
use crate::effect::text::{count, grouped, one_line, shorten, size};
use crate::effect::{ALL, Effect, Verb};
use crate::gate::TargetError;
use crate::gate::{Context, Fault, Preview};

const SAMPLES: usize = 5;
/// A larger table's size is taken from the statistics.
const COUNTED: u64 = 500_000;

#[derive(Default)]
struct Shown {
    headline: String,
    details: String,
    permanent: Option<String>,
    fingerprint: String,
    /// The rows that it is certain to touch.
    rows: u64,
    amount: Amount,
}

/// How much one statement touches.
#[derive(Clone, Copy, Default)]
enum Amount {
    #[default]
    Unknown,
    /// With those that cascades reach.
    Rows(u64),
    /// The size of the tables whose definition changes.
    TableBytes(u64),
}

fn amount_in_words(all: &[Shown]) -> Option<String> {
    let (mut rows, mut bytes, mut has_unknown) = (None, None, false);
    for shown in all.iter().filter(|shown| !shown.headline.is_empty()) {
        match shown.amount {
            Amount::Unknown => has_unknown = true,
            Amount::Rows(more) => *rows.get_or_insert(0) += more,
            Amount::TableBytes(more) => *bytes.get_or_insert(0) += more,
        }
    }
    let known = match (rows, bytes) {
        (None, None) => return None,
        (Some(rows), None) => format!("{} in all", count(rows, "row")),
        (None, Some(bytes)) => format!("{} of tables", size(bytes)),
        (Some(rows), Some(bytes)) => {
            format!("{}, and {} of tables", count(rows, "row"), size(bytes))
        }
    };
    Some(if has_unknown {
        format!("{known}, and more that is not known beforehand")
    } else {
        known
    })
}

impl Shown {
    fn add_table(&mut self, bytes: u64) {
        let before = if let Amount::TableBytes(before) = self.amount {
            before
        } else {
            0
        };
        self.amount = Amount::TableBytes(before + bytes);
    }
}

impl Query {
    pub async fn show(&mut self, context: &Context) -> Result<Preview, Fault> {
        let lease = self.pool.lease(context).await?;
        let (mut all, mut after_change) = (Vec::new(), false);
        for part in &self.parts {
            lease
                .rows(&self.pool.begin_reading(Isolation::OneSnapshot))
                .await?;
            let shown = match self.show_part(&lease, part, context).await {
                // Nobody need be asked about a statement that cannot run.
                // Class 42 is a fault in the statement, but for 42501, a right that only the preview may need.
                Err(Fault::Target(TargetError::SqlState(code), cause))
                    if !after_change && code.starts_with("42") && code != "42501" =>
                {
                    let own = lease
                        .client()
                        .batch_execute("ROLLBACK")
                        .await
                        .and(lease.client().prepare(&part.statement.text).await)
                        .err();
                    match own
                        .map(|error| super::pool::explain(&error, Some((&part.statement.text, 0))))
                    {
                        Some(fault) => return Err(Fault::Invalid(fault.to_string())),
                        None => failed(&part.statement, &cause),
                    }
                }
                // The server's message for class 22 may quote a value.
                Err(Fault::Target(TargetError::SqlState(code), _)) if code.starts_with("22") => {
                    failed(&part.statement, "one of its expressions fails on the data")
                }
                Err(Fault::Failed(cause) | Fault::Target(_, cause)) => {
                    failed(&part.statement, &cause)
                }
                other => other?,
            };
            lease.rows("ROLLBACK").await?;
            let caveat = if after_change && part.change.is_some() {
                " (an estimate: counted before the earlier statements)"
            } else {
                ""
            };
            after_change |= !shown.headline.is_empty();
            all.push(Shown {
                rows: if caveat.is_empty() { shown.rows } else { 0 },
                amount: if caveat.is_empty() {
                    shown.amount
                } else {
                    Amount::Unknown
                },
                headline: shown.headline + caveat,
                ..shown
            });
        }
        let heard = lease.notices(context);
        lease.release();
        heard?;
        let permanent = all.iter().find_map(|shown| shown.permanent.clone());
        for (part, shown) in self.parts.iter_mut().zip(&all) {
            (part.shown, part.promised) = (
                Some(shown.fingerprint.clone()).filter(|fingerprint| !fingerprint.is_empty()),
                permanent.is_none(),
            );
        }
        let headlines: Vec<&str> = all
            .iter()
            .map(|shown| shown.headline.as_str())
            .filter(|line| !line.is_empty())
            .collect();
        let details = |shown: &Shown| {
            if headlines.len() > 1 && !shown.headline.is_empty() {
                format!("{}\n{}", shown.headline, shown.details)
            } else {
                shown.details.clone()
            }
        };
        Ok(Preview {
            headline: headlines.join("; "),
            amount: amount_in_words(&all),
            details: all.iter().map(details).collect(),
            permanent,
            rows: all.iter().map(|shown| shown.rows).max().unwrap_or(0),
            fingerprint: all.iter().map(|shown| shown.fingerprint.as_str()).collect(),
            ..Preview::default()
        })
    }

    async fn show_part(
        &self,
        lease: &Lease,
        part: &Part,
        context: &Context,
    ) -> Result<Shown, Fault> {
        let statement = &part.statement;
        let concern = statement
            .mentions
            .acting()
            .map(|function| format!("the function {function} has side effects"))
            .or(self.facts.concerns.first().cloned());
        let may_evaluate = concern.is_none()
            && statement
                .reads
                .iter()
                .chain(&self.facts.behind)
                .all(|name| context.may_read(&Effect::read(self.resource(name))));
        if let Some(change) = part.change.as_ref().filter(|_| may_evaluate) {
            return self.show_rows(lease, change, context).await;
        }
        if statement.changes.is_empty() && concern.is_none() {
            return Ok(Shown::default());
        }
        let mut shown = Shown {
            headline: format!("runs {}", shorten(&statement.text, 200)),
            permanent: Some(
                "only the rows of a plain INSERT, UPDATE or DELETE are journaled".into(),
            ),
            ..Shown::default()
        };
        if ["drop", "truncate", "alter", "create"].contains(&statement.word.as_str()) {
            let mut headlines = Vec::new();
            for change in &statement.changes {
                headlines.extend(
                    self.show_definition(lease, statement, change, &mut shown)
                        .await?,
                );
            }
            shown.headline = if headlines.is_empty() {
                shown.headline
            } else {
                headlines.join("; ")
            };
        } else if let Some(cause) =
            concern.or((!may_evaluate).then(|| "it reads what the policy guards".into()))
        {
            shown.details = format!("Nothing was evaluated for this preview, because {cause}.\n");
        } else if statement.word != "explain"
            && statement
                .changes
                .iter()
                .all(|change| change.table.is_some())
        {
            let plan = lease
                .checked_rows(&format!("EXPLAIN {}", statement.text))
                .await?;
            shown.details = format!(
                "The planner's estimate, not a count:\n{}",
                plan.iter()
                    .take(12)
                    .map(|line| format!("  {}\n", line.text(0)))
                    .collect::<String>()
            );
        }
        Ok(shown)
    }

    async fn count_rows(
        lease: &Lease,
        table: &str,
        estimate: u64,
    ) -> Result<(String, bool), Fault> {
        let counted = if estimate > COUNTED {
            None
        } else {
            lease
                .rows(&format!(
                    "SELECT count(*) FROM (SELECT FROM {table} LIMIT {}) s",
                    COUNTED + 1
                ))
                .await?
                .first()
                .map(|row| row.number(0))
        };
        Ok(counted.filter(|rows| *rows <= COUNTED).map_or_else(
            || {
                (
                    format!("about {}", count(estimate.max(COUNTED), "row")),
                    false,
                )
            },
            |rows| (count(rows, "row"), true),
        ))
    }

    async fn show_rows(
        &self,
        lease: &Lease,
        change: &RowChange,
        context: &Context,
    ) -> Result<Shown, Fault> {
        let (census, table) = (
            change.census(lease, &self.schema, None).await?,
            self.schema.table(change.table)?,
        );
        let name = table.shape.short_name();
        let mut headline = match change.fate {
            Fate::Inserted if !change.clauses.set.is_empty() => {
                format!(
                    "inserts or updates {} in {name}",
                    count(census.own(), "row")
                )
            }
            Fate::Inserted => format!(
                "inserts {}{} into {name}",
                if change.clauses.may_conflict {
                    "up to "
                } else {
                    ""
                },
                count(census.own(), "row")
            ),
            _ => format!(
                "{} {} of {} in {name}",
                if change.fate == Fate::Deleted {
                    "deletes"
                } else {
                    "updates"
                },
                grouped(census.own()),
                Self::count_rows(lease, &table.shape.name().sql(), table.estimate)
                    .await?
                    .0
            ),
        };
        let mut cascaded = 0;
        for (oid, fate, _, rows) in census
            .counts
            .iter()
            .filter(|(_, _, by_cascade, rows)| *by_cascade && *rows > 0)
        {
            cascaded += rows;
            let verb = if fate.verb() == change.fate.verb() {
                ""
            } else {
                "updates "
            };
            headline += &format!(
                ", and {verb}{}{} in {} by cascade",
                if census.is_too_large { "about " } else { "" },
                grouped(*rows),
                self.schema.table(*oid)?.shape.short_name()
            );
        }
        // The rows that an upsert replaces are not known beforehand.
        let uncounted = change
            .reach
            .iter()
            .filter(|(oid, _)| change.clauses.source.is_some() && *oid != change.table);
        for oid in uncounted
            .map(|(oid, _)| *oid)
            .collect::<std::collections::BTreeSet<_>>()
        {
            headline += &format!(
                ", and may update {} by cascade",
                self.schema.table(oid)?.shape.short_name()
            );
        }
        let may_show = context.may_read(&Effect::read(self.resource(&table.shape.name())));
        let mut details = if may_show {
            self.samples(lease, change, &census).await?
        } else {
            format!("The policy hides the rows of {name}.\n")
        };
        for (oid, fate) in &change.reach {
            let table = self.schema.table(*oid)?;
            let is_touched =
                *oid == change.table || census.counts.iter().any(|(touched, ..)| touched == oid);
            details.extend(
                table
                    .triggers_for(fate, false)
                    .filter(|_| is_touched)
                    .map(|trigger| {
                        format!(
                            "Fires the trigger {trigger} on {}.\n",
                            table.shape.short_name()
                        )
                    }),
            );
        }
        let permanent = match change.obstacle(&self.schema, &census)? {
            None => change.undo_risk(lease, &self.schema, &census).await?,
            obstacle => obstacle,
        };
        Ok(Shown {
            headline,
            details,
            permanent,
            rows: if change.clauses.may_conflict {
                0
            } else {
                census.own()
            },
            amount: Amount::Rows(census.own() + cascaded),
            fingerprint: census.fingerprint,
        })
    }

    async fn samples(
        &self,
        lease: &Lease,
        change: &RowChange,
        census: &Census,
    ) -> Result<String, Fault> {
        let (clauses, shape) = (&change.clauses, &self.schema.table(change.table)?.shape);
        let mut columns: Vec<(String, String)> = Vec::new();
        let old = |column: &String| {
            (
                column.clone(),
                format!("{}.{}", clauses.alias, quote_name(column)),
            )
        };
        let query = match (&change.fate, &clauses.source) {
            (_, Some(Err(_))) => return Ok(String::new()),
            (_, Some(Ok(source))) => {
                columns.push(("new rows".into(), String::new()));
                format!("{} SELECT ROW(s.*)::text FROM ({source}) s", clauses.with)
            }
            (fate, None) => {
                columns.extend(
                    if *fate == Fate::Deleted {
                        &shape.columns
                    } else {
                        &shape.key
                    }
                    .iter()
                    .take(8)
                    .map(old),
                );
                for (column, value) in clauses
                    .set
                    .iter()
                    .filter(|(column, _)| shape.columns.contains(column))
                    .take(6)
                {
                    columns.extend([
                        (format!("{column} (old)"), old(column).1),
                        (
                            format!("{column} (new)"),
                            value.as_ref().map_or_else(
                                || quote_text("(computed)"),
                                |value| format!("({value})"),
                            ),
                        ),
                    ]);
                }
                let order = if shape.key.is_empty() || census.is_too_large {
                    String::new()
                } else {
                    format!(" ORDER BY {}", columns_of(&clauses.alias, &shape.key))
                };
                clauses.select(
                    &columns
                        .iter()
                        .map(|(_, value)| value.as_str())
                        .collect::<Vec<_>>()
                        .join(", "),
                ) + &order
            }
        };
        let rows = lease
            .checked_rows(&format!("{query} LIMIT {SAMPLES}"))
            .await?;
        // Masked before it is cut, or half a secret would show.
        let cell = |value: Option<&str>| {
            one_line(&shorten(
                &crate::gate::Redactor::default().mask(value.unwrap_or("NULL")),
                if columns.len() == 1 { 200 } else { 48 },
            ))
            .replace('|', "\\|")
        };
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let body: String = rows
            .iter()
            .map(|row| {
                line(
                    (0..columns.len())
                        .map(|index| cell(row.optional(index)))
                        .collect(),
                )
            })
            .collect();
        let more = census
            .own()
            .checked_sub(SAMPLES as u64 + 1)
            .map(|more| format!("and {} more\n", grouped(more + 1)))
            .unwrap_or_default();
        Ok(if rows.is_empty() {
            String::new()
        } else {
            line(columns.iter().map(|(title, _)| cell(Some(title))).collect()) + &body + &more
        })
    }

    async fn show_definition(
        &self,
        lease: &Lease,
        statement: &Statement,
        change: &Change,
        shown: &mut Shown,
    ) -> Result<Option<String>, Fault> {
        let (Some(name), action) = (&change.table, change.note.as_deref().unwrap_or_default())
        else {
            return Ok(None);
        };
        if name.name == ALL {
            let sql = format!(
                "SELECT c.oid::regclass, pg_total_relation_size(c.oid) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relkind IN ('r', 'p', 'v', 'm') ORDER BY 2 DESC, 1",
                quote_text(name.schema.as_deref().unwrap_or_default())
            );
            let held = lease.rows(&sql).await?;
            shown.details.extend(
                held.iter()
                    .take(30)
                    .map(|row| format!("- {} ({})\n", row.text(0), size(row.number(1)))),
            );
            shown.fingerprint.extend(held.iter().map(|row| row.text(0)));
            shown.add_table(held.iter().map(|row| row.number(1)).sum());
            return Ok(Some(format!(
                "{action} {}, which holds {} ({})",
                name.schema.as_deref().unwrap_or_default(),
                count(held.len(), "table"),
                size(held.iter().map(|row| row.number(1)).sum())
            )));
        }
        let Some(oid) = self.facts.tables.get(name).map(|relation| relation.oid) else {
            return Ok(None);
        };
        let about = lease.rows(&format!(
            "SELECT relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT'), greatest(reltuples, 0)::bigint, coalesce((SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree(oid)), pg_total_relation_size(oid)) FROM pg_catalog.pg_class WHERE oid = {oid};
             SELECT DISTINCT coalesce((SELECT 'view ' || ev_class::regclass FROM pg_catalog.pg_rewrite WHERE classid = 'pg_catalog.pg_rewrite'::regclass AND oid = objid), pg_describe_object(classid, objid, 0)) FROM pg_catalog.pg_depend d
             WHERE refclassid = 'pg_catalog.pg_class'::regclass AND refobjid = {oid} AND deptype = 'n' AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE (classid, objid, refobjid) = (d.classid, d.objid, {oid}) AND deptype <> 'n') ORDER BY 1"
        )).await?;
        let Some((own, dependents)) = about.split_first() else {
            return Ok(None);
        };
        let (rows, is_exact) = if own.is(0) {
            Self::count_rows(lease, &name.sql(), own.number(1))
                .await
                .map(|(rows, is_exact)| (format!("{rows}, "), is_exact))?
        } else {
            Default::default()
        };
        let words = statement.text.to_lowercase();
        let lock = match () {
            () if words.contains(" concurrently ") => {
                "SHARE UPDATE EXCLUSIVE, which lets reads and writes go on"
            }
            () if action.starts_with("CREATE") && action.ends_with("INDEX") => {
                "SHARE, which blocks writes"
            }
            () if action.starts_with("CREATE") && action.ends_with("TRIGGER") => {
                "SHARE ROW EXCLUSIVE, which blocks writes"
            }
            () if statement.word == "alter" => {
                "up to ACCESS EXCLUSIVE, which blocks reads and writes"
            }
            () => "ACCESS EXCLUSIVE, which blocks reads and writes",
        };
        shown.details += &format!("Lock on {}: {lock}.\n", name.name);
        shown.details.extend(
            dependents
                .iter()
                .take(30)
                .map(|row| format!("Depends on {}: {}\n", name.name, row.text(0))),
        );
        shown.fingerprint += &format!(
            "{oid}:{}",
            if is_exact && change.verb == Verb::Delete {
                &rows
            } else {
                ""
            }
        );
        shown
            .fingerprint
            .extend(dependents.iter().map(|row| row.text(0)));
        shown.add_table(own.number(2));
        let verb = match statement.word.as_str() {
            "drop" => action.to_lowercase().replacen("drop", "drops", 1),
            "truncate" => "empties".into(),
            _ => format!("runs {action} on"),
        };
        Ok(Some(format!(
            "{verb} {} ({rows}{})",
            name.name,
            size(own.number(2))
        )))
    }
}

fn failed(statement: &Statement, cause: &str) -> Shown {
    let headline = format!("runs {}", shorten(&statement.text, 200));
    let cause = cause.lines().next().unwrap_or(cause);
    Shown {
        rows: 0,
        amount: Amount::Unknown,
        headline,
        details: format!("The preview failed: {cause}\n"),
        permanent: Some("without a preview, nothing can be promised".into()),
        fingerprint: String::new(),
    }
}
