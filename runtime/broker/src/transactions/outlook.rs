//! The state of producers as it will be once the group that is being put together is durable.
//!
//! It holds only what the group changes, and is dropped whether the group succeeds or fails.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use acequia_log::batch::Header;

use super::coordinator::{Change, Entry};
use super::producers::Producer;
use crate::op::Op;
use crate::partition::{Partition, PartitionId};
use crate::store::Store;

pub(crate) struct Outlook<'a> {
    pub(super) store: &'a Store,
    pub(super) now_ms: i64,
    producers: HashMap<(PartitionId, i64), Arc<Producer>>,
    /// `None` for one that is removed.
    entries: BTreeMap<Arc<str>, Option<Entry>>,
    next_producer_id: Option<i64>,
}

impl<'a> Outlook<'a> {
    pub fn new(store: &'a Store, now_ms: i64) -> Self {
        Self { store, now_ms, producers: HashMap::new(), entries: BTreeMap::new(), next_producer_id: None }
    }

    /// Takes a batch that has been given its offset.
    pub fn note_batch(&mut self, partition: &Partition, header: &Header) {
        if header.producer_id < 0 {
            return;
        }
        let new = || (!header.has(Header::CONTROL)).then(Arc::default);
        if let Some(mut producer) = self.producer(partition, header.producer_id).or_else(new) {
            Arc::make_mut(&mut producer).apply(header, self.now_ms);
            self.producers.insert((partition.id(), header.producer_id), producer);
        }
    }

    pub(super) fn producer(&self, partition: &Partition, id: i64) -> Option<Arc<Producer>> {
        self.producers.get(&(partition.id(), id)).cloned().or_else(|| partition.contents.lock().producers.get(id))
    }

    pub(super) fn with_entry<T>(&self, name: &str, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        match self.entries.get(name) {
            Some(changed) => changed.as_ref().map(read),
            None => self.store.transactions.lock().entries.get(name).map(read),
        }
    }

    /// Nobody knows a producer id before it is durable, so the group's own ids need no search.
    pub(super) fn name_of(&self, producer_id: i64) -> Option<Arc<str>> {
        self.store.transactions.lock().names.get(&producer_id).cloned()
    }

    pub(super) fn new_producer_id(&mut self, ops: &mut Vec<Op>) -> i64 {
        let id = self.next_producer_id.unwrap_or_else(|| self.store.transactions.lock().next_producer_id);
        self.change(Change::UseIds(id + 1), ops);
        id
    }

    pub(super) fn change(&mut self, change: Change, ops: &mut Vec<Op>) {
        match &change {
            Change::UseIds(next) => self.next_producer_id = Some(*next),
            Change::Set(name, entry) => drop(self.entries.insert(name.clone(), Some(entry.clone()))),
            Change::Remove(name) => drop(self.entries.insert(name.clone(), None)),
            Change::Add(name, partitions) => {
                let durable = || self.store.transactions.lock().entries.get(name).cloned();
                if let Some(entry) = self.entries.entry(name.clone()).or_insert_with(durable) {
                    entry.add(partitions.iter().copied(), self.now_ms);
                }
            }
        }
        ops.push(Op::Transaction(change));
    }
}
