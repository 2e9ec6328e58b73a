//! Frames that are split, oversized or garbled.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiVersionsRequest, JoinGroupRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest,
};
use tokio::io::AsyncWriteExt;

use crate::client::{Server, frame, name, plain, values};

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
        ("oversized write", with(0, &[1, 0, 0, 1])),
        ("oversized lookup", with(0, &[0, 16, 0, 1, 0, 3])),
        ("listed but unserved version", with(6, &[0, 2])),
        ("newer version", with(6, &[0, 99])),
        ("false count", with(22, &[0, 0xff, 0xff, 0xff])),
        ("unserved API", frame(&JoinGroupRequest::default(), 5, 1)),
    ];
    for ((case, bad), count) in cases.into_iter().zip(1..) {
        let mut client = server.connect().await;
        client.socket.write_all(&[frame(&write, 9, 7), bad].concat()).await.unwrap();
        client.receive::<ProduceRequest>(7, 9).await;
        assert_eq!((client.next_frame().await, server.end("plain", 0)), (None, count), "{case}");
    }
}

#[tokio::test]
async fn garbled_requests_never_panic_or_disturb_another_client() {
    // The server's tasks run on this thread, and a panic in one would look like any other hang-up.
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let (thread, report) = (std::thread::current().id(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.fetch_or(std::thread::current().id() == thread, Ordering::Relaxed);
        report(panic);
    }));

    let server = Server::start().await;
    let mut bystander = server.connect().await;
    bystander.produce(&server.produce("plain", &[&plain(&["v"])]), 9).await;
    let offsets = ListOffsetsTopic::default().with_name(name("plain"));
    let offsets = offsets.with_partitions(vec![ListOffsetsPartition::default()]);
    let mut answered = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = match seed % 5 {
            0 => frame(&server.produce("plain", &[&plain(&["w"])]), rng.i16(3..=13), 1),
            // The unknown partition ends the wait, whatever becomes of the other fields.
            1 => frame(&server.fetch("plain", &[0; 5]).with_max_wait_ms(0), rng.i16(4..=18), 1),
            2 => frame(&ListOffsetsRequest::default().with_topics(vec![offsets.clone()]), rng.i16(1..=11), 1),
            3 => frame(&MetadataRequest::default().with_topics(Some(vec![Default::default()])), rng.i16(0..=13), 1),
            _ => frame(&ApiVersionsRequest::default(), rng.i16(0..=4), 1),
        };
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [rng.u8(..), 0, 1, 0x7f, 0x80, 0xff][rng.usize(..6)];
        }
        let mut client = server.connect().await;
        client.socket.write_all(&bytes).await.unwrap();
        client.socket.shutdown().await.unwrap();
        while client.next_frame().await.is_some() {
            answered += 1;
        }
        assert!(!PANICKED.load(Ordering::Relaxed), "seed {seed}");
    }
    assert!((500..2500).contains(&answered), "{answered} answers: the damage is too heavy or too light");
    let stored = values(&bystander.fetch(&server.fetch("plain", &[0]), 12).await[0]);
    assert!(stored[0] == "v" && stored[1..].iter().all(|value| value == "w"), "{stored:?}");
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
