//! From what the log gives to the batches that a sink takes.

use std::sync::Arc;

use acequia_log::Fetched;
use acequia_log::batch::{self, BadBatch, RecordBatch};
use acequia_sdk::{BATCH_TARGET_BYTES, Batch, Error, Offset, Payload, Position, Result, SinkBatch, Stream};

use crate::SCHEMA_HEADER;

/// What one stored batch may unpack to. It is above the largest record that a connector can be set to write.
const UNPACKED_MAX_BYTES: usize = 1024 * 1024 * 1024;

/// Keeps its buffers from batch to batch. Drop it when idle, to free them.
#[derive(Default)]
pub struct Decoder {
    stream: Arc<Stream>,
    scratch: Vec<u8>,
    spare: Batch,
}

impl Decoder {
    /// Takes about one batch's worth of records off the front of `fetched`, which bounds memory however well they
    /// were compressed. Gives `None` once `fetched` is used up.
    pub fn next(&mut self, fetched: &mut Fetched) -> Result<Option<SinkBatch>> {
        if fetched.from >= fetched.next {
            return Ok(None);
        }
        let mut records = std::mem::take(&mut self.spare);
        let (mut used_bytes, mut next) = (0, fetched.from);
        for stored in batch::batches(&fetched.batches) {
            let header = stored.and_then(|stored| self.unpack(stored, next, &mut records).map(|()| stored.header));
            let header = header.map_err(|cause| {
                Error::bad_record(format!("cannot read {} at offset {next}: {cause}", fetched.partition))
                    .hint("check the producer that wrote it")
            })?;
            (used_bytes, next) = (used_bytes + header.size_bytes, header.next_offset().max(next));
            if records.size_bytes() >= BATCH_TARGET_BYTES {
                break;
            }
        }
        fetched.batches = fetched.batches.slice(used_bytes..);
        fetched.from = if fetched.batches.is_empty() { fetched.next } else { next };
        let end = Position { topic_id: fetched.topic_id, next: fetched.from };
        Ok(Some(SinkBatch { partition: fetched.partition.clone(), records, end }))
    }

    /// Takes back a batch's memory.
    pub fn recycle(&mut self, batch: SinkBatch) {
        self.spare = batch.records;
        self.spare.clear();
    }

    fn unpack(&mut self, stored: RecordBatch<'_>, from: Offset, out: &mut Batch) -> Result<(), BadBatch> {
        for record in stored.records(&mut self.scratch, UNPACKED_MAX_BYTES)? {
            let record = record?;
            if record.offset < from {
                continue;
            }
            let mut writer = out.record(&self.stream);
            let (mut is_ours, mut has_bad_name) = (false, false);
            writer.headers(record.headers.filter_map(|(name, value)| {
                let is_schema = name == SCHEMA_HEADER.as_bytes();
                is_ours |= is_schema;
                let name = Some(name).filter(|_| !is_schema).map(str::from_utf8)?;
                has_bad_name |= name.is_err();
                Some((name.ok()?, value))
            }));
            if has_bad_name {
                return Err(BadBatch::Malformed("a header's name is not UTF-8"));
            }
            writer.key(&record.key.map_or(Payload::Null, Payload::Bytes));
            writer.value(&record.value.map_or(Payload::Null, |value| {
                // Applications copy headers onto values of their own, so the header alone proves little.
                let is_object = value.starts_with(b"{") && value.ends_with(b"}");
                let is_json = is_ours && is_object && memchr::memchr2(b'\n', b'\r', value).is_none();
                if is_json { Payload::Json(value) } else { Payload::Bytes(value) }
            }));
            writer.timestamp_ms(record.timestamp_ms);
            writer.offset(record.offset.0);
            writer.finish();
        }
        Ok(())
    }
}
