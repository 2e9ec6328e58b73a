//! A frame: one group of commits as the journal holds it.

use acequia_log::batch::{self, Header};
use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

use crate::op::Op;

pub(super) const HEADER_BYTES: usize = 28;
const FIELDS_BYTES: usize = 24;

/// A header with an empty body is an end mark. One follows each frame until the next frame overwrites it.
#[derive(Clone, Copy)]
pub(super) struct FrameHeader {
    pub sequence: u64,
    pub body_bytes: u32,
    pub body_checksum: u32,
}

impl FrameHeader {
    pub fn of(sequence: u64, body: &[&[u8]]) -> Self {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        body.iter().for_each(|piece| digest.update(piece));
        let body_bytes = digest.get_amount().try_into().expect("the commit limit keeps a frame under 4 GiB");
        Self { sequence, body_bytes, body_checksum: digest.finalize() as u32 }
    }

    pub fn encode(&self, salt: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = bytes.as_mut_slice();
        out.put_u64(salt);
        out.put_u64(self.sequence);
        out.put_u32(self.body_bytes);
        out.put_u32(self.body_checksum);
        let checksum = crc_fast::crc32_iscsi(&bytes[..FIELDS_BYTES]);
        bytes[FIELDS_BYTES..].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], salt: u64) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        let mut input = &bytes[size_of_val(&salt)..];
        let header = Self { sequence: input.get_u64(), body_bytes: input.get_u32(), body_checksum: input.get_u32() };
        (header.encode(salt) == *bytes).then_some(header)
    }
}

/// Lays out a body without copying its batches, and hands the pieces to `write`.
pub(super) fn with_body<T>(now_ms: i64, ops: &[&Op], write: impl FnOnce(&[&[u8]]) -> T) -> T {
    let mut encoded = now_ms.to_be_bytes().to_vec();
    let mut ends = Vec::with_capacity(ops.len());
    for op in ops {
        encoded = postcard::to_extend(op, encoded).expect("an op serialises");
        ends.push(encoded.len());
    }
    let mut pieces = Vec::with_capacity(2 * ops.len());
    let mut start = 0;
    for (op, end) in ops.iter().zip(ends) {
        pieces.extend([&encoded[start..end], op.journaled_batch()]);
        start = end;
    }
    write(&pieces)
}

/// Gives a body's time and its ops.
pub(super) fn decode_body(mut body: &[u8]) -> Option<(i64, Vec<Op>)> {
    let now_ms = body.try_get_i64().ok()?;
    let mut ops = Vec::new();
    while !body.is_empty() {
        let mut op;
        (op, body) = postcard::take_from_bytes(body).ok()?;
        if let Op::Append { batch, is_synced, .. } = &mut op {
            let size_bytes = Header::parse(body).ok()?.size_bytes;
            *batch = body.split_off(..if *is_synced { batch::HEADER_BYTES } else { size_bytes })?.to_vec();
        }
        ops.push(op);
    }
    Some((now_ms, ops))
}
