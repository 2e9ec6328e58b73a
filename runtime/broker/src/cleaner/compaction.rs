//! Compaction: rewrites a partition's closed segments with only the newest record of each key.
//!
//! Segments are replaced from the oldest on, so wherever it is interrupted, no tombstone has gone before the values
//! that it deletes. Records keep their offsets.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::{ControlFlow, Range};

use acequia_log::batch::{RecordBatch, StoredRecord};
use acequia_sdk::Offset;

use super::Round;
use crate::{COMMIT_MAX_BYTES, TopicConfig};
use crate::error::Result;
use crate::op::Op;
use crate::partition::{Contents, Partition};
use crate::read::unreadable;
use crate::segment::{Appender, Segment};

/// The newest offset of each key in the part that is compacted for the first time.
#[derive(Default)]
struct Newest {
    /// Keys are kept as 128 bits of secretly keyed hash, so nobody can make two of them collide.
    hasher: RandomState,
    offsets: HashMap<[u64; 2], Offset>,
    /// Where that part ends. Later batches are copied as they are.
    until: Offset,
}

impl Newest {
    fn digest(&self, key: &[u8]) -> [u64; 2] {
        [0_u8, 1].map(|half| self.hasher.hash_one((half, key)))
    }

    fn supersedes(&self, record: &StoredRecord<'_>) -> bool {
        record.key.and_then(|key| self.offsets.get(&self.digest(key))).is_some_and(|newest| *newest > record.offset)
    }
}

/// A segment that is being written in place of others.
struct Output {
    segment: Segment,
    appender: Appender,
}

impl Round<'_, '_> {
    pub(super) fn compact_partition(&mut self, partition: &Partition, config: &TopicConfig) -> Result<()> {
        let mut contents = partition.contents.lock().clone();
        // The last segment is the writer's. Fixing the limit now keeps a busy partition from taking every turn.
        let limit = contents.segments.last().map_or(contents.end, |last| last.base);
        loop {
            contents.segments.retain(|segment| segment.base < limit);
            if !self.is_due(partition, &contents)? {
                return Ok(());
            }
            let newest = self.find_newest(partition, contents.compacted_until.max(contents.start)..limit)?;
            let mut inputs = &contents.segments[..contents.segments.partition_point(|s| s.base < newest.until)];
            while !inputs.is_empty() {
                let count = self.replace(partition, inputs, &newest, config)?;
                inputs = &inputs[count..];
            }
            if newest.until >= limit {
                return Ok(());
            }
            contents = partition.contents.lock().clone();
        }
    }

    /// Waiting until half is new keeps the total work in proportion to what is written.
    fn is_due(&mut self, partition: &Partition, closed: &Contents) -> Result<bool> {
        let size = |segments: &[Segment]| segments.iter().map(|segment| segment.size_bytes).sum::<u64>();
        let (old, new) =
            closed.segments.split_at(closed.segments.partition_point(|s| s.next <= closed.compacted_until));
        if !new.is_empty() && size(new) >= size(old) {
            return Ok(true);
        }
        let now_ms = self.store.clock.now_ms();
        match old.iter().find(|segment| segment.tombstone_due_ms.is_some_and(|due_ms| due_ms <= now_ms)) {
            Some(segment) => Ok(segment.next <= self.holds.held_from(&partition.name)?),
            None => Ok(false),
        }
    }

    fn find_newest(&self, partition: &Partition, range: Range<Offset>) -> Result<Newest> {
        let (mut newest, mut scratch) = (Newest { until: range.end, ..Newest::default() }, Vec::new());
        self.store.scan(partition, range.start, |batch| {
            let is_full = newest.offsets.len() >= self.store.settings.compaction_keys_max.max(1);
            if is_full || batch.header.base_offset >= range.end {
                newest.until = batch.header.base_offset.min(range.end);
                return Ok(ControlFlow::Break(()));
            }
            for record in records(partition, &batch, &mut scratch)? {
                if let Some(key) = record.key {
                    newest.offsets.insert(newest.digest(key), record.offset);
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(newest)
    }

    /// Replaces as many of the leading inputs as fill one segment, and says how many.
    fn replace(&mut self, partition: &Partition, inputs: &[Segment], newest: &Newest, config: &TopicConfig) -> Result<usize> {
        let store = self.store;
        let first = inputs[0];
        let mut output = Output {
            segment: Segment::new(first.base, first.revision + 1, first.created_ms),
            appender: Appender::new(store.settings.index_interval_bytes),
        };
        let mut count = 0;
        while count < inputs.len() && (count == 0 || output.segment.size_bytes < config.segment_bytes / 2) {
            self.copy(partition, &inputs[count], newest, config, &mut output)?;
            count += 1;
        }
        store.files.sync(&output.appender.unsynced)?;
        let end = inputs[count - 1].next;
        self.commit(vec![Op::Compact {
            partition: partition.id(),
            replaced: first.base..end,
            segment: (output.segment.size_bytes > 0).then_some(output.segment),
            compacted_until: end.min(newest.until),
        }])?;
        self.remove_unused(partition, &inputs[..count])?;
        Ok(count)
    }

    fn copy(&mut self, partition: &Partition, input: &Segment, newest: &Newest, config: &TopicConfig, output: &mut Output) -> Result<()> {
        let (store, mut scratch) = (self.store, Vec::new());
        let Output { segment, appender } = output;
        segment.written_ms = segment.written_ms.max(input.written_ms);
        store.scan(partition, input.base.max(partition.bounds().start), |batch| {
            if batch.header.base_offset >= input.next {
                return Ok(ControlFlow::Break(()));
            }
            let kept = if batch.header.base_offset < newest.until {
                self.filter(partition, &batch, newest, config, &mut scratch)?
            } else {
                Some((batch.bytes.to_vec(), None))
            };
            if let Some((mut bytes, due_ms)) = kept {
                segment.tombstone_due_ms = segment.tombstone_due_ms.into_iter().chain(due_ms).min();
                appender.append(&store.files, partition.id(), segment, &mut bytes)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Gives what stays of a batch and, if a tombstone does, when that may go.
    fn filter(
        &mut self,
        partition: &Partition,
        batch: &RecordBatch<'_>,
        newest: &Newest,
        config: &TopicConfig,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<(Vec<u8>, Option<i64>)>> {
        let is_tombstone = |record: &StoredRecord<'_>| record.key.is_some() && record.value.is_none();
        let (now_ms, horizon_ms) = (self.store.clock.now_ms(), batch.header.delete_horizon_ms());
        let mut kept = records(partition, batch, scratch)?;
        kept.retain(|record| !newest.supersedes(record));
        if horizon_ms.is_some_and(|horizon_ms| horizon_ms <= now_ms) {
            let held_from = self.holds.held_from(&partition.name)?;
            kept.retain(|record| !is_tombstone(record) || record.offset >= held_from);
        }
        if kept.is_empty() {
            return Ok(None);
        }
        // As in Kafka, a tombstone's time starts when compaction first meets it.
        let new_horizon_ms = now_ms.saturating_add(config.delete_retention_ms);
        let due_ms = kept.iter().any(is_tombstone).then(|| horizon_ms.unwrap_or(new_horizon_ms));
        let is_unchanged = kept.len() == batch.header.record_count as usize && due_ms == horizon_ms;
        Ok(Some((if is_unchanged { batch.bytes.to_vec() } else { batch.rewrite(&kept, due_ms) }, due_ms)))
    }
}

fn records<'a>(
    partition: &Partition,
    batch: &RecordBatch<'a>,
    scratch: &'a mut Vec<u8>,
) -> Result<Vec<StoredRecord<'a>>> {
    let records = batch.records(scratch, COMMIT_MAX_BYTES).and_then(Iterator::collect);
    records.map_err(|error| unreadable(partition, batch.header.base_offset, &error))
}
