//! How members drop out: they leave, fall silent, or miss a half of a rebalance.

use std::sync::Arc;

use super::{Group, Phase};
use crate::membership::{GroupError, Now};

impl Group {
    /// Takes pairs of member id and instance id. A tool names a static member by the second alone.
    pub fn leave(&mut self, members: &[(&str, Option<&str>)], now: Now) -> Vec<Result<(), GroupError>> {
        let mut has_shrunk = false;
        let mut leave = |member_id: &str, instance_id: Option<&str>| {
            if self.invited.remove(member_id).is_some() {
                return Ok(());
            }
            let named = instance_id.filter(|_| member_id.is_empty()).and_then(|id| self.roster.id_of_instance(id));
            let id = named.cloned().unwrap_or_else(|| member_id.into());
            self.check_member(&id, instance_id)?;
            has_shrunk |= self.dismiss(&id, GroupError::UnknownMemberId);
            Ok(())
        };
        let outcomes = members.iter().map(|(member_id, instance_id)| leave(member_id, *instance_id)).collect();
        if has_shrunk {
            self.rebalance(now);
        }
        self.start_generation_if_complete(now);
        outcomes
    }

    /// Acts on every deadline that has passed.
    pub fn handle_timeout(&mut self, now: Now) {
        self.invited.retain(|_, deadline_ms| *deadline_ms > now.steady_ms);
        let silent = self.roster.ids_where(|member| member.deadline_ms().is_some_and(|ms| ms <= now.steady_ms));
        self.evict(&silent, "its session timed out", now);
        self.start_generation_if_complete(now);
        if self.phase_ends_ms.take_if(|ends_ms| *ends_ms <= now.steady_ms).is_some() {
            match self.phase {
                Phase::Gathering { delay_ms, latest_ms, has_grown: true } if now.steady_ms < latest_ms => {
                    self.phase = Phase::Gathering { delay_ms, latest_ms, has_grown: false };
                    self.phase_ends_ms = Some(now.after(delay_ms).min(latest_ms));
                }
                Phase::Gathering { .. } | Phase::Joining => self.start_generation(now),
                _ => self.evict(&self.roster.ids_where(|member| member.owes_sync), "it did not sync in time", now),
            }
        }
        self.wake_ms = self.first_deadline_ms();
    }

    fn evict(&mut self, ids: &[Arc<str>], reason: &str, now: Now) {
        for id in ids {
            tracing::info!("removed {id:?} from the group {:?}: {reason}", self.id);
            self.dismiss(id, GroupError::UnknownMemberId);
        }
        if !ids.is_empty() {
            self.rebalance(now);
        }
    }

    /// Removes a member, if there is one, and answers whatever it waits for with `error`.
    pub(super) fn dismiss(&mut self, id: &str, error: GroupError) -> bool {
        let Some(mut member) = self.roster.remove(id) else { return false };
        member.answer_join(&Arc::default(), Err(error));
        member.answer_sync(Err(error));
        self.leader.take_if(|leader| **leader == *id);
        true
    }
}
