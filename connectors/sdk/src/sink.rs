//! Sinks. The worker reads committed records and drives these calls; it alone seeks and retries.
//!
//! After any error the sink is dropped without a further call, as in a crash, and a new one is opened.

use std::time::Instant;

use async_trait::async_trait;

use crate::settings::Settings;
use crate::{Batch, Position, Positions, Result, Task, TopicPartition};

/// The settings under `sink: {NAME: …}`.
pub trait SinkConfig: Settings {
    const NAME: &'static str;

    /// Makes a task's sink, without I/O. It is called again after every failure.
    fn build(self, task: Task) -> Box<dyn Sink>;
}

#[async_trait]
pub trait Sink: Send {
    /// Whether positions are stored in the destination, in one atomic step with the data. That is what makes
    /// a sink exactly-once; one that cannot resumes from its consumer group.
    fn stores_positions(&self) -> bool;

    /// Takes on more partitions. Shuts out their earlier owners, discards what those left unfinished, and
    /// returns the positions that the destination holds for them.
    async fn open(&mut self, partitions: &[TopicPartition]) -> Result<Positions>;

    /// Takes the next records of an open partition. They need not be durable until a flush says so.
    async fn write(&mut self, batch: &SinkBatch) -> Result<()>;

    /// When this sink next wants a [`Flush::Due`], if it holds anything that is not durable.
    fn flush_at(&self) -> Option<Instant>;

    /// Makes written records durable, as far as `reason` asks, and returns every position that has become
    /// durable since the last flush.
    async fn flush(&mut self, reason: Flush) -> Result<Positions>;

    /// Lets go of partitions, and of anything of theirs that is not durable.
    async fn close(&mut self, partitions: &[TopicPartition]) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// The time of [`Sink::flush_at`] has come.
    Due,
    /// No more records are at hand. A sink that prefers large writes to prompt ones may do nothing.
    CaughtUp,
    /// The task is stopping or losing partitions: everything written must become durable.
    All,
}

/// Consecutive committed records of one partition.
pub struct SinkBatch {
    pub partition: TopicPartition,
    /// May be empty, where only transaction markers or aborted records were passed.
    pub records: Batch,
    /// The position to store with these records.
    pub end: Position,
}
