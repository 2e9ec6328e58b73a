//! The changes that the journal records. The order of variants and fields is part of the stored format.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use acequia_log::batch::{HEADER_BYTES, Header};
use acequia_sdk::Offset;
use serde::{Deserialize, Serialize};

use crate::catalog_op::CatalogOp;
use crate::partition::PartitionId;
use crate::segment::Segment;
use crate::transactions::{Change, Request, Session};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    /// The writer sets `starts_segment` and the batch's base offset. In the journal the batch follows its op.
    Append {
        partition: PartitionId,
        starts_segment: bool,
        /// For the marker of an aborted transaction that has records here, where they begin.
        aborts_from: Option<Offset>,
        /// Whether the batch is durable in its segment. The journal then has only its header, and so has replay.
        is_synced: bool,
        #[serde(skip)]
        batch: Vec<u8>,
    },
    Catalog(CatalogOp),
    /// Puts a synced segment, or nothing, in place of those whose bases are in `replaced`.
    Compact {
        partition: PartitionId,
        replaced: std::ops::Range<Offset>,
        segment: Option<Segment>,
        compacted_until: Offset,
    },
    Transaction(Change),
    ForgetProducers {
        partition: PartitionId,
        idle_since_ms: i64,
    },
}

impl Op {
    pub fn append(partition: PartitionId, batch: Vec<u8>) -> Self {
        Self::marker(partition, batch, None)
    }

    pub fn marker(partition: PartitionId, batch: Vec<u8>, aborts_from: Option<Offset>) -> Self {
        Self::Append { partition, starts_segment: false, aborts_from, is_synced: false, batch }
    }

    pub fn appended(&self) -> Option<(PartitionId, Header)> {
        let Self::Append { partition, batch, .. } = self else { return None };
        Some((*partition, Header::parse(batch).expect("a batch is checked before it is queued")))
    }

    pub fn is_journaled(&self) -> bool {
        !matches!(self, Self::Transaction(Change::Add(..)))
    }

    /// What follows the op in the journal.
    pub fn journaled_batch(&self) -> &[u8] {
        if let Self::Append { is_synced: true, batch, .. } = self { &batch[..HEADER_BYTES] } else { self.batch() }
    }

    pub fn batch(&self) -> &[u8] {
        if let Self::Append { batch, .. } = self { batch } else { &[] }
    }
}

/// Ops that take effect together or not at all.
pub(crate) struct Commit {
    pub ops: Vec<Op>,
    pub guard: Guard,
}

/// What has to hold when a commit's turn comes.
pub(crate) enum Guard {
    None,
    /// No commit that shares this flag has failed. The writer sets it when one does.
    Unbroken(Arc<AtomicBool>),
    /// The holds have not changed since they had this version.
    Holds(u64),
    /// The rules for producers allow the request. The writer takes it, and they decide what the commit's ops are.
    Rules {
        request: Option<Request>,
        session: Option<Arc<Session>>,
    },
}

impl Commit {
    pub fn of(ops: Vec<Op>) -> Self {
        Self { ops, guard: Guard::None }
    }

    pub fn size_bytes(&self) -> usize {
        self.ops.iter().map(|op| op.batch().len()).sum()
    }

    /// A group is checked and placed before any of it is applied, so nothing may follow, in the same group, a
    /// commit that changes a guard's answer or drops a segment that is being appended to.
    pub fn ends_group(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Catalog(op) if op.ends_group()))
    }
}
