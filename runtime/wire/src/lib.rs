//! The Kafka protocol server, over the integrated broker.
//!
//! `frame` cuts a connection's bytes into requests, `connection` keeps their order, and `api` has one file for each
//! request that is served.

mod api;
mod connection;
mod frame;

use std::sync::Arc;
use std::time::Duration;

use acequia_broker::Broker;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Out of file descriptors, `accept` fails at once and again until a connection closes.
const ACCEPT_RETRY: Duration = Duration::from_millis(250);

/// Serves clients until `stop`, then closes their connections. They may read the `protected` topics, but not write
/// to them. Each client is told to come back to the address that it connected to.
pub async fn serve(listener: TcpListener, broker: Broker, stop: CancellationToken, protected: Vec<String>) {
    let protected: Arc<[String]> = protected.into();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, peer)) => {
                    connections.spawn(connection::serve(socket, peer, broker.clone(), protected.clone()));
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
