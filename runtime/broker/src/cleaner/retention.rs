//! Retention: deletes a partition's leading segments by age and by size, as far as the sinks have consumed them.

use std::collections::BTreeMap;

use acequia_sdk::Offset;

use super::Round;
use crate::catalog::Topic;
use crate::catalog_op::CatalogOp;
use crate::error::{Result, StorageError};
use crate::partition::Partition;
use crate::segment::Segment;
use crate::store::Activity;

/// A group shows in health once what has expired and is kept for it is this part of the free space.
const HELD_SHARE: u64 = 4;

/// The bytes that only a hold keeps, by the group that is furthest behind.
type Overdue = BTreeMap<String, u64>;

impl Round<'_, '_> {
    pub(super) fn expire(&mut self) -> Result<()> {
        let (mut ops, mut overdue) = (Vec::new(), Overdue::new());
        for topic in self.store.topics().iter().filter(|topic| topic.config.deletes) {
            for partition in &topic.partitions {
                let start = self.new_start(topic, partition, &mut overdue);
                let trim = |start| CatalogOp::Trim { partition: partition.id(), start }.into();
                ops.extend(self.tolerate(start)?.map(trim));
            }
        }
        self.store.report(Activity::Hold, check_overdue(overdue, self.store.headroom().free_bytes));
        let trimmed = if ops.is_empty() { Ok(()) } else { self.commit(ops) };
        self.tolerate(trimmed)
    }

    fn new_start(&mut self, topic: &Topic, partition: &Partition, overdue: &mut Overdue) -> Result<Option<Offset>> {
        let now_ms = self.store.clock.now_ms();
        let mut old = expired(topic, &partition.contents.lock().segments, now_ms).to_vec();
        if !old.is_empty()
            && let Some((group, held_from)) = self.holds.slowest(&partition.name)?
        {
            let held = old.drain(old.partition_point(|segment| segment.next <= held_from)..);
            *overdue.entry(group).or_default() += held.map(|segment| segment.size_bytes).sum::<u64>();
        }
        Ok(old.last().map(|last| last.next))
    }
}

/// The leading segments that are too old, or that the size limit has no room for. The last one may be among them.
fn expired<'a>(topic: &Topic, segments: &'a [Segment], now_ms: i64) -> &'a [Segment] {
    let config = &topic.config;
    let mut remaining_bytes: u64 = segments.iter().map(|segment| segment.size_bytes).sum();
    let count = segments.iter().take_while(|segment| {
        remaining_bytes -= segment.size_bytes;
        let newest_ms = match segment.max_timestamp_ms {
            ..0 => segment.written_ms,
            // A source may copy old data, which still has to be there for its readers.
            newest_ms if topic.declared.is_some() => newest_ms.max(segment.written_ms),
            newest_ms => newest_ms,
        };
        (0..=now_ms.saturating_sub(newest_ms)).contains(&config.retention_ms)
            || u64::try_from(config.retention_bytes).is_ok_and(|limit_bytes| remaining_bytes >= limit_bytes)
    });
    &segments[..count.count()]
}

fn check_overdue(overdue: Overdue, free_bytes: u64) -> Result<()> {
    match overdue.into_iter().max_by_key(|(_, bytes)| *bytes) {
        Some((group, bytes)) if bytes > free_bytes / HELD_SHARE => Err(StorageError::Unavailable(format!(
            "the sink of group `{group}` has yet to consume {} MiB that retention would have deleted; \
             run or repair that sink, or give it a `hold_max_bytes`",
            bytes.div_ceil(1 << 20)
        ))),
        _ => Ok(()),
    }
}
