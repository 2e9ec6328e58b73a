//! One client's connection. Requests take effect, and are answered, in the order in which they came.
//!
//! Writes overlap, so that several share one sync. Any other request waits for the writes before it, and holds up
//! whatever follows it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::messages::ApiKey;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::api::{Context, Handler, Started};
use crate::frame::{Hangup, Reply, Request};
use crate::link::{Link, Socket};
use crate::memory::Room;
use crate::{Listener, login};

/// The broker bounds their bytes.
const WRITES_IN_FLIGHT_MAX: usize = 64;
/// For the TLS handshake and the login together.
const LOGIN_DEADLINE: Duration = Duration::from_secs(15);
/// These wait for as long as their client asks, and are given up if it leaves. All others run to their end.
const PARKING: [ApiKey; 3] = [ApiKey::Fetch, ApiKey::JoinGroup, ApiKey::SyncGroup];
/// A client that has closed only its sending side still gets an answer that is about to come.
const PARTING_GRACE: Duration = Duration::from_secs(1);

pub(crate) async fn serve(socket: TcpStream, peer: SocketAddr, number: u64, listener: Arc<Listener>) {
    let served = async {
        socket.set_nodelay(true)?;
        let context = Context::new(listener.clone(), socket.local_addr()?, peer, number);
        let deadline = LOGIN_DEADLINE.min(listener.options.idle_max);
        // In a box, because a TLS handshake's state would otherwise stay part of every connection.
        let link = timeout(deadline, Box::pin(admit(socket, &context))).await;
        let link = link.map_err(|_| Hangup::SlowLogin(deadline))??;
        Err::<(), _>(Connection { link, writes: FuturesOrdered::new() }.run(&context).await)
    };
    if let Err(reason) = served.await {
        listener.hangups.note(peer, &reason);
    }
}

async fn admit(socket: TcpStream, context: &Context) -> Result<Link, Hangup> {
    let Listener { options, memory, .. } = &*context.listener;
    let socket: Box<dyn Socket> = match &options.tls {
        Some(tls) => Box::new(tls.accept(socket).await?),
        None => Box::new(socket),
    };
    let mut link = Link::new(socket, memory.clone(), options.idle_max);
    if let Some(users) = &options.users {
        login::demand(&mut link, users, context).await?;
    }
    Ok(link)
}

struct Connection {
    link: Link,
    writes: FuturesOrdered<Started>,
}

impl Connection {
    async fn run(mut self, context: &Context) -> Hangup {
        let reason = loop {
            if let Err(reason) = self.step(context).await {
                break reason;
            }
        };
        // The writes before a bad request have taken effect, and a client that is not told so repeats them.
        let can_answer = !matches!(reason, Hangup::Idle | Hangup::InTheWay | Hangup::Unacknowledged(_));
        if can_answer {
            self.finish_writes().await.ok();
        }
        drop(self.link);
        self.writes.count().await;
        reason
    }

    async fn step(&mut self, context: &Context) -> Result<(), Hangup> {
        tokio::select! {
            biased;
            Some(reply) = self.writes.next() => self.send_finished(reply).await,
            request = self.link.request(usize::MAX), if self.writes.len() < WRITES_IN_FLIGHT_MAX => {
                let (request, room) = request?;
                self.handle(context, request, room).await
            }
            () = sleep(context.listener.options.idle_max), if self.writes.is_empty() => Err(Hangup::Idle),
        }
    }

    async fn handle(&mut self, context: &Context, request: Request, room: Option<Room>) -> Result<(), Hangup> {
        let answer = match request.api.handler {
            Handler::Overlapping(start) => {
                self.writes.push_back(start(context, request).await?);
                return Ok(());
            }
            Handler::Alone(answer) => answer,
        };
        // A client that does not take the earlier replies must not keep this request's room.
        let wanted = || OptionFuture::from(room.as_ref().map(Room::until_wanted));
        tokio::select! {
            biased;
            finished = self.finish_writes() => finished?,
            Some(()) = wanted() => return Err(Hangup::InTheWay),
        }
        let parks = PARKING.contains(&request.api.key);
        let reply = tokio::select! {
            biased;
            reply = answer(context, request) => reply?,
            reason = self.until_gone(), if parks => return Err(reason),
            Some(()) = wanted(), if parks => return Err(Hangup::InTheWay),
        };
        drop(room);
        self.link.send(reply).await
    }

    async fn until_gone(&mut self) -> Hangup {
        let reason = self.link.until_closed().await;
        sleep(PARTING_GRACE).await;
        reason
    }

    async fn finish_writes(&mut self) -> Result<(), Hangup> {
        while let Some(reply) = self.writes.next().await {
            self.send_finished(reply).await?;
        }
        Ok(())
    }

    /// Writes that shared a sync end together, and their replies leave together.
    async fn send_finished(&mut self, first: Result<Option<Reply>, Hangup>) -> Result<(), Hangup> {
        let others = std::iter::from_fn(|| self.writes.next().now_or_never().flatten());
        let mut finished = [first].into_iter().chain(others);
        let queued = finished.try_for_each(|reply| reply?.map_or(Ok(()), |reply| self.link.queue(reply)));
        self.link.flush().await.and(queued)
    }
}
