//! Compaction: rewrites a partition's closed segments with only the newest record of each key.
//!
//! Segments are replaced from the oldest on, so wherever it is interrupted, no tombstone has gone before the values
//! that it deletes, and no marker before its transaction's records. Records keep their offsets.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::{ControlFlow, Range};

use acequia_log::batch::{Header, RecordBatch, StoredRecord};
use acequia_sdk::Offset;

use super::Round;
use crate::error::Result;
use crate::op::Op;
use crate::partition::{Contents, Isolation, Partition};
use crate::read::unreadable;
use crate::segment::{Appender, Segment};
use crate::{COMMIT_MAX_BYTES, TopicConfig};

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

/// One walk over a partition, from its start.
struct Pass<'a> {
    partition: &'a Partition,
    config: &'a TopicConfig,
    newest: Newest,
    /// The producers of whose present transaction a batch has been kept.
    with_batches: HashSet<i64>,
    scratch: Vec<u8>,
}

/// What stays of a batch and, if it has a tombstone or is a marker, when that may go.
type Kept = Option<(Vec<u8>, Option<i64>)>;

impl Round<'_, '_> {
    pub(super) fn compact_partition(&mut self, partition: &Partition, config: &TopicConfig) -> Result<()> {
        // Fixing the limit now keeps a busy partition from taking every turn.
        let limit = limit(&partition.contents.lock(), config, self.store.clock.now_ms());
        loop {
            let contents = partition.contents.lock();
            let closed = contents.segments[..contents.segments.partition_point(|s| s.base < limit)].to_vec();
            let new_from = contents.compacted_until.max(contents.start);
            drop(contents);
            if !self.is_due(partition, config, &closed, new_from)? {
                return Ok(());
            }
            let newest = self.find_newest(partition, new_from..limit)?;
            let mut inputs = &closed[..closed.partition_point(|s| s.base < newest.until)];
            let mut pass = Pass { partition, config, newest, with_batches: HashSet::new(), scratch: Vec::new() };
            while !inputs.is_empty() {
                inputs = &inputs[self.replace(&mut pass, inputs)?..];
            }
            if pass.newest.until >= limit {
                return Ok(());
            }
        }
    }

    /// Waiting until a share of it is new keeps the total work in proportion to what is written.
    fn is_due(
        &mut self,
        partition: &Partition,
        config: &TopicConfig,
        closed: &[Segment],
        new_from: Offset,
    ) -> Result<bool> {
        let size = |segments: &[Segment]| segments.iter().map(|segment| segment.size_bytes).sum::<u64>() as f64;
        let (old, new) = closed.split_at(closed.partition_point(|segment| segment.next <= new_from));
        let now_ms = self.store.clock.now_ms();
        if let Some(first) = new.first()
            && (size(new) >= size(closed) * config.min_cleanable_dirty_ratio
                || first.created_ms.saturating_add(config.max_compaction_lag_ms) <= now_ms)
        {
            return Ok(true);
        }
        match old.iter().find(|segment| segment.tombstone_due_ms.is_some_and(|due_ms| due_ms <= now_ms)) {
            Some(segment) => Ok(segment.next <= self.holds.held_from(&partition.name)?),
            None => Ok(false),
        }
    }

    fn find_newest(&self, partition: &Partition, range: Range<Offset>) -> Result<Newest> {
        let (mut newest, mut scratch) = (Newest { until: range.end, ..Newest::default() }, Vec::new());
        self.store.scan_with(partition, range.start, Isolation::Committed, |batch, aborted| {
            let is_full = newest.offsets.len() >= self.store.settings.compaction_keys_max.max(1);
            if is_full || batch.header.base_offset >= range.end {
                newest.until = batch.header.base_offset.min(range.end);
                return Ok(ControlFlow::Break(()));
            }
            if aborted.is_some() || batch.header.has(Header::CONTROL) {
                return Ok(ControlFlow::Continue(()));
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
    fn replace(&mut self, pass: &mut Pass<'_>, inputs: &[Segment]) -> Result<usize> {
        let (store, partition, config) = (self.store, pass.partition, pass.config);
        let first = inputs[0];
        let mut output = Output {
            segment: Segment::new(first.base, first.revision + 1, first.created_ms),
            appender: Appender::new(store.settings.index_interval_bytes),
        };
        let mut count = 0;
        while count < inputs.len() && (count == 0 || output.segment.size_bytes < config.segment_bytes / 2) {
            self.copy(pass, &inputs[count], &mut output)?;
            count += 1;
        }
        store.files.sync(&output.appender.unsynced)?;
        let end = inputs[count - 1].next;
        self.commit(vec![Op::Compact {
            partition: partition.id(),
            replaced: first.base..end,
            segment: (output.segment.size_bytes > 0).then_some(output.segment),
            compacted_until: end.min(pass.newest.until),
        }])?;
        self.remove_unused(partition, &inputs[..count])?;
        Ok(count)
    }

    fn copy(&mut self, pass: &mut Pass<'_>, input: &Segment, output: &mut Output) -> Result<()> {
        let (store, partition, Output { segment, appender }) = (self.store, pass.partition, output);
        segment.written_ms = segment.written_ms.max(input.written_ms);
        store.scan_with(partition, input.base.max(partition.bounds().start), Isolation::Committed, |batch, aborted| {
            let offset = batch.header.base_offset;
            if offset >= input.next {
                return Ok(ControlFlow::Break(()));
            }
            // Before `until`, an aborted transaction has lost its records by the time that its marker is met.
            let (kept, aborted) = if offset < pass.newest.until {
                (self.filter(pass, &batch, aborted.is_some())?, None)
            } else {
                (Some((batch.bytes.to_vec(), batch.header.delete_horizon_ms())), aborted)
            };
            if let Some((mut bytes, due_ms)) = kept {
                segment.tombstone_due_ms = segment.tombstone_due_ms.into_iter().chain(due_ms).min();
                let aborts_from = aborted.filter(|aborted| aborted.marker == offset).map(|aborted| aborted.first);
                appender.append(&store.files, partition.id(), segment, &mut bytes, aborts_from)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn filter(&mut self, pass: &mut Pass<'_>, batch: &RecordBatch<'_>, is_aborted: bool) -> Result<Kept> {
        let Pass { partition, config, newest, with_batches, scratch } = pass;
        let (header, now_ms) = (&batch.header, self.store.clock.now_ms());
        let (is_marker, horizon_ms) = (header.has(Header::CONTROL), header.delete_horizon_ms());
        let has_expired = horizon_ms.is_some_and(|horizon_ms| horizon_ms <= now_ms);
        // As in Kafka, a producer's last batch stays even if empty. So does the last of all, which moves readers on.
        let is_needed = || header.next_offset() >= newest.until || partition.contents.lock().producers.is_last(header);
        if is_marker && (with_batches.remove(&header.producer_id) || has_expired && is_needed()) {
            return Ok(Some((batch.bytes.to_vec(), None)));
        }

        let is_tombstone = |record: &StoredRecord<'_>| record.key.is_some() && record.value.is_none();
        let mut kept = records(partition, batch, scratch)?;
        kept.retain(|record| if is_marker { !has_expired } else { !is_aborted && !newest.supersedes(record) });
        if has_expired && !is_marker {
            let held_from = self.holds.held_from(&partition.name)?;
            kept.retain(|record| !is_tombstone(record) || record.offset >= held_from);
        }
        if kept.is_empty() && !is_needed() {
            return Ok(None);
        }
        if header.has(Header::TRANSACTIONAL) && !is_marker {
            with_batches.insert(header.producer_id);
        }
        // The time of a tombstone starts when compaction first meets it, and that of a marker once it is alone.
        let new_horizon_ms = now_ms.saturating_add(config.delete_retention_ms);
        let due_ms = (is_marker || kept.iter().any(is_tombstone)).then(|| horizon_ms.unwrap_or(new_horizon_ms));
        let is_unchanged = kept.len() == header.record_count as usize && due_ms == horizon_ms;
        Ok(Some((if is_unchanged { batch.bytes.to_vec() } else { batch.rewrite(&kept, due_ms) }, due_ms)))
    }
}

/// The base of the first segment that is left alone: the writer's, one with an open transaction, or one too young.
fn limit(contents: &Contents, config: &TopicConfig, now_ms: i64) -> Offset {
    let (stable, lag_ms) = (contents.visible_end(Isolation::Committed), config.min_compaction_lag_ms);
    let is_young = |segment: &Segment| lag_ms > 0 && segment.max_timestamp_ms > now_ms.saturating_sub(lag_ms);
    let first = contents.segments.iter().find(|segment| segment.next > stable || is_young(segment));
    first.or(contents.segments.last()).map_or(contents.end, |segment| segment.base)
}

fn records<'a>(
    partition: &Partition,
    batch: &RecordBatch<'a>,
    scratch: &'a mut Vec<u8>,
) -> Result<Vec<StoredRecord<'a>>> {
    let records = batch.records(scratch, COMMIT_MAX_BYTES).and_then(Iterator::collect);
    records.map_err(|error| unreadable(partition, batch.header.base_offset, &error))
}
