//! The second half of a rebalance: the leader's assignment is stored, and then handed out.

use std::sync::Arc;

use tokio::sync::oneshot::Sender;

use super::{Group, Phase, SyncReply};
use crate::membership::{Caller, GroupError, GroupState, Now, Sync, Synced};

impl Group {
    /// `room_bytes` is how much the group may grow.
    pub fn sync(&mut self, caller: Caller, sync: Sync, reply: Sender<SyncReply>, room_bytes: usize, now: Now) {
        if let Err(error) = self.admit_sync(caller, &sync) {
            return drop(reply.send(Err(error)));
        }
        let synced = (self.phase == Phase::Stable).then(|| self.synced(caller.member_id));
        self.renew(caller.member_id, now, |member| {
            member.answer_sync(Err(GroupError::RebalanceInProgress));
            (member.syncing, member.owes_sync) = (Some(reply), false);
            if let Some(synced) = synced {
                member.answer_sync(Ok(synced));
            }
        });
        if self.phase != Phase::Assigning || !self.is_leader(caller.member_id) {
            return;
        }
        self.enter(Phase::Storing, self.phase_ends_ms, now);
        if sync.assignments.iter().map(|(_, assignment)| assignment.len()).sum::<usize>() > room_bytes {
            tracing::warn!("refused the assignment of the group {:?}: it is over the limit on a group's size", self.id);
            return self.handle_stored(Err(GroupError::AssignmentTooLarge), now);
        }
        for (id, assignment) in sync.assignments {
            self.roster.change(&id, |member| member.assignment = assignment);
        }
        self.is_unsaved = true;
    }

    fn admit_sync(&self, caller: Caller, sync: &Sync) -> Result<(), GroupError> {
        self.check_generation(caller)?;
        let differs =
            |said: &Option<Arc<str>>, ours: Option<&Arc<str>>| said.as_ref().zip(ours).is_some_and(|(a, b)| a != b);
        if differs(&sync.protocol_type, Some(&self.protocol_type)) || differs(&sync.protocol, self.protocol.as_ref()) {
            return Err(GroupError::InconsistentGroupProtocol);
        }
        if self.state() == GroupState::PreparingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Takes the outcome of storing the newest summary that [`Self::take_unsaved`] gave.
    pub fn handle_stored(&mut self, stored: Result<(), GroupError>, now: Now) {
        match self.phase {
            Phase::Storing => self.answer_syncs(stored, now),
            Phase::Stable => self.welcome_successors(stored, now),
            _ => return,
        }
        match stored {
            // It is as old as the summary, so that a restart changes nothing.
            Ok(()) => self.phase = Phase::Stable,
            Err(_) => self.rebalance(now),
        }
    }

    pub(super) fn answer_syncs(&mut self, outcome: Result<(), GroupError>, now: Now) {
        for id in self.roster.ids_where(|member| member.syncing.is_some()) {
            let reply = outcome.map(|()| self.synced(&id));
            self.renew(&id, now, |member| member.answer_sync(reply));
        }
    }

    fn synced(&self, member_id: &str) -> Synced {
        Synced {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            assignment: self.roster.get(member_id).map(|member| member.assignment.clone()).unwrap_or_default(),
        }
    }
}
