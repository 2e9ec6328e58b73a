//! ApiVersions, Metadata and ListOffsets, in every version.

use acequia_log::batch::{BatchWriter, Compression};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, ListOffsetsRequest, MetadataRequest, MetadataResponse,
};

use crate::client::{Server, name};

#[tokio::test]
async fn a_newer_client_is_told_which_version_to_ask_with() {
    let ranges = |response: ApiVersionsResponse| -> Vec<_> {
        response.api_keys.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect()
    };
    let server = Server::start().await;
    let mut client = server.connect().await;
    let id = client.send(&ApiVersionsRequest::default(), 5).await;
    let refusal = client.receive::<ApiVersionsRequest>(id, 0).await;
    assert_eq!((refusal.error_code, ranges(refusal)), (UnsupportedVersion.code(), vec![(18, 0, 4)]));
    for version in 0..=4 {
        let served = ranges(client.call(&ApiVersionsRequest::default(), version).await);
        // Clients that infer a release look at these.
        assert_eq!(served[..4], [(0, 0, 13), (1, 4, 18), (2, 1, 11), (3, 0, 13)]);
        assert!(served.is_sorted_by(|a, b| a.0 < b.0) && served.contains(&(18, 0, 4)));
    }
}

fn topics(response: &MetadataResponse) -> Vec<(Option<&str>, i16, usize)> {
    let listed = response.topics.iter().filter(|topic| !topic.name.as_ref().is_some_and(|name| name.starts_with("__")));
    listed
        .map(|topic| (topic.name.as_ref().map(|name| name.as_str()), topic.error_code, topic.partitions.len()))
        .collect()
}

#[tokio::test]
async fn metadata_names_this_node_and_the_topics_asked_for() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let request = |topics| MetadataRequest::default().with_topics(topics);
    let named = ["plain", "plain", "not legal"].map(name);
    let named = named.map(|topic| MetadataRequestTopic::default().with_name(Some(topic)));
    for version in 0..=13 {
        let all = client.call(&request((version == 0).then(Vec::new)), version).await;
        assert_eq!(topics(&all), ["compacted", "plain", "protected"].map(|topic| (Some(topic), 0, 3)));
        let node = &all.brokers[0];
        assert_eq!(format!("{}:{}", node.host, node.port), server.address.to_string());
        assert_eq!(all.topics[0].partitions[0].leader_id, node.node_id);

        let some = client.call(&request(Some(named.to_vec())), version).await;
        assert_eq!(topics(&some), [(Some("plain"), 0, 3), (Some("not legal"), InvalidTopicException.code(), 0)]);
        assert_eq!(some.topics[0].topic_id == server.id("plain"), version >= 10);
    }
    assert_eq!(client.call(&request(Some(Vec::new())), 1).await.topics, []);

    let by_id = |topic| MetadataRequestTopic::default().with_name(None).with_topic_id(server.id(topic));
    let found = client.call(&request(Some(["plain", "missing"].map(by_id).into())), 12).await;
    assert_eq!(topics(&found), [(Some("plain"), 0, 3), (None, UnknownTopicId.code(), 0)]);
}

#[tokio::test]
async fn offsets_are_found_by_place_and_by_time() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for times in [[100, 300], [900, 200], [900, 400]] {
        let mut batch = BatchWriter::default();
        times.into_iter().for_each(|timestamp_ms| batch.push(timestamp_ms, None, None));
        client.produce(&server.produce("plain", &[&batch.seal(Compression::None)]), 9).await;
    }
    let mut ask = async |version, asked: &[(i32, i64)]| {
        let partitions = asked.iter().map(|(index, timestamp)| {
            ListOffsetsPartition::default().with_partition_index(*index).with_timestamp(*timestamp)
        });
        let topic = ListOffsetsTopic::default().with_name(name("plain")).with_partitions(partitions.collect());
        let response = client.call(&ListOffsetsRequest::default().with_topics(vec![topic]), version).await;
        let answer = &response.topics[0].partitions[0];
        (answer.error_code, answer.offset, answer.timestamp)
    };
    // The timestamp asked for, the version that introduces it, and the offset and timestamp that answer it.
    let cases = [
        (-1, 1, 6, -1),
        (-2, 1, 0, -1),
        (101, 1, 1, 300),
        (901, 1, -1, -1),
        (-3, 7, 2, 900),
        (-4, 8, 0, -1),
        (-5, 9, -1, -1),
    ];
    for version in 1..=11 {
        for (timestamp, since, offset, found_ms) in cases {
            let expected = if version >= since { (0, offset, found_ms) } else { (UnsupportedVersion.code(), -1, -1) };
            assert_eq!(ask(version, &[(0, timestamp)]).await, expected, "{timestamp} in version {version}");
        }
    }
    assert_eq!(ask(7, &[(1, -3)]).await, (0, -1, -1));
    assert_eq!(ask(7, &[(3, -1)]).await.0, UnknownTopicOrPartition.code());
    assert_eq!(ask(7, &[(0, -1), (0, -2)]).await.0, InvalidRequest.code());
}
