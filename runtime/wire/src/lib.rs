//! The Kafka protocol server, over the integrated broker.
//!
//! A `connection` passes `tls` and `login`, and then keeps its requests in order. Its `link` reads and writes each
//! `frame` within the listener's `memory`, and `api` has one file for each request that is served.

mod api;
mod connection;
mod frame;
mod hangup;
mod link;
mod login;
mod memory;
mod options;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use acequia_broker::Broker;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use hangup::{Hangup, HangupLog};
use login::Mechanism;
pub use login::Users;
use memory::Memory;
pub use options::{Endpoint, Options};
pub use tls::Tls;

/// Out of file descriptors, `accept` fails at once and again until a connection closes.
const ACCEPT_RETRY: Duration = Duration::from_millis(250);

/// What the connections of one port share.
struct Listener {
    broker: Broker,
    options: Options,
    mechanisms: &'static [Mechanism],
    memory: Arc<Memory>,
    hangups: HangupLog,
}

/// Serves clients until `stop`, then closes their connections.
pub async fn serve(socket: TcpListener, broker: Broker, stop: CancellationToken, options: Options) {
    let is_local = socket.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback());
    let mechanisms = Mechanism::offered(is_local || options.tls.is_some());
    let listener =
        Arc::new(Listener { broker, options, mechanisms, memory: Arc::default(), hangups: HangupLog::default() });
    let (mut connections, mut count, mut is_failing) = (JoinSet::new(), 0, false);
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = socket.accept() => accepted,
        };
        let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
        match accepted {
            Ok((_, peer)) if connections.len() >= listener.options.connections_max => {
                listener.hangups.note(peer, &Hangup::TooMany(connections.len()));
            }
            Ok((socket, peer)) => {
                count += 1;
                connections.spawn(connection::serve(socket, peer, count, listener.clone()));
            }
            Err(error) => {
                if !was_failing {
                    tracing::warn!("cannot accept a Kafka client: {error}");
                }
                stop.run_until_cancelled(tokio::time::sleep(ACCEPT_RETRY)).await;
            }
        }
    }
    connections.shutdown().await;
}
