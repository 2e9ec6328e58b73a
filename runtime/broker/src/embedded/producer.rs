//! Transactions and fencing for producers in this process. They die with it, so a fence needs no record on disk.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use acequia_log::{Pending, Producer, Transaction};
use acequia_sdk::{Result, async_trait};
use parking_lot::Mutex;

use crate::Broker;
use crate::broker::check_not_internal;
use crate::error::StorageError;
use crate::op::{Commit, Guard, Op};
use crate::queue::Appending;

/// For each transactional id, whether its newest producer is fenced.
#[derive(Default)]
pub(crate) struct Fences(Mutex<HashMap<String, Weak<Mutex<bool>>>>);

pub(super) struct EmbeddedProducer {
    broker: Broker,
    is_fenced: Arc<Mutex<bool>>,
    /// Set by the writer when a queued transaction fails.
    is_broken: Arc<AtomicBool>,
    /// Why a transaction was not even queued.
    refusal: Option<StorageError>,
}

impl EmbeddedProducer {
    pub async fn start(broker: Broker, transactional_id: &str) -> Result<Self> {
        let is_fenced = Arc::default();
        {
            let mut fences = broker.0.fences.0.lock();
            fences.retain(|_, fence| fence.strong_count() > 0);
            let earlier = fences.insert(transactional_id.into(), Arc::downgrade(&is_fenced));
            if let Some(earlier) = earlier.as_ref().and_then(Weak::upgrade) {
                *earlier.lock() = true;
            }
        }
        broker.commit(Vec::new()).await?;
        Ok(Self { broker, is_fenced, is_broken: Arc::default(), refusal: None })
    }

    async fn submit(&self, transaction: Transaction) -> Result<Appending, StorageError> {
        let ops = transaction.into_iter().filter(|(_, batch)| !batch.is_empty()).map(|(name, batch)| {
            check_not_internal(&name.topic)?;
            // A source whose topic has been deleted creates it when it starts again.
            let located = self.broker.0.store.locate(&name);
            let (topic, partition) = located.map_err(|error| StorageError::Unavailable(error.to_string()))?;
            Ok(Op::append(partition.id(), batch.seal(topic.config.own_compression())))
        });
        let commit = Commit { ops: ops.collect::<Result<_, _>>()?, guard: Guard::Unbroken(self.is_broken.clone()) };
        let queue = &self.broker.0.queue;
        let room = queue.reserve(&commit).await?;
        // Queuing under this lock puts the commit ahead of the wait with which a successor starts.
        let is_fenced = self.is_fenced.lock();
        if *is_fenced { Err(StorageError::Fenced) } else { queue.push(commit, Some(room)) }
    }
}

#[async_trait]
impl Producer for EmbeddedProducer {
    async fn commit(&mut self, transaction: Transaction) -> Result<Pending> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone().into());
        }
        let appending = self.submit(transaction).await.inspect_err(|error| self.refusal = Some(error.clone()))?;
        Ok(Box::pin(async { Ok(appending.await.map(drop)?) }))
    }
}
