//! What members ask of their group and are told, free of the protocol's versions. Payloads are opaque.

use std::sync::Arc;

use acequia_sdk::Offset;
use bytes::Bytes;

use super::GroupError;

/// Who a request says that it comes from. Outside a group's membership, that is no member id and generation -1.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub group: &'a str,
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl<'a> Caller<'a> {
    /// A tool, or a consumer that assigns its own partitions.
    pub fn outsider(group: &'a str) -> Self {
        Self { group, member_id: "", instance_id: None, generation: -1 }
    }
}

/// What a member says about itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Makes the member static: a successor with this id takes its place without a rebalance.
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Arc<str>,
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty for a member that has none yet.
    pub member_id: Arc<str>,
    pub protocol_type: Arc<str>,
    pub profile: Profile,
    /// Whether the client understands [`GroupError::MemberIdRequired`].
    pub can_rejoin_with_id: bool,
    /// Whether the client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinReply {
    pub member_id: Arc<str>,
    pub outcome: Result<Joined, GroupError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub leader: Arc<str>,
    /// The leader has only replaced its predecessor, whose assignment stands.
    pub skip_assignment: bool,
    /// Empty for all but the leader.
    pub members: Vec<MemberSummary>,
}

#[derive(Clone, Debug, Default)]
pub struct Sync {
    pub protocol_type: Option<Arc<str>>,
    pub protocol: Option<Arc<str>>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(Arc<str>, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub assignment: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupState {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

impl GroupState {
    /// As Kafka spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// A group in one generation. It is what is stored, and what tools are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSummary {
    pub state: GroupState,
    /// Empty for a group that has only ever stored offsets.
    pub protocol_type: Arc<str>,
    pub generation: i32,
    pub protocol: Option<Arc<str>>,
    pub leader: Option<Arc<str>>,
    /// When the state last changed.
    pub changed_ms: i64,
    pub members: Vec<MemberSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberSummary {
    pub id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// For the group's protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupListing {
    pub id: Arc<str>,
    pub protocol_type: Arc<str>,
    pub state: GroupState,
}

/// A group's position in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub next: Offset,
    pub leader_epoch: i32,
    pub metadata: String,
}
