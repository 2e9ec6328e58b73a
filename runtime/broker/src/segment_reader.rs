//! Reads one segment's files, and checks every byte that it hands out.

use std::ops::Range;

use acequia_log::batch::{HEADER_BYTES, Header, RecordBatch};
use acequia_sdk::Offset;

use crate::directory::Handle;
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::files::Kind;
use crate::partition::{Bookmark, Partition};
use crate::segment::{self, ENTRY_BYTES, IndexEntry, Segment};
use crate::store::Store;
use crate::transactions::Aborted;

/// From this size on, it is cheaper to read a batch's header first than to read part of it in vain.
const LARGE_BATCH_BYTES: usize = 16 << 10;
/// A longer copy would hold up the other tasks of an async thread.
const INLINE_MAX_BYTES: usize = 4 << 20;
/// A page's worth.
const ABORTS_PER_READ: u64 = 146;

/// The first batch that reaches past this offset and up to this time.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub offset: Offset,
    pub timestamp_ms: i64,
}

impl Target {
    pub fn at(offset: Offset) -> Self {
        Self { offset, timestamp_ms: i64::MIN }
    }

    pub fn is_within(&self, next: Offset, max_timestamp_ms: i64) -> bool {
        next > self.offset && max_timestamp_ms >= self.timestamp_ms
    }
}

pub(crate) enum Miss {
    WouldBlock,
    Error(StorageError),
}

impl From<StorageError> for Miss {
    fn from(error: StorageError) -> Self {
        Self::Error(error)
    }
}

pub(crate) struct SegmentReader<'a> {
    pub store: &'a Store,
    pub partition: &'a Partition,
    pub segment: Segment,
    pub may_block: bool,
}

impl SegmentReader<'_> {
    /// Gives the batches that begin before `until`, and the offset after them.
    pub fn read(&self, target: Target, until: Offset, max_bytes: usize) -> Result<Option<(Vec<u8>, Offset)>, Miss> {
        let log = self.open(Kind::Log)?;
        let Some((position, first)) = self.seek(&log, target)? else { return Ok(None) };
        if first.base_offset >= until {
            return Ok(Some((Vec::new(), until)));
        }
        let size = self.extent(&log, position, first, max_bytes)?;
        if size > INLINE_MAX_BYTES && !self.may_block {
            return Err(Miss::WouldBlock);
        }
        let mut bytes = vec![0; size];
        match self.fill(&log, &mut bytes, position) {
            // What cannot be read may lie past the first batch.
            Err(Miss::Error(_)) if size > first.size_bytes => return self.read(target, until, 0),
            filled => filled?,
        }

        // Good batches before a damaged one are handed out, and the next read reports the damage.
        let (mut end, mut next) = (0, target.offset);
        while let Some(header) = segment::stored_header(&bytes[end..])
            && header.base_offset < until
            && let Some(batch) = bytes[end..].get_mut(..header.size_bytes)
            && (RecordBatch { header, bytes: batch }).verify_checksum().is_ok()
        {
            segment::unstamp(batch);
            (end, next) = (end + header.size_bytes, header.next_offset());
        }
        if end == 0 {
            return Err(damaged(&log, position));
        }
        bytes.truncate(end);
        let file = self.segment.file(self.partition.id(), Kind::Log);
        self.partition.bookmark(Bookmark { file, offset: next, position: position + end as u64 });
        Ok(Some((bytes, next)))
    }

    /// Adds the aborted transactions that have their marker in this segment, and overlap `offsets`.
    pub fn find_aborts(&self, offsets: &Range<Offset>, found: &mut Vec<Aborted>) -> Result<(), Miss> {
        let (list, index) = (self.open(Kind::Aborts)?, self.segment.aborts);
        let (mut low, mut high) = (0, if offsets.start > self.segment.base { index.count } else { 0 });
        while low < high {
            let middle = low.midpoint(high);
            if self.aborts_at(&list, middle..middle + 1)?[0].marker < offsets.start {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        for from in (low..index.count).step_by(ABORTS_PER_READ as usize) {
            for aborted in self.aborts_at(&list, from..index.count.min(from + ABORTS_PER_READ))? {
                if !index.may_reach(aborted.marker, offsets.end) {
                    return Ok(());
                }
                found.extend((aborted.first < offsets.end).then_some(aborted));
            }
        }
        Ok(())
    }

    /// Without an entry, aborted records would pass for committed ones, so a bad one is an error.
    fn aborts_at(&self, list: &Handle, places: Range<u64>) -> Result<Vec<Aborted>, Miss> {
        let mut entries = vec![[0; ENTRY_BYTES]; (places.end - places.start) as usize];
        self.fill(list, entries.as_flattened_mut(), places.start * ENTRY_BYTES as u64)?;
        let entries: Option<_> = entries.iter().map(Aborted::decode).collect();
        Ok(entries.ok_or_else(|| StorageError::damaged(&list.path, "an entry does not match its checksum"))?)
    }

    /// Finds the target's position and header.
    fn seek(&self, log: &Handle, target: Target) -> Result<Option<(u64, Header)>, Miss> {
        let bookmark = self.partition.bookmarked(self.segment.file(self.partition.id(), Kind::Log), target.offset);
        let mut position = bookmark.map_or_else(|| self.search_index(target), Ok)?;
        while position < self.segment.size_bytes {
            let header = self.header_at(log, position)?;
            if target.is_within(header.next_offset(), header.max_timestamp_ms) {
                return Ok(Some((position, header)));
            }
            position += header.size_bytes as u64;
        }
        Ok(None)
    }

    /// Gives a position at or before the target's. The index only saves time, so a damaged entry is passed over.
    fn search_index(&self, target: Target) -> Result<u64, Miss> {
        let (mut low, mut high, mut position) = (0, self.segment.index_entries, 0);
        if target.offset <= self.segment.base && target.timestamp_ms == i64::MIN {
            return Ok(position);
        }
        while low < high {
            let (middle, mut bytes) = (low.midpoint(high), [0; ENTRY_BYTES]);
            let at = middle * ENTRY_BYTES as u64;
            let entry = match self.open(Kind::Index).and_then(|index| self.fill(&index, &mut bytes, at)) {
                Err(Miss::WouldBlock) => return Err(Miss::WouldBlock),
                filled => filled.ok().and_then(|()| IndexEntry::decode(&bytes)),
            };
            match entry {
                Some(entry) if !target.is_within(entry.offset, entry.earlier_max_timestamp_ms) => {
                    (low, position) = (middle + 1, entry.position);
                }
                _ => high = middle,
            }
        }
        Ok(position)
    }

    /// How much to read. It covers the first batch, and may end inside a small one.
    fn extent(&self, log: &Handle, position: u64, first: Header, max_bytes: usize) -> Result<usize, Miss> {
        let limit = (self.segment.size_bytes - position).min(max_bytes as u64) as usize;
        let (mut size, mut last_size) = (first.size_bytes, first.size_bytes);
        while size < limit && last_size >= LARGE_BATCH_BYTES {
            match self.header_at(log, position + size as u64) {
                Ok(header) if size + header.size_bytes <= limit => last_size = header.size_bytes,
                Err(Miss::WouldBlock) => return Err(Miss::WouldBlock),
                _ => return Ok(size),
            }
            size += last_size;
        }
        Ok(size.max(limit))
    }

    fn header_at(&self, log: &Handle, position: u64) -> Result<Header, Miss> {
        let mut bytes = [0; HEADER_BYTES];
        self.fill(log, &mut bytes, position)?;
        segment::stored_header(&bytes).ok_or_else(|| damaged(log, position))
    }

    fn open(&self, kind: Kind) -> Result<Handle, Miss> {
        let (files, id) = (&self.store.files, self.segment.file(self.partition.id(), kind));
        if self.may_block { Ok(files.open(id, OpenMode::Existing)?) } else { files.cached(id).ok_or(Miss::WouldBlock) }
    }

    fn fill(&self, handle: &Handle, out: &mut [u8], position: u64) -> Result<(), Miss> {
        if self.may_block {
            return Ok(handle.read_at(out, position)?);
        }
        if handle.file.read_cached_at(out, position) { Ok(()) } else { Err(Miss::WouldBlock) }
    }
}

fn damaged(log: &Handle, position: u64) -> Miss {
    StorageError::damaged(&log.path, format_args!("the batch at byte {position} does not match its checksum")).into()
}
