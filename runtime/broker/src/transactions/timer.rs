//! The thread that ends transactions at their timeout, and expires idle producers.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Request;
use crate::queue::Queue;
use crate::settings::later;
use crate::store::{Bell, Store};

const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
/// Bounds the work of looking for deadlines, and of retrying on a disk that is full.
const PAUSE_MIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Timer {
    /// When the thread next looks. It stays when a transaction ends, so a busy producer wakes it once per timeout.
    wake_ms: AtomicI64,
    pub bell: Bell,
}

impl Timer {
    pub fn wake_by(&self, deadline_ms: Option<i64>) {
        if deadline_ms.is_some_and(|deadline_ms| deadline_ms < self.wake_ms.fetch_min(deadline_ms, SeqCst)) {
            self.bell.ring();
        }
    }

    pub fn run(&self, store: &Store, queue: &Queue) {
        // The writer reports a failure, and what is still due is asked for again.
        let ask = |request: Request| queue.push(request.commit(Vec::new()), None).and_then(|done| done.wait_blocking());
        let lifetimes = &store.settings.transactions;
        let interval = SWEEP_INTERVAL.min(lifetimes.producer_lifetime).min(lifetimes.transactional_id_lifetime);
        let mut sweep_ms = store.clock.now_ms();
        while store.check_running().is_ok() {
            let now_ms = store.clock.now_ms();
            if let Ok(wait_ms @ 1..) = u64::try_from(self.wake_ms.load(SeqCst) - now_ms) {
                self.bell.wait(Duration::from_millis(wait_ms));
                continue;
            }
            let first_deadline_ms = || store.transactions.lock().first_deadline_ms().unwrap_or(i64::MAX);
            if first_deadline_ms().min(sweep_ms) <= now_ms {
                ask(Request::Expire).ok();
            }
            if sweep_ms <= now_ms {
                ask(Request::Forget).ok();
                sweep_ms = later(now_ms, interval.max(PAUSE_MIN));
            }
            // A transaction that begins after this line lowers the time itself, and an earlier one is found below.
            self.wake_ms.store(sweep_ms, SeqCst);
            self.wake_ms.fetch_min(first_deadline_ms().max(later(now_ms, PAUSE_MIN)), SeqCst);
        }
    }
}
