//! Runs a source, and commits each of its batches with its offsets in one transaction.

use std::collections::HashMap;
use std::sync::Arc;

use acequia_config::{SourceRole, TopicSettings};
use acequia_log::batch::BatchWriter;
use acequia_log::{Pending, Producer, Retention, Transaction};
use acequia_pipeline::{Encoder, Target, TopicNamer};
use acequia_sdk::{Acks, Error, Inbox, Parcel, Result, Room, SourceBatch, SourceIo, Stream, Ticket, outbox};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::supervisor::{Attempt, panicked};
use crate::{now_ms, offsets, state_topic};

pub(crate) async fn run(attempt: &Attempt, role: SourceRole) -> Result<()> {
    let Attempt { shared, assignment, task, .. } = attempt;
    // The fence comes first: offsets read before it could still be overtaken by an earlier owner.
    let producer = shared.log.producer(&shared.cluster.task_producer_id(&assignment.name, assignment.index)).await?;
    task.step("source fenced")?;
    let offsets = shared.offsets.read(&assignment.name).await?;
    task.step("offsets read")?;

    let ((out, commits), (inbox, acks)) = outbox(shared.budget.clone());
    let io = SourceIo { offsets, out, commits, stop: assignment.stop.child_token(), once: shared.settings.once };
    // A task of its own, so that the source reads on, and answers keepalives, while batches are encoded.
    let source = AbortOnDropHandle::new(tokio::spawn((role.build)(task.clone()).run(io).in_current_span()));

    let template = role.topic.name.clone();
    let writer = Writer {
        attempt,
        producer,
        encoder: Encoder::new(task.record_max_bytes),
        namer: TopicNamer { connector: assignment.name.clone(), template, stream_labels: role.stream_labels },
        settings: role.topic,
        partition_counts: HashMap::new(),
    };
    // The outbox's bound on batches in flight bounds this queue too.
    let (in_flight, to_await) = mpsc::unbounded_channel();
    tokio::try_join!(writer.run(inbox, in_flight), acknowledge(attempt, to_await, &acks))?;
    source.await.unwrap_or_else(|_| Err(panicked()))
}

struct InFlight {
    pending: Pending,
    ticket: Ticket,
    has_records: bool,
    _room: Room,
}

async fn acknowledge(attempt: &Attempt, mut in_flight: mpsc::UnboundedReceiver<InFlight>, acks: &Acks) -> Result<()> {
    while let Some(commit) = in_flight.recv().await {
        commit.pending.await?;
        attempt.task.step("batch durable")?;
        acks.durable(commit.ticket);
        if commit.has_records {
            attempt.moved_records();
        }
    }
    Ok(())
}

struct Writer<'a> {
    attempt: &'a Attempt,
    producer: Box<dyn Producer>,
    encoder: Encoder,
    namer: TopicNamer,
    settings: TopicSettings,
    /// Of the topics that this attempt has made sure of.
    partition_counts: HashMap<Arc<str>, usize>,
}

impl Writer<'_> {
    /// Starts each commit without waiting for the one before, until the source has ended.
    async fn run(mut self, mut inbox: Inbox, in_flight: mpsc::UnboundedSender<InFlight>) -> Result<()> {
        while let Some(Parcel { batch, ticket, room }) = inbox.next().await {
            let has_records = !batch.records.is_empty();
            let transaction = self.transaction(batch).await?;
            self.attempt.task.step("batch encoded")?;
            let pending = if transaction.is_empty() {
                Box::pin(async { Ok(()) })
            } else {
                self.producer.commit(transaction).await?
            };
            self.attempt.task.step("commit started")?;
            let _ = in_flight.send(InFlight { pending, ticket, has_records, _room: room });
            // Encoding takes long and seldom waits. Without this, finished commits would go unanswered meanwhile.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn transaction(&mut self, batch: SourceBatch) -> Result<Transaction> {
        let cluster = &self.attempt.shared.cluster;
        let (mut transaction, mut schemas) = (Transaction::new(), BatchWriter::default());
        let unplanned = batch.records.runs().map(|(stream, _)| stream).filter(|stream| !self.encoder.has_plan(stream));
        for stream in unplanned.collect::<Vec<_>>() {
            if self.encoder.has_plan(stream) {
                continue;
            }
            let target = self.target(stream).await?;
            if let Some(entry) = self.encoder.plan(stream, target) {
                state_topic::put(&mut schemas, &entry.id, Some(&entry.json));
            }
        }
        if !schemas.is_empty() {
            transaction.push((cluster.schemas.clone(), schemas));
        }
        self.encoder.encode(&batch.records, now_ms(), &mut transaction)?;
        if !batch.offsets.is_empty() {
            transaction.push((cluster.offsets.clone(), offsets::encode(&self.namer.connector, &batch.offsets)));
        }
        Ok(transaction)
    }

    async fn target(&mut self, stream: &Stream) -> Result<Target> {
        let shared = &self.attempt.shared;
        let spec = self.settings.spec(&self.namer.name(stream)?);
        if shared.cluster.is_reserved(&spec.name) {
            return Err(Error::needs_operator(format!("topic {} is reserved for internal use", spec.name))
                .hint("set the connector's `topic` to another name"));
        }
        if !self.partition_counts.contains_key(&spec.name) {
            let count = shared.log.ensure_topic(&spec).await?.partitions;
            self.partition_counts.insert(Arc::clone(&spec.name), count.cast_unsigned() as usize);
        }
        let partition_count = self.partition_counts[&spec.name];
        Ok(Target { partition_count, is_compacted: spec.retention == Retention::Compact, name: spec.name })
    }
}
