//! From the replication stream's messages to batches of events. There is no I/O here.

use std::collections::BTreeMap;

use acequia_sdk::change::Op;
use acequia_sdk::{Result, SourceBatch};

use crate::catalog::Table;
use crate::config::Operation;
use crate::connect::{Frame, malformed};
use crate::decode::pgoutput::{self, Message, Relation, TupleParser};
use crate::drift::Trace;
use crate::event::{Events, Layout, Stamp};
use crate::offsets::{Part, State, TableOffset};
use crate::position::{Cursor, Lsn, Position};

/// A table whose changes are passed on.
struct Route<'a> {
    table: &'a Table,
    offset: TableOffset,
    trace: Trace,
    /// From the last Relation message, with which of its columns are in the identity.
    shape: Option<(Layout, Vec<bool>)>,
}

/// What a message needs from the caller.
pub enum Need<'a> {
    Nothing,
    /// A call to [`Changes::set_layout`].
    Layout(&'a Table, Relation),
    /// The server waits for a status update.
    Reply,
}

pub struct Changes<'a> {
    pub cursor: Cursor,
    pub events: Events,
    /// How far behind the server was when it last said.
    pub lag_ms: i64,
    routes: BTreeMap<u32, Route<'a>>,
    parser: TupleParser,
    stamp: Stamp,
    /// Offsets of tables that go with the batch.
    pending: SourceBatch,
    ends_a_transaction: bool,
    /// The oid in a Relation message that no change has followed yet.
    described: Option<u32>,
}

impl<'a> Changes<'a> {
    /// Changes to a table that is yet to be copied from its start are dropped: its snapshot will hold them.
    pub fn new(cursor: Cursor, tables: &'a [Table], state: &State) -> Self {
        let route = |table: &'a Table| {
            let offset = state.tables.get(table.name()).filter(|offset| **offset != TableOffset::Stale)?.clone();
            let trace = state.traces.get(table.name()).cloned().unwrap_or_default();
            Some((table.root.oid, Route { table, offset, trace, shape: None }))
        };
        Self {
            cursor,
            events: Events::default(),
            lag_ms: 0,
            routes: tables.iter().filter_map(route).collect(),
            parser: TupleParser::default(),
            stamp: Stamp::default(),
            pending: SourceBatch::default(),
            ends_a_transaction: false,
            described: None,
        }
    }

    #[inline]
    pub fn wants_more(&self) -> bool {
        !self.events.is_full() && !self.cursor.is_finished()
    }

    /// Whether the batch should leave. The rest of an open transaction is on its way, so a small piece waits for it.
    pub fn is_ripe(&self) -> bool {
        self.ends_a_transaction || self.events.is_full()
    }

    pub fn take(&mut self) -> (SourceBatch, Position) {
        let mut batch = std::mem::take(&mut self.pending);
        batch.records = self.events.take();
        Part::Stream.set(&mut batch, &self.cursor.covered());
        self.ends_a_transaction = false;
        (batch, self.cursor.covered())
    }

    pub fn set_layout(&mut self, relation: &Relation, layout: Layout) {
        let is_identity = relation.columns.iter().map(|column| column.is_identity).collect();
        self.routes.get_mut(&relation.oid).expect("only routes need layouts").shape = Some((layout, is_identity));
    }

    #[inline]
    pub fn accept(&mut self, frame: &Frame<'_>) -> Result<Need<'a>> {
        match pgoutput::parse(frame.body).ok_or_else(|| malformed("replication message"))? {
            Message::Row { lsn, operation, relation, tuples } => {
                if let Some(leaf) = self.described.take() {
                    self.note_partition(relation, leaf);
                }
                self.change(lsn, |this| this.row(operation, relation, tuples, frame))?;
            }
            Message::Truncate { lsn, relations } => {
                self.described = None;
                self.change(lsn, |this| relations.iter().try_for_each(|oid| this.truncate(*oid)))?;
            }
            Message::Begin { commit_lsn, committed_ms, xid, lag_ms } => {
                self.cursor.begin(commit_lsn);
                self.stamp = Stamp { committed_ms, xid: Some(xid), ..Stamp::default() };
                self.lag_ms = lag_ms;
            }
            Message::Commit { end_lsn, lag_ms } => {
                self.cursor.commit(end_lsn);
                self.ends_a_transaction = !self.events.batch().is_empty();
                self.lag_ms = lag_ms;
            }
            Message::Keepalive { sent_lsn, wants_reply } => {
                self.cursor.reach(sent_lsn);
                self.lag_ms = 0;
                if wants_reply {
                    return Ok(Need::Reply);
                }
            }
            Message::Relation(relation) => {
                self.described = Some(relation.oid);
                if let Some(route) = self.routes.get(&relation.oid) {
                    return Ok(Need::Layout(route.table, relation));
                }
            }
            Message::Other => {}
        }
        Ok(Need::Nothing)
    }

    /// A change names only the root, but a partition's first in each session comes straight after its description.
    fn note_partition(&mut self, root: u32, leaf: u32) {
        if let Some(route) = self.routes.get_mut(&root).filter(|_| leaf != root)
            && route.trace.filled.insert(leaf)
        {
            Part::Trace(route.table.name().clone()).set(&mut self.pending, &route.trace);
        }
    }

    /// Every change is counted, captured or not, so that ordinals do not depend on the config.
    #[inline]
    fn change(&mut self, lsn: Lsn, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if let Some(position) = self.cursor.change()? {
            (self.stamp.lsn, self.stamp.position) = (lsn, position);
            write(self)?;
            self.cursor.cover(position);
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, operation: Operation, oid: u32, tuples: &[u8], frame: &Frame<'_>) -> Result<()> {
        let route = self.routes.get_mut(&oid).filter(|route| route.table.capture.operations.contains(&operation));
        let Some(route) = route else { return Ok(()) };
        let (layout, is_identity) = route.shape.as_ref().ok_or_else(undescribed)?;
        if frame.is_cut() {
            return Err(layout.too_large(frame.size_bytes));
        }
        let (op, rows) = match (operation, self.parser.parse(tuples, is_identity)) {
            (Operation::Insert, Some(rows @ [None, Some(_)])) => (Op::Create, rows),
            (Operation::Update, Some(rows @ [_, Some(_)])) => (Op::Update, rows),
            (Operation::Delete, Some(rows @ [Some(_), None])) => (Op::Delete, rows),
            _ => return Err(malformed("row in the replication stream")),
        };
        if let TableOffset::Copying { needs_recheck: needs_recheck @ false, .. } = &mut route.offset
            && rows[1].is_some_and(|row| row.has_unsent())
        {
            *needs_recheck = true;
            Part::Table(layout.name.clone()).set(&mut self.pending, &route.offset);
        }
        self.events.push(layout, op, rows, &self.stamp)
    }

    fn truncate(&mut self, oid: u32) -> Result<()> {
        let Some(route) = self.routes.get_mut(&oid) else { return Ok(()) };
        route.trace.truncated_xid = self.stamp.xid;
        Part::Trace(route.table.name().clone()).set(&mut self.pending, &route.trace);
        let (layout, _) = route.shape.as_ref().ok_or_else(undescribed)?;
        self.events.push(layout, Op::Truncate, [None, None], &self.stamp)
    }
}

fn undescribed() -> acequia_sdk::Error {
    malformed("stream: a change to a table that it has not described")
}
