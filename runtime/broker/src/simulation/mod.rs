//! Tests of the real storage on a simulated disk and clock.

mod administration;
mod catalog;
mod disk;
mod faults;
mod groups;
mod model;
mod running;
mod transactions;
mod world;

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Clock;

const DATA_DIR: &str = "/data";

#[derive(Default)]
struct ManualClock(AtomicI64);

impl ManualClock {
    fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_millis() as i64, Relaxed);
    }
}

impl Clock for ManualClock {
    fn now_ms(&self) -> i64 {
        self.0.load(Relaxed)
    }
}
