//! The whole broker, threads included, on the simulated disk.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::batch::BatchWriter;
use acequia_log::{Hold, Retention, TopicSelector, TopicSpec, Transaction};
use acequia_sdk::{ErrorKind, Offset, TopicPartition};

use super::disk::{Fault, MemoryDisk};
use super::{DATA_DIR, ManualClock, model};
use crate::{Broker, Clock, Isolation, Settings, StorageError};

pub(super) struct Rig {
    pub broker: Broker,
    pub disk: MemoryDisk,
    pub clock: Arc<ManualClock>,
}

impl Rig {
    pub async fn new(settings: Settings, spec: TopicSpec) -> Self {
        let (disk, clock) = (MemoryDisk::new(0), Arc::new(ManualClock::default()));
        let broker = Broker::open_with(Path::new(DATA_DIR), Arc::new(disk.clone()), clock.clone(), settings).unwrap();
        broker.ensure_topic(&spec).await.unwrap();
        disk.state().syncs.clear();
        Self { broker, disk, clock }
    }

    pub async fn commit(&self, transaction: Transaction) -> acequia_sdk::Result<()> {
        self.broker.log().producer("rig").await?.commit(transaction).await?.await
    }

    pub fn end(&self) -> i64 {
        self.broker.partition(&at(0)).unwrap().bounds().end.0
    }

    pub fn offsets(&self) -> Vec<usize> {
        model::read_all(&self.broker.0.store, &self.broker.partition(&at(0)).unwrap()).unwrap().into_keys().collect()
    }

    pub async fn clean_after(&self, time: Duration, done: impl Fn() -> bool) {
        self.clock.advance(time);
        self.broker.0.store.cleaner_bell.ring();
        until(done).await;
    }
}

pub(super) fn at(partition: i32) -> TopicPartition {
    TopicPartition::new("t", partition)
}

fn record(partition: i32, key: u8, value: Option<&[u8]>) -> (TopicPartition, BatchWriter) {
    let mut batch = BatchWriter::default();
    batch.push(0, Some(&[key]), value);
    (at(partition), batch)
}

pub(super) fn one() -> Transaction {
    vec![record(0, 0, Some(b"value"))]
}

pub(super) async fn until(done: impl Fn() -> bool) {
    let poll = async {
        while !done() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("the condition never held");
}

#[tokio::test]
async fn a_commit_to_a_thousand_partitions_takes_one_sync_and_outlasts_its_checkpoint() {
    let rig = Rig::new(Settings::default(), TopicSpec { partitions: 1000, ..TopicSpec::new("t") }).await;
    rig.commit((0..1000).map(|partition| record(partition, 0, None)).collect()).await.unwrap();
    assert_eq!(rig.disk.state().syncs, [Path::new("/data/journal-0")]);

    rig.broker.close().await.unwrap();
    rig.disk.state().cut_power();
    let broker = Broker::open_with(Path::new(DATA_DIR), Arc::new(rig.disk), rig.clock, Settings::default()).unwrap();
    for partition in &broker.topic("t").unwrap().partitions {
        assert_eq!(broker.read(partition, Offset(0), 0, Isolation::Uncommitted).await.unwrap().next, Offset(1));
    }
}

#[tokio::test]
async fn nothing_is_readable_during_a_sync_and_those_who_wait_share_the_next() {
    let rig = Rig::new(Settings::default(), TopicSpec::new("t")).await;
    let mut producer = rig.broker.log().producer("p").await.unwrap();
    let gate = rig.disk.sync_gate.write().await;
    let mut pending = vec![producer.commit(one()).await.unwrap()];
    until(|| rig.disk.state().syncs.len() == 1).await;
    for _ in 0..20 {
        pending.push(producer.commit(one()).await.unwrap());
    }
    assert_eq!(rig.end(), 0);
    drop(gate);
    for commit in pending {
        commit.await.unwrap();
    }
    assert_eq!((rig.end(), rig.disk.state().syncs.len()), (21, 2));
}

#[tokio::test]
async fn a_failed_sync_stops_the_broker_and_is_not_tried_again() {
    let rig = Rig::new(Settings::default(), TopicSpec::new("t")).await;
    let mut reader = rig.broker.log().reader(&at(0), Offset(0)).await.unwrap();
    let gate = rig.disk.sync_gate.write().await;
    let pending = rig.broker.log().producer("p").await.unwrap().commit(one()).await.unwrap();
    until(|| rig.disk.state().syncs.len() == 1).await;
    let step = rig.disk.state().steps;
    rig.disk.state().fault = Some((step, Fault::Io));
    drop(gate);

    let error = pending.await.unwrap_err();
    assert!(error.to_string().starts_with("cannot sync /data/journal-0"), "{error}");
    assert_eq!(rig.broker.failed().await, error);
    assert_eq!(reader.fetch().await.unwrap_err(), error);
    assert_eq!(rig.commit(one()).await.unwrap_err(), error);
    assert_eq!(rig.broker.close().await.unwrap_err(), error);
    assert_eq!((rig.end(), rig.disk.state().syncs.len()), (0, 1));
}

#[tokio::test]
async fn a_full_disk_refuses_data_and_what_follows_it_until_space_returns() {
    let rig = Rig::new(Settings::default(), TopicSpec::new("t")).await;
    let mut producer = rig.broker.log().producer("p").await.unwrap();
    rig.disk.state().free_bytes = 1 << 20;
    let error = producer.commit(one()).await.unwrap().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Transient);
    assert!(error.to_string().contains("free some space"), "{error}");
    assert_eq!(rig.broker.health().problems.len(), 1);
    rig.broker.ensure_topic(&TopicSpec { retention: Retention::Forever, ..TopicSpec::new("t") }).await.unwrap();

    rig.disk.state().free_bytes = u64::MAX;
    assert_eq!(rig.broker.health().problems, []);
    producer.commit(one()).await.unwrap().await.unwrap_err();
    rig.commit(one()).await.unwrap();
    assert_eq!(rig.end(), 1);
}

#[tokio::test]
async fn a_stuck_checkpoint_bounds_the_journal_and_is_tried_again() {
    let rig = Rig::new(Settings { checkpoint_bytes: 10_000, ..Settings::default() }, TopicSpec::new("t")).await;
    rig.disk.state().full_for = Some("checkpoint.new");
    let mut committed = 0;
    while rig.commit(one()).await.is_ok() {
        committed += 1;
        assert!(committed < 30);
    }
    assert!(rig.broker.health().problems[0].to_string().contains("cannot write a checkpoint"));
    rig.broker.ensure_topic(&TopicSpec::new("other")).await.unwrap();

    rig.disk.state().full_for = None;
    rig.commit(one()).await.unwrap();
    assert_eq!((rig.end(), rig.broker.health().problems), (committed + 1, Vec::new()));
}

#[tokio::test]
async fn records_expire_unless_held_and_a_reader_is_told_of_the_gap() {
    let rig = Rig::new(Settings::default(), TopicSpec::new("t")).await;
    rig.broker.ensure_topic(&TopicSpec::new("unheld")).await.unwrap();
    let topics = TopicSelector { pattern: Some("^t$".parse().unwrap()), ..TopicSelector::default() };
    rig.broker.log().set_holds("owner", vec![Hold { group: "g".into(), topics, max_bytes: None }]).await.unwrap();
    let unheld = rig.broker.partition(&TopicPartition::new("unheld", 0)).unwrap();
    rig.commit(vec![record(0, 0, None), (unheld.name.clone(), record(0, 0, None).1)]).await.unwrap();

    rig.clean_after(Duration::from_hours(7 * 24), || unheld.bounds().start == Offset(1)).await;
    assert_eq!(rig.offsets(), [0]);
    rig.broker.log().set_holds("owner", Vec::new()).await.unwrap();
    rig.clean_after(Duration::ZERO, || !rig.disk.state().files().iter().any(|path| path.starts_with("/data/topics")))
        .await;
    let error = rig.broker.read(&unheld, Offset(0), 0, Isolation::Uncommitted).await.unwrap_err();
    assert!(matches!(error, StorageError::OffsetOutOfRange { .. }));
    rig.commit(one()).await.unwrap();
    assert_eq!(rig.offsets(), [1]);
}

#[tokio::test]
async fn a_full_segment_starts_compaction_and_a_tombstone_goes_a_day_later() {
    let spec = TopicSpec { retention: Retention::Compact, segment_bytes: Some(1), ..TopicSpec::new("t") };
    let rig = Rig::new(Settings { cleaner_interval: Duration::from_hours(1), ..Settings::default() }, spec).await;
    let value = Some(b"value".as_slice());
    // The last closed segment outweighs the others, so compaction is due even if it has run on those already.
    let records = [(1, value), (2, value), (1, None), (2, Some([0; 500].as_slice())), (3, value)];
    rig.commit(records.map(|(key, value)| record(0, key, value)).into()).await.unwrap();
    // The tombstone's day starts only when compaction has reached it.
    until(|| rig.broker.partition(&at(0)).unwrap().contents.lock().compacted_until == Offset(4)).await;
    assert_eq!(rig.offsets(), [2, 3, 4]);
    rig.clean_after(Duration::from_hours(24), || rig.offsets() == [3, 4]).await;
}

#[tokio::test]
async fn a_cleaner_that_dies_shows_in_health() {
    struct Fragile;
    impl Clock for Fragile {
        fn now_ms(&self) -> i64 {
            assert_ne!(std::thread::current().name(), Some("cleaner"));
            0
        }
    }
    let disk = Arc::new(MemoryDisk::new(0));
    let broker = Broker::open_with(Path::new(DATA_DIR), disk, Arc::new(Fragile), Settings::default()).unwrap();
    broker.ensure_topic(&TopicSpec::new("t")).await.unwrap();
    broker.0.store.cleaner_bell.ring();
    until(|| !broker.health().problems.is_empty()).await;
    assert!(broker.health().problems[0].to_string().contains("the cleaner thread has died"));
    broker.close().await.unwrap();
}
