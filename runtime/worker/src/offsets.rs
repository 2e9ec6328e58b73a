//! The offsets topic. A record's key is `["connector",SOURCE_PARTITION]` and its value the offset, both JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acequia_log::Log;
use acequia_log::batch::BatchWriter;
use acequia_sdk::{Error, Result, SourceOffsets, SourcePartition, TopicPartition};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::state_topic::{self, Follower, State};

/// Compaction removes a tombstone after a day, and a view that slept through that would keep the offset. So a
/// view serves only tasks that start close together, which spares each of them reading the whole topic.
const VIEW_MAX_AGE: Duration = Duration::from_secs(60);

pub(crate) fn encode(connector: &str, updates: &BTreeMap<SourcePartition, Option<Value>>) -> BatchWriter {
    let mut batch = BatchWriter::default();
    for (partition, offset) in updates {
        let key = format!("{}{}]", key_prefix(connector), partition.as_json());
        state_topic::put(&mut batch, &key, offset.as_ref().map(Value::to_string).as_deref());
    }
    batch
}

fn key_prefix(connector: &str) -> String {
    format!("[{},", Value::from(connector))
}

/// The newest value of each key. Most records are superseded, so none is parsed until it is asked for.
#[derive(Default)]
struct Newest(BTreeMap<Vec<u8>, Vec<u8>>);

impl State for Newest {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), serde_json::Error> {
        match (value, self.0.get_mut(key)) {
            (Some(value), Some(older)) => value.clone_into(older),
            (Some(value), None) => drop(self.0.insert(key.to_vec(), value.to_vec())),
            (None, _) => drop(self.0.remove(key)),
        }
        Ok(())
    }
}

impl Newest {
    fn of(&self, connector: &str) -> Result<SourceOffsets, serde_json::Error> {
        let (prefix, mut offsets) = (key_prefix(connector).into_bytes(), SourceOffsets::default());
        for (key, value) in self.0.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix)) {
            let (_, partition): (String, Value) = serde_json::from_slice(key)?;
            offsets.apply(SourcePartition::new(&partition), Some(serde_json::from_slice(value)?));
        }
        Ok(offsets)
    }
}

pub(crate) struct OffsetStore {
    log: Arc<dyn Log>,
    partition: TopicPartition,
    view: Mutex<Option<(Follower<Newest>, Instant)>>,
}

impl OffsetStore {
    pub fn new(log: Arc<dyn Log>, partition: TopicPartition) -> Self {
        Self { log, partition, view: Mutex::default() }
    }

    /// Everything that the connector had committed when this was called.
    pub async fn read(&self, connector: &str) -> Result<SourceOffsets> {
        let mut view = self.view.lock().await;
        // Taken out while in use, so that an error or a cancellation leaves no half-updated view.
        let follower = match view.take() {
            Some((mut follower, read_at)) if read_at.elapsed() < VIEW_MAX_AGE => {
                follower.catch_up().await?;
                follower
            }
            _ => Follower::open(&self.log, &self.partition).await?,
        };
        view.insert((follower, Instant::now())).0.state.of(connector).map_err(|error| {
            Error::needs_operator(format!("an offset in topic {} is not JSON: {error}", self.partition.topic))
                .hint("restore the topic, or give the connector a new name to start afresh")
        })
    }
}
