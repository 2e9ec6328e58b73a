//! A log that can withhold the answers to a source's commits, as a slow disk does.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::{
    Bounds, Consumer, GroupOffset, Hold, Log, Pending, Producer, Reader, Subscription, TopicInfo, TopicSpec,
    Transaction,
};
use acequia_sdk::{CancellationToken, Offset, Result, TopicPartition, async_trait};
use parking_lot::Mutex;

use crate::testbed::TOPIC;

#[derive(Default)]
pub(crate) struct Gate {
    /// Until this is cancelled, no commit with records is answered.
    pub opened: CancellationToken,
    /// The size of the records of each commit that has any.
    pub commit_sizes: Mutex<Vec<usize>>,
}

pub(crate) struct Gated<T>(pub T, pub Arc<Gate>);

#[async_trait]
impl Producer for Gated<Box<dyn Producer>> {
    async fn commit(&mut self, transaction: Transaction) -> Result<Pending> {
        let records = transaction.iter().filter(|(partition, _)| &*partition.topic == TOPIC);
        let size_bytes = records.map(|(_, batch)| batch.size_bytes()).sum();
        let pending = self.0.commit(transaction).await?;
        if size_bytes == 0 {
            return Ok(pending);
        }
        self.1.commit_sizes.lock().push(size_bytes);
        let opened = self.1.opened.clone();
        Ok(Box::pin(async move {
            opened.cancelled().await;
            pending.await
        }))
    }
}

#[async_trait]
impl Log for Gated<Arc<dyn Log>> {
    async fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>> {
        Ok(Box::new(Gated(self.0.producer(transactional_id).await?, Arc::clone(&self.1))))
    }

    async fn ensure_topic(&self, spec: &TopicSpec) -> Result<TopicInfo> {
        self.0.ensure_topic(spec).await
    }

    async fn topics(&self) -> Result<Vec<TopicInfo>> {
        self.0.topics().await
    }

    async fn bounds(&self, partition: &TopicPartition) -> Result<Bounds> {
        self.0.bounds(partition).await
    }

    async fn offset_at(&self, partition: &TopicPartition, timestamp_ms: i64) -> Result<Offset> {
        self.0.offset_at(partition, timestamp_ms).await
    }

    async fn reader(&self, partition: &TopicPartition, from: Offset) -> Result<Box<dyn Reader>> {
        self.0.reader(partition, from).await
    }

    async fn subscribe(&self, subscription: Subscription) -> Result<Box<dyn Consumer>> {
        self.0.subscribe(subscription).await
    }

    async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, GroupOffset>> {
        self.0.group_offsets(group).await
    }

    async fn set_holds(&self, owner: &str, holds: Vec<Hold>) -> Result<()> {
        self.0.set_holds(owner, holds).await
    }
}
