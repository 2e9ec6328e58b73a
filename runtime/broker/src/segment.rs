//! A segment: a file of record batches, a sparse index of their offsets and times, and a list of aborted transactions.

use acequia_log::batch::{HEADER_BYTES, Header};
use acequia_sdk::Offset;
use serde::{Deserialize, Serialize};

use crate::LEADER_EPOCH;
use crate::error::Result;
use crate::files::{FileId, Files, Kind, Unsynced};
use crate::partition::PartitionId;
use crate::transactions::{AbortIndex, Aborted};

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
    /// When the first of its compacted tombstones and markers may go.
    pub tombstone_due_ms: Option<i64>,
    pub aborts: AbortIndex,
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
            aborts: AbortIndex::default(),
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

    /// Stamps and writes one batch, which has its base offset already. With `aborts_from`, it is the marker of a
    /// transaction that began there and is aborted.
    pub fn append(
        &mut self,
        files: &Files,
        to: PartitionId,
        segment: &mut Segment,
        batch: &mut [u8],
        aborts_from: Option<Offset>,
    ) -> Result<Header> {
        let header = Header::parse(batch).expect("a batch is checked before it is queued");
        // Replay gives the header alone of a batch that is in its segment already.
        if batch.len() == header.size_bytes {
            let stamp = stamp(batch);
            batch[STAMP].copy_from_slice(&stamp);
            files.write(segment.file(to, Kind::Log), batch, segment.size_bytes, &mut self.unsynced)?;
        }
        if segment.size_bytes - segment.indexed_bytes >= self.index_interval_bytes {
            let entry = IndexEntry {
                offset: header.base_offset,
                position: segment.size_bytes,
                earlier_max_timestamp_ms: segment.max_timestamp_ms,
            };
            let position = segment.index_entries * ENTRY_BYTES as u64;
            files.write(segment.file(to, Kind::Index), &entry.encode(), position, &mut self.unsynced)?;
            segment.index_entries += 1;
            segment.indexed_bytes = segment.size_bytes;
        }
        if let Some(first) = aborts_from {
            let (aborted, AbortIndex { count, reach }) =
                (Aborted { producer_id: header.producer_id, first, marker: header.base_offset }, segment.aborts);
            let position = count * ENTRY_BYTES as u64;
            files.write(segment.file(to, Kind::Aborts), &aborted.encode(), position, &mut self.unsynced)?;
            segment.aborts = AbortIndex { count: count + 1, reach: reach.max(aborted.marker.0 - first.0) };
        }
        segment.size_bytes += header.size_bytes as u64;
        segment.next = header.next_offset();
        segment.max_timestamp_ms = segment.max_timestamp_ms.max(header.max_timestamp_ms);
        Ok(header)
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
    fn encode(&self) -> Entry {
        encode_entry([self.offset.0, self.position.cast_signed(), self.earlier_max_timestamp_ms])
    }

    pub fn decode(bytes: &Entry) -> Option<Self> {
        let [offset, position, earlier_max_timestamp_ms] = decode_entry(bytes)?;
        Some(Self { offset: Offset(offset), position: position.cast_unsigned(), earlier_max_timestamp_ms })
    }
}

pub(crate) const ENTRY_BYTES: usize = 28;
const FIELDS_BYTES: usize = 24;

/// Of an index or of a list of aborted transactions: three numbers and their checksum.
pub(crate) type Entry = [u8; ENTRY_BYTES];

pub(crate) fn encode_entry(fields: [i64; 3]) -> Entry {
    let (mut bytes, fields) = ([0; ENTRY_BYTES], fields.map(i64::to_be_bytes));
    bytes[..FIELDS_BYTES].copy_from_slice(fields.as_flattened());
    bytes[FIELDS_BYTES..].copy_from_slice(&crc_fast::crc32_iscsi(fields.as_flattened()).to_be_bytes());
    bytes
}

pub(crate) fn decode_entry(bytes: &Entry) -> Option<[i64; 3]> {
    let fields = std::array::from_fn(|at| i64::from_be_bytes(bytes.as_chunks().0[at]));
    (encode_entry(fields) == *bytes).then_some(fields)
}
