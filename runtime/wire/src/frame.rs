//! Requests and replies as they travel: a length, a header and a body.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use crate::api::Api;
pub(crate) use crate::hangup::Hangup;

/// Below this size, copying bytes costs less than one more piece in a vectored write.
const SHARE_MIN_BYTES: usize = 4 << 10;
/// A fetch from 25,000 partitions has about 200,000.
const FIELDS_MAX: usize = 250_000;
/// The largest commit has about 70,000 offsets, of five fields each.
const COMMIT_FIELDS_MAX: usize = 500_000;

pub(crate) struct Request {
    pub api: &'static Api,
    pub version: i16,
    pub client_id: StrBytes,
    correlation_id: i32,
    body: Bytes,
}

impl Request {
    pub fn parse(api: &'static Api, version: i16, frame: Bytes) -> Result<Self, Hangup> {
        let header = Metered::decode::<RequestHeader>(frame, api.key.request_header_version(version), FIELDS_MAX);
        let (header, body) = header.map_err(|error| Hangup::Malformed(api.key, error))?;
        // A copy, because a slice would keep the whole frame in memory until the reply.
        let client_id = header.client_id.map(|id| id.to_string().into()).unwrap_or_default();
        Ok(Self { api, version, client_id, correlation_id: header.correlation_id, body })
    }

    /// The message shares the frame's bytes.
    pub fn decode<M: Decodable>(&mut self) -> Result<M, Hangup> {
        let is_commit = matches!(self.api.key, ApiKey::OffsetCommit | ApiKey::TxnOffsetCommit);
        let fields_max = if is_commit { COMMIT_FIELDS_MAX } else { FIELDS_MAX };
        self.decode_with(|body, version| Metered::decode(body, version, fields_max).map(|(message, _)| message))
    }

    pub fn decode_with<M, E: ToString>(
        &mut self,
        decode: impl FnOnce(Bytes, i16) -> Result<M, E>,
    ) -> Result<M, Hangup> {
        if !self.api.versions.contains(&self.version) {
            return Err(Hangup::Version(self.api.key, self.version));
        }
        let body = std::mem::take(&mut self.body);
        decode(body, self.version).map_err(|error| Hangup::Malformed(self.api.key, error.to_string()))
    }

    /// A reply that has its header, and lacks its body.
    pub fn begin_reply(&self) -> Reply {
        let mut reply = Reply { key: Some(self.api.key), tail: BytesMut::with_capacity(256), ..Reply::default() };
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

/// Bytes that end early once too many fields are read. A field of one byte can take a hundred in memory.
struct Metered {
    bytes: Bytes,
    fields: usize,
    fields_max: usize,
}

impl Metered {
    /// Gives the message and what follows it.
    fn decode<M: Decodable>(bytes: Bytes, version: i16, fields_max: usize) -> Result<(M, Bytes), String> {
        let mut input = Self { bytes, fields: 0, fields_max };
        match M::decode(&mut input, version) {
            _ if input.fields > fields_max => Err(format!("it has over {fields_max} fields; send smaller requests")),
            decoded => decoded.map(|message| (message, input.bytes)).map_err(|error| error.to_string()),
        }
    }
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        if self.fields > self.fields_max { 0 } else { self.bytes.len() }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.fields += 1;
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

/// A reply in pieces, so that record batches go from the broker's buffers to the socket.
#[derive(Default)]
pub(crate) struct Reply {
    pieces: Vec<Bytes>,
    /// What comes after the pieces.
    pub tail: BytesMut,
    key: Option<ApiKey>,
    /// A stored text can be too long for an old version, for example.
    failure: Option<String>,
}

impl Reply {
    pub fn encode(&mut self, message: &impl Encodable, version: i16) {
        if let Err(error) = message.encode(&mut self.tail, version) {
            self.failure = Some(error.to_string());
        }
    }

    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < SHARE_MIN_BYTES {
            self.tail.put(bytes);
        } else {
            self.pieces.extend([self.tail.split().freeze(), bytes]);
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &**piece).chain([&*self.tail]).filter(|piece| !piece.is_empty())
    }

    /// Appends another reply after its length, so that both leave in one write.
    pub fn append_frame(&mut self, reply: Self) -> Result<(), Hangup> {
        let size = i32::try_from(reply.pieces().map(<[u8]>::len).sum::<usize>()).map_err(std::io::Error::other)?;
        if let Some((key, failure)) = reply.key.zip(reply.failure) {
            return Err(Hangup::Unanswerable(key, failure));
        }
        self.tail.put_i32(size);
        reply.pieces.into_iter().chain([reply.tail.freeze()]).for_each(|piece| self.share(piece));
        Ok(())
    }
}
