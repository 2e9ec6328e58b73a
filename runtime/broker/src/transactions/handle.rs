//! What the Kafka protocol server calls. Each call but `add` returns once its effect is durable.

use std::sync::Arc;

use acequia_log::batch::{Compression, Header};
use tokio::sync::oneshot;

use super::coordinator::Entry;
use super::request::Answer;
use super::{Claim, Identity, ProducerError, ProducerSummary, Request, Session, Stored, TransactionSummary};
use crate::membership::Staged;
use crate::op::Op;
use crate::queue::Appending;
use crate::settings::later;
use crate::{Broker, Partition, StorageError};

pub(super) const ID_MAX_BYTES: usize = 1024;

type Result<T> = std::result::Result<T, ProducerError>;

#[derive(Clone, Copy)]
pub struct Transactions<'a>(&'a Broker);

/// A request that has its place in the journal's order. Dropping it undoes nothing.
pub struct Producing<T>(Appending, oneshot::Receiver<Result<T>>);

impl<T> Producing<T> {
    pub async fn outcome(self) -> Result<T> {
        self.0.await?;
        self.1.await.expect("a request is decided before its commit succeeds")
    }
}

impl Broker {
    pub fn transactions(&self) -> Transactions<'_> {
        Transactions(self)
    }

    /// Queues a client's batches, and gives an outcome for each. Those that are stored are stored together. Each is
    /// exactly one sealed batch, whose checksum and records the caller has validated.
    pub async fn produce(
        &self,
        session: Arc<Session>,
        batches: Vec<(Arc<Partition>, Vec<u8>)>,
    ) -> Result<Producing<Vec<Result<Stored>>>> {
        let ops = crate::data::appends(batches)?;
        self.transactions().submit(ops, |answer| Request::Produce { session, answer }).await
    }
}

impl Transactions<'_> {
    /// Gives an idempotent producer an id that nobody has had.
    pub async fn new_producer(self) -> Result<Identity> {
        self.ask(|answer| Request::Init { transactional: None, current: None, answer }).await
    }

    /// Fences the id's producer and aborts its transaction. With `current`, only that producer may do so.
    pub async fn init(self, transactional_id: &str, timeout_ms: i32, current: Option<Identity>) -> Result<Identity> {
        if !(1..=ID_MAX_BYTES).contains(&transactional_id.len()) {
            return Err(ProducerError::InvalidId);
        }
        if !(1..=later(0, self.0.0.store.settings.transactions.timeout_max)).contains(&timeout_ms.into()) {
            return Err(ProducerError::InvalidTimeout);
        }
        let transactional = Some((transactional_id.into(), timeout_ms));
        self.ask(|answer| Request::Init { transactional, current, answer }).await
    }

    /// Begins a transaction unless one is open, and lets it write to these partitions. It costs no sync.
    pub async fn add(self, claim: Claim, partitions: &[Arc<Partition>]) -> Result<()> {
        let partitions = partitions.iter().map(|partition| partition.id()).collect();
        self.ask(|answer| Request::Add { claim, partitions, answer }).await
    }

    /// Writes a group's offsets, which take effect if the transaction commits.
    pub async fn commit_offsets(self, claim: Claim, Staged { partition, batch, hold }: Staged) -> Result<()> {
        let mut batch = batch.seal(Compression::None);
        let Claim { producer, session, .. } = claim;
        let header = Header::parse(&batch).expect("the batch has just been sealed");
        let (producer_id, producer_epoch) = (producer.id, producer.epoch);
        if producer_id < 0 {
            return Err(ProducerError::UnknownProducer);
        }
        Header { flags: Header::TRANSACTIONAL, producer_id, producer_epoch, ..header }.write(&mut batch);
        let ops = vec![Op::append(partition.id(), batch)];
        let producing = self.submit(ops, |answer| Request::Produce { session, answer }).await?;
        // The hold has to last until the write has ended, even if the caller does not.
        let written = tokio::spawn(async move { (producing.outcome().await, drop(hold)).0 });
        written.await.map_err(|_| StorageError::Closed)??.remove(0).map(drop)
    }

    /// Writes the decision and all markers as one entry of the journal.
    pub async fn end(self, claim: Claim, is_commit: bool) -> Result<()> {
        self.ask(|answer| Request::End { claim, is_commit, answer }).await
    }

    /// Aborts the transaction that the producer has open in this partition, if any, and fences the producer.
    pub async fn abort(self, producer: Identity, partition: &Partition) -> Result<()> {
        self.ask(|answer| Request::Abort { producer, partition: partition.id(), answer }).await
    }

    pub fn describe(self, transactional_id: &str) -> Option<TransactionSummary> {
        let coordinator = self.0.0.store.transactions.lock();
        let (name, entry) = coordinator.entries.get_key_value(transactional_id)?;
        let (name, entry) = (name.clone(), entry.clone());
        drop(coordinator);
        Some(self.summary(name, entry))
    }

    /// In order of id.
    pub fn list(self) -> Vec<TransactionSummary> {
        let entries = self.0.0.store.transactions.lock().entries.clone();
        entries.into_iter().map(|(name, entry)| self.summary(name, entry)).collect()
    }

    fn summary(self, transactional_id: Arc<str>, entry: Entry) -> TransactionSummary {
        let Entry { producer, state, timeout_ms, started_ms, partitions, .. } = entry;
        let catalog = self.0.0.store.catalog.read();
        let names = partitions.into_iter().filter_map(|id| Some(catalog.locate(id).ok()?.1.name.clone()));
        let mut partitions: Vec<_> = names.collect();
        partitions.sort();
        TransactionSummary { transactional_id, producer, state, timeout_ms, started_ms, partitions }
    }

    async fn ask<T>(self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T> {
        self.submit(Vec::new(), request).await?.outcome().await
    }

    async fn submit<T>(self, ops: Vec<Op>, request: impl FnOnce(Answer<T>) -> Request) -> Result<Producing<T>> {
        let (answer, receiver) = oneshot::channel();
        Ok(Producing(self.0.0.queue.submit(request(answer).commit(ops)).await?, receiver))
    }
}

impl Partition {
    /// In order of id.
    pub fn producers(&self) -> Vec<ProducerSummary> {
        self.contents.lock().producers.summaries()
    }
}
