//! What all connections together may hold of requests and replies.
//!
//! A large request waits for room before it is read, and a fetch takes only the room that is left. Room is taken back,
//! by closing a connection, only from a client that is slow while others lack it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

/// Kafka's limit for one request, which may take all of it.
pub(crate) const WRITES_MAX_BYTES: usize = 100 << 20;
const OTHERS_MAX_BYTES: usize = 32 << 20;
/// Each may take as much memory as a request may unpack to.
const UNPACKERS_MAX: usize = 2;
const REPLIES_MAX_BYTES: usize = 64 << 20;
/// While others lack room, a client must move one part in `PACE_PARTS` of what it holds in each such period.
const PACE_PERIOD: Duration = Duration::from_secs(2);
const PACE_PARTS: usize = 8;

pub(crate) struct Memory {
    pub writes: Arc<Pool>,
    /// Apart from the writes, so that a busy disk holds up no heartbeat or fetch.
    pub others: Arc<Pool>,
    pub replies: Replies,
    unpackers: Semaphore,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            writes: Pool::new(WRITES_MAX_BYTES),
            others: Pool::new(OTHERS_MAX_BYTES),
            replies: Replies::default(),
            unpackers: Semaphore::new(UNPACKERS_MAX),
        }
    }
}

impl Memory {
    /// Runs work that decompresses a client's batches, in its turn and on a thread where it holds up no connection.
    pub async fn unpack<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<T> {
        let _turn = self.unpackers.acquire().await;
        Ok(tokio::task::spawn_blocking(work).await?)
    }
}

/// Room for requests, given out in order of asking.
pub(crate) struct Pool {
    free: Arc<Semaphore>,
    waiting: Tally,
}

impl Pool {
    fn new(size_bytes: usize) -> Arc<Self> {
        Arc::new(Self { free: Arc::new(Semaphore::new(size_bytes)), waiting: Tally::default() })
    }

    pub async fn take(self: &Arc<Self>, size_bytes: u32) -> Room {
        let permit = match self.free.clone().try_acquire_many_owned(size_bytes) {
            Ok(permit) => permit,
            Err(_) => {
                let _waiting = self.waiting.share(1);
                self.free.clone().acquire_many_owned(size_bytes).await.expect("the semaphore is never closed")
            }
        };
        Room { pool: self.clone(), _permit: permit }
    }
}

pub(crate) struct Room {
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Room {
    pub fn is_wanted(&self) -> bool {
        self.pool.waiting.total() > 0
    }

    /// Takes at least one period.
    pub async fn until_wanted(&self) {
        sleep(PACE_PERIOD).await;
        while !self.is_wanted() {
            sleep(PACE_PERIOD).await;
        }
    }
}

/// The bytes of replies that are being gathered or sent.
#[derive(Default)]
pub(crate) struct Replies(Tally);

impl Replies {
    pub fn hold(&self, size_bytes: usize) -> Share<'_> {
        self.0.share(size_bytes)
    }

    pub fn free_bytes(&self) -> usize {
        REPLIES_MAX_BYTES.saturating_sub(self.0.total())
    }
}

#[derive(Default)]
struct Tally(AtomicUsize);

impl Tally {
    fn share(&self, amount: usize) -> Share<'_> {
        let mut share = Share { tally: self, amount: 0 };
        share.grow(amount);
        share
    }

    fn total(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// Counts until it is dropped.
pub(crate) struct Share<'a> {
    tally: &'a Tally,
    amount: usize,
}

impl Share<'_> {
    pub fn grow(&mut self, amount: usize) {
        self.amount += amount;
        self.tally.0.fetch_add(amount, Relaxed);
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.tally.0.fetch_sub(self.amount, Relaxed);
    }
}

/// Watches how fast a client sends one request, or takes one reply.
pub(crate) struct Pace {
    size_bytes: usize,
    moved_bytes: usize,
    period_end: Instant,
}

impl Pace {
    pub fn new(size_bytes: usize) -> Self {
        Self { size_bytes, moved_bytes: 0, period_end: Instant::now() + PACE_PERIOD }
    }

    pub fn moved(&mut self, size_bytes: usize) {
        self.moved_bytes += size_bytes;
    }

    /// Returns at the end of a slow period in which the room is wanted. Cancel-safe.
    pub async fn until_in_the_way(&mut self, is_wanted: impl Fn() -> bool) {
        loop {
            sleep_until(self.period_end).await;
            if self.moved_bytes <= self.size_bytes / PACE_PARTS && is_wanted() {
                return;
            }
            *self = Self::new(self.size_bytes);
        }
    }
}
