//! Promises about groups: assignment, events and stored offsets.

use std::collections::{BTreeMap, BTreeSet};

use acequia_sdk::{ErrorKind, Offset, TopicPartition};
use regex::Regex;

use super::probe::{Seen, briefly, commit, create, part, read, records_of, values, write};
use crate::{Consumer, Event, GroupOffset, Hold, Log, Subscription, TopicSelector, TopicSpec};

/// A consumer, and what its events have said so far.
struct Member {
    consumer: Box<dyn Consumer>,
    assigned: BTreeSet<TopicPartition>,
    records: Vec<Seen>,
    is_caught_up: bool,
}

impl Member {
    async fn join(log: &dyn Log, group: &str, topics: TopicSelector, member_index: u32, member_count: u32) -> Self {
        let subscription = Subscription { group: group.into(), topics, member_index, member_count };
        let consumer = log.subscribe(subscription).await.unwrap();
        Self { consumer, assigned: BTreeSet::new(), records: Vec::new(), is_caught_up: false }
    }

    /// The only member of a group named after its topic, once it has its partitions.
    async fn alone(log: &dyn Log, topic: &str) -> Self {
        let mut member = Self::join(log, topic, named(topic), 0, 1).await;
        member.poll_until(|member| member.is_caught_up).await;
        member
    }

    async fn poll(&mut self) {
        let event = self.consumer.poll().await.unwrap();
        assert!(!(self.is_caught_up && matches!(event, Event::CaughtUp)), "no event came between two `CaughtUp`");
        self.is_caught_up = matches!(event, Event::CaughtUp);
        match event {
            Event::Assigned(gained) => gained.into_iter().for_each(|(new, _)| assert!(self.assigned.insert(new))),
            Event::Revoked(lost) => lost.iter().for_each(|old| assert!(self.assigned.remove(old))),
            Event::Records(fetched) => {
                assert!(self.assigned.contains(&fetched.partition));
                self.records.extend(records_of(&fetched));
            }
            Event::CaughtUp => {}
        }
    }

    async fn poll_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            self.poll().await;
        }
    }

    async fn seek(&mut self, partition: &TopicPartition, offset: Offset) {
        self.consumer.seek(partition, offset).await.unwrap();
        // An adapter may or may not say again that it has caught up, if the seek brings nothing.
        self.is_caught_up = false;
    }
}

fn named(topic: &str) -> TopicSelector {
    TopicSelector { names: vec![topic.into()], ..TopicSelector::default() }
}

fn at(next: i64, metadata: &str) -> GroupOffset {
    GroupOffset { next: Offset(next), metadata: metadata.into() }
}

pub async fn a_partition_is_silent_until_its_seek(log: &dyn Log) {
    let [sought, silent] = create(log, "silent").await;
    write(log, part(&sought, &["skipped", "wanted"])).await;
    write(log, part(&silent, &["unwanted"])).await;
    let mut member = Member::alone(log, "silent").await;
    assert_eq!(member.assigned, [sought.clone(), silent].into());
    assert_eq!(member.records, []);

    member.seek(&sought, read(log, &sought).await[1].offset).await;
    member.poll_until(|member| !member.records.is_empty() && member.is_caught_up).await;
    assert_eq!(values(&member.records), ["wanted"]);
}

pub async fn a_consumer_says_once_that_it_has_caught_up(log: &dyn Log) {
    let mut member = Member::alone(log, "calm").await;
    assert!(briefly(member.poll()).await.is_none() && member.assigned.is_empty());

    let topic = log.ensure_topic(&TopicSpec::new("calm")).await.unwrap();
    let partition = TopicPartition::new("calm", 0);
    let event = member.consumer.poll().await.unwrap();
    assert!(matches!(&event, Event::Assigned(gained) if *gained == [(partition.clone(), topic.id)]), "{event:?}");
    member.assigned.insert(partition.clone());
    member.seek(&partition, Offset(0)).await;
    for (index, value) in ["a", "b", "c"].into_iter().enumerate() {
        while briefly(member.poll()).await.is_some() {}
        let arrival = member.poll_until(|member| member.records.len() > index && member.is_caught_up);
        tokio::join!(arrival, write(log, part(&partition, &[value])));
    }
    assert_eq!(values(&member.records), ["a", "b", "c"]);
}

pub async fn a_seek_moves_a_consumer_back(log: &dyn Log) {
    let [partition] = create(log, "rewind").await;
    write(log, part(&partition, &["a", "b", "c"])).await;
    let mut member = Member::alone(log, "rewind").await;
    member.seek(&partition, Offset(0)).await;
    member.poll_until(|member| member.records.len() >= 3).await;
    member.seek(&partition, member.records[1].offset).await;
    member.poll_until(|member| member.records.len() >= 5).await;
    assert_eq!(values(&member.records), ["a", "b", "c", "b", "c"]);
}

pub async fn a_consumer_past_the_end_is_an_error(log: &dyn Log) {
    let [partition] = create(log, "gap").await;
    write(log, part(&partition, &["a"])).await;
    let mut consumer = Member::alone(log, "gap").await.consumer;
    let mut outcome = consumer.seek(&partition, Offset(1000)).await;
    while outcome.is_ok() {
        outcome = consumer.poll().await.map(|event| assert!(matches!(event, Event::CaughtUp), "{event:?}"));
    }
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NeedsOperator, "{error}");
    assert!(error.cause().contains("gap") && error.cause().contains("1000"), "{error}");
}

pub async fn a_pattern_takes_new_topics_but_not_excluded_ones(log: &dyn Log) {
    let ([early], [_], [_]) =
        (create(log, "glob.early").await, create(log, "glob.dead").await, create(log, "no.glob.match").await);
    let pattern = Some(Regex::new(r"^glob\..*$").unwrap());
    let topics = TopicSelector { names: Vec::new(), pattern, excluded: vec!["glob.dead".into()] };
    let mut member = Member::join(log, "glob", topics, 0, 1).await;
    member.poll_until(|member| member.is_caught_up).await;
    assert_eq!(member.assigned, [early.clone()].into());

    let arrival = member.poll_until(|member| member.assigned.len() >= 3);
    let ((), [late, later]) = tokio::join!(arrival, create(log, "glob.late"));
    assert_eq!(member.assigned, [early, late, later].into());
}

pub async fn members_share_the_partitions(log: &dyn Log) {
    let partitions: [_; 5] = create(log, "shared").await;
    let mut a = Member::join(log, "shared", named("shared"), 0, 2).await;
    let mut b = Member::join(log, "shared", named("shared"), 1, 2).await;
    while a.assigned.is_empty() || b.assigned.is_empty() || a.assigned.len() + b.assigned.len() != partitions.len() {
        tokio::join!(briefly(a.poll()), briefly(b.poll()));
    }
    assert_eq!(&a.assigned | &b.assigned, partitions.into());
}

pub async fn a_busy_partition_does_not_starve_another(log: &dyn Log) {
    let partitions: [_; 2] = create(log, "turns").await;
    let mut producer = log.producer("turns").await.unwrap();
    let mut member = Member::alone(log, "turns").await;
    for partition in &partitions {
        member.seek(partition, Offset(0)).await;
    }
    for (busy, quiet) in [(&partitions[0], &partitions[1]), (&partitions[1], &partitions[0])] {
        member.records.clear();
        commit(&mut *producer, vec![part(quiet, &["quiet"])]).await.unwrap();
        while !values(&member.records).contains(&"quiet") {
            commit(&mut *producer, vec![part(busy, &["busy"])]).await.unwrap();
            member.poll().await;
        }
    }
}

pub async fn a_group_keeps_its_own_newest_offsets(log: &dyn Log) {
    let [a, b] = create(log, "stored").await;
    write(log, part(&a, &["1", "2", "3"])).await;
    assert_eq!(log.group_offsets("stored").await.unwrap(), BTreeMap::new());
    let mut member = Member::alone(log, "stored").await;
    member.consumer.commit([(a.clone(), at(3, "first")), (b.clone(), at(0, ""))].into()).await.unwrap();
    member.consumer.commit([(a.clone(), at(1, "moved back: ñ"))].into()).await.unwrap();
    drop(member);
    assert_eq!(log.group_offsets("stored").await.unwrap(), [(a, at(1, "moved back: ñ")), (b, at(0, ""))].into());
    assert_eq!(log.group_offsets("stored-other").await.unwrap(), BTreeMap::new());
}

/// What a hold keeps depends on the broker, so the adapter that has them tests that.
pub async fn holds_leave_records_and_offsets_as_they_are(log: &dyn Log) {
    let [partition] = create(log, "held").await;
    write(log, part(&partition, &["a"])).await;
    let hold = |topic| Hold { group: "held".into(), topics: named(topic), max_bytes: None };
    for holds in [vec![hold("held"), hold("held-but-missing")], Vec::new()] {
        log.set_holds("held", holds).await.unwrap();
        assert_eq!(values(&read(log, &partition).await), ["a"]);
        assert_eq!(log.group_offsets("held").await.unwrap(), BTreeMap::new());
    }
}
