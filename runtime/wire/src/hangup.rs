//! Why a connection is closed, and a log of it that bad clients cannot flood.

use std::collections::HashMap;
use std::io;
use std::mem::{Discriminant, discriminant};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;

/// Each reason gets this many lines in a window, so that one noisy client does not hide another's problem.
const LINES_MAX: u64 = 5;
const WINDOW: Duration = Duration::from_mins(1);

/// The protocol has no reply for most of these.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was idle for longer than connections.max.idle.ms")]
    Idle,
    #[error("it sent API key {0}, which is not served; connect with a Kafka client")]
    Api(i16),
    #[error("it sent version {1} of {0:?}, which is not served; use a client for Kafka 1.0 or newer")]
    Version(ApiKey, i16),
    #[error("it sent a {key:?} request of {size} bytes, and the limit is {max_bytes}; send smaller requests")]
    Size { key: ApiKey, size: u32, max_bytes: usize },
    #[error("it sent a malformed {0:?} request: {1}")]
    Malformed(ApiKey, String),
    #[error("the reply to its {0:?} request does not fit that version: {1}")]
    Unanswerable(ApiKey, String),
    #[error("a write that asked for no acknowledgement failed: {0}")]
    Unacknowledged(String),
    #[error("it sent a transactional request after its producer had moved on to a newer connection")]
    Overtaken,
    #[error("it was slow with a large request or reply while others lacked memory; check its network and its load")]
    InTheWay,
    #[error("{0} connections are open, which is the limit; close those that are not needed")]
    TooMany(usize),
    #[error("it speaks TLS, and this port does not; turn TLS off in the client, or give --broker-tls-cert")]
    UnexpectedTls,
    #[error("it does not speak TLS, and this port does; set the client's security.protocol to SSL or SASL_SSL")]
    MissingTls,
    #[error("its TLS handshake failed: {0}; check that it trusts the broker's certificate")]
    Tls(io::Error),
    #[error("it sent {0:?} without logging in; set the client's security.protocol to SASL_SSL or SASL_PLAINTEXT")]
    NotLoggedIn(ApiKey),
    #[error("its login failed: {0}")]
    Login(String),
    #[error("it did not finish its TLS handshake and login within {0:?}")]
    SlowLogin(Duration),
}

#[derive(Default)]
pub(crate) struct HangupLog(Mutex<HashMap<Discriminant<Hangup>, Window>>);

struct Window {
    start: Instant,
    count: u64,
}

impl HangupLog {
    pub fn note(&self, peer: SocketAddr, reason: &Hangup) {
        if matches!(reason, Hangup::Io(_) | Hangup::Idle) {
            tracing::debug!("lost the Kafka client at {peer}: {reason}");
        } else if let Some(remark) = self.admit(reason, Instant::now()) {
            tracing::warn!("disconnected the Kafka client at {peer}: {reason}{remark}");
        }
    }

    /// Gives what to add to the line, or `None` if it is left out.
    fn admit(&self, reason: &Hangup, now: Instant) -> Option<String> {
        let mut windows = self.0.lock();
        let window = windows.entry(discriminant(reason)).or_insert(Window { start: now, count: 0 });
        let mut left_out = 0;
        if now >= window.start + WINDOW {
            left_out = window.count.saturating_sub(LINES_MAX);
            *window = Window { start: now, count: 0 };
        }
        window.count += 1;
        match (window.count, left_out) {
            (..LINES_MAX, 0) => Some(String::new()),
            (..LINES_MAX, _) => Some(format!(" ({left_out} like it were not logged)")),
            (LINES_MAX, _) => Some(" (more like it are not logged for up to a minute)".into()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_reason() {
        let (log, start) = (HangupLog::default(), Instant::now());
        assert_eq!((0..100).filter_map(|key| log.admit(&Hangup::Api(key), start)).count(), 5);
        assert!(log.admit(&Hangup::MissingTls, start).is_some());
        assert_eq!(log.admit(&Hangup::Api(0), start + WINDOW).unwrap(), " (95 like it were not logged)");
    }
}
