//! Reads batches from segments, by offset or by time, and checks every byte that it hands out.
//!
//! The same code runs twice over: on the caller's thread, giving up where it would wait for the device, and then,
//! if it gave up, on a thread that may block.

use std::ops::ControlFlow;

use acequia_log::Bounds;
use acequia_log::batch::{BadBatch, HEADER_BYTES, Header, RecordBatch, batches};
use acequia_sdk::Offset;
use bytes::Bytes;

use crate::COMMIT_MAX_BYTES;
use crate::directory::Handle;
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::files::Kind;
use crate::partition::{Bookmark, Partition};
use crate::segment::{self, IndexEntry, Segment};
use crate::store::{Activity, Store};

/// From this size on, it is cheaper to read a batch's header first than to read part of it in vain.
const LARGE_BATCH_BYTES: usize = 16 << 10;
const SCAN_BYTES: usize = 256 << 10;
/// A longer copy would hold up the other tasks of an async thread.
const INLINE_MAX_BYTES: usize = 4 << 20;

/// Whole batches of one partition.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// Empty only at the partition's end. The first batch may begin before the offset that was asked for.
    pub batches: Bytes,
    /// Where the next read starts.
    pub next: Offset,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    pub offset: Offset,
    pub timestamp_ms: i64,
}

/// The first batch that reaches past this offset and up to this time.
#[derive(Clone, Copy)]
struct Target {
    offset: Offset,
    timestamp_ms: i64,
}

impl Target {
    fn at(offset: Offset) -> Self {
        Self { offset, timestamp_ms: i64::MIN }
    }

    fn is_within(&self, next: Offset, max_timestamp_ms: i64) -> bool {
        next > self.offset && max_timestamp_ms >= self.timestamp_ms
    }
}

enum Miss {
    WouldBlock,
    Error(StorageError),
}

impl From<StorageError> for Miss {
    fn from(error: StorageError) -> Self {
        Self::Error(error)
    }
}

impl Store {
    /// Gives `None` where it would have to wait for the device.
    pub fn read_cached(&self, partition: &Partition, from: Offset, max_bytes: usize) -> Result<Option<Chunk>> {
        self.find(partition, Target::at(from), max_bytes, false)
    }

    pub fn read(&self, partition: &Partition, from: Offset, max_bytes: usize) -> Result<Chunk> {
        self.find_blocking(partition, Target::at(from), max_bytes)
    }

    pub fn find_time(&self, partition: &Partition, timestamp_ms: i64) -> Result<Option<Timed>> {
        let (mut offset, mut scratch) = (partition.bounds().start, Vec::new());
        loop {
            let chunk = match self.find_blocking(partition, Target { offset, timestamp_ms }, 0) {
                Err(StorageError::OffsetOutOfRange { bounds, .. }) => {
                    offset = bounds.start;
                    continue;
                }
                chunk => chunk?,
            };
            let Some(batch) = batches(&chunk.batches).next() else { return Ok(None) };
            let records = batch.and_then(|batch| batch.records(&mut scratch, COMMIT_MAX_BYTES));
            for record in records.map_err(|error| unreadable(partition, offset, &error))? {
                let record = record.map_err(|error| unreadable(partition, offset, &error))?;
                if record.offset >= offset && record.timestamp_ms >= timestamp_ms {
                    return Ok(Some(Timed { offset: record.offset, timestamp_ms: record.timestamp_ms }));
                }
            }
            offset = chunk.next;
        }
    }

    /// Visits the batches from an offset to the partition's end, however far that moves meanwhile.
    pub fn scan(
        &self,
        partition: &Partition,
        mut from: Offset,
        mut visit: impl FnMut(RecordBatch<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        loop {
            let chunk = self.read(partition, from, SCAN_BYTES)?;
            for batch in batches(&chunk.batches) {
                if visit(batch.expect("a read checks its batches"))?.is_break() {
                    return Ok(());
                }
            }
            if chunk.batches.is_empty() {
                return Ok(());
            }
            from = chunk.next;
        }
    }

    fn find_blocking(&self, partition: &Partition, target: Target, max_bytes: usize) -> Result<Chunk> {
        Ok(self.find(partition, target, max_bytes, true)?.expect("a read that may block does not give up"))
    }

    fn find(&self, partition: &Partition, target: Target, max_bytes: usize, may_block: bool) -> Result<Option<Chunk>> {
        loop {
            self.check_running()?;
            partition.check_exists()?;
            let contents = partition.contents.lock();
            let bounds = contents.bounds();
            if !(bounds.start..=bounds.end).contains(&target.offset) {
                let partition = partition.name.clone();
                return Err(StorageError::OffsetOutOfRange { partition, offset: target.offset, bounds });
            }
            let later = &contents.segments[contents.segments.partition_point(|s| s.next <= target.offset)..];
            let Some(&segment) = later.iter().find(|s| target.is_within(s.next, s.max_timestamp_ms)) else {
                return Ok(Some(Chunk { batches: Bytes::new(), next: bounds.end, bounds }));
            };
            drop(contents);
            let reader = SegmentReader { store: self, partition, segment, may_block };
            match reader.read(target, max_bytes) {
                Ok(Some((batches, next))) => return Ok(Some(Chunk { batches: batches.into(), next, bounds })),
                // The segment's latest time is before the target's offset.
                Ok(None) => {
                    return self.find(partition, Target { offset: segment.next, ..target }, max_bytes, may_block);
                }
                Err(Miss::WouldBlock) => return Ok(None),
                // The cleaner has removed the topic or the segment in the meantime.
                Err(_) if partition.check_exists().is_err() => {}
                Err(_) if !partition.contents.lock().has(segment.file(partition.id(), Kind::Log)) => {}
                Err(Miss::Error(StorageError::Damaged(cause) | StorageError::Failed(cause))) => {
                    let error =
                        StorageError::Damaged(format!("{} at offset {}: {cause}", partition.name, target.offset));
                    self.report(Activity::Read, Err(error.clone()));
                    return Err(error);
                }
                Err(Miss::Error(error)) => return Err(error),
            }
        }
    }
}

/// For a batch that matches its checksum, and so was stored as it is.
pub(crate) fn unreadable(partition: &Partition, offset: Offset, error: &BadBatch) -> StorageError {
    StorageError::Damaged(format!("{} at offset {offset}: {error}", partition.name))
}

struct SegmentReader<'a> {
    store: &'a Store,
    partition: &'a Partition,
    segment: Segment,
    may_block: bool,
}

impl SegmentReader<'_> {
    /// Gives the batches and the offset after them.
    fn read(&self, target: Target, max_bytes: usize) -> Result<Option<(Vec<u8>, Offset)>, Miss> {
        let log = self.open(Kind::Log)?;
        let Some((position, first)) = self.seek(&log, target)? else { return Ok(None) };
        let size = self.extent(&log, position, first, max_bytes)?;
        if size > INLINE_MAX_BYTES && !self.may_block {
            return Err(Miss::WouldBlock);
        }
        let mut bytes = vec![0; size];
        match self.fill(&log, &mut bytes, position) {
            // What cannot be read may lie past the first batch.
            Err(Miss::Error(_)) if size > first.size_bytes => return self.read(target, 0),
            filled => filled?,
        }

        // Good batches before a damaged one are handed out, and the next read reports the damage.
        let (mut end, mut next) = (0, target.offset);
        while let Some(header) = segment::stored_header(&bytes[end..])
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
            let (middle, mut bytes) = (low.midpoint(high), [0; IndexEntry::BYTES]);
            let at = middle * IndexEntry::BYTES as u64;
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
