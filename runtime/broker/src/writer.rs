//! The one place where the broker's state changes. Live commits and replay go through the same `place` and `apply`.
//!
//! A batch is first copied into its segment, past the end that readers know and without a sync. Everything that can
//! run out of space thus comes before the journal's sync, and what follows the sync cannot fail.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use acequia_log::batch::set_base_offset;
use acequia_sdk::Offset;

use crate::catalog::Catalog;
use crate::checkpoint::{Checkpoint, Draft};
use crate::directory::{Directory, Lock};
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::files::Files;
use crate::journal::{self, Journal, Origin, Replayed};
use crate::membership::Driver;
use crate::op::{Commit, Guard, Op};
use crate::partition::{Partition, PartitionId};
use crate::segment::{Appender, Segment};
use crate::settings::{Clock, Settings};
use crate::store::{Activity, Headroom, Store};

/// Replaying an op takes about as long as replaying this many bytes.
const OP_WEIGHT_BYTES: u64 = 2048;
/// Up to this size, a commit to compacted topics alone may be a change of configuration that frees space.
const STATE_COMMIT_MAX_BYTES: usize = 64 << 10;

/// The base offsets of a commit's batches.
pub(crate) type Outcome = Result<Vec<Offset>>;

pub(crate) struct Writer {
    journal: Journal,
    state: State,
}

/// A data directory, opened and brought up to date.
pub(crate) struct Recovered {
    pub store: Arc<Store>,
    pub writer: Writer,
    /// To be finished before the writer begins another.
    pub draft: Option<Draft>,
    pub lock: Lock,
}

pub(crate) fn recover(
    dir: &Path,
    disk: Arc<dyn Disk>,
    clock: Arc<dyn Clock>,
    settings: Settings,
) -> acequia_sdk::Result<Recovered> {
    let (directory, lock) = Directory::claim(disk, dir)?;
    let Checkpoint { cluster_id, origin, catalog } = Checkpoint::read(&directory)?;
    // The last process may have died between renaming the checkpoint and syncing the rename.
    directory.root.sync()?;
    let (files, appender) =
        (Files::new(directory, settings.open_files_max), Appender::new(settings.index_interval_bytes));
    let store = Arc::new(Store::new(cluster_id, Catalog::restore(catalog, settings.topics.clone()), files, clock, settings));

    let mut state = State { store: store.clone(), appender, backlog_bytes: 0 };
    let mut draft = None;
    let journal = journal::replay(&store.files.directory, origin, |replayed| {
        match replayed {
            Replayed::Switch(origin) => draft = Some(state.draft(origin)),
            Replayed::Frame { now_ms, ops } => {
                for mut op in ops {
                    let placed = state.place(&mut op, now_ms, None)?;
                    state.apply(op, placed);
                }
            }
        }
        Ok(())
    })?;
    Driver::load(&store)?;
    Ok(Recovered { store, writer: Writer { journal, state }, draft, lock })
}

impl Writer {
    /// Makes a group durable with one sync, and then readable in order.
    pub fn commit(&mut self, mut group: Vec<Commit>) -> Vec<Outcome> {
        let store = self.state.store.clone();
        let headroom = store.headroom();
        let verdicts: Vec<_> = group.iter().map(|commit| settle(commit, admit(&store, commit, headroom))).collect();
        let admitted = group.iter_mut().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok());
        let mut ops: Vec<_> = admitted.flat_map(|(commit, _)| &mut commit.ops).collect();
        let written = if ops.is_empty() { Ok(Vec::new()) } else { self.write(&mut ops) };
        let mut placements = written.map(Vec::into_iter);

        let mut grown = Vec::new();
        let outcomes = group.into_iter().zip(verdicts).map(|(commit, verdict)| {
            verdict?;
            let placements = settle(&commit, placements.as_mut().map_err(|error| error.clone()))?;
            let mut offsets = Vec::new();
            for (op, placed) in commit.ops.into_iter().zip(placements) {
                offsets.extend(placed.as_ref().map(|placed| placed.base_offset));
                grown.extend(placed.as_ref().map(|placed| placed.partition.clone()));
                placed.iter().for_each(|placed| store.groups.observe(&placed.partition, op.batch()));
                self.state.apply(op, placed);
            }
            Ok(offsets)
        });
        let outcomes = outcomes.collect();
        // Readers wake only now, so that they find a commit whole.
        grown.iter().for_each(|partition| partition.wake());
        outcomes
    }

    fn write(&mut self, ops: &mut [&mut Op]) -> Result<Vec<Option<Placed>>> {
        let now_ms = self.state.store.clock.now_ms();
        let mut tails = HashMap::new();
        let placed: Result<_> = ops.iter_mut().map(|op| self.state.place(op, now_ms, Some(&mut tails))).collect();
        let ops: Vec<&Op> = ops.iter().map(|op| &**op).collect();
        let written = placed.and_then(|placed| self.journal.append(now_ms, &ops).map(|()| placed));
        self.state.store.report(Activity::Append, written.as_ref().map(drop).map_err(Clone::clone));
        written
    }

    /// What a restart would replay of the journal's current file, with each op weighed in.
    pub fn backlog_bytes(&self) -> u64 {
        self.state.backlog_bytes
    }

    /// Moves on to the journal's other file. The previous draft must be finished.
    pub fn begin_checkpoint(&mut self) -> Draft {
        self.state.draft(self.journal.switch())
    }
}

/// Passes an outcome through, and after a failure keeps the commits that depend on this one from following it.
pub(crate) fn settle<T>(commit: &Commit, outcome: Result<T>) -> Result<T> {
    if let (Err(_), Guard::Unbroken(is_broken)) = (&outcome, &commit.guard) {
        is_broken.store(true, Relaxed);
    }
    outcome
}

fn admit(store: &Store, commit: &Commit, headroom: Headroom) -> Result<()> {
    store.check_not_failed()?;
    let catalog = store.catalog.read();
    let size_bytes = commit.size_bytes();
    for op in &commit.ops {
        let (Op::Append { partition, .. } | Op::Compact { partition, .. }) = op else { continue };
        let topic = catalog.by_id.get(&partition.topic).ok_or(StorageError::Deleted)?;
        let is_state = topic.config.compacts && size_bytes <= STATE_COMMIT_MAX_BYTES;
        let reserve_bytes = headroom.reserve_bytes / if is_state { 2 } else { 1 };
        if matches!(op, Op::Append { .. }) && !topic.is_internal() && headroom.free_bytes < reserve_bytes {
            return Err(StorageError::DiskFull);
        }
    }
    match &commit.guard {
        Guard::Unbroken(is_broken) if is_broken.load(Relaxed) => {
            Err(StorageError::Unavailable("an earlier transaction of this producer has failed".into()))
        }
        Guard::Holds(version) if *version != catalog.holds_version => Err(StorageError::Fenced),
        _ => Ok(()),
    }
}

/// A batch that is in its segment and not yet readable.
struct Placed {
    partition: Arc<Partition>,
    base_offset: Offset,
    /// With the batch in it.
    segment: Segment,
    /// Whether it closes a segment of a compacted topic.
    wants_cleaner: bool,
}

struct State {
    store: Arc<Store>,
    appender: Appender,
    backlog_bytes: u64,
}

impl State {
    /// Copies an append's batch into its segment. A live group passes the last segments as it has extended them so
    /// far. Replay passes none, and follows the choice of segment that the op records.
    fn place(
        &mut self,
        op: &mut Op,
        now_ms: i64,
        tails: Option<&mut HashMap<PartitionId, Segment>>,
    ) -> Result<Option<Placed>> {
        let Op::Append { partition: id, starts_segment, batch } = op else { return Ok(None) };
        let Store { catalog, files, .. } = &*self.store;
        let (topic, partition) = catalog.read().locate(*id)?;
        let (tail, base_offset) = match tails.as_ref().and_then(|tails| tails.get(id)) {
            Some(tail) => (Some(*tail), tail.next),
            None => {
                let contents = partition.contents.lock();
                (contents.segments.last().copied(), contents.end)
            }
        };
        if tails.is_some() {
            *starts_segment = tail.is_none_or(|tail| {
                tail.size_bytes + batch.len() as u64 > topic.config.segment_bytes
                    || now_ms >= tail.created_ms.saturating_add(topic.config.roll_ms())
            });
        }
        let mut segment = tail.filter(|_| !*starts_segment).unwrap_or(Segment::new(base_offset, 0, now_ms));
        segment.written_ms = segment.written_ms.max(now_ms);
        set_base_offset(batch, base_offset);
        self.appender.append(files, *id, &mut segment, batch)?;
        if let Some(tails) = tails {
            tails.insert(*id, segment);
        }
        let wants_cleaner = *starts_segment && tail.is_some() && topic.config.compacts;
        Ok(Some(Placed { partition, base_offset, segment, wants_cleaner }))
    }

    fn apply(&mut self, op: Op, placed: Option<Placed>) {
        self.backlog_bytes += OP_WEIGHT_BYTES + op.batch().len() as u64;
        let Store { catalog, cleaner_bell, .. } = &*self.store;
        match op {
            Op::Append { .. } => {
                let placed = placed.expect("an append is placed before it is applied");
                placed.partition.contents.lock().grow(placed.segment);
                if placed.wants_cleaner {
                    cleaner_bell.ring();
                }
            }
            Op::Catalog(op) => op.apply(&self.store),
            Op::Compact { partition, replaced, segment, compacted_until } => {
                let Ok((_, partition)) = catalog.read().locate(partition) else { return };
                let mut contents = partition.contents.lock();
                let [from, to] = [replaced.start, replaced.end]
                    .map(|offset| contents.segments.partition_point(|segment| segment.base < offset));
                contents.segments.splice(from..to, segment);
                contents.compacted_until = contents.compacted_until.max(compacted_until);
                // Its records may have been deleted while the segment was written.
                contents.trim(Offset(0));
            }
        }
    }

    fn draft(&mut self, origin: Origin) -> Draft {
        self.backlog_bytes = 0;
        let catalog = self.store.catalog.read().snapshot();
        let checkpoint = Checkpoint { cluster_id: self.store.cluster_id, origin, catalog };
        Draft { checkpoint, unsynced: std::mem::take(&mut self.appender.unsynced) }
    }
}
