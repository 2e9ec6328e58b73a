//! DeleteRecords: moves the start of partitions forward.

use acequia_broker::Admin;
use acequia_sdk::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{ApiKey, DeleteRecordsRequest, DeleteRecordsResponse};

use super::{Refusal, existing, settle, verdict};
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DELETE_RECORDS: Api = Api {
    key: ApiKey::DeleteRecords,
    versions: 0..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "Records that a sink has yet to consume, and those of Acequia's internal topics, get `POLICY_VIOLATION`.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const HIGH_WATERMARK: i64 = -1;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DeleteRecordsRequest>()?;
    let mut admin = context.broker.admin(&context.protected).await;
    let partitions = asked.topics.iter().flat_map(|topic| topic.partitions.iter().map(|each| (&topic.name, each)));
    let mut outcomes: Vec<_> = partitions.map(|(name, asked)| delete(context, &mut admin, name, asked)).collect();
    settle(admin, false, &mut outcomes).await;

    // The reply has no room for a message, so the log says why.
    let mut refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    if let Some(refusal) = refusals.find(|refusal| refusal.error == ResponseError::PolicyViolation) {
        tracing::warn!("the client at {} may not delete records: {}", context.peer, refusal.message);
    }
    let mut outcomes = outcomes.into_iter();
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(verdict(&outcome).0)
                .with_low_watermark(outcome.map_or(-1, |start| start.0))
        });
        DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    Ok(request.reply(&DeleteRecordsResponse::default().with_topics(topics.collect())))
}

fn delete(
    context: &Context,
    admin: &mut Admin<'_>,
    name: &str,
    asked: &DeleteRecordsPartition,
) -> Result<Offset, Refusal> {
    let topic = existing(context, name, None)?;
    if topic.is_internal() {
        return Err(Refusal::new(ResponseError::InvalidTopicException, "it is the broker's own topic"));
    }
    let before = (asked.offset != HIGH_WATERMARK).then_some(Offset(asked.offset));
    Ok(admin.delete_records(&topic, asked.partition_index, before)?)
}
