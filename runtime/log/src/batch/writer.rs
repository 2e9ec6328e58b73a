//! Builds a batch record by record.

use acequia_sdk::Offset;

use super::{Compression, HEADER_BYTES, Header, varint};

/// Below this size a codec's framing and set-up cost more than they save.
const COMPRESS_MIN_BYTES: usize = 1024;

/// A batch that is not yet compressed and has no place in a partition.
#[derive(Clone, Debug)]
pub struct BatchWriter {
    /// Room for the header, then the records.
    bytes: Vec<u8>,
    record_count: i32,
    base_timestamp_ms: i64,
    max_timestamp_ms: i64,
}

impl Default for BatchWriter {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl BatchWriter {
    pub fn with_capacity(size_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + size_bytes);
        bytes.resize(HEADER_BYTES, 0);
        Self { bytes, record_count: 0, base_timestamp_ms: 0, max_timestamp_ms: i64::MIN }
    }

    pub fn push(&mut self, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp_ms, key, value, std::iter::empty());
    }

    #[inline]
    pub fn push_with_headers<'a>(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + Clone,
    ) {
        if self.is_empty() {
            self.base_timestamp_ms = timestamp_ms;
        }
        self.max_timestamp_ms = self.max_timestamp_ms.max(timestamp_ms);
        let deltas = [timestamp_ms.wrapping_sub(self.base_timestamp_ms), i64::from(self.record_count)];
        let (header_count, headers_size) = headers.clone().fold((0, 0), |(count, size), (name, value)| {
            (count + 1, size + varint::bytes_size(Some(name.as_bytes())) + varint::bytes_size(value))
        });
        let numbers_size = varint::size(deltas[0]) + varint::size(deltas[1]) + varint::size(header_count);
        let size = 1 + numbers_size + varint::bytes_size(key) + varint::bytes_size(value) + headers_size;

        let out = &mut self.bytes;
        varint::put(out, size as i64);
        out.push(0); // Records have no attributes.
        varint::put(out, deltas[0]);
        varint::put(out, deltas[1]);
        varint::put_bytes(out, key);
        varint::put_bytes(out, value);
        varint::put(out, header_count);
        for (name, value) in headers {
            varint::put_bytes(out, Some(name.as_bytes()));
            varint::put_bytes(out, value);
        }
        self.record_count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// Before compression.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Gives the finished batch, at base offset 0 and with no producer. It must hold a record.
    pub fn seal(self, compression: Compression) -> Vec<u8> {
        assert!(!self.is_empty(), "a new batch holds a record");
        let compression = if self.bytes.len() < COMPRESS_MIN_BYTES { Compression::None } else { compression };
        let mut batch = self.bytes;
        if compression != Compression::None {
            let mut compressed = Vec::with_capacity(batch.len() / 3);
            compressed.resize(HEADER_BYTES, 0);
            compression.compress(&batch[HEADER_BYTES..], &mut compressed);
            batch = compressed;
        }
        let header = Header {
            base_offset: Offset(0),
            size_bytes: batch.len(),
            leader_epoch: 0,
            compression,
            flags: 0,
            last_offset_delta: self.record_count - 1,
            base_timestamp_ms: self.base_timestamp_ms,
            max_timestamp_ms: self.max_timestamp_ms,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: self.record_count,
        };
        header.write(&mut batch);
        batch
    }
}
