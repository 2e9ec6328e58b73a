//! One group under Kafka's classic protocol. It has no clock and no disk: time is an argument, a reply that has to
//! wait is a channel, and its owner stores it when it asks.
//!
//! A rebalance has two halves. In `join`, all members join again and one is made leader. In `sync`, the leader hands
//! in an assignment, which reaches the members once it is durable. `departure` has the ways of dropping out.

mod departure;
mod join;
mod roster;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) use roster::SyncReply;
use roster::{Member, Roster};

use super::record::subscribed_topics;
use super::{Caller, GroupError, GroupState, GroupSummary, Now, Profile, Protocol};

/// The protocol type whose metadata names topics.
const CONSUMER: &str = "consumer";
/// What a member id that is given out and not yet used costs in memory, at most.
const INVITED_BYTES: usize = 384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Empty,
    /// The initial delay. It starts again whenever another member has come meanwhile, up to `latest_ms`.
    Gathering {
        delay_ms: i32,
        latest_ms: i64,
        has_grown: bool,
    },
    /// Waits for all members to join again.
    Joining,
    /// Waits for the leader's assignment.
    Assigning,
    /// Waits for the assignment to be durable.
    Storing,
    Stable,
}

#[derive(Debug)]
pub(super) struct Group {
    id: Arc<str>,
    phase: Phase,
    /// When those who have not joined, or not synced, are given up on.
    phase_ends_ms: Option<i64>,
    changed_ms: i64,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Option<Arc<str>>,
    leader: Option<Arc<str>>,
    roster: Roster,
    /// Member ids that are given out and not yet used, with their deadlines. A rebalance waits for them.
    invited: BTreeMap<Arc<str>, i64>,
    /// No deadline is earlier. Heartbeats leave it behind, which costs one early call of `handle_timeout`.
    wake_ms: Option<i64>,
    is_unsaved: bool,
}

impl Group {
    /// Takes up a stored generation. Each member has a whole session in which to show that it is still there.
    pub fn restore(id: Arc<str>, stored: GroupSummary, now: Now) -> Self {
        let mut roster = Roster::default();
        for member in stored.members {
            let profile = Profile {
                instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                session_timeout_ms: member.session_timeout_ms,
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                protocols: vec![Protocol {
                    name: stored.protocol.clone().unwrap_or_default(),
                    metadata: member.metadata,
                }],
            };
            let session_ends_ms = now.after(member.session_timeout_ms);
            roster.insert(member.id, Member { assignment: member.assignment, ..Member::new(profile, session_ends_ms) });
        }
        let mut group = Self {
            id,
            phase: if roster.is_empty() { Phase::Empty } else { Phase::Stable },
            phase_ends_ms: None,
            changed_ms: stored.changed_ms,
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            roster,
            invited: BTreeMap::new(),
            wake_ms: None,
            is_unsaved: false,
        };
        group.wake_ms = group.first_deadline_ms();
        group
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Gathering { .. } | Phase::Joining => GroupState::PreparingRebalance,
            Phase::Assigning | Phase::Storing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub fn protocol_type(&self) -> &Arc<str> {
        &self.protocol_type
    }

    pub fn changed_ms(&self) -> i64 {
        self.changed_ms
    }

    pub fn wake_ms(&self) -> Option<i64> {
        self.wake_ms
    }

    pub fn size_bytes(&self) -> usize {
        self.id.len() + self.roster.size_bytes() + self.invited.len() * INVITED_BYTES
    }

    /// Whether it has no members, and expects none.
    pub fn is_deserted(&self) -> bool {
        self.phase == Phase::Empty && self.invited.is_empty()
    }

    pub fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == CONSUMER
    }

    pub fn summary(&self) -> GroupSummary {
        GroupSummary {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            changed_ms: self.changed_ms,
            members: self.roster.iter().map(|(id, member)| member.summary(id, self.protocol.as_deref())).collect(),
        }
    }

    /// What has to be stored, if anything. Once the newest of these is, the owner calls [`Self::handle_stored`].
    pub fn take_unsaved(&mut self) -> Option<GroupSummary> {
        std::mem::take(&mut self.is_unsaved).then(|| self.summary())
    }

    /// The topics that the members read, if their metadata tells.
    pub fn subscriptions(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.roster.iter() {
            let metadata = member.metadata(self.protocol.as_deref()).filter(|_| self.is_of_consumers())?;
            topics.extend(subscribed_topics(metadata).ok()?);
        }
        Some(topics)
    }

    pub fn heartbeat(&mut self, caller: Caller, now: Now) -> Result<(), GroupError> {
        self.check_generation(caller)?;
        self.renew(caller.member_id, now, |_| {});
        if self.state() == GroupState::PreparingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Decides whether `caller` may store offsets. A plain commit counts as a heartbeat.
    pub fn admit_commit(&mut self, caller: Caller, is_transactional: bool, now: Now) -> Result<(), GroupError> {
        if caller.generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        let is_outsider = caller.generation < 0 && caller.member_id.is_empty() && caller.instance_id.is_none();
        // Older transactional producers do not say which member they commit for.
        if !(is_outsider && is_transactional) {
            self.check_generation(caller)?;
        }
        if !is_transactional {
            if self.state() == GroupState::CompletingRebalance {
                return Err(GroupError::RebalanceInProgress);
            }
            self.renew(caller.member_id, now, |_| {});
        }
        Ok(())
    }

    fn check_member(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, GroupError> {
        if let Some(instance_id) = instance_id
            && **self.roster.id_of_instance(instance_id).ok_or(GroupError::UnknownMemberId)? != *member_id
        {
            return Err(GroupError::FencedInstanceId);
        }
        self.roster.get(member_id).ok_or(GroupError::UnknownMemberId)
    }

    fn check_generation(&self, caller: Caller) -> Result<(), GroupError> {
        self.check_member(caller.member_id, caller.instance_id)?;
        if caller.generation == self.generation { Ok(()) } else { Err(GroupError::IllegalGeneration) }
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    fn enter(&mut self, phase: Phase, ends_ms: Option<i64>, now: Now) {
        (self.phase, self.phase_ends_ms, self.changed_ms) = (phase, ends_ms, now.wall_ms);
        self.wake_by(ends_ms);
    }

    /// Changes a member and starts its session anew.
    fn renew(&mut self, member_id: &str, now: Now, change: impl FnOnce(&mut Member)) {
        let deadline_ms = self.roster.change(member_id, |member| {
            member.session_ends_ms = now.after(member.profile.session_timeout_ms);
            change(member);
        });
        self.wake_by(deadline_ms);
    }

    fn wake_by(&mut self, deadline_ms: Option<i64>) {
        self.wake_ms = self.wake_ms.into_iter().chain(deadline_ms).min();
    }

    fn first_deadline_ms(&self) -> Option<i64> {
        let sessions = self.roster.iter().filter_map(|(_, member)| member.deadline_ms());
        sessions.chain(self.invited.values().copied()).chain(self.phase_ends_ms).min()
    }

    /// A half of a rebalance may take as long as its most patient member allows.
    fn rebalance_deadline_ms(&self, now: Now) -> i64 {
        now.after(self.roster.iter().map(|(_, member)| member.profile.rebalance_timeout_ms).fold(0, i32::max))
    }
}
