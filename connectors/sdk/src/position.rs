//! Where work has got to: a sink's positions in topics, and a source's offsets in its origin.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{Error, Result};

/// A record's number in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    /// Holds only ASCII letters, digits, `.`, `_` and `-`, and is neither `.` nor `..`.
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.partition)
    }
}

/// The next offset that a sink needs, and the topic that it counts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub topic_id: TopicId,
    pub next: Offset,
}

pub type Positions = BTreeMap<TopicPartition, Position>;

/// Names one independently resumed part of an origin, such as a file or a slot, as canonical JSON text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourcePartition(Box<str>);

impl SourcePartition {
    /// `name` should serialise as a flat JSON object.
    pub fn new(name: &impl Serialize) -> Self {
        let mut name = serde_json::to_value(name).expect("a source partition serialises as JSON");
        name.sort_all_objects();
        Self(name.to_string().into())
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }

    /// Reads it back, if it has the shape of `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.0).ok()
    }
}

/// A connector's durable offsets. They are kept as JSON text, which takes far less memory than parsed values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceOffsets(BTreeMap<SourcePartition, Box<str>>);

impl SourceOffsets {
    pub fn get<T: DeserializeOwned>(&self, partition: &SourcePartition) -> Result<Option<T>> {
        self.0.get(partition).map(|json| serde_json::from_str(json)).transpose().map_err(|error| {
            Error::needs_operator(format!("the stored offset of {} is not readable: {error}", partition.as_json()))
                .hint("run the version of Acequia that wrote it, or give the connector a new name to start afresh")
        })
    }

    pub fn partitions(&self) -> impl Iterator<Item = &SourcePartition> {
        self.0.keys()
    }

    /// Sets an offset or, with `None`, removes it.
    pub fn apply(&mut self, partition: SourcePartition, offset: Option<Value>) {
        match offset {
            Some(offset) => self.0.insert(partition, offset.to_string().into()),
            None => self.0.remove(&partition),
        };
    }
}
