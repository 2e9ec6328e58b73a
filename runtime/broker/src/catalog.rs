//! All that the broker knows apart from records: its topics, their partitions, and the holds on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use acequia_log::TopicSpec;
use acequia_sdk::{TopicId, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::error::{Result, StorageError};
use crate::group_offsets;
use crate::op::{StoredHold, StoredSpec};
use crate::partition::{Contents, Partition, PartitionId};

/// A topic with its settings at one moment. A change of settings makes a new one with the same partitions.
pub struct Topic {
    pub id: TopicId,
    pub spec: TopicSpec,
    pub partitions: Vec<Arc<Partition>>,
    /// How many partitions the broker had before these. Dealing partitions to a group's members in this order is
    /// even, and a new topic moves none.
    pub(crate) first_slot: u64,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>> {
        let partition = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        partition.ok_or_else(|| StorageError::UnknownPartition(TopicPartition::new(self.spec.name.clone(), index)))
    }

    /// Whether the broker keeps it for itself, as it does `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        *self.spec.name == *group_offsets::TOPIC
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    pub by_id: HashMap<TopicId, Arc<Topic>>,
    next_slot: u64,
    /// By owner.
    pub holds: BTreeMap<String, Vec<StoredHold>>,
    pub holds_version: u64,
}

/// The catalog as a checkpoint stores it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    topics: Vec<TopicSnapshot>,
    next_slot: u64,
    holds: BTreeMap<String, Vec<StoredHold>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct TopicSnapshot {
    id: TopicId,
    #[serde(with = "StoredSpec")]
    spec: TopicSpec,
    first_slot: u64,
    partitions: Vec<Contents>,
}

impl Catalog {
    pub fn restore(snapshot: Snapshot) -> Self {
        let mut catalog = Self { next_slot: snapshot.next_slot, holds: snapshot.holds, ..Self::default() };
        snapshot.topics.into_iter().for_each(|topic| catalog.add(topic));
        catalog
    }

    pub fn snapshot(&self) -> Snapshot {
        let topics = self.by_name.values().map(|topic| TopicSnapshot {
            id: topic.id,
            spec: topic.spec.clone(),
            first_slot: topic.first_slot,
            partitions: topic.partitions.iter().map(|partition| partition.contents.lock().clone()).collect(),
        });
        Snapshot { topics: topics.collect(), next_slot: self.next_slot, holds: self.holds.clone() }
    }

    /// An op names only a partition that exists, and no topic is ever removed.
    pub fn locate(&self, id: PartitionId) -> (Arc<Topic>, Arc<Partition>) {
        let topic = &self.by_id[&id.topic];
        (topic.clone(), topic.partitions[id.index as usize].clone())
    }

    pub fn ensure_topic(&mut self, id: TopicId, spec: TopicSpec) {
        if let Some(old) = self.by_name.get(&spec.name) {
            let spec = TopicSpec { partitions: old.spec.partitions, ..spec };
            return self.insert(Topic { spec, partitions: old.partitions.clone(), ..**old });
        }
        let partitions = vec![Contents::default(); spec.partitions as usize];
        let first_slot = self.next_slot;
        self.next_slot += partitions.len() as u64;
        self.add(TopicSnapshot { id, spec, first_slot, partitions });
    }

    pub fn set_holds(&mut self, owner: String, holds: Vec<StoredHold>) {
        self.holds_version += 1;
        if holds.is_empty() {
            self.holds.remove(&owner);
        } else {
            self.holds.insert(owner, holds);
        }
    }

    fn add(&mut self, TopicSnapshot { id, spec, first_slot, partitions }: TopicSnapshot) {
        let partitions = (0..).zip(partitions).map(|(index, contents)| {
            Arc::new(Partition::new(TopicPartition::new(spec.name.clone(), index), id, contents))
        });
        self.insert(Topic { id, partitions: partitions.collect(), spec, first_slot });
    }

    fn insert(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.spec.name.clone(), topic);
    }
}
