//! What the broker has answered, and the check of what it holds against that. Each assertion names its invariant.
//!
//! Transactions cannot read each other's writes in a cycle if none is read before it commits, which is checked.

use std::collections::{BTreeMap, HashMap};

use acequia_log::batch::{Header, batches};
use acequia_sdk::{Offset, TopicPartition};

use super::client::transactional_id;
use crate::error::Result;
use crate::partition::{Isolation, Partition};
use crate::read::Wanted;
use crate::store::Store;

/// The last is compacted.
pub const PARTITIONS: [(&str, i32); 3] = [("events", 0), ("events", 1), ("table", 0)];
const TABLE: usize = PARTITIONS.len() - 1;
pub const KEYS: usize = 4;

#[derive(Default)]
pub struct Ledger {
    pub records: Vec<Record>,
    pub transactions: Vec<Transaction>,
    seen: HashMap<(usize, Offset), usize>,
    /// Each partition's last stable offset and end, as last seen.
    marks: [[Offset; 2]; PARTITIONS.len()],
}

pub struct Record {
    client: usize,
    pub partition: usize,
    transaction: Option<usize>,
    /// Where it was acknowledged or seen.
    pub offset: Option<Offset>,
    /// An attempt ended with an unknown outcome.
    pub may_exist: bool,
}

pub struct Transaction {
    client: usize,
    /// `None` after a commit with an unknown outcome.
    pub is_committed: Option<bool>,
}

/// Records' numbers by offset.
type View = BTreeMap<Offset, usize>;

pub fn name(partition: usize) -> TopicPartition {
    TopicPartition::new(PARTITIONS[partition].0, PARTITIONS[partition].1)
}

impl Ledger {
    pub fn begin(&mut self, client: usize) -> usize {
        self.transactions.push(Transaction { client, is_committed: Some(false) });
        self.transactions.len() - 1
    }

    pub fn add_record(&mut self, client: usize, partition: usize, transaction: Option<usize>) -> usize {
        self.records.push(Record { client, partition, transaction, offset: None, may_exist: false });
        self.records.len() - 1
    }

    /// Panics at a difference, and returns an error only if the store does.
    pub fn check(&mut self, store: &Store) -> Result<()> {
        // Each transaction commits its own number as its group's offset.
        let offset = |client| {
            let offsets = store.group_offsets(&transactional_id(client).unwrap())?;
            Result::<_>::Ok(offsets.get(&name(0)).map(|offset| offset.next.0 as usize))
        };
        for (number, transaction) in self.transactions.iter_mut().enumerate() {
            transaction.is_committed.get_or_insert(offset(transaction.client)? == Some(number));
        }
        for client in self.transactions.iter().map(|transaction| transaction.client) {
            let last = self.transactions.iter().rposition(|at| at.client == client && at.is_committed == Some(true));
            assert_eq!(offset(client)?, last, "records and offsets commit together");
        }
        for index in 0..PARTITIONS.len() {
            let (_, partition) = store.locate(&name(index))?;
            let marks = [Isolation::Committed, Isolation::Uncommitted].map(|level| partition.visible_end(level));
            let before = std::mem::replace(&mut self.marks[index], marks);
            assert!(marks[0] >= before[0] && marks[1] >= before[1], "the last stable offset and the end never fall");
            self.check_all(index, &read(store, &partition, Isolation::Uncommitted)?);
            self.check_committed(index, marks[0], &read(store, &partition, Isolation::Committed)?);
        }
        Ok(())
    }

    fn check_all(&mut self, partition: usize, view: &View) {
        let mut last_sent = HashMap::new();
        for (&offset, &number) in view {
            let record = &mut self.records[number];
            assert!(record.offset.is_some() || record.may_exist, "a definite error means no effect");
            assert_eq!(*record.offset.get_or_insert(offset), offset, "an idempotent send appears once");
            assert_eq!(*self.seen.entry((partition, offset)).or_insert(number), number, "one offset holds one value");
            // A client's records are numbered in order. The idempotent one never restarts, and the others are fenced.
            assert!(last_sent.insert(record.client, number) < Some(number), "a producer's sends keep their order");
        }
        for record in self.records.iter().filter(|record| record.partition == partition && partition != TABLE) {
            assert!(record.offset.is_none_or(|at| view.contains_key(&at)), "every acknowledged record is read");
        }
    }

    fn check_committed(&self, partition: usize, stable: Offset, view: &View) {
        let is_committed =
            |record: &Record| record.transaction.is_none_or(|at| self.transactions[at].is_committed == Some(true));
        let is_clean = view.values().all(|number| is_committed(&self.records[*number]));
        assert!(is_clean, "read_committed shows no aborted or open record");

        let records = self.records.iter().zip(0..).filter(|(at, _)| at.partition == partition && is_committed(at));
        let expected: View =
            records.filter_map(|(at, number)| Some((at.offset.filter(|at| *at < stable)?, number))).collect();
        if partition == TABLE {
            let newest = |view: &View| BTreeMap::from_iter(view.values().map(|number| (number % KEYS, *number)));
            assert_eq!(newest(view), newest(&expected), "compaction keeps each key's last committed value");
        } else {
            assert_eq!(*view, expected, "every committed record is read");
        }
    }
}

/// Polls as a consumer does, a few batches at a time.
fn read(store: &Store, partition: &Partition, isolation: Isolation) -> Result<View> {
    let (mut view, mut from, mut scratch) = (View::new(), Offset(0), Vec::new());
    while !partition.is_exhausted(from, isolation) {
        let chunk = store.read(partition, Wanted::at(from, 100 + from.0 as usize % 4 * 100, isolation))?;
        assert!(chunk.next > from, "polls move on");
        let bytes = if isolation == Isolation::Committed { chunk.committed() } else { chunk.batches };
        for batch in batches(&bytes).map(Result::unwrap).filter(|batch| !batch.header.has(Header::CONTROL)) {
            for record in batch.records(&mut scratch, 0).unwrap().map(Result::unwrap) {
                assert!(record.offset >= from, "polls never go backwards");
                view.insert(record.offset, usize::from_be_bytes(record.value.unwrap().try_into().unwrap()));
            }
        }
        from = chunk.next;
    }
    Ok(view)
}
