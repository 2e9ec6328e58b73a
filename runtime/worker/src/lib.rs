//! Runs connectors. Their configs and offsets live in topics, and one loop starts and stops tasks to match.
//!
//! Cancelling a task equals a crash: after any error it is rebuilt from what is durable.

mod cluster;
mod configs;
mod declare;
mod offsets;
mod reconcile;
mod sink_start;
mod sink_task;
mod source_task;
mod state_topic;
mod supervisor;

use std::sync::Arc;

use acequia_config::{SecretKey, Validator};
use acequia_log::Log;
use acequia_sdk::{Budget, CopyProgress, Result, StepHook};

use crate::cluster::Cluster;
use crate::offsets::OffsetStore;

pub use reconcile::Outcome;

pub const DEFAULT_BUDGET_BYTES: u32 = 32 * 1024 * 1024;

/// Hears how far a copy of the named connector has got.
pub type OnProgress = Arc<dyn Fn(&str, &CopyProgress) + Send + Sync>;

pub struct WorkerSettings {
    pub cluster: String,
    pub validator: Arc<Validator>,
    pub secret_key: SecretKey,
    /// What all sources together may hold in batches that are not yet durable, beyond one batch each.
    pub budget_bytes: u32,
    /// Drains sources up to what existed at the start, lets sinks finish, and ends.
    pub once: bool,
    pub on_progress: Option<OnProgress>,
    /// Set only by the conformance kit.
    pub step_hook: Option<StepHook>,
}

#[derive(Clone)]
pub struct Worker(Arc<Shared>);

/// What all of a worker's tasks use.
struct Shared {
    log: Arc<dyn Log>,
    cluster: Cluster,
    offsets: OffsetStore,
    budget: Budget,
    settings: WorkerSettings,
}

impl Worker {
    /// Creates the cluster's internal topics where they are missing. No task starts before [`Self::run`].
    pub async fn open(log: Arc<dyn Log>, settings: WorkerSettings) -> Result<Self> {
        let cluster = Cluster::new(&settings.cluster);
        cluster.ensure_topics(&*log).await?;
        let offsets = OffsetStore::new(Arc::clone(&log), cluster.offsets.clone());
        Ok(Self(Arc::new(Shared { log, cluster, offsets, budget: Budget::new(settings.budget_bytes), settings })))
    }

    /// The topics that only workers may write.
    pub fn internal_topics(&self) -> Vec<String> {
        self.0.cluster.internal_topics()
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
