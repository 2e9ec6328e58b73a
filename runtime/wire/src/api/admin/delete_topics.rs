//! DeleteTopics, by name or by id.

use std::sync::Arc;

use acequia_broker::{Admin, Topic};
use acequia_sdk::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{ApiKey, DeleteTopicsRequest, DeleteTopicsResponse};

use super::{Refusal, distinct, existing, settle, verdict};
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES, topic_name};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DELETE_TOPICS: Api = Api {
    key: ApiKey::DeleteTopics,
    versions: 1..=6,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Acequia's internal topics and `__consumer_offsets` get `POLICY_VIOLATION`."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const DELETION_DISABLED_FROM: i16 = 3;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let DeleteTopicsRequest { mut topics, topic_names, .. } = request.decode()?;
    topics.extend(topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))));
    let topics = distinct(&topics, |topic| (&topic.name, topic.topic_id));
    let mut admin = context.broker.admin(&context.protected).await;
    let outcomes = topics.iter().map(|(topic, once)| {
        check_enabled(context, request.version).and(once.clone()).and_then(|()| delete(context, &mut admin, topic))
    });
    let mut outcomes: Vec<_> = outcomes.collect();
    settle(admin, false, &mut outcomes).await;

    let results = topics.iter().zip(outcomes).map(|((asked, _), outcome)| {
        let (code, message) = verdict(&outcome);
        let (name, id) =
            outcome.map_or((asked.name.clone(), asked.topic_id), |topic| (Some(topic_name(&topic)), topic.id.0));
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(request.reply(&DeleteTopicsResponse::default().with_responses(results.collect())))
}

fn check_enabled(context: &Context, version: i16) -> Result<(), Refusal> {
    if context.broker.settings().deletes_topics {
        return Ok(());
    }
    let is_known = version >= DELETION_DISABLED_FROM;
    let error = if is_known { ResponseError::TopicDeletionDisabled } else { ResponseError::InvalidRequest };
    Err(Refusal::new(error, "the broker was started with delete.topic.enable=false"))
}

fn delete(context: &Context, admin: &mut Admin<'_>, asked: &DeleteTopicState) -> Result<Arc<Topic>, Refusal> {
    let topic = match (&asked.name, asked.topic_id.is_nil()) {
        (Some(name), true) => existing(context, name, None)?,
        (None, false) => existing(context, "", Some(TopicId(asked.topic_id)))?,
        _ => return Err(Refusal::invalid_request("give either a topic's name or its id")),
    };
    admin.delete_topic(&topic)?;
    Ok(topic)
}
