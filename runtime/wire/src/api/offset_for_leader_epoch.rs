//! OffsetForLeaderEpoch: where an epoch ends. There is only one, and it reaches the partition's end.

use acequia_broker::LEADER_EPOCH;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, partition_at_epoch};
use crate::frame::{Hangup, Reply, Request};

pub(super) const OFFSET_FOR_LEADER_EPOCH: Api = Api {
    key: ApiKey::OffsetForLeaderEpoch,
    versions: 2..=4,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["The leader epoch is always 0."],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let topics = request.decode::<OffsetForLeaderEpochRequest>()?.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| find(context, &topic.topic, asked)).collect();
        OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions)
    });
    Ok(request.reply(&OffsetForLeaderEpochResponse::default().with_topics(topics.collect())))
}

fn find(context: &Context, topic: &str, asked: &OffsetForLeaderPartition) -> EpochEndOffset {
    let unknown = EpochEndOffset::default().with_partition(asked.partition).with_leader_epoch(-1).with_end_offset(-1);
    let topic = context.topic(topic, None);
    match topic.and_then(|topic| partition_at_epoch(&topic, asked.partition, asked.current_leader_epoch)) {
        Err(error) => unknown.with_error_code(error.code()),
        Ok(_) if asked.leader_epoch != LEADER_EPOCH => unknown,
        Ok(partition) => unknown.with_leader_epoch(LEADER_EPOCH).with_end_offset(partition.bounds().end.0),
    }
}
