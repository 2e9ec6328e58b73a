//! A client's socket: cuts what comes in into requests, and sends replies, within the listener's memory.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use crate::api::{Api, Handler};
use crate::frame::{Hangup, Reply, Request};
use crate::memory::{Memory, Pace, Room};
use crate::tls;

const LENGTH_BYTES: usize = 4;
/// The length, the API's key and its version.
const PREAMBLE_BYTES: usize = 8;
/// How far a read goes past the request at hand, and all that an idle connection holds.
const READ_AHEAD_BYTES: usize = 4 << 10;
/// A request up to this size needs no room of the listener's, so small requests never wait for large ones.
const OWN_MAX_BYTES: usize = 32 << 10;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub(crate) struct Link {
    socket: Box<dyn Socket>,
    memory: Arc<Memory>,
    idle_max: Duration,
    input: BytesMut,
    /// For the large request that is being read.
    large: Option<(Room, Pace)>,
    output: Reply,
}

impl Link {
    pub fn new(socket: Box<dyn Socket>, memory: Arc<Memory>, idle_max: Duration) -> Self {
        Self { socket, memory, idle_max, input: BytesMut::new(), large: None, output: Reply::default() }
    }

    /// Gives the next request, and any room that it holds. `max_bytes` can tighten its API's limit. Cancel-safe.
    pub async fn request(&mut self, max_bytes: usize) -> Result<(Request, Option<Room>), Hangup> {
        self.fill(PREAMBLE_BYTES).await?;
        if self.input.starts_with(&tls::HELLO) {
            return Err(Hangup::UnexpectedTls);
        }
        let mut preamble = &self.input[..];
        let (size, key, version) = (preamble.get_u32(), preamble.get_i16(), preamble.get_i16());
        let api = Api::find(key).ok_or(Hangup::Api(key))?;
        let end = frame_end(api.key, size, api.request_max_bytes.min(max_bytes))?;
        if size as usize > OWN_MAX_BYTES && self.large.is_none() {
            // A false length with little behind it gets no room.
            self.fill(READ_AHEAD_BYTES).await?;
            let is_write = matches!(api.handler, Handler::Overlapping(_));
            let pool = if is_write { &self.memory.writes } else { &self.memory.others };
            self.large = Some((pool.take(size).await, Pace::new(end)));
        }
        let frame = self.frame(end).await?;
        Ok((Request::parse(api, version, frame)?, self.large.take().map(|(room, _)| room)))
    }

    /// Gives a frame without a header, as a login's steps are after version 0 of the handshake.
    pub async fn token(&mut self, max_bytes: usize) -> Result<Bytes, Hangup> {
        self.fill(LENGTH_BYTES).await?;
        let end = frame_end(ApiKey::SaslAuthenticate, (&self.input[..]).get_u32(), max_bytes)?;
        self.frame(end).await
    }

    async fn frame(&mut self, end: usize) -> Result<Bytes, Hangup> {
        self.fill(end).await?;
        let frame = self.input.split_to(end).freeze().slice(LENGTH_BYTES..);
        // What was read ahead must not keep a large buffer alive.
        if end > READ_AHEAD_BYTES && self.input.len() <= READ_AHEAD_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(frame)
    }

    /// Reads until `size` bytes are at hand. The buffer gets its whole size at once, so they are never moved.
    async fn fill(&mut self, size: usize) -> Result<(), Hangup> {
        let target = size + READ_AHEAD_BYTES;
        while self.input.len() < size {
            let wanted = target - self.input.len();
            if self.input.capacity() < size {
                let mut larger = BytesMut::with_capacity(target);
                larger.put_slice(&self.input);
                self.input = larger;
            }
            let wanted = wanted.min(self.input.capacity() - self.input.len());
            let mut space = (&mut self.input).limit(wanted);
            let read = self.socket.read_buf(&mut space);
            let count = match &mut self.large {
                None => read.await?,
                Some((room, pace)) => tokio::select! {
                    biased;
                    count = read => count.inspect(|count| pace.moved(*count))?,
                    () = pace.until_in_the_way(|| room.is_wanted()) => return Err(Hangup::InTheWay),
                },
            };
            if count == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
        Ok(())
    }

    /// Returns when the client has left, unless it sent so much before that its end is out of sight. Cancel-safe.
    pub async fn until_closed(&mut self) -> Hangup {
        while self.input.len() < OWN_MAX_BYTES {
            if let Err(reason) = self.fill(self.input.len() + 1).await {
                return reason;
            }
        }
        std::future::pending().await
    }

    /// The reply leaves with the next `flush`.
    pub fn queue(&mut self, reply: Reply) -> Result<(), Hangup> {
        self.output.append_frame(reply)
    }

    pub async fn send(&mut self, reply: Reply) -> Result<(), Hangup> {
        self.queue(reply)?;
        self.flush().await
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        let Self { socket, memory, idle_max, large, output, .. } = self;
        let output = std::mem::take(output);
        let mut slices: Vec<_> = output.pieces().map(IoSlice::new).collect();
        let size_bytes = slices.iter().map(|slice| slice.len()).sum();
        let (_held, mut pace) = (memory.replies.hold(size_bytes), Pace::new(size_bytes));
        let is_wanted = || memory.replies.free_bytes() == 0 || large.as_ref().is_some_and(|(room, _)| room.is_wanted());
        let mut unsent = &mut slices[..];
        loop {
            // TLS keeps the end of what it is given until it is flushed.
            let write = async {
                if unsent.is_empty() { socket.flush().await.map(|()| 0) } else { socket.write_vectored(unsent).await }
            };
            let sent = tokio::select! {
                biased;
                sent = write => sent?,
                () = pace.until_in_the_way(is_wanted) => return Err(Hangup::InTheWay),
                () = sleep(*idle_max) => return Err(Hangup::Idle),
            };
            match sent {
                0 if unsent.is_empty() => return Ok(()),
                0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                _ => IoSlice::advance_slices(&mut unsent, sent),
            }
            pace.moved(sent);
        }
    }
}

fn frame_end(key: ApiKey, size: u32, max_bytes: usize) -> Result<usize, Hangup> {
    if size as usize > max_bytes {
        Err(Hangup::Size { key, size, max_bytes })
    } else {
        Ok(LENGTH_BYTES + size as usize)
    }
}
