//! LeaveGroup: a member leaves, or a tool removes several.

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{ApiKey, LeaveGroupRequest, LeaveGroupResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, group_code};
use crate::frame::{Hangup, Reply, Request};

pub(super) const LEAVE_GROUP: Api = Api {
    key: ApiKey::LeaveGroup,
    versions: 0..=5,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const BATCHED_FROM: i16 = 3;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<LeaveGroupRequest>()?;
    let members = match request.version {
        BATCHED_FROM.. => asked.members.iter().map(|one| (&*one.member_id, one.group_instance_id.as_deref())).collect(),
        _ => vec![(&*asked.member_id, None)],
    };
    let mut response = LeaveGroupResponse::default();
    match context.broker.groups().leave(&asked.group_id, &members).await {
        Err(error) => response.error_code = error.code(),
        Ok(outcomes) if request.version < BATCHED_FROM => response.error_code = group_code(outcomes[0]),
        Ok(outcomes) => response.members.extend(asked.members.into_iter().zip(outcomes).map(|(member, outcome)| {
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(group_code(outcome))
        })),
    }
    Ok(request.reply(&response))
}
