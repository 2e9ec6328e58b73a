//! Fetch: batches from each partition asked for, after waiting for them if there are none.

mod encode;

use std::sync::Arc;
use std::time::Duration;

use acequia_broker::{Aborted, Isolation, Partition, StorageError};
use acequia_sdk::{Offset, TopicId};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use tokio::time::{Instant, timeout_at};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, code_of, partition_at_epoch};
use crate::frame::{Hangup, Reply, Request};
use crate::memory::Share;

pub(super) const FETCH: Api = Api {
    key: ApiKey::Fetch,
    versions: 4..=18,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Fetch sessions are declined, so every fetch is a full one."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const TOPIC_IDS_FROM: i16 = 13;
const RECORDS_MAX_BYTES: usize = 16 << 20;
/// Bounds how long a fetch that waits for more holds what it has read.
const WAIT_MAX: Duration = Duration::from_secs(30);

/// One partition of the request, and what has been read from it so far.
struct Slot {
    partition: Result<Arc<Partition>, ResponseError>,
    next: Offset,
    room_bytes: usize,
    batches: Vec<Bytes>,
    aborts: Vec<Aborted>,
}

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<FetchRequest>()?;
    // Epoch 0 offers a session and -1 wants none. Any other continues one, which we never gave.
    if !matches!(asked.session_epoch, -1 | 0) {
        let refusal = FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
        return Ok(request.reply(&refusal));
    }
    let deadline = Instant::now() + Duration::from_millis(amount(asked.max_wait_ms) as u64).min(WAIT_MAX);
    let (slots, isolation) = (slots(context, &asked, request.version), isolation(asked.isolation_level));
    let held = context.listener.memory.replies.hold(0);
    let mut fetch =
        Fetch { slots, isolation, held, size_bytes: 0, room_bytes: amount(asked.max_bytes).min(RECORDS_MAX_BYTES) };
    while fetch.read(context).await == Reached::End && fetch.size_bytes < amount(asked.min_bytes) {
        // Even a timer that is already due costs up to a millisecond.
        if asked.max_wait_ms <= 0 {
            break;
        }
        // After a topic is deleted, one more read finds out which.
        let waited = timeout_at(deadline, context.broker.wait_for_data(&fetch.positions(), isolation)).await;
        let Ok(Ok(()) | Err(StorageError::Deleted)) = waited else { break };
    }
    Ok(encode::reply(&request, &asked, fetch.slots))
}

pub(super) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

fn amount(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}

fn slots(context: &Context, asked: &FetchRequest, version: i16) -> Vec<Slot> {
    let mut slots = Vec::new();
    for topic in &asked.topics {
        let found = context.topic(&topic.topic, (version >= TOPIC_IDS_FROM).then_some(TopicId(topic.topic_id)));
        slots.extend(topic.partitions.iter().map(|asked| Slot {
            partition:
                found.clone().and_then(|found| partition_at_epoch(&found, asked.partition, asked.current_leader_epoch)),
            next: Offset(asked.fetch_offset),
            room_bytes: amount(asked.partition_max_bytes),
            batches: Vec::new(),
            aborts: Vec::new(),
        }));
    }
    slots
}

struct Fetch<'a> {
    slots: Vec<Slot>,
    isolation: Isolation,
    held: Share<'a>,
    size_bytes: usize,
    room_bytes: usize,
}

#[derive(PartialEq)]
enum Reached {
    /// Every partition is read as far as it may be, so waiting may bring more.
    End,
    /// A byte limit or an error, which the client should hear of at once.
    Obstacle,
}

impl Fetch<'_> {
    /// Adds what each partition has gained since the last call.
    async fn read(&mut self, context: &Context) -> Reached {
        let mut reached = if self.slots.is_empty() { Reached::Obstacle } else { Reached::End };
        for slot in &mut self.slots {
            let Ok(partition) = &slot.partition else {
                reached = Reached::Obstacle;
                continue;
            };
            if partition.is_exhausted(slot.next, self.isolation) {
                continue;
            }
            // The first batch of a reply goes whatever its size, or a client could never get past it.
            let is_first = self.size_bytes == 0;
            let limit_bytes = slot.room_bytes.min(self.room_bytes).min(context.listener.memory.replies.free_bytes());
            if limit_bytes == 0 && !is_first {
                reached = Reached::Obstacle;
                continue;
            }
            let end = partition.visible_end(self.isolation);
            // Other fetches run while this one reads, and must not be promised the same room.
            let _reading = context.listener.memory.replies.hold(limit_bytes);
            match context.broker.read(partition, slot.next, limit_bytes, self.isolation).await {
                Err(error) => (slot.partition, reached) = (Err(code_of(&error)), Reached::Obstacle),
                Ok(chunk) => {
                    let size_bytes = chunk.batches.len();
                    // A batch that does not fit is charged too, which bounds the reading that one request can cause.
                    self.room_bytes = self.room_bytes.saturating_sub(size_bytes);
                    if is_first || size_bytes <= limit_bytes {
                        self.size_bytes += size_bytes;
                        self.held.grow(size_bytes);
                        (slot.next, slot.room_bytes) = (chunk.next, slot.room_bytes.saturating_sub(size_bytes));
                        slot.batches.push(chunk.batches);
                        slot.aborts.extend(chunk.aborts.list());
                    }
                    if slot.next < end {
                        reached = Reached::Obstacle;
                    }
                }
            }
        }
        reached
    }

    fn positions(&self) -> Vec<(Arc<Partition>, Offset)> {
        self.slots.iter().filter_map(|slot| Some((slot.partition.clone().ok()?, slot.next))).collect()
    }
}
