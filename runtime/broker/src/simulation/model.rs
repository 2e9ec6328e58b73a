//! What the broker should hold, and the comparison of that with what it does hold.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use acequia_log::GroupOffset;
use acequia_sdk::{Offset, TopicPartition};

use crate::error::Result;
use crate::partition::Partition;
use crate::store::Store;

/// Holds every topic but [`UNHELD`].
pub const GROUP: &str = "sink";
pub const UNHELD: &str = "unheld";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub timestamp_ms: i64,
    pub key: u8,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Default)]
pub struct Model {
    /// Every record ever committed, at its offset, with the time of its commit.
    pub logs: BTreeMap<TopicPartition, Vec<(Record, i64)>>,
    pub consumed: BTreeMap<TopicPartition, GroupOffset>,
}

impl Model {
    pub fn end(&self, partition: &TopicPartition) -> Offset {
        Offset(self.logs.get(partition).map_or(0, Vec::len) as i64)
    }

    /// Whether the store has come exactly this far in every partition.
    pub fn has_same_ends(&self, store: &Store) -> bool {
        let end = |name| store.locate(name).map_or(Offset(0), |(_, partition)| partition.bounds().end);
        self.logs.keys().all(|name| end(name) == self.end(name))
    }

    /// Panics at a difference, and returns an error only if the store does.
    pub fn compare(&self, store: &Store) -> Result<()> {
        assert!(self.has_same_ends(store), "a commit is lost, partial, or readable although refused");
        assert_eq!(store.group_offsets(GROUP)?, self.consumed);
        for (name, log) in self.logs.iter().filter(|(_, log)| !log.is_empty()) {
            let (topic, partition) = store.locate(name)?;
            let stored = read_all(store, &partition)?;
            assert!(stored.iter().all(|(offset, record)| log[*offset].0 == *record), "wrong record in {name}");

            let consumed = self.consumed.get(name).map_or(0, |offset| offset.next.0 as usize);
            let is_compacted = topic.config.compacts;
            let lifetime = if is_compacted { topic.config.delete_retention_ms } else { topic.config.retention_ms };
            for (offset, (record, written_ms)) in log.iter().enumerate().filter(|(at, _)| !stored.contains_key(at)) {
                let is_released = offset < consumed || &*name.topic == UNHELD;
                let has_expired = is_released && written_ms + lifetime <= store.clock.now_ms();
                let may_be_gone = if is_compacted {
                    let is_superseded = log[offset + 1..].iter().any(|(newer, _)| newer.key == record.key);
                    let leaves_none = stored.range(..offset).all(|(_, older)| older.key != record.key);
                    leaves_none && (is_superseded || record.value.is_none() && has_expired)
                } else {
                    has_expired && Offset(offset as i64) < partition.bounds().start
                };
                assert!(may_be_gone, "offset {offset} of {name} is missing");
            }
            compare_lookups(store, &partition, &stored)?;
        }
        Ok(())
    }
}

pub fn read_all(store: &Store, partition: &Partition) -> Result<BTreeMap<usize, Record>> {
    let (mut stored, mut scratch) = (BTreeMap::new(), Vec::new());
    store.scan(partition, partition.bounds().start, |batch| {
        batch.verify_checksum().unwrap();
        for record in batch.records(&mut scratch, usize::MAX >> 1).unwrap().map(Result::unwrap) {
            let (key, value) = (record.key.unwrap()[0], record.value.map(Vec::from));
            let offset = record.offset.0 as usize;
            assert!(stored.last_key_value().is_none_or(|(last, _)| *last < offset), "offsets go backwards");
            stored.insert(offset, Record { timestamp_ms: record.timestamp_ms, key, value });
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(stored)
}

/// The indexes lead to the same records as reading from the start does.
fn compare_lookups(store: &Store, partition: &Partition, stored: &BTreeMap<usize, Record>) -> Result<()> {
    for (offset, record) in stored.iter().rev().step_by(5) {
        let chunk =
            store.read(partition, crate::read::Wanted::at(Offset(*offset as i64), 0, crate::Isolation::Uncommitted))?;
        let first = acequia_log::batch::Header::parse(&chunk.batches).unwrap();
        assert!((first.base_offset.0..chunk.next.0).contains(&(*offset as i64)));
        assert_eq!(first.size_bytes, chunk.batches.len());

        let expected = stored.iter().find(|(_, other)| other.timestamp_ms >= record.timestamp_ms);
        let found = store.find_time(partition, record.timestamp_ms)?;
        assert_eq!(found.map(|found| found.offset.0 as usize), expected.map(|(offset, _)| *offset));
    }
    Ok(())
}
