//! Requests and replies as they travel: a length, a header and a body.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::api::Api;

const LENGTH_BYTES: usize = 4;
/// The length, the API's key and its version.
const PREAMBLE_BYTES: usize = 8;
const READ_MIN_BYTES: usize = 4 << 10;
/// Below this size, copying bytes costs less than one more piece in a vectored write.
const SHARE_MIN_BYTES: usize = 4 << 10;

/// Why a connection is closed. The protocol has no reply for any of these.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it sent API key {0}, which is not served; connect with a Kafka client, without TLS or SASL")]
    Api(i16),
    #[error("it sent version {1} of {0:?}, which is not served; use a client for Kafka 1.0 or newer")]
    Version(ApiKey, i16),
    #[error("it sent a {key:?} request of {size} bytes, and the limit is {max_bytes}; send smaller requests")]
    Size { key: ApiKey, size: u32, max_bytes: usize },
    #[error("it sent a malformed {0:?} request: {1}")]
    Malformed(ApiKey, String),
    #[error("a write that asked for no acknowledgement failed: {0}")]
    Unacknowledged(String),
}

pub(crate) struct Request {
    pub api: &'static Api,
    pub version: i16,
    pub client_id: StrBytes,
    correlation_id: i32,
    body: Bytes,
}

impl Request {
    fn parse(api: &'static Api, version: i16, mut body: Bytes) -> Result<Self, Hangup> {
        let header = RequestHeader::decode(&mut body, api.key.request_header_version(version));
        let header = header.map_err(|error| Hangup::Malformed(api.key, error.to_string()))?;
        Ok(Self { api, version, client_id: header.client_id.unwrap_or_default(), correlation_id: header.correlation_id, body })
    }

    /// The message shares the frame's bytes.
    pub fn decode<M: Decodable>(&mut self) -> Result<M, Hangup> {
        self.decode_with(|mut body, version| M::decode(&mut body, version))
    }

    pub fn decode_with<M, E: ToString>(&mut self, decode: fn(Bytes, i16) -> Result<M, E>) -> Result<M, Hangup> {
        if !self.api.versions.contains(&self.version) {
            return Err(Hangup::Version(self.api.key, self.version));
        }
        let body = std::mem::take(&mut self.body);
        decode(body, self.version).map_err(|error| Hangup::Malformed(self.api.key, error.to_string()))
    }

    /// A reply that has its header, and lacks its body.
    pub fn begin_reply(&self) -> Reply {
        let mut reply = Reply { pieces: Vec::new(), tail: BytesMut::with_capacity(256) };
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        reply.encode(&header, self.api.key.response_header_version(self.version));
        reply
    }

    pub fn reply(&self, body: &impl Encodable) -> Reply {
        let mut reply = self.begin_reply();
        reply.encode(body, self.version);
        reply
    }
}

#[derive(Default)]
pub(crate) struct Requests {
    buffer: BytesMut,
}

impl Requests {
    /// Gives `None` when the client has closed its side. Cancel-safe.
    pub async fn next(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<Option<Request>, Hangup> {
        loop {
            let mut missing = 0;
            if let Some(mut preamble) = self.buffer.get(..PREAMBLE_BYTES) {
                let (size, key, version) = (preamble.get_u32(), preamble.get_i16(), preamble.get_i16());
                let api = Api::find(key).ok_or(Hangup::Api(key))?;
                if size as usize > api.request_max_bytes {
                    return Err(Hangup::Size { key: api.key, size, max_bytes: api.request_max_bytes });
                }
                missing = (LENGTH_BYTES + size as usize).saturating_sub(self.buffer.len());
                if missing == 0 {
                    return Request::parse(api, version, self.take_frame(size as usize)).map(Some);
                }
            }
            // The buffer grows with what has arrived, so a false length costs nothing.
            self.buffer.reserve(missing.min(4 * self.buffer.len()).max(READ_MIN_BYTES));
            if socket.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
        }
    }

    fn take_frame(&mut self, size: usize) -> Bytes {
        self.buffer.advance(LENGTH_BYTES);
        let frame = self.buffer.split_to(size).freeze();
        if self.buffer.is_empty() {
            // An idle connection does not keep the room that its largest request took.
            self.buffer = BytesMut::new();
        }
        frame
    }
}

/// A reply in pieces, so that record batches go from the broker's buffers to the socket.
pub(crate) struct Reply {
    pieces: Vec<Bytes>,
    /// What comes after the pieces.
    pub tail: BytesMut,
}

impl Reply {
    pub fn encode(&mut self, message: &impl Encodable, version: i16) {
        message.encode(&mut self.tail, version).expect("a reply sets only the fields that its version has");
    }

    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < SHARE_MIN_BYTES {
            self.tail.put(bytes);
        } else {
            self.pieces.extend([self.tail.split().freeze(), bytes]);
        }
    }

    pub async fn send(self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let size = self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len();
        let length = i32::try_from(size).map_err(io::Error::other)?.to_be_bytes();
        let pieces = [&length[..]].into_iter().chain(self.pieces.iter().map(|piece| &**piece)).chain([&*self.tail]);
        let mut slices: Vec<_> = pieces.map(IoSlice::new).collect();
        let mut unsent = &mut slices[..];
        while !unsent.is_empty() {
            match socket.write_vectored(unsent).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut unsent, sent),
            }
        }
        Ok(())
    }
}
