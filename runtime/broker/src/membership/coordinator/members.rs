//! Takes members' requests to their group, and describes groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::oneshot::{self, Receiver};
use uuid::Uuid;

use super::{Coordinator, Entry};
use crate::membership::group::{Group, SyncReply};
use crate::membership::settings::{GROUP_MAX_BYTES, GROUPS_MAX, MEMBERS_MAX_BYTES, PROTOCOLS_MAX, STRING_MAX_BYTES};
use crate::membership::{Caller, GroupError, GroupListing, GroupState, GroupSummary, Join, JoinReply, Now, Sync};

impl Coordinator {
    /// `nonce` has to be random: it goes into the id of a member that has none.
    pub fn join(&mut self, id: &str, mut join: Join, nonce: Uuid, now: Now) -> Result<Receiver<JoinReply>, GroupError> {
        self.admit_join(id, &join)?;
        let mut names = BTreeSet::new();
        join.profile.protocols.retain(|offer| names.insert(offer.name.clone()));
        if !self.groups.contains_key(id) {
            let id = Arc::<str>::from(id);
            let group = Group::restore(id.clone(), GroupSummary::default(), now);
            self.put_group(id, Entry { group, last_write: 0 });
        }
        let (room_bytes, (reply, receiver)) = (self.room_bytes(id), oneshot::channel());
        self.change_group(id, now, |group, settings| group.join(join, reply, nonce, room_bytes, settings, now));
        Ok(receiver)
    }

    fn admit_join(&self, id: &str, join: &Join) -> Result<(), GroupError> {
        check_id(id)?;
        let (profile, settings) = (&join.profile, &self.settings);
        if !(settings.session_timeout_min_ms..=settings.session_timeout_max_ms).contains(&profile.session_timeout_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let names = [&join.protocol_type, &profile.client_id, &profile.client_host].into_iter();
        let mut names = names.chain(&profile.instance_id).chain(profile.protocols.iter().map(|offer| &offer.name));
        if profile.protocols.len() > PROTOCOLS_MAX || names.any(|name| name.len() > STRING_MAX_BYTES) {
            return Err(GroupError::InvalidRequest);
        }
        if self.is_reserved(id) {
            tracing::warn!(
                "kept a client out of the group {id:?}, which is a sink's: give the client another group id"
            );
            return Err(GroupError::InconsistentGroupProtocol);
        }
        match self.group(id) {
            None if !join.member_id.is_empty() && !self.exists(id) => Err(GroupError::UnknownMemberId),
            None if self.groups.len() >= GROUPS_MAX => {
                tracing::warn!("refused the new group {id:?}: {}", GroupError::BrokerFull);
                Err(GroupError::BrokerFull)
            }
            _ => self.check_backlog(),
        }
    }

    fn room_bytes(&self, id: &str) -> usize {
        let in_group = GROUP_MAX_BYTES.saturating_sub(self.group(id).map_or(0, Group::size_bytes));
        in_group.min(MEMBERS_MAX_BYTES.saturating_sub(self.members_bytes))
    }

    pub fn sync(&mut self, caller: Caller, sync: Sync, now: Now) -> Result<Receiver<SyncReply>, GroupError> {
        check_id(caller.group)?;
        let (room_bytes, (reply, receiver)) = (self.room_bytes(caller.group), oneshot::channel());
        let taken = self.change_group(caller.group, now, |group, _| group.sync(caller, sync, reply, room_bytes, now));
        taken.map(|()| receiver).ok_or(GroupError::UnknownMemberId)
    }

    pub fn heartbeat(&mut self, caller: Caller, now: Now) -> Result<(), GroupError> {
        check_id(caller.group)?;
        let heard = self.change_group(caller.group, now, |group, _| group.heartbeat(caller, now));
        heard.unwrap_or(Err(GroupError::UnknownMemberId))
    }

    /// Takes pairs of member id and instance id, and gives an outcome for each.
    pub fn leave(
        &mut self,
        id: &str,
        members: &[(&str, Option<&str>)],
        now: Now,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_id(id)?;
        let outcomes = self.change_group(id, now, |group, _| group.leave(members, now));
        Ok(outcomes.unwrap_or_else(|| vec![Err(GroupError::UnknownMemberId); members.len()]))
    }

    pub fn describe(&self, id: &str) -> Option<GroupSummary> {
        let GroupListing { protocol_type, state, .. } = self.exists(id).then(|| self.listing(&id.into()))?;
        Some(GroupSummary { state, protocol_type, ..self.group(id).map(Group::summary).unwrap_or_default() })
    }

    /// In order of id.
    pub fn list(&self) -> Vec<GroupListing> {
        self.ids().iter().map(|id| self.listing(id)).collect()
    }

    pub(super) fn ids(&self) -> BTreeSet<Arc<str>> {
        self.groups.keys().chain(self.offsets.groups()).cloned().collect()
    }

    /// A sink's group shows as stable, which tells tools that its offsets are not theirs to reset.
    fn listing(&self, id: &Arc<str>) -> GroupListing {
        let group = self.group(id);
        let state = if self.is_reserved(id) { GroupState::Stable } else { group.map(Group::state).unwrap_or_default() };
        GroupListing {
            id: id.clone(),
            protocol_type: group.map(Group::protocol_type).cloned().unwrap_or_default(),
            state,
        }
    }
}

pub(super) fn check_id(id: &str) -> Result<(), GroupError> {
    if (1..=STRING_MAX_BYTES).contains(&id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}
