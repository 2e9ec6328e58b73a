//! SaslHandshake and SaslAuthenticate on a connection that needs no login, or has passed it. `login` serves the rest.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Api, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(super) const SASL_HANDSHAKE: Api = Api {
    key: ApiKey::SaslHandshake,
    versions: 0..=1,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["The mechanisms are PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512."],
    handler: Handler::Alone(|_, request| Box::pin(async { refuse_handshake(request) })),
};

pub(super) const SASL_AUTHENTICATE: Api = Api {
    key: ApiKey::SaslAuthenticate,
    versions: 0..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["A login lasts as long as its connection, and cannot be repeated on it."],
    handler: Handler::Alone(|_, request| Box::pin(async { refuse_step(request) })),
};

const REFUSAL: ResponseError = ResponseError::IllegalSaslState;

fn refuse_handshake(mut request: Request) -> Result<Reply, Hangup> {
    request.decode::<SaslHandshakeRequest>()?;
    Ok(request.reply(&SaslHandshakeResponse::default().with_error_code(REFUSAL.code())))
}

fn refuse_step(mut request: Request) -> Result<Reply, Hangup> {
    request.decode::<SaslAuthenticateRequest>()?;
    let response = SaslAuthenticateResponse::default().with_error_code(REFUSAL.code());
    Ok(request.reply(&response.with_error_message(Some("this connection needs no further login".into()))))
}
