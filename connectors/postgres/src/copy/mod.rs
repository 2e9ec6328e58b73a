//! Copies existing rows, in generations.
//!
//! A generation is a snapshot and the WAL position that matches it. The stream is first brought up to that position,
//! and only then are rows read, so each is the true state of its row at that place in the topic. What a crash leaves
//! unread is read by the next generation.

mod job;
mod progress;
mod reader;
mod spans;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use acequia_sdk::change::Op;
use acequia_sdk::{Error, Result, SourceBatch};
use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::catalog::slot::Snapshot;
use crate::catalog::{Table, Types, describe};
use crate::connect::{Mode, Session};
use crate::drift::{Horizon, Shape, Trace};
use crate::event::{Events, Layout, Stamp, now_ms};
use crate::offsets::{Part, State, TableOffset};
use crate::position::Lsn;
use crate::source::Context;
use job::Job;
use progress::{LeafFile, Leaves};
use reader::{Chunk, Reader};

pub use progress::LeafOffset;
pub use spans::Tid;

/// 16 MB of table. A reader holds its lock on the table for one chunk, so that is the most that DDL waits for.
const CHUNK_BLOCKS: u32 = 2048;

/// Older servers scan the whole table for any range of ctids.
const TID_RANGE_SCAN_VERSION: u32 = 140_000;

pub struct Generation {
    pub lsn: Lsn,
    stamp: Stamp,
    /// The oldest transaction that the snapshot does not see.
    horizon_xid: u32,
    /// The tables as the snapshot sees them, with their files by oid.
    tables: Vec<(Table, BTreeMap<u32, LeafFile>)>,
    /// Each is inside a transaction on the snapshot.
    sessions: Vec<Session>,
}

impl Generation {
    /// Imports a snapshot wherever it is needed, after which its exporter may go.
    pub async fn open(context: &Context, snapshot: &Snapshot, tables: &[&Table]) -> Result<Self> {
        let catalog = &context.catalog;
        let name = escape_literal(&snapshot.name);
        let import = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {name}");
        catalog.execute(import.clone()).await?;
        let horizon_xid = catalog.horizon().await?.xid;
        let wanted = tables.iter().map(|table| (table.root.oid, table.capture.operations.clone())).collect();
        let seen = describe(catalog, &wanted).await?;
        catalog.execute("COMMIT".into()).await?;
        if !seen.iter().map(Table::name).eq(tables.iter().map(|table| table.name())) {
            return Err(Error::transient("a table was dropped or renamed as its copy began"));
        }

        let mut with_files = Vec::new();
        for (seen, table) in seen.into_iter().zip(tables) {
            let files = files(context, &seen).await?;
            with_files.push((Table { capture: table.capture.clone(), ..seen }, files));
        }
        let mut sessions = Vec::new();
        for _ in 0..context.config.copy_parallelism {
            let mut session = Session::open(&context.endpoint, Mode::Sql, context.task.record_max_bytes).await?;
            session.query(&format!("{import}; SET enable_seqscan = off; SAVEPOINT unlocked")).await?;
            sessions.push(session);
        }
        let lsn = snapshot.lsn;
        let stamp = Stamp { committed_ms: now_ms(), xid: None, lsn, position: lsn.into() };
        Ok(Self { lsn, stamp, horizon_xid, tables: with_files, sessions })
    }

    /// Copies the tables, once the stream stands at [`Self::lsn`]. It gives up on one that DDL changes meanwhile.
    pub async fn run(self, context: &Context) -> Result<()> {
        let queue = Arc::new(Mutex::new(self.plan(context).await?));
        context.task.step("postgres: copy planned")?;
        let mut readers = JoinSet::new();
        for session in self.sessions {
            let reader = Reader::new(session, Arc::clone(&context.ledger), context.task.clone(), self.stamp);
            readers.spawn(tracing::Instrument::in_current_span(reader.run(Arc::clone(&queue))));
        }
        while let Some(ended) = readers.join_next().await {
            ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        }
        context.ledger.settle().await?;
        context.task.step("postgres: copy finished")
    }

    /// Commits the position and what is to be read of each table, with a truncate event for one that starts again.
    async fn plan(&self, context: &Context) -> Result<VecDeque<Chunk>> {
        let state = context.ledger.state()?;
        let chunk_blocks = if context.server.version < TID_RANGE_SCAN_VERSION { u32::MAX } else { CHUNK_BLOCKS };
        let (mut batch, mut events, mut types) = (SourceBatch::default(), Events::default(), Types::default());
        let mut chunks = VecDeque::new();
        events.seen_ms = now_ms();
        Part::Stream.set(&mut batch, &self.stamp.position);
        if state.position.is_none() {
            Part::Horizon.set(&mut batch, &Horizon { xid: self.horizon_xid });
        }
        for (table, files) in &self.tables {
            let columns = types.columns(&context.catalog, &table.root.columns).await?;
            let key = table.key_among(&table.root.columns, false);
            let layout = Layout::new(&context.task, &context.server.database, table.name(), columns, key);
            let resumed = resumed(&state, table, files);
            if resumed.is_some() {
                tracing::info!("resuming the copy of {}", table.name());
            } else if state.tables.contains_key(table.name()) {
                tracing::info!("copying {} again, after a truncate event", table.name());
                state.abandon(table.name(), &mut batch);
                events.push(&layout, Op::Truncate, [None, None], &self.stamp)?;
            }
            record_shape(resumed.as_ref().map(|_| &state), table, files, &mut batch);
            let (horizon_xid, leaves) = resumed.unwrap_or_else(|| (self.horizon_xid, progress::begin(files)));
            let job = Arc::new(Job::new(table.clone(), layout, horizon_xid, leaves));
            job.record_plan(&context.task, &mut batch);
            chunks.extend(job.chunks(chunk_blocks));
        }
        batch.records = events.take();
        context.ledger.commit(batch).await?;
        Ok(chunks)
    }
}

/// A copy that is resumed keeps its first shape, since rows that were read under it are in the topic.
fn record_shape(resumed: Option<&State>, table: &Table, files: &BTreeMap<u32, LeafFile>, batch: &mut SourceBatch) {
    let name = table.name();
    if resumed.is_none() {
        Part::Shape(name.clone()).set(batch, &Shape::of(table));
    }
    if table.is_partitioned() {
        let mut trace: Trace = resumed.and_then(|state| state.traces.get(name)).cloned().unwrap_or_default();
        trace.filled.extend(files.iter().filter(|(_, file)| !file.is_empty).map(|(oid, _)| oid));
        Part::Trace(name.clone()).set(batch, &trace);
    }
}

fn resumed(state: &State, table: &Table, files: &BTreeMap<u32, LeafFile>) -> Option<(u32, Leaves)> {
    match state.tables.get(table.name())? {
        TableOffset::Copying { horizon_xid, needs_recheck, .. } if table.is_resumable() => {
            Some((*horizon_xid, progress::resume(state.leaves.get(table.name())?, files, *needs_recheck)?))
        }
        _ => None,
    }
}

/// Sizes are read after the snapshot, so they cover all of its rows. An empty file counts as one block, so that a
/// reader looks at it and notices if it is empty only because it was rewritten.
async fn files(context: &Context, table: &Table) -> Result<BTreeMap<u32, LeafFile>> {
    #[derive(Deserialize)]
    struct Size {
        blocks: u32,
    }
    const SQL: &str = "SELECT coalesce(pg_relation_size($1::oid), 0) / current_setting('block_size')::int AS blocks";
    let mut files = BTreeMap::new();
    for leaf in &table.leaves {
        let Size { blocks } = context.catalog.row(SQL, &[&leaf.oid.to_string()]).await?;
        files.insert(leaf.oid, LeafFile { filenode: leaf.filenode, blocks: blocks.max(1), is_empty: blocks == 0 });
    }
    Ok(files)
}
