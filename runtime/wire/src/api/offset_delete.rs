//! OffsetDelete: removes a group's offsets for topics that it does not read.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{ApiKey, OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, group_code};
use crate::frame::{Hangup, Reply, Request};

pub(super) const OFFSET_DELETE: Api = Api {
    key: ApiKey::OffsetDelete,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["The group of a sink in this process gives `NON_EMPTY_GROUP`."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<OffsetDeleteRequest>()?;
    let (mut response, mut known) = (OffsetDeleteResponse::default(), Vec::new());
    for topic in asked.topics {
        let found = context.broker.topic(&topic.name);
        let partitions = topic.partitions.iter().map(|asked| {
            let partition = found.as_ref().and_then(|topic| topic.partition(asked.partition_index).ok());
            known.extend(partition.map(|partition| partition.name.clone()));
            let code = partition.map_or(ResponseError::UnknownTopicOrPartition.code(), |_| 0);
            OffsetDeleteResponsePartition::default().with_partition_index(asked.partition_index).with_error_code(code)
        });
        let partitions = partitions.collect();
        response.topics.push(OffsetDeleteResponseTopic::default().with_name(topic.name).with_partitions(partitions));
    }
    match context.broker.groups().delete_offsets(&asked.group_id, &known).await {
        Ok(outcomes) => {
            let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            let known = partitions.filter(|partition| partition.error_code == 0);
            known.zip(outcomes).for_each(|(partition, outcome)| partition.error_code = group_code(outcome));
        }
        Err(error) => response = OffsetDeleteResponse::default().with_error_code(error.code()),
    }
    Ok(request.reply(&response))
}
