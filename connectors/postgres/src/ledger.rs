//! The way out for batches, which also keeps the offsets as they stand after all that has been sent.

use acequia_sdk::{Commits, Outbox, Permit, Result, SourceBatch, SourceOffsets, Ticket};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::offsets::{Part, State};

pub struct Ledger {
    pub out: Outbox,
    pub commits: Commits,
    sent: Mutex<Sent>,
}

struct Sent {
    offsets: SourceOffsets,
    ticket: Ticket,
    /// Offsets that leave with the next batch.
    enclosed: SourceBatch,
}

impl Ledger {
    pub fn new(offsets: SourceOffsets, out: Outbox, commits: Commits) -> Self {
        let sent = Sent { offsets, ticket: Ticket::default(), enclosed: SourceBatch::default() };
        Self { out, commits, sent: Mutex::new(sent) }
    }

    pub fn state(&self) -> Result<State> {
        State::load(&self.sent.lock().offsets)
    }

    pub fn offset<T: DeserializeOwned>(&self, part: &Part) -> Result<Option<T>> {
        part.get(&self.sent.lock().offsets)
    }

    /// Takes offsets that are not worth a commit of their own.
    pub fn enclose(&self, mut batch: SourceBatch) {
        self.sent.lock().enclosed.offsets.append(&mut batch.offsets);
    }

    pub fn send(&self, permit: Permit<'_>, mut batch: SourceBatch) -> Ticket {
        let Sent { offsets, ticket, enclosed } = &mut *self.sent.lock();
        while let Some((partition, offset)) = enclosed.offsets.pop_first() {
            batch.offsets.entry(partition).or_insert(offset);
        }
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
        let ticket = self.sent.lock().ticket;
        self.commits.clone().reached(ticket).await
    }
}
