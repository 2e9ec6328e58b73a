//! A group's members, with the counts that keep each request's cost independent of how many there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot::Sender;

use crate::membership::{GroupError, JoinReply, Joined, MemberSummary, Profile, Synced};

/// What a member, or one of its protocols, costs in memory beside its strings, roughly.
const MEMBER_BYTES: usize = 512;
const PROTOCOL_BYTES: usize = 128;

pub(in crate::membership) type SyncReply = Result<Synced, GroupError>;

#[derive(Debug)]
pub(super) struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    pub joining: Option<Sender<JoinReply>>,
    pub syncing: Option<Sender<SyncReply>>,
    pub session_ends_ms: i64,
    /// It has been in no generation yet.
    pub is_new: bool,
    /// It has not asked for this generation's assignment.
    pub owes_sync: bool,
    /// Set for a leader's successor that cannot skip the assignment. It is told that this member still leads.
    pub predecessor: Option<Arc<str>>,
}

impl Member {
    pub fn new(profile: Profile, session_ends_ms: i64) -> Self {
        Self {
            profile,
            assignment: Bytes::new(),
            joining: None,
            syncing: None,
            session_ends_ms,
            is_new: false,
            owes_sync: false,
            predecessor: None,
        }
    }

    /// A client cannot send heartbeats while it waits for a reply. A new one may be gone, with nothing to show it.
    pub fn deadline_ms(&self) -> Option<i64> {
        (self.is_new || self.joining.is_none() && self.syncing.is_none()).then_some(self.session_ends_ms)
    }

    // In both, a client that has hung up is left to its session's timeout.
    pub fn answer_join(&mut self, id: &Arc<str>, outcome: Result<Joined, GroupError>) {
        if let Some(reply) = self.joining.take() {
            let _ = reply.send(JoinReply { member_id: id.clone(), outcome });
        }
    }

    pub fn answer_sync(&mut self, outcome: SyncReply) {
        if let Some(reply) = self.syncing.take() {
            let _ = reply.send(outcome);
        }
    }

    pub fn metadata(&self, protocol: Option<&str>) -> Option<&Bytes> {
        self.profile.protocols.iter().find(|offer| Some(&*offer.name) == protocol).map(|offer| &offer.metadata)
    }

    pub fn summary(&self, id: &Arc<str>, protocol: Option<&str>) -> MemberSummary {
        MemberSummary {
            id: id.clone(),
            instance_id: self.profile.instance_id.clone(),
            client_id: self.profile.client_id.clone(),
            client_host: self.profile.client_host.clone(),
            session_timeout_ms: self.profile.session_timeout_ms,
            rebalance_timeout_ms: self.profile.rebalance_timeout_ms,
            metadata: self.metadata(protocol).cloned().unwrap_or_default(),
            assignment: self.assignment.clone(),
        }
    }
}

/// The member's id is made from the client's or the instance's, so each counts twice.
pub(super) fn size_bytes(profile: &Profile) -> usize {
    let names = profile.client_id.len() + profile.instance_id.as_deref().map_or(0, str::len);
    let protocols = profile.protocols.iter().map(|offer| PROTOCOL_BYTES + offer.name.len() + offer.metadata.len());
    MEMBER_BYTES + 2 * names + protocols.sum::<usize>()
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    members: BTreeMap<Arc<str>, Member>,
    /// The member id of each instance id.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    /// How many members offer each protocol.
    support: BTreeMap<Arc<str>, usize>,
    joining: usize,
    size_bytes: usize,
}

impl Roster {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// How many wait for the reply to a join.
    pub fn joining(&self) -> usize {
        self.joining
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Member)> {
        self.members.iter()
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<Arc<str>> {
        self.iter().filter(|(_, member)| is_wanted(member)).map(|(id, _)| id.clone()).collect()
    }

    pub fn id_of_instance(&self, instance_id: &str) -> Option<&Arc<str>> {
        self.instances.get(instance_id)
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all offer. A tie favours the `current` one.
    pub fn elect_protocol(&self, current: Option<&str>) -> Option<Arc<str>> {
        let mut votes = BTreeMap::<&Arc<str>, usize>::new();
        for member in self.members.values() {
            let favourite = member.profile.protocols.iter().find(|offer| self.all_offer(&offer.name));
            *votes.entry(&favourite.expect("a join that shares no protocol is refused").name).or_default() += 1;
        }
        votes.into_iter().max_by_key(|(name, count)| (*count, Some(&***name) == current)).map(|(name, _)| name.clone())
    }

    pub fn insert(&mut self, id: Arc<str>, member: Member) {
        self.joining += usize::from(member.joining.is_some());
        self.size_bytes += size_bytes(&member.profile) + member.assignment.len();
        for offer in &member.profile.protocols {
            *self.support.entry(offer.name.clone()).or_default() += 1;
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        assert!(self.members.insert(id, member).is_none(), "a member id is used once");
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.joining -= usize::from(member.joining.is_some());
        self.size_bytes -= size_bytes(&member.profile) + member.assignment.len();
        for offer in &member.profile.protocols {
            match self.support.get_mut(&offer.name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.support.remove(&offer.name)),
            }
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.remove(instance_id);
        }
        Some(member)
    }

    /// Changes anything about a member but its profile, and gives its deadline.
    pub fn change(&mut self, id: &str, change: impl FnOnce(&mut Member)) -> Option<i64> {
        let member = self.members.get_mut(id)?;
        self.joining -= usize::from(member.joining.is_some());
        self.size_bytes -= member.assignment.len();
        change(member);
        self.joining += usize::from(member.joining.is_some());
        self.size_bytes += member.assignment.len();
        member.deadline_ms()
    }
}
