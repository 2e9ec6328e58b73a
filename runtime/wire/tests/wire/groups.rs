//! Membership in every version. The expected answers are those of Kafka 4.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::client::{Client, Server};

/// Subscribes to `plain`.
const METADATA: &[u8] = b"\0\0\0\0\0\x01\0\x05plain\xff\xff\xff\xff";

pub fn id(group: &str) -> GroupId {
    GroupId(group.to_owned().into())
}

pub fn join(group: &str) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(METADATA.into());
    let request = JoinGroupRequest::default().with_group_id(id(group)).with_protocol_type("consumer".into());
    request.with_session_timeout_ms(60_000).with_rebalance_timeout_ms(60_000).with_protocols(vec![protocol])
}

/// Assigns each member its own id.
fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = joined.members.iter().map(|member| {
        let part = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
        part.with_assignment(member.member_id.clone().into_bytes())
    });
    SyncGroupRequest::default()
        .with_group_id(id(group))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_protocol_type(Some("consumer".into()))
        .with_protocol_name(Some("range".into()))
        .with_assignments(assignments.collect())
}

fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    let request = HeartbeatRequest::default().with_group_id(id(group));
    request.with_member_id(joined.member_id.clone()).with_generation_id(joined.generation_id)
}

pub fn leave(group: &str, member_id: &StrBytes, version: i16) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(id(group));
    match version {
        ..3 => request.with_member_id(member_id.clone()),
        _ => request.with_members(vec![MemberIdentity::default().with_member_id(member_id.clone())]),
    }
}

/// Makes the client the one member of a stable group.
pub async fn settle(client: &mut Client, group: &str) -> JoinGroupResponse {
    let joined = client.call(&join(group), 3).await;
    assert_eq!(client.call(&sync(group, &joined), 3).await.error_code, 0);
    joined
}

pub async fn describe(client: &mut Client, group: &str, version: i16) -> DescribedGroup {
    let request = DescribeGroupsRequest::default().with_groups(vec![id(group)]);
    client.call(&request.with_include_authorized_operations(version >= 3), version).await.groups.remove(0)
}

#[tokio::test]
async fn this_node_coordinates_groups_and_transactions() {
    let server = Server::start().await;
    let (mut client, port) = (server.connect().await, i32::from(server.address.port()));
    for (version, key_type) in (0..=6).flat_map(|version| [(version, 0), (version.max(1), 1)]) {
        let request = FindCoordinatorRequest::default().with_key_type(key_type);
        let found = if version < 4 {
            let found = client.call(&request.with_key("key".into()), version).await;
            (found.error_code, found.node_id.0, found.host, found.port)
        } else {
            let request = request.with_coordinator_keys(vec!["other".into(), "key".into()]);
            let found = client.call(&request, version).await.coordinators.remove(1);
            assert_eq!(&*found.key, "key");
            (found.error_code, found.node_id.0, found.host, found.port)
        };
        assert_eq!(found, (0, 1, "127.0.0.1".into(), port));
    }
}

#[tokio::test]
async fn a_member_joins_syncs_beats_and_leaves_in_every_version() {
    let mut client = Server::start().await.connect().await;
    for version in 0..=9 {
        let group = &format!("life-{version}");
        let mut joined = client.call(&join(group), version).await;
        if version >= 4 {
            assert_eq!((joined.error_code, joined.generation_id), (MemberIdRequired.code(), -1));
            joined = client.call(&join(group).with_member_id(joined.member_id), version).await;
        }
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &joined.member_id));
        assert_eq!((joined.protocol_name.as_deref(), &*joined.members[0].metadata), (Some("range"), METADATA));
        let described = describe(&mut client, group, version.min(6)).await;
        assert_eq!((&*described.group_state, &*described.protocol_data), ("CompletingRebalance", ""));
        assert!(described.members[0].member_metadata.is_empty());

        assert_eq!(client.call(&sync(group, &joined), version.min(5)).await.assignment, *joined.member_id);
        assert_eq!(client.call(&heartbeat(group, &joined), version.min(4)).await.error_code, 0);
        let DescribedGroup { group_state, protocol_type, protocol_data, members, authorized_operations, .. } =
            describe(&mut client, group, version.min(6)).await;
        assert_eq!([&*group_state, &protocol_type, &protocol_data], ["Stable", "consumer", "range"]);
        assert_eq!((&*members[0].client_host, &*members[0].member_metadata), ("/127.0.0.1", METADATA));
        assert_eq!(authorized_operations, if version >= 3 { 3400 } else { i32::MIN });

        for expected in [0, UnknownMemberId.code()] {
            let left = client.call(&leave(group, &joined.member_id, version.min(5)), version.min(5)).await;
            assert_eq!(left.members.first().map_or(left.error_code, |member| member.error_code), expected);
        }
        assert_eq!(&*describe(&mut client, group, version.min(6)).await.group_state, "Empty");
    }
}

#[tokio::test]
async fn a_second_member_waits_until_the_first_has_joined_again() {
    let server = Server::start().await;
    let (mut first, mut second) = (server.connect().await, server.connect().await);
    let old = settle(&mut first, "pair").await;
    let parked = second.send(&join("pair"), 3).await;
    while first.call(&heartbeat("pair", &old), 4).await.error_code != RebalanceInProgress.code() {}
    let leader = first.call(&join("pair").with_member_id(old.member_id.clone()), 9).await;
    let follower = second.receive::<JoinGroupRequest>(parked, 3).await;
    assert_eq!((leader.members.len(), follower.members.len(), follower.generation_id), (2, 0, 2));

    let parked = second.send(&sync("pair", &follower), 5).await;
    assert_eq!(first.call(&heartbeat("pair", &old), 4).await.error_code, IllegalGeneration.code());
    assert_eq!(first.call(&sync("pair", &leader), 5).await.protocol_name.as_deref(), Some("range"));
    assert_eq!(second.receive::<SyncGroupRequest>(parked, 5).await.assignment, *follower.member_id);
}

#[tokio::test]
async fn a_static_leader_is_replaced_and_fenced() {
    let mut client = Server::start().await.connect().await;
    let request = join("static").with_group_instance_id(Some("one".into()));
    let first = client.call(&request, 9).await;
    client.call(&sync("static", &first), 5).await;
    let second = client.call(&request, 9).await;
    assert_eq!((second.generation_id, second.skip_assignment, &second.leader), (1, true, &second.member_id));
    let third = client.call(&request, 5).await;
    assert_eq!((third.generation_id, third.members.len(), &third.leader), (1, 0, &second.member_id));
    assert_eq!(client.call(&sync("static", &third), 3).await.assignment, *first.member_id);
    let zombie = heartbeat("static", &second).with_group_instance_id(Some("one".into()));
    assert_eq!(client.call(&zombie, 4).await.error_code, FencedInstanceId.code());
}

#[tokio::test]
async fn mistaken_requests_get_kafkas_errors() {
    let mut client = Server::start().await.connect().await;
    let joined = settle(&mut client, "errors").await;
    let joins = [
        (join(""), InvalidGroupId),
        (join("errors").with_session_timeout_ms(1), InvalidSessionTimeout),
        (join("errors").with_protocol_type("connect".into()), InconsistentGroupProtocol),
        (join("errors").with_member_id("other".into()), UnknownMemberId),
        (join("missing").with_member_id("other".into()), UnknownMemberId),
        (join("bare").with_protocols(Vec::new()), InconsistentGroupProtocol),
    ];
    for ((request, error), version) in joins.iter().flat_map(|case| [(case, 2), (case, 9)]) {
        let refused = client.call(request, version).await;
        assert_eq!((refused.error_code, &refused.member_id), (error.code(), &request.member_id));
    }
    let syncs = [
        (sync("", &joined), InvalidGroupId),
        (sync("missing", &joined), UnknownMemberId),
        (sync("errors", &joined).with_generation_id(2), IllegalGeneration),
        (sync("errors", &joined).with_protocol_name(None), InconsistentGroupProtocol),
        (sync("errors", &joined).with_protocol_name(Some("sticky".into())), InconsistentGroupProtocol),
    ];
    for (request, error) in syncs {
        assert_eq!(client.call(&request, 5).await.error_code, error.code());
    }
    for (group, error) in [("", InvalidGroupId), ("missing", UnknownMemberId)] {
        assert_eq!(client.call(&heartbeat(group, &joined), 4).await.error_code, error.code());
        assert_eq!(client.call(&leave(group, &joined.member_id, 2), 2).await.error_code, error.code());
    }
    for (version, code) in [(5, 0), (6, GroupIdNotFound.code())] {
        let missing = describe(&mut client, "missing", version).await;
        assert_eq!((missing.error_code, &*missing.group_state), (code, "Dead"));
    }
}

#[tokio::test]
async fn groups_are_listed_by_state_and_type() {
    let mut client = Server::start().await.connect().await;
    settle(&mut client, "listed").await;
    let states = |state: &'static str| ListGroupsRequest::default().with_states_filter(vec![state.into()]);
    let types = |kind: &'static str| ListGroupsRequest::default().with_types_filter(vec![kind.into()]);
    let filtered = [(states("STABLE"), 4, true), (states("Empty"), 4, false), (types("Classic"), 5, true)];
    let all = (0..=5).map(|version| (ListGroupsRequest::default(), version, true));
    for (request, version, is_listed) in all.chain(filtered).chain([(types("consumer"), 5, false)]) {
        let listed =
            client.call(&request, version).await.groups.into_iter().find(|group| group.group_id == id("listed"));
        assert_eq!(listed.is_some(), is_listed, "{request:?}");
        if let Some(group) = listed.filter(|_| version == 5) {
            assert_eq!(
                [&*group.protocol_type, &group.group_state, &group.group_type],
                ["consumer", "Stable", "classic"]
            );
        }
    }
}
