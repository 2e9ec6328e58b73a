//! Consumer groups: Kafka's classic membership protocol, and offsets, both kept in `__consumer_offsets`.
//!
//! A `group` is one state machine and the `coordinator` is all of them with their `offsets`; neither has a clock or a
//! disk. The `driver` connects them to storage, in the formats of `record`, and [`Groups`] is what others call.

mod coordinator;
mod driver;
mod error;
mod group;
mod handle;
mod messages;
mod offsets;
mod record;
mod seat;
mod settings;
#[cfg(test)]
pub(crate) mod tests;

pub use coordinator::Fetched;
pub(crate) use driver::{Driver, TOPIC};
pub use error::GroupError;
pub use handle::{Groups, Staged, StagedHold};
pub use messages::{
    Caller, Committed, GroupListing, GroupState, GroupSummary, Join, JoinReply, Joined, MemberSummary, Profile,
    Protocol, Sync, Synced,
};
pub(crate) use seat::Seat;
pub use settings::GroupSettings;
pub(crate) use settings::Now;
#[cfg(test)]
pub(crate) use {coordinator::Coordinator, handle::spec, record::Record};
