//! The admin APIs, and what they share: refusals that carry a message, and settling a request's changes.

pub(super) mod alter_configs;
pub(super) mod create_partitions;
pub(super) mod create_topics;
pub(super) mod delete_records;
pub(super) mod delete_topics;
pub(super) mod describe_client_quotas;
pub(super) mod describe_cluster;
pub(super) mod describe_configs;
pub(super) mod describe_log_dirs;
pub(super) mod describe_topic_partitions;
pub(super) mod list_config_resources;
pub(super) mod list_partition_reassignments;
mod resource;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use acequia_broker::{Admin, AdminError, Topic};
use acequia_sdk::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::{Context, NODE, code_of};

/// Every operation that Kafka has for a topic, as bits. There are no ACLs, so all are allowed.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// A message may repeat a client's text, and has to fit a string of the protocol.
const MESSAGE_MAX_BYTES: usize = 1000;

#[derive(Clone)]
pub(super) struct Refusal {
    pub error: ResponseError,
    message: String,
}

impl Refusal {
    fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_MAX_BYTES));
        Self { error, message }
    }

    fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(ResponseError::InvalidRequest, message)
    }
}

impl From<AdminError> for Refusal {
    fn from(error: AdminError) -> Self {
        let code = match &error {
            AdminError::TopicAlreadyExists(_) => ResponseError::TopicAlreadyExists,
            AdminError::InvalidPartitions(_) => ResponseError::InvalidPartitions,
            AdminError::InvalidConfig(_) => ResponseError::InvalidConfig,
            AdminError::InvalidRequest(_) => ResponseError::InvalidRequest,
            AdminError::PolicyViolation(_) => ResponseError::PolicyViolation,
            AdminError::Storage(error) => code_of(error),
        };
        Self::new(code, error.to_string())
    }
}

/// An outcome's error code and message.
fn verdict<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.error.code(), Some(refusal.message.clone().into())))
}

/// Commits what has been accepted, unless the client only asked whether it would be.
pub(super) async fn settle<T>(admin: Admin<'_>, validate_only: bool, outcomes: &mut [Result<T, Refusal>]) {
    if !validate_only && let Err(error) = admin.commit().await {
        let refusal = Refusal::from(error);
        outcomes.iter_mut().filter(|outcome| outcome.is_ok()).for_each(|outcome| *outcome = Err(refusal.clone()));
    }
}

/// The first item of each key, in order, with a refusal if the key comes again.
fn distinct<'a, T, K: Hash + Eq>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<(&'a T, Result<(), Refusal>)> {
    let (mut firsts, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(item)).or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, once)) => *once = Err(Refusal::invalid_request("the request names it twice; name it once")),
            None => firsts.push((item, Ok(()))),
        }
    }
    firsts
}

fn existing(context: &Context, name: &str, id: Option<TopicId>) -> Result<Arc<Topic>, Refusal> {
    context.topic(name, id).map_err(|error| Refusal::new(error, "there is no such topic"))
}

fn check_replicas(replicas: &[BrokerId]) -> Result<(), Refusal> {
    if replicas == [NODE] {
        return Ok(());
    }
    let message = format!("there is one broker, so a partition's only replica is on broker {}", NODE.0);
    Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message))
}
