//! The names that a cluster's topics, groups and producers go by.

use std::sync::Arc;

use acequia_log::{Log, Retention, TopicSelector, TopicSpec};
use acequia_sdk::{Result, TopicPartition};

/// The offsets topic gets a record per commit and is read whole when a task starts. Only closed segments are
/// compacted, so small ones keep that read short.
const SEGMENT_BYTES: u32 = 1024 * 1024;

pub(crate) struct Cluster {
    pub name: Arc<str>,
    pub configs: TopicPartition,
    pub offsets: TopicPartition,
    pub schemas: TopicPartition,
}

impl Cluster {
    pub fn new(name: &str) -> Self {
        let topic = |suffix| TopicPartition::new(format!("{name}-{suffix}"), 0);
        Self { name: name.into(), configs: topic("configs"), offsets: topic("offsets"), schemas: topic("schemas") }
    }

    pub async fn ensure_topics(&self, log: &dyn Log) -> Result<()> {
        let ensure = async |name: String| {
            let spec =
                TopicSpec { retention: Retention::Compact, segment_bytes: Some(SEGMENT_BYTES), ..TopicSpec::new(name) };
            log.ensure_topic(&spec).await
        };
        futures_util::future::try_join_all(self.internal_topics().into_iter().map(ensure)).await.map(drop)
    }

    pub fn internal_topics(&self) -> Vec<String> {
        [&self.configs, &self.offsets, &self.schemas].map(|partition| partition.topic.to_string()).into()
    }

    /// Whether a connector must keep its records out of this topic.
    pub fn is_reserved(&self, topic: &str) -> bool {
        topic.starts_with("__")
            || topic == format!("{}-status", self.name)
            || self.internal_topics().iter().any(|name| name == topic)
    }

    /// Keeps a sink's patterns off the internal topics.
    pub fn selector(&self, topics: &TopicSelector) -> TopicSelector {
        TopicSelector { excluded: self.internal_topics(), ..topics.clone() }
    }

    pub fn group(&self, connector: &str, named: Option<&str>) -> String {
        named.map_or_else(|| format!("{}-{connector}", self.name), str::to_owned)
    }

    /// No name holds a `/`, so different tasks never share an id.
    pub fn task_producer_id(&self, connector: &str, index: u32) -> String {
        format!("{}/{connector}/{index}", self.name)
    }

    pub fn config_producer_id(&self) -> String {
        format!("{}/configs", self.name)
    }
}
