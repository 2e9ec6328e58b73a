//! What the Kafka protocol server calls. Each call returns once its effect is durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::batch::{BatchWriter, Compression};
use acequia_log::{Retention, TopicSpec};
use acequia_sdk::TopicPartition;
use tokio::sync::oneshot::Receiver;
use uuid::Uuid;

use super::coordinator::{Coordinator, Ticket};
use super::driver::{Driver, TOPIC, home};
use super::{
    Caller, Committed, Fetched, GroupError, GroupListing, GroupSettings, GroupSummary, Join, JoinReply, Now, Sync,
    Synced,
};
use crate::partition::Partition;
use crate::store::Store;
use crate::{Broker, StorageError};

/// A start reads the part of each partition that is not yet compacted, so it is kept small.
const SEGMENT_BYTES: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Groups<'a>(pub(super) &'a Broker);

/// Offsets for a transaction to write.
pub struct Staged {
    pub partition: Arc<Partition>,
    pub batch: BatchWriter,
    /// To be kept until the batch is durable or has failed.
    pub hold: StagedHold,
}

/// Makes offsets count as pending from the check of their generation until their batch does.
pub struct StagedHold(Arc<Store>, Ticket);

impl Drop for StagedHold {
    fn drop(&mut self) {
        Driver::with(&self.0, |coordinator, now| coordinator.handle_written(&self.1, Ok(()), now));
    }
}

impl Broker {
    pub fn groups(&self) -> Groups<'_> {
        Groups(self)
    }
}

impl<'a> Groups<'a> {
    pub fn settings(self) -> &'a GroupSettings {
        &self.store().settings.groups
    }

    /// The partition of `__consumer_offsets` that has the group's records. The first call creates the topic.
    pub async fn partition_for(self, group: &str) -> Result<Arc<Partition>, GroupError> {
        self.prepare(group).await?;
        Ok(home(self.store(), group))
    }

    /// Waits for the first half of the rebalance that it may cause.
    pub async fn join(self, group: &str, join: Join) -> JoinReply {
        let (member_id, nonce) = (join.member_id.clone(), Uuid::new_v4());
        let reply = async {
            self.prepare(group).await?;
            Ok(self.receive(self.change(|coordinator, now| coordinator.join(group, join, nonce, now)).await??).await?)
        };
        reply.await.unwrap_or_else(|error: GroupError| JoinReply { member_id, outcome: Err(error) })
    }

    /// Waits until the leader's assignment is durable.
    pub async fn sync(self, caller: Caller<'_>, sync: Sync) -> Result<Synced, GroupError> {
        self.check(caller.group)?;
        self.receive(self.change(|coordinator, now| coordinator.sync(caller, sync, now)).await??).await?
    }

    pub fn heartbeat(self, caller: Caller) -> Result<(), GroupError> {
        self.check(caller.group)?;
        Driver::with(self.store(), |coordinator, now| coordinator.heartbeat(caller, now))
    }

    /// Takes pairs of member id and instance id, and gives an outcome for each.
    pub async fn leave(
        self,
        group: &str,
        members: &[(&str, Option<&str>)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.check(group)?;
        self.change(|coordinator, now| coordinator.leave(group, members, now)).await?
    }

    /// With `retention_ms`, the offsets expire that long from now whatever the group does.
    pub async fn commit(
        self,
        caller: Caller<'_>,
        offsets: Vec<(TopicPartition, Committed)>,
        retention_ms: Option<i64>,
    ) -> Result<(), GroupError> {
        self.prepare(caller.group).await?;
        self.change(|coordinator, now| coordinator.commit(caller, self.existing(offsets), retention_ms, now)).await?
    }

    /// Checks a transactional commit, and encodes it. It takes effect with the transaction's marker.
    pub async fn stage(
        self,
        caller: Caller<'_>,
        offsets: Vec<(TopicPartition, Committed)>,
    ) -> Result<Staged, GroupError> {
        let (partition, store) = (self.partition_for(caller.group).await?, &self.0.0.store);
        let write =
            Driver::with(store, |coordinator, now| coordinator.stage(caller, offsets.into_iter().collect(), now))?;
        Ok(Staged {
            partition,
            batch: write.batch(store.clock.now_ms()),
            hold: StagedHold(store.clone(), write.ticket),
        })
    }

    /// Gives the `wanted` partitions in their order, or else all that the group has an offset for.
    pub fn fetch(
        self,
        group: &str,
        wanted: Option<Vec<TopicPartition>>,
        require_stable: bool,
    ) -> Result<Vec<(TopicPartition, Fetched)>, GroupError> {
        self.check(group)?;
        Ok(Driver::with(self.store(), |coordinator, _| coordinator.fetch(group, wanted, require_stable)))
    }

    pub fn describe(self, group: &str) -> Result<GroupSummary, GroupError> {
        self.check(group)?;
        Driver::with(self.store(), |coordinator, _| coordinator.describe(group)).ok_or(GroupError::GroupIdNotFound)
    }

    /// In order of id.
    pub fn list(self) -> Vec<GroupListing> {
        Driver::with(self.store(), |coordinator, _| coordinator.list())
    }

    pub async fn delete(self, group: &str) -> Result<(), GroupError> {
        self.check(group)?;
        self.change(|coordinator, _| coordinator.delete_group(group)).await?
    }

    /// Gives an outcome for each partition.
    pub async fn delete_offsets(
        self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.check(group)?;
        self.change(|coordinator, _| coordinator.delete_offsets(group, partitions)).await?
    }

    /// Removes the offsets for a topic that has been deleted. If that fails, the next start does it.
    pub async fn forget_topic(self, topic: &str) {
        if let Err(error) = self.change(|coordinator, _| coordinator.forget_topics(|name| name == topic)).await {
            tracing::warn!("cannot remove the groups' offsets for the deleted topic {topic}: {error}");
        }
    }

    pub(super) fn store(self) -> &'a Store {
        &self.0.0.store
    }

    fn check(self, group: &str) -> Result<(), StorageError> {
        self.store().check_running()?;
        Driver::check(self.store(), group)
    }

    /// Comes before whatever may be the first to write.
    pub(super) async fn prepare(self, group: &str) -> Result<(), StorageError> {
        if self.0.topic(TOPIC).is_none() {
            self.0.ensure_any_topic(&spec(self.settings())).await?;
        }
        self.check(group)
    }

    /// A commit that races with its topic's deletion counts as the earlier of the two, and leaves nothing behind.
    fn existing(self, offsets: Vec<(TopicPartition, Committed)>) -> BTreeMap<TopicPartition, Committed> {
        offsets.into_iter().filter(|(partition, _)| self.0.topic(&partition.topic).is_some()).collect()
    }

    pub(super) async fn change<T>(self, work: impl FnOnce(&mut Coordinator, Now) -> T) -> Result<T, StorageError> {
        let (outcome, receipts) = Driver::change(self.store(), &self.0.0.queue, work);
        for receipt in receipts {
            self.receive(receipt).await??;
        }
        Ok(outcome)
    }

    async fn receive<T>(self, reply: Receiver<T>) -> Result<T, StorageError> {
        tokio::select! {
            biased;
            Ok(reply) = reply => Ok(reply),
            reason = self.store().stop_reason(|_| true) => Err(reason),
        }
    }
}

pub(crate) fn spec(settings: &GroupSettings) -> TopicSpec {
    TopicSpec {
        partitions: settings.offsets_topic_partitions,
        retention: Retention::Compact,
        compression: Compression::None,
        segment_bytes: Some(SEGMENT_BYTES),
        ..TopicSpec::new(TOPIC)
    }
}
