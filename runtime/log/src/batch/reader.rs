//! Reads batches and their records in place. The bytes may come from anyone, so every length is checked.

use acequia_sdk::Offset;

use super::header::matches_checksum;
use super::{BadBatch, Compression, HEADER_BYTES, Header, varint};

/// Splits bytes into the batches that follow one another in them. It ends after the first error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<RecordBatch<'_>, BadBatch>> {
    std::iter::from_fn(move || {
        let input = Some(std::mem::take(&mut bytes)).filter(|input| !input.is_empty())?;
        Some(Header::parse(input).and_then(|header| {
            let (batch, rest) = input.split_at_checked(header.size_bytes).ok_or(BadBatch::Truncated)?;
            bytes = rest;
            Ok(RecordBatch { header, bytes: batch })
        }))
    })
}

#[derive(Clone, Copy, Debug)]
pub struct RecordBatch<'a> {
    pub header: Header,
    /// The whole batch, header included.
    pub bytes: &'a [u8],
}

impl<'a> RecordBatch<'a> {
    pub fn verify_checksum(&self) -> Result<(), BadBatch> {
        if matches_checksum(self.bytes) { Ok(()) } else { Err(BadBatch::Checksum) }
    }

    /// Gives the records. A compressed batch is unpacked into `scratch`, up to `max_bytes`.
    pub fn records(&self, scratch: &'a mut Vec<u8>, max_bytes: usize) -> Result<Records<'a>, BadBatch> {
        let mut body = &self.bytes[HEADER_BYTES..];
        if self.header.compression != Compression::None {
            self.header.compression.decompress(body, scratch, max_bytes)?;
            body = scratch;
        }
        Ok(Records { header: self.header, body, remaining: self.header.record_count })
    }
}

#[derive(Clone, Debug)]
pub struct StoredRecord<'a> {
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
    /// The record as its batch holds it, length included, for copying into a batch with the same bases.
    pub encoded: &'a [u8],
}

/// The records of one batch. It ends after the first error, and a wrong record count is one.
pub struct Records<'a> {
    header: Header,
    body: &'a [u8],
    remaining: i32,
}

impl<'a> Records<'a> {
    #[inline]
    fn read(&mut self) -> Result<StoredRecord<'a>, BadBatch> {
        if self.remaining == 0 || self.body.is_empty() {
            return Err(BadBatch::Malformed("it holds another number of records than it says"));
        }
        self.remaining -= 1;
        let from = self.body;
        let fields = varint::take_bytes(&mut self.body)?.and_then(|record| record.get(1..));
        let mut fields = fields.ok_or(BadBatch::Malformed("a record is empty"))?;
        let created_ms = self.header.base_timestamp_ms.wrapping_add(varint::take(&mut fields)?);
        Ok(StoredRecord {
            offset: Offset(self.header.base_offset.0.wrapping_add(varint::take(&mut fields)?)),
            timestamp_ms: if self.header.has(Header::LOG_APPEND_TIME) {
                self.header.max_timestamp_ms
            } else {
                created_ms
            },
            key: varint::take_bytes(&mut fields)?,
            value: varint::take_bytes(&mut fields)?,
            headers: RecordHeaders::check(fields)?,
            encoded: &from[..from.len() - self.body.len()],
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<StoredRecord<'a>, BadBatch>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 && self.body.is_empty() {
            return None;
        }
        Some(self.read().inspect_err(|_| (self.remaining, self.body) = (0, &[])))
    }
}

/// A record's headers, already checked. A name may repeat, and is UTF-8 only by convention.
#[derive(Clone, Debug)]
pub struct RecordHeaders<'a>(&'a [u8]);

impl<'a> RecordHeaders<'a> {
    #[inline]
    fn check(mut input: &'a [u8]) -> Result<Self, BadBatch> {
        let count = varint::take(&mut input)?;
        let headers = Self(input);
        for _ in 0..count {
            varint::take_bytes(&mut input)?.ok_or(BadBatch::Malformed("a header has no name"))?;
            varint::take_bytes(&mut input)?;
        }
        if count < 0 || !input.is_empty() {
            return Err(BadBatch::Malformed("a record's headers do not end where the record does"));
        }
        Ok(headers)
    }
}

impl<'a> Iterator for RecordHeaders<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((varint::take_bytes(&mut self.0).ok()??, varint::take_bytes(&mut self.0).ok()?))
    }
}
