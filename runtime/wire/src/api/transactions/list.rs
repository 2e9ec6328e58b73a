//! ListTransactions: the transactional ids that pass the request's filters.

use std::collections::HashSet;

use acequia_broker::{Clock, SystemClock, TransactionSummary};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ApiKey, ListTransactionsRequest, ListTransactionsResponse, TransactionalId};
use regex::Regex;

use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const LIST_TRANSACTIONS: Api = Api {
    key: ApiKey::ListTransactions,
    versions: 0..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const KAFKA_STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<ListTransactionsRequest>()?;
    let response = ListTransactionsResponse::default();
    let pattern = asked.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$"))).transpose() else {
        return Ok(request.reply(&response.with_error_code(ResponseError::InvalidRegularExpression.code())));
    };
    let states: HashSet<&str> = asked.state_filters.iter().map(|state| state.as_str()).collect();
    let ids: HashSet<i64> = asked.producer_id_filters.iter().map(|id| id.0).collect();
    let now_ms = SystemClock.now_ms();
    let is_wanted = |summary: &TransactionSummary| {
        (states.is_empty() || states.contains(super::state_name(summary.state)))
            && (ids.is_empty() || ids.contains(&summary.producer.id))
            && (asked.duration_filter < 0 || now_ms - summary.started_ms.unwrap_or(-1) > asked.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&summary.transactional_id))
    };
    let listed = context.broker.transactions().list().into_iter().filter(is_wanted).map(|summary| {
        TransactionState::default()
            .with_transactional_id(TransactionalId(summary.transactional_id.to_string().into()))
            .with_producer_id(summary.producer.id.into())
            .with_transaction_state(super::state_name(summary.state).into())
    });
    let unknown = asked.state_filters.iter().filter(|state| !KAFKA_STATES.contains(&state.as_str())).cloned();
    Ok(request.reply(&response.with_transaction_states(listed.collect()).with_unknown_state_filters(unknown.collect())))
}
