//! All groups and their offsets, as logic without a clock or a disk.
//!
//! Its owner takes the [`Write`]s and queues them before anything else is decided, so the log has them in the order
//! of the decisions: a commit that one generation was allowed is durable before the next generation has its
//! assignment. Offsets change only in [`Coordinator::apply`], when their batch is durable.

mod commits;
mod members;
mod removal;
mod replay;
mod sinks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use acequia_sdk::TopicPartition;

pub use commits::Fetched;
pub(crate) use replay::Summaries;
use sinks::Sinks;

use super::group::Group;
use super::offsets::Offsets;
use super::record::Record;
use super::settings::BACKLOG_MAX_BYTES;
use super::{GroupError, GroupSettings, Now};

/// Records of one group that have to become durable together.
#[derive(Debug)]
pub(crate) struct Write {
    pub ticket: Ticket,
    pub records: Vec<Record>,
}

/// Names a write until [`Coordinator::handle_written`] is told how it went.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub group: Arc<str>,
    number: u64,
}

/// What a write that is not yet durable is for.
#[derive(Debug)]
enum Flight {
    Summary,
    Commit { partitions: BTreeSet<TopicPartition>, is_transactional: bool },
    Removal { ends_group: bool },
}

#[derive(Debug)]
struct Entry {
    group: Group,
    /// The number of the newest write of the group's own record.
    last_write: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Coordinator {
    settings: GroupSettings,
    /// A group that has only ever stored offsets is not among them.
    groups: BTreeMap<Arc<str>, Entry>,
    members_bytes: usize,
    /// Each group's `wake_ms`.
    timers: BTreeSet<(i64, Arc<str>)>,
    /// When to look for expired offsets.
    sweep_ms: Option<i64>,
    offsets: Offsets,
    sinks: Sinks,
    /// Each with its size, which `backlog_bytes` adds up.
    flights: BTreeMap<Ticket, (Flight, usize)>,
    backlog_bytes: usize,
    outbox: Vec<Write>,
    tickets_issued: u64,
}

impl Coordinator {
    pub fn new(settings: GroupSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// When to call [`Self::handle_timeout`], on the steady clock.
    pub fn wake_ms(&self) -> Option<i64> {
        self.timers.first().map(|(wake_ms, _)| *wake_ms).into_iter().chain(self.sweep_ms).min()
    }

    pub fn handle_timeout(&mut self, now: Now) {
        let due = self.timers.iter().take_while(|(wake_ms, _)| *wake_ms <= now.steady_ms);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.change_group(&id, now, |group, _| group.handle_timeout(now));
        }
        if self.sweep_ms.take_if(|sweep_ms| *sweep_ms <= now.steady_ms).is_some() {
            self.sweep(now);
        }
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.outbox)
    }

    #[cfg(test)]
    pub fn writes_waiting(&self) -> usize {
        self.outbox.len()
    }

    /// Comes after the [`Self::apply`] of a write that has succeeded.
    pub fn handle_written(&mut self, ticket: &Ticket, outcome: Result<(), GroupError>, now: Now) {
        let entry = self.groups.get(&ticket.group).filter(|entry| entry.last_write == ticket.number);
        let (flight, size_bytes) = self.flights.remove(ticket).expect("a write is reported once");
        self.backlog_bytes -= size_bytes;
        match (flight, entry) {
            (Flight::Summary, Some(_)) => {
                self.change_group(&ticket.group, now, |group, _| group.handle_stored(outcome, now));
            }
            // A member that has come since keeps the group alive, and has it stored again.
            (Flight::Removal { ends_group: true }, Some(entry)) if outcome.is_ok() && entry.group.is_deserted() => {
                self.take_group(&ticket.group);
            }
            _ => {}
        }
        self.sweep_soon(now);
    }

    fn exists(&self, id: &str) -> bool {
        self.groups.contains_key(id) || self.offsets.has(id)
    }

    fn group(&self, id: &str) -> Option<&Group> {
        self.groups.get(id).map(|entry| &entry.group)
    }

    /// Every change to a group goes through here, which keeps its timer, its size and its record up to date.
    fn change_group<T>(
        &mut self,
        id: &str,
        now: Now,
        change: impl FnOnce(&mut Group, &GroupSettings) -> T,
    ) -> Option<T> {
        let (id, mut entry) = self.take_group(id)?;
        let outcome = change(&mut entry.group, &self.settings);
        if let Some(summary) = entry.group.take_unsaved() {
            entry.last_write = self.write(id.clone(), Flight::Summary, vec![Record::Group(Some(summary))]);
        }
        if entry.group.is_deserted() {
            self.sweep_soon(now);
        }
        // Until its first member, a group has no protocol type and nothing else worth keeping.
        if !(entry.group.is_deserted() && entry.group.protocol_type().is_empty()) {
            self.put_group(id, entry);
        }
        Some(outcome)
    }

    fn take_group(&mut self, id: &str) -> Option<(Arc<str>, Entry)> {
        let (id, entry) = self.groups.remove_entry(id)?;
        self.members_bytes -= entry.group.size_bytes();
        if let Some(wake_ms) = entry.group.wake_ms() {
            self.timers.remove(&(wake_ms, id.clone()));
        }
        Some((id, entry))
    }

    fn put_group(&mut self, id: Arc<str>, entry: Entry) {
        self.members_bytes += entry.group.size_bytes();
        self.timers.extend(entry.group.wake_ms().map(|wake_ms| (wake_ms, id.clone())));
        self.groups.insert(id, entry);
    }

    /// Comes before a request that could be repeated without end, each time for another write.
    fn check_backlog(&self) -> Result<(), GroupError> {
        if self.backlog_bytes < BACKLOG_MAX_BYTES { Ok(()) } else { Err(GroupError::CoordinatorNotAvailable) }
    }

    fn begin_write(&mut self, group: Arc<str>, flight: Flight, records: Vec<Record>) -> Write {
        let size_bytes = records.iter().map(|record| record.size_bytes(&group)).sum();
        self.backlog_bytes += size_bytes;
        self.tickets_issued += 1;
        let ticket = Ticket { group, number: self.tickets_issued };
        self.flights.insert(ticket.clone(), (flight, size_bytes));
        Write { ticket, records }
    }

    fn write(&mut self, group: Arc<str>, flight: Flight, records: Vec<Record>) -> u64 {
        let write = self.begin_write(group, flight, records);
        self.outbox.push(write);
        self.tickets_issued
    }

    fn flights_of(&self, group: &str) -> impl Iterator<Item = &Flight> {
        let group = Arc::<str>::from(group);
        let [first, last] = [0, u64::MAX].map(|number| Ticket { group: group.clone(), number });
        self.flights.range(first..=last).map(|(_, (flight, _))| flight)
    }

    /// The partitions of a group's commits that are not yet durable, each with whether it is in a transaction.
    fn commits_in_flight(&self, group: &str) -> impl Iterator<Item = (&TopicPartition, bool)> {
        let commits = self.flights_of(group).filter_map(|flight| match flight {
            Flight::Commit { partitions, is_transactional } => Some((partitions, *is_transactional)),
            _ => None,
        });
        commits.flat_map(|(partitions, is_transactional)| partitions.iter().map(move |one| (one, is_transactional)))
    }
}
