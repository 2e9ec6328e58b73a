//! All that the broker knows apart from records: its topics, their configs and partitions, and the holds on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use acequia_sdk::{TopicId, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::catalog_op::{Edits, Scope, StoredHold};
use crate::config::{Overrides, TopicConfig};
use crate::error::{Result, StorageError};
use crate::partition::{Contents, Partition, PartitionId};
use crate::{COMMIT_MAX_BYTES, membership};

/// A topic at one moment. A change makes a new one, which shares the partitions.
#[derive(Clone)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub config: TopicConfig,
    pub partitions: Vec<Arc<Partition>>,
    pub(crate) overrides: Overrides,
    /// The overrides that this process has asked for, if it writes to the topic.
    pub(crate) declared: Option<Overrides>,
    /// How many partitions had been created before this topic. Dealing partitions to a group's members in this
    /// order is even, and a new topic or partition moves none.
    pub(crate) first_slot: u64,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>> {
        let partition = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        partition.ok_or_else(|| StorageError::UnknownPartition(TopicPartition::new(self.name.clone(), index)))
    }

    pub fn partition_count(&self) -> i32 {
        self.partitions.len() as i32
    }

    /// Whether the broker keeps it for itself, as it does `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        *self.name == *membership::TOPIC
    }

    /// Whether declaring these overrides would change nothing.
    pub(crate) fn follows(&self, declared: &Overrides) -> bool {
        self.declared.as_ref() == Some(declared)
            && declared.iter().all(|(name, value)| self.overrides.get(name) == Some(value))
    }

    fn extend(&mut self, contents: impl IntoIterator<Item = Contents>) {
        for (index, contents) in (self.partition_count()..).zip(contents) {
            let name = TopicPartition::new(self.name.clone(), index);
            self.partitions.push(Arc::new(Partition::new(name, self.id, contents)));
        }
    }
}

/// The defaults for topics that clients have set, by the topic config's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Defaults {
    pub node: Overrides,
    pub cluster: Overrides,
}

pub(crate) struct Catalog {
    pub by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    pub by_id: HashMap<TopicId, Arc<Topic>>,
    pub partition_count: usize,
    next_slot: u64,
    /// As the broker was started.
    given: TopicConfig,
    pub defaults: Defaults,
    /// By owner.
    pub holds: BTreeMap<String, Vec<StoredHold>>,
    pub holds_version: u64,
}

/// The catalog as a checkpoint stores it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    topics: Vec<TopicSnapshot>,
    next_slot: u64,
    defaults: Defaults,
    holds: BTreeMap<String, Vec<StoredHold>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct TopicSnapshot {
    id: TopicId,
    name: Arc<str>,
    overrides: Overrides,
    declared: Option<Overrides>,
    first_slot: u64,
    partitions: Vec<Contents>,
}

impl Catalog {
    pub fn restore(Snapshot { topics, next_slot, defaults, holds }: Snapshot, given: TopicConfig) -> Self {
        let (by_name, by_id) = Default::default();
        let mut catalog =
            Self { by_name, by_id, partition_count: 0, next_slot, given, defaults, holds, holds_version: 0 };
        topics.into_iter().for_each(|topic| catalog.add(topic));
        catalog
    }

    pub fn snapshot(&self) -> Snapshot {
        let topics = self.by_name.values().map(|topic| TopicSnapshot {
            id: topic.id,
            name: topic.name.clone(),
            overrides: topic.overrides.clone(),
            declared: topic.declared.clone(),
            first_slot: topic.first_slot,
            partitions: topic.partitions.iter().map(|partition| partition.contents.lock().clone()).collect(),
        });
        let (defaults, holds) = (self.defaults.clone(), self.holds.clone());
        Snapshot { topics: topics.collect(), next_slot: self.next_slot, defaults, holds }
    }

    /// Fails if the topic has been deleted.
    pub fn locate(&self, id: PartitionId) -> Result<(Arc<Topic>, Arc<Partition>)> {
        let topic = self.by_id.get(&id.topic).ok_or(StorageError::Deleted)?;
        Ok((topic.clone(), topic.partition(id.index)?.clone()))
    }

    /// The values in force for a topic with these overrides.
    pub fn resolve(&self, overrides: &Overrides) -> TopicConfig {
        self.given.clone().with(&self.defaults.cluster).with(&self.defaults.node).with(overrides)
    }

    /// A topic as it would be created, without its partitions.
    pub fn draft(&self, id: TopicId, name: Arc<str>, overrides: Overrides) -> Topic {
        let config = self.resolve(&overrides);
        Topic { id, name, config, partitions: Vec::new(), overrides, declared: None, first_slot: self.next_slot }
    }

    pub fn create(
        &mut self,
        id: TopicId,
        name: Arc<str>,
        count: i32,
        overrides: Overrides,
        declared: Option<Overrides>,
    ) {
        if !self.by_name.contains_key(&name) {
            let (first_slot, partitions) = (self.next_slot, vec![Contents::default(); count as usize]);
            self.next_slot += count as u64;
            self.add(TopicSnapshot { id, name, overrides, declared, first_slot, partitions });
        }
    }

    /// What a client has set stays, unless it is declared now.
    pub fn ensure(&mut self, id: TopicId, name: Arc<str>, count: i32, declared: Overrides) {
        let Some(mut topic) = self.by_name.get(&name).map(|topic| Topic::clone(topic)) else {
            let mut overrides = declared.clone();
            overrides.insert("max.message.bytes".into(), COMMIT_MAX_BYTES.to_string());
            return self.create(id, name, count, overrides, Some(declared));
        };
        // A consumer that starts before the source may have created the topic, just by asking for it.
        if topic.declared.is_none() && topic.partitions.iter().all(|partition| partition.bounds().end.0 == 0) {
            topic.extend((topic.partition_count()..count).map(|_| Contents::default()));
        }
        let earlier = topic.declared.replace(declared.clone()).unwrap_or_default();
        topic.overrides.retain(|name, value| earlier.get(name) != Some(value));
        topic.overrides.extend(declared);
        self.insert(topic);
    }

    pub fn configure(&mut self, scope: Scope, edits: Edits) {
        let mut topics: Vec<Topic> = match scope {
            Scope::Topic(id) => self.by_id.get(&id).map(|topic| Topic::clone(topic)).into_iter().collect(),
            Scope::Node | Scope::Cluster => self.by_id.values().map(|topic| Topic::clone(topic)).collect(),
        };
        match (scope, topics.first_mut()) {
            (Scope::Topic(_), Some(topic)) => edit(&mut topic.overrides, edits),
            (Scope::Topic(_), None) => {}
            (Scope::Node, _) => edit(&mut self.defaults.node, edits),
            (Scope::Cluster, _) => edit(&mut self.defaults.cluster, edits),
        }
        topics.into_iter().for_each(|topic| self.insert(topic));
    }

    pub fn grow(&mut self, id: TopicId, count: i32) {
        if let Some(mut topic) = self.by_id.get(&id).map(|topic| Topic::clone(topic)) {
            topic.extend((topic.partition_count()..count).map(|_| Contents::default()));
            self.insert(topic);
        }
    }

    pub fn delete(&mut self, id: TopicId) {
        if let Some(topic) = self.by_id.remove(&id) {
            self.by_name.remove(&topic.name);
            self.partition_count -= topic.partitions.len();
            topic.partitions.iter().for_each(|partition| partition.mark_deleted());
        }
    }

    pub fn set_holds(&mut self, owner: String, holds: Vec<StoredHold>) {
        self.holds_version += 1;
        if holds.is_empty() {
            self.holds.remove(&owner);
        } else {
            self.holds.insert(owner, holds);
        }
    }

    fn add(&mut self, TopicSnapshot { id, name, overrides, declared, first_slot, partitions }: TopicSnapshot) {
        let mut topic = Topic { declared, first_slot, ..self.draft(id, name, overrides) };
        topic.extend(partitions);
        self.insert(topic);
    }

    fn insert(&mut self, topic: Topic) {
        let topic = Arc::new(Topic { config: self.resolve(&topic.overrides), ..topic });
        self.partition_count += topic.partitions.len();
        self.partition_count -= self.by_id.insert(topic.id, topic.clone()).map_or(0, |old| old.partitions.len());
        self.by_name.insert(topic.name.clone(), topic);
    }
}

pub(crate) fn edit(overrides: &mut Overrides, edits: Edits) {
    for (name, value) in edits {
        match value {
            Some(value) => overrides.insert(name, value),
            None => overrides.remove(&name),
        };
    }
}
