//! The integrated broker's storage.
#![allow(unused)]

mod error;

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use acequia_log::{Bounds, Log, TopicSpec};
use acequia_sdk::{Error, Offset, TopicId, TopicPartition};
use bytes::Bytes;

use error::Result;
pub use error::StorageError;

pub const PARTITIONS_MAX: i32 = 10_000;
pub const COMMIT_MAX_BYTES: usize = 1 << 30;
/// The leader epoch of every batch that is read.
pub const LEADER_EPOCH: i32 = 0;

#[derive(Clone)]
pub struct Broker;

pub struct Topic {
    pub id: TopicId,
    pub spec: TopicSpec,
    pub partitions: Vec<Arc<Partition>>,
}
impl Topic {
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>> {
        unimplemented!()
    }
    /// Whether the broker keeps it for itself, as it does `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        unimplemented!()
    }
}

pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: TopicId,
}
impl Partition {
    pub fn bounds(&self) -> Bounds {
        unimplemented!()
    }
}

/// Whole batches. They are empty only at the partition's end.
pub struct Chunk {
    pub batches: Bytes,
    pub next: Offset,
    pub bounds: Bounds,
}

pub struct Timed {
    pub offset: Offset,
    pub timestamp_ms: i64,
}

/// Empty when all is well.
pub struct Health {
    pub problems: Vec<Error>,
}

/// Gives each batch's base offset, once all are durable and readable. Dropping it undoes nothing.
pub struct Appending;
impl Future for Appending {
    type Output = Result<Vec<Offset>>;
    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        unimplemented!()
    }
}

impl Broker {
    pub fn open(dir: &Path) -> acequia_sdk::Result<Self> {
        unimplemented!()
    }
    pub fn log(&self) -> Arc<dyn Log> {
        unimplemented!()
    }
    pub async fn close(&self) -> acequia_sdk::Result<()> {
        unimplemented!()
    }
    pub async fn failed(&self) -> Error {
        unimplemented!()
    }
    pub fn health(&self) -> Health {
        unimplemented!()
    }
    /// In Kafka's form: 22 characters of URL-safe base64.
    pub fn cluster_id(&self) -> &str {
        unimplemented!()
    }
    /// In order of name.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        unimplemented!()
    }
    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        unimplemented!()
    }
    pub fn topic_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        unimplemented!()
    }
    pub fn partition(&self, name: &TopicPartition) -> Result<Arc<Partition>> {
        unimplemented!()
    }
    /// Creates the topic unless it exists. An existing one keeps its partition count and takes the other settings.
    pub async fn ensure_topic(&self, spec: &TopicSpec) -> Result<Arc<Topic>> {
        unimplemented!()
    }
    /// Reads from the batch that holds `from`, up to `max_bytes`; the first batch comes whatever its size. Never waits for data.
    pub async fn read(&self, partition: &Arc<Partition>, from: Offset, max_bytes: usize) -> Result<Chunk> {
        unimplemented!()
    }
    /// The first record whose timestamp is at or after this one.
    pub async fn find_time(&self, partition: &Arc<Partition>, timestamp_ms: i64) -> Result<Option<Timed>> {
        unimplemented!()
    }
    /// Returns once one of the partitions ends past its offset. Cancel-safe; the caller adds its own timeout.
    pub async fn wait_for_data(&self, positions: &[(Arc<Partition>, Offset)]) -> Result<()> {
        unimplemented!()
    }
    /// Queues one atomic commit, waiting while the queue is full. Each entry is exactly one sealed, validated batch.
    pub async fn append(&self, batches: Vec<(Arc<Partition>, Vec<u8>)>) -> Result<Appending> {
        unimplemented!()
    }
}
