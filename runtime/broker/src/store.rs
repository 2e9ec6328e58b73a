//! The state that the broker's threads and its readers share.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_sdk::{TopicId, TopicPartition};
use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::watch;
use uuid::Uuid;

use crate::catalog::{Catalog, Topic};
use crate::cleaner::Chores;
use crate::disk::Space;
use crate::error::{Result, StorageError};
use crate::files::Files;
use crate::membership::Driver;
use crate::partition::Partition;
use crate::settings::{Clock, Settings};
use crate::transactions::{Coordinator, Timer};

pub(crate) struct Store {
    pub cluster_id: Uuid,
    pub files: Files,
    pub clock: Arc<dyn Clock>,
    pub settings: Settings,
    pub catalog: RwLock<Catalog>,
    pub topics_changed: watch::Sender<()>,
    /// Why the broker has stopped, once it has.
    pub stopped: watch::Sender<Option<StorageError>>,
    pub problems: Mutex<BTreeMap<Activity, StorageError>>,
    pub cleaner_bell: Bell,
    pub groups: Driver,
    /// Changed only by the writer.
    pub transactions: Mutex<Coordinator>,
    pub timer: Timer,
    pub chores: Chores,
}

/// What can go wrong without stopping the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Append,
    Read,
    Checkpoint,
    Clean,
    Groups,
    Hold,
}

#[derive(Clone, Copy)]
pub(crate) struct Headroom {
    pub free_bytes: u64,
    /// The part of it that data may not use.
    pub reserve_bytes: u64,
}

/// Wakes a thread that sleeps between rounds of work.
#[derive(Default)]
pub(crate) struct Bell {
    is_rung: Mutex<bool>,
    sleeper: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        *self.is_rung.lock() = true;
        self.sleeper.notify_one();
    }

    pub fn wait(&self, timeout: std::time::Duration) {
        let mut is_rung = self.is_rung.lock();
        self.sleeper.wait_while_for(&mut is_rung, |is_rung| !*is_rung, timeout);
        *is_rung = false;
    }
}

impl Store {
    pub fn new(cluster_id: Uuid, catalog: Catalog, files: Files, clock: Arc<dyn Clock>, settings: Settings) -> Self {
        Self {
            cluster_id,
            files,
            clock,
            settings,
            catalog: catalog.into(),
            topics_changed: watch::Sender::default(),
            stopped: watch::Sender::default(),
            problems: Mutex::default(),
            cleaner_bell: Bell::default(),
            groups: Driver::default(),
            transactions: Mutex::default(),
            timer: Timer::default(),
            chores: Chores::default(),
        }
    }

    /// In order of name.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.catalog.read().by_name.values().cloned().collect()
    }

    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.catalog.read().by_name.get(name).cloned()
    }

    pub fn locate(&self, name: &TopicPartition) -> Result<(Arc<Topic>, Arc<Partition>)> {
        let topic = self.topic(&name.topic).ok_or_else(|| StorageError::UnknownPartition(name.clone()))?;
        let partition = topic.partition(name.partition)?.clone();
        Ok((topic, partition))
    }

    /// Has the cleaner remove the files that this topic no longer uses.
    pub fn leave_litter(&self, topic: TopicId) {
        self.chores.litter.lock().insert(topic);
        self.cleaner_bell.ring();
    }

    /// How far one journal file grows before commits wait for the checkpoint that frees the other.
    pub fn journal_max_bytes(&self) -> u64 {
        3 * self.settings.checkpoint_bytes
    }

    /// Where the file system does not give its size there is no reserve, and writes themselves find it full.
    pub fn headroom(&self) -> Headroom {
        let Space { total_bytes, free_bytes } = self.files.directory.root.file.space().unwrap_or_default();
        let reserve_bytes = self.settings.disk_reserve_bytes.min(total_bytes / 8);
        Headroom { reserve_bytes, free_bytes: if total_bytes == 0 { u64::MAX } else { free_bytes } }
    }

    pub fn check_running(&self) -> Result<()> {
        self.stopped.borrow().clone().map_or(Ok(()), Err)
    }

    pub fn check_not_failed(&self) -> Result<()> {
        self.stopped.borrow().clone().filter(StorageError::is_fatal).map_or(Ok(()), Err)
    }

    /// Waits until the broker has stopped for a reason that `is_wanted` accepts.
    pub async fn stop_reason(&self, is_wanted: fn(&StorageError) -> bool) -> StorageError {
        let mut stopped = self.stopped.subscribe();
        let reason = stopped.wait_for(|reason| reason.as_ref().is_some_and(is_wanted)).await;
        reason.ok().and_then(|reason| reason.clone()).expect("the store holds the sender")
    }

    /// The first failure is the reason that stays.
    pub fn stop(&self, reason: StorageError) {
        self.stopped.send_if_modified(|stopped| {
            let is_news = !stopped.as_ref().is_some_and(StorageError::is_fatal);
            if is_news {
                *stopped = Some(reason);
            }
            is_news
        });
        self.cleaner_bell.ring();
        self.timer.bell.ring();
    }

    /// Keeps the latest outcome of an activity for `health`, and stops the broker if it is fatal.
    pub fn report(&self, activity: Activity, outcome: Result<()>) {
        match outcome {
            Ok(()) => drop(self.problems.lock().remove(&activity)),
            Err(StorageError::Closed) => {}
            Err(error) if error.is_fatal() => self.stop(error),
            Err(error) => {
                if self.problems.lock().insert(activity, error.clone()).as_ref() != Some(&error) {
                    tracing::warn!("{}", activity.describe(error));
                }
            }
        }
    }
}

impl Activity {
    pub fn describe(self, error: StorageError) -> acequia_sdk::Error {
        acequia_sdk::Error::from(error).context(match self {
            Self::Append => "the broker refuses data",
            Self::Read => "the broker cannot read a topic",
            Self::Checkpoint => "the broker cannot write a checkpoint",
            Self::Groups => "the broker cannot load some consumer groups",
            Self::Clean => "the broker cannot remove old records",
            Self::Hold => "a sink is filling the disk",
        })
    }
}
