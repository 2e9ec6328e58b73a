//! Produce: one batch for each partition, checked, and then stored in one commit.

mod decode;
mod validate;

use std::sync::Arc;

use acequia_broker::{Partition, ProducerError, StorageError, Stored, Topic};
use acequia_log::batch::{Compression, Header};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceResponse, TopicName};

use self::decode::{Asked, AskedTopic};
use self::validate::Validator;
use super::transactions::{Knows, error_of};
use super::{Api, Context, Handler, Started, code_of};
use crate::frame::{Hangup, Request};
use crate::memory::WRITES_MAX_BYTES;

pub(super) const PRODUCE: Api = Api {
    key: ApiKey::Produce,
    versions: 3..=13,
    request_max_bytes: WRITES_MAX_BYTES,
    differences: &[
        "Every write is synced to disk, whatever `acks` says.",
        "Of a batch's bad records, only the first is named.",
        "A transactional batch needs AddPartitionsToTxn first, at every version.",
    ],
    handler: Handler::Overlapping(|context, request| Box::pin(start(context, request))),
};

const ABORTABLE_FROM: i16 = 11;
/// Up to this size, checking batches that need no codec takes less time than handing them to another thread.
const INLINE_MAX_BYTES: usize = 1 << 20;
/// What one partition's answer takes in memory while its write waits.
const ANSWER_BYTES: usize = 256;

/// Why a partition's batch was not stored.
#[derive(Clone, Debug)]
struct Refusal {
    code: ResponseError,
    reason: String,
    /// The place in the batch of the record that is at fault.
    record: Option<i32>,
}

impl Refusal {
    fn new(code: ResponseError, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), record: None }
    }

    fn of(error: ProducerError, version: i16) -> Result<Self, Hangup> {
        match error {
            ProducerError::Storage(error) => Ok(error.into()),
            error => Ok(Self::new(error_of(&error, Knows::Abortable.since(ABORTABLE_FROM, version))?, error)),
        }
    }
}

impl From<StorageError> for Refusal {
    fn from(error: StorageError) -> Self {
        Self::new(code_of(&error), error)
    }
}

/// A partition that exists and may be written.
struct Target {
    topic: Arc<Topic>,
    partition: Arc<Partition>,
}

type Addressed = Result<(Target, Bytes), Refusal>;

/// A partition whose batch passed, or why it did not.
type Verdict = Result<Target, Refusal>;

async fn start(context: &Context, mut request: Request) -> Result<Started, Hangup> {
    let asked = request.decode_with(decode::request)?;
    let (acks, mut response) = (asked.acks, outline(&asked));
    let validator = Validator::new(request.version, asked.has_transactional_id);
    let addressed = address(context, asked);
    let (verdicts, batches) = if is_quick(&addressed) {
        check(addressed, validator)
    } else {
        // A codec may take long enough to hold up the other connections of this thread.
        context.listener.memory.unpack(move || check(addressed, validator)).await?
    };
    let producing =
        if batches.is_empty() { None } else { Some(context.broker.produce(context.session.clone(), batches).await) };

    let listener = context.listener.clone();
    Ok(Box::pin(async move {
        let _held = listener.memory.replies.hold(verdicts.len() * ANSWER_BYTES);
        let stored = match producing {
            None => Ok(Vec::new()),
            Some(Ok(producing)) => producing.outcome().await,
            Some(Err(error)) => Err(error),
        };
        match (acks, fill(&mut response, verdicts, stored, request.version)?) {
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
fn address(context: &Context, asked: Asked) -> Vec<Addressed> {
    let mut addressed = Vec::new();
    for topic in asked.topics {
        let found = match asked.acks {
            -1..=1 => writable_topic(context, &topic),
            _ => Err(Refusal::new(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or all")),
        };
        addressed.extend(topic.partitions.into_iter().map(|(index, records)| {
            let topic = found.clone()?;
            Ok((Target { partition: topic.partition(index)?.clone(), topic }, records))
        }));
    }
    addressed
}

fn writable_topic(context: &Context, asked: &AskedTopic) -> Result<Arc<Topic>, Refusal> {
    let topic = context.topic(&asked.name, asked.id).map_err(|code| Refusal::new(code, "the topic does not exist"))?;
    if context.is_reserved(&topic) {
        return Err(Refusal::new(ResponseError::InvalidTopicException, "only Acequia writes to this topic"));
    }
    Ok(topic)
}

fn is_quick(addressed: &[Addressed]) -> bool {
    let batches = || addressed.iter().flatten();
    let is_plain = |(target, records): &(Target, Bytes)| {
        let given = Header::parse(records).ok().map(|header| header.compression);
        given.into_iter().chain(target.topic.config.compression).all(|codec| codec == Compression::None)
    };
    batches().map(|(_, records)| records.len()).sum::<usize>() <= INLINE_MAX_BYTES && batches().all(is_plain)
}

type Commit = Vec<(Arc<Partition>, Vec<u8>)>;

fn check(addressed: Vec<Addressed>, mut validator: Validator) -> (Vec<Verdict>, Commit) {
    let mut commit = Vec::new();
    let verdicts = addressed.into_iter().map(|entry| {
        let (target, records) = entry?;
        commit.push((target.partition.clone(), validator.accept(&records, &target.topic.config)?));
        Ok(target)
    });
    (verdicts.collect(), commit)
}

/// Writes each partition's outcome into the reply, and gives the first refusal.
fn fill(
    response: &mut ProduceResponse,
    verdicts: Vec<Verdict>,
    stored: Result<Vec<Result<Stored, ProducerError>>, ProducerError>,
    version: i16,
) -> Result<Option<Refusal>, Hangup> {
    let (mut stored, mut first_refusal) = (stored.map(Vec::into_iter), None);
    let mut next = || stored.as_mut().map_err(|error| error.clone())?.next().expect("each batch has an outcome");
    let answers = response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    for (answer, verdict) in answers.zip(verdicts) {
        let refusal = match verdict.map(|target| (next(), target)) {
            Err(refusal) => refusal,
            Ok((Err(error), target)) => {
                // Clients tell from it whether retention has taken their earlier batches.
                answer.log_start_offset = target.partition.bounds().start.0;
                Refusal::of(error, version)?
            }
            Ok((Ok(stored), Target { topic, partition })) => {
                (answer.base_offset, answer.log_start_offset) = (stored.offset.0, partition.bounds().start.0);
                answer.log_append_time_ms = if topic.config.uses_log_append_time { stored.timestamp_ms } else { -1 };
                continue;
            }
        };
        (answer.base_offset, answer.error_code) = (-1, refusal.code.code());
        answer.error_message = Some(refusal.reason.clone().into());
        let named = BatchIndexAndErrorMessage::default().with_batch_index_error_message(answer.error_message.clone());
        answer.record_errors.extend(refusal.record.map(|index| named.with_batch_index(index)));
        first_refusal.get_or_insert(refusal);
    }
    Ok(first_refusal)
}
