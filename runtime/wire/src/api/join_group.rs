//! JoinGroup: a member enters a rebalance, and is answered when all have.

use std::sync::Arc;

use acequia_broker::membership::{Join, JoinReply, Profile, Protocol};
use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{ApiKey, JoinGroupRequest, JoinGroupResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, text};
use crate::frame::{Hangup, Reply, Request};

pub(super) const JOIN_GROUP: Api = Api {
    key: ApiKey::JoinGroup,
    versions: 0..=9,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "By default, an empty group does not wait for more members.",
        "The group of a sink in this process gives `INCONSISTENT_GROUP_PROTOCOL`.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

const REBALANCE_TIMEOUT_FROM: i16 = 1;
const MEMBER_ID_REQUIRED_FROM: i16 = 4;
const NULL_PROTOCOL_FROM: i16 = 7;
const SKIP_ASSIGNMENT_FROM: i16 = 9;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let (asked, version) = (request.decode::<JoinGroupRequest>()?, request.version);
    // A copy lets the frame go, which may share its memory with other requests.
    let protocols = asked
        .protocols
        .iter()
        .map(|offer| Protocol { name: offer.name.as_str().into(), metadata: Bytes::copy_from_slice(&offer.metadata) });
    let profile = Profile {
        instance_id: asked.group_instance_id.as_deref().map(Arc::from),
        client_id: request.client_id.as_str().into(),
        // This is how Java prints an address, and tools show it as it is.
        client_host: format!("/{}", context.peer.ip().to_canonical()).into(),
        session_timeout_ms: asked.session_timeout_ms,
        rebalance_timeout_ms: match version {
            REBALANCE_TIMEOUT_FROM.. => asked.rebalance_timeout_ms,
            _ => asked.session_timeout_ms,
        },
        protocols: protocols.collect(),
    };
    let join = Join {
        member_id: asked.member_id.as_str().into(),
        protocol_type: asked.protocol_type.as_str().into(),
        profile,
        can_rejoin_with_id: version >= MEMBER_ID_REQUIRED_FROM,
        can_skip_assignment: version >= SKIP_ASSIGNMENT_FROM,
    };
    let reply = context.broker.groups().join(&asked.group_id, join).await;
    Ok(request.reply(&report(reply, version)))
}

fn report(JoinReply { member_id, outcome }: JoinReply, version: i16) -> JoinGroupResponse {
    let response = JoinGroupResponse::default().with_member_id(text(&member_id));
    let joined = match outcome {
        Ok(joined) => joined,
        Err(error) => {
            let no_protocol = (version < NULL_PROTOCOL_FROM).then(Default::default);
            return response.with_error_code(error.code()).with_protocol_name(no_protocol);
        }
    };
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_metadata(member.metadata)
    });
    response
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(&joined.protocol_type)))
        .with_protocol_name(Some(text(&joined.protocol)))
        .with_leader(text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_members(members.collect())
}
