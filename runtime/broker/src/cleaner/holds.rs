//! How far the groups that hold a partition have consumed it.

use std::collections::BTreeMap;

use acequia_log::TopicSelector;
use acequia_sdk::{Offset, TopicPartition};

use crate::error::Result;
use crate::op::Guard;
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
    /// Read when first needed, which in most rounds is never.
    offsets: Option<BTreeMap<TopicPartition, Offset>>,
}

impl<'a> Holds<'a> {
    pub fn read(store: &'a Store) -> Result<Self> {
        let catalog = store.catalog.read();
        let (version, stored) = (catalog.holds_version, catalog.holds.clone());
        drop(catalog);
        let holds = stored.into_values().flatten();
        let holds = holds.map(|hold| Ok(Hold { topics: hold.topics()?, group: hold.group, offsets: None }));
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
            let offsets = match &hold.offsets {
                Some(offsets) => offsets,
                None => hold.offsets.insert(self.store.consumed(&hold.group)?),
            };
            let next = offsets.get(partition).copied().unwrap_or_default();
            if slowest.as_ref().is_none_or(|(_, least)| next < *least) {
                slowest = Some((hold.group.clone(), next));
            }
        }
        Ok(slowest)
    }
}
