//! CreateTopics: all of a request's topics, with one sync.

use acequia_broker::{Admin, NewTopic, PARTITIONS_MAX, Topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{ApiKey, CreateTopicsRequest, CreateTopicsResponse};

use super::{Refusal, check_replicas, distinct, settle, verdict};
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const CREATE_TOPICS: Api = Api {
    key: ApiKey::CreateTopics,
    versions: 2..=7,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["The names of Acequia's internal topics and `__consumer_offsets` are reserved."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

/// In place of a number of partitions or replicas.
const DEFAULT: i32 = -1;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<CreateTopicsRequest>()?;
    let topics = distinct(&asked.topics, |topic| &topic.name);
    let total: i64 = topics.iter().map(|(topic, _)| i64::from(partition_count(context, topic).max(1))).sum();
    let mut admin = context.broker.admin(&context.protected).await;
    let mut create = |(topic, once): &(&CreatableTopic, Result<(), Refusal>)| {
        if total > PARTITIONS_MAX.into() {
            let message = format!("one request creates at most {PARTITIONS_MAX} partitions; ask for fewer");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        once.clone().and_then(|()| create(context, &mut admin, topic))
    };
    let mut outcomes: Vec<_> = topics.iter().map(&mut create).collect();
    settle(admin, asked.validate_only, &mut outcomes).await;

    let results = topics.iter().zip(outcomes).map(|((asked, _), outcome)| {
        let (code, message) = verdict(&outcome);
        let result = outcome.map(|topic| describe(context, &topic, asked)).unwrap_or_default();
        result.with_name(asked.name.clone()).with_error_code(code).with_error_message(message)
    });
    Ok(request.reply(&CreateTopicsResponse::default().with_topics(results.collect())))
}

fn partition_count(context: &Context, asked: &CreatableTopic) -> i32 {
    match (asked.assignments.len(), asked.num_partitions) {
        (0, DEFAULT) => context.broker.settings().default_partitions,
        (0, count) => count,
        (assigned, _) => assigned as i32,
    }
}

fn create(context: &Context, admin: &mut Admin<'_>, asked: &CreatableTopic) -> Result<Topic, Refusal> {
    // A client that asks for three replicas of a topic that exists has to hear that it exists.
    admin.check_name(&asked.name)?;
    check_placement(asked)?;
    let configs = asked.configs.iter().map(|config| {
        let null = || Refusal::new(ResponseError::InvalidConfig, format!("`{}` needs a value", config.name));
        Ok((config.name.as_str(), config.value.as_deref().ok_or_else(null)?))
    });
    let configs = configs.collect::<Result<_, Refusal>>()?;
    Ok(admin.create_topic(NewTopic { name: &asked.name, partitions: partition_count(context, asked), configs })?)
}

fn check_placement(asked: &CreatableTopic) -> Result<(), Refusal> {
    let replicas = i32::from(asked.replication_factor);
    if asked.assignments.is_empty() {
        let message = || format!("there is one broker, so the replication factor is 1, not {replicas}");
        let refusal = || Refusal::new(ResponseError::InvalidReplicationFactor, message());
        return if matches!(replicas, DEFAULT | 1) { Ok(()) } else { Err(refusal()) };
    }
    if (asked.num_partitions, replicas) != (DEFAULT, DEFAULT) {
        return Err(Refusal::invalid_request("with assignments, the partitions and the replication factor are -1"));
    }
    let mut indexes: Vec<_> = asked.assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    if !indexes.iter().copied().eq(0..indexes.len() as i32) {
        let message = "assign each partition once, counting from 0";
        return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
    }
    asked.assignments.iter().try_for_each(|assignment| check_replicas(&assignment.broker_ids))
}

fn describe(context: &Context, topic: &Topic, asked: &CreatableTopic) -> CreatableTopicResult {
    let configs = context.broker.describe_topic(topic).into_iter().map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name.into())
            .with_value(entry.value.map(Into::into))
            .with_config_source(entry.source as i8)
    });
    CreatableTopicResult::default()
        .with_topic_id(topic.id.0)
        .with_num_partitions(partition_count(context, asked))
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()))
}
