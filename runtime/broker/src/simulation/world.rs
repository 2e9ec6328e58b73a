//! A seeded workload that drives the real writer, checkpoints, recovery and cleaner, all on one thread.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::batch::{BatchWriter, Compression};
use acequia_log::{GroupOffset, Hold, Retention, TopicSelector, TopicSpec};
use acequia_sdk::{Offset, TopicId, TopicPartition};
use fastrand::Rng;
use uuid::Uuid;

use super::disk::MemoryDisk;
use super::model::{GROUP, Model, Record, UNHELD};
use super::{DATA_DIR, ManualClock};
use crate::catalog_op::CatalogOp;
use crate::cleaner::Cleaner;
use crate::error::{Result, StorageError};
use crate::membership::{self, Driver, GroupSettings};
use crate::op::{Commit, Op};
use crate::writer::{self, Recovered};
use crate::{Clock, Settings, TopicConfig};

const PARTITIONS: [(&str, i32); 4] = [("events", 0), ("events", 1), (UNHELD, 0), ("table", 0)];
const LIFETIME: Duration = Duration::from_secs(10);

pub struct World {
    pub disk: MemoryDisk,
    pub random: Rng,
    clock: Arc<ManualClock>,
    /// What has been acknowledged or seen.
    pub model: Model,
    /// The same with a group of unknown outcome, until a restart shows which it is.
    pub maybe: Option<Model>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let logs = PARTITIONS.map(|(topic, index)| (TopicPartition::new(topic, index), Vec::new())).into();
        let model = Model { logs, ..Model::default() };
        Self { disk: MemoryDisk::new(seed), random: Rng::with_seed(seed), clock: Arc::default(), model, maybe: None }
    }

    /// Starts a process, and checks that it has all that it should and nothing else.
    pub fn start(&mut self) -> acequia_sdk::Result<Recovered> {
        let settings = Settings {
            topics: TopicConfig {
                retention_ms: LIFETIME.as_millis() as i64,
                delete_retention_ms: LIFETIME.as_millis() as i64,
                segment_bytes: 400,
                ..TopicConfig::built_in()
            },
            retention_interval: Duration::ZERO,
            index_interval_bytes: 100,
            open_files_max: 4,
            bypass_min_bytes: 180,
            compaction_keys_max: 4,
            ..Settings::default()
        };
        let process = writer::recover(Path::new(DATA_DIR), Arc::new(self.disk.clone()), self.clock.clone(), settings)?;
        let consumed = process.store.group_offsets(GROUP)?;
        let maybe = self.maybe.take();
        if let Some(maybe) = maybe.filter(|maybe| maybe.has_same_ends(&process.store) && maybe.consumed == consumed) {
            self.model = maybe;
        }
        self.model.compare(&process.store)?;
        Ok(process)
    }

    /// Runs one process until it is killed, or until its first fatal error.
    pub fn run(&mut self, actions: usize) -> acequia_sdk::Result<()> {
        let mut process = self.start()?;
        process.writer.commit(vec![Commit::of(set_up())]).remove(0)?;
        let store = process.store.clone();
        let mut cleaner = Cleaner::new(&store);
        for action in 1..=actions {
            let outcome = match (action % 6, self.random.u8(..4)) {
                (0, _) => {
                    self.clock.advance(LIFETIME);
                    cleaner.round(&mut |commit| process.writer.commit(vec![commit]).remove(0).map(drop))
                }
                (_, 0) => match &process.draft {
                    Some(draft) => draft.finish(&store).map(|()| process.draft = None),
                    None => {
                        process.draft = Some(process.writer.begin_checkpoint());
                        Ok(())
                    }
                },
                _ => self.commit_group(&mut process),
            };
            assert!(self.model.has_same_ends(&store), "records are readable before they are acknowledged");
            outcome.or_else(|error| if error == StorageError::DiskFull { Ok(()) } else { Err(error) })?;
        }
        Ok(self.model.compare(&store)?)
    }

    /// Makes one more commit, which the next start may or may not find.
    pub fn commit_expendable(&mut self) {
        let mut process = self.start().unwrap();
        let before = self.model.clone();
        self.commit_group(&mut process).unwrap();
        self.maybe = Some(std::mem::replace(&mut self.model, before));
    }

    fn commit_group(&mut self, process: &mut Recovered) -> Result<()> {
        let (mut after, mut group, mut expected) = (self.model.clone(), Vec::new(), Vec::new());
        for _ in 0..self.random.u8(1..=2) {
            let (mut ops, mut offsets) = (Vec::new(), Vec::new());
            for _ in 0..self.random.u8(1..=2) {
                // The compacted topic is the last, and gets half of the batches.
                let (topic, index) = PARTITIONS[self.random.usize(..6).min(3)];
                let name = TopicPartition::new(topic, index);
                offsets.push(after.end(&name));
                ops.push(Op::append(
                    process.store.locate(&name)?.1.id(),
                    self.batch(after.logs.get_mut(&name).unwrap()),
                ));
            }
            group.push(Commit::of(ops));
            expected.push(Ok(offsets));
        }
        if self.random.u8(..3) == 0 {
            for name in self.model.logs.keys() {
                let next = Offset(self.model.end(name).0 * 3 / 4);
                after.consumed.insert(name.clone(), GroupOffset { next, metadata: String::new() });
            }
            let topic_ids = process.store.topics().iter().map(|topic| (topic.name.clone(), topic.id)).collect();
            let writes = Driver::with(&process.store, |coordinator, now| {
                coordinator.commit_for_sink(GROUP, after.consumed.clone(), &topic_ids, now);
                coordinator.take_writes()
            });
            group.extend(writes.iter().map(|write| write.commit(&process.store)));
        }
        let outcomes = process.writer.commit(group);
        match &outcomes[0] {
            Ok(_) => self.model = after,
            Err(error) if error.is_fatal() => self.maybe = Some(after),
            Err(_) => {}
        }
        outcomes[0].clone()?;
        assert_eq!(outcomes[..expected.len()], expected);
        Ok(())
    }

    fn batch(&mut self, log: &mut Vec<(Record, i64)>) -> Vec<u8> {
        let (mut batch, now_ms) = (BatchWriter::default(), self.clock.now_ms());
        for _ in 0..self.random.u8(1..=3) {
            let record = Record {
                timestamp_ms: now_ms + self.random.i64(0..20_000),
                key: self.random.u8(..12),
                value: (self.random.u8(..3) > 0).then(|| vec![self.random.u8(..); self.random.usize(..40)]),
            };
            batch.push(record.timestamp_ms, Some(&[record.key]), record.value.as_deref());
            log.push((record, now_ms));
        }
        batch.seal(Compression::None)
    }
}

fn set_up() -> Vec<Op> {
    let specs = [
        TopicSpec { partitions: 2, ..TopicSpec::new("events") },
        TopicSpec::new(UNHELD),
        TopicSpec { retention: Retention::Compact, ..TopicSpec::new("table") },
        TopicSpec { partitions: 1, segment_bytes: None, ..membership::spec(&GroupSettings::default()) },
    ];
    let topics = TopicSelector { names: vec!["events".into(), "table".into()], ..TopicSelector::default() };
    let hold = CatalogOp::SetHolds {
        owner: GROUP.into(),
        holds: vec![Hold { group: GROUP.into(), topics, max_bytes: None }.into()],
    };
    let topics = (1..).zip(specs).map(|(id, spec)| CatalogOp::ensure(TopicId(Uuid::from_u128(id)), &spec));
    topics.chain([hold]).map(Op::from).collect()
}
