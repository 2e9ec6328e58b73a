//! What storage can answer instead of a result. Each case says which of Kafka's error codes it stands for.

use std::io;
use std::path::Path;

use acequia_log::Bounds;
use acequia_sdk::{Error, Offset, TopicPartition};
use rustix::io::Errno;

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// An append that ends in any of these but [`Failed`](Self::Failed) has had no effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    /// `UNKNOWN_TOPIC_OR_PARTITION`.
    #[error("{0} does not exist")]
    UnknownPartition(TopicPartition),
    /// `UNKNOWN_TOPIC_OR_PARTITION`.
    #[error("the topic has been deleted")]
    Deleted,
    /// `OFFSET_OUT_OF_RANGE`.
    #[error("offset {offset} is outside {partition}, which starts at {} and ends at {}", bounds.start, bounds.end)]
    OffsetOutOfRange { partition: TopicPartition, offset: Offset, bounds: Bounds },
    /// `INVALID_TOPIC_EXCEPTION`.
    #[error("{0}")]
    InvalidTopic(String),
    /// `INVALID_PARTITIONS`.
    #[error("a topic has 1 to {max} partitions, not {0}", max = crate::PARTITIONS_MAX)]
    InvalidPartitions(i32),
    /// `POLICY_VIOLATION`.
    #[error("the broker holds at most {max} partitions; delete some topics", max = crate::TOTAL_PARTITIONS_MAX)]
    TooManyPartitions,
    /// `CORRUPT_MESSAGE`.
    #[error("{0}")]
    InvalidBatch(String),
    /// `RECORD_LIST_TOO_LARGE`.
    #[error("a commit of {0} bytes is over the limit of {max}", max = crate::COMMIT_MAX_BYTES)]
    TooLarge(usize),
    /// `PRODUCER_FENCED`.
    #[error("a newer producer has taken over this transactional id")]
    Fenced,
    /// `KAFKA_STORAGE_ERROR`. It ends when space returns.
    #[error("the disk of the data directory is full")]
    DiskFull,
    /// `KAFKA_STORAGE_ERROR`. It may pass by itself.
    #[error("{0}")]
    Unavailable(String),
    /// `KAFKA_STORAGE_ERROR`. Stored bytes are missing or do not match their checksum.
    #[error("{0}")]
    Damaged(String),
    /// `KAFKA_STORAGE_ERROR`. The broker has stopped for good, and an append's outcome is unknown.
    #[error("{0}")]
    Failed(String),
    /// `NOT_LEADER_OR_FOLLOWER`.
    #[error("the broker is closed")]
    Closed,
}

impl StorageError {
    /// Classes the failure of anything but a sync.
    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        let cause = format!("cannot {action} {}: {error}", path.display());
        match (error.kind(), Errno::from_io_error(error)) {
            (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, _) => Self::DiskFull,
            (_, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Self::Unavailable(cause),
            _ => Self::Failed(cause),
        }
    }

    /// The kernel may drop the pages of a failed sync and report success the next time, so there is no retry.
    pub(crate) fn sync(path: &Path, error: &io::Error) -> Self {
        Self::Failed(format!("cannot sync {}: {error}", path.display()))
    }

    pub(crate) fn damaged(path: &Path, what: impl std::fmt::Display) -> Self {
        Self::Damaged(format!("{} is damaged: {what}", path.display()))
    }

    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        use StorageError::*;
        match error {
            UnknownPartition(_) | InvalidTopic(_) | InvalidPartitions(_) | TooManyPartitions => {
                Self::needs_operator(error)
            }
            OffsetOutOfRange { offset, bounds, .. } if offset < bounds.start => {
                Self::needs_operator(&error).hint(format!(
                    "the records before {} were deleted unread; give the sink a new `name` to go on without them",
                    bounds.start
                ))
            }
            OffsetOutOfRange { .. } => {
                Self::needs_operator(error).hint("give the sink a new `name` to deliver what the topic holds now")
            }
            InvalidBatch(_) | TooLarge(_) => Self::bad_record(error),
            Fenced => Self::fenced(error),
            DiskFull => Self::transient(error).hint("free some space or enlarge the disk, and writing resumes"),
            Deleted | Unavailable(_) | Closed => Self::transient(error),
            Damaged(_) => Self::needs_operator(error).hint("restore a backup, or see what `acequia repair` can save"),
            Failed(_) => Self::needs_operator(error).hint("check the disk and the folder's permissions, then restart"),
        }
    }
}
