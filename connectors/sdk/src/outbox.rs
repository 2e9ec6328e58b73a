//! The queue from a source to its worker, bounded in bytes, and the way back for commits.

use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use crate::{Error, Result, SourceBatch};

/// Batches that one task may have on their way to disk. Few enough that a busy source waits, and so makes
/// larger batches; enough that reading, encoding and syncing overlap.
const IN_FLIGHT_MAX_BATCHES: usize = 6;

/// The bytes that all of a worker's tasks may hold in batches, beyond the one batch that each always may.
#[derive(Clone)]
pub struct Budget {
    free: Arc<Semaphore>,
    total_bytes: u32,
}

impl Budget {
    pub fn new(total_bytes: u32) -> Self {
        Self { free: Arc::new(Semaphore::new(total_bytes as usize)), total_bytes }
    }

    /// Never completes for more than the whole budget, which then stays free for others.
    async fn take(&self, size_bytes: usize) -> OwnedSemaphorePermit {
        match u32::try_from(size_bytes) {
            Ok(size_bytes) if size_bytes <= self.total_bytes => acquire(&self.free, size_bytes).await,
            _ => std::future::pending().await,
        }
    }
}

async fn acquire(semaphore: &Arc<Semaphore>, count: u32) -> OwnedSemaphorePermit {
    Arc::clone(semaphore).acquire_many_owned(count).await.expect("these semaphores are never closed")
}

/// Numbers a task's batches, in the order in which they were sent and in which they commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Makes the source's two ends and the worker's two ends.
pub fn outbox(budget: Budget) -> ((Outbox, Commits), (Inbox, Acks)) {
    let (parcels, inbox) = mpsc::unbounded_channel();
    let (acks, commits) = watch::channel(Ticket::default());
    let out = Outbox(Arc::new(Queue {
        budget,
        own_batch: Arc::new(Semaphore::new(1)),
        in_flight: Arc::new(Semaphore::new(IN_FLIGHT_MAX_BATCHES)),
        parcels,
        last_ticket: Mutex::default(),
    }));
    ((out, Commits(commits)), (Inbox(inbox), Acks(acks)))
}

/// Clones share one order, so parallel readers can each send their own batches.
#[derive(Clone)]
pub struct Outbox(Arc<Queue>);

struct Queue {
    budget: Budget,
    own_batch: Arc<Semaphore>,
    in_flight: Arc<Semaphore>,
    parcels: mpsc::UnboundedSender<Parcel>,
    last_ticket: Mutex<Ticket>,
}

impl Outbox {
    /// Waits for room for a batch. Cancel-safe, so it can race in a `select!` while the batch stays with the source.
    pub async fn reserve(&self, size_bytes: usize) -> Permit<'_> {
        let queue = &*self.0;
        let slot = acquire(&queue.in_flight, 1).await;
        let bytes = tokio::select! {
            biased;
            own = acquire(&queue.own_batch, 1) => own,
            shared = queue.budget.take(size_bytes) => shared,
        };
        Permit { queue, room: Room { _held: [slot, bytes] } }
    }

    pub async fn send(&self, batch: SourceBatch) -> Ticket {
        self.reserve(batch.records.size_bytes()).await.send(batch)
    }
}

pub struct Permit<'a> {
    queue: &'a Queue,
    room: Room,
}

impl Permit<'_> {
    pub fn send(self, batch: SourceBatch) -> Ticket {
        let mut last = self.queue.last_ticket.lock().expect("nothing panics under this lock");
        last.0 += 1;
        // With no receiver the task is being torn down, and the ticket never commits.
        let _ = self.queue.parcels.send(Parcel { batch, ticket: *last, room: self.room });
        *last
    }
}

/// Tells a source what is durable. Only then may it confirm, move or answer anything.
#[derive(Clone)]
pub struct Commits(watch::Receiver<Ticket>);

impl Commits {
    /// Waits for a commit not yet seen, and gives the newest. All earlier tickets are durable too. Cancel-safe.
    pub async fn next(&mut self) -> Result<Ticket> {
        self.0.changed().await.map_err(|_| committer_gone())?;
        Ok(*self.0.borrow_and_update())
    }

    /// Waits until `ticket` is durable. Cancel-safe.
    pub async fn reached(&mut self, ticket: Ticket) -> Result<()> {
        self.0.wait_for(|durable| *durable >= ticket).await.map(drop).map_err(|_| committer_gone())
    }
}

fn committer_gone() -> Error {
    Error::transient("the worker no longer commits for this task")
}

/// The worker's end of an [`Outbox`].
pub struct Inbox(mpsc::UnboundedReceiver<Parcel>);

impl Inbox {
    /// The next batch, or `None` once every [`Outbox`] is gone. Cancel-safe.
    pub async fn next(&mut self) -> Option<Parcel> {
        self.0.recv().await
    }
}

pub struct Parcel {
    pub batch: SourceBatch,
    pub ticket: Ticket,
    pub room: Room,
}

/// A batch's share of the budget, returned when this is dropped.
pub struct Room {
    _held: [OwnedSemaphorePermit; 2],
}

/// The worker's end of [`Commits`].
pub struct Acks(watch::Sender<Ticket>);

impl Acks {
    pub fn durable(&self, ticket: Ticket) {
        self.0.send_replace(ticket);
    }
}
