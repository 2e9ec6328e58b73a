//! The shape of captured tables: their columns, keys and partitions.

use std::collections::BTreeMap;

use acequia_sdk::Result;
use serde::Deserialize;

use super::{Catalog, json};
use crate::config::{Operation, Operations, all_operations};
use crate::decode::pgoutput::RelationColumn;
use crate::drift::ColumnShape;
use crate::names::TableName;
use crate::offsets::Capture;

/// The tables in `$1` and their partitions. A partition that is created as one has columns that are inherited from
/// the command that wrote its system columns, whereas attaching a table updates them.
macro_rules! with_tree {
    ($query:literal) => {
        concat!(
            "WITH RECURSIVE tree (root, oid, attached, is_native) AS (
                SELECT value::oid, value::oid, NULL::xid, true FROM json_array_elements_text($1::json)
                UNION ALL
                SELECT root, inhrelid,
                    CASE WHEN (age(attached) & 4294967295) < (age(i.xmin) & 4294967295) THEN attached ELSE i.xmin END,
                    is_native AND EXISTS (
                        SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
                        WHERE attrelid = inhrelid AND own.attinhcount > 0 AND system.attnum = -1
                            AND own.xmin = system.xmin AND own.cmin = system.cmin)
                FROM tree JOIN pg_inherits i ON inhparent = tree.oid
                JOIN pg_class child ON child.oid = inhrelid AND child.relispartition
            )",
            $query
        )
    };
}

/// DDL writes catalog rows, each with its transaction's id. `VACUUM` and `ANALYZE` update them in place.
const CHECKSUM: &str = with_tree!(
    "
    SELECT concat(count(*), ' ', sum(
        c.xmin::text::int8 + coalesce(attached::text::int8, 0)
        + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
        + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_index WHERE indrelid = c.oid))) AS checksum
    FROM tree JOIN pg_class c USING (oid)"
);

/// Everything comes from catalog tables, not from functions that read the live cache, so that it holds under an
/// imported snapshot too.
const DESCRIBE: &str = with_tree!(
    "
    SELECT root::int8, c.oid::int8, json_build_object('schema', nspname, 'table', relname) AS name, relkind AS kind,
        relpersistence = 'p' AS is_logged, relreplident AS identity, relfilenode::int8 AS filenode,
        coalesce(has_table_privilege(c.oid, 'SELECT'), false) AS may_select,
        coalesce(has_schema_privilege(n.oid, 'USAGE'), false) AS may_use_schema,
        pg_has_role(relowner, 'USAGE') AS is_owned, row_security_active(c.oid) AS has_row_security,
        c.xmin::text::int8 AS altered_xid, attached::text::int8 AS attached_xid, is_native,
        array(
            SELECT json_build_array(attname, atthasmissing,
                json_build_array(attnum, atttypid::int8, atttypmod, xmin::text::int8, attgenerated <> ''))
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
        ) AS attributes,
        array(
            SELECT json_build_object('name', attname, 'type_oid', atttypid::int8, 'type_modifier', atttypmod)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
            ORDER BY attnum
        ) AS columns,
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '') AS has_generated,
        array(
            SELECT json_build_object(
                'is_primary', indisprimary, 'is_identity', indisreplident, 'is_deferrable', NOT indimmediate,
                'has_generated', bool_or(attgenerated <> ''), 'columns', json_agg(attname ORDER BY attnum))
            FROM pg_index JOIN pg_attribute
                ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
            WHERE indrelid = c.oid AND indisvalid AND (indisprimary OR indisreplident)
            GROUP BY indexrelid, indisprimary, indisreplident, indimmediate
        ) AS indexes
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    ORDER BY c.oid"
);

/// A table or one of its partitions.
#[derive(Clone, Debug, Deserialize)]
pub struct Relation {
    root: u32,
    pub oid: u32,
    pub name: TableName,
    pub(super) kind: char,
    pub(super) is_logged: bool,
    /// As in `pg_class.relreplident`.
    pub(super) identity: char,
    /// Changes when the rows are rewritten.
    pub filenode: u32,
    /// The transaction that last wrote its row in `pg_class`.
    pub altered_xid: u32,
    /// For a partition, the transaction that made it part of the root.
    pub attached_xid: Option<u32>,
    /// It was created as part of the root, so it brought no rows.
    pub is_native: bool,
    pub attributes: Vec<Attribute>,
    pub(super) may_select: bool,
    pub(super) may_use_schema: bool,
    pub(super) is_owned: bool,
    pub(super) has_row_security: bool,
    /// Those that the stream carries, which generated columns are not.
    pub columns: Vec<RelationColumn>,
    pub(super) has_generated: bool,
    indexes: Vec<Index>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Attribute {
    pub name: String,
    /// It was added with a default, which stands in for the value that older rows lack.
    pub has_missing_value: bool,
    pub shape: ColumnShape,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Index {
    is_primary: bool,
    is_identity: bool,
    pub is_deferrable: bool,
    pub has_generated: bool,
    columns: Vec<String>,
}

impl Relation {
    /// The identity index if one is chosen, and otherwise the primary key.
    pub(super) fn key_index(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| if self.identity == 'i' { index.is_identity } else { index.is_primary })
    }

    /// The columns of a record's key. A deferrable key is of no use: two rows can share it within a transaction.
    pub fn key(&self) -> &[String] {
        self.key_index()
            .filter(|index| !index.is_deferrable && !index.has_generated)
            .map_or(&[], |index| &index.columns)
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub root: Relation,
    /// Where its rows are stored: itself, or its partitions.
    pub leaves: Vec<Relation>,
    pub capture: Capture,
}

impl Table {
    pub fn name(&self) -> &TableName {
        &self.root.name
    }

    pub fn is_partitioned(&self) -> bool {
        self.root.kind == 'p'
    }

    pub fn needs_identity(&self) -> bool {
        [Operation::Update, Operation::Delete].iter().any(|operation| self.capture.operations.contains(operation))
    }

    /// Whether a copy can go on under a new snapshot. Rows move between snapshots, so the stream must tell of every
    /// change, and a row that is read twice must be recognised.
    pub fn is_resumable(&self) -> bool {
        !self.root.key().is_empty() && self.capture.operations == all_operations()
    }

    /// The indexes of the key among `columns`, which the stream may describe as they were before or after DDL.
    pub fn key_among(&self, columns: &[RelationColumn], has_full_identity: bool) -> Vec<usize> {
        let flagged: Vec<_> = (0..columns.len()).filter(|index| columns[*index].is_identity).collect();
        if !has_full_identity && !flagged.is_empty() && !self.root.key().is_empty() {
            return flagged;
        }
        let known = &self.root.columns;
        let find = |name: &String| {
            columns.iter().position(|column| column.name == *name).or_else(|| {
                // A renamed column keeps its place and its type.
                let place = known.iter().position(|column| column.name == *name)?;
                let candidate = columns.get(place)?;
                let is_new_name = known.iter().all(|column| column.name != candidate.name);
                (is_new_name && candidate.type_oid == known[place].type_oid).then_some(place)
            })
        };
        self.root.key().iter().map(find).collect::<Option<_>>().unwrap_or_default()
    }
}

/// Describes tables by oid, in the order of their names. One that no longer exists is left out.
pub async fn describe(catalog: &Catalog, wanted: &BTreeMap<u32, Operations>) -> Result<Vec<Table>> {
    let relations: Vec<Relation> = catalog.rows(DESCRIBE, &[&json(&wanted.keys().collect::<Vec<_>>())]).await?;
    let mut leaves = BTreeMap::<_, Vec<_>>::new();
    for leaf in relations.iter().filter(|relation| relation.kind != 'p') {
        leaves.entry(leaf.root).or_default().push(leaf.clone());
    }
    let table = |root: Relation| Table {
        leaves: leaves.remove(&root.oid).unwrap_or_default(),
        capture: Capture { oid: root.oid, membership: 0, operations: wanted[&root.oid].clone() },
        root,
    };
    let mut tables: Vec<_> =
        relations.into_iter().filter(|relation| relation.oid == relation.root).map(table).collect();
    tables.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(tables)
}

/// Describes tables as they are now, under the names that they were captured by. One that is gone is left out.
pub async fn describe_again(catalog: &Catalog, tables: &[Table]) -> Result<Vec<Table>> {
    let wanted = tables.iter().map(|table| (table.root.oid, table.capture.operations.clone())).collect();
    let names: BTreeMap<_, _> = tables.iter().map(|table| (table.root.oid, table.name())).collect();
    let mut found = describe(catalog, &wanted).await?;
    found.iter_mut().for_each(|table| table.root.name = names[&table.root.oid].clone());
    Ok(found)
}

/// Changes with any DDL on the tables or their partitions.
pub async fn checksum(catalog: &Catalog, tables: &[Table]) -> Result<String> {
    #[derive(Deserialize)]
    struct Row {
        checksum: String,
    }
    let oids: Vec<_> = tables.iter().map(|table| table.root.oid).collect();
    Ok(catalog.row::<Row>(CHECKSUM, &[&json(&oids)]).await?.checksum)
}
