//! The changes to the catalog that the journal records. The order of variants and fields is part of the stored format.
//!
//! Each of them can be applied to any catalog: one whose topic has gone meanwhile does nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use acequia_log::{Hold, TopicSelector, TopicSpec};
use acequia_sdk::{Offset, TopicId};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::config::{Overrides, declared_by};
use crate::error::{Result, StorageError};
use crate::op::Op;
use crate::partition::PartitionId;
use crate::store::Store;

/// New values by a topic config's name. `None` removes one.
pub(crate) type Edits = Vec<(String, Option<String>)>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CatalogOp {
    /// Creates a topic for this process or, if one has its name, gives that one the declared configs.
    Ensure {
        id: TopicId,
        name: Arc<str>,
        partitions: i32,
        declared: Overrides,
    },
    /// Creates a topic for a client, unless one has its name.
    Create {
        id: TopicId,
        name: Arc<str>,
        partitions: i32,
        overrides: Overrides,
    },
    Configure {
        scope: Scope,
        edits: Edits,
    },
    /// Adds partitions until the topic has this many.
    Grow {
        id: TopicId,
        partitions: i32,
    },
    Delete {
        id: TopicId,
    },
    SetHolds {
        owner: String,
        holds: Vec<StoredHold>,
    },
    /// Deletes the records before `start`.
    Trim {
        partition: PartitionId,
        start: Offset,
    },
}

/// Whose configs are meant: a topic's own, or one of the two layers of defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Topic(TopicId),
    Node,
    Cluster,
}

impl From<CatalogOp> for Op {
    fn from(op: CatalogOp) -> Self {
        Self::Catalog(op)
    }
}

impl CatalogOp {
    pub fn ensure(id: TopicId, spec: &TopicSpec) -> Self {
        Self::Ensure { id, name: spec.name.clone(), partitions: spec.partitions, declared: declared_by(spec) }
    }

    /// Whether it changes a guard's answer, or drops a segment that is being appended to.
    pub fn ends_group(&self) -> bool {
        matches!(self, Self::SetHolds { .. } | Self::Trim { .. } | Self::Delete { .. })
    }

    pub fn apply(self, store: &Store) {
        let mut catalog = store.catalog.write();
        match self {
            Self::Ensure { id, name, partitions, declared } => catalog.ensure(id, name, partitions, declared),
            Self::Create { id, name, partitions, overrides } => catalog.create(id, name, partitions, overrides, None),
            Self::Grow { id, partitions } => catalog.grow(id, partitions),
            Self::Delete { id } => {
                catalog.delete(id);
                store.leave_litter(id);
            }
            Self::Configure { scope, edits } => {
                catalog.configure(scope, edits);
                // Shortening retention is how an operator frees a full disk.
                store.chores.is_retention_due.store(true, Relaxed);
                return store.cleaner_bell.ring();
            }
            Self::SetHolds { owner, holds } => {
                catalog.set_holds(owner, holds);
                return store.chores.is_retention_due.store(true, Relaxed);
            }
            Self::Trim { partition: id, start } => {
                if let Ok((_, partition)) = catalog.locate(id) {
                    partition.contents.lock().trim(start);
                    store.leave_litter(id.topic);
                }
                return;
            }
        }
        drop(catalog);
        store.topics_changed.send_replace(());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredHold {
    pub group: String,
    names: Vec<String>,
    pattern: Option<String>,
    excluded: Vec<String>,
    pub max_bytes: Option<u64>,
}

impl From<Hold> for StoredHold {
    fn from(Hold { group, topics, max_bytes }: Hold) -> Self {
        let pattern = topics.pattern.map(|pattern| pattern.as_str().into());
        Self { group, names: topics.names, pattern, excluded: topics.excluded, max_bytes }
    }
}

impl StoredHold {
    pub fn topics(&self) -> Result<TopicSelector> {
        let pattern = self.pattern.as_deref().map(Regex::new).transpose().map_err(|error| {
            StorageError::InvalidTopic(format!("the topic pattern of group `{}` is not valid: {error}", self.group))
        })?;
        Ok(TopicSelector { names: self.names.clone(), pattern, excluded: self.excluded.clone() })
    }
}
