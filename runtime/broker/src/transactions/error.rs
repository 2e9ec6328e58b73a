//! Why a producer's request is refused.

use crate::StorageError;

/// A request that ends in any of these but [`Storage`](Self::Storage) has had no effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("the producer's epoch is over: its transaction timed out, or a newer producer has its id")]
    Fenced,
    #[error("the producer id does not belong to this transactional id, which may have expired")]
    UnknownProducer,
    #[error("the batch starts at sequence {found}, and {expected} is next")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("the partition was not added to the transaction")]
    NotAdded,
    #[error("{0}")]
    InvalidState(&'static str),
    #[error("a transactional id has 1 to {} bytes", super::handle::ID_MAX_BYTES)]
    InvalidId,
    #[error("the transaction timeout is not between 1 ms and transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("the broker holds {} transactional ids, which is as many as it can", super::rules::IDS_MAX)]
    TooManyIds,
    /// The request may be one that its sender gave up on long ago.
    #[error("the producer has moved on to a newer connection")]
    StaleConnection,
    #[error(transparent)]
    Storage(#[from] StorageError),
}
