//! A data directory with one topic of small segments, and ways to fill, read and damage it.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use acequia_broker::{Broker, Claim, Isolation, RepairMode, Session, repair};
use acequia_log::TopicSpec;
use acequia_log::batch::{BatchWriter, Compression, Header, batches};
use acequia_sdk::Offset;
use tempfile::TempDir;

pub struct Site(TempDir);

impl Site {
    pub async fn open() -> (Self, Broker) {
        let site = Self(TempDir::new().unwrap());
        let broker = Broker::open(site.path()).unwrap();
        broker.ensure_topic(&TopicSpec { segment_bytes: Some(600), ..TopicSpec::new("t") }).await.unwrap();
        (site, broker)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// What `kill -9` would leave now.
    pub fn image(&self) -> Self {
        let image = Self(TempDir::new().unwrap());
        for (path, bytes) in contents(self.path()) {
            let copy = image.path().join(path.strip_prefix(self.path()).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::write(copy, bytes)).unwrap();
        }
        image
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        contents(self.path()).into_keys().filter(|path| path.extension().is_some_and(|e| e == extension)).collect()
    }

    pub fn kept(&self) -> Vec<Vec<u8>> {
        contents(&self.path().join("damaged")).into_values().collect()
    }

    /// Checks that a trial changes nothing and foretells the repair, and that nothing is left to repair after it.
    pub fn repair(&self) -> Vec<String> {
        let before = contents(self.path());
        let findings = repair(self.path(), RepairMode::Trial).unwrap().findings;
        assert!(contents(self.path()) == before, "the trial has changed a file");
        assert_eq!(repair(self.path(), RepairMode::Apply).unwrap().findings, findings);
        assert_eq!(repair(self.path(), RepairMode::Trial).unwrap().findings, [""; 0]);
        findings
    }
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.into(), fs::read(path).unwrap())].into(),
    }
}

/// Gives the file's new content.
pub fn flip(file: &Path, at: usize) -> Vec<u8> {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 1;
    fs::write(file, &bytes).unwrap();
    bytes
}

pub fn flip_in(file: &Path, text: &str) -> Vec<u8> {
    flip(file, memchr::memmem::find(&fs::read(file).unwrap(), text.as_bytes()).unwrap())
}

fn batch(number: i64) -> Vec<u8> {
    let mut writer = BatchWriter::default();
    writer.push(0, None, Some(format!("value {number}").as_bytes()));
    writer.seal(Compression::None)
}

/// Commits each number by itself, and gives the last one's offset.
pub async fn append(broker: &Broker, numbers: Range<i64>) -> i64 {
    let (partition, mut offset) = (broker.topic("t").unwrap().partitions[0].clone(), -1);
    for number in numbers {
        offset = broker.append(vec![(partition.clone(), batch(number))]).await.unwrap().await.unwrap()[0].0;
    }
    offset
}

/// Every transaction has the same producer id, so that a lost marker would merge two of them.
pub async fn transact(broker: &Broker, numbers: Range<i64>, is_commit: bool) {
    let (partitions, session) = (broker.topic("t").unwrap().partitions.clone(), Session::new(1));
    let producer = broker.transactions().init("id", 600_000, None).await.unwrap();
    let claim = Claim { transactional_id: "id".into(), producer, session: session.clone() };
    broker.transactions().add(claim.clone(), &partitions).await.unwrap();
    for (number, base_sequence) in numbers.zip(0..) {
        let (mut batch, producer_id, producer_epoch) = (batch(number), producer.id, producer.epoch);
        let header = Header::parse(&batch).unwrap();
        Header { flags: Header::TRANSACTIONAL, producer_id, producer_epoch, base_sequence, ..header }.write(&mut batch);
        let producing = broker.produce(session.clone(), vec![(partitions[0].clone(), batch)]).await.unwrap();
        producing.outcome().await.unwrap().remove(0).unwrap();
    }
    broker.transactions().end(claim, is_commit).await.unwrap();
}

/// The offsets and values that a `read_committed` client gets, and the partition's end. Like such a client, it takes
/// an aborted transaction to last until a marker in the records ends it.
pub async fn committed(broker: &Broker) -> (Vec<(i64, String)>, i64) {
    let partition = broker.topic("t").unwrap().partitions[0].clone();
    let (mut records, mut next, mut is_aborted) = (Vec::new(), Offset(0), false);
    while next < partition.bounds().end {
        let chunk = broker.read(&partition, next, 1 << 20, Isolation::Committed).await.unwrap();
        for batch in batches(&chunk.batches).map(Result::unwrap) {
            let offset = batch.header.base_offset;
            is_aborted |= chunk.aborts.list().iter().any(|aborted| (aborted.first..aborted.marker).contains(&offset));
            if batch.header.has(Header::CONTROL) {
                is_aborted = false;
            } else if !(is_aborted && batch.header.has(Header::TRANSACTIONAL)) {
                for record in batch.records(&mut Vec::new(), 1 << 20).unwrap().map(Result::unwrap) {
                    records.push((record.offset.0, String::from_utf8(record.value.unwrap().into()).unwrap()));
                }
            }
        }
        assert!(chunk.next > next, "the read is stuck at {next}");
        next = chunk.next;
    }
    (records, next.0)
}
