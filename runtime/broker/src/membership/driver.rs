//! Gives the coordinator its clock and its disk: loads it, queues its writes, and runs its timers.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::batch::{BatchWriter, Compression, RecordBatch, batches};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::coordinator::{Coordinator, Summaries, Ticket, Write};
use super::record::partition_of;
use super::{GroupError, Now};
use crate::error::{Result, StorageError};
use crate::op::{Commit, Op};
use crate::partition::Partition;
use crate::queue::{Appending, Queue};
use crate::store::{Activity, Store};

pub(crate) const TOPIC: &str = "__consumer_offsets";

/// Completes when a write is durable, and the coordinator knows.
pub(super) type Receipt = oneshot::Receiver<Result<()>>;

#[derive(Default)]
pub(crate) struct Driver {
    state: Mutex<State>,
    /// Wakes the thread, for a write or an earlier deadline.
    bell: Notify,
}

#[derive(Default)]
struct State {
    coordinator: Coordinator,
    /// In the order of the queue.
    queued: VecDeque<Queued>,
    /// The version of the holds that the coordinator knows.
    holds_version: Option<u64>,
    /// The partitions that did not load. Their groups are not served, rather than served with old offsets.
    damage: BTreeMap<i32, StorageError>,
}

struct Queued {
    ticket: Ticket,
    appending: Result<Appending>,
    done: oneshot::Sender<Result<()>>,
}

impl Driver {
    /// Reads the whole topic, which compaction keeps short. Nothing may be appended meanwhile.
    pub fn load(store: &Store) -> Result<()> {
        let mut damage = BTreeMap::new();
        let (coordinator, summaries) = loop {
            match read_topic(store, &damage) {
                Ok(loaded) => break loaded,
                Err((index, error @ StorageError::Damaged(_))) => {
                    store.report(Activity::Groups, Err(error.clone()));
                    damage.insert(index, error);
                }
                Err((_, error)) => return Err(error),
            }
        };
        *store.groups.state.lock() = State { coordinator, damage, ..State::default() };
        Self::with(store, |coordinator, now| {
            coordinator.resume(summaries, now);
            // The last process may have died between deleting a topic and writing the tombstones.
            coordinator.forget_topics(|topic| store.topic(topic).is_none());
        });
        Ok(())
    }

    /// The writer calls this for every batch that it has made durable, before it acknowledges the batch.
    pub fn observe(&self, partition: &Partition, batch: &[u8]) {
        if *partition.name.topic == *TOPIC {
            let batch = batches(batch).next().and_then(Result::ok).expect("an append is one whole batch");
            let coordinator = &mut self.state.lock().coordinator;
            let applied = coordinator.apply(partition.name.partition, batch, &mut Summaries::new());
            applied.expect("only the broker writes to this topic");
        }
    }

    /// Fails if the group's records did not load.
    pub fn check(store: &Store, group: &str) -> Result<()> {
        let state = store.groups.state.lock();
        let partition = (!state.damage.is_empty()).then(|| home(store, group).name.partition);
        partition.and_then(|index| state.damage.get(&index)).cloned().map_or(Ok(()), Err)
    }

    /// For whatever writes nothing.
    pub(crate) fn with<T>(store: &Store, work: impl FnOnce(&mut Coordinator, Now) -> T) -> T {
        store.groups.state.lock().enter(store, work)
    }

    /// Queues what `work` has to write, before anything else is decided. The topic must exist by then.
    ///
    /// The writes do not wait for room in the queue, which would change their order. The coordinator bounds them.
    pub(super) fn change<T>(
        store: &Store,
        queue: &Queue,
        work: impl FnOnce(&mut Coordinator, Now) -> T,
    ) -> (T, Vec<Receipt>) {
        let mut state = store.groups.state.lock();
        let outcome = state.enter(store, work);
        let receipts = state.coordinator.take_writes().into_iter().map(|write| {
            let (done, receipt) = oneshot::channel();
            let appending = queue.push(write.commit(store), None);
            state.queued.push_back(Queued { ticket: write.ticket, appending, done });
            store.groups.bell.notify_one();
            receipt
        });
        (outcome, receipts.collect())
    }

    /// The thread's work, until the broker stops. With no write and no deadline, it sleeps for good.
    pub fn run(store: &Store, queue: &Queue) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.expect("a runtime without I/O needs nothing from the system").block_on(Self::serve(store, queue));
    }

    async fn serve(store: &Store, queue: &Queue) {
        let driver = &store.groups;
        let mut oldest = None::<Queued>;
        while store.check_running().is_ok() {
            let (wait_ms, _) = Self::change(store, queue, |coordinator, now| {
                coordinator.handle_timeout(now);
                coordinator.wake_ms().map(|wake_ms| (wake_ms - now.steady_ms).max(0).unsigned_abs())
            });
            oldest = oldest.or_else(|| driver.state.lock().queued.pop_front());
            tokio::select! {
                biased;
                Some(outcome) = async { Some(oldest.as_mut()?.outcome().await) } => {
                    let Queued { ticket, done, .. } = oldest.take().expect("its outcome has come");
                    let written = outcome.clone().map_err(GroupError::from);
                    Self::change(store, queue, |coordinator, now| coordinator.handle_written(&ticket, written, now));
                    // Whoever asked is free to stop listening.
                    done.send(outcome).ok();
                }
                () = driver.bell.notified() => {}
                () = tokio::time::sleep(Duration::from_millis(wait_ms.unwrap_or(0))), if wait_ms.is_some() => {}
                _ = store.stop_reason(|_| true) => {}
            }
        }
    }
}

impl State {
    fn enter<T>(&mut self, store: &Store, work: impl FnOnce(&mut Coordinator, Now) -> T) -> T {
        let now = Now { steady_ms: store.clock.steady_ms(), wall_ms: store.clock.now_ms() };
        let armed_ms = self.coordinator.wake_ms().unwrap_or(i64::MAX);
        let catalog = store.catalog.read();
        if self.holds_version.replace(catalog.holds_version) != Some(catalog.holds_version) {
            self.coordinator.set_held(catalog.holds.values().flatten().map(|hold| hold.group.clone()).collect(), now);
        }
        drop(catalog);
        let outcome = work(&mut self.coordinator, now);
        if self.coordinator.wake_ms().is_some_and(|wake_ms| wake_ms < armed_ms) {
            store.groups.bell.notify_one();
        }
        outcome
    }
}

impl Queued {
    async fn outcome(&mut self) -> Result<()> {
        self.appending.as_mut().map_err(|error| error.clone())?.await.map(drop)
    }
}

impl Write {
    pub(super) fn batch(&self, timestamp_ms: i64) -> BatchWriter {
        let mut batch = BatchWriter::default();
        self.records.iter().for_each(|record| record.write(&self.ticket.group, timestamp_ms, &mut batch));
        batch
    }

    pub(crate) fn commit(&self, store: &Store) -> Commit {
        let batch = self.batch(store.clock.now_ms()).seal(Compression::None);
        Commit::of(vec![Op::append(home(store, &self.ticket.group).id(), batch)])
    }
}

/// Storage reports the cause, in the log and in its health.
impl From<StorageError> for GroupError {
    fn from(_: StorageError) -> Self {
        Self::CoordinatorNotAvailable
    }
}

pub(super) fn home(store: &Store, group: &str) -> Arc<Partition> {
    let topic = store.topic(TOPIC).expect("the topic is created before any group, and never deleted");
    topic.partitions[partition_of(group, topic.partitions.len())].clone()
}

/// An error comes with the index of its partition.
fn read_topic(
    store: &Store,
    skipped: &BTreeMap<i32, StorageError>,
) -> Result<(Coordinator, Summaries), (i32, StorageError)> {
    let (mut coordinator, mut summaries) = (Coordinator::new(store.settings.groups.clone()), Summaries::new());
    let partitions = store.topic(TOPIC).map(|topic| topic.partitions.clone()).unwrap_or_default();
    for partition in partitions.iter().filter(|partition| !skipped.contains_key(&partition.name.partition)) {
        let index = partition.name.partition;
        let apply = |batch: RecordBatch| match coordinator.apply(index, batch, &mut summaries) {
            Ok(()) => Ok(ControlFlow::Continue(())),
            Err(error) => {
                let (name, offset) = (&partition.name, batch.header.base_offset);
                Err(StorageError::Damaged(format!("{name} cannot be read at {offset}: {error}")))
            }
        };
        store.scan(partition, partition.bounds().start, apply).map_err(|error| (index, error))?;
    }
    Ok((coordinator, summaries))
}
