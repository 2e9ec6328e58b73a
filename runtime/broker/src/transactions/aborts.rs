//! The aborted transactions of a partition. Each is listed in a file beside the segment that has its marker, so
//! neither memory nor checkpoints grow with their number, and they go when the segment does.

use acequia_log::batch::Header;
use acequia_sdk::Offset;
use serde::{Deserialize, Serialize};

use crate::segment::{Entry, decode_entry, encode_entry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Aborted {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
}

impl Aborted {
    pub(crate) fn encode(&self) -> Entry {
        encode_entry([self.producer_id, self.first.0, self.marker.0])
    }

    pub(crate) fn decode(bytes: &Entry) -> Option<Self> {
        let [producer_id, first, marker] = decode_entry(bytes)?;
        Some(Self { producer_id, first: Offset(first), marker: Offset(marker) })
    }
}

/// What is known of a segment's list without opening it. The list is in the order of the markers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AbortIndex {
    pub count: u64,
    /// The most offsets by which a transaction begins before its marker.
    pub reach: i64,
}

impl AbortIndex {
    /// Whether a transaction with its marker here or later can begin before `end`.
    pub fn may_reach(&self, marker: Offset, end: Offset) -> bool {
        self.count > 0 && marker.0 - self.reach < end.0
    }
}

/// The aborted transactions that overlap some batches.
#[derive(Clone, Debug, Default)]
pub struct Aborts(Vec<Aborted>);

impl Aborts {
    pub(crate) fn new(mut list: Vec<Aborted>) -> Self {
        list.sort_unstable();
        Self(list)
    }

    pub fn list(&self) -> &[Aborted] {
        &self.0
    }

    /// The aborted transaction of which the batch is a part, or the marker.
    pub(crate) fn find(&self, header: &Header) -> Option<Aborted> {
        let key = (header.producer_id, header.base_offset);
        let found = self.0[..self.0.partition_point(|at| (at.producer_id, at.first) <= key)].last()?;
        (found.producer_id == header.producer_id && header.base_offset <= found.marker).then_some(*found)
    }
}
