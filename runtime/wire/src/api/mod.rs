//! The requests that are served, one file each, and what they share: finding a partition, and Kafka's error codes.

mod acls;
pub(crate) mod admin;
pub(crate) mod api_versions;
mod delete_groups;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
#[cfg(test)]
mod manual;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sasl;
mod scram_credentials;
mod sync_group;
mod transactions;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use acequia_broker::membership::GroupError;
use acequia_broker::{Broker, LEADER_EPOCH, Partition, Session, StorageError, Topic};
use acequia_sdk::TopicId;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, BrokerId};
use kafka_protocol::protocol::StrBytes;

use crate::frame::{Hangup, Reply, Request};
use crate::{Endpoint, Listener};

const APIS: &[&Api] = &[
    // Data
    &produce::PRODUCE,
    &fetch::FETCH,
    &list_offsets::LIST_OFFSETS,
    &metadata::METADATA,
    &api_versions::API_VERSIONS,
    &offset_for_leader_epoch::OFFSET_FOR_LEADER_EPOCH,
    // Admin
    &admin::create_topics::CREATE_TOPICS,
    &admin::delete_topics::DELETE_TOPICS,
    &admin::create_partitions::CREATE_PARTITIONS,
    &admin::delete_records::DELETE_RECORDS,
    &admin::describe_configs::DESCRIBE_CONFIGS,
    &admin::alter_configs::ALTER_CONFIGS,
    &admin::alter_configs::INCREMENTAL_ALTER_CONFIGS,
    &admin::list_config_resources::LIST_CONFIG_RESOURCES,
    &admin::describe_cluster::DESCRIBE_CLUSTER,
    &admin::describe_topic_partitions::DESCRIBE_TOPIC_PARTITIONS,
    &admin::describe_log_dirs::DESCRIBE_LOG_DIRS,
    &admin::list_partition_reassignments::LIST_PARTITION_REASSIGNMENTS,
    &admin::describe_client_quotas::DESCRIBE_CLIENT_QUOTAS,
    // Transactions
    &transactions::init_producer_id::INIT_PRODUCER_ID,
    &transactions::add_partitions::ADD_PARTITIONS_TO_TXN,
    &transactions::add_offsets::ADD_OFFSETS_TO_TXN,
    &transactions::end::END_TXN,
    &transactions::offset_commit::TXN_OFFSET_COMMIT,
    &transactions::write_markers::WRITE_TXN_MARKERS,
    &transactions::describe_producers::DESCRIBE_PRODUCERS,
    &transactions::describe::DESCRIBE_TRANSACTIONS,
    &transactions::list::LIST_TRANSACTIONS,
    // Groups
    &offset_commit::OFFSET_COMMIT,
    &offset_fetch::OFFSET_FETCH,
    &find_coordinator::FIND_COORDINATOR,
    &join_group::JOIN_GROUP,
    &heartbeat::HEARTBEAT,
    &leave_group::LEAVE_GROUP,
    &sync_group::SYNC_GROUP,
    &describe_groups::DESCRIBE_GROUPS,
    &list_groups::LIST_GROUPS,
    &delete_groups::DELETE_GROUPS,
    &offset_delete::OFFSET_DELETE,
    // Security
    &sasl::SASL_HANDSHAKE,
    &sasl::SASL_AUTHENTICATE,
    &acls::DESCRIBE_ACLS,
    &acls::CREATE_ACLS,
    &acls::DELETE_ACLS,
    &scram_credentials::DESCRIBE_USER_SCRAM_CREDENTIALS,
    &scram_credentials::ALTER_USER_SCRAM_CREDENTIALS,
];

/// The one node, which leads every partition and coordinates every group.
const NODE: BrokerId = BrokerId(1);

/// For requests that carry no records. It has room for a fetch from 25,000 partitions.
const REQUEST_MAX_BYTES: usize = 1 << 20;
/// As much as a group may commit at once.
const COMMIT_REQUEST_MAX_BYTES: usize = 16 << 20;

pub(crate) struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub request_max_bytes: usize,
    /// How it departs from Kafka, for the manual.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test compares it with the manual"))]
    differences: &'static [&'static str],
    pub handler: Handler,
}

impl Api {
    pub fn find(key: i16) -> Option<&'static Self> {
        APIS.iter().copied().find(|api| api.key as i16 == key)
    }
}

pub(crate) enum Handler {
    /// Runs after all earlier requests are answered, and before any later one starts.
    Alone(fn(&Context, Request) -> BoxFuture<'_, Result<Reply, Hangup>>),
    /// Takes its place in the broker's order, and then lets later requests start.
    Overlapping(fn(&Context, Request) -> BoxFuture<'_, Result<Started, Hangup>>),
}

/// Gives the reply, if the client asked for one.
pub(crate) type Started = BoxFuture<'static, Result<Option<Reply>, Hangup>>;

pub(crate) struct Context {
    pub listener: Arc<Listener>,
    pub broker: Broker,
    pub protected: Arc<[String]>,
    pub peer: SocketAddr,
    pub session: Arc<Session>,
    /// Where this client is told to find the node.
    pub advertised: Endpoint,
}

impl Context {
    pub fn new(listener: Arc<Listener>, local: SocketAddr, peer: SocketAddr, connection: u64) -> Self {
        let (broker, protected) = (listener.broker.clone(), listener.options.protected.clone());
        let advertised = listener.options.advertised.clone().unwrap_or_else(|| local.into());
        Self { listener, broker, protected, peer, session: Session::new(connection), advertised }
    }

    fn host(&self) -> StrBytes {
        self.advertised.host.clone().into()
    }

    fn port(&self) -> i32 {
        self.advertised.port.into()
    }

    /// Whether only Acequia writes to the topic.
    fn is_reserved(&self, topic: &Topic) -> bool {
        topic.is_internal() || self.protected.iter().any(|name| **name == *topic.name)
    }

    /// Newer versions of a request give an id in place of the name.
    fn topic(&self, name: &str, id: Option<TopicId>) -> Result<Arc<Topic>, ResponseError> {
        match id {
            Some(id) => self.broker.topic_by_id(id).ok_or(ResponseError::UnknownTopicId),
            None => self.broker.topic(name).ok_or(ResponseError::UnknownTopicOrPartition),
        }
    }
}

fn topic_name(topic: &Topic) -> kafka_protocol::messages::TopicName {
    StrBytes::from(topic.name.to_string()).into()
}

/// Finds a partition for a client that knows of this leader epoch, or of none if it is -1.
fn partition_at_epoch(topic: &Topic, index: i32, leader_epoch: i32) -> Result<Arc<Partition>, ResponseError> {
    let partition = topic.partition(index).map_err(|error| code_of(&error))?;
    match leader_epoch {
        -1 | LEADER_EPOCH => Ok(partition.clone()),
        ..LEADER_EPOCH => Err(ResponseError::FencedLeaderEpoch),
        _ => Err(ResponseError::UnknownLeaderEpoch),
    }
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

fn group_code<T>(outcome: Result<T, GroupError>) -> i16 {
    outcome.err().map_or(0, GroupError::code)
}

fn code_of(error: &StorageError) -> ResponseError {
    use StorageError::*;
    match error {
        UnknownPartition(_) | Deleted => ResponseError::UnknownTopicOrPartition,
        OffsetOutOfRange { .. } => ResponseError::OffsetOutOfRange,
        InvalidTopic(_) => ResponseError::InvalidTopicException,
        InvalidPartitions(_) => ResponseError::InvalidPartitions,
        TooManyPartitions => ResponseError::PolicyViolation,
        InvalidBatch(_) => ResponseError::CorruptMessage,
        TooLarge(_) => ResponseError::RecordListTooLarge,
        Fenced => ResponseError::ProducerFenced,
        DiskFull | Unavailable(_) | Damaged(_) | Failed(_) => ResponseError::KafkaStorageError,
        Closed => ResponseError::NotLeaderOrFollower,
    }
}
