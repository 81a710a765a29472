//! The tables that a change to rows can reach, with their keys, foreign keys and triggers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pool::Lease;
use crate::classify::sql::clauses::Clauses;
use crate::classify::sql::names::Name;
use crate::effect::Verb;
use crate::gate::Fault;

const MOST_TABLES: usize = 300;
/// For a row of `pg_attribute`, the numbers of that column and of those that are generated from it.
pub const AFFECTED: &str = "(ARRAY(SELECT adnum FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adbin::text LIKE '%:varattno ' || attnum || ' %') || attnum)";

/// What undo must know of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub schema: String,
    pub name: String,
    pub columns: Vec<String>,
    pub generated: Vec<String>,
    /// `GENERATED ALWAYS AS IDENTITY`, which an UPDATE cannot set.
    pub identities: Vec<String>,
    pub key: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub shape: Shape,
    pub is_partitioned: bool,
    pub partition_key: String,
    /// Those that store its rows, each with its name in SQL.
    pub partitions: BTreeMap<u64, String>,
    /// The account can read some of them only through this table.
    pub has_closed_partitions: bool,
    /// Why its rows cannot simply be copied and put back.
    pub oddity: Option<Oddity>,
    pub estimate: u64,
    /// Each with the events that fire it, as in `pg_trigger.tgtype`.
    pub triggers: Vec<(String, u64)>,
    pub references: Vec<Reference>,
    /// Of the columns that hold a single value; for a domain, the type beneath it.
    types: BTreeMap<String, String>,
}

/// A foreign key that points at a table, or at one of its partitions.
#[derive(Clone, Debug)]
pub struct Reference {
    pub parent: u64,
    pub child: u64,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// Those, and the columns that they are generated from.
    pub sources: Vec<String>,
    on_delete: String,
    on_update: String,
}

/// What happens to rows: they go, or these columns change.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Inserted,
    Deleted,
    Changed(Vec<String>),
}

#[derive(Debug, Default)]
pub struct Schema(pub BTreeMap<u64, Table>);

impl Shape {
    pub fn name(&self) -> Name {
        Name {
            schema: Some(self.schema.clone()),
            name: self.name.clone(),
        }
    }

    pub fn short_name(&self) -> String {
        if self.schema == "public" {
            self.name.clone()
        } else {
            format!("{}.{}", self.schema, self.name)
        }
    }
}

impl Fate {
    pub fn set_by(clauses: &Clauses) -> Self {
        Self::Changed(
            clauses
                .set
                .iter()
                .map(|(column, _)| column.clone())
                .collect(),
        )
    }

    pub fn verb(&self) -> Verb {
        match self {
            Self::Inserted => Verb::Create,
            Self::Deleted => Verb::Delete,
            Self::Changed(_) => Verb::Change,
        }
    }
}

impl Table {
    /// The value as the column would store it. `old` is the column in the same query.
    pub fn stored(&self, column: &str, old: &str, value: &str) -> String {
        match self.types.get(column) {
            Some(stored) => format!("({value})::{stored}"),
            None => format!("CASE WHEN false THEN {old} ELSE ({value}) END"),
        }
    }

    pub fn may_change_key(&self, fate: &Fate) -> bool {
        let Shape { key, generated, .. } = &self.shape;
        matches!(fate, Fate::Changed(columns) if columns.iter().chain(generated).any(|column| key.contains(column)))
    }

    /// The triggers that this fate fires, and with `or_undo` also those that reversing it would.
    pub fn triggers_for(&self, fate: &Fate, or_undo: bool) -> impl Iterator<Item = &str> {
        let (insert, delete, update) = (4, 8, 16);
        let events = match fate {
            Fate::Inserted | Fate::Deleted if or_undo => insert | delete,
            Fate::Inserted => insert,
            Fate::Deleted => delete,
            Fate::Changed(_) => update,
        };
        self.triggers
            .iter()
            .filter(move |(_, fired_by)| fired_by & events != 0)
            .map(|(name, _)| name.as_str())
    }
}

impl Reference {
    /// What the foreign key does to the child's rows.
    pub fn passes_on(&self, fate: &Fate) -> Option<Fate> {
        let action = match fate {
            Fate::Deleted => &self.on_delete,
            Fate::Changed(columns)
                if columns.iter().any(|column| self.sources.contains(column)) =>
            {
                &self.on_update
            }
            _ => return None,
        };
        match (action.as_str(), fate) {
            ("c", Fate::Deleted) => Some(Fate::Deleted),
            ("c" | "n" | "d", _) => Some(Fate::Changed(self.columns.clone())),
            _ => None,
        }
    }
}

impl Schema {
    pub fn table(&self, oid: u64) -> Result<&Table, Fault> {
        self.0
            .get(&oid)
            .ok_or_else(|| Fault::Stale("a table has been dropped meanwhile".into()))
    }

    /// Loads a table and all that its change cascades to. Returns each with its fate, the first being the table itself.
    pub async fn reach(
        &mut self,
        lease: &Lease,
        oid: u64,
        fate: Fate,
    ) -> Result<Vec<(u64, Fate)>, Fault> {
        let (mut reached, mut done) = (vec![(oid, fate)], 0);
        while let Some((oid, fate)) = reached.get(done).cloned() {
            if let std::collections::btree_map::Entry::Vacant(place) = self.0.entry(oid) {
                place.insert(load(lease, oid).await?);
            }
            for reference in &self.table(oid)?.references {
                reached.extend(
                    reference
                        .passes_on(&fate)
                        .map(|fate| (reference.child, fate))
                        .filter(|next| !reached.contains(next)),
                );
            }
            done += 1;
            if done > MOST_TABLES {
                return Err(Fault::Invalid(format!(
                    "the change cascades to more than {MOST_TABLES} tables; change the dependent tables first"
                )));
            }
        }
        Ok(reached)
    }
}

pub async fn load(lease: &Lease, oid: u64) -> Result<Table, Fault> {
    let columns = |condition: &str| {
        format!(
            "(SELECT json_agg(attname ORDER BY attnum) FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND {condition})"
        )
    };
    let named = |table: &str, numbers: &str| {
        format!(
            "(SELECT json_agg(attname ORDER BY place) FROM unnest({numbers}) WITH ORDINALITY u (number, place) JOIN pg_catalog.pg_attribute ON attrelid = {table} AND attnum = number)"
        )
    };
    let of_types = |types: &str| columns(&format!("atttypid = ANY ('{{{types}}}'::regtype[])"));
    let (floats, times) = (
        of_types("float4, float8, _float4, _float8"),
        of_types("timestamptz, _timestamptz, tstzrange"),
    );
    let family = format!("SELECT {oid}::oid UNION SELECT relid FROM pg_partition_tree({oid})");
    let sources = format!(
        "(SELECT json_agg(attname) FROM pg_catalog.pg_attribute WHERE attrelid = k.confrelid AND {AFFECTED} && k.confkey)"
    );
    let sql = format!(
        "SELECT 'table', n.nspname, c.relname, {}, {}, {}, (SELECT {} FROM pg_catalog.pg_constraint k WHERE conrelid = c.oid AND contype = 'p'), c.relkind = 'p', greatest(c.reltuples, 0)::bigint,
           CASE WHEN c.relkind NOT IN ('r', 'p') THEN 'NotPlain' WHEN EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = c.oid) THEN 'Rules'
             WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid) THEN 'Inheritors' WHEN row_security_active(c.oid) THEN 'RowSecurity'
             WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN 'Unreadable'
             WHEN current_setting('extra_float_digits')::int < 1 AND {floats} IS NOT NULL THEN 'RoundedNumbers'
             WHEN current_setting('DateStyle') NOT LIKE 'ISO%' AND now()::text NOT LIKE '% UTC' AND {times} IS NOT NULL THEN 'AmbiguousTimes' END,
           (SELECT string_agg(pg_get_partkeydef(relid), ' ') FROM pg_partition_tree(c.oid))
         FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = {oid};
         SELECT DISTINCT 'trigger', tgname, tgtype FROM pg_catalog.pg_trigger WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') AND (tgrelid = {oid} OR tgrelid IN (SELECT relid FROM pg_partition_tree({oid}))) ORDER BY 2;
         SELECT 'reference', conrelid, {}, {}, confdeltype, confupdtype, confrelid, {sources} FROM pg_catalog.pg_constraint k WHERE contype = 'f' AND confrelid IN ({family})
           AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE oid = k.conparentid AND confrelid IN ({family})) ORDER BY oid;
         SELECT 'type', attname, format_type(base.oid, greatest(atttypmod, own.typtypmod)) FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type own ON own.oid = atttypid
           JOIN pg_catalog.pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
           WHERE attrelid = {oid} AND attnum > 0 AND base.typtype IN ('b', 'e') AND base.typcategory <> 'A' AND has_schema_privilege(base.typnamespace, 'USAGE');
         SELECT 'partition', c.oid, format('%I.%I', n.nspname, c.relname), has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
         FROM pg_partition_tree({oid}) JOIN pg_catalog.pg_class c ON c.oid = relid JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE isleaf AND level > 0",
        columns("true"), columns("attgenerated <> ''"), columns("attidentity = 'a'"), named("c.oid", "k.conkey"), named("k.conrelid", "k.conkey"), named("k.confrelid", "k.confkey"),
    );
    let mut table = Table::default();
    for row in lease.rows(&sql).await? {
        match row.text(0) {
            "trigger" => table.triggers.push((row.text(1).into(), row.number(2))),
            "type" => {
                table.types.insert(row.text(1).into(), row.text(2).into());
            }
            "partition" => {
                table.partitions.insert(row.number(1), row.text(2).into());
                table.has_closed_partitions |= !row.is(3);
            }
            "reference" => table.references.push(Reference {
                parent: row.number(6),
                child: row.number(1),
                columns: row.list(2),
                parent_columns: row.list(3),
                sources: row.list(7),
                on_delete: row.text(4).into(),
                on_update: row.text(5).into(),
            }),
            _ => {
                table.shape = Shape {
                    schema: row.text(1).into(),
                    name: row.text(2).into(),
                    columns: row.list(3),
                    generated: row.list(4),
                    identities: row.list(5),
                    key: row.list(6),
                };
                (
                    table.is_partitioned,
                    table.estimate,
                    table.oddity,
                    table.partition_key,
                ) = (
                    row.is(7),
                    row.number(8),
                    row.optional(9).map(Oddity::named).transpose()?,
                    row.text(10).into(),
                );
            }
        }
    }
    Ok(table)
}

/// Why a table's rows cannot be followed or put back.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Oddity {
    #[error("is not a plain table")]
    NotPlain,
    #[error("has rules")]
    Rules,
    #[error("has tables that inherit from it")]
    Inheritors,
    #[error("has row security")]
    RowSecurity,
    #[error("cannot be read by this account")]
    Unreadable,
    #[error("has numbers that extra_float_digits rounds")]
    RoundedNumbers,
    #[error("has times that DateStyle makes ambiguous")]
    AmbiguousTimes,
}

impl Oddity {
    fn named(name: &str) -> Result<Self, Fault> {
        Ok(match name {
            "NotPlain" => Self::NotPlain,
            "Rules" => Self::Rules,
            "Inheritors" => Self::Inheritors,
            "RowSecurity" => Self::RowSecurity,
            "Unreadable" => Self::Unreadable,
            "RoundedNumbers" => Self::RoundedNumbers,
            "AmbiguousTimes" => Self::AmbiguousTimes,
            other => {
                return Err(Fault::Failed(format!(
                    "the catalog query gave `{other}`, which halfhalt does not know"
                )));
            }
        })
    }

    /// Whether a change to the table may do more than change its rows.
    pub fn reaches_beyond_its_rows(self) -> bool {
        match self {
            Self::NotPlain | Self::Rules => true,
            Self::Inheritors
            | Self::RowSecurity
            | Self::Unreadable
            | Self::RoundedNumbers
            | Self::AmbiguousTimes => false,
        }
    }
}
