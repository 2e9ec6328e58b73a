//! What the source remembers between runs. Each part that moves by itself is a source partition of its own, so a
//! batch rewrites only what it moved.

use std::collections::BTreeMap;

use acequia_sdk::{Error, Result, SourceBatch, SourceOffsets, SourcePartition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::Operations;
use crate::copy::LeafOffset;
use crate::drift::{Horizon, Shape, Trace};
use crate::names::TableName;
use crate::position::Position;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "part", rename_all = "snake_case")]
pub enum Part {
    /// Holds an [`Origin`].
    Origin,
    /// Holds a [`Position`].
    Stream,
    /// Holds a [`TableOffset`].
    Table(TableName),
    /// Holds a [`Shape`].
    Shape(TableName),
    /// Holds a [`Trace`].
    Trace(TableName),
    /// Holds a [`Horizon`].
    Horizon,
    /// Holds a [`LeafOffset`], while the table is being copied.
    Leaf {
        #[serde(flatten)]
        table: TableName,
        oid: u32,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    offset: T,
}

impl Part {
    pub fn get<T: DeserializeOwned>(&self, offsets: &SourceOffsets) -> Result<Option<T>> {
        Ok(offsets.get::<Versioned<T>>(&SourcePartition::new(self))?.map(|stored| stored.offset))
    }

    pub fn set(&self, batch: &mut SourceBatch, offset: &impl Serialize) {
        batch.set_offset(SourcePartition::new(self), &Versioned { version: VERSION, offset });
    }

    pub fn remove(&self, batch: &mut SourceBatch) {
        batch.remove_offset(SourcePartition::new(self));
    }
}

/// The database and slot that the other offsets are about. It is stored before the slot is created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub system_id: String,
    pub database_oid: u32,
    pub slot: String,
    pub publication: String,
}

/// If any of this changes, the stream has not carried all of the table's changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub oid: u32,
    /// The oid of the table's entry in the publication, which is new each time that it is added.
    pub membership: u32,
    pub operations: Operations,
}

/// A table without one has no records yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum TableOffset {
    /// Its copy can resume, and all of its changes since the copy began are passed on.
    Copying {
        capture: Capture,
        /// Every row version that the first snapshot did not see was written by this transaction or a later one.
        horizon_xid: u32,
        /// A change passed on since the last snapshot lacked a value, perhaps of a row that was never read.
        needs_recheck: bool,
    },
    Streaming {
        capture: Capture,
    },
    /// It has records that cannot be continued. A truncate event comes before any more.
    Stale,
}

#[derive(Default)]
pub struct State {
    pub origin: Option<Origin>,
    pub position: Option<Position>,
    pub tables: BTreeMap<TableName, TableOffset>,
    pub leaves: BTreeMap<TableName, BTreeMap<u32, LeafOffset>>,
    pub shapes: BTreeMap<TableName, Shape>,
    pub traces: BTreeMap<TableName, Trace>,
    pub horizon: Option<Horizon>,
}

impl State {
    pub fn load(offsets: &SourceOffsets) -> Result<Self> {
        let mut state = Self::default();
        for partition in offsets.partitions() {
            match partition.parse().ok_or_else(|| unknown(partition, "is not one of the Postgres source's"))? {
                Part::Origin => state.origin = Some(read(offsets, partition)?),
                Part::Stream => state.position = Some(read(offsets, partition)?),
                Part::Table(table) => drop(state.tables.insert(table, read(offsets, partition)?)),
                Part::Shape(table) => drop(state.shapes.insert(table, read(offsets, partition)?)),
                Part::Trace(table) => drop(state.traces.insert(table, read(offsets, partition)?)),
                Part::Horizon => state.horizon = Some(read(offsets, partition)?),
                Part::Leaf { table, oid } => {
                    state.leaves.entry(table).or_default().insert(oid, read(offsets, partition)?);
                }
            }
        }
        Ok(state)
    }

    /// Marks a table as stale, and forgets all else about it.
    pub fn abandon(&self, table: &TableName, batch: &mut SourceBatch) {
        Part::Table(table.clone()).set(batch, &TableOffset::Stale);
        Part::Shape(table.clone()).remove(batch);
        Part::Trace(table.clone()).remove(batch);
        for oid in self.leaves.get(table).into_iter().flat_map(BTreeMap::keys) {
            Part::Leaf { table: table.clone(), oid: *oid }.remove(batch);
        }
    }
}

fn read<T: DeserializeOwned>(offsets: &SourceOffsets, partition: &SourcePartition) -> Result<T> {
    #[derive(Deserialize)]
    struct Anything {}

    match offsets.get::<Versioned<Anything>>(partition)?.map(|stored| stored.version) {
        Some(VERSION) => Ok(offsets.get::<Versioned<T>>(partition)?.expect("it was just read").offset),
        version => Err(unknown(partition, &format!("has the unknown version {}", version.unwrap_or_default()))),
    }
}

fn unknown(partition: &SourcePartition, what: &str) -> Error {
    Error::needs_operator(format!("the stored offset {} {what}", partition.as_json()))
        .hint("run the version and config that wrote it, or give the connector a new name to start afresh")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::position::Lsn;

    #[test]
    fn an_offset_is_read_only_in_its_own_version() {
        let load = |version: u32| {
            let mut offsets = SourceOffsets::default();
            let stored = json!({ "version": version, "lsn": "1/A", "ordinal": 3 });
            offsets.apply(SourcePartition::new(&json!({ "part": "stream" })), Some(stored));
            State::load(&offsets).map(|state| state.position)
        };
        assert_eq!(load(1), Ok(Some(Position { lsn: Lsn(0x1_0000_000a), ordinal: 3 })));
        assert!(load(2).unwrap_err().cause().contains("unknown version 2"));
    }
}
