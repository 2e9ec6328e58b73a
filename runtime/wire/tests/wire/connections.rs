//! Clients that idle, stall, leave or crowd in.

use std::time::Duration;

use acequia_wire::Options;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, MetadataRequest, ProduceRequest};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::client::{Client, Server, frame, name, plain, values};

/// Connects until the listener has room for one more.
async fn admitted(server: &Server) -> Client {
    let attempts = async {
        loop {
            let mut client = server.connect().await;
            client.socket.write_all(&frame(&ApiVersionsRequest::default(), 0, 1)).await.ok();
            if client.next_frame().await.is_some() {
                return client;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(25), attempts).await.expect("the other connection is closed")
}

/// Stores about 4 MB, and gives a fetch of all of it.
async fn backlog(server: &Server, client: &mut Client) -> FetchRequest {
    let write = server.produce("plain", &[&plain(&[&"v".repeat(1_000_000)])]);
    for _ in 0..4 {
        assert_eq!(client.produce(&write, 9).await[0].error_code, 0);
    }
    let mut fetch = server.fetch("plain", &[0]);
    fetch.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    fetch
}

#[tokio::test]
async fn silence_and_half_a_request_are_idle_and_a_parked_fetch_is_not() {
    let server = Server::listening(Options { idle_max: Duration::from_secs(1), ..Options::default() }).await;
    let mut parked = server.connect().await;
    let id = parked.send(&server.fetch("plain", &[0]), 12).await;
    for sent in [0, 10] {
        let mut client = server.connect().await;
        client.socket.write_all(&frame(&MetadataRequest::default(), 9, 1)[..sent]).await.unwrap();
        assert_eq!(client.next_frame().await, None);
    }
    server.connect().await.produce(&server.produce("plain", &[&plain(&["v"])]), 9).await;
    assert_eq!(values(&parked.receive::<FetchRequest>(id, 12).await.responses[0].partitions[0]), ["v"]);
}

#[tokio::test]
async fn a_client_that_leaves_while_parked_frees_its_place() {
    let server = Server::listening(Options { connections_max: 1, ..Options::default() }).await;
    let mut parked = admitted(&server).await;
    parked.send(&server.fetch("plain", &[0]), 12).await;
    assert_eq!(server.connect().await.next_frame().await, None);
    drop(parked);
    admitted(&server).await;
}

#[tokio::test]
async fn a_client_that_takes_no_replies_is_idle() {
    let options = Options { connections_max: 1, idle_max: Duration::from_secs(2), ..Options::default() };
    let server = Server::listening(options).await;
    let mut deaf = admitted(&server).await;
    let fetch = backlog(&server, &mut deaf).await;
    deaf.socket.write_all(&frame(&fetch, 12, 1).repeat(50)).await.unwrap();
    admitted(&server).await;
}

#[tokio::test]
async fn clients_that_take_no_replies_do_not_stop_a_reader() {
    let server = Server::start().await;
    let mut reader = server.connect().await;
    let fetch = backlog(&server, &mut reader).await;
    let mut deaf = Vec::new();
    for _ in 0..30 {
        deaf.push(server.connect().await);
        deaf.last_mut().unwrap().socket.write_all(&frame(&fetch, 12, 1).repeat(50)).await.unwrap();
        assert!(!values(&reader.fetch(&fetch, 12).await[0]).is_empty());
    }
}

#[tokio::test]
async fn stalled_senders_lose_their_room_to_a_client_that_needs_it() {
    let server = Server::start().await;
    let mut unfinished = frame(&server.produce("plain", &[&plain(&[&"v".repeat(10_000)])]), 9, 1);
    unfinished[..4].copy_from_slice(&(25_u32 << 20).to_be_bytes());
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let mut client = server.connect().await;
        client.socket.write_all(&unfinished).await.unwrap();
        stalled.push(client);
    }
    let mut client = server.connect().await;
    for size in [1, 500_000] {
        assert_eq!(client.produce(&server.produce("plain", &[&plain(&[&"v".repeat(size)])]), 9).await[0].error_code, 0);
    }
    let endings = stalled.iter_mut().map(|client| Box::pin(client.next_frame()));
    assert_eq!(futures_util::future::select_all(endings).await.0, None);
}

#[tokio::test]
async fn pipelined_writes_of_every_size_keep_their_order() {
    let server = Server::start().await;
    let (mut client, mut rng) = (server.connect().await, fastrand::Rng::with_seed(1));
    let sizes: Vec<_> = (0..200).map(|_| [0, 3950, 32_600, 200_000][rng.usize(..4)] + rng.usize(..200)).collect();
    let write = |(size, id): (&usize, i32)| frame(&server.produce("plain", &[&plain(&[&"v".repeat(*size)])]), 9, id);
    client.socket.write_all(&sizes.iter().zip(0..).map(write).collect::<Vec<_>>().concat()).await.unwrap();
    for id in 0..200 {
        let reply = client.receive::<ProduceRequest>(id, 9).await;
        assert_eq!(reply.responses[0].partition_responses[0].base_offset, i64::from(id));
    }
}

#[tokio::test]
async fn a_request_of_countless_tiny_entries_is_refused() {
    let server = Server::start().await;
    let topic = MetadataRequestTopic::default().with_name(Some(name("")));
    for (count, is_answered) in [(25_000, true), (200_000, false)] {
        let mut client = server.connect().await;
        client.send(&MetadataRequest::default().with_topics(Some(vec![topic.clone(); count])), 9).await;
        assert_eq!(client.next_frame().await.is_some(), is_answered);
    }
}
