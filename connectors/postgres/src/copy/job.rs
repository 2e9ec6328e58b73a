//! One table's copy within a generation, which all readers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use acequia_sdk::{CopyProgress, Permit, Report, SourceBatch, Task};
use parking_lot::Mutex;

use super::progress::{LeafOffset, Leaves, share};
use super::reader::Chunk;
use super::spans::Span;
use crate::catalog::Table;
use crate::event::Layout;
use crate::ledger::Ledger;
use crate::offsets::{Part, TableOffset};

pub struct Job {
    pub table: Table,
    pub layout: Layout,
    pub horizon_xid: u32,
    tally: Mutex<Tally>,
    is_abandoned: AtomicBool,
}

struct Tally {
    leaves: Leaves,
    rows: u64,
}

impl Job {
    pub fn new(table: Table, layout: Layout, horizon_xid: u32, leaves: Leaves) -> Self {
        Self { table, layout, horizon_xid, tally: Mutex::new(Tally { leaves, rows: 0 }), is_abandoned: false.into() }
    }

    pub fn chunks(self: &Arc<Self>, blocks: u32) -> Vec<Chunk> {
        let tally = self.tally.lock();
        let of_leaf = |(leaf, oid)| {
            tally.leaves[&oid].chunks(blocks).map(move |(pass, span)| Chunk { job: Arc::clone(self), leaf, pass, span })
        };
        self.table.leaves.iter().map(|leaf| leaf.oid).enumerate().flat_map(of_leaf).collect()
    }

    /// Leaves the rest to the next generation.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    pub fn record_plan(&self, task: &Task, batch: &mut SourceBatch) {
        let tally = self.tally.lock();
        if self.table.is_resumable() {
            let (capture, horizon_xid) = (self.table.capture.clone(), self.horizon_xid);
            self.part().set(batch, &TableOffset::Copying { capture, horizon_xid, needs_recheck: false });
            tally.leaves.iter().for_each(|(oid, leaf)| self.leaf_part(*oid).set(batch, leaf));
        }
        self.conclude(&tally, task, batch);
    }

    /// Sends the rows of `span`. The lock spans the sending, so that offsets commit in the order they were made.
    pub fn send(&self, chunk: &Chunk, span: Span, mut batch: SourceBatch, permit: Permit<'_>, to: (&Ledger, &Task)) {
        let (ledger, task) = to;
        let mut tally = self.tally.lock();
        let oid = self.table.leaves[chunk.leaf].oid;
        tally.rows += batch.records.len() as u64;
        let leaf = tally.leaves.get_mut(&oid).expect("chunks are made from these leaves");
        leaf.finish(chunk.pass, span);
        if self.table.is_resumable() {
            self.leaf_part(oid).set(&mut batch, leaf);
        } else if !batch.records.is_empty() {
            // Until the last of its rows is in, a crash means starting again.
            self.part().set(&mut batch, &TableOffset::Stale);
        }
        self.conclude(&tally, task, &mut batch);
        ledger.send(permit, batch);
    }

    /// Reports progress and, if nothing is left, hands the table over to the stream.
    fn conclude(&self, tally: &Tally, task: &Task, batch: &mut SourceBatch) {
        if tally.leaves.values().all(LeafOffset::is_done) {
            self.part().set(batch, &TableOffset::Streaming { capture: self.table.capture.clone() });
            if self.table.is_resumable() {
                tally.leaves.keys().for_each(|oid| self.leaf_part(*oid).remove(batch));
            }
        }
        let (name, rows) = (self.table.name().to_string(), tally.rows);
        task.report(Report::Copy(CopyProgress { name, rows, share: share(&tally.leaves) }));
    }

    fn part(&self) -> Part {
        Part::Table(self.table.name().clone())
    }

    fn leaf_part(&self, oid: u32) -> Part {
        Part::Leaf { table: self.table.name().clone(), oid }
    }
}
