//! InitProducerId: an id and an epoch for a producer, after fencing the one before it.

use acequia_broker::Identity;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, InitProducerIdResponse};

use super::Knows;
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const INIT_PRODUCER_ID: Api = Api {
    key: ApiKey::InitProducerId,
    versions: 0..=5,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "It aborts an open transaction and answers at once, never with `CONCURRENT_TRANSACTIONS`.",
        "A transactional id has at most 1,024 bytes.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const FENCED_FROM: i16 = 4;
const NOBODY: Identity = Identity { id: -1, epoch: -1 };

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<InitProducerIdRequest>()?;
    let (transactions, given) =
        (context.broker.transactions(), Identity { id: asked.producer_id.0, epoch: asked.producer_epoch });
    let reply = |error_code, producer: Identity| {
        let response = InitProducerIdResponse::default().with_error_code(error_code);
        request.reply(&response.with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch))
    };
    if (given.id == NOBODY.id) != (given.epoch == NOBODY.epoch) {
        return Ok(reply(ResponseError::InvalidRequest.code(), NOBODY));
    }
    let outcome = match &asked.transactional_id {
        Some(id) => transactions.init(id, asked.transaction_timeout_ms, (given != NOBODY).then_some(given)).await,
        None => transactions.new_producer().await,
    };
    Ok(match outcome {
        Ok(producer) => reply(0, producer),
        Err(error) => reply(super::error_of(&error, Knows::Fenced.since(FENCED_FROM, request.version))?.code(), NOBODY),
    })
}
