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
    pub is_empty: bool,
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::copy::Tid;

    const BLOCKS: u32 = 24;

    /// A table with one row to a block, and what a consumer of its topic knows of it.
    #[derive(Default)]
    struct Model {
        /// By block: the key, and whether the row was written since the first snapshot.
        rows: BTreeMap<u32, (u32, bool)>,
        /// By key: whether the consumer has the row's TOAST value.
        mirror: BTreeMap<u32, bool>,
    }

    impl Model {
        fn files(&self) -> BTreeMap<u32, LeafFile> {
            [(1, LeafFile { filenode: 1, blocks: self.rows.keys().last().map_or(1, |last| last + 1), is_empty: false })]
                .into()
        }

        /// Moves a row as an update does, and says whether its event lacked a value.
        fn update(&mut self, from: u32, to: u32, is_complete: bool) -> bool {
            if self.rows.contains_key(&to) {
                return false;
            }
            let Some((key, _)) = self.rows.remove(&from) else { return false };
            self.rows.insert(to, (key, true));
            *self.mirror.entry(key).or_default() |= is_complete;
            !is_complete
        }

        fn read(&mut self, pass: Pass, Span(from, to): Span) {
            for (block, (key, is_touched)) in &self.rows {
                if (from..to).contains(&Tid::new(*block, 1)) && (pass == Pass::Read || *is_touched) {
                    assert!(self.mirror.insert(*key, true).is_none() || *is_touched, "row {key} was read twice");
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_row_arrives_whole_however_rows_move_between_generations(
            blocks in prop::collection::btree_set(0..BLOCKS / 2, 0..10),
            generations in vec((vec(any::<usize>(), 0..4), vec((0..BLOCKS, 0..BLOCKS, any::<bool>()), 0..20)), 0..5),
        ) {
            let mut model = Model { rows: blocks.iter().map(|block| (*block, (*block, false))).collect(), ..Model::default() };
            let mut leaves = begin(&model.files());
            for (picks, updates) in generations {
                // Readers finish chunks in any order, and then the process dies.
                let leaf = leaves.get_mut(&1).unwrap();
                let mut chunks: Vec<_> = leaf.chunks(2).collect();
                for pick in picks.into_iter().take(chunks.len()) {
                    let (pass, span) = chunks.swap_remove(pick % chunks.len());
                    model.read(pass, span);
                    leaf.finish(pass, span);
                }
                prop_assert_eq!(share(&leaves) == 1.0, chunks.is_empty());
                let lacks: Vec<_> = updates.iter().map(|&(from, to, is_complete)| model.update(from, to, is_complete)).collect();
                leaves = resume(&leaves, &model.files(), lacks.contains(&true)).unwrap();
            }
            leaves[&1].chunks(5).for_each(|(pass, span)| model.read(pass, span));
            prop_assert_eq!(model.mirror, blocks.iter().map(|key| (*key, true)).collect::<BTreeMap<_, _>>());
        }
    }

    #[test]
    fn a_rewritten_or_detached_file_cannot_resume() {
        let file = |oid, filenode| BTreeMap::from([(oid, LeafFile { filenode, blocks: 4, is_empty: false })]);
        let stored = begin(&file(1, 1));
        assert_eq!(
            [file(1, 1), file(1, 2), file(2, 1)].map(|now| resume(&stored, &now, false)),
            [Some(stored), None, None]
        );
    }
}
