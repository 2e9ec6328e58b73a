//! The fixed part at the front of a batch.

use acequia_sdk::Offset;
use bytes::{Buf, BufMut};

use super::{BadBatch, Compression};

pub const HEADER_BYTES: usize = 61;

/// The base offset and the length field, which the length does not count.
const PREFIX_BYTES: usize = 12;
const CHECKSUM_AT: usize = 17;
const CHECKSUMMED_FROM: usize = 21;
const MAGIC: i8 = 2;

const COMPRESSION_BITS: i16 = 0b111;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size_bytes: usize,
    pub leader_epoch: i32,
    pub compression: Compression,
    /// The attribute bits above the compression's.
    pub flags: i16,
    pub last_offset_delta: i32,
    pub base_timestamp_ms: i64,
    pub max_timestamp_ms: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    /// Every record's timestamp is the batch's `max_timestamp_ms`.
    pub const LOG_APPEND_TIME: i16 = 1 << 3;
    pub const TRANSACTIONAL: i16 = 1 << 4;
    pub const CONTROL: i16 = 1 << 5;

    /// Reads the first [`HEADER_BYTES`] of a batch. The checksum is not checked.
    pub fn parse(bytes: &[u8]) -> Result<Self, BadBatch> {
        let mut input = bytes.get(..HEADER_BYTES).ok_or(BadBatch::Truncated)?;
        let (base_offset, length, leader_epoch) = (input.get_i64(), input.get_i32(), input.get_i32());
        match input.get_i8() {
            MAGIC => input.advance(CHECKSUMMED_FROM - CHECKSUM_AT),
            magic => return Err(BadBatch::Magic(magic)),
        }
        let attributes = input.get_i16();
        let header = Self {
            base_offset: Offset(base_offset),
            size_bytes: usize::try_from(length).unwrap_or(0) + PREFIX_BYTES,
            leader_epoch,
            compression: Compression::from_id(attributes & COMPRESSION_BITS)?,
            flags: attributes & !COMPRESSION_BITS,
            last_offset_delta: input.get_i32(),
            base_timestamp_ms: input.get_i64(),
            max_timestamp_ms: input.get_i64(),
            producer_id: input.get_i64(),
            producer_epoch: input.get_i16(),
            base_sequence: input.get_i32(),
            record_count: input.get_i32(),
        };
        if header.size_bytes < HEADER_BYTES || header.last_offset_delta < 0 || header.record_count < 0 {
            return Err(BadBatch::Malformed("a length or count is too small"));
        }
        Ok(header)
    }

    /// The offset after the batch's last.
    pub fn next_offset(&self) -> Offset {
        Offset(self.base_offset.0.saturating_add(i64::from(self.last_offset_delta) + 1))
    }

    pub fn has(&self, flag: i16) -> bool {
        self.flags & flag != 0
    }

    /// Writes this header over the first [`HEADER_BYTES`] of `batch`, with the length and checksum of `batch`.
    pub fn write(&self, batch: &mut [u8]) {
        let length = i32::try_from(batch.len() - PREFIX_BYTES).expect("the record limit keeps a batch under 2 GiB");
        let mut out = &mut batch[..HEADER_BYTES];
        out.put_i64(self.base_offset.0);
        out.put_i32(length);
        out.put_i32(self.leader_epoch);
        out.put_i8(MAGIC);
        out.put_u32(0);
        out.put_i16(self.flags | self.compression as i16);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp_ms);
        out.put_i64(self.max_timestamp_ms);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        let checksum = checksum(batch);
        batch[CHECKSUM_AT..CHECKSUMMED_FROM].copy_from_slice(&checksum);
    }
}

/// Gives a batch its place in a partition. Kafka's checksum leaves this field out, so it stays right.
pub fn set_base_offset(batch: &mut [u8], offset: Offset) {
    batch[..8].copy_from_slice(&offset.0.to_be_bytes());
}

pub(super) fn matches_checksum(batch: &[u8]) -> bool {
    batch[CHECKSUM_AT..CHECKSUMMED_FROM] == checksum(batch)
}

fn checksum(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[CHECKSUMMED_FROM..]).to_be_bytes()
}
