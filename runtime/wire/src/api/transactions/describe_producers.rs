//! DescribeProducers: the producers that each partition remembers.

use std::collections::HashSet;

use acequia_broker::ProducerSummary;
use acequia_sdk::TopicPartition;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, DescribeProducersResponse};

use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES, code_of};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_PRODUCERS: Api = Api {
    key: ApiKey::DescribeProducers,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["A producer is listed only where it has written records."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DescribeProducersRequest>()?;
    // A partition that is repeated would multiply the reply.
    let mut seen = HashSet::new();
    let topics = asked.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().filter(|index| seen.insert((&topic.name, **index)));
        let partitions = partitions.map(|index| {
            let response = PartitionResponse::default().with_partition_index(*index);
            match context.broker.partition(&TopicPartition::new(topic.name.as_str(), *index)) {
                Ok(partition) => response.with_active_producers(partition.producers().iter().map(describe).collect()),
                Err(error) => response.with_error_code(code_of(&error).code()),
            }
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    Ok(request.reply(&DescribeProducersResponse::default().with_topics(topics.collect())))
}

fn describe(producer: &ProducerSummary) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.identity.id.into())
        .with_producer_epoch(producer.identity.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_timestamp_ms)
        .with_coordinator_epoch(if producer.has_marker { 0 } else { -1 })
        .with_current_txn_start_offset(producer.open_from.map_or(-1, |first| first.0))
}
