//! Readers, group members, the writer and the cleaner at work together on real files.

use std::collections::BTreeSet;
use std::sync::Arc;

use acequia_broker::{Broker, Settings, SystemClock, SystemDisk};
use acequia_log::batch::{BatchWriter, batches};
use acequia_log::{Consumer, Event, Log, Retention, Subscription, TopicSelector, TopicSpec};
use acequia_sdk::{Offset, TopicPartition};
use tempfile::TempDir;

const KEYS: i64 = 10;
const COMMITS: i64 = 200;

/// Reads from the start to the live end, and gives that end and the newest offset of each key.
async fn read_table(log: &dyn Log, partition: &TopicPartition) -> (i64, Vec<i64>) {
    let (mut reader, mut scratch) = (log.reader(partition, Offset(0)).await.unwrap(), Vec::new());
    let (mut next, mut newest) = (Offset(0), vec![-1; KEYS as usize]);
    while next < log.bounds(partition).await.unwrap().end {
        let fetched = reader.fetch().await.unwrap();
        for batch in batches(&fetched.batches).map(Result::unwrap) {
            for record in batch.records(&mut scratch, 1 << 20).unwrap().map(Result::unwrap) {
                assert_eq!(record.value.unwrap()[..8], record.offset.0.to_be_bytes());
                newest[usize::from(record.key.unwrap()[0])] = record.offset.0;
            }
        }
        next = fetched.next;
    }
    (next.0, newest)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_gets_each_keys_newest_value_while_segments_are_swapped_under_it() {
    let dir = TempDir::new().unwrap();
    let settings = Settings { checkpoint_bytes: 100_000, open_files_max: 2, ..Settings::default() };
    let log = Broker::open_with(dir.path(), Arc::new(SystemDisk), Arc::new(SystemClock), settings).unwrap().log();
    let spec = TopicSpec { retention: Retention::Compact, segment_bytes: Some(600), ..TopicSpec::new("t") };
    log.ensure_topic(&spec).await.unwrap();
    let (partition, mut producer) = (TopicPartition::new("t", 0), log.producer("p").await.unwrap());
    let target = partition.clone();
    let writer = tokio::spawn(async move {
        for offset in 0..COMMITS {
            let mut batch = BatchWriter::default();
            batch.push(0, Some(&[(offset % KEYS) as u8]), Some(&offset.to_be_bytes().repeat(10)));
            producer.commit(vec![(target.clone(), batch)]).await.unwrap().await.unwrap();
        }
    });
    let mut is_last = false;
    while !is_last {
        is_last = writer.is_finished();
        let (end, newest) = read_table(&*log, &partition).await;
        assert!(((end - KEYS).max(0)..end).all(|offset| newest[(offset % KEYS) as usize] == offset), "{newest:?}");
        assert!(!is_last || end == COMMITS);
    }
    writer.await.unwrap();
}

async fn member(log: &dyn Log, member_index: u32) -> Box<dyn Consumer> {
    let topics = TopicSelector { pattern: Some("^.*$".parse().unwrap()), ..TopicSelector::default() };
    log.subscribe(Subscription { group: "g".into(), topics, member_index, member_count: 3 }).await.unwrap()
}

async fn assigned(consumer: &mut dyn Consumer) -> BTreeSet<TopicPartition> {
    let mut assigned = BTreeSet::new();
    while let Event::Assigned(partitions) = consumer.poll().await.unwrap() {
        assigned.extend(partitions.into_iter().map(|(partition, _)| partition));
    }
    assigned
}

#[tokio::test]
async fn members_get_even_shares_that_neither_a_new_topic_nor_a_restart_moves() {
    let dir = TempDir::new().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    for name in ["m", "n", "o", "p", "q", "r"] {
        broker.ensure_topic(&TopicSpec::new(name)).await.unwrap();
    }
    let mut shares = Vec::new();
    for index in 0..3 {
        shares.push(assigned(&mut *member(&*broker.log(), index).await).await);
    }
    broker.ensure_topic(&TopicSpec { partitions: 999, ..TopicSpec::new("a") }).await.unwrap();
    broker.close().await.unwrap();

    let log = Broker::open(dir.path()).unwrap().log();
    for (index, before) in (0..).zip(shares) {
        let after = assigned(&mut *member(&*log, index).await).await;
        assert_eq!((before.len(), after.len()), (2, 335));
        assert!(before.is_subset(&after));
    }
}
