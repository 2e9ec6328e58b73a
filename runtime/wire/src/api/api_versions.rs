//! ApiVersions: which requests a client may send.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{APIS, Api, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(super) const API_VERSIONS: Api = Api {
    key: ApiKey::ApiVersions,
    versions: 0..=4,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["No feature levels are listed.", "The client's software name is not checked."],
    handler: Handler::Alone(|_, request| Box::pin(async { answer(request) })),
};

pub(crate) fn answer(mut request: Request) -> Result<Reply, Hangup> {
    let response = ApiVersionsResponse::default();
    if !API_VERSIONS.versions.contains(&request.version) {
        // A client that is newer than we are can always read version 0, and learns from it what to try next.
        request.version = 0;
        let refusal = response.with_error_code(ResponseError::UnsupportedVersion.code());
        return Ok(request.reply(&refusal.with_api_keys(vec![advertise(&API_VERSIONS)])));
    }
    request.decode::<ApiVersionsRequest>()?;
    let mut served: Vec<_> = APIS.iter().copied().map(advertise).collect();
    served.sort_by_key(|api| api.api_key);
    Ok(request.reply(&response.with_api_keys(served)))
}

fn advertise(api: &Api) -> ApiVersion {
    // librdkafka before 2.11.1 compresses only if Produce 0 is listed, so Kafka too lists it without serving it.
    let first = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
    ApiVersion::default().with_api_key(api.key as i16).with_min_version(first).with_max_version(*api.versions.end())
}
