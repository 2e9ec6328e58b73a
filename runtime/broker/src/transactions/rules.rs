//! Decides each request of a producer, and gives the ops that carry it out. A refused request gives none.

use std::collections::HashSet;
use std::sync::Arc;

use acequia_log::batch::{Header, marker};

use super::coordinator::{Change, Entry, Lane};
use super::request::Answer;
use super::{Claim, Identity, Outlook, ProducerError, Request, Session, Stored, TransactionState};
use crate::StorageError;
use crate::op::Op;
use crate::partition::{Partition, PartitionId};
use crate::settings::later;

pub(super) const IDS_MAX: usize = 200_000;
/// The last epoch that a producer is given. The one above it is kept for fencing that producer.
const EPOCH_MAX: i16 = i16::MAX - 1;

type Result<T> = std::result::Result<T, ProducerError>;

/// For each batch of a Produce request, its outcome, or `None` if it is to be stored.
pub(crate) struct Unplaced(Vec<Option<Result<Stored>>>, Answer<Vec<Result<Stored>>>);

impl Unplaced {
    /// Takes the headers of the batches that were to be stored.
    pub fn answer(self, mut placed: impl Iterator<Item = Header>) {
        let mut next = || placed.next().map(|at| Stored { offset: at.base_offset, timestamp_ms: at.max_timestamp_ms });
        let outcomes = self.0.into_iter().map(|known| known.unwrap_or_else(|| Ok(next().expect("each is placed"))));
        self.1.send(Ok(outcomes.collect())).ok();
    }
}

impl Outlook<'_> {
    /// Puts the ops that are to be written in place of `ops`. Whoever asked is free to stop listening.
    pub fn decide(&mut self, request: Request, ops: &mut Vec<Op>) -> Option<Unplaced> {
        match request {
            Request::Produce { session, answer } => return Some(Unplaced(self.produce(&session, ops), answer)),
            Request::Init { transactional: None, answer, .. } => {
                answer.send(Ok(Identity { id: self.new_producer_id(ops), epoch: 0 })).ok();
            }
            Request::Init { transactional: Some((name, timeout_ms)), current, answer } => {
                answer.send(self.init(name, timeout_ms, current, ops)).ok();
            }
            Request::Add { claim, partitions, answer } => {
                let added = self.check(&claim.transactional_id, claim.producer, &claim.session, Lane::Control);
                answer.send(added.map(|()| self.change(Change::Add(claim.transactional_id, partitions), ops))).ok();
            }
            Request::End { claim, is_commit, answer } => drop(answer.send(self.end(claim, is_commit, ops))),
            Request::Abort { producer, partition, answer } => drop(answer.send(self.abort(producer, partition, ops))),
            Request::Expire => self.expire(ops),
            Request::Forget => self.forget(ops),
        }
        None
    }

    fn produce(&mut self, session: &Session, ops: &mut Vec<Op>) -> Vec<Option<Result<Stored>>> {
        let (mut outcomes, mut seen) = (Vec::with_capacity(ops.len()), HashSet::new());
        let is_alone = ops.len() == 1;
        for op in std::mem::replace(ops, Vec::with_capacity(ops.len())) {
            let (id, header) = op.appended().expect("a Produce request has only batches");
            // The outlook learns of a request's batches only once all of them are decided.
            let outcome = if is_alone || header.producer_id < 0 || seen.insert(id) {
                self.locate(id).and_then(|partition| self.admit(&partition, &header, session, ops)).transpose()
            } else {
                Some(Err(StorageError::InvalidBatch("the request names this partition twice".into()).into()))
            };
            ops.extend(outcome.is_none().then_some(op));
            outcomes.push(outcome);
        }
        outcomes
    }

    /// Gives where the batch is, if it has been stored before.
    fn admit(
        &mut self,
        partition: &Partition,
        header: &Header,
        session: &Session,
        ops: &mut Vec<Op>,
    ) -> Result<Option<Stored>> {
        if header.producer_id < 0 {
            return Ok(None);
        }
        let producer = self.producer(partition, header.producer_id);
        if let Some(original) = producer.as_ref().and_then(|producer| producer.find(header)) {
            return Ok(Some(original));
        }
        let unlisted = if header.has(Header::TRANSACTIONAL) { self.verify(partition, header, session)? } else { None };
        producer.map_or_else(|| session.check_first(partition.id(), header), |producer| producer.check(header))?;
        if let Some(name) = unlisted {
            self.change(Change::Add(name, vec![partition.id()]), ops);
        }
        Ok(None)
    }

    /// Gives the transactional id if the partition has to be added again, because a restart may have lost it.
    fn verify(&self, partition: &Partition, header: &Header, session: &Session) -> Result<Option<Arc<str>>> {
        let name = self.name_of(header.producer_id).ok_or(ProducerError::UnknownProducer)?;
        let lane = if header.base_sequence < 0 { Lane::Offsets } else { Lane::Records };
        self.check(&name, Identity::of(header), session, lane)?;
        match self.with_entry(&name, |entry| (entry.partitions.contains(&partition.id()), entry.is_complete)) {
            Some((true, _)) => Ok(None),
            Some((false, false)) => Ok(Some(name)),
            _ => Err(ProducerError::NotAdded),
        }
    }

    /// Whether the producer is the id's present one, and speaks on its newest connection.
    fn check(&self, name: &str, producer: Identity, session: &Session, lane: Lane) -> Result<()> {
        match self.with_entry(name, |entry| entry.producer) {
            Some(present) if present == producer => {
                self.store.transactions.lock().follow(producer, lane, session.number)
            }
            Some(present) if present.id == producer.id => Err(ProducerError::Fenced),
            _ => Err(ProducerError::UnknownProducer),
        }
    }

    fn init(
        &mut self,
        name: Arc<str>,
        timeout_ms: i32,
        current: Option<Identity>,
        ops: &mut Vec<Op>,
    ) -> Result<Identity> {
        let last = match self.with_entry(&name, Entry::clone) {
            None if self.store.transactions.lock().entries.len() >= IDS_MAX => return Err(ProducerError::TooManyIds),
            None => None,
            Some(entry) if current.is_some() && current == entry.predecessor => return Ok(entry.producer),
            Some(entry) if current.is_some_and(|current| current != entry.producer) => {
                return Err(ProducerError::Fenced);
            }
            Some(entry) if entry.state == TransactionState::Ongoing => Some(self.fence(entry, ops).producer),
            Some(entry) => Some(entry.producer),
        };
        let producer = match last {
            Some(Identity { id, epoch }) if epoch < EPOCH_MAX => Identity { id, epoch: epoch + 1 },
            _ => Identity { id: self.new_producer_id(ops), epoch: 0 },
        };
        let entry = Entry {
            producer,
            predecessor: current,
            timeout_ms,
            state: TransactionState::Empty,
            partitions: Default::default(),
            started_ms: None,
            updated_ms: self.now_ms,
            is_complete: true,
        };
        self.change(Change::Set(name, entry), ops);
        Ok(producer)
    }

    fn end(&mut self, claim: Claim, is_commit: bool, ops: &mut Vec<Op>) -> Result<()> {
        use TransactionState::*;
        self.check(&claim.transactional_id, claim.producer, &claim.session, Lane::Control)?;
        let entry = self.with_entry(&claim.transactional_id, Entry::clone).expect("the check has found it");
        match (entry.state, is_commit) {
            (Committed, true) | (Aborted, false) if entry.is_complete => return Ok(()),
            (Ongoing, _) | (Committed, true) | (Aborted, false) => {}
            // A restart may have lost a transaction that had no data. A stored batch or an abort ends `Empty`.
            (Empty, _) if !entry.is_complete => {}
            // The abort may be meant for such a transaction, or for the committed one. Neither gets a false answer.
            (Committed, false) if !entry.is_complete => return Err(ProducerError::Fenced),
            // That includes a commit after an abort, which may be meant for the aborted transaction.
            _ => return Err(ProducerError::InvalidState("the producer has no open transaction")),
        }
        let entry = self.finish(entry, is_commit, ops);
        self.change(Change::Set(claim.transactional_id, entry), ops);
        Ok(())
    }

    /// Aborting in one partition alone would leave the rest of the transaction to be committed.
    fn abort(&mut self, producer: Identity, partition: PartitionId, ops: &mut Vec<Op>) -> Result<()> {
        let partition = self.locate(partition)?;
        if self.producer(&partition, producer.id).is_none_or(|producer| producer.open_from.is_none()) {
            return Ok(());
        }
        let name = self.name_of(producer.id).ok_or(ProducerError::UnknownProducer)?;
        let entry = self.with_entry(&name, Entry::clone).filter(|entry| entry.producer == producer);
        let entry = self.fence(entry.ok_or(ProducerError::Fenced)?, ops);
        self.change(Change::Set(name, entry), ops);
        Ok(())
    }

    fn expire(&mut self, ops: &mut Vec<Op>) {
        let (now_ms, lifetime) = (self.now_ms, self.store.settings.transactions.transactional_id_lifetime);
        let is_due = |entry: &Entry| entry.deadline_ms().unwrap_or(later(entry.updated_ms, lifetime)) <= now_ms;
        let coordinator = self.store.transactions.lock();
        let due = coordinator.entries.iter().filter(|(_, entry)| is_due(entry));
        let names: Vec<_> = due.map(|(name, _)| name.clone()).collect();
        drop(coordinator);
        for name in names {
            let change = match self.with_entry(&name, Entry::clone).filter(is_due) {
                Some(entry) if entry.state == TransactionState::Ongoing => Change::Set(name, self.fence(entry, ops)),
                Some(_) => Change::Remove(name),
                None => continue,
            };
            self.change(change, ops);
        }
    }

    fn forget(&self, ops: &mut Vec<Op>) {
        let idle_since_ms = self.now_ms.saturating_sub(later(0, self.store.settings.transactions.producer_lifetime));
        for topic in self.store.topics() {
            let idle = topic.partitions.iter().filter(|at| at.contents.lock().producers.has_idle(idle_since_ms));
            ops.extend(idle.map(|partition| Op::ForgetProducers { partition: partition.id(), idle_since_ms }));
        }
    }

    /// Aborts the open transaction under an epoch that its producer does not have.
    fn fence(&self, mut entry: Entry, ops: &mut Vec<Op>) -> Entry {
        (entry.producer.epoch, entry.predecessor) = (entry.producer.epoch.saturating_add(1), None);
        self.finish(entry, false, ops)
    }

    /// Writes a marker to each partition that still exists.
    fn finish(&self, mut entry: Entry, is_commit: bool, ops: &mut Vec<Op>) -> Entry {
        let Identity { id, epoch } = entry.producer;
        let batch = marker(id, epoch, is_commit, self.now_ms);
        for partition in std::mem::take(&mut entry.partitions).into_iter().filter_map(|at| self.locate(at).ok()) {
            let aborts_from = self.producer(&partition, id).and_then(|producer| producer.open_from);
            ops.push(Op::marker(partition.id(), batch.clone(), aborts_from.filter(|_| !is_commit)));
        }
        let state = if is_commit { TransactionState::Committed } else { TransactionState::Aborted };
        Entry { state, updated_ms: self.now_ms, is_complete: true, ..entry }
    }

    fn locate(&self, id: PartitionId) -> Result<Arc<Partition>> {
        Ok(self.store.catalog.read().locate(id)?.1)
    }
}
