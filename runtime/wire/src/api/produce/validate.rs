//! Kafka's checks on a client's batch. Every record is read, so that no consumer meets one that it cannot get past.

use std::time::{SystemTime, UNIX_EPOCH};

use acequia_broker::LEADER_EPOCH;
use acequia_log::batch::{BadBatch, Compression, Header, RecordBatch, batches};
use acequia_sdk::Offset;
use kafka_protocol::ResponseError;

use super::Refusal;

/// For all batches of one request together.
const UNPACKED_MAX_BYTES: usize = 64 << 20;
/// Kafka's default. A record from further ahead would keep retention off its segment.
const FUTURE_MAX_MS: i64 = 3_600_000;
const ZSTD_FROM: i16 = 7;

/// Checks the batches of one request.
pub(super) struct Validator {
    version: i16,
    timestamp_max_ms: i64,
    room_bytes: usize,
    scratch: Vec<u8>,
}

impl Validator {
    pub fn new(version: i16) -> Self {
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        Self { version, timestamp_max_ms: now_ms + FUTURE_MAX_MS, room_bytes: UNPACKED_MAX_BYTES, scratch: Vec::new() }
    }

    /// Gives the batch as it is to be stored.
    pub fn accept(&mut self, records: &[u8], needs_keys: bool) -> Result<Vec<u8>, Refusal> {
        let mut all = batches(records);
        let (Some(batch), None) = (all.next().transpose()?, all.next()) else {
            return Err(invalid("send exactly one batch for each partition"));
        };
        batch.verify_checksum()?;
        self.check_header(&batch.header)?;
        self.scratch.clear();
        let checked = self.check_records(&batch, needs_keys);
        self.room_bytes = self.room_bytes.saturating_sub(self.scratch.len());

        let header = Header { leader_epoch: LEADER_EPOCH, max_timestamp_ms: checked?, ..batch.header };
        let mut stored = batch.bytes.to_vec();
        if header != batch.header {
            header.write(&mut stored);
        }
        Ok(stored)
    }

    fn check_header(&self, header: &Header) -> Result<(), Refusal> {
        if header.producer_id != -1 || header.has(Header::TRANSACTIONAL) {
            Err(invalid("idempotent and transactional writes are not served; set enable.idempotence=false"))
        } else if header.has(Header::LOG_APPEND_TIME) {
            Err(Refusal::new(ResponseError::InvalidTimestamp, "a producer may not set the log's append time"))
        } else if header.flags != 0 {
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
    fn check_records(&mut self, batch: &RecordBatch<'_>, needs_keys: bool) -> Result<i64, Refusal> {
        let mut max_timestamp_ms = i64::MIN;
        for (record, offset) in batch.records(&mut self.scratch, self.room_bytes)?.zip(0..) {
            let record = record?;
            if record.offset != Offset(offset) {
                return Err(invalid("a batch's offsets must rise by one"));
            }
            if needs_keys && record.key.is_none() {
                return Err(invalid("the topic is compacted, so every record needs a key"));
            }
            max_timestamp_ms = max_timestamp_ms.max(record.timestamp_ms);
        }
        if max_timestamp_ms > self.timestamp_max_ms {
            let reason = "a timestamp is over an hour ahead; send milliseconds, and check the producer's clock";
            return Err(Refusal::new(ResponseError::InvalidTimestamp, reason));
        }
        Ok(max_timestamp_ms)
    }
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
