//! Writing and reading records through an adapter, in the terms that the tests compare.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use acequia_sdk::{Offset, Result, TopicPartition};

use crate::batch::{BatchWriter, batches};
use crate::{Fetched, Log, Producer, TopicSpec, Transaction};

/// How long a call is watched when it should not return. A slow machine can only make such a check pass.
const SILENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Seen {
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

pub(super) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

pub(super) async fn create<const PARTITIONS: usize>(log: &dyn Log, name: &str) -> [TopicPartition; PARTITIONS] {
    log.ensure_topic(&TopicSpec { partitions: PARTITIONS as i32, ..TopicSpec::new(name) }).await.unwrap();
    std::array::from_fn(|index| TopicPartition::new(name, index as i32))
}

pub(super) fn part(partition: &TopicPartition, values: &[&str]) -> (TopicPartition, BatchWriter) {
    let mut batch = BatchWriter::default();
    for value in values {
        batch.push(now_ms(), Some(b"key"), Some(value.as_bytes()));
    }
    (partition.clone(), batch)
}

pub(super) async fn commit(producer: &mut dyn Producer, transaction: Transaction) -> Result<()> {
    producer.commit(transaction).await?.await
}

/// Commits one batch, with a producer named after its topic.
pub(super) async fn write(log: &dyn Log, part: (TopicPartition, BatchWriter)) {
    commit(&mut *log.producer(&part.0.topic).await.unwrap(), vec![part]).await.unwrap();
}

/// The records at or after the offset that was asked for, checked against what a [`Fetched`] promises.
pub(super) fn records_of(fetched: &Fetched) -> Vec<Seen> {
    assert!(fetched.next > fetched.from, "a fetch advances the position");
    let mut seen = Vec::new();
    for batch in batches(&fetched.batches).map(|batch| batch.unwrap()) {
        batch.verify_checksum().unwrap();
        assert!(!batch.header.has(crate::batch::Header::CONTROL), "markers are not handed on");
        for record in batch.records(&mut Vec::new(), 1 << 30).unwrap().map(|record| record.unwrap()) {
            assert!(record.offset < fetched.next, "the next read starts after every record of this one");
            seen.push(Seen {
                offset: record.offset,
                timestamp_ms: record.timestamp_ms,
                key: record.key.map(Vec::from),
                value: record.value.map(Vec::from),
                headers: record.headers.map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect(),
            });
        }
    }
    assert!(seen.is_sorted_by(|a, b| a.offset < b.offset), "offsets rise");
    seen.retain(|record| record.offset >= fetched.from);
    seen
}

/// Reads to the present end, which the position must reach even if markers lie before it.
pub(super) async fn read_from(log: &dyn Log, partition: &TopicPartition, mut position: Offset) -> Vec<Seen> {
    let end = log.bounds(partition).await.unwrap().end;
    let mut reader = log.reader(partition, position).await.unwrap();
    let mut seen = Vec::new();
    while position < end {
        let fetched = reader.fetch().await.unwrap();
        assert_eq!((&fetched.partition, fetched.from), (partition, position));
        seen.extend(records_of(&fetched));
        position = fetched.next;
    }
    seen
}

pub(super) async fn read(log: &dyn Log, partition: &TopicPartition) -> Vec<Seen> {
    read_from(log, partition, Offset(0)).await
}

pub(super) fn values(records: &[Seen]) -> Vec<&str> {
    records.iter().map(|record| str::from_utf8(record.value.as_ref().unwrap()).unwrap()).collect()
}

/// Cancels `call` unless it returns soon.
pub(super) async fn briefly<T>(call: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(SILENCE, call).await.ok()
}
