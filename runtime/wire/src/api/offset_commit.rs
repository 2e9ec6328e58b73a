//! OffsetCommit: stores a group's positions.

use acequia_broker::Topic;
use acequia_broker::membership::{Caller, Committed, GroupError};
use acequia_sdk::{Offset, TopicId, TopicPartition};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest, OffsetCommitResponse};

use super::{Api, COMMIT_REQUEST_MAX_BYTES, Context, Handler, code_of, group_code};
use crate::frame::{Hangup, Reply, Request};

pub(super) const OFFSET_COMMIT: Api = Api {
    key: ApiKey::OffsetCommit,
    versions: 2..=10,
    request_max_bytes: COMMIT_REQUEST_MAX_BYTES,
    differences: &[
        "The group of a sink in this process gives `UNKNOWN_MEMBER_ID`.",
        "An offset that is committed to an empty group is kept for the whole retention time.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const GROUP_NOT_FOUND_FROM: i16 = 9;
const TOPIC_IDS_FROM: i16 = 10;
const DEFAULT_RETENTION: i64 = -1;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let (asked, version) = (request.decode::<OffsetCommitRequest>()?, request.version);
    let (mut response, mut offsets) = (OffsetCommitResponse::default(), Vec::new());
    for topic in &asked.topics {
        let found = context.topic(&topic.name, (version >= TOPIC_IDS_FROM).then_some(TopicId(topic.topic_id)));
        let partitions = topic.partitions.iter().map(|asked| {
            let (index, metadata) = (asked.partition_index, asked.committed_metadata.as_deref());
            let offset = found.clone().and_then(|topic| {
                checked(context, &topic, index, asked.committed_offset, asked.committed_leader_epoch, metadata)
            });
            let code = offset.map(|offset| offsets.push(offset)).map_or_else(|error| error.code(), |()| 0);
            OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code)
        });
        let answered = OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        response.topics.push(answered.with_partitions(partitions.collect()));
    }
    let caller = Caller {
        group: &asked.group_id,
        member_id: &asked.member_id,
        instance_id: asked.group_instance_id.as_deref(),
        generation: asked.generation_id_or_member_epoch,
    };
    let retention_ms = Some(asked.retention_time_ms).filter(|ms| *ms != DEFAULT_RETENTION);
    let code = match context.broker.groups().commit(caller, offsets, retention_ms).await {
        Err(GroupError::GroupIdNotFound) if version < GROUP_NOT_FOUND_FROM => GroupError::IllegalGeneration.code(),
        committed => group_code(committed),
    };
    for partition in response.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        // Kafka looks for the partition first, then at the member, and only then at the metadata.
        if code != 0 && [0, ResponseError::OffsetMetadataTooLarge.code()].contains(&partition.error_code) {
            partition.error_code = code;
        }
    }
    Ok(request.reply(&response))
}

/// Checks one partition of a commit, plain or transactional.
pub(super) fn checked(
    context: &Context,
    topic: &Topic,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: Option<&str>,
) -> Result<(TopicPartition, Committed), ResponseError> {
    let partition = topic.partition(partition).map_err(|error| code_of(&error))?.name.clone();
    let metadata = metadata.unwrap_or_default();
    context.broker.groups().settings().check_metadata(metadata).map_err(|_| ResponseError::OffsetMetadataTooLarge)?;
    Ok((partition, Committed { next: Offset(offset), leader_epoch: leader_epoch.max(-1), metadata: metadata.into() }))
}
