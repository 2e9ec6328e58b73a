//! CreatePartitions: raises the number of a topic's partitions.

use acequia_broker::Admin;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{ApiKey, CreatePartitionsRequest, CreatePartitionsResponse};

use super::{Refusal, check_replicas, distinct, existing, settle, verdict};
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const CREATE_PARTITIONS: Api = Api {
    key: ApiKey::CreatePartitions,
    versions: 0..=3,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Acequia's internal topics and `__consumer_offsets` get `POLICY_VIOLATION`."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<CreatePartitionsRequest>()?;
    let topics = distinct(&asked.topics, |topic| &topic.name);
    let mut admin = context.broker.admin(&context.protected).await;
    let outcomes = topics.iter().map(|(topic, once)| once.clone().and_then(|()| grow(context, &mut admin, topic)));
    let mut outcomes: Vec<_> = outcomes.collect();
    settle(admin, asked.validate_only, &mut outcomes).await;

    let results = topics.iter().zip(outcomes.iter().map(verdict)).map(|((topic, _), (code, message))| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(request.reply(&CreatePartitionsResponse::default().with_results(results.collect())))
}

fn grow(context: &Context, admin: &mut Admin<'_>, asked: &CreatePartitionsTopic) -> Result<(), Refusal> {
    let topic = existing(context, &asked.name, None)?;
    let added = asked.count.saturating_sub(topic.partition_count());
    if let Some(assignments) = asked.assignments.as_ref().filter(|_| added > 0) {
        if assignments.len() != added as usize {
            let message = format!("{added} new partitions need {added} assignments, not {}", assignments.len());
            return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
        }
        assignments.iter().try_for_each(|assignment| check_replicas(&assignment.broker_ids))?;
    }
    Ok(admin.add_partitions(&topic, asked.count)?)
}
