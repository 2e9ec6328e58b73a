//! DescribeCluster: the cluster's id and its one node.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{ApiKey, DescribeClusterRequest, DescribeClusterResponse};

use super::CLUSTER_OPERATIONS;
use crate::api::{Api, Context, Handler, NODE, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_CLUSTER: Api = Api {
    key: ApiKey::DescribeCluster,
    versions: 0..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DescribeClusterRequest>()?;
    let mut response = DescribeClusterResponse::default();
    if asked.endpoint_type != BROKERS {
        let is_known = asked.endpoint_type == CONTROLLERS;
        let error =
            if is_known { ResponseError::MismatchedEndpointType } else { ResponseError::UnsupportedEndpointType };
        let message = "this is a broker's endpoint, and there is no other kind";
        return Ok(request.reply(&response.with_error_code(error.code()).with_error_message(Some(message.into()))));
    }
    if asked.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let node =
        DescribeClusterBroker::default().with_broker_id(NODE).with_host(context.host()).with_port(context.port());
    let response = response.with_cluster_id(context.broker.cluster_id().to_owned().into()).with_controller_id(NODE);
    Ok(request.reply(&response.with_brokers(vec![node])))
}
