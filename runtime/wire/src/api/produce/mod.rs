//! Produce: one batch for each partition, checked, and then stored in one commit.

mod decode;
mod validate;

use std::sync::Arc;

use acequia_broker::{Partition, StorageError, Topic};
use acequia_sdk::Offset;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ApiKey, ProduceResponse, TopicName};

use self::decode::{Asked, AskedTopic};
use self::validate::Validator;
use super::{Api, Context, Handler, Started, code_of};
use crate::frame::{Hangup, Request};

pub(super) const PRODUCE: Api = Api {
    key: ApiKey::Produce,
    versions: 3..=13,
    request_max_bytes: 16 << 20,
    differences: &[
        "Idempotent and transactional batches are refused.",
        "Every write is synced to disk, whatever `acks` says.",
        "A batch keeps the codec that its producer chose.",
    ],
    handler: Handler::Overlapping(|context, request| Box::pin(start(context, request))),
};

/// Why a partition's batch was not stored.
#[derive(Clone, Debug)]
struct Refusal {
    code: ResponseError,
    reason: String,
}

impl Refusal {
    fn new(code: ResponseError, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string() }
    }
}

impl From<StorageError> for Refusal {
    fn from(error: StorageError) -> Self {
        Self::new(code_of(&error), error)
    }
}

/// A batch for a partition that exists and may be written.
struct Addressed {
    partition: Arc<Partition>,
    needs_keys: bool,
    records: Bytes,
}

/// A partition whose batch passed, or why it did not.
type Verdict = Result<Arc<Partition>, Refusal>;

async fn start(context: &Context, mut request: Request) -> Result<Started, Hangup> {
    let asked = request.decode_with(decode::request)?;
    let (acks, mut response) = (asked.acks, outline(&asked));
    let (addressed, validator) = (address(context, asked), Validator::new(request.version));
    // Unpacking may take long enough to hold up the other connections of this thread.
    let checked = tokio::task::spawn_blocking(move || check(addressed, validator));
    let (verdicts, batches) = checked.await.map_err(std::io::Error::other)?;
    let appending = if batches.is_empty() { None } else { Some(context.broker.append(batches).await) };

    Ok(Box::pin(async move {
        let stored = match appending {
            None => Ok(Vec::new()),
            Some(Ok(appending)) => appending.await,
            Some(Err(error)) => Err(error),
        };
        let first_refusal = fill(&mut response, verdicts, stored);
        match (acks, first_refusal) {
            (0, None) => Ok(None),
            (0, Some(refusal)) => Err(Hangup::Unacknowledged(refusal.reason)),
            _ => Ok(Some(request.reply(&response))),
        }
    }))
}

/// The reply's topics and partitions, without their outcomes.
fn outline(asked: &Asked) -> ProduceResponse {
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter();
        let partitions = partitions.map(|(index, _)| PartitionProduceResponse::default().with_index(*index));
        TopicProduceResponse::default()
            .with_name(TopicName(topic.name.clone().into()))
            .with_topic_id(topic.id.map(|id| id.0).unwrap_or_default())
            .with_partition_responses(partitions.collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
}

/// Gives one entry for each partition of the request.
fn address(context: &Context, asked: Asked) -> Vec<Result<Addressed, Refusal>> {
    let mut addressed = Vec::new();
    for topic in asked.topics {
        let found = match asked.acks {
            -1..=1 => writable_topic(context, &topic),
            _ => Err(Refusal::new(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or all")),
        };
        addressed.extend(topic.partitions.into_iter().map(|(index, records)| {
            let topic = found.clone()?;
            let needs_keys = topic.config.compacts;
            Ok(Addressed { partition: topic.partition(index)?.clone(), needs_keys, records })
        }));
    }
    addressed
}

fn writable_topic(context: &Context, asked: &AskedTopic) -> Result<Arc<Topic>, Refusal> {
    let topic = context.topic(&asked.name, asked.id).map_err(|code| Refusal::new(code, "the topic does not exist"))?;
    if topic.is_internal() || context.protected.iter().any(|name| **name == *topic.name) {
        return Err(Refusal::new(ResponseError::InvalidTopicException, "only Acequia writes to this topic"));
    }
    Ok(topic)
}

type Commit = Vec<(Arc<Partition>, Vec<u8>)>;

fn check(addressed: Vec<Result<Addressed, Refusal>>, mut validator: Validator) -> (Vec<Verdict>, Commit) {
    let mut commit = Vec::new();
    let verdicts = addressed.into_iter().map(|entry| {
        let Addressed { partition, needs_keys, records } = entry?;
        commit.push((partition.clone(), validator.accept(&records, needs_keys)?));
        Ok(partition)
    });
    (verdicts.collect(), commit)
}

/// Writes each partition's outcome into the reply, and gives the first refusal.
fn fill(
    response: &mut ProduceResponse,
    verdicts: Vec<Verdict>,
    stored: Result<Vec<Offset>, StorageError>,
) -> Option<Refusal> {
    let mut offsets = stored.map(Vec::into_iter).map_err(Refusal::from);
    let mut first_refusal = None;
    let answers = response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    for (answer, verdict) in answers.zip(verdicts) {
        let outcome = verdict.and_then(|partition| {
            let offset = offsets.as_mut().map_err(|refusal| refusal.clone())?.next();
            Ok((offset.expect("the broker gives an offset for each batch"), partition.bounds().start))
        });
        match outcome {
            Ok((offset, start)) => (answer.base_offset, answer.log_start_offset) = (offset.0, start.0),
            Err(refusal) => {
                (answer.base_offset, answer.error_code) = (-1, refusal.code.code());
                answer.error_message = Some(refusal.reason.clone().into());
                first_refusal.get_or_insert(refusal);
            }
        }
    }
    first_refusal
}
