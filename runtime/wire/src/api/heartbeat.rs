//! Heartbeat: a member keeps its session, and hears of a rebalance.

use acequia_broker::membership::Caller;
use kafka_protocol::messages::{ApiKey, HeartbeatRequest, HeartbeatResponse};

use super::{Api, Context, Handler, REQUEST_MAX_BYTES, group_code};
use crate::frame::{Hangup, Reply, Request};

pub(super) const HEARTBEAT: Api = Api {
    key: ApiKey::Heartbeat,
    versions: 0..=4,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<HeartbeatRequest>()?;
    let heard = context.broker.groups().heartbeat(Caller {
        group: &asked.group_id,
        member_id: &asked.member_id,
        instance_id: asked.group_instance_id.as_deref(),
        generation: asked.generation_id,
    });
    Ok(request.reply(&HeartbeatResponse::default().with_error_code(group_code(heard))))
}
