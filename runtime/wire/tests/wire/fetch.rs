//! Fetch: every version, waiting, byte limits and errors.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchRequest;

use crate::client::{Server, plain, values};

#[tokio::test]
async fn every_version_gives_whole_batches_and_the_bounds() {
    let server = Server::start().await;
    let (mut client, large) = (server.connect().await, "x".repeat(300_000));
    client.produce(&server.produce("plain", &[&plain(&["a", "b"]), &plain(&[&large])]), 9).await;
    client.produce(&server.produce("plain", &[&plain(&["c"])]), 9).await;
    for version in 4..=18 {
        let fetched = client.fetch(&server.fetch("plain", &[1, 0, 0]), version).await;
        let got: Vec<_> = fetched.iter().map(values).collect();
        assert!(got == [vec!["a", "b", "c"], vec![&large], vec![]], "version {version}");
        for ((data, end), index) in fetched.iter().zip([3, 1, 0]).zip(0..) {
            assert_eq!((data.partition_index, data.error_code), (index, 0));
            assert_eq!((data.high_watermark, data.last_stable_offset), (end, end));
            assert_eq!(data.log_start_offset, if version >= 5 { 0 } else { -1 });
        }
    }
}

#[tokio::test]
async fn a_fetch_waits_for_its_minimum_or_its_time() {
    let server = Server::start().await;
    let (mut consumer, mut producer) = (server.connect().await, server.connect().await);
    for max_wait_ms in [0, 20] {
        let fetched = consumer.fetch(&server.fetch("plain", &[0]).with_max_wait_ms(max_wait_ms), 12).await;
        assert_eq!((fetched[0].error_code, values(&fetched[0]).len()), (0, 0));
    }

    let min_bytes = 3 * plain(&["a"]).len() as i32;
    let id = consumer.send(&server.fetch("plain", &[0, 0]).with_min_bytes(min_bytes), 12).await;
    for value in ["a", "b", "c"] {
        producer.produce(&server.produce("plain", &[&plain(&[value])]), 9).await;
    }
    let response = consumer.receive::<FetchRequest>(id, 12).await;
    assert_eq!(values(&response.responses[0].partitions[0]), ["a", "b", "c"]);
}

#[tokio::test]
async fn limits_hold_except_for_the_first_batch() {
    let server = Server::start().await;
    let (mut client, batch) = (server.connect().await, plain(&["v"]));
    for _ in 0..3 {
        client.produce(&server.produce("plain", &[&batch, &batch]), 9).await;
    }
    let size = batch.len() as i32;
    let cases = [
        ([0, 0], 0, 0, [1, 0]),
        ([0, 0], i32::MAX, 1, [1, 0]),
        ([3, 0], 1, 1, [0, 1]),
        ([0, 0], i32::MAX, 2 * size, [2, 2]),
        ([0, 0], 5 * size - 1, i32::MAX, [3, 1]),
    ];
    for (offsets, max_bytes, partition_max_bytes, expected) in cases {
        let mut request = server.fetch("plain", &offsets).with_max_bytes(max_bytes).with_min_bytes(i32::MAX);
        request.topics[0].partitions.iter_mut().for_each(|asked| asked.partition_max_bytes = partition_max_bytes);
        let counts: Vec<_> = client.fetch(&request, 12).await.iter().map(|data| values(data).len()).collect();
        assert_eq!(counts, expected, "within {max_bytes} and {partition_max_bytes} bytes");
    }
}

#[tokio::test]
async fn errors_are_per_partition_and_end_the_wait() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    let mut ahead = server.fetch("plain", &[0]);
    ahead.topics[0].partitions[0].current_leader_epoch = 1;
    let (out_of_range, unknown) = (OffsetOutOfRange.code(), UnknownTopicOrPartition.code());
    let cases = [
        (server.fetch("plain", &[0, 1, -1, 0]), 12, vec![0, out_of_range, out_of_range, unknown]),
        (server.fetch("missing", &[0]), 12, vec![unknown]),
        (server.fetch("missing", &[0]), 13, vec![UnknownTopicId.code()]),
        (ahead, 12, vec![UnknownLeaderEpoch.code()]),
    ];
    for (request, version, expected) in cases {
        let codes: Vec<_> = client.fetch(&request, version).await.iter().map(|data| data.error_code).collect();
        assert_eq!(codes, expected);
    }
}

#[tokio::test]
async fn sessions_are_declined() {
    let server = Server::start().await;
    let (mut client, request) = (server.connect().await, server.fetch("plain", &[0]).with_max_wait_ms(0));
    let offered = client.call(&request.clone().with_session_epoch(0), 12).await;
    assert_eq!((offered.error_code, offered.session_id, offered.responses.len()), (0, 0, 1));
    let continued = client.call(&request.with_session_id(7).with_session_epoch(1), 12).await;
    assert_eq!(continued.error_code, FetchSessionIdNotFound.code());
}
