//! FindCoordinator: the one node coordinates every group and every transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{ApiKey, BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Api, Context, Handler, NODE, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(super) const FIND_COORDINATOR: Api = Api {
    key: ApiKey::FindCoordinator,
    versions: 0..=6,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["The first request already succeeds.", "There are no share groups."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const BATCHED_FROM: i16 = 4;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<FindCoordinatorRequest>()?;
    let mut response = FindCoordinatorResponse::default().with_error_message(None);
    if request.version < BATCHED_FROM {
        let Coordinator { node_id, host, port, error_code, .. } = find(context, asked.key_type, asked.key).await;
        response = response.with_node_id(node_id).with_host(host).with_port(port).with_error_code(error_code);
    }
    for key in asked.coordinator_keys {
        response.coordinators.push(find(context, asked.key_type, key).await);
    }
    Ok(request.reply(&response))
}

async fn find(context: &Context, key_type: i8, key: StrBytes) -> Coordinator {
    let found = match key_type {
        GROUP => context.broker.groups().partition_for(&key).await.map(drop).map_err(|error| error.code()),
        TRANSACTION => Ok(()),
        _ => Err(ResponseError::InvalidRequest.code()),
    };
    let coordinator = Coordinator::default().with_key(key).with_error_message(None);
    match found {
        Ok(()) => coordinator.with_node_id(NODE).with_host(context.host()).with_port(context.port()),
        Err(code) => coordinator.with_node_id(BrokerId(-1)).with_port(-1).with_error_code(code),
    }
}
