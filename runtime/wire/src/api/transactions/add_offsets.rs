//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, ApiKey};

use super::Knows;
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const ADD_OFFSETS_TO_TXN: Api = Api {
    key: ApiKey::AddOffsetsToTxn,
    versions: 0..=4,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const FENCED_FROM: i16 = 2;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<AddOffsetsToTxnRequest>()?;
    let claim = super::claim(context, &asked.transactional_id, asked.producer_id, asked.producer_epoch);
    let code = match context.broker.groups().partition_for(&asked.group_id).await {
        Ok(partition) => super::code(
            context.broker.transactions().add(claim, &[partition]).await,
            Knows::Fenced.since(FENCED_FROM, request.version),
        )?,
        Err(error) => error.code(),
    };
    Ok(request.reply(&AddOffsetsToTxnResponse::default().with_error_code(code)))
}
