//! Producers on the whole broker, threads included, on the simulated disk and clock.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::batch::{BatchWriter, Compression, Header, batches};
use acequia_log::{Retention, TopicSpec};
use acequia_sdk::{Offset, TopicPartition};

use crate::catalog_op::CatalogOp;
use crate::simulation::disk::{Fault, MemoryDisk};
use crate::simulation::running::until;
use crate::simulation::{DATA_DIR, ManualClock};
use crate::transactions::Change;
use crate::{
    Broker, Claim, Clock, Identity, Isolation, Partition, ProducerError, Session, Settings, StorageError,
    TransactionState,
};

const TIMEOUT: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

struct Rig {
    broker: Broker,
    disk: MemoryDisk,
    clock: Arc<ManualClock>,
    partition: Arc<Partition>,
}

impl Rig {
    /// Each batch has a segment of its own.
    async fn new(retention: Retention, settings: Settings) -> Self {
        let (disk, clock) = (MemoryDisk::new(0), Arc::new(ManualClock::default()));
        let broker = Broker::open_with(Path::new(DATA_DIR), Arc::new(disk.clone()), clock.clone(), settings).unwrap();
        let spec = TopicSpec { retention, segment_bytes: Some(1), ..TopicSpec::new("t") };
        let partition = broker.ensure_topic(&spec).await.unwrap().partitions[0].clone();
        Self { broker, disk, clock, partition }
    }

    async fn plain() -> Self {
        Self::new(Retention::Forever, Settings::default()).await
    }

    async fn init(&self, id: &str) -> Claim {
        let producer = self.broker.transactions().init(id, TIMEOUT.as_millis() as i32, None).await.unwrap();
        Claim { transactional_id: id.into(), producer, session: Session::new(0) }
    }

    async fn produce(&self, session: &Arc<Session>, batch: Vec<u8>) -> Result<i64, ProducerError> {
        let producing = self.broker.produce(session.clone(), vec![(self.partition.clone(), batch)]).await?;
        Ok(producing.outcome().await?.remove(0)?.offset.0)
    }

    async fn write(&self, claim: &Claim, sequence: i32, key: &str) -> Result<i64, ProducerError> {
        self.broker.transactions().add(claim.clone(), std::slice::from_ref(&self.partition)).await?;
        self.produce(&claim.session, self.batch(claim.producer, Header::TRANSACTIONAL, sequence, key)).await
    }

    async fn end(&self, claim: &Claim, is_commit: bool) {
        self.broker.transactions().end(claim.clone(), is_commit).await.unwrap();
    }

    fn batch(&self, Identity { id, epoch }: Identity, flags: i16, base_sequence: i32, key: &str) -> Vec<u8> {
        let mut writer = BatchWriter::default();
        writer.push(self.clock.now_ms(), Some(key.as_bytes()), Some(b"value"));
        let mut batch = writer.seal(Compression::None);
        let header = Header::parse(&batch).unwrap();
        Header { flags, producer_id: id, producer_epoch: epoch, base_sequence, ..header }.write(&mut batch);
        batch
    }

    /// Each batch's offset, with `m` for a marker and `e` for an empty one.
    fn layout(&self) -> String {
        let mut layout = Vec::new();
        let scanned = self.broker.0.store.scan(&self.partition, self.partition.bounds().start, |batch| {
            let kind =
                if batch.header.has(Header::CONTROL) { "m" } else { ["e", ""][batch.header.record_count as usize] };
            layout.push(format!("{}{kind}", batch.header.base_offset));
            Ok(ControlFlow::Continue(()))
        });
        scanned.map(|()| layout.join(" ")).unwrap()
    }

    async fn after(&self, time: Duration, done: impl Fn() -> bool) {
        self.clock.advance(time);
        self.broker.0.store.cleaner_bell.ring();
        self.broker.0.store.timer.bell.ring();
        until(done).await;
    }

    fn stable(&self) -> i64 {
        self.partition.visible_end(Isolation::Committed).0
    }
}

#[tokio::test]
async fn a_transaction_takes_one_sync_for_its_records_and_one_for_its_end_even_on_a_full_disk() {
    let rig = Rig::plain().await;
    let claim = rig.init("a").await;
    rig.disk.state().syncs.clear();
    rig.write(&claim, 0, "k").await.unwrap();
    rig.disk.state().free_bytes = 1 << 20;
    assert_eq!(rig.write(&claim, 1, "k").await, Err(StorageError::DiskFull.into()));
    rig.end(&claim, true).await;
    rig.end(&claim, true).await;
    assert_eq!(rig.disk.state().syncs.len(), 2);
    assert_eq!(rig.layout(), "0 1m");
}

#[tokio::test]
async fn a_duplicate_in_the_same_sync_gets_the_first_offset() {
    let rig = Rig::plain().await;
    let (producer, session) = (rig.broker.transactions().new_producer().await.unwrap(), Session::new(0));
    let gate = rig.disk.sync_gate.write().await;
    rig.disk.state().syncs.clear();
    let mut pending = Vec::new();
    for sequence in [0, 1, 1, 2, 1] {
        let batch = (rig.partition.clone(), rig.batch(producer, 0, sequence, "k"));
        pending.push((rig.broker.produce(session.clone(), vec![batch]).await.unwrap(), sequence));
        until(|| rig.disk.state().syncs.len() == 1).await;
    }
    drop(gate);
    for (producing, sequence) in pending {
        assert_eq!(producing.outcome().await.unwrap().remove(0).unwrap().offset, Offset(sequence.into()));
    }
    assert_eq!(rig.disk.state().syncs.len(), 2);
    assert_eq!(rig.layout(), "0 1 2");
}

#[tokio::test]
async fn no_batch_overtakes_a_first_one_that_a_full_disk_has_refused() {
    let rig = Rig::plain().await;
    let (producer, session) = (rig.broker.transactions().new_producer().await.unwrap(), Session::new(0));
    let send = |sequence| rig.produce(&session, rig.batch(producer, 0, sequence, "k"));
    rig.disk.state().free_bytes = 1 << 20;
    assert_eq!(send(0).await, Err(StorageError::DiskFull.into()));
    rig.disk.state().free_bytes = u64::MAX;
    assert_eq!(send(1).await, Err(ProducerError::OutOfOrder { expected: 0, found: 1 }));
    assert_eq!((send(0).await, send(1).await), (Ok(0), Ok(1)));
}

#[tokio::test]
async fn a_transaction_times_out_and_then_its_producer_and_its_id_expire() {
    let rig = Rig::plain().await;
    let (claim, transactions) = (rig.init("a").await, rig.broker.transactions());
    rig.write(&claim, 0, "k").await.unwrap();
    assert_eq!(rig.stable(), 0);
    rig.after(TIMEOUT, || transactions.describe("a").unwrap().state == TransactionState::Aborted).await;
    assert_eq!((rig.stable(), transactions.end(claim.clone(), true).await), (2, Err(ProducerError::Fenced)));

    rig.after(DAY, || rig.partition.producers().is_empty()).await;
    assert_eq!(transactions.list().len(), 1);
    rig.after(6 * DAY, || transactions.list().is_empty()).await;
    assert_eq!(rig.write(&claim, 1, "k").await, Err(ProducerError::UnknownProducer));
    assert_ne!(rig.init("a").await.producer.id, claim.producer.id);
}

#[tokio::test]
async fn the_last_epoch_rolls_over_to_a_new_id_and_its_transaction_is_aborted() {
    let rig = Rig::plain().await;
    let (mut claim, transactions) = (rig.init("a").await, rig.broker.transactions());
    claim.producer.epoch = i16::MAX - 1;
    rig.broker.0.store.transactions.lock().set_epoch("a", claim.producer.epoch);
    rig.write(&claim, 0, "k").await.unwrap();
    for _attempt in 0..2 {
        let new = transactions.init("a", 1000, Some(claim.producer)).await;
        assert_eq!(new, Ok(Identity { id: claim.producer.id + 1, epoch: 0 }));
    }
    assert_eq!((rig.stable(), rig.partition.producers()[0].identity.epoch), (2, i16::MAX));
    assert_eq!(rig.write(&claim, 1, "k").await, Err(ProducerError::UnknownProducer));
}

#[tokio::test]
async fn an_embedded_reader_waits_for_the_decision_and_sees_only_committed_records() {
    let rig = Rig::plain().await;
    let (one, other) = (rig.init("one").await, rig.init("other").await);
    let mut reader = rig.broker.log().reader(&TopicPartition::new("t", 0), Offset(0)).await.unwrap();
    rig.write(&one, 0, "k").await.unwrap();
    rig.write(&other, 0, "k").await.unwrap();
    rig.end(&other, true).await;
    assert!(tokio::time::timeout(Duration::ZERO, reader.fetch()).await.is_err());
    for timestamp_ms in [0, i64::MAX] {
        let start = rig.broker.log().offset_at(&TopicPartition::new("t", 0), timestamp_ms).await;
        assert_eq!(start, Ok(Offset(0)), "a sink would start inside the open transaction");
    }
    rig.end(&one, false).await;
    let (mut read, mut next) = (Vec::new(), Offset(0));
    while next < Offset(4) {
        let fetched = reader.fetch().await.unwrap();
        read.extend(batches(&fetched.batches).map(|batch| batch.unwrap().header.base_offset));
        next = fetched.next;
    }
    assert_eq!(read, [Offset(1)]);
}

#[tokio::test]
async fn deleting_records_moves_the_stable_offset_and_takes_the_lists_of_aborts_along() {
    let rig = Rig::plain().await;
    let claim = rig.init("a").await;
    let trim = |start| rig.broker.commit(vec![CatalogOp::Trim { partition: rig.partition.id(), start }.into()]);
    rig.write(&claim, 0, "k").await.unwrap();
    rig.write(&claim, 1, "k").await.unwrap();
    trim(Offset(1)).await.unwrap();
    assert_eq!(rig.stable(), 1);
    rig.end(&claim, false).await;
    let chunk = rig.broker.read(&rig.partition, Offset(1), 0, Isolation::Committed).await.unwrap();
    assert_eq!((chunk.next, chunk.committed().len()), (Offset(2), 0));
    trim(Offset(3)).await.unwrap();
    until(|| !rig.disk.state().files().iter().any(|path| path.starts_with("/data/topics"))).await;
    assert_eq!(rig.write(&claim, 1, "k").await, Ok(1));
}

#[tokio::test]
async fn compaction_drops_aborted_records_and_then_their_marker_and_stops_at_an_open_transaction() {
    let mut settings = Settings::default();
    (settings.topics.min_cleanable_dirty_ratio, settings.topics.delete_retention_ms) = (0.0, 1000);
    settings.topics.min_compaction_lag_ms = 1000;
    let rig = Rig::new(Retention::Compact, settings).await;
    let (claim, open) = (rig.init("a").await, rig.init("open").await);
    for (sequence, key, is_commit) in [(0, "k", true), (1, "k", false), (2, "j", false)] {
        rig.write(&claim, sequence, key).await.unwrap();
        rig.end(&claim, is_commit).await;
    }
    rig.write(&open, 0, "k").await.unwrap();
    rig.write(&open, 1, "k").await.unwrap();
    rig.write(&open, 2, "i").await.unwrap();
    assert_eq!(rig.layout(), "0 1m 2 3m 4 5m 6 7 8");
    // The producer's last batch stays, and so does the marker of every transaction that has a batch.
    rig.after(Duration::from_secs(1), || rig.layout() == "0 1m 3m 4e 5m 6 7 8").await;
    rig.after(Duration::from_secs(1), || rig.layout() == "0 1m 4e 5m 6 7 8").await;
    rig.end(&open, true).await;
    rig.after(Duration::ZERO, || rig.layout() == "1m 4e 5m 7 8 9m").await;
}

#[tokio::test]
async fn after_a_crash_a_transaction_without_records_commits_unless_it_may_be_an_aborted_one() {
    let rig = Rig::plain().await;
    let mut claims = Vec::new();
    for (id, earlier) in [("first", None), ("after a commit", Some(true)), ("after an abort", Some(false))] {
        let claim = rig.init(id).await;
        if let Some(is_commit) = earlier {
            rig.write(&claim, 0, "k").await.unwrap();
            rig.end(&claim, is_commit).await;
        }
        claims.push(claim);
    }
    for claim in &claims {
        rig.broker.transactions().add(claim.clone(), std::slice::from_ref(&rig.partition)).await.unwrap();
    }
    let Rig { broker, disk, clock, .. } = rig;
    let steps = disk.state().steps;
    disk.state().fault = Some((steps, Fault::Crash));
    drop(broker);
    disk.state().fault = None;
    disk.state().cut_power();

    let broker = Broker::open_with(Path::new(DATA_DIR), Arc::new(disk), clock, Settings::default()).unwrap();
    assert_eq!(broker.transactions().describe("first").unwrap().state, TransactionState::Empty);
    let refused = Err(ProducerError::InvalidState("the producer has no open transaction"));
    for (claim, expected) in claims.into_iter().zip([Ok(()), Ok(()), refused]) {
        assert_eq!(broker.transactions().end(claim, true).await, expected);
    }
}

#[tokio::test]
async fn no_producer_commits_after_a_repair_that_may_have_dropped_its_records() {
    let rig = Rig::plain().await;
    let [unused, open, done] = [rig.init("unused").await, rig.init("open").await, rig.init("done").await];
    rig.write(&open, 0, "k").await.unwrap();
    rig.write(&done, 0, "k").await.unwrap();
    rig.end(&done, true).await;
    rig.broker.0.store.transactions.lock().apply(Change::UseIds(1 << 40), 0);
    for claim in [unused, open, done] {
        assert_eq!(rig.broker.transactions().end(claim, true).await, Err(ProducerError::Fenced));
    }
}
