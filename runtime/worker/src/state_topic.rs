//! The internal topics as tables: each record sets or removes one key, and carries its format's version.

use std::sync::Arc;

use acequia_log::batch::{self, BatchWriter, StoredRecord};
use acequia_log::{Fetched, Log, Reader};
use acequia_sdk::{Error, Offset, Result, TopicPartition};

const FORMAT_HEADER: &str = "acequia.format";
const FORMAT: &[u8] = b"1";
const UNPACKED_MAX_BYTES: usize = 1024 * 1024 * 1024;

/// Sets `key` or, with no value, removes it.
pub(crate) fn put(batch: &mut BatchWriter, key: &str, value: Option<&str>) {
    let headers = [(FORMAT_HEADER, Some(FORMAT))].into_iter();
    batch.push_with_headers(crate::now_ms(), Some(key.as_bytes()), value.map(str::as_bytes), headers);
}

/// What an internal topic's records add up to.
pub(crate) trait State: Default + Send {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), serde_json::Error>;
}

/// A [`State`] that follows its topic.
pub(crate) struct Follower<S> {
    pub state: S,
    log: Arc<dyn Log>,
    partition: TopicPartition,
    reader: Box<dyn Reader>,
    next: Offset,
}

impl<S: State> Follower<S> {
    /// Reads the whole topic.
    pub async fn open(log: &Arc<dyn Log>, partition: &TopicPartition) -> Result<Self> {
        let next = log.bounds(partition).await?.start;
        let reader = log.reader(partition, next).await?;
        let mut follower =
            Self { state: S::default(), log: Arc::clone(log), partition: partition.clone(), reader, next };
        follower.catch_up().await?;
        Ok(follower)
    }

    /// Reads up to the high watermark. The last stable offset would not do: another task's open transaction
    /// can hold it before records that are already committed.
    pub async fn catch_up(&mut self) -> Result<()> {
        let end = self.log.bounds(&self.partition).await?.end;
        while self.next < end {
            self.advance().await?;
        }
        Ok(())
    }

    /// Waits for more records and applies them. Cancel-safe.
    pub async fn advance(&mut self) -> Result<()> {
        let fetched = self.reader.fetch().await?;
        self.apply(&fetched).map_err(|cause| {
            Error::needs_operator(format!(
                "cannot read topic {} at offset {}: {cause}",
                self.partition.topic, self.next
            ))
            .hint("run the version of Acequia that wrote it")
        })?;
        self.next = fetched.next;
        Ok(())
    }

    fn apply(&mut self, fetched: &Fetched) -> Result<(), Box<dyn std::error::Error>> {
        let mut scratch = Vec::new();
        for stored in batch::batches(&fetched.batches) {
            for record in stored?.records(&mut scratch, UNPACKED_MAX_BYTES)? {
                let StoredRecord { offset, key, value, mut headers, .. } = record?;
                if offset < fetched.from {
                    continue;
                }
                self.next = offset;
                if !headers.any(|header| header == (FORMAT_HEADER.as_bytes(), Some(FORMAT))) {
                    return Err("the record has a format that this version does not know".into());
                }
                self.state.apply(key.unwrap_or_default(), value)?;
            }
        }
        Ok(())
    }
}
