//! EndTxn: commits or aborts a transaction.

use kafka_protocol::messages::{ApiKey, EndTxnRequest, EndTxnResponse};

use super::Knows;
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const END_TXN: Api = Api {
    key: ApiKey::EndTxn,
    versions: 0..=5,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "The markers are written before the answer, so the next transaction never waits.",
        "`transaction.version` 2 is not offered, so the epoch stays the same.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const FENCED_FROM: i16 = 2;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<EndTxnRequest>()?;
    let claim = super::claim(context, &asked.transactional_id, asked.producer_id, asked.producer_epoch);
    let ended = context.broker.transactions().end(claim, asked.committed).await;
    let code = super::code(ended, Knows::Fenced.since(FENCED_FROM, request.version))?;
    // The reply names no producer, so the client keeps its epoch and its sequences.
    Ok(request.reply(&EndTxnResponse::default().with_error_code(code)))
}
