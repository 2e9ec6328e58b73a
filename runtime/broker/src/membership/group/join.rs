//! The first half of a rebalance: members join, and a generation starts once all have.

use std::sync::Arc;

use tokio::sync::oneshot::Sender;
use uuid::Uuid;

use super::roster::{Member, size_bytes};
use super::{Group, Phase};
use crate::membership::settings::INVITED_MAX;
use crate::membership::{GroupError, GroupSettings, GroupState, Join, JoinReply, Joined, Now};

/// A client that gives up on a long first join comes back as another member, so the abandoned one has to go.
const FIRST_JOIN_MAX_MS: i32 = 5 * 60_000;
/// How much of the client's or instance's id starts a member id.
const ID_PREFIX_MAX_BYTES: usize = 255;

/// Who is joining.
enum Arrival {
    /// It gets an id first, so that a retry cannot leave a second member behind.
    Uninvited,
    Newcomer,
    Member,
    /// It has the instance id of this member.
    Successor(Arc<str>),
}

impl Group {
    /// `nonce` goes into the id of a member that has none. `room_bytes` is how much the group may grow.
    pub fn join(
        &mut self,
        join: Join,
        reply: Sender<JoinReply>,
        nonce: Uuid,
        room_bytes: usize,
        settings: &GroupSettings,
        now: Now,
    ) {
        let refuse =
            |reply: Sender<_>, member_id, error| drop(reply.send(JoinReply { member_id, outcome: Err(error) }));
        let arrival = match self.admit(&join, room_bytes, settings) {
            Ok(arrival) => arrival,
            Err(error @ GroupError::GroupMaxSizeReached) => {
                self.invited.remove(&join.member_id);
                if self.dismiss(&join.member_id, error) {
                    self.rebalance(now);
                }
                self.start_generation_if_complete(now);
                return refuse(reply, Arc::default(), error);
            }
            Err(error) => return refuse(reply, join.member_id, error),
        };
        let id = if join.member_id.is_empty() { new_member_id(&join, nonce) } else { join.member_id.clone() };
        match arrival {
            Arrival::Uninvited => {
                let deadline_ms = now.after(join.profile.session_timeout_ms);
                self.invited.insert(id.clone(), deadline_ms);
                self.wake_by(Some(deadline_ms));
                refuse(reply, id, GroupError::MemberIdRequired);
            }
            Arrival::Newcomer => self.add(id, join, reply, settings, now),
            Arrival::Member => self.rejoin(id, join, reply, now),
            Arrival::Successor(old_id) => self.replace(old_id, id, join, reply, now),
        }
    }

    fn admit(&self, join: &Join, room_bytes: usize, settings: &GroupSettings) -> Result<Arrival, GroupError> {
        let instance_id = join.profile.instance_id.as_deref();
        let predecessor = instance_id.and_then(|id| self.roster.id_of_instance(id));
        let seat = self.roster.get(predecessor.filter(|_| join.member_id.is_empty()).unwrap_or(&join.member_id));
        let has_seat = match self.state() {
            // Counting those who have joined again lets a lowered limit shed the members that come last.
            GroupState::PreparingRebalance => {
                seat.is_some_and(|member| member.joining.is_some()) || self.roster.joining() < settings.members_max
            }
            _ => seat.is_some() || self.roster.len() < settings.members_max,
        };
        let freed_bytes = seat.map_or(0, |member| size_bytes(&member.profile));
        if !has_seat || size_bytes(&join.profile) > room_bytes + freed_bytes {
            return Err(GroupError::GroupMaxSizeReached);
        }
        let is_same_type = self.phase == Phase::Empty || join.protocol_type == self.protocol_type;
        let shares_protocol = join.profile.protocols.iter().any(|offer| self.roster.all_offer(&offer.name));
        if join.protocol_type.is_empty() || !is_same_type || !shares_protocol {
            return Err(GroupError::InconsistentGroupProtocol);
        }
        if instance_id.is_none() && self.invited.contains_key(&join.member_id) {
            return Ok(Arrival::Newcomer);
        }
        if !join.member_id.is_empty() {
            return self.check_member(&join.member_id, instance_id).map(|_| Arrival::Member);
        }
        match predecessor {
            Some(old_id) => Ok(Arrival::Successor(old_id.clone())),
            None if instance_id.is_some() || !join.can_rejoin_with_id => Ok(Arrival::Newcomer),
            None if self.invited.len() < INVITED_MAX => Ok(Arrival::Uninvited),
            None => Err(GroupError::GroupMaxSizeReached),
        }
    }

    fn add(&mut self, id: Arc<str>, join: Join, reply: Sender<JoinReply>, settings: &GroupSettings, now: Now) {
        let member = Member::new(join.profile, now.after(FIRST_JOIN_MAX_MS));
        self.wake_by(Some(member.session_ends_ms));
        self.invited.remove(&id);
        if self.roster.is_empty() {
            self.leader = Some(id.clone());
        }
        self.protocol_type = join.protocol_type;
        self.roster.insert(id, Member { joining: Some(reply), is_new: true, ..member });
        match &mut self.phase {
            Phase::Empty if settings.initial_rebalance_delay_ms > 0 => {
                let (delay_ms, latest_ms) = (settings.initial_rebalance_delay_ms, self.rebalance_deadline_ms(now));
                self.enter(Phase::Gathering { delay_ms, latest_ms, has_grown: false }, Some(now.after(delay_ms)), now);
            }
            Phase::Empty => self.start_generation(now),
            Phase::Gathering { has_grown, .. } => *has_grown = true,
            _ => self.rebalance(now),
        }
    }

    fn rejoin(&mut self, id: Arc<str>, join: Join, reply: Sender<JoinReply>, now: Now) {
        let mut member = self.roster.remove(&id).expect("the member was checked");
        let is_unchanged = member.profile.protocols == join.profile.protocols;
        // A leader joins a stable group when something that only it watches has changed, such as a partition count.
        let missed_its_reply = match self.state() {
            GroupState::CompletingRebalance => is_unchanged,
            GroupState::Stable => is_unchanged && !self.is_leader(&id),
            _ => false,
        };
        if missed_its_reply {
            self.roster.insert(id.clone(), member);
            return drop(reply.send(JoinReply { outcome: Ok(self.joined(&id)), member_id: id }));
        }
        member.answer_join(&id, Err(GroupError::RebalanceInProgress));
        member.joining = Some(reply);
        member.profile.protocols = join.profile.protocols;
        member.profile.session_timeout_ms = join.profile.session_timeout_ms;
        member.profile.rebalance_timeout_ms = join.profile.rebalance_timeout_ms;
        self.roster.insert(id, member);
        self.rebalance(now);
    }

    fn replace(&mut self, old_id: Arc<str>, id: Arc<str>, join: Join, reply: Sender<JoinReply>, now: Now) {
        let mut member = self.roster.remove(&old_id).expect("an instance id names a member");
        member.answer_join(&old_id, Err(GroupError::FencedInstanceId));
        member.answer_sync(Err(GroupError::FencedInstanceId));
        let leads = self.is_leader(&old_id);
        if leads {
            self.leader = Some(id.clone());
        }
        let predecessor = (leads && !join.can_skip_assignment).then_some(old_id);
        self.roster.insert(id.clone(), Member { profile: join.profile, joining: Some(reply), predecessor, ..member });
        self.renew(&id, now, |_| {});
        // In any other phase, the leader may be assigning to the old id.
        if self.phase == Phase::Stable && self.roster.elect_protocol(self.protocol.as_deref()) == self.protocol {
            self.is_unsaved = true;
        } else {
            self.rebalance(now);
        }
    }

    /// Answers the static members that have taken their predecessors' places in a stable group.
    pub(super) fn welcome_successors(&mut self, stored: Result<(), GroupError>, now: Now) {
        for id in self.roster.ids_where(|member| member.joining.is_some()) {
            let joined = Joined { skip_assignment: self.is_leader(&id), ..self.joined(&id) };
            self.renew(&id, now, |member| {
                let joined = match member.predecessor.take() {
                    Some(leader) => Joined { leader, skip_assignment: false, members: Vec::new(), ..joined },
                    None => joined,
                };
                match stored {
                    Ok(()) => member.answer_join(&id, Ok(joined)),
                    Err(error) => member.answer_join(&Arc::default(), Err(error)),
                }
            });
        }
    }

    /// Starts a rebalance unless one is under way, and ends its first half if nobody is missing.
    pub fn rebalance(&mut self, now: Now) {
        if self.state() != GroupState::PreparingRebalance {
            self.answer_syncs(Err(GroupError::RebalanceInProgress), now);
            self.enter(Phase::Joining, Some(self.rebalance_deadline_ms(now)), now);
        }
        self.start_generation_if_complete(now);
    }

    pub(super) fn start_generation_if_complete(&mut self, now: Now) {
        if self.phase == Phase::Joining && self.roster.joining() == self.roster.len() && self.invited.is_empty() {
            self.start_generation(now);
        }
    }

    /// Goes on with those who have joined. A static member keeps its place for as long as its session lasts.
    pub(super) fn start_generation(&mut self, now: Now) {
        for id in self.roster.ids_where(|member| member.joining.is_none() && member.profile.instance_id.is_none()) {
            tracing::info!("removed {id:?} from the group {:?}: it did not join the rebalance in time", self.id);
            self.dismiss(&id, GroupError::UnknownMemberId);
        }
        let joined = self.roster.ids_where(|member| member.joining.is_some());
        if joined.is_empty() && !self.roster.is_empty() {
            // At least a moment later, whatever the members' timeouts say.
            return self.enter(Phase::Joining, Some(self.rebalance_deadline_ms(now).max(now.after(100))), now);
        }
        self.leader = self.leader.take().filter(|leader| joined.contains(leader)).or_else(|| joined.first().cloned());
        self.protocol = self.roster.elect_protocol(self.protocol.as_deref());
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        tracing::debug!("the group {:?} starts generation {} with {} members", self.id, self.generation, joined.len());
        if self.roster.is_empty() {
            self.enter(Phase::Empty, None, now);
            (self.wake_ms, self.is_unsaved) = (self.first_deadline_ms(), true);
            return;
        }
        self.enter(Phase::Assigning, Some(self.rebalance_deadline_ms(now)), now);
        for id in self.roster.ids_where(|_| true) {
            let joined = self.joined(&id);
            self.renew(&id, now, |member| {
                member.answer_join(&id, Ok(joined));
                member.assignment = Default::default();
                (member.is_new, member.owes_sync) = (false, true);
            });
        }
    }

    fn joined(&self, member_id: &str) -> Joined {
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if self.is_leader(member_id) { self.summary().members } else { Vec::new() },
        }
    }
}

fn new_member_id(join: &Join, nonce: Uuid) -> Arc<str> {
    let name = join.profile.instance_id.as_ref().unwrap_or(&join.profile.client_id);
    format!("{}-{nonce}", &name[..name.floor_char_boundary(ID_PREFIX_MAX_BYTES)]).into()
}
