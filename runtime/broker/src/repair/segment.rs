//! Sorts a segment's bytes into the batches that are intact and the offsets that are lost.
//!
//! Batches without records take the place of lost ones, as after compaction, so readers get past them and no offset is
//! given out twice. A lost marker is made again, since readers could otherwise take one transaction for another.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use acequia_log::batch::{Compression, HEADER_BYTES, Header, RecordBatch, marker, set_base_offset};
use acequia_sdk::Offset;

use crate::segment::{Segment, stored_header};
use crate::transactions::Aborted;

/// A marker's key is a version and a decision, and the marker is its batch's only record.
const ABORT_KEY: &[u8] = &[0; 4];

/// A batch of the mended segment.
pub(super) struct Part<'a> {
    pub batch: Cow<'a, [u8]>,
    pub aborts_from: Option<Offset>,
}

impl<'a> Part<'a> {
    pub fn new(batch: impl Into<Cow<'a, [u8]>>, aborts_from: Option<Offset>) -> Self {
        Self { batch: batch.into(), aborts_from }
    }
}

/// The transactions that are open at some point of a partition.
#[derive(Default)]
pub(super) struct Ledger {
    /// By producer id: the epoch and the first offset.
    pub open: BTreeMap<i64, (i16, Offset)>,
}

impl Ledger {
    /// Gives where the transaction began, if the batch ends one.
    fn note(&mut self, header: &Header) -> Option<Offset> {
        if header.has(Header::CONTROL) {
            return self.open.remove(&header.producer_id).map(|(_, first)| first);
        }
        if header.has(Header::TRANSACTIONAL) {
            self.open.entry(header.producer_id).or_insert((header.producer_epoch, header.base_offset));
        }
        None
    }
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub parts: Vec<Part<'a>>,
    pub lost: Vec<Range<Offset>>,
    pub is_damaged: bool,
}

impl<'a> Survey<'a> {
    /// `listed` is what is left of the segment's list of aborts.
    pub fn of(segment: &Segment, bytes: &'a [u8], listed: &[Aborted], ledger: &mut Ledger) -> Self {
        let (mut survey, mut position, mut next) = (Self::default(), 0, segment.base);
        for (at, header) in intact_batches(bytes) {
            if header.base_offset < next || header.next_offset() > segment.next {
                continue;
            }
            // Compaction leaves gaps in the offsets, and none in the bytes.
            if at > position {
                survey.lose(next..header.base_offset, &bytes[position..], listed, ledger);
            }
            let batch = &bytes[at..at + header.size_bytes];
            let began = ledger.note(&header).filter(|_| is_abort(RecordBatch { header, bytes: batch }));
            let aborts_from = first_of(listed, header.base_offset).or(began);
            survey.parts.push(Part::new(batch, aborts_from));
            (position, next) = (at + header.size_bytes, header.next_offset());
        }
        if position as u64 != segment.size_bytes {
            survey.lose(next..segment.next, &bytes[position..], listed, ledger);
        }
        survey
    }

    /// `rubble` starts with the bad bytes.
    fn lose(&mut self, mut range: Range<Offset>, rubble: &[u8], listed: &[Aborted], ledger: &mut Ledger) {
        self.is_damaged = true;
        let mut markers: BTreeMap<_, _> = listed.iter().map(|aborted| (aborted.marker, aborted.producer_id)).collect();
        let commit = stored_header(rubble).filter(|header| header.has(Header::CONTROL));
        markers.extend(commit.map(|header| (header.base_offset, header.producer_id)));
        for (offset, producer_id) in markers.range(range.clone()) {
            self.fill(range.start..*offset);
            let (epoch, aborts_from) =
                (ledger.open.remove(producer_id).unwrap_or_default().0, first_of(listed, *offset));
            let batch = marker(*producer_id, epoch, aborts_from.is_none(), -1);
            self.parts.push(Part::new(placed(batch, *offset), aborts_from));
            range.start = Offset(offset.0 + 1);
        }
        self.fill(range);
    }

    fn fill(&mut self, range: Range<Offset>) {
        if !range.is_empty() {
            self.parts.extend(fillers(range.clone()));
            self.lost.push(range);
        }
    }
}

fn first_of(listed: &[Aborted], marker: Offset) -> Option<Offset> {
    listed.binary_search_by_key(&marker, |aborted| aborted.marker).ok().map(|at| listed[at].first)
}

fn is_abort(batch: RecordBatch<'_>) -> bool {
    let mut scratch = Vec::new();
    let record = batch.records(&mut scratch, 0).ok().and_then(|mut records| records.next()?.ok());
    record.is_some_and(|record| record.key == Some(ABORT_KEY))
}

/// The position and header of each batch that matches both its checksums. After bad bytes it searches on.
pub(super) fn intact_batches(bytes: &[u8]) -> impl Iterator<Item = (usize, Header)> {
    let mut position = 0;
    std::iter::from_fn(move || {
        while position < bytes.len() {
            let (at, rest) = (position, &bytes[position..]);
            let header = stored_header(rest);
            position += header.map_or(1, |header| header.size_bytes);
            if let Some(header) = header
                && let Some(bytes) = rest.get(..header.size_bytes)
                && (RecordBatch { header, bytes }).verify_checksum().is_ok()
            {
                return Some((at, header));
            }
        }
        None
    })
}

pub(super) fn placed(mut batch: Vec<u8>, offset: Offset) -> Vec<u8> {
    set_base_offset(&mut batch, offset);
    batch
}

/// Batches without records that take up these offsets.
pub(super) fn fillers<'a>(range: Range<Offset>) -> impl Iterator<Item = Part<'a>> {
    (range.start.0..range.end.0).step_by(i32::MAX as usize).map(move |base| {
        let header = Header {
            base_offset: Offset(base),
            size_bytes: HEADER_BYTES,
            leader_epoch: crate::LEADER_EPOCH,
            compression: Compression::None,
            flags: 0,
            last_offset_delta: (range.end.0 - base).min(i32::MAX.into()) as i32 - 1,
            base_timestamp_ms: -1,
            max_timestamp_ms: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        };
        let mut batch = vec![0; HEADER_BYTES];
        header.write(&mut batch);
        Part::new(batch, None)
    })
}
