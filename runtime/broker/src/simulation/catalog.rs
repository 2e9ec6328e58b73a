//! Topics that are created, grown, configured, trimmed and deleted, with a fault at each I/O step in turn.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Arc;

use acequia_log::batch::{BatchWriter, Compression};
use acequia_sdk::{Offset, TopicId};
use fastrand::Rng;
use uuid::Uuid;

use super::disk::{Fault, MemoryDisk};
use super::faults::seeds;
use super::{DATA_DIR, ManualClock, model};
use crate::catalog_op::{CatalogOp, Scope};
use crate::cleaner::Cleaner;
use crate::error::{Result, StorageError};
use crate::op::{Commit, Op};
use crate::partition::PartitionId;
use crate::store::Store;
use crate::writer::{self, Recovered};
use crate::{Settings, TopicConfig};

/// Every topic by name.
type Model = BTreeMap<String, ModelTopic>;

#[derive(Clone, Debug, PartialEq)]
struct ModelTopic {
    id: TopicId,
    max_message_bytes: usize,
    /// Each partition's start, and the keys of its records from there on.
    partitions: Vec<(usize, Vec<u8>)>,
}

struct World {
    disk: MemoryDisk,
    random: Rng,
    model: Model,
    /// The same with a change of unknown outcome.
    maybe: Option<Model>,
}

impl World {
    fn new(seed: u64) -> Self {
        Self { disk: MemoryDisk::new(seed), random: Rng::with_seed(seed), model: Model::new(), maybe: None }
    }

    /// Runs one process, which begins and ends by comparing the broker with the model.
    fn run(&mut self, actions: usize) -> acequia_sdk::Result<Recovered> {
        let topics = TopicConfig { segment_bytes: 200, ..TopicConfig::built_in() };
        let settings = Settings { topics, index_interval_bytes: 50, open_files_max: 4, ..Settings::default() };
        let (disk, clock) = (Arc::new(self.disk.clone()), Arc::new(ManualClock::default()));
        let mut process = writer::recover(Path::new(DATA_DIR), disk, clock, settings)?;
        let store = process.store.clone();
        let found = observe(&store)?;
        if self.maybe.take().is_none_or(|maybe| maybe != found) {
            assert_eq!(found, self.model);
        }
        self.model = found;
        let mut cleaner = Cleaner::new(&store);
        for action in 1..=actions {
            let outcome = match (action % 9, process.draft.as_ref()) {
                (0, _) => cleaner.round(&mut |commit| process.writer.commit(vec![commit]).remove(0).map(drop)),
                (4, Some(draft)) => draft.finish(&store).map(|()| process.draft = None),
                (4, None) => {
                    process.draft = Some(process.writer.begin_checkpoint());
                    Ok(())
                }
                _ => self.change(&mut process),
            };
            outcome.or_else(|error| if error == StorageError::DiskFull { Ok(()) } else { Err(error) })?;
        }
        assert_eq!(observe(&store)?, self.model);
        Ok(process)
    }

    fn change(&mut self, process: &mut Recovered) -> Result<()> {
        let mut after = self.model.clone();
        let op = self.choose(&mut after);
        let outcome = process.writer.commit(vec![Commit::of(vec![op])]).remove(0);
        match &outcome {
            Ok(_) => self.model = after,
            Err(error) if error.is_fatal() => self.maybe = Some(after),
            Err(_) => {}
        }
        outcome.map(drop)
    }

    /// Gives an op, and makes its change to the model.
    fn choose(&mut self, model: &mut Model) -> Op {
        let (random, name) = (&mut self.random, ["a", "b"]);
        let name = name[random.usize(..2)];
        let Some(topic) = model.get_mut(name) else {
            let (id, partitions) = (TopicId(Uuid::from_u128(random.u128(..))), vec![Default::default()]);
            model.insert(name.into(), ModelTopic { id, max_message_bytes: 1, partitions });
            let overrides = [("max.message.bytes".into(), "1".into())].into();
            return CatalogOp::Create { id, name: name.into(), partitions: 1, overrides }.into();
        };
        let (id, index) = (topic.id, random.usize(..topic.partitions.len()));
        let (partition, (start, keys)) = (PartitionId { topic: id, index: index as i32 }, &mut topic.partitions[index]);
        match random.u8(..12) {
            0 => {
                model.remove(name);
                CatalogOp::Delete { id }.into()
            }
            1 => {
                topic.partitions.push(Default::default());
                CatalogOp::Grow { id, partitions: topic.partitions.len() as i32 }.into()
            }
            2 => {
                topic.max_message_bytes += 1;
                let edits = vec![("max.message.bytes".into(), Some(topic.max_message_bytes.to_string()))];
                CatalogOp::Configure { scope: Scope::Topic(id), edits }.into()
            }
            3..=5 => {
                *start += keys.drain(..random.usize(..=keys.len())).count();
                CatalogOp::Trim { partition, start: Offset(*start as i64) }.into()
            }
            _ => {
                let (mut batch, new) = (BatchWriter::default(), [(); 3].map(|()| random.u8(..)));
                new.iter().for_each(|key| batch.push(0, Some(&[*key]), None));
                keys.extend(new);
                Op::append(partition, batch.seal(Compression::None))
            }
        }
    }
}

fn observe(store: &Store) -> Result<Model> {
    let mut found = Model::new();
    for topic in store.topics() {
        let partitions = topic.partitions.iter().map(|partition| {
            let start = partition.bounds().start.0 as usize;
            let records = model::read_all(store, partition)?.split_off(&start);
            assert!(records.keys().copied().eq(start..partition.bounds().end.0 as usize));
            Ok((start, records.into_values().map(|record| record.key).collect()))
        });
        let (partitions, max_message_bytes) = (partitions.collect::<Result<_>>()?, topic.config.max_message_bytes);
        found.insert(topic.name.to_string(), ModelTopic { id: topic.id, max_message_bytes, partitions });
    }
    Ok(found)
}

fn workload(world: &mut World) -> acequia_sdk::Result<()> {
    [28, 20].into_iter().try_for_each(|actions| world.run(actions).map(drop))
}

fn survive(seed: u64, step: usize, fault: Fault, cuts_power: bool) {
    let mut world = World::new(seed);
    world.disk.state().fault = Some((step, fault));
    workload(&mut world).ok();
    if cuts_power {
        world.disk.state().cut_power();
    }
    world.disk.state().fault = None;
    world.run(0).unwrap();
    world.disk.state().cut_power();

    // The last action is a round of the cleaner, which leaves nothing of what was deleted.
    let store = world.run(9).unwrap().store;
    for id in store.files.topics().unwrap() {
        let topic = store.topics().into_iter().find(|topic| topic.id == id).expect("a deleted topic has no folder");
        for file in store.files.list(id).unwrap() {
            let contents = topic.partitions[file.partition.index as usize].contents.lock();
            assert!(contents.has(file) || file.base >= contents.end, "{file:?} is left over");
        }
    }
}

#[test]
fn changes_to_topics_are_whole_and_lasting_after_any_fault_at_any_step() {
    let faults = [(Fault::Crash, true), (Fault::Crash, false), (Fault::Io, false), (Fault::Full(5), true)];
    for (first_seed, (fault, cuts_power)) in (1..).zip(faults) {
        for seed in seeds(first_seed) {
            let mut rehearsal = World::new(seed);
            workload(&mut rehearsal).unwrap();
            let steps = rehearsal.disk.state().steps;
            for step in 0..steps {
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| survive(seed, step, fault, cuts_power))) {
                    eprintln!("with seed {seed} and {fault:?} at step {step}");
                    resume_unwind(panic);
                }
            }
        }
    }
}
