//! Consumer groups' offsets, as records of `__consumer_offsets` in Kafka's own format.
//!
//! The topic is the only copy. Compaction keeps a partition short enough to read whole whenever it is asked for.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use acequia_log::batch::{BatchWriter, Compression, StoredRecord};
use acequia_log::{GroupOffset, Retention, TopicSpec};
use acequia_sdk::{Offset, TopicPartition};
use bytes::{Buf, BufMut};

use crate::COMMIT_MAX_BYTES;
use crate::catalog::Topic;
use crate::error::{Result, StorageError};
use crate::op::Op;
use crate::partition::Partition;
use crate::read::unreadable;
use crate::store::Store;

pub(crate) const TOPIC: &str = "__consumer_offsets";

/// The versions of Kafka's `OffsetCommitKey` and `OffsetCommitValue`.
const KEY_VERSION: i16 = 1;
const VALUE_VERSION: i16 = 3;
const NO_LEADER_EPOCH: i32 = -1;

pub(crate) type GroupOffsets = BTreeMap<TopicPartition, GroupOffset>;

pub(crate) fn spec() -> TopicSpec {
    TopicSpec {
        partitions: 50,
        retention: Retention::Compact,
        compression: Compression::None,
        segment_bytes: Some(1 << 20),
        ..TopicSpec::new(TOPIC)
    }
}

/// Chooses as Kafka does, by Java's `String.hashCode`.
fn partition_of<'a>(topic: &'a Topic, group: &str) -> &'a Partition {
    let hash = group.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    &topic.partitions[hash.checked_abs().unwrap_or(0) as usize % topic.partitions.len()]
}

/// Gives the append that stores these offsets, of which there must be at least one.
pub(crate) fn commit_op(topic: &Topic, group: &str, offsets: &GroupOffsets, now_ms: i64) -> Result<Op> {
    let (mut batch, mut key, mut value) = (BatchWriter::default(), Vec::new(), Vec::new());
    for (partition, offset) in offsets {
        key.clear();
        key.put_i16(KEY_VERSION);
        put_string(&mut key, group, "a group's name")?;
        put_string(&mut key, &partition.topic, "a topic's name")?;
        key.put_i32(partition.partition);
        value.clear();
        value.put_i16(VALUE_VERSION);
        value.put_i64(offset.next.0);
        value.put_i32(NO_LEADER_EPOCH);
        put_string(&mut value, &offset.metadata, "an offset's metadata")?;
        value.put_i64(now_ms);
        batch.push(now_ms, Some(&key), Some(&value));
    }
    Ok(Op::append(partition_of(topic, group).id(), batch.seal(topic.config.own_compression())))
}

/// Blocks while it reads the group's partition.
pub(crate) fn load(store: &Store, group: &str) -> Result<GroupOffsets> {
    let (mut offsets, mut scratch) = (GroupOffsets::new(), Vec::new());
    let Some(topic) = store.topic(TOPIC) else { return Ok(offsets) };
    let partition = partition_of(&topic, group);
    store.scan(partition, partition.bounds().start, |batch| {
        let bad_batch = |error| unreadable(partition, batch.header.base_offset, &error);
        for record in batch.records(&mut scratch, COMMIT_MAX_BYTES).map_err(bad_batch)? {
            let record = record.map_err(bad_batch)?;
            apply(&mut offsets, group, &record).ok_or_else(|| {
                StorageError::Damaged(format!("{} has a record of unknown format at {}", partition.name, record.offset))
            })?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(offsets)
}

fn apply(offsets: &mut GroupOffsets, group: &str, record: &StoredRecord<'_>) -> Option<()> {
    let mut key = record.key?.strip_prefix(&KEY_VERSION.to_be_bytes())?;
    if take_string(&mut key)? != group {
        return Some(());
    }
    let partition = TopicPartition::new(take_string(&mut key)?, key.try_get_i32().ok()?);
    let Some(value) = record.value else {
        offsets.remove(&partition);
        return Some(());
    };
    let mut value = value.strip_prefix(&VALUE_VERSION.to_be_bytes())?;
    let (next, _leader_epoch) = (Offset(value.try_get_i64().ok()?), value.try_get_i32().ok()?);
    offsets.insert(partition, GroupOffset { next, metadata: take_string(&mut value)?.into() });
    Some(())
}

fn put_string(out: &mut Vec<u8>, text: &str, what: &str) -> Result<()> {
    let too_long = |_| StorageError::InvalidBatch(format!("{what} is longer than {} bytes", i16::MAX));
    out.put_i16(text.len().try_into().map_err(too_long)?);
    out.put_slice(text.as_bytes());
    Ok(())
}

fn take_string<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    let size = usize::try_from(input.try_get_i16().ok()?).ok()?;
    str::from_utf8(input.split_off(..size)?).ok()
}
