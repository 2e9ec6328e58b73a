//! Rebuilds a batch from some of its records, as compaction does.

use super::{HEADER_BYTES, Header, RecordBatch, StoredRecord, varint};

/// The base timestamp is the time after which the batch's tombstones may be removed.
const DELETE_HORIZON: i16 = 1 << 6;

impl Header {
    /// When compaction may remove the batch's tombstones, if it has met them before.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        self.has(DELETE_HORIZON).then_some(self.base_timestamp_ms)
    }
}

impl RecordBatch<'_> {
    /// Gives this batch with only `kept`, which must be its own records, in order. They keep their offsets and
    /// times, and the batch keeps its range of offsets, its producer and its codec.
    pub fn rewrite(&self, kept: &[StoredRecord<'_>], delete_horizon_ms: Option<i64>) -> Vec<u8> {
        let times = || kept.iter().map(|record| record.timestamp_ms);
        let base_timestamp_ms = delete_horizon_ms.or(times().next()).unwrap_or(self.header.base_timestamp_ms);
        let mut body = Vec::new();
        for record in kept {
            let checked = "the record was checked when it was read";
            let fields = varint::take_bytes(&mut { record.encoded }).ok().flatten().expect(checked);
            let (attributes, mut rest) = fields.split_first().expect(checked);
            varint::take(&mut rest).expect(checked);
            let delta = record.timestamp_ms.wrapping_sub(base_timestamp_ms);
            varint::put(&mut body, (1 + varint::size(delta) + rest.len()) as i64);
            body.push(*attributes);
            varint::put(&mut body, delta);
            body.extend_from_slice(rest);
        }
        let mut batch = vec![0; HEADER_BYTES];
        self.header.compression.compress(&body, &mut batch);
        let header = Header {
            flags: self.header.flags & !DELETE_HORIZON | delete_horizon_ms.map_or(0, |_| DELETE_HORIZON),
            base_timestamp_ms,
            max_timestamp_ms: times().max().unwrap_or(self.header.max_timestamp_ms),
            record_count: kept.len() as i32,
            ..self.header
        };
        header.write(&mut batch);
        batch
    }
}
