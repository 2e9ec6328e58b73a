//! The broker's calls for reading records, waiting for them, and appending them.

use std::sync::Arc;

use acequia_log::batch::Header;
use acequia_sdk::Offset;

use crate::broker::{Broker, check_not_internal};
use crate::error::{Result, StorageError};
use crate::op::{Commit, Op};
use crate::partition::{Isolation, Partition, Signal};
use crate::queue::Appending;
use crate::read::{Chunk, Timed, Wanted};

impl Broker {
    /// Reads from the batch that holds `from`, or from the next one if compaction has removed that. The first batch
    /// comes whatever `max_bytes` says. A read ends with its segment, and never waits for data.
    pub async fn read(
        &self,
        partition: &Arc<Partition>,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Chunk> {
        // A read from the page cache never waits, so a reader with a backlog has to be made to yield.
        tokio::task::coop::consume_budget().await;
        let wanted = Wanted::at(from, max_bytes, isolation);
        if let Some(chunk) = self.0.store.read_cached(partition, wanted)? {
            return Ok(chunk);
        }
        let partition = partition.clone();
        self.blocking(move |store| store.read(&partition, wanted)).await
    }

    /// The first record whose timestamp is at or after this one.
    pub async fn find_time(&self, partition: &Arc<Partition>, timestamp_ms: i64) -> Result<Option<Timed>> {
        let partition = partition.clone();
        self.blocking(move |store| store.find_time(&partition, timestamp_ms)).await
    }

    /// Returns once one of the partitions has something to read at its offset. Cancel-safe; the caller adds any timeout.
    pub async fn wait_for_data(&self, positions: &[(Arc<Partition>, Offset)], isolation: Isolation) -> Result<()> {
        let signal = Arc::new(Signal::default());
        let mut is_waiting = true;
        // A wake-up can be for growth that the caller has read already.
        while is_waiting {
            is_waiting = positions.iter().all(|(partition, offset)| partition.watch(*offset, isolation, &signal, 0));
            if is_waiting {
                self.wait_for(signal.raised.notified()).await?;
            }
        }
        positions.iter().try_for_each(|(partition, _)| partition.check_exists())
    }

    /// Queues one atomic commit, waiting while the queue is full. Each entry is exactly one sealed batch without a
    /// producer, whose checksum and records the caller has validated.
    pub async fn append(&self, batches: Vec<(Arc<Partition>, Vec<u8>)>) -> Result<Appending> {
        let ops = appends(batches)?;
        if ops.iter().filter_map(Op::appended).any(|(_, header)| header.producer_id >= 0) {
            return Err(StorageError::InvalidBatch("a batch that names a producer has to be produced".into()));
        }
        self.0.queue.submit(Commit::of(ops)).await
    }
}

pub(crate) fn appends(batches: Vec<(Arc<Partition>, Vec<u8>)>) -> Result<Vec<Op>> {
    let ops = batches.into_iter().map(|(partition, batch)| {
        check_not_internal(&partition.name.topic)?;
        let header = Header::parse(&batch).map_err(|error| StorageError::InvalidBatch(error.to_string()))?;
        if header.size_bytes != batch.len() || header.has(Header::CONTROL) {
            return Err(StorageError::InvalidBatch("a partition takes one whole batch of records at a time".into()));
        }
        Ok(Op::append(partition.id(), batch))
    });
    ops.collect()
}
