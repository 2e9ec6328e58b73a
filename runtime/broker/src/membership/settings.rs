//! The settings and fixed limits of groups, and the time that their logic is handed.

use super::GroupError;

/// For one group's members, their metadata and their assignments, which are stored as one record.
pub(super) const GROUP_MAX_BYTES: usize = 16 << 20;
/// The same, for all groups together.
pub(super) const MEMBERS_MAX_BYTES: usize = 256 << 20;
/// For all groups' offsets and their metadata.
pub(super) const OFFSETS_MAX_BYTES: usize = 256 << 20;
/// For one commit's records, each of which repeats the group's id.
pub(super) const OFFSET_COMMIT_MAX_BYTES: usize = 16 << 20;
/// For the records that wait for the disk. Clients that hang up early could otherwise pile them up.
pub(super) const BACKLOG_MAX_BYTES: usize = 64 << 20;
pub(super) const GROUPS_MAX: usize = 100_000;
/// For one group's member ids that are given out and not yet used.
pub(super) const INVITED_MAX: usize = 10_000;
pub(super) const PROTOCOLS_MAX: usize = 64;
/// A stored string's length is a signed 16-bit number.
pub(super) const STRING_MAX_BYTES: usize = i16::MAX as usize;

/// The defaults are Kafka's, but for the delay (3 s there) and the size (unlimited there).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub session_timeout_min_ms: i32,
    pub session_timeout_max_ms: i32,
    /// How long an empty group waits for more members before its first generation.
    pub initial_rebalance_delay_ms: i32,
    pub members_max: usize,
    pub offsets_retention_ms: i64,
    /// The shortest time between two searches for expired offsets.
    pub offsets_retention_check_ms: i64,
    pub offset_metadata_max_bytes: usize,
    /// Used when the topic is created.
    pub offsets_topic_partitions: i32,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            session_timeout_min_ms: 6_000,
            session_timeout_max_ms: 30 * 60_000,
            initial_rebalance_delay_ms: 0,
            members_max: 10_000,
            offsets_retention_ms: 7 * 24 * 3_600_000,
            offsets_retention_check_ms: 10 * 60_000,
            offset_metadata_max_bytes: 4096,
            offsets_topic_partitions: 50,
        }
    }
}

impl GroupSettings {
    /// Kafka counts in Java's characters, whatever the setting's name says.
    pub fn check_metadata(&self, metadata: &str) -> Result<(), GroupError> {
        let fits =
            metadata.len() <= STRING_MAX_BYTES && metadata.encode_utf16().count() <= self.offset_metadata_max_bytes;
        if fits { Ok(()) } else { Err(GroupError::OffsetMetadataTooLarge) }
    }
}

/// Timeouts run on the steady clock, so that setting the system's time evicts nobody. What is stored uses the other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub steady_ms: i64,
    pub wall_ms: i64,
}

impl Now {
    pub(super) fn after(self, wait_ms: i32) -> i64 {
        self.steady_ms + i64::from(wait_ms)
    }
}
