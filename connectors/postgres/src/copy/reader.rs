//! One connection's share of a copy: it takes chunks of tables from a queue and turns their rows into batches.

use std::collections::VecDeque;
use std::sync::Arc;

use acequia_sdk::change::Op;
use acequia_sdk::{Error, ErrorKind, Result, SourceBatch, Task};
use parking_lot::Mutex;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::job::Job;
use super::progress::Pass;
use super::spans::{Span, Tid};
use crate::connect::{Failure, GONE, Session, malformed};
use crate::decode::copy_text::RowParser;
use crate::event::{Events, Stamp, now_ms};
use crate::ledger::Ledger;

pub struct Chunk {
    pub job: Arc<Job>,
    /// An index into the table's leaves.
    pub leaf: usize,
    pub pass: Pass,
    pub span: Span,
}

impl Chunk {
    fn copy_statement(&self) -> String {
        let (table, Span(from, to)) = (&self.job.table, self.span);
        let columns: String = table.root.columns.iter().map(|c| format!(", {}", escape_identifier(&c.name))).collect();
        // Ages count modulo 2^32, so a row from an earlier epoch may pass too, which only repeats its true state.
        let filter = match self.pass {
            Pass::Read => String::new(),
            Pass::Recheck => format!(" AND age(xmin) BETWEEN 0 AND age('{}'::xid)", self.job.horizon_xid),
        };
        let leaf = table.leaves[self.leaf].name.sql();
        format!(
            "COPY (SELECT ctid{columns} FROM ONLY {leaf} WHERE ctid >= '{from}' AND ctid < '{to}'{filter}) TO STDOUT"
        )
    }
}

pub struct Reader {
    session: Session,
    ledger: Arc<Ledger>,
    task: Task,
    stamp: Stamp,
    parser: RowParser,
    events: Events,
}

impl Reader {
    pub fn new(session: Session, ledger: Arc<Ledger>, task: Task, stamp: Stamp) -> Self {
        Self { session, ledger, task, stamp, parser: RowParser::default(), events: Events::default() }
    }

    pub async fn run(mut self, queue: Arc<Mutex<VecDeque<Chunk>>>) -> Result<()> {
        let next = || queue.lock().pop_front();
        while let Some(chunk) = next() {
            if !chunk.job.is_abandoned() {
                let name = chunk.job.table.name();
                self.copy(&chunk).await.map_err(|error| error.context(format!("copying {name}")))?;
            }
        }
        self.session.query("COMMIT").await?;
        self.session.close().await;
        Ok(())
    }

    async fn copy(&mut self, chunk: &Chunk) -> Result<()> {
        match self.start(chunk).await {
            Ok(true) => return self.read(chunk).await,
            Ok(false) => {}
            Err(failure) if GONE.contains(&failure.code()) => self.session.recover().await?,
            Err(failure) => return Err(failure.into()),
        }
        tracing::info!("{} was altered during its copy, which needs a new snapshot", chunk.job.table.name());
        chunk.job.abandon();
        self.session.query("ROLLBACK TO unlocked").await?;
        Ok(())
    }

    /// Starts the COPY, unless the name now leads to another file, which the snapshot would see as empty.
    async fn start(&mut self, chunk: &Chunk) -> Result<bool, Failure> {
        let leaf = &chunk.job.table.leaves[chunk.leaf];
        let (name, literal) = (leaf.name.sql(), escape_literal(&leaf.name.sql()));
        let lock = format!("LOCK ONLY {name} IN ACCESS SHARE MODE; SELECT pg_relation_filenode({literal}::regclass)");
        if self.session.query(&lock).await? != [leaf.filenode.to_string()] {
            return Ok(false);
        }
        // The rollback releases the lock as soon as the rows are out.
        self.session.query(&format!("{}; ROLLBACK TO unlocked", chunk.copy_statement())).await?;
        Ok(true)
    }

    async fn read(&mut self, chunk: &Chunk) -> Result<()> {
        let Span(mut sent, end) = chunk.span;
        let mut next = sent;
        loop {
            self.events.seen_ms = now_ms();
            match self.decode(chunk, &mut next) {
                Ok(true) => return self.send(chunk, Span(sent, end)).await,
                Ok(false) if self.events.is_full() => {
                    self.send(chunk, Span(sent, next)).await?;
                    sent = next;
                }
                Ok(false) => drop(self.session.fill().await?),
                Err(error) => {
                    if error.kind() == ErrorKind::BadRecord {
                        self.send(chunk, Span(sent, next)).await?;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Adds the rows that have arrived until the batch is full, and says whether the chunk has ended.
    fn decode(&mut self, chunk: &Chunk, next: &mut Tid) -> Result<bool> {
        let layout = &chunk.job.layout;
        while !self.events.is_full() {
            let Some(frame) = self.session.buffered()? else { break };
            match frame.tag {
                b'd' if frame.is_cut() => return Err(layout.too_large(frame.size_bytes)),
                b'd' => {
                    let (tid, row) = self.parser.parse(frame.body).ok_or_else(|| malformed("COPY row"))?;
                    if tid < *next {
                        return Err(Error::needs_operator("the server sent rows out of their stored order"));
                    }
                    self.events.push(layout, Op::Read, [None, Some(row)], &self.stamp)?;
                    *next = tid.next();
                }
                b'Z' => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    async fn send(&mut self, chunk: &Chunk, span: Span) -> Result<()> {
        let permit = self.ledger.out.reserve(self.events.batch().size_bytes()).await;
        chunk.job.send(chunk, span, SourceBatch::new(self.events.take()), permit, (&self.ledger, &self.task));
        self.task.step("postgres: rows sent")
    }
}
