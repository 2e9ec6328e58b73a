//! Metadata: the one node, and the topics that it leads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use acequia_broker::{LEADER_EPOCH, NewTopic, Topic};
use acequia_log::check_topic_name;
use acequia_sdk::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse, TopicName};

use super::admin::{CLUSTER_OPERATIONS, Refusal, TOPIC_OPERATIONS, settle};
use super::{Api, Context, Handler, NODE, REQUEST_MAX_BYTES, topic_name};
use crate::frame::{Hangup, Reply, Request};

pub(super) const METADATA: Api = Api {
    key: ApiKey::Metadata,
    versions: 0..=13,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["A topic that the request creates is in the same reply."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const TOPIC_IDS_FROM: i16 = 12;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let (version, asked) = (request.version, request.decode::<MetadataRequest>()?);
    // Version 0 has no null list, and asks for all topics with an empty one.
    let mut topics: Vec<_> = match asked.topics.filter(|topics| version > 0 || !topics.is_empty()) {
        None => context.broker.topics().iter().map(|topic| describe(topic)).collect(),
        Some(topics) => {
            let (mut seen, topics) = (HashSet::new(), topics.into_iter().map(|topic| Asked::new(topic, version)));
            let distinct: Vec<_> = topics.filter(|topic| seen.insert(topic.clone())).collect();
            let creates = asked.allow_auto_topic_creation && context.broker.settings().creates_topics;
            let refused = if creates { create_missing(context, &distinct).await } else { Refused::new() };
            distinct.iter().map(|topic| topic.look_up(context, &refused)).collect()
        }
    };
    if asked.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let node = MetadataResponseBroker::default().with_node_id(NODE).with_host(context.host()).with_port(context.port());
    let mut response = MetadataResponse::default()
        .with_brokers(vec![node])
        .with_cluster_id(Some(context.broker.cluster_id().to_owned().into()))
        .with_controller_id(NODE)
        .with_topics(topics);
    if asked.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    Ok(request.reply(&response))
}

/// Tells a name that no topic can have from one that none has.
pub(super) fn named(context: &Context, name: &str) -> Result<Arc<Topic>, ResponseError> {
    check_topic_name(name).map_err(|_| ResponseError::InvalidTopicException)?;
    context.topic(name, None)
}

/// The topics that could not be created, for a reason that asking again does not change.
type Refused<'a> = HashMap<&'a TopicName, ResponseError>;

async fn create_missing<'a>(context: &Context, asked: &'a [Asked]) -> Refused<'a> {
    let names = asked.iter().filter_map(|asked| if let Asked::Name(name) = asked { Some(name) } else { None });
    let is_missing = |name: &&TopicName| matches!(named(context, name), Err(ResponseError::UnknownTopicOrPartition));
    let mut missing: Vec<_> = names.filter(is_missing).collect();
    if missing.is_empty() {
        return Refused::new();
    }
    let mut admin = context.broker.admin(&context.protected).await;
    // These come into being when they are first used.
    missing.retain(|name| !admin.is_protected(name));
    let partitions = context.broker.settings().default_partitions;
    let outcomes = missing.iter().map(|name| admin.create_topic(NewTopic { name, partitions, configs: Vec::new() }));
    let mut outcomes: Vec<_> = outcomes.map(|outcome| outcome.map(drop).map_err(Refusal::from)).collect();
    settle(admin, false, &mut outcomes).await;
    let errors = missing.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, outcome.err()?.error)));
    errors
        .filter(|(_, error)| matches!(error, ResponseError::InvalidTopicException | ResponseError::PolicyViolation))
        .collect()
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

    fn look_up(&self, context: &Context, refused: &Refused<'_>) -> MetadataResponseTopic {
        let unknown = MetadataResponseTopic::default();
        let (found, unknown) = match self {
            Self::Id(id) => (context.topic("", Some(*id)), unknown.with_name(None).with_topic_id(id.0)),
            Self::Name(name) => {
                let found = refused.get(name).map_or_else(|| named(context, name), |error| Err(*error));
                (found, unknown.with_name(Some(name.clone())))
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
        .with_name(Some(topic_name(topic)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
