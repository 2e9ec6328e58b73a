//! The traits that an adapter implements.

use std::collections::BTreeMap;
use std::pin::Pin;

use acequia_sdk::{Offset, Result, TopicId, TopicPartition, async_trait};
use bytes::Bytes;

use crate::batch::BatchWriter;
use crate::{TopicInfo, TopicSelector, TopicSpec};

#[async_trait]
pub trait Log: Send + Sync {
    /// Creates the topic unless it exists. An existing one takes the settings, but keeps its partition count once
    /// it has records or has been ensured before.
    async fn ensure_topic(&self, spec: &TopicSpec) -> Result<TopicInfo>;

    async fn topics(&self) -> Result<Vec<TopicInfo>>;

    async fn bounds(&self, partition: &TopicPartition) -> Result<Bounds>;

    /// The offset of the first record whose timestamp is at or after this one, but at most the last stable
    /// offset: starting past that would split an open transaction.
    async fn offset_at(&self, partition: &TopicPartition, timestamp_ms: i64) -> Result<Offset>;

    /// Fences every earlier producer of this id. When it returns, each of their transactions is either
    /// readable or will never be.
    async fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>>;

    /// Reads one partition from an offset, outside any group.
    async fn reader(&self, partition: &TopicPartition, from: Offset) -> Result<Box<dyn Reader>>;

    async fn subscribe(&self, subscription: Subscription) -> Result<Box<dyn Consumer>>;

    async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, GroupOffset>>;

    /// Durably replaces all of `owner`'s holds. An adapter whose broker has no such thing does nothing.
    async fn set_holds(&self, owner: &str, holds: Vec<Hold>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Records before this are deleted.
    pub start: Offset,
    /// The high watermark: it lies past open transactions too.
    pub end: Offset,
}

/// Batches that become readable together or not at all. A partition may appear several times, in order.
pub type Transaction = Vec<(TopicPartition, BatchWriter)>;

/// Completes when a transaction is durable and readable. After an error the outcome may be unknown: the
/// caller takes a new producer and reads what is there. Dropping it does not undo the transaction.
pub type Pending = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

#[async_trait]
pub trait Producer: Send {
    /// Starts a commit, and returns when the next may be started. Transactions commit in the order of these
    /// calls, and none commits after one that failed. The adapter compresses as each topic is set to.
    async fn commit(&mut self, transaction: Transaction) -> Result<Pending>;
}

/// Committed records of one partition.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub partition: TopicPartition,
    pub topic_id: TopicId,
    /// Whole record batches, one after another, with no markers or aborted ones among them. It may be empty.
    pub batches: Bytes,
    /// The offset that was asked for. The first batch may begin before it.
    pub from: Offset,
    /// Where the next read starts.
    pub next: Offset,
}

#[async_trait]
pub trait Reader: Send {
    /// Waits until the position can advance. Cancel-safe. A position outside the partition is an error.
    async fn fetch(&mut self) -> Result<Fetched>;
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub group: String,
    pub topics: TopicSelector,
    /// Which of the group's `member_count` expected members this is, from 0. Together they get each partition once.
    pub member_index: u32,
    pub member_count: u32,
}

#[derive(Debug)]
pub enum Event {
    /// These partitions are now this member's too. Each stays silent until it is given a [`Consumer::seek`].
    Assigned(Vec<(TopicPartition, TopicId)>),
    /// These partitions are gone, or go to another member at the next poll.
    Revoked(Vec<TopicPartition>),
    Records(Fetched),
    /// Nothing more is at hand, and all that exists for this member has been assigned. It is sent before the
    /// first wait, and then before each wait that follows another event.
    CaughtUp,
}

#[async_trait]
pub trait Consumer: Send {
    /// Waits for the next event, taking partitions in turn. Cancel-safe. Topics that newly match are assigned
    /// as they appear. A position outside its partition is an error that names the gap: it is never skipped.
    async fn poll(&mut self) -> Result<Event>;

    async fn seek(&mut self, partition: &TopicPartition, offset: Offset) -> Result<()>;

    /// Durably stores the group's offsets.
    async fn commit(&mut self, offsets: BTreeMap<TopicPartition, GroupOffset>) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupOffset {
    pub next: Offset,
    pub metadata: String,
}

/// Keeps retention and the removal of tombstones away from what a group has yet to consume in these topics.
/// Only its own consumers' commits count: from another process, those whose metadata ends in the topic's id.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub group: String,
    pub topics: TopicSelector,
    /// The hold lapses while the group has more than this to consume, as stored.
    pub max_bytes: Option<u64>,
}
