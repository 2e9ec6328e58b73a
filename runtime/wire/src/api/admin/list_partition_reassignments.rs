//! ListPartitionReassignments: with one node, there never is one.

use kafka_protocol::messages::{ApiKey, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use crate::api::{Api, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const LIST_PARTITION_REASSIGNMENTS: Api = Api {
    key: ApiKey::ListPartitionReassignments,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|_, request| Box::pin(async { answer(request) })),
};

fn answer(mut request: Request) -> Result<Reply, Hangup> {
    request.decode::<ListPartitionReassignmentsRequest>()?;
    Ok(request.reply(&ListPartitionReassignmentsResponse::default().with_error_message(None)))
}
