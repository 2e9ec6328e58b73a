//! Topics: their names, their settings, and choosing among them.

use std::sync::Arc;
use std::time::Duration;

use acequia_sdk::TopicId;
use regex::Regex;

use crate::batch::Compression;

pub const TOPIC_NAME_MAX_BYTES: usize = 249;

/// Applies Kafka's rules for a topic's name.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if matches!(name, "" | "." | "..") || name.len() > TOPIC_NAME_MAX_BYTES || !name.bytes().all(is_legal) {
        return Err(format!(
            "`{name}` is not a valid topic name; use 1 to {TOPIC_NAME_MAX_BYTES} ASCII letters, digits, `.`, `_` and `-`"
        ));
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicSpec {
    pub name: Arc<str>,
    pub partitions: i32,
    pub retention: Retention,
    pub compression: Compression,
    /// Replaces the broker's segment size. Small segments keep a busy compacted topic short.
    pub segment_bytes: Option<u32>,
}

impl TopicSpec {
    /// One partition, lz4, and the broker's default retention.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        let name = name.into();
        Self { name, partitions: 1, retention: Retention::Default, compression: Compression::Lz4, segment_bytes: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// The broker's own, which is 7 days unless changed.
    Default,
    For(Duration),
    Forever,
    /// The newest record of each key is kept for ever. Records must have keys.
    Compact,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub name: Arc<str>,
    pub id: TopicId,
    pub partitions: i32,
}

/// The topics that are named, and those that match a pattern and are not excluded.
#[derive(Clone, Debug, Default)]
pub struct TopicSelector {
    pub names: Vec<String>,
    /// Anchored at both ends by whoever builds it.
    pub pattern: Option<Regex>,
    /// Topics that the pattern never matches, beside the broker's own, which start with `__`.
    pub excluded: Vec<String>,
}

impl TopicSelector {
    pub fn matches(&self, topic: &str) -> bool {
        let is_excluded = || topic.starts_with("__") || self.excluded.iter().any(|name| name == topic);
        self.names.iter().any(|name| name == topic)
            || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic) && !is_excluded())
    }
}

impl PartialEq for TopicSelector {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
            && self.pattern.as_ref().map(Regex::as_str) == other.pattern.as_ref().map(Regex::as_str)
            && self.excluded == other.excluded
    }
}
