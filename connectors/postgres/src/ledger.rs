//! The way out for batches, which also keeps the offsets as they stand after all that has been sent.

use acequia_sdk::{Commits, Outbox, Permit, Result, SourceBatch, SourceOffsets, Ticket};
use parking_lot::Mutex;

use crate::offsets::State;

pub struct Ledger {
    pub out: Outbox,
    pub commits: Commits,
    sent: Mutex<(SourceOffsets, Ticket)>,
}

impl Ledger {
    pub fn new(offsets: SourceOffsets, out: Outbox, commits: Commits) -> Self {
        Self { out, commits, sent: Mutex::new((offsets, Ticket::default())) }
    }

    pub fn state(&self) -> Result<State> {
        State::load(&self.sent.lock().0)
    }

    pub fn send(&self, permit: Permit<'_>, batch: SourceBatch) -> Ticket {
        let (offsets, ticket) = &mut *self.sent.lock();
        for (partition, offset) in &batch.offsets {
            offsets.apply(partition.clone(), offset.clone());
        }
        *ticket = permit.send(batch);
        *ticket
    }

    /// Sends a batch and waits until it is durable.
    pub async fn commit(&self, batch: SourceBatch) -> Result<()> {
        if !batch.offsets.is_empty() {
            self.send(self.out.reserve(batch.records.size_bytes()).await, batch);
        }
        self.settle().await
    }

    /// Waits until all that has been sent is durable.
    pub async fn settle(&self) -> Result<()> {
        let ticket = self.sent.lock().1;
        self.commits.clone().reached(ticket).await
    }
}
