//! ListGroups: all groups, or those in certain states.

use std::collections::HashSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ApiKey, GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, text};
use crate::frame::{Hangup, Reply, Request};

pub(super) const LIST_GROUPS: Api = Api {
    key: ApiKey::ListGroups,
    versions: 0..=5,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Every group's type is `classic`."],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

const TYPE: &str = "classic";

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<ListGroupsRequest>()?;
    let (has_state, has_type) = (filter(&asked.states_filter), filter(&asked.types_filter));
    let groups = context.broker.groups().list().into_iter();
    let groups = groups.filter(|group| has_type(TYPE) && has_state(group.state.name())).map(|group| {
        ListedGroup::default()
            .with_group_id(GroupId(text(&group.id)))
            .with_protocol_type(text(&group.protocol_type))
            .with_group_state(group.state.name().into())
            .with_group_type(TYPE.into())
    });
    Ok(request.reply(&ListGroupsResponse::default().with_groups(groups.collect())))
}

/// An empty filter lets everything through.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: HashSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
