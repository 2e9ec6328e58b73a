//! DescribeTopicPartitions: what Metadata says of topics, in pages.

use std::collections::BTreeSet;
use std::ops::Range;

use acequia_broker::{LEADER_EPOCH, Topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{ApiKey, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use super::TOPIC_OPERATIONS;
use crate::api::metadata::named;
use crate::api::{Api, Context, Handler, NODE, REQUEST_MAX_BYTES, topic_name};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_TOPIC_PARTITIONS: Api = Api {
    key: ApiKey::DescribeTopicPartitions,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

/// Kafka's `max.request.partition.size.limit`.
const PAGE_MAX: i32 = 2000;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DescribeTopicPartitionsRequest>()?;
    let mut names: BTreeSet<_> = asked.topics.iter().map(|topic| topic.name.clone()).collect();
    let mut response = DescribeTopicPartitionsResponse::default();
    if let Some(cursor) = &asked.cursor
        && (cursor.partition_index < 0 || !names.is_empty() && !names.contains(&cursor.topic_name))
    {
        let refusals = names.into_iter().map(|name| refused(name, ResponseError::InvalidRequest));
        return Ok(request.reply(&response.with_topics(refusals.collect())));
    }
    if names.is_empty() {
        names.extend(context.broker.topics().iter().map(|topic| topic_name(topic)));
    }
    let (cursor, mut room) = (asked.cursor.unwrap_or_default(), asked.response_partition_limit.clamp(1, PAGE_MAX));
    for name in names.split_off(&cursor.topic_name) {
        let first = if name == cursor.topic_name { cursor.partition_index } else { 0 };
        let resume = |index| Some(Cursor::default().with_topic_name(name.clone()).with_partition_index(index));
        match named(context, &name) {
            _ if room == 0 => response.next_cursor = resume(0),
            Err(error) => response.topics.push(refused(name, error)),
            Ok(topic) => {
                let page = first..topic.partition_count().min(first.saturating_add(room));
                response.next_cursor = resume(page.end).filter(|_| page.end < topic.partition_count());
                room -= page.len() as i32;
                response.topics.push(describe(&topic, page));
            }
        }
        if response.next_cursor.is_some() {
            break;
        }
    }
    Ok(request.reply(&response))
}

fn refused(name: TopicName, error: ResponseError) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(name)).with_error_code(error.code())
}

fn describe(topic: &Topic, indexes: Range<i32>) -> DescribeTopicPartitionsResponseTopic {
    let led_here = DescribeTopicPartitionsResponsePartition::default()
        .with_leader_id(NODE)
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(vec![NODE])
        .with_isr_nodes(vec![NODE])
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()));
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(topic_name(topic)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_topic_authorized_operations(TOPIC_OPERATIONS)
        .with_partitions(indexes.map(|index| led_here.clone().with_partition_index(index)).collect())
}
