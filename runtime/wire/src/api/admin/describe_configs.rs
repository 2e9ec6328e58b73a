//! DescribeConfigs: a topic's or the broker's values, and where each comes from.

use std::collections::HashSet;

use acequia_broker::{ConfigEntry, ConfigKind};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest, DescribeConfigsResponse};

use super::resource::Resource;
use super::{Refusal, verdict};
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_CONFIGS: Api = Api {
    key: ApiKey::DescribeConfigs,
    versions: 1..=4,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "The broker lists only the properties that it accepts.",
        "Loggers, groups and client metrics have no configs.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

/// Each is answered with some kilobytes.
const RESOURCES_MAX: usize = 10_000;

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DescribeConfigsRequest>()?;
    let results = asked.resources.iter().map(|resource| {
        let outcome = match asked.resources.len() {
            ..=RESOURCES_MAX => entries(context, resource),
            _ => Err(Refusal::invalid_request(format!("ask about at most {RESOURCES_MAX} resources at once"))),
        };
        let (code, message) = verdict(&outcome);
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(outcome.into_iter().flatten().map(|entry| describe(entry, &asked)).collect())
    });
    Ok(request.reply(&DescribeConfigsResponse::default().with_results(results.collect())))
}

fn entries(context: &Context, asked: &DescribeConfigsResource) -> Result<Vec<ConfigEntry>, Refusal> {
    let mut entries = match Resource::find(context, asked.resource_type, &asked.resource_name)? {
        Resource::Topic(topic) => context.broker.describe_topic(&topic),
        Resource::Node => context.broker.describe_node(),
        Resource::Cluster => context.broker.describe_cluster(),
        Resource::Bare => Vec::new(),
    };
    let wanted: HashSet<_> = asked.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
    entries.retain(|entry| wanted.is_empty() || wanted.contains(entry.name));
    Ok(entries)
}

fn describe(entry: ConfigEntry, asked: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = entry.synonyms.into_iter().filter(|_| asked.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(Some(synonym.value.into()))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(entry.name.into())
        .with_value(entry.value.map(Into::into))
        .with_read_only(entry.is_read_only)
        .with_config_source(entry.source as i8)
        .with_synonyms(synonyms.collect())
        .with_config_type(type_id(entry.kind))
        .with_documentation(asked.include_documentation.then(|| entry.documentation.into()))
}

fn type_id(kind: ConfigKind) -> i8 {
    match kind {
        ConfigKind::Bool => 1,
        ConfigKind::OneOf(_) => 2,
        ConfigKind::Int(..) => 3,
        ConfigKind::Long(_) => 5,
        ConfigKind::Ratio => 6,
        ConfigKind::ListOf(_) | ConfigKind::Replicas => 7,
    }
}
