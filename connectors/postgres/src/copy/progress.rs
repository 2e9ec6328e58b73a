//! What is left to read of a table, and how that carries over from one snapshot to the next.
//!
//! A row that nobody touched has not moved, so it lies in exactly one span. A touched row may have moved into or out
//! of the spans already read, but the stream has told of it. Only a change that lacked a TOAST value tells too little:
//! then the spans already read are searched again for rows written since the first snapshot. That needs no list of
//! keys, so the state stays a few numbers however much changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spans::{Span, Spans};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Reads every row.
    Read,
    /// Reads the rows written since the table's first snapshot.
    Recheck,
}

/// One file of rows as a snapshot finds it.
#[derive(Clone, Copy, Debug)]
pub struct LeafFile {
    pub filenode: u32,
    pub blocks: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeafOffset {
    filenode: u32,
    /// Its size when its copy began.
    blocks: u32,
    unread: Spans,
    recheck: Spans,
}

pub type Leaves = BTreeMap<u32, LeafOffset>;

impl LeafOffset {
    fn whole(file: &LeafFile) -> Self {
        let (filenode, blocks) = (file.filenode, file.blocks);
        Self { filenode, blocks, unread: Spans::of_blocks(blocks), recheck: Spans::default() }
    }

    pub fn chunks(&self, blocks: u32) -> impl Iterator<Item = (Pass, Span)> {
        let unread = self.unread.chunks(blocks).map(|span| (Pass::Read, span));
        unread.chain(self.recheck.chunks(blocks).map(|span| (Pass::Recheck, span)))
    }

    pub fn finish(&mut self, pass: Pass, span: Span) {
        match pass {
            Pass::Read => self.unread.remove(span),
            Pass::Recheck => self.recheck.remove(span),
        }
    }

    pub fn is_done(&self) -> bool {
        self.unread.size() + self.recheck.size() == 0
    }
}

pub fn begin(files: &BTreeMap<u32, LeafFile>) -> Leaves {
    files.iter().map(|(oid, file)| (*oid, LeafOffset::whole(file))).collect()
}

/// Carries a copy over to a new snapshot, unless rows have been rewritten or detached since.
pub fn resume(stored: &Leaves, files: &BTreeMap<u32, LeafFile>, needs_recheck: bool) -> Option<Leaves> {
    let mut leaves = begin(files);
    for (oid, leaf) in stored {
        let file = files.get(oid).filter(|file| file.filenode == leaf.filenode)?;
        let recheck =
            if needs_recheck { Spans::of_blocks(file.blocks).without(&leaf.unread) } else { leaf.recheck.clone() };
        leaves.insert(*oid, LeafOffset { recheck, ..leaf.clone() });
    }
    Some(leaves)
}

/// From 0 to 1, and 1 only when nothing is left.
pub fn share(leaves: &Leaves) -> f64 {
    if leaves.values().all(LeafOffset::is_done) {
        return 1.0;
    }
    let total: u64 = leaves.values().map(|leaf| Spans::of_blocks(leaf.blocks).size()).sum();
    let unread: u64 = leaves.values().map(|leaf| leaf.unread.size()).sum();
    (1.0 - unread as f64 / total as f64).min(0.999)
}
