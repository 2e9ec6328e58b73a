//! What a partition remembers of those who write to it: their last batches, and their open transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use acequia_log::batch::Header;
use acequia_sdk::Offset;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Identity, ProducerError, Stored};

/// As many as a client may have in flight.
const BATCHES_KEPT: usize = 5;
/// Each time that a partition has this many more producers, it forgets those that have long stopped retrying.
/// That keeps a program that makes a producer for each record from filling memory and checkpoints for a day.
const CROWD: usize = 20_000;
const CROWDED_LIFETIME_MS: i64 = 15 * 60_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    /// A checkpoint shares the map and each producer, and only what changes meanwhile is copied.
    by_id: Arc<BTreeMap<i64, Arc<Producer>>>,
    /// The first offset of each open transaction.
    open: BTreeSet<Offset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producer {
    epoch: i16,
    /// Of this epoch, the newest first.
    #[serde(serialize_with = "to_slots", deserialize_with = "from_slots")]
    batches: Box<[Batch]>,
    /// Where its open transaction began.
    pub open_from: Option<Offset>,
    last_marker: Option<Offset>,
    /// Of its last batch or marker.
    timestamp_ms: i64,
    /// By the broker's clock, so that writing old records does not make a producer expire.
    written_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Batch {
    first_sequence: i32,
    last_sequence: i32,
    offset: Offset,
    timestamp_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSummary {
    pub identity: Identity,
    pub last_sequence: Option<i32>,
    pub last_timestamp_ms: i64,
    pub has_marker: bool,
    pub open_from: Option<Offset>,
}

impl Producers {
    pub fn get(&self, id: i64) -> Option<Arc<Producer>> {
        self.by_id.get(&id).cloned()
    }

    pub fn first_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    /// Takes a durable batch that has a producer.
    pub fn apply(&mut self, header: &Header, now_ms: i64) {
        if !self.by_id.contains_key(&header.producer_id) {
            // A marker says nothing of the sequence at which a producer that has been forgotten goes on.
            if header.has(Header::CONTROL) {
                return;
            }
            if self.by_id.len().is_multiple_of(CROWD) {
                self.forget_idle(now_ms.saturating_sub(CROWDED_LIFETIME_MS));
            }
        }
        let producer = Arc::make_mut(Arc::make_mut(&mut self.by_id).entry(header.producer_id).or_default());
        let was_open_from = producer.open_from;
        producer.apply(header, now_ms);
        match (was_open_from, producer.open_from) {
            (None, Some(first)) => drop(self.open.insert(first)),
            (Some(first), None) => drop(self.open.remove(&first)),
            _ => {}
        }
    }

    pub fn has_idle(&self, since_ms: i64) -> bool {
        self.by_id.values().any(|producer| producer.is_idle(since_ms))
    }

    pub fn forget_idle(&mut self, since_ms: i64) {
        Arc::make_mut(&mut self.by_id).retain(|_, producer| !producer.is_idle(since_ms));
    }

    /// Whether the batch is the one from which Kafka would rebuild its producer's sequence or epoch.
    pub fn is_last(&self, header: &Header) -> bool {
        let last =
            |producer: &Arc<Producer>| producer.batches.first().map(|batch| batch.offset).or(producer.last_marker);
        self.by_id.get(&header.producer_id).and_then(last) == Some(header.base_offset)
    }

    pub fn summaries(&self) -> Vec<ProducerSummary> {
        let summaries = self.by_id.iter().map(|(id, producer)| ProducerSummary {
            identity: Identity { id: *id, epoch: producer.epoch },
            last_sequence: producer.batches.first().map(|batch| batch.last_sequence),
            last_timestamp_ms: producer.timestamp_ms,
            has_marker: producer.last_marker.is_some(),
            open_from: producer.open_from,
        });
        summaries.collect()
    }
}

impl Producer {
    /// Where the batch is, if it has been stored before.
    pub fn find(&self, header: &Header) -> Option<Stored> {
        let sequences = (header.base_sequence, last_sequence(header));
        let batch = self.batches.iter().find(|old| (old.first_sequence, old.last_sequence) == sequences)?;
        let stored = Stored { offset: batch.offset, timestamp_ms: batch.timestamp_ms };
        (header.producer_epoch == self.epoch).then_some(stored)
    }

    /// Whether a new batch may come next. Those that the broker makes itself have no sequence.
    pub fn check(&self, header: &Header) -> Result<(), ProducerError> {
        let last = self.batches.first().filter(|_| header.producer_epoch == self.epoch);
        let (expected, found) = (last.map_or(0, |last| advance(last.last_sequence, 1)), header.base_sequence);
        if header.producer_epoch < self.epoch {
            Err(ProducerError::Fenced)
        } else if found >= 0 && found != expected {
            Err(ProducerError::OutOfOrder { expected, found })
        } else if self.open_from.is_some() && !header.has(Header::TRANSACTIONAL) {
            Err(ProducerError::InvalidState("the producer has an open transaction, and the batch is not part of it"))
        } else {
            Ok(())
        }
    }

    pub fn apply(&mut self, header: &Header, now_ms: i64) {
        let (offset, timestamp_ms) = (header.base_offset, header.max_timestamp_ms);
        if header.producer_epoch > self.epoch {
            (self.epoch, self.batches) = (header.producer_epoch, Default::default());
        }
        (self.timestamp_ms, self.written_ms) = (timestamp_ms, now_ms);
        if header.has(Header::CONTROL) {
            (self.open_from, self.last_marker) = (None, Some(offset));
            return;
        }
        if header.has(Header::TRANSACTIONAL) {
            self.open_from.get_or_insert(offset);
        }
        if header.base_sequence >= 0 {
            let (first_sequence, last_sequence) = (header.base_sequence, last_sequence(header));
            let newest = Batch { first_sequence, last_sequence, offset, timestamp_ms };
            if self.batches.len() < BATCHES_KEPT {
                self.batches = [&[newest], &self.batches[..]].concat().into();
            } else {
                self.batches.rotate_right(1);
                self.batches[0] = newest;
            }
        }
    }

    fn is_idle(&self, since_ms: i64) -> bool {
        self.open_from.is_none() && self.written_ms <= since_ms
    }
}

/// How a producer's batches are stored.
type Slots = [Option<Batch>; BATCHES_KEPT];

fn to_slots<S: Serializer>(batches: &[Batch], serializer: S) -> Result<S::Ok, S::Error> {
    Slots::serialize(&std::array::from_fn(|at| batches.get(at).copied()), serializer)
}

fn from_slots<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[Batch]>, D::Error> {
    Ok(Slots::deserialize(deserializer)?.into_iter().flatten().collect())
}

fn last_sequence(header: &Header) -> i32 {
    advance(header.base_sequence, header.last_offset_delta)
}

/// Sequences go on from the highest `i32` to 0.
fn advance(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

#[cfg(test)]
mod tests {
    use acequia_log::batch::marker;

    use super::*;

    fn header(producer_id: i64, flags: i16) -> Header {
        Header { flags, base_sequence: 0, ..Header::parse(&marker(producer_id, 0, true, 0)).unwrap() }
    }

    #[test]
    fn a_crowded_partition_forgets_idle_producers_early_and_a_marker_does_not_bring_one_back() {
        let mut producers = Producers::default();
        producers.apply(&header(0, Header::TRANSACTIONAL), 0);
        (1..CROWD as i64 - 1).for_each(|id| producers.apply(&header(id, 0), 0));
        (1..3).for_each(|id| producers.apply(&header(id << 32, 0), CROWDED_LIFETIME_MS));
        producers.apply(&header(1, Header::CONTROL), CROWDED_LIFETIME_MS);
        assert_eq!(Vec::from_iter(producers.by_id.keys().copied()), [0, 1 << 32, 2 << 32]);
    }

    #[test]
    fn a_producer_holds_only_the_batches_it_has_and_a_snapshot_shares_what_is_unchanged() {
        let mut producers = Producers::default();
        (0..2).for_each(|id| producers.apply(&header(id, 0), 0));
        let snapshot = producers.clone();
        assert!(Arc::ptr_eq(&snapshot.by_id, &producers.by_id));
        (1..7).for_each(|base_sequence| producers.apply(&Header { base_sequence, ..header(1, 0) }, 0));
        let sequences = |of: &Producers| Vec::from_iter(of.by_id[&1].batches.iter().map(|at| at.first_sequence));
        assert_eq!((sequences(&snapshot), sequences(&producers)), (vec![0], vec![6, 5, 4, 3, 2]));
        assert!(Arc::ptr_eq(&snapshot.by_id[&0], &producers.by_id[&0]));
        assert!(size_of::<Producer>() + size_of::<Batch>() <= 96);
    }
}
