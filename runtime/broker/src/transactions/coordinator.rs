//! The transactional ids, each with its producer and its transaction. The order of fields is part of the stored format.
//!
//! Adding a partition to a transaction is not journaled, which saves a sync: replay learns of the partition from the
//! first batch there. What a crash loses is thus a partition without data, which needs no marker.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use acequia_sdk::TopicPartition;
use serde::{Deserialize, Serialize};

use super::{Identity, ProducerError};
use crate::partition::PartitionId;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Coordinator {
    pub(super) next_producer_id: i64,
    pub(super) entries: BTreeMap<Arc<str>, Entry>,
    /// The transactional id of each entry's producer id.
    pub(super) names: BTreeMap<i64, Arc<str>>,
    /// By producer id: its epoch, and its newest connection in each lane.
    #[serde(skip)]
    connections: HashMap<i64, (i16, [u64; 3])>,
}

/// Clients may keep a connection for each of these.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Control,
    Records,
    Offsets,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(super) producer: Identity,
    /// Who asked for the present epoch, and may ask again if the answer was lost.
    pub(super) predecessor: Option<Identity>,
    pub(super) timeout_ms: i32,
    pub(super) state: TransactionState,
    pub(super) partitions: BTreeSet<PartitionId>,
    /// Of the open or last transaction.
    pub(super) started_ms: Option<i64>,
    pub(super) updated_ms: i64,
    /// Whether `partitions` has all that were added. After a start it may not, until the transaction ends.
    #[serde(skip)]
    pub(super) is_complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionState {
    Empty,
    Ongoing,
    Committed,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionSummary {
    pub transactional_id: Arc<str>,
    pub producer: Identity,
    pub state: TransactionState,
    pub timeout_ms: i32,
    pub started_ms: Option<i64>,
    /// In order.
    pub partitions: Vec<TopicPartition>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Every producer id below this one has been given out.
    UseIds(i64),
    Set(Arc<str>, Entry),
    Remove(Arc<str>),
    /// Never journaled.
    Add(Arc<str>, Vec<PartitionId>),
}

impl Coordinator {
    /// Gives the deadline of a transaction that the change has added to.
    pub fn apply(&mut self, change: Change, now_ms: i64) -> Option<i64> {
        match change {
            Change::UseIds(next) => {
                // Only a repair that drops journal entries skips ids. Those may have held records of any producer,
                // so none may go on to commit.
                if next > self.next_producer_id + 1 {
                    for entry in self.entries.values_mut() {
                        entry.producer.epoch = entry.producer.epoch.saturating_add(1);
                        entry.predecessor = None;
                    }
                }
                self.next_producer_id = next;
            }
            Change::Set(name, entry) => {
                if self.names.get(&entry.producer.id) != Some(&name) {
                    self.remove(&name);
                }
                self.names.insert(entry.producer.id, name.clone());
                self.entries.insert(name, entry);
            }
            Change::Remove(name) => self.remove(&name),
            Change::Add(name, partitions) => return self.entries.get_mut(&name)?.add(partitions, now_ms),
        }
        None
    }

    /// Takes a durable batch of a transaction, and gives that transaction's deadline.
    pub fn apply_batch(&mut self, producer_id: i64, partition: PartitionId, now_ms: i64) -> Option<i64> {
        self.entries.get_mut(self.names.get(&producer_id)?)?.add([partition], now_ms)
    }

    /// Refuses a request that a newer connection has overtaken: the first transaction protocol has no other way to
    /// tell that it belongs to an earlier transaction.
    pub(super) fn follow(&mut self, producer: Identity, lane: Lane, connection: u64) -> Result<(), ProducerError> {
        let (epoch, lanes) = self.connections.entry(producer.id).or_default();
        if *epoch != producer.epoch {
            (*epoch, *lanes) = (producer.epoch, Default::default());
        }
        let newest = &mut lanes[lane as usize];
        *newest = connection.max(*newest);
        if *newest == connection { Ok(()) } else { Err(ProducerError::StaleConnection) }
    }

    /// Spares a test the thirty thousand syncs that lead to the last epoch.
    #[cfg(test)]
    pub fn set_epoch(&mut self, name: &str, epoch: i16) {
        self.entries.get_mut(name).unwrap().producer.epoch = epoch;
    }

    pub(super) fn first_deadline_ms(&self) -> Option<i64> {
        self.entries.values().filter_map(Entry::deadline_ms).min()
    }

    fn remove(&mut self, name: &str) {
        if let Some(old) = self.entries.remove(name) {
            self.names.remove(&old.producer.id);
            self.connections.remove(&old.producer.id);
        }
    }
}

impl Entry {
    pub(super) fn add(&mut self, partitions: impl IntoIterator<Item = PartitionId>, now_ms: i64) -> Option<i64> {
        if self.state != TransactionState::Ongoing {
            (self.state, self.started_ms) = (TransactionState::Ongoing, Some(now_ms));
        }
        self.partitions.extend(partitions);
        self.deadline_ms()
    }

    pub(super) fn deadline_ms(&self) -> Option<i64> {
        let started_ms = self.started_ms.filter(|_| self.state == TransactionState::Ongoing)?;
        Some(started_ms.saturating_add(self.timeout_ms.into()))
    }
}
