//! What the embedded log and retention call, on behalf of the sinks in this process.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::GroupOffset;
use acequia_sdk::{Error, Offset, TopicId, TopicPartition};

use super::record::{Extra, Stamped};
use super::settings::STRING_MAX_BYTES;
use super::{Driver, GroupError, Groups};
use crate::Broker;
use crate::error::{Result, StorageError};
use crate::store::Store;

/// An embedded consumer's claim on its group.
pub(crate) struct Seat {
    broker: Broker,
    group: String,
    /// Of the topics that it has last been assigned under each name.
    pub topic_ids: BTreeMap<Arc<str>, TopicId>,
}

impl Groups<'_> {
    /// From now on, a group with a hold is its sink's, even while that sink is not running.
    pub(crate) fn note_worker(self) {
        Driver::with(self.store(), |coordinator, _| coordinator.note_worker());
    }

    /// Lets the offsets of a group whose hold has gone start to expire.
    pub(crate) fn note_holds(self) {
        Driver::with(self.store(), |_, _| {});
    }

    /// Keeps clients out of a group for as long as a consumer in this process has the seat.
    pub(crate) fn seat(self, group: &str) -> acequia_sdk::Result<Seat> {
        if group.len() > STRING_MAX_BYTES {
            return Err(Error::needs_operator(GroupError::InvalidGroupId).hint("choose a shorter `group`"));
        }
        Driver::with(self.store(), |coordinator, _| coordinator.add_consumer(group)).map_err(|_| {
            Error::transient(format!("Kafka clients are using the group `{group}`"))
                .hint("stop them, or give the sink another `group`")
        })?;
        Ok(Seat { broker: self.0.clone(), group: group.into(), topic_ids: BTreeMap::new() })
    }
}

impl Seat {
    pub async fn commit(&self, offsets: BTreeMap<TopicPartition, GroupOffset>) -> Result<()> {
        let too_long = |(partition, offset): (&TopicPartition, &GroupOffset)| {
            partition.topic.len().max(offset.metadata.len()) > STRING_MAX_BYTES
        };
        if offsets.iter().any(too_long) {
            return Err(StorageError::InvalidBatch(format!("an offset's metadata is over {STRING_MAX_BYTES} bytes")));
        }
        let groups = self.broker.groups();
        groups.prepare(&self.group).await?;
        groups.change(|coordinator, now| coordinator.commit_for_sink(&self.group, offsets, &self.topic_ids, now)).await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        Driver::with(&self.broker.0.store, |coordinator, now| coordinator.remove_consumer(&self.group, now));
    }
}

impl Store {
    /// A group's durable offsets.
    pub fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, GroupOffset>> {
        self.settled(group, |_, Stamped { committed, .. }| {
            Some(GroupOffset { next: committed.next, metadata: committed.metadata.clone() })
        })
    }

    /// How far a sink has come in the topics that exist now. Its offsets name their topic's id, from another
    /// process in their metadata, and what some other client commits under its group's name does not count.
    pub fn consumed(&self, group: &str) -> Result<BTreeMap<TopicPartition, Offset>> {
        self.settled(group, |partition, stamped| {
            let id = self.topic(&partition.topic)?.id;
            let is_named = match stamped.extra {
                Extra::Topic(named) => named == id,
                _ => stamped.committed.metadata.ends_with(&id.0.to_string()),
            };
            is_named.then_some(stamped.committed.next)
        })
    }

    fn settled<T>(
        &self,
        group: &str,
        view: impl Fn(&TopicPartition, &Stamped) -> Option<T>,
    ) -> Result<BTreeMap<TopicPartition, T>> {
        Driver::check(self, group)?;
        let entry =
            |(partition, stamped): (&TopicPartition, &Stamped)| Some((partition.clone(), view(partition, stamped)?));
        Ok(Driver::with(self, |coordinator, _| coordinator.settled(group).filter_map(entry).collect()))
    }
}
