//! Waiting on a condition, with a deadline.

use std::time::{Duration, Instant};

/// Far more than a step takes on a busy machine, so that reaching it means a fault.
pub const DEADLINE: Duration = Duration::from_secs(120);

const PAUSE_MAX: Duration = Duration::from_millis(100);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Gives the first value that `probe` gives.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(DEADLINE, what, probe)
}

#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} in vain for {what}");
        // A short wait ends promptly, and a long one leaves the processor to what it waits for.
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), PAUSE_MAX));
    }
}
