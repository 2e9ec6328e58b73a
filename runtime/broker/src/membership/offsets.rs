//! Every group's durable offsets. They are a function of the records in `__consumer_offsets`, live and at a start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use acequia_sdk::{Offset, TopicPartition};

use super::record::{Stamped, offset_bytes};

/// A producer's open transaction, as one partition of the topic sees it: each partition gets its own marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Writer {
    pub partition: i32,
    pub producer_id: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Kept {
    stamped: Stamped,
    /// Where its record is.
    at: Offset,
}

/// It exists only while one of its fields holds something.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Slot {
    settled: Option<Kept>,
    pending: Vec<(Writer, Kept)>,
}

impl Slot {
    pub fn settled(&self) -> Option<&Stamped> {
        self.settled.as_ref().map(|kept| &kept.stamped)
    }

    pub fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    fn size_bytes(&self, group: &str, partition: &TopicPartition) -> usize {
        let kept = self.settled.iter().chain(self.pending.iter().map(|(_, kept)| kept));
        kept.map(|kept| offset_bytes(group, partition, &kept.stamped.committed.metadata)).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Offsets {
    groups: BTreeMap<Arc<str>, BTreeMap<TopicPartition, Slot>>,
    /// The slots that each marker has to visit.
    open: BTreeMap<Writer, BTreeSet<(Arc<str>, TopicPartition)>>,
    size_bytes: usize,
}

impl Offsets {
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.groups.keys()
    }

    pub fn has(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn of(&self, group: &str) -> impl Iterator<Item = (&TopicPartition, &Slot)> {
        self.groups.get(group).into_iter().flatten()
    }

    pub fn get(&self, group: &str, partition: &TopicPartition) -> Option<&Slot> {
        self.groups.get(group)?.get(partition)
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Applies the record at `at`. With a `writer`, it waits for that transaction's marker.
    pub fn set(
        &mut self,
        group: &str,
        partition: TopicPartition,
        stamped: Stamped,
        at: Offset,
        writer: Option<Writer>,
    ) {
        let kept = Kept { stamped, at };
        let Some(writer) = writer else { return self.change(group, partition, |slot| slot.settled = Some(kept)) };
        self.open.entry(writer).or_default().insert((group.into(), partition.clone()));
        self.change(group, partition, |slot| {
            slot.pending.retain(|(other, _)| *other != writer);
            slot.pending.push((writer, kept));
        });
    }

    /// A tombstone outranks the open transactions before it too, since compaction would drop their records.
    pub fn remove(&mut self, group: &str, partition: TopicPartition) {
        self.change(group, partition, |slot| *slot = Slot::default());
    }

    /// Applies a marker. Of two records the later one wins, whenever each commits: that is the one compaction keeps.
    pub fn end_transaction(&mut self, writer: Writer, is_commit: bool) {
        for (group, partition) in self.open.remove(&writer).unwrap_or_default() {
            self.change(&group, partition, |slot| {
                for (_, kept) in slot.pending.extract_if(.., |(other, _)| *other == writer) {
                    if is_commit && slot.settled.as_ref().is_none_or(|settled| settled.at < kept.at) {
                        slot.settled = Some(kept);
                    }
                }
            });
        }
    }

    fn change(&mut self, group: &str, partition: TopicPartition, change: impl FnOnce(&mut Slot)) {
        let (id, mut slots) = self.groups.remove_entry(group).unwrap_or_else(|| (group.into(), BTreeMap::new()));
        let mut slot = slots.remove(&partition).unwrap_or_default();
        self.size_bytes -= slot.size_bytes(group, &partition);
        change(&mut slot);
        self.size_bytes += slot.size_bytes(group, &partition);
        if slot.settled.is_some() || slot.is_pending() {
            slots.insert(partition, slot);
        }
        if !slots.is_empty() {
            self.groups.insert(id, slots);
        }
    }
}
