//! The [`Log`] adapter for a worker in the broker's own process.
//!
//! Its own transactions are one journal entry each, and need no markers. Of Kafka clients' transactions, its readers
//! see only the committed records.

mod consumer;
mod producer;

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::{
    Bounds, Consumer, Fetched, GroupOffset, Hold, Log, Producer, Reader, Subscription, TopicInfo, TopicSpec,
};
use acequia_sdk::{Offset, Result, TopicPartition, async_trait};

use crate::Broker;
use crate::catalog::Topic;
use crate::catalog_op::{CatalogOp, StoredHold};
use crate::partition::{Isolation, Partition};
use consumer::EmbeddedConsumer;
use producer::EmbeddedProducer;
pub(crate) use producer::Fences;

const FETCH_BYTES: usize = 256 << 10;

pub(crate) struct EmbeddedLog(pub Broker);

#[async_trait]
impl Log for EmbeddedLog {
    async fn ensure_topic(&self, spec: &TopicSpec) -> Result<TopicInfo> {
        Ok(info(&self.0.ensure_topic(spec).await?))
    }

    async fn topics(&self) -> Result<Vec<TopicInfo>> {
        Ok(self.0.topics().iter().map(info).collect())
    }

    async fn bounds(&self, partition: &TopicPartition) -> Result<Bounds> {
        Ok(self.0.partition(partition)?.bounds())
    }

    async fn offset_at(&self, partition: &TopicPartition, timestamp_ms: i64) -> Result<Offset> {
        let partition = self.0.partition(partition)?;
        // The end is taken first: a record that arrives during the search may be one that is wanted.
        let end = partition.visible_end(Isolation::Committed);
        Ok(self
            .0
            .find_time(&partition, timestamp_ms)
            .await?
            .map_or(end, |found| found.offset.min(partition.visible_end(Isolation::Committed))))
    }

    async fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>> {
        Ok(Box::new(EmbeddedProducer::start(self.0.clone(), transactional_id).await?))
    }

    async fn reader(&self, partition: &TopicPartition, from: Offset) -> Result<Box<dyn Reader>> {
        Ok(Box::new(EmbeddedReader { broker: self.0.clone(), place: [(self.0.partition(partition)?, from)] }))
    }

    async fn subscribe(&self, subscription: Subscription) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(EmbeddedConsumer::new(self.0.clone(), subscription)?))
    }

    async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, GroupOffset>> {
        self.0.0.store.check_running()?;
        Ok(self.0.0.store.group_offsets(group)?)
    }

    async fn set_holds(&self, owner: &str, holds: Vec<Hold>) -> Result<()> {
        let holds: Vec<_> = holds.into_iter().map(StoredHold::from).collect();
        // An earlier call that was cancelled may still be queued, and has to land before the comparison.
        self.0.commit(Vec::new()).await?;
        if self.0.0.store.catalog.read().holds.get(owner).map_or(holds.is_empty(), |current| *current == holds) {
            return Ok(());
        }
        self.0.commit(vec![CatalogOp::SetHolds { owner: owner.into(), holds }.into()]).await?;
        self.0.groups().note_holds();
        Ok(())
    }
}

fn info(topic: &Arc<Topic>) -> TopicInfo {
    TopicInfo { name: topic.name.clone(), id: topic.id, partitions: topic.partition_count() }
}

async fn fetch(broker: &Broker, partition: &Arc<Partition>, from: Offset) -> Result<Fetched> {
    let chunk = broker.read(partition, from, FETCH_BYTES, Isolation::Committed).await?;
    let (partition, topic_id) = (partition.name.clone(), partition.topic_id);
    Ok(Fetched { partition, topic_id, batches: chunk.committed(), from, next: chunk.next })
}

struct EmbeddedReader {
    broker: Broker,
    place: [(Arc<Partition>, Offset); 1],
}

#[async_trait]
impl Reader for EmbeddedReader {
    async fn fetch(&mut self) -> Result<Fetched> {
        self.broker.wait_for_data(&self.place, Isolation::Committed).await?;
        let [(partition, position)] = &mut self.place;
        let fetched = fetch(&self.broker, partition, *position).await?;
        *position = fetched.next;
        Ok(fetched)
    }
}
