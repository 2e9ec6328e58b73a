//! The handle through which the rest of the program uses the broker.

use std::path::Path;
use std::sync::Arc;

use acequia_log::{Log, TopicSpec, check_topic_name};
use acequia_sdk::{Error, TopicId, TopicPartition};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::catalog::Topic;
use crate::catalog_op::CatalogOp;
use crate::config::declared_by;
use crate::disk::{Disk, SystemDisk};
use crate::embedded::{EmbeddedLog, Fences};
use crate::error::{Result, StorageError};
use crate::op::{Commit, Op};
use crate::partition::Partition;
use crate::queue::Queue;
use crate::settings::{Clock, Settings, SystemClock};
use crate::store::{Activity, Store};
use crate::threads::Threads;
use crate::{PARTITIONS_MAX, TOTAL_PARTITIONS_MAX, membership, writer};

/// An open data directory. Clones share it, and dropping the last one closes it.
#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub store: Arc<Store>,
    pub queue: Arc<Queue>,
    pub fences: Fences,
    pub admin_turn: tokio::sync::Mutex<()>,
    cluster_id: String,
    threads: Mutex<Option<Threads>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// Empty when all is well.
    pub problems: Vec<Error>,
}

impl Broker {
    /// Creates the directory if need be, locks it, and recovers what it holds. It blocks meanwhile.
    pub fn open(dir: &Path) -> acequia_sdk::Result<Self> {
        Self::open_with(dir, Arc::new(SystemDisk), Arc::new(SystemClock), Settings::default())
    }

    pub fn open_with(
        dir: &Path,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        settings: Settings,
    ) -> acequia_sdk::Result<Self> {
        let recovered = writer::recover(dir, disk, clock, settings)?;
        let (store, queue) = (recovered.store.clone(), Arc::new(Queue::new()));
        let threads = Mutex::new(Some(Threads::start(recovered, queue.clone())?));
        let cluster_id = URL_SAFE_NO_PAD.encode(store.cluster_id);
        Ok(Self(Arc::new(Shared {
            store,
            queue,
            fences: Fences::default(),
            admin_turn: ().into(),
            cluster_id,
            threads,
        })))
    }

    pub fn log(&self) -> Arc<dyn Log> {
        self.groups().note_worker();
        Arc::new(EmbeddedLog(self.clone()))
    }

    /// Finishes the queued commits, writes a checkpoint and releases the directory. It gives the fatal error, if
    /// there was one.
    pub async fn close(&self) -> acequia_sdk::Result<()> {
        let broker = self.clone();
        // The lock is held throughout, so that a second caller also returns only once the directory is free.
        self.blocking(move |store| {
            *broker.0.threads.lock() = None;
            store.check_not_failed()
        })
        .await
        .map_err(Error::from)
    }

    /// Waits for a fatal storage error. The broker does nothing after one, and the process should exit.
    pub async fn failed(&self) -> Error {
        self.0.store.stop_reason(StorageError::is_fatal).await.into()
    }

    pub fn health(&self) -> Health {
        let store = &self.0.store;
        let mut problems = store.problems.lock().clone();
        let headroom = store.headroom();
        if headroom.free_bytes < headroom.reserve_bytes {
            problems.insert(Activity::Append, StorageError::DiskFull);
        }
        if let Err(error) = store.chores.check_pace(store.clock.now_ms()) {
            problems.entry(Activity::Clean).or_insert(error);
        }
        let problems = problems.into_iter().map(|(activity, error)| activity.describe(error));
        Health { problems: store.check_running().err().map(Error::from).into_iter().chain(problems).collect() }
    }

    pub fn settings(&self) -> &Settings {
        &self.0.store.settings
    }

    /// In Kafka's form: 22 characters of URL-safe base64.
    pub fn cluster_id(&self) -> &str {
        &self.0.cluster_id
    }

    /// In order of name.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.0.store.topics()
    }

    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.0.store.topic(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.0.store.catalog.read().by_id.get(&id).cloned()
    }

    pub fn partition(&self, name: &TopicPartition) -> Result<Arc<Partition>> {
        Ok(self.0.store.locate(name)?.1)
    }

    /// Creates the topic unless it exists. An existing one takes the settings that are not at their defaults, and
    /// the partition count only if a client made it and it is still empty.
    pub async fn ensure_topic(&self, spec: &TopicSpec) -> Result<Arc<Topic>> {
        check_topic_name(&spec.name).map_err(StorageError::InvalidTopic)?;
        check_not_internal(&spec.name)?;
        if !(1..=PARTITIONS_MAX).contains(&spec.partitions) {
            return Err(StorageError::InvalidPartitions(spec.partitions));
        }
        let total = self.0.store.catalog.read().partition_count + spec.partitions as usize;
        if total > TOTAL_PARTITIONS_MAX && self.topic(&spec.name).is_none() {
            return Err(StorageError::TooManyPartitions);
        }
        self.ensure_any_topic(spec).await
    }

    pub(crate) async fn ensure_any_topic(&self, spec: &TopicSpec) -> Result<Arc<Topic>> {
        self.0.store.check_running()?;
        if let Some(topic) = self.topic(&spec.name).filter(|topic| topic.follows(&declared_by(spec))) {
            return Ok(topic);
        }
        self.commit(vec![CatalogOp::ensure(TopicId(Uuid::new_v4()), spec).into()]).await?;
        self.topic(&spec.name).ok_or(StorageError::Deleted)
    }

    /// With no ops, it waits for the commits before it and costs no sync.
    pub(crate) async fn commit(&self, ops: Vec<Op>) -> Result<()> {
        self.0.queue.submit(Commit::of(ops)).await?.await.map(drop)
    }

    /// Waits for an event, unless the broker stops first.
    pub(crate) async fn wait_for(&self, event: impl Future) -> Result<()> {
        tokio::select! {
            biased;
            _ = event => Ok(()),
            reason = self.0.store.stop_reason(|_| true) => Err(reason),
        }
    }

    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.store.clone();
        let done = tokio::task::spawn_blocking(move || work(&store)).await;
        done.map_err(|error| StorageError::Unavailable(format!("a storage task did not finish: {error}")))?
    }
}

pub(crate) fn check_not_internal(topic: &str) -> Result<()> {
    if topic == membership::TOPIC {
        return Err(StorageError::InvalidTopic(format!("`{topic}` is the broker's own topic; use another name")));
    }
    Ok(())
}
