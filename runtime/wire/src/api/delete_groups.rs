//! DeleteGroups: removes groups that have no members, with their offsets.

use std::collections::HashSet;

use futures_util::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{ApiKey, DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, group_code};
use crate::frame::{Hangup, Reply, Request};

pub(super) const DELETE_GROUPS: Api = Api {
    key: ApiKey::DeleteGroups,
    versions: 0..=2,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["The group of a sink in this process gives `NON_EMPTY_GROUP`."],
    handler: Handler::Alone(|context, request| Box::pin(answer(context, request))),
};

/// How many deletions share a sync.
const DELETIONS_AT_ONCE: usize = 256;

async fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let (mut ids, mut seen) = (request.decode::<DeleteGroupsRequest>()?.groups_names, HashSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let mut response = DeleteGroupsResponse::default();
    for ids in ids.chunks(DELETIONS_AT_ONCE) {
        let outcomes = join_all(ids.iter().map(|id| context.broker.groups().delete(id))).await;
        response.results.extend(ids.iter().zip(outcomes).map(|(id, outcome)| {
            DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(group_code(outcome))
        }));
    }
    Ok(request.reply(&response))
}
