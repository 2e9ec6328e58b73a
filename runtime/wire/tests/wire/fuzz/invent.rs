//! Makes up a well-formed request of any API, by letting its decoder read values that are invented as it asks.

use std::ops::Range;

use acequia_log::batch::Compression;
use bytes::{Buf, Bytes, TryGetError};
use fastrand::Rng;
use kafka_protocol::protocol::Request;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use uuid::Uuid;

use crate::client::batch;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "plain", "plain", "plain", "plain", "g", "g", "g", "compacted", "protected", "__consumer_offsets", "consumer", "",
    "1", "-1", "0", "9223372036854775807", "..", "é\0\n", "retention.ms", "segment.bytes", "cleanup.policy", "compact",
    "Empty", "(", "PLAIN",
];

pub fn request<R: Request>(rng: &mut Rng, version: i16, topic_id: Uuid) -> R {
    let mut inventor = Inventor { rng, topic_id, has_records: R::KEY == 0 };
    let mut attempts = (0..100_000).filter_map(|_| R::decode(&mut inventor, version).ok());
    attempts.find(|request| request.encode(&mut Vec::new(), version).is_ok()).expect("some attempt is well-formed")
}

struct Inventor<'a> {
    rng: &'a mut Rng,
    topic_id: Uuid,
    has_records: bool,
}

impl Inventor<'_> {
    /// Mostly small, because it may be a count.
    fn number(&mut self, min: i64, max: i64) -> i64 {
        let choices = [0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 3, -1, -1, -2, 10_000, min, max];
        choices[self.rng.usize(..choices.len())]
    }
}

impl Buf for Inventor<'_> {
    /// The decoder refuses counts above this.
    fn remaining(&self) -> usize {
        16
    }

    fn chunk(&self) -> &[u8] {
        &[0; 16]
    }

    fn advance(&mut self, _: usize) {}

    /// A flag, a count of tagged fields, or one more than a length.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        Ok([0, 0, 1, 2, 2, 2, 2, 3][self.rng.usize(..8)])
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        Ok([0, 1, 2, 2, 3, 4, 8, 16, 32, -1][self.rng.usize(..10)])
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        Ok(self.number(i16::MIN.into(), i16::MAX.into()) as i16)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        Ok(self.number(i32::MIN.into(), i32::MAX.into()) as i32)
    }

    fn try_get_i64(&mut self) -> Result<i64, TryGetError> {
        Ok(self.number(i64::MIN, i64::MAX))
    }

    fn try_copy_to_slice(&mut self, out: &mut [u8]) -> Result<(), TryGetError> {
        if out.len() == 16 && self.rng.bool() {
            out.copy_from_slice(self.topic_id.as_bytes());
        }
        Ok(())
    }
}

impl ByteBuf for Inventor<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.get_bytes(range.len())
    }

    /// The size need not be the one asked for, since the request is encoded afresh.
    fn get_bytes(&mut self, _: usize) -> Bytes {
        match self.rng.u8(..40) {
            0 => vec![b'x'; i16::MAX as usize].into(),
            1..20 if self.has_records => batch(&["a", "b"], self.rng.choice(Compression::ALL).unwrap()).into(),
            _ => WORDS[self.rng.usize(..WORDS.len())].into(),
        }
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        Ok(self.get_bytes(size))
    }
}
