//! DescribeAcls, CreateAcls and DeleteAcls, answered as by a Kafka that has no authorizer.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{
    ApiKey, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};

use super::{Api, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(super) const DESCRIBE_ACLS: Api = Api {
    key: ApiKey::DescribeAcls,
    versions: 1..=3,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["There are no ACLs, so the answer is `SECURITY_DISABLED`."],
    handler: Handler::Alone(|_, request| Box::pin(async { describe(request) })),
};

pub(super) const CREATE_ACLS: Api = Api {
    key: ApiKey::CreateAcls,
    handler: Handler::Alone(|_, request| Box::pin(async { create(request) })),
    ..DESCRIBE_ACLS
};

pub(super) const DELETE_ACLS: Api = Api {
    key: ApiKey::DeleteAcls,
    handler: Handler::Alone(|_, request| Box::pin(async { delete(request) })),
    ..DESCRIBE_ACLS
};

const REFUSAL: ResponseError = ResponseError::SecurityDisabled;
const REASON: &str = "Acequia has no ACLs: every client that is let in may do everything";

fn describe(mut request: Request) -> Result<Reply, Hangup> {
    request.decode::<DescribeAclsRequest>()?;
    let response = DescribeAclsResponse::default().with_error_code(REFUSAL.code());
    Ok(request.reply(&response.with_error_message(Some(REASON.into()))))
}

fn create(mut request: Request) -> Result<Reply, Hangup> {
    let count = request.decode::<CreateAclsRequest>()?.creations.len();
    let result = AclCreationResult::default().with_error_code(REFUSAL.code()).with_error_message(Some(REASON.into()));
    Ok(request.reply(&CreateAclsResponse::default().with_results(vec![result; count])))
}

fn delete(mut request: Request) -> Result<Reply, Hangup> {
    let count = request.decode::<DeleteAclsRequest>()?.filters.len();
    let result = DeleteAclsFilterResult::default().with_error_code(REFUSAL.code());
    let results = vec![result.with_error_message(Some(REASON.into())); count];
    Ok(request.reply(&DeleteAclsResponse::default().with_filter_results(results)))
}
