//! Runs a sink: feeds it committed records, asks it to flush, and copies its positions to its consumer group.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use acequia_config::{SinkRole, Start};
use acequia_log::{Consumer, Event, Fetched, Subscription};
use acequia_pipeline::Decoder;
use acequia_sdk::{Flush, Offset, Position, Report, Result, Sink, TopicId, TopicPartition};

use crate::sink_start::{self, Known};
use crate::supervisor::Attempt;

pub(crate) async fn run(attempt: &Attempt, role: SinkRole) -> Result<()> {
    let Attempt { shared, assignment, task, .. } = attempt;
    let subscription = Subscription {
        group: shared.cluster.group(&assignment.name, role.group.as_deref()),
        topics: shared.cluster.selector(&role.topics),
        member_index: assignment.index,
        member_count: assignment.stored.tasks,
    };
    let consumer = shared.log.subscribe(subscription.clone()).await?;
    let sink = (role.build)(task.clone());
    let (decoder, next) = Default::default();
    let mut feeder =
        Feeder { attempt, subscription, start: role.start, consumer, sink, decoder, next, unfinished: None };
    feeder.feed().await?;
    feeder.flush(Flush::All).await
}

struct Feeder<'a> {
    attempt: &'a Attempt,
    subscription: Subscription,
    start: Start,
    consumer: Box<dyn Consumer>,
    sink: Box<dyn Sink>,
    decoder: Decoder,
    /// For each open partition, the offset after what the sink has been given.
    next: HashMap<TopicPartition, Offset>,
    /// Once the task is asked to finish, the ends that it has yet to reach.
    unfinished: Option<BTreeMap<TopicPartition, Offset>>,
}

impl Feeder<'_> {
    async fn feed(&mut self) -> Result<()> {
        let assignment = &self.attempt.assignment;
        while !self.unfinished.as_ref().is_some_and(BTreeMap::is_empty) {
            let flush_at = self.sink.flush_at();
            tokio::select! {
                biased; // A busy consumer is always ready, so it comes last.
                () = assignment.stop.cancelled() => break,
                () = assignment.finish.cancelled(), if self.unfinished.is_none() => self.begin_finishing().await?,
                () = reached(flush_at) => self.flush(Flush::Due).await?,
                event = self.consumer.poll() => match event? {
                    Event::Assigned(partitions) => self.assign(partitions).await?,
                    Event::Revoked(partitions) => self.revoke(&partitions).await?,
                    Event::Records(fetched) => self.write(fetched).await?,
                    Event::CaughtUp if self.unfinished.is_some() => break,
                    Event::CaughtUp => {
                        self.decoder = Decoder::default();
                        self.flush(Flush::CaughtUp).await?;
                    }
                },
            }
        }
        Ok(())
    }

    /// The task ends when it reaches the present ends or, as some may be other tasks' partitions, runs out of records.
    async fn begin_finishing(&mut self) -> Result<()> {
        let log = &*self.attempt.shared.log;
        let mut ends = sink_start::ends(log, |topic| self.subscription.topics.matches(topic)).await?;
        ends.retain(|partition, end| self.next.get(partition).is_none_or(|next| next < end));
        if !ends.is_empty() {
            // The old consumer's last `CaughtUp` may predate a source's last topic. A new one's cannot.
            self.consumer = log.subscribe(self.subscription.clone()).await?;
        }
        self.unfinished = Some(ends);
        Ok(())
    }

    async fn assign(&mut self, partitions: Vec<(TopicPartition, TopicId)>) -> Result<()> {
        let new: Vec<_> =
            partitions.iter().filter(|(partition, _)| !self.next.contains_key(partition)).cloned().collect();
        if !new.is_empty() {
            self.open(new).await?;
        }
        for (partition, _) in &partitions {
            self.consumer.seek(partition, self.next[partition]).await?;
        }
        Ok(())
    }

    async fn open(&mut self, partitions: Vec<(TopicPartition, TopicId)>) -> Result<()> {
        // The group is read first. It trails the destination, so a later read could show what an owner that is
        // not yet fenced has just stored, and make the destination look emptied.
        let in_group = self.attempt.shared.log.group_offsets(&self.subscription.group).await?;
        let names: Vec<_> = partitions.iter().map(|(partition, _)| partition.clone()).collect();
        let in_destination = self.sink.open(&names).await?;
        self.attempt.task.step("sink opened")?;
        let mut behind = BTreeMap::new();
        for (partition, topic_id) in partitions {
            let known = Known {
                partition: &partition,
                topic_id,
                stores_positions: self.sink.stores_positions(),
                in_destination: in_destination.get(&partition).copied(),
                in_group: in_group.get(&partition),
            };
            let offset = match sink_start::resume_offset(&known)? {
                Some(offset) => offset,
                None => {
                    let next = self.first_offset(&partition).await?;
                    // Retention waits for the group's offset, and need not wait for what `start` skips.
                    if self.start != Start::Earliest {
                        behind.insert(partition.clone(), sink_start::marked_as_start(Position { topic_id, next }));
                    }
                    next
                }
            };
            // A crash can fall between a flush and its copy, and the group's offset is what lets retention go on.
            let copy = known.in_destination.map(sink_start::marked).filter(|copy| Some(copy) != known.in_group);
            behind.extend(copy.map(|copy| (partition.clone(), copy)));
            self.next.insert(partition, offset);
        }
        if !behind.is_empty() {
            self.consumer.commit(behind).await?;
        }
        self.attempt.task.report(Report::Phase("delivering"));
        Ok(())
    }

    async fn first_offset(&mut self, partition: &TopicPartition) -> Result<Offset> {
        let log = &self.attempt.shared.log;
        let mut latest = self.attempt.assignment.stored.input.iter().flat_map(|input| &input.latest);
        match (self.start, latest.find(|(pinned, _)| pinned == partition)) {
            (Start::At { timestamp_ms }, _) => log.offset_at(partition, timestamp_ms).await,
            (Start::Latest, Some((_, end))) => Ok(log.bounds(partition).await?.start.max(*end)),
            _ => Ok(log.bounds(partition).await?.start),
        }
    }

    async fn revoke(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.flush(Flush::All).await?;
        for partition in partitions {
            self.next.remove(partition);
        }
        self.sink.close(partitions).await
    }

    async fn write(&mut self, mut fetched: Fetched) -> Result<()> {
        while let Some(batch) = self.decoder.next(&mut fetched)? {
            self.sink.write(&batch).await?;
            self.attempt.task.step("batch written")?;
            self.decoder.recycle(batch);
            if self.sink.flush_at().is_some_and(|at| at <= Instant::now()) {
                self.flush(Flush::Due).await?;
            }
            // A sink that only buffers never waits, and would keep this thread from other tasks.
            tokio::task::yield_now().await;
        }
        if let Some(ends) = &mut self.unfinished
            && ends.get(&fetched.partition).is_some_and(|end| fetched.next >= *end)
        {
            ends.remove(&fetched.partition);
        }
        self.next.insert(fetched.partition, fetched.next);
        Ok(())
    }

    async fn flush(&mut self, reason: Flush) -> Result<()> {
        let durable = self.sink.flush(reason).await?;
        if durable.is_empty() {
            return Ok(());
        }
        self.attempt.moved_records();
        self.attempt.task.step("sink flushed")?;
        let offsets = durable.into_iter().map(|(partition, position)| (partition, sink_start::marked(position)));
        self.consumer.commit(offsets.collect()).await?;
        self.attempt.task.step("group committed")
    }
}

async fn reached(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
