//! The broker's own settings, and its source of time.

use std::time::{Duration, SystemTime};

use acequia_log::{Retention, TopicSpec};

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug)]
pub struct Settings {
    /// For topics that do not set their own.
    pub retention: Duration,
    /// For topics that do not set their own.
    pub segment_bytes: u32,
    /// How long a tombstone outlives its first compaction.
    pub tombstone_retention: Duration,
    /// Journal growth that starts a checkpoint. Commits wait for one that is still running at three times this.
    pub checkpoint_bytes: u64,
    /// Data is refused below this much free space, which is left to offsets, checkpoints and the cleaner.
    /// It is at most an eighth of the disk.
    pub disk_reserve_bytes: u64,
    pub open_files_max: usize,
    /// A segment has one index entry for this many bytes.
    pub index_interval_bytes: u64,
    /// Keys that one pass of compaction holds in memory.
    pub compaction_keys_max: usize,
    /// The pause between the cleaner's rounds. A full segment of a compacted topic starts one at once.
    pub cleaner_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retention: 7 * DAY,
            segment_bytes: 128 << 20,
            tombstone_retention: DAY,
            checkpoint_bytes: 16 << 20,
            disk_reserve_bytes: 64 << 20,
            open_files_max: 128,
            index_interval_bytes: 16 << 10,
            compaction_keys_max: 200_000,
            cleaner_interval: Duration::from_mins(1),
        }
    }
}

impl Settings {
    /// How long the topic keeps a record, if it removes records by age.
    pub(crate) fn retention_of(&self, topic: &TopicSpec) -> Option<Duration> {
        match topic.retention {
            Retention::Default => Some(self.retention),
            Retention::For(duration) => Some(duration),
            Retention::Forever | Retention::Compact => None,
        }
    }

    pub(crate) fn segment_bytes_of(&self, topic: &TopicSpec) -> u64 {
        topic.segment_bytes.unwrap_or(self.segment_bytes).into()
    }

    /// Only whole segments expire, so a slowly filled one has to end by age.
    pub(crate) fn segment_age_of(&self, topic: &TopicSpec) -> Duration {
        self.retention_of(topic).unwrap_or(DAY).clamp(Duration::from_secs(1), DAY)
    }
}

pub trait Clock: Send + Sync {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        later(0, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}

pub(crate) fn later(time_ms: i64, by: Duration) -> i64 {
    time_ms.saturating_add(by.as_millis().try_into().unwrap_or(i64::MAX))
}
