//! Creating, growing, trimming and deleting topics.

use std::collections::HashMap;
use std::sync::Arc;

use acequia_log::check_topic_name;
use acequia_sdk::{Offset, TopicId};
use uuid::Uuid;

use super::{Admin, AdminError};
use crate::catalog::Topic;
use crate::catalog_op::CatalogOp;
use crate::cleaner::Holds;
use crate::config::{Definition, Overrides};
use crate::error::StorageError;
use crate::{PARTITIONS_MAX, TOTAL_PARTITIONS_MAX};

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub configs: Vec<(&'a str, &'a str)>,
}

/// What a request's earlier changes add to the catalog.
#[derive(Default)]
pub(super) struct Planned {
    partitions: usize,
    /// Every topic's name by its form with `_` for `.`. Read when it is first needed.
    names: Option<HashMap<String, Arc<str>>>,
}

impl Admin<'_> {
    /// Gives the topic as it will be, without its partitions.
    pub fn create_topic(&mut self, NewTopic { name, partitions, configs }: NewTopic<'_>) -> Result<Topic, AdminError> {
        self.check_name(name)?;
        let mut overrides = Overrides::new();
        for (name, text) in configs {
            let value = Definition::named(name).and_then(|definition| definition.parse(name, text));
            overrides.insert(name.into(), value.map_err(AdminError::InvalidConfig)?);
        }
        let topic = self.broker.0.store.catalog.read().draft(TopicId(Uuid::new_v4()), name.into(), overrides.clone());
        topic.config.check().map_err(AdminError::InvalidConfig)?;
        self.plan_partitions(0, partitions)?;
        self.names().insert(folded(name), topic.name.clone());
        self.ops.push(CatalogOp::Create { id: topic.id, name: topic.name.clone(), partitions, overrides });
        Ok(topic)
    }

    /// Raises the number of partitions to `count`.
    pub fn add_partitions(&mut self, topic: &Topic, count: i32) -> Result<(), AdminError> {
        self.check_unprotected(topic, "its partitions cannot change")?;
        let (name, current) = (&topic.name, topic.partition_count());
        if count <= current {
            let message = format!("`{name}` already has {current} partitions, and cannot lose any; ask for more");
            return Err(AdminError::InvalidPartitions(message));
        }
        self.plan_partitions(current, count)?;
        self.ops.push(CatalogOp::Grow { id: topic.id, partitions: count });
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), AdminError> {
        self.check_unprotected(topic, "it cannot be deleted")?;
        self.ops.push(CatalogOp::Delete { id: topic.id });
        self.deleted.push(topic.name.clone());
        Ok(())
    }

    /// Deletes the records before an offset, or all of them. Gives the partition's new start.
    pub fn delete_records(&mut self, topic: &Topic, index: i32, before: Option<Offset>) -> Result<Offset, AdminError> {
        let partition = topic.partition(index)?;
        self.check_unprotected(topic, "its records cannot be deleted")?;
        if topic.config.compacts && !topic.config.deletes {
            let message = format!("`{}` is only compacted; add `delete` to its cleanup.policy", topic.name);
            return Err(AdminError::PolicyViolation(message));
        }
        let bounds = partition.bounds();
        let start = before.unwrap_or(bounds.end);
        if !(Offset(0)..=bounds.end).contains(&start) {
            let partition = partition.name.clone();
            return Err(StorageError::OffsetOutOfRange { partition, offset: start, bounds }.into());
        }
        if start <= bounds.start {
            return Ok(bounds.start);
        }
        let holds = match &mut self.holds {
            Some(holds) => holds,
            empty => empty.insert(Holds::read(&self.broker.0.store)?),
        };
        if let Some((group, held_from)) = holds.slowest(&partition.name)?.filter(|(_, from)| *from < start) {
            return Err(AdminError::PolicyViolation(format!(
                "the sink of group `{group}` has yet to consume {} from offset {held_from}; wait for it, or give it a `hold_max_bytes`",
                partition.name
            )));
        }
        self.ops.push(CatalogOp::Trim { partition: partition.id(), start });
        Ok(start)
    }

    /// Whether a new topic could have this name.
    pub fn check_name(&mut self, name: &str) -> Result<(), AdminError> {
        check_topic_name(name).map_err(StorageError::InvalidTopic)?;
        let is_protected = self.is_protected(name);
        let exists = self.broker.topic(name).is_some();
        let refusal = match self.names().get(&folded(name)) {
            Some(other) if exists || **other == *name => {
                return Err(AdminError::TopicAlreadyExists(format!("Topic '{name}' already exists.")));
            }
            Some(other) => format!("`{name}` collides with `{other}`, as `.` and `_` count alike; use another name"),
            None if is_protected => format!("`{name}` is kept for Acequia's own state; use another name"),
            None => return Ok(()),
        };
        Err(StorageError::InvalidTopic(refusal).into())
    }

    fn names(&mut self) -> &mut HashMap<String, Arc<str>> {
        let existing = || self.broker.topics().iter().map(|topic| (folded(&topic.name), topic.name.clone())).collect();
        self.planned.names.get_or_insert_with(existing)
    }

    fn plan_partitions(&mut self, current: i32, count: i32) -> Result<(), AdminError> {
        if count < 1 {
            return Err(StorageError::InvalidPartitions(count).into());
        }
        if count > PARTITIONS_MAX {
            return Err(AdminError::PolicyViolation(StorageError::InvalidPartitions(count).to_string()));
        }
        let planned = self.planned.partitions + (count - current) as usize;
        if self.broker.0.store.catalog.read().partition_count + planned > TOTAL_PARTITIONS_MAX {
            return Err(AdminError::PolicyViolation(StorageError::TooManyPartitions.to_string()));
        }
        self.planned.partitions = planned;
        Ok(())
    }
}

fn folded(name: &str) -> String {
    name.replace('.', "_")
}
