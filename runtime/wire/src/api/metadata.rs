//! Metadata: the one node, and the topics that it leads.

use std::collections::HashSet;

use acequia_broker::{LEADER_EPOCH, Topic};
use acequia_log::check_topic_name;
use acequia_sdk::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse, TopicName};

use super::{Api, Context, Handler, NODE, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(super) const METADATA: Api = Api {
    key: ApiKey::Metadata,
    versions: 0..=13,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Asking for a topic never creates it.", "Authorized operations are not reported."],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

const TOPIC_IDS_FROM: i16 = 12;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let version = request.version;
    // Version 0 has no null list, and asks for all topics with an empty one.
    let topics = match request.decode::<MetadataRequest>()?.topics.filter(|asked| version > 0 || !asked.is_empty()) {
        None => context.broker.topics().iter().map(|topic| describe(topic)).collect(),
        Some(asked) => {
            let mut seen = HashSet::new();
            let distinct = asked.into_iter().map(|topic| Asked::new(topic, version)).filter(|a| seen.insert(a.clone()));
            distinct.map(|asked| asked.look_up(context)).collect()
        }
    };
    let node = MetadataResponseBroker::default()
        .with_node_id(NODE)
        .with_host(context.host())
        .with_port(context.port());
    let response = MetadataResponse::default()
        .with_brokers(vec![node])
        .with_cluster_id(Some(context.broker.cluster_id().to_owned().into()))
        .with_controller_id(NODE)
        .with_topics(topics);
    Ok(request.reply(&response))
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Asked {
    Name(TopicName),
    Id(TopicId),
}

impl Asked {
    fn new(topic: MetadataRequestTopic, version: i16) -> Self {
        if version >= TOPIC_IDS_FROM && !topic.topic_id.is_nil() {
            Self::Id(TopicId(topic.topic_id))
        } else {
            Self::Name(topic.name.unwrap_or_default())
        }
    }

    fn look_up(self, context: &Context) -> MetadataResponseTopic {
        let unknown = MetadataResponseTopic::default();
        let (found, unknown) = match self {
            Self::Id(id) => (context.topic("", Some(id)), unknown.with_name(None).with_topic_id(id.0)),
            Self::Name(name) => {
                let legal = check_topic_name(&name).map_err(|_| ResponseError::InvalidTopicException);
                (legal.and_then(|()| context.topic(&name, None)), unknown.with_name(Some(name)))
            }
        };
        found.map_or_else(|error| unknown.with_error_code(error.code()), |topic| describe(&topic))
    }
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        MetadataResponsePartition::default()
            .with_partition_index(partition.name.partition)
            .with_leader_id(NODE)
            .with_leader_epoch(LEADER_EPOCH)
            .with_replica_nodes(vec![NODE])
            .with_isr_nodes(vec![NODE])
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.to_string().into())))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
