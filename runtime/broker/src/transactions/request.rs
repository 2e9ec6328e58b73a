//! What producers ask of the writer, and the connections that they ask on.

use std::collections::HashMap;
use std::sync::Arc;

use acequia_log::batch::Header;
use acequia_sdk::Offset;
use parking_lot::Mutex;
use tokio::sync::oneshot::Sender;

use super::{Identity, ProducerError};
use crate::op::{Commit, Guard, Op};
use crate::partition::PartitionId;

/// An answer is sent before the sync, and counts only if its commit then succeeds.
pub(crate) type Answer<T> = Sender<Result<T, ProducerError>>;

pub(crate) enum Request {
    /// Stores those of its commit's batches that are in order and new.
    Produce {
        session: Arc<Session>,
        answer: Answer<Vec<Result<Stored, ProducerError>>>,
    },
    Init {
        /// The transactional id, and its transactions' timeout.
        transactional: Option<(Arc<str>, i32)>,
        current: Option<Identity>,
        answer: Answer<Identity>,
    },
    Add {
        claim: Claim,
        partitions: Vec<PartitionId>,
        answer: Answer<()>,
    },
    End {
        claim: Claim,
        is_commit: bool,
        answer: Answer<()>,
    },
    /// An operator's abort of the transaction that is open in this partition.
    Abort {
        producer: Identity,
        partition: PartitionId,
        answer: Answer<()>,
    },
    /// Aborts the transactions that have timed out, and forgets idle transactional ids.
    Expire,
    /// Has each partition forget its idle producers.
    Forget,
}

/// Who a transactional request says that it is from.
#[derive(Clone)]
pub struct Claim {
    pub transactional_id: Arc<str>,
    pub producer: Identity,
    pub session: Arc<Session>,
}

/// Where a batch is, and its highest timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: Offset,
    pub timestamp_ms: i64,
}

/// One connection of a client.
pub struct Session {
    pub(super) number: u64,
    /// For each partition, the earliest batch that storage has refused and that has not been sent again. A partition
    /// takes any sequence from a producer that it does not know, so the batches behind that one could overtake it.
    refused: Mutex<HashMap<PartitionId, (Identity, i32)>>,
}

impl Session {
    /// A newer connection has a higher number.
    pub fn new(number: u64) -> Arc<Self> {
        Arc::new(Self { number, refused: Mutex::default() })
    }

    /// For the first batch of a producer in a partition.
    pub(super) fn check_first(&self, partition: PartitionId, header: &Header) -> Result<(), ProducerError> {
        let (mut refused, found) = (self.refused.lock(), header.base_sequence);
        match refused.get(&partition) {
            Some(&(producer, expected)) if producer == Identity::of(header) && expected < found => {
                Err(ProducerError::OutOfOrder { expected, found })
            }
            _ => {
                refused.remove(&partition);
                Ok(())
            }
        }
    }

    /// Takes the ops of a commit that has failed.
    pub(crate) fn note_refused(&self, ops: &[Op]) {
        let mut refused = self.refused.lock();
        for (partition, header) in ops.iter().filter_map(Op::appended) {
            let batch = (Identity::of(&header), header.base_sequence);
            let earliest = refused.entry(partition).or_insert(batch);
            if earliest.0 != batch.0 || earliest.1 > batch.1 {
                *earliest = batch;
            }
        }
    }
}

impl Request {
    pub fn commit(self, ops: Vec<Op>) -> Commit {
        let session = if let Self::Produce { session, .. } = &self { Some(session.clone()) } else { None };
        Commit { ops, guard: Guard::Rules { request: Some(self), session } }
    }
}
