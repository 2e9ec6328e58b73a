//! The broker's own settings, and its source of time.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use crate::config::{Overrides, TopicConfig};
use crate::membership::GroupSettings;
use crate::transactions::TransactionSettings;

/// Keeps a cleaner that is given no pause from taking a whole core.
const CLEANER_PAUSE_MIN: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Settings {
    /// For topics that do not set their own.
    pub topics: TopicConfig,
    /// The properties that [`Settings::set`] was given, for clients that ask.
    pub given: Overrides,
    /// Whether a topic is created for a client that asks about it.
    pub creates_topics: bool,
    pub deletes_topics: bool,
    pub default_partitions: i32,
    pub connections_max_idle: Duration,
    /// Journal growth that starts a checkpoint. Commits wait for one that is still running at three times this.
    pub checkpoint_bytes: u64,
    /// From this much for one segment in one group, the segment is synced and the journal gets no copy.
    pub bypass_min_bytes: usize,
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
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    /// The time between those rounds that also enforce retention.
    pub retention_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            topics: TopicConfig::built_in(),
            given: Overrides::new(),
            creates_topics: true,
            deletes_topics: true,
            default_partitions: 1,
            connections_max_idle: Duration::from_mins(9),
            checkpoint_bytes: 16 << 20,
            bypass_min_bytes: 512 << 10,
            disk_reserve_bytes: 64 << 20,
            open_files_max: 128,
            index_interval_bytes: 64 << 10,
            compaction_keys_max: 200_000,
            groups: GroupSettings::default(),
            transactions: TransactionSettings::default(),
            cleaner_interval: Duration::from_secs(15),
            retention_interval: Duration::from_mins(5),
        }
    }
}

impl Settings {
    pub(crate) fn cleaner_pause(&self) -> Duration {
        self.cleaner_interval.min(self.retention_interval).max(CLEANER_PAUSE_MIN)
    }
}

pub trait Clock: Send + Sync {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;

    /// Milliseconds since any one moment. Setting the system's time does not move it.
    fn steady_ms(&self) -> i64 {
        self.now_ms()
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        later(0, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    fn steady_ms(&self) -> i64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        later(0, START.elapsed())
    }
}

pub(crate) fn later(time_ms: i64, by: Duration) -> i64 {
    time_ms.saturating_add(by.as_millis().try_into().unwrap_or(i64::MAX))
}
