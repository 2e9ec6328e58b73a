//! WriteTxnMarkers: an operator's abort of an open transaction.

use acequia_broker::Identity;
use acequia_sdk::TopicPartition;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{ApiKey, WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::Knows;
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES, code_of};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const WRITE_TXN_MARKERS: Api = Api {
    key: ApiKey::WriteTxnMarkers,
    versions: 1..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["It aborts the transaction in all its partitions and fences the producer. A commit is refused."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let mut response = WriteTxnMarkersResponse::default();
    for marker in request.decode::<WriteTxnMarkersRequest>()?.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for topic in &marker.topics {
            let mut results = WritableTxnMarkerTopicResult::default().with_name(topic.name.clone());
            for index in &topic.partition_indexes {
                let code = abort(context, &marker, &TopicPartition::new(topic.name.as_str(), *index)).await?;
                let result = WritableTxnMarkerPartitionResult::default().with_partition_index(*index);
                results.partitions.push(result.with_error_code(code));
            }
            result.topics.push(results);
        }
        response.markers.push(result);
    }
    Ok(request.reply(&response))
}

async fn abort(context: &Context, marker: &WritableTxnMarker, name: &TopicPartition) -> Result<i16, Hangup> {
    let producer = Identity { id: marker.producer_id.0, epoch: marker.producer_epoch };
    match context.broker.partition(name) {
        Ok(_) if marker.transaction_result => Ok(ResponseError::InvalidRequest.code()),
        Ok(partition) => super::code(context.broker.transactions().abort(producer, &partition).await, Knows::Neither),
        Err(error) => Ok(code_of(&error).code()),
    }
}
