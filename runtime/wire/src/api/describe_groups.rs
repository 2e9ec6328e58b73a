//! DescribeGroups: a group's state and members.

use std::collections::HashSet;

use acequia_broker::membership::{GroupError, GroupState, GroupSummary};
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{ApiKey, DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, text};
use crate::frame::{Hangup, Reply, Request};

pub(super) const DESCRIBE_GROUPS: Api = Api {
    key: ApiKey::DescribeGroups,
    versions: 0..=6,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "The group of a sink in this process is `Stable` and has no members.",
        "A group that is named twice is answered once.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

const GROUP_NOT_FOUND_FROM: i16 = 6;
/// Every client may do all that there is: read, delete, describe, and describe and alter configs.
const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DescribeGroupsRequest>()?;
    let mut seen = HashSet::new();
    let groups = asked.groups.iter().filter(|id| seen.insert(*id)).map(|id| {
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let mut group = match context.broker.groups().describe(id) {
            Ok(summary) => describe(summary),
            Err(GroupError::GroupIdNotFound) if request.version < GROUP_NOT_FOUND_FROM => dead,
            Err(error @ GroupError::GroupIdNotFound) => {
                dead.with_error_code(error.code()).with_error_message(Some(format!("Group {} not found.", id.0).into()))
            }
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if asked.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ALL_OPERATIONS;
        }
        group.with_group_id(id.clone())
    });
    let response = DescribeGroupsResponse::default().with_groups(groups.collect());
    Ok(request.reply(&response))
}

/// During a rebalance, the protocol and the payloads are not settled, and are left out.
fn describe(group: GroupSummary) -> DescribedGroup {
    let is_stable = group.state == GroupState::Stable;
    let members = group.members.into_iter().map(|member| {
        let (metadata, assignment) = if is_stable { (member.metadata, member.assignment) } else { Default::default() };
        DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(metadata)
            .with_member_assignment(assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(text(&group.protocol_type))
        .with_protocol_data(group.protocol.as_deref().filter(|_| is_stable).map(text).unwrap_or_default())
        .with_members(members.collect())
}
