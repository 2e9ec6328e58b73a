//! Idempotent producers and transactions.
//!
//! Every request is decided by the writer, in the journal's order: `rules` turns it into ops, looking at the durable
//! state through the `outlook` of the group that is being put together. The ops change each partition's `producers`
//! and the `coordinator`, in the same way live and in replay.

mod aborts;
mod coordinator;
mod error;
mod handle;
mod outlook;
mod producers;
mod request;
mod rules;
mod timer;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use aborts::AbortIndex;
pub use aborts::{Aborted, Aborts};
pub(crate) use coordinator::{Change, Coordinator};
pub use coordinator::{TransactionState, TransactionSummary};
pub use error::ProducerError;
pub use handle::{Producing, Transactions};
pub(crate) use outlook::Outlook;
pub use producers::ProducerSummary;
pub(crate) use producers::Producers;
pub(crate) use request::Request;
pub use request::{Claim, Session, Stored};
pub(crate) use timer::Timer;

/// A producer as it names itself in requests and batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: i64,
    pub epoch: i16,
}

impl Identity {
    pub(crate) fn of(header: &acequia_log::batch::Header) -> Self {
        Self { id: header.producer_id, epoch: header.producer_epoch }
    }
}

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    /// The longest timeout that a producer may ask for.
    pub timeout_max: Duration,
    /// How long a transactional id outlives its last transaction.
    pub transactional_id_lifetime: Duration,
    /// How long a partition remembers a producer after its last write.
    pub producer_lifetime: Duration,
}

impl Default for TransactionSettings {
    fn default() -> Self {
        Self {
            timeout_max: Duration::from_mins(15),
            transactional_id_lifetime: Duration::from_hours(7 * 24),
            producer_lifetime: Duration::from_hours(24),
        }
    }
}
