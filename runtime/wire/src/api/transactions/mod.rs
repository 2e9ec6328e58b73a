//! The requests of idempotent and transactional producers, and those with which operators look at them.
//!
//! They follow the first transaction protocol, the one that every client speaks.

pub(super) mod add_offsets;
pub(super) mod add_partitions;
pub(super) mod describe;
pub(super) mod describe_producers;
pub(super) mod end;
pub(super) mod init_producer_id;
pub(super) mod list;
pub(super) mod offset_commit;
pub(super) mod write_markers;

use acequia_broker::{Claim, Identity, ProducerError, StorageError, TransactionState};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProducerId;

use super::Context;
use crate::frame::Hangup;

fn claim(context: &Context, transactional_id: &str, id: ProducerId, epoch: i16) -> Claim {
    let producer = Identity { id: id.0, epoch };
    Claim { transactional_id: transactional_id.into(), producer, session: context.session.clone() }
}

/// Which of the later error codes a request's version knows. None that writes to a partition uses `PRODUCER_FENCED`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Knows {
    Neither,
    Fenced,
    Abortable,
}

impl Knows {
    pub fn since(self, first: i16, version: i16) -> Self {
        if version >= first { self } else { Self::Neither }
    }
}

pub(super) fn error_of(error: &ProducerError, knows: Knows) -> Result<ResponseError, Hangup> {
    Ok(match error {
        ProducerError::Fenced if knows == Knows::Fenced => ResponseError::ProducerFenced,
        ProducerError::Fenced => ResponseError::InvalidProducerEpoch,
        ProducerError::UnknownProducer => ResponseError::InvalidProducerIdMapping,
        ProducerError::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
        ProducerError::NotAdded if knows == Knows::Abortable => ResponseError::TransactionAbortable,
        ProducerError::NotAdded | ProducerError::InvalidState(_) => ResponseError::InvalidTxnState,
        ProducerError::InvalidId => ResponseError::InvalidRequest,
        ProducerError::InvalidTimeout => ResponseError::InvalidTransactionTimeout,
        ProducerError::TooManyIds => ResponseError::PolicyViolation,
        // A client that still wants the answer asks again on a new connection, which is then the newest.
        ProducerError::StaleConnection => return Err(Hangup::Overtaken),
        ProducerError::Storage(StorageError::Deleted) => ResponseError::UnknownTopicOrPartition,
        ProducerError::Storage(_) => ResponseError::CoordinatorNotAvailable,
    })
}

fn code(outcome: Result<(), ProducerError>, knows: Knows) -> Result<i16, Hangup> {
    outcome.map_or_else(|error| Ok(error_of(&error, knows)?.code()), |()| Ok(0))
}

fn state_name(state: TransactionState) -> &'static str {
    match state {
        TransactionState::Empty => "Empty",
        TransactionState::Ongoing => "Ongoing",
        TransactionState::Committed => "CompleteCommit",
        TransactionState::Aborted => "CompleteAbort",
    }
}
