//! When to read the replication socket.
//!
//! The server makes one `send` per message. While the reader keeps the socket empty, each is a packet and a wake-up
//! of its own, which halves the server's speed; when the socket is left to fill, they leave together. So a reader
//! that is behind pauses after each drain, and one that has caught up never does.

use std::time::Duration;

/// A server that sends commits later than this after they happen has a backlog. Our pauses do not add to that
/// lag, because the server goes on sending during them.
const BEHIND_MS: i64 = 100;

const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(20);

/// What should gather during a pause: well within a socket's send buffer, so that the server never blocks.
const GATHER_BYTES: usize = 1536 * 1024;

/// A read of this size empties a full receive window, behind which more is likely to be queued.
const BULK_READ_BYTES: usize = 32 * 1024;

pub struct Pace {
    pause: Duration,
    /// Read since the last pause.
    read_bytes: usize,
    is_drained: bool,
}

impl Pace {
    pub fn new() -> Self {
        Self { pause: PAUSE_MAX / 2, read_bytes: 0, is_drained: false }
    }

    pub fn note_read(&mut self, size_bytes: usize) {
        self.read_bytes = self.read_bytes.saturating_add(size_bytes);
        self.is_drained = size_bytes < BULK_READ_BYTES;
    }

    /// Whether to pause before the next read. It takes a read to earn a pause, so an idle stream has none.
    pub fn is_lazy(&self, lag_ms: i64) -> bool {
        lag_ms > BEHIND_MS && self.is_drained
    }

    pub fn next_pause(&mut self) -> Duration {
        self.is_drained = false;
        let ratio = GATHER_BYTES as f64 / std::mem::take(&mut self.read_bytes) as f64;
        self.pause = self.pause.mul_f64(ratio.clamp(0.5, 2.0)).clamp(PAUSE_MIN, PAUSE_MAX);
        self.pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_drained_backlog_earns_a_pause() {
        let mut pace = Pace::new();
        pace.note_read(BULK_READ_BYTES);
        assert!(!pace.is_lazy(5000));
        pace.note_read(100);
        assert!(pace.is_lazy(5000) && !pace.is_lazy(1));
        pace.next_pause();
        assert!(!pace.is_lazy(5000));
    }

    #[test]
    fn pauses_settle_where_the_right_amount_gathers() {
        let (mut pace, mut pause) = (Pace::new(), PAUSE_MAX);
        for _ in 0..5 {
            pace.note_read(pause.div_duration_f64(Duration::from_millis(4)).round() as usize * GATHER_BYTES);
            pause = pace.next_pause();
        }
        assert!((2..=6).contains(&pause.as_millis()), "{pause:?}");
    }
}
