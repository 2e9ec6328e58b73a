//! The coordinator on virtual time, over a log in memory.

mod offsets;
mod rebalances;
mod records;
mod statics;

use std::sync::Arc;

use acequia_log::batch::{BatchWriter, Compression, Header, batches};
use acequia_sdk::{Offset, TopicPartition};
use bytes::Bytes;
use tokio::sync::oneshot::Receiver;
use uuid::Uuid;

use super::coordinator::{Coordinator, Summaries};
use super::group::SyncReply;
use super::*;

pub(crate) const SESSION_MS: i32 = 10_000;
pub(crate) const REBALANCE_MS: i32 = 60_000;
const GROUP: &str = "g";

/// A consumer of the topic `t` that skips the round trip for its id.
pub(crate) fn request(member_id: &str, protocols: &[&str]) -> Join {
    let offer = |name: &&str| Protocol { name: (*name).into(), metadata: Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t") };
    let profile = Profile {
        instance_id: None,
        client_id: "client".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout_ms: SESSION_MS,
        rebalance_timeout_ms: REBALANCE_MS,
        protocols: protocols.iter().map(offer).collect(),
    };
    let (member_id, protocol_type) = (member_id.into(), "consumer".into());
    Join { member_id, protocol_type, profile, can_rejoin_with_id: false, can_skip_assignment: true }
}

fn plain(member_id: &str) -> Join {
    request(member_id, &["range"])
}

fn member(member_id: &str, generation: i32) -> Caller<'_> {
    Caller { group: GROUP, member_id, instance_id: None, generation }
}

fn at(topic: &str, next: i64) -> (TopicPartition, Committed) {
    (TopicPartition::new(topic, 0), Committed { next: Offset(next), leader_epoch: -1, metadata: String::new() })
}

fn joined(reply: &mut Receiver<JoinReply>) -> (Arc<str>, Joined) {
    let JoinReply { member_id, outcome } = reply.try_recv().expect("the join is answered");
    (member_id, outcome.unwrap())
}

struct Rig {
    coordinator: Coordinator,
    settings: GroupSettings,
    now: Now,
    log: Vec<Vec<u8>>,
    end: Offset,
    nonces: u128,
}

impl Rig {
    fn new() -> Self {
        Self::with(GroupSettings::default())
    }

    fn with(settings: GroupSettings) -> Self {
        let (coordinator, now) = (Coordinator::new(settings.clone()), Now { steady_ms: 0, wall_ms: 1 << 40 });
        Self { coordinator, settings, now, log: Vec::new(), end: Offset(0), nonces: 0 }
    }

    /// Brings the members in one by one, so that the generation is their number. The first leads.
    fn settle<const N: usize>(&mut self, joins: [Join; N]) -> [Arc<str>; N] {
        let mut ids = Vec::<Arc<str>>::new();
        for join in &joins {
            let mut reply = self.join(join.clone());
            for (id, join) in ids.iter().zip(&joins) {
                self.join(Join { member_id: id.clone(), ..join.clone() });
            }
            ids.push(joined(&mut reply).0);
        }
        for id in &ids {
            self.sync(id, N as i32, &ids);
        }
        self.flush();
        assert_eq!(self.state(), (GroupState::Stable, N as i32, N));
        ids.try_into().unwrap()
    }

    fn try_join(&mut self, join: Join) -> Result<Receiver<JoinReply>, GroupError> {
        self.nonces += 1;
        self.coordinator.join(GROUP, join, Uuid::from_u128(self.nonces), self.now)
    }

    fn join(&mut self, join: Join) -> Receiver<JoinReply> {
        self.try_join(join).unwrap()
    }

    fn refusal(&mut self, join: Join) -> GroupError {
        self.try_join(join).and_then(|mut reply| reply.try_recv().unwrap().outcome).unwrap_err()
    }

    /// Each of `assigned` is given its own id.
    fn sync(&mut self, id: &str, generation: i32, assigned: &[Arc<str>]) -> Receiver<SyncReply> {
        let assignments = assigned.iter().map(|id| (id.clone(), id.to_string().into())).collect();
        self.coordinator.sync(member(id, generation), Sync { assignments, ..Sync::default() }, self.now).unwrap()
    }

    fn heartbeat(&mut self, id: &str, generation: i32) -> Result<(), GroupError> {
        self.coordinator.heartbeat(member(id, generation), self.now)
    }

    fn leave(&mut self, id: &str) {
        assert_eq!(self.coordinator.leave(GROUP, &[(id, None)], self.now), Ok(vec![Ok(())]));
        self.flush();
    }

    fn commit(&mut self, caller: Caller, topic: &str, next: i64) -> Result<(), GroupError> {
        let outcome = self.coordinator.commit(caller, [at(topic, next)].into(), None, self.now);
        self.flush();
        outcome
    }

    fn fetch(&self, topic: &str, require_stable: bool) -> Result<Option<i64>, GroupError> {
        let fetched = self.coordinator.fetch(GROUP, Some(vec![at(topic, 0).0]), require_stable).remove(0).1;
        fetched.map(|committed| committed.map(|committed| committed.next.0))
    }

    /// The state, the generation and the number of members.
    fn state(&self) -> (GroupState, i32, usize) {
        let group = self.coordinator.describe(GROUP).unwrap();
        (group.state, group.generation, group.members.len())
    }

    fn append(&mut self, batch: BatchWriter, flags: i16, producer_id: i64) {
        let mut batch = batch.seal(Compression::None);
        let header = Header { base_offset: self.end, flags, producer_id, ..Header::parse(&batch).unwrap() };
        header.write(&mut batch);
        self.end = header.next_offset();
        self.coordinator.apply(0, batches(&batch).next().unwrap().unwrap(), &mut Summaries::new()).unwrap();
        self.log.push(batch);
    }

    fn flush(&mut self) {
        for write in self.coordinator.take_writes() {
            self.append(write.batch(0), 0, -1);
            self.coordinator.handle_written(&write.ticket, Ok(()), self.now);
        }
    }

    fn fail_writes(&mut self) {
        for write in self.coordinator.take_writes() {
            self.coordinator.handle_written(&write.ticket, Err(GroupError::CoordinatorNotAvailable), self.now);
        }
    }

    /// Stops at each deadline on the way, as the broker's thread does.
    fn wait(&mut self, wait_ms: impl Into<i64>) {
        let until_ms = self.now.steady_ms + wait_ms.into();
        while self.now.steady_ms < until_ms {
            let step_ms = self.coordinator.wake_ms().unwrap_or(until_ms).min(until_ms) - self.now.steady_ms;
            self.now = Now { steady_ms: self.now.steady_ms + step_ms, wall_ms: self.now.wall_ms + step_ms };
            self.coordinator.handle_timeout(self.now);
            self.flush();
        }
    }

    /// Waits while these members send heartbeats.
    fn wait_alive(&mut self, wait_ms: impl Into<i64>, ids: &[&str], generation: i32) {
        let until_ms = self.now.steady_ms + wait_ms.into();
        while self.now.steady_ms < until_ms {
            for id in ids {
                assert!(matches!(self.heartbeat(id, generation), Ok(()) | Err(GroupError::RebalanceInProgress)));
            }
            self.wait((until_ms - self.now.steady_ms).min(i64::from(SESSION_MS) / 2));
        }
    }

    fn restart(&mut self) {
        let mut summaries = Summaries::new();
        self.coordinator = Coordinator::new(self.settings.clone());
        for batch in batches(&self.log.concat()) {
            self.coordinator.apply(0, batch.unwrap(), &mut summaries).unwrap();
        }
        self.coordinator.resume(summaries, self.now);
    }
}
