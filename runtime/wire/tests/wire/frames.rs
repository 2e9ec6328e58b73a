//! Frames that are split, oversized or malformed.

use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest, VoteRequest};
use tokio::io::AsyncWriteExt;

use crate::client::{Server, frame, plain};

#[tokio::test]
async fn a_request_may_arrive_byte_by_byte() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    for byte in frame(&server.produce("plain", &[&plain(&["v"])]), 9, 77) {
        client.socket.write_all(&[byte]).await.unwrap();
        tokio::task::yield_now().await;
    }
    client.receive::<ProduceRequest>(77, 9).await;
    assert_eq!(server.end("plain", 0), 1);
}

#[tokio::test]
async fn a_bad_frame_closes_its_connection_after_the_replies_before_it() {
    let server = Server::start().await;
    let write = server.produce("plain", &[&plain(&["v"])]);
    let with = |at: usize, bytes: &[u8]| {
        let mut frame = frame(&write, 3, 1);
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let cases = [
        ("not Kafka", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("empty", with(0, &[0; 4])),
        ("negative length", with(0, &[0xff; 4])),
        ("oversized write", with(0, &((100_u32 << 20) + 1).to_be_bytes())),
        ("oversized lookup", with(0, &[0, 16, 0, 1, 0, 3])),
        ("listed but unserved version", with(6, &[0, 2])),
        ("newer version", with(6, &[0, 99])),
        ("false count", with(22, &[0, 0xff, 0xff, 0xff])),
        ("unserved API", frame(&VoteRequest::default(), 0, 1)),
    ];
    for ((case, bad), count) in cases.into_iter().zip(1..) {
        let mut client = server.connect().await;
        client.socket.write_all(&[frame(&write, 9, 7), bad].concat()).await.unwrap();
        client.receive::<ProduceRequest>(7, 9).await;
        assert_eq!((client.next_frame().await, server.end("plain", 0)), (None, count), "{case}");
    }
}

#[tokio::test]
async fn stopping_closes_a_waiting_connection() {
    let server = Server::start().await;
    let mut client = server.connect().await;
    client.call(&ApiVersionsRequest::default(), 3).await;
    client.send(&server.fetch("plain", &[0]), 12).await;
    server.stop.cancel();
    assert_eq!(client.next_frame().await, None);
}
