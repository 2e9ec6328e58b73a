//! The groups of sinks that run in this process. Such a sink is no member, so its group is reserved for it.

use std::collections::{BTreeMap, BTreeSet};

use super::Coordinator;
use crate::membership::{GroupError, GroupState, Now};

#[derive(Debug, Default)]
pub(super) struct Sinks {
    /// How many consumers each group has in this process.
    consumers: BTreeMap<String, usize>,
    /// The groups that retention waits for. A paused sink has a hold and no consumer.
    held: BTreeSet<String>,
    /// Without a worker in this process, the sinks that left the holds are free to come back as clients.
    has_worker: bool,
}

impl Sinks {
    /// Such a group's offsets never expire.
    pub fn has(&self, group: &str) -> bool {
        self.consumers.contains_key(group) || self.held.contains(group)
    }
}

impl Coordinator {
    pub fn note_worker(&mut self) {
        self.sinks.has_worker = true;
    }

    pub fn set_held(&mut self, groups: BTreeSet<String>, now: Now) {
        if !self.sinks.held.is_subset(&groups) {
            self.sweep_soon(now);
        }
        self.sinks.held = groups;
    }

    /// Clients that were there first keep the group until they have left, and their commits have landed.
    pub fn add_consumer(&mut self, group: &str) -> Result<(), GroupError> {
        let is_pending = || self.offsets.of(group).any(|(_, slot)| slot.is_pending());
        let is_staged = || self.commits_in_flight(group).any(|(_, is_transactional)| is_transactional);
        if self.has_members(group) || is_pending() || is_staged() {
            return Err(GroupError::NonEmptyGroup);
        }
        *self.sinks.consumers.entry(group.into()).or_default() += 1;
        Ok(())
    }

    pub fn remove_consumer(&mut self, group: &str, now: Now) {
        match self.sinks.consumers.get_mut(group) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.sinks.consumers.remove(group)),
        }
        self.sweep_soon(now);
    }

    /// Whether clients may do no more than look at the group.
    pub(super) fn is_reserved(&self, group: &str) -> bool {
        let Sinks { consumers, held, has_worker } = &self.sinks;
        (consumers.contains_key(group) || *has_worker && held.contains(group)) && !self.has_members(group)
    }

    pub(super) fn has_members(&self, group: &str) -> bool {
        self.group(group).is_some_and(|group| group.state() != GroupState::Empty)
    }
}
