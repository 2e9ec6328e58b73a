//! Turns durable batches of `__consumer_offsets` into state, the same way for live traffic and at a start.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::batch::{Header, RecordBatch};

use super::{Coordinator, Entry};
use crate::COMMIT_MAX_BYTES;
use crate::membership::group::Group;
use crate::membership::offsets::Writer;
use crate::membership::record::{BadRecord, Record};
use crate::membership::{GroupSummary, Now};

/// A marker's key is a version and a type.
const ABORT: &[u8] = &[0, 0, 0, 0];
const COMMIT: &[u8] = &[0, 0, 0, 1];

/// The newest record of each group.
pub(crate) type Summaries = BTreeMap<Arc<str>, GroupSummary>;

impl Coordinator {
    /// Takes each batch of a partition in order. A live group is ahead of its own records, so those go to `summaries`.
    pub fn apply(&mut self, partition: i32, batch: RecordBatch, summaries: &mut Summaries) -> Result<(), BadRecord> {
        let writer = Writer { partition, producer_id: batch.header.producer_id };
        let mut scratch = Vec::new();
        for record in batch.records(&mut scratch, COMMIT_MAX_BYTES).map_err(|_| BadRecord::Malformed)? {
            let record = record.map_err(|_| BadRecord::Malformed)?;
            let key = record.key.ok_or(BadRecord::Malformed)?;
            if batch.header.has(Header::CONTROL) {
                let is_commit = [ABORT, COMMIT].contains(&key).then_some(key == COMMIT).ok_or(BadRecord::Malformed)?;
                self.offsets.end_transaction(writer, is_commit);
                continue;
            }
            match Record::decode(key, record.value)? {
                (group, Record::Offset(partition, Some(stamped))) => {
                    let writer = batch.header.has(Header::TRANSACTIONAL).then_some(writer);
                    self.offsets.set(group, partition, stamped, record.offset, writer);
                }
                (group, Record::Offset(partition, None)) => self.offsets.remove(group, partition),
                (group, Record::Group(Some(summary))) => drop(summaries.insert(group.into(), summary)),
                (group, Record::Group(None)) => drop(summaries.remove(group)),
            }
        }
        Ok(())
    }

    /// Ends a start: the stored groups carry on in their generations.
    pub fn resume(&mut self, summaries: Summaries, now: Now) {
        for (id, summary) in summaries {
            let is_too_large = summary.members.len() > self.settings.members_max;
            self.put_group(id.clone(), Entry { group: Group::restore(id.clone(), summary, now), last_write: 0 });
            if is_too_large {
                self.change_group(&id, now, |group, _| group.rebalance(now));
            }
        }
        if !self.groups.is_empty() || self.offsets.groups().len() > 0 {
            self.sweep_soon(now);
        }
    }
}
