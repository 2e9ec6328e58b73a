//! A segment: a file of record batches, and a sparse index of their offsets and times.

use acequia_log::batch::{HEADER_BYTES, Header};
use acequia_sdk::Offset;
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::LEADER_EPOCH;
use crate::error::Result;
use crate::files::{FileId, Files, Kind, Unsynced};
use crate::partition::PartitionId;

/// Where a batch has its leader epoch. Kafka's checksum leaves out the base offset and the length, so on disk this
/// field holds a checksum of the whole header, and a reader can trust a header without reading the records.
const STAMP: std::ops::Range<usize> = 12..16;

/// What is known of a segment without opening it. Its files may be longer than this says; the rest is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub base: Offset,
    /// Grows with each compaction, so that a rewritten segment never shares a name with the one it replaces.
    pub revision: u32,
    /// The offset after its last batch.
    pub next: Offset,
    pub size_bytes: u64,
    pub index_entries: u64,
    /// The position of the last index entry.
    pub indexed_bytes: u64,
    pub max_timestamp_ms: i64,
    /// By the broker's clock, as is `written_ms`.
    pub created_ms: i64,
    pub written_ms: i64,
    /// When the first of its compacted tombstones may go.
    pub tombstone_due_ms: Option<i64>,
}

impl Segment {
    pub fn new(base: Offset, revision: u32, now_ms: i64) -> Self {
        Self {
            base,
            revision,
            next: base,
            size_bytes: 0,
            index_entries: 0,
            indexed_bytes: 0,
            max_timestamp_ms: i64::MIN,
            created_ms: now_ms,
            written_ms: now_ms,
            tombstone_due_ms: None,
        }
    }

    pub fn file(&self, partition: PartitionId, kind: Kind) -> FileId {
        FileId { partition, base: self.base, revision: self.revision, kind }
    }
}

/// Appends to segments, and remembers which files that leaves to be synced.
pub(crate) struct Appender {
    pub index_interval_bytes: u64,
    pub unsynced: Unsynced,
}

impl Appender {
    pub fn new(index_interval_bytes: u64) -> Self {
        Self { index_interval_bytes, unsynced: Unsynced::default() }
    }

    /// Stamps and writes one batch, which has its base offset already.
    pub fn append(&mut self, files: &Files, to: PartitionId, segment: &mut Segment, batch: &mut [u8]) -> Result<()> {
        let header = Header::parse(batch).expect("a batch is checked before it is queued");
        let stamp = stamp(batch);
        batch[STAMP].copy_from_slice(&stamp);
        files.write(segment.file(to, Kind::Log), batch, segment.size_bytes, &mut self.unsynced)?;
        if segment.size_bytes - segment.indexed_bytes >= self.index_interval_bytes {
            let entry = IndexEntry {
                offset: header.base_offset,
                position: segment.size_bytes,
                earlier_max_timestamp_ms: segment.max_timestamp_ms,
            };
            let position = segment.index_entries * IndexEntry::BYTES as u64;
            files.write(segment.file(to, Kind::Index), &entry.encode(), position, &mut self.unsynced)?;
            segment.index_entries += 1;
            segment.indexed_bytes = segment.size_bytes;
        }
        segment.size_bytes += batch.len() as u64;
        segment.next = header.next_offset();
        segment.max_timestamp_ms = segment.max_timestamp_ms.max(header.max_timestamp_ms);
        Ok(())
    }
}

fn stamp(batch: &[u8]) -> [u8; 4] {
    let mut header = *batch.first_chunk::<HEADER_BYTES>().expect("a batch has a header");
    header[STAMP].fill(0);
    crc_fast::crc32_iscsi(&header).to_be_bytes()
}

/// Reads the header of a batch as it is on disk, if that is whole and undamaged.
pub(crate) fn stored_header(batch: &[u8]) -> Option<Header> {
    Header::parse(batch).ok().filter(|_| batch[STAMP] == stamp(batch))
}

/// Turns a stored batch back into Kafka's form.
pub(crate) fn unstamp(batch: &mut [u8]) {
    batch[STAMP].copy_from_slice(&LEADER_EPOCH.to_be_bytes());
}

/// Offsets and the running maximum of timestamps both only grow, so one list can be bisected by either.
#[derive(Clone, Copy)]
pub(crate) struct IndexEntry {
    /// The base offset of the batch at `position`.
    pub offset: Offset,
    pub position: u64,
    /// Of all the segment's batches before `position`.
    pub earlier_max_timestamp_ms: i64,
}

impl IndexEntry {
    pub const BYTES: usize = 28;
    const FIELDS_BYTES: usize = 24;

    fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = bytes.as_mut_slice();
        out.put_i64(self.offset.0);
        out.put_u64(self.position);
        out.put_i64(self.earlier_max_timestamp_ms);
        let checksum = crc_fast::crc32_iscsi(&bytes[..Self::FIELDS_BYTES]);
        bytes[Self::FIELDS_BYTES..].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let mut input = bytes.as_slice();
        let (offset, position, earlier_max_timestamp_ms) = (Offset(input.get_i64()), input.get_u64(), input.get_i64());
        let is_intact = input.get_u32() == crc_fast::crc32_iscsi(&bytes[..Self::FIELDS_BYTES]);
        is_intact.then_some(Self { offset, position, earlier_max_timestamp_ms })
    }
}
