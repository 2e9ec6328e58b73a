//! Lets large writes go to the disk once. Their segments are synced first, and the frame then holds only the headers
//! of their batches. That costs a sync for each segment, which pays where it takes less time than writing twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::disk::OpenMode;
use crate::error::Result;
use crate::files::{FileId, Files};
use crate::op::Op;

#[derive(Default)]
pub(crate) struct Bypass {
    /// Files whose names are known to be durable. Forgetting them is always safe.
    named: BTreeSet<FileId>,
}

impl Bypass {
    /// Syncs each segment that a group's appends have added `min_bytes` to, and marks those appends.
    pub fn sync(&mut self, files: &Files, appends: Vec<(FileId, &mut Op)>, min_bytes: usize) -> Result<()> {
        let mut sizes = BTreeMap::<FileId, usize>::new();
        appends.iter().for_each(|(file, op)| *sizes.entry(*file).or_default() += op.batch().len());
        sizes.retain(|_, size_bytes| *size_bytes >= min_bytes);
        for file in sizes.keys() {
            let (handle, directory) = (files.open(*file, OpenMode::Existing)?, &files.directory);
            handle.sync()?;
            if !self.named.contains(file) {
                let mut folders = handle.path.ancestors().skip(1).take_while(|at| at.starts_with(&directory.root.path));
                folders.try_for_each(|folder| directory.open(folder, OpenMode::Directory)?.sync())?;
                self.named.insert(*file);
            }
        }
        for (file, op) in appends {
            if let Op::Append { is_synced, .. } = op {
                *is_synced = sizes.contains_key(&file);
            }
        }
        Ok(())
    }
}
