//! Sources. Each owns its loop and sends batches, and the worker commits a batch's records and offsets as one.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;
use crate::{Batch, Commits, Outbox, Result, SourceOffsets, SourcePartition, Task};

/// The size at which a source stops adding to a batch and waits to send it.
pub const BATCH_TARGET_BYTES: usize = 512 * 1024;

/// The settings under `source: {NAME: …}`.
pub trait SourceConfig: Settings {
    const NAME: &'static str;

    /// What the [`crate::Stream::labels`] mean. A topic template can use them by these names, and the default
    /// topic is the connector's name and their values, joined by dots.
    const STREAM_LABELS: &'static [&'static str] = &[];

    /// Makes a task's source, without I/O. It is called again after every failure.
    fn build(self, task: Task) -> Box<dyn Source>;
}

#[async_trait]
pub trait Source: Send {
    /// Reads on from `io.offsets`, until `io.stop` or, with `io.once`, until what existed at the start is sent.
    ///
    /// Batches sent before it returns are committed, also when it returns an error. Dropping the future is
    /// a crash, and must end everything that it spawned.
    async fn run(self: Box<Self>, io: SourceIo) -> Result<()>;
}

pub struct SourceIo {
    /// What was durable when this task took over.
    pub offsets: SourceOffsets,
    pub out: Outbox,
    pub commits: Commits,
    pub stop: CancellationToken,
    pub once: bool,
}

/// Records, with the offsets that resume just after them. Either may be empty.
#[derive(Default)]
pub struct SourceBatch {
    pub records: Batch,
    /// `None` removes an offset.
    pub offsets: BTreeMap<SourcePartition, Option<Value>>,
}

impl SourceBatch {
    pub fn new(records: Batch) -> Self {
        Self { records, offsets: BTreeMap::new() }
    }

    pub fn set_offset(&mut self, partition: SourcePartition, offset: &impl Serialize) {
        self.offsets.insert(partition, Some(serde_json::to_value(offset).expect("an offset serialises as JSON")));
    }

    pub fn remove_offset(&mut self, partition: SourcePartition) {
        self.offsets.insert(partition, None);
    }
}
