//! The one place where the broker's state changes. Live commits and replay go through the same `place` and `apply`.
//!
//! A batch is first copied into its segment, past the end that readers know and without a sync. Everything that can
//! run out of space thus comes before the journal's sync, and what follows the sync cannot fail.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use acequia_log::batch::{Header, set_base_offset};
use acequia_sdk::Offset;

use crate::catalog::Catalog;
use crate::checkpoint::{Checkpoint, Draft};
use crate::directory::{Directory, Lock};
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::files::{Files, Kind};
use crate::journal::{self, Bypass, Journal, Origin, Replayed};
use crate::membership::Driver;
use crate::op::{Commit, Guard, Op};
use crate::partition::{Partition, PartitionId};
use crate::segment::{Appender, Segment};
use crate::settings::{Clock, Settings};
use crate::store::{Activity, Headroom, Store};
use crate::transactions::Outlook;

/// Replaying an op takes about as long as replaying this many bytes.
const OP_WEIGHT_BYTES: u64 = 2048;
/// Up to this size, a commit to compacted topics alone may be a change of configuration that frees space.
const STATE_COMMIT_MAX_BYTES: usize = 64 << 10;

/// The base offsets of a commit's batches.
pub(crate) type Outcome = Result<Vec<Offset>>;

pub(crate) struct Writer {
    journal: Journal,
    bypass: Bypass,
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
    let checkpoint = Checkpoint::read(&directory, crate::checkpoint::FILE)?;
    // The last process may have died between renaming the checkpoint and syncing the rename.
    directory.root.sync()?;
    let origin = checkpoint.origin;
    let (store, mut state) = State::restore(directory, checkpoint, clock, settings);
    let mut draft = None;
    let journal = journal::replay(&store.files.directory, origin, |replayed| {
        match replayed {
            Replayed::Switch(origin) => draft = Some(state.draft(origin)),
            Replayed::Frame { now_ms, ops } => state.replay(now_ms, ops)?,
        }
        Ok(())
    })?;
    Driver::load(&store)?;
    Ok(Recovered { store, writer: Writer { journal, bypass: Bypass::default(), state }, draft, lock })
}

impl Writer {
    /// Makes a group durable with one sync, and then readable in order.
    pub fn commit(&mut self, mut group: Vec<Commit>) -> Vec<Outcome> {
        let store = self.state.store.clone();
        let (headroom, now_ms) = (store.headroom(), store.clock.now_ms());
        let verdicts: Vec<_> = group.iter().map(|commit| settle(commit, admit(&store, commit, headroom))).collect();
        let admitted = group.iter_mut().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok());
        let mut placements = self.write(admitted.map(|(commit, _)| commit).collect(), now_ms).map(Vec::into_iter);

        let mut grown = Vec::new();
        let outcomes = group.into_iter().zip(verdicts).map(|(commit, verdict)| {
            verdict?;
            let placements = settle(&commit, placements.as_mut().map_err(|error| error.clone()))?;
            let mut offsets = Vec::new();
            for (op, placed) in commit.ops.into_iter().zip(placements) {
                offsets.extend(placed.as_ref().map(|placed| placed.header.base_offset));
                grown.extend(placed.as_ref().map(|placed| placed.partition.clone()));
                placed.iter().for_each(|placed| store.groups.observe(&placed.partition, op.batch()));
                self.state.apply(op, placed, now_ms);
            }
            Ok(offsets)
        });
        let outcomes = outcomes.collect();
        // Readers wake only now, so that they find a commit whole.
        grown.iter().for_each(|partition| partition.wake());
        outcomes
    }

    /// Gives an entry for each op of the commits. If none has to be journaled, there is no sync.
    fn write(&mut self, mut commits: Vec<&mut Commit>, now_ms: i64) -> Result<Vec<Option<Placed>>> {
        let placed = self.state.place_group(&mut commits, now_ms).and_then(|placed| {
            let Store { files, settings, .. } = &*self.state.store;
            let appends = commits
                .iter_mut()
                .flat_map(|commit| &mut commit.ops)
                .zip(&placed)
                .filter_map(|(op, at)| at.as_ref().map(|at| (at.segment.file(at.partition.id(), Kind::Log), op)));
            self.bypass.sync(files, appends.collect(), settings.bypass_min_bytes).map(|()| placed)
        });
        let ops: Vec<&Op> = commits.iter().flat_map(|commit| &commit.ops).filter(|op| op.is_journaled()).collect();
        if ops.is_empty() {
            return placed;
        }
        let written = placed.and_then(|placed| self.journal.append(now_ms, &ops).map(|()| placed));
        if written.is_err() {
            // The cleaner may remove a file that a refused commit began, and its name would then be new again.
            self.bypass = Bypass::default();
        }
        self.state.store.report(Activity::Append, written.as_ref().map(drop).map_err(Clone::clone));
        written
    }

    /// What a restart would replay of the journal's current file, with each op weighed in.
    pub fn backlog_bytes(&self) -> u64 {
        self.state.backlog_bytes
    }

    /// Moves on to the journal's other file. The previous draft must be finished.
    pub fn begin_checkpoint(&mut self) -> Draft {
        self.bypass = Bypass::default();
        self.state.draft(self.journal.switch())
    }
}

/// Passes an outcome through, and after a failure keeps the commits that depend on this one from following it.
pub(crate) fn settle<T>(commit: &Commit, outcome: Result<T>) -> Result<T> {
    match (&outcome, &commit.guard) {
        (Err(_), Guard::Unbroken(is_broken)) => is_broken.store(true, Relaxed),
        (Err(_), Guard::Rules { session: Some(session), .. }) => session.note_refused(&commit.ops),
        _ => {}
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
    header: Header,
    /// With the batch in it.
    segment: Segment,
    /// Whether it closes a segment of a compacted topic.
    wants_cleaner: bool,
}

pub(crate) struct State {
    store: Arc<Store>,
    appender: Appender,
    backlog_bytes: u64,
}

impl State {
    pub fn restore(
        directory: Directory,
        Checkpoint { cluster_id, catalog, transactions, .. }: Checkpoint,
        clock: Arc<dyn Clock>,
        settings: Settings,
    ) -> (Arc<Store>, Self) {
        let (files, appender) =
            (Files::new(directory, settings.open_files_max), Appender::new(settings.index_interval_bytes));
        let catalog = Catalog::restore(catalog, settings.topics.clone());
        let store = Arc::new(Store::new(cluster_id, catalog, files, clock, settings));
        *store.transactions.lock() = transactions;
        (store.clone(), Self { store, appender, backlog_bytes: 0 })
    }

    pub fn replay(&mut self, now_ms: i64, ops: Vec<Op>) -> Result<()> {
        ops.into_iter().try_for_each(|mut op| self.place(&mut op, now_ms, None).map(|at| self.apply(op, at, now_ms)))
    }

    /// Decides and places each commit in turn, as if those before it were durable.
    fn place_group(&mut self, commits: &mut [&mut Commit], now_ms: i64) -> Result<Vec<Option<Placed>>> {
        let store = self.store.clone();
        let (mut outlook, mut tails, mut placements) = (Outlook::new(&store, now_ms), HashMap::new(), Vec::new());
        for Commit { ops, guard } in commits {
            let request = if let Guard::Rules { request, .. } = guard { request.take() } else { None };
            let (unplaced, first) = (request.and_then(|request| outlook.decide(request, ops)), placements.len());
            for op in ops {
                let placed = self.place(op, now_ms, Some(&mut tails))?;
                placed.iter().for_each(|placed| outlook.note_batch(&placed.partition, &placed.header));
                placements.push(placed);
            }
            if let Some(unplaced) = unplaced {
                unplaced.answer(placements[first..].iter().flatten().map(|placed| placed.header));
            }
        }
        Ok(placements)
    }

    /// Copies an append's batch into its segment. A live group passes the last segments as it has extended them so
    /// far. Replay passes none, and follows the choice of segment that the op records.
    fn place(
        &mut self,
        op: &mut Op,
        now_ms: i64,
        tails: Option<&mut HashMap<PartitionId, Segment>>,
    ) -> Result<Option<Placed>> {
        let Op::Append { partition: id, starts_segment, aborts_from, batch, .. } = op else { return Ok(None) };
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
        let header = self.appender.append(files, *id, &mut segment, batch, *aborts_from)?;
        if let Some(tails) = tails {
            tails.insert(*id, segment);
        }
        let wants_cleaner = *starts_segment && tail.is_some() && topic.config.compacts;
        Ok(Some(Placed { partition, header, segment, wants_cleaner }))
    }

    fn apply(&mut self, op: Op, placed: Option<Placed>, now_ms: i64) {
        self.backlog_bytes += OP_WEIGHT_BYTES + op.journaled_batch().len() as u64;
        let Store { catalog, cleaner_bell, transactions, timer, .. } = &*self.store;
        match op {
            Op::Append { .. } => {
                let Placed { partition, header, segment, wants_cleaner } =
                    placed.expect("an append is placed before it is applied");
                partition.contents.lock().grow(segment, &header, now_ms);
                if header.has(Header::TRANSACTIONAL) && !header.has(Header::CONTROL) {
                    timer.wake_by(transactions.lock().apply_batch(header.producer_id, partition.id(), now_ms));
                }
                if wants_cleaner {
                    cleaner_bell.ring();
                }
            }
            Op::Transaction(change) => timer.wake_by(transactions.lock().apply(change, now_ms)),
            Op::ForgetProducers { partition, idle_since_ms } => {
                let Ok((_, partition)) = catalog.read().locate(partition) else { return };
                partition.contents.lock().producers.forget_idle(idle_since_ms);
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

    pub fn draft(&mut self, origin: Origin) -> Draft {
        self.backlog_bytes = 0;
        let catalog = self.store.catalog.read().snapshot();
        let transactions = self.store.transactions.lock().clone();
        let checkpoint = Checkpoint { cluster_id: self.store.cluster_id, origin, catalog, transactions };
        Draft { checkpoint, unsynced: std::mem::take(&mut self.appender.unsynced) }
    }
}
