//! Kafka's checks on a client's batch. Every record is read, so that no consumer meets one that it cannot get past.

use acequia_broker::{Clock, LEADER_EPOCH, SystemClock, TopicConfig};
use acequia_log::batch::{BadBatch, Compression, HEADER_BYTES, Header, RecordBatch, StoredRecord, batches};
use acequia_sdk::Offset;
use kafka_protocol::ResponseError;

use super::Refusal;

/// For all batches of one request together.
const UNPACKED_MAX_BYTES: usize = crate::memory::WRITES_MAX_BYTES;
const ZSTD_FROM: i16 = 7;
const NO_TIMESTAMP: i64 = -1;

/// Checks the batches of one request.
pub(super) struct Validator {
    version: i16,
    has_transactional_id: bool,
    now_ms: i64,
    room_bytes: usize,
    scratch: Vec<u8>,
}

impl Validator {
    pub fn new(version: i16, has_transactional_id: bool) -> Self {
        let now_ms = SystemClock.now_ms();
        Self { version, has_transactional_id, now_ms, room_bytes: UNPACKED_MAX_BYTES, scratch: Vec::new() }
    }

    /// Gives the batch as it is to be stored.
    pub fn accept(&mut self, records: &[u8], config: &TopicConfig) -> Result<Vec<u8>, Refusal> {
        let mut all = batches(records);
        let (Some(batch), None) = (all.next().transpose()?, all.next()) else {
            return Err(invalid("send exactly one batch for each partition"));
        };
        check_size(batch.bytes, config)?;
        batch.verify_checksum()?;
        self.check_header(&batch.header)?;
        self.scratch.clear();
        let checked = self.check_records(&batch, config);
        self.room_bytes = self.room_bytes.saturating_sub(self.scratch.len());

        let compression = config.compression.unwrap_or(batch.header.compression);
        let mut header = Header { leader_epoch: LEADER_EPOCH, compression, max_timestamp_ms: checked?, ..batch.header };
        if config.uses_log_append_time {
            (header.flags, header.max_timestamp_ms) = (header.flags | Header::LOG_APPEND_TIME, self.now_ms);
        }
        let mut stored = self.pack(&batch, compression);
        check_size(&stored, config)?;
        // Clients leave the leader epoch out. Storage sets it anyway, so it alone is not worth a second checksum.
        if header != (Header { leader_epoch: LEADER_EPOCH, ..batch.header }) {
            header.write(&mut stored);
        }
        Ok(stored)
    }

    fn check_header(&self, header: &Header) -> Result<(), Refusal> {
        let is_transactional = header.has(Header::TRANSACTIONAL);
        if is_transactional && !self.has_transactional_id {
            let reason = "a transactional batch needs a transactional id in its request";
            Err(Refusal::new(ResponseError::TransactionalIdAuthorizationFailed, reason))
        } else if (is_transactional || header.producer_id >= 0)
            && (header.producer_id < 0 || header.producer_epoch < 0 || header.base_sequence < 0)
        {
            Err(invalid("an idempotent or transactional batch needs a producer id, an epoch and a sequence"))
        } else if header.has(Header::LOG_APPEND_TIME) {
            Err(Refusal::new(ResponseError::InvalidTimestamp, "a producer may not set the log's append time"))
        } else if header.has(!Header::TRANSACTIONAL) {
            Err(invalid("the batch has attributes that only a broker may set"))
        } else if header.base_offset != Offset(0) || header.record_count - 1 != header.last_offset_delta {
            Err(invalid("a batch's offsets must run from 0 to its last record"))
        } else if header.compression == Compression::Zstd && self.version < ZSTD_FROM {
            Err(Refusal::new(ResponseError::UnsupportedCompressionType, "zstd needs a client for Kafka 2.1 or newer"))
        } else {
            Ok(())
        }
    }

    /// Gives the highest timestamp, which some clients leave out of the header.
    fn check_records(&mut self, batch: &RecordBatch<'_>, config: &TopicConfig) -> Result<i64, Refusal> {
        let mut max_timestamp_ms = i64::MIN;
        for (record, index) in batch.records(&mut self.scratch, self.room_bytes)?.zip(0..) {
            let record = record?;
            check_record(&record, index, config, self.now_ms)
                .map_err(|(code, reason)| Refusal { record: Some(index), ..Refusal::new(code, reason) })?;
            max_timestamp_ms = max_timestamp_ms.max(record.timestamp_ms);
        }
        Ok(max_timestamp_ms)
    }

    /// Copies a batch whose records have just been checked, with this codec.
    fn pack(&self, batch: &RecordBatch<'_>, compression: Compression) -> Vec<u8> {
        if compression == batch.header.compression {
            return batch.bytes.to_vec();
        }
        let is_plain = batch.header.compression == Compression::None;
        let mut packed = vec![0; HEADER_BYTES];
        compression.compress(if is_plain { &batch.bytes[HEADER_BYTES..] } else { &self.scratch }, &mut packed);
        packed
    }
}

#[inline]
fn check_record(
    record: &StoredRecord<'_>,
    index: i32,
    config: &TopicConfig,
    now_ms: i64,
) -> Result<(), (ResponseError, &'static str)> {
    let age_ms = now_ms.saturating_sub(record.timestamp_ms);
    if record.offset != Offset(index.into()) {
        Err((ResponseError::InvalidRecord, "a batch's offsets must rise by one"))
    } else if config.compacts && record.key.is_none() {
        Err((ResponseError::InvalidRecord, "the topic is compacted, so every record needs a key"))
    } else if config.uses_log_append_time || record.timestamp_ms == NO_TIMESTAMP {
        Ok(())
    } else if age_ms > config.timestamp_before_max_ms {
        Err((ResponseError::InvalidTimestamp, "a timestamp is older than message.timestamp.before.max.ms allows"))
    } else if age_ms.saturating_neg() > config.timestamp_after_max_ms {
        let reason = "a timestamp is further ahead than message.timestamp.after.max.ms allows; \
                      send milliseconds, and check the producer's clock";
        Err((ResponseError::InvalidTimestamp, reason))
    } else {
        Ok(())
    }
}

fn check_size(batch: &[u8], config: &TopicConfig) -> Result<(), Refusal> {
    let (size_bytes, max_bytes) = (batch.len(), config.max_message_bytes);
    if size_bytes <= max_bytes {
        return Ok(());
    }
    let reason = format!("the batch has {size_bytes} bytes, and the topic's max.message.bytes is {max_bytes}");
    Err(Refusal::new(ResponseError::MessageTooLarge, reason))
}

fn invalid(reason: &str) -> Refusal {
    Refusal::new(ResponseError::InvalidRecord, reason)
}

impl From<BadBatch> for Refusal {
    fn from(bad: BadBatch) -> Self {
        match bad {
            BadBatch::Truncated | BadBatch::Checksum => Self::new(ResponseError::CorruptMessage, bad),
            BadBatch::Magic(_) | BadBatch::Malformed(_) | BadBatch::Compression(_) => invalid(&bad.to_string()),
            BadBatch::TooLarge { .. } => {
                let reason = format!("the request unpacks to over {UNPACKED_MAX_BYTES} bytes; send smaller batches");
                Self::new(ResponseError::MessageTooLarge, reason)
            }
        }
    }
}
