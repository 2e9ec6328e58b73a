//! Reads batches from segments, by offset or by time, with the aborted transactions among them.
//!
//! The same code runs twice over: on the caller's thread, giving up where it would wait for the device, and then,
//! if it gave up, on a thread that may block.

use std::ops::ControlFlow;

use acequia_log::Bounds;
use acequia_log::batch::{BadBatch, Header, RecordBatch, batches};
use acequia_sdk::Offset;
use bytes::Bytes;

use crate::COMMIT_MAX_BYTES;
use crate::error::{Result, StorageError};
use crate::files::Kind;
use crate::partition::{Isolation, Partition};
use crate::segment::Segment;
use crate::segment_reader::{Miss, SegmentReader, Target};
use crate::store::{Activity, Store};
use crate::transactions::{Aborted, Aborts};

const SCAN_BYTES: usize = 256 << 10;

/// Whole batches of one partition.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// Empty only where the reader can see no further. The first batch may begin before the offset that was asked for.
    pub batches: Bytes,
    /// Where the next read starts.
    pub next: Offset,
    pub bounds: Bounds,
    /// Empty unless the reader asked for committed records.
    pub aborts: Aborts,
}

impl Chunk {
    /// The batches without markers and aborted ones. It looks at headers alone, and copies only if there are any.
    pub(crate) fn committed(&self) -> Bytes {
        let all = || batches(&self.batches).map(|batch| batch.expect("a read checks its batches"));
        let is_data = |RecordBatch { header, .. }: &RecordBatch<'_>| {
            header.record_count > 0 && !header.has(Header::CONTROL) && self.aborts.find(header).is_none()
        };
        if all().all(|batch| is_data(&batch)) {
            return self.batches.clone();
        }
        all().filter(is_data).map(|batch| batch.bytes).collect::<Vec<_>>().concat().into()
    }
}

/// What a read is after.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub target: Target,
    pub max_bytes: usize,
    pub isolation: Isolation,
}

impl Wanted {
    pub fn at(from: Offset, max_bytes: usize, isolation: Isolation) -> Self {
        Self { target: Target::at(from), max_bytes, isolation }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    pub offset: Offset,
    pub timestamp_ms: i64,
}

impl Store {
    /// Gives `None` where it would have to wait for the device.
    pub fn read_cached(&self, partition: &Partition, wanted: Wanted) -> Result<Option<Chunk>> {
        self.find(partition, wanted, false)
    }

    pub fn read(&self, partition: &Partition, wanted: Wanted) -> Result<Chunk> {
        Ok(self.find(partition, wanted, true)?.expect("a read that may block does not give up"))
    }

    pub fn find_time(&self, partition: &Partition, timestamp_ms: i64) -> Result<Option<Timed>> {
        let (mut offset, mut scratch) = (partition.bounds().start, Vec::new());
        loop {
            let wanted =
                Wanted { target: Target { offset, timestamp_ms }, max_bytes: 0, isolation: Isolation::Uncommitted };
            let chunk = match self.read(partition, wanted) {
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
        from: Offset,
        mut visit: impl FnMut(RecordBatch<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.scan_with(partition, from, Isolation::Uncommitted, |batch, _| visit(batch))
    }

    /// When reading committed records, a batch comes with the aborted transaction that it is a part or the marker of.
    pub fn scan_with(
        &self,
        partition: &Partition,
        mut from: Offset,
        isolation: Isolation,
        mut visit: impl FnMut(RecordBatch<'_>, Option<Aborted>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        loop {
            let chunk = self.read(partition, Wanted::at(from, SCAN_BYTES, isolation))?;
            for batch in batches(&chunk.batches).map(|batch| batch.expect("a read checks its batches")) {
                if visit(batch, chunk.aborts.find(&batch.header))?.is_break() {
                    return Ok(());
                }
            }
            if chunk.batches.is_empty() {
                return Ok(());
            }
            from = chunk.next;
        }
    }

    fn find(&self, partition: &Partition, mut wanted: Wanted, may_block: bool) -> Result<Option<Chunk>> {
        loop {
            self.check_running()?;
            partition.check_exists()?;
            let plan = Plan::make(partition, wanted)?;
            let Some(&first) = plan.segments.first() else {
                let next = plan.until.max(wanted.target.offset);
                return Ok(Some(Chunk { batches: Bytes::new(), next, bounds: plan.bounds, aborts: Aborts::default() }));
            };
            let is_gone = |segment: &Segment| !partition.contents.lock().has(segment.file(partition.id(), Kind::Log));
            match plan.read(SegmentReader { store: self, partition, segment: first, may_block }, wanted) {
                Ok(Some(chunk)) => return Ok(Some(chunk)),
                // The segment's latest time is before the target's offset.
                Ok(None) => wanted.target.offset = first.next,
                Err(Miss::WouldBlock) => return Ok(None),
                // The cleaner has removed the topic or a segment in the meantime.
                Err(_) if partition.check_exists().is_err() || plan.segments.iter().any(is_gone) => {}
                Err(Miss::Error(StorageError::Damaged(cause) | StorageError::Failed(cause))) => {
                    let (name, offset) = (&partition.name, wanted.target.offset);
                    let error = StorageError::Damaged(format!("{name} at offset {offset}: {cause}"));
                    self.report(Activity::Read, Err(error.clone()));
                    return Err(error);
                }
                Err(Miss::Error(error)) => return Err(error),
            }
        }
    }
}

/// The files for one read, chosen at one moment: compaction drops an abort from its list once the records are gone.
struct Plan {
    bounds: Bounds,
    until: Offset,
    /// The one with the batches, if there are any. Then those that may list their transactions as aborted.
    segments: Vec<Segment>,
}

impl Plan {
    fn make(partition: &Partition, Wanted { target, isolation, .. }: Wanted) -> Result<Self> {
        let contents = partition.contents.lock();
        let (bounds, until) = (contents.bounds(), contents.visible_end(isolation));
        if !(bounds.start..=bounds.end).contains(&target.offset) {
            let partition = partition.name.clone();
            return Err(StorageError::OffsetOutOfRange { partition, offset: target.offset, bounds });
        }
        let mut later = contents.segments[contents.segments.partition_point(|s| s.next <= target.offset)..].iter();
        let first = later.find(|s| target.is_within(s.next, s.max_timestamp_ms)).filter(|_| target.offset < until);
        let mut segments = Vec::from_iter(first.copied());
        if let (Some(first), Isolation::Committed) = (first, isolation) {
            segments.extend(later.filter(|segment| segment.aborts.may_reach(segment.base, first.next)));
        }
        Ok(Self { bounds, until, segments })
    }

    fn read(&self, reader: SegmentReader<'_>, wanted: Wanted) -> Result<Option<Chunk>, Miss> {
        let Some((batches, next)) = reader.read(wanted.target, self.until, wanted.max_bytes)? else { return Ok(None) };
        let mut aborts = Vec::new();
        for &segment in self.segments.iter().filter(|_| wanted.isolation == Isolation::Committed) {
            if segment.aborts.may_reach(segment.base, next) {
                SegmentReader { segment, ..reader }.find_aborts(&(wanted.target.offset..next), &mut aborts)?;
            }
        }
        Ok(Some(Chunk { batches: batches.into(), next, bounds: self.bounds, aborts: Aborts::new(aborts) }))
    }
}

/// For a batch that matches its checksum, and so was stored as it is.
pub(crate) fn unreadable(partition: &Partition, offset: Offset, error: &BadBatch) -> StorageError {
    StorageError::Damaged(format!("{} at offset {offset}: {error}", partition.name))
}
