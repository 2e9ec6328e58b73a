//! Committing and fetching offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use acequia_log::GroupOffset;
use acequia_sdk::{TopicId, TopicPartition};

use super::{Coordinator, Flight, Write};
use crate::membership::offsets::Slot;
use crate::membership::record::{Extra, Record, Stamped, offset_bytes};
use crate::membership::settings::{GROUPS_MAX, OFFSET_COMMIT_MAX_BYTES, OFFSETS_MAX_BYTES, STRING_MAX_BYTES};
use crate::membership::{Caller, Committed, GroupError, Now};

/// What a group has for a partition.
pub type Fetched = Result<Option<Committed>, GroupError>;

type Commit = BTreeMap<TopicPartition, Committed>;

impl Coordinator {
    /// With `retention_ms`, the offsets expire that long from now whatever the group does.
    pub fn commit(
        &mut self,
        caller: Caller,
        offsets: Commit,
        retention_ms: Option<i64>,
        now: Now,
    ) -> Result<(), GroupError> {
        self.admit_commit(caller, &offsets, false, now)?;
        let extra = retention_ms.map_or(Extra::Nothing, |ms| Extra::Expiry { at_ms: now.wall_ms.saturating_add(ms) });
        self.write_offsets(caller.group, offsets, |_| extra, now);
        Ok(())
    }

    /// For a sink in this process, whose strings are known to fit a record. `topic_ids` are of the topics that it reads.
    pub fn commit_for_sink(
        &mut self,
        group: &str,
        offsets: BTreeMap<TopicPartition, GroupOffset>,
        topic_ids: &BTreeMap<Arc<str>, TopicId>,
        now: Now,
    ) {
        let committed = |GroupOffset { next, metadata }| Committed { next, leader_epoch: -1, metadata };
        let offsets = offsets.into_iter().map(|(partition, offset)| (partition, committed(offset)));
        let extra = |topic: &str| topic_ids.get(topic).copied().map_or(Extra::Nothing, Extra::Topic);
        self.write_offsets(group, offsets.collect(), extra, now);
    }

    fn write_offsets(&mut self, group: &str, offsets: Commit, extra: impl Fn(&str) -> Extra, now: Now) {
        if !offsets.is_empty() {
            let write = self.prepare(group, offsets, extra, false, now);
            self.outbox.push(write);
        }
    }

    /// Gives the records for the caller to write in its transaction. Until it reports back, they count as pending.
    pub fn stage(&mut self, caller: Caller, offsets: Commit, now: Now) -> Result<Write, GroupError> {
        match self.admit_commit(caller, &offsets, true, now) {
            Ok(()) => Ok(self.prepare(caller.group, offsets, |_| Extra::Nothing, true, now)),
            Err(GroupError::GroupIdNotFound) => Err(GroupError::IllegalGeneration),
            Err(error) => Err(error),
        }
    }

    fn admit_commit(
        &mut self,
        caller: Caller,
        offsets: &Commit,
        is_transactional: bool,
        now: Now,
    ) -> Result<(), GroupError> {
        let id = caller.group;
        if id.len() > STRING_MAX_BYTES {
            return Err(GroupError::InvalidGroupId);
        }
        if self.is_reserved(id) {
            return Err(GroupError::UnknownMemberId);
        }
        match self.change_group(id, now, |group, _| group.admit_commit(caller, is_transactional, now)) {
            Some(verdict) => verdict?,
            None if caller.generation < 0 => {}
            None if self.exists(id) => return Err(GroupError::UnknownMemberId),
            None => return Err(GroupError::GroupIdNotFound),
        }
        self.check_room(id, offsets)
    }

    fn check_room(&self, id: &str, offsets: &Commit) -> Result<(), GroupError> {
        offsets.values().try_for_each(|committed| self.settings.check_metadata(&committed.metadata))?;
        let sizes = offsets.iter().map(|(partition, committed)| offset_bytes(id, partition, &committed.metadata));
        if sizes.sum::<usize>() > OFFSET_COMMIT_MAX_BYTES {
            return Err(GroupError::InvalidCommitOffsetSize);
        }
        self.check_backlog()?;
        // A full broker still lets groups move the offsets that they have.
        let growth =
            offsets.iter().map(|(partition, new)| match self.offsets.get(id, partition).and_then(Slot::settled) {
                Some(old) => new.metadata.len().saturating_sub(old.committed.metadata.len()),
                None => offset_bytes(id, partition, &new.metadata),
            });
        let has_room = growth.sum::<usize>() <= OFFSETS_MAX_BYTES.saturating_sub(self.offsets.size_bytes());
        if has_room && (self.offsets.has(id) || self.offsets.groups().len() < GROUPS_MAX) {
            Ok(())
        } else {
            tracing::warn!("refused offsets of the group {id:?}: {}", GroupError::BrokerFull);
            Err(GroupError::BrokerFull)
        }
    }

    fn prepare(
        &mut self,
        group: &str,
        offsets: Commit,
        extra: impl Fn(&str) -> Extra,
        is_transactional: bool,
        now: Now,
    ) -> Write {
        let partitions = offsets.keys().cloned().collect();
        let records = offsets.into_iter().map(|(partition, committed)| {
            let stamped = Stamped { committed, committed_ms: now.wall_ms, extra: extra(&partition.topic) };
            Record::Offset(partition, Some(stamped))
        });
        self.begin_write(group.into(), Flight::Commit { partitions, is_transactional }, records.collect())
    }

    pub(in crate::membership) fn settled(&self, group: &str) -> impl Iterator<Item = (&TopicPartition, &Stamped)> {
        self.offsets.of(group).filter_map(|(partition, slot)| Some((partition, slot.settled()?)))
    }

    /// Gives the `wanted` partitions in their order, or else all that the group has an offset for.
    pub fn fetch(
        &self,
        group: &str,
        wanted: Option<Vec<TopicPartition>>,
        require_stable: bool,
    ) -> Vec<(TopicPartition, Fetched)> {
        let wanted = wanted.unwrap_or_else(|| self.settled(group).map(|(partition, _)| partition.clone()).collect());
        let staged: BTreeSet<_> = self.commits_in_flight(group).filter(|(_, is_staged)| *is_staged).collect();
        let fetch = |partition: &TopicPartition| {
            let slot = self.offsets.get(group, partition);
            if require_stable && (slot.is_some_and(Slot::is_pending) || staged.contains(&(partition, true))) {
                return Err(GroupError::UnstableOffsetCommit);
            }
            Ok(slot.and_then(Slot::settled).map(|stamped| stamped.committed.clone()))
        };
        let fetched: Vec<_> = wanted.iter().map(fetch).collect();
        wanted.into_iter().zip(fetched).collect()
    }
}
