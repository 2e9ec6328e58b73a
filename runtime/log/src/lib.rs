//! The one narrow interface to topics. The worker uses nothing else, and never asks which adapter it has.
//!
//! Records cross it as Kafka v2 record batches, so the integrated broker does no work per record.
//! Every read is `read_committed`.

pub mod batch;
#[cfg(feature = "contract")]
pub mod contract;
mod interface;
mod topic;

pub use interface::{
    Bounds, Consumer, Event, Fetched, GroupOffset, Hold, Log, Pending, Producer, Reader, Subscription, Transaction,
};
pub use topic::{Retention, TOPIC_NAME_MAX_BYTES, TopicInfo, TopicSelector, TopicSpec, check_topic_name};
