//! AddPartitionsToTxn: lets a transaction write to these partitions, all of them or none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, ApiKey};

use super::Knows;
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const ADD_PARTITIONS_TO_TXN: Api = Api {
    key: ApiKey::AddPartitionsToTxn,
    versions: 0..=3,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "It is answered without a sync. After a crash, a transaction's first batch in a partition adds that partition again.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const FENCED_FROM: i16 = 2;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<AddPartitionsToTxnRequest>()?;
    let (mut response, mut partitions, mut is_whole) = (AddPartitionsToTxnResponse::default(), Vec::new(), true);
    for wanted in &asked.v3_and_below_topics {
        let topic = context.broker.topic(&wanted.name);
        let mut results = AddPartitionsToTxnTopicResult::default().with_name(wanted.name.clone());
        for index in &wanted.partitions {
            let mut result = AddPartitionsToTxnPartitionResult::default().with_partition_index(*index);
            match topic.as_ref().and_then(|topic| Some((topic, topic.partition(*index).ok()?))) {
                // Produce refuses the topic with a clear reason, and no marker may reach it either.
                Some((topic, _)) if context.is_reserved(topic) => {}
                Some((_, partition)) => partitions.push(partition.clone()),
                None => {
                    (result.partition_error_code, is_whole) = (ResponseError::UnknownTopicOrPartition.code(), false)
                }
            }
            results.results_by_partition.push(result);
        }
        response.results_by_topic_v3_and_below.push(results);
    }
    let code = if is_whole {
        let (id, epoch) = (asked.v3_and_below_producer_id, asked.v3_and_below_producer_epoch);
        let claim = super::claim(context, &asked.v3_and_below_transactional_id, id, epoch);
        super::code(
            context.broker.transactions().add(claim, &partitions).await,
            Knows::Fenced.since(FENCED_FROM, request.version),
        )?
    } else {
        ResponseError::OperationNotAttempted.code()
    };
    let results = response.results_by_topic_v3_and_below.iter_mut().flat_map(|topic| &mut topic.results_by_partition);
    results.filter(|result| result.partition_error_code == 0).for_each(|result| result.partition_error_code = code);
    Ok(request.reply(&response))
}
