//! Decides what goes in which file and when a file is finished. It makes lines on the async side, and hands the
//! disk work over a batch at a time, so that one batch is written while the next is read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use acequia_sdk::{
    CancellationToken, Error, Flush, Offset, Position, Positions, Result, Sink, SinkBatch, Task, TopicPartition,
    async_trait,
};
use tokio::task::JoinHandle;

use super::claim::{Claim, Destination, Finished, State};
use super::commit::{self, Commit};
use super::{FileSinkConfig, Roll, line};

/// Leaves room in a file name for the offsets.
const NAME_MAX_BYTES: usize = 150;

pub(super) struct FileSink {
    destination: Arc<Destination>,
    envelope: bool,
    roll: Roll,
    lanes: BTreeMap<TopicPartition, Lane>,
    /// The earliest time at which a lane is due, or earlier.
    due: Option<Instant>,
    /// What has become durable since the last flush.
    durable: Positions,
    /// The append that is under way. It gives its buffer back.
    appending: Option<JoinHandle<Result<Vec<u8>>>>,
    spare: Vec<u8>,
}

/// One open partition.
struct Lane {
    claim: Arc<Claim>,
    /// Numbers the parts.
    commits: u64,
    part: Part,
    /// The position after all that was written, and when it is due to be committed.
    pending: Option<(Position, Instant)>,
}

/// The unfinished file.
#[derive(Default)]
struct Part {
    first: i64,
    last: i64,
    records: u64,
    size_bytes: u64,
}

impl FileSink {
    pub fn new(config: FileSinkConfig, task: Task) -> Self {
        let FileSinkConfig { to, envelope, roll, format: super::SinkFormat::Jsonl } = config;
        Self {
            destination: Arc::new(Destination { to, task, dropped: CancellationToken::new() }),
            envelope,
            roll,
            lanes: BTreeMap::new(),
            due: None,
            durable: Positions::new(),
            appending: None,
            spare: Vec::new(),
        }
    }

    fn lane(&mut self, partition: &TopicPartition) -> &mut Lane {
        self.lanes.get_mut(partition).expect("the worker writes only to open partitions")
    }

    /// Starts disk work, after the append that is under way.
    async fn start<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Destination) -> Result<T> + Send + 'static,
    ) -> Result<JoinHandle<Result<T>>> {
        self.settle().await?;
        let destination = Arc::clone(&self.destination);
        Ok(tokio::task::spawn_blocking(move || work(&destination)))
    }

    async fn settle(&mut self) -> Result<()> {
        if let Some(appending) = self.appending.take() {
            self.spare = joined(appending).await?;
        }
        Ok(())
    }

    /// Hands over lines that the lane's part already counts, and the position that they lead to.
    async fn append(&mut self, partition: &TopicPartition, mut lines: Vec<u8>, position: Position) -> Result<()> {
        let now = Instant::now();
        let due = now.checked_add(self.roll.time.0).unwrap_or(now + std::time::Duration::from_secs(u32::MAX.into()));
        self.due.get_or_insert(due);
        let lane = self.lane(partition);
        lane.pending.get_or_insert((position, due)).0 = position;
        if lines.is_empty() {
            return Ok(());
        }
        let (claim, number) = (Arc::clone(&lane.claim), lane.commits);
        let size_bytes = lane.part.size_bytes - lines.len() as u64;
        let appending = self.start(move |destination| {
            claim.append(&claim.part_name(number), size_bytes, &lines)?;
            destination.step("file sink: lines appended")?;
            lines.clear();
            Ok(lines)
        });
        self.appending = Some(appending.await?);
        Ok(())
    }

    async fn commit(&mut self, commits: Vec<Commit>) -> Result<()> {
        if commits.is_empty() {
            return self.settle().await;
        }
        let committing = self.start(move |destination| commit::commit(destination, &commits).map(|()| commits));
        let commits = joined(committing.await?).await?;
        self.durable.extend(positions(&commits));
        Ok(())
    }

    async fn finish_part(&mut self, partition: &TopicPartition, lines: Vec<u8>, position: Position) -> Result<()> {
        self.append(partition, lines, position).await?;
        let connector = Arc::clone(&self.destination.task.connector);
        let commit = self.lane(partition).finish(&connector);
        self.commit(commit.into_iter().collect()).await
    }

    /// Commits the lanes that are due by `time`, or all of them.
    async fn finish_due(&mut self, time: Option<Instant>) -> Result<()> {
        let connector = &self.destination.task.connector;
        let is_due = |lane: &&mut Lane| lane.pending.is_some_and(|(_, due)| time.is_none_or(|time| due <= time));
        let commits = self.lanes.values_mut().filter(is_due).filter_map(|lane| lane.finish(connector)).collect();
        self.due = self.lanes.values().filter_map(|lane| Some(lane.pending?.1)).min();
        self.commit(commits).await
    }
}

impl Lane {
    fn finish(&mut self, connector: &str) -> Option<Commit> {
        let (position, _) = self.pending.take()?;
        let Part { first, last, records, size_bytes } = std::mem::take(&mut self.part);
        let (partition, connector) =
            (self.claim.partition.partition, &connector[..connector.len().min(NAME_MAX_BYTES)]);
        let file = (records > 0).then(|| Finished {
            part: self.claim.part_name(self.commits),
            stem: format!("{partition:05}-{first:020}-{last:020}-{connector}"),
            size_bytes,
        });
        self.commits += 1;
        Some((Arc::clone(&self.claim), State::new(position, file)))
    }
}

impl Part {
    #[inline]
    fn has_room(&self, size_bytes: u64, roll: &Roll) -> bool {
        self.records == 0
            || (self.size_bytes + size_bytes <= roll.size.0 && roll.count.is_none_or(|most| self.records < most.get()))
    }

    #[inline]
    fn add(&mut self, offset: i64, size_bytes: u64) {
        let first = if self.records == 0 { offset } else { self.first };
        *self = Self { first, last: offset, records: self.records + 1, size_bytes: self.size_bytes + size_bytes };
    }
}

#[async_trait]
impl Sink for FileSink {
    fn stores_positions(&self) -> bool {
        true
    }

    async fn open(&mut self, partitions: &[TopicPartition]) -> Result<Positions> {
        let partitions = partitions.to_vec();
        let (claims, commits) =
            joined(self.start(|destination| commit::take_over(destination, partitions)).await?).await?;
        for claim in claims {
            self.lanes
                .insert(claim.partition.clone(), Lane { claim, commits: 0, part: Part::default(), pending: None });
        }
        Ok(positions(&commits).collect())
    }

    async fn write(&mut self, batch: &SinkBatch) -> Result<()> {
        let SinkBatch { partition, records, end } = batch;
        let (roll, envelope) = (self.roll, self.envelope);
        let mut lines = std::mem::take(&mut self.spare);
        let mut lane = self.lane(partition);
        for record in records.records() {
            let start = lines.len();
            let before = Position { next: Offset(record.offset), ..*end };
            let made = if envelope {
                line::envelope(&mut lines, partition, &record)
            } else {
                line::plain(&mut lines, &record)
            };
            if let Err(error) = made {
                // The sink is dropped after an error, so this is the last chance for the good records to appear.
                lines.truncate(start);
                self.append(partition, lines, before).await?;
                self.finish_due(None).await?;
                return Err(error.context(format_args!("{partition}, offset {}", record.offset)));
            }
            let size_bytes = (lines.len() - start) as u64;
            if size_bytes == 0 {
                continue;
            }
            if !lane.part.has_room(size_bytes, &roll) {
                let line = lines.split_off(start);
                self.finish_part(partition, std::mem::replace(&mut lines, line), before).await?;
                lane = self.lane(partition);
            }
            lane.part.add(record.offset, size_bytes);
        }
        if lane.part.has_room(1, &roll) {
            self.append(partition, lines, *end).await
        } else {
            self.finish_part(partition, lines, *end).await
        }
    }

    fn flush_at(&self) -> Option<Instant> {
        if self.durable.is_empty() { self.due } else { Some(Instant::now()) }
    }

    async fn flush(&mut self, reason: Flush) -> Result<Positions> {
        let now = Instant::now();
        match reason {
            Flush::All => self.finish_due(None).await?,
            // Lanes that are nearly due go along, so that many partitions commit together and not one by one.
            _ if self.due.is_some_and(|due| due <= now) => self.finish_due(Some(now + self.roll.time.0 / 20)).await?,
            _ => self.settle().await?,
        }
        Ok(std::mem::take(&mut self.durable))
    }

    async fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.durable.retain(|partition, _| !partitions.contains(partition));
        let lanes: Vec<_> = partitions.iter().filter_map(|partition| self.lanes.remove(partition)).collect();
        let discard = |lane: &Lane| lane.claim.discard(&lane.claim.part_name(lane.commits));
        joined(self.start(move |_| lanes.iter().try_for_each(discard)).await?).await
    }
}

impl Drop for FileSink {
    fn drop(&mut self) {
        self.destination.dropped.cancel();
    }
}

fn positions(commits: &[Commit]) -> impl Iterator<Item = (TopicPartition, Position)> {
    commits.iter().map(|(claim, state)| (claim.partition.clone(), state.position))
}

async fn joined<T>(work: JoinHandle<Result<T>>) -> Result<T> {
    work.await.map_err(|error| Error::needs_operator(error).context("writing files"))?
}
