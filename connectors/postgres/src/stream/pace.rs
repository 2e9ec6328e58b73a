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
const GATHER_BYTES: usize = 1024 * 1024;

pub struct Pace {
    pause: Duration,
    /// Read since the last pause.
    read_bytes: usize,
}

impl Pace {
    pub fn new() -> Self {
        Self { pause: PAUSE_MAX / 2, read_bytes: 0 }
    }

    pub fn note_read(&mut self, size_bytes: usize) {
        self.read_bytes = self.read_bytes.saturating_add(size_bytes);
    }

    /// Whether to pause once the socket is empty. After a pause that gathered nothing, there is no point.
    pub fn is_lazy(&self, lag_ms: i64) -> bool {
        lag_ms > BEHIND_MS && self.read_bytes > 0
    }

    pub fn next_pause(&mut self) -> Duration {
        let ratio = GATHER_BYTES as f64 / std::mem::take(&mut self.read_bytes) as f64;
        self.pause = self.pause.mul_f64(ratio.clamp(0.5, 2.0)).clamp(PAUSE_MIN, PAUSE_MAX);
        self.pause
    }
}
