//! Rebuilds a batch from some of its records, as compaction does.

use super::{Compression, HEADER_BYTES, Header, RecordBatch, StoredRecord, varint};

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
        // Some clients do not expect a codec's framing around no records.
        let compression = if kept.is_empty() { Compression::None } else { self.header.compression };
        compression.compress(&body, &mut batch);
        let header = Header {
            compression,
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

#[cfg(test)]
mod tests {
    use super::super::{BatchWriter, Compression, StoredRecord, batches};

    #[test]
    fn kept_records_are_unchanged_under_every_codec_with_and_without_a_horizon() {
        let fields = |record: &StoredRecord<'_>| {
            let headers: Vec<_> = record.headers.clone().collect();
            format!("{:?}", (record.offset, record.timestamp_ms, record.key, record.value, headers))
        };
        for (codec, horizon_ms) in
            Compression::ALL.into_iter().flat_map(|codec| [(codec, None), (codec, Some(1 << 50))])
        {
            let mut writer = BatchWriter::default();
            for number in 0..100_u8 {
                let value = (number % 3 > 0).then_some(b"some value".as_slice());
                writer.push_with_headers(1000 - i64::from(number), Some(&[number]), value, [("h", value)].into_iter());
            }
            let (sealed, mut scratch, mut new_scratch) = (writer.seal(codec), Vec::new(), Vec::new());
            let old = batches(&sealed).next().unwrap().unwrap();
            let kept: Vec<_> =
                old.records(&mut scratch, 1 << 20).unwrap().map(Result::unwrap).skip(5).step_by(7).collect();

            let rewritten = old.rewrite(&kept, horizon_ms);
            let new = batches(&rewritten).next().unwrap().unwrap();
            new.verify_checksum().unwrap();
            assert_eq!((new.header.compression, new.header.delete_horizon_ms()), (codec, horizon_ms));
            assert_eq!((new.header.next_offset(), new.header.max_timestamp_ms), (old.header.next_offset(), 995));
            let read = new.records(&mut new_scratch, 1 << 20).unwrap().map(|record| fields(&record.unwrap()));
            assert!(read.eq(kept.iter().map(fields)));
        }
    }
}
