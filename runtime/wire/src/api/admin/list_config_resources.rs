//! ListConfigResources: what has configs, which is the topics and the node.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ApiKey, ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::api::{Api, Context, Handler, NODE, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const LIST_CONFIG_RESOURCES: Api = Api {
    key: ApiKey::ListConfigResources,
    versions: 0..=1,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Only topics and the broker are listed."],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

/// Before this version, the request asks only for client metrics.
const TYPES_FROM: i16 = 1;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let kinds = request.decode::<ListConfigResourcesRequest>()?.resource_types;
    let mut response = ListConfigResourcesResponse::default();
    if !kinds.iter().all(|kind| [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return Ok(request.reply(&response.with_error_code(ResponseError::UnsupportedVersion.code())));
    }
    let is_wanted = |kind| request.version >= TYPES_FROM && (kinds.is_empty() || kinds.contains(&kind));
    let resource =
        |kind, name: String| ConfigResource::default().with_resource_type(kind).with_resource_name(name.into());
    if is_wanted(BROKER) {
        response.config_resources.push(resource(BROKER, NODE.0.to_string()));
    }
    if is_wanted(TOPIC) {
        let topics = context.broker.topics();
        response.config_resources.extend(topics.iter().map(|topic| resource(TOPIC, topic.name.to_string())));
    }
    Ok(request.reply(&response))
}
