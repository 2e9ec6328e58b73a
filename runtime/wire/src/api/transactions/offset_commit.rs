//! TxnOffsetCommit: a group's offsets, which take effect if the transaction commits.

use acequia_broker::membership::{Caller, Committed};
use acequia_sdk::TopicPartition;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{ApiKey, TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use crate::api::offset_commit::checked;

use super::Knows;
use crate::api::{Api, COMMIT_REQUEST_MAX_BYTES, Context, Handler};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const TXN_OFFSET_COMMIT: Api = Api {
    key: ApiKey::TxnOffsetCommit,
    versions: 0..=5,
    request_max_bytes: COMMIT_REQUEST_MAX_BYTES,
    differences: &["Version 5 needs AddOffsetsToTxn first, as the others do."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const ABORTABLE_FROM: i16 = 4;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<TxnOffsetCommitRequest>()?;
    let (mut response, mut offsets) = (TxnOffsetCommitResponse::default(), Vec::new());
    for wanted in &asked.topics {
        let topic = context.topic(&wanted.name, None);
        let results = wanted.partitions.iter().map(|at| {
            let (index, epoch, metadata) = (at.partition_index, at.committed_leader_epoch, &at.committed_metadata);
            let offset = topic
                .clone()
                .and_then(|topic| checked(context, &topic, index, at.committed_offset, epoch, metadata.as_deref()));
            let code = offset.map(|offset| offsets.push(offset)).err().as_ref().map_or(0, ResponseError::code);
            TxnOffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code)
        });
        let answered = TxnOffsetCommitResponseTopic::default().with_name(wanted.name.clone());
        response.topics.push(answered.with_partitions(results.collect()));
    }
    if !offsets.is_empty() {
        let code = commit(context, &asked, offsets, Knows::Abortable.since(ABORTABLE_FROM, request.version)).await?;
        let results = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        results.filter(|result| result.error_code == 0).for_each(|result| result.error_code = code);
    }
    Ok(request.reply(&response))
}

async fn commit(
    context: &Context,
    asked: &TxnOffsetCommitRequest,
    offsets: Vec<(TopicPartition, Committed)>,
    knows: Knows,
) -> Result<i16, Hangup> {
    let caller = Caller {
        group: &asked.group_id,
        member_id: &asked.member_id,
        instance_id: asked.group_instance_id.as_deref(),
        generation: asked.generation_id_or_member_epoch,
    };
    let claim = super::claim(context, &asked.transactional_id, asked.producer_id, asked.producer_epoch);
    match context.broker.groups().stage(caller, offsets).await {
        Ok(staged) => super::code(context.broker.transactions().commit_offsets(claim, staged).await, knows),
        Err(error) => Ok(error.code()),
    }
}
