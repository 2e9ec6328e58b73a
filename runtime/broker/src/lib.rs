//! The integrated broker's storage: topics of Kafka record batches, made durable by one shared journal.
//!
//! A change is a list of `op::Op`s. It waits in the `queue` until the `writer` puts it in the `journal`, syncs, and
//! applies it to the `catalog`. A `checkpoint` syncs the `segment` files and frees journal space, and the `cleaner`
//! removes what has expired. `docs/storage.md` gives the formats and the reasons why nothing is lost.

mod admin;
mod broker;
mod catalog;
mod catalog_op;
mod checkpoint;
mod cleaner;
mod config;
mod data;
mod directory;
mod disk;
mod embedded;
mod error;
mod files;
mod journal;
pub mod membership;
mod op;
mod partition;
mod queue;
mod read;
mod repair;
mod segment;
mod segment_reader;
mod settings;
#[cfg(test)]
mod simulation;
mod store;
mod threads;
mod transactions;
mod writer;

pub use admin::{Admin, AdminError, Alteration, Edit, NewTopic};
pub use broker::{Broker, Health};
pub use catalog::Topic;
pub use catalog_op::Scope;
pub use config::{ConfigEntry, ConfigKind, ConfigSource, ConfigValue, TopicConfig};
pub use disk::{Disk, DiskFile, OpenMode, Space, SystemDisk};
pub use error::StorageError;
pub use partition::{Isolation, Partition};
pub use queue::Appending;
pub use read::{Chunk, Timed};
pub use repair::{RepairMode, RepairReport, repair};
pub use settings::{Clock, Settings, SystemClock};
pub use transactions::{
    Aborted, Aborts, Claim, Identity, ProducerError, ProducerSummary, Producing, Session, Stored, TransactionSettings,
    TransactionState, TransactionSummary, Transactions,
};

/// The most partitions that one topic can have.
pub const PARTITIONS_MAX: i32 = 10_000;
/// The most partitions that all topics together can have.
pub const TOTAL_PARTITIONS_MAX: usize = 100_000;
/// The most that one commit's batches can add up to, as stored.
pub const COMMIT_MAX_BYTES: usize = 1 << 30;
/// The leader epoch of every batch that is read.
pub const LEADER_EPOCH: i32 = 0;
