//! The commits that wait for the writer, in order and bounded in bytes.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use acequia_sdk::Offset;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::COMMIT_MAX_BYTES;
use crate::error::{Result, StorageError};
use crate::op::Commit;
use crate::writer::Outcome;

/// Counts the group that is being synced too. A larger commit has the queue to itself.
const QUEUE_MAX_BYTES: usize = 16 << 20;
/// What an op takes in memory beside its batch.
const OP_BYTES: usize = 256;

pub(crate) struct Queue {
    room: Arc<Semaphore>,
    waiting: Mutex<Waiting>,
    arrived: Condvar,
}

#[derive(Default)]
struct Waiting {
    commits: VecDeque<(Commit, Reply)>,
    is_closed: bool,
}

pub(crate) struct Reply {
    sender: oneshot::Sender<Outcome>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Reply {
    pub fn send(self, outcome: Outcome) {
        // Whoever asked is free to stop listening.
        self.sender.send(outcome).ok();
    }
}

/// Gives each batch's base offset, once all are durable and readable. Dropping it undoes nothing.
pub struct Appending(oneshot::Receiver<Outcome>);

impl Future for Appending {
    type Output = Result<Vec<Offset>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(unless_abandoned)
    }
}

impl Appending {
    pub(crate) fn wait_blocking(self) -> Outcome {
        unless_abandoned(self.0.blocking_recv())
    }
}

fn unless_abandoned(reply: Result<Outcome, oneshot::error::RecvError>) -> Outcome {
    reply.unwrap_or_else(|_| Err(StorageError::Failed("the journal's thread has stopped".into())))
}

impl Queue {
    pub fn new() -> Self {
        Self { room: Arc::new(Semaphore::new(QUEUE_MAX_BYTES)), waiting: Mutex::default(), arrived: Condvar::new() }
    }

    /// Waits until the commit fits.
    pub async fn reserve(&self, commit: &Commit) -> Result<OwnedSemaphorePermit> {
        let size_bytes = commit.size_bytes();
        if size_bytes > COMMIT_MAX_BYTES {
            return Err(StorageError::TooLarge(size_bytes));
        }
        let weight = (size_bytes + OP_BYTES * (commit.ops.len() + 1)).min(QUEUE_MAX_BYTES);
        Ok(self.room.clone().acquire_many_owned(weight as u32).await.expect("the semaphore is never closed"))
    }

    pub fn push(&self, commit: Commit, room: Option<OwnedSemaphorePermit>) -> Result<Appending> {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        if waiting.is_closed {
            return Err(StorageError::Closed);
        }
        waiting.commits.push_back((commit, Reply { sender, _room: room }));
        drop(waiting);
        self.arrived.notify_one();
        Ok(Appending(receiver))
    }

    pub async fn submit(&self, commit: Commit) -> Result<Appending> {
        let room = self.reserve(&commit).await?;
        self.push(commit, Some(room))
    }

    /// Waits for a commit, and takes all that can share its sync. Gives `None` once closed and drained.
    pub fn next_group(&self) -> Option<(Vec<Commit>, Vec<Reply>)> {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while(&mut waiting, |waiting| waiting.commits.is_empty() && !waiting.is_closed);
        let last = waiting.commits.len().checked_sub(1)?;
        let last = waiting.commits.iter().position(|(commit, _)| commit.ends_group()).unwrap_or(last);
        Some(waiting.commits.drain(..=last).unzip())
    }

    /// Refuses new commits. Those that are queued still get their turn.
    pub fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.arrived.notify_one();
    }
}
