//! Tombstones: for what a tool deletes, for deleted topics, and for what has expired.

use std::collections::BTreeSet;
use std::sync::Arc;

use acequia_sdk::TopicPartition;

use super::members::check_id;
use super::{Coordinator, Flight};
use crate::membership::group::Group;
use crate::membership::record::{Extra, Record, Stamped};
use crate::membership::{GroupError, GroupState, Now};

impl Coordinator {
    pub fn delete_group(&mut self, id: &str) -> Result<(), GroupError> {
        if self.is_reserved(id) || self.has_members(id) {
            return Err(GroupError::NonEmptyGroup);
        }
        if !self.exists(id) {
            return Err(GroupError::GroupIdNotFound);
        }
        self.check_backlog()?;
        self.remove(id, self.partitions_of(id), true);
        Ok(())
    }

    /// Gives an outcome for each partition.
    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_id(id)?;
        let group = self.group(id);
        if self.is_reserved(id) || self.has_members(id) && !group.is_some_and(Group::is_of_consumers) {
            return Err(GroupError::NonEmptyGroup);
        }
        if !self.exists(id) {
            return Err(GroupError::GroupIdNotFound);
        }
        self.check_backlog()?;
        let subscriptions = group.map_or(Some(BTreeSet::new()), Group::subscriptions);
        let is_free =
            |partition: &TopicPartition| subscriptions.as_ref().is_some_and(|s| !s.contains(&*partition.topic));
        let outcomes =
            partitions.iter().map(|one| is_free(one).then_some(()).ok_or(GroupError::GroupSubscribedToTopic));
        let (outcomes, known) = (outcomes.collect(), self.partitions_of(id));
        let doomed = partitions.iter().filter(|partition| is_free(partition) && known.contains(partition));
        self.remove(id, doomed.cloned().collect(), false);
        Ok(outcomes)
    }

    /// A sink keeps its offset, by which it tells that the topic is no longer the one that it was reading.
    pub fn forget_topics(&mut self, is_gone: impl Fn(&str) -> bool) {
        let in_flight = self.flights.keys().map(|ticket| &ticket.group);
        let ids: BTreeSet<_> =
            self.offsets.groups().chain(in_flight).filter(|id| !self.sinks.has(id)).cloned().collect();
        for id in ids {
            let mut partitions = self.partitions_of(&id);
            partitions.retain(|partition| is_gone(&partition.topic));
            self.remove(&id, partitions, false);
        }
    }

    /// Those of commits that are on their way count too, since a tombstone that is decided now lands after them.
    fn partitions_of(&self, id: &str) -> BTreeSet<TopicPartition> {
        let in_flight = self.commits_in_flight(id).map(|(partition, _)| partition);
        self.offsets.of(id).map(|(partition, _)| partition).chain(in_flight).cloned().collect()
    }

    fn remove(&mut self, id: &str, partitions: BTreeSet<TopicPartition>, ends_group: bool) {
        let offsets = partitions.into_iter().map(|partition| Record::Offset(partition, None));
        let records: Vec<_> = offsets.chain(ends_group.then_some(Record::Group(None))).collect();
        if records.is_empty() {
            return;
        }
        let number = self.write(id.into(), Flight::Removal { ends_group }, records);
        if let Some(entry) = self.groups.get_mut(id).filter(|_| ends_group) {
            entry.last_write = number;
        }
    }

    /// For after anything that may bring an expiry nearer.
    pub(super) fn sweep_soon(&mut self, now: Now) {
        self.sweep_in(0, now);
    }

    fn sweep_in(&mut self, wait_ms: i64, now: Now) {
        let sweep_ms = now.steady_ms.saturating_add(wait_ms.max(self.settings.offsets_retention_check_ms));
        self.sweep_ms = Some(self.sweep_ms.unwrap_or(i64::MAX).min(sweep_ms));
    }

    /// Removes what has expired, and sets the next sweep for when something else will have. A group with a write in
    /// flight is left to the sweep that follows the write: a tombstone now would land on top of a fresh offset.
    pub(super) fn sweep(&mut self, now: Now) {
        for id in self.ids() {
            if !self.sinks.has(&id) && self.flights_of(&id).next().is_none() {
                self.sweep_group(&id, now);
            }
        }
    }

    fn sweep_group(&mut self, id: &Arc<str>, now: Now) {
        let group = self.group(id);
        let subscriptions = match group.map(|group| (group.state(), group)) {
            None | Some((GroupState::Empty, _)) => Some(BTreeSet::new()),
            Some((GroupState::Stable, group)) => group.subscriptions(),
            Some(_) => None,
        };
        let Some(subscriptions) = subscriptions else { return };
        let emptied_ms = group.filter(|group| group.state() == GroupState::Empty).map_or(i64::MIN, Group::changed_ms);
        let expiry_ms = |stamped: &Stamped| match stamped.extra {
            Extra::Expiry { at_ms } => at_ms,
            _ => stamped.committed_ms.max(emptied_ms).saturating_add(self.settings.offsets_retention_ms),
        };
        let (mut expired, mut next_ms) = (BTreeSet::new(), None::<i64>);
        for (partition, slot) in self.offsets.of(id).filter(|(partition, _)| !subscriptions.contains(&*partition.topic))
        {
            // Nothing announces the end of a transaction here, so the next sweep looks again.
            match slot.settled().filter(|_| !slot.is_pending()).map(expiry_ms) {
                Some(expiry_ms) if expiry_ms <= now.wall_ms => drop(expired.insert(partition.clone())),
                later_ms => next_ms = Some(next_ms.unwrap_or(i64::MAX).min(later_ms.unwrap_or(now.wall_ms))),
            }
        }
        let ends_group = next_ms.is_none() && group.is_none_or(Group::is_deserted);
        if !expired.is_empty() {
            tracing::info!("{} offsets of the group {id:?} have expired", expired.len());
        }
        self.remove(id, expired, ends_group);
        if let Some(next_ms) = next_ms {
            self.sweep_in(next_ms.saturating_sub(now.wall_ms), now);
        }
    }
}
