//! Gathers records into batches, across files, and sends each with the offsets that it moves.

use std::collections::HashMap;
use std::sync::Arc;

use acequia_sdk::{
    BATCH_TARGET_BYTES, Batch, CancellationToken, Field, Outbox, Report, Result, Schema, SourceBatch, Stream, Task,
    Type,
};
use tokio::runtime::Handle;

use super::ledger::Ledger;

const BATCH_MAX_OFFSETS: usize = 1000;
const STREAMS_MAX: usize = 256;

pub(super) struct Output {
    pub records: Batch,
    pub ledger: Ledger,
    pub task: Task,
    pub stop: CancellationToken,
    pub runtime: Handle,
    out: Outbox,
    phase: Option<&'static str>,
    /// By columns, so that files of one layout share the worker's plan for it.
    streams: HashMap<Option<Vec<String>>, Arc<Stream>>,
}

impl Output {
    pub fn new(ledger: Ledger, task: Task, out: Outbox, stop: CancellationToken, runtime: Handle) -> Self {
        Self { records: Batch::default(), ledger, task, stop, runtime, out, phase: None, streams: HashMap::new() }
    }

    pub fn stream(&mut self, columns: Option<&[String]>) -> Arc<Stream> {
        if self.streams.len() == STREAMS_MAX {
            self.streams.clear();
        }
        let stream = self.streams.entry(columns.map(<[String]>::to_vec)).or_insert_with(|| {
            let fields = columns.map(|columns| columns.iter().map(|name| Field::nullable(name, Type::Text)).collect());
            let value_schema = fields.map(|fields| Schema::new(&*self.task.connector, fields));
            Arc::new(Stream { value_schema, ..Stream::default() })
        });
        Arc::clone(stream)
    }

    pub fn enter(&mut self, phase: &'static str) {
        if self.phase.replace(phase) != Some(phase) {
            self.task.report(Report::Phase(phase));
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.records.size_bytes() >= BATCH_TARGET_BYTES || self.ledger.changes() >= BATCH_MAX_OFFSETS
    }

    /// The ledger must account for exactly the records gathered. After a stop, nothing more is sent.
    pub fn send(&mut self) -> Result<()> {
        if self.records.is_empty() && self.ledger.changes() == 0 {
            return Ok(());
        }
        // Not before there are records, or each try at a bad one would clear the task's failure.
        if self.phase.is_none() && !self.records.is_empty() {
            self.enter("reading");
        }
        let next =
            Batch::with_capacity(if self.records.size_bytes() >= BATCH_TARGET_BYTES { BATCH_TARGET_BYTES } else { 0 });
        let records = std::mem::replace(&mut self.records, next);
        let batch = SourceBatch { records, offsets: self.ledger.take_changes() };
        let is_sent = self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => false,
                _ = self.out.send(batch) => true,
            }
        });
        if is_sent { self.task.step("file source: batch sent") } else { Ok(()) }
    }
}
