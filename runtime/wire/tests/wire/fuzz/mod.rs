//! Seeded fuzzing of every API that is served, and of the login.

mod invent;

use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::client::{Client, Server, frame, plain};
use crate::login::{Scram, guarded, handshake};

/// A request that has no answer by then is left parked, and the next case starts.
const PATIENCE: Duration = Duration::from_millis(20);
/// Cases change the broker, by deleting its topics for example, so each round has a new one.
const ROUND_CASES: usize = 300;

#[tokio::test]
async fn no_request_panics_or_disturbs_another_client() {
    fuzz_requests(0..8).await;
}

#[tokio::test]
#[ignore = "long: 100,000 requests"]
async fn no_request_of_many_panics_or_disturbs_another_client() {
    fuzz_requests(8..350).await;
}

#[tokio::test]
async fn no_garbled_login_panics_or_gets_in() {
    fuzz_logins(0..1).await;
}

#[tokio::test]
#[ignore = "long: 10,000 logins"]
async fn no_garbled_login_of_many_panics_or_gets_in() {
    fuzz_logins(1..50).await;
}

/// Whether the server's code has panicked, which to a client looks like any other hang-up.
fn has_panicked() -> bool {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let is_test = panic.location().is_some_and(|location| location.file().contains("tests/wire"));
            PANICKED.fetch_or(!is_test, Ordering::Relaxed);
            report(panic);
        }));
    });
    PANICKED.load(Ordering::Relaxed)
}

fn garble(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len());
        let byte = [rng.u8(..), 0, 1, 0x7f, 0x80, 0xff, b',', b'='][rng.usize(..8)];
        match rng.u8(..8) {
            0 => bytes.insert(at, byte),
            1 => bytes.truncate(at + 1),
            _ => bytes[at] = byte,
        }
    }
}

struct Case {
    frame: Vec<u8>,
    /// Panics unless the reply is well-formed.
    check: fn(Bytes, i16),
    is_answered: bool,
}

fn case_of<R: Request>(rng: &mut Rng, version: i16, server: &Server) -> Case {
    let frame = frame(&invent::request::<R>(rng, version, server.id("plain")), version, 1);
    let check = |mut reply: Bytes, version| {
        ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
        R::Response::decode(&mut reply, version).unwrap();
        assert!(reply.is_empty());
    };
    // A refused write with `acks=0` closes its connection.
    Case { is_answered: R::KEY != ProduceRequest::KEY && frame.len() < 1 << 20, frame, check }
}

fn case(key: i16, version: i16, rng: &mut Rng, server: &Server) -> Case {
    macro_rules! among {
        ($($request:ident)*) => {
            match key {
                $($request::KEY => case_of::<$request>(rng, version, server),)*
                _ => panic!("API {key} is served, and missing from this list"),
            }
        };
    }
    among! {
        ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest ApiVersionsRequest OffsetForLeaderEpochRequest
        OffsetCommitRequest OffsetFetchRequest FindCoordinatorRequest JoinGroupRequest HeartbeatRequest
        LeaveGroupRequest SyncGroupRequest DescribeGroupsRequest ListGroupsRequest DeleteGroupsRequest
        OffsetDeleteRequest InitProducerIdRequest AddPartitionsToTxnRequest AddOffsetsToTxnRequest EndTxnRequest
        TxnOffsetCommitRequest DescribeProducersRequest DescribeTransactionsRequest ListTransactionsRequest
        WriteTxnMarkersRequest CreateTopicsRequest DeleteTopicsRequest DeleteRecordsRequest DescribeConfigsRequest
        AlterConfigsRequest IncrementalAlterConfigsRequest DescribeLogDirsRequest CreatePartitionsRequest
        DescribeClusterRequest ListPartitionReassignmentsRequest DescribeTopicPartitionsRequest
        ListConfigResourcesRequest DescribeClientQuotasRequest SaslHandshakeRequest SaslAuthenticateRequest
        DescribeAclsRequest CreateAclsRequest DeleteAclsRequest DescribeUserScramCredentialsRequest
        AlterUserScramCredentialsRequest
    }
}

async fn fuzz_requests(seeds: Range<u64>) {
    for seed in seeds {
        let (server, mut rng, mut answered) = (Server::start().await, Rng::with_seed(seed), 0);
        server.broker.ensure_topic(&acequia_log::TopicSpec::new("bystander")).await.unwrap();
        let mut bystander = server.connect().await;
        bystander.produce(&server.produce("plain", &[&plain(&["v"])]), 9).await;
        let apis = bystander.call(&ApiVersionsRequest::default(), 3).await.api_keys;
        for number in 0..ROUND_CASES {
            assert!(!has_panicked(), "seed {seed}, before case {number}");
            let api = &apis[rng.usize(..apis.len())];
            let first = if api.api_key == ProduceRequest::KEY { 3 } else { api.min_version };
            let version = rng.i16(first..=api.max_version);
            let Case { mut frame, check, is_answered } = case(api.api_key, version, &mut rng, &server);
            let is_garbled = rng.bool();
            if is_garbled {
                garble(&mut frame, &mut rng);
            }
            let mut client = server.connect().await;
            // The server may hang up before it has read everything.
            client.socket.write_all(&frame).await.and(client.socket.shutdown().await).ok();
            match timeout(PATIENCE, client.next_frame()).await {
                Ok(Some(reply)) if !is_garbled => check(reply, version),
                Ok(None) if !is_garbled && is_answered => panic!("seed {seed}: no reply to {api:?}, version {version}"),
                Ok(Some(_)) => answered += 1,
                _ => {}
            }
        }
        let stored = bystander.produce(&server.produce("bystander", &[&plain(&["v"])]), 9).await;
        assert_eq!((stored[0].error_code, stored[0].base_offset), (0, 0), "seed {seed}");
        assert!(answered > 0, "seed {seed}: the garbling is too heavy to reach any handler");
        assert!(!has_panicked() && server.broker.health().problems.is_empty(), "seed {seed}");
    }
}

async fn fuzz_logins(seeds: Range<u64>) {
    let server = guarded().await;
    assert!(!has_panicked());
    for seed in seeds {
        // Side by side, because each failure is delayed.
        let attempts = (0..200)
            .map(async |number| garbled_login(server.connect().await, Rng::with_seed(seed * 200 + number)).await);
        let outcomes = futures_util::future::join_all(attempts).await;
        assert!(!outcomes.contains(&true) && !has_panicked(), "seed {seed}");
    }
}

/// Garbles one message of a login that would succeed, and tells whether it did all the same.
async fn garbled_login(mut client: Client, mut rng: Rng) -> bool {
    let mechanism = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"][rng.usize(..3)];
    let (version, garbles_first) = (rng.i16(0..=1), rng.bool());
    let mut spoil = |message: String| loop {
        let mut bytes = message.clone().into_bytes();
        garble(&mut bytes, &mut rng);
        if bytes != message.as_bytes() {
            break bytes;
        }
    };
    let mut steps = handshake(&mut client, mechanism, version).await;
    if mechanism == "PLAIN" {
        return steps.step(spoil("\0ada\0lovelace".into())).await.is_ok();
    }
    let scram = Scram::new(mechanism, "ada", "lovelace");
    let first = if garbles_first { spoil(scram.first()) } else { scram.first().into() };
    let Ok(challenge) = steps.step(first).await else { return false };
    let (last, _) = scram.last(&challenge);
    steps.step(if garbles_first { last.into() } else { spoil(last) }).await.is_ok()
}
