//! A member of a consumer group in this process. Members need no coordinator: each works out its own share.
//!
//! A partition with a position is either in the `ready` queue or watched, so a poll costs the same however many
//! partitions are idle.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use acequia_log::{Consumer, Event, GroupOffset, Subscription};
use acequia_sdk::{Error, Offset, Result, TopicId, TopicPartition, async_trait};
use tokio::sync::watch;

use crate::membership::Seat;
use crate::partition::{Isolation, Partition, Signal};
use crate::{Broker, Topic};

pub(super) struct EmbeddedConsumer {
    broker: Broker,
    subscription: Subscription,
    seat: Seat,
    topics_changed: watch::Receiver<()>,
    /// How many partitions each topic had when it was last looked at.
    seen_topics: HashMap<TopicId, usize>,
    /// By token. None is used twice, so a late signal cannot be taken for another partition's.
    assigned: HashMap<usize, Assigned>,
    next_token: usize,
    tokens: HashMap<TopicPartition, usize>,
    ready: VecDeque<usize>,
    signal: Arc<Signal>,
    has_caught_up: bool,
}

struct Assigned {
    partition: Arc<Partition>,
    /// Means nothing until the first seek, before which the partition is neither ready nor watched.
    position: Offset,
    is_ready: bool,
}

impl EmbeddedConsumer {
    pub fn new(broker: Broker, subscription: Subscription) -> Result<Self> {
        let Subscription { group, member_index, member_count, .. } = &subscription;
        if member_index >= member_count {
            return Err(Error::needs_operator(format!(
                "group `{group}` of {member_count} has no member {member_index}"
            )));
        }
        let mut topics_changed = broker.0.store.topics_changed.subscribe();
        topics_changed.mark_changed();
        Ok(Self {
            seat: broker.groups().seat(group)?,
            broker,
            subscription,
            topics_changed,
            seen_topics: HashMap::new(),
            assigned: HashMap::new(),
            next_token: 0,
            tokens: HashMap::new(),
            ready: VecDeque::new(),
            signal: Arc::default(),
            has_caught_up: false,
        })
    }

    /// Gives up the partitions of deleted topics, or else takes this member's share of those that have appeared.
    fn reassign(&mut self) -> Option<Event> {
        if !self.topics_changed.borrow_and_update().has_changed() {
            return None;
        }
        // Listed first, so that a topic which is created again is never assigned before the old one is revoked.
        let topics = self.broker.topics();
        self.revoke().or_else(|| self.assign(&topics))
    }

    fn revoke(&mut self) -> Option<Event> {
        let deleted = self.assigned.extract_if(|_, assigned| assigned.partition.check_exists().is_err());
        let revoked: Vec<_> = deleted.map(|(_, assigned)| assigned.partition.name.clone()).collect();
        if revoked.is_empty() {
            return None;
        }
        self.tokens.retain(|_, token| self.assigned.contains_key(token));
        self.ready.retain(|token| self.assigned.contains_key(token));
        self.topics_changed.mark_changed();
        Some(Event::Revoked(revoked))
    }

    fn assign(&mut self, topics: &[Arc<Topic>]) -> Option<Event> {
        let Subscription { topics: wanted, member_index, member_count, .. } = &self.subscription;
        let counts = topics.iter().map(|topic| (topic.id, topic.partitions.len())).collect();
        let (seen, mut added) = (std::mem::replace(&mut self.seen_topics, counts), Vec::new());
        for topic in topics {
            let known = seen.get(&topic.id).copied().unwrap_or(0);
            if known == topic.partitions.len() || !wanted.matches(&topic.name) {
                continue;
            }
            self.seat.topic_ids.insert(topic.name.clone(), topic.id);
            for (slot, partition) in (topic.first_slot..).zip(&topic.partitions).skip(known) {
                if slot % u64::from(*member_count) == u64::from(*member_index) {
                    added.push((partition.name.clone(), topic.id));
                    self.tokens.insert(partition.name.clone(), self.next_token);
                    let assigned = Assigned { partition: partition.clone(), position: Offset(0), is_ready: false };
                    self.assigned.insert(self.next_token, assigned);
                    self.next_token += 1;
                }
            }
        }
        (!added.is_empty()).then_some(Event::Assigned(added))
    }

    /// Puts the partition at the back of the queue or, if it is read to its end, has it watched.
    fn schedule(&mut self, token: usize) {
        let Some(assigned) = self.assigned.get_mut(&token) else { return };
        if !assigned.is_ready && !assigned.partition.watch(assigned.position, Isolation::Committed, &self.signal, token)
        {
            assigned.is_ready = true;
            self.ready.push_back(token);
        }
    }

    async fn fetch_ready(&mut self) -> Result<Option<Event>> {
        let grown = std::mem::take(&mut *self.signal.tokens.lock());
        grown.into_iter().for_each(|token| self.schedule(token));
        // Nothing changes until the read is done, so a cancelled poll loses nothing.
        while let Some(&token) = self.ready.front() {
            let assigned = self.assigned.get_mut(&token).expect("a revoked partition leaves the queue");
            let fetched = match super::fetch(&self.broker, &assigned.partition, assigned.position).await {
                Err(_) if assigned.partition.check_exists().is_err() => return Ok(self.revoke()),
                fetched => fetched?,
            };
            (assigned.position, assigned.is_ready) = (fetched.next, false);
            self.ready.pop_front();
            self.schedule(token);
            if fetched.next != fetched.from {
                return Ok(Some(Event::Records(fetched)));
            }
        }
        Ok(None)
    }

    async fn wait(&mut self) -> Result<()> {
        let change = async {
            tokio::select! {
                biased;
                () = self.signal.raised.notified() => {}
                // The change is left for `reassign` to find.
                _ = self.topics_changed.changed() => self.topics_changed.mark_changed(),
            }
        };
        Ok(self.broker.wait_for(change).await?)
    }
}

#[async_trait]
impl Consumer for EmbeddedConsumer {
    async fn poll(&mut self) -> Result<Event> {
        loop {
            let event = match self.reassign() {
                None => self.fetch_ready().await?,
                assigned => assigned,
            };
            if let Some(event) = event {
                self.has_caught_up = false;
                return Ok(event);
            }
            if !std::mem::replace(&mut self.has_caught_up, true) {
                return Ok(Event::CaughtUp);
            }
            self.wait().await?;
        }
    }

    async fn seek(&mut self, partition: &TopicPartition, offset: Offset) -> Result<()> {
        let unassigned = || Error::needs_operator(format!("{partition} is not assigned to this member"));
        let token = *self.tokens.get(partition).ok_or_else(unassigned)?;
        self.assigned.entry(token).and_modify(|assigned| assigned.position = offset);
        self.schedule(token);
        Ok(())
    }

    async fn commit(&mut self, offsets: BTreeMap<TopicPartition, GroupOffset>) -> Result<()> {
        Ok(self.seat.commit(offsets).await?)
    }
}
