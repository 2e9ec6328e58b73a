//! From a source's batch to the record batches of its topics' partitions.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use acequia_log::Transaction;
use acequia_log::batch::BatchWriter;
use acequia_sdk::{Batch, Error, Payload, Record, Result, SchemaKind, Stream, TopicPartition};

use crate::json::{Mismatch, RowPlan};
use crate::partitioner::partition_of;
use crate::{SCHEMA_HEADER, SchemaEntry};

/// A compacted topic refuses records without a key, so a truncate has this one there.
const BROADCAST_KEY: &[u8] = br#"{"acequia.broadcast":true}"#;

/// The most memory that a scratch buffer keeps after a large record.
const SCRATCH_KEEP_BYTES: usize = 1024 * 1024;

/// The topic that a stream goes to.
pub struct Target {
    pub name: Arc<str>,
    pub partition_count: usize,
    pub is_compacted: bool,
}

pub struct Encoder {
    record_max_bytes: usize,
    /// By the stream's address, which the plan's `Weak` keeps from being reused.
    plans: HashMap<usize, Plan>,
    topics: Vec<Topic>,
    topics_by_name: HashMap<Arc<str>, usize>,
    /// Counts batches. Keyless records change partition with it.
    round: usize,
    key: Vec<u8>,
    value: Vec<u8>,
}

struct Plan {
    stream: Weak<Stream>,
    topic: usize,
    key: Option<RowPlan>,
    value: Option<RowPlan>,
    schema_id: Option<String>,
    is_change: bool,
}

struct Topic {
    target: Target,
    /// For each partition, the round in which it was last written and its place in that round's transaction.
    slots: Vec<(usize, usize)>,
}

fn address(stream: &Arc<Stream>) -> usize {
    Arc::as_ptr(stream).addr()
}

impl Encoder {
    pub fn new(record_max_bytes: usize) -> Self {
        let (plans, topics, topics_by_name, key, value) = Default::default();
        Self { record_max_bytes, plans, topics, topics_by_name, round: 0, key, value }
    }

    pub fn has_plan(&self, stream: &Arc<Stream>) -> bool {
        self.plans.contains_key(&address(stream))
    }

    /// Plans a stream. The entry that it returns must be stored no later than the stream's first record.
    pub fn plan(&mut self, stream: &Arc<Stream>, target: Target) -> Option<SchemaEntry> {
        if self.plans.len() == self.plans.capacity() {
            self.plans.retain(|_, plan| plan.stream.strong_count() > 0);
            self.plans.reserve(self.plans.len());
        }
        let topic = *self.topics_by_name.entry(Arc::clone(&target.name)).or_insert_with(|| {
            self.topics.push(Topic { slots: vec![(0, 0); target.partition_count], target });
            self.topics.len() - 1
        });
        let entry = SchemaEntry::of(stream);
        let plan = Plan {
            stream: Arc::downgrade(stream),
            topic,
            key: stream.key_schema.as_deref().map(RowPlan::new),
            value: stream.value_schema.as_deref().map(RowPlan::new),
            schema_id: entry.as_ref().map(|entry| entry.id.clone()),
            is_change: stream.value_schema.as_ref().is_some_and(|schema| schema.kind == SchemaKind::Change),
        };
        self.plans.insert(address(stream), plan);
        entry
    }

    /// Appends one record batch for each partition that `batch` touches. Each of its streams must have a plan.
    pub fn encode(&mut self, batch: &Batch, now_ms: i64, transaction: &mut Transaction) -> Result<()> {
        self.round += 1;
        for (stream, records) in batch.runs() {
            let plan = &self.plans[&address(stream)];
            let topic = &mut self.topics[plan.topic];
            // JSON takes about twice the room of cells.
            let expected_bytes = 2 * batch.size_bytes() / batch.len() * records.len() / topic.slots.len();
            let schema_header = plan.schema_id.as_ref().map(|id| (SCHEMA_HEADER, Some(id.as_bytes())));
            for record in records {
                let mismatch = |Mismatch| {
                    refuse(&topic.target, "does not fit its schema", "report this to the connector's authors")
                };
                let key = to_bytes(&record.key, plan.key.as_ref(), &mut self.key).map_err(mismatch)?;
                let value = to_bytes(&record.value, plan.value.as_ref(), &mut self.value).map_err(mismatch)?;
                let key = admit(&topic.target, &record, key, value, self.record_max_bytes)?;
                let count = topic.slots.len();
                let first = match key {
                    _ if count == 1 || record.is_broadcast => 0,
                    Some(key) => partition_of(key, count),
                    // Without a key, only a single partition keeps a row's changes in order.
                    None if plan.is_change => 0,
                    None => self.round % count,
                };
                for partition in first..if record.is_broadcast { count } else { first + 1 } {
                    let headers = schema_header.into_iter().chain(record.headers.clone());
                    let writer = topic.writer(partition, self.round, expected_bytes, transaction);
                    writer.push_with_headers(record.timestamp_ms.unwrap_or(now_ms), key, value, headers);
                }
            }
        }
        for scratch in [&mut self.key, &mut self.value] {
            scratch.clear();
            scratch.shrink_to(SCRATCH_KEEP_BYTES);
        }
        Ok(())
    }
}

impl Topic {
    #[inline]
    fn writer<'a>(
        &mut self,
        partition: usize,
        round: usize,
        expected_bytes: usize,
        transaction: &'a mut Transaction,
    ) -> &'a mut BatchWriter {
        let slot = &mut self.slots[partition];
        if slot.0 != round {
            *slot = (round, transaction.len());
            let partition = TopicPartition::new(Arc::clone(&self.target.name), partition as i32);
            transaction.push((partition, BatchWriter::with_capacity(expected_bytes)));
        }
        &mut transaction[slot.1].1
    }
}

#[inline]
fn to_bytes<'a>(
    payload: &Payload<'a>,
    plan: Option<&RowPlan>,
    scratch: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>, Mismatch> {
    match payload {
        Payload::Null => Ok(None),
        Payload::Bytes(bytes) | Payload::Json(bytes) => Ok(Some(bytes)),
        Payload::Row(cells) => {
            scratch.clear();
            plan.ok_or(Mismatch)?.write(cells.clone(), scratch)?;
            Ok(Some(scratch))
        }
    }
}

/// Checks a record against its topic, and gives the key that it has there.
#[inline]
fn admit<'a>(
    target: &Target,
    record: &Record<'_>,
    key: Option<&'a [u8]>,
    value: Option<&[u8]>,
    max_bytes: usize,
) -> Result<Option<&'a [u8]>> {
    let size_bytes = key.unwrap_or_default().len() + value.unwrap_or_default().len();
    if size_bytes > max_bytes {
        let cause = format!("takes {size_bytes} bytes, over the limit of {max_bytes}");
        return Err(refuse(target, &cause, "raise the connector's `record_max_bytes`"));
    }
    match key {
        None if target.is_compacted && record.is_broadcast => Ok(Some(BROADCAST_KEY)),
        None if target.is_compacted => Err(refuse(
            target,
            "has no key, which a compacted topic needs",
            "remove `compact` from the connector's `topic`",
        )),
        key => Ok(key),
    }
}

#[cold]
fn refuse(target: &Target, cause: &str, remedy: &str) -> Error {
    Error::bad_record(format!("a record for topic {} {cause}", target.name)).hint(remedy)
}
