//! The workload, and the model of what is durable.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::TopicSpec;
use acequia_sdk::{Offset, TopicId, TopicPartition};
use fastrand::Rng;
use uuid::Uuid;

use super::client::Client;
use crate::catalog_op::CatalogOp;
use crate::cleaner::Cleaner;
use crate::error::{Result, StorageError};
use crate::membership::tests::{REBALANCE_MS, SESSION_MS};
use crate::membership::{
    self, Caller, Committed, Coordinator, Driver, GroupError, GroupSettings, GroupState, GroupSummary, Now, Record,
    Sync,
};
use crate::op::Commit;
use crate::simulation::disk::MemoryDisk;
use crate::simulation::{DATA_DIR, ManualClock};
use crate::writer::{self, Recovered};
use crate::{Clock, Settings, TopicConfig};

const GROUPS: [&str; 2] = ["a", "b"];
/// The members subscribe to the first.
const TOPICS: [&str; 2] = ["t", "other"];

#[derive(Clone, Debug, Default, PartialEq)]
struct Durable {
    groups: BTreeMap<Arc<str>, GroupSummary>,
    offsets: BTreeMap<(Arc<str>, TopicPartition), Committed>,
}

impl Durable {
    fn of(coordinator: &Coordinator) -> Self {
        let mut durable = Self::default();
        for id in GROUPS {
            let summary = coordinator.describe(id).filter(|summary| !summary.protocol_type.is_empty());
            durable.groups.extend(summary.map(|summary| (id.into(), summary)));
            for (partition, fetched) in coordinator.fetch(id, None, true) {
                durable.offsets.insert((id.into(), partition), fetched.unwrap().unwrap());
            }
        }
        durable
    }

    fn apply(&mut self, id: Arc<str>, record: Record) {
        match record {
            Record::Offset(partition, Some(stamped)) => drop(self.offsets.insert((id, partition), stamped.committed)),
            Record::Offset(partition, None) => drop(self.offsets.remove(&(id, partition))),
            Record::Group(Some(summary)) => {
                let state = if summary.members.is_empty() { GroupState::Empty } else { GroupState::Stable };
                self.groups.insert(id, GroupSummary { state, ..summary });
            }
            Record::Group(None) => drop(self.groups.remove(&id)),
        }
    }
}

pub struct Crowd {
    pub disk: MemoryDisk,
    /// How many requests came from a member or generation that was no more.
    pub fenced: usize,
    random: Rng,
    clock: Arc<ManualClock>,
    clients: Vec<Client>,
    ghosts: Vec<Client>,
    durable: Durable,
    /// The same after writes of unknown outcome, until a restart shows which it is.
    maybe: Option<Durable>,
    /// Every assignment that has been durable.
    assignments: Vec<bytes::Bytes>,
}

impl Crowd {
    pub fn new(seed: u64) -> Self {
        let clients = [("a", None), ("a", None), ("a", Some("x")), ("a", Some("y")), ("b", None)];
        Self {
            disk: MemoryDisk::new(seed),
            fenced: 0,
            random: Rng::with_seed(seed),
            clock: Arc::default(),
            clients: clients.map(|(group, instance_id)| Client::new(group, instance_id)).into(),
            ghosts: Vec::new(),
            durable: Durable::default(),
            maybe: None,
            assignments: Vec::new(),
        }
    }

    /// Runs one process until it is killed, or until its first fatal error.
    pub fn run(&mut self, actions: usize) -> acequia_sdk::Result<()> {
        let mut process = self.start()?;
        let store = process.store.clone();
        for _ in 0..actions {
            let outcome = match self.random.u8(..100) {
                0 => Cleaner::new(&store).round(&mut |commit| process.writer.commit(vec![commit]).remove(0).map(drop)),
                1 => match &process.draft {
                    Some(draft) => draft.finish(&store).map(|()| process.draft = None),
                    None => {
                        process.draft = Some(process.writer.begin_checkpoint());
                        Ok(())
                    }
                },
                2..20 => self.flush(&mut process),
                action => {
                    Driver::with(&store, |coordinator, _| self.act(coordinator, action));
                    Ok(())
                }
            };
            outcome.or_else(|error| if error == StorageError::DiskFull { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// With no more trouble, every client gets an assignment and keeps it.
    pub fn settle(&mut self) {
        let mut process = self.start().unwrap();
        let mut calm_ms = 0;
        for _ in 0..REBALANCE_MS / 1000 {
            Driver::with(&process.store, |coordinator, _| {
                (0..self.clients.len()).for_each(|index| self.step(coordinator, index));
                self.wait(coordinator, 1000);
            });
            self.flush(&mut process).unwrap();
            calm_ms = if self.clients.iter().all(Client::is_assigned) { calm_ms + 1000 } else { 0 };
            if calm_ms > SESSION_MS {
                return;
            }
        }
        panic!("the groups do not settle");
    }

    /// Starts a process, and checks that it has all that it should and nothing else.
    fn start(&mut self) -> acequia_sdk::Result<Recovered> {
        let groups = GroupSettings {
            offsets_retention_ms: 30_000,
            offsets_retention_check_ms: 5_000,
            offsets_topic_partitions: 2,
            ..GroupSettings::default()
        };
        let offsets = TopicSpec { segment_bytes: Some(1500), ..membership::spec(&groups) };
        let topics = TopicConfig { delete_retention_ms: 10_000, ..TopicConfig::built_in() };
        let settings = Settings { groups, topics, ..Settings::default() };
        self.clients.iter_mut().for_each(Client::disconnect);
        let disk = Arc::new(self.disk.clone());
        let mut process = writer::recover(Path::new(DATA_DIR), disk, self.clock.clone(), settings)?;
        let found = Driver::with(&process.store, |coordinator, _| Durable::of(coordinator));
        if let Some(maybe) = self.maybe.take().filter(|maybe| *maybe == found) {
            self.accept(maybe);
        }
        assert_eq!(found, self.durable);

        let specs = (1..).zip(TOPICS.map(TopicSpec::new).into_iter().chain([offsets]));
        let ops = specs.map(|(id, spec)| CatalogOp::ensure(TopicId(Uuid::from_u128(id)), &spec).into());
        process.writer.commit(vec![Commit::of(ops.collect())]).remove(0)?;
        Ok(process)
    }

    fn now(&self) -> Now {
        Now { steady_ms: self.clock.steady_ms(), wall_ms: self.clock.now_ms() }
    }

    fn act(&mut self, coordinator: &mut Coordinator, action: u8) {
        let (index, now) = (self.random.usize(..self.clients.len()), self.now());
        let (client, offsets) = (&mut self.clients[index], any_offsets(&mut self.random));
        // A refusal is as good an outcome as any: the checks are on what reaches the disk and the members.
        match action {
            20 => self.ghosts.push(client.restart()),
            21 => {
                let Caller { group, member_id, instance_id, .. } = client.caller();
                coordinator.leave(group, &[(member_id, instance_id)], now).unwrap();
            }
            22 => drop(coordinator.delete_group(client.group)),
            23 => drop(coordinator.delete_offsets(client.group, &Vec::from_iter(offsets.into_keys()))),
            24 => drop(coordinator.commit(Caller::outsider(client.group), offsets, None, now)),
            25..35 => drop(coordinator.commit(client.caller(), offsets, None, now)),
            35..38 => {
                let wait_ms = if self.random.u8(..8) == 0 { 40_000 } else { 1_500 };
                self.wait(coordinator, wait_ms);
            }
            38..43 => self.haunt(coordinator),
            _ => self.step(coordinator, index),
        }
    }

    fn step(&mut self, coordinator: &mut Coordinator, index: usize) {
        let now = self.now();
        if let Some(assignment) = self.clients[index].act(coordinator, &mut self.random, now) {
            assert!(self.assignments.contains(&assignment), "{assignment:?} is handed out before it is durable");
            self.ghosts.push(self.clients[index].ghost());
        }
    }

    fn wait(&self, coordinator: &mut Coordinator, wait_ms: u64) {
        self.clock.advance(Duration::from_millis(wait_ms));
        coordinator.handle_timeout(self.now());
        assert!(coordinator.wake_ms().is_none_or(|wake_ms| wake_ms > self.now().steady_ms), "a timer spins");
    }

    /// Sends all that a member may send, as one that has been superseded.
    fn haunt(&mut self, coordinator: &mut Coordinator) {
        let now = self.now();
        let Some(ghost) = self.random.choice(&self.ghosts) else { return };
        let caller = ghost.caller();
        let group = coordinator.describe(caller.group);
        let is_current = |group: &GroupSummary| {
            group.generation == caller.generation && group.members.iter().any(|member| *member.id == *caller.member_id)
        };
        if caller.generation < 0 || group.as_ref().is_some_and(is_current) {
            return;
        }
        let (offsets, writes) = (any_offsets(&mut self.random), coordinator.writes_waiting());
        coordinator.heartbeat(caller, now).unwrap_err();
        coordinator.commit(caller, offsets.clone(), None, now).unwrap_err();
        coordinator.stage(caller, offsets, now).unwrap_err();
        coordinator.sync(caller, Sync::default(), now).and_then(|mut reply| reply.try_recv().unwrap()).unwrap_err();
        assert_eq!((coordinator.describe(caller.group), coordinator.writes_waiting()), (group, writes));
        self.fenced += 1;
    }

    /// Makes the waiting writes durable with one sync. Whatever is at rest then equals what a start would load.
    fn flush(&mut self, process: &mut Recovered) -> Result<()> {
        let store = process.store.clone();
        let writes = Driver::with(&store, |coordinator, _| coordinator.take_writes());
        let outcomes = process.writer.commit(writes.iter().map(|write| write.commit(&store)).collect());
        let Some(outcome) = outcomes.into_iter().next().map(|outcome| outcome.map(drop)) else { return Ok(()) };
        let mut after = self.durable.clone();
        for write in writes {
            write.records.into_iter().for_each(|record| after.apply(write.ticket.group.clone(), record));
            let written = outcome.clone().map_err(GroupError::from);
            Driver::with(&store, |coordinator, now| coordinator.handle_written(&write.ticket, written, now));
        }
        match &outcome {
            Ok(()) => self.accept(after),
            Err(error) if error.is_fatal() => self.maybe = Some(after),
            Err(_) => {}
        }
        let live = Driver::with(&store, |coordinator, _| Durable::of(coordinator));
        assert_eq!(live.offsets, self.durable.offsets);
        for (id, group) in live.groups.iter().filter(|(_, group)| group.state == GroupState::Stable) {
            assert_eq!(Some(group), self.durable.groups.get(id));
        }
        outcome
    }

    fn accept(&mut self, durable: Durable) {
        let members = durable.groups.values().flat_map(|group| &group.members);
        self.assignments.extend(members.map(|member| member.assignment.clone()));
        self.durable = durable;
    }
}

fn any_offsets(random: &mut Rng) -> BTreeMap<TopicPartition, Committed> {
    let offset = |_| {
        let committed = Committed { next: Offset(random.i64(0..)), leader_epoch: 0, metadata: "m".into() };
        (TopicPartition::new(TOPICS[random.usize(..2)], 0), committed)
    };
    (0..2).map(offset).collect()
}
