//! Goes back to the last commit before the journal's damage.
//!
//! Later commits are dropped even if they are readable. They build on the lost one: without it, an aborted transaction
//! could pass for committed, or a source's position lie past records that are gone.

use std::collections::BTreeMap;

use acequia_log::batch::Header;
use acequia_sdk::Offset;

use super::Repair;
use super::segment::intact_batches;
use crate::disk::OpenMode;
use crate::error::Result;
use crate::files::{FileId, Kind};
use crate::journal::{self, Origin, Replayed};
use crate::op::Op;
use crate::partition::PartitionId;
use crate::transactions::Change;
use crate::writer::State;

/// Where each partition had ended, as far as anything still shows.
type Ends = BTreeMap<PartitionId, Offset>;

impl Repair<'_> {
    pub(super) fn replay(&mut self, state: &mut State, origin: Origin) -> Result<Ends> {
        let directory = &self.store.files.directory;
        let mut replayed = 0;
        let damage = journal::replay_what_is_left(directory, origin, |step| match step {
            Replayed::Switch(_) => Ok(()),
            Replayed::Frame { now_ms, ops } => state.replay(now_ms, ops).map(|()| replayed += 1),
        })?;
        let Some(cause) = damage else { return Ok(Ends::new()) };
        let remains = journal::remains(directory, origin, replayed)?;
        self.findings.push(format!(
            "{cause}. The broker goes back to the commit before that. Journal entries dropped: {} or more, \
             of which {} are readable. An offset that only an unreadable entry knew of may be given out again.",
            remains.count,
            remains.frames.len()
        ));
        journal::FILES.iter().try_for_each(|name| self.keep(&directory.path(name), 0))?;
        let mut ends = self.ends_in(remains.frames.into_iter().flat_map(|(_, ops)| ops));
        self.keep_unreached(&mut ends)?;
        ends.retain(|id, end| self.store.catalog.read().locate(*id).is_ok_and(|(_, at)| at.bounds().end < *end));

        // The lost entries may have given out producer ids. No broker gives out a thousand in each millisecond.
        let now_ms = self.store.clock.now_ms();
        state.replay(now_ms, vec![Op::Transaction(Change::UseIds(now_ms << 10))])?;
        Ok(ends)
    }

    fn ends_in(&mut self, ops: impl Iterator<Item = Op>) -> Ends {
        let (mut ends, mut transaction_changes) = (Ends::new(), 0);
        for op in ops {
            match &op {
                Op::Append { partition, .. } => Header::parse(op.batch()).iter().for_each(|header| {
                    reach(&mut ends, *partition, header);
                }),
                Op::Catalog(change) => self.findings.push(format!("This change is undone: {change:?}.")),
                Op::Transaction(_) => transaction_changes += 1,
                _ => {}
            }
        }
        if transaction_changes > 0 {
            let finding =
                "A transaction that was open at the damage is open again, until it is aborted; its producer is fenced.";
            self.findings.push(finding.into());
        }
        ends
    }

    /// Keeps what dropped commits wrote to segments, which the next start would delete or overwrite.
    fn keep_unreached(&mut self, ends: &mut Ends) -> Result<()> {
        let files = &self.store.files;
        for topic in files.topics()? {
            if !self.store.catalog.read().by_id.contains_key(&topic) {
                self.findings.push(format!("The topic with id {} is no longer known; its files are kept.", topic.0));
            }
            for file in files.list(topic)?.into_iter().filter(|file| file.kind == Kind::Log) {
                let Some(from) = self.unreached_from(file)? else { continue };
                let bytes = files.directory.read_what_is_left(&files.path(file), u64::MAX)?.unwrap_or_default();
                intact_batches(&bytes[from as usize..]).for_each(|(_, header)| reach(ends, file.partition, &header));
                self.keep(&files.path(file), from)?;
            }
        }
        Ok(())
    }

    /// Where the file goes past what its partition uses of it.
    fn unreached_from(&self, file: FileId) -> Result<Option<u64>> {
        let located = self.store.catalog.read().locate(file.partition).ok();
        let segments = located.map(|(_, partition)| partition.contents.lock().segments.clone()).unwrap_or_default();
        let used = segments.iter().find(|segment| segment.file(file.partition, Kind::Log) == file);
        let used_bytes = used.map_or(0, |segment| segment.size_bytes);
        let size_bytes = self.store.files.open(file, OpenMode::Existing)?.size()?;
        Ok((size_bytes > used_bytes).then_some(used_bytes))
    }
}

fn reach(ends: &mut Ends, partition: PartitionId, header: &Header) {
    let end = ends.entry(partition).or_default();
    *end = header.next_offset().max(*end);
}
