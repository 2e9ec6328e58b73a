//! Checks each segment of a partition, and writes a new revision of one that is damaged.

use std::ops::Range;

use acequia_log::batch::marker;
use acequia_sdk::Offset;

use super::segment::{Ledger, Part, Survey, fillers, placed};
use super::{Repair, RepairMode};
use crate::error::Result;
use crate::files::{FileId, Kind};
use crate::partition::Partition;
use crate::segment::{Appender, ENTRY_BYTES, Segment};
use crate::transactions::Aborted;

impl Repair<'_> {
    /// `lost_end` is where the partition ended with the commits that the journal has lost.
    pub(super) fn mend_partition(&mut self, partition: &Partition, lost_end: Option<Offset>) -> Result<()> {
        let (mut contents, mut ledger) = (partition.contents.lock().clone(), Ledger::default());
        let mut is_mended = false;
        for segment in &mut contents.segments {
            if let Some(mended) = self.mend_segment(partition, segment, &mut ledger)? {
                (*segment, is_mended) = (mended, true);
            }
        }

        let now_ms = self.store.clock.now_ms();
        let lost = contents.end..lost_end.unwrap_or(contents.end);
        self.report_loss(partition, &lost, "their commits are dropped");
        let mut parts: Vec<_> = fillers(lost.clone()).collect();
        // These have ended, and are on no list of aborts, so it is a commit marker that is lost.
        let has_ended = |id: &i64| contents.producers.get(*id).is_none_or(|producer| producer.open_from.is_none());
        let unmarked = ledger.open.iter().filter(|(id, _)| is_mended && has_ended(id));
        for ((id, (epoch, _)), offset) in unmarked.zip(lost.end.0..) {
            parts.push(Part::new(placed(marker(*id, *epoch, true, now_ms), Offset(offset)), None));
        }
        if !parts.is_empty() {
            let tail = self.write(partition, Segment::new(contents.end, 0, now_ms), parts)?;
            contents.end = tail.next;
            contents.segments.push(tail);
        }
        *partition.contents.lock() = contents;
        Ok(())
    }

    /// Gives the segment's replacement, if it needs one.
    fn mend_segment(&mut self, partition: &Partition, old: &Segment, ledger: &mut Ledger) -> Result<Option<Segment>> {
        let files = &self.store.files;
        let [log, aborts] = [Kind::Log, Kind::Aborts].map(|kind| files.path(old.file(partition.id(), kind)));
        let listed = files.directory.read_what_is_left(&aborts, old.aborts.count * ENTRY_BYTES as u64)?;
        let listed: Vec<_> = listed.unwrap_or_default().as_chunks().0.iter().filter_map(Aborted::decode).collect();
        let is_list_whole = listed.len() as u64 == old.aborts.count;
        let stored = files.directory.read_what_is_left(&log, old.size_bytes)?;
        let is_missing = stored.is_none();
        let bytes = stored.map_or_else(|| self.compacted_twin(old.file(partition.id(), Kind::Log)), Ok)?;

        let mut had_open = !ledger.open.is_empty();
        let Survey { parts, lost, is_damaged } = Survey::of(old, &bytes, &listed, ledger);
        had_open |= !ledger.open.is_empty();
        if !is_damaged && !is_missing && is_list_whole {
            return Ok(None);
        }
        let (file, fate) = match (is_missing, is_damaged) {
            (true, _) => (&log, "missing"),
            (false, true) => (&log, "damaged"),
            (false, false) => (&aborts, "damaged"),
        };
        let cause = format!("{} is {fate}", file.display());
        lost.iter().for_each(|range| self.report_loss(partition, range, &cause));
        if lost.is_empty() {
            self.findings.push(format!("{}: {cause}. It is rebuilt, and no record is lost.", partition.name));
        } else if !is_list_whole && had_open {
            let doubt = "the list of aborts is damaged too, so a transaction whose marker is lost counts as committed";
            self.findings.push(format!("{}: {doubt}.", partition.name));
        }
        self.keep(&log, 0)?;
        self.keep(&aborts, 0)?;
        let empty = Segment { written_ms: old.written_ms, ..Segment::new(old.base, old.revision, old.created_ms) };
        let mended = self.write(partition, empty, parts)?;
        Ok(Some(Segment { tombstone_due_ms: old.tombstone_due_ms, ..mended }))
    }

    /// A dropped commit may have put a compacted file in this one's place, and deleted it.
    fn compacted_twin(&self, missing: FileId) -> Result<Vec<u8>> {
        let files = &self.store.files;
        let twins = files.list(missing.partition.topic)?.into_iter().filter(|file| {
            (file.partition, file.kind) == (missing.partition, Kind::Log)
                && file.revision > 0
                && file.base <= missing.base
        });
        let Some(twin) = twins.max() else { return Ok(Vec::new()) };
        Ok(files.directory.read_what_is_left(&files.path(twin), u64::MAX)?.unwrap_or_default())
    }

    fn report_loss(&mut self, partition: &Partition, range: &Range<Offset>, cause: &str) {
        let (first, last) = (range.start.max(partition.bounds().start).0, range.end.0 - 1);
        if first <= last {
            self.findings.push(format!("{}: offsets {first} to {last} are lost: {cause}.", partition.name));
        } else if !range.is_empty() {
            self.findings.push(format!("{}: {cause}, among records that are deleted already.", partition.name));
        }
    }

    /// Fills an empty segment, under a revision that no file has, and syncs it.
    fn write(&self, partition: &Partition, mut segment: Segment, parts: Vec<Part<'_>>) -> Result<Segment> {
        let (files, id) = (&self.store.files, partition.id());
        if self.mode == RepairMode::Trial {
            return Ok(segment);
        }
        let taken = files.list(id.topic)?.into_iter().filter(|file| (file.partition, file.base) == (id, segment.base));
        segment.revision = taken.map(|file| file.revision).fold(segment.revision, u32::max) + 1;
        let mut appender = Appender::new(self.store.settings.index_interval_bytes);
        for Part { batch, aborts_from } in parts {
            appender.append(files, id, &mut segment, &mut batch.into_owned(), aborts_from)?;
        }
        files.sync(&appender.unsynced).map(|()| segment)
    }
}
