//! What is remembered of a table in order to tell, later, whether DDL has changed its rows.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::catalog::{Attribute, Relation, Table};

/// A table's columns and files, at a time when its topic was known to be in line with it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// In the order of their numbers.
    columns: Vec<ColumnShape>,
    /// In the order of their oids.
    leaves: Vec<LeafShape>,
}

/// Stored as a list, which takes a fraction of the memory of a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "(i16, u32, i32, u32, bool)")]
pub struct ColumnShape {
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// The transaction that last altered it in any way.
    pub altered_xid: u32,
    pub is_generated: bool,
}

impl From<ColumnShape> for (i16, u32, i32, u32, bool) {
    fn from(column: ColumnShape) -> Self {
        (column.number, column.type_oid, column.type_modifier, column.altered_xid, column.is_generated)
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeafShape {
    oid: u32,
    pub filenode: u32,
    pub attached_xid: Option<u32>,
}

impl Shape {
    pub fn of(table: &Table) -> Self {
        let leaf = |one: &Relation| LeafShape { oid: one.oid, filenode: one.filenode, attached_xid: one.attached_xid };
        Self {
            columns: table.root.attributes.iter().map(|attribute| attribute.shape).collect(),
            leaves: table.leaves.iter().map(leaf).collect(),
        }
    }

    pub fn has_columns_of(&self, other: &Self) -> bool {
        self.columns == other.columns
    }

    pub fn column(&self, attribute: &Attribute) -> Option<&ColumnShape> {
        let found = self.columns.binary_search_by_key(&attribute.shape.number, |column| column.number);
        found.ok().map(|index| &self.columns[index])
    }

    pub fn leaf(&self, oid: u32) -> Option<&LeafShape> {
        self.leaves.binary_search_by_key(&oid, |leaf| leaf.oid).ok().map(|index| &self.leaves[index])
    }
}

/// What the copy and the stream have shown of a table, which the catalog does not keep.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    /// The partitions that may have rows in the topic.
    pub filled: BTreeSet<u32>,
    /// The transaction of the last truncate event.
    pub truncated_xid: Option<u32>,
}

impl Trace {
    pub fn is_filled(&self, table: &Table, leaf: &Relation) -> bool {
        !table.is_partitioned() || self.filled.contains(&leaf.oid)
    }

    /// Whether the topic has rows from a partition that the table does not have.
    pub fn has_orphans(&self, table: &Table) -> bool {
        table.leaves.iter().filter(|leaf| self.filled.contains(&leaf.oid)).count() < self.filled.len()
    }
}

/// Every stored [`Shape`] still held after all transactions below this one had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizon {
    pub xid: u32,
}
