//! The broker on a real file system: its data directory, restarts, and reads of real files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use acequia_broker::{Broker, Isolation, StorageError};
use acequia_log::batch::{BatchWriter, Compression, batches};
use acequia_log::{GroupOffset, Subscription, TopicSelector, TopicSpec};
use acequia_sdk::{Offset, TopicPartition};
use tempfile::TempDir;

fn refusal(dir: &Path) -> String {
    Broker::open(dir).err().expect("the directory is refused").to_string()
}

/// Appends one single-record batch for each size, and gives their stored sizes.
async fn fill(broker: &Broker, sizes: &[usize]) -> Vec<usize> {
    let topic = broker.ensure_topic(&TopicSpec::new("t")).await.unwrap();
    let sealed = sizes.iter().map(|size| {
        let mut batch = BatchWriter::default();
        batch.push(0, None, Some(&vec![7; *size]));
        (topic.partitions[0].clone(), batch.seal(Compression::None))
    });
    let sealed: Vec<_> = sealed.collect();
    let stored = sealed.iter().map(|(_, batch)| batch.len()).collect();
    broker.append(sealed).await.unwrap().await.unwrap();
    stored
}

fn first_segment(dir: &Path, broker: &Broker) -> PathBuf {
    dir.join(format!("topics/{}/0-00000000000000000000-0.log", broker.topic("t").unwrap().id.0))
}

#[tokio::test]
async fn a_directory_in_use_names_its_holder_and_is_free_after_close() {
    let dir = TempDir::new().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    fill(&broker, &[10]).await;
    assert!(refusal(dir.path()).contains(&format!("is in use by process {}; stop", std::process::id())));

    broker.close().await.unwrap();
    fs::write(dir.path().join("secret.key"), "key").unwrap();
    let reopened = Broker::open(dir.path()).unwrap();
    assert_eq!(reopened.cluster_id(), broker.cluster_id());
    assert_eq!(reopened.topic("t").unwrap().id, broker.topic("t").unwrap().id);
    assert_eq!(reopened.topic("t").unwrap().partitions[0].bounds().end, Offset(1));
    assert_eq!(broker.ensure_topic(&TopicSpec::new("late")).await.err(), Some(StorageError::Closed));
}

#[test]
fn a_foreign_folder_and_an_unknown_format_are_refused_untouched() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    fs::write(dir.path().join("checkpoint"), "mine").unwrap();
    assert!(refusal(dir.path()).contains("holds `checkpoint` and is not an Acequia data directory"));
    assert!(refusal(&dir.path().join("checkpoint")).contains("name a writable folder"));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);

    fs::remove_file(dir.path().join("checkpoint")).unwrap();
    drop(Broker::open(dir.path()).unwrap());
    fs::write(dir.path().join("format"), "acequia data format 2\n").unwrap();
    assert!(refusal(dir.path()).contains("has format 2, and this version of Acequia reads format 1"));
}

#[tokio::test]
async fn a_read_gives_as_many_whole_batches_as_fit_and_always_the_first() {
    let dir = TempDir::new().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let sizes: Vec<_> =
        (0..1500).map(|_| if random.u8(..4) == 0 { random.usize(..40_000) } else { random.usize(..100) }).collect();
    let stored = fill(&broker, &sizes).await;
    let partition = broker.partition(&TopicPartition::new("t", 0)).unwrap();
    for _ in 0..300 {
        let (from, max_bytes) = (random.usize(..sizes.len()), random.usize(..100_000));
        let totals = stored[from..].iter().scan(0, |total, size| Some(std::mem::replace(total, *total + size) + size));
        let count = totals.take_while(|total| *total <= max_bytes).count().max(1);
        let chunk = broker.read(&partition, Offset(from as i64), max_bytes, Isolation::Uncommitted).await.unwrap();
        let read = batches(&chunk.batches).map(|batch| batch.unwrap().header);
        let read: Vec<_> = read.map(|header| (header.base_offset.0 as usize, header.leader_epoch)).collect();
        assert_eq!(read, (from..from + count).map(|offset| (offset, 0)).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_damaged_batch_is_named_and_its_neighbours_stay_readable() {
    let dir = TempDir::new().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    fill(&broker, &[1000; 3]).await;
    let (path, partition) = (first_segment(dir.path(), &broker), broker.topic("t").unwrap().partitions[0].clone());
    let mut content = fs::read(&path).unwrap();
    content[1500] ^= 1;
    fs::write(&path, &content).unwrap();

    assert_eq!(broker.read(&partition, Offset(0), 1 << 20, Isolation::Uncommitted).await.unwrap().next, Offset(1));
    let error = broker.read(&partition, Offset(1), 1 << 20, Isolation::Uncommitted).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("t partition 0 at offset 1: {} is damaged", path.display())), "{error}");
    assert_eq!(broker.read(&partition, Offset(2), 1 << 20, Isolation::Uncommitted).await.unwrap().next, Offset(3));
    assert_eq!(broker.health().problems.len(), 1);

    fs::write(&path, &content[..1200]).unwrap();
    assert_eq!(broker.read(&partition, Offset(0), 1 << 20, Isolation::Uncommitted).await.unwrap().next, Offset(1));
    assert!(matches!(
        broker.read(&partition, Offset(2), 1 << 20, Isolation::Uncommitted).await,
        Err(StorageError::Damaged(_))
    ));
}

#[tokio::test]
async fn group_offsets_are_kafka_records_in_kafkas_partition() {
    let dir = TempDir::new().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    let (group, topics) = ("test-group".into(), TopicSelector::default());
    let subscription = Subscription { group, topics, member_index: 0, member_count: 1 };
    let offsets =
        BTreeMap::from([(TopicPartition::new("t", 2), GroupOffset { next: Offset(9), metadata: "m".into() })]);
    broker.log().subscribe(subscription).await.unwrap().commit(offsets).await.unwrap();

    let partition = broker.partition(&TopicPartition::new("__consumer_offsets", 12)).unwrap();
    let (chunk, mut scratch) =
        (broker.read(&partition, Offset(0), 0, Isolation::Uncommitted).await.unwrap(), Vec::new());
    let batch = batches(&chunk.batches).next().unwrap().unwrap();
    let record = batch.records(&mut scratch, 1000).unwrap().next().unwrap().unwrap();
    assert_eq!(record.key.unwrap(), b"\0\x01\0\x0atest-group\0\x01t\0\0\0\x02");
    let value = [b"\0\x03\0\0\0\0\0\0\0\x09\xff\xff\xff\xff\0\x01m".as_slice(), &record.timestamp_ms.to_be_bytes()];
    assert_eq!(record.value.unwrap(), value.concat());
}
