//! SyncGroup: the leader hands in the assignment, and each member gets its part once that is durable.

use std::sync::Arc;

use acequia_broker::membership::{Caller, GroupError, Sync};
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, SyncGroupRequest, SyncGroupResponse};

use super::{Api, Context, Handler, text};
use crate::frame::{Hangup, Reply, Request};

pub(super) const SYNC_GROUP: Api = Api {
    key: ApiKey::SyncGroup,
    versions: 0..=5,
    // The leader's has every member's assignment.
    request_max_bytes: 8 << 20,
    differences: &["A member that is removed while it waits gets `UNKNOWN_MEMBER_ID`, where Kafka gives no answer."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const PROTOCOL_REQUIRED_FROM: i16 = 5;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<SyncGroupRequest>()?;
    let caller = Caller {
        group: &asked.group_id,
        member_id: &asked.member_id,
        instance_id: asked.group_instance_id.as_deref(),
        generation: asked.generation_id,
    };
    let parts = asked.assignments.iter();
    let sync = Sync {
        protocol_type: asked.protocol_type.as_deref().map(Arc::from),
        protocol: asked.protocol_name.as_deref().map(Arc::from),
        assignments: parts
            .map(|part| (part.member_id.as_str().into(), Bytes::copy_from_slice(&part.assignment)))
            .collect(),
    };
    let synced =
        if request.version >= PROTOCOL_REQUIRED_FROM && (sync.protocol_type.is_none() || sync.protocol.is_none()) {
            Err(GroupError::InconsistentGroupProtocol)
        } else {
            context.broker.groups().sync(caller, sync).await
        };
    Ok(request.reply(&match synced {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(&synced.protocol_type)))
            .with_protocol_name(Some(text(&synced.protocol)))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }))
}
