//! One client's connection. Requests take effect, and are answered, in the order in which they came.
//!
//! Writes overlap, so that several share one sync. Any other request waits for the writes before it, and holds up
//! whatever follows it.

use std::net::SocketAddr;
use std::sync::Arc;

use acequia_broker::Broker;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::net::TcpStream;

use crate::api::{Context, Handler, Started};
use crate::frame::{Hangup, Reply, Requests};

/// The broker bounds their bytes.
const WRITES_IN_FLIGHT_MAX: usize = 64;

pub(crate) async fn serve(socket: TcpStream, peer: SocketAddr, connection: u64, broker: Broker, options: Arc<crate::Options>) {
    let served = async {
        socket.set_nodelay(true)?;
        let advertised = options.advertised.clone().unwrap_or(socket.local_addr()?.into());
        let context = Context { broker, protected: options.protected.clone(), peer, connection, advertised };
        Connection { socket, requests: Requests::default(), writes: FuturesOrdered::new() }.run(&context).await
    };
    match served.await {
        Ok(()) => {}
        Err(Hangup::Io(error)) => tracing::debug!("lost the Kafka client at {peer}: {error}"),
        Err(reason) => tracing::warn!("disconnected the Kafka client at {peer}: {reason}"),
    }
}

struct Connection {
    socket: TcpStream,
    requests: Requests,
    writes: FuturesOrdered<Started>,
}

impl Connection {
    async fn run(mut self, context: &Context) -> Result<(), Hangup> {
        let outcome = self.serve_requests(context).await;
        // The writes before a bad request have taken effect, and a client that is not told so repeats them.
        if !matches!(outcome, Err(Hangup::Io(_) | Hangup::Unacknowledged(_))) {
            self.finish_writes().await?;
        }
        outcome
    }

    async fn serve_requests(&mut self, context: &Context) -> Result<(), Hangup> {
        loop {
            let request = tokio::select! {
                biased;
                Some(reply) = self.writes.next() => {
                    self.send(reply?).await?;
                    continue;
                }
                request = self.requests.next(&mut self.socket), if self.writes.len() < WRITES_IN_FLIGHT_MAX => request?,
            };
            let Some(request) = request else { return Ok(()) };
            match request.api.handler {
                Handler::Overlapping(start) => self.writes.push_back(start(context, request).await?),
                Handler::Alone(answer) => {
                    self.finish_writes().await?;
                    self.send(Some(answer(context, request).await?)).await?;
                }
            }
        }
    }

    async fn finish_writes(&mut self) -> Result<(), Hangup> {
        while let Some(reply) = self.writes.next().await {
            self.send(reply?).await?;
        }
        Ok(())
    }

    async fn send(&mut self, reply: Option<Reply>) -> Result<(), Hangup> {
        if let Some(reply) = reply {
            reply.send(&mut self.socket).await?;
        }
        Ok(())
    }
}
