//! What a config request can name: a topic, this node, or the cluster's defaults.

use std::sync::Arc;

use acequia_broker::{Scope, StorageError, Topic};
use acequia_log::check_topic_name;

use super::{AdminError, Context, NODE, Refusal, existing};

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

pub(super) enum Resource {
    Topic(Arc<Topic>),
    Node,
    Cluster,
    /// A kind that Kafka has configs for, and this broker has none.
    Bare,
}

impl Resource {
    pub fn find(context: &Context, kind: i8, name: &str) -> Result<Self, Refusal> {
        match kind {
            TOPIC => {
                check_topic_name(name).map_err(|error| AdminError::from(StorageError::InvalidTopic(error)))?;
                existing(context, name, None).map(Self::Topic)
            }
            BROKER if name.is_empty() => Ok(Self::Cluster),
            BROKER if name.parse() == Ok(NODE.0) => Ok(Self::Node),
            BROKER => Err(Refusal::invalid_request(format!("the only broker is {}, not `{name}`", NODE.0))),
            BROKER_LOGGER | CLIENT_METRICS | GROUP => Ok(Self::Bare),
            _ => Err(Refusal::invalid_request(format!("resource type {kind} has no configs"))),
        }
    }

    pub fn scope(&self) -> Result<Scope, Refusal> {
        match self {
            Self::Topic(topic) => Ok(Scope::Topic(topic.id)),
            Self::Node => Ok(Scope::Node),
            Self::Cluster => Ok(Scope::Cluster),
            Self::Bare => Err(Refusal::invalid_request("only topics and the broker have configs here")),
        }
    }
}
