//! OffsetFetch: a group's stored positions. The older layout, for one group, is converted to and from the newer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use acequia_broker::membership::{Committed, Fetched, GroupError};
use acequia_sdk::{Offset, TopicId, TopicPartition};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{ApiKey, OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, group_code, text};
use crate::frame::{Hangup, Reply, Request};

pub(super) const OFFSET_FETCH: Api = Api {
    key: ApiKey::OffsetFetch,
    versions: 1..=10,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["A group or partition that is named twice is answered once."],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

const GROUP_ERROR_FROM: i16 = 2;
const BATCHED_FROM: i16 = 8;
const TOPIC_IDS_FROM: i16 = 10;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<OffsetFetchRequest>()?;
    let lookup = Lookup { context, version: request.version, require_stable: asked.require_stable };
    if request.version < BATCHED_FROM {
        return Ok(request.reply(&lookup.unbatched(asked)));
    }
    let mut seen = HashSet::new();
    let groups = asked.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())).map(|group| {
        let answered = OffsetFetchResponseGroup::default().with_group_id(group.group_id.clone());
        match lookup.group(&group.group_id, group.topics) {
            Ok(topics) => answered.with_topics(topics),
            Err(error) => answered.with_error_code(error.code()),
        }
    });
    Ok(request.reply(&OffsetFetchResponse::default().with_groups(groups.collect())))
}

struct Lookup<'a> {
    context: &'a Context,
    version: i16,
    require_stable: bool,
}

type Topics = Result<Vec<OffsetFetchResponseTopics>, GroupError>;

impl Lookup<'_> {
    fn unbatched(&self, asked: OffsetFetchRequest) -> OffsetFetchResponse {
        let wanted = asked.topics.map(|topics| {
            let newer = OffsetFetchRequestTopics::default;
            topics
                .into_iter()
                .map(|old| newer().with_name(old.name).with_partition_indexes(old.partition_indexes))
                .collect()
        });
        let topics = match self.group(&asked.group_id, Option::clone(&wanted)) {
            Ok(topics) => topics,
            Err(error) if self.version >= GROUP_ERROR_FROM => {
                return OffsetFetchResponse::default().with_error_code(error.code());
            }
            Err(error) => wanted.into_iter().flatten().map(|topic| self.refuse(topic, error.code())).collect(),
        };
        let topics = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|new| {
                OffsetFetchResponsePartition::default()
                    .with_partition_index(new.partition_index)
                    .with_committed_offset(new.committed_offset)
                    .with_committed_leader_epoch(new.committed_leader_epoch)
                    .with_metadata(new.metadata)
                    .with_error_code(new.error_code)
            });
            OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        OffsetFetchResponse::default().with_topics(topics.collect())
    }

    fn group(&self, group: &str, wanted: Option<Vec<OffsetFetchRequestTopics>>) -> Topics {
        let Some(wanted) = wanted else { return self.everything(group) };
        let mut seen = HashMap::<_, HashSet<i32>>::new();
        let topics = wanted.into_iter().map(|mut topic| {
            let seen = seen.entry((topic.name.clone(), topic.topic_id)).or_default();
            topic.partition_indexes.retain(|index| seen.insert(*index));
            let name = match self.version {
                TOPIC_IDS_FROM.. => match self.context.broker.topic_by_id(TopicId(topic.topic_id)) {
                    Some(found) => found.name.clone(),
                    None => return Ok(self.refuse(topic, ResponseError::UnknownTopicId.code())),
                },
                _ => Arc::from(topic.name.as_str()),
            };
            let wanted = topic.partition_indexes.iter().map(|index| TopicPartition::new(name.clone(), *index));
            let fetched = self.context.broker.groups().fetch(group, Some(wanted.collect()), self.require_stable)?;
            Ok(self.report(topic.name, TopicId(topic.topic_id), &fetched))
        });
        topics.collect()
    }

    fn everything(&self, group: &str) -> Topics {
        let fetched = self.context.broker.groups().fetch(group, None, self.require_stable)?;
        let topics = fetched.chunk_by(|(a, _), (b, _)| a.topic == b.topic).filter_map(|of_topic| {
            // A sink keeps its offsets for a topic that is deleted, and a client could not ask about that one.
            let topic = self.context.broker.topic(&of_topic[0].0.topic)?;
            Some(self.report(TopicName(text(&topic.name)), topic.id, of_topic))
        });
        Ok(topics.collect())
    }

    fn report(&self, name: TopicName, id: TopicId, fetched: &[(TopicPartition, Fetched)]) -> OffsetFetchResponseTopics {
        let partitions = fetched.iter().map(|(partition, fetched)| match fetched {
            Ok(Some(Committed { next: Offset(offset), leader_epoch, metadata })) => nothing(partition.partition, 0)
                .with_committed_offset(*offset)
                .with_committed_leader_epoch(*leader_epoch)
                .with_metadata(Some(text(metadata))),
            _ => nothing(partition.partition, group_code(fetched.clone())),
        });
        let topic = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
        if self.version >= TOPIC_IDS_FROM { topic.with_topic_id(id.0) } else { topic.with_name(name) }
    }

    fn refuse(&self, topic: OffsetFetchRequestTopics, code: i16) -> OffsetFetchResponseTopics {
        let partitions = topic.partition_indexes.iter().map(|index| nothing(*index, code));
        self.report(topic.name, TopicId(topic.topic_id), &[]).with_partitions(partitions.collect())
    }
}

fn nothing(index: i32, code: i16) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default().with_partition_index(index).with_committed_offset(-1).with_error_code(code)
}
