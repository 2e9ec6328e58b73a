//! Produce: every version, the order of pipelined writes, and what is refused.

use acequia_broker::NewTopic;
use acequia_log::batch::{BatchWriter, Compression, HEADER_BYTES, Header};
use acequia_sdk::Offset;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use crate::client::{Server, batch, plain, values};

fn altered(mut batch: Vec<u8>, alter: impl FnOnce(&mut Header, &mut [u8])) -> Vec<u8> {
    let mut header = Header::parse(&batch).unwrap();
    alter(&mut header, &mut batch[HEADER_BYTES..]);
    header.write(&mut batch);
    batch
}

#[tokio::test]
async fn every_version_stores_every_codec() {
    let server = Server::start().await;
    let (mut client, mut sent) = (server.connect().await, Vec::new());
    for (version, codec) in (3..=13).zip(Compression::ALL.into_iter().cycle()) {
        let value = format!("version {version} ").repeat(200);
        let mut request = server.produce("plain", &[&batch(&[&value], codec)]);
        if version >= 9 {
            request.topic_data[0].partition_data[0].unknown_tagged_fields.insert(300, "from a newer client".into());
        }
        let answer = client.produce(&request, version).await.remove(0);
        assert_eq!((answer.error_code, answer.base_offset), (0, sent.len() as i64), "version {version}");
        sent.push(value);
    }
    assert_eq!(values(&client.fetch(&server.fetch("plain", &[0]), 18).await[0]), sent);
}

#[tokio::test]
async fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let sent: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let mut awaited = Vec::new();
    for (value, offset) in sent.iter().zip(0..) {
        let acks = [0, 1, -1][offset as usize % 3];
        let id = client.send(&server.produce("plain", &[&plain(&[value])]).with_acks(acks), 9).await;
        awaited.extend((acks != 0).then_some((id, offset)));
    }
    let fetch = client.send(&server.fetch("plain", &[0]), 12).await;
    client.send(&server.produce("plain", &[&plain(&["after the fetch"])]), 9).await;
    for (id, offset) in awaited {
        let response = client.receive::<ProduceRequest>(id, 9).await;
        assert_eq!(response.responses[0].partition_responses[0].base_offset, offset);
    }
    assert_eq!(values(&client.receive::<FetchRequest>(fetch, 12).await.responses[0].partitions[0]), sent);
}

#[tokio::test]
async fn a_bad_batch_is_refused_and_its_neighbour_is_stored() {
    let server = Server::start().await;
    let (mut client, good) = (server.connect().await, plain(&["a", "b"]));
    let with = |alter: fn(&mut Header, &mut [u8])| altered(good.clone(), alter);
    let with_byte = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    let cases = [
        ("empty", Vec::new(), InvalidRecord),
        ("two batches", good.repeat(2), InvalidRecord),
        ("cut short", good[..good.len() - 1].to_vec(), CorruptMessage),
        ("checksum", with_byte(good.len() - 2, b'!'), CorruptMessage),
        ("old format", with_byte(16, 1), InvalidRecord),
        ("no sequence", with(|header, _| header.producer_id = 5), InvalidRecord),
        ("transactional", with(|header, _| header.flags = Header::TRANSACTIONAL), TransactionalIdAuthorizationFailed),
        ("control", with(|header, _| header.flags = Header::CONTROL), InvalidRecord),
        ("append time", with(|header, _| header.flags = Header::LOG_APPEND_TIME), InvalidTimestamp),
        ("future", with(|header, _| header.base_timestamp_ms = 1 << 50), InvalidTimestamp),
        ("base offset", with(|header, _| header.base_offset = Offset(1)), InvalidRecord),
        ("last offset", with(|header, _| header.last_offset_delta = 5), InvalidRecord),
        ("count", with(|header, _| (header.record_count, header.last_offset_delta) = (3, 2)), InvalidRecord),
        ("repeated offset", with(|_, records| records[3] = 2), InvalidRecord),
        ("false codec", with(|header, _| header.compression = Compression::Gzip), InvalidRecord),
        ("bomb", batch(&[&"\0".repeat(101 << 20)], Compression::Zstd), MessageTooLarge),
    ];
    for ((case, bad, expected), round) in cases.into_iter().zip(0..) {
        let answers = client.produce(&server.produce("plain", &[&bad, &good]), 9).await;
        assert_eq!((answers[0].error_code, answers[0].base_offset), (expected.code(), -1), "{case}");
        assert!(answers[0].error_message.is_some(), "{case}");
        assert_eq!((answers[1].error_code, answers[1].base_offset), (0, 2 * round), "{case}");
    }
    assert_eq!(server.end("plain", 0), 0);
}

#[tokio::test]
async fn a_write_to_the_wrong_place_or_in_the_wrong_way_is_refused() {
    let server = Server::start().await;
    let (mut client, keyless) = (server.connect().await, plain(&["v"]));
    let (large, zstd) = ("\0".repeat(51 << 20), Compression::Zstd);
    let cases = [
        (server.produce("missing", &[&keyless]), 12, UnknownTopicOrPartition),
        (server.produce("missing", &[&keyless]), 13, UnknownTopicId),
        (server.produce("plain", &[&keyless[..]; 4]), 9, UnknownTopicOrPartition),
        (server.produce("protected", &[&keyless]), 12, InvalidTopicException),
        (server.produce("protected", &[&keyless]), 13, InvalidTopicException),
        (server.produce("compacted", &[&keyless]), 9, InvalidRecord),
        (server.produce("plain", &[&keyless]).with_acks(2), 9, InvalidRequiredAcks),
        (server.produce("plain", &[&batch(&[&large[..2000]], zstd)]), 6, UnsupportedCompressionType),
        (server.produce("plain", &[&batch(&[&large], zstd)[..]; 2]), 9, MessageTooLarge),
    ];
    for (request, version, expected) in cases {
        assert_eq!(client.produce(&request, version).await.pop().unwrap().error_code, expected.code(), "{expected}");
    }
    assert!(server.broker.topic("missing").is_none());
    assert_eq!((server.end("protected", 0), server.end("compacted", 0)), (0, 0));

    let mut tombstone = BatchWriter::default();
    tombstone.push(0, Some(b"key"), None);
    assert_eq!(client.produce(&server.produce("compacted", &[&tombstone.seal(zstd)]), 9).await[0].error_code, 0);
}

#[tokio::test]
async fn the_broker_sets_the_epoch_and_the_highest_timestamp() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let sent = altered(plain(&["a", "b", "c"]), |header, _| (header.leader_epoch, header.max_timestamp_ms) = (-1, -1));
    client.produce(&server.produce("plain", &[&sent]), 9).await;
    let stored = client.fetch(&server.fetch("plain", &[0]), 12).await.remove(0).records.unwrap();
    assert_eq!(stored, plain(&["a", "b", "c"]));
}

#[tokio::test]
async fn a_failed_write_without_acks_closes_the_connection() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    client.send(&server.produce("missing", &[&plain(&["v"])]).with_acks(0), 9).await;
    assert_eq!(client.next_frame().await, None);
}

#[tokio::test]
async fn a_topics_configs_bound_stamp_and_recompress_its_batches() {
    let server = Server::start().await;
    let (mut client, mut admin) = (server.connect().await, server.broker.admin(&[]).await);
    let topics = [
        ("small", vec![("max.message.bytes", "100"), ("min.insync.replicas", "2")]),
        ("recent", vec![("message.timestamp.before.max.ms", "60000")]),
        ("stamped", vec![("message.timestamp.type", "LogAppendTime"), ("compression.type", "gzip")]),
    ];
    for (name, configs) in topics {
        admin.create_topic(NewTopic { name, partitions: 2, configs }).unwrap();
    }
    admin.commit().await.unwrap();

    let long = "long".repeat(1000);
    let small = client.produce(&server.produce("small", &[&plain(&["v"]), &plain(&[&long])]), 9).await;
    assert_eq!((small[0].error_code, small[0].log_append_time_ms), (0, -1));
    assert_eq!(small[1].error_code, MessageTooLarge.code());
    let old = client.produce(&server.produce("recent", &[&plain(&["v"])]), 9).await.remove(0);
    assert_eq!((old.error_code, old.record_errors[0].batch_index), (InvalidTimestamp.code(), 0));

    let sent = [plain(&[&long]), batch(&[&long], Compression::Lz4)];
    let answers = client.produce(&server.produce("stamped", &[&sent[0], &sent[1]]), 9).await;
    for (answer, data) in answers.iter().zip(client.fetch(&server.fetch("stamped", &[0, 0]), 12).await) {
        let header = Header::parse(data.records.as_ref().unwrap()).unwrap();
        assert!(header.has(Header::LOG_APPEND_TIME) && header.max_timestamp_ms > 0);
        assert_eq!((header.compression, header.max_timestamp_ms), (Compression::Gzip, answer.log_append_time_ms));
        assert_eq!(values(&data), [long.as_str()]);
    }
}

#[tokio::test]
async fn a_record_of_almost_100_mib_is_stored_and_fetched() {
    let server = Server::start().await;
    let (mut client, mut admin) = (server.connect().await, server.broker.admin(&[]).await);
    let configs = vec![("max.message.bytes", "104857600")];
    admin.create_topic(NewTopic { name: "large", partitions: 1, configs }).unwrap();
    admin.commit().await.unwrap();
    let sent = plain(&[&"v".repeat(99 << 20)]);
    assert_eq!(client.produce(&server.produce("large", &[&sent]), 9).await[0].error_code, 0);
    assert!(client.fetch(&server.fetch("large", &[0]), 12).await.remove(0).records.unwrap() == sent);
}
