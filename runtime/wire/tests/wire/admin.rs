//! Creating, growing, trimming, deleting and describing topics. The error codes are those that Kafka gives.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;

use crate::client::{Server, name, plain, values};

pub fn code(error: Option<ResponseError>) -> i16 {
    error.map_or(0, |error| error.code())
}

fn topic(called: &'static str, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default().with_name(name(called)).with_num_partitions(partitions).with_replication_factor(replicas)
}

fn assigned(called: &'static str, index: i32, broker: i32) -> CreatableTopic {
    let assignment = CreatableReplicaAssignment::default().with_partition_index(index);
    topic(called, -1, -1).with_assignments(vec![assignment.with_broker_ids(vec![broker.into()])])
}

fn configured(called: &'static str, key: &'static str, value: Option<&'static str>) -> CreatableTopic {
    let config = CreatableTopicConfig::default().with_name(key.into()).with_value(value.map(Into::into));
    topic(called, 1, 1).with_configs(vec![config])
}

#[tokio::test]
async fn topics_are_created_or_refused_one_by_one_in_every_version() {
    let (mut topics, errors): (Vec<_>, Vec<_>) = [
        (configured("a.b", "retention.ms", Some("5")), None),
        (topic("defaults", -1, -1), None),
        (assigned("assigned", 0, 1), None),
        (topic("twice", 1, 1), Some(InvalidRequest)),
        (topic("plain", 1, 3), Some(TopicAlreadyExists)),
        (topic("a_b", 1, 1), Some(InvalidTopicException)),
        (topic("a b", 1, 1), Some(InvalidTopicException)),
        (topic("__consumer_offsets", 1, 1), Some(InvalidTopicException)),
        (topic("empty", 0, 1), Some(InvalidPartitions)),
        (topic("replicated", 1, 2), Some(InvalidReplicationFactor)),
        (assigned("gap", 1, 1), Some(InvalidReplicaAssignment)),
        (assigned("elsewhere", 0, 2), Some(InvalidReplicaAssignment)),
        (assigned("both", 0, 1).with_num_partitions(1), Some(InvalidRequest)),
        (configured("unknown", "retention", Some("5")), Some(InvalidConfig)),
        (configured("null", "retention.ms", None), Some(InvalidConfig)),
        (configured("small", "segment.bytes", Some("100")), Some(InvalidConfig)),
    ]
    .into_iter()
    .unzip();
    topics.push(topic("twice", 2, 1));
    for version in 2..=7 {
        let server = Server::start().await;
        let mut client = server.connect().await;
        for (validate_only, count) in [(true, 3), (false, 6)] {
            let request = CreateTopicsRequest::default().with_topics(topics.clone()).with_validate_only(validate_only);
            let results = client.call(&request, version).await.topics;
            assert_eq!(
                Vec::from_iter(results.iter().map(|result| ResponseError::try_from_code(result.error_code))),
                errors
            );
            assert_eq!(server.broker.topics().len(), count);
            if version >= 5 {
                let retention =
                    results[0].configs.iter().flatten().find(|config| &*config.name == "retention.ms").unwrap();
                assert_eq!(
                    (retention.value.as_deref(), retention.config_source, results[1].num_partitions),
                    (Some("5"), 1, 1)
                );
            }
        }
        assert_eq!(server.broker.topic("a.b").unwrap().config.retention_ms, 5);
    }
}

#[tokio::test]
async fn metadata_creates_a_topic_only_if_the_client_allows_it() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for (called, is_allowed, error) in [
        ("a.b", false, Some(UnknownTopicOrPartition)),
        ("a.b", true, None),
        ("a_b", true, Some(InvalidTopicException)),
        ("__consumer_offsets", true, Some(UnknownTopicOrPartition)),
    ] {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name(called)))]))
            .with_include_topic_authorized_operations(true)
            .with_allow_auto_topic_creation(is_allowed);
        let found = client.call(&request, 12).await.topics.remove(0);
        assert_eq!((found.error_code, found.topic_authorized_operations), (code(error), 3576));
        assert_eq!(server.broker.topic(called).is_some(), error.is_none());
    }
}

#[tokio::test]
async fn deleting_a_topic_ends_the_fetches_that_wait_on_it() {
    for version in 1..=6 {
        let server = Server::start().await;
        let (mut client, mut reader) = (server.connect().await, server.connect().await);
        let fetching = reader.send(&server.fetch("plain", &[0]), 12).await;
        let names = ["plain", "missing", "protected"];
        let by_id = names.map(|called| DeleteTopicState::default().with_topic_id(server.id(called)));
        let (request, missing) = match version {
            6 => (DeleteTopicsRequest::default().with_topics(by_id.into()), UnknownTopicId),
            _ => (DeleteTopicsRequest::default().with_topic_names(names.map(name).into()), UnknownTopicOrPartition),
        };
        let results = client.call(&request, version).await.responses;
        assert_eq!(
            Vec::from_iter(results.iter().map(|result| result.error_code)),
            [0, missing.code(), PolicyViolation.code()]
        );
        assert_eq!((results[0].name.clone(), server.broker.topics().len()), (Some(name("plain")), 2));
        let fetched = reader.receive::<FetchRequest>(fetching, 12).await;
        assert_eq!(fetched.responses[0].partitions[0].error_code, UnknownTopicOrPartition.code());
    }
}

#[tokio::test]
async fn partitions_are_only_ever_added() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let cases = [
        ("plain", 3, None, Some(InvalidPartitions)),
        ("plain", 5, Some(1), Some(InvalidReplicaAssignment)),
        ("plain", 4, Some(2), Some(InvalidReplicaAssignment)),
        ("plain", i32::MAX, None, Some(PolicyViolation)),
        ("missing", 4, None, Some(UnknownTopicOrPartition)),
        ("protected", 4, None, Some(PolicyViolation)),
        ("plain", 4, Some(1), None),
    ];
    for ((called, count, broker, error), version) in cases.into_iter().zip((0..=3).cycle()) {
        let assignments =
            broker.map(|id| vec![CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(id)])]);
        let topic =
            CreatePartitionsTopic::default().with_name(name(called)).with_count(count).with_assignments(assignments);
        let results = client.call(&CreatePartitionsRequest::default().with_topics(vec![topic]), version).await.results;
        assert_eq!(results[0].error_code, code(error));
    }
    assert_eq!(server.end("plain", 3), 0);
}

#[tokio::test]
async fn records_are_deleted_up_to_any_offset() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    client.produce(&server.produce("plain", &[&plain(&["a", "b", "c"])]), 9).await;
    let cases = [
        ("plain", 2, Ok(2)),
        ("plain", 1, Ok(2)),
        ("plain", 4, Err(OffsetOutOfRange)),
        ("plain", -2, Err(OffsetOutOfRange)),
        ("compacted", 0, Err(PolicyViolation)),
        ("protected", 0, Err(PolicyViolation)),
        ("missing", 0, Err(UnknownTopicOrPartition)),
        ("plain", -1, Ok(3)),
    ];
    for ((called, offset, expected), version) in cases.into_iter().zip((0..=2).cycle()) {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let topics = vec![DeleteRecordsTopic::default().with_name(name(called)).with_partitions(partitions)];
        let result =
            &client.call(&DeleteRecordsRequest::default().with_topics(topics), version).await.topics[0].partitions[0];
        assert_eq!((result.error_code, result.low_watermark), (code(expected.err()), expected.unwrap_or(-1)));
        assert_eq!(client.fetch(&server.fetch("plain", &[1]), 12).await[0].error_code, OffsetOutOfRange.code());
    }
    client.produce(&server.produce("plain", &[&plain(&["d"])]), 9).await;
    assert_eq!(values(&client.fetch(&server.fetch("plain", &[3]), 12).await[0]), ["d"]);
}

#[tokio::test]
async fn pages_give_each_partition_once() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for limit in 1..=10 {
        let (mut request, mut count) =
            (DescribeTopicPartitionsRequest::default().with_response_partition_limit(limit), 0);
        loop {
            let page = client.call(&request, 0).await;
            for partition in page.topics.iter().flat_map(|topic| &topic.partitions) {
                assert_eq!(partition.partition_index, count % 3);
                count += 1;
            }
            let Some(next) = page.next_cursor else { break };
            assert_eq!(count % limit, 0);
            request.cursor =
                Some(Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index));
        }
        assert_eq!(count, 9);
    }
}

#[tokio::test]
async fn the_node_describes_itself_in_every_version() {
    let server = Server::start().await;
    let (mut client, batch) = (server.connect().await, plain(&["a", "b"]));
    client.produce(&server.produce("plain", &[&batch]), 9).await;
    for version in 0..=2 {
        let cluster = client.call(&DescribeClusterRequest::default(), version).await;
        assert_eq!(
            (&*cluster.cluster_id, cluster.brokers[0].port),
            (server.broker.cluster_id(), server.address.port().into())
        );
    }
    for version in 1..=4 {
        let folders = client.call(&DescribeLogDirsRequest::default().with_topics(None), version).await.results;
        assert_eq!(folders[0].topics[1].partitions[0].partition_size, batch.len() as i64);
    }
    for version in 2..=4 {
        let partitions = [0, 1].map(|epoch| OffsetForLeaderPartition::default().with_leader_epoch(epoch));
        let topics = vec![OffsetForLeaderTopic::default().with_topic(name("plain")).with_partitions(partitions.into())];
        let ends =
            client.call(&OffsetForLeaderEpochRequest::default().with_topics(topics), version).await.topics.remove(0);
        assert_eq!(
            Vec::from_iter(ends.partitions.iter().map(|end| (end.leader_epoch, end.end_offset))),
            [(0, 2), (-1, -1)]
        );
    }
    for (version, count) in [(0, 0), (1, 4)] {
        assert_eq!(client.call(&ListConfigResourcesRequest::default(), version).await.config_resources.len(), count);
        assert_eq!(client.call(&DescribeClientQuotasRequest::default(), version).await.entries, Some(Vec::new()));
    }
    assert_eq!(client.call(&ListPartitionReassignmentsRequest::default(), 0).await.topics, []);
}
