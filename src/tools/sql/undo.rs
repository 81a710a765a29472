//! Undoing a step on a database, wholly or not at all.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::catalog_queries;
use super::fate::Fate;
use super::images::{Identity, Images, StatementImage};
use super::pool::{Isolation, Lease, Pool, RESET};
use super::reversal::Reversal;
use super::schema::{Schema, columns_of};
use super::trip::Trip;
use super::write::commit;
use crate::classify::sql::lex::quote_name;
use crate::gate::{Fault, Permit, TargetError};
use crate::store::journal::Blobs;

const SECONDS: u64 = 600;

pub async fn undo(
    images: &Images,
    pool: &Arc<Pool>,
    blobs: &Blobs,
    permit: &Permit,
) -> Result<(), Fault> {
    let (lease, mut trip) = (pool.lease(&permit.context).await?, Trip::default());
    let identity = Identity::ask(&mut trip);
    // Others may go on changing the rows' other columns, which a fixed snapshot would refuse.
    // The step itself may have deferred constraints.
    let begin = trip
        .own(lease.begin_writing(Isolation::Latest, permit)? + "; SET CONSTRAINTS ALL DEFERRED");
    let mut answers = lease.send(trip).await?;
    if let Some(changed) = &images.database {
        changed.check(&Identity::read(identity, &mut answers, pool)?)?;
    }
    answers.take(begin)?;
    let has_settings = images
        .statements
        .iter()
        .any(|statement| !statement.settings.is_empty());
    for statement in images.statements.iter().rev() {
        let mut trip = Trip::default();
        let mut last = trip.own(format!(
            "{}; {}; SET LOCAL jit = off",
            if has_settings { RESET } else { "" },
            lease.limits("LOCAL", SECONDS)
        ));
        for setting in &statement.settings {
            last = trip.derived(setting);
        }
        lease.send(trip).await?.take(last)?;
        reverse(&lease, statement, images.transaction, blobs)
            .await
            .map_err(as_misfit)?;
    }
    lease
        .rows(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; {}",
            if has_settings { RESET } else { "" }
        ))
        .await
        .map_err(as_misfit)?;
    lease.notices(&permit.context)?;
    commit(&lease, &permit.context).await?;
    if has_settings {
        lease.close()
    } else {
        lease.release()
    }
    Ok(())
}

fn as_misfit(fault: Fault) -> Fault {
    match fault {
        // Class 23 is a broken constraint.
        Fault::Target(TargetError::SqlState(code), cause) if code.starts_with("23") => {
            Fault::Stale(format!(
                "the old rows do not fit the table as it is now: {}",
                cause.trim_end_matches('.')
            ))
        }
        other => other,
    }
}

async fn reverse(
    lease: &Lease,
    statement: &StatementImage,
    transaction: Option<u64>,
    blobs: &Blobs,
) -> Result<(), Fault> {
    let fates = || [Fate::Deleted, Fate::Changed(Vec::new())];
    let changes: Vec<_> = statement
        .tables
        .iter()
        .flat_map(|image| fates().map(|fate| (image.shape.name(), fate)))
        .collect();
    let mut schema = Schema::default();
    for row in lease.rows(&catalog_queries::tables(&changes)).await? {
        schema
            .0
            .insert(row.number(1), serde_json::from_str(row.text(2))?);
    }
    let mut tables = Vec::new();
    for image in &statement.tables {
        let (oid, table) = schema
            .0
            .iter()
            .find(|(_, table)| table.shape == image.shape)
            .ok_or_else(|| {
                Fault::Stale(format!(
                    "the table {} has been altered or dropped since",
                    image.shape.short_name()
                ))
            })?;
        tables.push(Reversal::send(image, tables.len(), (*oid, table), lease, blobs).await?);
    }
    put_back(lease, &mut tables, &schema, transaction).await?;
    let has_triggers = tables.iter().any(|table| !table.table.triggers.is_empty());
    for correction in tables
        .iter()
        .filter(|_| has_triggers)
        .filter_map(Reversal::correction)
    {
        lease.rows(&correction).await?;
    }
    for table in &tables {
        for (check, rows) in table.checks() {
            if lease.number(&check).await? != rows as u64 {
                return Err(Fault::Stale(format!(
                    "the rows of {} would not come back exactly",
                    table.table.shape.short_name()
                )));
            }
        }
    }
    Ok(())
}

/// A query for how many rows have been changed or deleted where the reversal can cascade to, and how many may be.
async fn cascade_meter(
    lease: &Lease,
    tables: &[Reversal<'_>],
    schema: &Schema,
    transaction: Option<u64>,
) -> Result<(String, u64), Fault> {
    let (mut stores, mut allowed) = (BTreeSet::new(), 0);
    for table in tables {
        let deletes = (table.inserted.rows > 0).then_some(Fate::Deleted);
        for fate in deletes
            .into_iter()
            .chain((!table.restored.is_empty()).then(|| Fate::Changed(table.restored.clone())))
        {
            for (oid, _) in schema.reach(table.oid, fate)?.iter().skip(1) {
                stores.extend(schema.table(*oid)?.partitions.keys().chain([oid]).copied());
            }
        }
        // What the step's own triggers added for a new row goes with that row.
        let is_noted = |name: &String| {
            table
                .table
                .triggers_for(&Fate::Inserted)
                .iter()
                .any(|trigger| {
                    trigger
                        .behaviour
                        .writes
                        .as_ref()
                        .is_none_or(|tables| tables.contains(name))
                })
        };
        for key in table.table.references.iter().filter(|key| {
            table.inserted.rows > 0
                && is_noted(&key.child_name)
                && key.passes_on(&Fate::Deleted).is_some()
        }) {
            let (child, Some(transaction)) = (schema.table(key.child)?, transaction) else {
                continue;
            };
            let (own, parents) = (
                columns_of("c", &key.columns),
                columns_of("(x.after)", &key.parent_columns),
            );
            let added = format!(
                "SELECT count(*) FROM {} c WHERE c.xmin = '{}' AND ({own}) IN (SELECT {parents} FROM {})",
                child.only(),
                transaction as u32,
                table.pairs(&table.inserted)
            );
            allowed += if child.rights.select {
                lease.number(&added).await?
            } else {
                0
            };
        }
    }
    for table in tables
        .iter()
        .filter(|table| {
            table
                .table
                .partitions
                .keys()
                .chain([&table.oid])
                .any(|oid| stores.contains(oid))
        })
        .collect::<Vec<_>>()
    {
        stores.extend(table.table.partitions.keys());
        allowed += (table.inserted.rows
            + if table.restored.is_empty() {
                0
            } else {
                table.changed.rows
            }) as u64;
    }
    let stores = Vec::from_iter(stores);
    Ok((
        format!(
            "SELECT sum(pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)) FROM unnest(ARRAY{stores:?}::oid[]) oid"
        ),
        allowed,
    ))
}

/// After a clash in a unique index, it tries again in an order that suits that index too.
async fn put_back(
    lease: &Lease,
    tables: &mut [Reversal<'_>],
    schema: &Schema,
    transaction: Option<u64>,
) -> Result<(), Fault> {
    let (meter, allowed) = cascade_meter(lease, tables, schema, transaction).await?;
    let mut heeded = HashSet::new();
    lease.rows("SAVEPOINT halfhalt_order").await?;
    loop {
        // As one statement, so that foreign keys are checked only when all is back.
        let (mut steps, mut checks) = (
            vec!["nothing AS (SELECT)".to_owned()],
            vec!["true".to_owned()],
        );
        for (index, (sql, rows)) in tables.iter().flat_map(Reversal::statements).enumerate() {
            steps.push(format!("halfhalt_{index} AS ({sql} RETURNING 1)"));
            checks.push(format!("(SELECT count(*) FROM halfhalt_{index}) = {rows}"));
        }
        let mut trip = Trip::default();
        let [before, done, after] = [
            meter.clone(),
            format!("WITH {} SELECT {}", steps.join(", "), checks.join(" AND ")),
            meter.clone(),
        ]
        .map(|sql| trip.own(sql));
        let mut answers = lease.send(trip).await?;
        let failure = match answers.take(done) {
            Ok(done) if done.value() != "t" => {
                return Err(Fault::Stale("some of the rows have changed since".into()));
            }
            Ok(_)
                if answers
                    .take(after)?
                    .number()
                    .saturating_sub(answers.take(before)?.number())
                    > allowed =>
            {
                return Err(Fault::Stale(
                    "other rows have come to depend on these since, and would be changed too"
                        .into(),
                ));
            }
            Ok(_) => return lease.rows("RELEASE halfhalt_order").await.map(drop),
            Err(failure) => failure,
        };
        let clash = failure.reported().filter(|_| failure.code() == "23505");
        let index = clash.and_then(|error| {
            Some(format!(
                "{}.{}",
                quote_name(error.schema()?),
                quote_name(error.constraint()?)
            ))
        });
        let Some(index) = index.filter(|index| heeded.insert(index.clone())) else {
            return Err(failure.into());
        };
        // Only a nested loop over the images keeps their order, and only that can use a bitmap scan.
        lease.rows("ROLLBACK TO halfhalt_order; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off; SET LOCAL enable_material = off").await?;
        for table in tables.iter_mut() {
            let pairs = table.pairs(&table.changed);
            table.order.learn(&index, table.oid, &pairs, lease).await?;
        }
    }
}
