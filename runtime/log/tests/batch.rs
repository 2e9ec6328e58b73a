//! Seeded property tests of the record batch codec, with `kafka-protocol`'s own codec as the second opinion.

use acequia_log::batch::{BadBatch, BatchWriter, Compression, HEADER_BYTES, Header, batches, set_base_offset};
use acequia_sdk::Offset;
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records::{self as theirs, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};

const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
struct Record {
    offset: i64,
    timestamp_ms: i64,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(String, Option<Bytes>)>,
}

/// The sizes lie around those at which a length takes another byte.
fn random_bytes(rng: &mut Rng, size_max: usize) -> Option<Bytes> {
    let size = rng.choice([0, 1, 63, 64, 65, 300, 8191, 8192, 70_000]).filter(|size| *size <= size_max)?;
    let alphabet = rng.choice([1, u8::MAX])?;
    (rng.u8(..5) > 0).then(|| (0..size).map(|_| rng.u8(..=alphabet)).collect())
}

/// No header name repeats, and times lie close together, because the other codec can carry no more.
fn random_records(rng: &mut Rng, size_max: usize) -> Vec<Record> {
    let count = rng.i64(1..12);
    let record = |offset| Record {
        offset,
        timestamp_ms: 1_800_000_000_000 + rng.i64(-100_000..100_000),
        key: random_bytes(rng, 300),
        value: random_bytes(rng, size_max),
        headers: (0..rng.u8(..3)).map(|index| (format!("ñ{index}"), random_bytes(rng, 65))).collect(),
    };
    (0..count).map(record).collect()
}

fn cases(count: u64, size_max: usize) -> impl Iterator<Item = (u64, Compression, Vec<Record>)> {
    let case = move |(seed, codec)| (seed, codec, random_records(&mut Rng::with_seed(seed), size_max));
    (0..count).zip(Compression::ALL.into_iter().cycle()).map(case)
}

fn encode(records: &[Record], codec: Compression) -> Vec<u8> {
    let mut writer = BatchWriter::default();
    for record in records {
        let headers = record.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
        writer.push_with_headers(record.timestamp_ms, record.key.as_deref(), record.value.as_deref(), headers);
    }
    writer.seal(codec)
}

fn decode(bytes: &[u8], max_bytes: usize) -> Result<Vec<Record>, BadBatch> {
    let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
    let mut records = Vec::new();
    for batch in batches(bytes) {
        let batch = batch?;
        batch.verify_checksum()?;
        for record in batch.records(&mut Vec::new(), max_bytes)? {
            let record = record?;
            let headers = record.headers.map(|(name, value)| (String::from_utf8_lossy(name).into(), copy(value)));
            let (key, value, headers) = (copy(record.key), copy(record.value), headers.collect());
            records.push(Record { offset: record.offset.0, timestamp_ms: record.timestamp_ms, key, value, headers });
        }
    }
    Ok(records)
}

fn from_theirs(record: theirs::Record) -> Record {
    let headers = record.headers.into_iter().map(|(name, value)| (name.to_string(), value)).collect();
    Record { offset: record.offset, timestamp_ms: record.timestamp, key: record.key, value: record.value, headers }
}

fn to_theirs(record: Record) -> theirs::Record {
    theirs::Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: 3,
        producer_id: 7,
        producer_epoch: 2,
        timestamp_type: theirs::TimestampType::Creation,
        offset: record.offset,
        sequence: 100 + record.offset as i32,
        timestamp: record.timestamp_ms,
        key: record.key,
        value: record.value,
        headers: record.headers.into_iter().map(|(name, value)| (name.into(), value)).collect(),
    }
}

#[test]
fn records_survive_each_codec() {
    for (seed, codec, mut records) in cases(100, usize::MAX) {
        records[0].headers.extend([("again".into(), None), ("again".into(), Some(Bytes::new()))]);
        records[0].timestamp_ms = [-1, 0, i64::MIN, i64::MAX][seed as usize % 4];
        let bytes = encode(&records, codec);
        assert!(decode(&bytes, MAX_BYTES).unwrap() == records, "seed {seed}");
        let header = Header::parse(&bytes).unwrap();
        assert_eq!(Some(header.max_timestamp_ms), records.iter().map(|record| record.timestamp_ms).max());
        assert_eq!((header.size_bytes, header.next_offset()), (bytes.len(), Offset(records.len() as i64)));
    }
}

#[test]
fn placed_batches_keep_their_checksums_and_read_as_one_run() {
    let (mut log, mut expected) = (Vec::new(), Vec::new());
    for (_, codec, records) in cases(20, 300) {
        let (mut bytes, base) = (encode(&records, codec), (1 << 40) + expected.len() as i64);
        set_base_offset(&mut bytes, Offset(base));
        log.extend(bytes);
        expected.extend(records.into_iter().map(|record| Record { offset: base + record.offset, ..record }));
    }
    assert_eq!(decode(&log, MAX_BYTES).unwrap(), expected);
}

#[test]
fn the_other_codec_reads_what_we_write() {
    for (seed, codec, records) in cases(100, usize::MAX) {
        let set = RecordBatchDecoder::decode(&mut Bytes::from(encode(&records, codec))).unwrap();
        assert!(set.records.into_iter().map(from_theirs).eq(records), "seed {seed}, {codec:?}");
    }
}

#[test]
fn we_read_what_the_other_codec_writes() {
    use theirs::Compression::{Gzip, Lz4, None, Snappy, Zstd};
    for (seed, codec, records) in cases(100, usize::MAX) {
        let options = RecordEncodeOptions { version: 2, compression: [None, Gzip, Snappy, Lz4, Zstd][codec as usize] };
        let (mut bytes, converted) = (Vec::new(), Vec::from_iter(records.iter().cloned().map(to_theirs)));
        RecordBatchEncoder::encode(&mut bytes, &converted, &options).unwrap();
        assert!(decode(&bytes, MAX_BYTES).unwrap() == records, "seed {seed}, {codec:?}");
        let Header { compression, leader_epoch, producer_id, producer_epoch, base_sequence, .. } =
            Header::parse(&bytes).unwrap();
        assert_eq!((compression, leader_epoch, producer_id, producer_epoch, base_sequence), (codec, 3, 7, 2, 100));
    }
}

#[test]
fn a_cut_or_a_changed_bit_is_noticed() {
    // The base offset and the leader epoch are the broker's to set, and lie outside the checksum.
    let is_protected = |at: &usize| (8..12).contains(at) || *at >= 16;
    for (seed, codec, records) in cases(20, 300) {
        let bytes = encode(&records, codec);
        for at in (1..bytes.len()).filter(is_protected) {
            assert_eq!(decode(&bytes[..at], MAX_BYTES), Err(BadBatch::Truncated), "seed {seed}, cut at {at}");
            let mut changed = bytes.clone();
            changed[at] ^= 1 << (at % 8);
            assert!(decode(&changed, MAX_BYTES).is_err(), "seed {seed}, changed at {at}");
        }
    }
}

#[test]
fn damage_under_a_right_checksum_never_panics_or_changes_the_count() {
    damage_batches(100);
}

#[test]
#[ignore = "long: half a million batches"]
fn much_damage_under_a_right_checksum_never_panics_or_changes_the_count() {
    damage_batches(5000);
}

fn damage_batches(count: u64) {
    let mut refused = 0;
    for (seed, codec, records) in cases(count, 300) {
        let (bytes, mut rng) = (encode(&records, codec), Rng::with_seed(seed));
        for _ in 0..100 {
            let mut damaged = bytes.clone();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..damaged.len());
                let run = [rng.u8(..), 0, 0x7f, 0x80, 0xff][rng.usize(..5)];
                damaged[at..].iter_mut().take(rng.usize(1..12)).for_each(|byte| *byte = run);
            }
            let Ok(header) = Header::parse(&damaged) else { continue };
            header.write(&mut damaged);
            match decode(&damaged, MAX_BYTES) {
                Ok(records) => assert_eq!(records.len(), header.record_count as usize, "seed {seed}"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 1000, "only {refused} damaged batches reached the record parser's checks");
}

#[test]
fn a_bomb_is_refused_without_being_unpacked() {
    let value = Some(Bytes::from(vec![0; 8 * MAX_BYTES]));
    let records = [Record { offset: 0, timestamp_ms: 0, key: None, value, headers: Vec::new() }];
    let size_bytes = encode(&records, Compression::None).len() - HEADER_BYTES;
    for codec in Compression::ALL.into_iter().filter(|codec| *codec != Compression::None) {
        let (bytes, mut scratch) = (encode(&records, codec), Vec::new());
        let refusal = batches(&bytes).next().unwrap().unwrap().records(&mut scratch, MAX_BYTES).err();
        assert_eq!(refusal, Some(BadBatch::TooLarge { max_bytes: MAX_BYTES }), "{codec:?}");
        assert!(scratch.capacity() <= 3 * MAX_BYTES, "{codec:?} took {} bytes", scratch.capacity());
        assert!(decode(&bytes, size_bytes).is_ok() && decode(&bytes, size_bytes - 1).is_err(), "{codec:?}");
    }
}
