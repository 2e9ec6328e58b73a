//! ListOffsets: a partition's start, its end, or the offset of a time.

use std::collections::HashMap;
use std::sync::Arc;

use acequia_broker::{Broker, Isolation, LEADER_EPOCH, Partition, StorageError, Timed};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ApiKey, ListOffsetsRequest, ListOffsetsResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, code_of, partition_at_epoch};
use crate::frame::{Hangup, Reply, Request};

pub(super) const LIST_OFFSETS: Api = Api {
    key: ApiKey::ListOffsets,
    versions: 1..=11,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["There is no tiered storage, so its offsets are -1."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const LEADER_EPOCH_FROM: i16 = 4;

// The timestamps that ask for something other than a time.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NEWEST_RECORD: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<ListOffsetsRequest>()?;
    let mut mentions = HashMap::<_, usize>::new();
    for topic in &asked.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.partition_index)).or_default() += 1;
        }
    }
    let (mut response, isolation) = (ListOffsetsResponse::default(), super::fetch::isolation(asked.isolation_level));
    for topic in &asked.topics {
        let mut answered = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        for partition in &topic.partitions {
            let found = match mentions[&(&topic.name, partition.partition_index)] {
                1 => find(context, &topic.name, partition, isolation, request.version).await,
                _ => Err(ResponseError::InvalidRequest),
            };
            answered.partitions.push(report(found, request.version).with_partition_index(partition.partition_index));
        }
        response.topics.push(answered);
    }
    Ok(request.reply(&response))
}

async fn find(
    context: &Context,
    topic: &str,
    asked: &ListOffsetsPartition,
    isolation: Isolation,
    version: i16,
) -> Result<Option<Timed>, ResponseError> {
    let partition =
        partition_at_epoch(&*context.topic(topic, None)?, asked.partition_index, asked.current_leader_epoch)?;
    let untimed = |offset| Ok(Some(Timed { offset, timestamp_ms: -1 }));
    let visible = |found: Result<Option<Timed>, StorageError>| {
        let found = found.map_err(|error| code_of(&error))?;
        Ok(found.filter(|found| found.offset < partition.visible_end(isolation)))
    };
    match (asked.timestamp, version) {
        (0.., _) => visible(context.broker.find_time(&partition, asked.timestamp).await),
        (LATEST, _) => untimed(partition.visible_end(isolation)),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => untimed(partition.bounds().start),
        (NEWEST_RECORD, 7..) => visible(newest_record(&context.broker, &partition).await),
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => Ok(None),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

/// The first record with the highest timestamp, by bisection over time.
async fn newest_record(broker: &Broker, partition: &Arc<Partition>) -> Result<Option<Timed>, StorageError> {
    let (mut newest, mut low_ms, mut high_ms) = (None, 0, i64::MAX - 1);
    while low_ms <= high_ms {
        let middle_ms = low_ms.midpoint(high_ms);
        match broker.find_time(partition, middle_ms).await? {
            Some(found) => (low_ms, newest) = (found.timestamp_ms.saturating_add(1), Some(found)),
            None => high_ms = middle_ms - 1,
        }
    }
    Ok(newest)
}

fn report(found: Result<Option<Timed>, ResponseError>, version: i16) -> ListOffsetsPartitionResponse {
    let nothing = ListOffsetsPartitionResponse::default().with_offset(-1).with_timestamp(-1);
    match found {
        Err(error) => nothing.with_error_code(error.code()),
        Ok(None) => nothing,
        Ok(Some(Timed { offset, timestamp_ms })) => nothing
            .with_offset(offset.0)
            .with_timestamp(timestamp_ms)
            .with_leader_epoch(if version >= LEADER_EPOCH_FROM { LEADER_EPOCH } else { -1 }),
    }
}
