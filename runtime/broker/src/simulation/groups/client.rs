//! A group member that follows the protocol one request at a time.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use uuid::Uuid;

use crate::membership::tests::request;
use crate::membership::{Caller, Coordinator, GroupError, Join, JoinReply, Now, Sync, Synced};

enum Step {
    Outside,
    Joining(Receiver<JoinReply>),
    Joined(Sync),
    Syncing(Receiver<Result<Synced, GroupError>>),
    Assigned,
}

pub struct Client {
    pub group: &'static str,
    instance_id: Option<&'static str>,
    member_id: Arc<str>,
    generation: i32,
    step: Step,
}

/// What every leader assigns.
fn share(member_id: &str, generation: i32) -> Bytes {
    format!("{generation} {member_id}").into()
}

/// Gives `None` while the reply is awaited. Only a process that has ended drops a request.
fn poll<T>(reply: &mut Receiver<T>) -> Option<T> {
    reply.try_recv().inspect_err(|error| assert_eq!(*error, TryRecvError::Empty, "a request is never answered")).ok()
}

impl Client {
    pub fn new(group: &'static str, instance_id: Option<&'static str>) -> Self {
        Self { group, instance_id, member_id: Arc::default(), generation: -1, step: Step::Outside }
    }

    /// Starts the client's program again, and gives the old one, which may still send requests.
    pub fn restart(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.group, self.instance_id))
    }

    /// Keeps the present identity, for requests that arrive late.
    pub fn ghost(&self) -> Self {
        Self { member_id: self.member_id.clone(), step: Step::Outside, ..*self }
    }

    pub fn disconnect(&mut self) {
        if !self.is_assigned() {
            self.step = Step::Outside;
        }
    }

    pub fn is_assigned(&self) -> bool {
        matches!(self.step, Step::Assigned)
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller {
            group: self.group,
            member_id: &self.member_id,
            instance_id: self.instance_id,
            generation: self.generation,
        }
    }

    /// Sends the next request or takes a reply. Gives the assignment when it arrives.
    pub fn act(&mut self, coordinator: &mut Coordinator, random: &mut Rng, now: Now) -> Option<Bytes> {
        let mut assignment = None;
        let next = match &mut self.step {
            Step::Outside => self.join(coordinator, random, now),
            Step::Joining(reply) => {
                let JoinReply { member_id, outcome } = poll(reply)?;
                self.member_id = member_id;
                outcome.map(|joined| {
                    self.generation = joined.generation;
                    let shares =
                        joined.members.iter().map(|member| (member.id.clone(), share(&member.id, joined.generation)));
                    Step::Joined(Sync { assignments: shares.collect(), ..Sync::default() })
                })
            }
            Step::Joined(sync) => {
                let sync = std::mem::take(sync);
                coordinator.sync(self.caller(), sync, now).map(Step::Syncing)
            }
            Step::Syncing(reply) => poll(reply)?.map(|synced| {
                // A static member inherits its predecessor's share.
                let owner = self.instance_id.unwrap_or(&self.member_id);
                assert!(synced.assignment.starts_with(&share(owner, self.generation)), "{synced:?} is another's");
                assignment = Some(synced.assignment);
                Step::Assigned
            }),
            Step::Assigned => coordinator.heartbeat(self.caller(), now).map(|()| Step::Assigned),
        };
        if matches!(next, Err(GroupError::UnknownMemberId | GroupError::FencedInstanceId)) {
            self.restart();
        }
        self.step = next.unwrap_or(Step::Outside);
        assignment
    }

    fn join(&self, coordinator: &mut Coordinator, random: &mut Rng, now: Now) -> Result<Step, GroupError> {
        let protocols = if random.u8(..4) == 0 { ["sticky", "range"] } else { ["range", "sticky"] };
        let mut join = Join { can_rejoin_with_id: random.bool(), ..request(&self.member_id, &protocols) };
        join.profile.instance_id = self.instance_id.map(Arc::from);
        coordinator.join(self.group, join, Uuid::from_u128(random.u128(..)), now).map(Step::Joining)
    }
}
