//! What clients may change about topics, with Kafka's checks.
//!
//! A request is decided against the catalog while no other one runs, and all that it asks for is one commit.

mod configs;
mod topics;

use std::sync::Arc;

use tokio::sync::MutexGuard;

use crate::catalog::Topic;
use crate::catalog_op::CatalogOp;
use crate::cleaner::Holds;
use crate::error::StorageError;
use crate::{Broker, Space};
pub use configs::{Alteration, Edit};
pub use topics::NewTopic;

/// Why a change is refused. Each case is named for Kafka's error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdminError {
    #[error("{0}")]
    TopicAlreadyExists(String),
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("{0}")]
    PolicyViolation(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// One request's changes. Each method checks one and notes it, and none takes effect before [`Admin::commit`].
pub struct Admin<'a> {
    broker: &'a Broker,
    /// The topics that hold the state of a worker in this process.
    protected: &'a [String],
    ops: Vec<CatalogOp>,
    planned: topics::Planned,
    deleted: Vec<Arc<str>>,
    /// Read when records are first to be deleted.
    holds: Option<Holds<'a>>,
    _turn: MutexGuard<'a, ()>,
}

impl Broker {
    /// Waits for the turn to make changes. The `protected` topics, like the broker's own, are kept from harm.
    pub async fn admin<'a>(&'a self, protected: &'a [String]) -> Admin<'a> {
        let turn = self.0.admin_turn.lock().await;
        // A cancelled request's commit may still be queued. If this wait fails, so does the commit that follows.
        self.commit(Vec::new()).await.ok();
        Admin {
            broker: self,
            protected,
            ops: Vec::new(),
            planned: topics::Planned::default(),
            deleted: Vec::new(),
            holds: None,
            _turn: turn,
        }
    }

    /// The data directory, and the size of its file system if that is known.
    pub fn disk(&self) -> (&std::path::Path, Option<Space>) {
        let root = &self.0.store.files.directory.root;
        (&root.path, root.file.space().ok().filter(|space| space.total_bytes > 0))
    }
}

impl Admin<'_> {
    /// Makes the changes durable with one sync. Dropping the value instead only validates them.
    pub async fn commit(self) -> Result<(), AdminError> {
        self.broker.commit(self.ops.into_iter().map(Into::into).collect()).await?;
        // The turn is still held, so no client has made a new topic of the same name.
        for name in &self.deleted {
            self.broker.groups().forget_topic(name).await;
        }
        Ok(())
    }

    pub fn is_protected(&self, name: &str) -> bool {
        crate::broker::check_not_internal(name).is_err() || self.protected.iter().any(|known| known == name)
    }

    fn check_unprotected(&self, topic: &Topic, action: &str) -> Result<(), AdminError> {
        if self.is_protected(&topic.name) {
            let name = &topic.name;
            return Err(AdminError::PolicyViolation(format!("`{name}` holds Acequia's own state, so {action}")));
        }
        Ok(())
    }
}
