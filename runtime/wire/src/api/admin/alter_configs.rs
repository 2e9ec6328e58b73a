//! IncrementalAlterConfigs, and AlterConfigs, which replaces all of a resource's configs.

use acequia_broker::{Admin, Alteration, Edit};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, ApiKey, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::resource::Resource;
use super::{Refusal, distinct, settle, verdict};
use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const ALTER_CONFIGS: Api = Api {
    key: ApiKey::AlterConfigs,
    versions: 0..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["As for IncrementalAlterConfigs."],
    handler: Handler::Alone(|context, request| Box::pin(replace(context, request))),
};

pub(in crate::api) const INCREMENTAL_ALTER_CONFIGS: Api = Api {
    key: ApiKey::IncrementalAlterConfigs,
    versions: 0..=1,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[
        "Of the broker's properties, only the defaults for topics can change, and an unknown name is refused.",
        "Acequia's internal topics and `__consumer_offsets` take only changes to when they are compacted.",
    ],
    handler: Handler::Alone(|context, request| Box::pin(edit(context, request))),
};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// One resource of either request.
struct Asked {
    kind: i8,
    name: StrBytes,
    /// Each config's name, operation and value.
    configs: Vec<(StrBytes, i8, Option<StrBytes>)>,
    replaces_all: bool,
}

async fn replace(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let AlterConfigsRequest { resources, validate_only, .. } = request.decode()?;
    let resources = resources.into_iter().map(|resource| {
        let configs = resource.configs.into_iter().map(|config| (config.name, SET, config.value)).collect();
        Asked { kind: resource.resource_type, name: resource.resource_name, configs, replaces_all: true }
    });
    let responses = alter_all(context, resources.collect(), validate_only, |asked, (code, message)| {
        let response = alter_configs_response::AlterConfigsResourceResponse::default().with_error_code(code);
        response.with_error_message(message).with_resource_type(asked.kind).with_resource_name(asked.name.clone())
    });
    Ok(request.reply(&AlterConfigsResponse::default().with_responses(responses.await)))
}

async fn edit(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let IncrementalAlterConfigsRequest { resources, validate_only, .. } = request.decode()?;
    let resources = resources.into_iter().map(|resource| {
        let configs = resource.configs.into_iter().map(|each| (each.name, each.config_operation, each.value)).collect();
        Asked { kind: resource.resource_type, name: resource.resource_name, configs, replaces_all: false }
    });
    let responses = alter_all(context, resources.collect(), validate_only, |asked, (code, message)| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.kind)
            .with_resource_name(asked.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(request.reply(&IncrementalAlterConfigsResponse::default().with_responses(responses.await)))
}

async fn alter_all<R>(
    context: &Context,
    resources: Vec<Asked>,
    validate_only: bool,
    respond: fn(&Asked, (i16, Option<StrBytes>)) -> R,
) -> Vec<R> {
    let resources = distinct(&resources, |asked| (asked.kind, &asked.name));
    let mut admin = context.broker.admin(&context.protected).await;
    let outcomes = resources.iter().map(|(asked, once)| once.clone().and_then(|()| alter(context, &mut admin, asked)));
    let mut outcomes: Vec<_> = outcomes.collect();
    settle(admin, validate_only, &mut outcomes).await;
    resources.iter().zip(&outcomes).map(|((asked, _), outcome)| respond(asked, verdict(outcome))).collect()
}

fn alter(context: &Context, admin: &mut Admin<'_>, asked: &Asked) -> Result<(), Refusal> {
    let edits = distinct(&asked.configs, |(name, ..)| name).into_iter().map(|((name, operation, value), once)| {
        once.map_err(|_| Refusal::invalid_request(format!("`{name}` comes twice; name it once")))?;
        let edit = match (*operation, value.as_deref()) {
            (DELETE, _) => Edit::Delete,
            (_, None) => return Err(Refusal::invalid_request(format!("`{name}` needs a value"))),
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(items)) => Edit::Append(items),
            (SUBTRACT, Some(items)) => Edit::Subtract(items),
            _ => return Err(Refusal::invalid_request(format!("there is no config operation {operation}"))),
        };
        Ok((name.as_str(), edit))
    });
    let edits = edits.collect::<Result<_, _>>()?;
    let scope = Resource::find(context, asked.kind, &asked.name)?.scope()?;
    Ok(admin.alter_configs(&Alteration { scope, edits, replaces_all: asked.replaces_all })?)
}
