//! How far the groups that hold a partition have consumed it.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::TopicSelector;
use acequia_sdk::{Offset, TopicPartition};

use crate::error::Result;
use crate::op::Guard;
use crate::partition::Partition;
use crate::store::Store;

/// The holds at one moment.
pub(crate) struct Holds<'a> {
    store: &'a Store,
    version: u64,
    holds: Vec<Hold>,
}

struct Hold {
    group: String,
    topics: TopicSelector,
    max_bytes: Option<u64>,
    /// Read when first needed, which in most rounds is never.
    progress: Option<Progress>,
}

struct Progress {
    offsets: BTreeMap<TopicPartition, Offset>,
    /// The group has more to consume than its hold may keep.
    has_lapsed: bool,
}

impl Hold {
    fn read_progress(&self, store: &Store) -> Result<Progress> {
        let offsets = store.consumed(&self.group)?;
        let unread_bytes = |partition: &Arc<Partition>| {
            let next = offsets.get(&partition.name).copied().unwrap_or_default();
            let contents = partition.contents.lock();
            // A segment that the group is in the middle of does not count, so a hold never lapses early.
            let unread = contents.segments.iter().filter(|segment| segment.base >= next);
            unread.map(|segment| segment.size_bytes).sum::<u64>()
        };
        let has_lapsed = self.max_bytes.is_some_and(|max_bytes| {
            let topics = store.topics().into_iter().filter(|topic| self.topics.matches(&topic.name));
            topics.map(|topic| topic.partitions.iter().map(unread_bytes).sum::<u64>()).sum::<u64>() > max_bytes
        });
        Ok(Progress { offsets, has_lapsed })
    }
}

impl<'a> Holds<'a> {
    pub fn read(store: &'a Store) -> Result<Self> {
        let catalog = store.catalog.read();
        let (version, stored) = (catalog.holds_version, catalog.holds.clone());
        drop(catalog);
        let holds = stored.into_values().flatten();
        let holds = holds.map(|hold| {
            Ok(Hold { topics: hold.topics()?, group: hold.group, max_bytes: hold.max_bytes, progress: None })
        });
        Ok(Self { store, version, holds: holds.collect::<Result<_>>()? })
    }

    /// Refuses a commit that was decided before a new hold was acknowledged.
    pub fn guard(&self) -> Guard {
        Guard::Holds(self.version)
    }

    /// The first offset that some group has yet to consume. A group with no offset holds everything.
    pub fn held_from(&mut self, partition: &TopicPartition) -> Result<Offset> {
        Ok(self.slowest(partition)?.map_or(Offset(i64::MAX), |(_, offset)| offset))
    }

    /// The same with the name of that group, if any group holds the partition.
    pub fn slowest(&mut self, partition: &TopicPartition) -> Result<Option<(String, Offset)>> {
        let mut slowest = None;
        for hold in self.holds.iter_mut().filter(|hold| hold.topics.matches(&partition.topic)) {
            let Progress { offsets, has_lapsed } = match &hold.progress {
                Some(progress) => progress,
                None => hold.progress.insert(hold.read_progress(self.store)?),
            };
            let next = offsets.get(partition).copied().unwrap_or_default();
            if !has_lapsed && slowest.as_ref().is_none_or(|(_, least)| next < *least) {
                slowest = Some((hold.group.clone(), next));
            }
        }
        Ok(slowest)
    }
}
