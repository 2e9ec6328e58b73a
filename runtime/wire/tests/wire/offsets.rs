//! Groups' offsets in every version. Apart from a sink's group, the expected answers are those of Kafka 4.

use acequia_broker::NewTopic;
use acequia_log::{GroupOffset, Subscription, TopicSelector};
use acequia_sdk::{Offset, TopicPartition};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;

use crate::client::{Client, Server, name};
use crate::groups::{describe, id, join, leave, settle};

/// A partition's error code, offset, leader epoch and metadata.
type Found = (i16, i64, i32, String);

fn nothing(code: i16) -> Found {
    (code, -1, -1, String::new())
}

/// Commits 5 with the metadata `m` to each partition.
fn commit(server: &Server, group: &str, topic: &'static str, partitions: &[i32]) -> OffsetCommitRequest {
    let partitions = partitions.iter().map(|index| {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(*index).with_committed_offset(5);
        partition.with_committed_leader_epoch(0).with_committed_metadata(Some("m".into()))
    });
    let topic = OffsetCommitRequestTopic::default().with_name(name(topic)).with_topic_id(server.id(topic));
    OffsetCommitRequest::default()
        .with_group_id(id(group))
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

async fn codes(client: &mut Client, request: &OffsetCommitRequest, version: i16) -> Vec<i16> {
    let mut partitions = client.call(request, version).await.topics.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions.iter().map(|partition| partition.error_code).collect()
}

/// Asks for partitions 0 and 1 of a topic, or else for everything.
async fn fetch(server: &Server, group: &str, topic: Option<&'static str>, version: i16) -> Vec<Found> {
    let (mut client, request) =
        (server.connect().await, OffsetFetchRequest::default().with_require_stable(version >= 7));
    if version < 8 {
        let wanted =
            |topic| OffsetFetchRequestTopic::default().with_name(name(topic)).with_partition_indexes(vec![0, 1]);
        let request = request.with_group_id(id(group)).with_topics(topic.map(|topic| vec![wanted(topic)]));
        let found = client.call(&request, version).await.topics.into_iter().flat_map(|topic| topic.partitions);
        let found = found
            .map(|p| (p.error_code, p.committed_offset, p.committed_leader_epoch, p.metadata.unwrap().to_string()));
        return found.collect();
    }
    let wanted = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0, 1]);
    let wanted = topic.map(|topic| match version {
        10.. => vec![wanted.with_topic_id(server.id(topic))],
        _ => vec![wanted.with_name(name(topic))],
    });
    let request =
        request.with_groups(vec![OffsetFetchRequestGroup::default().with_group_id(id(group)).with_topics(wanted)]);
    let found =
        client.call(&request, version).await.groups.remove(0).topics.into_iter().flat_map(|topic| topic.partitions);
    found
        .map(|p| (p.error_code, p.committed_offset, p.committed_leader_epoch, p.metadata.unwrap().to_string()))
        .collect()
}

async fn delete_group(client: &mut Client, group: &str, version: i16) -> i16 {
    client.call(&DeleteGroupsRequest::default().with_groups_names(vec![id(group)]), version).await.results[0].error_code
}

/// Gives the request's error code or, without one, that of partition 0.
async fn delete_offset(client: &mut Client, group: &str, topic: &'static str) -> i16 {
    let topic = OffsetDeleteRequestTopic::default().with_name(name(topic));
    let topics = vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])];
    let response = client.call(&OffsetDeleteRequest::default().with_group_id(id(group)).with_topics(topics), 0).await;
    response.topics.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
}

#[tokio::test]
async fn an_offset_reads_back_in_every_version() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for version in 1..=10 {
        let group = &format!("back-{version}");
        assert_eq!(fetch(&server, group, Some("plain"), version).await, [nothing(0), nothing(0)]);
        let request = commit(&server, group, "plain", &[0, 3]);
        assert_eq!(codes(&mut client, &request, version.max(2)).await, [0, UnknownTopicOrPartition.code()]);
        let stored = (0, 5, if version >= 6 { 0 } else { -1 }, "m".to_owned());
        assert_eq!(fetch(&server, group, Some("plain"), version).await, [stored.clone(), nothing(0)]);
        assert_eq!(fetch(&server, group, None, version.max(2)).await, [stored]);
    }
    let simple = describe(&mut client, "back-1", 6).await;
    assert_eq!((&*simple.group_state, &*simple.protocol_type), ("Empty", ""));
}

#[tokio::test]
async fn mistaken_commits_get_kafkas_errors() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let missing = commit(&server, "wrong", "missing", &[0]);
    assert_eq!(codes(&mut client, &missing, 9).await, [UnknownTopicOrPartition.code()]);
    assert_eq!(codes(&mut client, &missing, 10).await, [UnknownTopicId.code()]);
    assert_eq!(fetch(&server, "wrong", Some("missing"), 9).await[0], nothing(0));
    assert_eq!(fetch(&server, "wrong", Some("missing"), 10).await[0], nothing(UnknownTopicId.code()));

    let mut request = commit(&server, "wrong", "plain", &[0, 1]).with_generation_id_or_member_epoch(1);
    request.topics[0].partitions[1].committed_metadata = Some("m".repeat(4097).into());
    assert_eq!(codes(&mut client, &request, 8).await, [IllegalGeneration.code(); 2]);
    assert_eq!(codes(&mut client, &request, 9).await, [GroupIdNotFound.code(); 2]);
    let joined = settle(&mut client, "wrong").await;
    assert_eq!(codes(&mut client, &commit(&server, "wrong", "plain", &[0]), 9).await, [UnknownMemberId.code()]);
    assert_eq!(
        codes(&mut client, &request.with_member_id(joined.member_id), 9).await,
        [0, OffsetMetadataTooLarge.code()]
    );
    assert_eq!(codes(&mut client, &commit(&server, "", "plain", &[0]), 9).await, [0]);
}

#[tokio::test]
async fn offsets_and_groups_are_deleted_once_they_are_not_in_use() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for version in 0..=2 {
        let group = &format!("deleted-{version}");
        assert_eq!(delete_offset(&mut client, group, "plain").await, GroupIdNotFound.code());
        for topic in ["plain", "compacted"] {
            codes(&mut client, &commit(&server, group, topic, &[0]), 8).await;
        }
        let joined = settle(&mut client, group).await;
        for (topic, code) in [("plain", GroupSubscribedToTopic.code()), ("missing", 3), ("compacted", 0)] {
            assert_eq!(delete_offset(&mut client, group, topic).await, code);
        }
        assert_eq!(delete_group(&mut client, group, version).await, NonEmptyGroup.code());
        assert_eq!(fetch(&server, group, None, 8).await.len(), 1);
        client.call(&leave(group, &joined.member_id, 0), 0).await;
        assert_eq!(delete_group(&mut client, group, version).await, 0);
        assert_eq!(delete_group(&mut client, group, version).await, GroupIdNotFound.code());
        assert_eq!(fetch(&server, group, None, 8).await, []);
    }
}

#[tokio::test]
async fn a_sinks_group_can_be_looked_at_and_no_more() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let subscription =
        Subscription { group: "sink".into(), topics: TopicSelector::default(), member_index: 0, member_count: 1 };
    let joined = settle(&mut client, "sink").await;
    let refusal = server.broker.log().subscribe(subscription.clone()).await.err().unwrap();
    assert!(refusal.to_string().contains("Kafka clients are using the group `sink`"), "{refusal}");
    client.call(&leave("sink", &joined.member_id, 0), 0).await;

    let mut consumer = server.broker.log().subscribe(subscription).await.unwrap();
    let offset = GroupOffset { next: Offset(2), metadata: "ours".into() };
    consumer.commit([(TopicPartition::new("plain", 0), offset)].into()).await.unwrap();
    assert_eq!(client.call(&join("sink"), 9).await.error_code, InconsistentGroupProtocol.code());
    assert_eq!(codes(&mut client, &commit(&server, "sink", "plain", &[0]), 9).await, [UnknownMemberId.code()]);
    assert_eq!(delete_offset(&mut client, "sink", "plain").await, NonEmptyGroup.code());
    assert_eq!(delete_group(&mut client, "sink", 2).await, NonEmptyGroup.code());
    assert_eq!(fetch(&server, "sink", None, 9).await, [(0, 2, -1, "ours".into())]);
    drop(consumer);
    assert_eq!(delete_group(&mut client, "sink", 2).await, 0);
}

#[tokio::test]
async fn a_commit_of_many_megabytes_or_of_70_000_offsets_is_answered() {
    let server = Server::start().await;
    let (mut client, mut admin) = (server.connect().await, server.broker.admin(&[]).await);
    admin.create_topic(NewTopic { name: "wide", partitions: 3000, configs: Vec::new() }).unwrap();
    admin.commit().await.unwrap();
    let mut large = commit(&server, "g", "wide", &Vec::from_iter(0..3000));
    large.topics[0].partitions.iter_mut().for_each(|at| at.committed_metadata = Some("m".repeat(4000).into()));
    assert_eq!(codes(&mut client, &large, 9).await, [0; 3000]);
    assert_eq!(fetch(&server, "g", Some("wide"), 9).await[0], (0, 5, 0, "m".repeat(4000)));

    let many = codes(&mut client, &commit(&server, "g", "wide", &Vec::from_iter(0..70_000)), 9).await;
    assert_eq!((many.len(), many[2999], many[3000]), (70_000, 0, UnknownTopicOrPartition.code()));
}
