//! DescribeTransactions: the producer, state and partitions of each transactional id.

use std::collections::BTreeSet;

use acequia_broker::TransactionSummary;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{ApiKey, DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName};

use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_TRANSACTIONS: Api = Api {
    key: ApiKey::DescribeTransactions,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["A transaction ends in one step, so it is never in a `Prepare` state."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    // An id that is repeated would multiply the reply.
    let ids = BTreeSet::from_iter(request.decode::<DescribeTransactionsRequest>()?.transactional_ids);
    let states = ids.into_iter().map(|id| {
        let refused = |error: ResponseError| TransactionState::default().with_error_code(error.code());
        let state = match context.broker.transactions().describe(&id) {
            Some(summary) => describe(&summary),
            None if id.is_empty() => refused(ResponseError::InvalidRequest),
            None => refused(ResponseError::TransactionalIdNotFound),
        };
        state.with_transactional_id(id)
    });
    Ok(request.reply(&DescribeTransactionsResponse::default().with_transaction_states(states.collect())))
}

fn describe(summary: &TransactionSummary) -> TransactionState {
    let topics = summary.partitions.chunk_by(|one, other| one.topic == other.topic).map(|partitions| {
        TopicData::default()
            .with_topic(TopicName(partitions[0].topic.to_string().into()))
            .with_partitions(partitions.iter().map(|name| name.partition).collect())
    });
    TransactionState::default()
        .with_transaction_state(super::state_name(summary.state).into())
        .with_transaction_timeout_ms(summary.timeout_ms)
        .with_transaction_start_time_ms(summary.started_ms.unwrap_or(-1))
        .with_producer_id(summary.producer.id.into())
        .with_producer_epoch(summary.producer.epoch)
        .with_topics(topics.collect())
}
