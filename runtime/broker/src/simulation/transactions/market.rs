//! Producers, a network that delays their requests, and the real writer, checkpoints, cleaner and recovery.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::{Retention, TopicSpec};
use acequia_sdk::TopicId;
use fastrand::Rng;
use uuid::Uuid;

use super::client::{Client, Message, Step, transactional_id};
use super::exchange::{Reply, TIMEOUT_MS, translate};
use super::ledger::Ledger;
use crate::catalog_op::CatalogOp;
use crate::cleaner::Cleaner;
use crate::error::{Result, StorageError};
use crate::membership::{self, Driver, GroupSettings};
use crate::op::Commit;
use crate::simulation::disk::MemoryDisk;
use crate::simulation::{DATA_DIR, ManualClock};
use crate::store::Store;
use crate::transactions::{Producers, Request};
use crate::writer::{self, Recovered};
use crate::{Identity, Isolation, ProducerError, Settings, TopicConfig};

const CLIENTS: usize = 3;

pub struct Market {
    pub disk: MemoryDisk,
    pub ledger: Ledger,
    /// How many requests were refused as fenced, and as overtaken.
    pub refusals: [usize; 2],
    random: Rng,
    clock: Arc<ManualClock>,
    clients: Vec<Client>,
    connections: u64,
    network: Vec<Message>,
    /// Every producer that has been given out, and each client's newest.
    given: HashSet<(i64, i16)>,
    newest: [Option<Identity>; CLIENTS],
    /// Each partition's producers, unless the last write has an unknown outcome.
    live: Option<Vec<Producers>>,
}

impl Market {
    pub fn new(seed: u64) -> Self {
        Self {
            disk: MemoryDisk::new(seed),
            ledger: Ledger::default(),
            refusals: [0; 2],
            random: Rng::with_seed(seed),
            clock: Arc::default(),
            clients: (0..CLIENTS).map(Client::new).collect(),
            connections: 0,
            network: Vec::new(),
            given: HashSet::new(),
            newest: [None; CLIENTS],
            live: None,
        }
    }

    /// Starts a process, and checks what it holds.
    pub fn start(&mut self) -> acequia_sdk::Result<Recovered> {
        let topics = TopicConfig { delete_retention_ms: 10_000, segment_bytes: 500, ..TopicConfig::built_in() };
        let settings = Settings {
            topics,
            index_interval_bytes: 200,
            compaction_keys_max: 3,
            bypass_min_bytes: 150,
            ..Settings::default()
        };
        let (dir, disk) = (Path::new(DATA_DIR), Arc::new(self.disk.clone()));
        let mut process = writer::recover(dir, disk, self.clock.clone(), settings)?;
        if let Some(live) = &self.live {
            assert_eq!(producers(&process.store), *live, "live state equals replayed state");
        }
        if process.store.topics().is_empty() {
            process.writer.commit(vec![set_up()]).remove(0)?;
        }
        self.network.clear();
        (0..CLIENTS).for_each(|client| self.reconnect(client, Client::reconnect));
        self.ledger.check(&process.store)?;
        Ok(process)
    }

    /// Runs one process until it is killed, or until its first fatal error.
    pub fn run(&mut self, actions: usize) -> acequia_sdk::Result<()> {
        let mut process = self.start()?;
        for action in 1..=actions {
            self.live = None;
            let outcome = match action % 20 {
                0 => self.pass_time(&mut process, Duration::from_secs(10)),
                7 | 13 => checkpoint(&mut process),
                _ => self.exchange(&mut process),
            };
            outcome.or_else(|error| if error == StorageError::DiskFull { Ok(()) } else { Err(error) })?;
            self.live = Some(producers(&process.store));
        }
        Ok(self.ledger.check(&process.store)?)
    }

    /// With the faults over and the clients silent, every transaction ends.
    pub fn settle(&mut self) {
        let mut process = self.start().unwrap();
        self.pass_time(&mut process, Duration::from_millis(TIMEOUT_MS as u64)).unwrap();
        let store = &process.store;
        for partition in store.topics().iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(partition.visible_end(Isolation::Committed), partition.bounds().end, "the LSO reaches the end");
        }
        for group in (0..CLIENTS).filter_map(transactional_id) {
            let offsets = Driver::with(store, |coordinator, _| coordinator.fetch(&group, None, true));
            assert!(offsets.iter().all(|(_, offset)| offset.is_ok()), "pending offsets clear");
        }
        self.live = Some(producers(store));
    }

    fn pass_time(&mut self, Recovered { store, writer, .. }: &mut Recovered, time: Duration) -> Result<()> {
        self.clock.advance(time);
        let mut commit = |commit| writer.commit(vec![commit]).remove(0).map(drop);
        commit(Request::Expire.commit(Vec::new()))?;
        Cleaner::new(store).round(&mut commit)?;
        self.ledger.check(store)
    }

    fn reconnect(&mut self, client: usize, how: fn(&mut Client, u64)) {
        self.connections += 1;
        how(&mut self.clients[client], self.connections);
    }

    /// Lets the clients send, and gives the writer one group of what arrives.
    fn exchange(&mut self, process: &mut Recovered) -> Result<()> {
        for client in 0..CLIENTS {
            // The idempotent client writes less, as it has nothing to wait for.
            if client > 0 || self.random.u8(..4) == 0 {
                self.network.extend(self.clients[client].send(&mut self.ledger, &mut self.random));
            }
            match self.random.u8(..60) {
                0 if client > 0 => self.reconnect(client, Client::restart),
                1..8 => self.reconnect(client, Client::reconnect),
                _ => {}
            }
        }
        // A connection keeps its order, and one that its client has left is slow.
        let (mut held, random) = (HashSet::new(), &mut self.random);
        let arrives = |message: &mut Message| {
            let (session, is_current) = (Arc::as_ptr(&message.session), self.clients[message.client].uses(message));
            if random.u8(..10) >= if is_current { 8 } else { 2 } {
                held.insert(session);
            }
            !held.contains(&session)
        };
        let arrived: Vec<_> = self.network.extract_if(.., arrives).collect();
        let (group, collects): (_, Vec<_>) =
            arrived.iter().map(|at| translate(&process.store, &self.ledger, at)).unzip();
        let outcomes = process.writer.commit(group);
        for ((message, collect), outcome) in arrived.iter().zip(collects).zip(outcomes) {
            let answer = outcome.map_err(ProducerError::from).and_then(|_| collect());
            self.note(message, &answer);
            let producer = answer.map(|reply| if let Reply::Producer(new) = reply { Some(new) } else { None });
            if self.clients[message.client].receive(message, &producer) {
                self.reconnect(message.client, Client::restart);
            }
        }
        process.store.check_not_failed()
    }

    /// The ledger hears every answer, also those that no client waits for any more.
    fn note(&mut self, message: &Message, answer: &Result<Reply, ProducerError>) {
        let is_fenced = message.client > 0 && message.producer != self.newest[message.client];
        let is_unknown = matches!(answer, Err(ProducerError::Storage(error)) if error.is_fatal());
        match (&message.step, answer) {
            (_, Ok(Reply::Producer(new))) => {
                assert!(self.given.insert((new.id, new.epoch)), "no producer id and epoch is given twice");
                self.newest[message.client] = Some(*new);
            }
            (&Step::Send { record, .. }, Ok(Reply::Stored(offset))) => {
                let record = &mut self.ledger.records[record];
                assert!(!is_fenced || record.offset.is_some(), "a fenced epoch changes nothing");
                assert_eq!(*record.offset.get_or_insert(*offset), *offset, "a duplicate gets its first offset");
            }
            (_, Ok(_)) if is_fenced => panic!("a fenced epoch changes nothing"),
            (&Step::Send { record, .. }, _) => self.ledger.records[record].may_exist |= is_unknown,
            (&Step::End { transaction, is_commit: true }, _) => {
                let is_committed = &mut self.ledger.transactions[transaction].is_committed;
                if answer.is_ok() || is_unknown && *is_committed == Some(false) {
                    *is_committed = answer.is_ok().then_some(true);
                }
            }
            _ => {}
        }
        self.refusals[0] += usize::from(*answer == Err(ProducerError::Fenced));
        self.refusals[1] += usize::from(*answer == Err(ProducerError::StaleConnection));
    }
}

fn checkpoint(process: &mut Recovered) -> Result<()> {
    match &process.draft {
        Some(draft) => draft.finish(&process.store).map(|()| process.draft = None),
        None => {
            process.draft = Some(process.writer.begin_checkpoint());
            Ok(())
        }
    }
}

fn producers(store: &Store) -> Vec<Producers> {
    let topics = store.topics();
    topics.iter().flat_map(|topic| &topic.partitions).map(|at| at.contents.lock().producers.clone()).collect()
}

fn set_up() -> Commit {
    let specs = [
        TopicSpec { partitions: 2, retention: Retention::Forever, ..TopicSpec::new("events") },
        TopicSpec { retention: Retention::Compact, ..TopicSpec::new("table") },
        TopicSpec { partitions: 1, segment_bytes: None, ..membership::spec(&GroupSettings::default()) },
    ];
    let ops = (1..).zip(specs).map(|(id, spec)| CatalogOp::ensure(TopicId(Uuid::from_u128(id)), &spec).into());
    Commit::of(ops.collect())
}
