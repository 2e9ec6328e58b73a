//! DescribeClientQuotas: no client has a quota.

use kafka_protocol::messages::{ApiKey, DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use crate::api::{Api, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_CLIENT_QUOTAS: Api = Api {
    key: ApiKey::DescribeClientQuotas,
    versions: 0..=1,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["There are no quotas, so every filter finds none."],
    handler: Handler::Alone(|_, request| Box::pin(async { answer(request) })),
};

fn answer(mut request: Request) -> Result<Reply, Hangup> {
    request.decode::<DescribeClientQuotasRequest>()?;
    Ok(request.reply(&DescribeClientQuotasResponse::default().with_entries(Some(Vec::new()))))
}
