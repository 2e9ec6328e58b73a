//! Keeps topics from growing without bound: deletes expired segments, compacts, and removes unused files.
//!
//! Every change goes through the journal, and files are removed only after it is durable.

mod compaction;
mod holds;

use std::time::Duration;

use acequia_log::Retention;

use crate::error::{Result, StorageError};
use crate::files::Kind;
use crate::op::{Commit, Op};
use crate::partition::Partition;
use crate::segment::Segment;
use crate::settings::later;
use crate::store::Store;
use holds::Holds;

/// Makes a commit durable and waits for it.
pub(crate) type Committer<'a> = dyn FnMut(Commit) -> Result<()> + 'a;

pub(crate) struct Cleaner<'a> {
    store: &'a Store,
    /// A crash or a failed round may have left files that no partition uses.
    needs_sweep: bool,
}

impl<'a> Cleaner<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, needs_sweep: true }
    }

    /// Does all that is due. One partition's trouble does not keep the others from being cleaned.
    pub fn round(&mut self, commit: &mut Committer<'_>) -> Result<()> {
        self.sweep()?;
        let mut round = Round { store: self.store, holds: Holds::read(self.store)?, commit, trouble: None };
        round.expire()?;
        round.compact()?;
        let Some(trouble) = round.trouble else { return Ok(()) };
        self.needs_sweep = true;
        self.sweep()?;
        if trouble == StorageError::Fenced {
            // The holds changed under this round, so another one starts from the new ones.
            self.store.cleaner_bell.ring();
            return Ok(());
        }
        Err(trouble)
    }

    fn sweep(&mut self) -> Result<()> {
        if !self.needs_sweep {
            return Ok(());
        }
        for topic in self.store.topics() {
            self.store.check_running()?;
            for file in self.store.files.list(topic.id)? {
                let is_unused = topic.partition(file.partition.index).is_ok_and(|partition| {
                    let contents = partition.contents.lock();
                    // A file at the end may be one that the writer is about to commit.
                    file.base < contents.end && !contents.has(file)
                });
                if is_unused {
                    self.store.files.remove(file)?;
                }
            }
        }
        self.needs_sweep = false;
        Ok(())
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

    fn expire(&mut self) -> Result<()> {
        let (mut ops, mut dropped) = (Vec::new(), Vec::new());
        for topic in self.store.topics() {
            let Some(retention) = self.store.settings.retention_of(&topic.spec) else { continue };
            for partition in &topic.partitions {
                let expired = self.expired(partition, retention);
                let expired = self.tolerate(expired)?;
                if let Some(last) = expired.last() {
                    ops.push(Op::Trim { partition: partition.id(), start: last.next });
                    dropped.push((partition.clone(), expired));
                }
            }
        }
        if ops.is_empty() {
            return Ok(());
        }
        let trimmed = self.commit(ops);
        self.tolerate(trimmed)?;
        dropped.iter().try_for_each(|(partition, segments)| self.remove_unused(partition, segments))
    }

    /// The leading segments that were last written longer ago than `retention`, and that no group is waiting for.
    fn expired(&mut self, partition: &Partition, retention: Duration) -> Result<Vec<Segment>> {
        let now_ms = self.store.clock.now_ms();
        let is_old = |segment: &&Segment| later(segment.written_ms, retention) <= now_ms;
        let mut old: Vec<_> = partition.contents.lock().segments.iter().take_while(is_old).copied().collect();
        if !old.is_empty() {
            let held_from = self.holds.held_from(&partition.name)?;
            old.retain(|segment| segment.next <= held_from);
        }
        Ok(old)
    }

    fn compact(&mut self) -> Result<()> {
        for topic in self.store.topics().iter().filter(|topic| topic.spec.retention == Retention::Compact) {
            for partition in &topic.partitions {
                let compacted = self.compact_partition(partition, self.store.settings.segment_bytes_of(&topic.spec));
                self.tolerate(compacted)?;
            }
        }
        Ok(())
    }

    fn commit(&mut self, ops: Vec<Op>) -> Result<()> {
        (self.commit)(Commit { ops, guard: self.holds.guard() })
    }

    fn remove_unused(&self, partition: &Partition, segments: &[Segment]) -> Result<()> {
        let files = segments.iter().flat_map(|s| [Kind::Log, Kind::Index].map(|kind| s.file(partition.id(), kind)));
        files.filter(|file| !partition.contents.lock().has(*file)).try_for_each(|file| self.store.files.remove(file))
    }
}
