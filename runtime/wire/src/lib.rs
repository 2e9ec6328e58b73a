//! The Kafka protocol server, over the integrated broker.
//!
//! `frame` cuts a connection's bytes into requests, `connection` keeps their order, and `api` has one file for each
//! request that is served.

mod api;
mod connection;
mod frame;
mod options;

use std::sync::Arc;
use std::time::Duration;

use acequia_broker::Broker;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use options::{Endpoint, Options};

/// Out of file descriptors, `accept` fails at once and again until a connection closes.
const ACCEPT_RETRY: Duration = Duration::from_millis(250);

/// Serves clients until `stop`, then closes their connections.
pub async fn serve(listener: TcpListener, broker: Broker, stop: CancellationToken, options: Options) {
    let (options, mut count) = (Arc::new(options), 0);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, peer)) => {
                    count += 1;
                    connections.spawn(connection::serve(socket, peer, count, broker.clone(), options.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a Kafka client: {error}");
                    stop.run_until_cancelled(tokio::time::sleep(ACCEPT_RETRY)).await;
                }
            },
        }
    }
    connections.shutdown().await;
}
