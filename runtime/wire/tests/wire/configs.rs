//! Reading and changing the configs of topics and of the broker.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, alter_configs_request,
    incremental_alter_configs_request,
};

use crate::admin::code;
use crate::client::{Client, Server};

type Resource = (i8, &'static str);

const PLAIN: Resource = (2, "plain");
const NODE: Resource = (4, "1");
const CLUSTER: Resource = (4, "");
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

async fn alter(
    client: &mut Client,
    (kind, name): Resource,
    operation: i8,
    key: &'static str,
    value: &'static str,
) -> i16 {
    let config = incremental_alter_configs_request::AlterableConfig::default().with_config_operation(operation);
    let resource = incremental_alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(vec![config.with_name(key.into()).with_value(Some(value.into()))]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    client.call(&request, (operation % 2).into()).await.responses[0].error_code
}

/// The value and its source, and then those of each synonym.
async fn describe(client: &mut Client, (kind, name): Resource, key: &'static str, version: i16) -> String {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
    let resources = vec![resource.with_configuration_keys(Some(vec![key.into()]))];
    let request = DescribeConfigsRequest::default().with_resources(resources).with_include_synonyms(true);
    let [entry] = &client.call(&request, version).await.results[0].configs[..] else { return String::new() };
    let synonyms =
        entry.synonyms.iter().map(|each| format!(" {}={}/{}", each.name, each.value.as_deref().unwrap(), each.source));
    format!("{}/{}{}", entry.value.as_deref().unwrap_or("null"), entry.config_source, synonyms.collect::<String>())
}

#[tokio::test]
async fn a_list_is_set_extended_shortened_and_reset() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let steps = [
        (APPEND, "compact,delete", "delete,compact/1", (true, true)),
        (SUBTRACT, "delete", "compact/1", (true, false)),
        (SET, " compact, delete ", "compact,delete/1", (true, true)),
        (DELETE, "", "delete/5", (false, true)),
    ];
    for ((operation, value, expected, effect), version) in steps.into_iter().zip(1..) {
        assert_eq!(alter(&mut client, PLAIN, operation, "cleanup.policy", value).await, 0);
        assert_eq!(describe(&mut client, PLAIN, "cleanup.policy", version).await.split(' ').next(), Some(expected));
        let config = &server.broker.topic("plain").unwrap().config;
        assert_eq!((config.compacts, config.deletes), effect);
    }
}

#[tokio::test]
async fn bad_and_unsafe_changes_are_refused() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for (resource, operation, key, value, error) in [
        (PLAIN, SET, "retention.ms", "soon", Some(InvalidConfig)),
        (PLAIN, SET, "retention", "1", Some(InvalidConfig)),
        (PLAIN, DELETE, "retention", "", None),
        (PLAIN, APPEND, "retention.ms", "1", Some(InvalidConfig)),
        (PLAIN, 4, "retention.ms", "1", Some(InvalidRequest)),
        (PLAIN, SET, "max.compaction.lag.ms", "4", None),
        (PLAIN, SET, "min.compaction.lag.ms", "5", Some(InvalidConfig)),
        ((2, "missing"), SET, "retention.ms", "1", Some(UnknownTopicOrPartition)),
        ((2, "protected"), SET, "retention.ms", "1", Some(PolicyViolation)),
        ((2, "protected"), DELETE, "cleanup.policy", "", Some(PolicyViolation)),
        ((2, "protected"), SET, "segment.ms", "1000", None),
        (NODE, SET, "log.retention.ms", "soon", Some(InvalidRequest)),
        (NODE, SET, "log.retention.hours", "1", Some(InvalidRequest)),
        ((4, "2"), SET, "log.retention.ms", "1", Some(InvalidRequest)),
    ] {
        assert_eq!(alter(&mut client, resource, operation, key, value).await, code(error), "{resource:?} {key}");
    }
}

#[tokio::test]
async fn a_topic_takes_the_nodes_default_before_the_clusters() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    assert_eq!(describe(&mut client, NODE, "log.roll.ms", 4).await, "null/5 log.roll.hours=168/5");
    assert_eq!(describe(&mut client, PLAIN, "segment.ms", 4).await, "604800000/5");
    alter(&mut client, NODE, SET, "log.roll.ms", "7").await;
    alter(&mut client, CLUSTER, SET, "log.roll.ms", "8").await;
    let described = describe(&mut client, PLAIN, "segment.ms", 4).await;
    assert_eq!(described, "7/2 log.roll.ms=7/2 log.roll.ms=8/3");
    assert_eq!(describe(&mut client, CLUSTER, "log.roll.ms", 4).await, "8/3 log.roll.ms=8/3");
    assert_eq!(server.broker.topic("plain").unwrap().config.segment_ms, 7);
    alter(&mut client, NODE, DELETE, "log.roll.ms", "").await;
    assert_eq!(server.broker.topic("plain").unwrap().config.segment_ms, 8);
}

#[tokio::test]
async fn the_older_request_resets_what_it_does_not_name() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let config = alter_configs_request::AlterableConfig::default().with_name("segment.ms".into());
    let resource = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(PLAIN.0)
        .with_resource_name(PLAIN.1.into())
        .with_configs(vec![config.with_value(Some("9".into()))]);
    for (version, validate_only, expected) in
        [(0, true, (604_800_000, -1)), (1, false, (9, 604_800_000)), (2, false, (9, 604_800_000))]
    {
        let request = AlterConfigsRequest::default().with_resources(vec![resource.clone()]);
        assert_eq!(client.call(&request.with_validate_only(validate_only), version).await.responses[0].error_code, 0);
        let config = &server.broker.topic("plain").unwrap().config;
        assert_eq!((config.segment_ms, config.retention_ms), expected);
    }
}
