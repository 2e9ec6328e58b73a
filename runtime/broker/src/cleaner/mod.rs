//! Keeps topics from growing without bound: deletes expired segments, compacts, and removes unused files.
//!
//! Every change goes through the journal, and files are removed only after it is durable.

mod compaction;
mod holds;
mod retention;
mod sweep;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use acequia_sdk::TopicId;
use parking_lot::Mutex;

use crate::error::{Result, StorageError};
use crate::files::Kind;
use crate::op::{Commit, Op};
use crate::partition::Partition;
use crate::segment::Segment;
use crate::settings::later;
use crate::store::Store;
pub(crate) use holds::Holds;

/// No retention is enforced while a round compacts, so a longer one shows in health.
const ROUND_MAX: Duration = Duration::from_mins(15);

/// Makes a commit durable and waits for it.
pub(crate) type Committer<'a> = dyn FnMut(Commit) -> Result<()> + 'a;

/// What the rest of the broker and the cleaner tell each other.
#[derive(Default)]
pub(crate) struct Chores {
    /// The topics that may have files which no partition uses.
    pub litter: Mutex<BTreeSet<TopicId>>,
    /// Something has changed that the next round should act on, whenever retention last ran.
    pub is_retention_due: AtomicBool,
    round_started_ms: Mutex<Option<i64>>,
}

impl Chores {
    pub fn check_pace(&self, now_ms: i64) -> Result<()> {
        if self.round_started_ms.lock().is_some_and(|started_ms| later(started_ms, ROUND_MAX) < now_ms) {
            return Err(StorageError::Unavailable(format!(
                "the cleaner has fallen behind, and has been at one round for over {} minutes; \
                 write less to compacted topics, or use a faster disk",
                ROUND_MAX.as_secs() / 60
            )));
        }
        Ok(())
    }
}

pub(crate) struct Cleaner<'a> {
    store: &'a Store,
    /// A crash or a failed round may have left unused files in any topic.
    suspects_all: bool,
    expired_ms: Option<i64>,
}

impl<'a> Cleaner<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, suspects_all: true, expired_ms: None }
    }

    /// Does all that is due. One partition's trouble does not keep the others from being cleaned.
    pub fn round(&mut self, commit: &mut Committer<'_>) -> Result<()> {
        *self.store.chores.round_started_ms.lock() = Some(self.store.clock.now_ms());
        let outcome = self.clean(commit);
        *self.store.chores.round_started_ms.lock() = None;
        outcome
    }

    fn clean(&mut self, commit: &mut Committer<'_>) -> Result<()> {
        self.sweep()?;
        let mut round = Round { store: self.store, holds: Holds::read(self.store)?, commit, trouble: None };
        if self.take_retention_turn() {
            round.expire()?;
            self.sweep()?;
        }
        round.compact()?;
        let Some(trouble) = round.trouble else { return Ok(()) };
        (self.suspects_all, self.expired_ms) = (true, None);
        self.sweep()?;
        if let StorageError::Fenced | StorageError::Deleted | StorageError::OffsetOutOfRange { .. } = trouble {
            // Holds changed or records were deleted under this round, so another one starts from what there is now.
            self.store.cleaner_bell.ring();
            return Ok(());
        }
        Err(trouble)
    }

    fn take_retention_turn(&mut self) -> bool {
        let Store { clock, settings, chores, .. } = self.store;
        let (now_ms, headroom) = (clock.now_ms(), self.store.headroom());
        let is_recent = |last_ms| (last_ms..later(last_ms, settings.retention_interval)).contains(&now_ms);
        let is_due = chores.is_retention_due.swap(false, Relaxed)
            || headroom.free_bytes < headroom.reserve_bytes
            || !self.expired_ms.is_some_and(is_recent);
        if is_due {
            self.expired_ms = Some(now_ms);
        }
        is_due
    }
}

struct Round<'a, 'b> {
    store: &'a Store,
    holds: Holds<'a>,
    commit: &'a mut Committer<'b>,
    /// The first error that did not end the round.
    trouble: Option<StorageError>,
}

impl Round<'_, '_> {
    fn tolerate<T: Default>(&mut self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if !error.is_fatal() && error != StorageError::Closed => {
                self.trouble.get_or_insert(error);
                Ok(T::default())
            }
            outcome => outcome,
        }
    }

    fn compact(&mut self) -> Result<()> {
        for topic in self.store.topics().iter().filter(|topic| topic.config.compacts) {
            for partition in &topic.partitions {
                let compacted = self.compact_partition(partition, &topic.config);
                self.tolerate(compacted)?;
            }
        }
        Ok(())
    }

    fn commit(&mut self, ops: Vec<Op>) -> Result<()> {
        (self.commit)(Commit { guard: self.holds.guard(), ..Commit::of(ops) })
    }

    fn remove_unused(&self, partition: &Partition, segments: &[Segment]) -> Result<()> {
        let files = segments.iter().flat_map(|s| Kind::ALL.map(|kind| s.file(partition.id(), kind)));
        files.filter(|file| !partition.contents.lock().has(*file)).try_for_each(|file| self.store.files.remove(file))
    }
}
